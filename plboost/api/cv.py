"""Cross-validation: an ordinary fit for each fold, and what it makes of the rows that it never saw."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Unpack, cast

import numpy as np
import polars as pl

from plboost.api.fit import checked_options
from plboost.api.folds import Folds, Gap, before
from plboost.api.model import Model
from plboost.api.predict import NAME, Output, check_output
from plboost.data.raw import OFFSETS, SPLITS, RawData
from plboost.errors import DataError, OptionError, listing, warn
from plboost.ingest.frames import select_names
from plboost.ingest.inputs import read_inputs
from plboost.ingest.roles import Target, plain_name
from plboost.ingest.sources import as_source
from plboost.objectives.targets import FOR_CLASSES, labels_and_codes
from plboost.options import Options, with_defaults
from plboost.training import fit as training
from plboost.training.dry_run import dry_run
from plboost.training.prepared import Inputs, prepare
from plboost.training.splitting import holds_out
from plboost.training.task import Task, resolve

Keep = str | pl.Expr | Sequence[str | pl.Expr]

_SCORES = pl.Schema({"fold": pl.Int64(), "metric": pl.String(), "value": pl.Float64()})
_REFUSED = {
    "valid": "the folds say which rows are held out",
    "checkpoint": "the folds' fits cannot share one file",
}


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """What `cv` returns. `models[fold]` made that fold's scores and predictions."""

    scores: pl.DataFrame  # fold, metric, value
    models: list[Model]
    predictions: pl.DataFrame  # the columns to keep, fold, prediction

    def __repr__(self) -> str:
        value = pl.col("value")
        summary = self.scores.group_by("metric", maintain_order=True).agg(mean=value.mean(), sd=value.std())
        metrics = "".join(f", {name}={mean:.4g} +/- {sd:.2g}" for name, mean, sd in summary.rows())
        return f"CrossValidation(folds={len(self.models)}{metrics})"


def cv(
    data: Any,
    target: Target,
    *,
    folds: int = 5,
    gap: Gap | None = None,
    keep: Keep | None = None,
    output: Output = "value",
    **options: Unpack[Options],
) -> CrossValidation:
    """Fit once per fold, and score and predict the rows that were held out of each fit.

    Folds are stratified, and keep the groups of `split_by` whole. With `split_time` each is a period, and trains
    on the rows that are more than `gap` before it. `keep` names columns to put beside the predictions, which are
    null for a row that is never held out. The other options are those of `fit`.

    >>> import plboost, polars as pl
    >>> frame = pl.DataFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
    >>> result = plboost.cv(frame, "animal", folds=2, keep="legs", n_estimators=5, metric="error")
    >>> result.scores.rows()
    [(0, 'error', 0.0), (1, 'error', 0.0)]
    >>> result.predictions.drop("fold").head(2).rows()
    [(2, 'hen'), (4, 'cow')]
    """
    given = checked_options(options)
    _check_arguments(folds, gap, output, given)
    source, idle = as_source(data), () if holds_out(given) else SPLITS  # which are then for the folds alone
    each_fit = cast(Options, _without(given, idle))
    kept = _names_to_keep(keep, source.schema)
    offsets = [name for role in OFFSETS if (name := plain_name(given.get(role)))]
    inputs, series = read_inputs(source, target, given, partial(_dry_run, each_fit, gap, output), [*kept, *offsets])
    everything, columns = inputs.train, pl.DataFrame({name: series[name] for name in kept})
    inputs.train = replace(everything, roles=_without(everything.roles, idle))

    task, counted = _survey(inputs, each_fit)
    check_output(output, task.objective.name, task.target.classes)
    if given.get("objective", "auto") == "auto" and everything.target.kind != "category":
        # A fold's numbers alone could suggest another. Of labels, each fold has all.
        each_fit["objective"] = task.objective.name
    raw = everything if counted is None else everything.where(counted)
    division = Folds(raw, bool(task.target.classes), int(folds), gap, with_defaults(given)["seed"], columns)
    for number, fold in enumerate(division):
        _check_fold(task, raw.where(fold.train), raw.where(fold.held), number)

    models, scores, predictions, findings = [], [], [], list[str]()
    each_fit = cast(Options, each_fit | {"warn": findings.append})
    sources = pl.DataFrame(series)
    for number, fold in enumerate(division):
        rows = fold.train if counted is None else fold.train | ~counted  # `class_weight` may name their classes
        ensemble = training.fit(prepare(replace(inputs, train=inputs.train.where(rows)), each_fit), each_fit)
        values = ensemble.evaluate(raw.where(fold.held), given.get("metric"))
        scores += [(number, *pair) for pair in values.items()]
        models.append(Model(ensemble))
        predictions.append(models[-1].predict(sources.filter(fold.held), output))
    for finding in findings[:1]:
        warn(finding)
    table = pl.DataFrame(scores, _SCORES, orient="row")
    return CrossValidation(table, models, pl.DataFrame(columns.to_dict() | _in_row_order(division, predictions)))


def _check_arguments(folds: Any, gap: Any, output: Output, given: Options) -> None:
    if not isinstance(folds, Integral) or int(folds) < 2:
        raise OptionError(f"`folds` must be an integer of 2 or more, not {folds!r}")
    for name, reason in _REFUSED.items():
        if name in given:
            raise OptionError(f"`{name}` is not for `cv`: {reason}\n\nLeave it out.")
    if "early_stopping_rounds" in given and "n_estimators" in given:
        raise OptionError(
            "`early_stopping_rounds` cannot stop on the rows that a fold is scored on\n\n"
            "Leave out `n_estimators`, and each fit holds out some rows of its own."
        )
    if output == "leaf":
        raise OptionError("`output='leaf'` is not for `cv`: each fold has other trees\n\nUse one of `.models`.")
    if gap is not None and "split_time" not in given:
        raise OptionError("`gap` is for folds in time\n\nLeave it out, or name a column as `split_time`.")


def _names_to_keep(keep: Keep | None, schema: pl.Schema) -> list[str]:
    names = [] if keep is None else select_names(list(keep) if isinstance(keep, tuple) else keep, schema, "keep")
    if taken := [name for name in ("fold", NAME) if name in names]:
        raise OptionError(f"`keep` names {listing(taken)}, which `cv` adds itself\n\nRename that column first.")
    return names


def _without(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _dry_run(given: Options, gap: Gap | None, output: Output, empty: Inputs) -> None:
    names = [task.objective.name for task in dry_run(empty, given)]
    check_output(output, names[0], [] if set(names) & set(FOR_CLASSES) else None)
    if "split_time" in empty.train.roles:
        before(0, gap, empty.train.roles["split_time"])  # for its errors


def _survey(inputs: Inputs, given: Options) -> tuple[Task, np.ndarray | None]:
    """The task of all rows, checked before the first fit, and a mask of those whose weight is not 0."""
    data = prepare(inputs, given)
    task, _ = resolve(data, given)
    _check_targets(task, data.train)
    return task, data.train.rows


def _check_targets(task: Task, rows: RawData) -> None:
    task.objective.check(task.target.encode(rows), [column.name for column in rows.targets])


def _check_fold(task: Task, train: RawData, held: RawData, fold: int) -> None:
    if not len(train):
        raise DataError(f"`gap` leaves fold {fold} no rows to train on\n\nShorten it, or use fewer `folds`.")
    classes = None if task.init else task.target.classes
    found = set(labels_and_codes(train)[0].values()) if classes else set()
    if absent := [label for label in classes or () if label not in found]:
        raise DataError(
            f"fold {fold} has no rows of class {listing(absent)} of target {train.target.name!r} to train on\n\n"
            "Merge or drop rare classes. Each needs rows in two folds, or with `split_time` in the first period."
        )
    for rows, purpose in ((train, "trains on"), (held, "holds out")):
        try:
            _check_targets(task, rows)
        except DataError as error:
            raise DataError(f"in the rows that fold {fold} {purpose}: {error}") from error


def _in_row_order(division: Folds, predictions: list[pl.Series]) -> dict[str, pl.Series]:
    held = [np.flatnonzero(fold.held) for fold in division]
    rows, n_rows = np.concatenate(held), len(next(iter(division)).held)
    places = np.full(n_rows, -1)
    places[rows] = np.arange(len(rows))
    order = pl.Series(places).replace(-1, None)
    numbers = pl.Series(np.repeat(np.arange(len(held)), list(map(len, held))))
    return {"fold": numbers.gather(order), NAME: pl.concat(predictions).gather(order)}
