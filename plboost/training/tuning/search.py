"""`Search`: the best parameters so far, and the trials that might replace them."""

import math
from collections.abc import Sequence
from typing import Any

from plboost.objectives.elementwise import Loss
from plboost.objectives.ranking import Rank
from plboost.options.params import Params
from plboost.training.data import BinnedData, Keys
from plboost.training.task import Task
from plboost.training.tuning import time_features
from plboost.training.tuning.effort import Effort
from plboost.training.tuning.shape import FEWEST_LEAVES, MOST_LEAVES
from plboost.training.tuning.trials import TRIAL_FOLDS, Candidate, Curve, Trials

Change = dict[str, Any]  # to the options

_GROWTH, _LEAP = 2.5, 4  # of the leaves: from one trial to the next, and where only one is tried
_WORTH_GROWING = 0.003  # of the loss: larger trees cost time and space
_TREES_IN_TIME = 7  # times as many: periods differ far more than random folds do
_SHORT, _LONG = 30, 80  # in rounds of a trial
_CLEAN, _WEAK = 0.25, 0.95  # of the first round's loss
_TELLING_ROWS = 20_000  # fewer could not tell that little can be learned


class Search:
    """Each trial uses the same folds."""

    def __init__(self, task: Task, trials: Trials, params: Params, sample: BinnedData, effort: Effort) -> None:
        n_rows, self.excluded = sample.targets.global_count(), time_features.first_excluded(sample)
        self.stride = 2 if isinstance(task.objective, Rank) else 1  # its Hessian is doubled, like the next one's
        rate = effort.trial_rate * (2 if task.objective.loss == Loss.SOFTMAX else self.stride)
        self.params, self.trials, self._effort = params.choose(learning_rate=rate), trials, effort
        self._lead = Change()
        self._slowness = slowness = max(1.0, rate / self.params.learning_rate) * params.n_members
        patience = params.early_stopping_rounds or math.ceil(effort.patience * min(slowness, 5))
        self._limits = math.ceil(effort.trial_rounds * min(slowness, 16)), patience

        most_trees = effort.trees_per_trial * (_TREES_IN_TIME if "split_time" in sample.raw.roles else 1)
        most_folds = max(1, min(len(trials), round(TRIAL_FOLDS * effort.held_out_rows / n_rows)))
        first = self._candidate({})
        ahead = [(first, fold) for fold in range(1, most_folds)]
        if task.objective.n_outputs == 1 and "split_time" not in sample.raw.roles:
            # A long trial is followed by one of larger trees, and a short one leaves little time to waste.
            ahead = [(self._candidate(size), 0) for size in self._larger()[:1]] + ahead
        (self.curve,) = trials.run([first], range(1), ahead)
        n_trees = (self.curve.n_rounds / slowness + effort.patience) * task.objective.n_outputs
        self._folds = range(max(1, min(most_folds, round(most_trees / n_trees))))
        (self.curve,) = self.curves([{}], self._larger()[:1] if self._is_long else [])
        self._is_weak = self.curve.share_left > _WEAK and n_rows > _TELLING_ROWS
        self.is_clean = bool(task.target.classes) and self._is_long and self.curve.share_left < _CLEAN

    def curves(self, changes: Sequence[Change], ahead: Sequence[Change] = (), share: float = 1) -> list[Curve]:
        """On a `share` of the folds. `ahead` are likely to be asked for next, and fill idle threads."""
        later = [(self._candidate(change), fold) for change in ahead for fold in self._folds]
        folds = self._folds[: math.ceil(share * len(self._folds))]
        return self.trials.run([self._candidate(change) for change in changes], folds, later)

    def improves(self, change: Change, ahead: Sequence[Change] = (), margin: float = 0) -> bool:
        """Keep a change if it lowers the loss by that share. NDCG moves in jumps, so its folds must all agree."""
        (curve,) = self.curves([change], ahead)
        is_agreed = not isinstance(self.trials.objective, Rank) or curve.is_below_on_each_fold(self.curve)
        if is_better := is_agreed and curve.loss < self.curve.loss - margin * self.curve.distance:
            self.params, self.curve = self.params.choose(**change), curve
        return is_better

    def follow(self, change: Change) -> None:
        """From now on, trials are of the member that has this change."""
        self._lead = change
        (self.curve,) = self.curves([{}])

    def sizes(self) -> list[Change]:
        """Trees that soon overfit or explain little may be too large, and those that go on for long too small."""
        if self._effort.searches and (self._is_weak or self.is_short):
            return self._smaller()
        return self._larger() if self._is_long else []

    def try_sizes(self) -> None:
        sizes = self.sizes()
        for at, size in enumerate(sizes):
            grows = size["max_leaves"] > self.params.max_leaves
            if (grows and not self._is_long) or not self.improves(
                size, sizes[at + 1 :][:1], grows * _WORTH_GROWING
            ):
                break

    def try_switching(self, keys: Keys) -> None:
        """A few periods are thin evidence, so it takes a clear gain to exclude features, or to let them back."""
        (curve,) = self.trials.run([self._candidate({})._replace(excluded=self.excluded ^ keys)], self._folds)
        if curve.is_clearly_below(self.curve):
            self.excluded, self.curve = self.excluded ^ keys, curve

    def _smaller(self) -> list[Change]:
        found = [self.params.max_leaves]
        while found[-1] > FEWEST_LEAVES:
            found.append(max(round(found[-1] / _GROWTH), FEWEST_LEAVES))
        return [{"max_leaves": leaves} for leaves in found[1:]]

    def _larger(self) -> list[Change]:
        found = [self.params.max_leaves]
        while self._effort.searches and 0 < found[-1] < MOST_LEAVES / math.sqrt(_GROWTH):
            found.append(min(round(found[-1] * _GROWTH), MOST_LEAVES))
        if found[0] and not self._effort.searches:
            found.append(min(_LEAP * found[0], MOST_LEAVES))
        return [{"max_leaves": leaves} for leaves in found[1:]]

    def _candidate(self, change: Change) -> Candidate:
        params = self.params.choose(**self._lead | change).replace(
            n_estimators=self._limits[0], early_stopping_rounds=None
        )
        return Candidate(params, self.excluded, self._limits[1])

    @property
    def is_short(self) -> bool:
        return self.curve.n_rounds < _SHORT * self._slowness

    @property
    def _is_long(self) -> bool:
        return self.curve.n_rounds > _LONG * self._slowness
