"""`Ensemble`: the forest and the schema, which `Model` shows to Polars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from plboost.data.column import Column, Place, empty_column
from plboost.data.raw import RawData
from plboost.data.schema import Feature, match_columns
from plboost.errors import DataError
from plboost.metrics import find_metrics
from plboost.model.editing import unshared
from plboost.model.forest import Forest
from plboost.model.interval import Interval
from plboost.model.marginals import Marginal
from plboost.model.predict.class_scores import ClassScores
from plboost.model.predict.scorer import Scorer
from plboost.model.trend import Trend
from plboost.objectives.classification import Multiclass
from plboost.objectives.objective import Objective
from plboost.objectives.registry import make_objective
from plboost.objectives.targets import Targets, TargetSchema, read_targets
from plboost.runtime.cached import cached_property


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
    marginals: list[Marginal | None] | None = None  # as `features`; imported and older models have none
    interval: Interval | None = None
    # Also for drift. By column and term: the share of its texts that have a common or telling word or tag.
    term_shares: dict[str, dict[str, float]] = field(default_factory=dict, kw_only=True)
    trend: Trend | None = field(default=None, kw_only=True)
    has_random_holdout: bool = field(default=False, kw_only=True)  # noted only if a feature is a date

    @property
    def n_rounds(self) -> int:
        return self.forest.n_shown // len(self.base_scores)

    def shown(self) -> "Ensemble":
        """With each shared tree once per output. That takes far more memory, so it is not kept."""
        return replace(self, forest=unshared(self.forest)) if len(self.forest.shared) else self

    @cached_property
    def objective(self) -> Objective:
        return make_objective(self.target, self.options)

    @cached_property
    def features(self) -> list[Feature]:
        """The user's, in name order."""
        return [cuts.feature for cuts in self.forest.plain]

    @cached_property
    def places(self) -> list[Place]:
        """Those that prediction reads. An Array is read whole, and some column must give the number of rows."""
        read = [
            each for each in self.features if not each.is_left_out or any(step[0] == "[" for step in each.place[1:])
        ]
        return [feature.place for feature in read or self.features[:1]]

    @cached_property
    def _left_out(self) -> list[Place]:
        return [feature.place for feature in self.features if feature.is_left_out]

    @cached_property
    def sources(self) -> list[str]:
        """The columns that prediction reads features from."""
        return list(dict.fromkeys(place[0] for place in self.places))

    @cached_property
    def threshold_types(self) -> dict[Place, np.dtype]:
        return {
            cuts.feature.place: cuts.points.dtype for cuts in self.forest.plain if cuts.feature.kind == "number"
        }

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.forest, self.base_scores, self.trend)

    def match(self, columns: Sequence[Column], strict: bool = False) -> list[Column]:
        """The columns as the scorer takes them, encodings included."""
        features = [cuts.feature for cuts in self.forest.cuts]
        matched = match_columns(features, [*columns, *(empty_column(at, len(columns[0])) for at in self._left_out)])
        for feature, column in zip(features, matched, strict=True) if strict else ():
            if feature.encoding is None and not feature.is_left_out:
                feature.require_familiar(column)
        return matched

    def scores_of(self, data: RawData, targets: Targets, given: Mapping[int, Column] = {}) -> np.ndarray:
        """The raw scores of the data's rows, whose targets these are. `given` replace some features' values."""
        offsets = None if targets.offsets is None else data.spread(targets.offsets)
        columns = [given.get(at, column) for at, column in enumerate(self.match(data.features))]
        scores = self.scorer.scores(columns, offsets)
        return scores if data.rows is None else np.compress(data.rows, scores, axis=1)

    def evaluate(self, data: RawData, metric: Any) -> dict[str, float]:
        metrics = find_metrics(metric or self.options.get("metric"), self.objective)
        data = data.weighted()
        if not len(data):
            raise DataError("there are no rows to evaluate\n\nPass at least one whose weight is not 0.")
        targets = read_targets(data, self.target)
        self.objective.check(targets, [column.name for column in data.targets])
        if isinstance(self.objective, Multiclass):
            scores = ClassScores(self.scorer, self.match(data.features), data.rows)
            return {metric.name: scores.compute(metric, self.objective, targets) for metric in metrics}
        raw = self.scores_of(data, targets)
        return {metric.name: metric.compute(self.objective, targets, raw) for metric in metrics}
