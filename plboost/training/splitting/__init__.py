"""Hold-outs and folds of a fit's rows, and what `split_by`, `split_time` and `group` mean for them."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from plboost.collective.communicator import ALONE, Communicator
from plboost.data.census import category_hashes
from plboost.data.column import DAY, TIME_KINDS, in_name_order
from plboost.data.raw import SPLITS, RawData, read_identities, refuse
from plboost.encodings.calendar import Calendar
from plboost.errors import DataError, OptionError
from plboost.numerics.hashing import absorb
from plboost.objectives.targets import read_groups
from plboost.options.params import Params
from plboost.training.data import BinnedData
from plboost.training.splitting.durations import Gap, before_gap, earlier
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
    check_time_options(raw, params)


def check_time_options(raw: RawData, params: Params) -> None:
    """`gap`, and a duration as `valid`, must suit the column of `split_time`."""
    column, is_duration = raw.roles.get("split_time"), isinstance(params.valid, str) and raw.valid is None
    if column is None and params.gap is not None:
        raise OptionError("`gap` is for hold-outs in time\n\nLeave it out, or name a column as `split_time`.")
    if is_duration and (column is None or column.kind not in (*TIME_KINDS, "empty")):
        raise OptionError(
            f"`valid={params.valid!r}` is a duration, which needs `split_time` to name a column of times\n\n"
            "Name one, or pass a fraction or a Boolean column as `valid`."
        )
    for name in ("valid", "gap") if column is not None and column.tick == DAY else ():
        text = str(params.get(name))
        if (name == "gap" or is_duration) and re.fullmatch(r"\d+m", text) and int(text[:-1]) % 1440:
            raise OptionError(f"`{name}={text!r}` is minutes, but the rows have dates\n\nMonths are '{text}o'.")
    if column is not None and column.kind != "empty":
        before_gap(0, params.gap, column)


def holds_out_dates_at_random(raw: RawData, params: Params) -> bool:
    """Whether a fit's figure comes from rows that lie, in time, among those that it learned from."""
    has_dates = any(each.kind in Calendar.kinds for each in raw.features)
    is_by_trial = raw.valid is None and "n_estimators" not in params.given
    return has_dates and "split_time" not in raw.roles and (is_by_trial or isinstance(params.valid, float))


def hold_out(raw: RawData, has_classes: bool, params: Params) -> tuple[RawData, RawData]:
    """The rows to train on and those that `valid` holds out. It precedes the cuts, so goes by raw values."""
    check_time_options(raw, params)
    if not isinstance(params.valid, str):
        return hold_out_fraction(raw, has_classes, params.valid, params.seed, params.gap)
    splitter = splitter_of(raw, has_classes)
    return _divided(raw, splitter, _latest(raw, splitter, params.valid), params.gap)


def hold_out_fraction(
    raw: RawData, has_classes: bool, fraction: float, seed: int, gap: Gap | None = None
) -> tuple[RawData, RawData]:
    splitter = splitter_of(raw, has_classes)
    held = splitter.hold_out(fraction, seed)
    if raw.comm.global_sum(np.count_nonzero(held)) in (0, splitter.global_count()):
        raise too_few(raw, splitter, f"`valid={fraction}`", "two parts")
    return _divided(raw, splitter, held, gap)


def _divided(raw: RawData, splitter: Splitter, held: np.ndarray, gap: Gap | None) -> tuple[RawData, RawData]:
    train = ~held if splitter.times is None else before_held(raw, splitter, held, gap)
    return raw.where(raw.spread(train)), raw.where(raw.spread(held))


def before_held(
    raw: RawData, splitter: Splitter, held: np.ndarray, gap: Gap | None, may_be_empty: bool = False
) -> np.ndarray:
    """A mask of the rows that are more than `gap` before all that are held out."""
    assert splitter.times is not None
    start = _extreme(min, splitter.times[held], raw.comm)
    train = splitter.times < before_gap(start, gap, raw.roles["split_time"])
    if not raw.comm.global_any(train.any()) and not may_be_empty:
        raise DataError(f"`gap={gap!r}` leaves no rows to train on before those that are held out\n\nShorten it.")
    return train


def _latest(raw: RawData, splitter: Splitter, duration: str) -> np.ndarray:
    """A mask of the rows that are less than a duration before the last."""
    assert splitter.times is not None
    column, end = raw.roles["split_time"], _extreme(max, splitter.times, raw.comm)
    held = splitter.times > earlier(end * column.tick, duration, column.zone) // column.tick
    if (count := raw.comm.global_sum(np.count_nonzero(held))) in (0, splitter.global_count()):
        raise DataError(
            f"`valid={duration!r}` holds out {'all' if count else 'none'} of the rows, by {column.name!r}\n\n"
            f"Pass a {'shorter' if count else 'longer'} duration."
        )
    return held


def _extreme(which: Callable[[list[Any]], Any], values: np.ndarray, comm: Communicator) -> Any:
    """`min` or `max` over all machines, of which some may have no values."""
    ends = [values.min().item(), values.max().item()] if len(values) else []
    return which([end for each in comm.allgather(ends) for end in each])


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
