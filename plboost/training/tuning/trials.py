"""Trying options on some of a fit's own rows, held out in turn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plboost.model.ensemble import Record
from plboost.numerics.hashing import digest
from plboost.objectives.targets import Targets
from plboost.objectives.weights import truncated_weights
from plboost.options.params import Params
from plboost.runtime.cached import cached_property
from plboost.training.boosting import Booster
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData, Keys
from plboost.training.encoding import add_target_encodings
from plboost.training.monitor import Round
from plboost.training.splitting import before_held
from plboost.training.splitting.frequency_weights import split_counts
from plboost.training.splitting.splitter import Splitter
from plboost.training.task import Task

TRIAL_FOLDS = 5
_ORIGINS = (0.8, 0.7, 0.6)  # in time: the shares of the rows that come before a held-out fifth
_CLEAR, _CLEAR_OF_GAIN = 0.03, 0.2  # see `Curve.is_clearly_below`
_TOLERANCE = 1e-4  # of all that the loss has fallen: less is no progress


@dataclass(frozen=True)
class Curve:
    """The held-out metrics of each round, on some folds. The last metric decides."""

    names: list[str]
    sign: int  # that makes it a loss
    runs: list[list[list[float]]]  # by fold, round and metric

    def __add__(self, other: "Curve") -> "Curve":
        return replace(self, runs=self.runs + other.runs)

    @cached_property
    def _best(self) -> list[tuple[float, int]]:
        return [_least([self.sign * values[-1] for values in run]) for run in self.runs]

    @property
    def loss(self) -> float:
        return math.fsum(loss for loss, _ in self._best) / len(self.runs)

    @property
    def n_rounds(self) -> int:
        return round(sum(number for _, number in self._best) / len(self.runs))

    @property
    def share_left(self) -> float:
        """Of the first round's loss. For a metric that rises, of its distance from 1."""
        floor = min(self.sign, 0)
        return (self.loss - floor) / max(self.sign * self.runs[0][0][-1] - floor, 1e-300)

    def is_clearly_below(self, other: "Curve") -> bool:
        """By a share of the loss, or where little can be learned, of what boosting has taken off it."""
        first = math.fsum(self.sign * run[0][-1] for run in self.runs) / len(self.runs)
        margin = min(_CLEAR * abs(other.loss - min(self.sign, 0)), _CLEAR_OF_GAIN * abs(first - self.loss))
        return self.loss < other.loss - margin

    def history(self, rounds_before: int, n_rounds: int) -> list[Record]:
        """The folds' mean, in the rounds of a fit that takes `n_rounds` steps to get as far as the best one."""
        runs = self.runs  # one that has stopped keeps its last values
        return [
            Record(
                rounds_before + (at + 1) * n_rounds // self.n_rounds,
                "holdout",
                name,
                math.fsum(run[min(at, len(run) - 1)][metric] for run in runs) / len(runs),
            )
            for at in range(max(map(len, runs)))
            for metric, name in enumerate(self.names)
        ]


def _least(losses: list[float]) -> tuple[float, int]:
    """The least loss and its round. A mean over the neighbouring rounds keeps a lucky one from winning."""
    spans = (losses[at - min(at // 5, 5) : at + min(at // 5, 5) + 1] for at in range(len(losses)))
    means = [math.fsum(span) / len(span) if all(map(math.isfinite, span)) else math.inf for span in spans]
    return min(means), means.index(min(means)) + 1


class Trials:
    """Under `split_time` the folds are rolling origins, the latest first. Too few rows give none."""

    def __init__(self, task: Task, data: BinnedData, params: Params, context: RunContext) -> None:
        self._task, self._data, self._context = task.for_stopping(params, data.targets), data, context
        self._metrics = self._task.metrics
        self._sign = -1 if self._metrics[-1].higher_is_better else 1
        self._encoded: dict[int, EncodedData] = {}
        self._folds = [fold for fold in _folds(task, data, params, context.n_threads) if self._can_judge(*fold)]

    def __len__(self) -> int:
        return len(self._folds)

    def run(self, params: Params, folds: range, most_rounds: int, patience: int, excluded: Keys) -> Curve:
        """`excluded` take the place of the data's."""
        params = params.replace(n_estimators=most_rounds, early_stopping_rounds=None)
        runs = [self._run(params, fold, patience, excluded) for fold in folds]
        return Curve([metric.name for metric in self._metrics], self._sign, runs)

    def _run(self, params: Params, fold: int, patience: int, excluded: Keys) -> list[list[float]]:
        if fold not in self._encoded:
            parts = [replace(self._data, targets=side.all_targets).take(side.rows) for side in self._folds[fold]]
            self._encoded[fold] = add_target_encodings(
                self._task, BinnedData.of_parts(parts), params, self._context
            )
        values: list[list[float]] = []
        least: list[float] = []  # the best loss up to each round

        def has_stalled(round: Round) -> bool:
            values.append(list(round.metrics.values()))
            least.append(min([*least[-1:], self._sign * values[-1][-1]]))
            span = max(patience, len(least) // 5)  # a long descent has long pauses
            return len(least) > span and not least[-1 - span] - least[-1] > _TOLERANCE * (least[0] - least[-1])

        data = self._encoded[fold]
        data = EncodedData(replace(data, excluded=data.excluded - self._data.excluded | excluded))
        Booster(self._task, data, params, self._context.for_trial(has_stalled)).run()
        return values

    def _can_judge(self, train: "_Side", held: "_Side") -> bool:
        """Each side needs rows, events and two classes, and a metric such as `auc` needs every class."""
        for targets, rows in (train, held):
            if not targets.comm.global_any((rows if targets.events is None else targets.events[rows]).any()):
                return False
            if classes := self._task.target.classes:
                sizes = np.bincount(targets.values[0][rows].astype(np.intp), minlength=len(classes))
                if np.count_nonzero(targets.comm.allreduce(sizes)) < 2:
                    return False
        if (metric := self._metrics[-1]).row_loss is not None:
            return True
        objective, targets = self._task.objective, held.all_targets.take(held.rows)
        return not math.isnan(metric.compute(objective, targets, np.zeros((objective.n_outputs, len(targets)))))


class _Side(NamedTuple):
    """Of a fold. Its rows are copied only when the fold is first used."""

    all_targets: Targets
    rows: np.ndarray


def _folds(task: Task, rows: BinnedData, params: Params, n_threads: int) -> Iterator[tuple[_Side, ...]]:
    targets, seed = rows.targets, params.seed
    if rows.has_frequency_weights:
        for fold in range(TRIAL_FOLDS):
            sides = split_counts(rows, 1 / TRIAL_FOLDS, digest("copies", seed, fold), n_threads)
            yield tuple(_Side(replace(targets, weights=weights), weights > 0) for weights in sides)
        return
    splitter = task.splitter(rows, n_threads)
    if splitter.times is not None:
        masks = list(_rolling_origins(rows, splitter, params))
    else:
        folds = splitter.kfold(TRIAL_FOLDS, seed)
        masks = [(folds != fold, folds == fold) for fold in range(TRIAL_FOLDS)]
    scored = replace(targets, weights=truncated_weights(targets))  # or one heavy row would decide everything
    for train, held in masks:
        yield _Side(targets, train), _Side(scored, held)


def _rolling_origins(
    rows: BinnedData, splitter: Splitter, params: Params
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows to train on, and those held out. `gap` may leave an earlier origin nothing, but not the latest."""
    for origin in _ORIGINS:
        is_latest = origin == _ORIGINS[0]
        shares = [origin, 1 / TRIAL_FOLDS, _ORIGINS[0] - origin][: 3 - is_latest]
        if splitter.comm.global_any((held := splitter.periods(np.array(shares)) == 1).any()):
            yield before_held(rows.raw, splitter, held, params.gap, may_be_empty=not is_latest), held
