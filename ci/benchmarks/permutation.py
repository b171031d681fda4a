"""The time of permutation importance, against scikit-learn's `permutation_importance` on a LightGBM model.

Each library has a model of 100 trees of depth 6 that it trained on the same rows. Both shuffle each of 28
features five times, score by log loss and use every core. The best of several runs counts.
"""

import argparse
import sys
import time
from collections.abc import Callable

import lightgbm
import numpy as np
import sklearn
from sklearn.inspection import permutation_importance
from workloads import normal_frame

import plboost
from plboost.runtime.resources import default_threads


def best_seconds(work: Callable[[], object], repeats: int) -> np.ndarray:
    """On the clock, and of the CPU."""
    times = []
    for _ in range(repeats):
        start = np.array([time.perf_counter(), time.process_time()])
        work()
        times.append(np.array([time.perf_counter(), time.process_time()]) - start)
    return np.min(times, axis=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000, help="to shuffle")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "--target", type=float, default=5.0, help="the least speed over scikit-learn's, by CPU time"
    )
    arguments = parser.parse_args()

    train, rows = normal_frame(100_000, 28, 2, is_binary=True), normal_frame(arguments.rows, 28, 3, is_binary=True)
    shared = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}
    model = plboost.fit(train, "y", objective="binary", progress=False, **shared)
    theirs = lightgbm.LGBMClassifier(num_leaves=64, n_jobs=default_threads(), verbose=-1, **shared)
    theirs.fit(train.drop("y").to_pandas(), train["y"].to_numpy())
    X, y = rows.drop("y").to_pandas(), rows["y"].to_numpy()
    model.permutation_importance(rows.head(1000))  # which loads the kernels

    ours = best_seconds(lambda: model.permutation_importance(rows, "logloss", repeats=5), arguments.repeats)
    peer = best_seconds(lambda: permutation_importance(theirs, X, y, scoring="neg_log_loss"), arguments.repeats)
    leaves = model.trees()["feature"].null_count(), theirs.booster_.trees_to_dataframe()["left_child"].isna().sum()
    print(f"scikit-learn {sklearn.__version__}, LightGBM {lightgbm.__version__}, {default_threads()} threads\n")
    print(f"| Library | Leaves | {arguments.rows:,} rows (s) | CPU time (s) | Speed | Speed by CPU time |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, n_leaves, own in zip(("plboost", "scikit-learn on LightGBM"), leaves, (ours, peer), strict=True):
        speeds = peer / own
        print(f"| {name} | {n_leaves:,} | {own[0]:.2f} | {own[1]:.2f} | {speeds[0]:.1f} | {speeds[1]:.1f} |")
    return int(peer[1] < arguments.target * ours[1])


if __name__ == "__main__":
    sys.exit(main())
