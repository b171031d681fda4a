"""`model.plot`: what to draw. The other modules here draw it, and they need Altair."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from plboost.errors import DataError, OptionError, listing
from plboost.explain import inspection
from plboost.explain.dependence import Scale, feature_series, find_features, has_order, partial_dependence
from plboost.explain.labelled import read_labelled
from plboost.explain.thresholds import at_threshold
from plboost.ingest.frames import as_frame, column, read
from plboost.ingest.matching import free_name, model_sources, require_sources
from plboost.ingest.roles import Role, Target
from plboost.model.ensemble import Ensemble
from plboost.objectives.classification import Classification

if TYPE_CHECKING:
    import altair as alt


class Plots:
    """Altair charts of a model. Change one as any other: `model.plot.importance().properties(width=300)`."""

    def __init__(self, ensemble: Ensemble, predict: Callable[[Any, Any], pl.Series]) -> None:
        self._ensemble, self._predict = ensemble, predict

    def learning_curve(self) -> alt.LayerChart | alt.VConcatChart:
        """Draw each metric of `model.history` by round.

        Returns
        -------
        Altair chart
            A dashed line marks where early stopping cut the model.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10, valid=0.2)
        >>> chart = model.plot.learning_curve()
        """
        _require_altair()
        from plboost.explain.plots.overview import learning_curve

        if not self._ensemble.history:
            raise DataError("the model's history is empty\n\nFit it with `valid=`, which is scored each round.")
        return learning_curve(self._ensemble.history, self._ensemble.n_rounds)

    def importance(self, by: Literal["gain", "splits", "cover"] = "gain", *, max_features: int = 20) -> alt.Chart:
        """Draw the leading features of `model.importance()`.

        Parameters
        ----------
        by
            The column to rank them by.
        max_features
            The most features to draw.

        Returns
        -------
        Altair chart

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> chart = model.plot.importance("splits")
        """
        _require_altair()
        from plboost.explain.plots.overview import importance

        if by not in ("gain", "splits", "cover"):
            raise OptionError(f"`by` must be one of 'gain', 'splits', 'cover', not {by!r}")
        return importance(inspection.importance(self._ensemble), by, _count("max_features", max_features))

    def shap(self, data: Any, *, of: Any = None, max_features: int = 12, max_rows: int = 1000) -> alt.LayerChart:
        """Draw a SHAP summary: a dot for each row and leading feature, coloured by the feature's value.

        Parameters
        ----------
        data
            The rows to explain.
        of
            One of several outputs. By default, the first.
        max_features
            The most features to draw.
        max_rows
            Of more rows than this, a fixed sample is drawn.

        Returns
        -------
        Altair chart

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> chart = model.plot.shap(frame)
        """
        _require_altair()
        from plboost.explain.plots.contributions import summary

        max_features, rows = _count("max_features", max_features), self._sample(data, _count("max_rows", max_rows))
        output = self._output(of) or next(iter(self._ensemble.objective.fields or ()), None)
        values, shap = self._explained(rows, output)
        categories = {
            each.name
            for each in self._ensemble.features
            if each.kind == "category" or values[each.name].dtype.is_nested()
        }
        return summary(values, shap, categories, output, max_features)

    def waterfall(self, data: Any, row: int = 0, *, of: Any = None, max_features: int = 10) -> alt.LayerChart:
        """Draw how one row's SHAP values lead from the base value to its raw score.

        Parameters
        ----------
        data
            The table that holds the row.
        row
            The row's position, from 0.
        of
            One of several outputs. By default, the likeliest class, or else the first.
        max_features
            The most features to draw on their own. The others are summed.

        Returns
        -------
        Altair chart

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> chart = model.plot.waterfall(frame, row=1)
        """
        _require_altair()
        from plboost.explain.plots.contributions import waterfall

        max_features, frame = _count("max_features", max_features), self._sources(data)
        rows = _collect(frame.slice(_count("row", row, least=0), 1))
        if rows.is_empty():
            raise DataError(f"`data` has no row {row}\n\nRows count from 0.")
        output, fields = self._output(of), self._ensemble.objective.fields
        if fields and output is None:
            scores = self._predict(rows, "raw").struct.unnest().row(0)
            output = fields[int(np.argmax(scores)) if self._ensemble.target.classes else 0]
        values, shap = self._explained(rows, output)
        if not np.isfinite(shap.to_numpy()).all():
            raise DataError(f"row {row} has an exposure of 0, so its raw score is infinite\n\nChoose another row.")
        return waterfall(values, shap, output, max_features)

    def partial_dependence(
        self,
        data: Any,
        feature: str | Sequence[str],
        *,
        grid: Any = 50,
        scale: Scale = "response",
        max_rows: int | None = None,
    ) -> alt.LayerChart | alt.ConcatChart:
        """Draw `model.partial_dependence`: a line or dots for one feature, and a heat map for two.

        Parameters
        ----------
        data
            The rows to average over.
        feature
            The name of a feature, or a list of two.
        grid
            The values to try, or the most to take from `data`: quantiles or the most frequent categories, and
            then null if some are missing. For two features, one count, or a list with a grid for each.
        scale
            `"response"` averages predictions, or probabilities for classes. `"raw"` averages raw scores.
        max_rows
            Of more rows than this, a fixed sample is averaged. By default 100,000, or 2,000 for two features.

        Returns
        -------
        Altair chart

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> chart = model.plot.partial_dependence(frame, "legs")
        """
        _require_altair()
        from plboost.explain.plots.heat_map import joint_dependence
        from plboost.explain.plots.overview import dependence

        features = find_features(self._ensemble, feature)
        usual = 100_000 if len(features) == 1 else 2000
        rows = self._sample(data, usual if max_rows is None else _count("max_rows", max_rows))
        table = partial_dependence(self._ensemble, rows, feature, grid, scale)
        means = "raw score" if scale == "raw" else "probability" if self._ensemble.target.classes else "prediction"
        are_ordered = list(map(has_order, features, table))
        if len(features) == 2:
            return joint_dependence(table, are_ordered, f"mean {means}")
        return dependence(table, not are_ordered[0], f"mean {means}")

    def performance(
        self,
        data: Any,
        *,
        threshold: float = 0.5,
        of: Any = None,
        target: Target | None = None,
        weight: Role | None = None,
    ) -> alt.ConcatChart:
        """Draw how well the model predicts some rows.

        For classes: the ROC curve, precision against recall, calibration and the confusion matrix. For numbers:
        predicted against actual values, and the residuals.

        Parameters
        ----------
        data
            Rows with their target, preferably ones that the model was not trained on.
        threshold
            For a binary model, a row is predicted positive if its probability is above this.
        of
            One of several outputs. By default, the ten most frequent classes, or the first target.
        target
            The true values. It is needed only if the fit's target was an expression.
        weight
            How many times each row counts: a name or an expression. By default, once.

        Returns
        -------
        Altair chart

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> chart = model.plot.performance(frame)
        """
        _require_altair()
        from plboost.explain.plots.performance import of_classes, of_numbers

        ensemble, output = self._ensemble, self._output(of)
        objective = at_threshold(ensemble, threshold)
        if not {"rmse", "error"} & set(objective.metrics):
            raise OptionError(
                f"`performance` is for classes and numbers, and this model's objective is {objective.name!r}\n\n"
                "Use `frame.boost.evaluate(model)`."
            )
        rows, fields = read_labelled(ensemble, data, target, weight), objective.fields or []
        raw, at = rows.scores(), 0 if output is None else fields.index(output)
        if isinstance(objective, Classification):
            labels = list(map(str, ensemble.target.classes or ()))
            if ensemble.target.is_multilabel:
                own = replace(rows.targets, values=rows.targets.values[at, None])
                return of_classes(objective, own, raw[at, None], [f"not {fields[at]}", fields[at]], None)
            return of_classes(objective, rows.targets, raw, labels, None if output is None else at)
        name = output or rows.data.target.name
        estimates = objective.point(raw) if output is None else objective.mean(raw)
        return of_numbers(rows.targets.of_output(at), estimates[at], rows.targets.weights, name)

    def tree(self, index: int = 0, *, max_depth: int = 4) -> alt.LayerChart:
        """Draw one tree of `model.trees()`, from left to right.

        Parameters
        ----------
        index
            The tree's number, from 0.
        max_depth
            Deeper branches are folded.

        Returns
        -------
        Altair chart

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> chart = model.plot.tree(0)
        """
        _require_altair()
        from plboost.explain.plots.tree import tree

        if _count("index", index, least=0) >= (n_trees := self._ensemble.forest.n_shown):
            raise OptionError(f"`index` is {index}, but the model's trees are numbered 0 to {n_trees - 1}")
        return tree(inspection.trees(self._ensemble, np.array([index])), _count("max_depth", max_depth))

    def _sources(self, data: Any) -> pl.LazyFrame:
        require_sources(names := model_sources(self._ensemble), frame := as_frame(data))
        return frame.lazy().select(map(column, names))

    def _sample(self, data: Any, max_rows: int) -> pl.DataFrame:
        """Rows by a hash of their position: a scan is never held whole, and late rows do not cover early ones."""
        frame = self._sources(data)
        key = free_name("key", frame.collect_schema())
        keyed = frame.with_row_index(key).with_columns(pl.col(key).hash(0))
        return _collect(keyed.bottom_k(max_rows, by=key).sort(key).drop(key))

    def _output(self, of: Any) -> str | None:
        fields = self._ensemble.objective.fields
        if of is not None and str(of) not in (fields or ()):
            fix = f"Choose one of {listing(fields, 20)}." if fields else "It has only one, so leave `of` out."
            raise OptionError(f"`of` is {of!r}, which is not an output of the model\n\n{fix}")
        return None if of is None else str(of)

    def _explained(self, rows: pl.DataFrame, output: str | None) -> tuple[dict[str, pl.Series], pl.DataFrame]:
        """The features' values, and their SHAP values with the base last, of the rows that have a prediction."""
        shap = self._predict(rows, "shap")
        if shap.null_count() == len(shap):
            raise DataError(
                "there are no rows to explain\n\nPass at least one, with its offset if the model has one."
            )
        sources = rows.filter(shap.is_not_null()).to_dict()
        table = shap.drop_nulls().struct.unnest()
        values = {feature.name: feature_series(feature, sources) for feature in self._ensemble.features}
        return values, table if output is None else table.get_column(output).alias("").struct.unnest()


def _collect(frame: pl.LazyFrame) -> pl.DataFrame:
    return pl.DataFrame({series.name: series for series in read(frame, frame.collect_schema())[0]})


def _count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise OptionError(f"`{name}` must be a whole number of at least {least}, not {value!r}")
    return int(value)


def _require_altair() -> None:
    """Asked by each plot and not by `model.plot`, which editors and debuggers read uninvited."""
    if importlib.util.find_spec("altair") is None:
        raise ModuleNotFoundError(
            'plots need Altair, which is not installed\n\nIn plboost\'s folder, run `pip install ".[plot]"`.',
            name="altair",
        )
