"""Reading a frame's columns in their roles."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from plboost.api.frames import Frame, column, read, require_columns
from plboost.api.series import feature_columns, scalar_column
from plboost.data.examples import Examples
from plboost.errors import DataError, OptionError, listing

Role = str | pl.Expr


def read_examples(
    frame: Frame, sources: Collection[str], roles: Mapping[str, Role | None]
) -> tuple[Examples, dict[str, pl.Series]]:
    """The examples, and each role's values as Polars has them."""
    schema = frame.collect_schema()
    require_columns(sources, schema, "the model")
    expressions = {name: role_expression(role, name, schema) for name, role in roles.items() if role is not None}
    features, computed = read(frame, sources, expressions)
    series = {name: values.alias(_title(expressions[name], schema)) for name, values in computed.items()}
    columns = {name: scalar_column(values, name) for name, values in series.items()}
    return Examples(feature_columns(features), columns["target"], columns.get("weight")), series


def role_expression(role: Any, name: str, schema: pl.Schema) -> pl.Expr:
    if not isinstance(role, Role):
        raise OptionError(
            f"`{name}` must be a column's name or an expression, not a {type(role).__name__}\n\n"
            "Put the values in the frame first, with `with_columns`."
        )
    expression = column(role) if isinstance(role, str) else role
    require_columns([role] if isinstance(role, str) else role.meta.root_names(), schema, f"`{name}`")
    try:
        outputs = pl.LazyFrame(schema=schema).select(expression).collect_schema().names()
    except pl.exceptions.PolarsError as error:
        raise DataError(f"`{name}` cannot be computed from this frame: {error}") from error
    if len(outputs) != 1:
        raise OptionError(f"`{name}` must give one column, not {len(outputs)}: {listing(outputs)}")
    return expression


def _title(expression: pl.Expr, schema: pl.Schema) -> str:
    return pl.LazyFrame(schema=schema).select(expression).collect_schema().names()[0]
