"""All our calls to parts of Polars that it marks as unstable. A new Polars is most likely to break this file."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source


def collect_batches(frame: pl.LazyFrame, n_rows: int) -> Iterator[pl.DataFrame]:
    return frame.collect_batches(chunk_size=n_rows)


def scan_dataset(dataset: Any) -> pl.LazyFrame:
    return pl.scan_pyarrow_dataset(dataset)


def scan_batches(batches: Callable[..., Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """`batches` is given the columns, a filter, the number of rows and a batch size. Each may be None."""
    return register_io_source(batches, schema=schema)


def write_stream(frame: pl.DataFrame, file: IO[bytes]) -> None:
    """With string views, as Polars holds them."""
    frame.write_ipc_stream(file, compat_level=pl.CompatLevel.newest())


def storage_dtype(dtype: Any) -> Any:
    """What an extension type is stored as. Any other is itself."""
    return storage_dtype(dtype.ext_storage()) if isinstance(dtype, pl.BaseExtension) else dtype


def storage_of(series: pl.Series) -> pl.Series:
    """Likewise. It has no name, because Series' methods go through `pl.col`, which reads some names as patterns."""
    series = series.alias("")
    return storage_of(series.ext.storage()) if isinstance(series.dtype, pl.BaseExtension) else series


def from_codes(codes: pl.Series, dtype: Any) -> pl.Series:
    return codes.cat.to(dtype)


def describe_categories(dtype: pl.Categorical) -> list[str] | None:
    """The name, namespace and physical dtype of its table of categories, unless that is the global one."""
    table = dtype.categories
    return None if table.is_global() else [table.name(), table.namespace(), str(table.physical())]


def categorical(name: str, namespace: str, physical: Any) -> pl.Categorical:
    return pl.Categorical(pl.Categories(name, namespace, physical))


def is_row_separable(expression: pl.Expr, schema: pl.Schema) -> bool:
    return expression.meta.is_row_separable(schema=schema)


def holds_numbers(values: pl.Expr) -> pl.Expr:
    return pl.dtype_of(values).matches(cs.numeric() | cs.boolean())


def count_below(values: pl.Expr, breaks: pl.Series) -> pl.Expr:
    """How many of the ascending breaks lie below each value."""
    return values.bin_intervals(breaks, labels=False, right_closed=True)


def occurrences(text: pl.Expr, parts: list[str]) -> pl.Expr:
    """A list of each occurrence of any of the parts, overlapping or not."""
    return text.str.extract_many(parts, overlapping=True)
