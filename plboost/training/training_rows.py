"""What encodings and crosses learn from, and how their values join its gradient index."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plboost.data.column import Column
from plboost.data.schema import Cuts, Feature
from plboost.encodings.outcomes import N_FOLDS, Outcomes
from plboost.index.cuts import find_cuts
from plboost.numerics.hashing import absorb, digest, often_repeat
from plboost.objectives.weights import truncated_weights
from plboost.options.params import Params
from plboost.runtime.cached import cached_method, cached_property
from plboost.training.context import RunContext
from plboost.training.data import BinnedData
from plboost.training.task import Task


class Added(NamedTuple):
    feature: Feature
    is_usable: bool
    values: list[Column]  # in each part


class TrainingRows:
    """What an encoding may learn from."""

    def __init__(self, task: Task, data: BinnedData, params: Params, context: RunContext) -> None:
        self.task, self.data, self.params = task, data, params
        self.comm, self.n_threads = context.comm, context.n_threads

    @cached_method
    def global_outcomes(self) -> Outcomes:
        targets = self.data.targets
        weights = targets.weights if self.data.has_frequency_weights else truncated_weights(targets)
        return Outcomes(self.task.objective, self.task.target, targets, weights)

    @cached_method
    def global_folds(self) -> np.ndarray | None:
        """Equal features share a fold, and so stay equal, unless that would put much of a category in one fold."""
        if self.data.has_frequency_weights:
            return None
        if not {"group", "split_by"} & self.data.raw.roles.keys():
            hashes = self.data.feature_hashes(self.n_threads)
            if not often_repeat(hashes, self.comm):
                absorb(hashes, digest("statistics", self.params.seed))
                return (hashes % N_FOLDS).astype(np.uint8)
        return self.task.splitter(self.data, self.n_threads).kfold(N_FOLDS, self.params.seed)

    @cached_property
    def keys(self) -> np.ndarray:
        """A random uint32 for each row, which its features fix."""
        hashes = self.data.feature_hashes(self.n_threads)
        absorb(hashes, digest("samples", self.params.seed))
        return hashes.astype(np.uint32)

    def sample(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """About a share of the rows, as a mask of them, and as one of the rows of their raw columns."""
        chosen = self.keys <= int(min(share, 1) * (2**32 - 1))
        return chosen, self.data.raw.spread(chosen)


def with_encodings(rows: TrainingRows, learned: Iterable[Added]) -> BinnedData:
    """Those that do not vary are left out."""
    data, found = rows.data, sorted(learned, key=lambda each: each.feature.key)
    weights, added, columns = data.targets.integer_weights() if found else None, [], []
    for feature, _, own in found:
        if len(points := find_cuts(own[0], None, weights, rows.params.max_bin, rows.comm).points):
            added.append(Cuts(feature, points))
            columns.append(own)
    parts = [
        replace(part, index=part.index.extended(added, [own[at] for own in columns], rows.n_threads))
        for at, part in enumerate(data.parts)
    ]
    excluded = data.excluded | {feature.key for feature, is_usable, _ in found if not is_usable}
    return replace(BinnedData.of_parts(parts), excluded=excluded)
