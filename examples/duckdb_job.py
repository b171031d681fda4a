"""From DuckDB to Parquet by Arrow streams: how long will each delivery take?

The data is made up. Install DuckDB with `pip install duckdb`.
"""

import tempfile
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

import plboost

database = duckdb.connect()
database.execute("""
    create macro uniform(id, name) as hash(name || id) % 10000 / 10000;
    create table deliveries as
    select
        id,
        round(30 * uniform(id, 'km'), 1) as km,
        ['bike', 'car', 'van'][1 + id % 3] as vehicle,
        (24 * uniform(id, 'hour'))::integer % 24 as hour,
        km * if(vehicle = 'bike', 4, if(hour between 16 and 18, 3, 1.5)) + 10 * uniform(id, 'door') as minutes
    from range(100000) as ids(id)
""")

model = plboost.fit(
    database.sql("from deliveries where id < 50000"),
    "minutes",
    features=["km", "vehicle", "hour"],
    n_estimators=100,
)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "estimates.parquet")

    # One batch at a time is read, scored and written.
    later = database.sql("from deliveries where id >= 50000").to_arrow_reader(10_000)
    scored = model.transform(later, name="estimate")
    with pq.ParquetWriter(path, scored.schema) as writer:
        for batch in scored:
            writer.write_batch(batch)

    summary = database.read_parquet(str(path)).aggregate("count(*), avg(abs(estimate - minutes))")
    print("{} deliveries, mean error {:.2f} minutes".format(*summary.fetchall()[0]))
