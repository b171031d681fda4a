"""Adding encodings to the index: the calendar parts of times, and statistics of columns with many labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from plboost.data.column import Column, as_arrow
from plboost.data.encoding import Calendar, Encoding, Statistic, encode
from plboost.data.schema import Cuts, Feature, find_features
from plboost.index.cuts import find_cuts
from plboost.options import Options, thread_count
from plboost.training.binned import Binned
from plboost.training.holdout import deal
from plboost.training.problem import Problem
from plboost.training.statistics import N_FOLDS, LabelStatistics

_DAY = 86_400 * 10**9
# The days that a column must span for a part to say more than the order of its values does.
_LEAST_SPANS = {"day": 60, "hour": 1, "month": 300, "ordinal_day": 500, "weekday": 7}

# What a feature is computed by, and its values in the rows to train on and in any that are held out.
_Encoded = tuple[Feature, Encoding, list[Column]]


def with_encodings(
    problem: Problem, train: Binned, valid: Binned | None, options: Options
) -> tuple[Binned, Binned | None]:
    """Nothing is learned from `valid`, whose rows are encoded as the model will encode them."""
    parts, cluster = [train] if valid is None else [train, valid], train.targets.cluster
    found = [*_calendar_parts(parts, options), *_statistics(problem, parts, options)]
    weights, added = train.targets.integer_weights() if found else None, []
    for feature, encoding, columns in sorted(found, key=lambda each: (each[0].name, each[1].name)):
        cuts = find_cuts(columns[0], None, weights, options["max_bin"], cluster)
        if len(cuts.points):
            added.append((Cuts(feature.encoded(encoding), cuts.points), columns))
    train, *held = (
        replace(rows, index=rows.index.extended([each[0] for each in added], [each[1][at] for each in added]))
        for at, rows in enumerate(parts)
    )
    return train, held[0] if held else None


def _calendar_parts(parts: Sequence[Binned], options: Options) -> Iterator[_Encoded]:
    all_cuts = parts[0].index.cuts
    features, signs = [cuts.feature for cuts in all_cuts], options.get("monotone_constraints", {})
    monotone = {at for name in signs if signs[name] for at in find_features(features, name, "monotone_constraints")}
    for at, (feature, cuts) in enumerate(zip(features, all_cuts, strict=True)):
        if feature.kind in ("datetime", "instant") and len(cuts.points) and at not in monotone:
            span = (int(cuts.points[-1]) - int(cuts.points[0])) * feature.tick / _DAY
            names = [name for name, least in _LEAST_SPANS.items() if span >= least]
            encodings = [Calendar(name, feature.zone) for name in names if name != "hour" or feature.tick < _DAY]
            columns = [encode(rows.column(feature), encodings) for rows in parts]
            for encoding, *own in zip(encodings, *columns, strict=True):
                yield feature, encoding, own


def _statistics(problem: Problem, parts: Sequence[Binned], options: Options) -> Iterator[_Encoded]:
    train, held = parts[0], parts[1:]
    if not train.labels:
        return
    has_classes, ties = bool(problem.target.classes), problem.ties(train)
    folds = deal(train, N_FOLDS, has_classes, options["seed"], ties, thread_count(options))
    statistics = LabelStatistics(problem.objective, problem.target, train.targets, folds)
    for feature in (cuts.feature for cuts in train.index.cuts if cuts.has_many_labels):
        for name, table, out_of_fold in statistics.of(train.labels[feature.name], len(feature.labels)):
            seen = np.flatnonzero(table == table)
            values = dict(zip([feature.labels[at] for at in seen.tolist()], table[seen].tolist(), strict=True))
            numbers = [out_of_fold, *(table[rows.labels[feature.name]] for rows in held)]
            columns = [Column(feature.place, "number", as_arrow(each, each == each)) for each in numbers]
            yield feature, Statistic(name, values), columns
