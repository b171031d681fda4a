"""Scoring an Arrow stream, batch by batch."""

from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from plboost.api.predict import Predictor
from plboost.errors import DataError, listing
from plboost.ingest.arrow_types import is_simple
from plboost.ingest.frames import from_arrow, is_instance, require_columns
from plboost.ingest.type_names import type_name


def transform(stream: Any, predictor: Predictor, name: str, classes: list[Any] | None) -> pa.RecordBatchReader:
    """Only the columns that the model reads pass through Polars, so the others may have any type."""
    reader = _as_reader(stream)
    declared = reader.schema
    require_columns(predictor.sources, declared.names, "the model")
    if repeated := [each for each in (*predictor.sources, name) if len(declared.get_all_field_indices(each)) > 1]:
        raise DataError(f"the stream has several columns named {listing(repeated)}\n\nRename them.")

    # For a short batch, the checks of `from_arrow` take longer than the prediction.
    as_frame = pl.DataFrame if all(is_simple(declared.field(each)) for each in predictor.sources) else from_arrow

    def predict(batch: pa.RecordBatch) -> pl.Series:
        return predictor.of_frame(as_frame(batch.select(predictor.sources))).alias(name)

    field, at = _to_arrow(predict(pa.Table.from_batches([], declared))).field(0), declared.get_field_index(name)
    schema = declared.append(field) if at < 0 else declared.set(at, field)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in reader:
            _require_schema(batch.schema, declared)
            prediction = predict(batch)
            if prediction.dtype == pl.Categorical:  # an IPC file needs every batch to have the same dictionary
                prediction = prediction.cast(pl.Enum(classes or ()))
            values = _to_arrow(prediction).column(0).combine_chunks().cast(field.type)
            yield batch.append_column(field, values) if at < 0 else batch.set_column(at, field, values)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _as_reader(stream: Any) -> pa.RecordBatchReader:
    if isinstance(stream, pa.RecordBatchReader):
        return stream
    if is_instance(stream, "pyarrow.dataset", "Dataset"):
        return stream.scanner().to_reader()
    if isinstance(stream, pl.LazyFrame) or not hasattr(stream, "__arrow_c_stream__"):
        raise DataError(
            f"`stream` is a {type_name(stream)}, not an Arrow stream\n\n"
            "Pass a pyarrow Dataset or an object with `__arrow_c_stream__`. For a LazyFrame, use `boost.predict`."
        )
    try:  # exporting a Polars frame rechunks it, so not the caller's
        return pa.RecordBatchReader.from_stream(stream.clone() if isinstance(stream, pl.DataFrame) else stream)
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"`stream` could not be read as Arrow batches: {error}") from error


def _require_schema(found: pa.Schema, declared: pa.Schema) -> None:
    if not found.equals(declared):
        changed = {field.name: None for field in (*declared, *found) if not (field in declared and field in found)}
        raise DataError(
            f"the schema of `stream` changed mid-stream, in {listing(changed) or 'its order'}\n\n"
            "Cast every part of it to one schema."
        )


def _to_arrow(prediction: pl.Series) -> pa.Table:
    if prediction.dtype in (pl.Int128, pl.UInt128):  # which Arrow lacks
        prediction = prediction.cast(pl.Decimal(38, 0))
    return prediction.to_frame().to_arrow()
