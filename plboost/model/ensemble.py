"""All that a model is, apart from its face to Polars."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from plboost.data.column import Column
from plboost.data.examples import Examples
from plboost.data.schema import Feature, match_columns
from plboost.errors import DataError
from plboost.model.forest import Forest
from plboost.model.scorer import Scorer
from plboost.objectives.metrics import find_metrics
from plboost.objectives.objective import Objective, make_objective
from plboost.objectives.targets import TargetSchema


class Record(NamedTuple):
    """A line of the history. Rounds count from 1."""

    round: int
    set: str
    metric: str
    value: float


@dataclass(frozen=True)
class Ensemble:
    forest: Forest
    base_scores: np.ndarray  # per output
    feature_names: list[str]  # in the order of the training frame
    target: TargetSchema
    options: dict[str, Any]
    history: list[Record]

    @cached_property
    def objective(self) -> Objective:
        return make_objective(self.options["objective"], self.target)

    @cached_property
    def features(self) -> list[Feature]:
        return [cuts.feature for cuts in self.forest.cuts]

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.forest, self.base_scores)

    def match(self, columns: Sequence[Column], strict: bool = False) -> list[Column]:
        """The columns as the scorer takes them."""
        matched = match_columns(self.features, columns)
        if strict:
            for feature, column in zip(self.features, matched, strict=True):
                feature.require_familiar(column)
        return matched

    def evaluate(self, examples: Examples, metric: str | Sequence[str] | None) -> dict[str, float]:
        metrics = find_metrics(metric or self.options.get("metric"), self.objective)
        examples = examples.weighted()
        if not len(examples):
            raise DataError("there are no rows to evaluate\n\nPass at least one whose weight is not 0.")
        targets, raw = self.target.encode(examples), self.scorer.scores(self.match(examples.features))
        raw = raw if examples.rows is None else raw[:, examples.rows]
        return {metric.name: metric.compute(self.objective, targets, raw) for metric in metrics}
