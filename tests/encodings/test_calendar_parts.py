"""Calendar parts, with Polars as the oracle."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from visits import ZONE, encodings, fit, model, visits

import plboost
from plboost.data.encoding import encode
from plboost.encodings.calendar import PARTS, Calendar
from plboost.ingest.series import scalar_column

PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
# Clocks that changed at a minute past midnight, by half an hour, by a whole day, and by odd seconds.
ZONES = [ZONE, "America/St_Johns", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Monrovia", "Asia/Kathmandu"]
FIRST, LAST = -2_500_000_000, 4_000_000_000  # 1890 and 2096: Polars knows of no clock change after 2099


def parts_of(series, zone):
    columns = encode(scalar_column(series, "feature"), [Calendar(name, zone) for name in PARTS])
    return {name: column.array.to_pylist() for name, column in zip(PARTS, columns, strict=True)}


def assert_as_polars(series, zone=None):
    local = series.dt.convert_time_zone(zone) if zone else series
    local = local.cast(pl.Datetime("ms")) if series.dtype == pl.Date else local
    assert parts_of(series, zone) == {name: getattr(local.dt, name)().to_list() for name in PARTS}


@settings(max_examples=60)
@given(st.data(), st.sampled_from(list(PER_SECOND)), st.sampled_from([None, "UTC", "Etc/GMT-14", *ZONES]))
def test_any_times(data, unit, zone):
    ticks = st.integers(FIRST * PER_SECOND[unit], LAST * PER_SECOND[unit])
    values = data.draw(st.lists(st.none() | st.integers(-3, 3) | ticks, max_size=20))
    series = pl.Series(values, dtype=pl.Int64).cast(pl.Datetime(unit, zone and "Asia/Tokyo"))
    assert_as_polars(pl.concat([series[1:], series[:3]], rechunk=False), zone)


@pytest.mark.parametrize("zone", ZONES)
def test_the_seconds_around_every_clock_change(zone):
    def instants(seconds):
        return pl.Series(seconds * 1000).cast(pl.Datetime("ms", zone))

    def offsets(seconds):
        return instants(seconds).dt.replace_time_zone(None).dt.epoch("s").to_numpy() - seconds

    weeks = np.arange(FIRST, LAST, 7 * 86_400)
    changes = np.flatnonzero(np.diff(offsets(weeks)))
    before, after = weeks[changes], weeks[changes + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = offsets(middle) == offsets(before)
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    assert len(changes) > 1
    assert_as_polars(instants(np.concatenate([before, after, after + 1800])), zone)


@given(st.lists(st.none() | st.integers(-90_000_000, 90_000_000)))
def test_any_dates(days):
    assert_as_polars(pl.Series(days, dtype=pl.Int32).cast(pl.Date))


def test_many_rows_of_few_days():
    assert_as_polars(pl.Series(np.arange(3000) % 900 - 450).cast(pl.Date))


@pytest.mark.parametrize("zone", [None, ZONE])
@pytest.mark.parametrize("unit", PER_SECOND)
def test_the_ends_of_int64_have_parts(unit, zone):
    series = pl.Series([-(2**63), 0, 2**63 - 1]).cast(pl.Datetime(unit, zone))
    limits = {"hour": (0, 23), "day": (1, 31), "month": (1, 12), "ordinal_day": (1, 366), "weekday": (1, 7)}
    for name, values in parts_of(series, zone).items():
        assert limits[name][0] <= min(values) <= max(values) <= limits[name][1]


@pytest.mark.parametrize("dtype", [pl.Datetime("ns", "Asia/Tokyo"), pl.Datetime("us", "UTC")])
def test_another_zone_or_unit_scores_the_same(dtype):
    rows = visits(seed=1)
    assert model().predict(rows.cast({"when": dtype})).equals(model().predict(rows))


def test_a_date_is_its_midnight():
    timed = visits().with_columns(pl.col("when").dt.replace_time_zone(None))
    dates = timed.cast({"when": pl.Date})
    for trained in (fit(timed), fit(dates)):
        assert ("when", "weekday") in encodings(trained)
        assert trained.predict(dates).equals(trained.predict(dates.cast({"when": pl.Datetime("ns")})))


def test_the_calendar_carries_over_to_later_times():
    def rows(start):
        when = pl.datetime_range(start, start + dt.timedelta(200), "1h", time_zone=ZONE, eager=True)
        return pl.DataFrame({"when": when, "y": 1.0 * ((when.dt.hour() == 9) & (when.dt.weekday() < 6))})

    trained, later = fit(rows(dt.datetime(2021, 1, 1)), n_estimators=20), rows(dt.datetime(2025, 9, 1))
    assert (trained.predict(later) - later["y"]).abs().max() < 0.01
    assert trained.features == trained.importance()["feature"].to_list() == ["when"]


def test_nulls_and_no_rows():
    rows = visits().head(50)
    typed = rows.with_columns(pl.lit(None, rows.schema[name]).alias(name) for name in ("when", "user"))
    assert model().predict(rows.with_columns(when=None, user=None)).equals(model().predict(typed))
    assert model().predict(typed.cast({"user": pl.Categorical})).equals(model().predict(typed))
    assert model().predict(rows.clear()).is_empty()


def test_a_wrong_column_is_named():
    with pytest.raises(plboost.DataError, match="column 'when' holds dates or datetimes without"):
        model().predict(visits().with_columns(pl.col("when").dt.replace_time_zone(None)))
    with pytest.raises(plboost.DataError, match="column 'user' holds numbers"):
        model().predict(visits().cast({"user": pl.Int64}))
