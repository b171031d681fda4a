"""Trying options on some of a fit's own rows, held out in turn."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from plboost.metrics import find_metrics
from plboost.model.ensemble import Record
from plboost.options import Options, thread_count
from plboost.training.binned import Binned
from plboost.training.boosting import Booster
from plboost.training.encoding import with_statistics
from plboost.training.holdout import choose_binned, deal
from plboost.training.monitor import Round
from plboost.training.problem import Problem

N_FOLDS = 5
_TOLERANCE = 1e-4  # of all that the loss has fallen: less is no progress


@dataclass
class Curve:
    """The held-out metrics of each round, averaged over folds."""

    names: list[str]
    values: np.ndarray  # (rounds, metrics); the last metric decides
    sign: int  # that makes it a loss

    def __post_init__(self) -> None:
        """A mean over the neighbouring rounds keeps one lucky round from winning."""
        losses = [self.sign * value if value == value else math.inf for value in self.values[:, -1].tolist()]
        spans = (losses[at - at // 5 : at + at // 5 + 1] for at in range(len(losses)))
        means = [sum(span) / len(span) for span in spans]
        self.loss = min(means)
        self.n_rounds = means.index(self.loss) + 1

    def history(self, rounds_before: int, n_rounds: int) -> list[Record]:
        """In the rounds of a fit that takes `n_rounds` smaller steps to get as far as the best one."""
        return [
            Record(rounds_before + number * n_rounds // self.n_rounds, "holdout", name, value)
            for number, row in enumerate(self.values.tolist(), start=1)
            for name, value in zip(self.names, row, strict=True)
        ]


class Trials:
    """Under `split_time` there is one fold, of the latest rows. Too few rows give none."""

    def __init__(self, problem: Problem, rows: Binned, options: Options) -> None:
        self._problem, self._rows = problem, rows
        self._metrics = find_metrics(options.get("metric"), problem.objective)
        self._sign = -1 if self._metrics[-1].higher_is_better else 1
        has_classes, how = (
            bool(problem.target.classes),
            (options["seed"], problem.ties(rows), thread_count(options)),
        )
        if "split_time" in rows.examples.roles:
            masks = [choose_binned(rows, has_classes, 1 / N_FOLDS, *how)]
        else:
            folds = deal(rows, N_FOLDS, has_classes, *how)
            masks = [folds == fold for fold in range(N_FOLDS)]
        self._masks = list(filter(self._can_judge, masks))
        self._parts: dict[int, tuple[Binned, Binned | None]] = {}
        self._runs: dict[tuple[str, int], list[list[float]]] = {}

    def __len__(self) -> int:
        return len(self._masks)

    def run(self, options: Options, n_folds: int) -> Curve:
        """`n_estimators` is the most rounds, and `early_stopping_rounds` the patience. No fold runs twice."""
        runs = [self._run(options, fold) for fold in range(n_folds)]
        length = max(map(len, runs))
        total = sum(np.array(run + run[-1:] * (length - len(run))) for run in runs)
        return Curve([metric.name for metric in self._metrics], cast(np.ndarray, total) / n_folds, self._sign)

    def _run(self, options: Options, fold: int) -> list[list[float]]:
        if (key := (str(options["max_leaves"]), fold)) in self._runs:
            return self._runs[key]
        if fold not in self._parts:
            held = self._masks[fold]
            self._parts[fold] = with_statistics(
                self._problem, self._rows.take(~held), self._rows.take(held), options
            )
        values: list[list[float]] = []
        least: list[float] = []  # the best loss up to each round
        quiet = options | {"progress": False if options.get("progress") is False else None}
        patience = quiet.pop("early_stopping_rounds") or 1

        def has_stalled(round: Round) -> bool:
            values.append(list(round.metrics.values()))
            least.append(min([*least[-1:], self._sign * values[-1][-1]]))
            return len(least) > patience and not least[-1 - patience] - least[-1] > _TOLERANCE * (
                least[0] - least[-1]
            )

        Booster(self._problem, *self._parts[fold], quiet | {"callbacks": [has_stalled]}).run(None)
        self._runs[key] = values
        return values

    def _can_judge(self, held: np.ndarray) -> bool:
        """Each side needs rows and events, and a metric such as `auc` needs every class."""
        targets, objective = self._rows.targets, self._problem.objective
        counted = np.ones(len(held), bool) if targets.events is None else targets.events
        if not all(targets.cluster.any(counted[side].any()) for side in (held, ~held)):
            return False
        metric = self._metrics[-1]
        return metric.row_loss is not None or not math.isnan(
            metric.compute(objective, targets.take(held), np.zeros((objective.n_outputs, np.count_nonzero(held))))
        )
