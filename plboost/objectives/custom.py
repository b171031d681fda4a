"""A user's function as the objective."""

import math

import numpy as np

from plboost.errors import OptionError
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Derivatives, Objective, constant_scores, solve_constant
from plboost.objectives.regression import secant_hessians
from plboost.objectives.targets import Targets
from plboost.runtime.thread_pool import ThreadPool

_FAR = 64


class Custom(Objective):
    """The function is given `(target, raw)` and knows nothing of weights. Predictions are raw scores."""

    name, loss, metrics = "custom", Loss.GIVEN, ("rmse", "mae", "mape", "r2")
    roles, takes_several_targets = ("offset", "exposure"), True
    has_log_link = True  # or it may have: see `largest_leaf`

    def on_host(self, targets: Targets, keys: np.ndarray | None, pool: ThreadPool) -> Derivatives:
        return self._derivatives(targets)

    def accepts(self, targets: Targets) -> bool:
        """A function may hold an array as long as the training rows, and so fail on any others."""
        try:
            self.call(targets, constant_scores(np.zeros(self.n_outputs), targets))
        except Exception:
            return not targets.comm.global_any(True)
        return not targets.comm.global_any(False)

    def _derivatives(self, targets: Targets) -> Derivatives:
        is_replaced = self._is_least_at_target(targets) and self._needs_secants(targets)

        def derivatives(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gradients, hessians = self.call(targets, raw)
            faults = ~np.isfinite(gradients) | ~np.isfinite(hessians), hessians < 0
            n_not_finite, n_negative = targets.comm.allreduce(np.array([np.count_nonzero(each) for each in faults]))
            if n_not_finite:
                raise OptionError(
                    f"the `objective` function returned {n_not_finite} gradients or Hessians that are not finite"
                )
            if n_negative:
                raise OptionError(
                    f"the `objective` function returned {n_negative} negative Hessians\n\n"
                    "Where the loss is not convex, return a positive bound on its curvature."
                )
            if is_replaced:
                return gradients, secant_hessians(gradients, raw - targets.values, targets)
            return gradients, hessians

        return derivatives

    def mean_hessian(self, targets: Targets) -> float:
        hessians = self._derivatives(targets)(constant_scores(self.base_scores(targets), targets))[1]
        return min(map(targets.global_mean, hessians))

    def largest_leaf(self, targets: Targets) -> float:
        """The raw score may be in any unit, so the bound grows with a typical row's first step."""
        if self._is_least_at_target(targets):
            return math.inf
        gradients, hessians = self.call(targets, constant_scores(self.base_scores(targets), targets))
        size, curvature = (sum(map(targets.global_mean, np.abs(each))) for each in (gradients, hessians))
        return super().largest_leaf(targets) * max(1.0, size / curvature) if curvature > 0 else math.inf

    def _needs_secants(self, targets: Targets) -> bool:
        """For a loss of the error: whether at the start, many rows' steps would overshoot, or most hardly move."""
        raw = constant_scores(self.base_scores(targets), targets)
        gradients, hessians = self.call(targets, raw)
        gradients, expected = np.abs(gradients), hessians * np.abs(raw - targets.values)
        overshoot, creep = (
            max(map(targets.global_mean, each)) for each in (gradients > 2 * expected, expected > _FAR * gradients)
        )
        return overshoot > 0.1 or creep > 0.5

    def _is_least_at_target(self, targets: Targets) -> bool:
        """Whether the raw score estimates the target itself: the gradient changes its sign there, in all rows."""
        nudge = max(targets.comm.allgather(np.abs(targets.values).max(initial=1e-300))) * 2.0**-20
        with np.errstate(all="ignore"):
            below, above = (self.call(targets, targets.values + side)[0] for side in (-nudge, nudge))
        return not targets.comm.global_any(not ((below < 0) & (above > 0)).all())

    def _base_score(self, targets: Targets, output: int) -> float:
        def derivatives(raw: np.ndarray) -> list[np.ndarray]:
            return [part[output] for part in self.call(targets, np.tile(raw, (self.n_outputs, 1)))]

        return solve_constant(derivatives, targets, 0.0)

    def call(self, targets: Targets, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the function returns, as (outputs, rows) arrays."""
        if not len(targets):  # other machines have all the rows
            return np.empty(raw.shape), np.empty(raw.shape)
        given = as_given(raw, bool(self.fields))
        result = self._options["objective"](as_given(targets.values, bool(self.fields)), given)
        try:
            gradients, hessians = result
            parts = (
                np.asarray(gradients, np.float64),
                np.broadcast_to(np.asarray(hessians, np.float64), given.shape),
            )
            if parts[0].shape != given.shape:
                raise ValueError(f"the gradient has shape {parts[0].shape}")
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"the `objective` function must return (gradient, hessian), each of shape {given.shape}: {error}"
            ) from error
        return np.array(parts[0].T, order="C", ndmin=2), np.array(parts[1].T, order="C", ndmin=2)


def as_given(values: np.ndarray, are_several: bool) -> np.ndarray:
    """A copy for a user's function: (rows,), or (rows, outputs) where predictions are Structs."""
    return (values.T if are_several else values[0]).copy()
