"""Training: `fit`, and the `Dataset` that bins once for many fits."""

import os
from typing import Any, Self, Unpack

import polars as pl

from plboost.api.examples import Target
from plboost.api.frames import Frame, as_frame
from plboost.api.model import Model, ensemble_of, load
from plboost.api.roles import prepare
from plboost.errors import DataError
from plboost.model.ensemble import Ensemble
from plboost.options import DECLARED, Options, check_options, with_defaults
from plboost.training import fit as training
from plboost.training.prepared import Prepared
from plboost.training.problem import inherit


def fit(data: Any, target: Target, **options: Unpack[Options]) -> Model:
    """Train a model to predict `target` from the other columns.

    `data` is a DataFrame, a LazyFrame, a pyarrow Dataset or anything with `__arrow_c_stream__`. Nulls and
    NaN in features are missing values; in the target they are an error. The order of the rows does not matter.

    >>> import plboost, polars as pl
    >>> frame = pl.DataFrame({"size": range(100), "is_large": [size >= 50 for size in range(100)]})
    >>> model = plboost.fit(frame, "is_large", n_estimators=20)
    >>> model.predict(pl.DataFrame({"size": [7, 93]})).to_list()
    [False, True]
    """
    checked, init = _continuing(check_options(options))
    return Model(training.fit(prepare(as_frame(data), target, with_defaults(checked), init), checked))


class Dataset:
    """A frame's gradient index, built once for any number of fits. `frame.boost.dataset` makes one.

    >>> import plboost, polars as pl
    >>> frame = pl.DataFrame({"x": range(100), "y": [x * x for x in range(100)]})
    >>> with frame.boost.dataset("y") as dataset:
    ...     [dataset.fit(n_estimators=n, max_depth=2).n_rounds for n in (5, 10)]
    [5, 10]
    """

    def __init__(self, data: Any, target: Target, **options: Unpack[Options]) -> None:
        self._options, self._target = check_options(options), target
        self._frame: Frame | None = as_frame(data)
        if not isinstance(valid := self._options.get("valid", 0.0), float | str | pl.Expr):
            self._options["valid"] = as_frame(valid, "valid")  # a stream can be read only once
        self._built: tuple[Options, Prepared] | None = None
        self._prepared_for(*_continuing(self._options))

    def fit(self, **options: Unpack[Options]) -> Model:
        """Train with the dataset's options, overridden by these.

        The index is rebuilt only if an option that shapes it has changed: one that names columns, `max_bin`,
        `valid`, `class_weight`, `init_model`, or the `seed` or `objective` that picks a `valid` fraction.
        """
        merged, init = _continuing(check_options({**self._options, **options}))
        return Model(training.fit(self._prepared_for(merged, init), merged))

    def close(self) -> None:
        """Free the index, and let go of the frame."""
        self._frame = self._built = None
        self._options = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._built is None:
            return "Dataset(closed)"
        index = self._built[1].indexes[0]
        return f"Dataset(rows={index.n_rows}, features={len(index.cuts)}, bins={index.offsets[-1]})"

    def _prepared_for(self, given: Options, init: Ensemble | None) -> Prepared:
        frame, built, options = self._frame, self._built, with_defaults(given)
        if frame is None:
            raise DataError("the dataset is closed\n\nMake a new one with `frame.boost.dataset`.")
        if built is None or built[1].init is not init or not _shape_alike(built[0], options):
            built = options, prepare(frame, self._target, options, init)
            built[1].indexes  # noqa: B018  (built now, so that fits from several threads share it)
            self._built = built
        return built[1]


def _continuing(options: Options) -> tuple[Options, Ensemble | None]:
    """The model to train on from, if any, and the options with what they inherit from it."""
    if (model := options.get("init_model")) is None:
        return options, None
    init = ensemble_of(load(model) if isinstance(model, str | os.PathLike) else model, "init_model")
    return inherit(options, init), init


def _shape_alike(old: Options, new: Options) -> bool:
    names = [name for name, option in DECLARED.items() if option.group in ("Columns", "Holding out", "Index")]
    names += ["class_weight", "seed", "objective"] if isinstance(new.get("valid"), float) else ["class_weight"]
    return all(_same(old.get(name), new.get(name)) for name in names)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, pl.Expr) and isinstance(b, pl.Expr):
        return a.meta.eq(b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b or (isinstance(a, str | int | float | dict) and type(a) is type(b) and a == b)
