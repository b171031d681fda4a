"""How models, a checkpoint and a dataset were saved in version 3 of their formats, with the results expected.

Every later plboost must open them and give the same, so do not make them again.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

import plboost

HERE = Path(__file__).parent
COMMON = {"features": ["a", "b", "shop", "colour"], "n_estimators": 6, "max_depth": 3, "max_bin": 16}
MEMBERS = [
    {"crosses": [{"a": 1, "b": -0.5}, ("shop", "&", "colour")], "multi_strategy": "multi_output_tree"},
    {"crosses": [("a", "/", "b"), ("a", "*", "b")], "learning_rate": 0.5},
]
LABELS = COMMON | {"target": ["high", "odd"], "objective": "binary", "members": MEMBERS}
CLASSES = COMMON | {"target": "grade", "members": MEMBERS}


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    a, b, (shop, colour) = rng.normal(size=n_rows), rng.uniform(0.3, 3, n_rows), rng.integers(4, size=(2, n_rows))
    odd = (shop + colour) % 2 == 1
    columns = {
        "a": pl.Series(a).scatter(range(0, n_rows, 11), None),
        "b": b,
        "shop": np.array(["north", "south", "é", "west"])[shop],
        "colour": colour.astype(str),
        "grade": np.array(["low", "mid", "top"])[np.digitize(a / b + odd, [0, 1])],
    }
    return pl.DataFrame(columns | {"high": np.where(odd, a * b > 0.7, a > b / 2 - 1), "odd": odd})


def stop_half_way(at):
    if at.round == 3:
        raise KeyboardInterrupt


def main():
    train, rows = make_rows(400, seed=0), make_rows(40, seed=1)
    train.write_parquet(HERE / "train_v3.parquet", statistics=False)
    plboost.Dataset(train, **LABELS).save(HERE / "dataset_v3.dataset")
    with suppress(KeyboardInterrupt):
        plboost.fit(train, checkpoint=HERE / "model_v3.checkpoint", callbacks=[stop_half_way], **LABELS)
    for name, options in {"labels": LABELS, "classes": CLASSES}.items():
        model = plboost.fit(train, **options)
        model.save(HERE / f"model_v3_{name}.plboost")
        for output in ("value", "raw", "shap"):
            rows = rows.boost.predict(model, output, name=f"{name} {output}")
    rows.write_parquet(HERE / "model_v3.parquet", statistics=False)


if __name__ == "__main__":
    main()
