"""Early stopping: scoring each round, and deciding when to stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plboost.backends.protocol import Backend, Part
from plboost.backends.workload import Workload
from plboost.collective.communicator import ALONE
from plboost.errors import DataError
from plboost.metrics import Metric
from plboost.metrics.pointwise import RowLoss
from plboost.model.ensemble import Record
from plboost.options.params import Params
from plboost.training.task import Task

_GLANCE = 50_000  # rows that the progress bar scores when nothing else is
_SETTLED = 10  # the learning rate times the rounds by which predicted classes have changed, if they ever will


@dataclass(frozen=True)
class Round:
    """What a callback is given after each round."""

    round: int  # counted from 1, and on from the rounds of `init_model`
    set: str  # the rows that were scored: "train" or "valid"
    metrics: dict[str, float]


Callbacks = Sequence[Callable[[Round], object]]


def any_says_stop(callbacks: Callbacks, round: Round) -> bool:
    """Every callback hears of the round, even if an earlier one says stop."""
    answers = [callback(replace(round, metrics=dict(round.metrics))) for callback in callbacks]
    return any(answer is True or (getattr(answer, "dtype", None) == "bool" and answer) for answer in answers)


class Mean(NamedTuple):
    """In place of a backend, for the scores of several members."""

    backends: list[Backend]

    def scores(self, part: Part) -> np.ndarray:
        return mean_scores([each.scores(part) for each in self.backends])

    def metric(self, part: Part, loss: RowLoss) -> None:
        return None


def mean_scores(scores: Sequence[np.ndarray]) -> np.ndarray:
    return sum(scores[1:], scores[0]) / len(scores)


class Monitor:
    """Scores the held-out rows if there are any, or else the training rows if someone wants to know."""

    def __init__(
        self, task: Task, workload: Workload, params: Params, callbacks: Callbacks, history: list[Record]
    ) -> None:
        rows, objective = workload.valid or workload.train, task.objective
        self._objective, self._metrics, self._targets = objective, task.metrics, rows.targets
        self._part: Part = "valid" if workload.valid else "train"
        self._records = bool(workload.valid or params.metric)
        self._callbacks, self._patience = callbacks, params.early_stopping_rounds
        self._best_loss, self._latest = math.inf, dict[str, float]()
        self._flat_until, self._most_flat = (
            task.rounds_before,
            task.rounds_before + _SETTLED * params.n_members / params.learning_rate,
        )
        self.best_round: int | None = None  # None without early stopping
        self.history = list(history)
        if self._patience:
            decisive = self._metrics[-1]
            self._require_defined(decisive, decisive.compute(objective, rows.targets, rows.scores))
            for record in history:  # of a fit that is being resumed
                if record.round > task.rounds_before and (record.set, record.metric) == (self._part, decisive.name):
                    self._compare(record.round, record.value)

    @property
    def is_watching(self) -> bool:
        return bool(self._records or self._callbacks)

    def score(self, backend: Backend | Mean, round: int) -> None:
        if self.is_watching:
            self._latest = {each.name: self._evaluate(backend, each) for each in self._metrics}
        if self._records:
            self.history += [Record(round, self._part, name, value) for name, value in self._latest.items()]
        if self._patience:
            self._compare(round, self.history[-1].value)

    def has_stalled(self, round: int) -> bool:
        since = max(self.best_round or round, self._flat_until)
        return round - since >= (self._patience or math.inf)

    def is_told_to_stop(self, round: int) -> bool:
        return any_says_stop(self._callbacks, Round(round, self._part, self._latest))

    def describe(self, backend: Backend | Mean) -> str:
        """Only one machine describes a round, so without a recorded value it glances at its own rows."""
        metric, targets = self._metrics[-1], self._targets
        value = self._latest.get(metric.name)
        if value is None and (value := self._on_device(backend, metric)) is None:
            rows = slice(None, None, len(targets) // _GLANCE + 1) if targets.groups is None else slice(_GLANCE)
            own, scores = replace(targets.take(rows), comm=ALONE), backend.scores(self._part)[:, rows]
            value = metric.compute(self._objective, own, scores) if len(own) else math.nan
        return f"{self._part} {metric.name} {value:.5g}"

    def _evaluate(self, backend: Backend | Mean, metric: Metric) -> float:
        value = self._on_device(backend, metric)
        return (
            metric.compute(self._objective, self._targets, backend.scores(self._part)) if value is None else value
        )

    def _on_device(self, backend: Backend | Mean, metric: Metric) -> float | None:
        return backend.metric(self._part, metric.row_loss) if metric.row_loss else None

    def _compare(self, round: int, value: float) -> None:
        loss = -value if self._metrics[-1].higher_is_better else value
        if loss < self._best_loss or self.best_round is None:
            self._best_loss, self.best_round = loss, round
        # While every row is still predicted to be of the commonest class, waiting costs no patience.
        is_flat = loss == self._best_loss and round == self._flat_until + 1 and round <= self._most_flat
        if is_flat and self._metrics[-1].counts_decisions:
            self._flat_until = round

    def _require_defined(self, metric: Metric, value: float) -> None:
        if math.isnan(value):
            raise DataError(
                f"metric {metric.name!r} is undefined on the {self._targets.global_count()} held-out rows, "
                "so it cannot stop training\n\nHold out more rows, of every class, or choose another `metric`."
            )
