"""Gauss-Legendre quadrature, with the same bits on every processor."""

from decimal import Context, Decimal, localcontext
from functools import cache

import numpy as np


@cache
def gauss_legendre(n_points: int) -> np.ndarray:
    """(points, 2): each point between 0 and 1, and its weight.

    NumPy's last bits depend on the machine's LAPACK, so Newton's method refines its points far past them.
    """
    rule = []
    with localcontext(Context(prec=50)):
        for x in map(Decimal, np.polynomial.legendre.leggauss(n_points)[0].tolist()):
            for _ in range(4):
                below, value = Decimal(1), x
                for k in range(2, n_points + 1):
                    below, value = value, ((2 * k - 1) * x * value - (k - 1) * below) / k
                slope = n_points * (x * value - below) / (x * x - 1)
                x -= value / slope
            rule.append([float((x + 1) / 2), float(1 / ((1 - x * x) * slope * slope))])
    return np.array(rule)
