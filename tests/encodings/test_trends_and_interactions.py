"""Calendar parts do not take up a trend, and labels without a bin still interact with other features."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score

ROUNDS = pytest.mark.parametrize("rounds", [{}, {"n_estimators": 100}], ids=["chosen", "given"])


def series(level, n_days=3 * 365, every="1d", noise=1.0):
    """The past, and the next 90 days."""
    start = dt.datetime(2021, 1, 1)
    times = pl.datetime_range(start, start + dt.timedelta(n_days + 90), every, eager=True)
    days = (times - start).dt.total_days(fractional=True).to_numpy()
    frame = pl.DataFrame({"at": times, "y": level(days) + np.random.default_rng(0).normal(0, noise, len(days))})
    return frame.filter(days < n_days), frame.filter(days >= n_days)


@pytest.mark.parametrize(("sign", "rounds"), [(1, {}), (1, {"n_estimators": 100}), (-1, {"n_estimators": 100})])
@pytest.mark.parametrize(
    ("level", "shape"),
    [
        (lambda day: day / 10, {}),
        (lambda day: day / 10, {"noise": 5}),
        (lambda day: day / 10, {"n_days": 365}),
        (lambda day: day / 10, {"every": "1w"}),
        (lambda day: day / 10, {"every": "6h"}),
        (lambda day: 2 ** (day / 200), {}),
        (lambda day: np.abs(day - 400) / 7, {}),
        (lambda day: day / 10 + 2 * np.sin(2 * np.pi * day / 365), {}),
    ],
)
def test_a_forecast_stays_at_the_last_level(level, shape, sign, rounds):
    past, future = series(lambda day: sign * level(day), **shape)
    last, span = level(shape.get("n_days", 3 * 365)), past["y"].max() - past["y"].min()
    forecast = sign * past.boost.fit("y", n_threads=1, **rounds).predict(future)
    assert forecast.mean() > last - 0.04 * span - shape.get("noise", 1) / 2


@ROUNDS
def test_a_season_keeps_its_parts_beside_a_trend(rounds):
    past, future = series(lambda day: day / 10 + 20 * (day % 7 < 2))
    forecast = future.boost.predict(past.boost.fit("y", **rounds))
    by_weekday = forecast.group_by(pl.col("at").dt.weekday()).agg(pl.col("prediction").mean())["prediction"]
    assert by_weekday.min() > 104
    assert by_weekday.max() - by_weekday.min() > 15

    past, future = series(lambda day: day / 200 + 20 * np.sin(2 * np.pi * day / 365))
    assert r2_score(future["y"], past.boost.fit("y", **rounds).predict(future)) > 0.7


def shops(seed, switch):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=600)
    shop, x, noise = rng.integers(600, size=30_000), rng.random(30_000), rng.normal(size=(2, 30_000))
    other = {"flag": x < 0.5, "number": x, "label": np.array(list("abcd"))[(x * 4).astype(int)]}[switch]
    y = effects[shop] * np.where(x < 0.5, 1, -1) + 0.3 * noise[0]
    return pl.DataFrame({"shop": [f"s{each}" for each in shop], "other": other, "idle": noise[1], "y": y})


@pytest.mark.parametrize(("switch", "rounds"), [("flag", {}), ("number", {}), ("label", {"n_estimators": 100})])
def test_another_column_can_flip_the_effect_of_many_labels(switch, rounds):
    train, test = shops(0, switch), shops(1, switch)
    model = train.boost.fit("y", **rounds)
    assert r2_score(test["y"], model.predict(test)) > 0.88
    assert (
        train.sample(fraction=1, shuffle=True, seed=0)
        .boost.fit("y", **model.options)
        .predict(test)
        .equals(model.predict(test))
    )


def test_effects_that_only_add_up_get_no_conditions():
    frame = shops(0, "flag").with_columns(
        y=pl.col("shop").str.slice(1).cast(int) % 7 + 5 * pl.col("other") + pl.col("idle")
    )
    encodings = frame.drop("idle").boost.fit("y", n_estimators=10).trees()["encoding"].drop_nulls()
    assert "effect" in encodings
    assert not encodings.str.contains("where").any()


@pytest.mark.parametrize(("levels", "slopes"), [((10, 100, 1000), (0.01, 0.1, 1)), ((0, 110), (0.1, -0.1))])
def test_each_of_several_series_stays_at_its_last_level(levels, slopes):
    parts = [series(lambda day, a=a, b=b: a + b * day) for a, b in zip(levels, slopes, strict=True)]
    model = pl.concat(past.with_columns(shop=pl.lit(str(at))) for at, (past, _) in enumerate(parts)).boost.fit("y")
    for at, (past, future) in enumerate(parts):
        forecast = model.predict(future.with_columns(shop=pl.lit(str(at)))).mean()
        assert forecast == pytest.approx(past["y"][-10:].mean(), abs=40 * abs(slopes[at]) + 3)


def test_a_late_change_of_level_holds_and_a_short_season_survives_growth():
    past, future = series(lambda day: 50.0 + 50 * (day > 1030))
    assert past.boost.fit("y").predict(future).mean() > 97
    past, future = series(lambda day: day / 20 + 60 * (abs(day % 365 - 350) < 5), n_days=1370)
    forecast = past.boost.fit("y").predict(future)
    assert forecast[72:80].mean() > forecast[:60].mean() + 25


def test_a_flip_is_found_beside_a_strong_feature():
    train = shops(0, "flag").with_columns(pl.col("y") + 4 * pl.col("idle"))
    assert train.boost.fit("y", n_estimators=60).trees()["encoding"].str.contains("where other").any()
