"""Scoring at both ends: the time for few rows, and the memory for a scan into `sink_parquet`.

The model has 100 trees of depth 6 on 28 Float32 columns. One row is timed against `frame.select(pl.all() + 1)`, in
turns, and the best of several runs counts. Frames and Arrow batches of several lengths are also scored by a model
that was fitted with no options. Each scan is scored in a new process, whose anonymous memory is sampled every 5 ms
(Linux only); the same scan with no prediction is shown beside it.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa
from workloads import normal_frame

import plboost

ROWS_PER_FILE = 1_000_000
LENGTHS, BATCHES = (1, 10, 100, 1000, 100_000), 20
SINK = """
import sys, plboost, polars as pl
model, out, *files = sys.argv[1:]
scan = pl.scan_parquet(files)
(scan.boost.predict(plboost.load(model), "proba") if model else scan).sink_parquet(out, compression="uncompressed")
"""


def time_one_row(model: plboost.Model, most: float) -> bool:
    row = normal_frame(100, 28, 3, is_binary=True).drop("y").head(1)
    calls = {
        "frame.select(pl.all() + 1)": lambda: row.select(pl.all() + 1),
        "model.predict(frame)": lambda: model.predict(row),
        "frame.boost.predict(model)": lambda: row.boost.predict(model),
    }
    runs = [[timeit.timeit(call, number=100) / 100 for call in calls.values()] for _ in range(15)]
    best = [min(each) for each in zip(*runs, strict=True)]
    print("\n| One row | Time (us) | Ratio |\n| --- | ---: | ---: |")
    for name, seconds in zip(calls, best, strict=True):
        print(f"| `{name}` | {1e6 * seconds:.0f} | {seconds / best[0]:.1f} |")
    return max(best) < most * best[0]


def time_lengths(models: dict[str, plboost.Model]) -> None:
    rows = normal_frame(max(LENGTHS), 28, 3, is_binary=True).drop("y")

    def stream(model: plboost.Model, batch: pa.RecordBatch) -> None:
        model.transform(pa.RecordBatchReader.from_batches(batch.schema, [batch] * BATCHES), "proba").read_all()

    def show(title: str, call: Callable[..., object], data: object, n_calls: int = 1) -> None:
        runs = (
            timeit.repeat(partial(call, model, data), number=1, repeat=200 // n_calls) for model in models.values()
        )
        print(f"| {title} | {' | '.join(f'{1e6 * min(own) / n_calls:,.0f}' for own in runs)} |")

    print(f"| Time (µs) | {' | '.join(models)} |\n|---|{'---:|' * len(models)}")
    show("`predict_row`", partial(plboost.Model.predict_row, output="proba"), rows.row(0, named=True))
    for length in LENGTHS:
        show(f"`predict`, a frame of {length:,}", partial(plboost.Model.predict, output="proba"), rows.head(length))
    for length in LENGTHS[:-1]:
        show(f"`transform`, per batch of {length:,}", stream, rows.head(length).to_arrow().to_batches()[0], BATCHES)


def peak_of_sink(model: Path | str, out: Path, files: list[Path]) -> float:
    """The most anonymous memory of the whole process, in MB."""
    peak = 0
    with subprocess.Popen([sys.executable, "-c", SINK, model, out, *files]) as child:
        while child.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.005)
    if child.returncode or pl.scan_parquet(out).select(pl.len()).collect().item() != len(files) * ROWS_PER_FILE:
        raise RuntimeError("the scan was not written")
    return peak * 1024 / 1e6


def measure_scans(model: plboost.Model, millions: list[int], most: float, growth: float) -> bool:
    print("\n| Rows | Scored (MB) | Only copied (MB) |\n| ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as name:
        saved, out = Path(name, "model"), Path(name, "out.parquet")
        model.save(saved)
        files = [Path(name, f"{number}.parquet") for number in range(max(millions))]
        rows = normal_frame(ROWS_PER_FILE, 28, 3, is_binary=True).drop("y")
        model.predict(rows, "proba")  # so that no child compiles
        for file in files:
            rows.write_parquet(file, compression="uncompressed")
        peaks = []
        for count in sorted(millions):
            peaks.append(peak_of_sink(saved, out, files[:count]))
            print(f"| {count * ROWS_PER_FILE:,} | {peaks[-1]:.0f} | {peak_of_sink('', out, files[:count]):.0f} |")
    return max(peaks) < most and peaks[-1] < growth * peaks[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["row", "scan"])
    parser.add_argument("--millions", type=int, nargs="+", default=[5, 20], help="of rows in each scan")
    parser.add_argument("--ratio", type=float, default=10, help="the most time for a row, over Polars' own")
    parser.add_argument("--memory", type=float, default=1000, help="the most MB for a scan")
    parser.add_argument("--growth", type=float, default=1.25, help="the most for the longest, over the shortest")
    arguments = parser.parse_args()

    train = normal_frame(50_000, 28, 2, is_binary=True)
    model = plboost.fit(train, "y", n_estimators=100, progress=False)
    if arguments.only != "scan":
        time_lengths({"100 trees": model, "no options": plboost.fit(train, "y", progress=False)})
    passed = [
        arguments.only == "scan" or time_one_row(model, arguments.ratio),
        arguments.only == "row" or measure_scans(model, arguments.millions, arguments.memory, arguments.growth),
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
