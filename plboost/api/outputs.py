"""Each kind of prediction, as a Polars column."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import polars as pl

from plboost.api.dtypes import class_labels
from plboost.api.series import columns_at, scalar_column
from plboost.data.column import Column
from plboost.errors import OptionError, listing
from plboost.model.ensemble import Ensemble
from plboost.objectives.classification import Classification
from plboost.objectives.targets import offsets_to_predict

Output = Literal["value", "proba", "raw", "leaf"]
NAME = "prediction"


def model_columns(ensemble: Ensemble, sources: Mapping[str, pl.Series]) -> list[Column]:
    """The model's features, from the columns that they come from."""
    return columns_at(ensemble.places, sources, ensemble.threshold_types)


class Predictor:
    """One output of a model, as a function of the columns in `sources`. Polars calls it from many threads."""

    def __init__(self, ensemble: Ensemble, output: Output, strict: bool) -> None:
        if output not in get_args(Output):
            raise OptionError(f"`output` must be one of {listing(get_args(Output))}, not {output!r}")
        if output == "proba" and ensemble.target.classes is None:
            raise OptionError(
                f"`output='proba'` is for classes, and this model's objective is {ensemble.objective.name!r}\n\n"
                "Use `output='value'`, or fit with `objective='binary'` or `'multiclass'`."
            )
        self._ensemble, self._output, self._strict = ensemble, output, strict
        self._offsets = {} if output == "leaf" else ensemble.target.offsets
        self.sources = list(dict.fromkeys([*ensemble.sources, *self._offsets.values()]))

    @cached_property
    def _labels(self) -> pl.Series:
        target = self._ensemble.target
        return class_labels(target.classes or [], target.dtype)

    @property
    def dtype(self) -> pl.DataType:
        if self._output == "leaf":
            return pl.Array(pl.Int32, self._ensemble.forest.n_trees)
        if self._output == "value" and self._ensemble.target.classes:
            return self._labels.dtype
        fields = self._ensemble.objective.fields
        return pl.Struct(dict.fromkeys(fields, pl.Float64)) if fields else pl.Float64()

    def __call__(self, series: Sequence[pl.Series]) -> pl.Series:
        sources = dict(zip(self.sources, series, strict=True))  # Polars may have dropped their names
        columns = self._ensemble.match(model_columns(self._ensemble, sources), self._strict)
        if self._output == "leaf":
            leaves = self._ensemble.scorer.leaves(columns)
            return pl.Series(NAME, leaves.reshape(-1)).reshape(leaves.shape)
        roles = {role: scalar_column(sources[name].alias(name), role) for role, name in self._offsets.items()}
        offsets, are_known = offsets_to_predict(roles, self._strict)
        predicted = self._from_scores(columns, offsets).alias(NAME)
        if are_known is None or are_known.all():
            return predicted
        return pl.select(pl.when(pl.Series(are_known)).then(predicted).alias(NAME)).to_series()

    def _from_scores(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        scorer, objective = self._ensemble.scorer, self._ensemble.objective
        if self._output == "value" and isinstance(objective, Classification):
            return self._labels.gather(objective.classify(scorer.scores(columns, offsets)).astype(np.uint32))
        scores = scorer.scores(columns, offsets, None if self._output == "raw" else objective.mean)
        if objective.fields:
            return pl.DataFrame(dict(zip(objective.fields, scores, strict=True))).to_struct()
        return pl.Series(scores[0])
