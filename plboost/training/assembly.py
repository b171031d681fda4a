"""From grown trees, which speak of an index's bins, to a forest that needs no index."""

from dataclasses import replace

import numpy as np

from plboost.index.gradient_index import GradientIndex
from plboost.model.forest import NODE, Forest
from plboost.tree.grower import GrownTree


def make_forest(trees: list[GrownTree], index: GradientIndex) -> Forest:
    """Keep only the cuts that the trees use, and renumber the bins to match."""
    grown = np.frombuffer(b"".join(tree.nodes.data for tree in trees), trees[0].nodes.dtype)
    nodes = np.empty(len(grown), NODE)
    for name in ("value", "gain", "cover", "feature", "left", "missing_left"):
        nodes[name] = grown[name]
    is_set, offsets = grown["is_set"], index.offsets[grown["feature"]]
    sets, bins = _members(np.concatenate([tree.sets for tree in trees]))
    set_offsets = offsets[is_set][sets]

    is_used = np.zeros(index.offsets[-1] + 1, bool)
    is_used[offsets + grown["bin"]] = is_used[set_offsets + bins] = True
    is_used[index.offsets] = False  # bin 0 has no cut
    rank = np.cumsum(is_used)
    nodes["cut"] = rank[offsets + grown["bin"]] - rank[offsets]
    nodes["cut"][is_set] = np.arange(np.count_nonzero(is_set))
    return Forest(
        [
            replace(cuts, points=cuts.points[is_used[start + 1 : start + 1 + len(cuts.points)]])
            for cuts, start in zip(index.cuts, index.offsets, strict=False)
        ],
        nodes,
        np.cumsum([0, *(len(tree.nodes) for tree in trees)]),
        sets.searchsorted(np.arange(np.count_nonzero(is_set) + 1)),
        (rank[set_offsets + bins] - rank[set_offsets]).astype(np.int32),
    )


def _members(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of a set and one of its bins, in order."""
    sets, places = np.nonzero(words)
    bits = np.unpackbits(words[sets, places].astype("<u8").view(np.uint8), bitorder="little")
    word, bit = np.divmod(np.flatnonzero(bits), 64)
    return sets[word], places[word] * 64 + bit
