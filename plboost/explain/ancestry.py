"""Each node's parent, share of cover and expected value, for TreeSHAP."""

import numpy as np

from plboost.model.forest import Forest
from plboost.runtime.jit import kernel


class Ancestry:
    """An array per fact, with an element per node. Nodes are counted from the start of the forest."""

    def __init__(self, forest: Forest) -> None:
        nodes, n_nodes = forest.nodes, len(forest.nodes)
        features = forest.players[nodes["feature"]]  # a feature and its encodings are known together
        splits = np.flatnonzero(features >= 0)
        left = forest.left[splits]

        self.parent = np.full(n_nodes, -1)
        self.parent[left] = self.parent[left + 1] = splits
        self.is_right = np.zeros(n_nodes, bool)
        self.is_right[left + 1] = True

        # Of its parent's cover. Siblings that no row reached, as in some imported models, have half each.
        cover = np.where(np.isfinite(nodes["cover"]) & (nodes["cover"] > 0), nodes["cover"] / 2, 0.0)
        both, self.share = cover[left] + cover[left + 1], np.ones(n_nodes)
        self.share[left] = np.divide(cover[left], both, out=np.full(len(left), 0.5), where=both > 0)
        self.share[left + 1] = 1 - self.share[left]

        self.n_splits = (features >= 0).astype(np.int64)  # itself and below
        self.expected = np.where(features >= 0, 0.0, nodes["value"])  # the mean of its leaves, by their shares
        _look_down(self.parent, self.share, self.n_splits, self.expected)

        self.depth = np.zeros(n_nodes, np.int64)
        self.entry = np.zeros(n_nodes, np.int64)  # the times that a depth-first tour has entered or left a split
        self.n_features = np.zeros(n_nodes, np.int64)  # distinct ones, of itself and above
        self.last_turn = np.full(n_nodes, -1)  # the child, on its path, of the nearest split on its own feature
        self.unknown = np.ones(n_nodes)  # the product of the shares of all such turns
        _number(self.parent, self.is_right, self.n_splits, self.depth, self.entry)
        _find_turns(self.parent, features, self.share, self.n_features, self.last_turn, self.unknown)


@kernel
def _look_down(parent: np.ndarray, share: np.ndarray, n_splits: np.ndarray, expected: np.ndarray) -> None:
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] >= 0:
            n_splits[parent[node]] += n_splits[node]
            expected[parent[node]] += share[node] * expected[node]


@kernel
def _number(
    parent: np.ndarray, is_right: np.ndarray, n_splits: np.ndarray, depth: np.ndarray, entry: np.ndarray
) -> None:
    for node in range(len(parent)):
        if parent[node] >= 0:
            depth[node] = depth[parent[node]] + 1
            entry[node] = entry[parent[node]] + 1 + (2 * n_splits[node - 1] if is_right[node] else 0)


@kernel
def _find_turns(
    parent: np.ndarray,
    features: np.ndarray,
    share: np.ndarray,
    n_features: np.ndarray,
    last_turn: np.ndarray,
    unknown: np.ndarray,
) -> None:
    for node in range(len(parent)):
        n_features[node] = n_features[parent[node]] if parent[node] >= 0 else 0
        if features[node] >= 0:
            turn = node
            while parent[turn] >= 0 and features[parent[turn]] != features[node]:
                turn = parent[turn]
            if parent[turn] >= 0:
                last_turn[node], unknown[node] = turn, unknown[parent[turn]] * share[turn]
            else:
                n_features[node] += 1
