"""A target's dtype in plain values, for the model file, and back."""

from typing import Any

import polars as pl

from plboost import unstable
from plboost.ingest.series import PLAIN

_BY_NAME = {kind.__name__: kind for kind in (*PLAIN, pl.Float16, pl.Int128, pl.UInt128, pl.String, pl.Categorical)}


def describe_dtype(dtype: pl.DataType) -> dict[str, Any]:
    details: dict[str, Any] = {}
    dtype = unstable.storage_dtype(dtype)
    if isinstance(dtype, pl.Enum):
        details = {"categories": dtype.categories.to_list()}
    elif isinstance(dtype, pl.Decimal):
        details = {"precision": dtype.precision, "scale": dtype.scale}
    elif isinstance(dtype, pl.Categorical) and (table := unstable.describe_categories(dtype)):
        details = {"table": table}
    return {"name": type(dtype).__name__} | details


def class_labels(classes: list[Any], dtype: dict[str, Any]) -> pl.Series:
    """The classes in the dtype that `describe_dtype` described."""
    labels = pl.Series(classes, dtype=pl.Int128 if type(classes[0]) is int else None)
    if dtype["name"] == "Enum":
        return labels.cast(pl.Enum(dtype["categories"]))
    if dtype["name"] == "Decimal":
        return labels.cast(pl.Decimal(dtype["precision"], dtype["scale"]))
    if "table" in dtype:
        name, namespace, physical = dtype["table"]
        return labels.cast(unstable.categorical(name, namespace, _BY_NAME[physical]))
    return labels.cast(_BY_NAME[dtype["name"]])
