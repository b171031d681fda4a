"""Checks of what a model has learned. Each first looks for a cheap sign in its trees, and only then probes."""

from typing import Any

import numpy as np

from plboost.errors import listing
from plboost.model.forest import Forest
from plboost.numerics.maths import exp
from plboost.training.diagnosis.probes import LIMITS, Probes, gains_by_round

_SIGNIFICANT = 200  # times the gain by chance; a small tree finds up to 100 in noise
_ALONE = 0.999  # of the gain
_TOO_SHORT, _SHORT = 0.02, 0.5  # distances: the learning rate times the rounds
_FEWEST_ROUNDS, _FEWEST_ROWS = 5, 500  # to judge a fit's progress, and to tell a leak


def no_split(probes: Probes) -> str | None:
    if (probes.model.forest.nodes["feature"] >= 0).any() or ((trend := probes.model.trend) and any(trend.slopes)):
        return None
    what = "no tree made a split, so the model is a constant"
    if not probes.gain(monotone_constraints={}).total:
        targets, name = probes.rows.targets, probes.rows.raw.target.name
        if len(set().union(*targets.comm.allgather(np.unique(targets.values[0])[:2].tolist()))) == 1:
            return f"{what}: target {name!r} has a single value\n\nCheck the target, and any filter on the rows."
        return (
            f"{what}: no split of {listing(probes.task.feature_names)} changes the loss on {name!r}\n\n"
            "Add features that vary with the target. A column of ids, or of one value, teaches nothing."
        )
    return _blame(what, probes, False, ("monotone_constraints", *LIMITS), 0.0)


def no_progress(probes: Probes) -> str | None:
    """A fit is suspect if its last trees gain as much as its first did, or make no split."""
    gains, distance = gains_by_round(probes.model)[probes.task.rounds_before :], probes.distance
    rate, usual = probes.rate, max(0.25, float(exp(-distance / 2)))
    gains = gains.sum(axis=1, keepdims=True) if probes.task.target.classes else gains
    is_idle = not gains[-1].all()
    is_slow = distance < _TOO_SHORT and probes.n_rounds >= 2 * _FEWEST_ROUNDS and not probes.task.init
    is_odd = ((gains[-1] > usual * gains[0]) | (gains[-1] < 1e-9 * gains[0])).any()
    if not (is_idle or is_slow or is_odd or rate > 1):
        return None
    before, after = probes.global_losses()
    is_function = callable(probes.params.objective)
    runs_away = is_function and not -10 <= after <= before and (gains[-1] > 10 * gains[0]).any()
    if (runs_away or not after <= before + 0.05 * abs(before)) and not probes.task.init:
        return (
            f"training diverged: the loss on the training rows went from {before:.4g} to {after:.4g}\n\n"
            f"Lower `learning_rate`, which is {rate:g}, or set `max_delta_step`."
            + " Check the sign of the `objective` function's gradient, and that its Hessian is not too small."
            * is_function
        )
    is_due = is_idle or (distance * probes.params.colsample_bytree >= _SHORT and probes.n_rounds >= _FEWEST_ROUNDS)
    has_fallen = before - after > abs(before) * min(0.4, max(distance, _SHORT) / 6)
    # A function's loss is in units of its Hessians, so one below 0 may only mean that they are too large.
    if not (is_slow or is_due) or (has_fallen and not (is_function and after < 0)):
        return None
    fair: dict[str, Any] = {"min_child_samples": probes.rows.targets.global_count() // 50, "label_penalty": 1.0}
    last = probes.gain(goes_on=True, **fair)
    significant = min(_SIGNIFICANT, max(probes.rows.targets.global_count() / 2, 50)) * last.chance
    if last.total <= significant or last.total <= probes.gain(**fair).total * min(max(0.5, usual), 0.9):
        return None
    what = f"training stalled: {probes.n_rounds} rounds took the loss only from {before:.4g} to {after:.4g}"
    if is_slow:
        return f"{what}, with `learning_rate={rate:g}`\n\nRaise it, or `n_estimators`."
    is_moving = not is_function and before - after > 0.05 * abs(before)
    if is_moving and probes.gain(goes_on=True, **_limits(probes, tuple(LIMITS))).total > last.total / 2:
        return None  # it is merely slow, as under constraints, and the limits are not why
    return _blame(what, probes, True, tuple(LIMITS), 0.2)


def _limits(probes: Probes, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: probes.params[name] for name in names if probes.params.get(name)}


def _blame(what: str, probes: Probes, goes_on: bool, names: tuple[str, ...], most_share: float) -> str:
    """Name each limit that alone takes away all but a share of a round's gain, or else all that are set."""
    params = probes.params
    lifted: dict[str, Any] = {"monotone_constraints": {}} if "monotone_constraints" in names else {}
    limits, free = _limits(probes, names), probes.gain(goes_on, **lifted).total
    blamed = [
        name for name in limits if probes.gain(goes_on, **lifted | {name: limits[name]}).total <= most_share * free
    ]
    if not blamed and goes_on and callable(params.objective):
        return (
            f"{what}, because the `objective` function's Hessians are far too large for its gradients\n\n"
            "A leaf moves by their ratio. Return the true curvature, rescale the target, or raise `learning_rate`."
        )
    if not blamed and params.subsample < 1:
        limits["subsample"] = params.subsample
    spelled = " and ".join(f"`{name}={limits[name]!r}`" for name in blamed or limits)
    hessian = probes.model.forest.nodes["cover"][0]
    return (
        f"{what}, because of {spelled or '`learning_rate`'}\n\nSet a looser value. The fit has "
        f"{probes.rows.targets.global_count():,} rows, whose weighted Hessians sum to {hessian:.3g}."
    )


def reversed_metric(probes: Probes) -> str | None:
    """A user's metric that stopped the fit at once, and that gets worse even on the training rows."""
    asked = probes.params.metric
    function = asked[-1] if isinstance(asked, list) else asked
    has_stopped = probes.params.early_stopping_rounds or "n_estimators" not in probes.params.given
    if not (callable(function) and has_stopped) or (probes.distance > _SHORT and probes.n_rounds >= _FEWEST_ROUNDS):
        return None
    metric, (first, *_, last) = probes.task.metrics[-1], probes.curve(20)
    if not (last < first if metric.higher_is_better else last > first):
        return None
    better = "higher" if metric.higher_is_better else "lower"
    return (
        f"`metric` {metric.name!r} ended the fit at round {probes.model.n_rounds}: {better} is taken to be better, "
        f"but it goes from {first:.4g} to {last:.4g} as the model learns its training rows\n\n"
        f"Set the function's attribute `higher_is_better` to {not metric.higher_is_better}, or use another metric."
    )


def leak(probes: Probes) -> str | None:
    """One feature gives the answer, and so others that clearly know something of the target go unused.

    A target that is simply a function of one feature raises no alarm, since the others then know nothing of it.
    """
    forest, n_rows = probes.model.forest, probes.rows.targets.global_count()
    if n_rows < _FEWEST_ROWS or len(forest.plain) < 3 or probes.distance < _SHORT or probes.task.init:
        return None
    # Trees that are not offered the feature must make do with the others.
    members = probes.params.of_members()
    offered = min(each.colsample_bytree * each.colsample_bylevel * each.colsample_bynode for each in members)
    shares, least = _shares(forest), _ALONE if offered == 1 else 0.7 * offered
    kinds = [cuts.feature.kind for cuts in forest.plain]
    if not (is_suspect := (shares >= least) & np.isin(kinds, ["number", "category"])).any():
        return None
    alone = probes.gain(max_depth=6)
    feature = forest.plain[leading := (shares := _shares(alone.forest)).argmax()].feature
    if not is_suspect[leading] or shares[leading] < _ALONE:
        return None
    if alone.total < 0.99 * n_rows * alone.chance or feature.source in probes.rows.raw.named:
        return None
    others = probes.gain(without=feature.name, min_child_samples=n_rows // 50, label_penalty=1.0)
    is_informative = min(_SIGNIFICANT, n_rows / 4) * others.chance < others.total < 0.8 * alone.total
    if not is_informative:
        return None
    return (
        f"feature {feature.name!r} alone predicts {probes.rows.raw.target.name!r} almost perfectly, "
        "although other features are informative too: it may leak the target\n\n"
        "If it is not known when you predict, drop it. If it is, name it in `features=` to silence this."
    )


def _shares(forest: Forest) -> np.ndarray:
    """Of the gain, by plain feature: that of the splits which read it, alone or in a cross."""
    gains = np.bincount(forest.nodes["feature"] + 1, forest.nodes["gain"], len(forest.cuts) + 1)[1:]
    totals = np.bincount(forest.origins[:-1], gains)
    for at, each in forest.crosses.items():
        totals[[forest.positions[place] for place in each.places[1:]]] += gains[at]
    return totals / (gains.sum() or 1.0)
