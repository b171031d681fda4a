"""Partial dependence: the mean prediction, were one feature the same in every row."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from plboost.data.column import Place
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


def partial_dependence(ensemble: Ensemble, data: Any, name: str, grid: Any, scale: Scale) -> pl.DataFrame:
    if scale not in get_args(Scale):
        raise OptionError(f"`scale` must be one of {listing(get_args(Scale))}, not {scale!r}")
    feature = find_feature(ensemble, name)
    require_sources(names := model_sources(ensemble), frame := as_frame(data))
    sources = dict(zip(names, read(frame, names)[0], strict=True))
    matched = ensemble.match(model_columns(ensemble, sources))
    columns = [each.as_codes() if each.kind == "category" else each for each in matched]  # once for the whole grid
    (offsets, are_known), n_rows = model_offsets(ensemble, sources), len(columns[0])
    if not n_rows or (are_known is not None and not are_known.any()):
        raise DataError("there are no rows to average\n\nPass at least one, with its offset if the model has one.")

    values, means = _grid(grid, feature, feature_series(feature, sources)), []
    place: Place = (name,)
    own = {at: cuts.feature for at, cuts in enumerate(ensemble.forest.cuts) if cuts.feature.name == name}
    at = min(own)
    thresholds = {place: ensemble.forest.cuts[at].points.dtype} if feature.kind == "number" else {}
    for number in range(len(values)):
        constant = {feature.name: values.new_from_index(number, n_rows)}
        (column,) = columns_at([place], constant, thresholds)
        columns[at : at + len(own)] = match_columns(list(own.values()), [replace(column, place=feature.place)])
        scores = ensemble.scorer.scores(columns, offsets, None if scale == "raw" else ensemble.objective.mean)
        means.append([_mean(each if are_known is None else each[are_known]) for each in scores])
    prediction = by_output(ensemble, [pl.Series(each) for each in zip(*means, strict=True)])
    return pl.DataFrame({name: values, free_name(NAME, [name]): prediction})


def find_feature(ensemble: Ensemble, name: str) -> Feature:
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
    series = _plain(sources[feature.source])
    for step in feature.place[1:]:
        if series.null_count() == len(series):
            return pl.Series([None] * len(series))
        if step.startswith("."):
            series = _plain(series.struct.unnest().get_column(step[1:]))
        else:
            series = _plain(series.arr.get(int(step[1:-1])))
    return series.fill_nan(None) if series.dtype.is_float() else series


def _plain(series: pl.Series) -> pl.Series:
    series = series.alias("")  # Series' methods go through `pl.col`, which reads some names as patterns
    return series.ext.storage() if isinstance(series.dtype, pl.BaseExtension) else series


def _grid(grid: Any, feature: Feature, series: pl.Series) -> pl.Series:
    if isinstance(grid, int | np.integer) and not isinstance(grid, bool) and grid >= 2:
        return _typical_values(series, int(grid), feature.kind == "category")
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
