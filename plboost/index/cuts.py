"""Choosing a feature's cuts: the weighted quantiles that divide its values into bins.

Cuts are exact order statistics over integer weights, so they depend neither on the order of the rows nor
on the method that finds them.
"""

import math
from dataclasses import replace
from itertools import compress

import numpy as np

from plboost.collective.communicator import ALONE, Communicator
from plboost.data.column import TIME_KINDS, Column
from plboost.data.schema import FEW_CATEGORIES, Cuts, Feature
from plboost.data.text import FEWEST_ROWS, are_kept, looks_like_text
from plboost.errors import DataError
from plboost.index.edges import Edges, bin_edges, even_edges
from plboost.index.thresholds import as_float64
from plboost.numerics.order import Ordered


def find_cuts(
    column: Column,
    rows: np.ndarray | None,
    weights: np.ndarray | None,
    max_bin: int,
    comm: Communicator = ALONE,
    is_text: bool | None = False,
) -> Cuts:
    """The cuts of a column's selected rows. `weights` are theirs, as integers; categories come as codes.

    If `is_text` is None, the categories decide whether they are also read as words.
    """
    values, present = column.view(rows)
    complete = bool(present.all())
    if not complete:
        values, weights = values[present], None if weights is None else weights[present]
    reports = comm.allgather((complete, values.dtype if len(values) else None, len(values)))
    if not (dtypes := {dtype for _, dtype, _ in reports if dtype is not None}):
        return Cuts(Feature(column.place, "empty", has_missing=True), np.empty(0))
    has_missing = not all(is_complete for is_complete, *_ in reports)
    feature = Feature(column.place, column.kind, has_missing, column.tick, column.zone)
    if column.dictionary is not None:
        categories, common, counts = _common_categories(values, column.dictionary, weights, max_bin - 1, comm)
        is_id = len(categories) > max(FEW_CATEGORIES, sum(count for *_, count in reports) / 2)
        feature = replace(feature, categories=categories, is_id=is_id)
        if is_text or (is_text is None and len(categories) > FEW_CATEGORIES and looks_like_text(categories)):
            is_kept = are_kept(categories, counts, FEWEST_ROWS if is_id else 1)  # others have only their words
            feature = replace(feature, categories=list(compress(categories, is_kept)), terms="words")
            common = (np.cumsum(is_kept) - 1)[common[is_kept[common]]]
        return Cuts(feature, common)
    if len(dtypes) > 1:
        raise DataError(
            f"column {column.name!r} holds integers beyond Int64 on some workers only\n\n"
            "Cast it to UInt64 or Float64."
        )
    edges = even_edges(values, max_bin - 1) if weights is None and comm.size == 1 else None
    edges = edges or bin_edges(Ordered(values.astype(dtypes.pop(), copy=False), weights, comm), max_bin - 1)
    return Cuts(feature, between(edges, column.kind in TIME_KINDS))


def in_terms_of(earlier: Cuts, cuts: Cuts) -> Cuts:
    """Thresholds rounded down to the type and unit of an earlier model's, so that one forest can hold both."""
    if earlier.feature.takes_codes or earlier.feature.zero_is_missing:  # an imported model's rules carry over
        own = earlier.feature
        categories = sorted({*own.categories, *cuts.feature.categories})
        points = (
            np.flatnonzero([each in cuts.category_bins for each in categories]) if own.takes_codes else cuts.points
        )
        cuts = Cuts(replace(own, categories=categories), points)
    if cuts.feature.kind in ("category", "empty") or not len(earlier.points):
        return cuts
    dtype, tick = earlier.points.dtype, earlier.feature.tick
    if dtype.kind == "f":
        points = as_float64(cuts.points)
    else:
        limits = np.iinfo(dtype)
        floors = (math.floor(t) * cuts.feature.tick // tick for t in cuts.points.tolist() if math.isfinite(t))
        points = np.array([floor for floor in floors if limits.min <= floor <= limits.max], dtype)
    return Cuts(replace(cuts.feature, tick=tick, zone=earlier.feature.zone), np.unique(points))


def _common_categories(
    codes: np.ndarray, dictionary: dict[int, str], weights: np.ndarray | None, limit: int, comm: Communicator
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The sorted categories, the positions of at most `limit` of the heaviest, and the number of rows of each.

    Many categories go by their rows instead, because weights can follow the target, and those that tie at the limit
    all go without: a few unique ids are only noise to split on.
    """
    counts = np.bincount(codes, minlength=1)
    totals = counts if weights is None else np.zeros_like(counts)
    if weights is not None:
        np.add.at(totals, codes, weights)
    used = np.flatnonzero(totals)
    reports = comm.allgather(([dictionary[code] for code in used.tolist()], totals[used], counts[used]))
    categories = sorted({category for names, *_ in reports for category in names})  # 0.0 and -0.0 are one category
    positions = {category: at for at, category in enumerate(categories)}
    are_many = len(categories) > max(limit, FEW_CATEGORIES)
    totals, counts = np.zeros((2, len(categories)), np.int64)
    for names, own_totals, own_counts in reports:
        places = np.array([positions[category] for category in names], np.intp)
        np.add.at(totals, places, own_counts if are_many else own_totals)
        np.add.at(counts, places, own_counts)
    heaviest = np.argsort(-totals, kind="stable")
    if are_many:
        limit = int(np.count_nonzero(totals > totals[heaviest[limit]]))
    return categories, np.sort(heaviest[:limit]), counts


def between(edges: Edges, keep_integers: bool) -> np.ndarray:
    """For each pair of neighbouring values, a threshold with low <= threshold < high: half-way if possible."""
    low, high = edges
    if low.dtype.kind in "iu" and (keep_integers or (len(low) and max(-int(low[0]), int(high[-1])) >= 2**52)):
        fits_signed = not len(low) or int(high[-1]) < 2**63
        return ((low >> 1) + (high >> 1) + (low & high & 1)).astype(np.int64 if fits_signed else np.uint64)
    low, high = low.astype(np.float64), high.astype(np.float64)
    with np.errstate(invalid="ignore", under="ignore"):
        middle = low / 2 + high / 2
    return np.where((low <= middle) & (middle < high), middle, low) + 0.0  # never -0.0
