"""The model remembers its schema."""

from datetime import date, datetime, timedelta
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from frames import FLOATS, INTEGERS, KINDS, LABELS, SCALARS, memorise, mixed, recall
from hypothesis import given
from hypothesis import strategies as st

from plboost import DataError

STRUCTS = pl.Series([{"a": 1, "b": {"c": "p"}}, {"a": 2, "b": {"c": "q"}}])
ARRAYS = pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int64, 2))


@pytest.fixture(scope="module")
def model():
    return mixed().boost.fit("y", n_estimators=5)


def test_columns_match_by_name_and_extra_ones_are_ignored(model):
    frame = mixed(seed=1)
    other = frame[:, ::-1].drop("y").with_columns(extra=pl.lit([1, 2]), blob=pl.lit(b"\0"))
    assert model.predict(other).equals(model.predict(frame))


def test_an_absent_column_is_named(model):
    frame = mixed().drop("city")
    for use in (model.predict, lambda f: f.lazy().boost.predict(model), lambda f: f.boost.evaluate(model)):
        with pytest.raises(DataError, match="'city'"):
            use(frame)
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="city"):
        frame.select(model.expr())


@pytest.mark.parametrize("kind", KINDS)
def test_the_dtypes_of_a_kind_are_interchangeable(kind):
    for trained in KINDS[kind]:
        model = memorise(trained)
        for scored in KINDS[kind]:
            assert recall(model, scored, strict=True) == [0, 1, 2], (trained.dtype, scored.dtype)


@pytest.mark.parametrize(("trained", "scored"), list(permutations(KINDS, 2)))
def test_another_kind_is_refused(trained, scored):
    model = memorise(KINDS[trained][0], "reading")
    for values in KINDS[scored]:
        with pytest.raises(DataError, match="'reading'"):
            recall(model, values, "reading")


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_booleans_are_the_numbers_0_and_1(dtype):
    numbers = pl.Series([0, 1]).cast(dtype)
    assert recall(memorise([False, True]), numbers) == recall(memorise(numbers), [False, True]) == [0, 1]


@given(st.lists(st.integers(-200, 200), min_size=2, unique=True), st.sampled_from(INTEGERS[:4] + FLOATS))
def test_numbers_match_by_value_even_beyond_a_dtypes_range(halves, dtype):
    model, probes = memorise([half * 1.5 for half in halves]), pl.Series(range(-128, 128))
    assert recall(model, probes.cast(dtype)) == recall(model, probes.cast(pl.Float64))


@given(st.lists(st.integers(-50, 50), min_size=2, unique=True), st.permutations(["ms", "us", "ns"]))
def test_times_between_the_trained_ones_match_in_any_unit(ticks, units):
    model = memorise(pl.Series(ticks).cast(pl.Datetime("us")) + pl.Series(ticks).cast(pl.Duration("ms")))
    probes = pl.Series(range(-60, 60)).cast(pl.Datetime("ms"))
    assert len({tuple(recall(model, probes.dt.cast_time_unit(unit))) for unit in units}) == 1


@pytest.mark.parametrize("day", [date(1960, 5, 5), date(2024, 2, 29)])
def test_a_date_is_its_midnight(day):
    midnight, tick = datetime(day.year, day.month, day.day), timedelta(microseconds=1)
    assert recall(memorise([midnight - tick, midnight, midnight + tick]), [day]) == [1]


def test_one_row_alone_or_in_a_batch_and_with_the_levels_reversed():
    names = ["apple", "fig", "lime"]
    model = memorise(pl.Series(names, dtype=pl.Enum(names)))
    for dtype in (*LABELS, pl.Enum(names[::-1])):
        assert [recall(model, pl.Series([name], dtype=dtype))[0] for name in names] == [0, 1, 2]
        assert recall(model, pl.Series(names[::-1], dtype=dtype)) == [2, 1, 0]


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.Int128, pl.Float32, pl.Float64, pl.Decimal(9, 2), pl.String])
def test_numbers_read_as_labels_match_at_any_width(dtype):
    for trained in ([5, 0, 70], [5.0, -0.0, 70.0]):
        model = memorise(trained, categorical="x")
        assert recall(model, pl.Series([5, 0, 70]).cast(dtype), strict=True) == [0, 1, 2]


def test_numbers_read_as_labels_have_no_order():
    frame = pl.DataFrame({"x": np.arange(200) % 10}).with_columns(y=pl.col("x") % 2 == 0)
    model = frame.boost.fit("y", categorical=["x"], n_estimators=1, max_depth=1)
    assert model.predict(frame).equals(frame["y"])


@pytest.mark.parametrize(
    "trained", [*(kind[0] for kind in KINDS.values()), STRUCTS, ARRAYS], ids=[*KINDS, "{}", "[]"]
)
@pytest.mark.parametrize(
    "dtypes",
    [
        [pl.Null, pl.Binary, pl.List(pl.Int8), *(values.dtype for values in SCALARS)],
        [pl.Struct({"other": pl.Int8}), pl.Array(pl.Float32, 1)],
    ],
    ids=["flat", "nested"],
)
def test_a_column_of_nulls_is_missing_whatever_its_dtype(trained, dtypes):
    model = memorise(trained.extend_constant(None, 1))
    for dtype in dtypes:
        assert recall(model, pl.Series([None, None], dtype=dtype)) == [len(trained)] * 2, dtype


def test_an_inner_struct_of_nulls_is_missing_whatever_its_dtype():
    model = memorise([{"inner": {"a": 1}}, {"inner": None}])
    assert recall(model, [{"inner": None}]) == [1]


@pytest.mark.parametrize("extra", [0.5, [1, 2]], ids=["scalar", "list"])
def test_struct_fields_match_by_name_and_extra_ones_are_ignored(extra):
    scored = [{"extra": extra, "b": row["b"], "a": float(row["a"])} for row in STRUCTS]
    assert recall(memorise(STRUCTS), scored) == [0, 1]


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        (STRUCTS, pl.Series([{"a": 1}])),
        (STRUCTS, pl.Series([1])),
        (STRUCTS, ARRAYS),
        (ARRAYS, pl.Series([[1]], dtype=pl.Array(pl.Int64, 1))),
        (ARRAYS, pl.Series([[1, 2, 3]], dtype=pl.Array(pl.Int64, 3))),
        (ARRAYS, ARRAYS.arr.to_list()),
        (pl.Series([1, 2]), STRUCTS),
    ],
    ids=["field absent", "struct as number", "struct as array", "narrower", "wider", "list", "number as struct"],
)
def test_another_shape_is_refused(trained, scored):
    with pytest.raises(DataError, match="'reading"):
        recall(memorise(trained, "reading"), scored, "reading")
