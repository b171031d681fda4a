"""Early stopping on a metric that counts predicted classes, while every row is still given the commonest."""

import polars as pl
import pytest
from decisions import table

OPTIONS = {"features": ["x"], "valid": 0.3, "n_estimators": 1000, "early_stopping_rounds": 3, "max_depth": 2}


@pytest.mark.parametrize("metric", ["f1", "error"])
def test_patience_starts_when_the_metric_first_moves(metric):
    model = table().boost.fit(pl.col("x") > 1.5, metric=metric, learning_rate=0.02, **OPTIONS)
    assert model.history["value"].head(5).n_unique() == 1
    assert model.history["value"][model.n_rounds - 1] == (metric == "f1")


def test_a_metric_that_never_moves_still_stops_the_fit():
    model = table().boost.fit(
        pl.col("shop") == "a", metric="f1", learning_rate=0.5, **OPTIONS | {"features": ["shop"]}
    )
    assert (model.n_rounds, len(model.history)) == (1, 10 / 0.5 + 3)
