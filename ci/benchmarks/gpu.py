"""Time plboost beside XGBoost on a GPU: 10M rows of 28 Float32 features, a binary target, depth 8.

A tree's time is the difference between a long fit and a short one, which leaves out binning and uploading.
plboost is also timed on a GPU so full that it must stream, and on sparse columns. Neither may change the model.
"""

import argparse
import importlib.util
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from plboost.model.ensemble import Ensemble
from plboost.model.file import to_bytes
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


def fitter(table: pa.Table, **options: Any) -> Callable[..., Ensemble]:
    return lambda n_rounds, **more: fit_table(table, "y", n_estimators=n_rounds, progress=False, **options, **more)


def require_same(name: str, model: Ensemble, expected: Ensemble) -> None:
    if to_bytes(model) != to_bytes(expected):
        raise SystemExit(f"{name} changes the model")


@contextmanager
def crowded(fit: Callable[..., Ensemble], short_by: int, device: str) -> Iterator[None]:
    """Fill the GPU until what is free falls so many bytes short of what a fit takes when it can."""
    import cupy

    runtime, left = cupy.cuda.runtime, []
    with cupy.cuda.Device(int(device.partition(":")[2] or 0)):
        fit(1, callbacks=[lambda _: left.append(runtime.memGetInfo()[0])])
        ballast = runtime.malloc(left[0] + short_by)
        try:
            yield
        finally:
            runtime.free(ballast)


def time_streaming(table: pa.Table, options: dict[str, Any], rounds: int) -> None:
    fit = fitter(table, **options)
    expected = fit(FEW)
    with crowded(fit, 28 * len(table), options["device"]):
        require_same("streaming", fit(FEW), expected)
        report("plboost, with room for about half of the bins", fit, rounds)


def time_sparse(n_rows: int, options: dict[str, Any], rounds: int) -> None:
    rng = np.random.default_rng(0)
    x = np.where(rng.random((1000, n_rows), np.float32) < 0.02, rng.random((1000, n_rows), np.float32), 0)
    y = rng.standard_normal(1000, np.float32) @ x + rng.logistic(size=n_rows) > 0
    table = pa.table({f"x{k}": column for k, column in enumerate(x)} | {"y": y})
    sparse, dense = fitter(table, **options), fitter(table, sparse_threshold=0, **options)
    require_same("sparse storage", sparse(FEW), dense(FEW))
    report(f"plboost, {n_rows:,} x 1000 with 2% not zero, stored sparsely", sparse, rounds)
    report("plboost, the same stored densely", dense, rounds)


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
    report("plboost", fitter(table, **options), given.rounds)
    if given.device != "cpu":
        time_streaming(table, options, max(1, given.rounds // 10))
    time_sparse(given.rows // 50, options, given.rounds)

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
