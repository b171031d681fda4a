"""The nodes' bit fields of interaction groups. `Choice` says what they mean."""

import numpy as np
from numba import int64, uint64

from plboost.backends.protocol import MOST_JOBS, Choice, Tree, extended
from plboost.runtime.jit import inline, kernel, pinned


class Interactions:
    def __init__(self, choice: Choice) -> None:
        self._live = np.zeros((0, choice.group_words), np.uint64)
        self._allowed, self._restrict = np.empty((2 * MOST_JOBS, len(choice.monotone)), bool), pinned(_restrict)

    def restrict(self, tree: Tree, choice: Choice, jobs: np.ndarray) -> Choice:
        """The choice, allowing each of the jobs' nodes no more than the groups do."""
        if len(self._live) < len(tree.nodes):
            self._live = extended(self._live, len(tree.nodes))
        self._restrict(self._live, tree, choice, jobs, self._allowed)
        return choice._replace(allowed=self._allowed)


@inline
def _narrow(live: np.ndarray, tree: Tree, choice: Choice, node: int) -> None:
    parent = tree.nodes[node].parent
    for word in range(live.shape[1]):
        live[node, word] = uint64(0) if parent >= 0 else ~uint64(0)
    if parent >= 0:
        feature = tree.splits[parent].feature
        for k in range(choice.group_starts[feature], choice.group_starts[feature + 1]):
            group = choice.groups[k]
            live[node, group >> 6] |= live[parent, group >> 6] & (uint64(1) << uint64(group & 63))


@kernel
def _restrict(live: np.ndarray, tree: Tree, choice: Choice, jobs: np.ndarray, allowed: np.ndarray) -> None:
    for row in range(2 * len(jobs)):
        node = int64(jobs[row >> 1].derived if row & 1 else jobs[row >> 1].built)
        if node < 0:
            continue
        _narrow(live, tree, choice, node)
        for feature in range(allowed.shape[1]):
            bits = uint64(0)
            for k in range(choice.group_starts[feature], choice.group_starts[feature + 1]):
                bits |= live[node, choice.groups[k] >> 6] >> uint64(choice.groups[k] & 63)
            is_sampled = not len(choice.allowed) or choice.allowed[row, feature]
            allowed[row, feature] = is_sampled and bits & uint64(1) != 0
