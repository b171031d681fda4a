"""Averaged members, with and without crosses, under every other feature of a fit."""

import numpy as np
import polars as pl
import pytest
from crossed import CROSSES, FEATURES, MEMBERS, OPTIONS, fit, rows
from frames import chunked, raw, shuffled
from jobs import JOBS, data, score
from jobs import fit as fit_job
from numpy.testing import assert_allclose, assert_array_equal

import plboost
from plboost import OptionError
from plboost.sklearn import BoostRegressor

PLANS = {
    "plain": {},
    "stopped": {"valid": 0.2, "n_estimators": 60, "learning_rate": 1.0, "early_stopping_rounds": 3},
    "shared": {"target": "grade", "multi_strategy": "multi_output_tree", "metric": "logloss"},
    "mixed": {
        "target": "grade",
        "members": [*MEMBERS, {"multi_strategy": "multi_output_tree", "crosses": CROSSES}],
    },
    "approx": {"target": "grade", "tree_method": "approx", "max_bin": 16},
    "trend": {"trend": "c", "objective": "absolute_error"},
    "interval": {"interval": 0.8, "n_estimators": 4},
}


def averaged(frame=None, **options):
    return fit(frame, **{"members": MEMBERS} | options)


@pytest.mark.parametrize("target", ["y", "grade"])
def test_the_model_is_the_mean_of_its_members(target):
    members = [{"crosses": CROSSES}, {"max_depth": 2, "learning_rate": 0.5}, {"reg_lambda": 50}]
    alone = [
        raw(fit(target=target, n_estimators=n, **own), rows()) for own, n in zip(members, (3, 2, 2), strict=True)
    ]
    assert_allclose(raw(fit(target=target, members=members), rows()), np.mean(alone, axis=0), atol=1e-12)


@pytest.mark.parametrize("job", JOBS)
def test_history_is_that_of_the_mean_for_every_objective(job):
    members, valid = [{"crosses": [("c", "*", "d")]}, {"subsample": 0.7}], data(job, seed=1)
    model, short = (fit_job(job, members=members, valid=valid, n_estimators=n, class_weight=None) for n in (4, 3))
    if job != "function":
        assert model.history["value"][2:].to_list() == pytest.approx([score(short, valid), score(model, valid)])
    unwatched = fit_job(job, members=members, n_estimators=4, class_weight=None)
    assert_array_equal(raw(unwatched, valid), raw(model, valid))


@pytest.mark.parametrize("plan", PLANS)
def test_same_rows_same_model(plan):
    model = averaged(**PLANS[plan], n_threads=1)
    other = averaged(chunked(shuffled(rows())).lazy(), **PLANS[plan], n_threads=5, max_cached_hist_node=4)
    assert other.to_bytes() == model.to_bytes()
    assert_array_equal(raw(averaged(**PLANS[plan], features=FEATURES[::-1]), rows()), raw(model, rows()))


@pytest.mark.parametrize("plan", PLANS)
def test_its_options_repeat_a_fit(plan):
    model = plboost.load(averaged(**PLANS[plan]).to_bytes())
    again = fit(target=model.target, valid=PLANS[plan].get("valid"), **model.options)
    assert_array_equal(raw(again, rows()), raw(model, rows()))


def test_its_options_serve_other_features():
    model = fit(features=["a", "c", "code"], **averaged().options)
    assert [each.name for each in model._ensemble.forest.crosses.values()] == ["a - 0.5 * c"]


@pytest.mark.parametrize(("plan", "last"), [("plain", 1), *((plan, 4) for plan in PLANS)])
def test_a_resumed_fit_gives_the_same_bytes(plan, last, tmp_path):
    def interrupt(round):
        if round.round == last:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        averaged(**PLANS[plan], checkpoint=tmp_path / "saved", callbacks=[interrupt])
    heard = []
    resumed = averaged(shuffled(rows()), **PLANS[plan], checkpoint=tmp_path / "saved", callbacks=[heard.append])
    assert [each.round for each in heard] == list(range(last + 1, last + 1 + len(heard)))
    assert resumed.to_bytes() == averaged(**PLANS[plan]).to_bytes()


def test_stopping_keeps_the_best_rounds_of_the_mean():
    valid = rows(seed=1)
    model = averaged(**PLANS["stopped"] | {"valid": valid})
    assert model.n_rounds == model.history["value"].arg_min() + 1 == len(model.history) - 3
    assert score(model, valid) == pytest.approx(model.history["value"].min())
    assert averaged(callbacks=[lambda each: each.round == 2]).to_bytes() == averaged(n_estimators=2).to_bytes()


@pytest.mark.parametrize("target", ["y", "grade"])
@pytest.mark.parametrize(
    "before", [{}, {"members": MEMBERS}, {"crosses": CROSSES}], ids=["plain", "members", "crosses"]
)
def test_training_on(target, before, tmp_path):
    first, new = fit(target=target, **before), rows(seed=1).with_columns(pl.col("shop").replace("7", "new"))
    options = {"target": target, "init_model": first, "n_estimators": 4, "valid": rows(seed=2)}
    model = plboost.load(averaged(new, **options).to_bytes())
    assert score(model, rows(seed=2)) == pytest.approx(model.history["value"][-1])
    assert score(model, rows(seed=2)) < score(first, rows(seed=2))
    assert (
        model.trees()
        .select("value", "threshold")
        .head(len(first.trees()))
        .equals(first.trees().select("value", "threshold"))
    )
    values = model.predict(new, "shap").struct.unnest()
    total = values.sum_horizontal() if target == "y" else values["low"].struct.unnest().sum_horizontal()
    assert_allclose(total, raw(model, new).reshape(len(new), -1)[:, 0], atol=1e-12)
    averaged(new, **options, checkpoint=tmp_path / "saved", callbacks=[lambda each: each.round == 10])
    assert averaged(shuffled(new), **options, checkpoint=tmp_path / "saved").to_bytes() == model.to_bytes()


def test_training_on_with_crosses_equals_one_long_run():
    first = fit(crosses=CROSSES, n_estimators=3)
    assert fit(init_model=first, n_estimators=4).to_bytes() == fit(crosses=CROSSES).to_bytes()


def test_training_on_where_a_crossed_column_has_become_empty_or_wide():
    first = averaged()
    for column in (pl.lit(None), pl.col("count") + 2**60):
        frame = rows().with_columns(count=column, colour=None)
        model = plboost.load(fit(frame, init_model=first).to_bytes())
        assert model.predict_row(rows().row(0, named=True), "shap") == model.predict(rows(), "shap")[0]
        assert model.predict(rows(), "leaf").arr.get(2).equals(first.predict(rows(), "leaf").arr.get(2))


def test_datasets_and_pages(tmp_path):
    expected, learning = averaged(max_bin=16).to_bytes(), {name: OPTIONS[name] for name in list(OPTIONS)[2:]}
    with rows().boost.dataset("y", features=FEATURES, categorical="code", max_bin=16, members=MEMBERS) as dataset:
        assert [dataset.fit(**learning).to_bytes() for _ in range(2)] == [expected] * 2
        dataset.save(tmp_path / "rows")
    with plboost.load_dataset(tmp_path / "rows") as dataset:
        assert dataset.fit(**learning).to_bytes() == expected
    assert averaged(rows().lazy(), max_bin=16, memory_limit="170KB").to_bytes() == expected


def test_intervals_follow_the_members_own_rates():
    """The copies that calibrate them go the same way in fewer steps."""
    shared, own = (
        {"learning_rate": 0.05, "members": [{}, {}]},
        {"learning_rate": 0.001, "members": [{"learning_rate": 0.05}] * 2},
    )
    first, second = (
        fit(interval=0.8, n_estimators=60, **each).predict(rows(), "interval") for each in (shared, own)
    )
    assert first.equals(second)


def test_cv_and_scikit_learn():
    result = rows().boost.cv("y", folds=2, members=MEMBERS, **OPTIONS)
    assert all(each.options["members"] == averaged().options["members"] for each in result.models)
    options = {name: value for name, value in OPTIONS.items() if name != "features"}
    estimator = BoostRegressor(members=MEMBERS, crosses=CROSSES[:1], **options).fit(rows()[FEATURES], rows()["y"])
    assert_array_equal(estimator.predict(rows()[FEATURES]), raw(averaged(crosses=CROSSES[:1]), rows()))
    assert estimator.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        *((each, "`members` must be") for each in ([], 3, {"max_depth": 2}, [None], [{}] * 65)),
        ([{"max_bin": 16}], "'max_bin', in which members cannot differ"),
        ([{"max_depth": -1}], "`max_depth` must be"),
        ([{}, {"sampling_method": "gradient_based"}], "`sampling_method` has no effect"),
    ],
)
def test_bad_members(members, message):
    with pytest.raises(OptionError, match=message):
        fit(members=members)
