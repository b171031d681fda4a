"""Other libraries' values of options, as ours."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

from plboost.options.other_names import XGBOOST_OBJECTIVES, by_their_names

_OBJECTIVES = XGBOOST_OBJECTIVES | by_their_names(
    squared_error="regression regression_l2 l2 mse mean_squared_error l2_root rmse root_mean_squared_error "
    "reg:linear multirmse",
    absolute_error="regression_l1 l1 mae mean_absolute_error",
    binary="logloss binary:logitraw",
    multiclass="softmax",
    rank="lambdarank rank_xendcg xendcg rank:pairwise rank:map yetirank lambdamart",
    aft="survivalaft",
    auto="log_loss",
)
_METRICS = by_their_names(
    rmse="l2 mse mean_squared_error regression regression_l2 l2_root root_mean_squared_error",
    mae="l1 mean_absolute_error regression_l1",
    huber="mphe",
    pinball="quantile",
    poisson_deviance="poisson poisson_nloglik",
    gamma_deviance="gamma gamma_nloglik",
    tweedie_deviance="tweedie tweedie_nloglik",
    logloss="binary binary_logloss multi_logloss mlogloss multiclass softmax cross_entropy xentropy",
    mape="mean_absolute_percentage_error",
    r2="r2_score",
    brier="brierscore brier_score brier_score_loss",
    error="binary_error multi_error merror",
    accuracy="accuracy_score",
    balanced_accuracy="balancedaccuracy balanced_accuracy_score",
    precision="precision_score precision_macro",
    recall="recall_score recall_macro",
    f1="f1_score f1_macro",
    average_precision="aucpr prauc",
    ndcg="lambdarank",
)
_OF_NUMBERS = "squared_error absolute_error huber quantile poisson gamma tweedie"
SUITED_OBJECTIVES = {
    **dict.fromkeys(("rmse", "mae"), f"{_OF_NUMBERS} binary"),
    **dict.fromkeys(("mape", "r2"), _OF_NUMBERS),
    "huber": "huber",
    "pinball": "quantile",
    "poisson_deviance": "poisson gamma tweedie",
    "gamma_deviance": "gamma",
    "tweedie_deviance": "tweedie",
    **dict.fromkeys(("logloss", "error", "auc", "average_precision", "brier"), "binary multiclass"),
    **dict.fromkeys(("accuracy", "balanced_accuracy", "precision", "recall", "f1"), "binary multiclass"),
    **dict.fromkeys(("ndcg", "map"), "rank"),
    "concordance": "cox aft",
    "cox_nloglik": "cox",
    "aft_nloglik": "aft",
}
_CATBOOST_PARAMETERS = {"quantile": "quantiles", "huber": "huber_slope", "tweedie": "tweedie_variance_power"}
# Our option does the same job, but on another scale or with another kind of value.
_UNLIKE = "extra_trees random_strength cat_smooth cat_l2 histogram_pool_size enable_categorical warm_start"


def converted(theirs: str, ours: str, value: Any, given: Mapping[str, Any]) -> dict[str, Any] | None:
    """The options that say the same, which are yet to be checked. None if we cannot tell which do."""
    if theirs in _UNLIKE.split():
        return None
    if isinstance(value, str):
        return _from_text(ours, value, given)
    if isinstance(value, numbers.Real):
        return _from_number(theirs, ours, value)
    return {ours: value}


def _from_text(ours: str, text: str, given: Mapping[str, Any]) -> dict[str, Any]:
    word = text.lower()
    match ours, word:
        case "objective", _ if own := re.fullmatch(r"(quantile|huber|tweedie):\w+=(\d*\.?\d+)", word):
            return {ours: own[1], _CATBOOST_PARAMETERS[own[1]]: float(own[2])}
        case "objective", _:
            return {ours: _OBJECTIVES.get(word, word)}
        case "device", _:
            return {ours: word.replace("gpu", "cuda")}
        case "tree_method", "gpu_hist":
            return {ours: "hist", "device": "cuda"}
        case ("tree_method" | "categorical" | "features", "auto") | ("boosting", "gbdt" | "gbtree" | "plain"):
            return {}
        case ("sampling_method" | "boosting", "goss"):
            rates = [given.get("top_rate", 0.2), given.get("other_rate", 0.1)]
            share = round(sum(rate for rate in rates if isinstance(rate, float)), 6)
            return {"sampling_method": "gradient_based", "subsample": share}
        case "sampling_method", _:
            return {ours: {"bagging": "uniform", "bernoulli": "uniform", "mvs": "gradient_based"}.get(word, word)}
        case "progress", _:
            return {ours: word != "silent"}
        case ("grow_policy" | "class_weight", _):
            return {ours: word}
    return {ours: text}


def _from_number(theirs: str, ours: str, number: Any) -> dict[str, Any]:
    if ours == "progress":
        return {ours: bool(number > 0) != (theirs == "silent")}
    if theirs == "gpu_id":
        return {ours: f"cuda:{number}" if number >= 0 else "cpu"}
    if theirs == "scale_pos_weight":
        return {ours: {1: number}} if number != 1 else {}
    if theirs in ("is_unbalance", "unbalance"):
        return {ours: "balanced"} if number else {}
    if ours in ("max_depth", "max_delta_step"):
        return {ours: max(number, 0)}
    return {} if ours in ("n_threads", "early_stopping_rounds") and number <= 0 else {ours: number}


def metric_for(metric: Any, objective: Any) -> Any:
    """Our name for it, or None if we have none that suits the objective. A function stays as it is."""
    if not isinstance(metric, str):
        return metric if callable(metric) else None
    word, at, cut_off = metric.strip().lower().replace("-", "_").partition("@")
    name = _METRICS.get(word, word)
    suited = SUITED_OBJECTIVES.get(name, "").split()
    if not suited or (isinstance(objective, str) and objective not in ("auto", *suited)):
        return None
    if name in ("ndcg", "map"):
        return name + at + cut_off.rstrip("_")
    return None if at and name in ("error", "precision") else name
