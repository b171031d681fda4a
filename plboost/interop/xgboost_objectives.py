"""XGBoost's objectives and ours, in both directions."""

from typing import Any

import numpy as np

from plboost.errors import ModelFileError
from plboost.interop.foreign import raw_only, unknown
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
    "reg:normal": "custom",
    "reg:squaredlog1perror": "custom",
    "binary:hinge": "custom",
}
_OTHER_LINKS = {"binary:hinge": "Above 0 is class 1.", "reg:squaredlog1perror": "XGBoost predicts `exp(raw) - 1`."}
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
_LEAST_SCORE = np.float32(1e-6)  # where XGBoost bounds a base score


def read_options(objective: Any, n_outputs: int) -> tuple[dict[str, Any], list[str]]:
    """Our objective and its options, and the caveat if none of ours has that link."""
    if (name := objective["name"]) not in OBJECTIVES:
        raise unknown(f"XGBoost's objective {name!r}")
    ours, link = OBJECTIVES[name], _OTHER_LINKS.get(name)
    if name == "reg:expectileerror" and n_outputs > 1:
        raise ModelFileError(
            f"the XGBoost model has several expectiles ({name!r}), and its trees predict the gaps between them "
            "under a link that plboost cannot express\n\nTrain one model for each `expectile_alpha`."
        )
    if ours == "binary" and n_outputs > 1:  # callers rely on raw scores here, though labels could now be imported
        caveat = f"XGBoost's {name!r} with several targets is imported without its link, so the model predicts raw"
        return {"objective": "custom"}, [f"{caveat} scores\n\nApply the logistic function to each."]
    if link:
        return {"objective": "custom"}, [raw_only(f"XGBoost's {name!r}", link)]
    options: dict[str, Any] = {"objective": ours}
    section, names = _PARAMETERS.get(ours, ("", {}))
    for option, theirs in names.items():
        if (text := objective.get(section, {}).get(theirs)) is not None:
            values = [text] if option == "aft_distribution" else [float(str(each)) for each in _floats(text)]
            options[option] = values if len(values) > 1 else values[0]
    return options, []


def base_margins(name: str, text: str, version: list[int]) -> np.ndarray:
    """XGBoost stores its base score after the link. How it undoes the link depends on its version."""
    scores, one = _floats(text), np.float32(1)
    if name in ("binary:logistic", "reg:logistic") or (name == "binary:logitraw" and version < [1, 3, 1]):
        if version >= [3, 2] and ((scores >= 0) & (scores <= 1)).all():
            scores = scores.clip(_LEAST_SCORE, one - _LEAST_SCORE)
        # In Float32, as it does: near 1, the rounding shows in the margin.
        margins = -np.log(one / scores - one, dtype=np.float64)
    elif OBJECTIVES[name] in _LOG_LINKS:
        if version >= [3, 5] and name in ("count:poisson", "reg:tweedie", "survival:cox"):
            scores = np.maximum(scores, _LEAST_SCORE)
        margins = np.log(scores, dtype=np.float64)
    else:
        margins = np.log1p(scores, dtype=np.float64) if name == "reg:squaredlog1perror" else scores.astype(float)
    if not np.isfinite(margins).all():
        raise ModelFileError(
            f"the XGBoost model's base score {text} gives no finite raw score under {name!r}\n\n"
            "Check that its target was not constant, or train it with another `base_score`."
        )
    return margins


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
