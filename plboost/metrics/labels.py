"""The metrics of several labels per row: macro averages, as in scikit-learn."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from plboost.metrics.relative import Compute
from plboost.metrics.sums import Summed
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets


def over_labels(binary: Compute, n_labels: int) -> Compute:
    """The mean of a binary metric, over the labels for which it is defined."""

    def compute(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
        return _mean([binary(objective, *label) for label in _labels(targets, raw)])

    if not isinstance(binary, Summed):
        return compute

    def terms(objective: Objective, targets: Targets, raw: np.ndarray) -> Iterator[np.ndarray]:
        for label in _labels(targets, raw):
            yield from binary.terms(objective, *label)

    def finish(sums: list[Any]) -> float:
        size = len(sums) // n_labels
        return _mean([binary.finish(sums[start : start + size]) for start in range(0, len(sums), size)])

    return Summed(terms, finish)


def _labels(targets: Targets, raw: np.ndarray) -> Iterator[tuple[Targets, np.ndarray]]:
    for values, scores in zip(targets.values, raw, strict=True):
        yield replace(targets, values=values[None]), scores[None]


def _mean(values: list[float]) -> float:
    known = [each for each in values if not math.isnan(each)]
    return math.fsum(known) / len(known) if known else math.nan
