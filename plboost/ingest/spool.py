"""Gathering a stream's batches into columns: in memory while they are few, and past that in a mapped file."""

import io
import mmap
from collections.abc import Iterable, Iterator
from typing import IO, Any

import polars as pl
import pyarrow as pa

from plboost import unstable
from plboost.data.limits import check_rows
from plboost.ingest.frames import from_arrow
from plboost.storage.arrays import Storage

_MOST_PER_FLUSH = 1 << 27
_CHUNK_ROWS = 1 << 18  # Polars writes more as several batches, of which only the last could be aligned
_MOST_PER_CHUNK = 1 << 21  # bytes, which are copied a few times on their way to the file
_CHUNK_BYTES = 256  # what a chunk of a column costs besides its values
_VIEW_BYTES = 16  # per string, which Polars' estimate leaves out
_ALIGNMENT, _END_MARK = 64, 8


def gather(batches: Iterable[pl.DataFrame], schema: pl.Schema, storage: Storage) -> dict[str, pl.Series]:
    """The columns of all of the batches. Those in a file are read where they lie, like any others."""
    groups = _groups(batches, schema, storage)
    held, n_bytes, is_last = next(groups)
    if is_last:
        storage.hold(n_bytes)
        return pl.concat([pl.DataFrame(schema=schema), *held], rechunk=False).to_dict()
    with storage.writing(), storage.new_file() as file:  # in this order, because closing writes too
        spool = _Spool(file, storage)
        spool.write(held)
        for held, _, _ in groups:
            spool.write(held)
        pa.default_memory_pool().release_unused()
        return spool.columns()


def leaves(dtype: Any) -> Iterator[pl.DataType]:
    """The scalar dtypes that a dtype is made of."""
    dtype = unstable.storage_dtype(dtype)
    if isinstance(dtype, pl.Struct):
        yield from (leaf for field in dtype.fields for leaf in leaves(field.dtype))
    elif isinstance(dtype, pl.Array | pl.List):
        yield from leaves(dtype.inner)
    else:
        yield dtype


def _groups(
    batches: Iterable[pl.DataFrame], schema: pl.Schema, storage: Storage
) -> Iterator[tuple[list[pl.DataFrame], int, bool]]:
    """Lists of as many batches as memory may hold, each with its bytes and whether it is the last."""
    n_views = sum(leaf in (pl.String, pl.Binary) for dtype in schema.values() for leaf in leaves(dtype))
    held: list[pl.DataFrame] = []
    n_bytes = n_rows = n_groups = n_read = 0
    for batch in batches:
        check_rows(n_read := n_read + len(batch))
        held.append(batch)
        n_bytes += int(batch.estimated_size()) + _CHUNK_BYTES * batch.width + _VIEW_BYTES * n_views * len(batch)
        n_rows += len(batch)
        if not storage.may_hold(n_bytes, n_rows) or (n_groups and n_bytes > _MOST_PER_FLUSH):
            yield held, n_bytes, False
            n_bytes, n_rows, n_groups = 0, 0, n_groups + 1
    yield held, n_bytes, True


class _Spool:
    """A file of chunks, each an Arrow stream of one column, so that nothing has to be known ahead."""

    def __init__(self, file: IO[bytes], storage: Storage) -> None:
        self._file, self._storage = file, storage
        self._chunks: dict[str, list[slice | pl.Series]] = {}
        self._empty: dict[
            str, pl.Series
        ] = {}  # a Categorical's categories last only while some Series has its dtype

    def write(self, batches: list[pl.DataFrame]) -> None:
        """Takes the batches out of the list."""
        columns = pl.concat(batches, rechunk=False).to_dict() if batches else {}
        batches.clear()
        for name in list(columns):
            series = columns.pop(name).alias("")
            self._empty[name] = series.clear()
            chunks = self._chunks.setdefault(name, [])
            if any(leaf in (pl.Int128, pl.UInt128, pl.Object) for leaf in leaves(series.dtype)):  # not Arrow's
                self._storage.hold(int(series.estimated_size()))
                chunks.append(series)
            else:
                values = series.to_physical() if _has_codes(series) else series
                step = min(_CHUNK_ROWS, 1 + _MOST_PER_CHUNK * len(values) // max(1, int(values.estimated_size())))
                chunks += [self._append(values.slice(at, step)) for at in range(0, len(values), step)]

    def _append(self, series: pl.Series) -> slice:
        stream = io.BytesIO()
        unstable.write_stream(series.rechunk().to_frame(), stream)
        # The values end at the end mark. Polars would copy those that are not aligned.
        self._file.write(bytes(-(self._file.tell() + stream.tell() - _END_MARK) % _ALIGNMENT))
        start = self._file.tell()
        self._file.write(stream.getbuffer())
        return slice(start, start + stream.tell())

    def columns(self) -> dict[str, pl.Series]:
        self._file.flush()
        size = self._file.tell()
        mapped = pa.py_buffer(mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ) if size else b"")
        self._storage.has_spilled = True

        def read(chunk: slice | pl.Series, like: pl.Series) -> pl.Series:
            if isinstance(chunk, pl.Series):
                return chunk
            series = from_arrow(pa.ipc.open_stream(mapped[chunk]).read_all()).to_series()
            return (unstable.from_codes(series, like.dtype) if _has_codes(like) else series).alias("")

        return {
            name: pl.concat([like, *(read(chunk, like) for chunk in self._chunks[name])], rechunk=False).alias(name)
            for name, like in self._empty.items()
        }


def _has_codes(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.Categorical | pl.Enum)
