"""Arithmetic that gives the same bits on every machine, and for rows in any order.

A system's `exp` and `log` differ in their last bits, and so does a float sum with the order of its terms.
Nothing that reaches a model may use them.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba import uint64
from numpy.typing import ArrayLike

from plboost.collective.communicator import ALONE, Communicator
from plboost.runtime.intrinsics import bits_of, float_of
from plboost.runtime.jit import Compiled, helper, inline, kernel

_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4338 << 48
_MANTISSA = (1 << 52) - 1
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE = 1 << 1075  # in the fixed point that holds every float
_DIGITS, _SUMMED_AT_ONCE = 272, 1 << 30  # the bytes that hold the sum of so many floats


@inline
def as_float(integer: int) -> float:
    """An integer below 2^51 in magnitude as a float, by operations that AVX2 has in vector form."""
    return float_of(integer + _ROUNDER_BITS) - _ROUNDER


@inline
def rounded_bits(x: float) -> int:
    """Their low half is the integer nearest to a float below 2^31 in magnitude. That takes one addition."""
    return bits_of(x + _ROUNDER)


@inline
def start_exp(x: float) -> tuple[float, float]:
    """A small r and a power of two, whose product with e^r is e^x."""
    x = min(max(x, -708.0), 709.0)
    shifted = x * _LOG2_E + _ROUNDER
    k = shifted - _ROUNDER
    return (x - k * _LN2_HIGH) - k * _LN2_LOW, float_of((bits_of(shifted) + 1023) << 52)


@inline
def _small_exp(r: float) -> float:
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600)
    return 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))


@inline
def scalar_exp(x: float) -> float:
    """e^x within a few units in the last place. It saturates instead of reaching 0 or infinity."""
    r, power = start_exp(x)
    return _small_exp(r) * power


@inline
def scalar_log(x: float) -> float:
    """ln x for a positive, finite x. Anything below 1e-300 counts as 1e-300."""
    bits = bits_of(max(x, 1e-300)) - _SQRT_HALF_BITS
    k = as_float(bits >> 52)
    m = float_of((bits & _MANTISSA) + _SQRT_HALF_BITS)
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    rest = 1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19))))
    series = z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * rest))))
    return k * _LN2_HIGH + (2.0 * s + (2.0 * s * series + k * _LN2_LOW))


@helper
def finish_exp(values: np.ndarray, powers: np.ndarray) -> None:
    """In place, from what `start_exp` gave. Two short loops have more values under way than a long one."""
    for i in range(len(values)):
        values[i] = _small_exp(values[i]) * powers[i]


@kernel
def _exp(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = scalar_exp(values[i])


@kernel
def _log(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = scalar_log(values[i])


def _mapped(function: Compiled, values: ArrayLike) -> np.ndarray:
    result = np.array(values, np.float64, order="C")
    function(result.reshape(-1))
    return result


def exp(values: ArrayLike) -> np.ndarray:
    return _mapped(_exp, values)


def log(values: ArrayLike) -> np.ndarray:
    return _mapped(_log, values)


@kernel
def _sum_exactly(values: np.ndarray, cells: np.ndarray, digits: np.ndarray) -> bool:
    """Write the sum in fixed point, as the bytes of a signed integer. Returns whether all values are finite.

    Cell `k` counts in units of 2^(8 k). A mantissa goes to two cells, so that 2^30 of them overflow neither.
    """
    largest = 0
    for i in range(len(values)):
        bits = bits_of(values[i])
        exponent = (bits >> 52) & 0x7FF
        mantissa = (bits & _MANTISSA) | (1 << 52) if exponent else (bits & _MANTISSA) << 1
        mantissa = (-mantissa if bits < 0 else mantissa) << (exponent & 7)
        cells[uint64(exponent >> 3)] += mantissa & (2**32 - 1)
        cells[uint64((exponent >> 3) + 4)] += mantissa >> 32
        largest = max(largest, exponent)
    carry = 0
    for k in range(len(cells)):
        carry += cells[k]
        digits[k], carry = carry & 0xFF, carry >> 8
    return largest < 0x7FF


def exact_sum(values: np.ndarray, comm: Communicator = ALONE) -> float:
    """The sum of floats, rounded once."""
    return _rounded(comm.allgather(_unrounded_sum(values)))


def exact_mean(values: np.ndarray, weights: np.ndarray | None, comm: Communicator = ALONE) -> float:
    own: tuple[float, float]
    if weights is None:
        own = _unrounded_sum(values), len(values) * _ONE
    else:
        own = _unrounded_sum(values * weights), _unrounded_sum(weights)
    total, weight = map(_rounded, zip(*comm.allgather(own), strict=True))
    return total / weight


def rounded_total(sums: np.ndarray) -> float:
    """From (2048, 2) integers: for each exponent, the sums of the mantissas' high bits and of their low 26."""
    used = np.flatnonzero(sums[:, 0] | sums[:, 1])
    terms = zip(used.tolist(), sums[used].tolist(), strict=True)
    return sum(((high << 26) + low) << exponent for exponent, (high, low) in terms) / _ONE


def _unrounded_sum(values: np.ndarray) -> int | float:
    """An integer in fixed point, or a float if it is not finite."""
    values, total, digits = values.ravel().astype(np.float64, copy=False), 0, np.empty(_DIGITS, np.uint8)
    values = values if values.flags.writeable else values.copy()
    for start in range(0, len(values), _SUMMED_AT_ONCE):
        if not _sum_exactly(values[start : start + _SUMMED_AT_ONCE], np.zeros(_DIGITS, np.int64), digits):
            return float(values[~np.isfinite(values)].sum())
        total += int.from_bytes(digits.data, "little", signed=True)
    return total


def _rounded(sums: Sequence[int | float]) -> float:
    not_finite = [each for each in sums if isinstance(each, float)]
    return sum(not_finite) if not_finite else sum(sums) / _ONE


def times_power_of_two(values: np.ndarray, shift: int) -> np.ndarray:
    """As `ldexp`, which takes several times as long as a product."""
    return np.multiply(values, 2.0**shift, dtype=np.float64) if abs(shift) < 1000 else np.ldexp(values, shift)


def rounded_multiples(values: np.ndarray, shift: int) -> np.ndarray:
    """The whole floats nearest to the values times 2^shift."""
    scaled = times_power_of_two(values, shift)
    return np.rint(scaled, out=scaled)


def integer_weights(weights: np.ndarray, comm: Communicator = ALONE) -> np.ndarray:
    """Positive weights as positive int64 in the same proportions, with a sum below 2^62.

    The scale is a power of two, so whole weights keep their exact ratios.
    """
    lengths, largest = zip(*comm.allgather((len(weights), weights.max(initial=0))), strict=True)
    shift = 61 - sum(lengths).bit_length() - math.frexp(max(largest))[1]
    scaled = rounded_multiples(weights, shift)
    return np.maximum(scaled, 1, out=scaled).astype(np.int64)
