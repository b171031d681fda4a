"""From a frame and the options that name its columns to the input of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plboost.collective.communicator import ALONE, Communicator
from plboost.data.column import Column, Place, empty_column
from plboost.data.raw import OFFSETS, REMEMBERED, ROLES, SPLITS, RawData, in_valid, refuse
from plboost.errors import DataError, OptionError, listing
from plboost.ingest.dtypes import describe_dtype
from plboost.ingest.frames import select_names
from plboost.ingest.roles import Resolved, Role, Target, as_raw_data, plain_name, read_columns, resolve_roles
from plboost.ingest.series import PLAIN, columns_at, feature_columns, scalar_column
from plboost.ingest.sources import SchemaOnly, Source, as_source
from plboost.ingest.spool import leaves
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import TargetSchema
from plboost.options import Options
from plboost.options.durations import read_duration
from plboost.storage.arrays import Storage


class Reading(NamedTuple):
    raw: RawData
    series: dict[str, pl.Series]  # by name: the features' sources, and the columns to keep


def read_inputs(
    data: Any,
    target: Target,
    options: Options,
    init: Ensemble | None,
    storage: Storage,
    check: Callable[[RawData], object],
    keep: Sequence[str] = (),
    comm: Communicator = ALONE,
) -> Reading:
    """`data` is anything that `fit` takes. `keep` names more columns to read in the same pass.

    A stream cannot be read again after an error. So all is first done without rows, and `check` is shown that.
    """
    read = partial(_read, target, options, init, storage, keep, comm)
    source, valid = as_source(data), as_source(options["valid"], "valid") if has_valid_table(options) else None
    if not (source.is_at_hand and (valid is None or valid.is_at_hand)):
        check(read(SchemaOnly(source), valid and SchemaOnly(valid)).raw)
    return read(source, valid)


def has_valid_table(options: Options) -> bool:
    return not isinstance(options.get("valid"), float | Role | None)


def _read(
    target: Target,
    options: Options,
    init: Ensemble | None,
    storage: Storage,
    keep: Sequence[str],
    comm: Communicator,
    source: Source,
    valid_source: Source | None,
) -> Reading:
    schema, valid = source.schema, options.get("valid")
    if read_duration(valid) and schema.get(str(valid)) != pl.Boolean:
        valid = None  # the fit holds those rows out
    others = {role: options.get(role) for role in ROLES}
    roles = resolve_roles(target, others | {"valid": valid if isinstance(valid, Role) else None}, schema)
    remembered, sources = _remembered(others), _choose_features(schema, roles, options.get("features"), init)
    found, values = read_columns(source, dict.fromkeys([*sources, *keep]), roles, storage)
    places = [feature.place for feature in init.features] if init else None
    if not (features := _expand({name: found[name] for name in sources}, places, storage, init)):
        raise DataError("there are no features to learn from\n\nThe frame needs a column besides the target.")
    name = list(target) if isinstance(target, list | tuple) else plain_name(target)
    train = replace(
        as_raw_data(features, roles, values, comm),
        schema=TargetSchema(name, describe_dtype(values[0].dtype), roles=remembered),
        categorical=frozenset(_choose_categorical(schema, features, options.get("categorical"), init)),
        named=frozenset(filter(None, _named(options.get("features")))),
    )
    train.text = _choose_text(schema, train, options.get("text"))
    if valid_source is not None:
        train.valid = _read_valid(valid_source, target, others, roles, train, storage, init)
    elif isinstance(valid, Role):
        is_valid = _read_marker(values[-1], train.weighted())
        train = replace(train.where(~is_valid), valid=train.where(is_valid))
    return Reading(train, found)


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


def _choose_features(schema: pl.Schema, roles: list[Resolved], selection: Any, init: Ensemble | None) -> list[str]:
    """The columns to learn from, in the frame's order."""
    taken = {name for role in roles if not _leaves_features(role) for name in role.reads}
    sources = [name for name in schema if name not in taken]
    if selection is not None:
        chosen, named = set(select_names(selection, schema, "features")), _named(selection)
        sources = [name for name in schema if name in chosen and (name in named or name not in taken)]
    if init is not None:
        ids = [each.source for each in init.features if each.is_left_out and each.source in sources]
        earlier = list(dict.fromkeys([*init.sources, *ids]))
        if selection is not None and set(sources) != set(earlier):
            raise OptionError(f"`features` must be those of `init_model`, {listing(earlier)}\n\nLeave it out.")
        sources = earlier
    for role in roles:
        if role.option == "target" and role.name in sources:
            raise OptionError(
                f"`features` includes the target {role.title!r}\n\nA model must not learn from its own answer."
            )
    return sources


def _expand(
    found: dict[str, pl.Series], places: list[Place] | None, storage: Storage, init: Ensemble | None
) -> list[Column]:
    """The features at some places, or all. Those that have to be converted are stored one source at a time."""
    optional = set(places or ()).difference(init.places) if init else set()
    if places and (absent := [place for place in places if place in optional and not _is_at(place, found)]):
        columns = _expand(found, [place for place in places if place not in absent], storage, None)
        return columns + [empty_column(place, len(columns[0])) for place in absent]
    converted: dict[str, list[Column]] = {}
    for name, series in found.items():
        if _is_converted(series):
            own = places and [place for place in places if place[0] == name]
            columns = columns_at(own, found) if own else feature_columns([series])
            converted[name] = [column.stored(storage) for column in columns]
    if places is None:  # Columns pass through, and have their names checked
        return feature_columns(each for name in found for each in converted.get(name, [found[name]]))  # type: ignore[misc]
    return [*columns_at([at for at in places if at[0] not in converted], found), *chain(*converted.values())]


def _is_at(place: Place, found: dict[str, pl.Series]) -> bool:
    """Whether there is such a column, or such a field of a Struct."""
    dtype: Any = found[place[0]].dtype if place[0] in found else None
    for step in place[1:]:
        dtype = dtype.to_schema().get(step[1:]) if isinstance(dtype, pl.Struct) else None
    return dtype is not None


def _is_converted(series: pl.Series) -> bool:
    dtype = series.dtype
    if isinstance(dtype, pl.Array):
        return type(dtype.inner) not in PLAIN or series.has_nulls()
    return type(dtype) not in PLAIN and any(leaf.is_numeric() and type(leaf) not in PLAIN for leaf in leaves(dtype))


def _choose_categorical(
    schema: pl.Schema, features: list[Column], selection: Any, init: Ensemble | None
) -> set[str]:
    """The features that are named as categories: numbers, or categories already."""
    sources = [] if selection is None else select_names(selection, schema, "categorical")
    if outside := _named(selection).intersection(sources).difference(feature.source for feature in features):
        raise OptionError(f"`categorical` names {listing(outside)}, which is not among the features")
    chosen = [feature for feature in features if feature.source in sources]
    for feature in chosen:
        if feature.kind not in ("number", "category", "empty"):
            raise OptionError(
                f"`categorical` is for numbers or categories, and {feature.name!r} holds times\n\n"
                "Cast it to String."
            )
    names = {feature.name for feature in chosen}
    if init is not None:
        init.match(features)
        if changed := [each.name for each in init.features if each.kind == "number" and each.name in names]:
            raise OptionError(f"`categorical` names {listing(changed)}, which `init_model` reads as numbers")
        names.update(feature.name for feature in init.features if feature.takes_numbers)
    return names


def _choose_text(schema: pl.Schema, train: RawData, selection: Any) -> dict[str, bool]:
    """Whether each feature is read as words, where the options say."""
    if selection is None:
        return dict.fromkeys(train.categorical, False)
    sources, named = select_names(selection, schema, "text"), _named(selection)
    if outside := named.intersection(sources).difference(feature.source for feature in train.features):
        raise OptionError(f"`text` names {listing(outside)}, which is not among the features")
    chosen = [each for each in train.features if each.source in sources and not each.is_tags]
    for feature in (each for each in chosen if each.name in named):
        if feature.kind not in ("category", "empty"):
            raise OptionError(
                f"`text` names {feature.name!r}, which does not hold text\n\nCast it to String, or leave it out."
            )
        if feature.name in train.categorical:
            raise OptionError(f"`text` and `categorical` both name {feature.name!r}\n\nKeep it in one of them.")
    names = {each.name for each in chosen} - train.categorical
    return {each.name: each.name in names for each in train.features}


def _read_marker(marker: pl.Series, counted: RawData) -> np.ndarray:
    if marker.dtype != pl.Boolean:
        raise OptionError(f"`valid` must mark rows with a Boolean, but {marker.name!r} has dtype {marker.dtype}")
    column = scalar_column(marker, "valid")
    is_valid, present = column.read()
    is_bad = ~present if counted.rows is None else ~present & counted.rows
    refuse(is_bad, column, "`valid` marker", "nulls", "Fill them in.", counted.comm)
    return is_valid


def _read_valid(
    source: Source,
    target: Target,
    others: dict[str, Any],
    trained_with: list[Resolved],
    train: RawData,
    storage: Storage,
    init: Ensemble | None,
) -> RawData:
    """A frame that has none of the weight's columns counts each row once."""
    schema, others = source.schema, others | dict.fromkeys(SPLITS)
    if any(role.option == "weight" and role.reads and set(role.reads).isdisjoint(schema) for role in trained_with):
        others["weight"] = None
    with in_valid():
        roles = resolve_roles(target, others, schema)
        names = dict.fromkeys(each.source for each in train.features)
        names = {name: None for name in names if name in schema or init is None or name in init.sources}
        found, values = read_columns(source, names, roles, storage)
        features = _expand(found, [each.place for each in train.features], storage, init)
        return as_raw_data(features, roles, values, train.comm)
