"""Deciding how a tree's rows are sampled.

Gradient-based sampling is minimal variance sampling (Ibragimov and Gusev, 2019): a row's chance is its
magnitude over a threshold, capped at 1, and the threshold is that at which the chances add up to the rate.
"""

import math

from plboost.backends.protocol import Backend, Magnitudes, Sample
from plboost.options.params import Params

_TOLERANCE, _MOST_PASSES = 0.01, 16


def plan_sample(backend: Backend, magnitudes: Magnitudes, n_rows: int, params: Params, key: int) -> Sample | None:
    rate = params.subsample
    if rate == 1:
        return None
    if params.sampling_method == "uniform":
        return Sample(key, rate)
    # Hessians count as much as gradients do on average, as if a leaf took the mean step.
    balance, threshold, wanted = magnitudes.sums[0] / magnitudes.sums[1], math.inf, rate * n_rows
    for _ in range(_MOST_PASSES):
        below, n_certain = backend.measure(balance, threshold)
        if below / threshold + n_certain >= (1 - _TOLERANCE) * wanted:
            break
        threshold = below / (wanted - n_certain)  # Newton's step, which approaches from above
    return Sample(key, rate, balance, threshold)
