"""The nodes' bit fields of interaction groups. `SplitConstraints` says what they mean."""

import numpy as np
from numba import int64, uint64

from plboost.backends.protocol import MOST_JOBS, SplitConstraints, Tree, extended
from plboost.runtime.jit import inline, pinned
from plboost.runtime.steps import Call, step


class Interactions:
    def __init__(self, constraints: SplitConstraints) -> None:
        self._live = np.zeros((0, constraints.group_words), np.uint64)
        self.allowed = np.empty((2 * MOST_JOBS, len(constraints.monotone)), bool)
        self._restrict = pinned(_restrict)

    def restriction(self, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> Call:
        """The step that fills `allowed` with what both the constraints and the groups allow the jobs' nodes."""
        if len(self._live) < len(tree.nodes):
            self._live = extended(self._live, len(tree.nodes))
        return self._restrict, self._live, tree, constraints, jobs, self.allowed


@inline
def _narrow(live: np.ndarray, tree: Tree, constraints: SplitConstraints, node: int) -> None:
    parent = tree.nodes[node].parent
    for word in range(live.shape[1]):
        live[node, word] = uint64(0) if parent >= 0 else ~uint64(0)
    if parent >= 0:
        feature = tree.splits[parent].feature
        for k in range(constraints.group_starts[feature], constraints.group_starts[feature + 1]):
            group = constraints.groups[k]
            live[node, group >> 6] |= live[parent, group >> 6] & (uint64(1) << uint64(group & 63))


@step
def _restrict(
    n_jobs: int,
    _: int,
    live: np.ndarray,
    tree: Tree,
    constraints: SplitConstraints,
    jobs: np.ndarray,
    allowed: np.ndarray,
) -> None:
    for row in range(2 * n_jobs):
        node = int64(jobs[row >> 1].derived if row & 1 else jobs[row >> 1].built)
        if node < 0:
            continue
        _narrow(live, tree, constraints, node)
        for feature in range(allowed.shape[1]):
            bits = uint64(0)
            for k in range(constraints.group_starts[feature], constraints.group_starts[feature + 1]):
                bits |= live[node, constraints.groups[k] >> 6] >> uint64(constraints.groups[k] & 63)
            is_sampled = not len(constraints.allowed) or constraints.allowed[row, feature]
            allowed[row, feature] = is_sampled and bits & uint64(1) != 0
