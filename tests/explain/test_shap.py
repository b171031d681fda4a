"""SHAP values against Shapley's definition, summed over every coalition."""

import functools
import itertools
import math

import naive
import numpy as np
import polars as pl
import pytest
import seams
from forests import CUTS, random_tree, rows
from numpy.testing import assert_allclose, assert_array_equal

from plboost.explain.shap import Shap
from plboost.model.predict.scorer import Scorer
from plboost.model.predict.walk import LISTS

# The leaves of each tree, the number of outputs, and the share of leaves that no row reached.
FORESTS = {
    "no splits": ([1, 1], 1, 0),
    "one stump": ([2], 1, 0),
    "mixed": ([9, 1, 64, 2, 3, 33, 1], 1, 0),
    "three outputs": ([12, 1, 7, 1, 5, 20], 3, 0),
    "some empty leaves": ([40, 25], 1, 0.5),
    "no covers": ([20], 1, 1),
    "600 leaves": ([600], 1, 0.05),
}


def shap_of(forest, base, frame):
    return Shap(Scorer(forest, base)).values(seams.matched(forest.cuts, frame))


def covered(nodes, rng, empty):
    for node in reversed(nodes):
        if "left" in node:
            node["cover"] = nodes[node["left"]]["cover"] + nodes[node["left"] + 1]["cover"]
        else:
            node["cover"] = math.exp(3 * rng.normal()) * (rng.random() >= empty)
    return nodes


@functools.cache
def case(name):
    (sizes, n_outputs, empty), rng = FORESTS[name], np.random.default_rng(2)
    return [covered(random_tree(size, rng), rng, empty) for size in sizes], rng.normal(size=n_outputs)


def expected_score(nodes, goes_left, known, at=0):
    """Rows follow the splits on known features, and divide by the covers at the others."""
    if "left" not in (node := nodes[at]):
        return node["value"]
    left = node["left"]
    by_cover = nodes[left]["cover"] / node["cover"] if node["cover"] else 0.5
    share = goes_left[at] if node["feature"] in known else by_cover
    on_left, on_right = (expected_score(nodes, goes_left, known, child) for child in (left, left + 1))
    return share * on_left + (1 - share) * on_right


def shapley(cuts, nodes, frame):
    """The (features + 1, rows) values of one tree."""
    splits, n = [at for at, node in enumerate(nodes) if "left" in node], len(cuts)
    stumps = [[nodes[at] | {"left": 1}, {}, {}] for at in splits]
    goes_left = {}
    if splits:
        goes_left = dict(zip(splits, naive.forest_leaves(seams.forest_of(cuts, stumps), frame).T == 1, strict=True))
    coalitions = [frozenset(each) for size in range(n + 1) for each in itertools.combinations(range(n), size)]
    worth = {known: expected_score(nodes, goes_left, known) for known in coalitions}
    values = np.zeros((n + 1, len(frame)))
    values[-1] = worth[frozenset()]
    for known, feature in itertools.product(coalitions, range(n)):
        if feature not in known:
            values[feature] += (worth[known | {feature}] - worth[known]) / (n * math.comb(n - 1, len(known)))
    return values


@pytest.mark.parametrize("name", FORESTS)
def test_the_values_are_shapleys(name):
    (trees, base), frame = case(name), rows()[:70]
    expected = np.zeros((len(base), len(CUTS) + 1, len(frame)))
    expected[:, -1] = base[:, None]
    for number, nodes in enumerate(trees):
        expected[number % len(base)] += shapley(CUTS, nodes, frame)
    found = shap_of(seams.forest_of(CUTS, trees), base, frame)
    assert_allclose(found, expected, rtol=0, atol=1e-12)
    assert not found[:, 1].any()  # no split uses it


def chain(n_features, depth, rng):
    """A tree whose one long path takes the features in turn, and their cuts."""
    nodes = [{"value": rng.normal()} for _ in range(2 * depth + 1)]
    for level in range(depth):
        nodes[2 * level].update(feature=level % n_features, left=2 * level + 1, cut=level // n_features + 1)
    return [seams.number_cuts(f"x{k:03}", np.arange(depth + 0.0)) for k in range(n_features)], nodes


@pytest.mark.parametrize("n_features", range(1, 11))
def test_there_are_enough_points_for_each_number_of_features_on_a_path(n_features):
    rng = np.random.default_rng(n_features)
    cuts, nodes = chain(n_features, 2 * n_features, rng)
    frame = pl.DataFrame({each.feature.name: rng.choice([0, 1, 2, 2, 2, 2], 40) for each in cuts})
    found = shap_of(seams.forest_of(cuts, [covered(nodes, rng, 0)]), np.zeros(1), frame)
    assert_allclose(found[0], shapley(cuts, nodes, frame), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("n_features", "depth"), [(201, 201), (3, 3000)])
def test_equal_features_share_equally_on_a_very_long_path(n_features, depth):
    """Only the last leaf has a value, and each feature keeps the same share of the cover on the way to it."""
    (cuts, nodes), kept = chain(n_features, depth, np.random.default_rng(0)), 1 - 2 / depth
    for at, node in enumerate(nodes):
        node.update(value=float(at == 2 * depth), cover=kept ** (at // 2) * (1 - kept if at % 2 else 1))
    frame = pl.DataFrame({each.feature.name: [1e9] for each in cuts})
    found = shap_of(seams.forest_of(cuts, [nodes]), np.zeros(1), frame)[0, :, 0]
    assert_allclose(found, [*[(1 - kept**depth) / n_features] * n_features, kept**depth], rtol=1e-10)


@pytest.mark.parametrize("name", ["three outputs", "600 leaves"])
def test_a_row_gets_the_same_bits_in_any_batch_and_on_any_threads(name, monkeypatch):
    trees, base = case(name)
    forest = seams.forest_of(CUTS, trees)
    whole = shap_of(forest, base, rows())
    for start, stop in [(0, 0), (0, 1), (7, 22), (3, 20), (1, 258), (1000, 1301)]:
        assert_array_equal(shap_of(forest, base, rows()[start:stop]), whole[..., start:stop])
    for n_threads in (1, 3):
        monkeypatch.setattr("plboost.model.predict.scorer.default_threads", lambda n=n_threads: n)
        assert_array_equal(shap_of(forest, base, pl.concat([rows()] * 20)), np.tile(whole, 20))


def test_sets_that_are_searched_give_the_values_of_those_that_are_bits(monkeypatch):
    trees, base = case("mixed")
    forest = seams.forest_of(CUTS, trees)
    expected = shap_of(forest, base, rows())
    monkeypatch.setattr("plboost.model.predict.walk._MOST_WORDS", 0)
    assert Scorer(forest, base).walk.program.tests == LISTS
    assert_array_equal(shap_of(forest, base, rows()), expected)
