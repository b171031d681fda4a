"""Statistics of columns with more labels than bins."""

import functools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from visits import encodings, fit, model, rmse, visits

import plboost
from plboost.encodings.outcomes import N_FOLDS
from plboost.encodings.target import TargetEncoder
from plboost.training.splitting.splitter import Splitter


@pytest.fixture
def computed(monkeypatch):
    """Fits with given folds. Returns each row's label, and by statistic its values for labels and for rows."""

    def compute(frame, folds, **options):
        found = []

        class Watched(TargetEncoder):
            def of(self, labels, *others):
                results = list(super().of(labels, *others))
                found.extend([labels, {name: values for name, *values in results}])
                return results

        monkeypatch.setattr("plboost.encodings.target.TargetEncoder", Watched)
        monkeypatch.setattr(Splitter, "kfold", lambda *_: folds)
        fit(frame, n_estimators=1, **options)
        return found

    return compute


def reference(labels, n_labels, folds, outcomes, weights, exposure):
    """The effect of each label and of each row, and the shrinkage in rows that they rest on."""
    expected = weights * exposure
    excess = weights * outcomes - expected * (weights @ outcomes) / expected.sum()
    members = labels == np.arange(n_labels)[:, None]
    noise, row = excess @ excess / expected.sum(), expected @ expected / expected.sum()
    between = ((members @ excess) ** 2 / (members @ expected)).sum() - n_labels * noise
    shrinkage = row * np.clip(noise * ((members @ expected).sum() / row - n_labels) / between - 1, 0.5, 1000)
    others = (labels == labels[:, None]) & (folds != folds[:, None]) & (labels < n_labels)
    of_rows = np.where(others.any(axis=1), others @ excess / (others @ expected + shrinkage), np.nan)
    return members @ excess / (members @ expected + shrinkage), of_rows


RNG = np.random.default_rng(7)
SMALL = visits(1200).select("user", "y")
FOLDS = RNG.integers(N_FOLDS, size=len(SMALL))
Y, W, ONES = SMALL["y"].to_numpy(), RNG.uniform(0.5, 3, len(SMALL)), np.ones(len(SMALL))
COUNTS, GRADES = RNG.poisson(W * np.exp(Y / 2)), np.digitize(Y, [0, 1.5])


@pytest.mark.parametrize(
    ("y", "options", "name", "outcomes", "weights", "exposure"),
    [
        (Y, {}, "effect", Y, ONES, ONES),
        (Y, {"weight": "w"}, "effect", Y, W, ONES),
        (Y, {"offset": "w"}, "effect", Y - W, ONES, ONES),
        (Y > 1, {}, "effect", Y > 1, ONES, ONES),
        (GRADES, {"objective": "multiclass"}, "effect on 2", GRADES == 2, ONES, ONES),
        (COUNTS, {"objective": "poisson", "exposure": "w"}, "effect", COUNTS, ONES, W / W.max()),
    ],
)
def test_they_agree_with_a_plain_reference(computed, y, options, name, outcomes, weights, exposure):
    labels, found = computed(SMALL.with_columns(y=y, w=W), FOLDS, features="user", **options)
    n_labels = SMALL["user"].drop_nulls().n_unique()
    of_labels, of_rows = reference(labels, n_labels, FOLDS, outcomes, weights, exposure)
    assert_allclose(found[name][0], [*of_labels, np.nan], rtol=1e-6, atol=1e-9)
    assert_allclose(found[name][1], of_rows, rtol=1e-6, atol=1e-9)
    counts = np.bincount(labels)
    assert_allclose(found["count"][0], [*counts[:-1], np.nan])
    assert_allclose(found["count"][1], np.where(np.isnan(of_rows), np.nan, counts[labels]))


@pytest.mark.parametrize(("y", "options"), [(Y, {}), (Y > 1, {"class_weight": {True: 5.0}})])
def test_a_rows_own_target_never_reaches_its_features(computed, monkeypatch, y, options):
    monkeypatch.setattr(TargetEncoder, "_shrinkage", lambda *_: 2.0)  # like the mean, one number for all rows
    own, mixed = FOLDS == 0, y.copy()
    mixed[own] = np.roll(y[own], 1)
    before, after = (computed(SMALL.with_columns(y=each), FOLDS, **options)[1] for each in (y, mixed))
    assert list(before) == ["count", "effect"]
    for name in before:
        np.testing.assert_array_equal(before[name][1][own], after[name][1][own])
    assert not np.allclose(before["effect"][1][~own], after["effect"][1][~own], equal_nan=True)


def with_noise(frame, n_labels, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(n_labels, size=len(frame)) if n_labels else rng.permutation(len(frame)) + seed * len(frame)
    return frame.with_columns(noise=pl.Series(codes).cast(pl.String))


@pytest.mark.parametrize("options", [{"n_estimators": 60}, {}], ids=["fixed", "automatic"])
@pytest.mark.parametrize("n_labels", [None, 1500], ids=["unique", "repeated"])
def test_labels_that_say_nothing_do_not_hurt(n_labels, options):
    train, test = (with_noise(visits(4000, 1, seed).drop("user"), n_labels, seed + 5) for seed in (0, 1))
    plain, noisy = (frame.boost.fit("y", **options) for frame in (train.drop("noise"), train))
    assert rmse(noisy, test) < 1.02 * rmse(plain, test)
    assert n_labels or "noise" not in noisy.trees()["feature"]


def test_class_weights_do_not_give_a_rare_class_its_ids():
    frame = with_noise(visits().select("x", y=pl.col("y") > 3), None, 0)
    assert 0 < frame["y"].sum() < 255
    assert "noise" not in fit(frame, class_weight="balanced").trees()["feature"]


@functools.cache
def many_labels(seed):
    rng, n = np.random.default_rng(seed), 30_000
    users, years = rng.integers(5000, size=n), rng.uniform(0.2, 3, n)
    effect = np.random.default_rng(9).normal(size=5000)[users]
    noisy = effect + rng.normal(0, 0.7, n)
    columns = {
        "user": pl.Series(users).cast(pl.String),
        "effect": effect,
        "real": noisy,
        "other": -noisy,
        "positive": np.exp(noisy / 2),
        "claims": rng.poisson(2 * years * np.exp(effect)),
        "is_high": noisy > 0,
        "grade": np.digitize(noisy, [-0.7, 0.7]),
        "years": years,
        "weight": rng.lognormal(0, 0.5, n),
        "seen": rng.random(n) < 0.8,
        "query": rng.integers(n // 10, size=n),
    }
    return pl.DataFrame(columns).with_columns(time=1 / pl.col("positive") ** 2)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("real", {}),
        ("real", {"weight": "years"}),
        ("real", {"offset": "years"}),
        (["other", "real"], {}),
        ("real", {"objective": "absolute_error"}),
        ("real", {"objective": "huber"}),
        ("real", {"objective": "quantile", "quantiles": 0.8}),
        ("real", {"objective": lambda y, raw: (raw - y, 1.0)}),
        ("claims", {"objective": "poisson", "exposure": "years"}),
        ("claims", {"objective": "tweedie", "exposure": "years", "weight": "weight"}),
        ("positive", {"objective": "gamma"}),
        ("is_high", {"class_weight": {True: 3.0}}),
        ("grade", {"objective": "multiclass"}),
        ("grade", {"objective": "rank", "group": "query"}),
        ("time", {"event": "seen"}),
        ("positive", {"objective": "aft", "event": "seen"}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_signal_in_5000_labels_is_learned(target, options):
    trained = many_labels(0).boost.fit(
        target, features="user", n_estimators=8, learning_rate=0.5, max_depth=3, **options
    )
    test = many_labels(1).with_columns(years=1.0)
    raw = trained.predict(test, "raw")
    assert np.corrcoef(raw.struct[-1] if raw.dtype == pl.Struct else raw, test["effect"])[0, 1] > 0.7


def test_every_dtype_of_labels_is_alike():
    train, test = visits(), visits(n_users=450, seed=1)
    dtypes = [pl.Categorical, pl.Enum([str(user) for user in range(500, -1, -1)])]
    for dtype in dtypes:
        assert fit(train.cast({"user": dtype})).to_bytes() == model().to_bytes()
        assert model().predict(test.cast({"user": dtype})).equals(model().predict(test))
    numeric = fit(train.cast({"user": pl.Int16}), categorical="user")
    for dtype in (pl.Float64, pl.UInt32, pl.String):
        assert numeric.predict(test.cast({"user": dtype})).equals(model().predict(test))


@pytest.mark.parametrize(
    ("nest", "options"),
    [
        (lambda name: pl.struct(name), {}),
        (lambda name: pl.concat_arr(name), {}),
        (lambda name: pl.concat_arr(pl.col(name).cast(int) if name == "user" else name), {"categorical": "user"}),
    ],
    ids=["Struct", "Array", "Array of numbers"],
)
def test_nested_columns_are_encoded(nest, options):
    train, test = (frame.with_columns(nest("user"), nest("when")) for frame in (visits(), visits(seed=1)))
    assert fit(train, **options).predict(test).equals(model().predict(visits(seed=1)))


def test_an_unseen_label_is_a_missing_one_unless_strict():
    rows = visits().head(100).drop_nulls()
    unseen = rows.with_columns(user=pl.lit("new"))
    assert model().predict(unseen).equals(model().predict(rows.with_columns(user=None)))
    with pytest.raises(plboost.DataError, match="'user' has 1 categories not seen at training: 'new'"):
        model().predict(unseen, strict=True)
    assert model().predict(visits(), strict=True).equals(model().predict(visits()))


def test_valid_is_not_learned_from():
    valid = visits(n_users=450, seed=1)
    trained = fit(valid=valid, metric="rmse")
    assert trained.trees().equals(model().trees())
    assert trained.history["value"][-1] == rmse(trained, valid)


def test_labels_that_all_have_a_bin_get_no_statistics():
    assert {name for name, _ in encodings(fit(max_bin=512))} == {"when"}
