import numpy as np
import pytest

from plboost.numerics.quadrature import gauss_legendre


@pytest.mark.parametrize("n_points", [1, 2, 5, 16])
def test_the_rule_is_exact_for_polynomials_wherever_it_starts(n_points, monkeypatch):
    points, weights = (rule := gauss_legendre(n_points)).T
    for degree in range(2 * n_points):
        assert weights @ points**degree == pytest.approx(1 / (degree + 1), rel=1e-14)
    rough = np.polynomial.legendre.leggauss(n_points)[0] + 1e-14
    monkeypatch.setattr(np.polynomial.legendre, "leggauss", lambda _: (rough, None))
    assert gauss_legendre.__wrapped__(n_points).tobytes() == rule.tobytes()
