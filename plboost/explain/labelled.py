"""A table's rows with their true values, read as a model needs them to be judged."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import polars as pl

from plboost.data.column import Column
from plboost.errors import DataError, OptionError
from plboost.ingest.frames import require_columns
from plboost.ingest.matching import free_name, model_columns, model_sources
from plboost.ingest.roles import Resolved, Role, Target, as_raw_data, read_columns, resolve_roles
from plboost.ingest.sources import Source, as_source
from plboost.model.ensemble import Ensemble
from plboost.objectives.targets import read_targets
from plboost.runtime.cached import cached_property
from plboost.storage.arrays import Storage


class Labelled:
    """`targets`, `scores` and `keys` leave out the rows of weight 0. `sources` and `columns` have every row."""

    def __init__(self, ensemble: Ensemble, source: Source, roles: list[Resolved]) -> None:
        self._ensemble = ensemble
        self.sources, values = read_columns(source, model_sources(ensemble), roles, Storage())
        keys = values.pop() if roles[-1].option == "by" else None
        self.data = as_raw_data(model_columns(ensemble, self.sources), roles[: len(values)], values).weighted()
        self.counted = np.arange(len(self.data)) if self.data.rows is None else np.flatnonzero(self.data.rows)
        self.keys = None if keys is None else keys.alias("")[self.counted]
        if len(self):
            self.targets = read_targets(self.data, ensemble.target)
            ensemble.objective.check(self.targets, [each.name for each in self.data.targets])

    def __len__(self) -> int:
        return len(self.counted)

    @cached_property
    def columns(self) -> list[Column]:
        """As the scorer takes them."""
        return self._ensemble.match(self.data.features)

    @cached_property
    def offsets(self) -> np.ndarray | None:
        return None if self.targets.offsets is None else self.data.spread(self.targets.offsets)

    def scores(self, columns: list[Column] | None = None) -> np.ndarray:
        """The raw scores, of the rows' own columns or of others in their place."""
        scores = self._ensemble.scorer.scores(columns or self.columns, self.offsets)
        return scores if self.data.rows is None else np.compress(self.data.rows, scores, axis=1)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows with their raw scores, of which a model with many classes has too many to hold."""
        start, mask = 0, self.data.rows
        for rows, raw in self._ensemble.scorer.blocks(self.columns, self.offsets):
            raw = raw if mask is None else np.compress(mask[rows], raw, axis=1)
            yield slice(start, start := start + raw.shape[1]), raw


def roles_of(
    ensemble: Ensemble, schema: pl.Schema, target: Target | None, weight: Role | None, by: pl.Expr | None = None
) -> list[Resolved]:
    """Those that the model remembers, and the caller's. `by` comes last."""
    trained = ensemble.target
    if target is None and (target := trained.name) is None:
        raise OptionError("the target was an expression, or the model was imported\n\nPass it as `target=`.")
    if unnamed := [role for role, name in trained.roles.items() if name is None]:
        raise OptionError(
            f"the model's `{unnamed[0]}` was an expression, which it cannot compute again\n\n"
            "Put it in a column, and fit with that column's name."
        )
    roles = resolve_roles(target, trained.roles | {"weight": weight, "by": by}, schema)
    n_given, n_targets = (len(each) if isinstance(each, list | tuple) else 1 for each in (target, trained.name))
    if n_given != n_targets:
        raise OptionError(f"`target` gives {n_given} columns, but the model has {n_targets}")
    return roles


def read_labelled(ensemble: Ensemble, data: Any, target: Target | None, weight: Role | None) -> Labelled:
    source = as_source(data)
    if not len(rows := Labelled(ensemble, source, roles_of(ensemble, source.schema, target, weight))):
        raise no_rows()
    return rows


def in_batches(ensemble: Ensemble, frame: pl.LazyFrame, roles: list[Resolved]) -> Iterator[Labelled]:
    """The query computes the roles, since an expression such as a window needs more rows than a batch has."""
    names, schema = model_sources(ensemble), frame.collect_schema()
    require_columns(names, schema, "the model")
    aliases = [free_name(f"`{role.option}` #{at}", schema) for at, role in enumerate(roles, start=1)]
    query = frame.with_columns(role.expression.alias(alias) for role, alias in zip(roles, aliases, strict=True))
    computed = [role._replace(name=alias, reads=[alias]) for role, alias in zip(roles, aliases, strict=True)]
    with closing(as_source(query).batches([*names, *aliases])) as batches:  # type: ignore[type-var]
        yield from (Labelled(ensemble, as_source(batch), computed) for batch in batches)


def no_rows() -> DataError:
    return DataError("there are no rows to evaluate\n\nPass at least one whose weight is not 0.")
