"""Any supported input as a Polars frame, and finding columns in one."""

import difflib
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl
import pyarrow as pa

from plboost import unstable
from plboost.errors import BoostError, DataError, OptionError, listing
from plboost.ingest.arrow_types import as_plain, is_plain
from plboost.ingest.type_names import type_name

Frame = pl.DataFrame | pl.LazyFrame

_INTERRUPTED = ("Query interrupted", "KeyboardInterrupt")  # what DuckDB and Arrow's C interface make of Ctrl-C


def as_frame(data: Any, argument: str = "data") -> Frame:
    if isinstance(data, Frame):
        return data
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return unstable.scan_dataset(data) if all(map(is_plain, data.schema.types)) else _scan_converted(data)
    return from_arrow(as_table(data, argument))


def is_instance(data: Any, module: str, kind: str) -> bool:
    """Of a class in a module that need not be installed, and that this does not import."""
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def as_table(data: Any, argument: str) -> pa.Table:
    if hasattr(data, "__arrow_c_stream__"):
        with reading(argument):
            table = data if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data).read_all()
            return table.drop_columns(pandas_index(table.schema))
    raise DataError(
        f"`{argument}` is a {type_name(data)}, not a table\n\n"
        "Pass a Polars frame, a pyarrow Dataset, or an object with `__arrow_c_stream__`."
    )


@contextmanager
def reading(argument: str) -> Iterator[None]:
    """A source can fail in any way, and at any row."""
    try:
        yield
    except (BoostError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if str(error).rstrip().endswith(_INTERRUPTED):
            raise KeyboardInterrupt from error
        raise DataError(f"`{argument}` could not be read as a table: {error}") from error


def from_arrow(table: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    try:
        return pl.DataFrame(pl.from_arrow(as_plain(table), rechunk=False))
    except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError) as error:
        raise DataError(
            f"Polars cannot read the Arrow columns {listing(table.schema.names)}: {error}\n\n"
            "Cast or drop the one at fault."
        ) from error


def polars_schema(schema: pa.Schema, left_out: Sequence[str] = ()) -> pl.Schema:
    """A type that Polars lacks stands as Object, and is an error only if it is read."""
    fields = [field for field in schema if field.name not in left_out]
    if len({field.name for field in fields}) < len(fields):
        raise DataError(f"columns share a name, among {listing(schema.names, 20)}\n\nRename them.")
    with suppress(DataError):
        return from_arrow(pa.Table.from_batches([], pa.schema(fields))).schema
    if len(fields) == 1:
        return pl.Schema({fields[0].name: pl.Object()})
    return pl.Schema({field.name: polars_schema(pa.schema([field]))[field.name] for field in fields})


def _scan_converted(dataset: Any) -> pl.LazyFrame:
    """For a dataset with types that Polars' own scan refuses."""

    def batches(
        names: list[str] | None, kept: pl.Expr | None, n_rows: int | None, _: Any
    ) -> Iterator[pl.DataFrame]:
        tables = dataset.to_batches(columns=names) if n_rows is None else [dataset.head(n_rows, columns=names)]
        for frame in map(from_arrow, tables):
            yield frame if kept is None else frame.filter(kept)

    return unstable.scan_batches(batches, polars_schema(dataset.schema))


def pandas_index(schema: pa.Schema) -> list[str]:
    """pandas exports its index as a column, which would become a feature."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if name in schema.names]


def read(
    frame: Frame, names: Iterable[str], expressions: Sequence[tuple[str, pl.Expr]] = ()
) -> tuple[list[pl.Series], list[pl.Series]]:
    """Some columns as they are, and the values of some options' expressions.

    A lazy query runs once for all of them: another run could give its rows in another order.
    """
    names = list(names)
    aliases = [f"`{option}` #{number}" for number, (option, _) in enumerate(expressions, start=1)]
    aliased = [expression.alias(alias) for alias, (_, expression) in zip(aliases, expressions, strict=True)]
    try:
        if isinstance(frame, pl.LazyFrame):
            computed = frame = frame.with_columns(aliased).select(*map(column, names), *aliases).collect()
        elif expressions:
            computed = frame.lazy().with_columns(aliased).select(aliases).collect(engine="in-memory")
    except pl.exceptions.PolarsError as error:
        options = ", ".join(dict.fromkeys(f"`{option}`" for option, _ in expressions))
        raise DataError(f"the rows could not be read{f' with their {options}' * bool(options)}: {error}") from error
    return [frame.get_column(name) for name in names], [computed.get_column(alias) for alias in aliases]


def column(name: str) -> pl.Expr:
    """`pl.col`, except that no name is taken for a pattern."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return pl.col(f"^{pl.escape_regex(name)}$")
    return pl.col(name)


def require_columns(wanted: Iterable[str], present: Collection[str], reader: str, holder: str = "frame") -> None:
    if absent := [name for name in wanted if name not in present]:
        close = difflib.get_close_matches(absent[0], present, n=1, cutoff=0.8)
        fix = f"Did you mean {close[0]!r}?" if close else f"It has {listing(present, 20)}."
        raise DataError(f"{reader} reads {listing(absent)}, which the {holder} does not have\n\n{fix}")


def columns_read(expression: pl.Expr, schema: pl.Schema) -> list[str]:
    """Unlike `meta.root_names`, this sees through selectors and patterns."""
    if expression.meta.is_column():
        return [expression.meta.output_name()]
    if expression.meta.is_column_selection():
        return pl.LazyFrame(schema=schema).select(expression).collect_schema().names()
    inner = [name for part in expression.meta.pop() for name in columns_read(part, schema)]
    return list(dict.fromkeys([*expression.meta.root_names(), *inner]))


def select_names(selection: Any, schema: pl.Schema, option: str) -> list[str]:
    """The columns that names or selectors stand for."""
    names = []
    for item in selection if isinstance(selection, list) else [selection]:
        if isinstance(item, str):
            names.append(item)
        elif isinstance(item, pl.Expr) and item.meta.is_column_selection():
            try:
                names += columns_read(item, schema)
            except pl.exceptions.ColumnNotFoundError as error:
                raise DataError(f"`{option}` names a column that the frame does not have: {error}") from error
        else:
            raise OptionError(
                f"`{option}` takes column names or a selector, not {item!r}\n\n"
                "Compute new columns first, with `with_columns`."
            )
    require_columns(names, schema, f"`{option}`")
    return names
