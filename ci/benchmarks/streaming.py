"""Fitting 20M rows of 28 Float32 features from Parquet within `memory_limit`, beside the same fit in memory.

First, on fewer rows, eager, lazy, streamed and paged fits must give the same bytes, also after a join. Each large
fit runs in a fresh process whose kernels are loaded. Its memory is the peak of the anonymous resident size, read
from outside every few milliseconds, less that size just before the fit. Needs Linux.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow.dataset
from workloads import normal_frame

import plboost

N_ROWS, ROWS_PER_FILE, ROWS_COMPARED = 20_000_000, 1_000_000, 200_000


class Measurement(NamedTuple):
    model: bytes
    seconds: float
    start: float  # by the monotonic clock, which processes share
    anonymous_before: int


def anonymous_bytes(process: int | str) -> int:
    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def sources_agree(folder: Path) -> bool:
    frame = normal_frame(ROWS_COMPARED, 28, 0, is_binary=True)
    frame.write_parquet(path := folder / "small.parquet")
    numbered, names = pl.scan_parquet(path).with_row_index("id"), frame.columns
    joined = numbered.select("id", *names[:9]).join(numbered.drop(names[:9]).reverse(), on="id").drop("id")
    paged = {"memory_limit": 80 * ROWS_COMPARED}
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "eager": (frame, {}),
        "eager, paged": (frame, paged),
        "lazy": (pl.scan_parquet(path), {}),
        "lazy, paged": (pl.scan_parquet(path), paged),
        "pyarrow Dataset, paged": (pyarrow.dataset.dataset(path), paged),
        "one-shot stream, paged": (frame.to_arrow().to_reader(7777), paged),
        "after a join": (joined, {}),
        "after a join, paged": (joined, paged),
    }
    models = {
        name: plboost.fit(
            data, "y", n_estimators=10, subsample=0.8, valid=0.1, progress=False, **options
        ).to_bytes()
        for name, (data, options) in cases.items()
    }
    print("| Source | The eager fit's bytes |\n| --- | --- |")
    print(
        *(f"| {name} | {'yes' if model == models['eager'] else 'NO'} |" for name, model in models.items()), sep="\n"
    )
    return len(set(models.values())) == 1


def fit(files: list[Path], n_rounds: int, limit: int | None) -> Measurement:
    """With no limit, on a frame that has been read beforehand."""
    options: dict[str, Any] = {"max_depth": 6, "progress": False}
    plboost.fit(pl.read_parquet(files[0], n_rows=100_000), "y", n_estimators=2, **options)
    data = pl.scan_parquet(files) if limit else pl.read_parquet(files)
    time.sleep(2)  # for Polars' allocator to return what it has freed
    before, start = anonymous_bytes("self"), time.monotonic()
    model = plboost.fit(data, "y", n_estimators=n_rounds, memory_limit=limit, temp_dir=files[0].parent, **options)
    return Measurement(model.to_bytes(), time.monotonic() - start, start, before)


def watched(files: list[Path], n_rounds: int, limit: int | None) -> tuple[Measurement, int]:
    """A fit in a fresh process, and the most that it added to the anonymous memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process, samples = pool.submit(os.getpid).result(), []
        future = pool.submit(fit, files, n_rounds, limit)
        while wait([future], timeout=0.005).not_done:
            samples.append((time.monotonic(), anonymous_bytes(process)))
    result = future.result()
    return result, max(size for when, size in samples if when >= result.start) - result.anonymous_before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows and on the limit")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--limit", type=float, default=1.5, help="`memory_limit`, in GB")
    parser.add_argument("--time", type=float, default=2.0, help="the most time over that of the fit in memory")
    parser.add_argument("--folder", type=Path, help="for the Parquet and the temporary files: about 6 GB")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("anonymous memory is read from /proc")

    n_rows, limit = int(N_ROWS * arguments.scale), int(arguments.limit * 1e9 * arguments.scale)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        agree, files = sources_agree(Path(folder)), []
        for start in range(0, n_rows, ROWS_PER_FILE):
            files.append(Path(folder, f"{len(files):04}.parquet"))
            normal_frame(min(ROWS_PER_FILE, n_rows - start), 28, start, is_binary=True).write_parquet(files[-1])
        (eager, eager_bytes), (lazy, lazy_bytes) = (
            watched(files, arguments.rounds, each) for each in (None, limit)
        )
    print(f"\n| {n_rows:,} rows, {arguments.rounds} rounds | Added (GB) | Fit (s) |\n| --- | ---: | ---: |")
    print(f"| a frame in memory, not counting the frame | {eager_bytes / 1e9:.3f} | {eager.seconds:.1f} |")
    print(f"| a scan, within {limit / 1e9:g} GB | {lazy_bytes / 1e9:.3f} | {lazy.seconds:.1f} |")
    print(
        f"\nTime over that in memory: {lazy.seconds / eager.seconds:.2f}. Same bytes: {lazy.model == eager.model}."
    )
    is_within = lazy_bytes <= limit and lazy.seconds <= arguments.time * eager.seconds
    return int(not (agree and lazy.model == eager.model and is_within))


if __name__ == "__main__":
    sys.exit(main())
