"""Fitting the fixed defaults to the scale of the data, in a fit that is given `n_estimators`.

`reg_lambda` and `min_child_weight` are sums of Hessians, and their default of 1 means about one row, or the rows
that expect one event. Small weights, and some objectives on small or large targets, would make it mean all rows.
"""

from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets
from plboost.objectives.weights import typical_weight
from plboost.options.params import Params

_IN_HESSIANS = ("reg_lambda", "min_child_weight")
_MOST_ROWS = 32  # or events: a default that stands for more is scaled down to one
_FEW_ROWS, _MOST_SHARE = 8, 1 / 16  # beyond a few rows, it never stands for more than this share of all


def scale_defaults(objective: Objective, targets: Targets, params: Params) -> Params:
    """Weights above 1 change nothing here, so that a weight stays equal to copies of its row."""
    if not (left_out := [name for name in _IN_HESSIANS if name not in params.given]):
        return params
    weight, hessian = typical_weight(targets), objective.mean_hessian(targets)
    row, total = min(weight, 1) * hessian, weight * targets.global_count() * hessian
    unit = max(row, min(weight, 1) * objective.event_hessian(targets))
    default = min(1.0 if unit * _MOST_ROWS >= 1 else unit, max(_FEW_ROWS * row, _MOST_SHARE * total))
    return params.replace(**dict.fromkeys(left_out, rounded(default)))


def rounded(value: float) -> float:
    """To three digits, which read well in `model.options`."""
    return float(f"{value:.3g}")
