"""Counting labels by their hashes gives what counting the labels does."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from machines import on_machines

from plboost.collective.communicator import ALONE
from plboost.data.census import FEW_ROWS, Census, take_census
from plboost.ingest.series import scalar_column


def labels(n_labels):
    """Of every length around a view's own 12 bytes, alike but for one place, with nulls, and in several chunks."""
    numbers = np.random.default_rng(0).integers(n_labels, size=3000).tolist()
    texts = [None if n % 50 == 7 else "é" * (n % 9) + str(n) * (n > 0) + "x" * (n % 23) for n in numbers]
    return pl.concat([pl.Series(["cut off", *texts[:1001]])[1:], pl.Series(texts[1001:])], rechunk=False)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("n_labels", [40, 5000])
def test_a_census_counts_the_labels(n_labels, dtype):
    series, rows = labels(n_labels).cast(dtype), np.arange(3000) % 5 > 0
    counts = Counter(series.filter(rows).drop_nulls())
    text_bytes = sum(1 << len(label.encode()).bit_length() for label in counts)
    expected = Census(counts.total(), len(counts), text_bytes, max(counts.values()) > FEW_ROWS)

    def survey(comm, part=None):
        part = part or [slice(900), slice(900, None), slice(0)][comm.rank]
        column = scalar_column(series[part], "target")
        return take_census(column, rows[part], comm)

    assert survey(ALONE, slice(None)) == expected
    assert on_machines(3, survey) == [expected] * 3
