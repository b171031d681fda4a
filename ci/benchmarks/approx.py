"""`tree_method="approx"` beside `"hist"`, and beside XGBoost's `approx`."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import xgboost
from contestants import matrices
from workloads import WORKLOADS, Workload

import plboost


def contestants(work: Workload, n_threads: int) -> dict[str, Callable[[int], object]]:
    """XGBoost gets a ready-made Float32 matrix, as in the race."""
    data, trees = matrices(work), {"max_depth": 6, "learning_rate": 0.1, "max_bin": 256}
    types = ["c" if is_categorical else "q" for is_categorical in data.is_categorical]

    def own(tree_method: str, rounds: int) -> object:
        options = {"tree_method": tree_method, "n_estimators": rounds, "n_threads": n_threads, "progress": False}
        return plboost.fit(work.train, "y", **work.task.plboost, **trees, **options)

    def peer(rounds: int) -> object:
        matrix = xgboost.DMatrix(data.train, data.target, feature_types=types, enable_categorical=True)
        options = {"tree_method": "approx", "nthread": n_threads}
        return xgboost.train(work.task.xgboost | trees | options, matrix, rounds)

    return {"hist": partial(own, "hist"), "approx": partial(own, "approx"), "xgboost": peer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.25, help="a factor on the rows")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("workloads", nargs="*", default=["dense", "wide", "sparse", "flights", "small"])
    arguments = parser.parse_args()
    print("| Fit (s) | `hist` | `approx` | XGBoost's `approx` | Speed-up |\n| --- | ---: | ---: | ---: | ---: |")
    for name in arguments.workloads:
        times = []
        for fit in contestants(WORKLOADS[name](arguments.scale), arguments.threads).values():
            fit(1)
            start = time.perf_counter()
            fit(arguments.rounds)
            times.append(time.perf_counter() - start)
        print(f"| {name} | {' | '.join(f'{each:.2f}' for each in times)} | {times[2] / times[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
