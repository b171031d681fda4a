"""The derivatives of the losses that look at one row at a time. Backends link this into their kernels."""

import enum

import numpy as np

from plboost.runtime.jit import helper
from plboost.runtime.maths import scalar_exp

_LEAST_HESSIAN = 1e-16


class Loss(enum.IntEnum):
    SQUARED = enum.auto()
    LOGISTIC = enum.auto()
    SOFTMAX = enum.auto()  # the parameter is the class, and `extra` the log of each row's sum of exponentials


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
        for i in range(len(raw)):
            p = 1.0 / (1.0 + scalar_exp(-raw[i]))
            g[i], h[i] = p - target[i], max(p * (1.0 - p), _LEAST_HESSIAN)
    elif loss == Loss.SOFTMAX:
        for i in range(len(raw)):
            # Twice the diagonal bounds the full Hessian, so that all classes can step at once.
            p = scalar_exp(raw[i] - extra[i])
            g[i], h[i] = p - (1.0 if target[i] == parameter else 0.0), max(2.0 * p * (1.0 - p), _LEAST_HESSIAN)
