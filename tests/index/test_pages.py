"""Pages and sparse columns hold the same bins as one dense matrix."""

import numpy as np
import polars as pl
import pytest
import seams
from numpy.testing import assert_array_equal

from plboost.index import pages
from plboost.index.gradient_index import FEWEST_SPARSE
from plboost.numerics.hashing import absorb, digest

N = 1500
layouts = pytest.mark.parametrize(
    ("page_rows", "threshold"), [(N, 0), (N, 0.2), (400, 0), (400, 0.2), (7, 0.2), (1499, 1)]
)


def mixed(n_rows=N, seed=0):
    """Dense features, and sparse ones whose commonest bin is the missing one, the first, the last or another."""
    rng = np.random.default_rng(seed)
    values, is_rare = rng.normal(size=(7, n_rows)), rng.random((7, n_rows)) < 0.1
    return pl.DataFrame(
        {
            "constant": np.ones(n_rows),
            "dense": values[0],
            "first": np.where(is_rare[1], abs(values[1]), 0),
            "label": pl.Series(np.where(is_rare[2], rng.integers(9, size=n_rows), 4)).cast(pl.String),
            "last": np.where(is_rare[3], -abs(values[3]), 0),
            "level": rng.integers(5, size=n_rows),
            "middle": np.where(is_rare[4], np.where(is_rare[5], np.nan, values[4]), 0),
            "missing": np.where(is_rare[6], values[6], np.nan),
        }
    )


def laid_out(frame, page_rows, threshold, **given):
    with seams.small_pages(page_rows):
        return seams.index_of(frame, sparse_threshold=threshold, **given)


def assert_holds(index, bins):
    """Every array is as the layout says."""
    hits = [np.bincount(own, minlength=cuts.n_bins) for own, cuts in zip(bins, index.cuts, strict=True)]
    assert_array_equal(index.hits, np.concatenate(hits))
    assert_array_equal(seams.bins_of(index), bins)
    assert [page.base for page in index.pages] == np.cumsum([0, *(p.n_rows for p in index.pages[:-1])]).tolist()
    is_sparse = index.defaults >= 0
    assert_array_equal(np.sort(index.dense), np.flatnonzero(~is_sparse))
    for page in index.pages:
        own = bins[:, page.rows]
        is_entry = ((own != index.defaults[:, None]) & is_sparse[:, None]).T
        assert_array_equal(page.columns, own[index.dense])
        assert_array_equal(page.entries, (own.T + index.offsets[:-1])[is_entry])
        assert_array_equal(page.starts, np.cumsum([0, *is_entry.sum(axis=1)]) if is_sparse.any() else [])
        assert (page.starts.dtype, page.entries.dtype, page.columns.dtype) == (np.int64, np.uint32, index.dtype)


@layouts
@pytest.mark.parametrize("max_bin", [16, 1000])
def test_the_layout(page_rows, threshold, max_bin, monkeypatch):
    monkeypatch.setattr(pages, "_BATCH", 300)
    index, bins = laid_out(mixed(), page_rows, threshold, max_bin=max_bin), seams.index_of(mixed(), max_bin)
    assert_holds(index, seams.bins_of(bins))
    assert len(index.pages) == -(-N // page_rows)
    for own, default in zip(seams.bins_of(bins), index.defaults, strict=True):
        commonest = np.bincount(own).argmax()
        assert default == (commonest if (own != commonest).mean() < threshold else pages.DENSE)


@layouts
def test_hashes_are_sums_of_words(page_rows, threshold):
    index = laid_out(mixed(), page_rows, threshold)
    words = np.full(index.offsets[-1], digest("bins"), np.uint64)
    absorb(words, np.arange(len(words)))
    assert_array_equal(index.hashes(2), words[seams.bins_of(index).T + index.offsets[:-1]].sum(axis=1))


@layouts
@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_taking_rows(page_rows, threshold, share):
    index, rows = laid_out(mixed(), page_rows, threshold), np.random.default_rng(1).random(N) < share
    assert_holds(index.take(rows), seams.bins_of(index)[:, rows])
    with seams.small_pages(page_rows):
        selected = seams.binned_by(index.cuts, mixed(), rows, sparse_threshold=threshold)
    assert_holds(selected, seams.bins_of(index)[:, rows])


@layouts
@pytest.mark.parametrize("max_bin", [16, 1000])
def test_adding_features(page_rows, threshold, max_bin):
    index = laid_out(mixed(), page_rows, threshold)
    more = pl.DataFrame(np.random.default_rng(1).normal(size=(N, 3)), ["a", "label", "z"])
    added = seams.index_of(more, max_bin)
    extended, order = index.extended(added.cuts, seams.columns_of(more)), [8, 0, 1, 2, 3, 9, 4, 5, 6, 7, 10]
    assert [id(cuts) for cuts in extended.cuts] == [id([*index.cuts, *added.cuts][at]) for at in order]
    assert_holds(extended, np.concatenate([seams.bins_of(index), seams.bins_of(added)])[order])


def with_features(index, names, seed):
    """The index with more features, whose names come last, and the bins that it must have."""
    more = pl.DataFrame(np.random.default_rng(seed).normal(size=(index.n_rows, len(names))), names)
    added = seams.index_of(more)
    expected = np.concatenate([seams.bins_of(index), seams.bins_of(added)])
    return index.extended(added.cuts, seams.columns_of(more)), expected


def sharing(index, other):
    """Whether their column matrices are in the same memory: a set of the pages' answers."""
    return {np.shares_memory(a.columns, b.columns) for a, b in zip(index.pages, other.pages, strict=True)}


@pytest.mark.parametrize(("page_rows", "threshold"), [(N, 0), (N, 0.2), (400, 0), (400, 0.2)])
@pytest.mark.parametrize("is_subset", [False, True])
def test_features_go_into_spare_lines_while_there_are_any(page_rows, threshold, is_subset):
    index = laid_out(mixed(), page_rows, threshold, n_spare=3)
    index = index.take(np.arange(N) % 3 > 0) if is_subset else index
    grown = [(index, seams.bins_of(index))]
    for seed, names in enumerate([["v", "w"], ["x"], ["y"]]):
        grown.append(with_features(grown[-1][0], names, seed))
    assert [sharing(index, each) for each, _ in grown[1:]] == [{True}, {True}, {False}]
    for each, bins in grown:
        assert_holds(each, bins)


def test_spare_lines_are_lent_to_one_index_at_a_time():
    index = laid_out(mixed(), 400, 0, n_spare=1)
    first, second = (with_features(index, ["z"], seed) for seed in (1, 2))
    assert (sharing(index, first[0]), sharing(index, second[0])) == ({True}, {False})
    assert_holds(*first)
    assert_holds(*second)
    del first
    assert sharing(index, with_features(index, ["z"], 3)[0]) == {True}


@pytest.mark.parametrize("n_features", [FEWEST_SPARSE - 1, FEWEST_SPARSE])
def test_a_few_sparse_features_stay_dense(n_features):
    frame = pl.DataFrame(np.random.default_rng(0).random((N, n_features)) < 0.01)
    index = seams.index_of(frame, sparse_threshold=0.2)
    assert len(index.sparse) == (n_features if n_features == FEWEST_SPARSE else 0)
    assert_holds(index, seams.bins_of(seams.index_of(frame)))
