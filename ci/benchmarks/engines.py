"""Score the same model with plboost and with dedicated inference engines: oneDAL, and TL2cgen compiled by gcc.

LightGBM trains each model on 28 Float32 features. The others import it, and must agree with it. For a batch,
plboost gets a Polars frame, and for one row a dict. Each engine gets a ready-made array, for free. They take turns,
and the least time counts. Install the `engines` extra, and use an idle machine.
"""

import argparse
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import daal4py
import lightgbm
import numpy as np
import polars as pl
import tl2cgen
import treelite
from workloads import normal_frame

import plboost

MODELS = {  # rounds, leaves, depth
    "shallow": (100, 64, 6),
    "leafwise": (100, 255, -1),
    "many": (1000, 31, -1),
}
ROWS = 200_000  # in the batch
Call = Callable[[], Any]


def contestants(booster: lightgbm.Booster, frame: pl.DataFrame, folder: str) -> dict[str, tuple[Call, Call]]:
    """For each, a call that scores all rows and one that scores the first."""
    library, options = str(Path(folder, "model.so")), {"parallel_comp": 8, "quantize": 1}
    tl2cgen.export_lib(treelite.frontend.from_lightgbm(booster), "gcc", library, options)
    compiled, model, singles = tl2cgen.Predictor(library), plboost.from_lightgbm(booster), frame.to_numpy(order="c")
    engines = {
        "LightGBM": (booster.predict, singles),
        "oneDAL": (daal4py.mb.convert_model(booster).predict, singles),
        "TL2cgen": (lambda rows: compiled.predict(tl2cgen.DMatrix(rows)), singles.astype(np.float64)),
    }
    ours = partial(model.predict, frame), partial(model.predict_row, frame.row(0, named=True))
    return {"plboost": ours} | {
        name: (partial(predict, rows), partial(predict, rows[:1])) for name, (predict, rows) in engines.items()
    }


def least_seconds(calls: list[Call], number: int, repeats: int) -> np.ndarray:
    return np.min([[timeit.timeit(call, number=number) for call in calls] for _ in range(repeats)], axis=0) / number


def compare(name: str, scale: float, repeats: int) -> dict[str, tuple[float, float]]:
    """For each contestant, the seconds for the batch and for one row."""
    rounds, leaves, depth = MODELS[name]
    train, frame = normal_frame(50_000, 28, 2, False), normal_frame(int(ROWS * scale), 28, 3, False).drop("y")
    data = lightgbm.Dataset(train.drop("y").to_numpy(), train["y"].to_numpy(), feature_name=frame.columns)
    booster = lightgbm.train({"num_leaves": leaves, "max_depth": depth, "verbose": -1}, data, int(rounds * scale))
    with tempfile.TemporaryDirectory() as folder:
        calls = contestants(booster, frame, folder)
        expected = calls["LightGBM"][0]()
        for who, (batch, row) in calls.items():  # oneDAL rounds the thresholds, so a few rows may go astray
            errors = abs(np.ravel(batch()) - expected)
            if (errors.max() if who == "plboost" else np.median(errors)) > 1e-4 or abs(row() - expected[0]) > 1e-4:
                raise RuntimeError(f"{who} disagrees with LightGBM")
        batches, rows = map(list, zip(*calls.values(), strict=True))
        times = least_seconds(batches, 1, repeats), least_seconds(rows, 200, repeats)
    return dict(zip(calls, zip(*times, strict=True), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"of {', '.join(MODELS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rounds and the batch's rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batch", type=float, default=3.0, help="the least speed over the fastest engine")
    parser.add_argument("--row", type=float, default=1.0, help="the same for one row")
    arguments = parser.parse_args()

    results, is_met = {name: compare(name, arguments.scale, arguments.repeats) for name in arguments.models}, True
    names = list(results[arguments.models[0]])
    tables = (
        (f"{int(ROWS * arguments.scale):,} rows (ms)", 1e3, arguments.batch),
        ("One row (µs)", 1e6, arguments.row),
    )
    for at, (title, unit, least) in enumerate(tables):
        print(f"\n| {title} | {' | '.join(names)} | Speed-up |\n|---|{'---:|' * (len(names) + 1)}")
        for name, times in results.items():
            ours, *theirs = own = [unit * each[at] for each in times.values()]
            print(f"| {name} | {' | '.join(f'{each:.1f}' for each in own)} | {min(theirs) / ours:.1f} |")
            is_met &= min(theirs) >= least * ours
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
