"""Finding in a frame the columns that a model reads, and naming what it gives back."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from plboost.data.column import Column
from plboost.ingest.frames import Frame, require_columns
from plboost.ingest.series import columns_at, scalar_column
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import offsets_to_predict

NAME = "prediction"


def model_sources(ensemble: Ensemble) -> list[str]:
    """The columns that prediction reads: those of the features, and of any offsets."""
    return list(dict.fromkeys([*ensemble.sources, *ensemble.target.offsets.values()]))


def require_sources(sources: list[str], frame: Frame) -> None:
    names = frame.columns if isinstance(frame, pl.DataFrame) else frame.collect_schema().names()
    require_columns(sources, dict.fromkeys(names), "the model")


def model_columns(ensemble: Ensemble, sources: Mapping[str, pl.Series]) -> list[Column]:
    """The model's features, from the columns that they come from."""
    return columns_at(ensemble.places, sources, ensemble.threshold_types)


def model_offsets(
    ensemble: Ensemble, sources: Mapping[str, pl.Series], strict: bool = False
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The rows' offsets, and which of them are not missing."""
    names = ensemble.target.offsets
    return offsets_to_predict(
        {role: scalar_column(sources[name].alias(name), role) for role, name in names.items()}, strict
    )


def by_output(ensemble: Ensemble, columns: Sequence[pl.Series]) -> pl.Series:
    """A Struct of one column per output, or the only one as it is."""
    fields = ensemble.objective.fields
    return pl.DataFrame(dict(zip(fields, columns, strict=True))).to_struct() if fields else columns[0]


def free_name(name: str, taken: Collection[str]) -> str:
    """One of our own names, in as many more parentheses as set it apart from the user's."""
    return free_name(f"({name})", taken) if name in taken else name
