"""Partial dependence: the mean prediction, were one or two features the same in every row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from plboost import unstable
from plboost.data.column import Column, Place
from plboost.data.encoding import cross
from plboost.data.schema import Feature, match_columns
from plboost.errors import DataError, OptionError, listing
from plboost.ingest.frames import as_frame, read
from plboost.ingest.matching import (
    NAME,
    by_output,
    free_name,
    model_columns,
    model_offsets,
    model_sources,
    require_sources,
)
from plboost.ingest.series import columns_at
from plboost.model.ensemble import Ensemble
from plboost.numerics.maths import exact_mean

Scale = Literal["response", "raw"]


def partial_dependence(ensemble: Ensemble, data: Any, names: Any, grid: Any, scale: Scale) -> pl.DataFrame:
    if scale not in get_args(Scale):
        raise OptionError(f"`scale` must be one of {listing(get_args(Scale))}, not {scale!r}")
    features = find_features(ensemble, names)
    asked = [grid] if len(features) == 1 else _two_grids(grid)
    require_sources(names := model_sources(ensemble), frame := as_frame(data))
    sources = dict(zip(names, read(frame, names)[0], strict=True))
    columns = as_codes(ensemble.match(model_columns(ensemble, sources)))
    (offsets, are_known), n_rows = model_offsets(ensemble, sources), len(columns[0])
    if not n_rows or (are_known is not None and not are_known.any()):
        raise DataError("there are no rows to average\n\nPass at least one, with its offset if the model has one.")
    grids = [_grid(own, each, feature_series(each, sources)) for own, each in zip(asked, features, strict=True)]

    def means(columns: list[Column], depth: int) -> Iterator[list[float]]:
        for at in range(len(grids[depth])):
            changed = with_values(ensemble, columns, features[depth], grids[depth].new_from_index(at, n_rows))
            if depth + 1 < len(features):
                yield from means(changed, depth + 1)
                continue
            scores = ensemble.scorer.scores(changed, offsets, None if scale == "raw" else ensemble.objective.mean)
            yield [_mean(each if are_known is None else each[are_known]) for each in scores]

    prediction = by_output(ensemble, [pl.Series(each) for each in zip(*means(columns, 0), strict=True)])
    places = np.indices([len(values) for values in grids]).reshape(len(grids), -1)
    table = {each.name: values[at] for each, values, at in zip(features, grids, places, strict=True)}
    return pl.DataFrame(table | {free_name(NAME, table): prediction})


def as_codes(columns: Sequence[Column]) -> list[Column]:
    """For columns that are scored many times, so that their text is hashed once."""
    return [each.as_codes() if each.kind == "category" else each for each in columns]


def with_values(ensemble: Ensemble, columns: list[Column], feature: Feature, values: pl.Series) -> list[Column]:
    """The scorer's columns, with other values for one feature, and so for its encodings and crosses."""
    forest, place = ensemble.forest, (feature.name,)
    features = {at: cuts.feature for at, cuts in enumerate(forest.cuts) if at not in forest.crosses}
    own = {at: each for at, each in features.items() if each.name == feature.name}
    thresholds: dict[Place, np.dtype] = (
        {place: forest.cuts[min(own)].points.dtype} if feature.kind == "number" else {}
    )
    (column,) = columns_at([place], {feature.name: values}, thresholds)
    changed = dict(enumerate(columns))
    changed.update(zip(own, match_columns(list(own.values()), [replace(column, place=feature.place)]), strict=True))
    plain = {each.place: changed[at] for at, each in features.items() if each.encoding is None}
    crosses = {at: each for at, each in forest.crosses.items() if feature.place in each.places}
    changed.update(zip(crosses, cross(list(crosses.values()), plain), strict=True))
    return list(changed.values())


def find_features(ensemble: Ensemble, names: Any) -> list[Feature]:
    """One by its name, or one or two in a list."""
    features = [_find_feature(ensemble, name) for name in (names if isinstance(names, list | tuple) else [names])]
    if len(features) not in (1, 2) or len({each.name for each in features}) < len(features):
        raise OptionError(f"`feature` must be one feature, or a list of two different ones, not {names!r}")
    return features


def _find_feature(ensemble: Ensemble, name: str) -> Feature:
    if not isinstance(name, str) or name not in ensemble.feature_names:
        raise OptionError(
            f"`feature` is {name!r}, which is not a feature\n\n"
            f"The features are {listing(ensemble.feature_names, 20)}."
        )
    return next(feature for feature in ensemble.features if feature.name == name)


def feature_series(feature: Feature, sources: Mapping[str, pl.Series]) -> pl.Series:
    """A feature's values, nameless and with null for NaN, from columns that are known to match the model."""
    if feature.is_left_out:
        return pl.repeat(None, len(next(iter(sources.values()))), dtype=pl.String, eager=True).alias("")
    series = unstable.storage_of(sources[feature.source])
    for step in feature.place[1:]:
        if series.null_count() == len(series):
            return pl.Series([None] * len(series))
        if step.startswith("."):
            series = unstable.storage_of(series.struct.unnest().get_column(step[1:]))
        else:
            series = unstable.storage_of(series.arr.get(int(step[1:-1])))
    return series.fill_nan(None) if series.dtype.is_float() else series


def has_order(feature: Feature, values: pl.Series) -> bool:
    """Whether its values lie on an axis, as numbers and times do."""
    return feature.kind != "category" and (values.dtype.is_numeric() or values.dtype.is_temporal())


def _two_grids(grid: Any) -> Sequence[Any]:
    if not isinstance(grid, list | tuple):
        return [grid, grid]
    if len(grid) != 2:
        raise OptionError(f"for two features, `grid` must be a count, or a list of a grid for each, not {grid!r}")
    return grid


def _grid(grid: Any, feature: Feature, series: pl.Series) -> pl.Series:
    if isinstance(grid, int | np.integer) and not isinstance(grid, bool) and grid >= 2:
        return _typical_values(series, int(grid), not has_order(feature, series))
    if isinstance(grid, list | tuple | range | np.ndarray | pl.Series) and len(grid):
        try:
            mixes_numbers = isinstance(grid, list | tuple) and {int, float} <= set(map(type, grid))
            return pl.Series("", grid, pl.Float64 if mixes_numbers else None)
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
            raise OptionError(f"`grid` must hold values of one type, not {listing(grid)}") from error
    raise OptionError(f"`grid` must be a count of at least 2, or a list of the values to try, not {grid!r}")


def _typical_values(series: pl.Series, count: int, is_categorical: bool) -> pl.Series:
    """Values that occur: all if they are few, or else quantiles or the commonest categories.

    Then null, if any is.
    """
    present = series.drop_nulls()
    values = present.unique().sort()
    if len(values) > count and is_categorical:
        counts = present.alias("label").value_counts().sort("count", "label", descending=[True, False])
        values = counts["label"].head(count).sort()
    elif len(values) > count:
        values = present.sort().gather(np.arange(count) * (len(present) - 1) // (count - 1)).unique().sort()
    return values.extend_constant(None, int(series.has_nulls()))


def _mean(values: np.ndarray) -> float:
    """It does not depend on the rows' order. An exposure of 0 has an infinite raw score."""
    return exact_mean(values, None) if np.isfinite(values).all() else float(values[~np.isfinite(values)].sum())
