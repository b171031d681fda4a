"""Gradient quantisation: choosing the scale at which gradients are rounded to integers.

The scale follows the mean magnitude. One taken from the maximum would let a few outliers or heavy rows round
everything else to zero. They still raise the mean, so where they do, it gets more bits.

Scales are powers of two, found from integer sums and maxima, which no order of the rows can change. The search
starts from the scale of the round before, so most rounds need a single pass.
"""

import math
from typing import NamedTuple

from plboost.backends.protocol import SQUARE_SHIFT, Backend, Magnitudes
from plboost.errors import DataError

_MEAN_BITS, _MORE_BITS = 12, 16  # the mean magnitude stays within a bit below one of these
_UNEVEN = 8  # the mean square over the square of the mean magnitude. Normal gradients have 1.6
_LEAST_TOTAL = 2**30  # fewer rows can afford more bits, and their sums still fit half of a word
_MAX_BITS = 29
_MAX_EXPONENT = 440  # keeps the squares of the scaled options finite


class Scale(NamedTuple):
    """Integers are gradients times 2^grad, and Hessians times 2^hess."""

    grad: int = 0
    hess: int = 0


def quantize(
    backend: Backend, output: int, scale: Scale, n_rows: int, is_shared: bool = False
) -> tuple[Scale, Magnitudes]:
    """Have the backend round one output's gradients at the largest scale that fits the budget.

    Fewer bits let more histograms stay packed. Those of a shared tree never are, and its buckets divide the bits.
    """
    ceilings = [_MAX_EXPONENT, _MAX_EXPONENT]
    while True:
        sums, maxima, squares = magnitudes = backend.quantize(output, 2.0**scale.grad, 2.0**scale.hess)
        if not math.isfinite(maxima[0] + maxima[1]):
            raise diverged()
        bits = _MORE_BITS if is_shared or _are_uneven(n_rows, sums[0], squares) else _MEAN_BITS
        budget = max(_LEAST_TOTAL, n_rows << bits)
        if _fits(scale.grad, sums[0], maxima[0], budget) and _fits(scale.hess, sums[1], maxima[1], budget):
            return scale, magnitudes
        wanted = []
        for k, (exponent, total, largest) in enumerate(zip(scale, sums, maxima, strict=True)):
            if total > budget:
                ceilings[k] = exponent - 1  # rounding could otherwise send the search up and down for ever
            wanted.append(min(ceilings[k], _fitting(exponent, total, largest, budget)))
        if tuple(wanted) == scale:
            return scale, magnitudes
        scale = Scale(*wanted)


def diverged() -> DataError:
    return DataError(
        "training diverged: a gradient or a leaf is not finite\n\n"
        "Lower `learning_rate`, or set `max_delta_step` or `reg_lambda`."
    )


def _are_uneven(n_rows: int, total: int, squares: int) -> bool:
    """At a scale that is far too large, `squares` may have overflowed. The next pass then decides."""
    return total >> _MORE_BITS >= 2 * n_rows or n_rows * squares << SQUARE_SHIFT > _UNEVEN * total * total


def _fits(exponent: int, total: int, largest: float, budget: int) -> bool:
    """A short cut for the usual case, in which `_fitting` would keep the exponent."""
    return total <= budget < 2 * total and largest * 2.0**exponent < 2.0**_MAX_BITS


def _fitting(exponent: int, total: int, largest: float, budget: int) -> int:
    if largest == 0:
        return exponent
    highest = _MAX_BITS - math.frexp(largest)[1]
    if exponent > highest or total == 0:  # the total says nothing: values were clipped, or all vanished
        return highest
    return min(highest, exponent + ((budget << 64) // total).bit_length() - 65)
