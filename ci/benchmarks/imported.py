"""Compare imported XGBoost and LightGBM models with their own libraries, on the flights of nycflights13 (CC0).

For each shared objective: the largest difference in raw scores, as it is and over `max(1, |score|)`, and the
library's scoring time over plboost's. XGBoost adds in Float32, so its error grows with the score. Each library
is given its fastest input ready-made, a NumPy matrix of codes, while plboost reads the frame with its labels.
Times are the least of the repeats, after a warm-up. Install the `bench` extra, and use an idle machine.
"""

import argparse
import functools
import importlib.metadata
import sys
import timeit
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import xgboost

import plboost
from plboost.runtime.resources import default_threads

TOLERANCE, SPEED_UP = 1e-5, 2.0
QUERY = 20  # rows, for ranking

DELAY = pl.col("arr_delay") / 60
TARGETS = {
    "hours": DELAY,
    "late": (DELAY > 0.25).cast(pl.Int8),
    "grade": pl.sum_horizontal(DELAY > 0, DELAY > 0.5),
    "overrun": DELAY.clip(0),
    "airborne": pl.col("air_time") / 60,
    "wait": DELAY + 2,  # on "airborne", which the distance all but fixes, XGBoost's Cox model turns to NaN
}
# Ours: the target, XGBoost's parameters and LightGBM's.
OBJECTIVES = {
    "squared_error": ("hours", {"objective": "reg:squarederror"}, {"objective": "regression"}),
    "absolute_error": ("hours", {"objective": "reg:absoluteerror"}, {"objective": "regression_l1"}),
    "huber": ("hours", {"objective": "reg:pseudohubererror"}, {"objective": "huber"}),
    "quantile": ("hours", {"objective": "reg:quantileerror", "quantile_alpha": 0.9}, {"objective": "quantile"}),
    "poisson": ("grade", {"objective": "count:poisson"}, {"objective": "poisson"}),
    "gamma": ("airborne", {"objective": "reg:gamma"}, {"objective": "gamma"}),
    "tweedie": ("overrun", {"objective": "reg:tweedie"}, {"objective": "tweedie"}),
    "binary": ("late", {"objective": "binary:logistic"}, {"objective": "binary"}),
    "multiclass": ("grade", *({"objective": name, "num_class": 3} for name in ("multi:softprob", "multiclass"))),
    "rank": ("grade", {"objective": "rank:ndcg"}, {"objective": "lambdarank"}),
    "cox": ("wait", {"objective": "survival:cox"}, None),
    "aft": ("airborne", {"objective": "survival:aft"}, None),
}


def flights() -> tuple[pl.DataFrame, pl.DataFrame]:
    """The features and the targets, shuffled. The weather brings nulls and decimals."""
    data = Path(str(importlib.metadata.distribution("nycflights13").locate_file("nycflights13/data")))
    sources = zipfile.Path(data / "flights.csv.zip", "flights.csv"), data / "weather.csv"
    trips, weather = (pl.read_csv(s.read_bytes(), null_values="NA", infer_schema_length=None) for s in sources)
    weather = weather.drop("year", "month", "day", "hour")
    frame = trips.drop_nulls("arr_delay").join(weather, ["origin", "time_hour"], "left", maintain_order="left")
    frame = frame[np.random.default_rng(0).permutation(len(frame))]
    schedule = "month", "day", "sched_dep_time", "sched_arr_time", "distance", "carrier", "dest"
    return frame.select(*schedule, *weather.drop("time_hour").columns), frame.select(**TARGETS)


def imported(
    frame: pl.DataFrame, targets: pl.DataFrame, n_train: int, rounds: int
) -> Iterator[tuple[str, str, plboost.Model, Callable[[], np.ndarray]]]:
    """Each library and objective, the imported model, and the library's own way to score the frame."""
    labels = {each.name: each.unique().sort() for each in frame if each.dtype == pl.String}
    codes = frame.with_columns(pl.col(name).cast(pl.Enum(own)).to_physical() for name, own in labels.items())
    doubles = codes.cast(pl.Float64).to_numpy(order="c")
    singles, threads = doubles.astype(np.float32), default_threads()
    train = frame[:n_train].cast({name: pl.Enum(own) for name, own in labels.items()}).to_pandas()
    train = train.assign(**{name: train[name].cat.as_unordered() for name in labels})
    for name, (target, for_xgboost, for_lightgbm) in OBJECTIVES.items():
        y, group = targets[target][:n_train].to_numpy(), [QUERY] * (n_train // QUERY) if name == "rank" else None
        bounds = {"label_lower_bound": y, "label_upper_bound": y} if name == "aft" else {}
        matrix = xgboost.DMatrix(train, y, group=group, enable_categorical=True, **bounds)
        first = xgboost.train(for_xgboost | {"eta": 0.1, "nthread": threads}, matrix, rounds)
        score = functools.partial(first.inplace_predict, singles, predict_type="margin")
        yield "XGBoost", name, plboost.from_xgboost(first), score
        if for_lightgbm:
            parameters = for_lightgbm | {"verbose": -1, "num_threads": threads}
            second = lightgbm.train(parameters, lightgbm.Dataset(train, y, group=group), rounds)
            score = functools.partial(second.predict, doubles, raw_score=True, num_threads=threads)
            yield "LightGBM", name, plboost.from_lightgbm(second), score


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the rows to use")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    frame, targets = flights()
    frame, is_met = frame[: int(len(frame) * arguments.scale)], True
    n_train = len(frame) // (5 * QUERY) * QUERY
    print(f"{len(frame):,} rows scored, {n_train:,} trained on, {default_threads()} threads")
    print(f"{'library':10}{'objective':16}{'absolute':>10}{'scaled':>10}{'theirs s':>10}{'ours s':>10}{'ratio':>8}")
    for library, name, model, theirs in imported(frame, targets, n_train, arguments.rounds):
        ours = functools.partial(model.predict, frame, "raw")
        raw, expected = ours(), theirs()
        errors = abs((raw.struct.unnest() if raw.dtype == pl.Struct else raw).to_numpy() - expected)
        scaled = (errors / np.maximum(1, abs(expected))).max()
        slow, fast = (min(timeit.repeat(each, number=1, repeat=arguments.repeats)) for each in (theirs, ours))
        is_met &= scaled <= TOLERANCE and slow >= SPEED_UP * fast
        figures = f"{errors.max():10.1e}{scaled:10.1e}{slow:10.3f}{fast:10.3f}{slow / fast:8.1f}"
        print(f"{library:10}{name:16}{figures}", flush=True)
    print(
        f"Scaled differences within {TOLERANCE:g} and ratios of at least {SPEED_UP:g}: {'yes' if is_met else 'no'}"
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
