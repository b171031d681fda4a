"""Forecast the daily sales of three growing shops, four weeks ahead."""

from datetime import date

import numpy as np
import polars as pl

import plboost  # noqa: F401  (adds `.boost` to frames)

HORIZON = 28

days = pl.DataFrame({"day": pl.date_range(date(2022, 1, 1), date(2024, 6, 30), eager=True)})
shops = pl.DataFrame({"shop": ["north", "south", "west"], "size": [200, 350, 600]})
day = pl.col("day")
growth = (day - day.min()).dt.total_days() / 500
season = 0.2 * (day.dt.ordinal_day() / 58).sin() + 0.3 * (day.dt.weekday() > 5)
sales = (
    days.join(shops, how="cross").sort("day", "shop").with_columns(mean=pl.col("size") * (growth + season).exp())
)
sales = sales.select("day", "shop", units=np.random.default_rng(0).poisson(sales["mean"]))

# A row may only look at sales that are known four weeks before its day.
known = pl.col("units").shift(HORIZON)
sales = sales.with_columns(
    lag=known.over("shop", order_by="day"),
    mean_of_week=known.rolling_mean(7).over("shop", order_by="day"),
)
is_future = day > day.max() - pl.duration(days=HORIZON)
past, future = sales.filter(~is_future), sales.filter(is_future)

print(f"the sales of four weeks before: mean error {(future['lag'] - future['units']).abs().mean():.1f}")
for title, trend in (("trees alone", None), ("trees and a trend", "day")):
    model = past.boost.fit("units", objective="poisson", split_time="day", trend=trend)
    print(f"{title}: mean error {future.boost.evaluate(model, 'mae')['value'].item():.1f}")

print(future.boost.predict(model).select("day", "shop", "units", "prediction").tail(6))
