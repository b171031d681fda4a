"""`evaluate`: a model's metrics on a frame, for all of its rows or for each group of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from plboost.errors import OptionError, listing
from plboost.explain.labelled import Labelled, in_batches, no_rows, roles_of
from plboost.explain.thresholds import at_threshold
from plboost.ingest.frames import Frame, column, require_columns
from plboost.ingest.roles import Role, Target
from plboost.ingest.sources import as_source
from plboost.metrics import Metric, find_metrics, pointwise
from plboost.metrics.sums import Summed
from plboost.model.ensemble import Ensemble
from plboost.model.predict.class_scores import ClassScores
from plboost.objectives.classification import Multiclass
from plboost.objectives.objective import Objective
from plboost.options import check_options

By = Role | Sequence[Role]
Predict = Callable[[pl.DataFrame, Any], pl.Series]

_COVERAGE = Metric("coverage", pointwise.coverage)


def evaluate(
    ensemble: Ensemble,
    predict: Predict,
    frame: Frame,
    metric: Any,
    by: By | None,
    threshold: float,
    target: Target | None,
    weight: Role | None,
) -> pl.DataFrame:
    """Metrics that are sums take a query batch by batch. Any other needs all of its rows at once."""
    source, metrics = as_source(frame), _find_metrics(metric, ensemble)
    roles = roles_of(ensemble, source.schema, target, weight, _as_struct(by, source.schema))
    summed = {each.name: each.compute for each in metrics if isinstance(each.compute, Summed)}
    others = [each for each in metrics if each.name not in summed]
    tally = _Tally(at_threshold(ensemble, threshold), summed, predict)
    if _COVERAGE in metrics:
        predict(source.schema.to_frame(), "interval")  # for its errors, before a query is run
    batches: Iterable[Labelled]
    if isinstance(frame, pl.LazyFrame) and not others:
        batches = in_batches(ensemble, frame, roles)
    else:
        batches = [Labelled(ensemble, source, roles)]
    for rows in filter(len, batches):
        tally.add(rows)
    if not tally.n_groups:
        raise no_rows()
    values = tally.values() | (_of_all_rows(ensemble, others, rows) if others else {})
    table = {
        "metric": [each.name for each in metrics] * tally.n_groups,
        "value": np.array([values[each.name] for each in metrics], np.float64).T.reshape(-1),
    }
    if tally.keys is None:
        return pl.DataFrame(table)
    return (
        tally.keys[np.repeat(np.arange(tally.n_groups), len(metrics))].struct.unnest().hstack(pl.DataFrame(table))
    )


class _Tally:
    """The sums of some metrics, for each group that has been seen. Without keys there is one group."""

    def __init__(self, objective: Objective, metrics: dict[str, Summed], predict: Predict) -> None:
        self._objective, self._metrics, self._predict = objective, metrics, predict
        self._sums: dict[str, np.ndarray] = {}
        self.keys: pl.Series | None = None
        self.n_groups = 0

    def add(self, rows: Labelled) -> None:
        keys = rows.keys if self.keys is None else pl.concat([self.keys, rows.keys])  # type: ignore[type-var]
        self.keys, numbers = _number_groups(keys, self.n_groups + len(rows))
        earlier, groups = numbers[: self.n_groups], numbers[self.n_groups :]
        self.n_groups = int(numbers.max()) + 1
        for name, sums in self._sums.items():
            self._sums[name] = np.zeros((self.n_groups, *sums.shape[1:]), object)
            self._sums[name][earlier] = sums
        for block, raw in rows.blocks() if self._metrics else ():
            targets = rows.targets.take(block)
            for name, metric in self._metrics.items():
                given = self._bounds(rows, block) if metric is pointwise.coverage else raw
                sums = metric.sums(self._objective, targets, given, groups[block], self.n_groups)
                self._sums[name] = self._sums.get(name, 0) + sums

    def values(self) -> dict[str, list[float]]:
        return {name: list(map(metric.value, self._sums[name])) for name, metric in self._metrics.items()}

    def _bounds(self, rows: Labelled, block: slice) -> np.ndarray:
        interval = self._predict(pl.DataFrame(rows.sources)[rows.counted[block]], "interval")
        return interval.struct.unnest().select("lower", "upper").to_numpy().T


def _of_all_rows(ensemble: Ensemble, metrics: list[Metric], rows: Labelled) -> dict[str, list[float]]:
    objective, targets = ensemble.objective, rows.targets
    if rows.keys is None and isinstance(objective, Multiclass):
        scores = ClassScores(ensemble.scorer, rows.columns, rows.data.rows)
        return {each.name: [scores.compute(each, objective, targets)] for each in metrics}
    raw, groups = rows.scores(), _number_groups(rows.keys, len(rows))[1]
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    parts = [(targets.take(own), raw.take(own, axis=1)) for own in members] if groups.any() else [(targets, raw)]
    return {each.name: [each.compute(objective, *part) for part in parts] for each in metrics}


def _number_groups(keys: pl.Series | None, n_rows: int) -> tuple[pl.Series | None, np.ndarray]:
    """The distinct keys in order, and the position of each row's among them."""
    if keys is None:
        return None, np.zeros(n_rows, np.int64)
    groups = keys.to_frame("key").with_row_index("rows").group_by("key").agg("rows").sort("key")
    numbers = np.empty(n_rows, np.int64)
    numbers[groups["rows"].explode().to_numpy()] = np.repeat(np.arange(len(groups)), groups["rows"].list.len())
    return groups["key"].alias(""), numbers


def _find_metrics(asked: Any, ensemble: Ensemble) -> list[Metric]:
    """Those of a fit, and `coverage`."""
    asked = check_options({"metric": asked}).get("metric") or ensemble.options.get("metric")
    items = list(asked) if isinstance(asked, list | tuple) else [asked]
    if "coverage" not in items:
        return find_metrics(asked, ensemble.objective)
    metrics = find_metrics([item for item in items if item != "coverage"], ensemble.objective)
    metrics.insert(items.index("coverage"), _COVERAGE)
    return metrics


def _as_struct(by: By | None, schema: pl.Schema) -> pl.Expr | None:
    items = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(item, Role) for item in items):
        raise OptionError(f"`by` takes names of columns or expressions, not {by!r}")
    require_columns([item for item in items if isinstance(item, str)], schema, "`by`")
    expressions: list[Any] = [column(item) if isinstance(item, str) else item for item in items]
    try:
        names = pl.LazyFrame(schema=schema).select(expressions).collect_schema().names()
    except pl.exceptions.PolarsError as error:
        raise OptionError(f"`by` cannot be computed from this frame: {error}") from error
    if taken := [name for name in names if name in ("metric", "value")]:
        raise OptionError(f"`by` gives {listing(taken)}, which `evaluate` adds itself\n\nRename it, with `alias`.")
    return pl.struct(expressions) if names else None
