"""`frame.boost`. It only delegates, and imports the rest on first use, which keeps `import plboost` light."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, TypeVar, Unpack, cast

import polars as pl

from plboost.errors import DataError
from plboost.ingest.type_names import type_name
from plboost.options import Metric, Options

if TYPE_CHECKING:
    from plboost.api.cv import CrossValidation, Keep
    from plboost.api.dataset import Dataset
    from plboost.api.folds import Gap
    from plboost.api.model import Model
    from plboost.api.predict import Output

FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)


class BoostNamespace(Generic[FrameT]):
    """Gradient boosting on a DataFrame or a LazyFrame."""

    def __init__(self, frame: FrameT) -> None:
        self._frame: FrameT = frame

    def fit(self, target: str | pl.Expr | Sequence[str], **options: Unpack[Options]) -> Model:
        """Train a model to predict `target` from the other columns. See `plboost.fit`."""
        from plboost.api.fit import fit

        return fit(self._frame, target, **options)

    def cv(
        self,
        target: str | pl.Expr | Sequence[str],
        *,
        folds: int = 5,
        gap: Gap | None = None,
        keep: Keep | None = None,
        output: Output = "value",
        **options: Unpack[Options],
    ) -> CrossValidation:
        """Scores per fold, and out-of-fold predictions. See `plboost.cv`."""
        from plboost.api.cv import cv

        return cv(self._frame, target, folds=folds, gap=gap, keep=keep, output=output, **options)

    def dataset(self, target: str | pl.Expr | Sequence[str], **options: Unpack[Options]) -> Dataset:
        """Bin the frame once, for several fits. The options are their defaults."""
        from plboost.api.dataset import Dataset

        return Dataset(self._frame, target, **options)

    def predict(
        self, model: Model, output: Output = "value", *, name: str = "prediction", strict: bool = False
    ) -> FrameT:
        """The frame with the model's prediction as one more column. A lazy frame stays lazy.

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
        *,
        target: str | pl.Expr | Sequence[str] | None = None,
        weight: str | pl.Expr | None = None,
    ) -> pl.DataFrame:
        """The model's metrics on this frame, as `metric` and `value`. By default, those of its fit.

        `target` is needed only if the fit's was an expression. Rows count once unless `weight` is given.

        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> frame.boost.evaluate(frame.boost.fit("animal", n_estimators=10), ["error", "auc"]).rows()
        [('error', 0.0), ('auc', 1.0)]
        """
        from plboost.api.model import evaluate

        return evaluate(self._frame, model, metric, target, weight)


def boost(frame: FrameT) -> BoostNamespace[FrameT]:
    """`frame.boost`, in a form that type checkers can see."""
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
