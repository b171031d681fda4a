"""Training with `n_estimators` left out."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import make_classification

from plboost.training.tuning import trials
from plboost.training.tuning.effort import EFFORTS


def rows(n, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    x, shop = rng.normal(size=(4, n)), rng.integers(40, size=n)
    y = np.sin(2 * x[0]) + x[1] * x[2] / 2 + np.cos(shop) / 2 + noise * rng.normal(size=n)
    return pl.DataFrame(dict(zip("abcd", x, strict=True)) | {"shop": shop.astype(str), "y": y})


def loss(model, frame):
    return frame.boost.evaluate(model)["value"][-1]


@pytest.fixture
def tried(monkeypatch):
    """The rows to train on and to score of each trial."""
    seen, booster = [], trials.Booster

    def spy(task, data, params, context):
        seen.append((data, data.valid))
        return booster(task, data, params, context)

    monkeypatch.setattr(trials, "Booster", spy)
    return seen


@pytest.mark.parametrize("noise", [0.1, 0.5, 3])
def test_it_beats_the_fixed_defaults_even_at_their_best_round(noise):
    train, test = rows(1500, noise=noise), rows(5000, 1, noise)
    fixed = train.boost.fit("y", n_estimators=300, valid=test)
    assert loss(train.boost.fit("y"), test) < fixed.history["value"].min()


def test_noise_is_not_learned():
    train, test = rows(1000, noise=1000), rows(3000, 1, noise=1000)
    model = train.boost.fit("y")
    assert model.n_rounds < 100
    assert loss(model, test) < 1.005 * test["y"].std()


@settings(max_examples=12)
@given(st.integers(2, 25), st.sampled_from(["y", pl.col("y") == pl.col("y").max()]), st.integers(0, 9))
def test_few_rows_give_the_same_finite_model_in_any_order(n, target, seed):
    train = rows(n, seed)
    model = train.boost.fit(target)
    assert model.predict(train, "raw").is_finite().all()
    assert train.sample(fraction=1, shuffle=True, seed=seed).boost.fit(target).to_bytes() == model.to_bytes()


def test_twenty_rows_are_enough_to_learn_a_step():
    train = pl.DataFrame({"x": range(20), "y": [x >= 10 for x in range(20)]})
    assert train.boost.fit("y").predict(train).equals(train["y"])


def test_options_that_are_set_win():
    options = {
        "learning_rate": 0.3,
        "max_leaves": 3,
        "reg_lambda": 7.0,
        "split_noise": 0.0,
        "colsample_bylevel": 0.9,
    }
    model = rows(600).boost.fit("y", **options)
    assert model.options.items() >= (options | {"colsample_bynode": 1.0, "label_penalty": 0.75}).items()
    assert model.trees().group_by("tree").len()["len"].max() == 5


def test_the_scale_of_the_weights_and_the_target_does_not_matter():
    train = rows(600).with_columns(w=1 + pl.col("d").abs())
    model = train.boost.fit("y", weight="w", features=["a", "b"])
    scaled = train.boost.fit(pl.col("y") * 1024, weight=pl.col("w") / 2**20, features=["a", "b"])
    assert scaled.options["reg_lambda"] == pytest.approx(model.options["reg_lambda"] / 2**20, rel=0.01)
    assert_allclose((scaled.predict(train) / 1024 - model.predict(train)).std(), 0, atol=0.15)


def test_valid_plays_no_part_in_the_choices():
    train = rows(600)
    alone, stopped = (train.boost.fit("y", valid=valid).options for valid in (None, rows(100, 1, noise=30)))
    assert alone | {"n_estimators": 0} == stopped | {"n_estimators": 0}


def test_the_history_has_its_best_trial_at_about_the_last_round():
    model = rows(1500, noise=1.5).boost.fit("y")
    history = model.history
    assert history["set"].unique().to_list() == ["holdout"] and history["round"].is_unique().all()
    assert history["round"][history["value"].arg_min()] == pytest.approx(model.n_rounds, rel=0.5)


def test_trials_hold_out_the_latest_rows(tried):
    rows(500).with_columns(y=pl.col("a")).boost.fit("y", split_time="a", learning_rate=0.5)
    assert tried and all(train.targets.values.max() < valid.targets.values.min() for train, valid in tried)


def test_no_trial_runs_where_none_could_decide_anything(tried):
    rows(500).boost.fit("y", valid=0.2, learning_rate=0.5, max_leaves=5, members=[{}])
    assert not tried
    rows(500).boost.fit("y", valid=0.2, learning_rate=0.5)
    assert tried


def test_trials_keep_groups_whole(tried):
    rows(500).with_columns(y=pl.col("shop").cast(pl.Float64)).boost.fit("y", split_by="shop")
    assert tried and all(not np.isin(valid.targets.values, train.targets.values).any() for train, valid in tried)


def test_large_data_is_tried_on_a_sample_and_gets_larger_trees(tried, monkeypatch):
    monkeypatch.setitem(EFFORTS, "normal", EFFORTS["normal"]._replace(tried_rows=500))
    train, test = rows(4000), rows(3000, 1)
    model = train.boost.fit("y")
    assert {len(each.targets) + len(valid.targets) for each, valid in tried} == {500}
    assert model.trees()["cover"][0] == len(train)
    assert loss(model, test) < 0.9 * loss(train.head(500).boost.fit("y"), test)


def test_a_fold_on_which_the_metric_is_undefined_is_passed_over(tried):
    rows(200).boost.fit(pl.col("y").rank() > 198, metric="auc")
    assert tried and all(valid.targets.values.any() for _, valid in tried)


def test_clean_classes_get_balanced_trees_that_do_better():
    x, y = make_classification(
        6000, 10, n_informative=7, n_clusters_per_class=6, class_sep=2, flip_y=0, random_state=0
    )
    frame = pl.DataFrame(x).with_columns(y=y)
    train, test = frame[:3000], frame[3000:]
    model, plain = train.boost.fit("y"), train.boost.fit("y", n_estimators=300, valid=test)
    assert model.options["grow_policy"] == "depthwise"
    assert loss(model, test) < 0.9 * plain.history["value"].min()


@pytest.mark.parametrize("n_labels", [6, 600])
@pytest.mark.parametrize("options", [{}, {"n_estimators": 60}], ids=["automatic", "fixed"])
def test_tallies_are_learned_as_the_rows_that_they_stand_for(n_labels, options):
    counts = np.random.default_rng(0).integers(50, 950, n_labels)
    cells = pl.DataFrame({"cell": np.arange(n_labels).astype(str)})
    train = pl.concat(cells.with_columns(y=y, n=pl.Series(n)) for y, n in ((True, counts), (False, 1000 - counts)))
    model = train.boost.fit("y", weight="n", **options)
    assert_allclose(model.predict(cells, "proba"), counts / 1000, atol=0.04)
    assert train.reverse().boost.fit("y", weight="n", **options).to_bytes() == model.to_bytes()


def test_a_surveys_large_weights_are_not_taken_for_tallies():
    train, test = (
        rows(n, n, noise=1000).select("shop", pl.col("a", "b").round(), pl.col("y") > 0, w=pl.lit(5000))
        for n in (1500, 4000)
    )
    assert loss(train.boost.fit("y", weight="w"), test) < 1.01 * np.log(2)


def test_no_limit_on_the_leaves_keeps_the_limit_on_the_depth():
    assert rows(200).boost.fit("y", max_leaves=0).options["max_depth"] == 6


@pytest.mark.parametrize("seed", range(4))
def test_two_wild_targets_do_not_harm_a_column_of_many_labels(seed):
    def visits(seed):
        user = np.random.default_rng(seed).integers(500, size=3000)
        return rows(3000, seed).select("a", user=pl.Series(user.astype(str)), y=pl.col("d") / 5 + np.cos(user))

    wild = pl.concat([visits(0), pl.DataFrame({"a": 9.0, "user": "1", "y": [1e6, -1e6]})])
    plain, model = (train.boost.fit("y", n_estimators=50, seed=seed) for train in (visits(0), wild))
    assert loss(model, visits(1)) < 1.05 * loss(plain, visits(1))


def test_a_single_positive_leaves_no_fold_to_judge_by():
    assert rows(500).boost.fit(pl.col("y") == pl.col("y").max()).history.is_empty()


@pytest.mark.parametrize(("options", "is_kept"), [({}, True), ({"objective": "rank", "group": "query"}, False)])
def test_a_ranking_keeps_no_size_that_one_fold_alone_prefers(monkeypatch, options, is_kept):
    sizes = []

    def run(self, job, share):
        """Smaller trees are far better on the first fold, and a little worse on the others."""
        (candidate, fold), own = job, real(self, job, share)
        sizes.append(candidate.params.max_leaves)
        loss = 0.5 if sizes[-1] == sizes[0] else 0.501 if fold else 0.1
        return own._replace(values=[[self._sign * loss]])

    real = trials.Trials._run
    monkeypatch.setattr(trials.Trials, "_run", run)
    frame = rows(2000).with_columns(y=(pl.col("y") > 0).cast(pl.Float64), query=pl.int_range(2000) // 10)
    model = frame.boost.fit("y", features=["a", "b"], members=[{}], n_threads=1, **options)
    assert min(sizes) < sizes[0]
    assert (model.options["max_leaves"] < sizes[0]) == is_kept
