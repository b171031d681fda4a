"""`interval=`: coverage on new rows, and the promises that every feature keeps."""

import pickle

import numpy as np
import polars as pl
import pytest
from cuda_cases import emulated, on_linux
from machines import deal, fit_as_worker, on_machines
from polars.testing import assert_frame_equal, assert_series_equal

import plboost
from plboost.api.fit import checked_options

FEATURES = ["x", "noise", "shop", "day"]
FEW = {"features": FEATURES, "n_estimators": 30, "max_depth": 3, "interval": 0.9}


def make_rows(n, seed):
    rng = np.random.default_rng(seed)
    x, noise, shop, years = rng.normal(size=n), rng.uniform(0.1, 2, n), rng.zipf(1.2, n) % 400, rng.uniform(1, 3, n)
    y = x + shop % 2 + noise * rng.normal(size=n)
    columns = {"x": x, "noise": noise, "shop": shop.astype(str), "years": years, "y": y, "size": np.exp(y / 2)}
    day = pl.Series(rng.integers(19_000, 19_400, n)).cast(pl.Date)
    return pl.DataFrame(columns | {"day": day, "claims": rng.poisson(years * np.exp(x - 1))})


TRAIN, TEST = make_rows(4000, 0), make_rows(5000, 1)


def bounds(model, rows=TEST):
    return model.predict(rows, "interval").struct.unnest().to_numpy().T


def covered(model, rows=TEST, target="y"):
    lower, upper = bounds(model, rows)
    return (lower <= rows[target].to_numpy()) & (rows[target].to_numpy() <= upper)


@pytest.fixture(scope="module")
def model():
    return plboost.fit(TRAIN, "y", **FEW)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("y", {"interval": 0.5}),
        ("y", {"n_estimators": None}),
        ("y", {"valid": 0.3, "offset": "years"}),
        ("y", {"split_time": "day"}),
        ("y", {"objective": "huber"}),
        ("y", {"objective": "absolute_error"}),
        ("y", {"objective": "quantile", "quantiles": [0.2, 0.9]}),
        ("size", {"objective": "gamma"}),
        ("size", {"objective": "tweedie"}),
        ("claims", {"objective": "poisson", "exposure": "years"}),
    ],
    ids=str,
)
def test_new_rows_are_covered_within_the_objectives_range(target, options):
    model = plboost.load(plboost.fit(TRAIN, target, **FEW | options).to_bytes())
    assert covered(model, TEST, target).mean() == pytest.approx(model.options["interval"], abs=0.035)
    lower, upper = bounds(model)
    assert (lower <= upper).all()
    assert target == "y" or (lower.min() > 0 if options["objective"] == "gamma" else lower.min() == 0)


def test_the_width_follows_the_row_and_the_prediction_is_unchanged(model):
    lower, upper = bounds(model)
    assert np.corrcoef(upper - lower, TEST["noise"])[0, 1] > 0.8
    assert_series_equal(model.predict(TEST), plboost.fit(TRAIN, "y", **FEW | {"interval": None}).predict(TEST))


def test_an_overfitted_model_still_covers_and_so_does_one_trained_on_from_it():
    deep = {"features": FEATURES, "max_depth": 10, "learning_rate": 0.5, "reg_lambda": 0}
    first = plboost.fit(TRAIN, "y", n_estimators=12, interval=0.9, **deep)
    assert covered(first, TRAIN).mean() > 0.98
    for each in (first, plboost.fit(TRAIN, "y", init_model=first, n_estimators=2)):
        assert covered(each).mean() == pytest.approx(0.9, abs=0.035)


def test_split_by_calibrates_for_new_groups():
    def grouped(seed):
        rng = np.random.default_rng(seed)
        keys, effects = rng.normal(size=(2, 250)).repeat(12, axis=1)
        return pl.DataFrame({"key": keys, "y": keys + effects + rng.normal(0, 0.1, len(keys))})

    options = {"n_estimators": 20, "learning_rate": 0.5, "max_depth": 8, "interval": 0.9, "features": "key"}
    assert covered(plboost.fit(grouped(0), "y", **options), grouped(1)).mean() < 0.6
    assert covered(plboost.fit(grouped(0), "y", split_by="key", **options), grouped(1)).mean() > 0.82


def test_split_time_calibrates_for_later_rows():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"t": range(3500), "y": np.arange(3500) / 150 + rng.normal(size=3500)})
    options = {"n_estimators": 20, "learning_rate": 0.3, "interval": 0.9}
    assert covered(plboost.fit(rows[:3000], "y", **options), rows[3000:]).mean() < 0.6
    assert covered(plboost.fit(rows[:3000], "y", split_time="t", **options), rows[3000:]).mean() > 0.82


def test_coverage_is_by_weight():
    weight = pl.when(pl.col("noise") > 1.5).then(10).otherwise(1)
    model = plboost.fit(TRAIN, "y", weight=weight, **FEW | {"features": "x"})
    assert np.average(covered(model), weights=TEST.select(weight).to_series()) == pytest.approx(0.9, abs=0.03)
    assert covered(model).mean() > 0.93


@pytest.mark.parametrize("options", [{}, {"split_time": "day", "weight": "years"}, {"valid": 0.2}], ids=str)
def test_the_same_rows_give_the_same_bytes(options):
    options, shares = FEW | options | {"n_estimators": 6}, deal(len(TRAIN), 3)
    expected = plboost.fit(TRAIN, "y", **options).to_bytes()
    assert plboost.fit(TRAIN.reverse().lazy(), "y", n_threads=1, **options).to_bytes() == expected

    def fit(comm):
        own = {"partitions": {comm.rank: TRAIN[shares[comm.rank]].lazy()}}
        return fit_as_worker(comm, own, "y", checked_options(options | {"n_threads": 1}))

    assert set(on_machines(3, fit)) == {expected}


def test_a_saved_dataset_and_a_resumed_fit_give_the_same_bytes(model, tmp_path):
    plboost.Dataset(TRAIN, "y", **FEW).save(tmp_path / "rows")
    assert plboost.load_dataset(tmp_path / "rows").fit().to_bytes() == model.to_bytes()
    with pytest.raises(ZeroDivisionError):
        plboost.fit(TRAIN, "y", checkpoint=tmp_path / "run", callbacks=[lambda at: 1 / (at.round - 9)], **FEW)
    assert plboost.fit(TRAIN, "y", checkpoint=tmp_path / "run", **FEW).to_bytes() == model.to_bytes()
    assert [(tmp_path / name).read_bytes()[8] for name in ("rows", "run")] == [2, 2]


def test_it_is_an_expression_like_any_other(model):
    expected = TEST.boost.predict(model, "interval")
    query = TEST.lazy().with_columns(pickle.loads(pickle.dumps(model.expr("interval"))))
    assert query.collect_schema()["prediction"] == pl.Struct({"lower": pl.Float64, "upper": pl.Float64})
    assert_frame_equal(query.collect(), expected, check_exact=True)
    for part in (slice(0, 0), slice(5, 6)):
        assert_series_equal(model.predict(TEST[part], "interval"), expected["prediction"][part], check_exact=True)
    result = plboost.cv(TRAIN, "y", folds=2, keep="y", output="interval", **FEW).predictions.unnest("prediction")
    assert result.select(pl.col("y").is_between("lower", "upper").mean()).item() == pytest.approx(0.9, abs=0.035)


def test_no_exposure_gives_no_claims_and_a_missing_one_gives_null():
    model = plboost.fit(TRAIN, "claims", objective="poisson", exposure="years", **FEW)
    rows = TEST.head(2).with_columns(years=pl.Series([0.0, None]))
    assert model.predict(rows, "interval").to_list() == [{"lower": 0, "upper": 0}, None]


def test_ids_that_the_model_leaves_out_are_not_needed():
    rows = TRAIN.select("x", "y", id=pl.format("id {}", pl.int_range(pl.len())))
    model = plboost.load(plboost.fit(rows, "y", n_estimators=5, max_depth=2, interval=0.9).to_bytes())
    assert covered(model, TEST.select("x", "y")).mean() == pytest.approx(0.9, abs=0.035)


def test_the_width_can_follow_words_and_tags():
    def described(rows):
        mood = pl.when(pl.col("noise") > 1).then(pl.lit("wild")).otherwise(pl.lit("calm"))
        note = pl.format("a {} shop of kind {} at {}", mood, pl.col("x").round(0), "years")
        return rows.select("y", note=note, tags=pl.concat_list("shop"))

    model = plboost.load(plboost.fit(described(TRAIN), "y", n_estimators=20, text="note", interval=0.9).to_bytes())
    lower, upper = bounds(model, described(TEST))
    assert np.corrcoef(upper - lower, TEST["noise"])[0, 1] > 0.6
    assert covered(model, described(TEST)).mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.filterwarnings("ignore:XGBoost could misread")
def test_an_export_is_that_of_the_model_without_intervals(model, tmp_path):
    model.to_xgboost(tmp_path / "with.json")
    plboost.fit(TRAIN, "y", **FEW | {"interval": None}).to_xgboost(tmp_path / "without.json")
    assert (tmp_path / "with.json").read_bytes() == (tmp_path / "without.json").read_bytes()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TRAIN.head(40), {}, "at least 19 rows.* has 16"),
        (TRAIN.head(400), {"interval": 0.99}, "at least 199 rows"),
        (TRAIN, {"valid": TEST.head(10)}, "`valid` has 10"),
        (TRAIN, {"weight": pl.col("size") ** 12}, "counting by their weights"),
        (TRAIN, {"split_by": pl.col("x") > 0}, "2 groups"),
        (TRAIN, {"split_time": pl.col("x").sign()}, "`split_time`"),
    ],
)
def test_too_few_rows_are_refused_before_training(rows, options, message):
    with pytest.raises(plboost.DataError, match=message):
        plboost.fit(rows, "y", callbacks=[pytest.fail], **FEW | options)


def test_what_has_no_interval_says_so():
    for target, options in ((pl.col("y") > 0, {}), (["y", "size"], {}), ("y", {"interval": 90})):
        with pytest.raises(plboost.OptionError, match="`interval`"):
            plboost.fit(TRAIN, target, **FEW | options)
    with pytest.raises(plboost.OptionError, match=r"`interval=0\.9`"):
        plboost.fit(TRAIN, "y", n_estimators=1, features="x").expr("interval")


@on_linux
def test_the_gpu_gives_the_same_bytes():
    options = FEW | {"n_estimators": 2, "max_bin": 16}
    with emulated():
        on_gpu = plboost.fit(TRAIN.head(300), "y", device="cuda", **options)
    assert on_gpu.to_bytes() == plboost.fit(TRAIN.head(300), "y", **options).to_bytes()


def test_counts_widen_beyond_the_exposures_of_training():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"x": rng.normal(size=2000), "years": rng.uniform(0.5, 1, 2000)})
    train, test = rows, rows.with_columns(years=4.0)
    train, test = (each.with_columns(y=rng.poisson(10 * each["years"])) for each in (train, test))
    model = train.boost.fit("y", objective="poisson", exposure="years", n_estimators=5, max_depth=1, interval=0.9)
    assert 0.85 < covered(model, test).mean() < 0.95


def test_the_bias_of_the_last_period_is_not_carried_on():
    rows = pl.DataFrame({"at": range(600), "x": np.arange(600) % 7, "y": np.random.default_rng(0).normal(size=600)})
    rows = rows.with_columns(pl.col("y") + 5 * (pl.col("at") >= 500))
    model = rows.boost.fit("y", features="x", split_time="at", interval=0.9, max_leaves=2)
    assert covered(model, rows.head(100)).mean() > 0.9
