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
_MOST_TRIAL_RATE, _FEWEST_ROUNDS = 0.25, 150
_FEW_OUTPUTS, _MANY_OUTPUTS = 4, 12  # a tree for each class is tried up to the second; on smooth borders, the first
_FEW_ROWS = 5000  # with fewer, trials take more folds: the loss of classes may come from a handful of wrong rows
_MANY_ROWS = 100_000  # with fewer, a long trial of classes only means that their borders are to be smoothed
_CLEAN = 0.25  # of the first round's loss
_SMOOTH_RATES, _ROTATED_SAMPLE = (0.04, 0.3), 0.25
_CHEAP = 2e6  # rows times a trial's rounds: less leaves time for twice the members, and for all of the way
_FLAT = 0.03  # of the loss
_SLACK = 1.05  # what averaging will make up


class Strategy:
    """Trials start from `first`, and `settle` has the next word. The fit then follows `effort`."""

    def __init__(self, task: Task, shape: Shape, params: Params, effort: Effort) -> None:
        objective, self._shape, self._separate = task.objective, shape, params
        self._n_outputs, self._is_softmax = objective.n_outputs, objective.loss == Loss.SOFTMAX
        self.first, self.effort = params, effort
        self.members: list[Change] = []  # further candidates
        # Numbers may differ in scale, and then only a trial shows whether the largest takes all the splits.
        are_numbers = isinstance(task.target.name, list) and effort.searches
        suited = _SHARED if isinstance(objective, Classification) or are_numbers else _SEPARATE
        if self._n_outputs > 1 and (params.multi_strategy or suited) == _SHARED:
            self.first = params.choose(
                multi_strategy=_SHARED,
                max_leaves=min(MOST_LEAVES, _MORE_LEAVES * params.max_leaves),
                reg_lambda=rounded(_LESS_PENALTY * params.reg_lambda),
            )
            more_folds = min(self._n_outputs, 6) / 2 * max(1.0, _FEW_ROWS / shape.n_rows)
            is_short = self._is_softmax and shape.n_rows < _MANY_ROWS
            self.effort = effort._replace(
                trial_rate=min(effort.trial_rate, _MOST_TRIAL_RATE),
                trial_rounds=max(effort.trial_rounds // 2, _FEWEST_ROUNDS) if is_short else effort.trial_rounds,
                trees_per_trial=round(effort.trees_per_trial * more_folds),
                rates=(effort.rates[0], effort.rates[1] * (2 if self._is_softmax else 1)),
            )

    def settle(self, search: Search, n_members: int) -> Members | None:
        """The members, if nothing is left to search for."""
        if not shares_trees(search.params, search.trials.objective):
            return None
        is_smooth = self._is_softmax and search.curve.share_left < _CLEAN and self._smooths(search, n_members)
        if search.is_short and not is_smooth:  # large trees that soon overfit would lose for their size alone
            search.improves({"max_leaves": self._separate.max_leaves})
        is_rotated = is_smooth and n_members > 1 and "members" not in search.params.given
        are_few = self._n_outputs <= (_FEW_OUTPUTS if is_rotated else _MANY_OUTPUTS)
        if self.effort.searches and (are_few or not self._is_softmax) and self._separates(search):
            return None
        if is_smooth:
            self.effort = self.effort._replace(rates=_SMOOTH_RATES, n_rounds=self.effort.n_rounds * 4 // 3)
        if not is_rotated:
            return None
        if search.curve.n_rounds * self._shape.n_rows < _CHEAP:
            return Members(_on_other_axes(search, n_members * (2 if self.effort.searches else 1)), 1.0)
        return Members(_on_other_axes(search, n_members), _rounds_to_flatten(search.curve) / search.curve.n_rounds)

    def _smooths(self, search: Search, n_members: int) -> bool:
        """Try large and nearly random trees, which smooth the borders of classes that hardly overlap.

        They gain much from averaging, so the trial of one member among several need only come near the best so far.
        """
        row = self._shape.hessian
        change = {name: value for name, value in balanced(self._separate, row).items() if name in _SETTINGS}
        change |= {"reg_lambda": rounded(row / 2), "min_child_weight": rounded(row / 100)}
        change |= {"learning_rate": _SMOOTH_RATES[1]}
        if n_members == 1:
            return search.improves(change)
        (curve,), best = search.curves([change]), search.curve.distance
        n_rows = sum(search.trials.held(fold).targets.global_count() for fold in range(len(curve.runs)))
        chance = math.sqrt(best / n_rows)  # the loss comes from a few wrong rows, so it varies as their count does
        if is_near := curve.distance <= _SLACK * best + chance:
            search.params, search.curve = search.params.choose(**change), curve
        return is_near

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
    if "crosses" not in params.given:
        proposer = proposer_of(search, search.curve)
        is_sampled = params.colsample_bynode < 1 and "colsample_bynode" not in params.given
        for at, change in enumerate(changes):
            key = digest(params.seed, at)
            if at % 3 != 1 and (crosses := proposer.sums(key) + proposer.rotation(key)):
                change |= {"colsample_bynode": _ROTATED_SAMPLE} if is_sampled else {}
                change["crosses"] = crosses
    return changes


def _rounds_to_flatten(curve: Curve) -> int:
    """Half of the rounds may go into the last hundredths of the loss."""
    enough, records = curve.loss + _FLAT * curve.distance, curve.history(0, curve.n_rounds)
    near = (each.round for each in records if each.metric == curve.names[-1] and curve.sign * each.value <= enough)
    return next(near, curve.n_rounds)
