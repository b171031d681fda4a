"""Small fits on the training rows, which a diagnosis runs only once a model looks suspect."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from plboost.metrics import stopping_metrics
from plboost.model.ensemble import Ensemble
from plboost.model.forest import Forest
from plboost.options.params import Params
from plboost.training.boosting import Booster
from plboost.training.context import RunContext
from plboost.training.data import EncodedData
from plboost.training.task import Task

# The options that can keep trees from learning, each with the value that lifts it.
LIMITS: dict[str, Any] = {
    **dict.fromkeys(("min_child_weight", "min_split_loss", "reg_alpha", "reg_lambda", "max_delta_step"), 0.0),
    "min_child_samples": 0,
    "max_leaves": 0,
    "label_penalty": 0.0,
}
_PLAIN: dict[str, Any] = {
    **dict.fromkeys(("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"), 1.0),
    "split_noise": 0.0,
    "grow_policy": "depthwise",
    "tree_method": "hist",
    "learning_rate": 0.1,
    "early_stopping_rounds": None,
}


class Gain(NamedTuple):
    """Of one round's trees, and of a split that is blind to the target."""

    total: float
    chance: float
    forest: Forest


class Probes:
    def __init__(self, task: Task, data: EncodedData, params: Params, context: RunContext, model: Ensemble) -> None:
        self.task, self.rows, self.params, self.model, self._context = task, data, params, model, context
        self.n_rounds = model.n_rounds - task.rounds_before  # of this fit
        self.distance = self.n_rounds * params.learning_rate

    def gain(self, start: Ensemble | None = None, without: str | None = None, **changes: Any) -> Gain:
        """Of one more round of small trees with no limits but `changes`, and perhaps without a feature."""
        keys = {cuts.feature.key for cuts in self.rows.index.cuts if cuts.feature.name == without}
        small = {"n_estimators": 1, "max_depth": min(self.params.max_depth or 3, 3), "metric": None}
        booster = self._booster(replace(self.task, init=start), LIMITS | small | changes, keys)
        model = booster.run()
        return Gain(math.fsum(gains_by_round(model)[-1]), math.fsum(booster.chance_gains), model.forest)

    def curve(self, n_rounds: int) -> list[float]:
        """The last metric on the training rows, as the fit's own trees get better at them."""
        task = replace(self.task, init=None, metrics=self.task.metrics[-1:])
        return [record.value for record in self._booster(task, {"n_estimators": n_rounds}, set()).run().history]

    def global_losses(self) -> tuple[float, float]:
        """The objective's loss on the training rows: of the best constant, and of the model."""
        objective, rows, model = self.model.objective, self.rows, self.model
        metric = stopping_metrics(None, objective, rows.targets)[-1]
        with np.errstate(all="ignore"):
            before, after = (
                metric.compute(objective, rows.targets, rows.starting_scores(model.base_scores, start))
                for start in (None, model)
            )
        return (1 - before, 1 - after) if metric.higher_is_better else (before, after)

    def _booster(self, task: Task, changes: dict[str, Any], excluded: set[tuple[str, str]]) -> Booster:
        data = EncodedData(replace(self.rows, valid=None, excluded=self.rows.excluded | excluded))
        return Booster(task, data, self.params.replace(**_PLAIN | changes), self._context.for_probe())


def gains_by_round(model: Ensemble) -> np.ndarray:
    """(rounds, outputs): the total gain of each tree."""
    forest = model.forest
    gains = np.add.reduceat(forest.nodes["gain"], forest.tree_starts[:-1])
    return gains.repeat(forest.copies).reshape(model.n_rounds, -1)
