"""Each kind of prediction, as a Polars column."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import polars as pl

from plboost.api.series import class_labels, feature_columns
from plboost.errors import OptionError, listing
from plboost.model.ensemble import Ensemble
from plboost.objectives.objective import Classification

Output = Literal["value", "proba", "raw", "leaf"]
NAME = "prediction"


class Predictor:
    """One output of a model, as a function of its source columns. Polars calls it from many threads."""

    def __init__(self, ensemble: Ensemble, output: Output, strict: bool) -> None:
        if output not in get_args(Output):
            raise OptionError(f"`output` must be one of {listing(get_args(Output))}, not {output!r}")
        if output == "proba" and ensemble.target.classes is None:
            raise OptionError(
                f"`output='proba'` is for classes, and this model's objective is {ensemble.objective.name!r}\n\n"
                "Use `output='value'`, or fit with `objective='binary'` or `'multiclass'`."
            )
        self._ensemble, self._output, self._strict = ensemble, output, strict

    @cached_property
    def _labels(self) -> pl.Series:
        target = self._ensemble.target
        return class_labels(target.classes or [], target.dtype)

    @property
    def _fields(self) -> list[str] | None:
        """The names of a Struct's fields, where there are several outputs."""
        ensemble = self._ensemble
        return [str(label) for label in ensemble.target.classes or ()] if ensemble.objective.n_outputs > 1 else None

    @property
    def dtype(self) -> pl.DataType:
        if self._output == "leaf":
            return pl.Array(pl.Int32, self._ensemble.forest.n_trees)
        if self._output == "value" and self._ensemble.target.classes:
            return self._labels.dtype
        return pl.Struct(dict.fromkeys(self._fields, pl.Float64)) if self._fields else pl.Float64()

    def __call__(self, sources: Sequence[pl.Series]) -> pl.Series:
        ensemble, objective = self._ensemble, self._ensemble.objective
        columns = ensemble.match(feature_columns(sources), self._strict)
        if self._output == "leaf":
            leaves = ensemble.scorer.leaves(columns)
            return pl.Series(NAME, leaves.reshape(-1)).reshape(leaves.shape)
        if self._output == "value" and isinstance(objective, Classification):
            positions = objective.classify(ensemble.scorer.scores(columns))
            return self._labels.gather(positions.astype(np.uint32)).alias(NAME)
        scores = ensemble.scorer.scores(columns, None if self._output == "raw" else objective.mean)
        if self._fields:
            return pl.DataFrame(dict(zip(self._fields, scores, strict=True))).to_struct(NAME)
        return pl.Series(NAME, scores[0])
