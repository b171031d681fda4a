"""Time plboost beside XGBoost on a GPU: 10M rows of 28 Float32 features, a binary target, depth 8.

A tree's time is the difference between a long fit and a short one, which leaves out binning and uploading.
plboost is also timed on a GPU so full that it must stream, on sparse columns, and on 1 to 16 threads of the CPU.
None of these may change the model.
"""

import argparse
import importlib.util
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from plboost.model.ensemble import Ensemble
from plboost.model.file import to_bytes
from plboost.runtime.resources import default_threads
from plboost.training.arrow import fit_table

TREES = {"max_depth": 8, "max_bin": 256, "learning_rate": 0.1, "reg_lambda": 1, "min_child_weight": 1}
FEW = 2
SKIPPED = 77  # an exit status


def report(name: str, fit: Callable[[int], object], rounds: int, repeats: int) -> None:
    """The kernels must have been compiled by an earlier fit."""

    def seconds(n_rounds: int) -> float:
        start = time.perf_counter()
        fit(n_rounds)
        return time.perf_counter() - start

    short, long = (min(seconds(n_rounds) for _ in range(repeats)) for n_rounds in (FEW, FEW + rounds))
    print(f"{name}: {1000 * (long - short) / rounds:.2f} ms a tree, {long:.2f} s for {FEW + rounds} trees in all")


def fitter(x: np.ndarray, y: np.ndarray, **options: Any) -> Callable[..., Ensemble]:
    table = pa.table({f"x{k}": column for k, column in enumerate(x)} | {"y": y})
    options |= TREES | {"progress": False}
    return lambda n_rounds, **more: fit_table(table, "y", n_estimators=n_rounds, **options | more)


def dense_data(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((28, n_rows), np.float32)
    z = rng.standard_normal(28, np.float32) @ x / 5 + np.sin(2 * x[0]) * x[1] + 0.7 * x[2] * x[3]
    return x, z + rng.logistic(size=n_rows) > 0


def skip(reason: str) -> NoReturn:
    print(reason)
    sys.exit(SKIPPED)


def require_same(name: str, model: Ensemble, expected: Ensemble) -> None:
    if to_bytes(model) != to_bytes(expected):
        raise SystemExit(f"{name} changes the model")


@contextmanager
def crowded(fit: Callable[..., Ensemble], short_by: int, device: str) -> Iterator[None]:
    """Fill the GPU until what is free falls so many bytes short of what a fit takes when it can."""
    import cupy

    runtime, left = cupy.cuda.runtime, []
    runtime.setDevice(int(device.partition(":")[2] or 0))
    fit(1, callbacks=[lambda _: left.append(runtime.memGetInfo()[0])])
    ballast = runtime.malloc(left[0] + short_by)
    try:
        yield
    finally:
        runtime.free(ballast)


def time_dense(given: argparse.Namespace) -> None:
    fit = fitter(*dense_data(given.rows), device=given.device)
    model = fit(FEW)
    report(f"plboost, {given.rows:,} x 28", fit, given.rounds, given.repeats)
    require_same("the device", model, fit(FEW, device="cpu"))


def time_threads(given: argparse.Namespace) -> None:
    """With few trees and no repeats, as one thread is slow."""
    fit = fitter(*dense_data(given.rows), device="cpu")
    expected, rounds = fit(FEW), max(1, given.rounds // 10)
    for n_threads in (n for n in (1, 2, 4, 8, 16) if n <= default_threads()):

        def checked(n_rounds: int, n_threads: int = n_threads) -> None:
            model = fit(n_rounds, n_threads=n_threads)
            if n_rounds == FEW:
                require_same("the number of threads", model, expected)

        report(f"plboost, {given.rows:,} x 28, {n_threads} of {default_threads()} threads", checked, rounds, 1)


def time_streaming(given: argparse.Namespace) -> None:
    if given.device == "cpu":
        skip("Only a GPU streams.")
    fit = fitter(*dense_data(given.rows), device=given.device)
    expected = fit(FEW)
    with crowded(fit, 28 * given.rows, given.device):
        require_same("streaming", fit(FEW), expected)
        report("plboost, with room for about half of the bins", fit, max(1, given.rounds // 10), given.repeats)


def time_sparse(given: argparse.Namespace) -> None:
    rng, n_rows = np.random.default_rng(0), given.rows // 50
    x = np.where(rng.random((1000, n_rows), np.float32) < 0.02, rng.random((1000, n_rows), np.float32), 0)
    y = rng.standard_normal(1000, np.float32) @ x + rng.logistic(size=n_rows) > 0
    sparse, dense = fitter(x, y, device=given.device), fitter(x, y, device=given.device, sparse_threshold=0)
    require_same("sparse storage", sparse(FEW), dense(FEW))
    report(f"plboost, {n_rows:,} x 1000 with 2% not zero, stored sparsely", sparse, given.rounds, given.repeats)
    report("plboost, the same stored densely", dense, given.rounds, given.repeats)


def time_xgboost(given: argparse.Namespace) -> None:
    if not importlib.util.find_spec("xgboost"):
        skip("XGBoost is not installed. Install its CUDA build with `pip install xgboost`.")
    import xgboost

    if given.device != "cpu" and not xgboost.build_info()["USE_CUDA"]:
        skip("This XGBoost has no CUDA. Replace `xgboost-cpu` with `xgboost`.")
    x, y = dense_data(given.rows)
    matrix, options = np.ascontiguousarray(x.T), TREES | {"device": given.device, "objective": "binary:logistic"}

    def fit(n_rounds: int) -> None:
        model = xgboost.train(options, xgboost.QuantileDMatrix(matrix, y), n_rounds)
        used = json.loads(model.save_config())["learner"]["generic_param"]["device"]
        if used.partition(":")[0] != given.device.partition(":")[0]:
            raise SystemExit(f"XGBoost fell back to {used}\n\nInstall a build for this driver's version of CUDA.")

    fit(1)
    report(f"XGBoost {xgboost.__version__}, {given.rows:,} x 28", fit, given.rounds, given.repeats)


PARTS = {
    "dense": time_dense,
    "xgboost": time_xgboost,
    "threads": time_threads,
    "streaming": time_streaming,
    "sparse": time_sparse,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    PARTS[given.part](given)


if __name__ == "__main__":
    main()
