"""The `Dataset`, which bins once for many fits."""

import os
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self, Unpack

import polars as pl

from plboost.api.fit import checked_options, init_of
from plboost.api.model import Model
from plboost.api.saved_options import from_json, same, to_json
from plboost.data.raw import RawData
from plboost.errors import DataError, OptionError
from plboost.index.gradient_index import GradientIndex
from plboost.ingest.dtypes import class_labels
from plboost.ingest.inputs import has_valid_table, read_inputs
from plboost.ingest.roles import Target
from plboost.ingest.sources import Source, as_source
from plboost.objectives.targets import holds_classes
from plboost.options import NAMING_DATA, Options, check_options
from plboost.options.params import Params
from plboost.storage.container import FAULTS
from plboost.training import dataset_file
from plboost.training import fit as training
from plboost.training.context import RunContext
from plboost.training.dry_run import dry_run_binning
from plboost.training.memory import set_aside
from plboost.training.prepare import build_indexes, prepare


class _Built(NamedTuple):
    raw: RawData
    indexes: list[GradientIndex]
    options: Options  # that they were built with


class Dataset:
    """A table's gradient index, built once for any number of fits, like XGBoost's `QuantileDMatrix`.

    Parameters
    ----------
    data
        A DataFrame, a LazyFrame, a pyarrow Dataset or anything with `__arrow_c_stream__`.
    target
        A column's name, an expression, or a list of names for several targets. It may hold no null or NaN.
    **options
        The options of `plboost.fit`. They are the defaults of the dataset's fits.

    Examples
    --------
    >>> import plboost, polars as pl
    >>> frame = pl.DataFrame({"x": range(100), "y": [x * x for x in range(100)]})
    >>> with plboost.Dataset(frame, "y") as dataset:
    ...     [dataset.fit(n_estimators=n, max_depth=2).n_rounds for n in (5, 10)]
    [5, 10]
    """

    def __init__(self, data: Any, target: Target, **options: Unpack[Options]) -> None:
        self._options, self._target = check_options(options), target
        self._source: Source | None = as_source(data).rereadable()
        if has_valid_table(self._options):
            self._options["valid"] = as_source(self._options["valid"], "valid").rereadable()
        self._built: _Built | None = None
        self._build_for(checked_options(self._options))

    def fit(self, **options: Unpack[Options]) -> Model:
        """Train a model on the dataset.

        The index is rebuilt only if an option that shapes it has changed: one that names columns, `max_bin`,
        `sparse_threshold`, `valid`, `class_weight`, `init_model`, or the `seed` or `objective` that picks a
        `valid` fraction. For a dataset from `load_dataset`, that is an error.

        Parameters
        ----------
        **options
            The options of `plboost.fit`. They override the dataset's own.

        Returns
        -------
        Model

        Examples
        --------
        >>> import plboost, polars as pl
        >>> frame = pl.DataFrame({"x": range(100), "y": [x * x for x in range(100)]})
        >>> frame.boost.dataset("y", n_estimators=5).fit(n_estimators=2).n_rounds
        2
        """
        given = checked_options({**self._options, **options})
        raw, indexes, _ = self._build_for(given)
        return Model(
            training.fit(raw, Params(given), RunContext.of(given, indexes[0].storage), init_of(given), indexes)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index, the targets and the options, for `load_dataset`.

        Parameters
        ----------
        path
            The file, which is replaced atomically.

        Examples
        --------
        >>> import plboost, polars as pl, tempfile
        >>> frame = pl.DataFrame({"x": range(100), "y": [x * x for x in range(100)]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     frame.boost.dataset("y", n_estimators=5).save(f"{folder}/squares.dataset")
        ...     with plboost.load_dataset(f"{folder}/squares.dataset") as dataset:
        ...         dataset.fit(max_depth=2).n_rounds
        5
        """
        options = to_json(self._options)
        raw, indexes, given = self._build_for(self._options)
        dataset_file.save(_checked_path(path), raw, indexes, holds_classes(raw, Params(given).objective), options)

    def close(self) -> None:
        """Free the index and its temporary files, and let go of the frame or the saved file.

        Examples
        --------
        >>> import plboost, polars as pl
        >>> dataset = pl.DataFrame({"x": [1, 2], "y": [3, 4]}).boost.dataset("y")
        >>> dataset.close()
        >>> dataset
        Dataset(closed)
        """
        self._source = self._built = None
        self._options = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Dataset cannot be pickled or copied\n\n"
            "Write it with `save`, and call `plboost.load_dataset` in each process, which then share its pages."
        )

    def __repr__(self) -> str:
        if self._built is None:
            return "Dataset(closed)"
        index = self._built.indexes[0]
        return f"Dataset(rows={index.n_rows}, features={len(index.cuts)}, bins={index.offsets[-1]})"

    def _build_for(self, given: Options) -> _Built:
        source, built, params = self._source, self._built, Params(given)
        if built is None and source is None:
            raise DataError("the dataset is closed\n\nMake a new one with `frame.boost.dataset`.")
        if built is not None and (changed := _reshaping(built, given)) is None:
            return built
        if source is None:
            raise OptionError(
                f"another `{changed}` needs another index, but the dataset was loaded from a file, and its source "
                "is gone\n\nLeave it out, or make a dataset with it from the frame."
            )
        context, init, check = RunContext.of(given), init_of(given), partial(dry_run_binning, params=params)
        raw = prepare(
            read_inputs(source, self._target, given, init, context.storage, check).raw, params, context, init
        )
        set_aside(raw, None, params.replace(n_estimators=1), context, 1)  # its fits are yet to be described
        self._built = built = _Built(raw, build_indexes(raw, params, context, init), given)
        return built


def load_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Map a saved dataset into memory.

    Parameters
    ----------
    path
        A file that `Dataset.save` wrote.

    Returns
    -------
    Dataset
        Its fits give the models that the original's would.

    Examples
    --------
    >>> import plboost, polars as pl, tempfile
    >>> frame = pl.DataFrame({"x": range(100), "y": [x * x for x in range(100)]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     frame.boost.dataset("y", n_estimators=5).save(f"{folder}/squares.dataset")
    ...     with plboost.load_dataset(f"{folder}/squares.dataset") as dataset:
    ...         dataset.fit(max_depth=2).n_rounds
    5
    """
    raw, indexes, described = dataset_file.load(_checked_path(path))
    try:
        options = from_json(described)
        _check_dtype(raw)
    except (*FAULTS, pl.exceptions.PolarsError) as error:
        raise dataset_file.invalid(error) from error
    dataset = Dataset.__new__(Dataset)
    dataset._options, dataset._source, dataset._built = options, None, _Built(raw, indexes, options)
    return dataset


def _reshaping(built: _Built, given: Options) -> str | None:
    """The first option that calls for another index."""
    raw, (old, new) = built.raw, ({**Params(each), **each} for each in (built.options, given))
    if new["tree_method"] == "approx" and raw.has_values and built.indexes[0].storage.has_spilled:
        return "tree_method"  # under this fit's limit, all may stay in memory
    if dataset_file.has_only_bins(raw, new.get("trend")):
        return "trend"
    names = ["init_model", *NAMING_DATA, "max_bin", "sparse_threshold", "class_weight"]
    if isinstance(new.get("valid"), float):  # the rows that are held out go by the seed, and by any classes
        is_alike = new["objective"] != "auto" and holds_classes(raw, new["objective"]) == holds_classes(
            raw, old["objective"]
        )
        names += ["seed"] if is_alike else ["seed", "objective"]
    return next((name for name in names if not same(old.get(name), new.get(name))), None)


def _check_dtype(raw: RawData) -> None:
    """Raises unless a model could give its classes in the target's dtype."""
    target, dtype = raw.target, raw.schema.dtype
    if target.dictionary:
        class_labels(list(target.dictionary.values()), dtype)
    elif target.kind == "number":
        class_labels([0], dtype)


def _checked_path(path: Any) -> str | os.PathLike[str]:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"a dataset's file is mapped, so it needs a path, not a {type(path).__name__}")
    return path
