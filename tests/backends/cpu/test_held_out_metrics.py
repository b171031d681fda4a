"""The metrics that the CPU backend computes by itself, against those in NumPy."""

import numpy as np
import pytest
import seams

from plboost.backends.cpu.metrics import Metrics
from plboost.metrics import find_metrics
from plboost.metrics.pointwise import RowLoss
from plboost.objectives.targets import Targets
from plboost.runtime.thread_pool import ThreadPool

objectives = pytest.mark.parametrize(
    ("name", "n_classes"), [("squared_error", None), ("binary", 2), ("multiclass", 5)]
)


def held_out(name, n_classes, n_rows, is_weighted):
    rng, objective = np.random.default_rng(0), seams.objective_of(name, n_classes)
    values = rng.integers(n_classes, size=(1, n_rows)).astype(float) if n_classes else rng.normal(size=(1, n_rows))
    scores = rng.normal(size=(objective.n_outputs, n_rows)) * rng.lognormal(0, 3, n_rows)
    return objective, Targets(values, rng.lognormal(size=n_rows) if is_weighted else None), scores


@objectives
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("n_rows", "n_threads"), [(1, 1), (1500, 1), (5003, 3)])
def test_the_same_bits(name, n_classes, is_weighted, n_rows, n_threads):
    objective, targets, scores = held_out(name, n_classes, n_rows, is_weighted)
    (metric,) = find_metrics(None, objective)
    with ThreadPool(n_threads) as pool:
        metrics = Metrics(objective, targets, scores, pool)
        for _ in range(2):
            assert metrics.compute(metric.row_loss) == metric.compute(objective, targets, scores)
            scores /= 3
        assert metrics.compute(RowLoss.ERROR) is None


@objectives
@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf])
def test_scores_that_are_not_finite_are_left_to_numpy(name, n_classes, score):
    objective, targets, scores = held_out(name, n_classes, 600, False)
    scores[-1, 555] = score
    (metric,) = find_metrics(None, objective)
    assert Metrics(objective, targets, scores, ThreadPool(1)).compute(metric.row_loss) is None
