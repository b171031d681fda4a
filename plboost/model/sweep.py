"""Scoring by sweeping 256 rows through all of a tree's splits at once, a byte per row.

Number a tree's leaves from left to right. A row starts at leaf 0, the leftmost below the root. Each split,
parents first, moves the rows that are at its leftmost leaf and go right to the leftmost leaf of its right
child. That visits every split instead of one path, but takes five vector instructions per 32 rows, with no
branch and no load that depends on another.

A split reads one *plane*: a byte per row, made from a feature's bins. A plane of a number covers 126 cuts. Its
values have the top bit set. Missing values are 0, which is above them all, or below if that bit is masked off.
A plane of a label holds the answers to seven splits.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int32, types, uint32
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.index.binning import BLOCK, Readers, prefetch_rows, read_bins
from plboost.model.forest import Forest
from plboost.runtime.intrinsics import I8, I32, I64, element_pointer, spread
from plboost.runtime.jit import helper, kernel

LANES = 256
_MOST_LEAVES = 256
_MOST_SETS = 200_000  # their planes take 150 bytes each, per thread
_WINDOW, _SETS_PER_PLANE = 126, 7  # bytes are compared with their sign, so the top bit holds no answer

# A row goes right if `byte & mask > threshold`.
_STEP = np.dtype([("plane", "i4"), ("mask", "i1"), ("threshold", "i1"), ("here", "u1"), ("right", "u1")])
# For labels, `table` is where the plane's byte for each bin starts. For numbers it is -1.
_PLANE = np.dtype([(name, "i4") for name in ("feature", "table", "first_cut")])


class _Program(NamedTuple):
    planes: np.ndarray  # ordered by feature
    tables: np.ndarray
    steps: np.ndarray
    step_starts: np.ndarray  # per tree; tree `t` has one leaf more, so its values start at `step_starts[t] + t`
    values: np.ndarray


class Sweep:
    @staticmethod
    def suits(forest: Forest) -> bool:
        return np.diff(forest.tree_starts).max() < 2 * _MOST_LEAVES and len(forest.set_starts) <= _MOST_SETS

    def __init__(self, forest: Forest, used: np.ndarray) -> None:
        nodes, n_nodes = forest.nodes, len(forest.nodes)
        is_split = nodes["feature"] >= 0
        splits, leaves, leftmost = np.flatnonzero(is_split), np.flatnonzero(~is_split), np.zeros(n_nodes, np.int64)
        _number_leaves(forest.left * is_split, np.ones(n_nodes, np.int64), leftmost)
        step_starts = (forest.tree_starts - np.arange(forest.n_trees + 1)) // 2
        first_values = np.repeat(step_starts[:-1] + np.arange(forest.n_trees), np.diff(step_starts) + 1)
        values = np.empty(len(leaves))
        values[first_values + leftmost[leaves]] = nodes["value"][leaves]

        steps = np.empty(len(splits), _STEP)
        steps["here"], steps["right"] = leftmost[splits], leftmost[forest.left[splits] + 1]
        planes, tables = _assign_planes(forest, splits, steps)
        planes["feature"] = used.searchsorted(planes["feature"])
        self._program = _Program(planes, tables, steps, step_starts, values)

    def add_scores(self, readers: Readers, start: int, stop: int, scores: np.ndarray) -> None:
        n_runs = min(BLOCK, stop - start + LANES - 1) // LANES
        size = n_runs * len(self._program.planes) * LANES
        room = np.empty(size + 64, np.int8)
        planes = room[-room.ctypes.data % 64 :][:size].reshape(n_runs, len(self._program.planes) * LANES)
        scratch = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.int32), np.empty((4, LANES), np.uint8)
        _sweep(self._program, readers, start, stop, *scratch, planes, scores)


def _assign_planes(forest: Forest, splits: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill in each step's test, and return the planes and tables that they need."""
    features, cuts, missing_left = (forest.nodes[name][splits] for name in ("feature", "cut", "missing_left"))
    is_set = forest.is_set[splits]
    by_feature = np.argsort(features[is_set], kind="stable")
    ordered, rank = features[is_set][by_feature], np.empty(len(by_feature), np.int64)
    rank[by_feature] = np.arange(len(ordered)) - ordered.searchsorted(ordered)  # among its feature's sets
    bits = 1 << rank % _SETS_PER_PLANE

    within = np.maximum(cuts - 1, 0) // _WINDOW
    within[is_set] = rank // _SETS_PER_PLANE
    # Number the planes that are needed, by feature. Counting is several times quicker than sorting the splits.
    widths = np.zeros(len(forest.cuts), within.dtype)
    np.maximum.at(widths, features, within + 1)
    possible, users = (np.cumsum(widths) - widths)[features] + within, np.full(widths.sum(), -1)
    users[possible] = np.arange(len(possible))
    plane, user = (np.cumsum(users >= 0) - 1)[possible], users[users >= 0]
    steps["plane"], steps["mask"] = plane * LANES, np.where(missing_left, 127, -1)
    steps["threshold"] = cuts - within * _WINDOW - np.where(missing_left, 0, 128)
    steps["mask"][is_set], steps["threshold"][is_set] = bits, 0

    planes = np.empty(len(user), _PLANE)
    sizes = forest.n_bins[features[user]] * is_set[user]
    planes["feature"], planes["table"] = features[user], np.where(sizes, np.cumsum(sizes) - sizes, -1)
    planes["first_cut"] = within[user] * _WINDOW
    tables, (sets, bins) = np.full(sizes.sum(), 127, np.int8), forest.set_members()
    np.subtract.at(tables, planes["table"][plane[is_set]][sets] + bins, bits.astype(np.int8)[sets])
    return planes, tables


@kernel
def _number_leaves(left: np.ndarray, n_leaves: np.ndarray, leftmost: np.ndarray) -> None:
    for node in range(len(left) - 1, -1, -1):
        if left[node]:
            n_leaves[node] = n_leaves[left[node]] + n_leaves[left[node] + 1]
    for node in range(len(left)):
        if left[node]:
            leftmost[left[node]] = leftmost[node]
            leftmost[left[node] + 1] = leftmost[node] + n_leaves[left[node]]


@intrinsic
def _find_leaves(_: Any, steps: Any, planes: Any, leaves: Any) -> Any:
    """Run one tree's steps. As one generic vector, the rows' leaves stay in registers throughout."""
    lanes = ir.VectorType(I8, LANES)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(number: int, index: Any, kind: Any) -> Any:
            element = element_pointer(context, builder, signature.args[number], args[number], index)
            return builder.bitcast(element, kind.as_pointer())

        def field(step: Any, name: str) -> Any:
            return spread(builder, builder.load(builder.gep(step, [I64(_STEP.fields[name][1])])), LANES)  # type: ignore[index]

        at = cgutils.alloca_once_value(builder, lanes(None))
        with cgutils.for_range(builder, context.make_array(steps)(context, builder, args[0]).nitems) as loop:
            step = address(0, loop.index, I8)
            plane = builder.sext(builder.load(address(0, loop.index, I32)), I64)
            tested = builder.and_(builder.load(address(1, plane, lanes), align=1), field(step, "mask"))
            is_here = builder.icmp_signed("==", builder.load(at), field(step, "here"))
            moves = builder.and_(is_here, builder.icmp_signed(">", tested, field(step, "threshold")))
            builder.store(builder.select(moves, field(step, "right"), builder.load(at)), at)
        builder.store(builder.load(at), address(2, I64(0), lanes), align=1)

    return types.void(steps, planes, leaves), build


@helper
def _fill_plane(plane: Any, tables: np.ndarray, bins: np.ndarray, out: np.ndarray) -> None:
    if plane.table >= 0:
        table = tables[plane.table :]
        for i in range(len(bins)):
            out[i] = table[uint32(bins[i])]
    else:
        first_cut = plane.first_cut
        for i in range(len(bins)):
            out[i] = min(max(int32(bins[i] - first_cut), int32(1)), int32(127)) | 128 if bins[i] else 0


@helper
def _add_trees(
    program: _Program, output: int, n_outputs: int, planes: np.ndarray, leaves: np.ndarray, out: np.ndarray
) -> None:
    """Four trees share each load and store of a score. They are still added one by one, in order."""
    starts, values = program.step_starts, program.values
    for tree in range(output, len(starts) - 1, 4 * n_outputs):
        count = min(4, (len(starts) - 2 - tree) // n_outputs + 1)
        for k in range(count):
            each = tree + k * n_outputs
            _find_leaves(program.steps[starts[each] : starts[each + 1]], planes, leaves[k])
        if count == 4:
            b, c, d = tree + n_outputs, tree + 2 * n_outputs, tree + 3 * n_outputs
            va, vb = values[starts[tree] + tree :], values[starts[b] + b :]
            vc, vd = values[starts[c] + c :], values[starts[d] + d :]
            la, lb, lc, ld = leaves[0], leaves[1], leaves[2], leaves[3]
            for i in range(len(out)):
                out[i] = out[i] + va[la[i]] + vb[lb[i]] + vc[lc[i]] + vd[ld[i]]
        else:
            for k in range(count):
                each = tree + k * n_outputs
                for i in range(len(out)):
                    out[i] += values[starts[each] + each + leaves[k, i]]


@kernel
def _sweep(
    program: _Program,
    readers: Readers,
    start: int,
    stop: int,
    keys: np.ndarray,
    bins: np.ndarray,
    leaves: np.ndarray,
    planes: np.ndarray,
    scores: np.ndarray,
) -> None:
    for first in range(start, stop, BLOCK):
        n_runs, number = (min(BLOCK, stop - first) + LANES - 1) // LANES, 0
        for feature in range(len(readers.columns)):
            first_plane = number
            for run in range(n_runs):
                row, number = first + run * LANES, first_plane
                own = bins[: min(LANES, stop - row)]
                prefetch_rows(readers, feature + 1, row, LANES)  # a little at a time, so that it overlaps the work
                read_bins(readers, feature, row, keys, own)
                while number < len(program.planes) and program.planes[number].feature == feature:
                    _fill_plane(program.planes[number], program.tables, own, planes[run][number * LANES :])
                    number += 1
        for run in range(n_runs):
            for output in range(len(scores)):
                out = scores[output][first + run * LANES : stop][:LANES]
                _add_trees(program, output, len(scores), planes[run], leaves, out)
