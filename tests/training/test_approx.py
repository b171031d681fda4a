"""`tree_method="approx"`."""

import numpy as np
import polars as pl
import pytest
from jobs import JOBS, data, fit, predicted, score, shuffled

import plboost
from plboost.training.approx import Recutter

APPROX = {"tree_method": "approx", "max_bin": 8}


def thresholds(model, tree):
    return set(model.trees().filter(tree=tree)["threshold"].drop_nulls())


def test_each_round_has_bins_of_equal_hessian():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=2000), rng.uniform(1, 3, 2000)
    frame = pl.DataFrame({"x": x, "w": weights, "y": rng.poisson(np.exp(x))})
    options = APPROX | {"objective": "poisson", "weight": "w", "learning_rate": 0.5}
    before, after = (frame.boost.fit("y", n_estimators=n, **options) for n in (3, 4))
    order = np.argsort(x)
    shares = np.cumsum((weights * predicted(before, frame))[order])
    last = (shares / shares[-1]).searchsorted(np.arange(1, 7) / 7)
    expected = (x[order][last] + x[order][last + 1]) / 2
    assert sorted(thresholds(after, 3)) == pytest.approx(expected)
    assert thresholds(after, 3).isdisjoint(thresholds(after, 0))


def test_sorting_each_column_once_changes_no_model(monkeypatch):
    rng, n_rows = np.random.default_rng(0), 9000
    x, rare = rng.normal(size=n_rows), rng.normal(size=n_rows) * (rng.random(n_rows) < 0.1)
    frame = pl.DataFrame(
        {
            "holes": pl.Series(np.where(x > 1, np.nan, x)).scatter(range(0, n_rows, 7), None),
            "rare": rare,
            "absent": pl.Series(rare).replace(0, None),
            "whole": rng.integers(300, size=n_rows),
            "as many as bins": (3 * x + 3).clip(0, 6).astype(int),
            "one more": (2 * x + 4).clip(0, 7).astype(int),
            "w": rng.integers(3, size=n_rows),
            "y": x + 3 * rare + rng.logistic(size=n_rows) > 0,
        }
    )
    options = APPROX | {"weight": "w", "valid": 0.1, "n_estimators": 4, "learning_rate": 0.5}
    model = frame.boost.fit("y", **options)
    monkeypatch.setattr(Recutter, "_sort", lambda *_: None)  # as when memory is short
    assert frame.boost.fit("y", **options).to_bytes() == model.to_bytes()


def test_columns_with_a_bin_for_each_value_are_not_binned_again(monkeypatch):
    frame = data("binary").select(pl.col("b").rank("dense") % 7, "y")
    monkeypatch.delattr(Recutter, "_binned")
    assert fit("binary", frame, **APPROX).trees().equals(fit("binary", frame, max_bin=8).trees())


def test_a_constant_hessian_gives_the_trees_of_hist():
    assert fit("squared_error", **APPROX).trees().equals(fit("squared_error", max_bin=8).trees())


@pytest.mark.parametrize("job", JOBS)
def test_the_model_scores_as_training_did_whatever_the_order(job):
    held = data(job, 300, seed=1)
    options = APPROX | {"valid": held, "subsample": 0.7, "n_estimators": 4}
    model = fit(job, **options)
    assert fit(job, shuffled(data(job)), **options, n_threads=3).to_bytes() == model.to_bytes()
    if job != "binary":  # whose history has the classes' weights
        assert model.history["value"][-1] == pytest.approx(score(plboost.load(model.to_bytes()), held), rel=1e-12)


def test_rows_with_the_same_first_bins_are_told_apart():
    frame = data("binary").select("b", "y")
    for options in ({"subsample": 0.5}, {"n_estimators": None, "learning_rate": 1.0, "early_stopping_rounds": 2}):
        models = [fit("binary", rows, **APPROX, **options) for rows in (frame, shuffled(frame))]
        assert models[0].to_bytes() == models[1].to_bytes()


def test_a_forest_holds_more_thresholds_than_a_byte_can_number():
    rng = np.random.default_rng(0)
    x, when = rng.normal(size=3000), pl.Series(rng.integers(0, 10**12, 3000)).cast(pl.Datetime("ms"))
    frame = pl.DataFrame({"x": x, "when": when, "y": rng.random(3000) < 1 / (1 + np.exp(-2 * x))})
    model = frame.boost.fit("y", tree_method="approx", n_estimators=60, min_child_weight=0, metric="logloss")
    assert model.trees().filter(feature="x")["threshold"].n_unique() > 256
    assert model.history["value"][-1] == pytest.approx(score(model, frame), rel=1e-12)


def test_it_resumes_and_continues(tmp_path):
    def interrupt(round):
        if round.round == 5:
            raise KeyboardInterrupt

    options = APPROX | {"subsample": 0.7, "checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        fit("multiclass", **options, callbacks=[interrupt])
    assert fit("multiclass", **options).to_bytes() == fit("multiclass", **APPROX, subsample=0.7).to_bytes()
    longer = fit("gamma", init_model=fit("gamma", **APPROX, n_estimators=3), n_estimators=5)
    assert longer.trees().equals(fit("gamma", **APPROX).trees())


def test_encodings_keep_their_bins_while_their_columns_are_cut_again():
    day = (pl.col("d") * 400).cast(int).cast(pl.Date)
    frame, held = (
        data("binary", seed=seed).with_columns(day=day, user=(pl.col("b") * 10).round()).drop("b")
        for seed in (0, 1)
    )
    options = APPROX | {"categorical": "user", "valid": held, "class_weight": None, "subsample": 0.8}
    model = fit("binary", frame, **options)
    assert {cuts.feature.name for cuts in model._ensemble.forest.cuts if cuts.feature.encoding} == {"day", "user"}
    assert model.history["value"][-1] == pytest.approx(score(model, held), rel=1e-12)
    assert fit("binary", shuffled(frame), **options).to_bytes() == model.to_bytes()


def test_a_dataset_serves_both_methods():
    dataset = data("multiclass").boost.dataset("y", max_bin=8, n_estimators=8)
    assert dataset.fit(tree_method="approx").to_bytes() == fit("multiclass", **APPROX).to_bytes()
    assert dataset.fit().to_bytes() == fit("multiclass", max_bin=8).to_bytes()


def test_values_on_disk_are_refused():
    with pytest.raises(plboost.OptionError, match=r"approx.*exceed `memory_limit`"):
        fit("gamma", data("gamma").lazy(), **APPROX, memory_limit="100KB")


@pytest.mark.parametrize("source", [pl.DataFrame.lazy, lambda frame: frame.to_arrow().to_reader(100)])
def test_a_dataset_that_went_to_disk_serves_once_the_limit_is_raised(source):
    options = {"objective": "gamma", "n_estimators": 8, "max_bin": 8}
    dataset = plboost.Dataset(source(data("gamma")), "y", **options, memory_limit="100KB")
    with pytest.raises(plboost.OptionError, match="raise the limit"):
        dataset.fit(**APPROX)
    assert dataset.fit(**APPROX, memory_limit="1GB").to_bytes() == fit("gamma", **APPROX).to_bytes()
