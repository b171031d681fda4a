"""`fit`: from a table and some options to a model."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from plboost.api.model import Model, ensemble_of, load
from plboost.ingest.inputs import read_inputs
from plboost.ingest.roles import Target
from plboost.model.ensemble import Ensemble
from plboost.options import Options, check_options
from plboost.options.help import lists_options
from plboost.options.params import Params
from plboost.training import fit as training
from plboost.training.context import RunContext
from plboost.training.dry_run import dry_run
from plboost.training.task import inherit


@lists_options
def fit(data: Any, target: Target, **options: Unpack[Options]) -> Model:
    """Train a model to predict `target` from the other columns.

    Nulls and NaN in features are missing values. The order of the rows does not matter. Every option is a
    keyword, and passing None is the same as leaving it out.

    Parameters
    ----------
    data
        A DataFrame, a LazyFrame, a pyarrow Dataset or anything with `__arrow_c_stream__`.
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
    >>> model = plboost.fit(frame, "is_large", n_estimators=20)
    >>> model.predict(pl.DataFrame({"size": [7, 93]})).to_list()
    [False, True]
    """
    given = checked_options(options)
    return Model(read_and_fit(data, target, given, RunContext.of(given)))


def checked_options(options: Mapping[str, Any]) -> Options:
    """The options checked, with `init_model` loaded, and with what they inherit from it."""
    given = check_options(options)
    if isinstance(path := given.get("init_model"), str | os.PathLike):
        given["init_model"] = load(path)
    return inherit(given, init) if (init := init_of(given)) else given


def init_of(options: Options) -> Ensemble | None:
    return ensemble_of(options["init_model"], "init_model") if "init_model" in options else None


def read_and_fit(data: Any, target: Target, given: Options, context: RunContext) -> Ensemble:
    params, init = Params(given), init_of(given)
    check = partial(dry_run, params=params, context=context, init=init)
    raw = read_inputs(data, target, given, init, context.storage, check, comm=context.comm).raw
    return training.fit(raw, params, context, init)
