"""Finding what a fit would refuse from its options and its columns' types alone, while its stream is unread."""

from typing import Any

from plboost.backends import require_device
from plboost.data.raw import require_numbers
from plboost.errors import DataError, OptionError
from plboost.objectives.targets import FOR_CLASSES, holds_classes
from plboost.options import Options
from plboost.training.checkpoint import read_checkpoint
from plboost.training.prepared import Inputs, check_class_weight
from plboost.training.task import Task, default_objective, resolve_as


def dry_run(empty: Inputs, given: Options) -> list[Task]:
    """The tasks that the rows may turn out to pose, of which there is at least one. `outline` has no rows."""
    require_device(given.get("device", "cpu"))
    tasks: list[Task] = []
    # By their text, which may not depend on the objective. A kept error would hold the callers' data in a cycle.
    refusals: dict[str, tuple[Any, type[Exception]]] = {}
    for name in _possible_objectives(empty, given.get("objective", "auto")):
        try:
            tasks.append(_resolve(name, empty, given))
        except (DataError, OptionError) as error:
            refusals.setdefault(str(error), (name, type(error)))
    if tasks:
        return tasks
    text, (_, kind) = next(iter(refusals.items()))
    if len(refusals) > 1:
        text = "\n\n".join(f"if the rows call for {name!r}: {own}" for own, (name, _) in refusals.items())
    raise kind(text)


def dry_run_binning(empty: Inputs, given: Options) -> None:
    """For a dataset, whose fits may yet change all other options."""
    names = _possible_objectives(empty, given.get("objective", "auto"))
    check_class_weight(given, has_classes=any(name in FOR_CLASSES for name in names))


def _possible_objectives(empty: Inputs, asked: Any) -> list[Any]:
    column, target = empty.train.target, empty.target
    if asked != "auto":
        return [asked]
    if holds_classes(empty.train, target, asked):
        return list(FOR_CLASSES) if column.kind == "category" else ["binary"]
    may_be_bits = column.kind == "number" and column.dtype.kind in "iu" and "event" not in target.roles
    return [default_objective(target)] + ["binary"] * may_be_bits


def _resolve(name: Any, empty: Inputs, given: Options) -> Task:
    task, options = resolve_as(name, empty.target, empty, given)
    for column in empty.train.targets:
        if column.kind != "category" or name not in FOR_CLASSES:
            require_numbers(column, "target")
    if "checkpoint" in options:
        read_checkpoint(options)
    return task
