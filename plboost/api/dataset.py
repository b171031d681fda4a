"""Training: `fit`, and the `Dataset` that bins once for many fits."""

import os
from typing import Any, NamedTuple, Self, Unpack

import polars as pl

from plboost.api.dtypes import class_labels
from plboost.api.inputs import prepare
from plboost.api.model import Model, ensemble_of, load
from plboost.api.roles import Target
from plboost.api.saved_options import from_json, same, to_json
from plboost.api.sources import Source, as_source
from plboost.errors import DataError, OptionError
from plboost.model.container import FAULTS
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import holds_classes
from plboost.options import NAMING_DATA, Options, check_options, with_defaults
from plboost.training import dataset_file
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
    checked, init = continuing(check_options(options))
    return Model(training.fit(prepare(data, target, with_defaults(checked), init), checked))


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
        self._source: Source | None = as_source(data).rereadable()
        if not isinstance(valid := self._options.get("valid", 0.0), float | str | pl.Expr):
            self._options["valid"] = as_source(valid, "valid").rereadable()
        self._built: _Built | None = None
        self._prepared_for(*continuing(self._options))

    def fit(self, **options: Unpack[Options]) -> Model:
        """Train with the dataset's options, overridden by these.

        The index is rebuilt only if an option that shapes it has changed: one that names columns, `max_bin`,
        `sparse_threshold`, `valid`, `class_weight`, `init_model`, or the `seed` or `objective` that picks a
        `valid` fraction. For a dataset from `load_dataset`, that is an error.
        """
        merged, init = continuing(check_options({**self._options, **options}))
        return Model(training.fit(self._prepared_for(merged, init), merged))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index, the targets and the options for `load_dataset`. The path is replaced atomically."""
        options = to_json(self._options)
        dataset_file.save(_checked_path(path), self._prepared_for(self._options, None), options)

    def close(self) -> None:
        """Free the index and its temporary files, and let go of the frame or the saved file."""
        self._source = self._built = None
        self._options = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._built is None:
            return "Dataset(closed)"
        index = self._built.data.indexes[0]
        return f"Dataset(rows={index.n_rows}, features={len(index.cuts)}, bins={index.offsets[-1]})"

    def _prepared_for(self, given: Options, init: Ensemble | None) -> Prepared:
        source, built, options = self._source, self._built, with_defaults(given)
        if built is None and source is None:
            raise DataError("the dataset is closed\n\nMake a new one with `frame.boost.dataset`.")
        if built is not None and (changed := built.reshaped_by(options, init)) is None:
            return built.data.for_fit(options)
        if source is None:
            raise OptionError(
                f"another `{changed}` needs another index, but the dataset was loaded from a file, and its source "
                "is gone\n\nLeave it out, or make a dataset with it from the frame."
            )
        data = prepare(source, self._target, options, init)
        data.indexes  # noqa: B018  (built now, so that fits from several threads share it)
        self._built = _Built(options, data)
        return data


def load_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Map a file that `Dataset.save` wrote. Its fits give the models that the original's would.

    >>> import plboost, polars as pl, tempfile
    >>> frame = pl.DataFrame({"x": range(100), "y": [x * x for x in range(100)]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     frame.boost.dataset("y", n_estimators=5).save(f"{folder}/squares.dataset")
    ...     with plboost.load_dataset(f"{folder}/squares.dataset") as dataset:
    ...         dataset.fit(max_depth=2).n_rounds
    5
    """
    data, described = dataset_file.load(_checked_path(path))
    try:
        options = from_json(described)
        _check_dtype(data)
    except (*FAULTS, pl.exceptions.PolarsError) as error:
        raise dataset_file.invalid(error) from error
    dataset = Dataset.__new__(Dataset)
    dataset._options, dataset._source, dataset._built = options, None, _Built(with_defaults(options), data)
    return dataset


class _Built(NamedTuple):
    options: Options  # with their defaults
    data: Prepared

    def reshaped_by(self, new: Options, init: Ensemble | None) -> str | None:
        """The first option that calls for another index."""
        old, data = self
        names = [*NAMING_DATA, "max_bin", "sparse_threshold", "class_weight"]
        if isinstance(new.get("valid"), float):  # the rows that are held out go by the seed, and by any classes
            objective = new["objective"]
            is_alike = objective != "auto" and holds_classes(data.train, data.target, objective) == data.has_classes
            names += ["seed"] if is_alike else ["seed", "objective"]
        if init is not data.init:
            return "init_model"
        return next((name for name in names if not same(old.get(name), new.get(name))), None)


def _check_dtype(data: Prepared) -> None:
    """Raises unless a model could give its classes in the target's dtype."""
    target, dtype = data.train.target, data.target.dtype
    if target.dictionary:
        class_labels(list(target.dictionary.values()), dtype)
    elif target.kind == "number":
        class_labels([0], dtype)


def _checked_path(path: Any) -> str | os.PathLike[str]:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"a dataset's file is mapped, so it needs a path, not a {type(path).__name__}")
    return path


def continuing(options: Options) -> tuple[Options, Ensemble | None]:
    """The model to train on from, if any, and the options with what they inherit from it."""
    if (model := options.get("init_model")) is None:
        return options, None
    init = ensemble_of(load(model) if isinstance(model, str | os.PathLike) else model, "init_model")
    return inherit(options, init), init
