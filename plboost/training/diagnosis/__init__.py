"""Telling the user when a fit is very probably not what was meant. docs/warnings.md lists the findings.

Each check returns a message or None, and only the first message is issued. All machines run the same checks.
"""

from plboost.data.column import Column
from plboost.model.ensemble import Ensemble
from plboost.options import Options
from plboost.training.data import BinnedData
from plboost.training.diagnosis import learning, unparsed
from plboost.training.diagnosis.probes import Probes
from plboost.training.task import Task


def diagnose_columns(
    task: Task, rows: BinnedData, given: Options, categorical: set[str], ids: list[Column]
) -> str | None:
    """Before training, which for hundreds of false classes would take long."""
    return unparsed.in_target(task, rows.raw, given) or unparsed.in_features(task, rows, categorical, ids)


def diagnose_model(
    task: Task, rows: BinnedData, options: Options, model: Ensemble, has_stopped: bool
) -> str | None:
    """`has_stopped` says that a metric chose the rounds."""
    probes = Probes(task, rows, options, model)
    return (
        learning.no_split(probes)
        or (learning.reversed_metric(probes) if has_stopped else None)
        or learning.no_progress(probes)
        or learning.leak(probes)
    )
