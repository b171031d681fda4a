"""Calibrating prediction intervals: conformal prediction, with errors normalised by a model of their size.

The model is trained on all rows, so copies of it that leave out a fold each supply errors on unseen rows. Some
folds train a small model of the errors' size. The others, or the rows of `valid`, give the quantiles of the errors
in units of that size.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plboost.errors import DataError
from plboost.index.cuts import find_cuts
from plboost.metrics import find_metrics
from plboost.model.ensemble import Ensemble
from plboost.model.interval import Interval, centre_column, centres_of, error_units
from plboost.numerics.maths import exact_sum, log
from plboost.numerics.order import Ordered
from plboost.objectives.regression import Gamma
from plboost.objectives.targets import Targets, TargetSchema
from plboost.objectives.weights import typical_weight
from plboost.options.params import Params
from plboost.training.boosting import Booster
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, EncodedData
from plboost.training.encoding import add_target_encodings
from plboost.training.splitting import before_held, too_few
from plboost.training.task import Task

_N_FOLDS, _N_PERIODS = 5, 6
_ENOUGH_ROWS = 25_000  # to hold out; fewer folds are run where they have so many
_QUICK_FOLDS, _QUICK_ROWS = 3, 5000  # the most that a fit without trials runs, from so many rows on
_HIGHEST_RATE = 0.3  # a copy goes the model's distance in fewer steps, and so errs a little more
_LEAST_SIZE = 0.01  # of the mean error, which is added to each, since the loss takes no zeros
_ERROR_MODEL = {"objective": "gamma", "n_estimators": 150, "early_stopping_rounds": 10, "learning_rate": 0.15}
_ERROR_MODEL |= {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 12, "label_penalty": 1.0}
_ERROR_MODEL |= {"min_child_samples": 20}


class _Errors(NamedTuple):
    """Of some rows that the predictions were not trained on."""

    rows: BinnedData
    centres: np.ndarray
    values: np.ndarray


class Calibration:
    """It divides the rows before the fit, so that too few of them are refused before any training."""

    def __init__(self, task: Task, data: BinnedData, params: Params, context: RunContext) -> None:
        self._task, self._context = task, context.for_trial()
        self._splitter = splitter = task.splitter(data, context.n_threads)
        self._is_in_time = splitter.times is not None
        if self._is_in_time:
            divisions = (splitter.periods(np.ones(n_parts)) for n_parts in range(_N_PERIODS, 2, -1))
            self._parts = next(
                (each for each in divisions if splitter.comm.global_any(each.any())), splitter.labels
            )
        else:
            self._parts = splitter.kfold(_N_FOLDS, params.seed)
        found = np.unique(np.concatenate(splitter.comm.allgather(np.unique(self._parts)))).tolist()
        if len(found) < 3:
            raise too_few(data.raw, splitter, "`interval`", "3 parts")
        if self._is_in_time:
            self._held = found[-max(2, len(found) // 2) :]
        else:
            n_rows = splitter.global_count()
            most = _QUICK_FOLDS if "n_estimators" in params.given and n_rows >= _QUICK_ROWS else _N_FOLDS
            self._held = found[: min(max(2, math.ceil(_ENOUGH_ROWS * len(found) / n_rows)), most)]
        n_calibrating = 0 if data.valid else max(1, 2 * len(self._held) // 5)
        self._learns = np.isin(self._parts, self._held[: len(self._held) - n_calibrating])
        self._calibrates = np.isin(self._parts, self._held) & ~self._learns
        targets = data.valid.targets if data.valid else data.targets.take(self._calibrates)
        # Counts have a mass at 0, which is their lower bound too, so their lower tail may hold no misses.
        # In time, the errors of one period share a bias, which the next will not have.
        is_count = task.objective.has_log_link and not isinstance(task.objective, Gamma)
        self._is_symmetric = is_count or self._is_in_time
        self._level = _level(targets, params.interval, 1 if self._is_symmetric else 2, bool(data.valid))

    def interval(self, model: Ensemble, data: BinnedData, params: Params) -> Interval:
        """`data` and `params` are those that the model was trained with."""
        centres = self._out_of_fold(model, data, params)
        if data.valid:
            scores = model.scores_of(data.valid.raw, data.valid.targets)
            held = self._errors(data.valid, centres_of(model.objective, scores))
        else:
            held = self._errors(data.take(self._calibrates), centres[self._calibrates])
        learning = self._errors(data.take(self._learns), centres[self._learns])
        errors = _fit_sizes(model, learning, held, params.seed, self._context)

        raw, targets = held.rows.raw, held.rows.targets
        raw = replace(raw, features=[*raw.features, centre_column(raw.spread(held.centres), model.feature_names)])
        ratios = held.values / errors.objective.mean(errors.scores_of(raw, replace(targets, offsets=None)))[0]
        sides = [abs(ratios)] * 2 if self._is_symmetric else [-ratios, ratios]
        below, above = (_quantile(side, targets, self._level) for side in sides)
        return Interval(errors, (0.0 - below, above + 0.0))

    def _out_of_fold(self, model: Ensemble, data: BinnedData, params: Params) -> np.ndarray:
        """The centres of the held-out rows.

        `init_model` may have been trained on these very rows, which nothing can tell. So copies are also trained
        without it, and those with the larger errors count.
        """
        task = self._task
        tasks = [task, replace(task, init=None)] if task.init and not data.valid else [task]
        found = [self._cross_fit(each, data, params, model.n_rounds - each.rounds_before) for each in tasks]
        is_held = self._learns | self._calibrates
        return max(found, key=lambda own: data.targets.global_mean(abs(self._errors(data, own).values) * is_held))

    def _cross_fit(self, task: Task, data: BinnedData, params: Params, n_rounds: int) -> np.ndarray:
        centres = np.zeros(len(self._parts))
        haste = 3 if "n_estimators" in params.given else 2  # beside a fit without trials, the copies weigh more
        highest = max(each.learning_rate for each in params.of_members())
        n_steps = math.ceil(n_rounds / min(max(_HIGHEST_RATE / highest, 1), haste))
        params = _in_steps(params, n_rounds, n_steps).replace(early_stopping_rounds=None, metric=None)
        for part in self._held:
            held = self._parts == part
            rows = before_held(data.raw, self._splitter, held, params.gap) if self._is_in_time else ~held
            encoded = add_target_encodings(task, data.take(rows), params, self._context)
            copy = Booster(task, encoded, params, self._context).run()
            del encoded  # before the next fold's is made
            scores = copy.scores_of(data.raw.where(data.raw.spread(held)), data.targets.take(held))
            centres[held] = centres_of(task.objective, scores)
        return centres

    def _errors(self, rows: BinnedData, centres: np.ndarray) -> _Errors:
        objective, target = self._task.objective, rows.targets.values[0]
        errors = (log(target) if isinstance(objective, Gamma) else target) - centres
        return _Errors(rows, centres, errors / error_units(objective, centres))


def _in_steps(params: Params, n_rounds: int, n_steps: int) -> Params:
    """So that each member goes the distance of so many rounds in so many steps."""
    members = [
        changes | {"learning_rate": each.learning_rate * n_rounds / n_steps}
        for changes, each in zip(params.members or [{}], params.of_members(), strict=True)
    ]
    return params.replace(n_estimators=n_steps, members=members)


def _level(targets: Targets, coverage: float, n_tails: int, is_valid: bool) -> float:
    """The quantile of a tail, raised as conformal prediction asks. Uneven weights count as fewer rows."""
    n_rows, level = float(targets.global_count()), 1 - (1 - coverage) / n_tails
    if targets.weights is not None:
        weights = targets.weights / targets.global_mean(targets.weights)
        n_rows = exact_sum(weights, targets.comm)  # Kish's effective sample size
    if n_rows < (needed := math.ceil(level / (1 - level) - 1e-6)) - 1e-6:
        rows = "`valid` has" if is_valid else "the part that is held out for it has"
        raise DataError(
            f"`interval={coverage}` needs at least {needed:,} rows to calibrate on, but {rows} "
            f"{math.floor(n_rows + 1e-6):,}{', counting by their weights' * (targets.weights is not None)}\n\n"
            "Pass more rows, or ask for a lower coverage. One of `init_model` is inherited."
        )
    return level * (n_rows + 1) / n_rows


def _quantile(values: np.ndarray, targets: Targets, level: float) -> float:
    ordered = Ordered(values.copy(), targets.integer_weights(), targets.comm)
    total = ordered.global_total()
    return float(ordered.at(np.array([min(total, math.ceil(level * total - 1e-6))]))[0])


def _fit_sizes(model: Ensemble, learning: _Errors, held: _Errors, seed: int, context: RunContext) -> Ensemble:
    """A model of the errors' size, from the columns that the model reads. The held-out rows only stop it."""
    targets, names = learning.rows.targets, model.feature_names
    least, weight = max(_LEAST_SIZE * targets.global_mean(abs(learning.values)), 1e-100), typical_weight(targets)
    params = Params(_ERROR_MODEL | {"reg_lambda": 20 * weight, "min_child_weight": weight, "seed": seed})
    parts = [
        replace(rows, targets=Targets(abs(values)[None] + least, rows.targets.weights, comm=targets.comm))
        for rows, _, values in (learning, held)
    ]
    columns, schema = [centre_column(each.centres, names) for each in (learning, held)], TargetSchema(None)
    objective = Gamma(schema, params)
    task = Task(objective, schema, find_metrics(None, objective), [*names, columns[0].name], None)
    encoded = add_target_encodings(task, BinnedData.of_parts(parts), params, context)

    cuts = find_cuts(columns[0], None, targets.integer_weights(), params.max_bin, targets.comm)
    parts = [
        replace(rows, index=rows.index.extended([cuts], [column], context.n_threads))
        for rows, column in zip(encoded.parts, columns, strict=True)
    ]
    read = {*model.places, columns[0].place}
    unread = {each.feature.key for each in encoded.index.cuts if each.feature.place not in read}
    data = EncodedData(replace(BinnedData.of_parts(parts), excluded=encoded.excluded | unread))
    return replace(Booster(task, data, params, context).run(), history=[])
