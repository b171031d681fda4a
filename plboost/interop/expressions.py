"""The expressions that turn a frame's columns into an exported model's numbers.

They are native and element-wise, so they stream, and they run where plboost is not installed.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost import unstable
from plboost.data.column import TIME_KINDS, Place
from plboost.data.encoding import ColumnEncoding, Cross
from plboost.data.raw import LARGEST
from plboost.data.schema import NEARLY_ZERO, OTHER_CODES, Cuts, Feature
from plboost.errors import listing, warn
from plboost.ingest.frames import column
from plboost.ingest.series import joined_tags
from plboost.model.ensemble import Ensemble
from plboost.model.forest import Forest

_WHOLE_IN_FLOAT32, _WHOLE_IN_FLOAT64, _BEYOND_INTEGERS = 2.0**24, 2.0**53, 2.0**65
_LARGEST_FLOAT32 = np.finfo(np.float32).max
_DIGITS, _BITS = 7, 31  # the most in a midpoint of decimals that Float32 tells apart, and of nearby Float32s


class Exported(NamedTuple):
    """One input column of the exported model."""

    feature: Feature
    expression: pl.Expr
    thresholds: np.ndarray  # for each cut from 1 on, the greatest input that goes left
    is_surprising: bool = False  # it holds numbers, but the model could misread them as they are


def exported_inputs(
    ensemble: Ensemble, dtype: type[np.floating], library: str, last: Collection[int] = ()
) -> tuple[list[Exported], np.ndarray]:
    """The features in their order, then their encodings with some `last`, and the input that each node reads."""
    forest, position = ensemble.forest, {name: at for at, name in enumerate(ensemble.feature_names)}
    keys = [(cuts.feature.encoding is not None, position[cuts.feature.name]) for cuts in forest.cuts]
    order = sorted(range(len(keys)), key=lambda at: (at in last, keys[at]))
    inputs = [_exported(forest.cuts[at], forest, dtype) for at in order]
    if names := [each.feature.name for each in inputs if each.is_surprising]:
        warn(
            f"{library} could misread {listing(names, 20)} as they are: {np.dtype(dtype).name.title()} cannot hold "
            "their thresholds, or their numbers stand for categories or missing values\n\n"
            "Make the model's input with the returned expressions, which are exact."
        )
    return inputs, np.append(np.argsort(order), -1)[forest.nodes["feature"]]


def input_names(inputs: list[Exported], *last: str) -> list[str]:
    """The user's come first, so only ours can need underscores to set them apart."""
    names: dict[str, None] = {}
    for name in (*(": ".join(filter(None, each.feature.key)) for each in inputs), *last):
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def node_thresholds(forest: Forest, inputs: list[Exported], reads: np.ndarray) -> np.ndarray:
    """For each split on a number, the greatest input that goes left, or NaN if none does."""
    tables = [np.concatenate([[np.nan], each.thresholds]) for each in inputs]
    starts, on_number = np.cumsum([0, *map(len, tables)]), (reads >= 0) & ~forest.is_set
    return np.concatenate(tables)[(starts[reads] + forest.nodes["cut"]) * on_number]


def node_codes(forest: Forest) -> dict[int, np.ndarray]:
    """For each split on categories, the codes that go left. Where none does, one that no row has."""
    codes = {}
    for node in np.flatnonzero(forest.is_set).tolist():
        number, cuts = forest.nodes["cut"][node], forest.cuts[forest.nodes["feature"][node]]
        bins = forest.set_bins[forest.set_starts[number] : forest.set_starts[number + 1]]
        codes[node] = cuts.points[bins - 1] if len(bins) else np.array([len(cuts.feature.categories)])
    return codes


def offset_expressions(ensemble: Ensemble) -> list[pl.Expr]:
    """None, one that all outputs share, or with a trend one for each."""
    parts = [
        column(name).cast(pl.Float64).log() if role == "exposure" else column(name).cast(pl.Float64)
        for role, name in ensemble.target.offsets.items()
    ]
    if (trend := ensemble.trend) is None:
        return [sum(parts[1:], parts[0])] if parts else []
    feature = ensemble.features[ensemble.scorer.trend_plain]
    values = _at(feature.place)
    values = (_nanoseconds(values, feature) if feature.kind in TIME_KINDS else values).cast(pl.Float64)
    distances = pl.when(values.abs() <= LARGEST).then(values - trend.centre).otherwise(0.0)
    return [sum(parts, distances * slope) for slope in trend.slopes]


def _exported(cuts: Cuts, forest: Forest, dtype: type[np.floating]) -> Exported:
    feature, points, values = cuts.feature, cuts.points, _at(cuts.feature.place)
    target = pl.Float32 if dtype is np.float32 else pl.Float64
    if feature.encoding is not None:  # Float32 holds its values, so thresholds can be rounded down
        nearest = points.astype(dtype)
        lasts = np.where(nearest <= points, nearest, np.nextafter(nearest, dtype(-np.inf)))
        return Exported(feature, _encoded(feature, forest).cast(target), lasts)
    if feature.kind == "category" and not feature.categories:  # it keeps its place among the inputs
        nulls = pl.lit(None, target)
        return Exported(replace(feature, kind="empty", takes_numbers=False), nulls, np.zeros(0))
    if feature.kind == "category":
        return Exported(feature, _codes(values, feature).cast(target), np.zeros(0), feature.takes_numbers)
    if feature.kind == "empty":
        return Exported(feature, values.is_null().cast(target) * pl.lit(None, target), np.zeros(len(points)))
    if feature.kind != "number":
        values, breaks = _nanoseconds(values, feature), [int(t // 1) * feature.tick for t in points.tolist()]
    elif points.dtype.kind != "f" and len(points):
        values, breaks = _rounded_up(values), points.tolist()
    else:
        values, breaks = values.cast(pl.Float64).fill_nan(None), points.tolist()
        if feature.zero_is_missing:
            values = pl.when(values.abs() > NEARLY_ZERO).then(values)
        if dtype is np.float64:
            return Exported(feature, values, points, feature.zero_is_missing)
        if in_own_units := _in_float32(feature, values, points):
            return in_own_units
    # The number of thresholds below a value is small enough for any format, and says all that the trees ask.
    ranks = _ranks(values, breaks).cast(target)
    return Exported(feature, ranks, np.arange(len(points), dtype=np.float64), feature.kind == "number")


def _encoded(feature: Feature, forest: Forest) -> pl.Expr:
    plain = [forest.plain[forest.positions[place]].feature for place in feature.places]
    if isinstance(feature.encoding, Cross):
        return feature.encoding.expression(list(map(_as_at_training, plain)))
    assert isinstance(feature.encoding, ColumnEncoding)
    return feature.encoding.expression(_as_at_training(plain[0]), plain[0])


def _as_at_training(plain: Feature) -> pl.Expr:
    """Categories come as text."""
    values = _at(plain.place)
    if plain.takes_numbers:
        values = _codes(values, plain).replace_strict(range(len(plain.categories)), plain.categories, default=None)
    values = joined_tags(values) if plain.terms == "tags" else values
    return values.cast(pl.String) if plain.kind == "category" else values


def _in_float32(feature: Feature, values: pl.Expr, points: np.ndarray) -> Exported | None:
    """Values rounded to Float32, but never across a threshold. None if some interval holds no Float32."""
    decimals = np.array([float(f"{point:.{_DIGITS}g}") for point in points.tolist()])
    is_decimal = np.isclose(decimals, points, rtol=1e-12, atol=0)
    with np.errstate(over="ignore", invalid="ignore"):
        # A threshold of 0.30000000000000004 is there for a row of 0.3, whose side must survive its rounding.
        nearest = np.where(is_decimal, decimals, points).astype(np.float32)
        goes_left = np.where(is_decimal, decimals, nearest) <= points
        lasts = np.where(goes_left, nearest, np.nextafter(nearest, np.float32(-np.inf)))
        firsts = np.nextafter(lasts, np.float32(np.inf))
        # Plain rounding is exact if the threshold is where rounding changes, as in a model that came from XGBoost.
        is_exact = np.nextafter(points, np.inf).astype(np.float32) > points.astype(np.float32)
        # The model does not know the values on either side of a threshold, but its digits show how fine they were.
        is_short = is_decimal | (np.ldexp(np.frexp(points)[0], _BITS) % 1 == 0)
    lows, highs = np.append(-_LARGEST_FLOAT32, firsts), np.append(lasts, _LARGEST_FLOAT32)
    if (lows > highs).any():
        return None
    ranks = _ranks(values, points.tolist())
    low, high = (ranks.replace_strict(range(len(ends)), ends, return_dtype=pl.Float32) for ends in (lows, highs))
    is_in_range = (abs(points) < _WHOLE_IN_FLOAT32) & ((nearest != 0) | (points == 0))
    is_held = bool((is_exact | (is_short & is_in_range)).all())
    return Exported(feature, values.cast(pl.Float32).clip(low, high), lasts, not is_held or feature.zero_is_missing)


def _at(place: Place) -> pl.Expr:
    values = column(place[0])
    for step in place[1:]:
        values = values.struct.field(step[1:]) if step[0] == "." else values.arr.get(int(step[1:-1]))
    return values


def _ranks(values: pl.Expr, breaks: list[float] | list[int]) -> pl.Expr:
    if not breaks:
        return pl.when(values.is_not_null()).then(pl.lit(0, pl.UInt32))
    exact = pl.Series(breaks, dtype=pl.Int128 if isinstance(breaks[0], int) else pl.Float64)
    return unstable.count_below(values, exact)


def _nanoseconds(values: pl.Expr, feature: Feature) -> pl.Expr:
    """Whatever the column's unit. Where Int64 nanoseconds overflow, the unit is a coarser one."""
    if feature.kind == "time":
        return values.to_physical().cast(pl.Int128)
    if feature.kind == "duration":
        fine, coarse = values.dt.total_nanoseconds(), values.dt.total_microseconds()
    else:
        fine, coarse = values.dt.epoch("ns"), values.dt.epoch("us")
    return pl.coalesce(fine.cast(pl.Int128), coarse.cast(pl.Int128) * 1000)


def _rounded_up(values: pl.Expr) -> pl.Expr:
    """Numbers of any dtype as integers that are on the same side of every integer threshold."""
    rough = values.cast(pl.Float64).fill_nan(None)
    return (
        pl.when(rough.abs().is_between(_WHOLE_IN_FLOAT64, _BEYOND_INTEGERS))
        .then(values.cast(pl.Int128, strict=False))
        .otherwise(rough.clip(-_BEYOND_INTEGERS, _BEYOND_INTEGERS).ceil().cast(pl.Int128))
    )


def _codes(values: pl.Expr, feature: Feature) -> pl.Expr:
    """A category's code is its position among the sorted categories. One that was never seen is null."""
    text, codes = values.cast(pl.String), {category: at for at, category in enumerate(feature.categories)}
    if feature.takes_codes:
        whole = text.cast(pl.Float64).fill_nan(None).floor()
        known = {float(category): at for category, at in codes.items() if category != OTHER_CODES} or {-1.0: 0}
        found = whole.replace_strict(known, default=codes[OTHER_CODES], return_dtype=pl.UInt32)
        return pl.when(whole.is_not_null()).then(found)
    if feature.takes_numbers:
        numbers = _looked_up(text.str.replace(r"\.0+$|(\.\d*[1-9])0+$", "$1"), _spellings(codes) | codes)
        are_numbers = unstable.holds_numbers(values)  # text is never parsed
        return pl.when(are_numbers).then(numbers).otherwise(_looked_up(text, codes))
    return _looked_up(text, codes)


def _looked_up(text: pl.Expr, codes: dict[str, int]) -> pl.Expr:
    return text.replace_strict(list(codes), list(codes.values()), default=None, return_dtype=pl.UInt32)


def _spellings(codes: dict[str, int]) -> dict[str, int]:
    """The other ways that Polars writes numeric categories, by the dtype that they come in."""
    spellings = {"false": codes.get("0"), "true": codes.get("1"), "-0": codes.get("0")}
    numbers = pl.Series(list(codes), dtype=pl.String).cast(pl.Float64, strict=False)
    for floats in (numbers.cast(pl.Float32), numbers):
        for (category, code), number, text in zip(codes.items(), floats, floats.cast(pl.String), strict=True):
            if number is not None and number == (
                int(category) if category.lstrip("-").isdecimal() else float(category)
            ):
                spellings[text.removesuffix(".0")] = code
    return {text: code for text, code in spellings.items() if code is not None}
