"""`trend`: a fitted slope that goes on past the training rows, wherever a model is used."""

import datetime as dt
from pathlib import Path

import jobs
import numpy as np
import onnxruntime
import polars as pl
import pytest
import xgboost
from machines import deal, fit_as_worker, on_machines

import plboost
from plboost import ModelFileError, OptionError
from plboost.api.fit import checked_options
from plboost.storage.container import pack, unpack

JOBS = [name for name in jobs.JOBS if name != "rank"]


def sales(n_days=800):
    """The past, and the next 200 days. It rises by 0.1 a day, beside a season and a price that drifts."""
    rng, days = np.random.default_rng(0), np.arange(n_days + 200)
    price = rng.normal(days / 500, 1).round(2)
    y = days / 10 + 15 * np.sin(2 * np.pi * days / 365.25) - 5 * price + rng.normal(size=len(days))
    dates = pl.Series(days + 18_628).cast(pl.Date)
    frame = pl.DataFrame({"day": dates, "price": price, "y": y})
    return frame[:n_days], frame[n_days:]


def slopes(model, frame, name, far=1000.0):
    """Past the last cut, the trees are level."""
    a, b = (jobs.predicted(model, frame[:1].with_columns(pl.lit(at).alias(name)), "raw") for at in (far, far + 1))
    return (b - a).ravel()


@pytest.mark.parametrize("options", [{"n_estimators": 100}, {"split_time": "day"}, {}])
def test_a_forecast_goes_on_rising(options):
    past, future = sales()
    flat, sloped = (past.boost.fit("y", trend=trend, **options) for trend in (None, "day"))
    assert jobs.score(sloped, future) < min(4, jobs.score(flat, future) / 2)
    assert sloped.options["trend"] == "day"


def test_the_slope_does_not_take_up_the_season_or_another_feature():
    past, _ = sales()
    model = past.boost.fit("y", trend="day", n_estimators=1)
    curve = model.partial_dependence(past, "day", grid=[dt.date(2030, 1, 1), dt.date(2058, 1, 1)])["prediction"]
    assert np.polyfit(np.arange(len(past)), past["y"], 1)[0] < 0.08
    assert (curve[1] - curve[0]) / (28 * 365.25) == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize(
    "objective",
    [name for name in JOBS if name not in ("several", "function")] + [jobs.log_cosh],
)
def test_each_objective_finds_the_slope(objective):
    rng = np.random.default_rng(0)
    x = rng.uniform(10, 16, 3000)
    score = 0.8 * (x - 13)
    targets = {
        **dict.fromkeys(["poisson", "tweedie"], rng.poisson(np.exp(score))),
        "gamma": rng.gamma(3, np.exp(score)),
        "binary": score > rng.logistic(size=len(x)),
        "multiclass": (score * np.arange(3)[:, None] + rng.gumbel(size=(3, len(x)))).argmax(axis=0),
        "cox": rng.exponential(np.exp(-score)),
        "aft": rng.lognormal(score),
    }
    frame = pl.DataFrame({"x": x, "y": targets.get(objective, rng.normal(score))})
    found = slopes(frame.boost.fit("y", objective=objective, trend="x", n_estimators=1), frame, "x")
    assert (np.diff(found) if objective == "multiclass" else found) == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize("job", JOBS)
def test_same_rows_same_model_and_shap_adds_up(job):
    frame, options = jobs.data(job), {"trend": "a", "max_bin": 4, "subsample": 0.7}
    model = jobs.fit(job, **options)
    assert jobs.fit(job, jobs.shuffled(frame).lazy(), n_threads=1, **options).to_bytes() == model.to_bytes()
    raw = jobs.predicted(model, frame, "raw").reshape(len(frame), -1)
    assert plboost.load(model.to_bytes()).predict(frame, "raw").equals(model.predict(frame, "raw"))
    shap = model.predict(frame, "shap")
    outputs = shap.struct.unnest() if raw.shape[1] > 1 else [shap]
    assert np.column_stack([each.struct.unnest().sum_horizontal() for each in outputs]) == pytest.approx(raw)


def test_shap_credits_the_feature():
    past, future = sales()
    shap = past.boost.fit("y", trend="day", n_estimators=30).predict(future, "shap").struct.unnest()
    assert shap["(base)"].to_numpy() == pytest.approx(past["y"].mean(), abs=0.5)
    assert shap["day"].mean() > 40


@pytest.mark.parametrize("job", ["quantile", "poisson", "multiclass"])
def test_the_history_and_evaluate_agree(job):
    valid = jobs.data(job, seed=1)
    model = jobs.fit(job, trend="b", valid=valid)
    if job == "multiclass":
        scored = jobs.fit(job, trend="b", valid=valid, metric="auc")
        assert jobs.score(scored, valid) == scored.history["value"][-1]
    assert jobs.score(model, valid) == pytest.approx(model.history["value"][-1], rel=1e-12)


def test_cv_and_permutation_importance_count_the_trend():
    frame = pl.DataFrame({"x": np.arange(120.0), "y": np.arange(120.0) * 2})
    result = frame.boost.cv("y", folds=2, split_time="x", trend="x", n_estimators=2, min_split_loss=1.0)
    assert result.scores["value"].max() < 1e-6
    assert result.models[0].trees()["feature"].is_null().all()
    assert result.models[0].permutation_importance(frame)["mean"].item() > 50


@pytest.mark.parametrize("options", [{}, {"max_depth": 1, "n_estimators": 1}], ids=["split on", "not split on"])
def test_shap_interactions_add_up_to_shap_values(options):
    frame, model = jobs.data("gamma"), jobs.fit("gamma", trend="d", **options)
    shap, pairs = (model.predict(frame, output).struct.unnest() for output in ("shap", "shap_interactions"))
    assert shap["d"].abs().max() > 0
    for name in model.features:
        assert pairs[name].struct.unnest().sum_horizontal().to_numpy() == pytest.approx(shap[name].to_numpy())


@pytest.mark.parametrize("options", [{"n_estimators": 60}, {"split_time": "day", "gap": "1w"}])
def test_intervals_follow_the_trend(options):
    past, future = sales()
    model = plboost.load(past.boost.fit("y", trend="day", interval=0.9, **options).to_bytes())
    bounds = model.predict(future, "interval").struct.unnest()
    assert future["y"].is_between(bounds["lower"], bounds["upper"]).mean() > 0.6


def test_the_saved_sample_opens():
    model = plboost.load(Path(__file__).parents[1] / "samples" / "trend_v2.plboost")  # y is twice the days
    assert model.predict(pl.DataFrame({"day": [dt.date(2025, 1, 1)]})).item() == pytest.approx(732)


def test_several_machines_give_the_same_model():
    frame, _ = sales()
    options, shares = {"trend": "day", "split_time": "day", "valid": "8w", "gap": "3d"}, deal(len(frame), 3)
    options |= {"n_threads": 1, "max_leaves": 4, "learning_rate": 0.3}

    def fit(comm):
        own = {"partitions": {comm.rank: frame[shares[comm.rank]]}}
        return fit_as_worker(comm, own, "y", checked_options(options))

    assert set(on_machines(3, fit)) == {frame.boost.fit("y", **options).to_bytes()}


def test_a_missing_or_infinite_value_counts_as_the_mean():
    frame = pl.DataFrame({"x": [*np.arange(101.0), None, np.inf], "y": [*np.arange(101.0) * 2, 100, 100]})
    model = frame.boost.fit("y", trend="x", n_estimators=3)
    odd = pl.DataFrame({"x": [None, np.nan, np.inf, -np.inf, 200.0]})
    assert model.predict(odd).to_list() == pytest.approx([100, 100, 100, 100, 400])
    assert model.predict(pl.DataFrame({"x": [None]})).item() == pytest.approx(100)


def test_times_match_in_any_unit():
    past, future = sales()
    model = past.boost.fit("y", trend="day", n_estimators=3)
    for unit in ("ms", "us", "ns"):
        assert model.predict(future.cast({"day": pl.Datetime(unit)})).equals(model.predict(future))


def test_weights_count_and_constraints_hold():
    past, _ = sales()
    past = past.with_columns(w=pl.int_range(pl.len()) % 3)
    copies = past[np.repeat(np.arange(len(past)), past["w"])].drop("w")
    a, b = (
        past.boost.fit("y", trend="price", weight="w", n_estimators=2),
        copies.boost.fit("y", trend="price", n_estimators=2),
    )
    assert slopes(a, past, "price") == pytest.approx(slopes(b, past, "price"), rel=1e-3)
    assert slopes(a, past, "price") < -2
    rising = copies.boost.fit("y", trend="price", n_estimators=2, monotone_constraints={"price": 1})
    assert slopes(rising, past, "price") == 0


def test_separable_classes_and_a_constant_feature_give_finite_slopes():
    frame = pl.DataFrame({"x": np.arange(200.0), "same": 0.1, "y": np.arange(200) > 99})
    assert 0 < slopes(frame.boost.fit("y", trend="x", n_estimators=2), frame, "x") < 1
    assert slopes(frame.boost.fit("y", trend="same", n_estimators=2), frame, "same") == 0


def test_training_on_keeps_the_slope():
    past, future = sales()
    first, whole = (past.boost.fit("y", trend="day", n_estimators=n) for n in (4, 8))
    continued = past.boost.fit("y", init_model=first, n_estimators=4)
    assert continued.predict(future).to_numpy() == pytest.approx(whole.predict(future).to_numpy(), rel=1e-5)
    with pytest.raises(OptionError, match="`trend` must be that of `init_model`"):
        past.boost.fit("y", init_model=first, trend="price")


def test_a_saved_dataset_keeps_the_values_that_it_needs(tmp_path):
    past, _ = sales()
    past.boost.dataset("y", trend="price", n_estimators=3).save(tmp_path / "with")
    past.boost.dataset("y", n_estimators=3).save(tmp_path / "without")
    with plboost.load_dataset(tmp_path / "with") as dataset:
        for trend in ("price", "day"):
            assert (
                dataset.fit(trend=trend).to_bytes() == past.boost.fit("y", trend=trend, n_estimators=3).to_bytes()
            )
    with plboost.load_dataset(tmp_path / "without") as dataset, pytest.raises(OptionError, match="`trend`"):
        dataset.fit(trend="price")


@pytest.mark.parametrize("job", ["squared_error", "poisson", "several", "multiclass", "dates"])
def test_the_exports_take_the_trend_as_an_offset(job, tmp_path):
    if job == "dates":
        past, frame = sales()
        model = past.boost.fit("y", trend="day", n_estimators=5)
    else:
        model, frame = jobs.fit(job, trend="a"), jobs.data(job, seed=1)
    raw = jobs.predicted(model, frame, "raw").reshape(len(frame), -1)

    columns = frame.select(model.to_onnx(tmp_path / "model.onnx")).to_numpy()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    assert session.run(["raw"], {"features": columns})[0] == pytest.approx(raw)

    with pytest.warns(plboost.BoostWarning, match="base_margin"):
        columns = frame.select(model.to_xgboost(tmp_path / "model.json")).to_numpy()
    booster, n_outputs = xgboost.Booster(model_file=tmp_path / "model.json"), raw.shape[1]
    rows = xgboost.DMatrix(columns[:, :-n_outputs], base_margin=columns[:, -n_outputs:])
    margins = booster.predict(rows, output_margin=True, validate_features=False)
    assert margins.reshape(raw.shape) == pytest.approx(raw, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("rank", {"trend": "a"}, "not for objective 'rank'"),
        ("gamma", {"trend": "kind"}, "no order"),
        ("gamma", {"trend": "b", "categorical": "b"}, "no order"),
        ("gamma", {"trend": "y"}, "not a feature"),
        ("gamma", {"trend": True}, "a feature's name"),
    ],
)
def test_a_trend_that_cannot_be_is_refused(job, options, message):
    with pytest.raises(OptionError, match=message):
        jobs.fit(job, **options)


@pytest.mark.parametrize("change", [{"slopes": [1.0, 2.0]}, {"feature": "kind"}, {"centre": "x"}, {"more": 1}])
def test_the_file_is_version_2_and_is_checked(change):
    content = jobs.fit("gamma", trend="a").to_bytes()
    assert content[8] == 2
    header, sections = unpack(content, b"plboostM", 2, "model")
    header["trend"] |= change
    with pytest.raises(ModelFileError, match="not valid"):
        plboost.load(pack(b"plboostM", 2, header, sections))
