"""`model.schema`. A model keeps the kind of each feature and not its dtype, so each kind has one that holds it."""

from collections import defaultdict
from typing import Literal

import polars as pl

from plboost.data.column import DAY, Place
from plboost.data.schema import OTHER_CODES, Cuts
from plboost.model.ensemble import Ensemble

_UNITS: dict[int, Literal["ns", "us", "ms"]] = {1: "ns", 10**3: "us", 10**6: "ms"}  # by tick
_NUMBERS = {"f": pl.Float64(), "i": pl.Int64(), "u": pl.UInt64()}  # by the kind of the thresholds


def model_schema(ensemble: Ensemble) -> pl.Schema:
    by_name, read = {cuts.feature.name: cuts for cuts in ensemble.forest.plain}, set(ensemble.places)
    in_order = (by_name[name] for name in ensemble.feature_names)
    columns = _parts({cuts.feature.place: _dtype(cuts) for cuts in in_order if cuts.feature.place in read})
    offsets = [name for name in ensemble.target.offsets.values() if name not in columns]
    return pl.Schema(columns | dict.fromkeys(offsets, pl.Float64()))


def _parts(dtypes: dict[Place, pl.DataType]) -> dict[str, pl.DataType]:
    """By the first step of some places, the dtype that holds all that lies beyond it."""
    beyond: dict[str, dict[Place, pl.DataType]] = defaultdict(dict)
    for place, dtype in dtypes.items():
        beyond[place[0]][place[1:]] = dtype
    return {step: own[()] if () in own else _nested(_parts(own)) for step, own in beyond.items()}


def _nested(parts: dict[str, pl.DataType]) -> pl.DataType:
    if "[0]" not in parts:
        return pl.Struct({step[1:]: dtype for step, dtype in parts.items()})
    # Elements differ where some had no values, or only some had integers too wide for Float64.
    inner = min(parts.values(), key=lambda dtype: (dtype == pl.Null, dtype == pl.Float64))
    return pl.Array(inner, len(parts))


def _dtype(cuts: Cuts) -> pl.DataType:
    feature = cuts.feature
    match feature.kind:
        case "number":
            return _NUMBERS[cuts.points.dtype.kind]
        case "category" if feature.terms == "tags":
            return pl.List(pl.String())
        case "category":
            return _of_numbers(feature.categories) if feature.takes_numbers else pl.String()
        case "datetime" | "instant":
            return pl.Date() if feature.tick == DAY else pl.Datetime(_UNITS[feature.tick], feature.zone)
        case "duration":
            return pl.Duration(_UNITS[feature.tick])
        case "time":
            return pl.Time()
        case "empty":
            return pl.Null()


def _of_numbers(categories: list[str]) -> pl.DataType:
    texts = pl.Series([each for each in categories if each != OTHER_CODES], dtype=pl.String)
    dtypes = (pl.Int64(), pl.Int128(), pl.Float64(), pl.String())
    return next(dtype for dtype in dtypes if not texts.cast(dtype, strict=False).has_nulls())
