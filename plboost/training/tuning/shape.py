"""The parameters that trials start from, which follow from the shape of the data."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from plboost.numerics.maths import exact_sum
from plboost.objectives.weights import typical_weight
from plboost.options.params import Params
from plboost.training.boosting import Booster
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData
from plboost.training.task import Task
from plboost.training.tuning.defaults import rounded

FEWEST_LEAVES, MOST_LEAVES = 4, 255
_COLUMN_SAMPLES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
_FEW_FEATURES, _FEW_FEATURES_IN_TIME, _MANY_FEATURES, _NODE_SAMPLE = 3, 20, 100, 0.7
_MOST_PRIOR = 20  # rows
_LONE_PRIOR = 0.4  # the share of it that a lone output needs; more would only lengthen the way
_BALANCED_RATE = 0.2


class Shape(NamedTuple):
    n_rows: float  # of frequency weights: the rows that they stand for
    n_features: int
    hessian: float  # of a typical row at the start, with its weight
    event: float  # the same of the rows that expect one event, or 0
    chance: float  # the share of `Magnitudes.chance_gain` that is real; it takes a large count for one observation


def measure(task: Task, rows: BinnedData, params: Params, context: RunContext) -> Shape:
    """The roots of one round's stumps cover all rows."""
    stumps = params.replace(n_estimators=1, max_depth=1, subsample=1.0, early_stopping_rounds=None)
    stumps = stumps.replace(members=None, crosses=None)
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
    return Shape(n_rows, len(rows.index.cuts), hessian / total * weight, event, chance)


def for_shape(task: Task, shape: Shape, params: Params, is_in_time: bool) -> dict[str, Any]:
    n_rows, n_features, row, event, chance = shape
    prior = min(max(n_rows / 100, 1), _MOST_PRIOR)
    share = _LONE_PRIOR if task.objective.n_outputs == 1 else 1
    chosen = {
        "grow_policy": "lossguide",
        "max_depth": 0 if params.max_leaves or "max_leaves" not in params.given else params.max_depth,
        "max_leaves": min(max(FEWEST_LEAVES, round(1.25 * math.sqrt(math.sqrt(n_rows)))), MOST_LEAVES),
        # Where events are rare, so is the Hessian, and a leaf that held a single event would take a huge step.
        "reg_lambda": rounded(prior * max(share * row, event / _MOST_PRIOR)),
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


def balanced(params: Params, row: float) -> dict[str, Any]:
    """Where classes hardly overlap, the loss lies at their borders, which large and nearly random trees smooth."""
    chosen = {
        "learning_rate": _BALANCED_RATE,  # they overshoot sooner
        "grow_policy": "depthwise",
        "max_leaves": min(MOST_LEAVES, 5 * params.max_leaves),
        "reg_lambda": rounded(4 * row),
        "min_child_weight": rounded(row / 10),
        "split_noise": 1000.0,
    }
    return chosen | ({"colsample_bynode": 0.5} if params.colsample_bynode == _NODE_SAMPLE else {})
