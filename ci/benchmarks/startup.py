"""Start-up: the wall time of new processes, as multiples of the least that any user of Numba takes.

That floor imports Polars, pyarrow and Numba, and calls one trivial cached kernel. The others read a mixed frame of
2,000 rows, and either fit with no options or load a model, and then predict. Each runs with an empty kernel cache
and with a warm one. The floor runs before each, and the median of the ratios counts. Python's own bytecode is
always cached, as after `pip install`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

FLOOR = """
import polars, pyarrow, numba
@numba.njit(cache=True)
def trivial(x):
    return x + 1
trivial(1)
"""
FIT = """
import polars as pl, plboost
frame = pl.read_parquet("frame.parquet")
model = frame.boost.fit("late")
frame.boost.predict(model)
model.save("model.plboost")
"""
LOAD = """
import polars as pl, plboost
pl.read_parquet("frame.parquet").boost.predict(plboost.load("model.plboost"))
"""
SCRIPTS = {"floor": FLOOR, "fit": FIT, "load": LOAD}
TARGETS = {("fit", "empty"): 8, ("fit", "warm"): 1.5, ("load", "empty"): 4, ("load", "warm"): 1.25}


def mixed_frame(n_rows: int = 2000) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    distance, wind, noise = rng.normal(size=(3, n_rows))
    hour, carrier, day = (rng.integers(n, size=n_rows) for n in (24, 8, 365))
    return pl.DataFrame(
        {
            "distance": distance,
            "wind": pl.Series(np.where(wind > 1.5, np.nan, wind), dtype=pl.Float32).fill_nan(None),
            "hour": hour,
            "carrier": np.array(list("ABCDEFGH"))[carrier],
            "is_full": rng.random(n_rows) < 0.4,
            "day": np.datetime64("2024-01-01") + day,
            "late": distance * wind + hour / 12 + np.sin(carrier) + noise > 1,
        }
    )


def seconds(folder: Path, script: str, cache: str) -> float:
    kernels = tempfile.mkdtemp(dir=folder) if cache == "empty" else str(folder / "kernels")
    environment = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")} | dict(os.environ)
    environment |= {"NUMBA_CACHE_DIR": kernels, "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.run([sys.executable, f"{script}.py"], cwd=folder, env=environment, check=True)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, passed = parser.parse_args().repeats, True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mixed_frame().write_parquet(folder / "frame.parquet")
        for script, text in SCRIPTS.items():
            (folder / f"{script}.py").write_text(text)
            seconds(folder, script, "warm")
        print("| Import, then | Kernel cache | Time (s) | Floor (s) | Ratio | Target |")
        print("| --- | --- | ---: | ---: | ---: | ---: |")
        for (script, cache), target in TARGETS.items():
            runs = [(seconds(folder, "floor", "warm"), seconds(folder, script, cache)) for _ in range(repeats)]
            floor, own = map(statistics.median, zip(*runs, strict=True))
            ratio = statistics.median(own / floor for floor, own in runs)
            print(f"| {script}, predict | {cache} | {own:.2f} | {floor:.2f} | {ratio:.2f} | {target} |", flush=True)
            passed &= ratio <= target
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
