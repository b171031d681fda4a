"""The time of SHAP interaction values for 100 trees of depth 6, against XGBoost's `pred_interactions`.

Both explain the same trees, which XGBoost trained, and use every core. plboost starts from a Polars frame and
XGBoost from a DMatrix that is already built. The least CPU time of several runs counts.
"""

import argparse
import sys
import time
import timeit
from functools import partial

import xgboost
from workloads import normal_frame

import plboost
from plboost.runtime.resources import default_threads


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500, help="to explain")
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--target", type=float, default=5.0, help="the least speed over XGBoost's")
    arguments = parser.parse_args()

    train, rows = (normal_frame(n, 28, seed, is_binary=True) for n, seed in ((100_000, 2), (arguments.rows, 3)))
    names, shared = train.drop("y").columns, {"max_depth": arguments.depth, "nthread": default_threads()}
    booster = xgboost.train(
        {"objective": "binary:logistic", "learning_rate": 0.1} | shared,
        xgboost.DMatrix(train.drop("y").to_numpy(), train["y"].to_numpy(), feature_names=names),
        100,
    )
    model, matrix = plboost.from_xgboost(booster), xgboost.DMatrix(rows.drop("y").to_numpy(), feature_names=names)
    model.predict(rows.head(1), "shap_interactions")  # compiling is not counted
    works = {
        "plboost": partial(model.predict, rows, "shap_interactions"),
        "XGBoost": partial(booster.predict, matrix, pred_interactions=True),
    }
    seconds = {
        name: min(timeit.repeat(work, timer=time.process_time, repeat=arguments.repeats, number=1))
        for name, work in works.items()
    }
    print(f"XGBoost {xgboost.__version__}, {default_threads()} threads\n")
    print(f"| Library | {arguments.rows:,} rows (CPU s) | Speed over XGBoost |\n| --- | ---: | ---: |")
    for name, own in seconds.items():
        print(f"| {name} | {own:.3f} | {seconds['XGBoost'] / own:.1f} |")
    return int(seconds["XGBoost"] < arguments.target * seconds["plboost"])


if __name__ == "__main__":
    sys.exit(main())
