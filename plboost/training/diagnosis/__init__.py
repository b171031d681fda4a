"""Telling the user when a fit is very probably not what was meant. docs/warnings.md lists the findings.

Each check returns a message or None, and only the first message is issued. All machines run the same checks.
"""

from plboost.model.ensemble import Ensemble
from plboost.options.params import Params
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData
from plboost.training.diagnosis import learning, unparsed
from plboost.training.diagnosis.probes import Probes
from plboost.training.task import Task


def diagnose_columns(task: Task, data: BinnedData, params: Params) -> str | None:
    """Before training, which for hundreds of false classes would take long."""
    return unparsed.in_target(task, data.raw, params) or unparsed.in_features(task, data)


def diagnose_model(
    task: Task, data: EncodedData, params: Params, context: RunContext, model: Ensemble
) -> str | None:
    probes = Probes(task, data, params, context, model)
    checks = learning.no_split, learning.reversed_metric, learning.no_progress, learning.leak
    return next(filter(None, (check(probes) for check in checks)), None)
