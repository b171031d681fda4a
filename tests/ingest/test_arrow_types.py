"""Arrow types that Polars lacks behave as their plain equivalents."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import plboost
from plboost.ingest.frames import from_arrow
from plboost.sklearn import BoostRegressor

N = 120
CODES = pa.array(np.arange(N) // 3 % 8, mask=np.arange(N) // 3 % 11 == 0)
TEXT = CODES.cast(pa.string())
NULLS = pa.array(np.arange(N) % 17 == 0)


def decimals(kind, factor=1):
    return pa.array([None if code is None else Decimal(code) * factor for code in CODES.to_pylist()], kind)


def times(zone):
    return pa.array(1_700_000_000_000 + np.arange(N) * 25_200_000, pa.timestamp("ms", zone))


def runs(array):
    return pa.RunEndEncodedArray.from_arrays(
        np.arange(3, N + 1, 3), pa.concat_arrays([array[at : at + 1] for at in range(0, N, 3)])
    )


def dictionary(array):
    return pa.DictionaryArray.from_arrays(np.arange(N), array)


def struct(array):
    return pa.StructArray.from_arrays([array, TEXT], ["a", "b"], mask=NULLS)


def fixed(array):
    return pa.FixedSizeListArray.from_arrays(array, 1, mask=NULLS)


CENT = Decimal("0.07")
WIDE, NARROW = decimals(pa.decimal256(20, 2), CENT), decimals(pa.decimal128(20, 2), CENT)
IDS = pa.array([Decimal(2**60 + code) for code in range(N)])
PAIRS = {
    "runs": (runs(CODES), CODES),
    "runs of text": (runs(TEXT), TEXT),
    "runs of views": (runs(TEXT.cast(pa.string_view())), TEXT),
    "runs of a dictionary": (runs(TEXT.dictionary_encode()), TEXT),
    "runs of decimal256": (runs(WIDE), NARROW),
    "decimal32": (decimals(pa.decimal32(5, 2), CENT), NARROW),
    "decimal256": (WIDE, NARROW),
    "76 digits": (decimals(pa.decimal256(76, 38), CENT), NARROW),
    "wide integers": (IDS.cast(pa.decimal256(60, 0)), IDS),
    "negative scale": (
        decimals(pa.decimal128(5, 0)).view(pa.decimal128(5, -2)),
        decimals(pa.decimal128(7, 0), 100),
    ),
    "narrow negative scale": (
        decimals(pa.decimal32(9, 0)).view(pa.decimal32(9, -2)),
        decimals(pa.decimal128(7, 0), 100),
    ),
    "scale over precision": (
        decimals(pa.decimal128(1, 0)).view(pa.decimal128(1, 3)),
        decimals(pa.decimal128(3, 3), Decimal("0.001")),
    ),
    "+05:30": (times("+05:30"), times("Asia/Kolkata")),
    "-0330": (times("-0330"), times("Etc/GMT+4")),
    "+02": (times("+02"), times("+02:00")),
    "Z": (times("Z"), times("UTC")),
    "dictionary": (dictionary(WIDE), NARROW),
    "dictionary of times": (dictionary(times("+05:45")), times("Asia/Kathmandu")),
    "struct": (struct(WIDE), struct(NARROW)),
    "struct of decimal64": (struct(decimals(pa.decimal64(12, 2), CENT)), struct(NARROW)),
    "struct of runs": (struct(runs(CODES)), struct(CODES)),
    "array of structs": (fixed(struct(WIDE)), fixed(struct(NARROW))),
    "extension": (pa.ExtensionArray.from_storage(pa.opaque(WIDE.type, "a", "b"), WIDE), NARROW),
}


def in_batches(column):
    return pa.Table.from_batches(pa.table({"x": column, "y": CODES.fill_null(9)}).to_batches(50))


@pytest.mark.parametrize("form", [pa.table, pa.Table.to_reader, ds.dataset])
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_it_fits_and_predicts_as_the_plain_equivalent(pair, form, capfd):
    odd, plain = map(in_batches, pair)
    model, expected = (plboost.fit(data, "y", n_estimators=3) for data in (form(odd), plain))
    assert model.to_bytes() == expected.to_bytes()
    predicted = expected.predict(plain).to_list()
    assert len(set(predicted)) > 1
    assert model.predict(form(odd)).to_list() == predicted
    scored = model.transform(form(odd)).read_all()
    assert (scored["prediction"].to_pylist(), scored["x"].type) == (predicted, odd["x"].type)
    feature = model.features[0]
    assert model.partial_dependence(form(odd), feature, grid=3).equals(
        model.partial_dependence(plain, feature, grid=3)
    )
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", [pa.list_view, pa.large_list_view, pa.list_, pa.large_list])
def test_lists_keep_their_values(kind):
    rows = [[Decimal(1)], None, [], [Decimal(2), None], [Decimal(3)]]
    column = pa.chunked_array([pa.array(rows, kind(pa.decimal256(5, 0)))[1:]] * 2)
    assert from_arrow(pa.table({"x": column}))["x"].to_list() == rows[1:] * 2


def test_list_views_may_overlap_and_be_out_of_order():
    column = pa.ListViewArray.from_arrays([2, 0, 1], [1, 3, 1], [7, 8, 9])
    assert from_arrow(pa.table({"x": column}))["x"].to_list() == [[9], [7, 8, 9], [8]]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (struct(pa.array([(1, 2, 3)] * N, pa.month_day_nano_interval())), "intervals"),
        (pa.UnionArray.from_sparse(pa.array([0] * N, pa.int8()), [WIDE]), "unions"),
        (pa.array([Decimal(10**50)] * N, pa.decimal256(60, 0)), "integers of over 38 digits"),
    ],
)
def test_what_has_no_equivalent_is_refused_only_if_it_is_read(column, cause, capfd):
    table = pa.table({"x": column, "z": CODES, "y": range(N)})
    with pytest.raises(plboost.DataError, match=f"'x' holds {cause}"):
        plboost.fit(table, "y", n_estimators=1)
    assert plboost.fit(table, "y", features="z", n_estimators=1).features == ["z"]
    assert capfd.readouterr().err == ""


def test_a_map_becomes_a_list_of_its_entries():
    column = pa.array([[("a", Decimal(1))], None], pa.map_(pa.string(), pa.decimal256(5, 0)))
    assert from_arrow(pa.table({"x": column}))["x"].to_list() == [[{"key": "a", "value": 1}], None]


def test_an_estimator_reads_them_from_pandas():
    tables = [pa.table({"x": column}).to_pandas() for column in PAIRS["+05:30"]]
    odd, plain = (BoostRegressor(n_estimators=2).fit(table, np.arange(N)).model_ for table in tables)
    assert odd.to_bytes() == plain.to_bytes()


def test_a_wrong_argument_is_named_with_its_library():
    with pytest.raises(plboost.DataError, match="takes a Polars frame, not a pandas DataFrame"):
        plboost.boost(pd.DataFrame({"x": [1]}))
    with pytest.raises(plboost.DataError, match="not a pyarrow Table"):
        plboost.boost(pl.DataFrame({"x": [1]}).to_arrow())
    with pytest.raises(plboost.DataError, match="is a numpy ndarray, not a table"):
        plboost.fit(np.zeros((2, 2)), "y")
