"""Small fits on the training rows, which a diagnosis runs only once a model looks suspect."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from plboost.metrics import stopping_metrics
from plboost.model.ensemble import Ensemble
from plboost.model.forest import Forest
from plboost.options.params import Params
from plboost.runtime.cached import cached_property
from plboost.training.boosting import Booster
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData, Keys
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
    **dict.fromkeys(("early_stopping_rounds", "members", "crosses")),
}


class Gain(NamedTuple):
    """Of one round's trees, and of a split that is blind to the target."""

    total: float
    chance: float
    forest: Forest


@dataclass(kw_only=True)
class _Scored(BinnedData):
    """Rows whose starting scores are known."""

    scores: np.ndarray

    def starting_scores(self, base_scores: np.ndarray, model: Ensemble | None) -> np.ndarray:
        return self.scores.copy()


class Probes:
    def __init__(self, task: Task, data: EncodedData, params: Params, context: RunContext, model: Ensemble) -> None:
        self.task, self.rows, self.params, self.model, self._context = task, data, params, model, context
        self.n_rounds = model.n_rounds - task.rounds_before  # of this fit
        self.rate = math.fsum(each.learning_rate for each in params.of_members()) / params.n_members
        self.distance = self.n_rounds * self.rate / params.n_members

    def gain(self, goes_on: bool = False, without: str | None = None, **changes: Any) -> Gain:
        """Of a round of small trees with no limits but `changes`: a first, or one that follows the model's."""
        keys = frozenset(cuts.feature.key for cuts in self.rows.index.cuts if cuts.feature.name == without)
        small = {"n_estimators": 1, "max_depth": min(self.params.max_depth or 3, 3), "metric": None}
        booster = self._booster(self.task, LIMITS | small | changes, keys, goes_on)
        model = booster.run()
        return Gain(math.fsum(gains_by_round(model)[-1]), math.fsum(booster.members[0].chance_gains), model.forest)

    def curve(self, n_rounds: int) -> list[float]:
        """The last metric on the training rows, as the fit's own trees get better at them."""
        task = replace(self.task, metrics=self.task.metrics[-1:])
        return [record.value for record in self._booster(task, {"n_estimators": n_rounds}).run().history]

    def global_losses(self) -> tuple[float, float]:
        """The objective's loss on the training rows: of the best constant, and of the model."""
        objective, rows = self.model.objective, self.rows
        metric = stopping_metrics(None, objective, rows.targets)[-1]
        with np.errstate(all="ignore"):
            before, after = (
                metric.compute(objective, rows.targets, scores)
                for scores in (rows.starting_scores(self.model.base_scores, None), self._scores)
            )
        return (1 - before, 1 - after) if metric.higher_is_better else (before, after)

    @cached_property
    def _scores(self) -> np.ndarray:
        return self.rows.starting_scores(self.model.base_scores, self.model)

    def _booster(
        self, task: Task, changes: dict[str, Any], excluded: Keys = frozenset(), goes_on: bool = False
    ) -> Booster:
        """One that `goes_on` needs the model's scores, and its trees only where those tell equal rows apart."""
        data: BinnedData = replace(self.rows, valid=None, excluded=self.rows.excluded | excluded)
        if goes_on:
            data = _Scored(**{each.name: getattr(data, each.name) for each in fields(data)}, scores=self._scores)
        task = replace(task, init=self.model if goes_on and task.init else None)
        return Booster(task, EncodedData(data), self.params.replace(**_PLAIN | changes), self._context.for_probe())


def gains_by_round(model: Ensemble) -> np.ndarray:
    """(rounds, outputs): the total gain of each tree."""
    forest = model.forest
    gains = np.add.reduceat(forest.nodes["gain"], forest.tree_starts[:-1])
    return gains.repeat(forest.copies).reshape(model.n_rounds, -1)
