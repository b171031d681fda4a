"""Cross-validation: an ordinary fit for each fold, and what it makes of the rows that it never saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import polars as pl

from plboost.api.fit import checked_options, init_of
from plboost.api.folds import AssignedFolds, Folds
from plboost.api.model import Model
from plboost.api.predict import Output, check_output
from plboost.data.raw import OFFSETS, SPLITS, RawData
from plboost.errors import DataError, OptionError, listing, warn
from plboost.explain.dependence import as_codes
from plboost.explain.stages import staged_scores
from plboost.ingest.frames import column, require_columns, select_names
from plboost.ingest.inputs import read_inputs
from plboost.ingest.matching import NAME, model_columns
from plboost.ingest.roles import Target, plain_name
from plboost.ingest.sources import as_source
from plboost.metrics import find_metrics
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import FOR_CLASSES, labels_and_codes, read_targets
from plboost.options import Options
from plboost.options.params import Params
from plboost.training import fit as training
from plboost.training.context import RunContext
from plboost.training.dry_run import dry_run
from plboost.training.prepare import prepare
from plboost.training.splitting.durations import before_gap
from plboost.training.task import Task, resolve

Keep = str | pl.Expr | Sequence[str | pl.Expr]

_HISTORY = pl.Schema({"fold": pl.Int64(), "round": pl.Int64(), "metric": pl.String(), "value": pl.Float64()})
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
        The model of each fold, in the order of `scores`.
    predictions
        The columns to keep, `fold` and `prediction`. The last two are null for a row that is never held out.
    history
        Each `fold`, `round` (from 1), `metric` and `value`: the fold's score if its model ended at that round.
    """

    scores: pl.DataFrame
    models: list[Model]
    predictions: pl.DataFrame
    history: pl.DataFrame

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"history": _HISTORY.to_frame()} | state)  # the first release's pickles have none

    def __repr__(self) -> str:
        value = pl.col("value")
        summary = self.scores.group_by("metric", maintain_order=True).agg(mean=value.mean(), sd=value.std())
        metrics = "".join(f", {name}={mean:.4g} +/- {sd:.2g}" for name, mean, sd in summary.rows())
        return f"CrossValidation(folds={len(self.models)}{metrics})"


def cv(
    data: Any,
    target: Target,
    *,
    folds: int | str = 5,
    keep: Keep | None = None,
    output: Output = "value",
    **options: Unpack[Options],
) -> CrossValidation:
    """Cross-validate: fit once per fold, and score and predict the rows that were held out of each fit.

    Folds are stratified, and keep the groups of `split_by` whole. With `split_time` each is a period, and
    trains on the rows that are more than `gap` before it.

    Parameters
    ----------
    data
        A DataFrame, a LazyFrame, a pyarrow Dataset or anything with `__arrow_c_stream__`.
    target
        A column's name, an expression, or a list of names for several targets. It may hold no null or NaN.
    folds
        The number of folds, or the name of a column that gives each row's fold and is not a feature.
    keep
        Columns to put beside the predictions: names or a selector.
    output
        The kind of prediction, as in `Model.predict`.
    **options
        The options of `plboost.fit`, except `valid` and `checkpoint`.

    Returns
    -------
    CrossValidation
        The folds' `scores`, out-of-fold `predictions`, `models`, and `history` of held-out scores by round.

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
    source, init, findings = as_source(data), init_of(given), list[str]()
    _check_arguments(folds, output, given, source.schema)
    assigned = [folds] if isinstance(folds, str) else []
    given = _without_feature(folds, given, source.schema, init) if isinstance(folds, str) else given
    params = Params(given)
    gap, params = params.gap, params if params.interval else params.replace(gap=None)  # then for the folds alone
    idle = () if params.holds_out or assigned else SPLITS  # which are then for the folds alone
    context, kept = replace(RunContext.of(given), warn=findings.append), _names_to_keep(keep, source.schema)
    offsets = [name for role in OFFSETS if (name := plain_name(given.get(role)))]

    def for_fit(raw: RawData) -> RawData:
        return replace(raw, roles={role: column for role, column in raw.roles.items() if role not in idle})

    def check(empty: RawData) -> None:
        names = [task.objective.name for task in dry_run(for_fit(empty), params, context, init)]
        check_output(output, names[0], [] if set(names) & set(FOR_CLASSES) else None, "interval" in given)
        if "split_time" in empty.roles:
            before_gap(0, gap, empty.roles["split_time"])  # for its errors

    also = [*kept, *offsets, *assigned]
    everything, series = read_inputs(source, target, given, init, context.storage, check, also)
    columns = pl.DataFrame({name: series[name] for name in kept})
    task, counted = _survey(for_fit(everything), params, context, init)
    check_output(output, task.objective.name, task.target.classes, "interval" in given)
    params = params.choose(objective=task.objective.name)  # a fold's rows alone could suggest another
    raw = everything if counted is None else everything.where(counted)
    division: Folds | AssignedFolds
    if isinstance(folds, str):
        division = AssignedFolds(raw, series[folds].alias(folds))
    else:
        division = Folds(raw, bool(task.target.classes), int(folds), gap, params.seed, columns)
    for label, fold in zip(division.labels, division, strict=True):
        _check_fold(task, raw.where(fold.train), raw.where(fold.held), label)

    models, history, predictions, sources = [], [], [], pl.DataFrame(series)
    for number, fold in enumerate(division):
        rows = fold.train if counted is None else fold.train | ~counted  # `class_weight` may name their classes
        ensemble, held = (
            training.fit(for_fit(everything.where(rows)), params, context, init),
            sources.filter(fold.held),
        )
        history += [(number, *record) for record in _curve(ensemble, raw.where(fold.held), held, params.metric)]
        models.append(Model(ensemble))
        predictions.append(models[-1].predict(held, output))
    for finding in findings[:1]:
        warn(finding)
    return _result(division, models, history, columns, predictions)


def _curve(
    ensemble: Ensemble, raw: RawData, sources: pl.DataFrame, metric: Any
) -> Iterator[tuple[int, str, float]]:
    """The held-out rows' metrics by round. They are scored after the fit, so that they cannot steer it."""
    objective, targets = ensemble.objective, read_targets(raw, ensemble.target)
    metrics = find_metrics(metric or ensemble.options.get("metric"), objective)
    columns = as_codes(ensemble.match(model_columns(ensemble, sources.to_dict())))
    for round, scores in enumerate(staged_scores(ensemble, columns, targets), start=1):
        yield from ((round, each.name, each.compute(objective, targets, scores)) for each in metrics)


def _result(
    division: Folds | AssignedFolds,
    models: list[Model],
    records: list[tuple[int, int, str, float]],
    kept: pl.DataFrame,
    predictions: list[pl.Series],
) -> CrossValidation:
    history = pl.DataFrame(records, _HISTORY, orient="row")
    history = history.with_columns(division.labels.gather(history["fold"]))
    scores = history.filter(pl.col("round") == pl.col("round").max().over("fold")).drop("round")
    in_order = pl.DataFrame(kept.to_dict() | _in_row_order(division, predictions))
    return CrossValidation(scores, models, in_order, history)


def _without_feature(name: str, given: Options, schema: pl.Schema, init: Ensemble | None) -> Options:
    """The options, with the column of the folds left out of `features`."""
    require_columns([name], schema, "`folds`")
    selection = given.get("features", pl.all())
    items: list[Any] = selection if isinstance(selection, list) else [selection]
    if name in [*map(plain_name, items), *(init.sources if init else ())]:
        raise OptionError(f"`folds` names {name!r}, which is a feature\n\nCopy it to another column for the folds.")
    if init and "features" not in given:
        return given
    select_names(items, schema, "features")  # for its errors
    own = column(name).meta.as_selector()
    return given | {"features": [each if plain_name(each) else each.meta.as_selector() - own for each in items]}


def _check_arguments(folds: Any, output: Output, given: Options, schema: pl.Schema) -> None:
    is_name = isinstance(folds, str) and (folds in schema or not folds.isdecimal())
    if not is_name and (not isinstance(folds, Integral) or int(folds) < 2):
        raise OptionError(f"`folds` must be an integer of 2 or more, or a column's name, not {folds!r}")
    if "gap" in given and is_name:
        raise OptionError(f"`gap` is for folds in time, but column {folds!r} gives the folds\n\nLeave it out.")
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
    if "gap" in given and "split_time" not in given:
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


def _check_fold(task: Task, train: RawData, held: RawData, fold: Any) -> None:
    if not len(train):
        raise DataError(f"`gap` leaves fold {fold} no rows to train on\n\nShorten it, or use fewer `folds`.")
    classes = None if task.init or task.target.is_multilabel else task.target.classes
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


def _in_row_order(division: Folds | AssignedFolds, predictions: list[pl.Series]) -> dict[str, pl.Series]:
    held = [np.flatnonzero(fold.held) for fold in division]
    rows, n_rows = np.concatenate(held), len(next(iter(division)).held)
    places = np.full(n_rows, -1)
    places[rows] = np.arange(len(rows))
    order = pl.Series(places).replace(-1, None)
    labels = division.labels.gather(np.repeat(np.arange(len(held)), list(map(len, held))))
    return {"fold": labels.gather(order), NAME: pl.concat(predictions).gather(order)}
