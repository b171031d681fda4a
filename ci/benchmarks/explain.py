"""The time of SHAP values for 100,000 rows and 100 trees of depth 6, against XGBoost's `pred_contribs`.

Each library explains a model that it trained on the same rows, so the numbers of leaves are shown too. Both use
every core. plboost starts from a Polars frame and XGBoost from a DMatrix that is already built. The best of
several runs counts, after one on a few rows. One row is also explained from a dict, by `predict_row`.
"""

import argparse
import sys
import time
from collections.abc import Callable

import xgboost
from workloads import normal_frame

import plboost
from plboost.runtime.resources import default_threads


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="to explain")
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--target", type=float, default=5.0, help="the least speed over XGBoost's")
    arguments = parser.parse_args()

    train, rows = normal_frame(100_000, 28, 2, is_binary=True), normal_frame(arguments.rows, 28, 3, is_binary=True)
    shared = {"max_depth": arguments.depth, "learning_rate": 0.1}
    model = plboost.fit(train, "y", objective="binary", n_estimators=100, progress=False, **shared)
    booster = xgboost.train(
        {"objective": "binary:logistic", "nthread": default_threads()} | shared,
        xgboost.DMatrix(train.drop("y").to_numpy(), train["y"].to_numpy()),
        100,
    )
    leaves = {
        "plboost": model.trees()["feature"].null_count(),
        "XGBoost": sum(tree.count("leaf=") for tree in booster.get_dump()),
    }

    def timings(n_rows: int, repeats: int) -> dict[str, float]:
        frame = rows.head(n_rows).drop("y")
        matrix = xgboost.DMatrix(frame.to_numpy())
        return {
            "plboost": best_seconds(lambda: model.predict(frame, "shap"), repeats),
            "XGBoost": best_seconds(lambda: booster.predict(matrix, pred_contribs=True), repeats),
        }

    row = rows.row(0, named=True)
    from_dict = best_seconds(lambda: model.predict_row(row, "shap"), 50)
    one, many = timings(1, 50), timings(arguments.rows, arguments.repeats)
    print(f"XGBoost {xgboost.__version__}, {default_threads()} threads\n")
    print(f"| Library | Leaves | One row (ms) | {arguments.rows:,} rows (s) | Speed over XGBoost |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, seconds in many.items():
        ratio = many["XGBoost"] / seconds
        print(f"| {name} | {leaves[name]:,} | {1000 * one[name]:.2f} | {seconds:.3f} | {ratio:.1f} |")
    print(f"\nOne row from a dict: {1000 * from_dict:.2f} ms")
    return int(many["XGBoost"] < arguments.target * many["plboost"] or one["XGBoost"] < from_dict)


if __name__ == "__main__":
    sys.exit(main())
