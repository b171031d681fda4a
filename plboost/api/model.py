"""The trained model, and loading one."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import polars as pl

from plboost.api.examples import read_examples
from plboost.api.frames import Frame, as_frame, column, read, require_columns
from plboost.api.outputs import NAME, Output, Predictor
from plboost.api.series import class_labels
from plboost.errors import DataError, ModelFileError, OptionError, listing
from plboost.model import file
from plboost.model.container import write_atomically
from plboost.model.ensemble import Ensemble
from plboost.options import check_options

_HISTORY = pl.Schema({"round": pl.Int64(), "set": pl.String(), "metric": pl.String(), "value": pl.Float64()})


class Model:
    """Boosted trees and the schema that they were trained on. `fit` and `load` make one; it never changes."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        self._sources = list(dict.fromkeys(feature.source for feature in ensemble.features))

    @property
    def features(self) -> list[str]:
        """The features' names in the frame's order. A Struct gives `"s.field"`, and an Array `"a[0]"`."""
        return list(self._ensemble.feature_names)

    @property
    def classes(self) -> list[Any] | None:
        """The target's labels, or None for regression."""
        return copy.copy(self._ensemble.target.classes)

    @property
    def n_rounds(self) -> int:
        return self._ensemble.options["n_estimators"]

    @property
    def options(self) -> dict[str, Any]:
        """Every learning option as it was resolved, ready to pass to `fit` again."""
        return copy.deepcopy(self._ensemble.options)

    @property
    def history(self) -> pl.DataFrame:
        """The metrics of each round that ran: `round` (from 1), `set`, `metric` and `value`."""
        return pl.DataFrame([tuple(record) for record in self._ensemble.history], _HISTORY, orient="row")

    def expr(self, output: Output = "value", *, strict: bool = False) -> pl.Expr:
        """The prediction as an element-wise expression named "prediction".

        Unseen labels go with the missing values; `strict=True` raises instead.

        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"fruit": ["fig", "lime"] * 20, "is_sweet": [True, False] * 20})
        >>> model = frame.boost.fit("is_sweet", n_estimators=50)
        >>> frame.lazy().filter(model.expr("proba") > 0.5).unique().collect().rows()
        [('fig', True)]
        """
        predictor = _Call(self, output, strict)
        sources = [column(name) for name in self._sources]
        return pl.map_batches(sources, predictor, predictor.dtype, is_elementwise=True).alias(NAME)

    def predict(self, data: Any, output: Output = "value", *, strict: bool = False) -> pl.Series:
        """The prediction for each row of a DataFrame or an Arrow table, in order."""
        predictor, frame = Predictor(self._ensemble, output, strict), as_frame(data)
        if isinstance(data, pl.LazyFrame):
            raise DataError(
                "a LazyFrame's rows have no fixed order, so a Series could not be matched to them\n\n"
                "Use `frame.boost.predict(model)`, which adds the prediction as a column."
            )
        self._require_sources(frame)
        return predictor(read(frame, self._sources, {})[0])

    def to_bytes(self) -> bytes:
        """The model file's contents. The same rows and options always give the same bytes."""
        return file.to_bytes(self._ensemble)

    def save(self, path_or_file: str | os.PathLike[str] | IO[bytes]) -> None:
        """Write the model file. A path is replaced atomically."""
        if isinstance(path_or_file, str | os.PathLike):
            write_atomically(path_or_file, self.to_bytes())
        else:
            path_or_file.write(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return load, (self.to_bytes(),)

    def __repr__(self) -> str:
        objective, classes = self._ensemble.objective.name, self.classes
        parts = [f"objective={objective!r}"]
        if classes:
            parts.append(f"positive={classes[1]!r}" if objective == "binary" else f"classes=[{listing(classes)}]")
        return f"Model({', '.join(parts)}, n_rounds={self.n_rounds}, features=[{listing(self.features)}])"

    def _require_sources(self, frame: Frame) -> None:
        names = frame.columns if isinstance(frame, pl.DataFrame) else frame.collect_schema().names()
        require_columns(self._sources, dict.fromkeys(names), "the model")


# Pickles name this path, so it must be one that stays.
Model.__module__ = "plboost"


class _Call(Predictor):
    """A predictor that pickles as the model's file, so that a query holding it can be serialised."""

    def __init__(self, model: Model, output: Output, strict: bool) -> None:
        super().__init__(model._ensemble, output, strict)
        self._arguments = model, output, strict

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, self._arguments


def load(path_or_file_or_bytes: str | os.PathLike[str] | IO[bytes] | bytes) -> Model:
    """Read a model that `Model.save` or `Model.to_bytes` wrote. No code in it is run."""
    source = path_or_file_or_bytes
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser().read_bytes()
    data = source.read() if hasattr(source, "read") else source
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
    _require_model(model)
    if name in model._sources:
        raise OptionError(f"`name` is {name!r}, a column that the model reads\n\nChoose another name.")
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(model.predict(frame, output, strict=strict).alias(name))
    model._require_sources(frame)
    return frame.with_columns(model.expr(output, strict=strict).alias(name))


def evaluate(
    frame: Frame,
    model: Model,
    metric: str | Sequence[str] | None,
    target: str | pl.Expr | None,
    weight: str | pl.Expr | None,
) -> pl.DataFrame:
    _require_model(model)
    check_options({"metric": metric})
    if target is None and (target := model._ensemble.target.name) is None:
        raise OptionError("the model's target was an expression\n\nPass it again, as `target=`.")
    examples, _ = read_examples(frame, model._sources, {"target": target, "weight": weight})
    values = model._ensemble.evaluate(examples, metric)
    return pl.DataFrame({"metric": list(values), "value": list(values.values())})


def _require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise OptionError(
            f"`model` is a {type(model).__name__}, not a plboost model\n\nUse what `fit` or `load` returns."
        )
