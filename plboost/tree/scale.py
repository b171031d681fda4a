"""Choosing the scale at which gradients are rounded to integers.

The scale follows the mean magnitude. One taken from the maximum would let a few outliers or heavy rows round
everything else to zero. Scales are powers of two, found from integer sums and maxima, which no order of the
rows can change. A scale is kept from round to round while it fits, so most rounds need a single pass.
"""

import math
from typing import NamedTuple

from plboost.backends.protocol import Backend
from plboost.errors import DataError

_MEAN_BITS = 16  # the mean magnitude stays within two bits below this
_LEAST_TOTAL = 2**30  # small data can afford more
_MAX_BITS = 29
_MAX_EXPONENT = 440  # keeps the squares of the scaled options finite


class Scale(NamedTuple):
    """Integers are gradients times 2^grad, and Hessians times 2^hess."""

    grad: int = 0
    hess: int = 0


def quantize(backend: Backend, output: int, scale: Scale, n_rows: int) -> Scale:
    """Have the backend round one output's gradients, starting from the scale of the round before."""
    budget = max(_LEAST_TOTAL, n_rows << _MEAN_BITS)
    while True:
        sums, maxima = backend.quantize(output, 2.0**scale.grad, 2.0**scale.hess)
        if not math.isfinite(maxima[0] + maxima[1]):
            raise DataError(
                "training diverged: a gradient or Hessian is not finite\n\n"
                "Lower `learning_rate`, or set `max_delta_step` or `reg_lambda`."
            )
        grad = _fitting(scale.grad, sums[0], maxima[0], budget)
        hess = _fitting(scale.hess, sums[1], maxima[1], budget)
        if (grad, hess) == scale:
            return scale
        scale = Scale(grad, hess)


def _fitting(exponent: int, total: int, largest: float, budget: int) -> int:
    if largest == 0:
        return exponent
    highest = min(_MAX_BITS - math.frexp(largest)[1], _MAX_EXPONENT)
    if exponent > highest or total == 0:  # the total says nothing: values were clipped, or all vanished
        return highest
    wanted = min(highest, exponent + ((budget << 64) // total).bit_length() - 65)
    return exponent if 0 <= wanted - exponent <= 1 else wanted
