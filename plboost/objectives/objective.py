"""What every objective offers. Scores are (outputs, rows) arrays."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from plboost.errors import DataError
from plboost.objectives.elementwise import Loss
from plboost.objectives.targets import Targets, TargetSchema
from plboost.runtime.thread_pool import ThreadPool

# From scores to unweighted gradients and Hessians.
Derivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_LARGEST_LEAF = 5.0
_MOST_STEPS, _CLOSE_ENOUGH, _VANISHED = 200, 1e-9, 1e-30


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
    has_log_link: ClassVar[bool] = False  # its raw score is a log or a logit, where the Hessian can vanish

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

    def refit_quantile(self, output: int) -> float | None:
        """The quantile of their residuals that leaves are set to, if Newton's step is of no use."""
        return None

    def check(self, targets: Targets, names: list[str]) -> None:
        """Refuse targets outside the loss's domain."""

    def mean(self, raw: np.ndarray) -> np.ndarray:
        """The inverse of the link: what is predicted, or its probability."""
        return raw

    def point(self, raw: np.ndarray) -> np.ndarray:
        """One estimate of each target, for the metrics that measure a distance."""
        return self.mean(raw)

    def mean_hessian(self, targets: Targets) -> float:
        """Per unit of weight, at the best constant. Of several targets, the least."""
        return 1.0

    def event_hessian(self, targets: Targets) -> float:
        """The Hessian of the rows that expect a single event between them, or 0 if the target has no events."""
        return 0.0

    def largest_leaf(self, targets: Targets) -> float:
        """Where the Hessian vanishes, Newton's step does not, and would throw its rows far past their targets."""
        return max(_LARGEST_LEAF, 10 * self._options["learning_rate"]) if self.has_log_link else math.inf

    def on_host(self, targets: Targets, keys: np.ndarray | None, pool: ThreadPool) -> Derivatives | None:
        """The derivatives for these rows, if backends cannot compute them."""
        return None

    def base_scores(self, targets: Targets) -> np.ndarray:
        """The best constant for each output, on top of the offsets."""
        return np.array([self._base_score(targets, output) for output in range(self.n_outputs)]) + 0.0

    def _base_score(self, targets: Targets, output: int) -> float:
        return 0.0

    def _refuse(self, targets: Targets, is_bad: np.ndarray, names: list[str], what: str, fix: str) -> None:
        for name, count in zip(names, targets.comm.allreduce(np.count_nonzero(is_bad, axis=1)), strict=True):
            if count:
                raise DataError(
                    f"target {name!r} has {count} {what}, which objective {self.name!r} cannot take\n\n{fix}"
                )


def constant_scores(base_scores: np.ndarray, targets: Targets) -> np.ndarray:
    """The raw scores of a model without trees."""
    scores = np.repeat(base_scores[:, None], len(targets), axis=1)
    return scores if targets.offsets is None else np.add(scores, targets.offsets, out=scores)


def solve_constant(derivatives: Callable[[np.ndarray], Any], targets: Targets, start: float) -> float:
    """The score at which the gradients cancel, by Newton's method with a safeguard, at any scale.

    While Newton's steps do not shrink the gradient, they double until its sign changes, and then bisect.
    """
    offsets = np.zeros(len(targets)) if targets.offsets is None else targets.offsets
    low, high, score, step = -math.inf, math.inf, start, 0.0
    best, least, first = start, math.inf, None
    for _ in range(_MOST_STEPS):
        with np.errstate(all="ignore"):
            gradients, hessians = derivatives(offsets + score)
            grad, hess, size = map(targets.global_mean, (gradients, hessians, np.abs(gradients)))
        first, is_quick = first or size, abs(grad) < least / 4
        if abs(grad) < least:
            best, least = score, abs(grad)
            if least <= max(_CLOSE_ENOUGH * size, _VANISHED * first):
                break
        is_above = grad > 0 if math.isfinite(grad) else score > best
        low, high = (low, score) if is_above else (score, high)
        newton = -grad / hess if hess > 0 else 0.0
        if is_quick and low < score + newton < high:
            step = newton
        elif math.isfinite(high - low):
            step = (low / 2 + high / 2) - score
        else:
            step = (max(abs(newton), 2 * abs(step)) or 1.0) * (-1 if is_above else 1)
        if not low < (score := score + step) < high:
            break
    return best
