"""Finding what a fit would refuse from its options and its columns' types alone, while its stream is unread."""

from typing import Any

from plboost.backends import require_device
from plboost.data.examples import require_numbers
from plboost.errors import DataError, OptionError
from plboost.objectives.targets import FOR_CLASSES, holds_classes
from plboost.options import Options
from plboost.training.checkpoint import read_checkpoint
from plboost.training.prepared import Inputs, check_class_weight
from plboost.training.problem import Problem, default_objective, pose_as


def rehearse(outline: Inputs, given: Options) -> list[Problem]:
    """The problems that the rows may turn out to pose, of which there is at least one. `outline` has no rows."""
    require_device(given.get("device", "cpu"))
    problems: list[Problem] = []
    # By their text, which may not depend on the objective. A kept error would hold the callers' data in a cycle.
    refusals: dict[str, tuple[Any, type[Exception]]] = {}
    for name in _possible_objectives(outline, given.get("objective", "auto")):
        try:
            problems.append(_pose(name, outline, given))
        except (DataError, OptionError) as error:
            refusals.setdefault(str(error), (name, type(error)))
    if problems:
        return problems
    text, (_, kind) = next(iter(refusals.items()))
    if len(refusals) > 1:
        text = "\n\n".join(f"if the rows call for {name!r}: {own}" for own, (name, _) in refusals.items())
    raise kind(text)


def rehearse_binning(outline: Inputs, given: Options) -> None:
    """For a dataset, whose fits may yet change all other options."""
    names = _possible_objectives(outline, given.get("objective", "auto"))
    check_class_weight(given, has_classes=any(name in FOR_CLASSES for name in names))


def _possible_objectives(outline: Inputs, asked: Any) -> list[Any]:
    column, target = outline.train.target, outline.target
    if asked != "auto":
        return [asked]
    if holds_classes(outline.train, target, asked):
        return list(FOR_CLASSES) if column.kind == "label" else ["binary"]
    may_be_bits = column.kind == "number" and column.dtype.kind in "iu" and "event" not in target.roles
    return [default_objective(target)] + ["binary"] * may_be_bits


def _pose(name: Any, outline: Inputs, given: Options) -> Problem:
    problem, options = pose_as(name, outline.target, outline, given)
    for column in outline.train.targets:
        if column.kind != "label" or name not in FOR_CLASSES:
            require_numbers(column, "target")
    if "checkpoint" in options:
        read_checkpoint(options)
    return problem
