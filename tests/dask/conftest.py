import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def rows():
    """A column of each kind, and targets for every objective. Many rows are alike in all of their bins."""
    n, rng = 3000, np.random.default_rng(0)
    x, count, shop = rng.normal(size=n), rng.poisson(1, n), rng.zipf(1.2, n) % 400
    amount = np.exp(x / 2 + shop % 3 / 3 + rng.normal(0, 0.3, n))
    frame = pl.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.01, np.nan, x),
            "count": count,
            "shop": shop.astype(str),
            "colour": pl.Series(rng.choice(["red", "green", "blue"], n), dtype=pl.Categorical),
            "day": pl.Series(rng.integers(19_000, 19_400, n)).cast(pl.Date),
            "amount": amount,
            "flag": x + count + rng.normal(size=n) > 1,
            "grade": np.digitize(amount, [0.8, 1.5, 3]),
            "weight": rng.integers(0, 4, n) * rng.choice([0.5, 1, 40], n),
            "query": rng.integers(150, size=n),
        }
    )
    return frame.with_columns(kind=pl.format("k{}", "grade"))
