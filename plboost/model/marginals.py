"""Each feature's distribution over the training rows, in a few bins. Drift is measured against it."""

from typing import NamedTuple

import numpy as np

from plboost.data.column import TIME_KINDS
from plboost.data.schema import Feature


class Marginal(NamedTuple):
    """Its bins are its own, so it holds whatever cuts the trees keep.

    `points` are as in `Cuts`. `shares` are Float32: that of missing values, one for each point, and that of all
    other values. So a feature without points still has its share of missing values.
    """

    points: np.ndarray
    shares: np.ndarray


def is_ordered(feature: Feature) -> bool:
    return feature.kind in ("number", *TIME_KINDS)
