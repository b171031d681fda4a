"""Bundles stand for their members exactly, and change no model."""

from unittest import mock

import numpy as np
import polars as pl
import pytest
import seams
from hypothesis import given
from hypothesis import strategies as st

import plboost
from plboost.backends.cpu import backend
from plboost.backends.cpu.bundles import CODES, find_bundles
from plboost.storage.arrays import Storage


def related(n_rows, n_flags=0):
    """Features with few bins, two that follow each other, some that exclude each other, and a smooth one."""
    rng = np.random.default_rng(0)
    minute, kind, (smooth, noise) = (
        rng.integers(200, size=n_rows),
        rng.integers(6, size=n_rows),
        rng.normal(size=(2, n_rows)),
    )
    flags = rng.random((n_flags, n_rows)) < 0.4
    columns = {"minute": minute, "quarter": minute // 15, "smooth": smooth, "constant": np.ones(n_rows)}
    columns |= {"label": pl.Series(rng.choice(["a", "b", "c", ""], n_rows)).replace("", None)}
    columns |= {f"is_{k}": kind == k for k in range(6)} | {f"z{k:02}": flag for k, flag in enumerate(flags)}
    signal = np.sin(minute / 9) + (kind % 3) * smooth + flags[::5].sum(axis=0)
    return pl.DataFrame(columns | {"y": signal + noise})


def members_of(index, width=32, n_trees=100, n_threads=2):
    """The names in each bundle, once its codes are seen to give back their bins."""
    bundles, columns, found = find_bundles(index, width, n_trees, n_threads), index.pages[0].columns, []
    for line, codes in enumerate(bundles.codes, start=len(columns)):
        members = np.flatnonzero(bundles.carriers == line)
        assert len(members) > 1 and len(set(members // width)) == 1
        assert len(np.unique(codes)) == int(codes.max()) + 1 == bundles.sizes[line] <= CODES
        assert np.array_equal(bundles.bins[members][:, codes], columns[members])
        found.append({index.cuts[feature].feature.name for feature in index.dense[members]})
    assert sum(map(len, found)) == np.count_nonzero(bundles.carriers != np.arange(len(columns)))
    return found


@pytest.mark.parametrize(("n_rows", "max_bin"), [(9000, 256), (9000, 1000), (600_000, 256)])
def test_which_features_are_bundled(n_rows, max_bin):
    found = members_of(seams.index_of(related(n_rows).drop("y"), max_bin))
    assert found == [{"minute", "quarter"}, {"label", *(f"is_{k}" for k in range(6))}]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.sampled_from([4, 8, 32]), st.floats(0.3, 30))
def test_codes_give_back_the_bins(sizes, width, skew):
    """Skewed features have rare combinations, which the sample misses."""
    rng = np.random.default_rng(len(sizes))
    frame = {f"x{k:02}": (rng.random(8200) ** skew * size).astype(int) for k, size in enumerate(sizes)}
    members_of(seams.index_of(frame), width)


def test_when_there_are_none():
    frame = related(9000).drop("y")
    assert not members_of(seams.index_of(frame.head(8000)))
    assert not members_of(seams.index_of(frame), n_trees=5)
    assert not members_of(seams.index_of(frame, storage=Storage(frame.height * frame.width + 1000)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_bin": 1000, "n_threads": 5},
        {"colsample_bytree": 0.4, "subsample": 0.6, "min_child_samples": 20},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40, "max_cached_hist_node": 3},
    ],
    ids=str,
)
def test_the_model_is_the_same_without(options):
    frame, models, counts = related(40_000, n_flags=45), set(), []
    for n_trees in (0, 100):

        def find(index, width, _, n_threads, n_trees=n_trees):
            bundles = find_bundles(index, width, n_trees, n_threads)
            counts.append(len(bundles.codes))
            return bundles

        with mock.patch.object(backend, "find_bundles", find):
            models.add(plboost.fit(frame, "y", n_estimators=4, **options).to_bytes())
    assert counts[0] == 0 < 4 < counts[1]
    assert len(models) == 1
