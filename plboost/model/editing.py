"""Making one forest of others. Each function but `scaled` keeps what the trees predict."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from plboost.data.schema import Cuts
from plboost.model.forest import Forest
from plboost.numerics.single import narrowest, to_single


def first_trees(forest: Forest, n_shown: int) -> Forest:
    """Those that are shown first. No shared tree is cut in two."""
    n_trees = forest.shown_starts.searchsorted(n_shown)
    n_nodes = forest.tree_starts[n_trees]
    set_starts = forest.set_starts[: np.count_nonzero(forest.is_set[:n_nodes]) + 1]
    shared, n_vectors = forest.shared[forest.shared < n_trees], np.count_nonzero(forest.has_vector[:n_nodes])
    trees = forest.nodes[:n_nodes], forest.tree_starts[: n_trees + 1], set_starts, forest.set_bins[: set_starts[-1]]
    return Forest(forest.cuts, *trees, shared, narrowest(forest.vectors[:n_vectors]))


def take_trees(forest: Forest, trees: np.ndarray) -> Forest:
    """These, in this order."""
    taken, places = _shapes(forest, trees)
    numbers = np.cumsum(forest.has_vector)[places[forest.has_vector[places]]] - 1
    return replace(
        taken, shared=np.flatnonzero(forest.is_shared[trees]), vectors=narrowest(forest.vectors[numbers])
    )


def shown_trees(forest: Forest, numbers: np.ndarray) -> Forest:
    """The trees that are shown by these numbers, none of them shared."""
    trees = forest.shown_starts.searchsorted(numbers, "right") - 1
    shown, places = _shapes(forest, trees)
    has_vector = forest.has_vector[places]
    outputs = np.repeat(numbers - forest.shown_starts[trees], np.diff(shown.tree_starts))[has_vector]
    shown.nodes["value"][has_vector] = forest.vectors[np.cumsum(forest.has_vector)[places[has_vector]] - 1, outputs]
    return shown


def unshared(forest: Forest) -> Forest:
    """The trees as they are shown."""
    return shown_trees(forest, np.arange(forest.n_shown)) if len(forest.shared) else forest


def of_output(forest: Forest, output: int, n_outputs: int) -> Forest:
    """The trees that add to one output, none of them shared."""
    return shown_trees(forest, np.arange(output, forest.n_shown, n_outputs))


def take_rounds(forest: Forest, rounds: np.ndarray, n_outputs: int) -> Forest:
    return take_trees(forest, np.flatnonzero(np.isin(forest.shown_starts[:-1] // n_outputs, rounds)))


def interleaved(forests: Sequence[Forest], n_outputs: int) -> Forest:
    """The first round of each, then the second of each, and so on."""
    if len(forests) == 1:
        return forests[0]
    rounds = np.concatenate([each.shown_starts[:-1] // n_outputs for each in forests])
    return take_trees(join_all(forests), np.argsort(rounds, kind="stable"))


def scaled(forest: Forest, factor: float, first_shown: int) -> Forest:
    """With a factor on the values and gains of the trees from one on. Vectors are rounded as a fit rounds them."""
    if factor == 1:
        return forest
    first = forest.tree_starts[forest.shown_starts.searchsorted(first_shown)]
    nodes, vectors = forest.nodes.copy(), forest.vectors.astype(np.float64)
    nodes["value"][first:] *= factor
    nodes["gain"][first:] *= factor
    own = vectors[np.count_nonzero(forest.has_vector[:first]) :]
    own[:] = to_single(own * factor)
    return replace(forest, nodes=nodes, vectors=narrowest(vectors))


def join_all(forests: Sequence[Forest]) -> Forest:
    """By halves, so that a tree is renumbered a logarithmic number of times."""
    half = len(forests) // 2
    return joined(join_all(forests[:half]), join_all(forests[half:])) if half else forests[0]


def compacted(forest: Forest) -> Forest:
    """With only the cuts, the encodings and the ids that the trees use, in the order of their keys."""
    offsets = np.cumsum([0, *forest.n_bins])
    is_used = np.zeros(offsets[-1], bool)
    for places in _places(forest, offsets):
        is_used[places] = True
    is_used[offsets[:-1]] = False  # bin 0 has no cut
    cuts, maps = [], []
    for own, start, stop in zip(forest.cuts, offsets, offsets[1:], strict=False):
        cuts.append(replace(own, points=own.points[is_used[start + 1 : start + 1 + len(own.points)]]))
        maps.append(np.cumsum(is_used[start:stop], dtype=np.min_scalar_type(len(own.points))))
    is_kept = np.bincount(forest.nodes["feature"] + 1, minlength=len(cuts) + 1)[1:] > 0
    used = {place for own in compress(cuts, is_kept) for place in own.feature.places}
    cuts = [_left_out(own) if own.feature.is_id and own.feature.place not in used else own for own in cuts]
    is_kept |= [own.feature.encoding is None for own in cuts]
    # An index has a column's encodings in the order in which they were added.
    kept = sorted(np.flatnonzero(is_kept).tolist(), key=lambda at: cuts[at].feature.key)
    features = np.zeros(len(cuts), np.int64)
    features[kept] = np.arange(len(kept))
    return _renumbered(forest, [cuts[at] for at in kept], features.tolist(), maps)


def joined(first: Forest, second: Forest) -> Forest:
    """The trees of one forest and then of another, whose thresholds have the same types and units."""
    alike: dict[tuple[str, str], list[Cuts]] = {}  # fits on other rows give other statistics of the same name
    for own in (*first.cuts, *second.cuts):
        known = alike.setdefault(own.feature.key, [])
        if (at := _find(own, known)) is None:
            known.append(own)
        else:
            known[at] = _united(known[at], own)
    cuts = [own for key in sorted(alike) for own in alike[key]]
    starts = {own.feature.key: at for at, own in reversed(list(enumerate(cuts)))}

    def moved(forest: Forest) -> Forest:
        features = [starts[own.feature.key] + (_find(own, alike[own.feature.key]) or 0) for own in forest.cuts]
        return _renumbered(forest, cuts, features, list(map(_bin_map, forest.cuts, (cuts[at] for at in features))))

    first, second = moved(first), moved(second)
    second.nodes["cut"][second.is_set] += len(first.set_starts) - 1
    return Forest(
        cuts,
        np.concatenate([first.nodes, second.nodes]),
        np.concatenate([first.tree_starts, first.tree_starts[-1] + second.tree_starts[1:]]),
        np.concatenate([first.set_starts, first.set_starts[-1] + second.set_starts[1:]]),
        np.concatenate([first.set_bins, second.set_bins]),
        np.concatenate([first.shared, first.n_trees + second.shared]),
        np.concatenate([each.vectors for each in (first, second) if len(each.shared)] or [first.vectors]),
    )


def _runs(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of some runs of an array: where they start if laid end to end, and the places of their elements."""
    sizes = np.diff(starts)[chosen]
    new_starts = np.append(0, sizes.cumsum())
    return new_starts, np.arange(new_starts[-1]) + np.repeat(starts[chosen] - new_starts[:-1], sizes)


def _shapes(forest: Forest, trees: np.ndarray) -> tuple[Forest, np.ndarray]:
    """Some trees without any vectors, and where their nodes were."""
    tree_starts, places = _runs(forest.tree_starts, trees)
    nodes, is_set = forest.nodes.take(places), forest.is_set[places]
    set_starts, bins = _runs(forest.set_starts, nodes["cut"][is_set])
    nodes["cut"][is_set] = np.arange(len(set_starts) - 1)
    return Forest(forest.cuts, nodes, tree_starts, set_starts, forest.set_bins[bins]), places


def _left_out(cuts: Cuts) -> Cuts:
    return replace(cuts, feature=replace(cuts.feature, has_missing=True, categories=[], terms=None))


def _find(cuts: Cuts, others: list[Cuts]) -> int | None:
    return next((at for at, other in enumerate(others) if other.feature.encoding == cuts.feature.encoding), None)


def _places(forest: Forest, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the range of all features' bins: the cut of each split on a number, and each bin of each set."""
    features, (sets, bins) = forest.nodes["feature"], forest.set_members()
    on_number = (features >= 0) & ~forest.is_set
    of_numbers = offsets[features[on_number]] + forest.nodes["cut"][on_number]
    return of_numbers, offsets[features[forest.is_set]][sets] + bins


def _renumbered(forest: Forest, cuts: list[Cuts], features: list[int], maps: list[np.ndarray]) -> Forest:
    """For each old feature: its new position, and the new number of each of its bins that a split can name."""
    new_bins, nodes = np.concatenate(maps), forest.nodes.copy()
    of_numbers, of_sets = _places(forest, np.cumsum([0, *map(len, maps)]))
    nodes["cut"][(nodes["feature"] >= 0) & ~forest.is_set] = new_bins[of_numbers]
    nodes["feature"] = np.array([*features, -1])[nodes["feature"]]
    return replace(forest, cuts=cuts, nodes=nodes, set_bins=new_bins[of_sets].astype(np.int32))


def _united(a: Cuts, b: Cuts) -> Cuts:
    if a.feature.is_left_out != b.feature.is_left_out and a.feature.kind == b.feature.kind:
        return b if a.feature.is_left_out else a
    has_missing = a.feature.has_missing or b.feature.has_missing
    if a.feature.kind == b.feature.kind:
        is_id, terms = a.feature.is_id or b.feature.is_id, a.feature.terms or b.feature.terms
        a = replace(a, feature=replace(a.feature, is_id=is_id, terms=terms))
    if a.feature.kind == b.feature.kind == "category" and a.feature.categories != b.feature.categories:
        categories, used = (
            sorted({*a.feature.categories, *b.feature.categories}),
            {*a.category_bins, *b.category_bins},
        )
        points = np.flatnonzero([category in used for category in categories])
        return Cuts(replace(a.feature, has_missing=has_missing, categories=categories), points)
    if not len(a.points) and a.feature.kind != "category" and b.feature.kind != "empty":
        a, b = b, a
    return Cuts(replace(a.feature, has_missing=has_missing), np.union1d(a.points, b.points.astype(a.points.dtype)))


def _bin_map(old: Cuts, new: Cuts) -> np.ndarray:
    dtype = np.min_scalar_type(new.n_bins)  # a wide index has many bins, and `memory_limit` counts no copy of them
    if old.feature.kind == "category":
        return np.array([0, *(new.category_bins[category] for category in old.category_bins)], dtype)
    return np.concatenate([[0], new.points.searchsorted(old.points) + 1]).astype(dtype)
