"""XGBoost's objectives and ours, in both directions."""

from typing import Any

import numpy as np

from plboost.errors import ModelFileError
from plboost.model.ensemble import Ensemble
from plboost.options.other_names import XGBOOST_OBJECTIVES

# The first name for each of ours is the one that is written. The ones added here are only read: they predict as
# ours do, but train otherwise. "custom" predicts the raw score.
OBJECTIVES = XGBOOST_OBJECTIVES | {
    "reg:linear": "squared_error",
    "binary:logitraw": "binary",
    "reg:logistic": "binary",
    "rank:map": "rank",
    "rank:pairwise": "rank",
    "reg:squaredlogerror": "custom",
    "reg:expectileerror": "custom",
    "binary:hinge": "custom",
}
# Where each keeps its parameters, and their names: ours, and then XGBoost's.
_PARAMETERS = {
    "squared_error": ("reg_loss_param", {}),
    "binary": ("reg_loss_param", {}),
    "gamma": ("reg_loss_param", {}),
    "rank": ("lambdarank_param", {}),
    "huber": ("pseudo_huber_param", {"huber_slope": "huber_slope"}),
    "quantile": ("quantile_loss_param", {"quantiles": "quantile_alpha"}),
    "poisson": ("poisson_regression_param", {"max_delta_step": "max_delta_step"}),
    "tweedie": ("tweedie_regression_param", {"tweedie_variance_power": "tweedie_variance_power"}),
    "aft": (
        "aft_loss_param",
        {"aft_distribution": "aft_loss_distribution", "aft_scale": "aft_loss_distribution_scale"},
    ),
}
_LOG_LINKS = ("poisson", "gamma", "tweedie", "cox", "aft")


def read_options(objective: Any, n_outputs: int) -> dict[str, Any] | None:
    """Our objective and its options, or None if none of ours has that link."""
    if (name := objective["name"]) not in OBJECTIVES:
        raise ModelFileError(f"XGBoost's objective {name!r} is unknown to plboost\n\nUpgrade plboost.")
    ours = OBJECTIVES[name]
    if name == "binary:hinge" or (ours == "binary" and n_outputs > 1):
        return None
    options: dict[str, Any] = {"objective": ours}
    section, names = _PARAMETERS.get(ours, ("", {}))
    for option, theirs in names.items():
        if (text := objective.get(section, {}).get(theirs)) is not None:
            values = [text] if option == "aft_distribution" else [float(str(each)) for each in _floats(text)]
            options[option] = values if len(values) > 1 else values[0]
    return options


def base_margins(name: str, text: str) -> np.ndarray:
    """XGBoost stores its base score after the link."""
    scores = _floats(text)
    if name in ("binary:logistic", "reg:logistic"):
        # In Float32, as it does: near 1, the rounding shows in the margin.
        return -np.log(np.float32(1) / scores - np.float32(1), dtype=np.float64)
    return np.log(scores, dtype=np.float64) if OBJECTIVES[name] in _LOG_LINKS else scores.astype(np.float64)


def written_objective(ensemble: Ensemble) -> tuple[dict[str, Any], str]:
    """The objective's entry in the file, and the base score that adds nothing under its link."""
    ours = ensemble.objective.name
    # It refuses quantiles that do not ascend. As several targets, they keep their order.
    if ours == "custom" or (np.diff(np.ravel(ensemble.options.get("quantiles", 0))) < 0).any():
        ours = "squared_error"
    entry: dict[str, Any] = {"name": next(name for name, each in OBJECTIVES.items() if each == ours)}
    if ours == "multiclass":
        entry["softmax_multiclass_param"] = {"num_class": str(len(ensemble.base_scores))}
    elif ours in _PARAMETERS:
        section, names = _PARAMETERS[ours]
        entry[section] = {theirs: str(ensemble.options[option]) for option, theirs in names.items()}
    return entry, "0.5" if ours == "binary" else "1" if ours in _LOG_LINKS else "0"


def _floats(text: str) -> np.ndarray:
    return np.array([float(part) for part in text.strip("[]()").split(",")], np.float32)
