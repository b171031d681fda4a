"""Staged scores: those that a model would give if it ended after each of its rounds."""

from collections.abc import Iterator, Sequence

import numpy as np

from plboost.data.column import Column
from plboost.model.editing import take_trees
from plboost.model.ensemble import Ensemble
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
        part = take_trees(forest, np.arange(first, min(first + step, forest.n_trees)))
        values, numbers = part.nodes["value"].copy(), np.cumsum(part.has_vector) - 1
        for at, leaves in enumerate(Scorer(part, ensemble.base_scores).stored_leaves(columns).T):
            if part.is_shared[at]:
                scores += part.vectors[numbers[part.tree_starts[at] :][leaves]].T
            else:
                scores[forest.shown_starts[first + at] % len(scores)] += values[part.tree_starts[at] :][leaves]
            if forest.shown_starts[first + at + 1] % len(scores) == 0:
                yield scores
