"""Sampling rows and columns."""

import numpy as np
import polars as pl
import pytest
from jobs import POLICIES, SAMPLING, data, fit, paths, predicted, root_covers, score, shuffled

METHODS = ["uniform", "gradient_based"]


@pytest.fixture(scope="module")
def wide():
    """Twenty features that matter equally, so that a tree uses all that it may."""
    x = np.random.default_rng(0).normal(size=(2000, 20))
    return pl.DataFrame(x).with_columns(y=x.sum(axis=1))


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_each_tree_draws_its_own_share_of_the_rows(wide, rate):
    counts = root_covers(wide.boost.fit("y", n_estimators=100, max_depth=1, subsample=rate))
    spread = np.sqrt(len(wide) * rate * (1 - rate))
    assert counts.mean() == pytest.approx(rate * len(wide), abs=0.4 * spread)
    assert counts.std() == pytest.approx(spread, rel=0.3)


def test_gradient_based_samples_stand_for_all_rows(wide):
    options = {"n_estimators": 100, "max_depth": 1, "subsample": 0.2, "sampling_method": "gradient_based"}
    covers = root_covers(wide.boost.fit("y", **options))
    assert covers.mean() == pytest.approx(len(wide), rel=0.02)
    assert covers.std() > 0


def test_gradient_based_sampling_finds_the_few_rows_that_matter():
    x = np.random.default_rng(0).integers(0, 200, 10_000)
    frame = pl.DataFrame({"x": x, "y": 100.0 * (x % 50 == 0)})
    uniform, gradient_based = (
        score(frame.boost.fit("y", n_estimators=30, subsample=0.02, sampling_method=method), frame)
        for method in METHODS
    )
    assert gradient_based < 0.8 * uniform


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("rate", "expected"), [(0.01, 1), (0.15, 3), (0.29, 5)])
def test_columns_by_tree(wide, rate, expected, policy):
    model = wide.boost.fit("y", n_estimators=30, colsample_bytree=rate, **POLICIES[policy])
    used = [frozenset().union(*tree) for tree in paths(model)]
    assert max(map(len, used)) == expected
    assert len(frozenset().union(*used)) >= 12


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("options", "per_level"),
    [({"colsample_bylevel": 0.1}, 2), ({"colsample_bytree": 0.5, "colsample_bylevel": 0.1}, 1)],
)
def test_columns_by_level_are_a_share_of_the_trees(wide, options, per_level, policy):
    trees = paths(wide.boost.fit("y", n_estimators=20, **options, **POLICIES[policy]))
    assert max(len({p[depth] for p in tree if len(p) > depth}) for tree in trees for depth in range(4)) == per_level
    assert max(len(set().union(*tree)) for tree in trees) > per_level


def test_columns_by_node_are_drawn_for_each_node(wide):
    frame = wide.with_columns(y=pl.col("column_7"))
    trees = paths(frame.boost.fit("y", n_estimators=300, max_depth=2, learning_rate=1e-4, colsample_bynode=0.25))
    assert np.mean([tree[0][0] == "column_7" for tree in trees]) == pytest.approx(0.25, abs=0.08)
    sides = [(tree[0][-1] == "column_7") + (tree[-1][-1] == "column_7") for tree in trees]
    assert np.mean(np.array(sides) == 1) == pytest.approx(2 * 0.25 * 0.75, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_only_the_seed_changes_a_sampled_model(method):
    frame, options = data("binary", 50_000), SAMPLING | {"sampling_method": method, "n_estimators": 4}
    model = fit("binary", frame, n_threads=1, **options)
    for n_threads, cache in [(2, None), (7, 2)]:
        rows = shuffled(frame, n_threads)
        other = fit("binary", rows, n_threads=n_threads, max_cached_hist_node=cache, **options)
        assert other.to_bytes() == model.to_bytes()
    expected = model.predict(frame, "raw")
    assert fit("binary", frame[:, ::-1], **options).predict(frame, "raw").equals(expected)
    assert not fit("binary", frame, seed=1, **options).predict(frame, "raw").equals(expected)


def test_a_lazy_join_gives_one_model():
    frame = data("huber", 20_000).with_row_index()
    joined = frame.lazy().drop("y").join(shuffled(frame).lazy().select("index", "y"), on="index").drop("index")
    models = [fit("huber", rows, valid=0.2, **SAMPLING) for rows in (joined, joined, frame.drop("index"))]
    assert len({model.to_bytes() for model in models}) == 1


@pytest.mark.parametrize("method", METHODS)
def test_copies_of_a_row_are_drawn_independently(method):
    rng = np.random.default_rng(0)
    cell, rates = rng.integers(0, 8, 1_000_000), np.linspace(0.1, 0.9, 8)

    def features(cell):
        return pl.DataFrame({f"bit{k}": (cell >> k & 1) == 1 for k in range(3)})

    frame = features(cell).with_columns(y=rng.random(len(cell)) < rates[cell])
    model = frame.boost.fit(
        "y", n_estimators=10, learning_rate=0.6, subsample=0.5, sampling_method=method, valid=0.2
    )
    assert predicted(model, features(np.arange(8)), "proba") == pytest.approx(rates, abs=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize("y", [[1.0, 2.0, 3.0], [2.0, 2.0, 2.0]], ids=["varied", "constant"])
def test_a_sample_of_no_rows_does_no_harm(y, objective, method):
    frame = pl.DataFrame({"x": [1, 2, 3], "y": y})
    options = {"subsample": 0.01, "sampling_method": method, "reg_lambda": 0, "min_child_weight": 0}
    with pytest.warns(UserWarning, match="no tree made a split"):
        model = frame.boost.fit("y", objective=objective, n_estimators=20, **options)
    assert predicted(model, frame) == pytest.approx([2, 2, 2], abs=1)
