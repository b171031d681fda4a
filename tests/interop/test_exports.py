"""Exported models answer in XGBoost and onnxruntime as they do here."""

import datetime
import sys
from contextlib import nullcontext

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import xgboost
from crossed import CROSSES, FEATURES, fit, rows, strange_rows, trained
from interchange import N, as_pandas, assert_agree, features, predicted, target, train_lightgbm, xgboost_predict

import plboost

FRAME = features().with_columns(pl.col("size").round(4))
PROBES = features(seed=5).with_columns(pl.col("city").replace("c1", "new"), pl.col("price").replace(0.5, None))


def in_xgboost(model, frame, path, **arguments):
    columns = frame.lazy().select(model.to_xgboost(path)).collect()
    booster = xgboost.Booster({"nthread": 1}, model_file=path)
    margins = columns.drop(booster.feature_names)
    matrix = xgboost.DMatrix(
        columns.drop(margins.columns).to_numpy(),
        feature_names=booster.feature_names,
        base_margin=margins.to_numpy() if margins.width else None,
        nthread=1,
    )
    return booster.predict(matrix, output_margin=True), booster.predict(matrix)


def in_onnx(model, frame, path):
    columns = frame.lazy().select(model.to_onnx(path)).collect()
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    results = session.run(None, {"features": columns.to_numpy()})
    return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}


def warns(message):
    return pytest.warns(plboost.BoostWarning, match=message) if message else nullcontext()


def assert_exports_agree(model, frame, folder, xgboost_warning=None, onnx_warning=None):
    raw, mean = predicted(model, frame), "proba" if model.classes else "value"
    with warns(onnx_warning):
        results = in_onnx(model, frame, folder / "model.onnx")
    assert_agree(raw, results["raw"], 1e-12)
    assert_agree(predicted(model, frame, mean), results[mean], 1e-12)
    if model.classes:
        value = model.predict(frame)
        columns = value.struct.unnest() if value.dtype == pl.Struct else value.to_frame()
        assert list(map(tuple, results["value"].tolist())) == columns.rows()
    for name in ("model.json", "model.ubj"):
        with warns(xgboost_warning):
            margins, values = in_xgboost(model, frame, folder / name)
        assert_agree(raw, margins)
        if not isinstance(model.options.get("quantiles"), list):
            assert_agree(predicted(model, frame, mean), values)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (target("real"), {"n_estimators": None, "learning_rate": 0.5}),
        pytest.param(
            target("real"), {"min_split_loss": 1e9}, marks=pytest.mark.filterwarnings("ignore:no tree made a split")
        ),
        (target("real"), {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 100}),
        (target("real"), {"objective": "absolute_error"}),
        (target("real"), {"objective": "huber"}),
        (target("real"), {"objective": "quantile", "quantiles": 0.8}),
        (target("real"), {"objective": lambda y, raw: (raw - y, 1.0)}),
        (target("positive"), {"objective": "poisson"}),
        (target("positive"), {"objective": "gamma"}),
        (target("positive"), {"objective": "tweedie"}),
        (target("positive"), {"objective": "cox"}),
        (target("positive"), {"objective": "aft"}),
        (target("binary") == 1, {}),
        (np.array(["no", "yes"])[target("binary")], {"positive": "no"}),
        (target("binary"), {"objective": "multiclass"}),
        (np.array(["a", "é", "c"])[target("classes")], {}),
        (target("classes"), {"objective": "rank", "group": "tier"}),
    ],
)
def test_objectives(y, options, tmp_path):
    model = FRAME.with_columns(y=y).boost.fit("y", **{"n_estimators": 8} | options)
    assert_exports_agree(model, PROBES, tmp_path)


def test_several_outputs(tmp_path):
    frame = FRAME.with_columns(y=target("real"), z=target("positive"))
    assert_exports_agree(frame.boost.fit(["y", "z"], n_estimators=5), PROBES, tmp_path)
    model = frame.drop("z").boost.fit("y", objective="quantile", quantiles=[0.6, 0.5, 0.55], n_estimators=20)
    assert model.predict(PROBES).ne(model.predict(PROBES, "raw")).any()
    assert_exports_agree(model, PROBES, tmp_path, "sort")
    model = frame.drop("z").boost.fit("y", objective="quantile", quantiles=[0.1, 0.9], n_estimators=3)
    assert_exports_agree(model, PROBES, tmp_path, "sort")


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize(
    ("targets", "objective"), [(["y", "z"], "binary"), (["y", "z"], "huber"), ("kind", "auto")]
)
def test_several_labels_and_shared_trees(strategy, targets, objective, tmp_path):
    frame = FRAME.with_columns(
        y=target("binary") == 1, z=target("classes") == 1, kind=target("classes").astype(str)
    )
    options = {"objective": objective, "multi_strategy": strategy, "features": FRAME.columns, "n_estimators": 4}
    assert_exports_agree(frame.boost.fit(targets, **options), PROBES, tmp_path)


@pytest.mark.parametrize("targets", ["y", ["y", "z"]])
def test_offsets(targets, tmp_path):
    frame = FRAME.with_columns(
        y=target("positive"),
        z=2 * target("positive").round(3),
        years=pl.col("price") + 3,
        shift=pl.col("price") / 9,
    ).rename({"size": "base_margin", "count": "(offset)"})
    model = frame.boost.fit(targets, objective="poisson", exposure="years", offset="shift", n_estimators=5)
    assert_exports_agree(model, frame, tmp_path, "'years'")


@pytest.mark.parametrize("name", ["crosses", "members", "shared trees"])
def test_crosses(name, tmp_path):
    assert_exports_agree(trained(name), pl.concat([rows(), strange_rows()]), tmp_path, "'code'", "'code'")


def test_a_cross_of_a_column_that_became_too_wide_for_onnx_is_an_input(tmp_path):
    frame = rows().with_columns(pl.col("count") + 2**60)
    first = (
        rows()
        .with_columns(y=pl.col("b").fill_null(0) * pl.col("count") > 3)
        .boost.fit("y", features=["b", "count"], crosses=CROSSES[2:3], max_depth=1, n_estimators=1)
    )
    model = frame.with_columns(y=pl.col("count") % 2 == 0).boost.fit(
        "y", init_model=first, crosses=[], n_estimators=3
    )
    assert_exports_agree(model, pl.concat([rows(), frame]), tmp_path, "'count'", "'count'")


def test_onnx_computes_arithmetic_itself(tmp_path):
    frame = rows().with_columns(shift=pl.col("noise"), b=pl.col("b").round() - 1)  # some divisors are 0
    model = fit(frame, crosses=CROSSES[:3], offset="shift", max_bin=1000, features=FEATURES[:4], categorical=None)
    assert len(model._ensemble.forest.crosses) == 3
    assert frame.select(model.to_onnx(tmp_path / "model.onnx")).columns == [*model.features, "(offset)"]
    assert_exports_agree(model, frame, tmp_path, "'shift'")


STEPS = pl.int_range(N) % 40
INSTANTS = (STEPS + 1_700_000_000 * 10**9).cast(pl.Datetime("ns"))
DAYS = (STEPS * 50_000 - 700_000).cast(pl.Date)


@pytest.mark.parametrize(
    ("x", "other", "surprises"),
    [
        (STEPS % 2 == 0, pl.col("x").cast(int), ()),
        (STEPS / 10, pl.col("x") + 0.05, ()),
        ((STEPS / 7).cast(pl.Float32), pl.col("x") * np.inf, ()),
        ((STEPS + 2**23).cast(pl.UInt32).cast(pl.Float32), pl.col("x") + 0.5, ()),
        ((STEPS / 4).cast(pl.Decimal(9, 2)), pl.col("x").cast(float), ()),
        (1 + STEPS * 1e-9, pl.col("x") + 3e-10, ("XGBoost",)),
        (STEPS * 1e300, -pl.col("x"), ("XGBoost",)),
        (STEPS % 2 + 2**24, pl.col("x") + 1, ("XGBoost",)),
        (STEPS + 2**60, pl.col("x").cast(float), ("XGBoost", "ONNX")),
        (STEPS.cast(pl.UInt64) + pl.lit(2**63, pl.UInt64), pl.col("x").cast(pl.Int128) - 20, ("XGBoost", "ONNX")),
        (INSTANTS, pl.col("x").dt.cast_time_unit("ms"), ()),
        (INSTANTS.dt.replace_time_zone("UTC"), pl.col("x").dt.convert_time_zone("Asia/Tokyo"), ()),
        (DAYS, pl.col("x").cast(pl.Datetime("us")) + datetime.timedelta(days=25_000, microseconds=1), ()),
        ((STEPS - 20).cast(pl.Duration("ms")), pl.col("x").dt.cast_time_unit("ns") * 1.5, ()),
        ((STEPS * 10**9).cast(pl.Time), pl.col("x").reverse(), ()),
        (pl.format("é{}", STEPS).cast(pl.Categorical), pl.col("x").cast(pl.String), ()),
        (pl.concat_arr(STEPS, -STEPS % 7), pl.col("x").reverse(), ()),
        (pl.struct(a=STEPS % 8, b=pl.struct(pl.format("{}", STEPS % 5).alias("<c>"))), pl.col("x").reverse(), ()),
    ],
)
def test_dtypes(x, other, surprises, tmp_path):
    frame = pl.select(
        x=pl.when(pl.int_range(N) % 41 > 0).then(x), y=(STEPS * 7 % 11 + STEPS % 2 * 9.0), nothing=None
    )
    model = frame.boost.fit("y", n_estimators=6, max_depth=8)
    assert model.predict(frame).n_unique() > 2
    warnings = [f"{library} could misread 'x'" if library in surprises else None for library in ("XGBoost", "ONNX")]
    for probes in (frame, frame.with_columns(other, nothing=pl.lit("a"))):
        assert_exports_agree(model, probes, tmp_path, *warnings)


@pytest.mark.parametrize(
    "pair", [(1, 1 + 1e-9), (0.1, 0.1 + 1e-9), (np.pi, np.pi + 1e-9), (1e-60, 2e-60), (2**24, 2**24 + 1)]
)
def test_one_threshold_between_values_that_float32_confuses_is_warned_of(pair, tmp_path):
    frame = pl.DataFrame({"x": np.tile(pair, 50), "other": 1.5, "y": [0.0, 1.0] * 50})
    model = frame.boost.fit("y", n_estimators=1)
    assert model.predict(frame).n_unique() == 2
    assert_exports_agree(model, frame, tmp_path, "XGBoost could misread 'x' as")


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_without_a_warning_xgboost_takes_values_on_a_threshold_as_they_are(dtype, tmp_path):
    steps = np.arange(-100, 100)
    frame = pl.DataFrame({"x": steps / 100, "y": np.sin(steps)}).cast({"x": dtype})
    model = frame.gather_every(2).boost.fit("y", n_estimators=10, max_depth=10)
    model.to_xgboost(tmp_path / "model.json")
    booster = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "model.json")
    assert_agree(predicted(model, frame), booster.inplace_predict(frame.select("x").to_numpy()))


@pytest.mark.parametrize("x", [STEPS - 5, STEPS / 10, (STEPS / 10).cast(pl.Float32), STEPS * 1e20, STEPS % 2 == 0])
def test_numbers_as_labels(x, tmp_path):
    frame = pl.select(x=x, y=STEPS * 7 % 11 + STEPS % 2 * 9.0)
    model = frame.boost.fit("y", categorical="x", n_estimators=4)
    for probes in (frame, frame.with_columns(pl.col("x").cast(float).replace(1, np.nan))):
        assert_exports_agree(model, probes, tmp_path, "'x'", "'x'")


def visits(seed, dtype):
    """More users than bins, whose target follows the calendar too."""
    rng = np.random.default_rng(seed)
    users, seconds = rng.integers(100 + 20 * seed, size=N), rng.integers(16 * 10**8, 17 * 10**8, N)
    when = pl.Series(1000 * seconds).cast(pl.Datetime("ms")).cast(dtype).scatter(range(0, N, 19), None)
    clock = pl.col("when").cast(pl.Datetime("ms")).dt if dtype == pl.Date else pl.col("when").dt
    calendar = clock.weekday() // 6 + clock.hour() // 12 + clock.month() % 2 + clock.day() // 20
    frame = pl.DataFrame(
        {"when": when, "user": pl.Series(users).scatter(range(0, N, 23), None), "when: weekday": 1}
    )
    return frame.with_columns(pl.col("user").cast(pl.String), y=calendar.fill_null(9) + np.sin(users))


@pytest.mark.parametrize(
    ("dtype", "other"),
    [
        (pl.Datetime("us", "Australia/Lord_Howe"), pl.Datetime("ns", "UTC")),
        (pl.Datetime("ns"), pl.Date),
        (pl.Date, pl.Datetime("ms")),
    ],
)
def test_encodings(dtype, other, tmp_path):
    model = visits(0, dtype).boost.fit("y", n_estimators=8, max_bin=32, learning_rate=0.5)
    probes = visits(1, dtype)
    for frame in (probes, probes.cast({"when": other, "user": pl.Categorical})):
        assert_exports_agree(model, frame, tmp_path)
    for export in (model.to_onnx, model.to_xgboost):
        names = probes.select(export(tmp_path / "model")).columns
        assert names[:3] == model.features
        assert {"when: weekday_", "when: month", "user: effect"} <= set(names[3:])


def test_encodings_of_two_fits_of_nested_columns_and_of_numbers(tmp_path):
    first, second, probes = (
        visits(seed, pl.Date).select(s=pl.struct("when"), user=pl.col("user").cast(int), y="y", shift=0.5)
        for seed in range(3)
    )
    options = {"n_estimators": 4, "max_bin": 32, "categorical": "user", "offset": "shift"}
    model = second.boost.fit("y", init_model=first.boost.fit("y", **options), **options)
    with warns("'user' as they are"):
        names = probes.select(model.to_onnx(tmp_path / "model")).columns
    assert {"s.when: weekday", "user: effect", "user: effect_"} <= set(names) and names[-1] == "(offset)"
    with warns("offset"):
        assert_exports_agree(model, probes.cast({"user": float}), tmp_path, "'user'", "'user'")


def test_an_imported_model_keeps_its_rules(tmp_path):
    frame = FRAME.select("count", "price", pl.col("city").str.slice(1).cast(int))
    dataset = {"categorical_feature": ["city"]}
    booster = train_lightgbm(frame.to_pandas(), target("real"), dataset=dataset, zero_as_missing=True)
    probes = frame.with_columns(pl.col("city") + 3)
    assert_exports_agree(plboost.from_lightgbm(booster), probes, tmp_path, "'count'", "'count'")


def test_xgboost_takes_plain_columns_and_explains_them(tmp_path):
    model = FRAME.with_columns(y=target("real")).boost.fit("y", n_estimators=8)
    expressions = model.to_xgboost(tmp_path / "model.json")
    booster, table = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "model.json"), as_pandas(FRAME)
    table["tier"] = table["tier"].cat.reorder_categories(["top", "low", "mid"])
    assert_agree(predicted(model, FRAME), xgboost_predict(booster, table))
    assert_agree(predicted(model, FRAME), xgboost_predict(booster, table, pred_contribs=True).sum(axis=1), 1e-4)
    assert_agree(predicted(model, FRAME), booster.inplace_predict(FRAME.select(expressions).to_numpy()))
    assert_agree(predicted(model, FRAME), predicted(plboost.from_xgboost(tmp_path / "model.json"), FRAME))


def test_a_refused_export_leaves_the_old_file(tmp_path, monkeypatch):
    model = FRAME.with_columns(y=target("real") * 1e60).boost.fit("y", n_estimators=1)
    (path := tmp_path / "model.json").write_text("old")
    with pytest.raises(plboost.DataError, match="Float32 cannot hold a leaf"):
        model.to_xgboost(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[onnx\]"'):
        model.to_onnx(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
