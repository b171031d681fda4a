"""Fitting the slopes of `trend`, by the objective's own loss, before the trees are grown on top of them.

A slope that is fitted alone takes up part of a season, and of any feature that drifts. So it is backfitted: a few
quick trees that do not see the trend's feature explain what they can, and the slope is fitted again beside them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from plboost.data.raw import LARGEST
from plboost.data.schema import Feature, find_features
from plboost.model.trend import Trend, read_positions
from plboost.numerics.hashing import separate_duplicates
from plboost.numerics.maths import exact_sum, log
from plboost.objectives.elementwise import Loss, derivatives_of
from plboost.objectives.objective import Derivatives, Objective, constant_scores, solve_constant
from plboost.objectives.registry import make_objective
from plboost.objectives.targets import Targets
from plboost.options.params import Params
from plboost.runtime.thread_pool import ThreadPool
from plboost.training.boosting import Booster
from plboost.training.context import RunContext
from plboost.training.data import EncodedData, Line
from plboost.training.task import Task

_BACKFITS, _SWEEPS = 3, 2
_QUICK = {
    "n_estimators": 30,
    "learning_rate": 0.3,
    "grow_policy": "depthwise",
    "max_depth": 4,
    "max_leaves": 0,
    "split_noise": 0.0,
    "subsample": 1.0,
    "tree_method": "hist",
    **dict.fromkeys(("early_stopping_rounds", "members", "crosses")),
}


def fit_line(task: Task, data: EncodedData, params: Params, context: RunContext) -> Line:
    features = [cuts.feature for cuts in data.index.cuts]
    alone = replace(data, valid=None, excluded=data.excluded | {(params.trend, "")})
    has_others = any(each.key not in alone.excluded for each in features)
    with ThreadPool(1) as pool:
        solver = _Solver(make_objective(task.target, params), data, _sign(features, params), pool)
        line = solver.line(0.0)
        for _ in range(_BACKFITS * has_others):
            rows = EncodedData(replace(alone, line=line))
            quick = Booster(replace(task, metrics=[]), rows, params.replace(**_QUICK), context.for_probe()).run()
            trees = rows.starting_scores(line.base_scores, quick) - rows.starting_scores(line.base_scores, None)
            line = solver.line(trees)
    return line


def _sign(features: list[Feature], params: Params) -> int:
    """That a monotone constraint asks of the slopes, or 0."""
    for name, sign in (params.monotone_constraints or {}).items():
        if any(features[at].name == params.trend for at in find_features(features, name, "monotone_constraints")):
            return sign
    return 0


class _Solver:
    """Coordinate descent on each output's level and slope. It goes on from where it last stopped."""

    def __init__(self, objective: Objective, data: EncodedData, sign: int, pool: ThreadPool) -> None:
        targets = data.targets
        self._objective, self._targets, self._name, self._sign = objective, targets, str(data.trend), sign
        self._bare = replace(targets, offsets=None)  # the scores hold them already
        keys = separate_duplicates(data.hashes(1), [], targets.comm) if objective.orders_rows else None
        self._on_host = objective.on_host(targets, keys, pool)
        self._centre, self._spread, self._steps = _standardised(targets, *read_positions(*data.trend_values()))
        self._levels, self._slopes = objective.base_scores(targets), np.zeros(objective.n_outputs)
        # A prior of one row keeps the slope finite where the feature separates the classes.
        total = 0.0 if targets.weights is None else exact_sum(targets.weights, targets.comm)
        self._penalty = 1 / max(total, targets.global_count()) if objective.has_log_link else 0.0

    def line(self, trees: np.ndarray | float) -> Line:
        """The best beside the trees' scores. Its levels are the best without them."""
        for output in [*range(len(self._slopes))] * _SWEEPS:
            self._fit_level(output, trees)
            self._fit_slope(output, trees)
        for output in range(len(self._slopes)):
            self._fit_level(output, 0.0)
        slopes = (self._slopes / self._spread).clip(-LARGEST, LARGEST) + 0.0
        return Line(self._levels + 0.0, Trend(self._name, self._centre, tuple(slopes.tolist())))

    def _fit_level(self, output: int, trees: np.ndarray | float) -> None:
        if self._objective.name != "cox":  # whose scores have no level
            derivatives, own = self._derivatives(output, trees)
            self._levels[output] += solve_constant(lambda change: derivatives(own + change), self._bare, 0.0)

    def _fit_slope(self, output: int, trees: np.ndarray | float) -> None:
        """The line turns about the Hessian's centre of mass, which leaves its level right."""
        (derivatives, own), slope, mean = (
            self._derivatives(output, trees),
            self._slopes[output],
            self._bare.global_mean,
        )
        hessians = derivatives(own)[1]
        pivot = mean(hessians * self._steps) / (mean(hessians) or 1.0)
        steps = self._steps - pivot

        def of_slope(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gradients, hessians = derivatives(own + change * steps)
            return gradients * steps + self._penalty * (slope + change), hessians * steps * steps + self._penalty

        change = solve_constant(of_slope, self._bare, 0.0)
        change = -slope if (slope + change) * self._sign < 0 else change
        self._slopes[output] += change
        self._levels[output] -= change * pivot

    def _derivatives(self, output: int, trees: np.ndarray | float) -> tuple[Callable, np.ndarray]:
        """Of one output's scores while the others stay, and those scores as they are now."""
        objective, targets = self._objective, self._targets
        raw = constant_scores(self._levels, targets) + self._slopes[:, None] * self._steps + trees
        if self._on_host:
            return partial(_of_output, self._on_host, raw, output), raw[output].copy()
        if objective.loss == Loss.SOFTMAX:  # for one class, it is the logistic loss of that class's odds
            share, is_own = objective.mean(raw)[output], (targets.values[0] == output).astype(np.float64)
            return partial(derivatives_of, Loss.LOGISTIC, 0.0, is_own), log(share) - log(1 - share)
        parameter = 0.0 if objective.loss == Loss.POISSON else objective.parameter(output)  # the true Hessian
        return partial(derivatives_of, objective.loss, parameter, targets.of_output(output)), raw[output]


def _of_output(derivatives: Derivatives, raw: np.ndarray, output: int, own: np.ndarray) -> list[np.ndarray]:
    raw[output] = own
    return [part[output] for part in derivatives(raw)]


def _standardised(targets: Targets, values: np.ndarray, is_usable: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The mean, the standard deviation, and each row's distance from the first in units of the second."""
    values = np.where(is_usable, values, 0.0)
    ends = targets.comm.allgather(
        (values.min(where=is_usable, initial=np.inf), values.max(where=is_usable, initial=-np.inf))
    )
    if not min(low for low, _ in ends) < max(high for _, high in ends):
        return 0.0, 1.0, np.zeros(len(values))
    centre = targets.global_mean(values) / targets.global_mean(is_usable)
    distances = np.where(is_usable, values - centre, 0.0)
    spread = math.sqrt(targets.global_mean(distances * distances)) or 1.0
    return centre, spread, distances / spread
