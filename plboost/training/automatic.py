"""Choosing the options that were left out, when `n_estimators` was.

Regularisation and sampling follow from the data's shape. The size of the trees and the distance that boosting
should go, its rate times its rounds, come from quick trials at a high rate. The fit itself then goes that distance
in smaller steps. docs/automatic.md gives the evidence. All arithmetic here is exact or correctly rounded, so that
every machine chooses alike.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, cast

from plboost.model.ensemble import Record
from plboost.objectives.elementwise import Loss
from plboost.options import Options, thread_count
from plboost.training.binned import Binned
from plboost.training.boosting import Booster
from plboost.training.holdout import choose_binned
from plboost.training.problem import Problem
from plboost.training.trials import Curve, Trials

PATIENCE = 50  # on `valid`

_COLUMN_SAMPLES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
_FEW_FEATURES, _MANY_FEATURES = 3, 100
_FEWEST_LEAVES, _MOST_LEAVES, _GROWTH = 4, 255, 2.5
_TRIED_ROWS, _TRIED_SHARE = 400_000, 0.1  # trials use the larger of the two
_TRIAL_RATE, _TRIAL_PATIENCE, _MOST_TRIAL_ROUNDS = 0.2, 20, 600
_HELD_OUT_ROWS, _TREES_PER_SIZE = 20_000, 300  # a size is tried on folds until it has used either
_SHORT, _LONG = 30, 80  # in a trial's rounds
_FEWEST_ROUNDS, _ROUNDS_WITHOUT_TRIAL = 250, 100


def choose(
    problem: Problem, rows: Binned, options: Options, given: Collection[str]
) -> tuple[Options, list[Record]]:
    """The options with `n_estimators` and all that was not given, and the trial that they rest on."""

    def overridden(options: Options, chosen: dict[str, Any]) -> Options:
        return cast(Options, options | {name: value for name, value in chosen.items() if name not in given})

    sample = _sample(problem, rows, options)
    options = overridden(options, _for_shape(problem, sample, options, given))
    trials = Trials(problem, sample, options)
    if not len(trials):
        return options | {"n_estimators": _ROUNDS_WITHOUT_TRIAL}, []

    # The multiclass Hessian is doubled, which halves its steps.
    rate = _TRIAL_RATE * (2 if problem.objective.loss == Loss.SOFTMAX else 1)
    tried = overridden(options, {"learning_rate": rate})
    slowness = max(1.0, rate / tried["learning_rate"])
    tried.setdefault("early_stopping_rounds", math.ceil(_TRIAL_PATIENCE * min(slowness, 5)))
    tried["n_estimators"] = math.ceil(_MOST_TRIAL_ROUNDS * min(slowness, 16))
    leaves, curve = _try_sizes(problem, trials, tried, sample.targets.n_rows, "max_leaves" not in given, slowness)

    # The fit has more rows than the trials had, which bear larger trees and a longer way.
    more = rows.targets.n_rows / sample.targets.n_rows
    n_rounds = distance = curve.n_rounds * 1.15 * math.sqrt(math.sqrt(more))
    if "learning_rate" not in given:
        n_rounds = max(_FEWEST_ROUNDS, 2 * distance)
    chosen = {
        "max_leaves": min(_MOST_LEAVES, round(leaves * math.sqrt(more))),
        "learning_rate": _rounded(tried["learning_rate"] * distance / n_rounds),
    }
    options = overridden(options, chosen) | {"n_estimators": round(n_rounds)}
    return options, problem.history_before + curve.history(problem.rounds_before, round(n_rounds))


def _sample(problem: Problem, rows: Binned, options: Options) -> Binned:
    if (share := max(_TRIED_ROWS / rows.targets.n_rows, _TRIED_SHARE)) > 0.8:
        return rows
    how = options["seed"] + 1, problem.ties(rows), thread_count(options)
    sample = rows.take(choose_binned(rows, bool(problem.target.classes), share, *how))
    return sample if sample.targets.n_rows >= _TRIED_ROWS // 2 else rows  # a few large groups cannot be sampled


def _for_shape(problem: Problem, rows: Binned, options: Options, given: Collection[str]) -> dict[str, Any]:
    n_rows, n_features = rows.targets.n_rows, len(rows.index.cuts)
    row, prior = _mean_hessian(problem, rows, options), min(max(n_rows / 100, 1), 20)
    chosen = {
        "grow_policy": "lossguide",
        "max_depth": 0,
        "max_leaves": max(_FEWEST_LEAVES, round(1.25 * math.sqrt(math.sqrt(n_rows)))),
        "reg_lambda": _rounded(prior * row),
        # Leaves that are refitted to a quantile know no `reg_lambda`, so they need rows instead.
        "min_child_weight": _rounded(row * (0.5 if problem.objective.refit_quantile(0) is None else prior / 2)),
        "label_penalty": 0.75,
        "split_noise": 9.0,
    }
    if n_features > _FEW_FEATURES and not any(name in given for name in _COLUMN_SAMPLES):
        chosen |= {"colsample_bynode": 0.7, "colsample_bytree": 0.5 if n_features > _MANY_FEATURES else 1.0}
    return chosen


def _mean_hessian(problem: Problem, rows: Binned, options: Options) -> float:
    """Of a row, with its weight, at the start. The roots of one round's stumps cover all rows."""
    stumps = {"n_estimators": 1, "max_depth": 1, "subsample": 1.0, "callbacks": [], "progress": False}
    probe = cast(Options, options | stumps | {"early_stopping_rounds": None, "device": "cpu"})
    forest = Booster(replace(problem, init=None), rows, None, probe).run(None).forest
    return math.fsum(forest.nodes["cover"][forest.tree_starts[:-1]]) / forest.n_trees / rows.targets.n_rows


def _try_sizes(
    problem: Problem, trials: Trials, options: Options, n_rows: int, may_change: bool, slowness: float
) -> tuple[int, Curve]:
    """The best number of leaves. Trees that soon overfit may be too large, and those that go on long too small."""
    n_trees = (trials.run(options, 1).n_rounds / slowness + _TRIAL_PATIENCE) * problem.objective.n_outputs
    n_folds = max(1, min(len(trials), round(_TREES_PER_SIZE / n_trees), round(5 * _HELD_OUT_ROWS / n_rows)))
    leaves, best = options["max_leaves"], trials.run(options, n_folds)
    factor = 1 / _GROWTH if best.n_rounds < _SHORT * slowness else _GROWTH
    while may_change and (factor < 1 or best.n_rounds > _LONG * slowness):
        other = min(max(round(leaves * factor), _FEWEST_LEAVES), _MOST_LEAVES)
        if other == leaves or (curve := trials.run(options | {"max_leaves": other}, n_folds)).loss >= best.loss:
            break
        leaves, best = other, curve
    return leaves, best


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
