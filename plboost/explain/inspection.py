"""A model's trees as frames."""

import math
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from plboost.data.schema import Cuts
from plboost.explain.ancestry import Ancestry
from plboost.model.editing import shown_trees
from plboost.model.ensemble import Ensemble
from plboost.model.forest import Forest

_UNITS: dict[int, Literal["ns", "us", "ms"]] = {1: "ns", 10**3: "us", 10**6: "ms"}  # by tick; a Date has none
_PRINTABLE = {"time": (0, 86_400e9), "duration": (-math.inf, math.inf)}  # in nanoseconds


def importance(ensemble: Ensemble) -> pl.DataFrame:
    """A split on a cross is divided among its columns by their shares of its variance."""
    forest, is_split = ensemble.forest, ensemble.forest.nodes["feature"] >= 0
    splits, copies = forest.nodes[is_split], forest.copies.repeat(np.diff(forest.tree_starts))[is_split]
    places = {feature.name: at for at, feature in enumerate(ensemble.features)}
    order = [places[name] for name in ensemble.feature_names]

    def total(weights: np.ndarray | int) -> np.ndarray:
        n_plain, players = len(order), forest.players[splits["feature"]]
        totals = np.bincount(players, weights * copies, n_plain + len(forest.crosses)).astype(np.float64)
        for each, own in zip(forest.crosses.values(), totals[n_plain:].tolist(), strict=True):
            for place, part in zip(each.places, each.parts, strict=True):
                totals[forest.positions[place]] += part.share * own
        return totals[:n_plain]

    gains, counts, covers = (
        each[order] for each in (total(splits["gain"]), _whole(total(1)), total(splits["cover"]))
    )
    return pl.DataFrame(
        [ensemble.feature_names, gains, counts, covers],
        {"feature": pl.String, "gain": pl.Float64, "splits": pl.Int64, "cover": pl.Float64},
        orient="col",
    ).sort("gain", descending=True, maintain_order=True)


def _whole(counts: np.ndarray) -> np.ndarray:
    """With the same sum: those with the largest remainders are rounded up."""
    whole = counts.astype(np.int64)
    whole[np.argsort(whole - counts, kind="stable")[: round(math.fsum(counts - whole))]] += 1
    return whole


def trees(ensemble: Ensemble, numbers: np.ndarray | None = None) -> pl.DataFrame:
    """All that are shown, or those of some numbers."""
    numbers = np.arange(ensemble.forest.n_shown) if numbers is None else numbers
    forest = shown_trees(ensemble.forest, numbers)
    ancestry, fields = Ancestry(forest), ensemble.objective.fields
    nodes, is_split = forest.nodes, forest.nodes["feature"] >= 0
    tree, root = (each.repeat(np.diff(forest.tree_starts)) for each in (numbers, forest.tree_starts[:-1]))

    def where(is_defined: np.ndarray, values: np.ndarray) -> pl.Series:
        return pl.Series(np.ascontiguousarray(values)).scatter(np.flatnonzero(~is_defined), None)

    thresholds = pl.concat([_thresholds(cuts) for cuts in forest.cuts])
    firsts = np.cumsum([0, *(len(cuts.points) for cuts in forest.cuts)])
    has_threshold = is_split & ~forest.is_set & (nodes["cut"] > 0)
    threshold = where(has_threshold, firsts[nodes["feature"]] + nodes["cut"] - 1)
    features, tested = [cuts.feature for cuts in forest.cuts], where(is_split, nodes["feature"])
    encodings = [each.encoding.name if each.encoding else None for each in features]
    columns = {
        "tree": tree,
        "node": np.arange(len(nodes)) - root,
        "parent": where(ancestry.parent >= 0, ancestry.parent - root),
        "depth": ancestry.depth,
        "feature": pl.Series([each.name for each in features]).gather(tested),
        "encoding": pl.Series(encodings, dtype=pl.String).gather(tested),
        **{series.name: series.gather(threshold) for series in thresholds},
        "labels": _category_sets(forest, firsts).gather(where(forest.is_set, nodes["cut"])),
        "missing_left": where(is_split, nodes["missing_left"] > 0),
        "left": where(is_split, nodes["left"]),
        "right": where(is_split, nodes["left"] + 1),
        "value": where(~is_split, nodes["value"]),
        "gain": where(is_split, nodes["gain"]),
        "cover": nodes["cover"].copy(),
        "output": pl.Series(fields or [None], dtype=pl.String).gather(tree % len(ensemble.base_scores)),
    }
    return pl.DataFrame(columns).cast({pl.Int64: pl.Int32})


def _thresholds(cuts: Cuts) -> pl.DataFrame:
    """Each point as a Float64 if it is a number that one can hold, and as exact text."""
    points = cuts.points.tolist()
    if cuts.feature.encoding and cuts.feature.encoding.is_whole:
        points = list(map(math.floor, points))
    numbers: list[float | None] = [None] * len(points)
    texts: list[str | None] = [None] * len(points)
    if cuts.feature.kind == "number":
        numbers, texts = [float(x) if float(x) == x else None for x in points], [repr(x) for x in points]
    elif cuts.feature.kind != "category" and points:
        texts = _time_texts(cuts).to_list()
    schema = {"threshold": pl.Float64, "threshold_text": pl.String}
    return pl.DataFrame([numbers, texts], schema, orient="col")


def _time_texts(cuts: Cuts) -> pl.Series:
    """Null beyond the calendar, where Polars cannot print."""
    feature, (low, high) = cuts.feature, _PRINTABLE.get(cuts.feature.kind, (-8e21, 8e21))
    points = [
        math.floor(x) if low <= x * feature.tick < high and abs(x) < 2**63 else None for x in cuts.points.tolist()
    ]
    ticks = pl.Series(points, dtype=pl.Int64)
    if feature.kind == "time":
        return ticks.cast(pl.Time).dt.to_string("%T%.f")
    if feature.tick not in _UNITS:
        return ticks.cast(pl.Date).dt.to_string()
    unit = _UNITS[feature.tick]
    if feature.kind == "duration":
        return ticks.cast(pl.Duration(unit)).dt.to_string("polars")
    return ticks.cast(pl.Datetime(unit, feature.zone)).dt.to_string("%F %T%.f" + "%:z" * bool(feature.zone))


def _category_sets(forest: Forest, firsts: np.ndarray) -> pl.Series:
    """The categories of each set. `firsts` are where each feature starts among all features' points."""
    categories = [
        cuts.feature.categories[point] if cuts.feature.kind == "category" else None
        for cuts in forest.cuts
        for point in cuts.points.tolist()
    ]
    sets, bins = forest.set_members()
    places = firsts[forest.nodes["feature"][forest.is_set]][sets] + bins - 1
    return pl.Series(
        pa.LargeListArray.from_arrays(forest.set_starts, pa.array(categories, pa.large_string()).take(places))
    )
