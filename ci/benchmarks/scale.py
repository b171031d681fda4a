"""The time and memory of fitting 1M and 10M rows of 28 Float32 features: 100 rounds, depth 6, binary.

Each size runs in a fresh process whose kernels are loaded. Memory is the peak resident size during the fit,
less the resident size just before it, which holds the frame. Needs Linux, which can reset that peak.
"""

import argparse
import ctypes
import gc
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from workloads import normal_frame

import plboost

SIZES = (1_000_000, 10_000_000)


class Measurement(NamedTuple):
    seconds: float
    frame_bytes: float
    extra_bytes: int


def resident_bytes(field: str) -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status[field].split()[0])


def reset_peak() -> None:
    """First return freed memory to the system, or the fit could reuse it without being charged."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def measure(n_rows: int) -> Measurement:
    plboost.fit(normal_frame(10_000, 28, 2, is_binary=True), "y", n_estimators=2, progress=False)
    frame = normal_frame(n_rows, 28, 2, is_binary=True)
    reset_peak()
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    plboost.fit(frame, "y", objective="binary", n_estimators=100, max_depth=6, progress=False)
    return Measurement(time.perf_counter() - start, frame.estimated_size(), resident_bytes("VmHWM") - before)


def in_fresh_process(n_rows: int) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, n_rows).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on both numbers of rows")
    parser.add_argument("--memory", type=float, default=1.1, help="the most GB beyond the frame")
    parser.add_argument("--time", type=float, default=12.0, help="the most time of the larger fit over the smaller")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the peak resident size can be reset only on Linux")

    in_fresh_process(1000)  # fills the kernel cache, so that no measured process has compiled
    print("| Rows | Frame (GB) | Peak beyond it (GB) | Fit (s) | Over the first |")
    print("| ---: | ---: | ---: | ---: | ---: |")
    results = []
    for n_rows in (int(size * arguments.scale) for size in SIZES):
        results.append(last := in_fresh_process(n_rows))
        ratio, memory = last.seconds / results[0].seconds, last.extra_bytes / 1e9
        print(
            f"| {n_rows:,} | {last.frame_bytes / 1e9:.3f} | {memory:.3f} | {last.seconds:.2f} | {ratio:.1f} |",
            flush=True,
        )
    return int(memory > arguments.memory or ratio > arguments.time)


if __name__ == "__main__":
    sys.exit(main())
