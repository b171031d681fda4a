"""How the first release saved a checkpoint for a frame with a column of ids, of which it kept every category.

Every later plboost must resume from that file, and would not write it so. Do not make it again.
"""

import contextlib
from pathlib import Path

import polars as pl

import plboost

HERE = Path(__file__).parent
OPTIONS = {"target": "y", "n_estimators": 6, "max_depth": 2, "learning_rate": 0.5, "subsample": 0.7}


def make_rows(n_rows=400):
    row = pl.int_range(n_rows)
    return pl.select(id=pl.format("u{}", row), x=row % 7, y=(row % 7) ** 2 + row * 37 % 11)


def interrupt(progress):
    if progress.round == 3:
        raise KeyboardInterrupt


def main():
    (HERE / "ids_v1.checkpoint").unlink(missing_ok=True)
    with contextlib.suppress(KeyboardInterrupt):
        plboost.fit(make_rows(), **OPTIONS, checkpoint=HERE / "ids_v1.checkpoint", callbacks=[interrupt])


if __name__ == "__main__":
    main()
