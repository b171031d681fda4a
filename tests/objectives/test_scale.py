"""The units of the weights and of the target do not matter, and steps stay bounded where the Hessian vanishes."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, r2_score

import plboost


def table(seed=0, n=800):
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(-1, 1, (3, n))
    signal = 2 * a + np.sin(3 * b)
    mean = np.exp(signal / 2)
    return pl.DataFrame(
        {
            "a": a,
            "b": b,
            "c": c,
            "signal": signal,
            "w": rng.uniform(0.5, 1.5, n),
            "query": np.arange(n) // 10,
            "number": signal + rng.normal(0, 0.3, n),
            "count": rng.poisson(3 * mean) * 1.0,
            "size": mean * rng.gamma(10, 0.1, n),
            "seen": rng.random(n) < 0.8,
            "flag": signal + rng.normal(0, 0.5, n) > 0,
            "grade": np.digitize(signal + rng.normal(0, 0.3, n), [-1, 1]),
        }
    )


def squared(target, raw):
    return raw - target, 1.0


def poisson(target, raw):
    return np.exp(raw) - target, np.exp(raw)


def gamma(target, raw):
    return 1 - target * np.exp(-raw), target * np.exp(-raw)


def pseudo_huber(target, raw):
    root = np.hypot(1, raw - target)
    return (raw - target) / root, root**-3


def logistic(target, raw):
    p = 1 / (1 + np.exp(-raw))
    return p - target, p * (1 - p)


# The target, the options, and the factor from the signal to the raw score, in the target's units if it is None.
JOBS = {
    "squared_error": ("number", {}, None),
    "absolute_error": ("number", {"objective": "absolute_error"}, None),
    "huber": ("number", {"objective": "huber"}, None),
    "quantile": ("number", {"objective": "quantile"}, None),
    "squared function": ("number", {"objective": squared}, None),
    "huber function": ("number", {"objective": pseudo_huber}, None),
    "poisson": ("count", {"objective": "poisson"}, 0.5),
    "poisson function": ("count", {"objective": poisson}, 0.5),
    "tweedie": ("count", {"objective": "tweedie"}, 0.5),
    "gamma": ("size", {"objective": "gamma"}, 0.5),
    "gamma function": ("size", {"objective": gamma}, 0.5),
    "aft": ("size", {"objective": "aft", "aft_scale": 0.3}, 0.5),
    "extreme": ("size", {"objective": "aft", "aft_distribution": "extreme", "aft_scale": 0.3}, 0.5),
    "cox": ("size", {"objective": "cox"}, -1.6),
    "binary": ("flag", {}, 3.0),
    "multiclass": ("grade", {"objective": "multiclass"}, 0),
    "rank": ("grade", {"objective": "rank", "group": "query"}, 0),
}


def error(job, target_unit=1.0, weight_unit=1.0, **more):
    """The share of the signal's variance that the raw scores miss, on new rows."""
    target, options, factor = JOBS[job]
    train, test = table().with_columns(pl.col("w") * weight_unit), table(1)
    if train[target].dtype.is_float():
        train = train.with_columns(pl.col(target) * target_unit)
    model = train.boost.fit(target, features=["a", "b", "c"], weight="w", n_threads=1, **options | more)
    raw, signal = model.predict(test, "raw"), test["signal"].to_numpy()
    raw = (raw.struct[-1] - raw.struct[0] if raw.dtype == pl.Struct else raw).to_numpy()
    if factor in (None, 0.5):
        return np.var((raw / target_unit if factor is None else raw / factor) - signal) / np.var(signal)
    return 1 - np.corrcoef(raw, signal)[0, 1] ** 2


@pytest.mark.parametrize("job", JOBS)
def test_with_no_options_units_do_not_matter(job):
    expected = error(job)
    assert expected < 0.2
    for target_unit, weight_unit in [(1e-6, 1.0), (1e6, 1e-6), (1.0, 1e6)]:
        assert error(job, target_unit, weight_unit) < 1.25 * expected + 0.015


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(("target_unit", "weight_unit"), [(1e-6, 1.0), (1e6, 1.0), (1.0, 1e-6), (1e6, 1e6)])
def test_defaults_do_not_stop_a_fit_of_given_rounds(job, target_unit, weight_unit):
    assert error(job, target_unit, weight_unit, n_estimators=60, max_depth=3) < 0.2


def test_ordinary_fits_keep_the_fixed_defaults_and_given_ones_are_kept():
    frame = table()
    for job in ("squared_error", "binary", "poisson", "multiclass"):
        options = frame.boost.fit(JOBS[job][0], features="a", weight="w", n_estimators=1, **JOBS[job][1]).options
        assert (options["reg_lambda"], options["min_child_weight"]) == (1, 1)
    light = {"features": "a", "weight": pl.col("w") * 1e-6}
    model = frame.boost.fit("number", n_estimators=5, reg_lambda=1e-4, **light)
    assert model.options["reg_lambda"] == 1e-4
    assert model.options["min_child_weight"] == pytest.approx(1e-6, rel=0.1)
    assert frame.boost.fit("number", **light, **model.options).to_bytes() == model.to_bytes()


def houses(seed):
    rng = np.random.default_rng(seed)
    area, age = rng.uniform(40, 250, 2000), rng.uniform(0, 80, 2000)
    return pl.DataFrame({"area": area, "age": age, "y": 3000 * area - 1500 * age + rng.normal(0, 20_000, 2000)})


@pytest.mark.parametrize("options", [{"n_estimators": 200}, {"n_estimators": 200, "huber_slope": 1.0}, {}])
def test_huber_learns_house_prices(options):
    model, test = houses(0).boost.fit("y", objective="huber", **options), houses(1)
    assert r2_score(test["y"], model.predict(test)) > 0.975
    assert houses(0).boost.fit("y", **model.options).predict(test).equals(model.predict(test))


@pytest.mark.parametrize("rounds", [{"n_estimators": 200}, {}], ids=["given", "chosen"])
@pytest.mark.parametrize(
    ("values", "options"),
    [
        ((1e-6, 5e-6), {"objective": "poisson"}),
        ((1e-20, 5e-20), {"objective": "tweedie"}),
        ((10, 1e4), {"objective": "aft", "aft_distribution": "extreme", "aft_scale": 0.5}),
        ((10, 1e4), {"objective": "aft", "aft_distribution": "logistic", "aft_scale": 0.1}),
        ((1, 1e6), {"objective": "gamma"}),
        ((1, 1e6), {"objective": "tweedie", "tweedie_variance_power": 1.99}),
    ],
)
def test_two_groups_get_their_own_values(values, options, rounds):
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=900)
    frame = pl.DataFrame({"side": side, "y": np.array(values)[side] * rng.uniform(0.9, 1.1, 900)})
    predicted = frame.boost.fit("y", **options, **rounds).predict(pl.DataFrame({"side": [0, 1]}))
    np.testing.assert_allclose(predicted, values, rtol=0.1)


@pytest.mark.parametrize("n_heavy", [1, 10])
def test_a_few_heavy_rows_leave_the_others_learnable(n_heavy):
    train, test = table().with_columns(w=pl.when(pl.int_range(800) < n_heavy).then(1e6).otherwise(1.0)), table(1)
    model = train.boost.fit("number", features=["a", "b", "c"], weight="w")
    assert r2_score(test["number"], model.predict(test)) > 0.75


@pytest.mark.parametrize("objective", ["binary", logistic])
def test_a_leaf_is_bounded_where_the_hessian_vanishes(objective):
    frame = pl.DataFrame({"x": range(2000)}).with_columns(y=(pl.col("x") < 2).cast(pl.Int8))
    loose = {"reg_lambda": 0, "min_child_weight": 0, "n_estimators": 30, "objective": objective}
    assert frame.boost.fit("y", **loose).trees()["value"].abs().max() < 11
    with pytest.warns(plboost.BoostWarning, match="diverged"):
        assert frame.boost.fit("y", max_delta_step=500, **loose).trees()["value"].max() == pytest.approx(50)


@pytest.mark.parametrize(
    "stopping", [{}, {"valid": 0.2}, {"valid": 0.2, "n_estimators": 500, "early_stopping_rounds": 20}]
)
def test_a_function_stops_on_its_own_loss(stopping):
    train, test = (table(seed, 2000).with_columns(y=(pl.col("signal") > 0) * 1.0) for seed in (0, 1))
    model = train.boost.fit("y", features=["a", "b", "c"], objective=logistic, **stopping)
    assert log_loss(test["y"], 1 / (1 + np.exp(-model.predict(test).to_numpy()))) < 0.12
    assert model.history["metric"].unique(maintain_order=True).to_list() == ["rmse", "relative_loss"]


def test_a_functions_relative_loss_is_its_share_of_the_constants():
    train, test = table().select("a", "b", "number"), table(1)
    history = train.boost.fit("number", objective=squared, valid=test).history
    rmse, relative = (history.filter(metric=name)["value"] for name in ("rmse", "relative_loss"))
    np.testing.assert_allclose(relative, rmse**2 / test["number"].var(ddof=0), rtol=1e-6)


def test_a_function_that_knows_only_the_training_rows_stops_on_rmse():
    train = table().select("a", "b", "number")
    model = train.boost.fit(
        "number",
        objective=lambda target, raw: (raw - train["number"].to_numpy(), 1.0),
        valid=table(1, 100),
        n_estimators=20,
        early_stopping_rounds=5,
    )
    assert model.history["metric"].unique().to_list() == ["rmse"]


@pytest.mark.parametrize("stopping", [{}, {"valid": 0.2}])
def test_a_large_noisy_target_does_not_stop_a_small_one(stopping):
    train, test = table().with_columns(noise=np.random.default_rng(5).normal(0, 1000, 800)), table(1)
    model = train.boost.fit(["number", "noise"], features=["a", "b", "c"], **stopping)
    assert r2_score(test["number"], model.predict(test).struct["number"]) > 0.85


@pytest.mark.parametrize(
    ("quantiles", "shares"), [([0.9, 0.5, 0.1], [0, 1, 0]), ([0.2, 0.6], [0.25, 0.75]), ([0.8, 0.9], [1, 0])]
)
def test_the_mae_of_quantiles_is_that_of_their_median(quantiles, shares):
    frame = table().select("a", "number")
    model = frame.boost.fit("number", objective="quantile", quantiles=quantiles, n_estimators=10, metric="mae")
    expected = np.abs(model.predict(frame).struct.unnest().to_numpy() @ shares - frame["number"].to_numpy()).mean()
    assert frame.boost.evaluate(model)["value"][0] == pytest.approx(expected)
    assert model.history["value"][-1] == pytest.approx(expected)
