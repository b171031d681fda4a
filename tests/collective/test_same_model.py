"""Under every option, machines that share the rows train the model of one machine, byte for byte."""

import numpy as np
import polars as pl
import pytest
from machines import deal, fit_as_worker, on_machines, rows_to_share

import plboost
from plboost.api.fit import checked_options
from plboost.backends import summed

FEATURES = ["x", "count", "shop", "colour", "day"]
FEW = {"features": FEATURES, "n_estimators": 3}
CROSSES = [("x", "*", "count"), {"x": 1, "count": 0.5}, ("shop", "&", "colour")]
SHARED = {"multi_strategy": "multi_output_tree"}


@pytest.fixture(scope="module")
def rows():
    return rows_to_share().with_columns(tall=pl.col("grade") > 1)


def fit_on(partitions, target, **options):
    """A machine for each partition. All must arrive at one model."""
    options = checked_options({"n_threads": 1} | options)
    valid = options.pop("valid") if isinstance(options.get("valid"), list) else None

    def fit(comm):
        shares = {"partitions": {comm.rank: partitions[comm.rank]}}
        shares |= {"valid": dict(list(enumerate(valid))[comm.rank :: comm.size])} if valid else {}
        return fit_as_worker(comm, shares, target, options)

    (model,) = set(on_machines(len(partitions), fit))
    return model


def dealt(frame, size=3):
    """Uneven partitions, one of them empty, with each query in one."""
    return [frame.filter(pl.col("query").is_in(own.tolist())).lazy() for own in deal(150, size)]


def log_cosh(target, raw):
    return np.clip(raw - target, -1, 1), np.ones(len(raw))


def worst(target, prediction):
    return np.abs(target - prediction).max()


CASES = {
    "squared error": ("amount", {"metric": ["mae", worst]}),
    "several targets": (["amount", "grade"], {"weight": "grade"}),
    "binary": ("flag", {"class_weight": "balanced", "valid": 0.2, "metric": ["auc", "logloss"]}),
    "integers as binary": (pl.col("flag").cast(pl.Int8), {"offset": "amount"}),
    "multiclass": ("kind", {"weight": "weight", "valid": pl.col("x") > 1, "metric": "average_precision"}),
    "absolute error": ("amount", {"objective": "absolute_error", "weight": "weight"}),
    "quantiles": ("grade", {"objective": "quantile", "quantiles": [0.1, 0.5], "monotone_constraints": {"x": 1}}),
    "huber": ("amount", {"objective": "huber", "max_delta_step": 0.5, "reg_alpha": 1.0}),
    "poisson": ("grade", {"objective": "poisson", "exposure": "amount"}),
    "aft": ("amount", {"objective": "aft", "event": "flag", "valid": 0.3, "metric": "concordance"}),
    "rank": ("grade", {"objective": "rank", "group": "query", "valid": 0.2, "metric": ["map", "ndcg@5"]}),
    "function": ("amount", {"objective": log_cosh}),
    "best first": ("flag", {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40, "min_child_samples": 9}),
    "small cache": ("amount", {"max_cached_hist_node": 3, "max_bin": 1000, "categorical": "count"}),
    "constraints": ("flag", {"interaction_constraints": [["x", "shop"], ["count", "day"]]}),
    "columns sampled": ("flag", {"colsample_bytree": 0.6, "colsample_bynode": 0.7, "seed": 3}),
    "copies sampled": ("flag", {"features": ["count", "colour"], "subsample": 0.5, "valid": 0.3}),
    "sampled by gradient": ("amount", {"subsample": 0.3, "sampling_method": "gradient_based"}),
    "split by": ("flag", {"valid": 0.25, "split_by": "grade", "early_stopping_rounds": 1}),
    "split by time": ("amount", {"valid": 0.25, "split_time": "day"}),
    "little memory": ("flag", {"memory_limit": "400KB"}),
    "approx": ("flag", {"tree_method": "approx"}),
    "shared trees": ("kind", SHARED | {"weight": "weight", "min_child_samples": 5, "colsample_bytree": 0.7}),
    "shared trees sampled": (["amount", "grade"], SHARED | {"subsample": 0.5, "sampling_method": "gradient_based"}),
    "shared quantiles": ("amount", SHARED | {"objective": "quantile", "quantiles": [0.1, 0.3, 0.5, 0.7, 0.9]}),
    "shared members": ("kind", SHARED | {"members": [{"crosses": CROSSES}, {"split_noise": 50}], "valid": 0.2}),
    "labels": (["flag", "tall"], {"objective": "binary", "valid": 0.2, "metric": ["auc", "f1", "logloss"]}),
    "automatic labels": (["flag", "tall"], {"objective": "binary", "n_estimators": None, "learning_rate": 0.7}),
    "crosses": ("amount", {"crosses": CROSSES, "weight": "weight"}),
    "members": ("kind", {"members": [{"crosses": CROSSES}, {"subsample": 0.5}], "valid": 0.2}),
    "automatic": ("flag", {"n_estimators": None}),
    "automatic and fast": ("amount", {"n_estimators": None, "effort": "fast", "learning_rate": 0.02}),
    "automatic and best": ("amount", {"n_estimators": None, "effort": "best", "learning_rate": 0.5}),
    "automatic regression": ("amount", {"n_estimators": None, "weight": "weight", "learning_rate": 0.5}),
    "automatic multiclass": ("kind", {"n_estimators": None, "valid": 0.2, "learning_rate": 0.7}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_model_is_that_of_one_machine(rows, case):
    target, options = CASES[case]
    assert fit_on(dealt(rows), target, **FEW | options) == plboost.fit(rows, target, **FEW | options).to_bytes()


@pytest.mark.parametrize("size", [1, 2, 7])
def test_classes_labels_and_missing_values_that_one_machine_alone_sees(rows, size):
    partitions = [part.lazy() for part in rows.sort("kind", "shop").iter_slices(-(-len(rows) // size))]
    options = FEW | {"class_weight": {"k3": 2.0}, "subsample": 0.8}
    assert fit_on(partitions, "kind", **options) == plboost.fit(rows, "kind", **options).to_bytes()


def test_machines_with_many_rows_ask_which_sibling_is_smaller(rows, monkeypatch):
    monkeypatch.setattr(summed, "_FEWEST_VALUES_TO_ASK", 1)
    assert fit_on(dealt(rows), "flag", **FEW) == plboost.fit(rows, "flag", **FEW).to_bytes()


def test_a_row_for_each_machine(rows):
    few, options = rows.head(4), FEW | {"min_child_weight": 0}
    assert fit_on(list(few.iter_slices(1)), "amount", **options) == plboost.fit(few, "amount", **options).to_bytes()


def test_columns_that_are_sparse_on_one_machine_and_dense_on_another():
    rng = np.random.default_rng(0)
    values = rng.integers(1, 9, (900, 20)) * (rng.random((900, 20)) < np.repeat([0.05, 0.6, 0.97], 300)[:, None])
    frame = pl.DataFrame(np.minimum(values, np.repeat([9, 9, 1], 300)[:, None])).with_columns(y=values.sum(axis=1))
    options = {"n_estimators": 3, "min_child_samples": 5}
    assert fit_on(list(frame.iter_slices(300)), "y", **options) == plboost.fit(frame, "y", **options).to_bytes()


def test_training_on_from_a_model_with_partitions_to_validate_on(rows):
    train, valid = rows.head(2500), rows.tail(500)
    options = {"init_model": plboost.fit(valid, "flag", **FEW), "n_estimators": 3, "subsample": 0.7}
    expected = plboost.fit(train, "flag", valid=valid, **options).to_bytes()
    assert fit_on(dealt(train, 4), "flag", valid=[valid[:100], valid[100:].lazy()], **options) == expected


def test_columns_match_by_name_and_null_is_any_dtype(rows):
    frame = rows.select("x", "shop", "flag").with_columns(shop=pl.when(pl.int_range(pl.len()) >= 100).then("shop"))
    partitions = [pl.LazyFrame(), frame[:100].with_columns(shop=None), frame[100:].select("flag", "shop", "x")]
    assert fit_on(partitions, "flag", n_estimators=3) == plboost.fit(frame, "flag", n_estimators=3).to_bytes()


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("x", {"features": "count"}),
        ("amount", {"weight": pl.col("count") - 1}),
        (pl.col("grade") - 1, {"objective": "poisson"}),
        ("grade", {"objective": "binary"}),
        ("flag", {"weight": pl.lit(0)}),
        ("flag", {"valid": pl.when(pl.col("count") > 0).then("flag")}),
        ("flag", {"valid": (pl.col("x") > 1) & pl.col("flag"), "metric": "auc", "early_stopping_rounds": 2}),
    ],
)
def test_an_error_is_that_of_one_machine_and_counts_all_rows(rows, target, options):
    with pytest.raises(plboost.DataError) as alone:
        plboost.fit(rows, target, **FEW | options)
    with pytest.raises(plboost.DataError) as together:
        fit_on(dealt(rows), target, **FEW | options)
    assert str(together.value) == str(alone.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.all().exclude("count"), "'count' is Int64 in partitions 0, 1 and absent in partition 2"),
        ([pl.all(), pl.lit(1).alias("extra")], "'extra' is absent in partitions 0, 1 and Int32 in partition 2"),
        ([pl.exclude("x"), pl.col("x").cast(pl.String)], "'x' is Float64 in partitions 0, 1 and String in .* 2"),
        ("no such column", "partition 2 of `partitions` could not be read"),
    ],
)
def test_partitions_that_disagree_are_named(rows, change, message):
    *others, last = dealt(rows)
    with pytest.raises(plboost.DataError, match=message):
        fit_on([*others, last.select(change)], "flag", **FEW)


@pytest.mark.parametrize("size", [1, 2])
def test_cox_is_refused(rows, size):
    with pytest.raises(plboost.OptionError, match="'cox' cannot be trained on a cluster"):
        fit_on(dealt(rows, size), "amount", event="flag", **FEW)


def test_a_query_in_two_partitions_is_refused(rows):
    first, empty, last = dealt(rows)
    stray = first.head(1).collect()
    with pytest.raises(plboost.DataError, match=f"query {stray['query'][0]} of `group` .* partitions 0, 2"):
        fit_on([first, empty, pl.concat([last, stray.lazy()])], "grade", objective="rank", group="query", **FEW)


def test_an_expression_that_looks_at_other_rows_is_refused(rows):
    with pytest.raises(plboost.OptionError, match="`target` looks at other rows"):
        fit_on(dealt(rows), pl.col("amount") > pl.col("amount").median(), **FEW)
    with pytest.raises(plboost.OptionError, match="`weight` looks at other rows"):
        fit_on(dealt(rows), "flag", weight=1 / pl.len().over("shop"), **FEW)
