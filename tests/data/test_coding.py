"""Dictionary encoding of string views."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from plboost.data.coding import dictionary_encode


@pytest.mark.parametrize("n_distinct", [1, 40, 3000, 80_000])
def test_codes_number_the_texts_as_they_first_occur(n_distinct):
    rng, n_rows = np.random.default_rng(0), max(4096, n_distinct)
    numbers = rng.integers(n_distinct, size=n_rows).tolist()
    texts = [None if k % 11 == 5 else "é" * (k % 9) + str(k) * (k > 0) + "\0" * (k % 3) for k in numbers]
    whole = pl.Series(["skipped"] * 3 + texts)
    chunks = [whole[3:1000], whole[:0], pl.Series(texts[997:2001], dtype=pl.String), whole[2004:]]
    array = pa.chunked_array([chunk for each in chunks for chunk in pa.chunked_array(each).chunks])
    codes, found = dictionary_encode(array)
    assert array.type == pa.string_view()
    assert found == [text for text in dict.fromkeys(texts) if text is not None]
    assert [None if code is None else found[code] for code in codes.to_pylist()] == texts


@pytest.mark.parametrize("texts", [[], [None], [""], ["a", "b", "c"], ["a text that no view holds", None]])
def test_short_columns_are_coded_too(texts):
    codes, found = dictionary_encode(pa.chunked_array([pa.array(texts, pa.string_view())]))
    assert [None if code is None else found[code] for code in codes.to_pylist()] == texts


@pytest.mark.parametrize("n_distinct", [3, 5000])
def test_equal_views_are_one_text_only_within_a_chunk(n_distinct):
    """The long texts of the two chunks have the same starts and places."""
    picks = np.random.default_rng(0).integers(n_distinct, size=20_000)
    parts = [
        pl.Series(["", *(f"a long text, number {k} of {end}" for k in range(n_distinct))])[picks] for end in "ab"
    ]
    codes, found = dictionary_encode(
        pa.chunked_array([chunk for each in parts for chunk in pa.chunked_array(each).chunks])
    )
    assert [found[code] for code in codes.to_pylist()] == pl.concat(parts).to_list()
    assert len(found) == len(set(found))
