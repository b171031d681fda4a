"""The dry run: finding what a fit would refuse from its options and dtypes alone, while its stream is unread."""

from typing import Any

from plboost.backends import require_device
from plboost.data.raw import RawData, require_numbers
from plboost.errors import DataError, OptionError
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import FOR_CLASSES, holds_classes
from plboost.options.params import Params
from plboost.training.checkpoint import read_checkpoint
from plboost.training.context import RunContext
from plboost.training.prepare import check_class_weight
from plboost.training.task import Task, default_objective, resolve_as


def dry_run(empty: RawData, params: Params, context: RunContext, init: Ensemble | None) -> list[Task]:
    """The tasks that the rows may turn out to be, of which there is at least one. `empty` has no rows."""
    require_device(context.device)
    tasks: list[Task] = []
    # By their text, which may not depend on the objective. A kept error would hold the callers' data in a cycle.
    refusals: dict[str, tuple[Any, type[Exception]]] = {}
    for name in _possible_objectives(empty, params.objective):
        try:
            tasks.append(_resolve(name, empty, params, context, init))
        except (DataError, OptionError) as error:
            refusals.setdefault(str(error), (name, type(error)))
    if tasks:
        return tasks
    text, (_, kind) = next(iter(refusals.items()))
    if len(refusals) > 1:
        text = "\n\n".join(f"if the rows call for {name!r}: {own}" for own, (name, _) in refusals.items())
    raise kind(text)


def dry_run_binning(empty: RawData, params: Params) -> None:
    """For a dataset, whose fits may yet change all other options."""
    names = _possible_objectives(empty, params.objective)
    is_single = not isinstance(empty.schema.name, list)
    check_class_weight(params, has_classes=is_single and any(name in FOR_CLASSES for name in names))


def _possible_objectives(empty: RawData, asked: Any) -> list[Any]:
    column, target = empty.target, empty.schema
    if asked != "auto":
        return [asked]
    if holds_classes(empty, asked):
        return list(FOR_CLASSES) if column.kind == "category" else ["binary"]
    may_be_bits = column.kind == "number" and column.dtype.kind in "iu" and "event" not in target.roles
    return [default_objective(target)] + ["binary"] * may_be_bits


def _resolve(name: Any, empty: RawData, params: Params, context: RunContext, init: Ensemble | None) -> Task:
    task, params = resolve_as(name, empty.schema, empty, params, init)
    for column in empty.targets:
        if column.kind != "category" or name not in FOR_CLASSES:
            require_numbers(column, "target")
    if context.checkpoint:
        read_checkpoint(context.checkpoint, params)
    return task
