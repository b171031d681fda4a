"""Staged scores: those that a model would give if it ended after each of its rounds."""

from collections.abc import Iterator, Sequence

import numpy as np

from plboost.data.column import Column
from plboost.model.ensemble import Ensemble
from plboost.model.forest import Forest
from plboost.model.predict.scorer import Scorer
from plboost.objectives.objective import constant_scores
from plboost.objectives.targets import Targets

_MOST_LEAVES = 1 << 22  # rows times trees, at a time


def staged_scores(ensemble: Ensemble, columns: Sequence[Column], targets: Targets) -> Iterator[np.ndarray]:
    """One array, which each round adds to. In the end it has the bits of the model's raw scores."""
    forest, scores = ensemble.forest, constant_scores(ensemble.base_scores, targets)
    if ensemble.trend:
        scores += ensemble.trend.scores(columns[ensemble.scorer.trend_at])
    step = max(1, _MOST_LEAVES // len(targets))
    for first in range(0, forest.n_trees, step):
        part = _trees(forest, first, min(first + step, forest.n_trees))
        values = part.nodes["value"].copy()
        for at, leaves in enumerate(Scorer(part, ensemble.base_scores).leaves(columns).T):
            output = (first + at) % len(scores)
            scores[output] += values[part.tree_starts[at] :][leaves]
            if output == len(scores) - 1:
                yield scores


def _trees(forest: Forest, start: int, stop: int) -> Forest:
    first, last = forest.tree_starts[[start, stop]]
    nodes, is_set = forest.nodes[first:last].copy(), forest.is_set[first:last]
    n_before = np.count_nonzero(forest.is_set[:first])
    nodes["cut"][is_set] -= n_before
    set_starts = forest.set_starts[n_before : n_before + np.count_nonzero(is_set) + 1]
    set_bins = forest.set_bins[set_starts[0] : set_starts[-1]]
    tree_starts = forest.tree_starts[start : stop + 1] - first
    return Forest(forest.cuts, nodes, tree_starts, set_starts - set_starts[0], set_bins)
