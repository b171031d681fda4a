"""Where a fit's rows come from: a frame that is read in place, or a query or stream that is run once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any
from weakref import WeakSet

import polars as pl
import pyarrow as pa

from plboost import unstable
from plboost.errors import DataError, listing
from plboost.ingest.frames import (
    as_table,
    column,
    from_arrow,
    is_instance,
    pandas_index,
    polars_schema,
    read,
    reading,
)
from plboost.ingest.spool import gather
from plboost.storage.arrays import Storage

Expressions = Sequence[tuple[str, pl.Expr]]  # each with the option that it is the value of

_VALUES_PER_BATCH, _FEWEST_PER_BATCH = 1 << 19, 1 << 14

_begun: WeakSet[pa.RecordBatchReader] = WeakSet()  # read again, one would give only the rows that are left


class Source(ABC):
    schema: pl.Schema
    is_at_hand = False  # reading it runs nothing, and uses nothing up

    @abstractmethod
    def read(self, names: Sequence[str], storage: Storage) -> dict[str, pl.Series]:
        """At least these columns, from one run: another could give the rows in another order."""

    def batches(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The same columns a few rows at a time, for a reader that keeps none."""
        return pl.DataFrame(self.read(names, Storage())).iter_slices(_batch_rows(names))

    def compute(self, columns: Sequence[pl.Series], expressions: Expressions) -> list[pl.Series]:
        """They read only these columns. The others are there too, as nulls, for those that count them."""
        given = {series.name: series for series in columns}
        others = [pl.lit(None, dtype).alias(name) for name, dtype in self.schema.items() if name not in given]
        return read(pl.DataFrame(given).with_columns(others).select(*map(column, self.schema)), [], expressions)[1]

    def rereadable(self) -> "Source":
        """A source that can be read any number of times."""
        return self


class SchemaOnly(Source):
    """The columns of another source, without its rows."""

    def __init__(self, source: Source) -> None:
        self.schema = source.schema

    def read(self, names: Sequence[str], storage: Storage) -> dict[str, pl.Series]:
        return pl.DataFrame(schema={name: self.schema[name] for name in names}).to_dict()

    def compute(self, columns: Sequence[pl.Series], expressions: Expressions) -> list[pl.Series]:
        """None is run: it may need rows."""
        frame = pl.LazyFrame(schema=self.schema)
        return [frame.select(each).collect_schema().to_frame().to_series() for _, each in expressions]


class _InMemory(Source):
    is_at_hand = True

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame, self.schema = frame, frame.schema

    def read(self, names: Sequence[str], storage: Storage) -> dict[str, pl.Series]:
        return {name: self._frame.get_column(name) for name in names}

    def compute(self, columns: Sequence[pl.Series], expressions: Expressions) -> list[pl.Series]:
        return read(self._frame, [], expressions)[1]


class _Table(Source):
    """Only the columns that are read pass through Polars, so the others may have any type."""

    is_at_hand = True

    def __init__(self, table: pa.Table) -> None:
        self._table, self.schema = table, polars_schema(table.schema)

    def read(self, names: Sequence[str], storage: Storage) -> dict[str, pl.Series]:
        return from_arrow(self._table.select(names)).to_dict()


class _Query(Source):
    """A source that gives batches of the columns that it is asked for."""

    def __init__(self, schema: pl.Schema, run: Callable[[Sequence[str]], Iterator[Any]], argument: str) -> None:
        self.schema, self._run, self._argument = schema, run, argument

    def read(self, names: Sequence[str], storage: Storage) -> dict[str, pl.Series]:
        with closing(self.batches(names)) as batches:  # type: ignore[type-var]
            return gather(batches, self._schema_of(names), storage) if names else {}

    def _schema_of(self, names: Sequence[str]) -> pl.Schema:
        # In the source's order: to reorder them, Polars would add a step, with a queue for each of its threads.
        wanted = set(names)
        return pl.Schema({name: dtype for name, dtype in self.schema.items() if name in wanted})

    def batches(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        schema = self._schema_of(names)
        with reading(self._argument):
            for batch in self._run(schema.names()):
                frame = batch if isinstance(batch, pl.DataFrame) else from_arrow(batch)
                _require_same(schema, frame.schema, self._argument)
                yield frame


class _OneShot(_Query):
    """A stream that can be read once."""

    def rereadable(self) -> Source:
        return _Kept(self)


class _Kept(Source):
    """All that a one-shot stream held, because a later fit may want other columns."""

    def __init__(self, stream: Source) -> None:
        self.schema, self._stream = stream.schema, stream
        self._columns: dict[str, pl.Series] | None = None

    def read(self, names: Sequence[str], storage: Storage) -> dict[str, pl.Series]:
        if self._columns is None:
            before = storage.in_memory
            readable = [name for name, dtype in self.schema.items() if dtype != pl.Object or name in names]
            self._columns = self._stream.read(readable, storage)
            self._n_held = storage.in_memory - before
        elif lost := [name for name in names if name not in self._columns]:
            raise DataError(f"Polars cannot read the stream's {listing(lost)}\n\nCast that in the source.")
        else:  # they stay where they are, but count as spilled only if this limit has no room for them
            frame = pl.DataFrame(self._columns)
            storage.has_spilled |= not storage.may_hold(int(frame.estimated_size()), len(frame))
            storage.hold(self._n_held)
        return self._columns


def as_source(data: Any, argument: str = "data") -> Source:
    """No row is read yet."""
    if isinstance(data, Source):
        return data
    if isinstance(data, pl.DataFrame):
        return _InMemory(data)
    if isinstance(data, pl.LazyFrame):
        with reading(argument):
            schema = data.collect_schema()
        return _Query(schema, partial(_collect, data), argument)
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return _Query(polars_schema(data.schema), partial(_scan, data), argument)
    if is_instance(data, "duckdb", "DuckDBPyRelation"):
        with reading(argument):
            schema = polars_schema(pa.table(data.limit(0)).schema)
        return _Query(schema, partial(_project, data), argument)
    is_in_memory = isinstance(data, pa.Table | pa.RecordBatch) or is_instance(data, "pandas", "DataFrame")
    if is_in_memory or not hasattr(data, "__arrow_c_stream__"):
        return _Table(as_table(data, argument))
    with reading(argument):
        # Through the C interface, a batch of other types would be taken for one of the declared types.
        reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        schema = polars_schema(reader.schema, pandas_index(reader.schema))
    return _OneShot(schema, partial(_drain, reader, argument), argument)


def _batch_rows(names: Sequence[str]) -> int:
    """Small, because a source runs a dozen batches ahead."""
    return max(_FEWEST_PER_BATCH, _VALUES_PER_BATCH // len(names))


def _collect(frame: pl.LazyFrame, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    return unstable.collect_batches(frame.select(*map(column, names)), _batch_rows(names))


def _scan(dataset: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """A row group at a time, because a scanner keeps the bytes that it has read of a Parquet file."""
    try:
        fragments = dataset.get_fragments()
    except ValueError:  # it is filtered
        yield from dataset.to_batches(columns=list(names), batch_readahead=2, fragment_readahead=1)
        return
    for fragment in fragments:
        for part in fragment.split_by_row_group() if hasattr(fragment, "split_by_row_group") else [fragment]:
            yield from part.to_batches(dataset.schema, columns=list(names), batch_readahead=2)


def _project(relation: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    projected = relation.project(", ".join('"' + name.replace('"', '""') + '"' for name in names))
    with projected.to_arrow_reader(_batch_rows(names)) as reader:
        yield from reader


def _drain(reader: pa.RecordBatchReader, argument: str, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    if reader in _begun:
        raise DataError(
            f"`{argument}` is a stream that has been read already, in whole or in part\n\n"
            "Open it again. For several fits on one reading, make a `plboost.Dataset` of it."
        )
    _begun.add(reader)
    declared = {field.name: field.type for field in reader.schema}
    for batch in reader:
        if not batch.schema.equals(reader.schema):
            _require_same(declared, {field.name: field.type for field in batch.schema}, argument)
        yield batch.select(names)


def _require_same(declared: Any, found: Any, argument: str) -> None:
    for name in {**declared, **found}:
        if declared.get(name) != found.get(name):
            raise DataError(
                f"the schema of `{argument}` changed mid-stream: column {name!r} was "
                f"{declared.get(name, 'absent')}, and is now {found.get(name, 'absent')}\n\n"
                "Cast every part of it to one schema."
            )
