"""`evaluate(model, "coverage")`."""

import polars as pl
import pytest
from decisions import model_of, table


@pytest.mark.parametrize("is_lazy", [False, True])
def test_coverage_is_the_weighted_share_within_the_interval(is_lazy):
    model, rows, weight = model_of("amount", interval=0.8), table(1), pl.col("w")
    bounds = rows.with_columns(model.expr("interval")).unnest("prediction")
    is_within = pl.col("amount").is_between(pl.col("lower"), pl.col("upper"))
    expected = bounds.group_by("shop").agg(value=(is_within * weight).sum() / weight.sum()).sort("shop")
    found = (rows.lazy() if is_lazy else rows).boost.evaluate(model, ["coverage", "r2"], by="shop", weight="w")
    assert found["metric"].to_list() == ["coverage", "r2"] * 4
    assert found.filter(metric="coverage")["value"].to_list() == pytest.approx(expected["value"].to_list())
    at_an_end = bounds.boost.evaluate(model, "coverage", target="upper")
    assert at_an_end.rows() == [("coverage", 1.0)]
