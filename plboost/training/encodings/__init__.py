"""Adding encodings to the index: the calendar parts of times, and statistics of columns with many categories."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plboost.data.column import DAY, Column, as_arrow
from plboost.data.encoding import Calendar, Statistic, encode
from plboost.data.schema import Cuts, Feature, find_features
from plboost.index.cuts import find_cuts
from plboost.numerics.hashing import absorb, digest, often_repeat
from plboost.objectives.weights import truncated_weights
from plboost.options import Options, thread_count
from plboost.training.data import BinnedData
from plboost.training.encodings.interactions import find_conditions
from plboost.training.encodings.outcomes import Outcomes
from plboost.training.encodings.statistics import N_FOLDS, TargetEncoder
from plboost.training.task import Task

# The days that a column must span for a part to say more than the order of its values does.
_LEAST_SPANS = {"day": 60, "hour": 1, "month": 300, "ordinal_day": 500, "weekday": 7}

# The rows to train on, and any that are held out. Nothing is learned from the second.
Parts = tuple[BinnedData, BinnedData | None]


def with_calendars(train: BinnedData, valid: BinnedData | None, options: Options) -> Parts:
    """A column under a monotone constraint gets none. This also notes the rows' categories, for `with_statistics`."""
    parts = [replace(rows, categories=_positions(rows)) for rows in (train, valid) if rows is not None]
    features, signs = [cuts.feature for cuts in train.index.cuts], options.get("monotone_constraints", {})
    monotone = {at for name in signs if signs[name] for at in find_features(features, name, "monotone_constraints")}
    found = []
    for at, cuts in enumerate(train.index.cuts):
        if at not in monotone and (encodings := _calendar(cuts)):
            columns = [encode(rows.column(cuts.feature), encodings, rows.raw.rows) for rows in parts]
            found += [(cuts.feature.encoded(each), own) for each, *own in zip(encodings, *columns, strict=True)]
    return _extended(parts, found, options)


def with_statistics(task: Task, train: BinnedData, valid: BinnedData | None, options: Options) -> Parts:
    if not train.categories:
        return train, valid
    parts, folds = [rows for rows in (train, valid) if rows is not None], _folds(task, train, options)
    targets, comm, found = train.targets, train.targets.comm, []
    weights = targets.weights if train.has_frequency_weights else truncated_weights(targets)
    outcomes = Outcomes(task.objective, task.target, targets, weights)
    statistics = TargetEncoder(outcomes, folds, comm)
    for feature in (cuts.feature for cuts in train.index.cuts if cuts.has_many_categories):
        categories = train.categories[feature.name], len(feature.categories)
        conditions = [] if folds is None else find_conditions(outcomes, *categories, train.index, comm)
        for name, table, out_of_fold in statistics.of(*categories, conditions):
            seen = np.flatnonzero(table == table)
            values = dict(zip([feature.categories[at] for at in seen.tolist()], table[seen].tolist(), strict=True))
            numbers = [out_of_fold, *(table[rows.categories[feature.name]] for rows in parts[1:])]
            columns = [Column(feature.place, "number", as_arrow(each, each == each)) for each in numbers]
            found.append((feature.encoded(Statistic(name, values)), columns))
    return _extended([replace(train, is_out_of_fold=True), *parts[1:]], found, options)


def _folds(task: Task, rows: BinnedData, options: Options) -> np.ndarray | None:
    """Equal features share a fold, and so stay equal, unless that would put much of a category in a single one."""
    if rows.has_frequency_weights:
        return None
    if not {"group", "split_by"} & rows.raw.roles.keys():
        hashes = rows.feature_hashes(thread_count(options))
        if not often_repeat(hashes, rows.targets.comm):
            absorb(hashes, digest("statistics", options["seed"]))
            return (hashes % N_FOLDS).astype(np.uint8)
    return task.splitter(rows, options).kfold(N_FOLDS, options["seed"])


def _calendar(cuts: Cuts) -> list[Calendar]:
    feature = cuts.feature
    if feature.kind not in ("datetime", "instant") or not len(cuts.points):
        return []
    days = (int(cuts.points[-1]) - int(cuts.points[0])) * feature.tick / DAY
    names = [name for name, least in _LEAST_SPANS.items() if days >= least]
    return [Calendar(name, feature.zone) for name in names if name != "hour" or feature.tick < DAY]


def _positions(rows: BinnedData) -> dict[str, np.ndarray]:
    found = {}
    for feature in (cuts.feature for cuts in rows.index.cuts if cuts.has_many_categories):
        column, absent = rows.column(feature).as_codes(), len(feature.categories)
        codes, present = column.read(rows.raw.rows)
        found[feature.name] = positions = rows.index.storage.zeros(codes.shape, np.min_scalar_type(absent))
        positions[:] = absent
        if column.kind != "empty":
            table = column.lookup(
                {category: at for at, category in enumerate(feature.categories)}, absent, positions.dtype
            )
            positions[present] = table[codes[present]]
    return found


def _extended(parts: Sequence[BinnedData], found: list[tuple[Feature, list[Column]]], options: Options) -> Parts:
    """`found` are new features with their columns in each part. Those that do not vary are left out."""
    targets, all_cuts, all_columns = parts[0].targets, [], []
    weights = targets.integer_weights() if found else None
    for feature, columns in sorted(found, key=lambda each: each[0].key):
        if len(points := find_cuts(columns[0], None, weights, options["max_bin"], targets.comm).points):
            all_cuts.append(Cuts(feature, points))
            all_columns.append(columns)
    train, *held = (
        replace(
            rows, index=rows.index.extended(all_cuts, [each[at] for each in all_columns], thread_count(options))
        )
        for at, rows in enumerate(parts)
    )
    return train, held[0] if held else None
