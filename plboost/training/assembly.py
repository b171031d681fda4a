"""From grown trees to a forest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plboost.index.gradient_index import GradientIndex
from plboost.model.forest import NODE, Forest
from plboost.tree.grower import GROWN, GrownTree
from plboost.tree.shared import SharedTree


def make_forest(trees: Sequence[GrownTree | SharedTree], index: GradientIndex) -> Forest:
    """A forest with all of the index's cuts."""
    grown = np.frombuffer(b"".join(tree.nodes.tobytes() for tree in trees), GROWN)
    nodes, n_sets = np.empty(len(grown), NODE), np.count_nonzero(grown["is_set"])
    for name in ("value", "gain", "cover", "feature", "left", "missing_left"):
        nodes[name] = grown[name]
    nodes["cut"] = grown["bin"]
    nodes["cut"][grown["is_set"]] = np.arange(n_sets)
    sets, bins = _members(np.concatenate([tree.sets for tree in trees]))
    tree_starts = np.cumsum([0, *(len(tree.nodes) for tree in trees)])
    forest = Forest(index.cuts, nodes, tree_starts, sets.searchsorted(np.arange(n_sets + 1)), bins)
    if vectors := {at: tree.vectors for at, tree in enumerate(trees) if isinstance(tree, SharedTree)}:
        return replace(forest, shared=np.array(list(vectors)), vectors=np.concatenate(list(vectors.values())))
    return forest


def _members(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of a set and one of its bins, in order."""
    sets, places = np.nonzero(words)
    bits = np.unpackbits(words[sets, places].astype("<u8").view(np.uint8), bitorder="little")
    word, bit = np.divmod(np.flatnonzero(bits), 64)
    return sets[word], places[word] * 64 + bit
