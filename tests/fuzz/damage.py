"""Damaging a document: a file taken apart into dicts, lists, plain values and runs of bytes."""

import math
import struct

LARGE = [2**30, 2**62, "999999999"]
ODD = [*LARGE, 2**70, None, True, -1, 0, 0.5, math.inf, math.nan, "", "text", "\ud800", [], [[]], ["x"], {}]
_INTEGERS = [0, 1, 2, -1, -2, 127, 255, 256, 2**15, 2**31 - 1, 2**31, 2**62, 2**63 - 1, 2**63]
_WORDS = [(value % 256**size).to_bytes(size, "little") for value in _INTEGERS for size in (1, 4, 8)]
_WORDS += [struct.pack(code, value) for value in (math.nan, math.inf, -1.0, 1e-40, 3e38) for code in ("<f", "<d")]
_WORDS += [struct.pack("<d", value) for value in (1e308, -1e308, 5e-324)]


def parts(value, path=(), most=None):
    """Each value within a document, after its path. Of a list, at most so many items."""
    keys = value if isinstance(value, dict) else range(len(value))[:most] if isinstance(value, list) else ()
    for key in keys:
        yield (*path, key), value[key]
        yield from parts(value[key], (*path, key), most)


def changed(document, path, value):
    """A copy that has the value at a path."""
    if not path:
        return value
    copy = document.copy()
    copy[path[0]] = changed(document[path[0]], path[1:], value) if path[1:] else value
    return copy


def swept(document, most):
    """Each odd value in each place."""
    for path, old in parts(document, most=most):
        for value in [b"", old[:-1], old[:-8], old * 2] if isinstance(old, bytes) else ODD:
            yield path, value, changed(document, path, value)


def at_random(document, random):
    """One to three changes, and where they are."""
    paths = []
    for _ in range(random.choice([1, 1, 2, 3])):
        found = list(parts(document, most=random.choice([1, 4, 16])))
        runs = [part for part in found if isinstance(part[1], bytes)]
        path, old = random.choice(runs if runs and random.random() < 0.5 else found)
        document = changed(document, path, _spoilt(old, [value for _, value in found], random))
        paths.append(path)
    return paths, document


def _spoilt(old, others, random):
    if isinstance(old, bytes):
        return spoilt_bytes(old, random)
    choices = [random.choice(ODD), random.choice([each for each in others if type(each) is type(old)])]
    if type(old) in (int, float):
        choices += [old + 1, old - 1, -old, old * 1000]
    elif isinstance(old, str) and old.removeprefix("-").isdecimal():
        choices += [str(int(old) + random.choice([-1, 1, 1000, 10**9]))]
    elif isinstance(old, list) and old:
        at = random.randrange(len(old))
        choices += [old[:at] + old[at + 1 :], old[: at + 1] + old[at:], random.sample(old, len(old))]
    elif isinstance(old, dict) and old:
        lost = random.choice(list(old))
        choices += [{key: value for key, value in old.items() if key != lost}]
    return random.choice(choices)


def spoilt_bytes(old, random):
    """Mostly of the same length, which is what gets past the first checks."""
    word, other = random.choice(_WORDS), random.randrange(len(old) + 1)
    word = random.choice([word, word, random.randbytes(1), old[other : other + 8]])
    at = random.randrange(len(old) + 1)
    at -= at % random.choice([1, len(word) or 1])
    overwritten = (old[:at] + word + old[at + len(word) :])[: len(old)]
    return overwritten if random.random() < 0.9 else random.choice([old[:at], old[:at] + old[other:]])
