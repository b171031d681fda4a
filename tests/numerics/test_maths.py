"""The portable arithmetic, and the derivatives of the losses."""

import math

import numpy as np
import pytest
import seams
from numpy.testing import assert_allclose, assert_array_equal

from plboost.numerics.maths import exact_sum, exp, integer_weights, log
from plboost.objectives.elementwise import derivatives
from plboost.runtime.jit import kernel


def ulps(found, expected):
    return (abs(found - expected) / np.spacing(np.abs(expected))).max()


def test_exp_is_within_a_few_ulps():
    rng = np.random.default_rng(0)
    halves = (np.arange(-1000, 1000) + 0.5) * math.log(2)  # where the series is furthest from its centre
    x = np.concatenate([rng.uniform(-708, 709, 50_000), rng.normal(size=50_000), halves, [1e-300, -708, 709]])
    assert ulps(exp(x), [math.exp(value) for value in x]) <= 4
    assert exp(np.zeros(1)) == 1


def test_exp_saturates():
    assert_array_equal(exp(np.array([-np.inf, -1e9, 1e9, np.inf])), exp(np.array([-708, -708, 709, 709])))


def test_log_is_within_a_few_ulps():
    rng = np.random.default_rng(0)
    near_one = 1 + rng.normal(size=10_000) * 1e-9
    x = np.concatenate([10 ** rng.uniform(-300, 308, 50_000), rng.uniform(0.5, 2, 50_000), near_one, [1]])
    assert ulps(log(x), [math.log(value) for value in x]) <= 4
    assert log(np.zeros(1)) == log(np.array([1e-300]))


SUMS = {
    "nothing": lambda rng: np.empty(0),
    "normal": lambda rng: rng.normal(size=100_000),
    "all magnitudes": lambda rng: rng.normal(size=5000) * 10 ** rng.uniform(-320, 300, 5000),
    "subnormal": lambda rng: rng.integers(-(2**53), 2**53, 1000) * 5e-324,
    "cancelling": lambda rng: np.array([1e300, 1.0, -1e300, 1e-300, -1.0]),
    "just over a tie": lambda rng: np.array([1.0, 2.0**-53, 2.0**-1000]),
    "full mantissas": lambda rng: np.full(100_000, 2.0**53 - 1),
    "infinite": lambda rng: np.array([1.0, np.inf, -3.0]),
}


@pytest.mark.parametrize("name", SUMS)
def test_exact_sum_is_correctly_rounded_in_any_order(name):
    rng = np.random.default_rng(0)
    values = SUMS[name](rng)
    for ordered in (values, values[::-1], np.sort(values), rng.permutation(values)):
        assert exact_sum(ordered) == math.fsum(values)


@pytest.mark.parametrize("unit", [2.0**-900, 1, 2.0**200])
def test_integer_weights_keep_whole_ratios_and_never_vanish(unit):
    counts = np.random.default_rng(0).integers(1, 1000, 4095)
    *integers, least = integer_weights(np.append(counts, 1e-30) * unit).tolist()
    assert integers == (counts * (integers[0] // counts[0])).tolist()
    assert least == 1
    assert sum(integers) < 2**62


@kernel
def differentiate(loss, parameter, target, raw, extra, g, h):
    derivatives(loss, parameter, target, raw, extra, g, h)


def log_sum_exp(raw):
    return np.logaddexp.reduce(raw, axis=0)


@pytest.mark.parametrize(
    ("name", "n_classes", "loss", "hessian_factor"),
    [
        ("squared_error", None, lambda y, raw: (raw[0] - y) ** 2 / 2, 1),
        ("binary", 2, lambda y, raw: np.logaddexp(0, raw[0]) - y * raw[0], 1),
        ("multiclass", 4, lambda y, raw: log_sum_exp(raw) - np.choose(y.astype(int), raw), 2),
    ],
    ids=["squared_error", "binary", "multiclass"],
)
def test_derivatives_match_finite_differences(name, n_classes, loss, hessian_factor):
    rng, objective, n, step = np.random.default_rng(0), seams.objective_of(name, n_classes), 500, 1e-3
    y = rng.integers(n_classes, size=n).astype(float) if n_classes else rng.normal(size=n)
    raw, (g, h) = 3 * rng.normal(size=(objective.n_outputs, n)), np.empty((2, n))
    for output, direction in enumerate(np.eye(len(raw))):
        differentiate(int(objective.loss), objective.parameter(output), y, raw[output], log_sum_exp(raw), g, h)
        below, at, above = (loss(y, raw + k * step * direction[:, None]) for k in (-1, 0, 1))
        assert_allclose(g, (above - below) / (2 * step), atol=1e-6)
        assert_allclose(h, hessian_factor * (above - 2 * at + below) / step**2, atol=1e-6)
