"""How a model, a checkpoint and a dataset were saved in version 2 of their formats, with the results expected.

Every later plboost must open them and give the same, so do not make them again.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

import plboost

HERE = Path(__file__).parent
OPTIONS = {"text": "note", "interval": 0.8, "n_estimators": 6, "max_depth": 3, "learning_rate": 0.5, "max_bin": 16}


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    x, mood, tag, grams = rng.normal(size=n_rows), *rng.integers([[2], [3], [400]], size=(3, n_rows))
    columns = {
        "x": pl.Series(x).scatter(range(0, n_rows, 11), None),
        "day": pl.Series(rng.integers(19_000, 19_400, n_rows)).cast(pl.Date),
        "shop": rng.choice(["north", "south", "é"], n_rows),
        "note": [f"{size} g of {['sour', 'sweet'][at]} fruit" for size, at in zip(grams, mood, strict=True)],
        "tags": [["new", "ripe"][:count] for count in tag],
    }
    return pl.DataFrame(
        columns | {"y": x + 2 * mood + tag + grams / 100 + (1 + mood) * rng.normal(size=n_rows) / 3}
    )


def stop_half_way(at):
    if at.round == 3:
        raise KeyboardInterrupt


def main():
    train, rows = make_rows(400, seed=0), make_rows(40, seed=1)
    train.write_parquet(HERE / "train_v2.parquet", statistics=False)
    plboost.Dataset(train, "y", **OPTIONS).save(HERE / "dataset_v2.dataset")
    with suppress(KeyboardInterrupt):
        plboost.fit(train, "y", checkpoint=HERE / "model_v2.checkpoint", callbacks=[stop_half_way], **OPTIONS)
    model = plboost.fit(train, "y", **OPTIONS)
    model.save(HERE / "model_v2.plboost")
    model.drift(rows).write_parquet(HERE / "drift_v2.parquet", statistics=False)
    for output in ("value", "interval"):
        rows = rows.boost.predict(model, output, name=output)
    rows.write_parquet(HERE / "model_v2.parquet", statistics=False)


if __name__ == "__main__":
    main()
