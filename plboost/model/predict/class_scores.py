"""The metrics of a model with many classes, without holding a score for every class of every row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plboost.data.column import Column
from plboost.metrics import Metric
from plboost.metrics.ordering import auc, average_precision
from plboost.model.predict.scorer import Scorer
from plboost.numerics.maths import exp
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets


class ClassScores:
    """The raw scores of the rows that a mask selects, computed again for each metric."""

    def __init__(self, scorer: Scorer, columns: Sequence[Column], rows: np.ndarray | None) -> None:
        self._scorer, self._columns, self._rows = scorer, columns, rows

    def compute(self, metric: Metric, objective: Objective, targets: Targets) -> float:
        """The same bits as from all scores at once."""
        if metric.row_loss is not None:
            return targets.global_mean(self._losses(metric, objective, targets))
        if metric.compute in (auc, average_precision):
            in_turn: Any = _Probabilities(self._probabilities)
            return metric.compute(in_turn, targets, np.broadcast_to(0.0, (objective.n_outputs, len(targets))))
        return metric.compute(objective, targets, np.hstack(list(self._blocks())))

    def _blocks(self) -> Iterator[np.ndarray]:
        for block, raw in self._scorer.blocks(self._columns):
            yield raw if self._rows is None else np.compress(self._rows[block], raw, axis=1)

    def _losses(self, metric: Metric, objective: Objective, targets: Targets) -> np.ndarray:
        losses, start = list[np.ndarray](), 0
        for raw in self._blocks():
            metric.compute(objective, _Recorder(targets.values[:, start : start + raw.shape[1]], seen=losses), raw)
            start += raw.shape[1]
        return np.concatenate(losses)

    def _probabilities(self) -> Iterator[np.ndarray]:
        """Each class's, by the operations of `Multiclass.mean`."""
        parts = [(top := raw.max(axis=0), sum(exp(raw - top))) for raw in self._blocks()]
        tops, totals = map(np.concatenate, zip(*parts, strict=True))
        for scorer in self._scorer.of_each_output():
            raw = scorer.scores(self._columns)[0]
            yield exp((raw if self._rows is None else raw[self._rows]) - tops) / totals


@dataclass
class _Recorder(Targets):
    """Keeps the rows' losses that a metric asks it to average."""

    seen: list[np.ndarray] = field(default_factory=list)

    def global_mean(self, values: np.ndarray) -> float:
        self.seen.append(values)
        return 0.0


@dataclass
class _Probabilities:
    """Stands for the objective in a metric that takes the classes in turn."""

    each: Callable[[], Iterator[np.ndarray]]

    def mean(self, raw: Any) -> Iterator[np.ndarray]:
        return self.each()
