"""Trying options on some of a fit's own rows, held out in turn."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from itertools import islice, product
from threading import Lock
from typing import NamedTuple

import numpy as np

from plboost.model.editing import compacted
from plboost.model.ensemble import Record
from plboost.model.forest import Forest
from plboost.numerics.hashing import digest
from plboost.objectives.targets import Targets
from plboost.objectives.weights import truncated_weights
from plboost.options.params import Params
from plboost.runtime.cached import cached_property
from plboost.runtime.lookahead import Lookahead, Share
from plboost.training.boosting import Booster
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData, Keys
from plboost.training.encoding import add_target_encodings
from plboost.training.monitor import Round, mean_scores
from plboost.training.splitting import before_held
from plboost.training.splitting.frequency_weights import split_counts
from plboost.training.splitting.splitter import Splitter
from plboost.training.task import Task

TRIAL_FOLDS = 5
_ORIGINS = (0.8, 0.7, 0.6)  # in time: the shares of the rows that come before a held-out fifth
_CLEAR, _CLEAR_OF_GAIN = 0.03, 0.2  # see `Curve.is_clearly_below`
_FEW_ROWS = 100_000
_TOLERANCE = 1e-4  # of all that the loss has fallen: less is no progress


class Candidate(NamedTuple):
    params: Params
    excluded: Keys  # they take the place of the data's
    patience: int


Job = tuple[Candidate, int]  # with a fold


class Run(NamedTuple):
    """Of a candidate on one fold."""

    values: list[list[float]]  # of the held-out metrics, by round
    scores: np.ndarray  # of the held-out rows, at the best round
    trees: Forest | None  # kept only for the first fold

    @property
    def bytes_per_round(self) -> float:
        assert self.trees is not None
        return (self.trees.nodes.nbytes + self.trees.vectors.nbytes + self.trees.set_bins.nbytes) / len(self.values)

    def forest(self) -> Forest:
        assert self.trees is not None
        return compacted(self.trees)


@dataclass(frozen=True)
class Curve:
    """The held-out metrics of each round, on some folds. The last metric decides."""

    names: list[str]
    sign: int  # that makes it a loss
    runs: list[Run]  # by fold

    @cached_property
    def _best(self) -> list[tuple[float, int]]:
        return [_least([self.sign * values[-1] for values in run.values]) for run in self.runs]

    @property
    def loss(self) -> float:
        return math.fsum(loss for loss, _ in self._best) / len(self.runs)

    @property
    def n_rounds(self) -> int:
        return round(sum(number for _, number in self._best) / len(self.runs))

    @property
    def distance(self) -> float:
        """The loss. For a metric that rises, its distance from 1."""
        return abs(self.loss - min(self.sign, 0))

    @property
    def share_left(self) -> float:
        """Of the first round's distance."""
        floor = min(self.sign, 0)
        return (self.loss - floor) / max(self.sign * self.runs[0].values[0][-1] - floor, 1e-300)

    def is_clearly_below(self, other: "Curve") -> bool:
        """By a share of the loss, or where little can be learned, of what boosting has taken off it."""
        first = math.fsum(self.sign * run.values[0][-1] for run in self.runs) / len(self.runs)
        margin = min(_CLEAR * other.distance, _CLEAR_OF_GAIN * abs(first - self.loss))
        return self.loss < other.loss - margin

    def is_below_on_each_fold(self, other: "Curve") -> bool:
        return all(own < others for (own, _), (others, _) in zip(self._best, other._best, strict=True))

    def history(self, rounds_before: int, n_rounds: int) -> list[Record]:
        """The folds' mean, in the rounds of a fit that takes `n_rounds` steps to get as far as the best one."""
        runs = [run.values for run in self.runs]  # one that has stopped keeps its last values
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
        self.objective, self.n_threads, self._params = task.objective, context.n_threads, params
        self._encoded: dict[int, EncodedData] = {}
        self._folds = [fold for fold in _folds(task, data, params, context.n_threads) if self._can_judge(*fold)]
        self._locks, self._lookahead = [Lock() for _ in self._folds], Lookahead[Job, Run](context.n_at_once(params))

    def __len__(self) -> int:
        return len(self._folds)

    def held(self, fold: int) -> BinnedData:
        return self._encoded[fold].parts[1]

    def run(self, candidates: Sequence[Candidate], folds: range, ahead: Sequence[Job] = ()) -> list[Curve]:
        """No job is run twice. Those `ahead` only fill idle threads, so the threads change no result."""
        guesses = ahead if self._data.targets.global_count() <= _FEW_ROWS else ()  # or else kernels can use those
        jobs, names = list(product(candidates, folds)), [metric.name for metric in self._metrics]
        runs = iter(self._lookahead.map(self._run, jobs, guesses))
        return [Curve(names, self._sign, list(islice(runs, len(folds)))) for _ in candidates]

    def close(self) -> None:
        """Trials that are under way end at their next round."""
        self._lookahead.close()

    def loss_of_mean(self, curves: Sequence[Curve]) -> float:
        """Of the mean of their raw scores."""
        losses = [
            self._metrics[-1].compute(
                self.objective, self.held(fold).targets, mean_scores([run.scores for run in runs])
            )
            for fold, runs in enumerate(zip(*(curve.runs for curve in curves), strict=True))
        ]
        return self._sign * math.fsum(losses) / len(losses) if all(map(math.isfinite, losses)) else math.inf

    def _encode(self, fold: int, context: RunContext) -> EncodedData:
        with self._locks[fold]:
            if fold not in self._encoded:
                parts = [
                    replace(self._data, targets=side.all_targets).take(side.rows) for side in self._folds[fold]
                ]
                self._encoded[fold] = add_target_encodings(
                    self._task, BinnedData.of_parts(parts), self._params, context
                )
        return self._encoded[fold]

    def _run(self, job: Job, share: Share) -> Run:
        (params, excluded, patience), fold = job
        context = replace(self._context, n_threads=self.n_threads // share.n_at_once)
        if share.n_at_once > 1:
            context = replace(context, progress=False, n_at_work=share.n_at_once)
        data = self._encode(fold, context)
        if share.is_dropped.is_set():  # setting it up would keep the GIL from work that is wanted
            raise CancelledError
        values: list[list[float]] = []
        running: list[Booster] = []
        least: list[float] = []  # the best loss up to each round
        best = np.empty((self.objective.n_outputs, len(self.held(fold).targets)))

        def has_stalled(round: Round) -> bool:
            values.append(list(round.metrics.values()))
            least.append(min([*least[-1:], self._sign * values[-1][-1]]))
            if len(least) == 1 or least[-1] < least[-2]:
                best[:] = running[0].scores.scores("valid")
            span = max(patience, len(least) // 5)  # a long descent has long pauses
            is_flat = len(least) > span and not least[-1 - span] - least[-1] > _TOLERANCE * (least[0] - least[-1])
            return is_flat or share.is_dropped.is_set()

        data = EncodedData(replace(data, excluded=data.excluded - self._data.excluded | excluded))
        running.append(Booster(self._task, data, params, context.for_trial(has_stalled)))
        running[0].boost()
        booster = running.pop()  # or it and its callback would keep each other alive
        return Run(values, best, booster.members[0].forest() if fold == 0 else None)

    def _can_judge(self, train: "_Side", held: "_Side") -> bool:
        """Each side needs rows, events and two classes, and a metric such as `auc` needs every class."""
        for targets, rows in (train, held):
            if not targets.comm.global_any((rows if targets.events is None else targets.events[rows]).any()):
                return False
            if (classes := self._task.target.classes) and not self._task.target.is_multilabel:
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
