"""From a frame and the options that name its columns to the input of a fit."""

import numbers
from collections.abc import Mapping
from typing import Any

import polars as pl

from plboost.api.examples import Role, read_examples, role_expression
from plboost.api.frames import Frame, as_frame, columns_read, select_names
from plboost.api.series import describe_dtype, scalar_column
from plboost.data.column import Column
from plboost.data.examples import Examples, read_complete
from plboost.errors import DataError, OptionError, listing
from plboost.objectives.targets import TargetSchema
from plboost.options import Options
from plboost.training.prepared import Prepared


def prepare(frame: Frame, target: Role, options: Options) -> Prepared:
    schema, valid = frame.collect_schema(), options.get("valid")
    roles = {"target": target, "weight": options.get("weight")}
    marker = {"valid": valid} if isinstance(valid, Role) else {}
    sources = _choose_features(schema, roles, marker.get("valid"), options.get("features"))
    categorical = select_names(options["categorical"], schema, "categorical") if "categorical" in options else []

    train, series = read_examples(frame, sources, roles | marker)
    if not train.features:
        raise DataError("there are no features to learn from\n\nThe frame needs a column besides the target.")
    if marker:
        is_valid = _read_marker(series["valid"])
        train, valid = train.where(~is_valid), train.where(is_valid)
    elif isinstance(valid, numbers.Real):
        if isinstance(valid, bool) or not 0 < float(valid) < 1:
            raise OptionError(f"`valid` as a fraction must be between 0 and 1, not {valid!r}")
        valid = float(valid)
    elif valid is not None:
        valid = _read_valid(as_frame(valid, "valid"), sources, roles, schema)

    described = TargetSchema(_plain_name(target), describe_dtype(series["target"].dtype))
    return Prepared(train, valid, described, _as_labels(categorical, train.features), options)


def _plain_name(role: Role | None) -> str | None:
    """The column's name, if the role is no more than a column."""
    if isinstance(role, pl.Expr):
        role = role.meta.undo_aliases()
        return role.meta.output_name() if role.meta.is_column() else None
    return role


def _choose_features(
    schema: pl.Schema, roles: Mapping[str, Role | None], marker: Role | None, selection: Any
) -> list[str]:
    """The columns to learn from, in the frame's order."""
    taken = {_plain_name(marker)}
    for name, role in roles.items():
        if role is not None:
            taken.update(columns_read(role_expression(role, name, schema), schema))
    if selection is None:
        return [name for name in schema if name not in taken]
    chosen = set(select_names(selection, schema, "features"))
    # A selector such as `cs.numeric()` does not mean the target. A name means what it says.
    items = [selection] if isinstance(selection, Role) else selection
    named = {_plain_name(item) for item in items}
    if (target := _plain_name(roles["target"])) is not None and target in named:
        raise OptionError(
            f"`features` includes the target {target!r}\n\nA model must not learn from its own answer."
        )
    return [name for name in schema if name in chosen and (name in named or name not in taken)]


def _as_labels(categorical: list[str], features: list[Column]) -> set[str]:
    """The features that `categorical` turns into labels."""
    sources = {feature.source for feature in features}
    if outside := [name for name in categorical if name not in sources]:
        raise OptionError(f"`categorical` names {listing(outside)}, which is not among the features")
    chosen = [feature for feature in features if feature.source in categorical]
    for feature in chosen:
        if feature.kind not in ("number", "label", "empty"):
            raise OptionError(
                f"`categorical` is for numeric columns, and {feature.name!r} holds times\n\nCast it to String."
            )
    return {feature.name for feature in chosen}


def _read_marker(marker: pl.Series) -> Any:
    if marker.dtype != pl.Boolean:
        raise OptionError(f"`valid` must mark rows with a Boolean, but {marker.name!r} has dtype {marker.dtype}")
    return read_complete(scalar_column(marker, "valid"), None, "`valid` marker")


def _read_valid(frame: Frame, sources: list[str], roles: dict[str, Role | None], trained_on: pl.Schema) -> Examples:
    """A frame that has none of the weight's columns counts each row once."""
    if (weight := roles["weight"]) is not None:
        needed = columns_read(role_expression(weight, "weight", trained_on), trained_on)
        if needed and set(needed).isdisjoint(frame.collect_schema()):
            roles = roles | {"weight": None}
    try:
        return read_examples(frame, sources, roles)[0]
    except DataError as error:
        raise DataError(f"in `valid`: {error}") from error
