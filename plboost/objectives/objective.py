"""What every objective offers. Scores are (outputs, rows) arrays."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from plboost.errors import DataError
from plboost.objectives.elementwise import Loss, derivatives_of
from plboost.objectives.targets import Targets, TargetSchema
from plboost.runtime.team import Team

# From scores to unweighted gradients and Hessians.
Derivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_MOST_STEPS, _CLOSE_ENOUGH = 40, 1e-9


class Objective:
    name: ClassVar[str]
    loss: ClassVar[Loss]
    metrics: ClassVar[tuple[str, ...]]  # those that make sense; the first is the default
    defaults: ClassVar[Mapping[str, Any]] = {}  # of its own options, and of others that it sets differently
    optional: ClassVar[tuple[str, ...]] = ()  # its own options that have no default
    roles: ClassVar[tuple[str, ...]] = ("offset",)  # the columns that it can use, besides the weight
    takes_several_targets: ClassVar[bool] = False
    orders_rows: ClassVar[bool] = False  # its gradients need row keys
    needs_all_rows: ClassVar[bool] = False  # on one machine, since each one's gradient depends on them

    def __init__(self, target: TargetSchema, options: Mapping[str, Any]) -> None:
        self._options = options
        # The names of the outputs, if predictions are Structs.
        self.fields: list[str] | None = target.name if isinstance(target.name, list) else None

    @classmethod
    def takes(cls, option: str) -> bool:
        """Of the options and roles that only some objectives have a use for."""
        return option in (*cls.defaults, *cls.optional, *cls.roles)

    @property
    def n_outputs(self) -> int:
        return len(self.fields) if self.fields else 1

    def parameter(self, output: int) -> float:
        """What the loss's derivatives need besides the rows."""
        return 0.0

    def parameters(self, output: int) -> tuple[float, float]:
        """That, and a second number for the loss that needs one."""
        return self.parameter(output), 0.0

    def refit_quantile(self, output: int) -> float | None:
        """The quantile of their residuals that leaves are set to, if Newton's step is of no use."""
        return None

    def check(self, targets: Targets, names: list[str]) -> None:
        """Refuse targets outside the loss's domain."""

    def mean(self, raw: np.ndarray) -> np.ndarray:
        """The inverse of the link: what is predicted, or its probability."""
        return raw

    def on_host(self, targets: Targets, keys: np.ndarray | None, team: Team) -> Derivatives | None:
        """The derivatives for these rows, if backends cannot compute them."""
        return None

    def base_scores(self, targets: Targets) -> np.ndarray:
        """The best constant for each output, on top of the offsets."""
        return np.array([self._base_score(targets, output) for output in range(self.n_outputs)]) + 0.0

    def _base_score(self, targets: Targets, output: int) -> float:
        return 0.0

    def _solve(self, targets: Targets, output: int, start: float) -> float:
        target = targets.of_output(output)
        return solve_constant(
            lambda raw: derivatives_of(self.loss, self.parameters(output), target, raw), targets, start
        )

    def _refuse(self, targets: Targets, is_bad: np.ndarray, names: list[str], what: str, fix: str) -> None:
        for name, count in zip(names, targets.cluster.sum(np.count_nonzero(is_bad, axis=1)), strict=True):
            if count:
                raise DataError(
                    f"target {name!r} has {count} {what}, which objective {self.name!r} cannot take\n\n{fix}"
                )


def solve_constant(derivatives: Callable[[np.ndarray], Any], targets: Targets, start: float) -> float:
    """The score at which the gradients cancel, by Newton's steps that are halved until they help."""
    offsets = np.zeros(len(targets)) if targets.offsets is None else targets.offsets
    best, least, step = start, math.inf, 0.0
    for _ in range(_MOST_STEPS):
        with np.errstate(all="ignore"):
            gradients, hessians = derivatives(offsets + (best + step))
            grad, hess, size = map(targets.mean, (gradients, hessians, np.abs(gradients)))
        if abs(grad) < least:
            best, least = best + step, abs(grad)
            if least <= _CLOSE_ENOUGH * size or not hess > 0:
                break
            step = -grad / hess
        else:
            step /= 2
    return best
