"""How the index is stored never changes a model."""

from unittest import mock

import numpy as np
import polars as pl
import pytest
import seams
from hypothesis import given, settings
from hypothesis import strategies as st

from plboost.backends.cpu.backend import CpuBackend
from plboost.storage.arrays import Storage

OBJECTIVES = {
    "squared_error": pl.col("y"),
    "absolute_error": pl.col("y"),
    "binary": pl.col("y") > pl.col("y").median(),
    "multiclass": (pl.col("y").rank("dense") % 3).cast(pl.String),
}
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "grow_policy": st.just("lossguide"),
        "max_leaves": st.integers(2, 40),
        "max_depth": st.integers(1, 9),
        "max_bin": st.sampled_from([3, 40]),
        "min_child_weight": st.sampled_from([0, 5]),
        "min_child_samples": st.sampled_from([2, 7]),
        "reg_alpha": st.just(0.5),
        "split_noise": st.sampled_from([0.2, 5]),
        "label_penalty": st.just(0.5),
        "subsample": st.just(0.6),
        "sampling_method": st.just("gradient_based"),
        "colsample_bytree": st.sampled_from([0.1, 0.6]),
        "colsample_bynode": st.just(0.5),
        "monotone_constraints": st.just({"x01": 1, "x02": -1}),
        "interaction_constraints": st.just([["x00", "x01", "x02"], ["x02", "x03", "label"]]),
        "max_cached_hist_node": st.sampled_from([1, 5]),
        "valid": st.just(0.3),
        "weight": st.sampled_from([pl.col("level") + 1, pl.col("level") / 7]),
    },
)


def mostly_constant(n_rows, n_columns=9, seed=0):
    """Each column's commonest value is its least, one in the middle, or missing. Their densities vary."""
    rng = np.random.default_rng(seed)
    values, shares = rng.normal(size=(n_columns, n_rows)), rng.choice([0.01, 0.1, 0.4], (n_columns, 1))
    is_rare, commonest = rng.random(values.shape) < shares, np.resize([-9, 0, np.nan], (n_columns, 1))
    values[rng.random(values.shape) < 0.1] = np.nan
    columns = {f"x{k:02}": column for k, column in enumerate(np.where(is_rare, values, commonest))}
    label, level = rng.integers(30, size=n_rows) * (rng.random(n_rows) < 0.15), rng.integers(4, size=n_rows)
    y = (np.nan_to_num(values, nan=2) * is_rare).sum(axis=0) + label % 3 + level / 2 + rng.normal(size=n_rows)
    return pl.DataFrame(columns | {"label": label.astype(str), "level": level, "y": y})


def fitted(frame, **options):
    """A model's bytes, and the index that it was grown on."""
    with mock.patch.object(CpuBackend, "__init__", autospec=True, side_effect=CpuBackend.__init__) as opened:
        return frame.boost.fit("y", **options).to_bytes(), opened.call_args.args[1].train.index


@settings(max_examples=80)
@given(
    st.sampled_from(list(OBJECTIVES)),
    OPTIONS,
    st.integers(0, 99),
    st.sampled_from([61, 400, 10_000]),
    st.sampled_from([0, 0.05, 0.2, 1]),
    st.integers(1, 3),
)
def test_pages_and_sparse_columns_give_the_same_bytes(objective, options, seed, page_rows, threshold, n_threads):
    frame = mostly_constant(900, seed=seed).with_columns(OBJECTIVES[objective])
    options |= {"objective": objective, "n_estimators": 4, "learning_rate": 0.5}
    if "subsample" not in options:
        options.pop("sampling_method", None)
    if objective == "multiclass":
        options.pop("monotone_constraints", None)
    expected, plain = fitted(frame, **options, sparse_threshold=0)
    with seams.small_pages(page_rows):
        model, index = fitted(frame, **options, sparse_threshold=threshold, n_threads=n_threads)
    assert model == expected
    assert (len(plain.pages), len(plain.sparse), len(index.pages)) == (1, 0, -(-index.n_rows // page_rows))
    outside = [1 - np.bincount(bins).max() / len(bins) for bins in seams.bins_of(plain)]
    assert len(index.sparse) >= sum(share < 0.99 * threshold for share in outside)


@pytest.mark.parametrize("options", [{}, {"subsample": 0.7, "min_child_samples": 5}, {"max_bin": 700}], ids=str)
def test_large_nodes_that_threads_share(options):
    frame, options = mostly_constant(70_000, 40), options | {"n_estimators": 3, "valid": 0.1}
    model, index = fitted(frame, **options, n_threads=5)
    assert 0 < len(index.sparse) < len(index.cuts)
    assert model == fitted(frame, **options, sparse_threshold=0)[0]


def test_the_next_page_is_read_ahead():
    with seams.small_pages(300), mock.patch("plboost.backends.cpu.paging.read_ahead") as read_ahead:
        _, index = fitted(mostly_constant(900), n_estimators=1, max_depth=2, sparse_threshold=0)
    asked = [id(call.args[0]) for call in read_ahead.call_args_list]
    columns, by_row = [id(page.columns) for page in index.pages], [id(copy) for copy in index.by_row(1)]
    assert [each for each in asked if each in columns] == 2 * columns
    assert [each for each in asked if each in by_row] == by_row  # the root does not need them


def test_what_has_no_room_goes_to_pages_in_files():
    frame, storage = mostly_constant(3000, 40).drop("y"), Storage(1)
    with mock.patch.multiple("plboost.index.gradient_index", _PAGE_BYTES=20_000, _FEWEST_PAGE_ROWS=1):
        index = seams.index_of(frame, storage=storage, sparse_threshold=0.2)
    assert len(index.pages) == len(index.by_row(2)) > 3
    assert storage.in_memory == 0 < storage.in_files
    assert np.array_equal(seams.bins_of(index), seams.bins_of(seams.index_of(frame)))


def test_memory_follows_the_values_outside_the_default_bins():
    frame, storage = pl.DataFrame(np.random.default_rng(0).random((70_000, 100)) < 0.01), Storage(3_000_000)
    index = seams.index_of(frame, storage=storage, sparse_threshold=0.2)
    assert len(index.pages) == 1
    assert storage.in_files == 0
    assert storage.in_memory == 8 * 70_001 + 4 * frame.to_numpy().sum()
