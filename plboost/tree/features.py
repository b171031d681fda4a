"""Which features a node may split on: column sampling, intersected with the interaction constraints.

The constraints are groups of features. Each node has a bit for each group that holds all the features on
its path, and may use the features of those groups. Narrowing the features alone would be wrong: with {a, b},
{b, c} and {a, c}, any two are allowed together, but not all three.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.protocol import MOST_JOBS, Choice, Tree
from plboost.data.schema import find_features
from plboost.index.gradient_index import GradientIndex
from plboost.options import Options
from plboost.runtime.hashing import draw, mix
from plboost.runtime.jit import helper, inline, kernel, pinned

_TREE, _LEVEL, _NODE = range(3, 6)  # salts; 1 and 2 make the keys of children


class Interactions(NamedTuple):
    """Two CSR tables, and the nodes' bit fields. Without constraints there are no groups."""

    group_starts: np.ndarray
    group_features: np.ndarray
    feature_starts: np.ndarray
    feature_groups: np.ndarray
    live: np.ndarray  # (nodes, words) uint64


class FeatureChooser:
    def __init__(self, index: GradientIndex, options: Options) -> None:
        features = [cuts.feature for cuts in index.cuts]
        monotone = np.zeros(len(features), np.int8)
        for name, sign in options.get("monotone_constraints", {}).items():
            monotone[find_features(features, name, "monotone_constraints")] = sign
        groups = [
            sorted({at for name in group for at in find_features(features, name, "interaction_constraints")})
            for group in options.get("interaction_constraints", [])
        ]
        if "interaction_constraints" in options:  # a feature in no group is a group of its own
            groups += [[feature] for feature in sorted(set(range(len(features))).difference(*groups))]
        self._interactions = _make_interactions(groups, len(features))
        self._tree_rate, self._rates = (
            options["colsample_bytree"],
            (options["colsample_bylevel"], options["colsample_bynode"]),
        )
        allowed = np.empty((2 * MOST_JOBS if groups or min(self._rates) < 1 else 0, len(features)), bool)
        varies = np.add.reduceat(index.hits > 0, index.offsets[:-1]) > 1
        self._choice = self._whole = Choice(np.flatnonzero(varies), allowed, monotone)
        self._scratch, self._allow = np.empty(len(features), np.int64), pinned(_allow)

    def for_tree(self, key: int) -> Choice:
        if self._tree_rate < 1:
            features = self._whole.features.copy()
            self._choice = self._whole._replace(
                features=features[: _sample_for_tree(features, self._tree_rate, key)]
            )
        return self._choice

    def for_jobs(self, tree: Tree, jobs: np.ndarray) -> None:
        """Fill in what the tree's choice allows each of the jobs' nodes."""
        if len(self._choice.allowed):
            if len(self._interactions.live) < len(tree.nodes):
                self._interactions = self._interactions._replace(
                    live=extended(self._interactions.live, len(tree.nodes))
                )
            self._allow(self._interactions, tree, self._choice, jobs, *self._rates, self._scratch)


def extended(array: np.ndarray, length: int) -> np.ndarray:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def _make_interactions(groups: list[list[int]], n_features: int) -> Interactions:
    sizes = [len(group) for group in groups]
    members = np.array([feature for group in groups for feature in group], np.int64)
    by_feature = np.argsort(members, kind="stable")
    return Interactions(
        np.cumsum([0, *sizes]),
        members,
        members[by_feature].searchsorted(np.arange(n_features + 1)),
        np.repeat(np.arange(len(groups)), np.array(sizes, np.int64))[by_feature],
        np.zeros((0, -(-len(groups) // 64)), np.uint64),
    )


@helper
def _sample(features: np.ndarray, rate: float, key: int) -> int:
    """Move a share of the features, at least one, to the front in their order. Returns their number."""
    wanted, taken = max(1, int(rate * len(features) + 1e-9)), 0
    for k in range(len(features)):
        if rate == 1 or draw(key, uint64(k)) * (len(features) - k) < wanted - taken:
            features[taken] = features[k]
            taken += 1
    return taken


@kernel
def _sample_for_tree(features: np.ndarray, rate: float, key: int) -> int:
    return _sample(features, rate, mix(uint64(key), uint64(_TREE)))


@inline
def _narrow(interactions: Interactions, tree: Tree, node: int) -> None:
    live, parent = interactions.live, tree.nodes[node].parent
    for word in range(live.shape[1]):
        live[node, word] = uint64(0) if parent >= 0 else ~uint64(0)
    if parent >= 0:
        feature = tree.splits[parent].feature
        for k in range(interactions.feature_starts[feature], interactions.feature_starts[feature + 1]):
            group = interactions.feature_groups[k]
            live[node, group >> 6] |= live[parent, group >> 6] & (uint64(1) << uint64(group & 63))


@kernel
def _allow(
    interactions: Interactions,
    tree: Tree,
    choice: Choice,
    jobs: np.ndarray,
    level_rate: float,
    node_rate: float,
    scratch: np.ndarray,
) -> None:
    starts, nodes = interactions.group_starts, tree.nodes
    for row in range(2 * len(jobs)):
        node, allowed = int64(jobs[row >> 1].derived if row & 1 else jobs[row >> 1].built), choice.allowed[row]
        if node < 0:
            continue
        for feature in range(len(allowed)):
            allowed[feature] = len(starts) == 1
        if len(starts) > 1:
            _narrow(interactions, tree, node)
        for group in range(len(starts) - 1):
            if (interactions.live[node, group >> 6] >> uint64(group & 63)) & uint64(1):
                for k in range(starts[group], starts[group + 1]):
                    allowed[interactions.group_features[k]] = True

        # Draws go by the node's depth and path, which do not depend on the order in which nodes grow.
        count = len(choice.features)
        for k in range(count):
            scratch[k] = choice.features[k]
        level = mix(mix(nodes[0].key, uint64(_LEVEL)), uint64(nodes[node].depth))
        count = _sample(
            scratch[: _sample(scratch[:count], level_rate, level)], node_rate, mix(nodes[node].key, uint64(_NODE))
        )
        k = 0
        for feature in range(len(allowed)):
            if k < count and scratch[k] == feature:
                k += 1
            else:
                allowed[feature] = False
