"""Gradient-boosted trees for Polars. Importing this registers `.boost` on DataFrame and LazyFrame."""

import importlib.util
from typing import TYPE_CHECKING

from plboost.errors import BoostError, BoostWarning, DataError, DeviceError, ModelFileError, OptionError

if TYPE_CHECKING:
    from plboost.api.cv import cv
    from plboost.api.dataset import Dataset, load_dataset
    from plboost.api.fit import fit
    from plboost.api.importing import from_lightgbm, from_xgboost
    from plboost.api.model import Model, load

__version__ = "0.1.0"
__all__ = [
    "BoostError",
    "BoostWarning",
    "DataError",
    "Dataset",
    "DeviceError",
    "Model",
    "ModelFileError",
    "OptionError",
    "boost",
    "cv",
    "fit",
    "from_lightgbm",
    "from_xgboost",
    "load",
    "load_dataset",
]

# These bring Numba with them, so they are imported on first use.
_HOMES = {
    "Dataset": "api.dataset",
    "Model": "api.model",
    "cv": "api.cv",
    "fit": "api.fit",
    "from_lightgbm": "api.importing",
    "from_xgboost": "api.importing",
    "load": "api.model",
    "load_dataset": "api.dataset",
}

if importlib.util.find_spec("polars"):  # training from Arrow needs none
    from plboost.namespace import boost, register

    register()
    del register

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("dask", "sklearn"):  # they need extras, so they are in neither `__all__` nor `dir`
            return importlib.import_module(f"plboost.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'plboost' has no attribute {name!r}")
        return getattr(importlib.import_module(f"plboost.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
