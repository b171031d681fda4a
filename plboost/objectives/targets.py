"""The target as numbers, and what a model remembers of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plboost.collective.communicator import ALONE, Communicator
from plboost.data.census import take_census
from plboost.data.column import Column
from plboost.data.limits import MOST_CLASSES
from plboost.data.raw import (
    RawData,
    TargetSchema,
    read_complete,
    read_identities,
    read_numbers,
    refuse,
    require_numbers,
)
from plboost.errors import DataError, OptionError, listing
from plboost.numerics.maths import exact_mean, integer_weights, log
from plboost.numerics.order import union
from plboost.runtime.cached import cached_method

FOR_CLASSES = ("binary", "multiclass")  # the objectives

_LARGEST_MEAN_COUNT = 16  # beyond it, exact counts would fill the histograms' packed cells too often


@dataclass
class Targets:
    """What is known of each row, apart from its features."""

    values: np.ndarray  # (targets, rows): the number, or the position of the class
    weights: np.ndarray | None = None
    offsets: np.ndarray | None = None
    events: np.ndarray | None = None  # false where the time is censored
    groups: np.ndarray | None = None  # equal for the rows of one query
    comm: Communicator = ALONE  # the machines that hold the other rows

    def __len__(self) -> int:
        return self.values.shape[1]

    def of_output(self, output: int) -> np.ndarray:
        """Each output has its own target, or all share one."""
        return self.values[output % len(self.values)]

    def arrays(self) -> dict[str, Any]:
        """The fields that have an entry for each row, along their last axis."""
        parts = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}

    def take(self, rows: np.ndarray | slice) -> "Targets":
        taken: dict[str, Any] = {
            name: np.ascontiguousarray(part[..., rows]) for name, part in self.arrays().items()
        }
        return replace(self, **taken)

    def global_mean(self, values: np.ndarray) -> float:
        """The weighted mean, over all machines, of a value for each row."""
        return exact_mean(values, self.weights, self.comm)

    def integer_weights(self) -> np.ndarray | None:
        return None if self.weights is None else integer_weights(self.weights, self.comm)

    @cached_method
    def global_count(self) -> int:
        """Of all machines."""
        return self.comm.global_sum(len(self))

    @cached_method
    def has_count_weights(self) -> bool:
        weights, comm = self.weights, self.comm
        if weights is None or comm.global_any(
            (weights != np.rint(weights)).any() or weights.max(initial=0) > 2**20
        ):
            return False
        return comm.global_sum(weights.sum()) <= _LARGEST_MEAN_COUNT * self.global_count()

    @cached_method
    def global_copies(self) -> int:
        """The number of rows of all machines, as it would be with copies in place of counts."""
        if self.weights is not None and self.has_count_weights():
            return self.comm.global_sum(self.weights.sum())
        return self.global_count()


def read_targets(raw: RawData, schema: TargetSchema) -> Targets:
    if schema.classes is not None and not schema.is_multilabel:
        values = map_labels(raw, {label: at for at, label in enumerate(schema.classes)})[None]
    else:
        columns = [read_numbers(column, raw.rows, "target", raw.comm) for column in raw.targets]
        values = np.stack(columns) if len(columns) > 1 else columns[0][None]
    offsets, events, groups = _read_offsets(raw), _read_events(raw), read_groups(raw)
    return Targets(values, raw.weights(), offsets, events, groups, raw.comm)


def with_classes(raw: RawData, objective: object, positive: object) -> TargetSchema:
    name, found = raw.target.name, learnable_classes(raw)
    classes = [label for label in raw.schema.dtype.get("categories") or sorted(found) if label in found]
    if len(classes) < 2:
        raise DataError(f"target {name!r} has the single class {classes[0]!r}\n\nAt least two are needed.")
    if objective == "binary" and len(classes) > 2:
        raise DataError(
            f"objective 'binary' needs two classes, but target {name!r} has {len(classes)}: "
            f"{listing(classes)}\n\n"
            "Use `objective='multiclass'`, or a Boolean expression as the target."
        )
    if positive is not None:
        if positive not in classes:
            raise OptionError(f"`positive` is {positive!r}, but target {name!r} has {listing(classes)}")
        classes.sort(key=lambda label: bool(label == positive))
    return replace(raw.schema, classes=classes)


def with_labels(raw: RawData) -> TargetSchema:
    """For several labels per row. They are predicted in the first one's dtype."""
    for column in raw.targets:
        if column.kind == "category":
            raise DataError(
                f"target {column.name!r} holds categories, but each of several labels must be true or false, or 1 "
                f"or 0\n\nCompare it with its positive value first, as in `pl.col({column.name!r}) == 'yes'`."
            )
    return replace(raw.schema, classes=[False, True] if raw.schema.dtype.get("name") == "Boolean" else [0, 1])


def holds_classes(raw: RawData, objective: object) -> bool:
    """Of a single target. Unless the objective says: labels and Booleans do, and integers that are just 0 and 1."""
    schema = raw.schema
    if isinstance(schema.name, list):
        return False
    if objective != "auto":
        return objective in FOR_CLASSES
    target = raw.target
    if "event" in schema.roles or schema.dtype.get("name") == "Decimal":
        return False
    if target.kind != "number":
        return target.kind == "category"
    if target.dtype.kind not in "iu":
        return target.dtype.kind == "b"
    values = read_complete(target, raw.rows, "target", raw.comm)
    extremes = raw.comm.allgather({int(values.min()), int(values.max())} if len(values) else set())
    return set().union(*extremes) == {0, 1}


def map_labels(raw: RawData, numbers: Mapping[Any, float]) -> np.ndarray:
    """For each row, the number that its class is given."""
    labels, codes = labels_and_codes(raw)
    if unknown := [label for label in labels.values() if label not in numbers]:
        raise DataError(
            f"target {raw.target.name!r} has labels that the model is not trained on: {listing(unknown)}\n\n"
            f"The classes are {listing(numbers)}. Drop the other rows."
        )
    table = np.zeros(max(labels) + 1)
    table[list(labels)] = [numbers[label] for label in labels.values()]
    return table[codes]


def labels_and_codes(raw: RawData) -> tuple[dict[int, Any], np.ndarray]:
    """The labels that occur on any machine, by their codes, and each row's code."""
    target, comm = raw.target, raw.comm
    if target.kind == "category":
        target = target.as_codes()
        codes = read_complete(target, raw.rows, "target", comm)
        found = sorted(set().union(*comm.allgather(target.categories(raw.rows))))
        _refuse_ids(raw, len(found), MOST_CLASSES)
        return dict(enumerate(found)), target.lookup({label: at for at, label in enumerate(found)})[codes]
    read_numbers(target, raw.rows, "target", comm)  # for its errors; large integers would be rounded in it
    if comm.global_any(target.digits is not None):
        return _wide_labels_and_codes(raw)
    values = target.read(raw.rows)[0]
    wide = values.astype(np.int32) if values.itemsize < 4 else values  # NumPy sorts narrower ones slowly
    distinct = union(*comm.allgather(union(wide).astype(values.dtype)))
    _refuse_ids(raw, len(distinct), MOST_CLASSES)
    labels = distinct + 0.0 if distinct.dtype.kind == "f" else distinct
    return dict(enumerate(labels.tolist())), distinct.searchsorted(values)


def _wide_labels_and_codes(raw: RawData) -> tuple[dict[int, Any], np.ndarray]:
    """Of numbers that Float64 would merge."""
    target = raw.target.as_codes()
    found = set().union(*raw.comm.allgather(target.categories(raw.rows)))
    _refuse_ids(raw, len(found), MOST_CLASSES)
    parse = int if all(label.lstrip("-").isdecimal() for label in found) else float
    codes = {number: at for at, number in enumerate(sorted(set(map(parse, found))))}
    table = target.lookup({label: codes[parse(label)] for label in found})
    return dict(enumerate(codes)), table[target.view(raw.rows)[0]]


def check_class_count(raw: RawData) -> None:
    """Refuses a target of ids before any of its labels is copied."""
    if raw.global_count() > MOST_CLASSES and raw.comm.global_any(raw.target.kind == "category"):
        _refuse_ids(raw, take_census(raw.target, raw.rows, raw.comm).n_categories, MOST_CLASSES)


def learnable_classes(raw: RawData) -> set[Any]:
    found = set(labels_and_codes(raw)[0].values())
    _refuse_ids(raw, len(found), max(100, raw.global_count() // 2))
    return found


def _refuse_ids(raw: RawData, n_classes: int, most: int) -> None:
    if n_classes > most:
        raise DataError(
            f"target {raw.target.name!r} has {n_classes} classes in {raw.global_count()} rows, too many to "
            f"learn: the limit is {most:,}\n\n"
            "If it holds numbers, cast it to a numeric dtype and use regression. Otherwise merge rare classes."
        )


def _read_offsets(raw: RawData) -> np.ndarray | None:
    offsets, exposures = raw.numbers("offset"), raw.numbers("exposure")
    if exposures is not None:
        fix = "An exposure must be above 0. Drop those rows."
        refuse(exposures <= 0, raw.roles["exposure"], "exposure", "values of 0 or less", fix, raw.comm)
    return _total_offsets(offsets, exposures)


def offsets_to_predict(roles: dict[str, Column], strict: bool) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The offsets, and which are not missing. Here an exposure may be 0."""
    values, are_known = {}, None
    for role, column in roles.items():
        if column.count_missing() == len(column):
            column = replace(column, kind="empty")
        require_numbers(column, role)
        numbers, present = column.read()
        refuse(strict & ~present, column, role, "null or NaN values", "With `strict=False` they predict null.")
        values[role] = np.where(present, numbers.astype(np.float64), 0.0)
        are_known = present if are_known is None else are_known & present
        refuse(np.isinf(values[role]), column, role, "infinite values", "Drop or clip them.")
    if "exposure" in values:
        refuse(values["exposure"] < 0, roles["exposure"], "exposure", "negative values", "It must be 0 or more.")
    return _total_offsets(values.get("offset"), values.get("exposure")), are_known


def _total_offsets(offsets: np.ndarray | None, exposures: np.ndarray | None) -> np.ndarray | None:
    if exposures is None:
        return offsets
    logs = np.where(exposures == 0, -np.inf, log(exposures))
    return logs if offsets is None else offsets + logs


def _read_events(raw: RawData) -> np.ndarray | None:
    if (events := raw.numbers("event")) is None:
        return None
    fix = "It must be true or 1 where the event was seen, and false or 0 where the time is censored."
    is_bad = (events != 0) & (events != 1)
    refuse(is_bad, raw.roles["event"], "event", "values other than 0 and 1", fix, raw.comm)
    return events == 1


def read_groups(raw: RawData) -> np.ndarray | None:
    if (column := raw.roles.get("group")) is None:
        return None
    groups, present = read_identities(column, raw.rows)
    refuse(~present, column, "group", "null or NaN values", "Every row must belong to a query.", raw.comm)
    return groups
