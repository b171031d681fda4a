"""Objectives for numbers."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.numerics.maths import exp, log
from plboost.numerics.order import Ordered
from plboost.objectives.elementwise import Loss, derivatives_of
from plboost.objectives.objective import Derivatives, Objective, constant_scores, solve_constant
from plboost.objectives.targets import Targets, TargetSchema
from plboost.runtime.thread_pool import ThreadPool

_LEAST_MEAN = 1e-15  # stands for the mean of targets that are all 0


def _residuals(targets: Targets, output: int) -> np.ndarray:
    target = targets.of_output(output)
    return target if targets.offsets is None else target - targets.offsets


def _quantile(targets: Targets, output: int, quantile: float) -> float:
    """The least residual with that share of the weight at or below it."""
    ordered = Ordered(_residuals(targets, output).copy(), targets.integer_weights(), targets.comm)
    return float(ordered.at(np.array([quantile * ordered.global_total()]))[0])


def _rough_median(values: np.ndarray, counts: np.ndarray | None, comm: Communicator) -> float:
    """Of values that are not negative: the least power of two above it, by counting their exponents."""
    totals = np.zeros(4096, np.int64)
    np.add.at(totals, values.view(np.uint64) >> 52, 1 if counts is None else counts)
    below = np.cumsum(comm.allreduce(totals))
    return math.ldexp(1.0, min(int((2 * below).searchsorted(below[-1])), 2045) - 1022)


def secant_hessians(gradients: np.ndarray, errors: np.ndarray, targets: Targets) -> np.ndarray:
    """For a loss that turns linear in the error, where its own Hessian says nothing of how far a leaf should move.

    As in iteratively reweighted least squares, it is the gradient over the error. Neither counts as less than is
    typical, or the rows that are nearly right would outweigh all others.
    """
    hessians, counts = np.abs(gradients), targets.integer_weights()
    for own, sizes in zip(hessians, np.abs(errors), strict=True):
        typical = max(_rough_median(sizes, counts, targets.comm), targets.global_mean(sizes) / 1024)
        np.divide(np.maximum(own, targets.global_mean(own)), np.maximum(sizes, max(typical, 1e-300)), out=own)
    return hessians


class Regression(Objective):
    optional = ("interval",)


class SquaredError(Regression):
    name, loss, metrics = "squared_error", Loss.SQUARED, ("rmse", "mae", "mape", "r2")
    takes_several_targets = True

    def _base_score(self, targets: Targets, output: int) -> float:
        return targets.global_mean(_residuals(targets, output))


class _Refitted(Regression):
    """The best constant, for all rows or for a leaf, is a quantile of the residuals: the parameter."""

    def refit_quantile(self, output: int) -> float:
        return self.parameter(output)

    def _base_score(self, targets: Targets, output: int) -> float:
        return _quantile(targets, output, self.parameter(output))


class AbsoluteError(_Refitted):
    """Splits follow the gradient of sqrt(error^2 + width^2), with a width near half the median error.

    The bare sign cannot tell a row that is nearly right from one that is far off, and needs more rounds.
    """

    name, loss, metrics = "absolute_error", Loss.GIVEN, ("mae", "rmse", "mape", "r2")
    takes_several_targets = True

    def parameter(self, output: int) -> float:
        return 0.5

    def on_host(self, targets: Targets, keys: np.ndarray | None, pool: ThreadPool) -> Derivatives:
        gradients, hessians = np.empty(targets.values.shape), np.ones(targets.values.shape)
        counts = targets.integer_weights()

        def derivatives(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            for errors, out in zip(raw - targets.values, gradients, strict=True):
                np.square(errors, out=out)
                out += max(_rough_median(out, counts, targets.comm) / 4, 1e-300)
                np.divide(errors, np.sqrt(out, out=out), out=out)
            return gradients, hessians

        return derivatives


class Quantile(_Refitted):
    name, loss, defaults = "quantile", Loss.PINBALL, {"quantiles": 0.5}
    metrics = ("pinball", "mae", "rmse", "mape", "r2")

    def __init__(self, target: TargetSchema, options: Mapping[str, Any]) -> None:
        super().__init__(target, options)
        asked = options["quantiles"]
        self.quantiles = np.array(asked, ndmin=1)
        self.fields = [f"q{quantile}" for quantile in asked] if isinstance(asked, list) else None

    def parameter(self, output: int) -> float:
        return float(self.quantiles[output])

    def mean(self, raw: np.ndarray) -> np.ndarray:
        """Sorting each row's estimates stops them from crossing, and never raises the total loss."""
        return np.sort(raw, axis=0)[self.quantiles.argsort().argsort()] if len(raw) > 1 else raw

    def point(self, raw: np.ndarray) -> np.ndarray:
        """The median: interpolated between the quantiles on both sides of it, or else the nearest one."""
        quantiles, estimates = np.sort(self.quantiles), np.sort(raw, axis=0)
        above = int(quantiles.searchsorted(0.5))
        if above in (0, len(raw)) or quantiles[above] == 0.5:
            return estimates[None, min(above, len(raw) - 1)]
        share = (0.5 - quantiles[above - 1]) / (quantiles[above] - quantiles[above - 1])
        return ((1 - share) * estimates[above - 1] + share * estimates[above])[None]


class Huber(Regression):
    """The smooth, or pseudo-Huber, loss."""

    name, loss, defaults = "huber", Loss.GIVEN, {"huber_slope": 1.0}
    metrics = ("huber", "mae", "rmse", "mape", "r2")
    takes_several_targets = True

    def parameter(self, output: int) -> float:
        return self._options["huber_slope"]

    def on_host(self, targets: Targets, keys: np.ndarray | None, pool: ThreadPool) -> Derivatives:
        def derivatives(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            errors = raw - targets.values
            return (gradients := errors * self._secants(errors)), secant_hessians(gradients, errors, targets)

        return derivatives

    def mean_hessian(self, targets: Targets) -> float:
        return float(self._secants(np.array(2 * self.spread(targets))))

    def _secants(self, errors: np.ndarray) -> np.ndarray:
        slope = self.parameter(0)
        return slope / np.sqrt(slope * slope + errors * errors)

    def _base_score(self, targets: Targets, output: int) -> float:
        def derivatives(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            secants = self._secants(errors := raw - targets.of_output(output))
            return errors * secants, secants * secants * secants

        return solve_constant(derivatives, targets, _quantile(targets, output, 0.5))

    def spread(self, targets: Targets) -> float:
        """The median distance from the median, of the rows that have one. Of several targets, the least."""
        spreads, weights = list[float](), targets.integer_weights()
        for output in range(self.n_outputs):
            distances = np.abs(_residuals(targets, output) - _quantile(targets, output, 0.5))
            apart = distances > 0
            ordered = Ordered(distances[apart], None if weights is None else weights[apart], targets.comm)
            spreads += ordered.at(np.array([ordered.global_total() / 2])).tolist() if ordered.global_total() else []
        return min(spreads, default=1.0)


class Tweedie(Regression):
    """A log link, and a variance that is the mean to some power."""

    name, loss = "tweedie", Loss.TWEEDIE
    metrics: ClassVar[tuple[str, ...]] = ("tweedie_deviance", "poisson_deviance", "rmse", "mae", "mape", "r2")
    defaults: ClassVar[Mapping[str, Any]] = {"tweedie_variance_power": 1.5}
    roles, takes_several_targets, has_log_link = ("offset", "exposure"), True, True

    @property
    def power(self) -> float:
        return self._options["tweedie_variance_power"]

    def parameter(self, output: int) -> float:
        return self.power

    def check(self, targets: Targets, names: list[str]) -> None:
        if self.power == 2:
            fix = "For zeros, use 'tweedie' with a power below 2."
            self._refuse(targets, targets.values <= 0, names, "values of 0 or less", fix)
        self._refuse(targets, targets.values < 0, names, "negative values", "Drop or clip them.")

    def mean(self, raw: np.ndarray) -> np.ndarray:
        return np.where(raw == -np.inf, 0.0, exp(raw))  # an exposure of 0

    def mean_hessian(self, targets: Targets) -> float:
        scores = enumerate(constant_scores(self.base_scores(targets), targets))
        rows = (derivatives_of(self.loss, self.parameter(at), targets.of_output(at), raw) for at, raw in scores)
        return min(targets.global_mean(hessians) for _, hessians in rows)

    def _base_score(self, targets: Targets, output: int) -> float:
        target, offsets = targets.values[output], targets.offsets
        if offsets is None:
            return float(log(targets.global_mean(target) or _LEAST_MEAN))
        top = max(targets.comm.allgather(offsets.max(initial=-np.inf)))
        seen = targets.global_mean(target * exp((1 - self.power) * (offsets - top)))
        expected = targets.global_mean(exp((2 - self.power) * (offsets - top)))
        return float(log(seen / expected or _LEAST_MEAN) - top)


class Poisson(Tweedie):
    """As in XGBoost, `max_delta_step` also makes the Hessian that of a step of that size, which is safer."""

    name, loss, metrics = "poisson", Loss.POISSON, ("poisson_deviance", "rmse", "mae", "mape", "r2")
    defaults, power = {"max_delta_step": 0.7}, 1.0

    def parameter(self, output: int) -> float:
        return self._options["max_delta_step"]

    def event_hessian(self, targets: Targets) -> float:
        """Counts may be in any unit, so an event is the least one above 0."""
        least = min(targets.comm.allgather(targets.values.min(where=targets.values > 0, initial=np.inf)))
        return float(least) if least < np.inf else 1.0


class Gamma(Tweedie):
    name, defaults, power = "gamma", {}, 2.0
    metrics = ("gamma_deviance", "poisson_deviance", "rmse", "mae", "mape", "r2")
