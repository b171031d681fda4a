"""Each kind of prediction, as a Polars column."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from plboost.data.column import Column
from plboost.errors import OptionError, listing
from plboost.explain.shap import Shap
from plboost.ingest.dtypes import class_labels
from plboost.ingest.matching import NAME, by_output, free_name, model_columns, model_offsets, model_sources
from plboost.model.ensemble import Ensemble
from plboost.objectives.classification import Classification
from plboost.runtime.cached import cached_property

Output = Literal["value", "proba", "raw", "leaf", "shap", "shap_interactions", "interval"]
_OUTPUTS = get_args(Output)
_BOUNDS = ("lower", "upper")


def check_output(output: Output, objective: str, classes: list[Any] | None, has_interval: bool = False) -> None:
    if not isinstance(output, str) or output not in _OUTPUTS:
        raise OptionError(f"`output` must be one of {listing(_OUTPUTS)}, not {output!r}")
    if output == "proba" and classes is None:
        raise OptionError(
            f"`output='proba'` is for classes, and this model's objective is {objective!r}\n\n"
            "Use `output='value'`, or fit with `objective='binary'` or `'multiclass'`."
        )
    if output == "interval" and not has_interval:
        raise OptionError(
            "`output='interval'` is for a model that was fitted with `interval`\n\n"
            "Fit it with a coverage, such as `interval=0.9`."
        )


class Predictor:
    """One output of a model, as a function of the columns in `sources`. Polars calls it from many threads."""

    def __init__(self, ensemble: Ensemble, output: Output, strict: bool) -> None:
        check_output(output, ensemble.objective.name, ensemble.target.classes, ensemble.interval is not None)
        self._ensemble, self._output, self._strict = ensemble, output, strict
        self.sources = ensemble.sources if output == "leaf" else model_sources(ensemble)

    def match(
        self, sources: Mapping[str, pl.Series], strict: bool = False
    ) -> tuple[list[Column], np.ndarray | None, np.ndarray | None]:
        """The features as the scorer takes them, the offsets, and which of those are not missing."""
        columns = self._ensemble.match(model_columns(self._ensemble, sources), strict)
        return columns, *(
            (None, None) if self._output == "leaf" else model_offsets(self._ensemble, sources, strict)
        )

    @cached_property
    def _labels(self) -> pl.Series:
        target = self._ensemble.target
        return class_labels(target.classes or [], target.dtype)

    @cached_property
    def _shap_fields(self) -> dict[str, int]:
        """Each field's place among the scorer's values, which are in name order."""
        places = {feature.name: at for at, feature in enumerate(self._ensemble.features)}
        return {name: places[name] for name in self._ensemble.feature_names} | {free_name("(base)", places): -1}

    @cached_property
    def _explainer(self) -> Shap:
        return Shap(self._ensemble.shown().scorer)

    @property
    def dtype(self) -> pl.DataType:
        if self._output == "leaf":
            return pl.Array(pl.Int32, self._ensemble.forest.n_shown)
        if self._output == "value" and self._ensemble.target.classes:
            return self._labels.dtype
        if self._output == "interval":
            return pl.Struct(dict.fromkeys(_BOUNDS, pl.Float64))
        fields = self._ensemble.objective.fields
        each: pl.DataType = pl.Float64()
        if self._output in ("shap", "shap_interactions"):
            names = self._ensemble.feature_names
            inner = each if self._output == "shap" else pl.Struct(dict.fromkeys(names, each))
            each = pl.Struct(dict.fromkeys(self._shap_fields, each) | dict.fromkeys(names, inner))
        return pl.Struct(dict.fromkeys(fields, each)) if fields else each

    def __call__(self, series: Sequence[pl.Series]) -> pl.Series:
        sources = dict(zip(self.sources, series, strict=True))  # Polars may have dropped their names
        columns, offsets, are_known = self.match(sources, self._strict)
        if self._output == "leaf":
            leaves = self._ensemble.scorer.leaves(columns)
            return pl.Series(NAME, leaves.reshape(-1)).reshape(leaves.shape)
        methods = {"shap": self._shap, "shap_interactions": self._interactions, "interval": self._interval}
        predicted = methods.get(self._output, self._from_scores)(columns, offsets).alias(NAME)
        if are_known is None or are_known.all():
            return predicted
        return pl.select(pl.when(pl.Series(are_known)).then(predicted).alias(NAME)).to_series()

    def _from_scores(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        scorer, objective = self._ensemble.scorer, self._ensemble.objective
        if self._output == "value" and isinstance(objective, Classification):
            classes = np.empty(len(columns[0]), np.uint32)
            for rows, raw in scorer.blocks(columns, offsets):
                classes[rows] = objective.classify(raw)
            return self._labels[pl.Series(classes)]  # `gather` would run a query
        scores = scorer.scores(columns, offsets, None if self._output == "raw" else objective.mean)
        return by_output(self._ensemble, [pl.Series(each) for each in scores])

    def _interval(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        ensemble = self._ensemble
        assert ensemble.interval is not None
        bounds = ensemble.interval.bounds(ensemble, columns, ensemble.scorer.scores(columns, offsets))
        return pl.DataFrame(dict(zip(_BOUNDS, bounds, strict=True))).to_struct()

    def _shap(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        structs = [
            pl.DataFrame({name: values[at] for name, at in self._shap_fields.items()}).to_struct()
            for values in self._explainer.values(columns, offsets)
        ]
        return by_output(self._ensemble, structs)

    def _interactions(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        """The two fields of a pair share their memory."""
        *features, (base, _) = self._shap_fields.items()
        structs, places = [], self._explainer.pair_lines.tolist()
        for values in self._explainer.interactions(columns, offsets):
            lines = [pl.Series(line) for line in values]
            inner = {
                name: pl.DataFrame({other: lines[places[a][b]] for other, b in features}).to_struct()
                for name, a in features
            }
            structs.append(pl.DataFrame(inner | {base: lines[-1]}).to_struct())
        return by_output(self._ensemble, structs)
