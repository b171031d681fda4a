"""Choosing the parameters that were left out. With `n_estimators`, defaults.py only scales the fixed defaults.

Regularisation and sampling follow from the data's shape. The size of the trees and the distance that boosting
should go, its rate times its rounds, come from quick trials at a high rate. The fit itself then goes that distance
in smaller steps. Under `split_time`, trials also choose the time features. docs/automatic.md gives the evidence.
All arithmetic here is exact or correctly rounded, so that every machine chooses alike.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from plboost.model.ensemble import Record
from plboost.numerics.maths import exact_sum
from plboost.objectives.elementwise import Loss
from plboost.objectives.regression import Huber
from plboost.objectives.weights import typical_weight
from plboost.options.params import Params
from plboost.training.boosting import Booster
from plboost.training.checkpoint import State
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData, Keys
from plboost.training.task import Task
from plboost.training.tuning import time_features
from plboost.training.tuning.defaults import rounded, scale_defaults
from plboost.training.tuning.trials import TRIAL_FOLDS, Trials

_PATIENCE = 50  # on `valid`
_COLUMN_SAMPLES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
_FEW_FEATURES, _MANY_FEATURES, _NODE_SAMPLE = 3, 100, 0.7
_FEWEST_LEAVES, _MOST_LEAVES, _GROWTH = 4, 255, 2.5
_MOST_PRIOR = 20  # rows
_TRIED_ROWS, _TRIED_SHARE = 400_000, 0.1  # trials use the larger of the two
_TRIAL_RATE, _TRIAL_PATIENCE, _MOST_TRIAL_ROUNDS = 0.2, 20, 600
_HELD_OUT_ROWS, _TREES_PER_TRIAL = 20_000, 300  # a trial takes more folds until it has used either
_TREES_IN_TIME = 2000  # periods differ far more than random folds do
_FEW_FEATURES_IN_TIME = 20
_SHORT, _LONG = 30, 80  # in a trial's rounds
_CLEAN, _WEAK = 0.25, 0.95  # of the first round's loss
_RATES, _CLEAN_RATE = (0.02, 0.1), 0.06
_ROUNDS, _ROUNDS_WITHOUT_TRIAL = 300, 100  # the first is aimed at, within those rates


def tune(
    task: Task, data: BinnedData, params: Params, context: RunContext, resumed: State | None
) -> tuple[Params, BinnedData, list[Record]]:
    """The parameters with all that was left out, and the data with the features to split on.

    Also the history of the trial that the rounds rest on, if any.
    """
    history, has_rounds = list[Record](), bool(params.n_estimators)
    if resumed:  # its model records what was chosen, but holds no functions
        kept = {"objective": params.objective, "metric": params.metric, "n_estimators": resumed.n_estimators}
        params = params.replace(**resumed.model.options | kept)
        data = data if resumed.excluded is None else replace(data, excluded=resumed.excluded)
    elif has_rounds:
        params = scale_defaults(task.objective, data.targets, params)
    else:
        params, data, history = _by_trial(task, data, params, context)
    if has_rounds:
        return params, data, history
    if data.valid:  # which decides the rounds
        return params.replace(n_estimators=None).choose(early_stopping_rounds=_PATIENCE), data, []
    return params.replace(early_stopping_rounds=None), data, history


def _by_trial(
    task: Task, data: BinnedData, params: Params, context: RunContext
) -> tuple[Params, BinnedData, list[Record]]:
    sample = _sample(task, data, params, context)
    if isinstance(task.objective, Huber):
        params = params.choose(huber_slope=rounded(task.objective.spread(sample.targets) / 2))
    shape = _measure(task, sample, params, context)
    is_in_time = "split_time" in data.raw.roles
    params = params.choose(**_for_shape(task, shape, params, is_in_time))
    # Trials decide the rounds, the rate and the leaves, and for classes also whether trees are balanced.
    is_decided = data.valid and {"learning_rate", "max_leaves"} <= params.given and not task.target.classes
    if (is_decided and not is_in_time) or not len(trials := Trials(task, sample, params, context)):
        return params.replace(n_estimators=_ROUNDS_WITHOUT_TRIAL), data, []
    search = _Search(task, trials, params, sample)
    for keys in time_features.switches(sample):
        search.try_switching(keys)
    if not (search.is_clean and search.improves(_balanced(params, shape.hessian))):
        search.try_sizes()

    # The fit has more rows than the trials had, which bear larger trees and a longer way.
    more, rate = data.targets.global_count() / sample.targets.global_count(), search.params.learning_rate
    n_rounds = distance = search.curve.n_rounds * 1.15 * math.sqrt(math.sqrt(more))
    if "learning_rate" not in params.given:
        lowest, highest = _RATES[0], _CLEAN_RATE if search.is_clean else _RATES[1]
        n_rounds = max(min(_ROUNDS, distance * rate / lowest), distance * rate / highest)
    chosen = search.params.choose(
        max_leaves=min(_MOST_LEAVES, round(search.params.max_leaves * math.sqrt(more))),
        learning_rate=rounded(rate * distance / n_rounds),
        n_estimators=round(n_rounds),
    )
    history = task.history_before + search.curve.history(task.rounds_before, round(n_rounds))
    return chosen, replace(data, excluded=search.excluded), history


class _Search:
    """The best parameters so far, and their curve. Each trial uses the same folds."""

    def __init__(self, task: Task, trials: Trials, params: Params, sample: BinnedData) -> None:
        n_rows, self.excluded = sample.targets.global_count(), time_features.first_excluded(sample)
        rate = _TRIAL_RATE * (2 if task.objective.loss == Loss.SOFTMAX else 1)  # whose Hessian is doubled
        self.params, self._trials = params.choose(learning_rate=rate), trials
        self._slowness = slowness = max(1.0, rate / self.params.learning_rate)
        patience = params.early_stopping_rounds or math.ceil(_TRIAL_PATIENCE * min(slowness, 5))
        self._limits = math.ceil(_MOST_TRIAL_ROUNDS * min(slowness, 16)), patience

        first = trials.run(self.params, range(1), *self._limits, self.excluded)
        n_trees = (first.n_rounds / slowness + _TRIAL_PATIENCE) * task.objective.n_outputs
        most_trees = _TREES_IN_TIME if "split_time" in sample.raw.roles else _TREES_PER_TRIAL
        affordable = min(most_trees / n_trees, TRIAL_FOLDS * _HELD_OUT_ROWS / n_rows)
        self._folds = range(max(1, min(len(trials), round(affordable))))
        self.curve = first + trials.run(self.params, self._folds[1:], *self._limits, self.excluded)
        self._is_weak = self.curve.share_left > _WEAK and n_rows > _HELD_OUT_ROWS  # fewer rows could not tell
        self.is_clean = bool(task.target.classes) and self._is_long and self.curve.share_left < _CLEAN

    def try_sizes(self) -> None:
        """Trees that soon overfit or explain little may be too large, and those that go on for long too small."""
        factor = 1 / _GROWTH if self._is_weak or self.curve.n_rounds < _SHORT * self._slowness else _GROWTH
        while factor < 1 or self._is_long:
            leaves = round(self.params.max_leaves * factor)
            if not self.improves({"max_leaves": min(max(leaves, _FEWEST_LEAVES), _MOST_LEAVES)}):
                break

    def try_switching(self, keys: Keys) -> None:
        """A few periods are thin evidence, so it takes a clear gain to exclude features, or to let them back."""
        curve = self._trials.run(self.params, self._folds, *self._limits, self.excluded ^ keys)
        if curve.is_clearly_below(self.curve):
            self.excluded, self.curve = self.excluded ^ keys, curve

    def improves(self, change: dict[str, Any]) -> bool:
        """Keep a change if it lowers the loss."""
        if (params := self.params.choose(**change)) == self.params:
            return False
        if (curve := self._trials.run(params, self._folds, *self._limits, self.excluded)).loss >= self.curve.loss:
            return False
        self.params, self.curve = params, curve
        return True

    @property
    def _is_long(self) -> bool:
        return self.curve.n_rounds > _LONG * self._slowness


def _sample(task: Task, data: BinnedData, params: Params, context: RunContext) -> BinnedData:
    share = max(_TRIED_ROWS / data.targets.global_count(), _TRIED_SHARE)
    if share > 0.8 or data.has_frequency_weights:
        return data
    splitter = replace(task.splitter(data, context.n_threads), times=None)  # so that the sample has every season
    sample = data.take(splitter.hold_out(share, params.seed + 1))
    return sample if sample.targets.global_count() >= _TRIED_ROWS // 2 else data  # groups may be few and large


def _for_shape(task: Task, shape: "_Shape", params: Params, is_in_time: bool) -> dict[str, Any]:
    n_rows, n_features, row, event, chance = shape
    prior = min(max(n_rows / 100, 1), _MOST_PRIOR)
    chosen = {
        "grow_policy": "lossguide",
        "max_depth": 0 if params.max_leaves or "max_leaves" not in params.given else params.max_depth,
        "max_leaves": min(max(_FEWEST_LEAVES, round(1.25 * math.sqrt(math.sqrt(n_rows)))), _MOST_LEAVES),
        # Where events are rare, so is the Hessian, and a leaf that held a single event would take a huge step.
        "reg_lambda": rounded(prior * max(row, event / _MOST_PRIOR)),
        # Leaves that are refitted to a quantile know no `reg_lambda`, so they need rows instead.
        "min_child_weight": rounded(row * (0.5 if task.objective.refit_quantile(0) is None else prior / 2)),
        "label_penalty": rounded(0.75 * chance),
        "split_noise": 9.0,
    }
    few = _FEW_FEATURES_IN_TIME if is_in_time else _FEW_FEATURES
    if n_features > few and not any(name in params.given for name in _COLUMN_SAMPLES):
        chosen |= {
            "colsample_bynode": _NODE_SAMPLE,
            "colsample_bytree": 0.5 if n_features > _MANY_FEATURES else 1.0,
        }
    return chosen


def _balanced(params: Params, row: float) -> dict[str, Any]:
    """Where classes hardly overlap, the loss lies at their borders, which large and nearly random trees smooth."""
    chosen = {
        "learning_rate": _TRIAL_RATE,  # they overshoot sooner
        "grow_policy": "depthwise",
        "max_leaves": min(_MOST_LEAVES, 5 * params.max_leaves),
        "reg_lambda": rounded(4 * row),
        "min_child_weight": rounded(row / 10),
        "split_noise": 1000.0,
    }
    return chosen | ({"colsample_bynode": 0.5} if params.colsample_bynode == _NODE_SAMPLE else {})


class _Shape(NamedTuple):
    n_rows: float  # of frequency weights: the rows that they stand for
    n_features: int
    hessian: float  # of a typical row at the start, with its weight
    event: float  # the same of the rows that expect one event, or 0
    chance: float  # the share of `Magnitudes.chance_gain` that is real; it takes a large count for one observation


def _measure(task: Task, rows: BinnedData, params: Params, context: RunContext) -> _Shape:
    """The roots of one round's stumps cover all rows."""
    stumps = params.replace(n_estimators=1, max_depth=1, subsample=1.0, early_stopping_rounds=None)
    alone = EncodedData(replace(rows, valid=None))  # encodings would change no root
    forest = Booster(replace(task, init=None), alone, stumps, context.for_probe()).run().forest
    covers, targets = forest.nodes["cover"][forest.tree_starts[:-1]], rows.targets
    hessian = math.fsum(covers) / len(covers) if task.target.classes else float(covers.min())
    total = targets.global_count() if targets.weights is None else exact_sum(targets.weights, targets.comm)
    n_rows, weight = (
        (total, 1.0) if rows.has_frequency_weights else (targets.global_count(), typical_weight(targets))
    )
    chance = 1.0 if targets.has_count_weights() else targets.global_count() / n_rows
    event = weight * task.objective.event_hessian(targets)
    return _Shape(n_rows, len(rows.index.cuts), hessian / total * weight, event, chance)
