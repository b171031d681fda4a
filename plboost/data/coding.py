"""Dictionary encoding of text: a code for each row, and the distinct texts in the order that they first occur."""

import numpy as np
import pyarrow as pa
from numba import int64, uint64

from plboost.runtime.intrinsics import pointer
from plboost.runtime.jit import inline, kernel
from plboost.runtime.simd import stay_small

INLINE = 12  # the longest text that an Arrow view holds itself
_MOST_TEXTS = 1 << 15  # in a table that stays in the cache, and is at most half full
_RECENT = 1 << 11  # views that are remembered
_ODD = 0x9E3779B97F4A7C15


def dictionary_encode(array: pa.ChunkedArray) -> tuple[pa.ChunkedArray, list]:
    """Arrow's own takes twice as long on string views, and 40 ms to import, so it gets only what is left."""
    if array.type == pa.string_view() and len(array) and (coded := _encode_views(array)):
        return coded
    chunks = array.dictionary_encode().chunks  # they share one dictionary
    codes = pa.chunked_array([chunk.indices for chunk in chunks], pa.int32())
    return codes, chunks[-1].dictionary.to_pylist() if chunks else []


def views_of(chunk: pa.Array) -> tuple[int, np.ndarray, np.ndarray]:
    """Of string views: the address of the first, those of the buffers of long texts, and which are not null.

    A view is four int32: the length, and then the text itself, or its start, its buffer and its offset.
    """
    validity, views, *buffers = chunk.buffers()
    if chunk.null_count:
        bits = np.frombuffer(validity, np.uint8)[chunk.offset // 8 :]
        present = np.unpackbits(bits, count=chunk.offset % 8 + len(chunk), bitorder="little")[chunk.offset % 8 :]
    else:
        present = np.ones(len(chunk), bool)
    addresses = np.array([each.address if each else 0 for each in buffers], np.int64)
    return views.address + 16 * chunk.offset, addresses, present.view(bool)


def _encode_views(array: pa.ChunkedArray) -> tuple[pa.ChunkedArray, list[str]] | None:
    """None if there are too many distinct texts."""
    most = min(_MOST_TEXTS, 1 << len(array).bit_length())
    slots, texts = np.zeros(2 * most, np.uint16), np.empty((most, 4), np.int64)
    parts, found = [], list[str]()
    for chunk in filter(len, array.chunks):
        (views, buffers, present), codes = views_of(chunk), np.zeros(len(chunk), np.int32)
        recent = np.zeros((min(most, _RECENT), 3), np.int64)
        if (count := _encode(views, buffers, present, recent, slots, texts, len(found), codes)) == most:
            return None
        validity = pa.py_buffer(np.packbits(present, bitorder="little")) if chunk.null_count else None
        parts.append(pa.Array.from_buffers(pa.int32(), len(codes), [validity, pa.py_buffer(codes)]))
        if len(new := texts[len(found) : count, :2].copy()):
            own = [None, pa.py_buffer(new), *chunk.buffers()[2:]]
            found += pa.Array.from_buffers(array.type, len(new), own).to_pylist()
    return pa.chunked_array(parts), found


@kernel
def _encode(
    views: int,
    buffers: np.ndarray,
    present: np.ndarray,
    recent: np.ndarray,
    slots: np.ndarray,
    texts: np.ndarray,
    count: int,
    codes: np.ndarray,
) -> int:
    """Returns the new count of `texts`, and stops if they are full. `slots` is a hash table of 1 plus a code.

    A text has its view's two words, its *tail* and its address. The tail is the second word, or a long text's hash.
    Rows of one text often have the very same view, as from Parquet. So `recent` has views, and 1 plus their codes.
    """
    stay_small()
    for i in range(len(codes)):
        if not present[i]:
            continue
        words, view = pointer(views + 16 * i, np.int64), pointer(views + 16 * i, np.int32)
        head, tail, length, address = words[0], words[1], int64(view[0]), views + 16 * i + 4
        known = recent[uint64(_stirred(head ^ _stirred(tail)) & (len(recent) - 1))]
        if known[0] == head and known[1] == tail and known[2]:
            codes[i] = known[2] - 1
            continue
        if length > INLINE:
            address = buffers[view[2]] + view[3]
            tail = _hash(address, length)
        slot = _stirred(_stirred(head) ^ tail) & (len(slots) - 1)
        while slots[slot]:
            text = texts[slots[slot] - 1]
            if text[0] == head and text[2] == tail and (length <= INLINE or _are_same(text[3], address, length)):
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            texts[count, 0], texts[count, 1], texts[count, 2], texts[count, 3] = head, words[1], tail, address
            count += 1
            slots[slot] = count
            if count == len(texts):
                break
        codes[i], known[0], known[1], known[2] = slots[slot] - 1, head, words[1], slots[slot]
    return count


@inline
def _stirred(word: int) -> int:
    product = uint64(word ^ (word >> 32)) * uint64(_ODD)
    return int64(product ^ (product >> uint64(32)))


@inline
def _word(address: int, at: int, length: int) -> int:
    """The last word of a text overlaps the one before."""
    return pointer(address + min(at, length - 8), np.int64)[0]


@inline
def _hash(address: int, length: int) -> int:
    state = int64(0)
    for at in range(0, length, 8):
        state = _stirred(state ^ _word(address, at, length))
    return state


@inline
def _are_same(a: int, b: int, length: int) -> bool:
    at = int64(0)
    while at < length and _word(a, at, length) == _word(b, at, length):
        at += 8
    return at >= length
