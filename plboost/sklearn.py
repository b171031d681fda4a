"""scikit-learn estimators. docs/scikit-learn.md describes them."""

import copy
import inspect
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets, is_multilabel
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        '`plboost.sklearn` needs scikit-learn 1.6 or later\n\nIn plboost\'s folder, run `pip install ".[sklearn]"`.'
    ) from error

from plboost.api.fit import fit
from plboost.api.model import ensemble_of
from plboost.errors import DataError, OptionError
from plboost.ingest.frames import as_frame, column, is_instance, read
from plboost.ingest.tables import from_array, from_pandas
from plboost.objectives.targets import FOR_CLASSES
from plboost.options import DECLARED, Options, check_options
from plboost.options.translation import Translation
from plboost.runtime.resources import default_threads

__all__ = ["BoostClassifier", "BoostRegressor"]

_RENAMED = {"seed": "random_state", "n_threads": "n_jobs"}


def _constructor(*left_out: str) -> Callable[..., None]:
    """An `__init__` with a keyword for each option. scikit-learn finds parameters in its signature."""
    names = [_RENAMED.get(name, name) for name in DECLARED if name not in left_out]

    def __init__(
        self: Any, *, random_state: Any = None, n_jobs: int | None = None, **given: Unpack[Options]
    ) -> None:
        if unknown := [name for name in given if name not in names]:
            own = {name: option for name, option in DECLARED.items() if name not in left_out}
            asked = {"random_state": random_state, "n_jobs": n_jobs}
            asked = {name: value for name, value in asked.items() if value is not None} | dict(given)
            advice = Translation(asked, own).advice(f"{type(self).__name__}(", _RENAMED)
            raise TypeError(f"{type(self).__name__} has no parameter `{'`, `'.join(unknown)}`\n\n{advice}")
        vars(self).update(dict.fromkeys(names), random_state=random_state, n_jobs=n_jobs, **given)

    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    itself = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    __init__.__signature__ = inspect.Signature([itself, *keywords])  # type: ignore[attr-defined]
    return __init__


class _Boost(BaseEstimator, ABC):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train `model_`.

        Parameters
        ----------
        X
            The features: a Polars or pandas frame, an Arrow table or an array.
        y
            The target of each row.
        sample_weight
            How many times each row counts.
        X_val, y_val, sample_weight_val
            The same for rows to validate on, in place of `valid`.

        Returns
        -------
        self

        Examples
        --------
        >>> from plboost.sklearn import BoostRegressor
        >>> X, y = [[size] for size in range(100)], [0.0] * 50 + [10.0] * 50
        >>> BoostRegressor(n_estimators=3).fit(X, y).model_.n_rounds
        3
        """
        self.__dict__.pop("model_", None)
        options = self._options()
        if X_val is not None and "valid" in options:
            raise OptionError("`X_val` and `valid` are both given\n\nLeave out one of them.")
        if X_val is None and not (y_val is None and sample_weight_val is None):
            raise OptionError(
                "`y_val` and `sample_weight_val` describe `X_val`, which is not given\n\nPass it too."
            )
        frame, target, weight = self._examples(self._frame(X, reset=True), y, sample_weight)
        if X_val is not None:
            options["valid"] = self._examples(self._frame(X_val), y_val, sample_weight_val)[0]
        if sample_weight is not None or sample_weight_val is not None:
            if "weight" in options:
                raise OptionError("`sample_weight` and `weight` are both given\n\nLeave out one of them.")
            options["weight"] = weight
            frame = frame if weight in frame else frame.with_columns(pl.lit(1.0).alias(weight))
        options["objective"] = self._objective(options, frame, target)
        self.model_ = fit(frame, target, **options)
        return self

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the total gain. A Struct or an Array has that of all its parts."""
        check_is_fitted(self)
        gains, position = np.zeros(self.n_features_in_), {name: at for at, name in enumerate(self._columns())}
        sources = {feature.name: feature.source for feature in ensemble_of(self.model_, "model_").features}
        for name, gain in self.model_.importance().select("feature", "gain").rows():
            gains[position[sources[name]]] += gain
        return gains / (gains.sum() or 1.0)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _get_params_html(self, *arguments: Any, **keywords: Any) -> Any:
        """For notebooks, scikit-learn compares each parameter with its default, which an expression refuses."""
        shown: Any = copy.copy(self)
        vars(shown).update({name: str(each) for name, each in vars(self).items() if isinstance(each, pl.Expr)})
        return BaseEstimator._get_params_html(shown, *arguments, **keywords)

    def _options(self) -> dict[str, Any]:
        given = {name: getattr(self, name, None) for name in DECLARED}
        seed, n_jobs = self.random_state, self.n_jobs
        if seed is not None and not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        if seed is not None and seed < 0:
            raise OptionError(f"`random_state` must be at least 0, not {seed!r}")
        if n_jobs is not None and not (isinstance(n_jobs, numbers.Integral) and n_jobs):
            raise OptionError(f"`n_jobs` must be an integer other than 0, not {n_jobs!r}\n\n-1 is every core.")
        if n_jobs is not None and n_jobs < 0:
            n_jobs = max(1, default_threads() + 1 + int(n_jobs))
        return dict(check_options(given | {"seed": seed, "n_threads": n_jobs}))

    def _columns(self) -> list[str]:
        names = getattr(self, "feature_names_in_", None)
        return [f"x{at}" for at in range(self.n_features_in_)] if names is None else list(map(str, names))

    def _frame(self, X: Any, reset: bool = False) -> pl.DataFrame:
        """A Polars frame is used as it is. As everywhere in scikit-learn, columns match by position."""
        is_pandas = is_instance(X, "pandas", "DataFrame")
        if not is_pandas and not (isinstance(X, pl.LazyFrame) or hasattr(X, "schema")):
            array = validate_data(self, X, reset=reset, ensure_all_finite=False)
            return from_array(array, self._columns())
        if not is_pandas and not isinstance(X := as_frame(X, "X"), pl.DataFrame):
            raise DataError(
                "`X` is lazy, so its rows have no fixed order to match `y` or a prediction\n\n"
                "Collect it first, or use `frame.boost.fit`."
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        if is_pandas:
            return from_pandas(X, self._columns())
        return X if X.columns == self._columns() else X.rename(dict(zip(X.columns, self._columns(), strict=True)))

    def _examples(self, frame: pl.DataFrame, y: Any, weights: Any) -> tuple[pl.DataFrame, str | list[str], str]:
        """The frame with its targets and weights, and their names."""

        def unused(name: str) -> str:
            return unused(f"_{name}") if name in frame else name

        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        targets = self._targets(y)
        names = [unused(f"y{at}") for at in range(len(targets))] if len(targets) > 1 else [unused("y")]
        added, weight = dict(zip(names, targets, strict=True)), unused("sample_weight")
        if weights is not None:
            weights = np.full(len(frame), weights) if isinstance(weights, numbers.Real) else weights
            weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            if weights.ndim != 1 or not weights.any():
                raise DataError("`sample_weight` must have one number per row, and a weight that is not zero")
            added[weight] = pl.Series(weights)
        check_consistent_length(frame, *added.values())
        frame = frame.hstack([values.alias(name) for name, values in added.items()])
        return frame, names if len(names) > 1 else names[0], weight

    def _predict(self, X: Any, output: Any) -> np.ndarray:
        check_is_fitted(self)
        predicted = self.model_.predict(self._frame(X), output)
        return (predicted.struct.unnest() if predicted.dtype == pl.Struct else predicted).to_numpy(writable=True)

    @abstractmethod
    def _targets(self, y: Any) -> list[pl.Series]:
        """`y`, checked, as a Series per target."""

    @abstractmethod
    def _objective(self, options: dict[str, Any], frame: pl.DataFrame, target: Any) -> Any:
        """The objective to fit with, which must suit this kind of estimator."""


class BoostRegressor(RegressorMixin, _Boost):
    """Gradient-boosted trees for one numeric target or several. After `fit`, `model_` is the plboost model.

    Parameters
    ----------
    random_state
        The `seed`, or a NumPy `RandomState` to draw it from.
    n_jobs
        The number of threads. -1 is every core.
    **options
        The other options of `plboost.fit`, each a parameter of its own. None leaves one out.

    Examples
    --------
    >>> from plboost.sklearn import BoostRegressor
    >>> X, y = [[size] for size in range(100)], [0.0] * 50 + [10.0] * 50
    >>> BoostRegressor(n_estimators=100).fit(X, y).predict([[7], [93]]).round().tolist()
    [0.0, 10.0]
    """

    __init__ = _constructor("positive", "class_weight")

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row.

        Parameters
        ----------
        X
            The features, in the same order as in `fit`.

        Returns
        -------
        ndarray
            A value for each row, or a column of them for each target or quantile.

        Examples
        --------
        >>> from plboost.sklearn import BoostRegressor
        >>> X, y = [[size] for size in range(100)], [0.0] * 50 + [10.0] * 50
        >>> BoostRegressor(n_estimators=100).fit(X, y).predict([[7], [93]]).round().tolist()
        [0.0, 10.0]
        """
        return self._predict(X, "value")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any) -> list[pl.Series]:
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return [pl.Series(np.ascontiguousarray(own)) for own in values.reshape(len(values), -1).T]

    def _objective(self, options: dict[str, Any], frame: pl.DataFrame, target: Any) -> Any:
        if (asked := options.get("objective", "auto")) in FOR_CLASSES:
            raise OptionError(f"objective {asked!r} is for classes\n\nUse `BoostClassifier`.")
        return asked


class BoostClassifier(ClassifierMixin, _Boost):
    """Gradient-boosted trees for classes, or for several labels per row. After `fit`, `model_` is the model.

    Parameters
    ----------
    random_state
        The `seed`, or a NumPy `RandomState` to draw it from.
    n_jobs
        The number of threads. -1 is every core.
    **options
        The other options of `plboost.fit`, each a parameter of its own. None leaves one out.

    Examples
    --------
    >>> from plboost.sklearn import BoostClassifier
    >>> classifier = BoostClassifier(n_estimators=10).fit([[2], [4]] * 20, ["hen", "cow"] * 20)
    >>> classifier.predict([[2], [4]]).tolist()
    ['hen', 'cow']
    """

    __init__ = _constructor(
        "positive",
        "group",
        "event",
        "quantiles",
        "huber_slope",
        "tweedie_variance_power",
        "aft_distribution",
        "aft_scale",
    )

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels of the rows that were trained on. With several labels per row, their numbers."""
        check_is_fitted(self)
        return (
            np.arange(len(self.model_.target or ()))
            if self._is_multilabel()
            else np.sort(np.array(self.model_.classes))
        )

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's class.

        Parameters
        ----------
        X
            The features, in the same order as in `fit`.

        Returns
        -------
        ndarray
            The likeliest class of each row. With several labels per row, a column for each, like `y`.

        Examples
        --------
        >>> from plboost.sklearn import BoostClassifier
        >>> classifier = BoostClassifier(n_estimators=10).fit([[2], [4]] * 20, ["hen", "cow"] * 20)
        >>> classifier.predict([[2], [4]]).tolist()
        ['hen', 'cow']
        """
        scores = self.decision_function(X)
        if count := np.count_nonzero(np.isnan(scores)):
            raise DataError(f"{count} rows have a missing offset or exposure, and so no class\n\nFill them in.")
        if self._is_multilabel():
            return self._predict(X, "value")
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict each row's probabilities.

        Parameters
        ----------
        X
            The features, in the same order as in `fit`.

        Returns
        -------
        ndarray
            A column for each of `classes_`.

        Examples
        --------
        >>> from plboost.sklearn import BoostClassifier
        >>> classifier = BoostClassifier(n_estimators=10).fit([[2], [4]] * 20, ["hen", "cow"] * 20)
        >>> classifier.predict_proba([[2]]).round(1).tolist()
        [[0.2, 0.8]]
        """
        proba = self._predict(X, "proba")
        if self._is_multilabel():
            return proba
        return (np.column_stack([1 - proba, proba]) if proba.ndim == 1 else proba)[:, self._order()]

    def decision_function(self, X: Any) -> np.ndarray:
        """Predict each row's raw scores.

        Parameters
        ----------
        X
            The features, in the same order as in `fit`.

        Returns
        -------
        ndarray
            The log-odds of `classes_[1]` if there are two classes, and otherwise a column for each class.

        Examples
        --------
        >>> from plboost.sklearn import BoostClassifier
        >>> classifier = BoostClassifier(n_estimators=10).fit([[2], [4]] * 20, ["hen", "cow"] * 20)
        >>> (classifier.decision_function([[2], [4]]) > 0).tolist()
        [True, False]
        """
        raw, order = self._predict(X, "raw"), self._order()
        if raw.ndim == 1 or self._is_multilabel():
            return raw if order[1] else -raw
        return raw[:, order] if len(order) > 2 else raw[:, order[1]] - raw[:, order[0]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _is_multilabel(self) -> bool:
        return isinstance(self.model_.target, list)

    def _order(self) -> np.ndarray:
        """An `init_model` can bring classes that are not sorted."""
        return np.argsort(np.array(self.model_.classes))

    def _targets(self, y: Any) -> list[pl.Series]:
        if is_multilabel(y := check_array(y, ensure_2d=False, dtype=None, input_name="y")):
            return [pl.Series(np.ascontiguousarray(own)) for own in y.T]
        labels = column_or_1d(y, warn=True)
        if labels.dtype == object and (count := sum(label is None for label in labels)):
            raise DataError(f"`y` has {count} null values\n\nDrop those rows, or fill them in.")
        check_classification_targets(labels)
        if labels.dtype.kind not in "biufUO":
            raise DataError(f"`y` has dtype {labels.dtype}\n\nClasses must be strings, Booleans or whole numbers.")
        return [pl.Series(labels.tolist() if labels.dtype == object else np.ascontiguousarray(labels))]

    def _objective(self, options: dict[str, Any], frame: pl.DataFrame, target: Any) -> Any:
        if (asked := options.get("objective", "auto")) not in ("auto", *FOR_CLASSES):
            raise OptionError(f"objective {asked!r} is not for classes\n\nLeave it out, or use `BoostRegressor`.")
        if asked != "auto" or "init_model" in options:
            return asked
        if isinstance(target, list):
            return "binary"
        # Left to itself, `fit` would take numeric classes for regression. Rows of no weight do not count.
        if (weight := options.get("weight")) is not None:
            weights = read(frame, [], [("weight", column(weight) if isinstance(weight, str) else weight)])[1][0]
            frame = frame[[target]].filter(weights.cast(pl.Float64, strict=False) != 0)
        if (n_classes := frame[target].n_unique()) == 1:
            raise DataError(f"`y` has one class, {frame[target][0]!r}\n\nAt least two are needed.")
        return "multiclass" if n_classes > 2 else "binary"
