"""`frame.boost`. It only delegates, and imports the rest on first use, which keeps `import plboost` light."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, TypeVar, Unpack, cast

import polars as pl

from plboost.errors import DataError
from plboost.ingest.type_names import type_name
from plboost.options import Metric, Options
from plboost.options.help import lists_options

if TYPE_CHECKING:
    from plboost.api.cv import CrossValidation, Keep
    from plboost.api.dataset import Dataset
    from plboost.api.model import Model
    from plboost.api.predict import Output

FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)


class BoostNamespace(Generic[FrameT]):
    """Gradient boosting on a DataFrame or a LazyFrame."""

    def __init__(self, frame: FrameT) -> None:
        self._frame: FrameT = frame

    @lists_options
    def fit(self, target: str | pl.Expr | Sequence[str], **options: Unpack[Options]) -> Model:
        """Train a model to predict `target` from the other columns.

        Nulls and NaN in features are missing values. The order of the rows does not matter. Every option is a
        keyword, and passing None is the same as leaving it out.

        Parameters
        ----------
        target
            A column's name, an expression, or a list of names for several targets. It may hold no null or NaN.
        {options}

        Returns
        -------
        Model

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"size": range(100), "is_large": [size >= 50 for size in range(100)]})
        >>> model = frame.boost.fit("is_large", n_estimators=20)
        >>> model.predict(pl.DataFrame({"size": [7, 93]})).to_list()
        [False, True]
        """
        from plboost.api.fit import fit

        return fit(self._frame, target, **options)

    def cv(
        self,
        target: str | pl.Expr | Sequence[str],
        *,
        folds: int | str = 5,
        keep: Keep | None = None,
        output: Output = "value",
        **options: Unpack[Options],
    ) -> CrossValidation:
        """Cross-validate: fit once per fold, and score and predict the rows that were held out of each fit.

        Folds are stratified, and keep the groups of `split_by` whole. With `split_time` each is a period, and
        trains on the rows that are more than `gap` before it.

        Parameters
        ----------
        target
            A column's name, an expression, or a list of names for several targets. It may hold no null or NaN.
        folds
            The number of folds, or the name of a column that gives each row's fold and is not a feature.
        keep
            Columns to put beside the predictions: names or a selector.
        output
            The kind of prediction, as in `Model.predict`.
        **options
            The options of `plboost.fit`, except `valid` and `checkpoint`.

        Returns
        -------
        CrossValidation
            The folds' `scores`, out-of-fold `predictions`, `models`, and `history` of held-out scores by round.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> result = frame.boost.cv("animal", folds=2, keep="legs", n_estimators=5, metric="error")
        >>> result.scores.rows()
        [(0, 'error', 0.0), (1, 'error', 0.0)]
        >>> result.predictions.drop("fold").head(2).rows()
        [(2, 'hen'), (4, 'cow')]
        """
        from plboost.api.cv import cv

        return cv(self._frame, target, folds=folds, keep=keep, output=output, **options)

    def dataset(self, target: str | pl.Expr | Sequence[str], **options: Unpack[Options]) -> Dataset:
        """Bin the frame once, for several fits.

        Parameters
        ----------
        target
            A column's name, an expression, or a list of names for several targets. It may hold no null or NaN.
        **options
            The options of `plboost.fit`. They are the defaults of the dataset's fits.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"x": range(100), "y": [x * x for x in range(100)]})
        >>> with frame.boost.dataset("y") as dataset:
        ...     [dataset.fit(n_estimators=n, max_depth=2).n_rounds for n in (5, 10)]
        [5, 10]
        """
        from plboost.api.dataset import Dataset

        return Dataset(self._frame, target, **options)

    def predict(
        self, model: Model, output: Output = "value", *, name: str = "prediction", strict: bool = False
    ) -> FrameT:
        """Add a model's prediction to the frame as one more column.

        Parameters
        ----------
        model
            What `fit` or `load` returned.
        output
            `"value"` (the prediction, or the class), `"proba"`, `"raw"` (the margin), `"leaf"`, `"shap"`,
            `"shap_interactions"` or `"interval"`. A model with several outputs gives a Struct.
        name
            The name of the new column.
        strict
            Raise for an unseen category, or for a missing value where training had none.

        Returns
        -------
        DataFrame or LazyFrame
            A lazy frame stays lazy.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> frame.head(2).boost.predict(model).rows()
        [(2, 'hen', 'hen'), (4, 'cow', 'cow')]
        """
        from plboost.api.model import with_prediction

        return cast(FrameT, with_prediction(self._frame, model, output, name, strict))

    def evaluate(
        self,
        model: Model,
        metric: Metric | Sequence[Metric] | None = None,
        by: str | pl.Expr | Sequence[str | pl.Expr] | None = None,
        threshold: float = 0.5,
        *,
        target: str | pl.Expr | Sequence[str] | None = None,
        weight: str | pl.Expr | None = None,
    ) -> pl.DataFrame:
        """Score a model on this frame, or on each group of its rows.

        A LazyFrame is streamed, unless a metric needs all rows at once, as `auc` does.

        Parameters
        ----------
        model
            What `fit` or `load` returned.
        metric
            A name such as `"f1"`, `"auc"`, `"r2"` or `"coverage"`, a function, or a list of those. By default,
            the metrics of the fit.
        by
            Names or expressions to group the rows by.
        threshold
            For a binary model, a row is predicted positive if its probability is above this.
        target
            The true values. It is needed only if the fit's target was an expression.
        weight
            How many times each row counts: a name or an expression. By default, once.

        Returns
        -------
        DataFrame
            The columns of `by`, sorted, and then each `metric` and its `value`.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> frame.boost.evaluate(model, ["error", "auc"]).rows()
        [('error', 0.0), ('auc', 1.0)]
        >>> frame.boost.evaluate(model, "accuracy", by="legs", threshold=0.99).rows()
        [(2, 'accuracy', 0.0), (4, 'accuracy', 1.0)]
        """
        from plboost.api.model import ensemble_of
        from plboost.explain.evaluation import evaluate

        ensemble = ensemble_of(model, "model")
        return evaluate(ensemble, model.predict, self._frame, metric, by, threshold, target, weight)

    def thresholds(
        self, model: Model, *, target: str | pl.Expr | None = None, weight: str | pl.Expr | None = None
    ) -> pl.DataFrame:
        """List what each decision threshold of a binary model would do on this frame.

        Parameters
        ----------
        model
            A model with objective `binary`.
        target
            The true values. It is needed only if the fit's target was an expression.
        weight
            How many times each row counts: a name or an expression. By default, once.

        Returns
        -------
        DataFrame
            By ascending `threshold`: `precision`, `recall`, `f1` and `false_positive_rate`, when a row is
            positive if its probability is above the threshold.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> frame.boost.thresholds(model).select(pl.col("threshold").round(2), "precision", "recall").rows()
        [(0.0, 0.5, 1.0), (0.5, 1.0, 1.0)]
        """
        from plboost.api.model import ensemble_of
        from plboost.explain.thresholds import thresholds

        return thresholds(ensemble_of(model, "model"), self._frame, target, weight)


def boost(frame: FrameT) -> BoostNamespace[FrameT]:
    """Get `frame.boost` in a form that type checkers can see.

    Parameters
    ----------
    frame
        A DataFrame or a LazyFrame.

    Returns
    -------
    BoostNamespace

    Examples
    --------
    >>> import plboost, polars as pl
    >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
    >>> plboost.boost(frame).fit("animal", n_estimators=3).n_rounds
    3
    """
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise DataError(
            f"`boost` takes a Polars frame, not a {type_name(frame)}\n\n"
            "Use `plboost.fit(data, target)`, which takes any table."
        )
    return BoostNamespace(frame)


def register() -> None:
    # Polars' own registration caches the namespace on the frame. That is a reference cycle, which would keep
    # a deleted frame in memory until the next collection.
    for kind in (pl.DataFrame, pl.LazyFrame):
        kind.boost = property(BoostNamespace, doc=BoostNamespace.__doc__)  # type: ignore[union-attr]
