"""Two one-thread Dask workers against two threads in one process, and against `xgboost.dask` on the same workers.

4M x 28 Float32, binary, 100 rounds of depth 6. Both of plboost's fits read the same Parquet files as part of their
time, while XGBoost is handed matrices that are on the workers already. Kernels are loaded first.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import dask.array
import numpy as np
import polars as pl
import xgboost.dask
from distributed import Client, LocalCluster, wait
from workloads import normal_frame

import plboost
from plboost.dask.communicator import DaskCommunicator

LOOPBACK, ROUNDS, N_FILES = "127.0.0.1", 100, 4


def count_messages(dask_worker: Any) -> None:
    send, dask_worker.sent = DaskCommunicator.send, np.zeros(2, np.int64)

    def counted(link: DaskCommunicator, rank: int, step: int, message: list[bytes]) -> None:
        dask_worker.sent += 1, sum(map(len, message))
        send(link, rank, step, message)

    DaskCommunicator.send = counted


def sent_during(client: Client, fit: Callable[[], object]) -> np.ndarray:
    """The messages and the bytes of one worker."""

    def so_far() -> np.ndarray:
        return min(client.run(lambda dask_worker: dask_worker.sent).items())[1]

    before, _ = so_far(), fit()
    return so_far() - before


def xgboost_fit(client: Client, paths: list[Path], n_rows: int) -> Callable[[int], object]:
    def read(path: Path) -> np.ndarray:
        return pl.read_parquet(path).cast(pl.Float32).to_numpy(order="c")

    workers, features, targets = list(client.nthreads()), [], []
    for number, path in enumerate(paths):
        table = client.submit(read, path, workers=[workers[number % len(workers)]])
        for parts, columns, shape in ((features, np.s_[:, :-1], (n_rows, 28)), (targets, np.s_[:, -1], (n_rows,))):
            part = client.submit(lambda table, columns: table[columns].copy(), table, columns)
            wait(part)
            parts.append(dask.array.from_delayed(part, shape, np.float32))
    x, y = client.persist([dask.array.concatenate(features), dask.array.concatenate(targets)])
    wait([x, y])
    options = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "max_bin": 256, "nthread": 1}
    tracker = xgboost.collective.Config(tracker_host_ip=LOOPBACK)
    return lambda rounds: xgboost.dask.train(
        client, options, xgboost.dask.DaskQuantileDMatrix(client, x, y), rounds, coll_cfg=tracker
    )


def race(client: Client, folder: Path, n_rows: int, repeats: int) -> dict[str, float]:
    frame = normal_frame(n_rows // N_FILES * N_FILES, 28, 2, is_binary=True)
    paths = [folder / f"{number}.parquet" for number in range(N_FILES)]
    for path, part in zip(paths, frame.iter_slices(n_rows // N_FILES), strict=True):
        part.write_parquet(path, compression="lz4")
    scans, options = [pl.scan_parquet(path) for path in paths], {"max_depth": 6, "progress": False}
    fits: dict[str, Callable[[int], Any]] = {
        "two threads": lambda rounds: plboost.fit(
            pl.concat(scans), "y", n_estimators=rounds, n_threads=2, **options
        ),
        "two workers": lambda rounds: plboost.dask.fit(client, scans, "y", n_estimators=rounds, **options),
        "xgboost.dask": xgboost_fit(client, paths, n_rows // N_FILES),
    }
    client.run(count_messages)
    fits["two threads"](1)
    start_up = sent_during(client, lambda: fits["two workers"](1))

    seconds, models = {name: [] for name in fits}, {}
    for name in list(fits) * repeats:
        start = time.perf_counter()
        sent = sent_during(client, lambda name=name: models.update({name: fits[name](ROUNDS)}))
        seconds[name].append(time.perf_counter() - start)
        if name == "two workers":
            per_tree = (sent - start_up) / (ROUNDS - 1)
    assert models["two workers"].to_bytes() == models["two threads"].to_bytes()
    for title, (n_messages, n_bytes) in {"tree": per_tree, "start": start_up - per_tree}.items():
        print(f"A worker sends {n_messages:.1f} messages and {n_bytes / 1e6:.2f} MB for each {title}.")
    return {name: statistics.median(times) for name, times in seconds.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--time", type=float, default=1.4, help="the most time of two workers over two threads")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            env={"POLARS_MAX_THREADS": "1"},
        ) as cluster,
        Client(cluster) as client,
    ):
        seconds = race(client, Path(folder), arguments.rows, arguments.repeats)
    print("| | Fit (s) | Over two threads |\n| --- | ---: | ---: |")
    for name, each in seconds.items():
        print(f"| {name} | {each:.1f} | {each / seconds['two threads']:.2f} |")
    return int(seconds["two workers"] > min(arguments.time * seconds["two threads"], seconds["xgboost.dask"]))


if __name__ == "__main__":
    sys.exit(main())
