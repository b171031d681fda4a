"""Forests with shared trees: scoring, editing and averaging, against the trees as they are shown."""

from dataclasses import replace

import naive
import numpy as np
import pytest
import seams
from forests import CUTS, random_tree, rows
from numpy.testing import assert_allclose, assert_array_equal

from plboost.model.editing import (
    compacted,
    first_trees,
    interleaved,
    joined,
    of_output,
    scaled,
    take_rounds,
    unshared,
)
from plboost.numerics.single import to_single


def mixed_forest(kinds, n_outputs, seed=0, most_leaves=20, scale=1.0):
    """A round for each letter: `s` is a shared tree, and `a` a tree for each output. Also the same as shown."""
    rng, stored, shown, shared, vectors = np.random.default_rng(seed), [], [], [], []
    for kind in kinds:
        trees = [random_tree(rng.integers(most_leaves // 2, most_leaves + 1), rng) for _ in range(n_outputs)]
        if kind == "s":
            leaves = [at for at, node in enumerate(trees[0]) if "left" not in node]
            own = to_single(rng.normal(size=(len(leaves), n_outputs)) * scale)
            values = [dict(zip(leaves, column, strict=True)) for column in own.T] + [{}]
            *trees, bare = (
                [node | {"value": each.get(at, 0)} for at, node in enumerate(trees[0])] for each in values
            )
            shared.append(len(stored))
            vectors.append(own)
        stored += [bare] if kind == "s" else trees
        shown += trees
    forest = seams.forest_of(CUTS, stored)
    if shared:
        forest = replace(forest, shared=np.array(shared), vectors=np.concatenate(vectors))
    return forest, seams.forest_of(CUTS, shown)


def scores(forest, n_outputs):
    return seams.scores_of(forest, np.arange(n_outputs, dtype=float), rows())


@pytest.mark.parametrize("kinds", ["s", "sssssssss", "asassssssa"])
@pytest.mark.parametrize(
    ("n_outputs", "most_leaves", "scale"), [(2, 1, 1), (4, 20, 1e99), (5, 600, 1), (9, 256, 1)]
)
def test_scores_have_the_bits_of_the_trees_that_are_shown(kinds, n_outputs, most_leaves, scale):
    forest, shown = mixed_forest(kinds, n_outputs, most_leaves=max(2, most_leaves), scale=scale)
    assert forest.vectors.dtype == (np.float32 if scale == 1 else np.float64)
    assert_array_equal(scores(forest, n_outputs), scores(shown, n_outputs))
    assert_array_equal(seams.leaves_of(forest, rows()), seams.leaves_of(shown, rows()))
    assert_array_equal(unshared(forest).nodes, shown.nodes)


def test_against_a_naive_walk():
    forest, shown = mixed_forest("sas", 3)
    expected = naive.forest_scores(shown, naive.forest_leaves(shown, rows()), np.arange(3.0))
    assert_array_equal(scores(forest, 3), expected)


def test_editing():
    (forest, shown), (other, other_shown) = mixed_forest("sassa", 3), mixed_forest("as", 3, seed=1)
    for n_rounds in range(1, 6):
        first = compacted(first_trees(forest, 3 * n_rounds))
        assert_array_equal(scores(first, 3), scores(first_trees(shown, 3 * n_rounds), 3))
    assert_array_equal(scores(joined(compacted(other), forest), 3), scores(joined(other_shown, shown), 3))
    assert_array_equal(scores(of_output(forest, 2, 3), 1), scores(of_output(shown, 2, 3), 1))


@pytest.mark.parametrize("kinds", [["aaa", "aa"], ["ssss", "aaa", "sas"], ["s"]], ids=str)
def test_members_are_averaged_and_can_be_told_apart_again(kinds):
    forests = [compacted(mixed_forest(own, 3, seed)[0]) for seed, own in enumerate(kinds)]
    whole = interleaved(forests, 3)
    assert whole.n_shown == 3 * len("".join(kinds))
    expected = np.mean([scores(each, 3) for each in forests], axis=0)
    assert_allclose(scores(scaled(whole, 1 / len(kinds), 0), 3), expected, atol=1e-6)
    for at, own in enumerate(forests):
        assert_array_equal(scores(take_rounds(whole, np.arange(at, 10, len(kinds)), 3), 3), scores(own, 3))


def test_the_first_rounds_of_an_average_are_the_average_of_first_rounds():
    one, other = mixed_forest("ssss", 2)[0], mixed_forest("aaa", 2, seed=1)[0]
    expected = (scores(first_trees(one, 6), 2) + scores(first_trees(other, 4), 2)) / 2
    assert_allclose(scores(first_trees(scaled(interleaved([one, other], 2), 0.5, 0), 10), 2), expected, atol=1e-12)


def test_scaling_spares_the_earlier_trees():
    forest = mixed_forest("sasa", 2)[0]
    expected = (scores(forest, 2) + scores(first_trees(forest, 4), 2)) / 2
    assert_allclose(scores(scaled(forest, 0.5, 4), 2), expected, atol=1e-12)
