"""Frequency weights: rows that `group_by(features, class).len()` has merged, with the lengths as their weights.

Holding out such a row whole would leave its other classes alone to train on, which teaches the opposite of the
truth. So its copies are dealt out instead, as they would have been before they were merged.
"""

from dataclasses import replace

import numpy as np

from plboost.data.raw import SPLITS
from plboost.numerics.hashing import absorb, count_repeats, often_repeat
from plboost.options.params import Params
from plboost.training.context import RunContext
from plboost.training.data import BinnedData
from plboost.training.task import Task


def detect_frequency_weights(task: Task, data: BinnedData, params: Params, context: RunContext) -> BinnedData:
    """It matters only where rows go into folds: for trials, or for target encodings."""
    matters = task.target.classes and (not params.n_estimators or data.categories)
    return replace(data, has_frequency_weights=_are_frequencies(data, context.n_threads)) if matters else data


def _are_frequencies(rows: BinnedData, n_threads: int) -> bool:
    """Whether rows of classes have whole weights, often share their features, and never their class too.

    Whole weights alone would not do: a survey's are large, and yet each row is one observation.
    """
    targets, comm = rows.targets, rows.targets.comm
    if targets.weights is None or any(role in rows.raw.roles for role in SPLITS):
        return False
    if comm.global_any((targets.weights != np.rint(targets.weights)).any()):
        return False
    if not often_repeat(rows.feature_hashes(n_threads), comm):
        return False
    return not count_repeats(replace(rows, targets=replace(targets, weights=None)).hashes(n_threads), comm)


def split_counts(rows: BinnedData, share: float, salt: int, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight to train on, and about a share of it to hold out, with the spread of a binomial."""
    weights, keys = rows.targets.weights, rows.hashes(n_threads)
    assert weights is not None
    absorb(keys, salt)
    rounding, spread = (keys >> 32) * 2.0**-32, (keys & 0xFFFFFFFF) * 2.0**-31 - 1
    held = np.floor(share * weights + rounding + spread * np.sqrt(3 * share * (1 - share) * (weights - 1)))
    held = held.clip(0, weights)
    return weights - held, held
