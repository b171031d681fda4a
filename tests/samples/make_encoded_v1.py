"""How the saved model with encodings, of format version 1, and the predictions expected of it were made.

Every later plboost must load it and predict the same, so do not make it again.
"""

from pathlib import Path

import numpy as np
import polars as pl

import plboost

HERE = Path(__file__).parent


def make_rows(n_rows, n_users, seed):
    rng = np.random.default_rng(seed)
    users = rng.zipf(1.3, n_rows) % n_users
    instants = pl.Series(1000 * rng.integers(15 * 10**8, 16 * 10**8, n_rows))
    columns = {
        "user": pl.Series([f"é{user}" for user in users]),
        "when": instants.cast(pl.Datetime("ms", "America/New_York")),
        "date": pl.Series(rng.integers(-1000, 1000, n_rows)).cast(pl.Date),
    }
    when, date = pl.col("when").dt, pl.col("date").dt
    calendar = when.hour() // 12 + when.weekday() // 6 + date.day() // 16 + date.month() % 2
    signal = calendar + 2 * (date.ordinal_day() > 200) + np.sin(users) + 3 / (1 + users)
    frame = pl.DataFrame(columns).with_columns(y=signal)
    return frame.with_columns(pl.when(pl.Series(rng.random(n_rows) > 0.05)).then(name) for name in columns)


def main():
    model = plboost.fit(
        make_rows(3000, 80, seed=0), "y", n_estimators=8, max_depth=3, max_bin=16, learning_rate=0.7
    )
    model.save(HERE / "encoded_v1.plboost")
    rows = make_rows(60, 120, seed=1).drop("y")
    for output in ("value", "leaf"):
        rows = rows.boost.predict(model, output, name=output)
    rows.write_parquet(HERE / "encoded_v1.parquet", statistics=False)


if __name__ == "__main__":
    main()
