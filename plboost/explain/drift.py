"""Drift: how far each feature's distribution in new rows lies from that of the training rows."""

from typing import Any

import numpy as np
import polars as pl

from plboost.data.column import Column
from plboost.data.encoding import encode
from plboost.data.schema import Cuts, Feature
from plboost.encodings.words import Words
from plboost.errors import DataError, OptionError
from plboost.index.gradient_index import index_by
from plboost.ingest.frames import require_columns
from plboost.ingest.matching import model_columns
from plboost.ingest.sources import as_source
from plboost.model.ensemble import Ensemble
from plboost.model.marginals import Marginal, is_ordered
from plboost.numerics.maths import log

_SCHEMA = {"feature": pl.String} | dict.fromkeys(("psi", "missing", "missing_at_fit", "unseen"), pl.Float64)
_LEAST_SHARE = 1e-4  # stands for less, since an empty bin would make the index infinite


def drift(ensemble: Ensemble, data: Any) -> pl.DataFrame:
    """A row per feature, largest `psi` first. The data is read once, a batch at a time."""
    if ensemble.marginals is None:
        raise OptionError(
            "`drift` needs counts of the training rows, and this model has none: it was imported, or saved in "
            "format version 1\n\nFit it again, or train on from it with `init_model`."
        )
    pairs = zip(ensemble.features, ensemble.marginals, strict=True)
    tallies = {
        feature.name: _Tally(feature, marginal, _flags(ensemble, feature))
        for feature, marginal in pairs
        if marginal
    }
    source, n_rows = as_source(data), 0
    require_columns(ensemble.sources, source.schema, "the model")
    for batch in filter(len, source.batches(ensemble.sources)):
        n_rows += len(batch)
        for column in model_columns(ensemble, batch.to_dict()):
            if column.name in tallies:
                tallies[column.name].add(column)
    if not n_rows:
        raise DataError("there are no rows to compare with those of the fit\n\nPass at least one.")
    rows = [
        (name, *(tallies[name].summary() if name in tallies else [None] * 4)) for name in ensemble.feature_names
    ]
    table = pl.DataFrame(rows, _SCHEMA, orient="row")
    return table.sort("psi", descending=True, nulls_last=True, maintain_order=True)


def _flags(ensemble: Ensemble, feature: Feature) -> dict[Words, float]:
    """The encodings that say whether a text has a word or tag, each with its share at the fit."""
    shares = ensemble.term_shares.get(feature.name, {})
    return {Words(term, feature.terms, (term,)): shares[term] for term in shares} if feature.terms else {}


def _psi(now: np.ndarray, then: np.ndarray) -> float:
    now, then = (np.maximum(each, _LEAST_SHARE, dtype=np.float64) for each in (now, then))
    return float(np.sum((now - then) * log(now / then)))


class _Tally:
    """New rows, in a marginal's bins. Unseen categories count with the rare ones, which are as likely to be new."""

    def __init__(self, feature: Feature, marginal: Marginal, flags: dict[Words, float]) -> None:
        self._flags, self._n_flagged = flags, np.zeros(len(flags), np.int64)
        self._feature, self._shares, self._cuts = feature, marginal.shares, Cuts(feature, marginal.points)
        self._counts, self._n_unseen = np.zeros(len(marginal.shares), np.int64), 0
        if feature.categories:
            self._bins = dict.fromkeys(feature.categories, len(marginal.shares) - 1) | self._cuts.category_bins

    def add(self, column: Column) -> None:
        feature, counts = self._feature, self._counts
        if feature.kind != "empty":  # which would take any column for missing values
            column = feature.match(column)
        for at, flag in enumerate(encode(column, list(self._flags))):
            self._n_flagged[at] += np.count_nonzero(np.logical_and(*flag.view()))
        if is_ordered(feature):
            counts += index_by([self._cuts], [column], None, 1).hits
        elif feature.categories and column.kind != "empty":
            codes, present = (column := column.as_codes()).view()
            bins = column.lookup(self._bins, len(counts))[codes[present]]
            found = np.bincount(bins, minlength=len(counts) + 1)
            found[0], found[-2] = len(column) - len(bins), found[-2] + found[-1]
            counts += found[:-1]
            self._n_unseen += int(found[-1])
        else:
            n_missing = column.count_missing()
            counts[[0, -1]] += n_missing, len(column) - n_missing

    def summary(self) -> tuple[float | None, float, float, float | None]:
        """Shares are compared as they are stored, so the training rows themselves give exactly 0."""
        n_rows = int(self._counts.sum())
        psi = _psi((self._counts / n_rows).astype(np.float32), self._shares)
        if self._flags and (n_texts := n_rows - int(self._counts[0])):
            now = np.array([round(count / n_texts, 6) for count in self._n_flagged.tolist()])
            then = np.array(list(self._flags.values()))
            psi += _psi(now, then) + _psi(1 - now, 1 - then)
        is_blind = self._feature.terms and not self._flags and not len(self._cuts.points)  # 0 would claim no change
        unseen = None if self._feature.terms else self._n_unseen / n_rows  # of texts, only the common ones are kept
        return None if is_blind else psi, self._counts[0] / n_rows, float(str(self._shares[0])), unseen
