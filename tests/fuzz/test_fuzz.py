"""Damaged files, under checksums that are right: a `ModelFileError`, or something that works.

`FUZZ_CASES=20000 pytest tests/fuzz` tries that many random cases of each format.
"""

import faulthandler
import os
import sys
import tracemalloc
from collections import Counter
from random import Random

import numpy as np
import pytest
from damage import LARGE, at_random, spoilt_bytes, swept
from formats import FORMATS

from plboost import ModelFileError

N_CASES = int(os.environ.get("FUZZ_CASES", 50))
MOST_BYTES = 1 << 27  # the files have some 10 KB
HANG = 900  # seconds without an answer, compiling included


def is_used(kind, body, path, name, traced=True):
    """False if it is refused. Tracing memory makes a case several times slower."""
    path.write_bytes(kind.seal(body))
    faulthandler.dump_traceback_later(HANG, exit=True, file=sys.__stderr__)
    if traced:
        tracemalloc.start()
    try:
        with np.errstate(all="ignore"):  # a finite value may still be absurd
            kind.use(path)
        return True
    except ModelFileError:
        return False
    except BaseException as error:
        error.add_note(f"in case {name!a}")
        raise
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        faulthandler.cancel_dump_traceback_later()
        assert peak < MOST_BYTES, name


def made(name, path):
    """The good file works, which loads its kernels too."""
    kind = FORMATS[name](path)
    assert is_used(kind, kind.write(kind.document), path, name, traced=False)
    return kind


@pytest.mark.parametrize(
    ("name", "n_items"), [("model", None), ("encoded model", 12), ("xgboost json", 1), ("lightgbm", 1)]
)
def test_each_odd_value_in_each_place(name, n_items, tmp_path):
    kind = made(name, path := tmp_path / "file")
    used = Counter(
        is_used(kind, kind.write(document), path, (where, value), traced=value in LARGE)
        for where, value, document in swept(kind.document, n_items)
    )
    assert used[False] > 100
    assert used[True] > 20


@pytest.mark.parametrize("name", FORMATS)
def test_random_damage(name, tmp_path):
    def case(seed):
        if seed % 8 == 0:  # the envelope and the syntax too
            return spoilt_bytes(kind.write(kind.document), Random(seed)), path, seed
        where, document = at_random(kind.document, Random(seed))
        return kind.write(document), path, (seed, where)

    kind = made(name, path := tmp_path / "file")
    used = Counter(is_used(kind, *case(seed)) for seed in range(N_CASES))
    assert used[False] > N_CASES / 3
    assert used[True] > 0
