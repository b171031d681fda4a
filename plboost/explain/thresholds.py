"""The decision threshold of a binary model: what each possible one would do, and deciding by a given one."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from plboost.errors import OptionError
from plboost.explain.labelled import read_labelled
from plboost.ingest.roles import Role, Target
from plboost.metrics.ordering import curve_of
from plboost.model.ensemble import Ensemble
from plboost.objectives.classification import Binary
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets


class _AtThreshold(Binary):
    def __init__(self, ensemble: Ensemble, threshold: float) -> None:
        super().__init__(ensemble.target, ensemble.options)
        self._threshold = threshold

    def classify(self, raw: np.ndarray) -> np.ndarray:
        return (self.mean(raw) > self._threshold).view(np.uint8)


def at_threshold(ensemble: Ensemble, threshold: Any) -> Objective:
    """The model's objective, with a row positive if its probability is above the threshold."""
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise OptionError(f"`threshold` must be a probability, from 0 to 1, not {threshold!r}")
    if threshold == 0.5:
        return ensemble.objective
    _require_binary(ensemble, "`threshold`", "Leave it out.")
    return _AtThreshold(ensemble, float(threshold))


def thresholds(ensemble: Ensemble, data: Any, target: Target | None, weight: Role | None) -> pl.DataFrame:
    _require_binary(ensemble, "`thresholds`", "For one class against the rest, fit a Boolean target.")
    rows = read_labelled(ensemble, data, target, weight)
    tables = [
        threshold_table(proba, replace(rows.targets, values=values[None]), 1)
        for proba, values in zip(ensemble.objective.mean(rows.scores()), rows.targets.values, strict=True)
    ]
    if (labels := ensemble.objective.fields) is None:
        return tables[0]
    named = zip(labels, tables, strict=True)
    return pl.concat(table.select(pl.lit(label).alias("target"), pl.all()) for label, table in named)


def threshold_table(proba: np.ndarray, targets: Targets, position: int) -> pl.DataFrame:
    """For one class, a row for each set of rows that a threshold can select, from all of them to the fewest."""
    curve = curve_of(proba, targets, position)
    hits, false_alarms = np.cumsum(curve.positives), np.cumsum(curve.negatives)
    above, below = curve.scores[:-1], curve.scores[1:]
    halfway = np.minimum((above + below) / 2, np.nextafter(above, 0))  # between neighbouring floats, the lower
    columns = {
        "threshold": np.append(halfway, 0.0),
        "precision": hits / (hits + false_alarms),
        "recall": hits / max(hits[-1], 1),
        "f1": 2.0 * hits / (hits + false_alarms + hits[-1]),
        "false_positive_rate": false_alarms / max(false_alarms[-1], 1),
    }
    return pl.DataFrame(columns).reverse()


def _require_binary(ensemble: Ensemble, asker: str, fix: str) -> None:
    if not isinstance(ensemble.objective, Binary):
        raise OptionError(
            f"{asker} is for objective 'binary', and this model's is {ensemble.objective.name!r}\n\n{fix}"
        )
