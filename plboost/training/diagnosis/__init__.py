"""Telling the user when a fit is very probably not what was meant. docs/warnings.md lists the findings.

Each check returns a message or None, and only the first message is issued. All machines run the same checks.
"""

from dataclasses import replace

from plboost.errors import listing
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import holds_classes
from plboost.options.params import Params
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData
from plboost.training.diagnosis import learning, unparsed
from plboost.training.diagnosis.probes import Probes
from plboost.training.task import Task


def diagnose_columns(task: Task, data: BinnedData, params: Params) -> str | None:
    """Before training, which for hundreds of false classes would take long."""
    finding = _labels_as_numbers(task, data, params) or unparsed.in_target(task, data.raw, params)
    return finding or unparsed.in_features(task, data)


def _labels_as_numbers(task: Task, data: BinnedData, params: Params) -> str | None:
    """Any one of these targets would be taken for classes."""
    raw, names = data.raw, task.target.name
    if not isinstance(names, list) or "objective" in params.given:
        return None
    if not all(
        holds_classes(replace(raw, targets=[each], schema=replace(raw.schema, name=None)), "auto")
        for each in raw.targets
    ):
        return None
    return (
        f"the targets {listing(names)} are all true or false, or 1 or 0, but a list of targets is learned as "
        "numbers\n\nFor a probability of each label, set `objective='binary'`. "
        "For numbers, set `objective='squared_error'`."
    )


def diagnose_model(
    task: Task, data: EncodedData, params: Params, context: RunContext, model: Ensemble
) -> str | None:
    probes = Probes(task, data, params, context, model)
    checks = learning.no_split, learning.reversed_metric, learning.no_progress, learning.leak
    return next(filter(None, (check(probes) for check in checks)), None)
