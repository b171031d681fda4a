"""The one grower, for every policy and every backend.

Its loop is a kernel, which calls the backend's programs and so grows a whole tree without the GIL. Where a backend
has none, the kernel returns at each batch, and Python calls the backend's methods.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from numba import int64

from plboost.backends.protocol import (
    JOB,
    MOST_JOBS,
    NODE,
    SPLIT,
    SPLIT_PARAMS,
    Backend,
    Programs,
    SplitConstraints,
    Totals,
    Tree,
    extended,
)
from plboost.collective.communicator import ALONE, Communicator
from plboost.index.gradient_index import GradientIndex
from plboost.options.params import Params
from plboost.runtime.baton import BATON, pick_up, put_down
from plboost.runtime.jit import helper, kernel, pinned
from plboost.runtime.simd import stay_small
from plboost.runtime.steps import Program, perform
from plboost.tree.cache import Cache, count_slots, make_cache
from plboost.tree.features import FeatureChooser, NodeSampling, sample_for_jobs
from plboost.tree.frontier import STATE, Frontier, advance, plan_jobs, plant
from plboost.tree.scale import Scale

_UNLIMITED = 2**30
_SEARCH, _PARTITION, _ADD_TREE, _PLANT, _MAKE_ROOM = range(5)  # stages, of which the first are as in `Programs`
_NO_PROGRAMS = Programs(Program(), Program(), Program())

GROWN = np.dtype(
    [
        *((name, "f8") for name in ("value", "gain", "cover")),
        *((name, "i4") for name in ("feature", "left", "bin")),
        *((name, "?") for name in ("is_set", "missing_left")),
    ],
    align=True,
)


# From a tree's nodes, each training row's leaf and the monotone constraints to new values for the nodes.
Refit = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class GrownTree(NamedTuple):
    """A finished tree, in terms of the index that it was grown on."""

    nodes: np.ndarray
    sets: np.ndarray  # one for each node with `is_set`, in order


class Shape(NamedTuple):
    """A finished tree, and what a backend needs to find its leaves."""

    grown: GrownTree
    tree: Tree
    kept: np.ndarray
    monotone: np.ndarray


class _Root(NamedTuple):
    """What differs from tree to tree."""

    totals: Totals
    bound: float  # on a step
    key: int
    output: int
    units: tuple[float, float]  # the gradient and the Hessian that an integer 1 stands for


class Grower:
    def __init__(
        self,
        index: GradientIndex,
        params: Params,
        comm: Communicator = ALONE,
        excluded: Collection[tuple[str, str]] = (),
        largest_leaf: float = math.inf,
        most_histograms: int | None = None,
    ) -> None:
        """`excluded` are the keys of features never to split on. `max_delta_step` replaces `largest_leaf`."""
        self._params, self._features = params, FeatureChooser(index, params, comm, excluded)
        max_depth, max_leaves = params.max_depth or _UNLIMITED, params.max_leaves or _UNLIMITED
        most_leaves = min(max_leaves, 1 << min(max_depth, 30), comm.global_sum(index.n_rows))
        self.n_slots = count_slots(most_histograms, int(index.offsets[-1]), most_leaves)
        self._cache = make_cache(self.n_slots)

        state = np.zeros(1, STATE)
        state["max_depth"], state["max_leaves"] = min(max_depth, _UNLIMITED), min(max_leaves, _UNLIMITED)
        state["is_best_first"] = params.grow_policy == "lossguide"
        state["largest_leaf"] = math.inf if params.max_delta_step else largest_leaf
        lists, parents = np.empty(0, np.int32), np.empty(min(self.n_slots, MOST_JOBS) // 2, np.int32)
        self._frontier = Frontier(state, lists, lists, lists, parents, np.empty(MOST_JOBS, JOB))
        self._rate = state["rate"]
        sets = np.empty((0, index.set_words), np.uint64)
        self._tree = Tree(np.empty(0, NODE), np.empty(0, SPLIT), sets, np.zeros(1, SPLIT_PARAMS))
        # A fleeting histogram skips the features that are not sampled, so it pays in larger nodes too.
        self._thrift = round(max(params.colsample_bylevel * params.colsample_bynode, 0.4) ** -2)
        self._category_cost = self._tree.params["category_cost"]
        self._set_scale(Scale())
        self._make_room(512)
        self._proceed = pinned(_proceed)

    def grow(
        self,
        backend: Backend,
        output: int,
        scale: Scale,
        totals: Totals,
        key: int = 0,
        refit: Refit | None = None,
        chance_gain: float = 0.0,
    ) -> GrownTree:
        """Grow a tree on the rows in the backend's root, and add it to one output's scores."""
        shape = self.shape(backend, scale, totals, key, chance_gain, None if refit else output)
        if refit:
            nodes, leaves = shape.grown.nodes, backend.find_leaves(shape.tree, shape.kept)
            nodes["value"] = values = refit(nodes, leaves, shape.monotone)
            backend.add_leaves(values, output)
        return shape.grown

    def shape(
        self,
        backend: Backend,
        scale: Scale,
        totals: Totals,
        key: int,
        chance_gain: float,
        output: int | None = None,
    ) -> Shape:
        """Grow a tree. Without an output to add it to, the caller must have the backend find its leaves."""
        if scale != self._scale:
            self._set_scale(scale)
        self._category_cost[0] = self._params.label_penalty * chance_gain
        constraints, root = self._features.for_tree(key), _Root(totals, self._bound, key, output or 0, self._units)
        stage, count = _PLANT, 0
        while stage != _ADD_TREE:
            tree, frontier = self._tree, self._frontier
            programs = backend.programs(tree, constraints, frontier.jobs, frontier.parents, frontier.kept)
            search, partition, add_tree, gains_by_batches, few_rows = programs or _NO_PROGRAMS
            few_rows *= self._thrift
            calls = search.calls, partition.calls, (_NO_PROGRAMS.add_tree if output is None else add_tree).calls
            state = frontier, self._cache, tree, constraints, self._features.node_sampling, self._grown
            stage, count, n_sets = self._proceed(
                *state, root, calls, gains_by_batches, few_rows, stage, count, BATON
            )
            if stage == _SEARCH:
                backend.build_histograms(tree, constraints, frontier.jobs[:count])
                backend.find_splits(tree, constraints, frontier.jobs[:count])
            elif stage == _PARTITION:
                backend.partition(tree, frontier.parents[:count])
            elif stage == _MAKE_ROOM:
                self._make_room(2 * len(tree.nodes) + 4 * count)
                stage = _SEARCH
        nodes = np.frombuffer(self._grown_bytes[: count * GROWN.itemsize], GROWN)
        kept, grown = frontier.kept[:count], GrownTree(nodes, self._grown.sets[:n_sets].copy())
        if output is not None and not programs:
            backend.add_tree(tree, kept, output)
        return Shape(grown, tree, kept, constraints.monotone)

    def _set_scale(self, scale: Scale) -> None:
        """Put the options in this tree's integer units."""
        params, grad, hess = self._params, 2.0**scale.grad, 2.0**scale.hess
        self._tree.params[0] = (
            min(params.reg_lambda * hess, 1e140),
            params.reg_alpha * grad,
            params.min_split_loss * grad / hess * grad,
            0.0,
            1 + params.split_noise,
            max(1, math.ceil(min(params.min_child_weight * hess, 2.0**60))),
            min(params.min_child_samples, 2**60) if counts_rows(params) else 0,
        )
        self._rate[0] = params.learning_rate * hess / grad
        self._scale, self._units = scale, (1 / grad, 1 / hess)
        self._bound = params.max_delta_step * grad / hess or math.inf

    def _make_room(self, n_nodes: int) -> None:
        tree, frontier = self._tree, self._frontier
        nodes, splits, sets = (extended(array, n_nodes) for array in tree[:3])
        self._tree = Tree(nodes, splits, sets, tree.params)
        kept, queue, trial = (extended(array, n_nodes) for array in frontier[1:4])
        self._frontier = frontier._replace(kept=kept, queue=queue, trial=trial)
        self._grown_bytes = bytearray(n_nodes * GROWN.itemsize)  # NumPy would copy records field by field
        self._grown = GrownTree(np.frombuffer(self._grown_bytes, GROWN), np.empty_like(sets[: n_nodes // 2]))


def counts_rows(params: Params) -> bool:
    """Children are never empty, so a minimum of one row needs no counting."""
    return params.min_child_samples > 1


@kernel
def _proceed(
    frontier: Frontier,
    cache: Cache,
    tree: Tree,
    constraints: SplitConstraints,
    sampling: NodeSampling,
    grown: GrownTree,
    root: _Root,
    calls: tuple[np.ndarray, ...],
    gains_by_batches: bool,
    few_rows: int,
    stage: int,
    count: int,
    baton: np.ndarray,
) -> tuple[int, int, int]:
    """Go on from a stage that is done for a batch of `count`, until one has no calls or the tree is finished.

    Returns that stage, the length of its batch, and the number of sets in a finished tree.
    """
    stay_small()
    state, n_sets = frontier.state[0], int64(0)
    put_down(baton)
    while True:
        if stage == _PLANT:
            plant(frontier, cache, tree, root.totals, root.bound, root.key)
            stage, count = _SEARCH, 1
        elif stage == _PARTITION:
            stage, count = _SEARCH, plan_jobs(frontier, cache, tree, count, few_rows)
        elif state.n_nodes + 4 * count > len(tree.nodes):
            stage = _MAKE_ROOM
            break
        else:
            count = advance(frontier, cache, tree, constraints.monotone, count, gains_by_batches, few_rows)
            stage = _PARTITION
        if stage == _SEARCH:
            sample_for_jobs(sampling, tree, constraints, frontier.jobs[:count])
        elif not count:
            stage, count = _ADD_TREE, state.n_kept
            n_sets = _copy_kept(tree, frontier.kept[:count], root.units, grown)
        perform(calls[stage], count, root.output)
        if stage == _ADD_TREE or not len(calls[stage]):
            break
    pick_up(baton)
    return stage, count, n_sets


@helper
def _copy_kept(tree: Tree, kept: np.ndarray, units: tuple[float, float], grown: GrownTree) -> int:
    stay_small()
    (grad, hess), (nodes, sets), n_sets = units, grown, 0
    for number in range(len(kept)):
        node, split, out = tree.nodes[kept[number]], tree.splits[kept[number]], nodes[number]
        out.value, out.cover, out.feature, out.left = node.value, node.hess * hess, -1, -1
        out.gain, out.bin, out.is_set, out.missing_left = 0.0, 0, False, False
        if node.is_kept:
            out.gain, out.left = split.gain * grad / hess * grad, tree.nodes[node.left].number
            out.feature, out.bin = split.feature, split.bin
            out.is_set, out.missing_left = split.is_set, split.missing_left
            if split.is_set:
                for word in range(sets.shape[1]):
                    sets[n_sets, word] = tree.sets[kept[number], word]
                n_sets += 1
    return n_sets
