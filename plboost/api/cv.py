"""Cross-validation: an ordinary fit for each fold, and what it makes of the rows that it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import polars as pl

from plboost.api.fit import checked_options, init_of
from plboost.api.folds import Folds, Gap, before
from plboost.api.model import Model
from plboost.api.predict import Output, check_output
from plboost.data.raw import OFFSETS, SPLITS, RawData
from plboost.errors import DataError, OptionError, listing, warn
from plboost.ingest.frames import select_names
from plboost.ingest.inputs import read_inputs
from plboost.ingest.matching import NAME
from plboost.ingest.roles import Target, plain_name
from plboost.ingest.sources import as_source
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import FOR_CLASSES, labels_and_codes
from plboost.options import Options
from plboost.options.params import Params
from plboost.training import fit as training
from plboost.training.context import RunContext
from plboost.training.dry_run import dry_run
from plboost.training.prepare import prepare
from plboost.training.task import Task, resolve

Keep = str | pl.Expr | Sequence[str | pl.Expr]

_SCORES = pl.Schema({"fold": pl.Int64(), "metric": pl.String(), "value": pl.Float64()})
_REFUSED = {
    "valid": "the folds say which rows are held out",
    "checkpoint": "the folds' fits cannot share one file",
}


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """What `cv` returns.

    Attributes
    ----------
    scores
        Each `fold`, `metric` and `value`.
    models
        The model of each fold, which made its scores and predictions.
    predictions
        The columns to keep, `fold` and `prediction`. The last two are null for a row that is never held out.
    """

    scores: pl.DataFrame
    models: list[Model]
    predictions: pl.DataFrame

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
    """Cross-validate: fit once per fold, and score and predict the rows that were held out of each fit.

    Folds are stratified, and keep the groups of `split_by` whole. With `split_time` each is a period, and
    trains on the earlier rows.

    Parameters
    ----------
    data
        A DataFrame, a LazyFrame, a pyarrow Dataset or anything with `__arrow_c_stream__`.
    target
        A column's name, an expression, or a list of names for several targets. It may hold no null or NaN.
    folds
        The number of folds.
    gap
        With `split_time`, how long before a fold its training rows end: a number, a timedelta or a Polars
        duration such as `"7d"`.
    keep
        Columns to put beside the predictions: names or a selector.
    output
        The kind of prediction, as in `Model.predict`.
    **options
        The options of `plboost.fit`, except `valid` and `checkpoint`.

    Returns
    -------
    CrossValidation
        Its `scores`, its out-of-fold `predictions`, and the `models` of the folds.

    Examples
    --------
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
    source, idle = as_source(data), () if Params(given).holds_out else SPLITS  # which are then for the folds alone
    params, init, findings = Params(given), init_of(given), list[str]()
    context, kept = replace(RunContext.of(given), warn=findings.append), _names_to_keep(keep, source.schema)
    offsets = [name for role in OFFSETS if (name := plain_name(given.get(role)))]

    def for_fit(raw: RawData) -> RawData:
        return replace(raw, roles={role: column for role, column in raw.roles.items() if role not in idle})

    def check(empty: RawData) -> None:
        names = [task.objective.name for task in dry_run(for_fit(empty), params, context, init)]
        check_output(output, names[0], [] if set(names) & set(FOR_CLASSES) else None)
        if "split_time" in empty.roles:
            before(0, gap, empty.roles["split_time"])  # for its errors

    everything, series = read_inputs(source, target, given, init, context.storage, check, [*kept, *offsets])
    columns = pl.DataFrame({name: series[name] for name in kept})
    task, counted = _survey(for_fit(everything), params, context, init)
    check_output(output, task.objective.name, task.target.classes)
    params = params.choose(objective=task.objective.name)  # a fold's rows alone could suggest another
    raw = everything if counted is None else everything.where(counted)
    division = Folds(raw, bool(task.target.classes), int(folds), gap, params.seed, columns)
    for number, fold in enumerate(division):
        _check_fold(task, raw.where(fold.train), raw.where(fold.held), number)

    models, scores, predictions, sources = [], [], [], pl.DataFrame(series)
    for number, fold in enumerate(division):
        rows = fold.train if counted is None else fold.train | ~counted  # `class_weight` may name their classes
        ensemble = training.fit(for_fit(everything.where(rows)), params, context, init)
        values = ensemble.evaluate(raw.where(fold.held), params.metric)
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


def _survey(
    raw: RawData, params: Params, context: RunContext, init: Ensemble | None
) -> tuple[Task, np.ndarray | None]:
    """The task of all rows, checked before the first fit, and a mask of those whose weight is not 0."""
    raw = prepare(raw, params, context, init)
    task, _ = resolve(raw, params, init)
    task.targets_of(raw)
    return task, raw.rows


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
            task.targets_of(rows)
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
