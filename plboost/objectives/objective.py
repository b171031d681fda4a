"""The objectives. Scores are (outputs, rows) arrays."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from plboost.objectives.elementwise import Loss
from plboost.objectives.targets import Targets, TargetSchema
from plboost.runtime.maths import exact_mean, exp, log

_LEAST_SHARE = 1e-15  # of a class that the training rows lack


class Objective(ABC):
    name: ClassVar[str]
    loss: ClassVar[Loss]
    metrics: ClassVar[tuple[str, ...]]  # those that make sense; the first is the default
    n_outputs = 1

    def parameter(self, output: int) -> float:
        """What the loss's derivatives need besides the rows."""
        return 0.0

    @abstractmethod
    def base_scores(self, targets: Targets) -> np.ndarray:
        """The best constant for each output."""

    def mean(self, raw: np.ndarray) -> np.ndarray:
        """The inverse of the link: a mean, or a probability."""
        return raw


class SquaredError(Objective):
    name, loss, metrics = "squared_error", Loss.SQUARED, ("rmse", "mae")

    def base_scores(self, targets: Targets) -> np.ndarray:
        return np.array([exact_mean(targets.values, targets.weights)])


class Classification(Objective):
    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes

    @abstractmethod
    def classify(self, raw: np.ndarray) -> np.ndarray:
        """The position of each row's likeliest class; of equals, the first."""

    def _log_shares(self, targets: Targets) -> np.ndarray:
        shares = [exact_mean(targets.values == position, targets.weights) for position in range(self.n_classes)]
        return log(np.maximum(shares, _LEAST_SHARE))


class Binary(Classification):
    name, loss, metrics = "binary", Loss.LOGISTIC, ("logloss", "error", "auc", "rmse", "mae")

    def base_scores(self, targets: Targets) -> np.ndarray:
        return np.diff(self._log_shares(targets))

    def mean(self, raw: np.ndarray) -> np.ndarray:
        return 1.0 / (1.0 + exp(-raw))

    def classify(self, raw: np.ndarray) -> np.ndarray:
        return (raw[0] > 0).view(np.uint8)


class Multiclass(Classification):
    name, loss, metrics = "multiclass", Loss.SOFTMAX, ("logloss", "error", "auc")

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_outputs = n_classes

    def parameter(self, output: int) -> float:
        return float(output)

    def base_scores(self, targets: Targets) -> np.ndarray:
        return self._log_shares(targets)

    def mean(self, raw: np.ndarray) -> np.ndarray:
        powers = exp(raw - raw.max(axis=0))
        return powers / sum(powers)  # class by class: NumPy's own sum has another order for a single row

    def classify(self, raw: np.ndarray) -> np.ndarray:
        return raw.argmax(axis=0)


def make_objective(name: str, target: TargetSchema) -> Objective:
    if name == "squared_error":
        return SquaredError()
    assert target.classes is not None
    return (Binary if name == "binary" else Multiclass)(len(target.classes))
