"""How a dataset was saved in version 1 of its format.

Every later plboost must load the file, and fit on it. So do not make it again:
for a new version of the format, add a new script and a new file.
"""

from pathlib import Path

import numpy as np
import polars as pl

import plboost

HERE = Path(__file__).parent
OPTIONS = {"weight": pl.col("copies") + 1, "offset": "shift", "valid": "is_held", "categorical": "code"}
OPTIONS |= {"max_bin": 16, "n_estimators": 3, "class_weight": {"no": 2.0}}


def make_rows(n_rows=120):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_rows)
    columns = {
        "x": pl.Series(x).set(pl.Series(rng.random(n_rows) < 0.1), None),
        "kind": rng.choice(["a", "b", "c"], n_rows),
        "code": rng.integers(0, 60, n_rows),
        "span": pl.Series(rng.integers(0, 10**6, n_rows)).cast(pl.Duration("ms")),
        **{f"rare{number}": (rng.random(n_rows) < 0.05) * 2.5 for number in range(16)},
        "copies": rng.integers(0, 3, n_rows),
        "shift": rng.normal(0, 0.1, n_rows),
        "is_held": rng.random(n_rows) < 0.2,
        "y": np.where(x + rng.normal(size=n_rows) > 0, "yes", "no"),
    }
    return pl.DataFrame(columns)


if __name__ == "__main__":
    rows = make_rows()
    rows.write_parquet(HERE / "dataset_v1.parquet")
    plboost.Dataset(rows, "y", **OPTIONS).save(HERE / "dataset_v1.dataset")
