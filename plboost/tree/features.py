"""Which features a node may split on: column sampling, and the groups of the interaction constraints.

A backend intersects the two, as `SplitConstraints` describes.
"""

from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from plboost.backends.protocol import MOST_JOBS, SplitConstraints, Tree
from plboost.collective.communicator import Communicator
from plboost.data.schema import Feature, find_features
from plboost.index.gradient_index import GradientIndex
from plboost.numerics.hashing import draw, mix
from plboost.options.params import Params
from plboost.runtime.jit import brief, helper

_TREE, _LEVEL, _NODE = range(3, 6)  # salts; 1 and 2 make the keys of children


class NodeSampling(NamedTuple):
    level_rate: float
    node_rate: float
    scratch: np.ndarray  # per feature


class FeatureChooser:
    def __init__(
        self, index: GradientIndex, params: Params, comm: Communicator, excluded: Collection[tuple[str, str]]
    ) -> None:
        features = [cuts.feature for cuts in index.cuts]
        monotone = np.zeros(len(features), np.int8)
        for name, sign in (params.monotone_constraints or {}).items():
            monotone[find_features(features, name, "monotone_constraints")] = sign
        groups = [
            sorted({at for name in group for at in find_features(features, name, "interaction_constraints")})
            for group in (params.interaction_constraints or [])
        ]
        groups = [_without_outsiders(group, features) for group in groups]
        if params.interaction_constraints is not None:  # a feature in no group is a group of its own
            alone = sorted(set(range(len(features))).difference(*groups))
            groups += [list(own) for _, own in groupby(alone, lambda at: features[at].name)]  # with its encodings
        self._tree_rate = params.colsample_bytree
        rates = float(params.colsample_bylevel), float(params.colsample_bynode)
        self.node_sampling = NodeSampling(*rates, np.empty(len(features), np.int64))
        allowed = np.empty((2 * MOST_JOBS if min(rates) < 1 else 0, len(features)), bool)
        hits = zip(features, np.split(comm.allreduce(index.hits), index.offsets[1:-1]), strict=True)
        varies = [int(np.count_nonzero(own)) > 1 and feature.key not in excluded for feature, own in hits]
        self._constraints = self._whole = SplitConstraints(
            np.flatnonzero(varies), allowed, monotone, *_by_feature(groups, len(features)), -(-len(groups) // 64)
        )

    def for_tree(self, key: int) -> SplitConstraints:
        if self._tree_rate < 1:
            features = self._whole.features.copy()
            count = _sample_for_tree(features, self._tree_rate, key)
            self._constraints = self._whole._replace(features=features[:count])
        return self._constraints


def _without_outsiders(group: list[int], features: list[Feature]) -> list[int]:
    """A cross belongs only to the groups that have all of its columns."""
    places = {features[at].place for at in group}
    return [at for at in group if places.issuperset(features[at].places)]


def _by_feature(groups: list[list[int]], n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's groups, as CSR."""
    members = np.array([feature for group in groups for feature in group], np.int64)
    numbers = np.array([number for number, group in enumerate(groups) for _ in group], np.int32)
    order = np.argsort(members, kind="stable")
    return members[order].searchsorted(np.arange(n_features + 1)), numbers[order]


@helper
def _sample(features: np.ndarray, rate: float, key: int) -> int:
    """Move a share of the features, at least one, to the front in their order. Returns their number."""
    if rate == 1:
        return len(features)
    wanted, taken = max(1, int(rate * len(features) + 1e-9)), 0
    for k in range(len(features)):
        features[taken] = features[k]
        taken += int64(draw(key, uint64(k)) * (len(features) - k)) < wanted - taken
    return taken


@brief
def _sample_for_tree(features: np.ndarray, rate: float, key: int) -> int:
    return _sample(features, rate, mix(uint64(key), uint64(_TREE)))


@helper
def sample_for_jobs(sampling: NodeSampling, tree: Tree, constraints: SplitConstraints, jobs: np.ndarray) -> None:
    """Fill in the features that are sampled for each of the jobs' nodes."""
    nodes, (level_rate, node_rate, scratch) = tree.nodes, sampling
    for row in range(2 * len(jobs) if len(constraints.allowed) else 0):
        node, allowed = int64(jobs[row >> 1].derived if row & 1 else jobs[row >> 1].built), constraints.allowed[row]
        if node < 0:
            continue
        # Draws go by the node's depth and path, which do not depend on the order in which nodes grow.
        count = len(constraints.features)
        for k in range(count):
            scratch[k] = constraints.features[k]
        level = mix(mix(nodes[0].key, uint64(_LEVEL)), uint64(nodes[node].depth))
        count = _sample(scratch[:count], level_rate, level)
        count = _sample(scratch[:count], node_rate, mix(nodes[node].key, uint64(_NODE)))
        for feature in range(len(allowed)):
            allowed[feature] = False
        for k in range(count):
            allowed[scratch[k]] = True
