"""Hold-outs and folds of a fit's rows, and what `split_by`, `split_time` and `group` mean for them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from plboost.collective.communicator import ALONE, Communicator
from plboost.data.census import category_hashes
from plboost.data.column import in_name_order
from plboost.data.raw import SPLITS, RawData, read_identities, refuse
from plboost.errors import DataError, OptionError
from plboost.numerics.hashing import absorb
from plboost.objectives.targets import read_groups
from plboost.options.params import Params
from plboost.training.data import BinnedData
from plboost.training.splitting.ranks import ordered_keys
from plboost.training.splitting.splitter import Splitter, number_distinct


def check_splits(raw: RawData, params: Params, has_folds: bool) -> None:
    """`split_by` and `split_time` are never ignored. The first also shapes the folds of target encodings."""
    for name in ("split_time",) if has_folds else SPLITS:
        if name in raw.roles and not params.holds_out:
            raise OptionError(
                f"`{name}` has no effect, because with `n_estimators` plboost chooses no rows to hold out\n\n"
                f"Leave it out{' and drop its column' * (name == 'split_by')}, or pass a fraction as `valid`."
            )


def hold_out_fraction(raw: RawData, has_classes: bool, fraction: float, seed: int) -> tuple[RawData, RawData]:
    """The rows to train on and those held out. This comes before the cuts, so it goes by the raw values."""
    splitter = splitter_of(raw, has_classes)
    held = splitter.hold_out(fraction, seed)
    if raw.comm.global_sum(np.count_nonzero(held)) in (0, splitter.global_count()):
        raise too_few(raw, splitter, f"`valid={fraction}`", "two parts")
    return raw.where(raw.spread(~held)), raw.where(raw.spread(held))


def splitter_of(raw: RawData, has_classes: bool, ties: Sequence[np.ndarray] = ()) -> Splitter:
    """Rows by their raw values. A bad target is left for the fit to report."""
    comm, target = raw.comm, read_identities(raw.target, raw.rows)[0]
    if has_classes:
        labels = number_distinct(ordered_keys(target), comm)[0]
    elif "event" in raw.roles:
        labels = read_identities(raw.roles["event"], raw.rows)[0] != 0
    else:
        labels = np.zeros(len(target), np.uint8)
    values, hashes = None if has_classes else target, partial(_hashes, raw)
    return Splitter(comm, labels, values, raw.weights(), hashes, ties, *_groups_and_times(raw))


def splitter_of_bins(rows: BinnedData, has_classes: bool, ties: Sequence[np.ndarray], n_threads: int) -> Splitter:
    """Rows by their bins. `ties` tell apart those that have the same."""
    targets = rows.targets
    labels = np.zeros(len(targets), np.uint8) if targets.events is None else targets.events
    labels, values = (targets.values[0].astype(np.uint16), None) if has_classes else (labels, targets.values[0])
    groups, times, are_queries = _groups_and_times(rows.raw)
    hashes, ties = partial(rows.hashes, n_threads), ties if times is None else [*ties, times]
    return Splitter(targets.comm, labels, values, targets.weights, hashes, ties, groups, times, are_queries)


def too_few(raw: RawData, splitter: Splitter, asker: str, parts: str) -> DataError:
    """The error for rows that cannot be divided as asked."""
    roles, what, fix = raw.roles, f"{splitter.global_count()} rows", "Pass more of them."
    unit = "the groups of `split_by`" if "split_by" in roles else "the queries"
    if splitter.times is not None:
        what, fix = f"{what} by `split_time`", "Equal times stay together, so each part needs a time of its own."
        fix += f" Each of {unit} counts at its latest time." * (splitter.groups is not None)
    elif splitter.groups is not None:
        n_groups = number_distinct(ordered_keys(splitter.groups), raw.comm)[1]
        what = f"{n_groups} {'groups of `split_by`' if 'split_by' in roles else 'queries'}"
        fix += " Each class must also be left in the rows to train on." * (n_groups > 1 and parts == "two parts")
    return DataError(f"{asker} cannot divide {what} into {parts}\n\n{fix}")


def _hashes(raw: RawData) -> np.ndarray:
    hashes = np.zeros(len(raw), np.uint64)
    roles = [column for role, column in sorted(raw.roles.items()) if role != "weight"]
    for column in (*in_name_order(raw.features), *roles, *raw.targets):
        if (feature := raw.survey.ids.get(column.place)) and feature.terms:  # too many texts to code
            values, present = (
                each[slice(None) if raw.rows is None else raw.rows] for each in category_hashes(column)
            )
        else:
            values, present = read_identities(column, raw.rows, raw.comm)
        absorb(hashes, values)
        absorb(hashes, present)
    if (weights := raw.weights()) is not None:
        absorb(hashes, weights)
    return hashes


def _groups_and_times(raw: RawData) -> tuple[np.ndarray | None, np.ndarray | None, bool]:
    """Also whether the groups are queries. A group has its latest row's time, so none trains past the cut."""
    queries, (groups, times) = read_groups(raw), (_read_split(raw, role) for role in SPLITS)
    if (
        queries is not None
        and groups is not None
        and raw.comm.global_any((_greatest_by(queries, groups, ALONE) != groups).any())
    ):
        raise DataError(
            f"split_by {raw.roles['split_by'].name!r} has several values within a query of `group`\n\n"
            "Queries stay whole, so all rows of one need the same value."
        )
    are_queries = groups is None and queries is not None
    groups = queries if are_queries else groups
    if groups is not None and times is not None:  # a query's rows are on one machine, but a group's may be on all
        times = _greatest_by(groups, times, ALONE if are_queries else raw.comm)
    return groups, times, are_queries


def _read_split(raw: RawData, role: str) -> np.ndarray | None:
    if (column := raw.roles.get(role)) is None:
        return None
    values, present = read_identities(column, raw.rows, raw.comm)
    refuse(~present, column, role, "null or NaN values", "Drop those rows, or fill them in.", raw.comm)
    return values


def _greatest_by(groups: np.ndarray, values: np.ndarray, comm: Communicator) -> np.ndarray:
    """For each row, the greatest value in its group. Machines exchange a value per group."""

    def reduce(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        distinct, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        greatest = values[firsts]
        np.maximum.at(greatest, numbers, values)
        return distinct, greatest, numbers

    own, greatest, numbers = reduce(ordered_keys(groups), values)
    distinct, greatest, _ = reduce(*map(np.concatenate, zip(*comm.allgather((own, greatest)), strict=True)))
    return greatest[distinct.searchsorted(own)][numbers]
