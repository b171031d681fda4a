"""Gradients and Hessians against numerical derivatives of the losses, and lambdas against a loop over pairs."""

from itertools import combinations

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from plboost.objectives.elementwise import Loss, derivatives, derivatives_of
from plboost.objectives.registry import make_objective
from plboost.objectives.targets import Targets, TargetSchema
from plboost.runtime.thread_pool import ThreadPool

RNG, N = np.random.default_rng(0), 60
RAW, POSITIVE, COUNTS = RNG.normal(size=N), RNG.gamma(2, size=N), RNG.poisson(1.5, N).astype(float)
EVENTS, WEIGHTS, KEYS = RNG.random(N) < 0.6, RNG.uniform(0.2, 3, N), RNG.permutation(N).astype(np.uint64)
LAWS = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


def objective_of(name, n_classes=0, **options):
    return make_objective(TargetSchema("y", classes=list(range(n_classes)) or None), {"objective": name} | options)


def numerical(loss, raw, step=1e-3):
    """The first two central differences."""
    below, at, above = loss(raw - step), loss(raw), loss(raw + step)
    return (above - below) / (2 * step), (above - 2 * at + below) / step**2


def on_host(objective, targets, raw, keys=KEYS, n_threads=1):
    with ThreadPool(n_threads) as pool:
        return [part[0] for part in objective.on_host(targets, keys, pool)(raw[None])]


def tweedie(p):
    return lambda y, f: np.exp((2 - p) * f) / (2 - p) - y * np.exp((1 - p) * f) / (1 - p)


def secants(gradients, errors):
    """A gradient's size counts for at least the mean, and an error's for the power of two above the median."""
    typical = 2 ** (np.floor(np.log2(np.quantile(errors, 0.5, method="inverted_cdf"))) + 1)
    return np.maximum(gradients, gradients.mean()) / np.maximum(errors, typical)


# The name, its options, targets, the loss, and what is used as the Hessian, given the gradient and the true one.
ELEMENTWISE = [
    ("squared_error", {}, POSITIVE, lambda y, f: (f - y) ** 2 / 2, None),
    ("binary", {}, EVENTS * 1.0, lambda y, f: np.logaddexp(0, f) - y * f, None),
    ("quantile", {"quantiles": 0.2}, POSITIVE, lambda y, f: (y - f) * (0.2 - (y < f)), lambda g, h: 1),
    (
        "huber",
        {"huber_slope": 0.5},
        POSITIVE,
        lambda y, f: 0.5 * np.hypot(0.5, f - y),
        lambda g, h: secants(abs(g), abs(RAW - POSITIVE)),
    ),
    ("poisson", {"max_delta_step": 0.0}, COUNTS, lambda y, f: np.exp(f) - y * f, None),
    ("poisson", {"max_delta_step": 0.7}, COUNTS, lambda y, f: np.exp(f) - y * f, lambda g, h: h * np.exp(0.7)),
    ("gamma", {}, POSITIVE, lambda y, f: f + y * np.exp(-f), lambda g, h: np.maximum(h, g / 16)),
    ("tweedie", {"tweedie_variance_power": 1.0}, COUNTS, lambda y, f: np.exp(f) - y * f, None),
    ("tweedie", {"tweedie_variance_power": 1.2}, COUNTS, tweedie(1.2), None),
    ("tweedie", {"tweedie_variance_power": 1.9}, COUNTS, tweedie(1.9), None),
]
elementwise = pytest.mark.parametrize(
    ("name", "options", "y", "loss", "used"), ELEMENTWISE, ids=[case[0] for case in ELEMENTWISE]
)


@elementwise
def test_losses_of_one_row(name, options, y, loss, used):
    objective = objective_of(name, **options)
    if objective.loss == Loss.GIVEN:
        g, h = on_host(objective, Targets(y[None]), RAW)
    else:
        g, h = derivatives_of(objective.loss, objective.parameter(0), y, RAW)
    slope, curve = numerical(lambda raw: loss(y, raw), RAW)
    assert_allclose(g, slope, atol=1e-4)
    assert_allclose(h, used(slope, curve) if used else curve, atol=1e-4)
    # Huber's is that of a typical row, and so below the curvature of those that are nearly right.
    assert (h >= curve - 1e-4)[abs(RAW - y) >= 2 if name == "huber" else slice(None)].all()


@elementwise
@pytest.mark.parametrize("offsets", [None, RAW + 5], ids=["plain", "offsets"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["equal", "weighted"])
def test_the_base_score_is_the_best_constant(name, options, y, loss, used, offsets, weights):
    (base,) = objective_of(name, **options).base_scores(Targets(y[None], weights, offsets))
    raw = base + (np.zeros(N) if offsets is None else offsets)
    below, at, above = (np.average(loss(y, raw + step), weights=weights) for step in (-1e-4, 0, 1e-4))
    assert at <= min(below, above) + 1e-13


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["equal", "weighted"])
def test_absolute_error_is_smoothed_over_half_the_median_error(weights):
    median = np.quantile((RAW - POSITIVE) ** 2, 0.5, weights=weights, method="inverted_cdf")
    width = np.sqrt(2 ** (np.floor(np.log2(median)) + 1)) / 2
    g, h = on_host(objective_of("absolute_error"), Targets(POSITIVE[None], weights), RAW)
    assert_allclose(g, numerical(lambda raw: np.hypot(raw - POSITIVE, width), RAW)[0], atol=1e-6)
    assert (h == 1).all()


@numba.njit
def softmax(position, target, raw, normaliser, g, h):
    derivatives(Loss.SOFTMAX.value, position, target, raw, normaliser, g, h)


@pytest.mark.parametrize("output", range(3))
def test_multiclass_takes_twice_the_diagonal(output):
    raw, y, (g, h) = np.stack([RAW, RAW[::-1], POSITIVE]), COUNTS % 3, np.empty((2, N))
    softmax(objective_of("multiclass", 3).parameter(output), y, raw[output], special.logsumexp(raw, axis=0), g, h)

    def loss(own):
        return -special.log_softmax([own if k == output else raw[k] for k in range(3)], 0)[y.astype(int), range(N)]

    slope, curve = numerical(loss, raw[output])
    assert_allclose([g, h], [slope, 2 * curve], atol=1e-6)


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("scale", [0.2, 1.0, 3.0])
def test_aft(name, scale):
    objective = objective_of("aft", aft_distribution=name, aft_scale=scale)
    raw = np.log(POSITIVE) - scale * np.linspace(-9, 9, N)  # across every branch of the tails

    def loss(raw):
        law = LAWS[name](raw, scale)
        return -np.where(EVENTS, law.logpdf(np.log(POSITIVE)), law.logsf(np.log(POSITIVE)))

    targets = Targets(POSITIVE[None], events=EVENTS)
    slope, curve = numerical(loss, raw, 1e-3 * scale)
    floor = np.abs(slope) / (4 * (np.abs(np.log(POSITIVE) - raw) + scale))
    assert_allclose(on_host(objective, targets, raw), [slope, np.maximum(curve, floor)], rtol=1e-4, atol=1e-5)
    assert np.isfinite(on_host(objective, targets, np.linspace(-500, 500, N))).all()


@pytest.mark.parametrize("counts", [np.ones(N, int), 1 + np.arange(N) % 3], ids=["plain", "weighted"])
def test_cox_takes_the_diagonal_for_one_copy_of_each_row(counts):
    time, seen, raw = (np.repeat(part, counts) for part in (COUNTS, EVENTS, RAW))

    def loss(at, own):
        scores = np.where(np.arange(len(raw)) == at, own, raw)
        return (np.log((time[:, None] <= time) @ np.exp(scores)) - scores)[seen].sum()

    expected = [numerical(lambda own, at=at: loss(at, own), raw[at]) for at in np.cumsum(counts) - 1]
    targets = Targets(COUNTS[None], counts * 1.0, events=EVENTS)
    for shift in (0, 1000):
        assert_allclose(np.transpose(on_host(objective_of("cox"), targets, RAW + shift)), expected, atol=1e-5)


def naive_lambdas(relevance, scores, keys):
    ranked, gains = np.lexsort((keys, -scores)), 2**relevance - 1
    discounts, (g, h), size = 1 / np.log2(np.arange(len(keys)) + 2), np.zeros((2, len(keys))), 0
    best = (np.sort(gains)[::-1] * discounts)[:32].sum()
    for upper, lower in combinations(range(len(keys)), 2):
        good, bad = sorted(ranked[[upper, lower]], key=lambda row: -gains[row])
        if upper < 32 and gains[good] > gains[bad]:
            change = (gains[good] - gains[bad]) * (discounts[upper] - discounts[lower] + 0.15) / 2 / best
            change /= abs(scores[good] - scores[bad]) + 0.3 if np.ptp(scores) else 1
            wrong = special.expit(scores[bad] - scores[good])
            g[[good, bad]] += change * wrong * np.array([-1, 1])
            h[[good, bad]] += 2 * change * wrong * (1 - wrong)
            size += 2 * change * wrong
    return np.array([g, h]) * (np.log2(1 + size) / size if size else 0)


@pytest.mark.parametrize(
    ("spread", "digits"), [(0, 0), (1, 0), (1, 9), (30, 9)], ids=["equal", "ties", "smooth", "far"]
)
def test_lambdas(spread, digits):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(607) * 7 - 9, [1, 2, 3, 9, 33, 70, 9] + [4] * 600))
    relevance, keys = (
        rng.choice([0, 0, 1, 2.5, 4], len(groups)),
        rng.permutation(len(groups)).astype(np.uint64),
    )
    scores = spread * rng.normal(size=len(groups)).round(digits)
    found = np.array(on_host(objective_of("rank"), Targets(relevance[None], groups=groups), scores, keys, 3))
    for rows in groups == np.unique(groups)[:, None]:
        assert_allclose(found[:, rows], naive_lambdas(relevance[rows], scores[rows], keys[rows]), atol=1e-9)
