"""Both ways of scoring, against a descent of the forest one row at a time."""

import functools

import naive
import numpy as np
import polars as pl
import pytest
import seams
from numpy.testing import assert_array_equal

from plboost.model.predict.bitvector import BitVectorPredictor
from plboost.model.predict.walk import TreeWalker

N = 1301
CUTS = [
    seams.number_cuts("a_few", [-1.0, 0.0, 2.5]),
    seams.number_cuts("b_never_used", np.empty(0)),
    seams.number_cuts("c_many", np.arange(800.0)),
    seams.label_cuts("d_few_labels", list("abc")),
    seams.label_cuts("e_many_labels", [str(k) for k in range(300)]),
    seams.number_cuts("f_huge", 2**62 + np.arange(40)),
]
# The leaves of each tree, and the number of outputs.
FORESTS = {
    "no splits": ([1, 1, 1], 1),
    "one stump": ([2], 1),
    "mixed": ([9, 1, 64, 2, 33, 17, 5, 40, 3, 21, 8], 1),
    "three outputs": ([12, 1, 7] * 9, 3),
    "256 leaves": ([256, 129, 255, 256], 2),
    "257 leaves": ([3, 257], 1),
    "900 leaves": ([900, 4, 300, 1], 2),
}


@functools.cache
def rows():
    rng = np.random.default_rng(0)
    columns = [
        rng.choice([-np.inf, -1, -0.0, 1, 2.5, np.inf, np.nan], N),
        np.zeros(N),
        rng.permutation(N) % 803 - 1,
        rng.choice(list("abcz"), N),
        rng.integers(320, size=N).astype(str),
        2**62 + rng.integers(-1, 42, N),
    ]
    frame = pl.DataFrame({cuts.feature.name: values for cuts, values in zip(CUTS, columns, strict=True)})
    frame = frame.select(pl.when(pl.Series(rng.random(N) > 0.1)).then(name) for name in frame.columns)
    return pl.concat([frame[:5], frame[5:1100], frame[1100:]])


def random_tree(n_leaves, rng):
    nodes = [{"value": rng.normal()} for _ in range(2 * n_leaves - 1)]
    leaves = [0]
    for left in range(1, len(nodes), 2):
        node, feature = nodes[leaves.pop(rng.integers(min(len(leaves), 8)))], rng.choice([0, 2, 2, 3, 4, 5])
        n_points = len(CUTS[feature].points)
        node.update(feature=feature, left=left)
        if CUTS[feature].feature.kind == "category":
            node["set"] = np.sort(1 + rng.permutation(n_points)[: rng.integers(1, min(n_points, 100) + 1)])
        else:
            cut = rng.integers(n_points + 1)
            node.update(cut=cut, missing_left=cut == 0 or rng.random() < 0.5)
        leaves += [left, left + 1]
    return nodes


@functools.cache
def case(name):
    """A forest, its base scores, and the leaves and scores that it must give."""
    (sizes, n_outputs), rng = FORESTS[name], np.random.default_rng(1)
    forest, base = seams.forest_of(CUTS, [random_tree(size, rng) for size in sizes]), rng.normal(size=n_outputs)
    leaves = naive.forest_leaves(forest, rows())
    return forest, base, leaves, naive.forest_scores(forest, leaves, base)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in (BitVectorPredictor, TreeWalker)
        for name in FORESTS
        if kind is TreeWalker or max(FORESTS[name][0]) <= 256
    ],
)
def test_any_range_of_rows_gets_the_same_bits_and_the_rest_is_untouched(kind, name):
    forest, base, _, scores = case(name)
    with seams.open_method(kind, forest, rows()) as (method, readers):
        for start, stop in [(0, N), (0, 1), (0, 17), (0, 511), (0, 512), (0, 513), (3, 1028), (N - 1, N)]:
            found = np.repeat(base[:, None], N, axis=1)
            expected = found.copy()
            expected[:, start:stop] = scores[:, start:stop]
            method.add_scores(readers, start, stop, found)
            assert_array_equal(found, expected)


@pytest.mark.parametrize("name", FORESTS)
def test_the_scorer_finds_a_method_for_any_forest(name):
    forest, base, leaves, scores = case(name)
    assert_array_equal(seams.scores_of(forest, base, rows()), scores)
    assert_array_equal(seams.leaves_of(forest, rows()), leaves)


@pytest.mark.parametrize("name", ["256 leaves", "900 leaves"])
def test_enough_rows_for_several_threads_and_calls(name):
    forest, base, leaves, scores = case(name)
    many = pl.concat([rows()] * 60)
    assert_array_equal(seams.scores_of(forest, base, many), np.tile(scores, 60))
    assert_array_equal(seams.leaves_of(forest, many), np.tile(leaves, (60, 1)))


@pytest.mark.parametrize("kind", [BitVectorPredictor, TreeWalker])
@pytest.mark.parametrize("missing_left", [False, True])
def test_every_cut_of_a_feature_with_more_than_a_byte_of_them(kind, missing_left):
    split = {"feature": 0, "left": 1, "missing_left": missing_left}
    stumps = [[split | {"cut": cut}, {"value": 0}, {"value": 1}] for cut in range(1, 801)]
    forest, scores = seams.forest_of([CUTS[2]], stumps), np.zeros((1, 802))
    with seams.open_method(kind, forest, pl.Series("c_many", [*range(801), None])) as (method, readers):
        method.add_scores(readers, 0, 802, scores)
    assert scores[0].tolist() == [*range(801), 0 if missing_left else 800]


def test_small_sets_of_very_many_labels_take_little_memory():
    labels, rng = [f"{k:05}" for k in range(60_000)], np.random.default_rng(0)
    sets = [np.sort(1 + rng.choice(40, size, replace=False)) * 1499 for size in rng.integers(0, 20, 300)]
    stumps = [[{"feature": 0, "left": 1, "set": own}, {"value": 1}, {"value": 0}] for own in sets]
    forest = seams.forest_of([seams.label_cuts("x", labels)], stumps)
    bins = np.append(np.arange(1, 41) * 1499, [1, 1500, 60_000])
    series, expected = (
        pl.Series("x", [*(labels[bin - 1] for bin in bins), None]),
        sum(np.isin([*bins, 0], own) for own in sets),
    )
    for kind in (BitVectorPredictor, TreeWalker):
        with seams.open_method(kind, forest, series) as (method, readers):
            method.add_scores(readers, 0, len(series), scores := np.zeros((1, len(series))))
        assert_array_equal(scores[0], expected)
    assert sum(np.asarray(part).nbytes for part in method.program) < 3 * (
        forest.nodes.nbytes + forest.set_bins.nbytes
    )
