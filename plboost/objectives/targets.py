"""The target as numbers, and what a model remembers of it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from plboost.data.column import Column
from plboost.data.examples import Examples, read_complete, read_numbers
from plboost.errors import DataError, OptionError, listing

_MOST_CLASSES = 10_000
_LARGEST_MEAN_COUNT = 16  # beyond it, exact counts would fill the histograms' packed cells too often


@dataclass
class Targets:
    """Per row: the target, or the position of its class, and its weight."""

    values: np.ndarray
    weights: np.ndarray | None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice) -> "Targets":
        return Targets(self.values[rows], None if self.weights is None else self.weights[rows])

    @cached_property
    def weights_are_counts(self) -> bool:
        weights = self.weights
        if weights is None or (weights != np.rint(weights)).any() or weights.max() > 2**20:
            return False
        return bool(weights.sum() <= _LARGEST_MEAN_COUNT * len(weights))

    @cached_property
    def n_copies(self) -> int:
        """The number of rows, as it would be with copies in place of counts."""
        return int(self.weights.sum()) if self.weights is not None and self.weights_are_counts else len(self)


@dataclass(frozen=True)
class TargetSchema:
    name: str | None  # None for an expression
    dtype: dict[str, Any] = field(default_factory=dict)  # its Polars dtype, spelled out
    classes: list[Any] | None = None

    def encode(self, examples: Examples) -> Targets:
        if self.classes is None:
            return Targets(read_numbers(examples.target, examples.rows, "target"), examples.weights())
        labels, codes = _labels_and_codes(examples)
        positions = {label: position for position, label in enumerate(self.classes)}
        if unknown := [label for label in labels.values() if label not in positions]:
            raise DataError(
                f"target {examples.target.name!r} has labels that the training rows did not: {listing(unknown)}\n\n"
                f"The classes are {listing(self.classes)}. Drop the other rows."
            )
        table = np.zeros(max(labels) + 1)
        table[list(labels)] = [positions[label] for label in labels.values()]
        return Targets(table[codes], examples.weights())

    def with_classes(self, examples: Examples, objective: str, positive: object) -> "TargetSchema":
        name, found = examples.target.name, set(_labels_and_codes(examples)[0].values())
        classes = [label for label in self.dtype.get("categories") or sorted(found) if label in found]
        if len(classes) < 2:
            raise DataError(f"target {name!r} has the single class {classes[0]!r}\n\nAt least two are needed.")
        if objective == "binary" and len(classes) > 2:
            raise DataError(
                f"objective 'binary' needs two classes, but target {name!r} has {len(classes)}: "
                f"{listing(classes)}\n\n"
                "Use `objective='multiclass'`, or a Boolean expression as the target."
            )
        if len(classes) > min(_MOST_CLASSES, max(100, len(examples) // 2)):
            raise DataError(
                f"target {name!r} has {len(classes)} classes in {len(examples)} rows, too many to learn\n\n"
                "If it holds numbers, cast it to a numeric dtype and use regression. Otherwise merge rare classes."
            )
        if positive is not None:
            if positive not in classes:
                raise OptionError(f"`positive` is {positive!r}, but target {name!r} has {listing(classes)}")
            classes.sort(key=lambda label: bool(label == positive))
        return replace(self, classes=classes)


def holds_classes(examples: Examples) -> bool:
    """Labels and Booleans do, and so do integers that are just 0 and 1."""
    target = examples.target
    if target.kind != "number":
        return target.kind == "label"
    if target.dtype.kind not in "iu":
        return target.dtype.kind == "b"
    values = read_complete(target, examples.rows, "target")
    return bool(values.min() == 0 and values.max() == 1)


def _labels_and_codes(examples: Examples) -> tuple[dict[int, Any], np.ndarray]:
    """The labels that occur, by their codes, and each row's code."""
    target: Column = examples.target
    if target.kind == "label":
        target = target.as_codes()
        assert target.dictionary is not None
        codes = read_complete(target, examples.rows, "target")
        return {code: target.dictionary[code] for code in np.unique(codes).tolist()}, codes
    read_numbers(target, examples.rows, "target")  # for its errors; large integers would be rounded in it
    values = target.read(examples.rows)[0]
    distinct = np.unique(values)
    labels = distinct + 0.0 if distinct.dtype.kind == "f" else distinct
    return dict(enumerate(labels.tolist())), distinct.searchsorted(values)
