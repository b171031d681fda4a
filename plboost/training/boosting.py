"""The boosting loop."""

from dataclasses import dataclass

import numpy as np

from plboost.backends import open_backend
from plboost.backends.workload import Rows, Workload
from plboost.index.gradient_index import GradientIndex
from plboost.model.ensemble import Record
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets
from plboost.options import Options
from plboost.runtime.threads import default_threads
from plboost.training.monitor import Monitor
from plboost.training.progress import progress_bar
from plboost.tree.grower import Grower, GrownTree, counts_rows
from plboost.tree.scale import Scale, quantize

_MOST_ROUNDS = 10_000  # when early stopping alone is to end training

Binned = tuple[GradientIndex, Targets]


@dataclass
class Boosted:
    base_scores: np.ndarray
    trees: list[GrownTree]  # up to the best round
    n_rounds: int
    history: list[Record]


def boost(objective: Objective, train: Binned, valid: Binned | None, options: Options) -> Boosted:
    index, targets = train
    base_scores = objective.base_scores(targets)
    grower = Grower(index, options)
    workload = Workload(
        objective,
        _starting(train, base_scores),
        _starting(valid, base_scores) if valid else None,
        grower.n_slots,
        counts_rows(options),
    )
    monitor = Monitor(objective, workload.train, workload.valid, options)
    scales, trees = [Scale()] * objective.n_outputs, []
    with (
        open_backend(workload, options.get("n_threads") or default_threads()) as backend,
        progress_bar(options.get("progress"), options.get("n_estimators")) as report,
    ):
        for round in range(1, options.get("n_estimators", _MOST_ROUNDS) + 1):
            backend.start_round()
            for output in range(objective.n_outputs):
                scales[output] = quantize(backend, output, scales[output], targets.n_copies)
                trees.append(grower.grow(backend, output, scales[output]))
            stop = monitor.should_stop(backend, round)
            report(lambda: monitor.describe(backend))
            if stop:
                break
    n_rounds = monitor.best_round
    return Boosted(base_scores, trees[: n_rounds * objective.n_outputs], n_rounds, monitor.history)


def _starting(rows: Binned, base_scores: np.ndarray) -> Rows:
    index, targets = rows
    return Rows(index, targets, np.repeat(base_scores[:, None], index.n_rows, axis=1))
