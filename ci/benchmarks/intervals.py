"""90% prediction intervals: their coverage, their interval (Winkler) score, and what they add to a fit's time.

The score is set against that of the best constant interval around the same predictions, which is chosen on the
test rows themselves. Each argument is a Parquet file and its target, as `FILE:TARGET`. The test rows are those of
a Boolean column `is_test`, or else a random fifth.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

import plboost

COVERAGE = 0.9


def interval_score(target: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    misses = np.maximum(lower - target, 0) + np.maximum(target - upper, 0)
    return float(np.mean(upper - lower + 2 / (1 - COVERAGE) * misses))


def measure(frame: pl.DataFrame, target: str, n_estimators: int | None) -> tuple[float, float, float]:
    """The coverage, the share by which the score is lower, and the ratio of the CPU times."""
    is_test = frame.get_column("is_test", default=pl.Series(np.random.default_rng(0).random(len(frame)) < 0.2))
    train, test = (frame.filter(rows).drop("is_test", strict=False) for rows in (~is_test, is_test))
    options: plboost.Options = {"n_threads": 1, "progress": False}  # a thread that waits uses CPU time too
    if n_estimators:
        options["n_estimators"] = n_estimators
    plboost.fit(train, target, **options | {"interval": COVERAGE, "n_estimators": 5})  # compiling is not counted
    start = time.process_time()
    plboost.fit(train, target, **options)
    middle = time.process_time()
    model = plboost.fit(train, target, **options | {"interval": COVERAGE})
    ratio = (time.process_time() - middle) / (middle - start)

    actual, predicted = test[target].to_numpy(), model.predict(test).to_numpy()
    lower, upper = model.predict(test, "interval").struct.unnest().to_numpy().T
    below, above = np.quantile(actual - predicted, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2])
    gain = 1 - interval_score(actual, lower, upper) / interval_score(actual, predicted + below, predicted + above)
    return float(np.mean((lower <= actual) & (actual <= upper))), gain, ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", metavar="FILE:TARGET")
    parser.add_argument("--n-estimators", type=int, help="by default, the fit chooses")
    arguments, results = parser.parse_args(), []
    print("| Data | Coverage | Score below the constant's | Time over the plain fit's |\n|---|---:|---:|---:|")
    for path, _, target in (each.rpartition(":") for each in arguments.tables):
        results.append(measure(pl.read_parquet(path), target, arguments.n_estimators))
        print("| {} | {:.1%} | {:.0%} | {:.1f} |".format(Path(path).stem, *results[-1]), flush=True)
    coverages, gains, ratios = zip(*results, strict=True)
    print(f"\nAt the median, the score is {statistics.median(gains):.1%} lower.")
    covers = all(0.87 <= each <= 0.93 for each in coverages)
    return int(not covers or statistics.median(gains) < 0.1 or max(ratios) > 3)


if __name__ == "__main__":
    sys.exit(main())
