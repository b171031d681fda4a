"""Trying options on some of a fit's own rows, held out in turn."""

import math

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


class Curve:
    """The held-out metrics of each round, on one fold or several. The last metric decides."""

    def __init__(self, names: list[str], runs: list[list[list[float]]], sign: int) -> None:
        best = [_best([sign * values[-1] for values in run]) for run in runs]
        self.loss = math.fsum(loss for loss, _ in best) / len(runs)
        self.n_rounds = round(sum(number for _, number in best) / len(runs))
        self._names, self._runs = names, runs

    def history(self, rounds_before: int, n_rounds: int) -> list[Record]:
        """The folds' mean, in the rounds of a fit that takes `n_rounds` steps to get as far as the best one."""
        runs = self._runs  # one that has stopped keeps its last values
        return [
            Record(
                rounds_before + (at + 1) * n_rounds // self.n_rounds,
                "holdout",
                name,
                math.fsum(run[min(at, len(run) - 1)][metric] for run in runs) / len(runs),
            )
            for at in range(max(map(len, runs)))
            for metric, name in enumerate(self._names)
        ]


def _best(losses: list[float]) -> tuple[float, int]:
    """The least loss and its round. A mean over the neighbouring rounds keeps a lucky one from winning."""
    spans = (losses[at - min(at // 5, 5) : at + min(at // 5, 5) + 1] for at in range(len(losses)))
    means = [math.fsum(span) / len(span) if all(map(math.isfinite, span)) else math.inf for span in spans]
    return min(means), means.index(min(means)) + 1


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
        return Curve([metric.name for metric in self._metrics], runs, self._sign)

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
