"""Time plboost beside XGBoost on a GPU: 10M rows of 28 Float32 features, a binary target, depth 8.

A tree's time is the difference between a long fit and a short one, which leaves out binning and uploading.
"""

import argparse
import importlib.util
import json
import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from plboost.training.arrow import fit_table

TREES = {"max_depth": 8, "max_bin": 256, "learning_rate": 0.1, "reg_lambda": 1, "min_child_weight": 1}
FEW = 10


def report(name: str, fit: Callable[[int], object], rounds: int) -> None:
    def seconds(n_rounds: int) -> float:
        start = time.perf_counter()
        fit(n_rounds)
        return time.perf_counter() - start

    fit(1)  # compiles
    short, long = (min(seconds(n_rounds) for _ in range(3)) for n_rounds in (FEW, FEW + rounds))
    print(f"{name}: {1000 * (long - short) / rounds:.2f} ms a tree, {long:.2f} s for {FEW + rounds} trees in all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()

    rng = np.random.default_rng(0)
    x = rng.standard_normal((28, given.rows), np.float32)
    z = rng.standard_normal(28, np.float32) @ x / 5 + np.sin(2 * x[0]) * x[1] + 0.7 * x[2] * x[3]
    y = z + rng.logistic(size=given.rows) > 0
    table = pa.table({f"x{k}": column for k, column in enumerate(x)} | {"y": y})
    options = TREES | {"device": given.device}
    report("plboost", lambda n: fit_table(table, "y", n_estimators=n, progress=False, **options), given.rounds)

    if not importlib.util.find_spec("xgboost"):
        raise SystemExit("XGBoost is not installed\n\nInstall its CUDA build with `pip install xgboost`.")
    import xgboost

    if given.device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
        raise SystemExit("this XGBoost has no CUDA\n\nReplace `xgboost-cpu` with `xgboost`.")
    matrix = np.ascontiguousarray(x.T)

    def fit_xgboost(n_rounds: int) -> None:
        model = xgboost.train(
            options | {"objective": "binary:logistic"}, xgboost.QuantileDMatrix(matrix, y), n_rounds
        )
        used = json.loads(model.save_config())["learner"]["generic_param"]["device"]
        if used.partition(":")[0] != given.device.partition(":")[0]:
            raise SystemExit(f"XGBoost fell back to {used}\n\nInstall a build for this driver's version of CUDA.")

    report("xgboost", fit_xgboost, given.rounds)


if __name__ == "__main__":
    main()
