"""Each kind of prediction, as a Polars column."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from plboost.data.column import Column
from plboost.data.encoding import Row
from plboost.errors import DataError, OptionError, listing
from plboost.explain.shap import Shap
from plboost.ingest.dtypes import class_labels
from plboost.ingest.matching import (
    NAME,
    by_output,
    free_name,
    model_columns,
    model_offsets,
    model_sources,
    require_sources,
)
from plboost.ingest.rows import RowReader
from plboost.model.ensemble import Ensemble
from plboost.model.predict.row import RowScorer, bin_finder, few_rows
from plboost.model.predict.scorer import fair_threads
from plboost.objectives.classification import Classification
from plboost.runtime.cached import cached_property
from plboost.runtime.threads import parallel_map

Output = Literal["value", "proba", "raw", "leaf", "shap", "shap_interactions", "interval"]
_OUTPUTS = get_args(Output)
BOUNDS = ("lower", "upper")
_FROM_SCORES, _EXPLANATIONS = ("value", "proba", "raw"), ("shap", "shap_interactions")
_BLOCK = 1 << 16  # rows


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
        self.ensemble, self.output, self.strict = ensemble, output, strict
        self.sources = ensemble.sources if output == "leaf" else model_sources(ensemble)
        self._few_rows = few_rows(ensemble.forest) if output in _FROM_SCORES else int(output in _EXPLANATIONS)

    def match(
        self, sources: Mapping[str, pl.Series], strict: bool = False
    ) -> tuple[list[Column], np.ndarray | None, np.ndarray | None]:
        """The features as the scorer takes them, the offsets, and which of those are not missing."""
        columns = self.ensemble.match(model_columns(self.ensemble, sources), strict)
        return columns, *((None, None) if self.output == "leaf" else model_offsets(self.ensemble, sources, strict))

    @cached_property
    def labels(self) -> pl.Series:
        target = self.ensemble.target
        return class_labels(target.classes or [], target.dtype)

    @cached_property
    def shap_fields(self) -> dict[str, int]:
        """Each field's place among the scorer's values, which are in name order."""
        places = {feature.name: at for at, feature in enumerate(self.ensemble.features)}
        return {name: places[name] for name in self.ensemble.feature_names} | {free_name("(base)", places): -1}

    @cached_property
    def explainer(self) -> Shap:
        return Shap(self.ensemble.shown().scorer)

    @cached_property
    def row_reader(self) -> RowReader:
        return RowReader(self.ensemble)

    @cached_property
    def row_scorer(self) -> RowScorer:
        return RowScorer(self.ensemble.scorer, self.row_reader.positions)

    @property
    def dtype(self) -> pl.DataType:
        if self.output == "leaf":
            return pl.Array(pl.Int32, self.ensemble.forest.n_shown)
        if self.output == "value" and (target := self.ensemble.target).classes:
            own = self.labels.dtype
            return pl.Struct(dict.fromkeys(target.name or (), own)) if target.is_multilabel else own
        if self.output == "interval":
            return pl.Struct(dict.fromkeys(BOUNDS, pl.Float64))
        fields = self.ensemble.objective.fields
        each: pl.DataType = pl.Float64()
        if self.output in _EXPLANATIONS:
            names = self.ensemble.feature_names
            inner = each if self.output == "shap" else pl.Struct(dict.fromkeys(names, each))
            each = pl.Struct(dict.fromkeys(self.shap_fields, each) | dict.fromkeys(names, inner))
        return pl.Struct(dict.fromkeys(fields, each)) if fields else each

    def of_frame(self, frame: pl.DataFrame) -> pl.Series:
        require_sources(self.sources, frame)  # without its schema, which takes longer than scoring a row
        if 0 < frame.height <= self._few_rows and not self.ensemble.target.offsets:
            with suppress(DataError):
                if rows := self.row_reader.read_frame(frame):
                    return self._from_rows(rows, None)
        return self([frame.get_column(name) for name in self.sources])

    def __call__(self, series: Sequence[pl.Series]) -> pl.Series:
        sources = dict(zip(self.sources, series, strict=True))  # Polars may have dropped their names
        if 0 < len(series[0]) <= self._few_rows:
            with suppress(DataError):  # which is raised again below, with what it says of all rows
                offsets, are_known = model_offsets(self.ensemble, sources, self.strict)
                return _where_known(self._from_rows(self.row_reader.read_series(sources), offsets), are_known)
        if len(series[0]) > _BLOCK and self.ensemble.forest.crosses and self.output in _FROM_SCORES:
            with suppress(DataError):
                return self._in_blocks(series)
        columns, offsets, are_known = self.match(sources, self.strict)
        if self.output == "leaf":
            leaves = self.ensemble.scorer.leaves(columns)
            return pl.Series(NAME, leaves.reshape(-1)).reshape(leaves.shape)
        methods = {"shap": self._shap, "shap_interactions": self._interactions, "interval": self._interval}
        return _where_known(methods.get(self.output, self._from_scores)(columns, offsets).alias(NAME), are_known)

    def _in_blocks(self, series: Sequence[pl.Series]) -> pl.Series:
        """Crosses can outnumber the columns. So they are computed on all threads, and never held for all rows."""
        n_rows = len(series[0])
        with fair_threads(math.ceil(n_rows / _BLOCK)) as n_threads:
            size = math.ceil(n_rows / (n_threads * math.ceil(n_rows / (n_threads * _BLOCK))))  # they end together
            starts = range(0, n_rows, size)
            blocks = parallel_map(lambda at: self([each.slice(at, size) for each in series]), starts, n_threads)
        return pl.concat(blocks, rechunk=True)

    def explain_row(self, row: Row, offset: float | None) -> list[dict[str, Any]]:
        """For each output, its SHAP values or interactions."""
        scorer, has_pairs = self.row_scorer, self.output == "shap_interactions"
        trend = scorer.trend_scores(row) if self.ensemble.trend else None
        offsets = None if offset is None else np.array([offset])
        bins, crossed = scorer.bins(row), [find_bin(row[at]) for at, find_bin in self._crossed]
        outputs = self.explainer.of_row(bins, crossed, offsets, trend, has_pairs)[..., 0].tolist()
        if not has_pairs:
            return [{name: own[at] for name, at in self.shap_fields.items()} for own in outputs]
        (*features, (base, _)), places = self.shap_fields.items(), self.explainer.pair_lines.tolist()
        return [
            {name: {other: own[places[a][b]] for other, b in features} for name, a in features} | {base: own[-1]}
            for own in outputs
        ]

    @cached_property
    def _crossed(self) -> list[tuple[int, Callable[[Any], int]]]:
        """Where each column of a cross is in a row, and how its bin is found."""
        folding, positions = self.explainer.folding, self.row_reader.positions
        return [(positions[cuts.feature.place], bin_finder(cuts)) for cuts in folding.cuts] if folding else []

    def _from_rows(self, rows: list[Row], offsets: np.ndarray | None) -> pl.Series:
        for row in rows if self.strict else ():
            self.row_reader.require_familiar(row)
        objective, own = self.ensemble.objective, [None] * len(rows) if offsets is None else offsets.tolist()
        if self.output in _EXPLANATIONS:
            outputs = zip(*map(self.explain_row, rows, own), strict=True)
            return by_output(self.ensemble, [pl.Series(each) for each in outputs]).alias(NAME)
        raw = np.concatenate(list(map(self.row_scorer.scores, rows, own)), axis=1)
        if self.output == "value" and isinstance(objective, Classification):
            return self._labelled(objective.classify(raw)).alias(NAME)
        return self._by_output(raw if self.output == "raw" else objective.mean(raw)).alias(NAME)

    def _from_scores(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        scorer, objective = self.ensemble.scorer, self.ensemble.objective
        if self.output == "value" and isinstance(objective, Classification):
            n_targets = objective.n_outputs if self.ensemble.target.is_multilabel else 1
            classes = np.empty((n_targets, len(columns[0])), np.uint32)
            for rows, raw in scorer.blocks(columns, offsets):
                classes[:, rows] = objective.classify(raw)
            return self._labelled(classes)
        return self._by_output(scorer.scores(columns, offsets, None if self.output == "raw" else objective.mean))

    def _labelled(self, classes: np.ndarray) -> pl.Series:
        positions = map(pl.Series, classes.astype(np.uint32, copy=False))
        columns = [self.labels[each] for each in positions]  # `gather` would run a query
        return by_output(self.ensemble, columns) if self.ensemble.target.is_multilabel else columns[0]

    def _by_output(self, scores: np.ndarray) -> pl.Series:
        flat, n_rows = pl.Series(scores.ravel()), scores.shape[1]  # a slice takes less time than a new Series
        return by_output(self.ensemble, [flat.slice(at * n_rows, n_rows) for at in range(len(scores))])

    def _interval(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        ensemble = self.ensemble
        assert ensemble.interval is not None
        bounds = ensemble.interval.bounds(ensemble, columns, ensemble.scorer.scores(columns, offsets))
        return pl.DataFrame(dict(zip(BOUNDS, bounds, strict=True))).to_struct()

    def _shap(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        structs = [
            pl.DataFrame({name: values[at] for name, at in self.shap_fields.items()}).to_struct()
            for values in self.explainer.values(columns, offsets)
        ]
        return by_output(self.ensemble, structs)

    def _interactions(self, columns: list[Column], offsets: np.ndarray | None) -> pl.Series:
        """The two fields of a pair share their memory."""
        *features, (base, _) = self.shap_fields.items()
        structs, places = [], self.explainer.pair_lines.tolist()
        for values in self.explainer.interactions(columns, offsets):
            lines = [pl.Series(line) for line in values]
            inner = {
                name: pl.DataFrame({other: lines[places[a][b]] for other, b in features}).to_struct()
                for name, a in features
            }
            structs.append(pl.DataFrame(inner | {base: lines[-1]}).to_struct())
        return by_output(self.ensemble, structs)


def _where_known(predicted: pl.Series, are_known: np.ndarray | None) -> pl.Series:
    if are_known is None or are_known.all():
        return predicted
    return pl.select(pl.when(pl.Series(are_known)).then(predicted).alias(NAME)).to_series()
