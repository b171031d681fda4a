"""Scan, join, fit and sink: which open orders will be returned? No table is ever collected.

The data is made up, and written to a temporary folder in place of a warehouse.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import plboost  # noqa: F401  (adds `.boost` to Polars' frames)


def make_warehouse(folder: Path, n_customers: int = 2_000, n_orders: int = 60_000) -> None:
    rng = np.random.default_rng(0)
    segment, years = rng.integers(0, 3, n_customers), rng.exponential(3, n_customers)
    customers = {"customer": np.arange(n_customers), "segment": np.array(["home", "office", "trade"])[segment]}
    pl.DataFrame(customers | {"years": years}).write_parquet(folder / "customers.parquet")

    buyer, price = rng.integers(0, n_customers, n_orders), rng.lognormal(3, 1, n_orders)
    product = rng.choice(["shoes", "books", "tools"], n_orders)
    odds = np.exp(2 * (product == "shoes") - segment[buyer] - years[buyer] / 4) * price / 50
    orders = {"order": np.arange(n_orders), "customer": buyer, "product": product, "price": price}
    frame = pl.DataFrame(orders).with_columns(
        day=pl.date(2024, 1, 1) + pl.duration(days=pl.col("order") * 180 // n_orders),
        returned=pl.when(pl.col("order") < 0.9 * n_orders).then(rng.random(n_orders) < odds / (1 + odds)),
    )
    for (month,), part in frame.group_by(pl.col("day").dt.month()):
        part.write_parquet(folder / f"orders-{month}.parquet")


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    make_warehouse(folder)

    # The join gives its rows in another order on each run. The model is the same.
    customers = pl.scan_parquet(folder / "customers.parquet")
    orders = pl.scan_parquet(folder / "orders-*.parquet").join(customers, on="customer")
    settled, still_open = orders.drop_nulls("returned"), orders.filter(pl.col("returned").is_null())

    # The latest fifth of the settled orders says when to stop.
    features = ["product", "price", "segment", "years"]
    model = settled.boost.fit("returned", features=features, valid=0.2, split_time="day", metric=["auc", "logloss"])
    print(model.history.filter(round=model.n_rounds).select("metric", "value"))

    (
        still_open.with_columns(risk=model.expr("proba"))
        .filter(pl.col("risk") > 0.5)
        .select("order", "product", "risk")
        .sink_parquet(folder / "alerts.parquet")
    )
    alerts = pl.scan_parquet(folder / "alerts.parquet").group_by("product").agg(alerts=pl.len())
    print(alerts.sort("alerts", descending=True).collect())
