"""Choosing the parameters that were left out. With `n_estimators`, defaults.py only scales the fixed defaults.

Regularisation and sampling follow from the data's shape. The size of the trees and the distance that boosting
should go, its rate times its rounds, come from quick trials at a high rate. The fit itself then goes that distance
in smaller steps. Under `split_time`, trials also choose the time features. docs/automatic.md gives the evidence.
All arithmetic here is exact or correctly rounded, so that every machine chooses alike.
"""

import math
from contextlib import closing
from dataclasses import replace

from plboost.model.ensemble import Record
from plboost.objectives.regression import Huber
from plboost.options.params import Params
from plboost.training.checkpoint import State
from plboost.training.context import RunContext
from plboost.training.data import BinnedData
from plboost.training.task import Task
from plboost.training.tuning import time_features
from plboost.training.tuning.defaults import rounded, scale_defaults
from plboost.training.tuning.effort import EFFORTS, Effort, most_members
from plboost.training.tuning.members import Members, choose_members, guess_members
from plboost.training.tuning.search import Search
from plboost.training.tuning.shape import MOST_LEAVES, Shape, balanced, for_shape, measure
from plboost.training.tuning.strategy import Strategy
from plboost.training.tuning.trials import Trials

_PATIENCE = 50  # on `valid`, for each member
_TRIED_SHARE = 0.1
_FURTHER = 1.15  # the fit goes than a trial, whose folds have fewer rows
_BYTES_PER_ROW = 20  # of a model, where that is more than its effort allows
_ROUNDS_WITHOUT_TRIAL = 100


def tune(
    task: Task, data: BinnedData, params: Params, context: RunContext, resumed: State | None
) -> tuple[Params, BinnedData, list[Record]]:
    """The parameters with all that was left out, and the data with the features to split on.

    Also the history of the trial that the rounds rest on, if any.
    """
    history, has_rounds = list[Record](), bool(params.n_estimators)
    if resumed:  # its model records what was chosen, but holds no functions
        kept = {"objective": params.objective, "metric": params.metric, "n_estimators": resumed.n_estimators}
        params = params.replace(**resumed.model.options | kept)
        data = data if resumed.excluded is None else replace(data, excluded=resumed.excluded)
    elif has_rounds:
        params = scale_defaults(task.objective, data.targets, params)
    else:
        params, data, history = _by_trial(task, data, params, context)
    if has_rounds:
        return params, data, history
    if data.valid:  # which decides the rounds
        params = params.replace(n_estimators=None)
        return params.choose(early_stopping_rounds=_PATIENCE * params.n_members), data, []
    return params.replace(early_stopping_rounds=None), data, history


def _by_trial(
    task: Task, data: BinnedData, params: Params, context: RunContext
) -> tuple[Params, BinnedData, list[Record]]:
    effort, n_rows = EFFORTS[params.effort or "normal"], data.targets.global_count()
    sample = _sample(task, data, params, context, effort)
    if isinstance(task.objective, Huber):
        params = params.choose(huber_slope=rounded(task.objective.spread(sample.targets) / 2))
    shape = measure(task, sample, params, context)
    params = params.choose(**for_shape(task, shape, params, "split_time" in data.raw.roles))
    if _is_decided(task, data, params) or not len(trials := Trials(task, sample, params, context)):
        return params.replace(n_estimators=_ROUNDS_WITHOUT_TRIAL), data, []

    strategy = Strategy(task, shape, params, effort)
    with closing(trials):
        search = Search(task, trials, strategy.first, sample, strategy.effort)
        for keys in time_features.switches(sample):
            search.try_switching(keys)
        n_members = most_members(params, n_rows)
        members = strategy.settle(search, n_members) or _settle(search, strategy, shape, params, n_members)

    chosen = _for_all_rows(search, members, n_rows, n_rows / sample.targets.global_count(), strategy.effort)
    history = task.history_before + search.curve.history(task.rounds_before, chosen.n_estimators)
    return chosen, replace(data, excluded=search.excluded), history


def _settle(search: Search, strategy: Strategy, shape: Shape, params: Params, n_members: int) -> Members:
    """Choose the members, and then the size of their trees."""
    effort, members = strategy.effort, Members([{}], 1.0)
    is_balanced = effort.searches and search.is_clean and search.improves(balanced(params, shape.hessian))
    if effort.searches and "members" not in params.given:
        members = choose_members(search, strategy.members, n_members, effort.n_generations)
    elif "members" not in params.given:
        members = guess_members(search, n_members)
    if not is_balanced:
        search.try_sizes()
    return members


def _is_decided(task: Task, data: BinnedData, params: Params) -> bool:
    """Whether trials would have nothing to choose."""
    is_plain = task.objective.n_outputs == 1 and not task.target.classes and "split_time" not in data.raw.roles
    return is_plain and data.valid is not None and {"learning_rate", "max_leaves", "members"} <= params.given


def _for_all_rows(search: Search, members: Members, n_rows: int, more: float, effort: Effort) -> Params:
    """The fit has `more` times the rows that the trials had, which bear larger trees and a longer way."""
    params, rate = search.params, search.params.learning_rate
    n_leaves = min(MOST_LEAVES, round(params.max_leaves * math.sqrt(more)))
    longer = math.sqrt(math.sqrt(more))
    steps = search.curve.n_rounds / params.n_members * members.pace * _FURTHER * longer
    round_bytes = search.curve.runs[0].bytes_per_round * (n_leaves / params.max_leaves if n_leaves else 1)
    room = max(effort.n_bytes, _BYTES_PER_ROW * n_rows) / round_bytes  # in rounds
    if (changes := members.changes[: max(1, int(room / steps))]) != [{}]:
        params = params.replace(members=changes)
    n_rounds = steps
    if "learning_rate" not in params.given:
        # A mean bears larger steps than a single member, and so do many rows.
        haste = max(1.0, 2 / longer) if params.n_members == 1 and effort.searches else 1
        lowest, highest = (each * search.stride / haste for each in effort.rates)
        n_rounds = max(min(effort.n_rounds * haste, steps * rate / lowest), steps * rate / highest)
        n_rounds = min(n_rounds, max(steps, room / params.n_members))
    return params.choose(
        max_leaves=n_leaves,
        learning_rate=rounded(rate * steps / n_rounds),
        n_estimators=max(1, round(n_rounds)) * params.n_members,
    )


def _sample(task: Task, data: BinnedData, params: Params, context: RunContext, effort: Effort) -> BinnedData:
    share = max(effort.tried_rows / data.targets.global_count(), _TRIED_SHARE)
    if share > 0.8 or data.has_frequency_weights:
        return data
    splitter = replace(task.splitter(data, context.n_threads), times=None)  # so that the sample has every season
    sample = data.take(splitter.hold_out(share, params.seed + 1))
    is_enough = sample.targets.global_count() >= effort.tried_rows // 2  # groups may be few and large
    return sample if is_enough else data
