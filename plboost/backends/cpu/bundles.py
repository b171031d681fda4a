"""Feature bundling: one column of codes stands for several features that take few combinations of bins.

    hour    1 1 2 2 3        codes  0 1 2 2 3        bins of hour    1 1 2 3
    origin  1 2 1 1 2                                bins of origin  1 2 1 2

One update then serves every member, and their cells are folded out of the codes' when those are flushed. Features
with few bins qualify, and so do those that follow or exclude each other. The sums are the same with or without.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import transposed
from plboost.runtime.jit import brief

CODES = 256  # in a bundle, at most
FEWEST_ROWS = 1024  # in a node that saves more updates than folding costs
_FEWEST_TREES = 32  # in a fit that wins back the time of finding bundles
_SAMPLE = 2048  # rows on which members are chosen


class Bundles(NamedTuple):
    """A feature goes by its line of the column matrix. Lines past the matrix's last are those of `codes`."""

    codes: np.ndarray  # (bundles, rows)
    carriers: np.ndarray  # per feature: its bundle's line, or else its own
    bins: np.ndarray  # (features, CODES): a member's bin for each code
    sizes: np.ndarray  # per line: its bins, or its codes
    by_row: np.ndarray  # (groups, rows, lines): a row-major copy of the carriers, or no groups
    row_lines: np.ndarray  # (groups, lines): which those are; the last is repeated to fill the row


def find_bundles(index: GradientIndex, width: int, n_trees: int, n_threads: int) -> Bundles:
    """Members come from one group of `width` features. A fit that is small, short or short of memory has none."""
    columns, sizes = index.pages[0].columns, np.diff(index.offsets)[index.dense].tolist()
    filled = np.array([np.count_nonzero(hits) for hits in np.split(index.hits, index.offsets[1:-1])])[index.dense]
    # A feature that was cut at quantiles fills all its bins but that of missing values, and leaves no room.
    lines = np.argsort(-filled, kind="stable").tolist()
    lines = [line for line in lines if 1 < filled[line] < CODES - 1 and sizes[line] <= CODES]
    has_room = len(index.pages) == 1 and index.storage.has_room(len(lines) // 2 * columns[:1].nbytes)
    if not has_room or index.n_rows < 8 * FEWEST_ROWS or n_trees < _FEWEST_TREES:
        lines = []
    codes, n_bundles = index.storage.zeros((len(lines) // 2, columns.shape[1]), index.dtype), 0
    carriers, bins = np.arange(len(columns)), np.zeros((len(columns), CODES), np.uint8)
    while lines:
        first = lines.pop(0)
        others = [line for line in lines if line // width == first // width]
        if others and len(members := _grow(columns, first, others, codes[n_bundles])) > 1:
            for line, own in members.items():
                carriers[line], bins[line, : len(own)] = len(columns) + n_bundles, own
            lines, n_bundles = [line for line in lines if line not in members], n_bundles + 1
            sizes.append(len(members[first]))
    by_row = _by_row(index, [*columns, *codes[:n_bundles]], carriers, width, n_threads)
    return Bundles(codes[:n_bundles], carriers, bins, np.array(sizes, np.int64), *by_row)


def _by_row(
    index: GradientIndex, lines: list[np.ndarray], carriers: np.ndarray, width: int, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """The copy is made if it is at most three quarters as wide as that of the features."""
    n_bundles, none = len(lines) - len(carriers), (np.empty((0, 0, 0), index.dtype), np.empty((0, 0), np.int64))
    groups = (
        [np.unique(carriers[first : first + width]) for first in range(0, len(carriers), width)]
        if n_bundles
        else []
    )
    narrower = -(-max(map(len, groups), default=0) // 4) * 4
    if not 0 < 4 * narrower <= 3 * width or not index.storage.has_room(
        (len(groups) + 2) * narrower * lines[0].nbytes
    ):
        return none
    by_row = index.storage.zeros((len(groups), index.n_rows, narrower), index.dtype)
    row_lines = np.array([np.pad(own, (0, narrower - len(own)), "edge") for own in groups])
    for own, rows in zip(row_lines, by_row, strict=True):
        page = index.pages[0]._replace(columns=np.stack([lines[line] for line in own]))
        rows[:] = transposed(page, index.storage, n_threads)[0]
    return by_row, row_lines


def _grow(columns: np.ndarray, first: int, others: list[int], codes: np.ndarray) -> dict[int, np.ndarray]:
    """Add to a feature whichever other needs the fewest codes, while they suffice. Returns the members' bins."""
    table, keys, joined = np.zeros(CODES * CODES, np.uint16), np.empty(CODES + 1, np.int64), np.empty_like(codes)
    members, codes[:], step = {first: np.arange(CODES)}, columns[first], len(codes) // _SAMPLE + 1
    while others:
        needed = [_join(codes, columns[line], step, table, keys, joined) for line in others]
        line = others[needed.index(min(needed))]
        if (n_codes := _join(codes, columns[line], 1, table, keys, joined)) > CODES:
            break
        others = [other for other, count in zip(others, needed, strict=True) if count <= CODES and other != line]
        earlier, bins = np.divmod(keys[:n_codes], CODES)
        members, codes[:] = {each: own[earlier] for each, own in members.items()} | {line: bins}, joined
    return members


@brief
def _join(a: np.ndarray, b: np.ndarray, step: int, table: np.ndarray, keys: np.ndarray, codes: np.ndarray) -> int:
    """Number the combinations in every `step`th row, until they are too many. Returns how many there were.

    It writes each row's code and each code's key, and leaves `table` zero.
    """
    count = 0
    for i in range(uint64(0), uint64(len(a)), uint64(step)):
        key = uint64(a[i]) * uint64(CODES) + uint64(b[i])
        if not table[key]:
            keys[count], table[key] = key, count + 1
            count += 1
            if count > CODES:
                break
        codes[i] = table[key] - 1
    for code in range(count):
        table[keys[code]] = 0
    return count
