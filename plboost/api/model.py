"""The trained model, and loading one."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow as pa

from plboost.api import summary
from plboost.api.lazy import check_schema
from plboost.api.predict import Output, Predictor
from plboost.api.predict_row import RowPredictor
from plboost.api.shutdown import awaited_at_exit
from plboost.api.transform import transform
from plboost.errors import DataError, ModelFileError, OptionError
from plboost.explain import inspection
from plboost.explain.dependence import Scale, partial_dependence
from plboost.explain.drift import drift
from plboost.explain.permutation import permutation_importance
from plboost.explain.plots import Plots
from plboost.explain.schema import model_schema
from plboost.ingest.dtypes import class_labels
from plboost.ingest.frames import Frame, column, require_columns
from plboost.ingest.matching import NAME
from plboost.ingest.roles import Role, Target
from plboost.ingest.sources import as_source
from plboost.model import file
from plboost.model.ensemble import Ensemble
from plboost.options import Metric
from plboost.runtime.files import write_atomically
from plboost.storage.arrays import Storage

_HISTORY = pl.Schema({"round": pl.Int64(), "set": pl.String(), "metric": pl.String(), "value": pl.Float64()})


class Model:
    """Boosted trees and the schema that they were trained on. `fit` and `load` make one; it never changes.

    Examples
    --------
    >>> import plboost, polars as pl
    >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
    >>> model = frame.boost.fit("animal", n_estimators=10)
    >>> model.features, model.classes, model.n_rounds
    (['legs'], ['cow', 'hen'], 10)
    """

    def __init__(self, ensemble: Ensemble, /) -> None:
        self._ensemble = ensemble
        self._predictors: dict[tuple[str, bool], Predictor] = {}
        self._row_predictors: dict[tuple[str, bool], RowPredictor] = {}

    @property
    def features(self) -> list[str]:
        """The features' names in the frame's order. A Struct gives `"s.field"`, and an Array `"a[0]"`."""
        return list(self._ensemble.feature_names)

    @property
    def schema(self) -> pl.Schema:
        """The columns that prediction reads, each with a dtype that holds its values.

        Columns match by value, so the model keeps no widths: most numbers are Float64, and labels are String.
        """
        return model_schema(self._ensemble)

    @property
    def target(self) -> str | list[str] | None:
        """The target's name, the names of several, or None if it was an expression or the model is imported."""
        return _copied(self._ensemble.target.name)

    @property
    def classes(self) -> list[Any] | None:
        """The target's labels, or None for regression."""
        target = self._ensemble.target
        return class_labels(target.classes, target.dtype).to_list() if target.classes else None

    @property
    def n_rounds(self) -> int:
        """The number of boosting rounds. Each has a tree per output."""
        return self._ensemble.n_rounds

    @property
    def options(self) -> dict[str, Any]:
        """Every learning option as it was resolved, ready to pass to `fit` again."""
        return {name: _copied(value) for name, value in self._ensemble.options.items()}

    @property
    def history(self) -> pl.DataFrame:
        """The metrics of each round that ran: `round` (from 1), `set`, `metric` and `value`."""
        return pl.DataFrame([tuple(record) for record in self._ensemble.history], _HISTORY, orient="row")

    def expr(self, output: Output = "value", *, strict: bool = False) -> pl.Expr:
        """Get the prediction as an expression, for use in any query.

        Parameters
        ----------
        output
            `"value"` (the prediction, or the class), `"proba"`, `"raw"` (the margin), `"leaf"`, `"shap"`,
            `"shap_interactions"` or `"interval"`. A model with several outputs gives a Struct.
        strict
            Raise for an unseen category, or for a missing value where training had none.

        Returns
        -------
        Expr
            It is element-wise, and is named "prediction".

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> frame.lazy().filter(model.expr("proba") > 0.5).unique().collect().rows()
        [(2, 'hen')]
        """
        predictor, call = self._predictor(output, strict), _Call(self, output, strict)
        sources = [column(name) for name in predictor.sources]
        return pl.map_batches(sources, call, predictor.dtype, is_elementwise=True).alias(NAME)

    def predict(self, data: Any, output: Output = "value", *, strict: bool = False) -> pl.Series:
        """Predict each row of a table.

        Parameters
        ----------
        data
            A DataFrame or an Arrow source. Columns match by name. For a LazyFrame, use `boost.predict`.
        output
            `"value"` (the prediction, or the class), `"proba"`, `"raw"` (the margin), `"leaf"`, `"shap"`,
            `"shap_interactions"` or `"interval"`. A model with several outputs gives a Struct.
        strict
            Raise for an unseen category, or for a missing value where training had none.

        Returns
        -------
        Series
            A prediction for each row, in order.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> model.predict(pl.DataFrame({"legs": [4, 2]})).to_list()
        ['cow', 'hen']
        """
        predictor = self._predictor(output, strict)
        if isinstance(data, pl.LazyFrame):
            raise DataError(
                "a LazyFrame's rows have no fixed order, so a Series could not be matched to them\n\n"
                "Use `frame.boost.predict(model)`, which adds the prediction as a column."
            )
        if isinstance(data, pl.DataFrame):
            return predictor.of_frame(data)
        source = as_source(data)
        require_columns(predictor.sources, source.schema, "the model")
        found = source.read(predictor.sources, Storage())
        return predictor([found[name] for name in predictor.sources])

    def predict_row(self, row: Mapping[str, Any], output: Output = "value", *, strict: bool = False) -> Any:
        """Predict one row of Python values, in microseconds.

        Parameters
        ----------
        row
            Each column's value, by name. None is missing. A Struct is a dict, and an Array or tags are a list.
        output
            `"value"` (the prediction, or the class), `"proba"`, `"raw"` (the margin), `"leaf"`, `"shap"`,
            `"shap_interactions"` or `"interval"`. A model with several outputs gives a dict.
        strict
            Raise for an unseen category, or for a missing value where training had none.

        Returns
        -------
        Any
            What `predict(frame)[0]` gives for a frame of that row, to the bit.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> model.predict_row({"legs": 4})
        'cow'
        """
        key = str(output), bool(strict)
        if key not in self._row_predictors:
            self._row_predictors[key] = RowPredictor(self._predictor(output, strict))
        return self._row_predictors[key].predict(row)

    def transform(
        self, stream: Any, output: Output = "value", *, name: str = NAME, strict: bool = False
    ) -> pa.RecordBatchReader:
        """Add the prediction to an Arrow stream as one more column.

        Parameters
        ----------
        stream
            A pyarrow Dataset or anything with `__arrow_c_stream__`.
        output
            `"value"` (the prediction, or the class), `"proba"`, `"raw"` (the margin), `"leaf"`, `"shap"`,
            `"shap_interactions"` or `"interval"`. A model with several outputs gives a Struct.
        name
            The name of the new column.
        strict
            Raise for an unseen category, or for a missing value where training had none.

        Returns
        -------
        RecordBatchReader
            A batch is read and scored when it is asked for.

        Examples
        --------
        >>> import plboost, polars as pl, pyarrow as pa
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> model.transform(pa.table({"legs": [4, 2]})).read_all().to_pydict()
        {'legs': [4, 2], 'prediction': ['cow', 'hen']}
        """
        _check_name(name, self._ensemble)
        return transform(stream, self._predictor(output, strict), name, self._ensemble.target.classes)

    def importance(self) -> pl.DataFrame:
        """Rank the features by the gain of their splits.

        Returns
        -------
        DataFrame
            Each `feature`, with the total `gain`, the number of `splits` and their total `cover`.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> model.importance().select("feature", "splits").rows()
        [('legs', 10)]
        """
        return inspection.importance(self._ensemble)

    def permutation_importance(
        self,
        data: Any,
        metric: Metric | None = None,
        *,
        repeats: int = 5,
        target: Target | None = None,
        weight: Role | None = None,
    ) -> pl.DataFrame:
        """Rank the features by how much worse a metric gets when each is shuffled among the rows.

        Parameters
        ----------
        data
            Rows with their target, preferably ones that the model was not trained on.
        metric
            A name or a function. By default, the last metric of the fit.
        repeats
            How many times each feature is shuffled.
        target
            The true values. It is needed only if the fit's target was an expression.
        weight
            How many times each row counts: a name or an expression. By default, once.

        Returns
        -------
        DataFrame
            Each `feature`, with the `mean` and `std` of the metric's worsening, largest first.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> model.permutation_importance(frame, "accuracy").select("feature", pl.col("mean") > 0.3).rows()
        [('legs', True)]
        """
        return permutation_importance(self._ensemble, data, metric, repeats, target, weight)

    def trees(self) -> pl.DataFrame:
        """List the nodes of all trees.

        Returns
        -------
        DataFrame
            A row per node. Values up to the `threshold`, or among the `labels`, go `left`. `threshold_text` is
            exact and in the column's own units, and `node` is what `output="leaf"` gives.

        Examples
        --------
        >>> import datetime, plboost, polars as pl
        >>> days = [datetime.date(2024, 5, 1), datetime.date(2024, 5, 3)]
        >>> model = pl.DataFrame({"day": days * 20, "y": [1.0, 5.0] * 20}).boost.fit("y", n_estimators=1)
        >>> model.trees().select("node", "parent", "feature", "threshold_text").rows()
        [(0, None, 'day', '2024-05-02'), (1, 0, None, None), (2, 0, None, None)]
        """
        return inspection.trees(self._ensemble)

    def partial_dependence(
        self, data: Any, feature: str | Sequence[str], *, grid: Any = 50, scale: Scale = "response"
    ) -> pl.DataFrame:
        """Compute the mean prediction if every row had the same value of a feature, for several values.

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

        Returns
        -------
        DataFrame
            The feature's values, or each pair of the two features' values, and their `prediction`.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> model.partial_dependence(frame, "legs").with_columns(pl.col("prediction").round(1)).rows()
        [(2, 0.8), (4, 0.2)]
        """
        return partial_dependence(self._ensemble, data, feature, grid, scale)

    def drift(self, data: Any) -> pl.DataFrame:
        """Compare each feature's distribution in new rows with that in the training rows.

        Parameters
        ----------
        data
            Any table that `fit` takes. It needs no target, and a query is streamed.

        Returns
        -------
        DataFrame
            Each `feature`, largest `psi` (population stability index) first, with the shares of its values that
            are `missing`, were `missing_at_fit`, and are `unseen` categories.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> model.drift(pl.DataFrame({"legs": [2, None]})).select("feature", pl.col("psi") > 0.25, "missing").rows()
        [('legs', True, 0.5)]
        """
        return drift(self._ensemble, data)

    @property
    def plot(self) -> Plots:
        """Altair charts: `learning_curve`, `performance`, `importance`, `shap` and more."""
        return Plots(self._ensemble, self.predict)

    def to_bytes(self) -> bytes:
        """Get the contents of the model file.

        Returns
        -------
        bytes
            The same rows and options always give the same bytes.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> plboost.load(model.to_bytes()).n_rounds
        10
        """
        return file.to_bytes(self._ensemble)

    def save(self, path_or_file: str | os.PathLike[str] | IO[bytes]) -> None:
        """Write the model file, which `plboost.load` reads.

        Parameters
        ----------
        path_or_file
            A path, which is replaced atomically, or a file opened with 'wb'.

        Examples
        --------
        >>> import plboost, polars as pl, io
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> model.save(file := io.BytesIO())
        >>> plboost.load(file.getvalue()).n_rounds
        10
        """
        if isinstance(path_or_file, str | os.PathLike):
            write_atomically(path_or_file, self.to_bytes())
        elif hasattr(path_or_file, "write") and not isinstance(path_or_file, io.TextIOBase):
            path_or_file.write(self.to_bytes())
        else:
            raise OptionError(
                f"cannot save to a {type(path_or_file).__name__}\n\nPass a path, or a file opened with 'wb'."
            )

    def to_xgboost(self, path: str | os.PathLike[str]) -> list[pl.Expr]:
        """Write the model for XGBoost.

        Parameters
        ----------
        path
            The file to write.

        Returns
        -------
        list of Expr
            They make the exported model's input columns from a frame's.

        Examples
        --------
        >>> import plboost, polars as pl, tempfile
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     frame.select(model.to_xgboost(f"{folder}/model.json")).columns
        ['legs']
        """
        from plboost.interop import to_xgboost

        return to_xgboost(self._ensemble, path)

    def to_onnx(self, path: str | os.PathLike[str]) -> list[pl.Expr]:
        """Write the model as ONNX.

        Parameters
        ----------
        path
            The file to write.

        Returns
        -------
        list of Expr
            They make the exported model's input columns from a frame's.

        Examples
        --------
        >>> import plboost, polars as pl, tempfile
        >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
        >>> model = frame.boost.fit("animal", n_estimators=10)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     frame.select(model.to_onnx(f"{folder}/model.onnx")).columns
        ['legs']
        """
        from plboost.interop import to_onnx

        return to_onnx(self._ensemble, path)

    def _predictor(self, output: Output, strict: bool) -> Predictor:
        """They are kept, since making one takes longer than scoring a row."""
        key = str(output), bool(strict)
        if key not in self._predictors:
            self._predictors[key] = Predictor(self._ensemble, output, strict)
        return self._predictors[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(),)

    def __repr__(self) -> str:
        return summary.as_text(self._ensemble, self.classes)

    def _repr_html_(self) -> str:
        return summary.as_html(self._ensemble, self.classes)


# Pickles name this path, so it must be one that stays.
Model.__module__ = "plboost"


class _Call:
    """A predictor that pickles as the model's file, so that a query holding it can be serialised."""

    def __init__(self, model: Model, output: Output, strict: bool) -> None:
        self._predictor, self._arguments = model._predictor(output, strict), (model, output, strict)

    @awaited_at_exit
    def __call__(self, series: Sequence[pl.Series]) -> pl.Series:
        return self._predictor(series)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, self._arguments


def load(path_or_file_or_bytes: str | os.PathLike[str] | IO[bytes] | bytes) -> Model:
    """Read a model that `Model.save` or `Model.to_bytes` wrote. No code in it is run.

    Parameters
    ----------
    path_or_file_or_bytes
        A path, a file opened with 'rb', or the file's contents.

    Returns
    -------
    Model

    Examples
    --------
    >>> import plboost, polars as pl, io
    >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
    >>> model = frame.boost.fit("animal", n_estimators=10)
    >>> model.save(file := io.BytesIO())
    >>> plboost.load(file.getvalue()).n_rounds
    10
    """
    source = path_or_file_or_bytes
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser().read_bytes()
    data = source.read() if hasattr(source, "read") and not isinstance(source, io.TextIOBase) else source
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ModelFileError(
            f"cannot load a model from a {type(source).__name__}\n\nPass a path, bytes, or a file opened with 'rb'."
        )
    ensemble = file.from_bytes(bytes(data))
    if ensemble.target.classes:
        try:
            class_labels(ensemble.target.classes, ensemble.target.dtype)
        except (pl.exceptions.PolarsError, ValueError, TypeError, KeyError, OverflowError) as error:
            raise ModelFileError(f"the model's classes do not fit their dtype: {error}") from error
    return Model(ensemble)


load.__module__ = "plboost"


def with_prediction(frame: Frame, model: Model, output: Output, name: str, strict: bool) -> Frame:
    _check_name(name, ensemble_of(model, "model"))
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(model.predict(frame, output, strict=strict).alias(name))
    check_schema(frame, model._predictor(output, strict))
    return frame.with_columns(model.expr(output, strict=strict).alias(name))


def _check_name(name: str, ensemble: Ensemble) -> None:
    if not isinstance(name, str):
        raise OptionError(f"`name` must be text, not {name!r}")
    if name in ensemble.sources or name in ensemble.target.offsets.values():
        raise OptionError(f"`name` is {name!r}, a column that the model reads\n\nChoose another name.")


def ensemble_of(model: object, argument: str) -> Ensemble:
    if not isinstance(model, Model):
        raise OptionError(
            f"`{argument}` is a {type(model).__name__}, not a plboost model\n\nUse what `fit` or `load` returns."
        )
    return model._ensemble


def _copied(value: Any) -> Any:
    """Lists and dicts are copied all the way down. A user's function is not."""
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    return [_copied(each) for each in value] if isinstance(value, list) else value
