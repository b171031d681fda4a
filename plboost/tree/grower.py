"""The one grower, for every policy and every backend."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from plboost.backends.protocol import JOB, MOST_JOBS, NODE, SPLIT, SPLIT_PARAMS, Backend, Totals, Tree, extended
from plboost.collective.communicator import ALONE, Communicator
from plboost.index.gradient_index import GradientIndex
from plboost.options.params import Params
from plboost.runtime.jit import kernel, pinned
from plboost.tree.cache import count_slots, make_cache
from plboost.tree.features import FeatureChooser
from plboost.tree.frontier import STATE, Frontier, advance, plan_jobs, plant
from plboost.tree.scale import Scale

_UNLIMITED = 2**30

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
        self._n_nodes, self._n_kept, self._rate = state["n_nodes"], state["n_kept"], state["rate"]
        sets = np.empty((0, index.set_words), np.uint64)
        self._tree = Tree(np.empty(0, NODE), np.empty(0, SPLIT), sets, np.zeros(1, SPLIT_PARAMS))
        self._make_room(512)
        self._plant, self._advance, self._plan_jobs, self._copy_kept = map(
            pinned, (plant, advance, plan_jobs, _copy_kept)
        )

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
        cache, constraints = self._cache, self._features.for_tree(key)
        self._plant(self._frontier, cache, self._tree, *totals, self._set_split_params(scale, chance_gain), key)
        n_jobs = 1
        while n_jobs:
            if (n_nodes := self._n_nodes.item() + 4 * n_jobs) > len(self._tree.nodes):
                self._make_room(2 * n_nodes)
            frontier, tree = self._frontier, self._tree
            jobs = frontier.jobs[:n_jobs]
            self._features.for_jobs(tree, jobs)
            backend.build_histograms(tree, constraints, jobs)
            backend.find_splits(tree, constraints, jobs)
            n_jobs = 0
            if n_parents := self._advance(frontier, cache, tree, constraints.monotone, len(jobs)):
                backend.partition(tree, frontier.parents[:n_parents])
                n_jobs = self._plan_jobs(frontier, cache, tree, n_parents)
        kept = frontier.kept[: self._n_kept[0]]
        grown = self._finish(kept, scale)
        if refit is None:
            backend.add_tree(tree, kept, output)
        else:
            leaves = backend.find_leaves(tree, kept)
            grown.nodes["value"] = values = refit(grown.nodes, leaves, constraints.monotone)
            backend.add_leaves(values, output)
        return grown

    def _set_split_params(self, scale: Scale, chance_gain: float) -> float:
        """Put the options in this tree's integer units. Returns the bound on a step."""
        params, grad, hess = self._params, 2.0**scale.grad, 2.0**scale.hess
        self._tree.params[0] = (
            min(params.reg_lambda * hess, 1e140),
            params.reg_alpha * grad,
            params.min_split_loss * grad / hess * grad,
            params.label_penalty * chance_gain,
            1 + params.split_noise,
            max(1, math.ceil(min(params.min_child_weight * hess, 2.0**60))),
            min(params.min_child_samples, 2**60) if counts_rows(params) else 0,
        )
        self._rate[0] = params.learning_rate * hess / grad
        return params.max_delta_step * grad / hess or math.inf

    def _finish(self, kept: np.ndarray, scale: Scale) -> GrownTree:
        nodes, sets = np.zeros(len(kept), GROWN), np.empty((len(kept) // 2, self._tree.sets.shape[1]), np.uint64)
        n_sets = self._copy_kept(self._tree, kept, 2.0**-scale.grad, 2.0**-scale.hess, nodes, sets)
        return GrownTree(nodes, sets[:n_sets].copy())

    def _make_room(self, n_nodes: int) -> None:
        tree, frontier = self._tree, self._frontier
        nodes, splits, sets = (extended(array, n_nodes) for array in tree[:3])
        self._tree = Tree(nodes, splits, sets, tree.params)
        kept, queue, trial = (extended(array, n_nodes) for array in frontier[1:4])
        self._frontier = frontier._replace(kept=kept, queue=queue, trial=trial)


def counts_rows(params: Params) -> bool:
    """Children are never empty, so a minimum of one row needs no counting."""
    return params.min_child_samples > 1


@kernel
def _copy_kept(tree: Tree, kept: np.ndarray, grad: float, hess: float, nodes: np.ndarray, sets: np.ndarray) -> int:
    n_sets = 0
    for number in range(len(kept)):
        node, split, out = tree.nodes[kept[number]], tree.splits[kept[number]], nodes[number]
        out.value, out.cover, out.feature, out.left = node.value, node.hess * hess, -1, -1
        if node.is_kept:
            out.gain, out.left = split.gain * grad / hess * grad, tree.nodes[node.left].number
            out.feature, out.bin = split.feature, split.bin
            out.is_set, out.missing_left = split.is_set, split.missing_left
            if split.is_set:
                for word in range(sets.shape[1]):
                    sets[n_sets, word] = tree.sets[kept[number], word]
                n_sets += 1
    return n_sets
