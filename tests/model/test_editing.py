"""Cutting, compacting and joining forests keeps the leaf that every row reaches."""

import itertools

import naive
import numpy as np
import polars as pl
import pytest
import seams
from numpy.testing import assert_array_equal

from plboost.model.editing import compacted, first_trees, joined

LABELS = list("abcdef")
ROWS = pl.DataFrame(
    list(itertools.product([None, "new", *LABELS], [None, *np.arange(-1, 9, 0.5).tolist()])),
    {"label": pl.String, "number": pl.Float64},
    orient="row",
)
seeds = pytest.mark.parametrize("seed", range(8))


def random_forest(seed, n_trees=3):
    """Each has its own labels and thresholds, and trees that range from a leaf to a few splits."""
    rng = np.random.default_rng(seed)
    cuts = [
        seams.category_cuts("label", rng.choice(LABELS, 4, replace=False).tolist()),
        seams.number_cuts("number", np.sort(rng.choice(8, 5, replace=False)) * 1.0),
    ]

    def tree(n_splits):
        nodes = [{"value": value} for value in rng.normal(size=2 * n_splits + 1)]
        for at, node in enumerate(nodes[:n_splits]):
            on_label = {"feature": 0, "set": sorted(1 + rng.choice(4, rng.integers(1, 3), replace=False))}
            on_number = {"feature": 1, "cut": rng.integers(6), "missing_left": rng.integers(2)}
            node |= (on_label if rng.random() < 0.5 else on_number) | {"left": 2 * at + 1}
        return nodes

    return seams.forest_of(cuts, [tree(rng.integers(4)) for _ in range(n_trees)])


def leaves(forest):
    """By a naive walk, which the scorer must agree with."""
    found = np.array(naive.forest_leaves(forest, ROWS))
    assert_array_equal(seams.leaves_of(forest, ROWS), found)
    return found


@seeds
@pytest.mark.parametrize("n_trees", [1, 3])
def test_the_first_trees(seed, n_trees):
    forest = random_forest(seed)
    assert_array_equal(leaves(first_trees(forest, n_trees)), leaves(forest)[:, :n_trees])


@seeds
def test_compacting_keeps_just_the_cuts_in_use(seed):
    forest = random_forest(seed)
    compact = compacted(forest)
    assert_array_equal(leaves(compact), leaves(forest))
    used = set(forest.set_bins), set(forest.nodes["cut"][forest.nodes["feature"] == 1]) - {0}
    assert [len(cuts.points) for cuts in compact.cuts] == [len(bins) for bins in used]


@seeds
@pytest.mark.parametrize("prepare", [compacted, lambda forest: forest], ids=["compacted", "whole"])
def test_joining_forests_with_other_cuts(seed, prepare):
    first, second = prepare(random_forest(seed, 1 + seed % 3)), random_forest(seed + 100)
    both = joined(first, second)
    assert_array_equal(leaves(both), np.hstack([leaves(first), leaves(second)]))
    assert_array_equal(both.nodes["value"], np.concatenate([first.nodes["value"], second.nodes["value"]]))
