"""The derivatives of the losses that look at one row at a time. Backends link this into their kernels."""

import enum

import numpy as np

from plboost.numerics.maths import finish_exp, scalar_exp, start_exp
from plboost.runtime.jit import helper, kernel

_LEAST_HESSIAN = 1e-16


class Loss(enum.IntEnum):
    SQUARED = enum.auto()
    LOGISTIC = enum.auto()
    SOFTMAX = enum.auto()  # the parameter is the class, and `extra` the log of each row's sum of exponentials
    PINBALL = enum.auto()  # the parameter is the quantile
    POISSON = enum.auto()  # the log of a factor on the Hessian
    TWEEDIE = enum.auto()  # the variance power; 2 is the gamma distribution
    GIVEN = enum.auto()  # computed on the host: `target` holds the gradients, and `extra` the Hessians


@helper
def _scaled_exp(factor: float, values: np.ndarray, out: np.ndarray, scratch: np.ndarray) -> None:
    for i in range(len(values)):
        out[i], scratch[i] = start_exp(factor * values[i])
    finish_exp(out[: len(values)], scratch)


@helper
def derivatives(
    loss: int,
    parameter: float,
    target: np.ndarray,
    raw: np.ndarray,
    extra: np.ndarray,
    g: np.ndarray,
    h: np.ndarray,
) -> None:
    """Write the unweighted gradient and Hessian of each of `raw`'s rows."""
    if loss == Loss.SQUARED:
        for i in range(len(raw)):
            g[i], h[i] = raw[i] - target[i], 1.0
    elif loss == Loss.LOGISTIC:
        _scaled_exp(-1.0, raw, g, h)
        for i in range(len(raw)):
            p = 1.0 / (1.0 + g[i])
            g[i], h[i] = p - target[i], max(p * (1.0 - p), _LEAST_HESSIAN)
    elif loss == Loss.SOFTMAX:
        for i in range(len(raw)):
            g[i], h[i] = start_exp(raw[i] - extra[i])
        finish_exp(g[: len(raw)], h)
        for i in range(len(raw)):
            p = g[i]  # twice the diagonal bounds the full Hessian, so that all classes can step at once
            g[i], h[i] = p - (1.0 if target[i] == parameter else 0.0), max(2.0 * p * (1.0 - p), _LEAST_HESSIAN)
    elif loss == Loss.PINBALL:
        for i in range(len(raw)):
            above, below = 1.0 if raw[i] > target[i] else 0.0, 1.0 if raw[i] < target[i] else 0.0
            g[i], h[i] = above * (1.0 - parameter) - below * parameter, 1.0
    elif loss == Loss.POISSON:
        factor = scalar_exp(parameter)
        _scaled_exp(1.0, raw, g, h)
        for i in range(len(raw)):
            g[i], h[i] = g[i] - target[i], g[i] * factor
    elif loss == Loss.TWEEDIE:
        _scaled_exp(1.0 - parameter, raw, g, h)
        for i in range(len(raw)):
            down, up = target[i] * g[i], scalar_exp((2.0 - parameter) * raw[i])
            g[i] = up - down  # near the gamma distribution, the Hessian vanishes where the mean is far too high
            h[i] = max((2.0 - parameter) * up + (parameter - 1.0) * down, g[i] * 0.0625)
    else:
        for i in range(len(raw)):
            g[i], h[i] = target[i], extra[i]


@kernel
def _derivatives(loss: int, parameter: float, target: np.ndarray, raw: np.ndarray, out: np.ndarray) -> None:
    derivatives(loss, parameter, target, raw, raw, out[0], out[1])


def derivatives_of(loss: Loss, parameter: float, target: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """The gradients and the Hessians of a loss that needs no `extra`, outside a backend."""
    out = np.empty((2, len(raw)))
    _derivatives(int(loss), parameter, target, raw, out)
    return out
