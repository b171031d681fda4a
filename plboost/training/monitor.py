"""Scoring each round, and deciding when to stop."""

import math

from plboost.backends.protocol import Backend, Part
from plboost.backends.workload import Rows
from plboost.errors import DataError
from plboost.model.ensemble import Record
from plboost.objectives.metrics import find_metrics
from plboost.objectives.objective import Objective
from plboost.options import Options

_GLANCE = 50_000  # rows that the progress bar scores when nothing else is


class Monitor:
    """Scores the validation rows if there are any, or else the training rows if a metric was asked for."""

    def __init__(self, objective: Objective, train: Rows, valid: Rows | None, options: Options) -> None:
        self._objective, self._targets = objective, (valid or train).targets
        self._part: Part = "valid" if valid else "train"
        self._metrics = find_metrics(options.get("metric"), objective)
        self._records = valid is not None or "metric" in options
        self._patience = options.get("early_stopping_rounds")
        self._best_loss = math.inf
        self.best_round = 0
        self.history: list[Record] = []
        decisive = self._metrics[-1]
        if self._patience and valid and math.isnan(decisive.compute(objective, valid.targets, valid.scores)):
            raise DataError(
                f"metric {decisive.name!r} is undefined on the {len(valid.targets)} held-out rows, "
                "so it cannot stop training\n\nHold out more rows, of every class, or choose another `metric`."
            )

    def should_stop(self, backend: Backend, round: int) -> bool:
        """Record a round that has just ended."""
        if self._records:
            scores = backend.scores(self._part)
            for metric in self._metrics:
                value = metric.compute(self._objective, self._targets, scores)
                self.history.append(Record(round, self._part, metric.name, value))
        if self._patience is None:
            self.best_round = round
            return False
        loss = -value if metric.higher_is_better else value
        if loss < self._best_loss or not self.best_round:
            self._best_loss, self.best_round = loss, round
        return round - self.best_round >= self._patience

    def describe(self, backend: Backend) -> str:
        metric = self._metrics[-1]
        if self._records:
            value = self.history[-1].value
        else:
            rows = slice(None, None, len(self._targets) // _GLANCE + 1)
            value = metric.compute(self._objective, self._targets.take(rows), backend.scores("train")[:, rows])
        return f"{self._part} {metric.name} {value:.5g}"
