"""The objectives by name."""

from collections.abc import Mapping
from typing import Any

from plboost.objectives.classification import Binary, Multiclass
from plboost.objectives.custom import Custom
from plboost.objectives.objective import Objective
from plboost.objectives.ranking import Rank
from plboost.objectives.regression import AbsoluteError, Gamma, Huber, Poisson, Quantile, SquaredError, Tweedie
from plboost.objectives.survival import Aft, Cox
from plboost.objectives.targets import TargetSchema

OBJECTIVES: dict[str, type[Objective]] = {
    kind.name: kind
    for kind in (
        *(SquaredError, AbsoluteError, Huber, Quantile, Poisson, Gamma, Tweedie),
        *(Binary, Multiclass, Rank, Cox, Aft, Custom),
    )
}


def kind_of(objective: Any) -> type[Objective]:
    return Custom if callable(objective) else OBJECTIVES[objective]


def make_objective(target: TargetSchema, options: Mapping[str, Any]) -> Objective:
    return kind_of(options["objective"])(target, options)
