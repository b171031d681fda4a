"""From a frame and the options that name its columns to the input of a fit."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from plboost.api.dtypes import describe_dtype
from plboost.api.frames import select_names
from plboost.api.roles import Expansion, Resolved, Role, Target, plain_name, read_examples, resolve_roles
from plboost.api.series import PLAIN, columns_at, feature_columns, scalar_column
from plboost.api.sources import Source, as_source
from plboost.api.spool import leaves
from plboost.data.column import Column, Place
from plboost.data.examples import OFFSETS, REMEMBERED, SPLITS, Examples, refuse
from plboost.errors import DataError, OptionError, listing
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import TargetSchema
from plboost.options import Options
from plboost.runtime.cluster import ALONE, Cluster
from plboost.runtime.storage import Storage
from plboost.training.memory import limit_and_folder
from plboost.training.prepared import Prepared, in_valid


@dataclass
class Reading:
    """A frame that has been read, once, into the columns of a fit."""

    examples: Examples  # all rows, apart from those that a `valid` marker holds out
    valid: Examples | None  # of a marker or a frame
    target: TargetSchema
    categorical: set[str]
    init: Ensemble | None
    series: dict[str, pl.Series]  # the columns that were read, by name: the features' sources and those to keep
    storage: Storage

    def prepared(self, options: Options, rows: np.ndarray | None = None) -> Prepared:
        """For a fit on the rows of a mask, or on all. `options` have their defaults."""
        train = self.examples if rows is None else self.examples.where(rows)
        valid = fraction if isinstance(fraction := options.get("valid"), float) else self.valid
        return Prepared(train, valid, self.target, self.categorical, options, self.init, self.storage)


def read_roles(
    data: Any, target: Target, options: Options, init: Ensemble | None, keep: Any = None, cluster: Cluster = ALONE
) -> Reading:
    """`data` is anything that `fit` takes. `keep` names or selects more columns to read in the same pass."""
    storage = Storage(*limit_and_folder(options))
    source, valid = as_source(data), options.get("valid")
    schema = source.schema
    others = {option: options.get(option) for option in ("weight", *REMEMBERED)}
    dividing = {option: options.get(option) for option in SPLITS}
    roles = resolve_roles(target, others | dividing | {"valid": valid if isinstance(valid, Role) else None}, schema)
    remembered = _remembered(others)
    sources, expand = _choose_features(schema, roles, options.get("features"), init, storage)
    names = list(dict.fromkeys([*sources, *([] if keep is None else select_names(keep, schema, "keep"))]))
    series: dict[str, pl.Series] = {}

    def expand_sources(found: dict[str, pl.Series]) -> list[Column]:
        series.update(found)
        return expand({name: found[name] for name in sources})

    train, by_role = read_examples(source, names, roles, expand_sources, storage)
    train.cluster = cluster
    if not train.features:
        raise DataError("there are no features to learn from\n\nThe frame needs a column besides the target.")
    categorical, held = _choose_categorical(schema, train.features, options.get("categorical"), init), None
    if "valid" in by_role:
        is_valid = _read_marker(by_role["valid"], train.weighted())
        train, held = train.where(~is_valid), train.where(is_valid)
    elif valid is not None and not isinstance(valid, float):
        held = _read_valid(as_source(valid, "valid"), target, others, roles, train.features, storage)
        held.cluster = cluster

    name = list(target) if isinstance(target, list | tuple) else plain_name(target)
    described = TargetSchema(name, describe_dtype(by_role["target"].dtype), roles=remembered)
    return Reading(train, held, described, categorical, init, series, storage)


def prepare(
    data: Any, target: Target, options: Options, init: Ensemble | None, cluster: Cluster = ALONE
) -> Prepared:
    return read_roles(data, target, options, init, cluster=cluster).prepared(options)


def _remembered(roles: dict[str, Any]) -> dict[str, str | None]:
    names = {option: plain_name(roles[option]) for option in REMEMBERED if roles[option] is not None}
    for option in OFFSETS:
        if names.get(option, "") is None:
            raise OptionError(
                f"`{option}` must be a column's name, because the model reads it again to predict\n\n"
                "Compute the column first, with `with_columns`."
            )
    return names


def _named(selection: Any) -> set[str | None]:
    """The columns that a selection names outright. Those that a selector happens to match may be skipped."""
    return {plain_name(item) for item in (selection if isinstance(selection, list) else [selection])}


def _leaves_features(role: Resolved) -> bool:
    return role.option == "split_time" or (role.option == "valid" and role.name is None)


def _choose_features(
    schema: pl.Schema, roles: list[Resolved], selection: Any, init: Ensemble | None, storage: Storage
) -> tuple[list[str], Expansion]:
    """The columns to learn from, in the frame's order, and how they become features."""
    taken = {name for role in roles if not _leaves_features(role) for name in role.reads}
    sources = [name for name in schema if name not in taken]
    if selection is not None:
        chosen, named = set(select_names(selection, schema, "features")), _named(selection)
        sources = [name for name in schema if name in chosen and (name in named or name not in taken)]
    if init is not None:
        earlier = init.sources
        if selection is not None and set(sources) != set(earlier):
            raise OptionError(f"`features` must be those of `init_model`, {listing(earlier)}\n\nLeave it out.")
        sources = earlier
    for role in roles:
        if role.option == "target" and role.name in sources:
            raise OptionError(
                f"`features` includes the target {role.title!r}\n\nA model must not learn from its own answer."
            )
    return sources, partial(_expand, None if init is None else init.places, storage)


def _expand(places: list[Place] | None, storage: Storage, found: dict[str, pl.Series]) -> list[Column]:
    """The features at some places, or all. Those that have to be converted are stored one source at a time."""
    converted: dict[str, list[Column]] = {}
    for name, series in found.items():
        if _is_converted(series):
            own = places and [place for place in places if place[0] == name]
            columns = columns_at(own, found) if own else feature_columns([series])
            converted[name] = [column.stored(storage) for column in columns]
    if places is None:  # Columns pass through, and have their names checked
        return feature_columns(each for name in found for each in converted.get(name, [found[name]]))  # type: ignore[misc]
    return [*columns_at([at for at in places if at[0] not in converted], found), *chain(*converted.values())]


def _is_converted(series: pl.Series) -> bool:
    dtype = series.dtype
    if isinstance(dtype, pl.Array):
        return type(dtype.inner) not in PLAIN or series.has_nulls()
    return type(dtype) not in PLAIN and any(leaf.is_numeric() and type(leaf) not in PLAIN for leaf in leaves(dtype))


def _choose_categorical(
    schema: pl.Schema, features: list[Column], selection: Any, init: Ensemble | None
) -> set[str]:
    """The features that are numbers to be read as labels."""
    sources = [] if selection is None else select_names(selection, schema, "categorical")
    if outside := _named(selection).intersection(sources).difference(feature.source for feature in features):
        raise OptionError(f"`categorical` names {listing(outside)}, which is not among the features")
    chosen = [feature for feature in features if feature.source in sources]
    for feature in chosen:
        if feature.kind not in ("number", "label", "empty"):
            raise OptionError(
                f"`categorical` is for numeric columns, and {feature.name!r} holds times\n\nCast it to String."
            )
    names = {feature.name for feature in chosen}
    if init is not None:
        init.match(features)
        if changed := [each.name for each in init.features if each.kind == "number" and each.name in names]:
            raise OptionError(f"`categorical` names {listing(changed)}, which `init_model` reads as numbers")
        names.update(feature.name for feature in init.features if feature.takes_numbers)
    return names


def _read_marker(marker: pl.Series, counted: Examples) -> np.ndarray:
    if marker.dtype != pl.Boolean:
        raise OptionError(f"`valid` must mark rows with a Boolean, but {marker.name!r} has dtype {marker.dtype}")
    column = scalar_column(marker, "valid")
    is_valid, present = column.read()
    is_bad = ~present if counted.rows is None else ~present & counted.rows
    refuse(is_bad, column, "`valid` marker", "nulls", "Fill them in.", counted.cluster)
    return is_valid


def _read_valid(
    source: Source,
    target: Target,
    others: dict[str, Any],
    trained_with: list[Resolved],
    features: list[Column],
    storage: Storage,
) -> Examples:
    """A frame that has none of the weight's columns counts each row once."""
    schema = source.schema
    if any(role.option == "weight" and role.reads and set(role.reads).isdisjoint(schema) for role in trained_with):
        others = others | {"weight": None}
    sources = dict.fromkeys(each.source for each in features)
    expand = partial(_expand, [each.place for each in features], storage)
    with in_valid():
        return read_examples(source, sources, resolve_roles(target, others, schema), expand, storage)[0]
