"""Merging the gradient index's counts into the few bins that a model keeps of each feature."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from plboost.data.schema import FEW_CATEGORIES, Cuts
from plboost.encodings.words import Words, terms_in_use
from plboost.index.gradient_index import GradientIndex
from plboost.model.ensemble import Ensemble
from plboost.model.marginals import Marginal, is_ordered
from plboost.numerics.hashing import blocks
from plboost.numerics.maths import exact_mean, integer_weights
from plboost.options.params import Params
from plboost.training.data import BinnedData

_N_BINS = 10  # of numbers: deciles, as is usual for the population stability index
_DECILES = np.arange(1, _N_BINS) / _N_BINS
_ENTRIES_PER_BLOCK = 1 << 16


def with_marginals(model: Ensemble, data: BinnedData, params: Params) -> Ensemble:
    """One for each of the model's features, or None for a column of ids that it does not read."""
    index, weights = data.index, _weights(model, data, params)
    totals = index.hits.copy() if weights is None else _weighted_hits(index, weights)
    plain = [at for at, cuts in enumerate(index.cuts) if cuts.feature.encoding is None]
    missing = np.array([_missing(data, at, totals[index.offsets[at]], weights) for at in plain], np.int64)
    totals, missing = map(data.targets.comm.allreduce, (totals, missing))
    marginals = [
        _merged(index.cuts[at], totals[index.offsets[at] : index.offsets[at + 1]], n_missing, kept)
        if not kept.feature.is_left_out
        else None
        for at, n_missing, kept in zip(plain, missing.tolist(), model.forest.plain, strict=True)
    ]
    return replace(model, marginals=marginals, term_shares=_term_shares(model, index, totals))


def _term_shares(model: Ensemble, index: GradientIndex, totals: np.ndarray) -> dict[str, dict[str, float]]:
    used, shares = terms_in_use(model.forest.cuts), dict[str, dict[str, float]]()
    for cuts, start in zip(index.cuts, index.offsets, strict=False):
        name, flag = cuts.feature.name, cuts.feature.encoding
        if isinstance(flag, Words) and flag.is_presence and flag.terms[0] in used.get(name, ()):
            without, having = totals[start + 1 : start + 3].tolist()
            shares.setdefault(name, {})[flag.terms[0]] = round(having / max(1, without + having), 6)
    return shares


def _weights(model: Ensemble, data: BinnedData, params: Params) -> np.ndarray | None:
    """As integers, and without `class_weight`, which says nothing of how often rows occur."""
    targets, classes = data.targets, model.target.classes or []
    if (weights := targets.weights) is None:
        return None
    if params.class_weight is not None:
        labels = targets.values[0].astype(np.intp)
        if params.class_weight == "balanced":  # its factors are gone, so each class counts by its rows
            seen = np.flatnonzero(targets.comm.allreduce(np.bincount(labels, minlength=len(classes))))
            factors = np.ones(len(classes))
            factors[seen] = [exact_mean(weights[labels == at], None, targets.comm) for at in seen]
        else:
            factors = np.array([params.class_weight.get(label, 1.0) for label in classes])
        weights = weights / factors[labels]
    return integer_weights(weights, targets.comm)


def _weighted_hits(index: GradientIndex, weights: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(index.hits), np.int64)
    for page in index.pages:
        own = weights[page.rows]
        for feature, bins in zip(index.dense, page.columns, strict=True):
            for rows in blocks(page.n_rows):
                np.add.at(totals[index.offsets[feature] :], bins[rows].astype(np.intp), own[rows])
        step = max(1, _ENTRIES_PER_BLOCK * page.n_rows // max(1, len(page.entries)))
        for first in range(0, len(page.starts) - 1, step):
            starts = page.starts[first : first + step + 1]
            np.add.at(
                totals, page.entries[starts[0] : starts[-1]], own[first : first + step].repeat(np.diff(starts))
            )
    totals[index.default_bins] = weights.sum() - np.add.reduceat(totals, index.offsets[:-1])[index.sparse]
    return totals


def _missing(data: BinnedData, at: int, in_first_bin: int, weights: np.ndarray | None) -> int:
    """The first bin also holds the values that have none of their own."""
    cuts = data.index.cuts[at]
    feature = cuts.feature
    if feature.kind != "category" or (len(feature.categories) == len(cuts.points) and not feature.terms):
        return in_first_bin
    column, rows = data.values(feature)
    is_missing = column.are_missing() if rows is None else column.are_missing()[rows]
    return int(np.count_nonzero(is_missing) if weights is None else weights.sum(where=is_missing))


def _merged(cuts: Cuts, totals: np.ndarray, n_missing: int, kept: Cuts) -> Marginal:
    """`kept` are the model's cuts, whose categories may be more than the index's, or none."""
    total, points, counts = int(totals.sum()), cuts.points[:0], []
    if is_ordered(cuts.feature):
        below = totals[1:].cumsum()
        ends = _decile_ends(below)
        points, counts = cuts.points[ends], [high - low for low, high in pairwise([0, *below[ends].tolist()])]
    elif cuts.category_bins and kept.feature.categories:
        known = {category: at for at, category in enumerate(kept.feature.categories)}
        positions = np.array([known.get(category, -1) for category in cuts.category_bins])
        heaviest = np.argsort(-totals[1:], kind="stable")
        chosen = np.sort(heaviest[positions[heaviest] >= 0][:FEW_CATEGORIES])
        points, counts = positions[chosen], totals[1:][chosen].tolist()
    shares = np.array([n_missing, *counts, total - n_missing - sum(counts)]) / total
    return Marginal(points.astype(kept.points.dtype), shares.astype(np.float32))


def _decile_ends(below: np.ndarray) -> np.ndarray:
    """The bins after which to cut, from their running totals. One that holds over a decile is cut on both sides."""
    if len(below) <= _N_BINS:
        return np.arange(len(below) - 1)
    shares, is_end = below / max(1, below[-1]), np.zeros(len(below) + 1, bool)
    np.greater(shares[1:] - shares[:-1], 1 / _N_BINS, out=is_end[:-2])
    is_end[shares.searchsorted(_DECILES)] = True
    return is_end[:-2].nonzero()[0]
