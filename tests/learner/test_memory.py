"""A fit stays within the least `memory_limit` that it advises."""

import re
import tracemalloc

import polars as pl
import pytest
from jobs import data, fit

import plboost

N_ROWS = 100_000
CASES = [(job, {}) for job in ("squared_error", "absolute_error", "quantile", "rank", "cox", "function")]
CASES += [("binary", {"metric": "auc"}), ("gamma", {"weight": pl.col("b").abs(), "subsample": 0.5})]
CASES += [("multiclass", {"valid": 0.3}), ("gamma", {"categorical": "id"})]
AUTOMATIC = {"n_estimators": None, "learning_rate": 1.0, "early_stopping_rounds": 2, "max_leaves": 4}
CASES += [("multiclass", AUTOMATIC), ("gamma", AUTOMATIC | {"categorical": "id"})]


@pytest.mark.parametrize(
    ("job", "options"), CASES, ids=lambda case: case if isinstance(case, str) else ",".join(case)
)
def test_the_peak_is_within_the_limit(job, options):
    options, frame, limit = {"n_estimators": 1, "n_threads": 2} | options, data(job, N_ROWS), "1KB"
    if "categorical" in options:
        frame = frame.with_columns(id=(pl.col("y") * 300).round(), day=(pl.col("b") * 999).cast(int).cast(pl.Date))
    fit(job, frame.head(3000), **options)  # compiles
    while True:  # the advice rises if labels turn out to be many
        tracemalloc.start()
        try:
            fit(job, frame, **options, memory_limit=limit)
            peak = tracemalloc.get_traced_memory()[1]
            break
        except plboost.OptionError as error:
            limit = int(re.search(r"(\d+)MB", str(error))[1]) * 10**6
        finally:
            tracemalloc.stop()
    assert limit / 4 < peak <= limit
