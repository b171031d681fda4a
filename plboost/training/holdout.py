"""Choosing rows to hold out, by their content and never by their position."""

import math

import numpy as np

from plboost.data.column import Column, in_name_order
from plboost.data.examples import Examples
from plboost.errors import DataError
from plboost.index.gradient_index import GradientIndex
from plboost.objectives.targets import Targets
from plboost.runtime.hashing import absorb, digest, separate_duplicates


def split_examples(examples: Examples, fraction: float, seed: int) -> tuple[Examples, Examples]:
    """The rows to train on and those held out. This comes before the cuts, so it goes by the raw values."""
    hashes = np.full(len(examples), digest("valid", seed), np.uint64)
    for column in (*in_name_order(examples.features), examples.target):
        values, present = _comparable(column, examples.rows)
        absorb(hashes, values)
        absorb(hashes, present)
    if (weights := examples.weights()) is not None:
        absorb(hashes, weights)
    held = np.zeros(len(examples.target), bool)
    strata = _strata(values, examples.target.kind == "label")
    held[slice(None) if examples.rows is None else examples.rows] = _choose(hashes, strata, fraction)
    if not held.any() or np.count_nonzero(held) == len(examples):
        raise DataError(f"`valid={fraction}` cannot divide {len(examples)} rows into two parts\n\nPass more rows.")
    return examples.where(~held), examples.where(held)


def choose_binned(
    index: GradientIndex, targets: Targets, has_classes: bool, fraction: float, seed: int
) -> np.ndarray:
    """A mask of rows to hold out. Rows with the same bins, target and weight are interchangeable."""
    hashes = np.full(index.n_rows, digest("holdout", seed), np.uint64)
    for values in (*index.columns, targets.values, *([] if targets.weights is None else [targets.weights])):
        absorb(hashes, values)
    return _choose(hashes, _strata(targets.values, has_classes), fraction)


def _comparable(column: Column, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that are equal where the values are: codes give way to their labels' digests."""
    column = column.as_codes() if column.kind == "label" else column
    values, present = column.read(rows)
    values[~present] = 0
    if column.dictionary is not None:
        values = column.lookup({label: digest(label) for label in column.dictionary.values()})[values] * present
    return values, present


def _strata(target: np.ndarray, has_classes: bool) -> np.ndarray | None:
    distinct = np.unique(target)
    return distinct.searchsorted(target) if has_classes or len(distinct) <= math.isqrt(len(target)) else None


def _choose(hashes: np.ndarray, strata: np.ndarray | None, fraction: float) -> np.ndarray:
    """The fraction of each stratum that has the least row keys. Every stratum keeps a row for training."""
    order = np.argsort(separate_duplicates(hashes))
    sizes = np.array([len(hashes)])
    if strata is not None:
        order, sizes = order[np.argsort(strata[order], kind="stable")], np.bincount(strata)
    ends = np.cumsum(sizes)
    quotas = np.minimum(np.diff(np.rint(ends * fraction), prepend=0), sizes - 1)
    held = np.empty(len(hashes), bool)
    held[order] = np.arange(len(hashes)) < np.repeat(ends - sizes + quotas, sizes)
    return held
