"""`from_xgboost` and `from_lightgbm`. Neither imports the library that it is named for."""

import inspect
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plboost.api.model import Model
from plboost.errors import ModelFileError, OptionError, warn
from plboost.interop.foreign import Foreign, to_ensemble
from plboost.interop.lightgbm_reader import read_lightgbm
from plboost.interop.xgboost_reader import read_xgboost
from plboost.storage.container import FAULTS

Labels = Mapping[str, Iterable[Any]]


def from_xgboost(x: Any, *, features: Sequence[str] | None = None, labels: Labels | None = None) -> Model:
    """Import an XGBoost model, up to its best iteration if it has one.

    Parameters
    ----------
    x
        A Booster, a scikit-learn estimator, or a JSON or UBJSON model as a path, a file or bytes.
    features
        Names to replace those of the model's features, in their order.
    labels
        By categorical feature, its categories in the order of their codes, where the model does not store
        them.

    Returns
    -------
    Model

    Examples
    --------
    >>> import numpy as np, plboost, polars as pl, xgboost
    >>> X, y = np.array([[1.0], [2.0]] * 20), np.array([0, 1] * 20)
    >>> theirs = xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(X, y)
    >>> model = plboost.from_xgboost(theirs, features=["size"])
    >>> model.predict(pl.DataFrame({"size": [1.0, 2.0]})).to_list()
    [0, 1]
    """
    missing = getattr(x, "missing", None)
    if missing is not None and missing == missing:
        warn(
            f"the estimator has `missing={missing!r}`, which is not part of its model\n\n"
            f"Replace {missing!r} with null in the features before you predict."
        )
    booster = x.get_booster() if hasattr(x, "get_booster") else x
    source = _saved(booster) if hasattr(booster, "save_raw") else booster
    return _import("XGBoost", read_xgboost, source, features, labels, getattr(x, "classes_", None))


def from_lightgbm(x: Any, *, features: Sequence[str] | None = None, labels: Labels | None = None) -> Model:
    """Import a LightGBM model, up to its best iteration if it has one.

    Parameters
    ----------
    x
        A Booster, a scikit-learn estimator, or a text model as a path, a file, bytes or the text itself.
    features
        Names to replace those of the model's features, in their order.
    labels
        By categorical feature, its categories in the order of their codes, where the model does not store
        them.

    Returns
    -------
    Model

    Examples
    --------
    >>> import lightgbm, numpy as np, plboost, polars as pl
    >>> X, y = np.array([[1.0], [2.0]] * 20), np.array([0, 1] * 20)
    >>> theirs = lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1).fit(X, y)
    >>> model = plboost.from_lightgbm(theirs, features=["size"])
    >>> model.predict(pl.DataFrame({"size": [1.0, 2.0]})).to_list()
    [0, 1]
    """
    booster = x.booster_ if hasattr(type(x), "booster_") else x
    source = booster.model_to_string() if hasattr(booster, "model_to_string") else booster
    return _import("LightGBM", read_lightgbm, source, features, labels, getattr(x, "classes_", None))


def _saved(booster: Any) -> bytes:
    """UBJSON, which is faster to read, where XGBoost can write it. Before 1.6 it writes only JSON, to a file."""
    if inspect.signature(booster.save_raw).parameters:
        data = booster.save_raw("ubj")
        if not re.search(rb"values\[[^$]", data):  # 3.2 garbles wide unsigned labels, which lose their type marker
            return data
    with tempfile.TemporaryDirectory() as folder:
        booster.save_model(path := os.path.join(folder, "model.json"))
        return Path(path).read_bytes()


def _import(
    library: str, read: Callable[..., Foreign], source: Any, features: Any, labels: Any, classes: Any
) -> Model:
    data, names, lists = _contents(source, library), _checked_names(features), _checked_labels(labels)
    model = None
    try:
        with np.errstate(all="ignore"):  # what overflows in a damaged file is refused afterwards
            model = read(data, names, lists)
            ensemble = to_ensemble(model, None if classes is None else _plain(classes))
    except (*FAULTS, RecursionError) as error:
        if isinstance(error, OptionError) and model is None:  # the caller's names do not fit
            raise
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelFileError(
            f"the {library} model is not valid: {fault}\n\nSave it again, with {library}'s `save_model`."
        ) from error
    for caveat in model.caveats:
        warn(caveat)
    return Model(ensemble)


def _contents(source: Any, library: str) -> bytes:
    if isinstance(source, os.PathLike) or (isinstance(source, str) and "\n" not in source and source[:2] != '{"'):
        return Path(source).expanduser().read_bytes()
    data = source.read() if hasattr(source, "read") else source
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise ModelFileError(
            f"cannot read a model of {library} from a {type(source).__module__}.{type(source).__name__}\n\n"
            f"Pass {library}'s Booster or estimator, or its saved model as a path, a file or bytes."
        )
    return data.encode() if isinstance(data, str) else bytes(data)


def _is_list(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | set | frozenset)


def _plain(values: Iterable[Any]) -> list[Any]:
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _checked_names(features: Any) -> list[str] | None:
    names = _plain(features) if _is_list(features) else None
    if features is not None and (names is None or not all(isinstance(name, str) for name in names)):
        raise OptionError(f"`features` must be a list of names, not {features!r}")
    return names


def _checked_labels(labels: Any) -> dict[str, list[Any]]:
    if labels is not None and not (isinstance(labels, Mapping) and all(map(_is_list, labels.values()))):
        raise OptionError(f"`labels` must be a dict from features' names to lists of labels, not {labels!r}")
    lists = {name: _plain(values) for name, values in (labels or {}).items()}
    for name, values in lists.items():
        if not all(isinstance(each, str | int | float) for each in values) or len(set(values)) < len(values):
            raise OptionError(f"`labels` for {name!r} must be different strings or numbers, not {values!r}")
    return lists
