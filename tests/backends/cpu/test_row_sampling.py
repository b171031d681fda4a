"""The rows that a backend draws, against NumPy."""

from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
import seams

from plboost.backends import open_backend
from plboost.backends.protocol import Sample
from plboost.backends.workload import Rows, Workload
from plboost.numerics.hashing import digest, separate_duplicates
from plboost.objectives.targets import Targets
from plboost.runtime.thread_pool import ThreadPool
from plboost.tree.sampling import plan_sample

HESSIAN = 256
sizes = pytest.mark.parametrize(("n_rows", "n_threads"), [(1, 1), (13, 2), (513, 1), (70_001, 3)])


@contextmanager
def quantized(n_rows, n_threads):
    """A backend, its magnitudes, and its rows' keys and integer gradients, which have a heavy tail."""
    gradients = np.rint(300 * np.random.default_rng(0).standard_t(2, n_rows) + 100)
    keys, index = (
        separate_duplicates(np.zeros(n_rows, np.uint64)),
        seams.index_of(pl.Series("x", np.arange(n_rows) % 7)),
    )
    rows = Rows(index, Targets(-gradients[None] / 256), np.zeros((1, n_rows)), keys)
    workload = Workload(seams.objective_of("squared_error"), rows, None, 4, False)
    with ThreadPool(n_threads) as pool, open_backend(workload, pool) as backend:
        backend.start_round()
        yield backend, backend.quantize(0, 256.0, float(HESSIAN)), keys, gradients


def draws(keys, key):
    x = keys ^ np.uint64(key)
    x = (x >> 32) * 0x9E3779B1 + (x & 0xFFFFFFFF) * 0x85EBCA77
    return (((x ^ x >> 32) & 0xFFFFFFFF) * 0xC2B2AE3D >> 1 & 0x7FFFFFFF) / 2**31


def magnitudes_of(gradients, balance):
    return np.floor(np.sqrt(gradients**2 + (balance * HESSIAN) ** 2)) + 1


@sizes
@pytest.mark.parametrize(
    "sample", [Sample(digest(1), 0.3), Sample(digest(2), 0.3, 0.75, 900.0)], ids=["uniform", "by gradient"]
)
def test_the_totals_are_those_of_the_drawn_rows(n_rows, n_threads, sample):
    with quantized(n_rows, n_threads) as (backend, _, keys, gradients):
        totals = backend.start_tree(sample)
    chances = np.minimum(magnitudes_of(gradients, sample.balance) / (sample.threshold or 1), 1)
    drawn = draws(keys, sample.key) < (chances if sample.threshold else sample.rate)
    grad, hess = (np.rint(part * (1 / chances))[drawn].sum() for part in (gradients, HESSIAN))
    assert totals == (grad, hess, drawn.sum())


@sizes
@pytest.mark.parametrize("threshold", [1.0, 500.0, np.inf])
def test_measuring_divides_the_rows_at_the_threshold(n_rows, n_threads, threshold):
    with quantized(n_rows, n_threads) as (backend, _, _, gradients):
        magnitudes = magnitudes_of(gradients, 0.75)
        assert backend.measure(0.75, threshold) == (
            magnitudes[magnitudes < threshold].sum(),
            (magnitudes >= threshold).sum(),
        )


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.95])
def test_gradient_based_samples_have_the_rate_and_no_bias(rate):
    params, totals = seams.params_of(subsample=rate, sampling_method="gradient_based"), []
    with quantized(5000, 2) as (backend, magnitudes, _, gradients):
        for number in range(300):
            backend.quantize(0, 256.0, float(HESSIAN))
            totals.append(backend.start_tree(plan_sample(backend, magnitudes, 5000, params, digest(number))))
    (grad, hess, count), (grad_spread, hess_spread, _) = np.mean(totals, axis=0), np.std(totals, axis=0)
    assert count == pytest.approx(rate * 5000, rel=0.02)
    assert grad == pytest.approx(gradients.sum(), abs=4 * grad_spread / np.sqrt(300))
    assert hess == pytest.approx(HESSIAN * 5000, abs=4 * hess_spread / np.sqrt(300))
    assert grad_spread < 0.7 * np.sqrt((1 / rate - 1) * np.square(gradients).sum())  # that of a uniform sample


def test_draws_are_independent_between_trees():
    keys = separate_duplicates(np.zeros(100_000, np.uint64))
    correlations = np.corrcoef([draws(keys, digest(0, number, 0)) < 0.5 for number in range(30)])
    assert np.abs(correlations - np.eye(30)).max() < 5 / np.sqrt(len(keys))
