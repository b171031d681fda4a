"""Hold-outs and folds, on one machine and on several."""

from dataclasses import replace
from datetime import date, timedelta
from itertools import chain

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from machines import on_machines

import plboost
from plboost.collective.communicator import ALONE
from plboost.ingest.inputs import read_inputs
from plboost.numerics.hashing import absorb, separate_duplicates
from plboost.options import check_options
from plboost.options.params import Params
from plboost.storage.arrays import Storage
from plboost.training.context import RunContext
from plboost.training.prepare import bin_data, prepare
from plboost.training.splitting import check_splits, hold_out_fraction, splitter_of, splitter_of_bins
from plboost.training.splitting.ranks import apportion, ordered_keys
from plboost.training.task import resolve


def table(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
            "y": rng.lognormal(size=n),
            "kind": rng.choice(["a", "b", "c"], n, p=[0.9, 0.08, 0.02]),
            "seen": rng.random(n) < 0.1,
            "w": np.where(rng.random(n) < 0.3, rng.lognormal(0, 1, n), 1.0),
            "shop": rng.zipf(1.5, n) % 40,
            "user": rng.integers(0, n, n),
            "day": pl.Series([date(2024, 1, 1) + timedelta(int(day)) for day in rng.integers(0, 100, n)]),
        }
    )


def reading(frame, target="y", **options):
    options = check_options({"features": ["x", "z"]} | options)
    return read_inputs(frame, target, options, None, Storage(), check=pytest.fail).raw


def held_out(frame, fraction=0.2, target="y", seed=0, **options):
    return hold_out_fraction(reading(frame, target, **options), target == "kind", fraction, seed)[1].rows


def deal(rows, n_folds, has_classes, seed=0):
    return splitter_of_bins(rows, has_classes, [], 1).kfold(n_folds, seed)


def fifth(rows, has_classes):
    return splitter_of_bins(rows, has_classes, [], 1).hold_out(0.2, 0)


def binned(frame, target="y", **options):
    params, context = Params(check_options(options)), RunContext.of({})
    raw = prepare(reading(frame, target, **options), params, context, None)
    return bin_data(raw, *resolve(raw, params, None), context, None)


@given(st.integers(1, 400), st.integers(1, 5), st.integers(1, 6), st.sampled_from([3, 50, 2**40, 2**64]))
def test_apportioning_equals_sorting(n, n_strata, n_parts, n_keys):
    rng = np.random.default_rng(n)
    keys, strata = rng.integers(0, n_keys, n, np.uint64), rng.integers(0, n_strata, n)
    quotas = np.array([rng.multinomial(size, [1 / n_parts] * n_parts) for size in np.bincount(strata)])
    expected = []
    for key, stratum in zip(keys, strata, strict=True):
        own = keys[strata == stratum]
        expected.append(quotas[stratum].cumsum().searchsorted((own < key).sum() + (own == key).sum() // 2, "right"))
    assert apportion(keys, strata, quotas, ALONE).tolist() == expected


@pytest.mark.parametrize(
    "values",
    [
        np.array([-np.inf, -2.5, -1e-30, 0, 1e-30, 7, np.inf], np.float32),
        np.array([-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]),
        np.array([-128, -1, 0, 127], np.int8),
        np.array([0, 2**63, 2**64 - 1], np.uint64),
    ],
)
def test_keys_keep_the_order_of_values(values):
    keys = ordered_keys(values)
    assert (keys[1:] > keys[:-1]).all()
    assert len(set(ordered_keys(np.array([0.0, -0.0])))) == 1


@given(st.integers(0, 3000), st.sampled_from([2, 1000, 10**6]))
def test_copies_are_ranked_by_their_ties(n, n_distinct):
    rng = np.random.default_rng(n)
    hashes, ties = np.zeros(n, np.uint64), rng.permutation(n)
    absorb(hashes, rng.integers(0, n_distinct, n))
    expected = hashes.copy()
    absorb(expected, np.array([(ties[hashes == each] < tie).sum() for each, tie in zip(hashes, ties, strict=True)]))
    np.testing.assert_array_equal(separate_duplicates(hashes, [ties]), expected)
    np.testing.assert_array_equal(np.sort(separate_duplicates(hashes)), np.sort(expected))


@pytest.mark.parametrize(("target", "by", "options"), [("kind", "kind", {}), ("y", "seen", {"event": "seen"})])
@pytest.mark.parametrize("weight", [None, "w"])
def test_folds_share_each_class_and_event_evenly(target, by, options, weight):
    frame = table()
    folds = deal(binned(frame, target, weight=weight, **options), 7, target == "kind")
    assert folds.dtype == np.uint8
    for rows in (slice(None), *((frame[by] == each).to_numpy() for each in frame[by].unique())):
        assert np.ptp(np.bincount(folds[rows], minlength=7)) <= 1


def test_folds_share_the_targets_and_weights_evenly():
    frame = table(400)
    folds = deal(binned(frame), 5, False)
    assert np.ptp(np.bincount(folds, frame["y"].rank().to_numpy()) / 80) < 8  # by chance, about 30
    frame = frame.with_columns(w=pl.when(pl.int_range(400) < 40).then(100).otherwise(1))
    folds = deal(binned(frame, "kind", weight="w"), 5, True)
    assert np.ptp(np.bincount(folds[:40])) <= 2


def test_copies_of_a_row_are_dealt_independently():
    frame = pl.DataFrame({"x": [0, 1] * 5000, "z": 0, "kind": ["a", "a", "b", "b"] * 2500})
    folds = deal(binned(frame, "kind"), 4, True)
    np.testing.assert_allclose(np.bincount(folds[::4]), 625, rtol=0.1)


@pytest.mark.parametrize("by", ["user", pl.col("user") % 60, pl.col("user").cast(pl.String)])
def test_groups_stay_whole_in_folds_of_even_size_and_classes(by):
    frame = table()
    rows = binned(frame, "kind", split_by=by)
    folds = deal(rows, 5, True)
    assert frame.with_columns(fold=folds).group_by(by).agg(pl.col("fold").n_unique())["fold"].max() == 1
    np.testing.assert_allclose(np.bincount(folds), 600, rtol=0.08)
    assert np.ptp(np.bincount(folds[frame["kind"] == "c"])) <= 4
    assert (deal(rows, 5, True, seed=1) != folds).any()
    held = fifth(rows, True)
    assert set(frame.filter(held).select(by).to_series()).isdisjoint(frame.filter(~held).select(by).to_series())
    assert held.mean() == pytest.approx(0.2, abs=0.02)


@given(st.lists(st.integers(1, 200), min_size=2, max_size=7), st.sampled_from([0.01, 0.5, 0.99]))
def test_no_part_is_empty_however_uneven_the_groups_or_times(sizes, fraction):
    frame = table(sum(sizes)).with_columns(shop=np.repeat(np.arange(len(sizes)), sizes))
    folds = splitter_of(reading(frame, split_by="shop"), False).kfold(len(sizes), 0)
    assert sorted(np.bincount(folds)) == sorted(sizes)
    periods = splitter_of(reading(frame, split_time="shop"), False).periods(np.ones(len(sizes)))
    assert periods.tolist() == frame["shop"].to_list()
    for option in ("split_by", "split_time"):
        assert 0 < held_out(frame, fraction, **{option: "shop"}).mean() < 1


@pytest.mark.parametrize("seed", range(4))
def test_a_group_with_all_of_a_class_is_not_held_out(seed):
    frame = table(600).with_columns(shop=pl.col("user") % 20)
    frame = frame.with_columns(kind=pl.min_horizontal("shop", 10).cast(pl.String))
    assert frame.filter(held_out(frame, 0.4, "kind", seed, split_by="shop"))["kind"].unique().to_list() == ["10"]


@pytest.mark.parametrize("time", ["day", "x", pl.col("day").cast(pl.Datetime("ns")), pl.col("user") + 2**60])
def test_the_later_rows_are_held_out(time):
    frame = table()
    times, held = frame.select(time).to_series(), held_out(frame, split_time=time)
    assert times.filter(held).min() > times.filter(~held).max()
    assert held.mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(fifth(binned(frame, split_time=time), False), held)


@pytest.mark.parametrize("role", ["split_by", "group"])
def test_a_group_counts_at_its_latest_time(role):
    frame = table()
    held, latest = held_out(frame, split_time="day", **{role: "user"}), pl.col("day").max().over("user")
    np.testing.assert_array_equal(held, held_out(frame, split_time=latest))


def test_a_fraction_by_time_is_the_same_fit_as_with_a_marker():
    frame = table(500).with_columns(day=pl.int_range(500) // 10)
    by_time = frame.boost.fit("y", n_estimators=3, valid=0.2, split_time="day")
    assert by_time.to_bytes() == frame.boost.fit("y", n_estimators=3, valid=pl.col("day") >= 40).to_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split_by": pl.col("shop").replace(1, None)}, r"split_by 'shop' has \d+ null"),
        ({"split_time": pl.col("x").sqrt()}, r"split_time 'x' has \d+ null or NaN"),
        ({"split_by": pl.col("shop") * 0}, "cannot divide 1 groups of `split_by`"),
        ({"split_time": pl.col("shop") * 0}, "cannot divide 3000 rows by `split_time`"),
        ({"split_time": "day", "split_by": "seen"}, "counts at its latest time"),
        ({"split_by": "seen", "group": "shop"}, "several values within a query"),
    ],
)
def test_every_machine_raises_the_same_error(options, message):
    frame = table()
    with pytest.raises(plboost.DataError, match=message) as alone:
        held_out(frame, **options)
    raw, owners = reading(frame, **options), frame["shop"].to_numpy() % 2

    def error_of(comm):
        with pytest.raises(plboost.DataError) as caught:
            hold_out_fraction(share(raw, owners, comm), False, 0.2, 0)
        return str(caught.value)

    assert on_machines(3, error_of) == [str(alone.value)] * 3


@pytest.mark.parametrize("option", ["split_by", "split_time"])
def test_splits_that_would_be_ignored_are_refused(option):
    raw = reading(table(), **{option: "day"})
    for others in ({}, {"valid": "marker"}, {"valid": 0.2}, {"valid": 0.2, "n_estimators": 5}):
        check_splits(raw, Params(others), has_folds=False)
    for others in ({}, {"valid": "marker"}, {"valid": table(5)}):
        with pytest.raises(plboost.OptionError, match=f"`{option}` has no effect"):
            check_splits(raw, Params({"n_estimators": 5} | others), has_folds=False)


def test_labels_are_no_times():
    with pytest.raises(plboost.DataError, match="must hold times or numbers"):
        table().boost.fit("y", split_time="kind")


def share(raw, owners, comm):
    return replace(raw.where(owners == comm.rank), comm=comm)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("y", {}),
        ("y", {"weight": "w", "event": "seen"}),
        ("kind", {"weight": "w"}),
        ("kind", {"split_by": "shop"}),
        ("y", {"split_by": "user"}),
        ("y", {"group": "w"}),
        ("y", {"split_time": "day"}),
        ("y", {"split_time": "day", "split_by": "user"}),
    ],
)
def test_the_choice_does_not_depend_on_order_or_machines(target, options):
    frame, has_classes = table(), target == "kind"
    raw = reading(frame, target, **options)

    def choose(raw):
        splitter = splitter_of(raw, has_classes)
        return raw.spread(2 * splitter.kfold(5, 3) + splitter.hold_out(0.3, 3))

    expected, order = choose(raw), np.random.default_rng(0).permutation(len(frame))
    np.testing.assert_array_equal(choose(reading(frame[order], target, **options)), expected[order])
    # One machine has no rows, and one has a single class and no weight but 1.
    owners = ((frame["kind"] == "a") & (frame["w"] == 1) & (frame["x"] > 0)).to_numpy() * 2
    owners = (frame["w"] == 1).to_numpy() * 2 if "group" in options else owners
    np.testing.assert_array_equal(sum(on_machines(3, lambda each: choose(share(raw, owners, each)))), expected)


def test_rows_with_the_same_bins_are_dealt_as_on_one_machine():
    rows, owners = binned(table(), "kind", max_bin=4), np.arange(3000) % 2

    def hashes_by_fold(rows):
        folds, hashes = deal(rows, 3, True), rows.hashes(1)
        return list(zip(folds.tolist(), hashes.tolist(), strict=True))

    def work(comm):
        own = rows.take(owners == comm.rank)
        own.raw.comm = own.targets.comm = comm
        return hashes_by_fold(own)

    assert sorted(chain(*on_machines(3, work))) == sorted(hashes_by_fold(rows))


@pytest.mark.parametrize(("options", "per_row"), [({}, 4), ({"split_by": "user"}, 0), ({"split_time": "x"}, 0)])
def test_machines_exchange_nothing_that_grows_with_the_rows_but_their_hashes(options, per_row):
    """Of two machines, each sends the other a quarter of all hashes, and returns as many keys."""

    def sent(n):
        rng = np.random.default_rng(0)
        frame = pl.DataFrame({"x": rng.random(n), "z": 0, "y": rng.random(n) < 0.3, "user": np.arange(n)})
        raw, owners = reading(frame, **options), np.arange(n) % 2

        def work(comm):
            hold_out_fraction(share(raw, owners, comm), True, 0.2, 0)
            return comm.n_bytes

        return max(on_machines(2, work)) - per_row * n

    assert sent(400_000) < 2.1 * sent(20_000)  # the keys may need one more refinement
