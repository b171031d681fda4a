"""Both ways of scoring, against a descent of the forest one row at a time."""

import functools
import itertools

import naive
import numpy as np
import polars as pl
import pytest
import seams
from forests import CUTS, N, random_tree, rows
from numpy.testing import assert_array_equal

from plboost.model.predict.bitvector import BitVectorPredictor
from plboost.model.predict.row import RowScorer
from plboost.model.predict.scorer import Scorer
from plboost.model.predict.walk import TreeWalker

# The leaves of each tree, and the number of outputs.
FORESTS = {
    "no splits": ([1, 1, 1], 1),
    "one stump": ([2], 1),
    "mixed": ([9, 1, 64, 2, 33, 17, 5, 40, 3, 21, 8], 1),
    "three outputs": ([12, 1, 7] * 9, 3),
    "256 leaves": ([256, 129, 255, 256], 2),
    "257 leaves": ([3, 257], 1),
    "900 leaves": ([900, 4, 300, 1], 2),
    "600 trees": ([3, 1, 6] * 200, 2),
}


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


def assert_bit_vectors_score(forest, frame):
    expected = naive.forest_scores(forest, naive.forest_leaves(forest, frame), np.zeros(1))
    with seams.open_method(BitVectorPredictor, forest, frame) as (method, readers):
        method.add_scores(readers, 0, len(frame), scores := np.zeros((1, len(frame))))
    assert_array_equal(scores, expected)
    return method.program


def test_complete_and_other_trees_with_and_without_missing_values():
    """Of two blocks of rows, only the second has one."""
    rng, trees = np.random.default_rng(0), []
    for n_leaves, is_balanced in itertools.product([3, 7, 16, 20, 33, 64, 90, 256], [True, False]):
        trees.append(nodes := [{"value": rng.normal()} for _ in range(2 * n_leaves - 1)])
        for left in range(1, len(nodes), 2):
            split = {"feature": rng.integers(3), "cut": rng.integers(1, 10), "missing_left": rng.random() < 0.5}
            nodes[left // 2 if is_balanced else left - 1].update(split, left=left)
    frame = pl.DataFrame({name: rng.integers(-1, 10, 1024) for name in "abc"})
    frame[1000, "b"] = None
    forest = seams.forest_of([seams.number_cuts(name, np.arange(9.0)) for name in "abc"], trees)
    assert set(assert_bit_vectors_score(forest, frame).depths) == {0, 3, 4, 5, 6, 7, 8}


@pytest.mark.parametrize("n_labels", [1, 40, 70_000])
def test_sets_of_every_size_and_their_complements(n_labels):
    labels, rng = [f"{k:05}" for k in range(n_labels)], np.random.default_rng(0)
    shown = np.sort(rng.choice(n_labels, min(n_labels, 40), replace=False))
    sets = [np.sort(1 + rng.choice(shown, size, replace=False)) for size in range(len(shown) + 1)]
    stumps = [[{"feature": 0, "left": 1, "set": own}, {"value": rng.normal()}, {"value": 0}] for own in sets]
    frame = pl.DataFrame({"x": [*(labels[at] for at in shown), "new", None]})
    assert_bit_vectors_score(seams.forest_of([seams.category_cuts("x", labels)], stumps), frame)


def test_small_sets_of_very_many_labels_take_little_memory():
    labels, rng = [f"{k:05}" for k in range(60_000)], np.random.default_rng(0)
    sets = [np.sort(1 + rng.choice(40, size, replace=False)) * 1499 for size in rng.integers(0, 20, 300)]
    stumps = [[{"feature": 0, "left": 1, "set": own}, {"value": 1}, {"value": 0}] for own in sets]
    forest = seams.forest_of([seams.category_cuts("x", labels)], stumps)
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


@pytest.mark.parametrize("name", FORESTS)
def test_one_row_at_a_time(name):
    forest, base, leaves, scores = case(name)
    scorer = RowScorer(Scorer(forest, base), {cuts.feature.place: at for at, cuts in enumerate(CUTS)})
    own = [[np.nan if value is None else value for value in row] for row in rows().rows()]
    assert_array_equal(np.hstack([scorer.scores(row) for row in own]), scores)
    assert_array_equal([scorer.leaves(row) for row in own], leaves)
