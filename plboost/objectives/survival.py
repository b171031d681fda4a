"""Objectives for times to an event, some of which are only known to be later than the target."""

from collections.abc import Callable

import numpy as np

from plboost.errors import DataError
from plboost.numerics.maths import exp, log, scalar_exp, scalar_log
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Derivatives, Objective, solve_constant
from plboost.objectives.targets import Targets
from plboost.runtime.jit import kernel
from plboost.runtime.thread_pool import ThreadPool

_LOG_ROOT_TWO_PI = 0.9189385332046728
_LEAST_HESSIAN = 1e-16


def events_of(targets: Targets) -> np.ndarray:
    return np.ones(len(targets), bool) if targets.events is None else targets.events


class Survival(Objective):
    loss, has_log_link = Loss.GIVEN, True

    def event_hessian(self, targets: Targets) -> float:
        return 0.0 if targets.events is None else 1.0

    def mean(self, raw: np.ndarray) -> np.ndarray:
        return exp(raw)

    def check(self, targets: Targets, names: list[str]) -> None:
        if not targets.comm.global_any(events_of(targets).any()):
            raise DataError(
                f"all {targets.global_count()} times in {names[0]!r} are censored\n\n"
                "`event` must be true somewhere."
            )


class Cox(Survival):
    """Proportional hazards, with Breslow's treatment of equal times. It predicts a relative risk."""

    name, metrics, orders_rows = "cox", ("cox_nloglik", "concordance"), True
    roles, needs_all_rows = ("offset", "exposure", "event"), True

    def check(self, targets: Targets, names: list[str]) -> None:
        fix = "Mark censored rows with `event`, not with a sign."
        self._refuse(targets, targets.values < 0, names, "negative times", fix)
        super().check(targets, names)

    def on_host(self, targets: Targets, keys: np.ndarray | None, pool: ThreadPool) -> Derivatives:
        assert keys is not None
        sets = RiskSets(targets, keys)
        out, own = np.empty((2, 1, len(targets))), np.minimum(sets.weights, 1)  # the weight of one copy

        def derivatives(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            risks, totals = sets.risks(raw[0])
            first, second = (
                np.cumsum(part)[sets.time_of] for part in (sets.deaths / totals, sets.deaths / totals**2)
            )
            out[0, 0, sets.order] = risks * first - sets.events
            out[1, 0, sets.order] = risks * (first - risks * own * second)
            return out[0], out[1]

        return derivatives


class RiskSets:
    """Rows in the order of their times. `ties` order those of one time, and so fix the order of the sums."""

    def __init__(self, targets: Targets, *ties: np.ndarray) -> None:
        self.order = np.lexsort((*ties, targets.values[0]))
        _, self._starts, self.time_of = np.unique(
            targets.values[0, self.order], return_index=True, return_inverse=True
        )
        self.events = events_of(targets)[self.order]
        self.weights = np.ones(len(targets)) if targets.weights is None else targets.weights[self.order]
        self.deaths = np.bincount(self.time_of, self.weights * self.events)

    def risks(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's risk, up to a factor, and at each time the total of the rows that last until then."""
        risks = exp(np.maximum(raw[self.order] - raw.max(), -200.0))
        return risks, np.cumsum((risks * self.weights)[::-1])[::-1][self._starts]


class Aft(Survival):
    """Accelerated failure time: the log of the time is the score plus scaled noise. It predicts a time."""

    name, metrics = "aft", ("aft_nloglik", "concordance")
    defaults, roles = {"aft_distribution": "normal", "aft_scale": 1.0}, ("offset", "event")

    def check(self, targets: Targets, names: list[str]) -> None:
        self._refuse(
            targets, targets.values <= 0, names, "times of 0 or less", "Drop them, or use `objective='cox'`."
        )
        super().check(targets, names)

    def terms(self, targets: Targets) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """From scores to each row's negative log-likelihood, gradient and Hessian."""
        scale, noise = self._options["aft_scale"], _NOISES[self._options["aft_distribution"]]
        log_times, events = log(targets.values[0]), events_of(targets)
        jacobians = events * (log_times + log(scale))

        def terms(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            losses, slopes, curves = noise((log_times - raw) / scale, events)
            return losses + jacobians, slopes / -scale, np.maximum(curves / (scale * scale), _LEAST_HESSIAN)

        return terms

    def on_host(self, targets: Targets, keys: np.ndarray | None, pool: ThreadPool) -> Derivatives:
        """Far from a row's time, its Hessian can vanish. A floor keeps its step within four times its error."""
        terms, log_times, scale = self.terms(targets), log(targets.values[0]), self._options["aft_scale"]

        def derivatives(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            _, gradients, hessians = terms(raw)
            return gradients, np.maximum(hessians, np.abs(gradients) / (4 * (np.abs(log_times - raw) + scale)))

        return derivatives

    def mean_hessian(self, targets: Targets) -> float:
        return 1 / (self._options["aft_scale"] * self._options["aft_scale"])

    def _base_score(self, targets: Targets, output: int) -> float:
        terms, log_times = self.terms(targets), log(targets.values[0])
        start = targets.global_mean(log_times if targets.offsets is None else log_times - targets.offsets)
        return solve_constant(lambda raw: terms(raw)[1:], targets, start)


# Each noise gives, at z, minus the log of its density (or of its tail, if censored) and two derivatives.
Terms = tuple[np.ndarray, np.ndarray, np.ndarray]


def _normal(z: np.ndarray, events: np.ndarray) -> Terms:
    losses, slopes, curves = z * z / 2 + _LOG_ROOT_TWO_PI, z.copy(), np.ones(z.shape)
    _normal_tails(events, losses.reshape(-1), slopes.reshape(-1), curves.reshape(-1))
    return losses, slopes, curves


def _logistic(z: np.ndarray, events: np.ndarray) -> Terms:
    small, times = exp(-np.abs(z)), 1.0 + events
    below = np.where(z > 0, 1, small) / (1 + small)
    return (
        times * (np.maximum(z, 0) + log(1 + small)) - events * z,
        times * below - events,
        times * small / (1 + small) ** 2,
    )


def _extreme(z: np.ndarray, events: np.ndarray) -> Terms:
    hazards = exp(np.minimum(z, 100))
    return hazards - events * z, hazards - events, hazards


_NOISES = {"normal": _normal, "logistic": _logistic, "extreme": _extreme}


@kernel
def _normal_tails(events: np.ndarray, losses: np.ndarray, slopes: np.ndarray, curves: np.ndarray) -> None:
    """Turn the terms of the density into those of the tail where rows are censored, by Mills' ratio."""
    for i in range(len(events)):
        if events[i]:
            continue
        z, density = slopes[i], scalar_exp(-losses[i])
        if abs(z) < 3:
            series = 1.0
            for k in range(32, 0, -1):
                series = 1.0 + series * (z * z / (2 * k + 1))
            tail = 0.5 - density * z * series
        else:
            fraction = abs(z)
            for k in range(40, 0, -1):
                fraction = abs(z) + k / fraction
            if z > 0:  # the tail itself may be too small for a float
                losses[i], slopes[i], curves[i] = (
                    losses[i] + scalar_log(fraction),
                    fraction,
                    fraction * (fraction - z),
                )
                continue
            tail = 1.0 - density / fraction
        hazard = density / tail
        losses[i], slopes[i], curves[i] = -scalar_log(tail), hazard, hazard * (hazard - z)
