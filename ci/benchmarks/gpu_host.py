"""The host's share of a tree on the GPU: CPU time, launches and blocking copies. It needs g++, but no GPU.

A fit on the emulator records all that is copied back. It is then repeated with CuPy stubbed out: launches and
uploads do nothing, and downloads replay the record. So the time leaves out CuPy's and the driver's own.
"""

import argparse
import collections
import ctypes
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from plboost.model.file import to_bytes
from plboost.training.arrow import fit_table

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "backends" / "cuda"))
import emulator

SHAPES = {
    "depth 8": {"max_depth": 8},
    "63 leaves, best first": {"grow_policy": "lossguide", "max_leaves": 63, "max_depth": 0},
}
LAST_KERNEL = "add_tree"  # of each tree


def fit(cupy: emulator.Cupy, **options: Any) -> bytes:
    """The host's work depends on the tree's shape, and not on the number of rows or bins."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8, 10_000))
    y = x.sum(axis=0) + np.sin(2 * x[0]) * x[1] + rng.logistic(size=x.shape[1]) > 0
    table = pa.table({f"x{k}": column for k, column in enumerate(x)} | {"y": y})
    sys.modules["cupy"] = cupy
    return to_bytes(fit_table(table, "y", device="cuda", max_bin=32, n_threads=1, progress=False, **options))


def recording(downloads: list[bytes]) -> emulator.Cupy:
    cupy = emulator.Cupy()
    runtime, memcpy = cupy.cuda.runtime, cupy.cuda.runtime.memcpy

    def record(to: int, source: int, size: int, kind: int) -> None:
        memcpy(to, source, size, kind)
        if kind == runtime.memcpyDeviceToHost:
            downloads.append(ctypes.string_at(to, size))

    runtime.memcpy = record
    return cupy


def replaying(downloads: list[bytes], ends: list[float]) -> emulator.Cupy:
    """`ends` gets the CPU time at the end of each tree."""
    cupy, recorded = emulator.Cupy(), iter(downloads)
    runtime = cupy.cuda.runtime

    def replay(to: int, source: int, size: int, kind: int) -> None:
        if kind == runtime.memcpyDeviceToHost:
            ctypes.memmove(to, next(recorded), size)

    def get_function(name: str) -> Any:
        if name == LAST_KERNEL:
            return lambda *_, **__: ends.append(time.thread_time())
        return lambda *_, **__: None

    runtime.memcpy, cupy.RawModule = replay, lambda **_: SimpleNamespace(get_function=get_function)
    runtime.memcpyAsync = runtime.memsetAsync = lambda *_: None
    return cupy


def measure(options: dict[str, Any], repeats: int) -> str:
    """Means over all trees but the first. The time is the best repeat's, as other processes only add to it."""
    downloads: list[bytes] = []
    expected, n_trees, times = fit(cupy := recording(downloads), **options), options["n_estimators"] - 1, []
    first, *_, last = (at for at, entry in enumerate(cupy.log) if entry == ("launch", LAST_KERNEL))
    counts = collections.Counter(kind for kind, _ in cupy.log[first:last])
    for _ in range(repeats):
        ends: list[float] = []
        if fit(replaying(downloads, ends), **options) != expected:
            raise SystemExit("the replayed fit gives another model")
        times.append((ends[-1] - ends[0]) / n_trees)
    n_blocking = sum(counts[kind] for kind in emulator.BLOCKING)
    return f"{1000 * min(times):.2f} ms | {counts['launch'] / n_trees:.0f} | {n_blocking / n_trees:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=200)
    given = parser.parse_args()
    print("| Tree | Host time | Launches | Blocking copies |\n|---|---|---|---|")
    for name, shape in SHAPES.items():
        print(f"| {name} | {measure(shape | {'n_estimators': 1 + given.trees}, given.repeats)} |", flush=True)


if __name__ == "__main__":
    main()
