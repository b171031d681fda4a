"""Choosing rows to hold out, by their content and never by their position. Queries stay whole."""

import math
from collections.abc import Sequence

import numpy as np

from plboost.data.column import in_name_order
from plboost.data.examples import Examples, read_identities
from plboost.errors import DataError
from plboost.objectives.targets import read_groups
from plboost.runtime.hashing import absorb, digest, separate_duplicates
from plboost.training.binned import Binned


def split_examples(examples: Examples, has_classes: bool, fraction: float, seed: int) -> tuple[Examples, Examples]:
    """The rows to train on and those held out. This comes before the cuts, so it goes by the raw values."""
    if (groups := read_groups(examples)) is not None:
        held = _choose_groups(groups, fraction, seed)
    else:
        hashes = np.zeros(len(examples), np.uint64)
        roles = [column for role, column in sorted(examples.roles.items()) if role != "weight"]
        for column in (*in_name_order(examples.features), *roles, *examples.targets):
            values, present = read_identities(column, examples.rows)
            absorb(hashes, values)
            absorb(hashes, present)
        if (weights := examples.weights()) is not None:
            absorb(hashes, weights)
        events = examples.numbers("event")
        held = _choose(hashes, _strata(values if events is None else events, has_classes), fraction, seed)
    if held.all() or not held.any():
        what = f"{len(examples)} rows" if groups is None else f"{len(np.unique(groups))} queries"
        raise DataError(f"`valid={fraction}` cannot divide {what} into two parts\n\nPass more of them.")
    return examples.where(examples.spread(~held)), examples.where(examples.spread(held))


def choose_binned(
    rows: Binned, has_classes: bool, fraction: float, seed: int, ties: Sequence[np.ndarray], n_threads: int
) -> np.ndarray:
    """A mask of rows to hold out. `ties` tell apart rows that have the same bins."""
    targets = rows.targets
    if targets.groups is not None:
        return _choose_groups(targets.groups, fraction, seed)
    strata = _strata(targets.values[0] if targets.events is None else targets.events, has_classes)
    return _choose(rows.hashes(n_threads), strata, fraction, seed, ties)


def _choose_groups(groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    distinct, numbers = np.unique(groups, return_inverse=True)
    hashes = np.zeros(len(distinct), np.uint64)
    absorb(hashes, distinct)
    return _choose(hashes, None, fraction, seed)[numbers]


def _strata(target: np.ndarray, has_classes: bool) -> np.ndarray | None:
    distinct = np.unique(target)
    return distinct.searchsorted(target) if has_classes or len(distinct) <= math.isqrt(len(target)) else None


def _choose(
    hashes: np.ndarray, strata: np.ndarray | None, fraction: float, seed: int, ties: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """The fraction of each stratum that has the least row keys. Every stratum keeps a row for training."""
    absorb(hashes, np.full(len(hashes), digest("holdout", seed)))
    order = np.argsort(separate_duplicates(hashes, ties))
    sizes = np.array([len(hashes)])
    if strata is not None:
        order, sizes = order[np.argsort(strata[order], kind="stable")], np.bincount(strata)
    ends = np.cumsum(sizes)
    quotas = np.minimum(np.diff(np.rint(ends * fraction), prepend=0), sizes - 1)
    held = np.empty(len(hashes), bool)
    held[order] = np.arange(len(hashes)) < np.repeat(ends - sizes + quotas, sizes)
    return held
