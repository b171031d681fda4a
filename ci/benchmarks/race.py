"""Time plboost beside XGBoost, LightGBM and, if installed, hessboost and bonsai: in turns, on the same work.

A fit runs from the input to the model, binning included. Times are the least of the repeats, after a warm-up.
A ratio is a library's time over plboost's. Only libraries whose test loss is at most 1% above XGBoost's count,
and if plboost's is not, its ratios are 0. Install the `bench` extra, and use an idle machine.
"""

import argparse
import math
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from contestants import contestants
from workloads import WORKLOADS, Workload

LOSS_TOLERANCE = 0.01


@dataclass
class Result:
    fit: float = math.inf
    predict: float = math.inf
    loss: float = math.nan


def race(work: Workload, repeats: int) -> dict[str, Result]:
    fits = contestants(work)
    results = {library: Result() for library in fits}
    for fit in fits.values():
        fit(2)()
    for _ in range(repeats):
        for library, fit in fits.items():
            start = time.perf_counter()
            predict = fit(work.rounds)
            fitted = time.perf_counter()
            predicted = predict()
            end = time.perf_counter()
            best, loss = results[library], work.task.loss(work.test, as_array(predicted))
            results[library] = Result(min(best.fit, fitted - start), min(best.predict, end - fitted), loss)
    return results


def as_array(predicted: Any) -> np.ndarray:
    if isinstance(predicted, pl.Series):
        predicted = (predicted.struct.unnest() if predicted.dtype == pl.Struct else predicted).to_numpy()
    return np.asarray(predicted, np.float64)


def ratios(results: dict[str, Result]) -> tuple[float, float]:
    """The fastest peer's time over plboost's, at fitting and at predicting."""
    baseline = results["xgboost"].loss
    peers = {library: r for library, r in results.items() if r.loss <= baseline + LOSS_TOLERANCE * abs(baseline)}
    if (ours := peers.pop("plboost", None)) is None:
        return 0.0, 0.0
    return min(r.fit for r in peers.values()) / ours.fit, min(r.predict for r in peers.values()) / ours.predict


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--fit", type=float, default=1.0, help="the least ratio at fitting, on every workload")
    parser.add_argument("--predict", type=float, default=1.0, help="the same at predicting")
    parser.add_argument("--mean", type=float, nargs=2, default=(0, 0), help="the least geometric means of the two")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows of every workload")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]!r}: use {', '.join(WORKLOADS)}")
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    return arguments


def main() -> int:
    arguments, summary = parse_arguments(), {}
    print_row("Workload", "Library", "Fit (s)", "Ratio", "Predict (s)", "Ratio", "Test loss")
    print_row("---", "---", *["---:"] * 5)
    for name in arguments.workloads:
        results = race(WORKLOADS[name](arguments.scale), arguments.repeats)
        ours, summary[name] = results["plboost"], ratios(results)
        for library, r in results.items():
            fitting = f"{r.fit:.2f}", f"{r.fit / ours.fit:.2f}"
            print_row(
                name, library, *fitting, f"{r.predict:.3f}", f"{r.predict / ours.predict:.2f}", f"{r.loss:.4f}"
            )

    columns = list(zip(*summary.values(), strict=True))
    means = [statistics.geometric_mean(column) if all(column) else 0.0 for column in columns]
    print()
    print_row("Fastest peer over plboost", "Fit", "Predict")
    print_row("---", "---:", "---:")
    for name, (fit, predict) in [*summary.items(), ("geometric mean", means)]:
        print_row(name, f"{fit:.2f}", f"{predict:.2f}")
    reached, wanted = (*map(min, columns), *means), (arguments.fit, arguments.predict, *arguments.mean)
    return int(any(ratio < least for ratio, least in zip(reached, wanted, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
