"""Another library's options are answered with one call, which runs."""

import lightgbm
import numpy as np
import polars as pl
import pytest
import xgboost

import plboost
from plboost.objectives.registry import OBJECTIVES
from plboost.options import DECLARED
from plboost.options.other_names import OUR_NAMES, WITHOUT_EQUIVALENT
from plboost.options.other_values import SUITED_OBJECTIVES
from plboost.options.translation import Translation
from plboost.sklearn import BoostRegressor

FRAME = pl.DataFrame({"x": range(200), "query": [at % 20 for at in range(200)], "y": [0] * 95 + [1] * 105})
BEST_FIRST = {"grow_policy": "lossguide", "max_depth": 0}
CASES = {
    "leaves": ({"num_leaves": 7}, {"max_leaves": 7, **BEST_FIRST}, []),
    "leaves and depth": (
        {"num_leaves": np.int64(7), "max_depth": 3},
        {"max_leaves": 7, **BEST_FIRST, "max_depth": 3},
        [],
    ),
    "values alone": (
        {"objective": "regression", "max_depth": -1, "metric": "l2"},
        {"objective": "squared_error", "max_depth": 0, "metric": "rmse"},
        [],
    ),
    "lightgbm": (
        {
            "boosting_type": "gbdt",
            "objective": "regression_l1",
            "metric": {"l2", "l1", "auc"},
            "feature_fraction": 0.9,
            "bagging_fraction": 0.8,
            "bagging_freq": 5,
            "verbose": -1,
            "num_threads": 0,
            "device_type": "cpu",
            "lambda_l1": 0.5,
        },
        {
            "objective": "absolute_error",
            "metric": ["mae", "rmse"],
            "colsample_bytree": 0.9,
            "subsample": 0.8,
            "progress": False,
            "device": "cpu",
            "reg_alpha": 0.5,
        },
        ["boosting_type", "bagging_freq", "num_threads", "metric"],
    ),
    "goss": (
        {"boosting": "goss", "is_unbalance": True},
        {"sampling_method": "gradient_based", "subsample": 0.3, "class_weight": "balanced"},
        [],
    ),
    "dart": ({"booster": "dart", "rate_drop": 0.1}, {}, ["booster", "rate_drop"]),
    "their quantile": ({"alpha": 0.9, "objective": "quantile"}, {"objective": "quantile", "quantiles": 0.9}, []),
    "ranking": (
        {"objective": "lambdarank", "eval_metric": "ndcg@5-"},
        {"objective": "rank", "metric": "ndcg@5", "group": "query"},
        [],
    ),
    "xgboost": (
        {
            "objective": "binary:logistic",
            "eval_metric": ["aucpr", "error@0.7"],
            "eta": 0.3,
            "lambda": 2,
            "alpha": 1,
            "scale_pos_weight": 3,
            "tree_method": "exact",
            "silent": 1,
            "early_stopping_rounds": 5,
            "tweedie_variance_power": 1.2,
        },
        {
            "objective": "binary",
            "metric": "average_precision",
            "learning_rate": 0.3,
            "reg_lambda": 2,
            "reg_alpha": 1,
            "class_weight": {1: 3},
            "progress": False,
        },
        ["eval_metric", "tree_method", "early_stopping_rounds", "tweedie_variance_power"],
    ),
    "catboost": (
        {
            "loss_function": "Quantile:alpha=0.2",
            "depth": 4,
            "task_type": "CPU",
            "logging_level": "Silent",
            "grow_policy": "Lossguide",
            "bootstrap_type": "MVS",
            "random_strength": 1,
            "cat_features": [0],
        },
        {
            "objective": "quantile",
            "quantiles": 0.2,
            "max_depth": 4,
            "device": "cpu",
            "progress": False,
            "grow_policy": "lossguide",
        },
        ["bootstrap_type", "random_strength", "cat_features"],
    ),
    "twice": ({"eta": 0.3, "learning_rate": 0.2}, {"learning_rate": 0.2}, ["eta"]),
    "data": (
        {
            "sample_weight": np.ones(200),
            "eval_set": [(FRAME, FRAME)],
            "feval": len,
            "monotone_constraints": "(1,0)",
            "callbacks": [bool],
        },
        {"callbacks": []},
        ["sample_weight", "eval_set", "feval", "monotone_constraints"],
    ),
}


def refusal(options):
    with pytest.raises(plboost.OptionError) as caught:
        FRAME.boost.fit("y", **options)
    return str(caught.value)


def call_in(message):
    (call,) = [line.strip() for line in message.splitlines() if line.startswith("    ")]
    return call


def options_in(message):
    return eval(call_in(message).replace("frame.boost.fit(target, ", "dict("), {"group": "query", "callbacks": []})


@pytest.mark.parametrize(("theirs", "ours", "dropped"), CASES.values(), ids=CASES)
def test_the_call_says_the_same_and_runs(theirs, ours, dropped):
    message = refusal(theirs | {"n_estimators": 2})
    assert options_in(message) == ours | {"n_estimators": 2}
    assert (
        all(f"`{name}`" in message.splitlines()[0] for name in theirs if name not in DECLARED)
        or "must be" in message
    )
    notes = " ".join(line.partition(" See ")[0] for line in message.splitlines() if line.startswith("Dropped"))
    assert all(f"`{name}`" in notes for name in dropped)
    assert bool(notes) == bool(dropped)
    assert eval(call_in(message), {"frame": FRAME, "target": "y", "group": "query", "callbacks": []}).n_rounds == 2


@pytest.mark.parametrize(
    "kind", [xgboost.XGBRegressor, xgboost.XGBClassifier, lightgbm.LGBMRegressor, lightgbm.LGBMClassifier]
)
def test_the_parameters_of_their_estimators_carry_over(kind):
    assert FRAME.boost.fit("y", **options_in(refusal(kind(n_estimators=2).get_params()))).n_rounds == 2


@pytest.mark.parametrize(
    "theirs", [{"device_type": "gpu"}, {"task_type": "GPU"}, {"tree_method": "gpu_hist"}, {"device": "gpu"}]
)
def test_their_gpu_is_ours(theirs):
    assert options_in(refusal(theirs))["device"] == "cuda"


@pytest.mark.parametrize(
    "value", [None, 1, -1, 0.5, float("nan"), True, "a", [], [[1]], {}, {1}, np.ones(2), pl.col("x"), FRAME, len]
)
def test_any_value_under_any_name_is_answered(value):
    for name in [*OUR_NAMES, *WITHOUT_EQUIVALENT, *DECLARED]:
        advice = Translation({"data_sample_strategy": "goss", name: value}, DECLARED).advice()
        compile(call_in(advice), "call", "eval")


def test_an_option_that_we_lack_is_not_taken_for_another():
    message = refusal({"embedding_features": ["x"]})
    assert message.startswith("unknown option `embedding_features`")
    assert [name for name in DECLARED if f"`{name}`" in message or f"{name}=" in message] == []
    assert "colsample" not in message


def test_the_metrics_that_are_offered_suit_their_objectives():
    for metric, objectives in SUITED_OBJECTIVES.items():
        assert all(metric in OBJECTIVES[name].metrics for name in objectives.split())


def test_an_estimator_answers_with_its_own_call():
    with pytest.raises(TypeError, match="no parameter `num_leaves`, `eta`, `is_unbalance`") as caught:
        BoostRegressor(num_leaves=7, eta=0.5, is_unbalance=True, random_state=3, n_estimators=2)
    expected = BoostRegressor(max_leaves=7, learning_rate=0.5, random_state=3, n_estimators=2, **BEST_FIRST)
    assert eval(call_in(str(caught.value))).get_params() == expected.get_params()
