"""Choosing `multi_strategy`, and the settings of shared trees.

A shared tree costs about as much as two trees of one output, however many outputs it serves. It lets them borrow
each other's splits, which helps unless each depends on features of its own. docs/automatic.md gives the evidence.
"""

import math

from plboost.numerics.hashing import digest
from plboost.objectives.classification import Classification
from plboost.objectives.elementwise import Loss
from plboost.options.params import Params
from plboost.training.task import Task
from plboost.training.tuning.defaults import rounded
from plboost.training.tuning.effort import Effort
from plboost.training.tuning.members import Members, proposer_of
from plboost.training.tuning.search import Change, Search
from plboost.training.tuning.shape import MOST_LEAVES, Shape, balanced
from plboost.training.tuning.trials import Curve
from plboost.tree.shared import shares_trees

_SHARED, _SEPARATE = "multi_output_tree", "one_output_per_tree"
_SETTINGS = ("multi_strategy", "max_leaves", "min_child_weight", "reg_lambda", "colsample_bynode", "split_noise")
_MORE_LEAVES, _LESS_PENALTY = 3, 0.4  # than in a tree of one output
_MOST_TRIAL_RATE = 0.25
_FEW_OUTPUTS, _MANY_OUTPUTS = 4, 12
_MANY_ROWS = 100_000  # may need more leaves than one tree can have
_FEW_ROWS = 5000  # with fewer, trials take more folds: the loss of classes may come from a handful of wrong rows
_CLEAN = 0.25  # of the first round's loss
_SMOOTH_RATES, _ROTATED_SAMPLE = (0.04, 0.3), 0.25
_CHEAP = 2e6  # rows times the rounds of a trial: with less, there is time for twice the members
_SLACK, _DOUBT = 1.05, 1.0  # see `_is_near`


class Strategy:
    """Trials start from `first`, and `settle` has the next word. The fit then follows `effort`."""

    def __init__(self, task: Task, shape: Shape, params: Params, effort: Effort) -> None:
        objective, self._shape, self._separate = task.objective, shape, params
        self._n_outputs, self._is_softmax = objective.n_outputs, objective.loss == Loss.SOFTMAX
        self.first, self.effort = params, effort
        self.members: list[Change] = []  # further candidates
        # Numbers may differ in scale, and then only a trial shows whether the largest takes all the splits.
        is_suited = isinstance(objective, Classification) or (
            isinstance(task.target.name, list) and effort.searches
        )
        asked = params.multi_strategy or (_SHARED if is_suited else _SEPARATE)
        if self._n_outputs > 1 and asked == _SHARED:
            self.first = params.choose(
                multi_strategy=_SHARED,
                max_leaves=min(MOST_LEAVES, _MORE_LEAVES * params.max_leaves),
                reg_lambda=rounded(_LESS_PENALTY * params.reg_lambda),
            )
            n_trials = min(self._n_outputs, 6) / 2 * max(1.0, _FEW_ROWS / shape.n_rows)  # in the time of one
            self.effort = effort._replace(
                trial_rate=min(effort.trial_rate, _MOST_TRIAL_RATE),
                trees_per_trial=round(effort.trees_per_trial * n_trials),
                rates=(effort.rates[0], effort.rates[1] * (2 if self._is_softmax else 1)),
            )

    def settle(self, search: Search, n_members: int) -> Members | None:
        """The members, if nothing is left to search for."""
        if not (self.effort.searches and shares_trees(search.params, search.trials.objective)):
            return None
        is_clean = self._is_softmax and search.curve.share_left < _CLEAN
        members = self._smooth_borders(search, n_members) if is_clean else None
        most_outputs = _FEW_OUTPUTS if members and self._shape.n_rows <= _MANY_ROWS else _MANY_OUTPUTS
        if (self._n_outputs <= most_outputs or not self._is_softmax) and self._separates(search):
            return None
        if members:
            self.effort = self.effort._replace(rates=_SMOOTH_RATES)
        return members

    def _smooth_borders(self, search: Search, n_members: int) -> Members | None:
        """Where classes hardly overlap, nearly random trees win, and more so if each member has its own axes.

        Their gain comes from averaging, so the trial of one member need only come near the best so far.
        """
        params, row = search.params, self._shape.hessian
        random = {name: value for name, value in balanced(self._separate, row).items() if name in _SETTINGS}
        random |= {"reg_lambda": rounded(row / 2), "min_child_weight": rounded(row / 100)}
        random |= {"learning_rate": _SMOOTH_RATES[1]}
        changes = _on_other_axes(search, 2 * n_members)
        (curve,) = search.curves([random | changes[0]])
        if not _is_near(search, curve, search.curve):
            return None
        search.params, search.curve = params.choose(**random), curve
        are_cheap = n_members > 1 and curve.n_rounds * self._shape.n_rows < _CHEAP
        return Members([{}] if "members" in params.given else changes[: n_members * (1 + are_cheap)], 1.0)

    def _separates(self, search: Search) -> bool:
        """Try a tree for each output. The strategy that loses may still be a good member: it errs differently."""
        if "multi_strategy" in search.params.given:
            return False
        names = [name for name in _SETTINGS if name not in search.params.given]
        shared = {name: search.params[name] for name in names}
        separate = {name: self._separate.get(name, _SEPARATE) for name in names}
        is_better = search.improves(separate)
        if self._n_outputs <= _MANY_OUTPUTS:
            loser = shared if is_better else separate
            self.members = [{name: loser[name] for name in sorted(names) if loser[name] != search.params[name]}]
        return is_better


def _on_other_axes(search: Search, n_members: int) -> list[Change]:
    """Every third member keeps the features as they are, since some borders do run along them."""
    params, changes = search.params, [Change() for _ in range(n_members)]
    if not {"members", "crosses"} & params.given:
        proposer = proposer_of(search, search.curve)
        is_sampled = params.colsample_bynode < 1 and "colsample_bynode" not in params.given
        for at, change in enumerate(changes):
            key = digest(params.seed, at)
            if at % 3 < 2 and (crosses := proposer.sums(key) + proposer.rotation(key)):
                change |= {"colsample_bynode": _ROTATED_SAMPLE} if is_sampled else {}
                change["crosses"] = crosses
    return changes


def _is_near(search: Search, curve: Curve, other: Curve) -> bool:
    """Whether it is at most as much worse as chance would explain. The loss comes from a few wrong rows."""
    n_rows = sum(search.trials.held(fold).targets.global_count() for fold in range(len(other.runs)))
    return curve.distance <= _SLACK * other.distance + _DOUBT * math.sqrt(other.distance / n_rows)
