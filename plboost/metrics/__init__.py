"""The metrics. All are weighted, and give the same bits for rows in any order."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plboost.collective.communicator import ALONE
from plboost.errors import OptionError, listing
from plboost.metrics import confusion, ordering, pointwise, variance
from plboost.metrics.labels import over_labels
from plboost.metrics.pointwise import RowLoss
from plboost.metrics.relative import RelativeLoss
from plboost.objectives.classification import Binary
from plboost.objectives.custom import Custom, as_given
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets

Compute = Callable[[Any, Targets, np.ndarray], float]  # of an objective, targets and raw scores


@dataclass(frozen=True)
class Metric:
    name: str
    compute: Compute
    higher_is_better: bool = False
    row_loss: RowLoss | None = None  # if a backend may compute it

    @property
    def counts_decisions(self) -> bool:
        """Such a metric cannot move until some row's predicted class does."""
        return self.name in ("error", "accuracy", "balanced_accuracy", "precision", "recall", "f1")


def _in_one_place(compute: Compute) -> Compute:
    """For a metric that must see all targets and scores at once: the first machine is sent the others'."""

    def collected(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
        comm = targets.comm
        if comm.size == 1:
            return compute(objective, targets, raw)
        parts = comm.alltoall([(targets.arrays(), raw), *[({}, raw[:, :0])] * (comm.size - 1)])
        value = math.nan
        if comm.rank == 0:
            arrays = {name: np.hstack([own[name] for own, _ in parts]) for name in targets.arrays()}
            value = compute(objective, replace(targets, comm=ALONE, **arrays), np.hstack([own for _, own in parts]))
        return comm.allgather(value)[0]

    return collected


_LOSSES: dict[str, Compute] = {
    "rmse": pointwise.rmse,
    "mae": pointwise.mae,
    "mape": pointwise.mape,
    "huber": pointwise.huber,
    "pinball": pointwise.pinball,
    "poisson_deviance": pointwise.poisson_deviance,
    "gamma_deviance": pointwise.deviance,
    "tweedie_deviance": pointwise.deviance,
    "logloss": pointwise.logloss,
    "brier": pointwise.brier,
    "error": pointwise.error,
    "aft_nloglik": pointwise.aft_nloglik,
    "cox_nloglik": ordering.cox_nloglik,
}
_ROW_LOSSES = {
    "rmse": RowLoss.SQUARED,
    "mae": RowLoss.ABSOLUTE,
    "huber": RowLoss.HUBER,
    "poisson_deviance": RowLoss.HALF_POISSON_DEVIANCE,
    "gamma_deviance": RowLoss.HALF_DEVIANCE,
    "tweedie_deviance": RowLoss.HALF_DEVIANCE,
    "logloss": RowLoss.LOGLOSS,
    "error": RowLoss.ERROR,
}
_SCORES: dict[str, Callable[..., float]] = {
    "r2": variance.r2,
    "accuracy": pointwise.accuracy,
    "balanced_accuracy": confusion.balanced_accuracy,
    "precision": confusion.precision,
    "recall": confusion.recall,
    "f1": confusion.f1,
    "auc": ordering.auc,
    "average_precision": ordering.average_precision,
    "concordance": _in_one_place(ordering.concordance),
    "ndcg": ordering.ndcg,
    "map": ordering.mean_average_precision,
}
_SPELLINGS = {
    "mlogloss": "logloss",
    "merror": "error",
    "mphe": "huber",
    "quantile": "pinball",
    "aucpr": "average_precision",
}


def find_metrics(asked: Any, objective: Objective) -> list[Metric]:
    """`asked` is a name, a function, a list of those, or None for the objective's own."""
    items = objective.metrics[:1] if asked is None else asked if isinstance(asked, list | tuple) else [asked]
    metrics: dict[str, Metric] = {}
    for item in items:
        metric = _from_function(item) if callable(item) else _by_name(item, objective)
        if callable(item) and metric.name in metrics:
            raise OptionError(f"two metrics are named {metric.name!r}\n\nGive each function its own `__name__`.")
        metrics[metric.name] = metrics.pop(metric.name, metric)  # the last one stays last
    return list(metrics.values())


def stopping_metrics(asked: Any, objective: Objective, held: Targets) -> list[Metric]:
    """Those of a fit that stops early, by the last. Left out, that one must follow what the objective minimises."""
    metrics = find_metrics(asked, objective)
    has_several_targets = objective.takes_several_targets and objective.n_outputs > 1
    has_several_targets = has_several_targets and not isinstance(objective, Binary)  # whose losses share a scale
    if asked is None and (objective.accepts(held) if isinstance(objective, Custom) else has_several_targets):
        metrics.append(Metric("relative_loss", RelativeLoss(metrics[0].compute)))
    return metrics


def _by_name(asked: str, objective: Objective) -> Metric:
    name = _SPELLINGS.get(asked, asked.replace("-", "_"))
    if name == "coverage":
        raise OptionError(
            "`metric` 'coverage' is of a finished model's intervals\n\n"
            "Only `frame.boost.evaluate(model, 'coverage')` computes it, after a fit with `interval=`."
        )
    cut_off = re.fullmatch(r"(ndcg|map)@([1-9][0-9]{0,8})", name)
    if (cut_off[1] if cut_off else name) not in objective.metrics:
        raise OptionError(
            f"`metric` {asked!r} is not one for objective {objective.name!r}\n\n"
            f"Use {listing(objective.metrics, 20)}."
        )
    if cut_off:
        return Metric(name, functools.partial(_SCORES[cut_off[1]], k=int(cut_off[2])), higher_is_better=True)
    row_loss = None if objective.name == "quantile" and objective.n_outputs > 1 else _ROW_LOSSES.get(name)
    compute = _SCORES.get(name) or _LOSSES[name]
    if isinstance(objective, Binary) and objective.fields and not isinstance(compute, pointwise.Mean):
        compute = over_labels(compute, objective.n_outputs)
    return Metric(name, compute, name in _SCORES, row_loss)


def _from_function(function: Callable[..., Any]) -> Metric:
    """As in scikit-learn: `(target, prediction, sample_weight=...)`, and a `_score` is to be maximised."""
    name = str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))
    try:
        takes_weights = "sample_weight" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        takes_weights = False

    def compute(objective: Objective, targets: Targets, raw: np.ndarray) -> float:
        weights = {"sample_weight": targets.weights.copy()} if takes_weights and targets.weights is not None else {}
        target = as_given(targets.values, objective.takes_several_targets and bool(objective.fields))
        value = function(target, as_given(objective.mean(raw), bool(objective.fields)), **weights)
        try:
            return float(value)
        except (TypeError, ValueError) as error:
            raise OptionError(f"the `metric` function {name!r} must return one number, not {value!r}") from error

    return Metric(
        name, _in_one_place(compute), bool(getattr(function, "higher_is_better", name.endswith("_score")))
    )
