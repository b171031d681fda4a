"""Reading a frame's columns in their roles."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from plboost import unstable
from plboost.collective.communicator import ALONE, Communicator
from plboost.data.column import Column
from plboost.data.limits import MOST_FEATURES, require_at_most
from plboost.data.raw import ROLES, RawData
from plboost.errors import DataError, OptionError, listing
from plboost.ingest.frames import column, columns_read, require_columns
from plboost.ingest.series import scalar_column
from plboost.ingest.sources import Source
from plboost.storage.arrays import Storage

Role = str | pl.Expr
Target = Role | Sequence[str]


class Resolved(NamedTuple):
    """A role, on one frame's schema."""

    option: str
    expression: pl.Expr
    title: str  # for messages
    reads: list[str]
    name: str | None  # of the column, if the role is no more than one


def resolve_roles(target: Any, others: Mapping[str, Any], schema: pl.Schema) -> list[Resolved]:
    """The targets, and then the other roles that are given."""
    targets = list(target) if isinstance(target, list | tuple) else [target]
    if isinstance(target, list | tuple) and not (targets and all(isinstance(name, str) for name in targets)):
        raise OptionError(f"a list as `target` must hold the names of columns, not {listing(targets) or 'nothing'}")
    if len(targets) > 1 and len(set(targets)) < len(targets):
        raise OptionError(f"`target` names a column twice: {listing(targets)}")
    roles = [("target", each) for each in targets] + [pair for pair in others.items() if pair[1] is not None]
    return [_resolve(option, role, schema) for option, role in roles]


def read_columns(
    source: Source, sources: Collection[str], roles: list[Resolved], storage: Storage
) -> tuple[dict[str, pl.Series], list[pl.Series]]:
    """In one pass: the columns that the features come from, and each role's values."""
    require_columns(sources, source.schema, "the model")
    n_features = sum(_n_scalars(source.schema[name]) for name in sources)
    require_at_most(MOST_FEATURES, n_features, "features", "Choose fewer, with `features=`.")
    found = source.read(list(dict.fromkeys([*sources, *(name for role in roles for name in role.reads)])), storage)
    values = [each.alias(role.title) for role, each in zip(roles, _compute(source, found, roles), strict=True)]
    return {name: found[name] for name in sources}, values


def as_raw_data(
    features: list[Column], roles: list[Resolved], values: list[pl.Series], comm: Communicator = ALONE
) -> RawData:
    columns = [(role.option, scalar_column(each, role.option)) for role, each in zip(roles, values, strict=True)]
    targets = [each for option, each in columns if option == "target"]
    raw = RawData(features, targets, {option: each for option, each in columns if option in ROLES}, comm=comm)
    raw.check_roles()
    return raw


def _n_scalars(dtype: Any) -> int:
    dtype = unstable.storage_dtype(dtype)
    if isinstance(dtype, pl.Struct):
        return sum(_n_scalars(field.dtype) for field in dtype.fields)
    return dtype.size * _n_scalars(dtype.inner) if isinstance(dtype, pl.Array) else 1


def _compute(source: Source, found: dict[str, pl.Series], roles: list[Resolved]) -> list[pl.Series]:
    """After the rows are read: in the query, an aggregate or a window would make Polars keep all of them."""
    values = {at: found[role.name] for at, role in enumerate(roles) if role.name is not None}
    if computed := {at: role for at, role in enumerate(roles) if role.name is None}:
        names = dict.fromkeys([*list(found)[:1], *(name for role in computed.values() for name in role.reads)])
        expressions = [(role.option, role.expression) for role in computed.values()]
        values |= zip(computed, source.compute([found[name] for name in names], expressions), strict=True)
    return [values[at] for at in range(len(roles))]


def plain_name(role: Any) -> str | None:
    """The column's name, if the role is no more than a column."""
    if isinstance(role, pl.Expr):
        role = role.meta.undo_aliases()
        return role.meta.output_name() if role.meta.is_column() else None
    return role if isinstance(role, str) else None


def _resolve(option: str, role: Any, schema: pl.Schema) -> Resolved:
    if not isinstance(role, Role):
        raise OptionError(
            f"`{option}` must be a column's name or an expression, not a {type(role).__name__}\n\n"
            "Put the values in the frame first, with `with_columns`."
        )
    if isinstance(role, str):
        require_columns([role], schema, f"`{option}`")
        return Resolved(option, column(role), role, [role], role)
    require_columns(role.meta.root_names(), schema, f"`{option}`")
    try:
        outputs = pl.LazyFrame(schema=schema).select(role).collect_schema().names()
    except pl.exceptions.PolarsError as error:
        raise DataError(f"`{option}` cannot be computed from this frame: {error}") from error
    if len(outputs) != 1:
        raise OptionError(f"`{option}` must give one column, not {len(outputs)}: {listing(outputs)}")
    return Resolved(option, role, outputs[0], columns_read(role, schema), plain_name(role))
