"""How the saved models of format version 1, and the predictions expected of them, were made.

Every later plboost must load these files and predict the same. So do not make them again: for a new version
of the format, add a new script and new files.
"""

from pathlib import Path

import numpy as np
import polars as pl

import plboost

HERE = Path(__file__).parent


def make_features(n_rows, seed):
    """A column of every kind that a model can remember. Each is a function of one small integer."""
    rng = np.random.default_rng(seed)
    level = pl.col("level")
    columns = {
        "float": level / 3,
        "int": level.cast(pl.Int8),
        "large": level + 2**60,
        "unsigned": level.cast(pl.UInt64) + pl.lit(2**63, pl.UInt64),
        "flag": level > 1,
        "text": pl.format("é{}", level),
        "code": level * 7,
        "date": (level + 19_000).cast(pl.Date),
        "naive": level.cast(pl.Datetime("ms")),
        "zoned": level.cast(pl.Datetime("ns", "Asia/Tokyo")),
        "duration": level.cast(pl.Duration("us")),
        "time": (level * 10**12).cast(pl.Time),
        "struct": pl.struct(level),
        "array": pl.concat_arr(level),
    }
    levels = rng.integers(0, 4, (len(columns), n_rows))
    features = {}
    for (name, expression), own in zip(columns.items(), levels, strict=True):
        with_nulls = pl.Series("level", own).set(pl.Series(rng.random(n_rows) < 0.1), None)
        features[name] = with_nulls.to_frame().select(expression).to_series()
    return pl.DataFrame(features).with_columns(empty=None), (levels > 1).sum(axis=0)


def main():
    train, signal = make_features(2000, seed=0)
    rows, _ = make_features(40, seed=1)
    rows = rows.with_columns(pl.col("text").replace("é0", "unseen"))
    sizes = ["small", "medium", "large"]
    fits = {
        "squared_error": (signal * 1.5, {"n_estimators": 6, "learning_rate": 1.0, "metric": "mae"}),
        "binary": (
            np.where(signal > 7, "churned", "stayed"),
            {"n_estimators": 3, "positive": "churned", "valid": 0.2},
        ),
        "multiclass": (pl.Series(sizes, dtype=pl.Enum(sizes))[np.digitize(signal, [6, 9])], {"n_estimators": 2}),
    }
    for objective, (target, options) in fits.items():
        model = plboost.fit(train.with_columns(y=target), "y", categorical="code", max_depth=3, **options)
        model.save(HERE / f"model_v1_{objective}.plboost")
        for output in ["value", "raw", "leaf"] + ["proba"] * (objective != "squared_error"):
            rows = rows.boost.predict(model, output, name=f"{objective} {output}")
    rows.write_parquet(HERE / "model_v1.parquet", statistics=False)


if __name__ == "__main__":
    main()
