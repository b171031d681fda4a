"""The crosses and members that a fit chooses, and what each `effort` spends on them."""

import functools
import itertools

import numpy as np
import polars as pl
import pytest
from frames import chunked, raw, shuffled
from jobs import score
from numpy.testing import assert_allclose, assert_array_equal

import plboost
from plboost import OptionError
from plboost.training.tuning.effort import EFFORTS


@functools.cache
def rows(seed=0, n_rows=1200):
    """`y` is a function of one sum of features that differ in scale. `steps` runs along the axes."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.normal(size=(4, n_rows))
    noise = rng.normal(size=n_rows) / 4
    targets = {"y": np.sin(1.5 * (a - b + c)) + noise, "steps": np.sign(a) + np.sign(b) + noise, "noise": noise}
    return pl.DataFrame({"a": a, "b": 1000 * b, "c": c, "d": d} | targets)


def fit(frame=None, target="y", **options):
    return plboost.fit(rows() if frame is None else frame, target, **{"features": list("abcd")} | options)


@functools.cache
def at(effort):
    return fit(effort=effort, n_threads=1)


def crosses_of(model):
    return [each for member in model.options.get("members", []) for each in member.get("crosses", [])]


def names_in(cross):
    return set(cross) if isinstance(cross, dict) else set(cross[::2])


def test_the_sum_that_matters_is_found():
    sums = [each for each in crosses_of(at("normal")) if isinstance(each, dict) and set(each) == set("abc")]
    ratios = [(1000 * each["b"] / each["a"], each["c"] / each["a"]) for each in sums]
    assert any(each == pytest.approx((-1, 1), abs=0.25) for each in ratios)


def test_more_effort_gives_more_members_and_a_lower_loss():
    plain = fit(crosses=[])
    assert not crosses_of(plain)
    assert [len(at(effort).options["members"]) for effort in EFFORTS] == [2, 3, 10]
    losses = [score(model, rows(1, 5000)) for model in (plain, *map(at, EFFORTS))]
    assert all(later < earlier for earlier, later in itertools.pairwise(losses))


def test_normal_is_the_default():
    assert_array_equal(raw(fit(), rows()), raw(at("normal"), rows()))


@pytest.mark.parametrize("effort", EFFORTS)
def test_same_rows_same_model(effort):
    other = fit(chunked(shuffled(rows())).lazy(), effort=effort, n_threads=3, features=list("dcba"))
    assert_array_equal(raw(other, rows(1)), raw(at(effort), rows(1)))


@pytest.mark.parametrize("effort", EFFORTS)
def test_its_options_repeat_the_fit_and_its_file_the_model(effort):
    model = plboost.load(at(effort).to_bytes())
    assert_array_equal(raw(fit(**model.options), rows(1)), raw(at(effort), rows(1)))
    shap = model.predict(rows()[:20], "shap").struct.unnest()
    assert shap.columns == [*"abcd", "(base)"]
    assert_allclose(shap.sum_horizontal(), model.predict(rows()[:20]), atol=1e-9)


@pytest.mark.parametrize("target", ["steps", "noise"])
def test_where_crosses_cannot_help_they_cost_nothing(target):
    test = rows(1, 5000)
    assert score(fit(target=target), test) < 1.01 * score(fit(target=target, crosses=[]), test)


def test_a_fast_fit_of_a_weak_signal_is_one_plain_model():
    assert "members" not in fit(target="noise", effort="fast").options


def test_a_fast_fit_takes_larger_trees_where_the_rounds_run_out():
    frame = rows(0, 6000).with_columns(y=(3 * pl.col("a")).sin() * (3 * pl.col("c")).sin())
    small, large = (fit(frame, target, effort="fast").options["max_leaves"] for target in ("noise", "y"))
    assert large == 4 * small


def test_a_pair_of_categories_is_found():
    rng = np.random.default_rng(0)
    first, second, other = rng.integers(30, size=(3, 8000))
    y = rng.normal(size=(30, 30))[first, second] + rng.normal(size=8000)
    frame = pl.DataFrame({"first": first, "second": second, "other": other}).cast(pl.String).with_columns(y=y)
    assert {frozenset(names_in(each)) for each in crosses_of(frame.boost.fit("y"))} == {
        frozenset(("first", "second"))
    }


@pytest.mark.parametrize("effort", ["fast", "normal"])
@pytest.mark.parametrize(
    "constraint", [{"monotone_constraints": {"c": 1}}, {"interaction_constraints": [["a", "b", "d"], ["c"]]}]
)
def test_no_cross_is_proposed_that_would_break_a_constraint(constraint, effort):
    frame = rows().with_columns(y=(pl.col("a") - pl.col("b") / 1000).mul(2).sin() + pl.col("c") + pl.col("noise"))
    crosses = crosses_of(fit(frame, effort=effort, **constraint))
    assert crosses and not any("c" in names_in(each) for each in crosses)


@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_given_members_and_crosses_are_kept(effort):
    members, crosses = [{"max_depth": 2}, {}], [["a", "+", "c"]]
    assert fit(members=members, effort=effort).options["members"] == members
    model = fit(crosses=crosses, effort=effort)
    assert model.options["crosses"] == crosses and not crosses_of(model)


def test_many_rows_get_one_member(monkeypatch):
    monkeypatch.setitem(EFFORTS, "normal", EFFORTS["normal"]._replace(averaged_rows=1000))
    (member,) = fit().options["members"]
    assert member["crosses"]


def test_a_model_keeps_near_the_size_that_its_effort_allows(monkeypatch):
    allowed = len(fit(crosses=[]).to_bytes()) / 2
    monkeypatch.setitem(EFFORTS, "normal", EFFORTS["normal"]._replace(n_bytes=allowed))
    assert 0.5 * allowed < len(fit(crosses=[]).to_bytes()) < 1.3 * allowed


def test_an_unknown_effort_is_refused():
    with pytest.raises(OptionError, match="'fast', 'normal', 'best'"):
        fit(effort="high")


def test_trees_are_sized_for_the_members_that_are_kept():
    assert all("crosses" in member for member in at("normal").options["members"])
    assert at("normal").options["max_leaves"] < fit(crosses=[]).options["max_leaves"] / 4


def test_trials_of_several_targets_side_by_side_choose_as_one_thread_does():
    models = {fit(rows(0, 400), ["steps", "noise"], n_threads=n_threads).to_bytes() for n_threads in (1, 2, 4, 5)}
    assert len(models) == 1


def test_training_goes_on_from_a_model_of_any_effort():
    assert fit(init_model=at("fast"), n_estimators=7).n_rounds == at("fast").n_rounds + 7


def test_the_options_of_a_call_beat_those_of_inherited_members():
    first = fit(members=[{"crosses": [("a", "+", "c")], "max_depth": 5}] * 2, n_estimators=2)
    added = fit(init_model=first, n_estimators=9, crosses=[], max_depth=1).trees().filter(pl.col("tree") >= 2)
    assert added.height == 9 * 3
    assert added["encoding"].null_count() == added.height
    crossed = fit(init_model=fit(crosses=[], n_estimators=1), members=first.options["members"], n_estimators=2)
    assert crosses_of(crossed)


def test_mistakes_in_members_are_named():
    with pytest.raises(OptionError, match=r"`crosses=\[\]` turns crosses off, but `members` has some"):
        fit(**at("fast").options, crosses=[])
    with pytest.raises(OptionError, match=r"`members`.*'typo'"):
        fit(members=[{"crosses": [("a", "/", "typo")]}], n_estimators=2)
    with pytest.raises(OptionError, match="in `members`, `max_depth` must be"):
        fit(members=[{"max_depth": -1}], n_estimators=2)
    assert fit(**at("fast").options, features=["b", "d"]).features == ["b", "d"]
