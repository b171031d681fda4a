"""Interaction and monotone constraints hold, whatever they are combined with."""

import numpy as np
import polars as pl
import pytest
from jobs import JOBS, POLICIES, SAMPLING, data, fit, paths, predicted, score, weighted

from plboost import BoostWarning

PARTNERS = {
    "alone": {},
    "weights": {"weight": "w"},
    "sampling": SAMPLING,
    "gradient-based": {"subsample": 0.4, "sampling_method": "gradient_based"},
    "refit": {"objective": "absolute_error"},
    "small cache": {"max_cached_hist_node": 2},
    "categorical": {"categorical": "c"},
    "penalties": {"reg_alpha": 1, "max_delta_step": 0.5, "min_child_samples": 5},
}
SIGNS = {"a": 1, "b": -1, "d": 1}


def used_together(model):
    return {frozenset(path) for tree in paths(model) for path in tree}


def is_within(model, groups):
    return all(len(path) <= 1 or any(path <= set(group) for group in groups) for path in used_together(model))


def worst_step(model, frame, name, sign, output="raw"):
    """The least signed change, as one feature of 100 rows passes over all of its values."""
    values = frame.select(pl.col(name).drop_nulls().unique().sort())
    grid = frame.head(100).drop(name).join(values, how="cross", maintain_order="left_right")
    return (sign * np.diff(predicted(model, grid, output).reshape(100, len(values), -1), axis=1)).min()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("partner", PARTNERS)
@pytest.mark.parametrize("groups", [["ab", "bc"], ["ab", "bc", "ac"]], ids="-".join)
def test_every_path_stays_within_one_group(groups, partner, policy):
    a, b, c, alone = np.random.default_rng(0).integers(0, 6, (4, 1000))
    frame = weighted(pl.DataFrame({"a": a, "b": b, "c": c, "alone": alone, "y": (a * b * c + 8 * alone) / 50}))
    options = {"features": ["a", "b", "c", "alone"], "n_estimators": 60} | PARTNERS[partner] | POLICIES[policy]
    model = frame.boost.fit("y", interaction_constraints=[list(group) for group in groups], **options)
    assert is_within(model, groups)
    assert {*map(frozenset, groups), frozenset(["alone"])} <= used_together(model)
    assert not is_within(frame.boost.fit("y", **options), groups)


@pytest.mark.parametrize("policy", POLICIES)
def test_more_than_64_features_and_groups(policy):
    x, names = np.random.default_rng(0).integers(0, 3, (1500, 140)), [f"x{k:03}" for k in range(140)]
    y = sum(x[:, k] * x[:, k + 1] * x[:, k + 2] for k in (0, 63, 127, 137))
    groups = [names[k : k + 2] for k in range(139)]
    frame = pl.DataFrame(x, names).with_columns(y=y)
    model = frame.boost.fit("y", n_estimators=60, interaction_constraints=groups, **POLICIES[policy])
    assert is_within(model, groups)
    for k in (0, 63, 127, 137):
        assert {frozenset(groups[k]), frozenset(groups[k + 1])} & used_together(model)


def test_a_node_with_no_candidate_becomes_a_leaf():
    model = fit("huber", interaction_constraints=[["a"], ["b"], ["c"]], colsample_bynode=0.2, n_estimators=40)
    assert max(map(len, used_together(model))) == 1
    assert min(map(len, paths(model))) <= 2 < max(map(len, paths(model)))


def test_constraints_that_forbid_nothing_change_nothing():
    frame = data("huber")
    model = fit("huber", interaction_constraints=[frame.drop("y").columns], monotone_constraints={"kind": 0})
    assert model.predict(frame).equals(fit("huber").predict(frame))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("job", JOBS)
def test_both_constraints_hold_under_every_objective(job, policy):
    frame, groups = weighted(data(job)), [["a", "b", "kind"], ["b", "c", "d"]]
    options = {"n_estimators": 15, "learning_rate": 0.4, "weight": "w"} | SAMPLING | POLICIES[policy]
    model = fit(job, frame, monotone_constraints=SIGNS, interaction_constraints=groups, **options)
    assert is_within(model, groups)
    assert {"a", "b"} <= frozenset().union(*used_together(model))
    for name, sign in SIGNS.items():
        assert worst_step(model, frame, name, sign) >= 0
    assert worst_step(fit(job, frame, **options), frame, "a", 1) < 0


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("partner", PARTNERS)
def test_monotone_with_each_other_option(partner, policy):
    frame = weighted(data("huber"), (0.01, 1.5, 40))
    options = {"features": ["a", "b", "c", "d", "kind"], "n_estimators": 25} | PARTNERS[partner] | POLICIES[policy]
    model = frame.boost.fit("y", monotone_constraints=SIGNS, **options)
    for name, sign in SIGNS.items():
        assert worst_step(model, frame, name, sign) >= 0
    assert score(model, frame) < 0.9 * frame["y"].std()


def test_sorted_quantiles_are_still_monotone():
    model = fit("quantile", quantiles=[0.45, 0.5, 0.55], monotone_constraints={"a": 1}, learning_rate=0.7)
    assert worst_step(model, data("quantile"), "a", 1, "value") >= 0


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_a_true_constraint_costs_no_accuracy(objective):
    train, test = data("huber", 3000), data("huber", 3000, seed=1)
    free, bound = (
        score(train.boost.fit("y", objective=objective, n_estimators=60, monotone_constraints=signs), test)
        for signs in (None, {"b": -1})
    )
    assert bound < 1.02 * free


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Date, pl.Duration("ms"), pl.Decimal(9, 2)], ids=str)
def test_any_ordered_dtype_can_be_constrained(dtype):
    frame = pl.DataFrame({"x": pl.Series([0, 1] * 20).cast(dtype), "y": [0.0, 5.0] * 20})
    rising = frame.boost.fit("y", n_estimators=3, monotone_constraints={"x": 1})
    with pytest.warns(BoostWarning, match="no tree made a split.*monotone_constraints"):
        falling = frame.boost.fit("y", n_estimators=3, monotone_constraints={"x": -1})
    assert (rising.predict(frame).n_unique(), falling.predict(frame).n_unique()) == (2, 1)
