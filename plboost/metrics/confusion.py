"""Metrics of the confusion matrix, as scikit-learn defines them. A ratio with nothing to divide by is 0."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from statistics import mean
from typing import NamedTuple

import numpy as np

from plboost.metrics.sums import Summed, weighted
from plboost.objectives.classification import Classification
from plboost.objectives.targets import Targets


class _Class(NamedTuple):
    """The weight of the rows that are in it, that are predicted to be, and both."""

    actual: Fraction
    predicted: Fraction
    hits: Fraction


def _of_classes(finish: Callable[[list[_Class]], Fraction], is_of_all: bool = False) -> Summed:
    """Unless it is of all classes, a binary objective's metric is of the positive one alone."""

    def terms(objective: Classification, targets: Targets, raw: np.ndarray) -> Iterator[np.ndarray]:
        (classes,) = objective.classify(raw)
        for position in range(len(raw)) if len(raw) > 1 else (0, 1) if is_of_all else (1,):
            actual, predicted = targets.values[0] == position, classes == position
            yield from (weighted(each, targets) for each in (actual, predicted, actual & predicted))

    return Summed(terms, lambda sums: float(finish(list(map(_Class, sums[::3], sums[1::3], sums[2::3])))))


def _macro_average(ratio: Callable[[_Class], Fraction]) -> Summed:
    """Over the classes that occur or are predicted."""

    def finish(classes: list[_Class]) -> Fraction:
        ratios = [ratio(each) if each.hits else Fraction() for each in classes if each.actual or each.predicted]
        return mean(ratios or [Fraction()])

    return _of_classes(finish)


precision = _macro_average(lambda each: each.hits / each.predicted)
recall = _macro_average(lambda each: each.hits / each.actual)
f1 = _macro_average(lambda each: 2 * each.hits / (each.actual + each.predicted))
balanced_accuracy = _of_classes(
    lambda classes: mean(each.hits / each.actual for each in classes if each.actual), is_of_all=True
)
