"""Hold-outs and trials that go forward in time, and the caution about those that do not."""

import datetime as dt
import re
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import plboost
from plboost import DataError, OptionError


def daily(level, n_days=1200, seed=0):
    days = np.arange(n_days)
    frame = pl.DataFrame({"day": pl.Series(days + 18_628).cast(pl.Date)})
    values = level(days, frame["day"].dt) + np.random.default_rng(seed).normal(size=n_days)
    return frame.with_columns(y=values)


def growth(days, dates):
    return days / 20 + 5 * (days % 7 < 2)


def spells(days, dates):
    """Of 1,000 days, each trial's training ends in a spell that is about to pass."""
    return 10 * (days % 7 < 2) + 25 * (days % 100 >= 85)


def parts(model):
    return set(model.trees().filter(pl.col("feature") == "day")["encoding"].fill_null("raw"))


def test_trials_keep_the_raw_time_under_growth_and_drop_an_idle_day_of_the_month():
    used = parts(daily(growth).boost.fit("y", split_time="day"))
    assert {"raw", "weekday"} <= used
    assert "day" not in used


def test_trials_let_a_pay_day_in():
    frame = daily(lambda days, dates: 10 * (dates.day() == 25).to_numpy() + 5 * (days % 7 < 2))
    model = frame[:1000].boost.fit("y", split_time="day")
    assert "day" in parts(model)
    assert frame[1000:].boost.evaluate(model)["value"].item() < 1.3


def test_trials_drop_the_raw_time_where_the_last_level_does_not_last():
    assert "raw" not in parts(daily(spells, 1000).boost.fit("y", split_time="day"))


@pytest.mark.parametrize("options", [{}, {"trend": "day", "gap": "1w"}])
def test_a_resumed_fit_keeps_what_the_trials_chose(options, tmp_path):
    def interrupt(round):
        if round.round == 5:
            raise KeyboardInterrupt

    frame, options = daily(spells, 1000), options | {"split_time": "day"}
    with pytest.raises(KeyboardInterrupt):
        frame.boost.fit("y", checkpoint=tmp_path / "saved", callbacks=[interrupt], **options)
    resumed = frame.reverse().boost.fit("y", checkpoint=tmp_path / "saved", **options)
    assert resumed.to_bytes() == frame.boost.fit("y", **options).to_bytes()


def assert_divided(frame, n_train, n_valid, **options):
    model = frame.boost.fit("y", n_estimators=2, split_time="day", **options)
    expected = frame[:n_train].boost.fit("y", n_estimators=2, valid=frame[-n_valid:])
    assert model.to_bytes() == expected.to_bytes()


@pytest.mark.parametrize(
    ("valid", "gap", "n_train", "n_valid"),
    [
        ("4w", None, 72, 28),
        (dt.timedelta(weeks=4), dt.timedelta(3), 69, 28),
        ("1mo", "1w", 62, 31),
        ("36h", "36h", 97, 2),
        (0.2, "5d", 75, 20),
    ],
)
def test_the_last_stretch_is_held_out_after_a_gap(valid, gap, n_train, n_valid):
    assert_divided(daily(growth, 100), n_train, n_valid, valid=valid, gap=gap)


def test_a_gap_in_numbers():
    assert_divided(daily(growth, 100).cast({"day": pl.Int32}), 77, 20, valid=0.2, gap=3)


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "America/New_York"])
@pytest.mark.parametrize("duration", ["1d", "24h", "1mo", "1q2w3h30m", "1y1mo"])
def test_durations_mean_what_they_do_in_polars(duration, zone):
    start, end = dt.datetime(2023, 1, 1), dt.datetime(2024, 3, 31, 12)
    times = pl.datetime_range(start, end, "1h", time_zone=zone, eager=True)
    n_valid = (times > times[-1:].dt.offset_by(f"-{duration}")).sum()
    frame = pl.DataFrame({"day": times, "y": np.arange(len(times)) / 2})
    assert_divided(frame, len(times) - n_valid, n_valid, valid=duration)


def test_the_gap_reaches_the_trials():
    frame = daily(growth)
    near, far = (frame.boost.fit("y", split_time="day", gap=gap).history["value"].min() for gap in (None, "200d"))
    assert far > near + 7


def test_a_boolean_column_named_like_a_duration_is_a_marker():
    frame = daily(growth, 100)
    marked = frame.with_columns((pl.int_range(100) >= 90).alias("4w"))
    expected = frame[:90].boost.fit("y", n_estimators=2, valid=frame[90:])
    assert marked.boost.fit("y", n_estimators=2, valid="4w").to_bytes() == expected.to_bytes()
    assert_divided(marked.cast({"4w": pl.Float64}), 72, 28, valid="4w")


def test_queries_and_saved_datasets_take_durations(tmp_path):
    frame = daily(growth, 100)
    options = {"split_time": "day", "valid": dt.timedelta(10), "gap": dt.timedelta(2), "n_estimators": 2}
    expected = frame.boost.fit("y", **options).to_bytes()
    assert frame.lazy().reverse().boost.fit("y", **options).to_bytes() == expected
    frame.boost.dataset("y", **options).save(tmp_path / "saved")
    with plboost.load_dataset(tmp_path / "saved") as dataset:
        assert dataset.fit(**options).to_bytes() == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"valid": "4w"}, OptionError, "needs `split_time`"),
        ({"valid": "4w", "split_time": pl.col("day").cast(int)}, OptionError, "a column of times"),
        ({"valid": "1y", "split_time": "day"}, DataError, "holds out all"),
        ({"valid": "999999999y", "split_time": "day"}, DataError, "holds out all"),
        ({"valid": "0d", "split_time": "day"}, DataError, "holds out none"),
        ({"valid": dt.timedelta(-1), "split_time": "day"}, OptionError, "a duration"),
        ({"gap": "1d"}, OptionError, "`split_time`"),
        ({"gap": 3, "split_time": "day"}, OptionError, "timedelta"),
        ({"gap": "1y", "split_time": "day"}, DataError, "leaves no rows"),
        ({"gap": "1y", "split_time": "day", "valid": 0.2}, DataError, "leaves no rows"),
        ({"gap": "1d", "split_time": "day", "n_estimators": 2}, OptionError, "no effect"),
    ],
)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_what_cannot_be_held_out_is_refused(options, error, message, is_lazy):
    frame = daily(growth, 100)
    with pytest.raises(error, match=message):
        (frame.lazy().reverse() if is_lazy else frame).boost.fit("y", **options)


@pytest.mark.parametrize(
    ("options", "is_cautioned"),
    [
        ({}, True),
        ({"valid": 0.2, "n_estimators": 20}, True),
        ({"trend": "day"}, True),
        ({"split_time": "day"}, False),
        ({"n_estimators": 20}, False),
        ({"valid": pl.col("day").dt.year() > 2023}, False),
    ],
)
def test_the_summary_says_when_its_figure_does_not_hold_for_the_future(options, is_cautioned):
    model = plboost.load(daily(growth).boost.fit("y", **options).to_bytes())
    for text in (repr(model), model._repr_html_()):
        assert ("does not hold for the future" in text) == ("split_time" in text) == is_cautioned


def test_an_idle_date_brings_no_caution():
    frame = daily(lambda days, dates: 10 * (days * 37 % 11)).with_columns(x=pl.int_range(pl.len()) * 37 % 11)
    assert "split_time" not in repr(frame.boost.fit("y"))


def test_the_example_forecasts_best_with_a_trend(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "forecast.py"))
    naive, trees, trend = map(float, re.findall(r"mean error ([\d.]+)", capsys.readouterr().out))
    assert trend < 0.8 * min(naive, trees)


@pytest.mark.parametrize("options", [{"valid": "4m"}, {"valid": 0.2, "gap": "4m"}])
def test_minutes_are_not_taken_for_months(options):
    frame = pl.DataFrame({"day": pl.Series(range(400)).cast(pl.Date), "y": range(400)})
    with pytest.raises(plboost.OptionError, match="Months are '4mo'"):
        frame.boost.fit("y", split_time="day", **options)
