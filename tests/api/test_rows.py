"""`predict_row` and small frames give the bits and the errors of the path that long frames take."""

import collections
import datetime as dt
import enum
import functools
import itertools
import math
import os
import pickle
import sys
import types
import zoneinfo
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import interchange
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from frames import KINDS, SCALARS, dtype_id, memorise, mixed, python, small_frames
from hypothesis import given
from hypothesis import strategies as st

import plboost
from plboost.model.predict.row import few_rows

SAMPLES = Path(__file__).parents[1] / "samples"
FEW = {"n_estimators": 12, "max_depth": 4, "n_threads": 1}
OUTPUTS = ["value", "raw", "leaf", "shap", "shap_interactions"]
WORDS = ["red", "Straße", "İki", "大", "★", "green", "big", "x", "old", "new"]
NEW_YORK = zoneinfo.ZoneInfo("America/New_York")


def by_columns(model, frame, output="value", **options):
    """Nulls would do as padding, but not under `strict`."""
    long = pl.concat([frame] * (1 + few_rows(model._ensemble.forest) // len(frame)))
    return model.predict(long, output, **options).head(len(frame))


def outcome(call):
    """A float's `repr` shows all its bits. Counts in a message depend on the rows."""
    try:
        return repr(call())
    except plboost.DataError as error:
        return "".join(char for char in str(error) if not char.isdigit())


def assert_same(model, frame, outputs=("raw",), **options):
    for output in outputs:
        expected, short = by_columns(model, frame, output, **options), model.predict(frame, output, **options)
        assert (short.name, short.dtype, repr(short.to_list())) == (
            "prediction",
            expected.dtype,
            repr(expected.to_list()),
        )
        assert repr([model.predict_row(row, output, **options) for row in frame.to_dicts()]) == repr(
            expected.to_list()
        )


def encodings(model):
    return {type(cuts.feature.encoding).__name__ for cuts in model._ensemble.forest.cuts}


@functools.cache
def rich(n_rows=1500):
    """Every kind of column, each of which matters."""
    rng = np.random.default_rng(0)
    user, words = rng.integers(60, size=n_rows), rng.integers(len(WORDS), size=(n_rows, 4))
    hours, amounts, vector = (
        rng.integers(20_000, size=n_rows),
        rng.integers(3000, size=(2, n_rows)),
        rng.random((n_rows, 11)),
    )
    steps = rng.integers(4, size=(8, n_rows))
    when = pl.Series(np.datetime64("2020-01-01", "us") + hours.astype("m8[h]"))
    frame = pl.DataFrame(
        {
            "x": pl.Series(rng.normal(size=n_rows)).scatter(range(0, n_rows, 9), None),
            "wide": 2**62 + steps[0],
            "price": [Decimal(int(each)) / 10 for each in steps[1]],
            "code": steps[2] * 2.5,
            "user": [f"u{each}" for each in user],
            "text": [" ".join(WORDS[at] for at in own) for own in words],
            "torque": [f"{a:,}.5Nm@ {b}rpm" for a, b in amounts.T],
            "tags": [[WORDS[at] for at in own[:2]] for own in words[::-1]],
            "when": when.dt.replace_time_zone("UTC").dt.convert_time_zone("America/New_York"),
            "day": when.dt.date().reverse(),
            "span": pl.Series(steps[3] * 1500).cast(pl.Duration("ms")),
            "clock": [dt.time(int(each) * 7, 30) for each in steps[4]],
            "home": [
                {"size": float(a), "in": {"town": "abcd"[b]}} for a, b in zip(steps[5], steps[6], strict=True)
            ],
            "vector": vector,
            "nothing": pl.Series([None] * n_rows),
            "shift": rng.normal(size=n_rows) / 9,
            "years": rng.uniform(0.5, 2, n_rows),
        }
    )
    clocks = frame.select((pl.col("when").dt.hour() > 11) * 3 + (pl.col("day").dt.weekday() > 5) * 3).to_series()
    signal = steps[:7].sum(axis=0) + rng.normal(size=60)[user] * 2 + amounts.sum(axis=0) / 700 + clocks.to_numpy()
    signal += (words < 3).sum(axis=1) + 3 * (words[::-1, :2] == 5).any(axis=1) + 3 * (vector[:, 2] + vector[:, 10])
    return frame.with_columns(y=signal + frame["x"].fill_null(2) + hours / 9000 + 10)


CROSSES = [
    ("x", "/", "vector[2]"),
    {"vector[2]": 3, "vector[10]": 3, "home.size": 1, "price": 10},
    {"x": 1, "home.size": 1},
    ("home.in.town", "&", "code"),
]
MODELS = {
    "regression": ("y", {"n_estimators": 60}),
    "binary": (pl.col("y") > 36, {"offset": "shift"}),
    "multiclass": ((pl.col("y") // 6).clip(4, 7).cast(pl.Int8), {"objective": "multiclass", "trend": "x"}),
    "shared": (
        (pl.col("y") // 3).clip(8, 14).cast(pl.Int8),
        {"objective": "multiclass", "multi_strategy": "multi_output_tree"},
    ),
    "quantiles": ("y", {"objective": "quantile", "quantiles": [0.9, 0.1, 0.5]}),
    "counts": ("y", {"objective": "poisson", "offset": "shift", "exposure": "years", "interval": 0.8}),
    "forecast": ("y", {"trend": "when", "interval": 0.9}),
    "crosses": ("y", {"crosses": CROSSES, "members": [{}, {"crosses": [("x", "*", "price")]}], "interval": 0.9}),
}


@functools.cache
def fitted(name):
    target, options = MODELS[name]
    features = rich().drop("y", "shift", "years").columns
    common = {"features": features, "categorical": "code", "text": ["text", "torque"], "max_bin": 32}
    return plboost.fit(rich(), target, **FEW | common | options)


def outputs_of(model):
    return OUTPUTS + ["proba"] * bool(model.classes) + ["interval"] * bool(model.options.get("interval"))


def test_the_trees_use_every_column_and_encoding():
    model = fitted("regression")
    assert encodings(model) >= {"Calendar", "Statistic", "Quantity", "Words"}
    used = {name.split("[")[0].split(".")[0] for name in model.trees()["feature"].drop_nulls()}
    assert used == set(model.schema) - {"nothing"}


def test_all_crosses_of_a_kind_are_encoded_together():
    model = fitted("crosses")
    crosses = model._ensemble.forest.crosses.values()
    assert len({each.places[0] for each in crosses}) > len({type(each) for each in crosses}) == 2
    encoders = model._predictor("raw", False).row_scorer._encoders
    assert sum("Calculator" in each.__qualname__ for each in encoders) == 1


TEXTS = st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=5)
NUMBERS = st.floats() | st.floats(0, 3)
TIMES = st.datetimes(dt.datetime(2, 1, 1), dt.datetime(9998, 1, 1)) | st.datetimes(
    dt.datetime(2020, 1, 1), dt.datetime(2022, 6, 1)
)
VALUES = {
    "x": NUMBERS,
    "wide": st.integers(2**62 - 1, 2**62 + 4) | st.integers(-(2**63), 2**63 - 1),
    "price": st.decimals(-1, 1, places=1),
    "code": st.sampled_from([0.0, -0.0, 2.5, 5.0, 7.5]) | NUMBERS,
    "user": st.integers(0, 70).map("u{}".format),
    "text": TEXTS.map(" ".join),
    "torque": st.text("0123456789.,- Nm@\né", max_size=16),
    "tags": st.lists(st.sampled_from([*WORDS, "", None, "other"]), max_size=4),
    "when": TIMES.map(lambda time: time.replace(tzinfo=dt.UTC)),
    "day": TIMES.map(dt.datetime.date),
    "span": st.integers(-9, 6000).map(lambda ms: dt.timedelta(milliseconds=ms)),
    "clock": st.times(),
    "home": st.fixed_dictionaries(
        {"size": NUMBERS | st.none(), "in": st.none() | st.fixed_dictionaries({"town": st.sampled_from("abcz")})}
    ),
    "vector": st.lists(st.floats(0, 1) | st.none(), min_size=11, max_size=11),
    "nothing": st.none(),
    "shift": st.floats(-5, 5) | st.just(math.nan),
    "years": st.floats(0, 9),
}
ROWS = st.fixed_dictionaries(
    {name: st.one_of(*[own.map(lambda v: v) for _ in range(5)], st.none()) for name, own in VALUES.items()}
)


@pytest.mark.parametrize("name", MODELS)
@given(rows=st.lists(ROWS, min_size=1, max_size=4))
def test_any_row_gets_the_bits_of_a_long_frame(name, rows):
    outputs = [each for each in outputs_of(fitted(name)) if each != "shap_interactions"]  # whose frames are slow
    assert_same(fitted(name), pl.DataFrame(rows, rich().drop("y").schema), outputs)


@pytest.mark.parametrize("name", MODELS)
def test_so_do_the_training_rows_after_pickling(name):
    assert_same(pickle.loads(pickle.dumps(fitted(name))), rich().head(12), outputs_of(fitted(name)), strict=True)


@pytest.mark.filterwarnings("ignore::plboost.BoostWarning")
@given(frame=small_frames())
def test_awkward_frames(frame):
    model = plboost.fit(frame, "y", n_estimators=3, min_child_weight=0, n_threads=1)
    assert_same(model, frame.unique(maintain_order=True).head(12), ["value", "leaf", "shap"])


@pytest.mark.parametrize("trained", SCALARS, ids=dtype_id)
def test_every_dtype_against_every_other(trained):
    model = memorise(trained)
    for values in [
        *SCALARS,
        pl.Series([[1, 2], []]),
        pl.Series([{"a": 1}]),
        pl.Series([math.nan]),
        pl.Series([b"a"]),
    ]:
        frame = values.alias("x").to_frame()
        expected = outcome(lambda frame=frame: by_columns(model, frame).to_list())
        assert outcome(lambda frame=frame: model.predict(frame).to_list()) == expected
        found = outcome(lambda frame=frame: list(map(model.predict_row, frame.to_dicts())))
        assert found == expected, values.dtype


@pytest.mark.parametrize(
    "kind",
    [
        *(pa.bool_(), pa.uint8(), pa.int64(), pa.uint64(), pa.float32(), pa.float64()),
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.date32(), pa.timestamp("s"), pa.timestamp("ms"), pa.timestamp("ns", "UTC")),
    ],
    ids=str,
)
def test_batches_of_any_length_get_the_bits_of_a_frame(kind):
    numbers = pa.array([None, *range(4), None] * 50, pa.int32() if kind == pa.date32() else pa.int64())
    table = pa.table({"x": (numbers.cast(pa.string()) if kind == pa.string_view() else numbers).cast(kind)})
    frame = pl.from_arrow(table)
    model = memorise(frame["x"].drop_nulls().unique(maintain_order=True))
    batches = [table.to_batches()[0][start:stop] for start, stop in itertools.pairwise([0, 1, 1, 4, 15, 300])]
    scored = model.transform(pa.RecordBatchReader.from_batches(table.schema, batches)).read_all()
    assert scored["prediction"].to_pylist() == by_columns(model, frame).to_list()


WIDE = [
    -(2**100),
    -(2**63) - 1,
    -(2**63),
    -5,
    0,
    5,
    2**53,
    2**53 + 1,
    2**53 + 2,
    2**63 - 1,
    2**63,
    2**64,
    2**100 + 1,
]


@pytest.mark.parametrize("categorical", [[], "x"])
@pytest.mark.parametrize(
    "trained",
    [
        pl.Series([0.1, 5.0, 2.0**53, 2.0**53 + 2, 2.0**64, math.inf]),
        pl.Series([-(2**63), 5, 2**53, 2**53 + 1, 2**53 + 2, 2**63 - 1]),
        pl.Series([1, 2**63, 2**63 + 1, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([5, 2**64, 2**100 + 1, 2**100 + 2], dtype=pl.Int128),
        pl.Series([Decimal("0.1"), Decimal("5.0"), Decimal(2**53 + 1)]),
    ],
    ids=dtype_id,
)
def test_wide_numbers(trained, categorical):
    model = memorise(trained, categorical=categorical)
    decimals = [*map(Decimal, WIDE), *(Decimal(f"{each}.00") for each in WIDE), Decimal("0.10"), Decimal("5E+0")]
    for value in [*WIDE, *map(float, WIDE), *decimals, *trained, True, math.inf]:
        assert_same(model, pl.DataFrame({"x": [value]}))


class Fruit(enum.StrEnum):
    FIG = "fig"


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("number", [np.float16(1), np.float32(1), np.float64(1), np.longdouble(1), np.uint8(1), np.True_, True]),
        ("label", [np.str_("fig"), Fruit.FIG]),
        ("naive", [np.datetime64(0, "D"), np.datetime64(0, "s"), np.datetime64(0, "ns"), pd.Timestamp(0)]),
        ("zoned", [dt.datetime(1969, 12, 31, 19, tzinfo=NEW_YORK), pd.Timestamp(0, tz="Asia/Tokyo")]),
        ("duration", [np.timedelta64(0, "h"), pd.Timedelta(0)]),
    ],
)
def test_other_libraries_scalars(kind, values):
    model = memorise(KINDS[kind][0])
    assert {round(model.predict_row({"x": value})) for value in values} == {10}
    missing = [None, math.nan, np.float32("nan"), Decimal("nan"), np.datetime64("NaT", "s"), pd.NaT]
    assert {model.predict_row({"x": value}) for value in missing} == {model.predict(pl.DataFrame({"x": [None]}))[0]}


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]"])
def test_nanoseconds_are_kept(dtype):
    values = (1_700_000_000 * 10**9 + np.arange(3)).astype(dtype)
    model = memorise(values)
    for own in (values, pd.Series(values)):
        assert [round(model.predict_row({"x": value})) for value in own] == [0, 10, 20]
    assert model.predict(pl.DataFrame({"x": values})).round().to_list() == [0, 10, 20]


def test_clock_changes():
    minutes = [start + step for start in (1_583_650_800, 1_604_210_400) for step in range(-3601, 3700, 1800)]
    times = pl.Series("when", minutes).cast(pl.Int64) * 10**6
    hours = pl.DataFrame({"when": rich()["when"], "y": rich()["when"].dt.hour()})
    model = plboost.fit(hours, "y", **FEW | {"max_depth": 6})
    assert_same(model, times.cast(pl.Datetime("us", "America/New_York")).to_frame())


def test_lists_may_be_arrays_tuples_or_sets():
    model, row = fitted("regression"), rich().row(1, named=True)
    for change in (
        {"vector": np.array(row["vector"])},
        {"vector": tuple(row["vector"])},
        {"tags": set(row["tags"])},
    ):
        assert model.predict_row(row | change) == model.predict_row(row)
    frame = pl.DataFrame({"x": [[1, 20], [3], [20, 100]] * 20, "y": [1.0, 2.0, 4.0] * 20})
    assert_same(plboost.fit(frame, "y", **FEW), pl.DataFrame({"x": [[20, 1, 1], [100, 3, None], [], None]}))


@pytest.mark.parametrize("zero_as_missing", [False, True])
@pytest.mark.parametrize("has_codes", [False, True])
def test_imported_models(zero_as_missing, has_codes):
    frame, y = interchange.features(), interchange.target("real")
    if has_codes:
        frame = frame.with_columns(pl.col("city").str.slice(1).cast(float), pl.col("tier").rank("dense"))
    table, dataset = interchange.as_pandas(frame), {"categorical_feature": ["city"]} if has_codes else {}
    models = [
        plboost.from_lightgbm(
            interchange.train_lightgbm(table, y, dataset=dataset, zero_as_missing=zero_as_missing)
        ),
        plboost.from_xgboost(interchange.train_xgboost(table, y)),
    ]
    odd = frame.head(6).with_columns(size=pl.Series([0.0, -0.0, 1e-36, 1e-30, math.inf, math.nan]))
    odd = odd.with_columns(
        city=pl.Series([0, -1, 2.5, 999, math.inf, None], dtype=float) if has_codes else pl.lit("new")
    )
    for model in models:
        assert_same(model, pl.concat([frame.head(30), odd]), OUTPUTS)


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.plboost")), ids=lambda path: path.stem)
def test_saved_models(path):
    model = plboost.load(path)
    frames = (pl.read_parquet(each) for each in SAMPLES.glob("*.parquet"))
    frame = next(each for each in frames if outcome(lambda each=each: model.predict(each).len()).isdecimal())
    micros = pl.selectors.datetime().dt.cast_time_unit("us")  # Python has no finer unit
    assert_same(model, frame.head(10).with_columns(micros), outputs_of(model))


@pytest.mark.parametrize(
    "change",
    [
        {"x": "1"},
        {"user": 7},
        {"user": "new"},
        {"user": None},
        {"code": 3},
        {"wide": None},
        {"when": dt.datetime(2020, 1, 1)},
        {"tags": "red"},
        {"tags": [0.5]},
        {"text": ["red"]},
        {"home": 1.0},
        {"home": {"size": 1.0}},
        {"home": {"size": "1", "in": {"town": "a"}}},
        {"vector": pl.Series([[0.5] * 10], dtype=pl.Array(pl.Float64, 10))},
        {"shift": None},
        {"shift": math.inf},
        {"shift": "0"},
        {"years": -1.0},
    ],
    ids=str,
)
def test_errors_are_those_of_frames(change):
    ((name, value),), model = change.items(), fitted("counts")
    frame = (
        rich().slice(1, 1).with_columns((value if isinstance(value, pl.Series) else pl.Series([value])).alias(name))
    )
    expected = outcome(lambda: by_columns(model, frame, strict=True)[0])
    assert repr(name)[:-1] in expected
    assert outcome(lambda: model.predict(frame, strict=True)[0]) == expected
    assert outcome(lambda: model.predict_row(frame.row(0, named=True), strict=True)) == expected


@pytest.mark.parametrize(
    "value", [object(), 10**400, 1j, [1, "a"], np.ones((2, 2))], ids=lambda each: type(each).__name__
)
def test_a_value_that_no_column_holds_is_named(value):
    with pytest.raises(plboost.DataError, match="column 'x'"):
        memorise([1, 2]).predict_row({"x": value})


def test_rows_are_mappings_with_every_key():
    model = memorise([1, 2], "size")
    for row in ({"size": 2, 0: object()}, types.MappingProxyType({"size": 2}), pd.Series({"size": 2})):
        assert model.predict_row(row) == 10
    for row in ({"sizes": 2, 0: 0}, collections.defaultdict(int, sizes=2)):
        with pytest.raises(plboost.DataError, match=r"(?s)reads 'size', which the row does not have.*'sizes'"):
            model.predict_row(row)
    for row in ([2], None, pl.DataFrame({"size": [2]})):
        with pytest.raises(plboost.DataError, match="not a mapping"):
            model.predict_row(row)
    for output in ("proba", "interval", "other", ["value"]):
        with pytest.raises(plboost.OptionError, match="output"):
            model.predict_row({"size": 2}, output)


@pytest.mark.parametrize("name", ["binary", "counts", "forecast", "shared", "crosses"])
def test_usual_values_need_neither_polars_nor_arrow(name):
    model, outputs, rows, modules = fitted(name), outputs_of(fitted(name)), rich().head(9).to_dicts(), set()

    def note(frame, event, function):
        owner = (
            type(getattr(function, "__self__", None)).__module__
            if event == "c_call"
            else frame.f_globals.get("__name__", "")
        )
        modules.add(owner.partition(".")[0])

    for profile in (None, note):
        sys.setprofile(profile)
        try:
            [model.predict_row(row, output, strict=True) for row in rows for output in outputs]
        finally:
            sys.setprofile(None)
    assert "plboost" in modules and not modules & {"polars", "pyarrow"}


@pytest.mark.parametrize("name", ["forecast", "crosses"])
def test_threads_share_a_new_model(name):
    model, frame = plboost.load(fitted(name).to_bytes()), rich().head(200)
    for output in ("value", "interval", "shap"):
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(functools.partial(model.predict_row, output=output), frame.to_dicts()))
        assert found == fitted(name).predict(frame, output).to_list()


FORKING = """
import os, sys, warnings, plboost, polars as pl
warnings.simplefilter("ignore")
model, row = plboost.load(sys.argv[1]), pl.read_parquet(sys.argv[2]).row(0, named=True)
expected = model.predict(pl.read_parquet(sys.argv[2]))[0]
if not os.fork():
    os._exit(model.predict_row(row) != expected or len(model.predict_row(row, "shap")) != 3)
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork")
def test_a_forked_process_predicts_rows(tmp_path):
    frame = mixed(objective="multiclass")
    plboost.fit(frame, "y", **FEW).save(tmp_path / "model")
    frame.write_parquet(tmp_path / "rows")
    assert python(FORKING, tmp_path / "model", tmp_path / "rows") == "0"


@pytest.mark.parametrize("missing", [pd.NA, math.nan])
def test_other_missing_values_are_as_none_at_any_depth(missing):
    numbers = [None, 1, 2, 3] * 20
    frame = pl.DataFrame({"x": numbers, "o": 0.5, "y": [9.0, 1, 2, 3] * 20}).with_columns(
        s=pl.struct(a="x"), v=pl.concat_arr("x", "x")
    )
    model, row = frame.boost.fit("y", offset="o", n_estimators=3), frame.row(1, named=True)
    for make in (
        lambda value: {"x": value, "s": {"a": value}, "v": [value, value]},
        lambda value: {"x": value, "s": value, "v": value},
        lambda value: {"o": value},
    ):
        assert model.predict_row(row | make(missing)) == model.predict_row(row | make(None))
        assert model.predict_row(row | make(missing)) != model.predict_row(row)


def test_a_trend_rounds_far_times_alike_in_every_unit():
    frame = pl.DataFrame({"t": range(0, 10**12, 10**10), "y": range(100)}).cast({"t": pl.Datetime("ms")})
    model = frame.boost.fit("y", trend="t", n_estimators=2)
    far = pl.DataFrame({"t": 253_402_300_799_999 - np.arange(1000)}).cast(pl.Datetime("ms"))
    expected = [model.predict_row(row) for row in far.iter_rows(named=True)]
    assert model.predict(far).to_list() == model.predict(far.cast(pl.Datetime("us"))).to_list() == expected
