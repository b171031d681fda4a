"""Conformal prediction intervals, as a model keeps them. training/interval.py calibrates them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from plboost.data.column import Column
from plboost.numerics.maths import exp, log
from plboost.objectives.objective import Objective
from plboost.objectives.regression import Gamma, Tweedie

if TYPE_CHECKING:
    from plboost.model.ensemble import Ensemble


@dataclass(frozen=True)
class Interval:
    """Each bound is a row's centre, plus a factor times its expected error."""

    errors: Ensemble  # of the size of the error, from the features and the centre
    factors: tuple[float, float]

    def bounds(self, model: Ensemble, columns: Sequence[Column], raw: np.ndarray) -> np.ndarray:
        """The lower and upper bounds, from the model's matched columns and its raw scores."""
        objective, errors, centres = model.objective, self.errors, centres_of(model.objective, raw)
        plain = [
            column for column, cuts in zip(columns, model.forest.cuts, strict=True) if not cuts.feature.encoding
        ]
        matched = errors.match([*plain, centre_column(centres, model.feature_names)])
        return self.around(objective, centres, errors.scorer.scores(matched, None, errors.objective.mean))

    def around(self, objective: Objective, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The bounds, from the sizes that `errors` predicts."""
        bounds = centres + np.array(self.factors)[:, None] * (sizes * error_units(objective, centres))
        if isinstance(objective, Gamma):
            return objective.mean(bounds)
        return np.where(centres > 0, np.maximum(bounds, 0.0), 0.0) if objective.has_log_link else bounds


def centres_of(objective: Objective, raw: np.ndarray) -> np.ndarray:
    """The predictions. For `gamma` their logs, so that its bounds stay above 0."""
    return raw[0] if isinstance(objective, Gamma) else objective.point(raw)[0]


def error_units(objective: Objective, centres: np.ndarray) -> np.ndarray | float:
    """Counts spread more as their mean grows, also beyond the means that trees have seen."""
    if isinstance(objective, Tweedie) and not isinstance(objective, Gamma):
        return exp(log(np.maximum(centres, 1e-100)) * (objective.power / 2))
    return 1.0


def centre_name(taken: Collection[str]) -> str:
    name = "(centre)"
    while any(each.startswith(name) for each in taken):
        name = f"({name})"
    return name


def centre_column(centres: np.ndarray, taken: Collection[str]) -> Column:
    return Column((centre_name(taken),), "number", pa.chunked_array([centres]))
