"""`check` prints versions, threads and devices, and compares a small GPU fit with the CPU's.
`warmup` compiles the CPU's kernels into the cache, so that no later process has to.
"""

import argparse
import platform
import sys
from importlib import metadata

import numpy as np
import pyarrow as pa

from plboost import DeviceError, __version__
from plboost.backends import list_gpus
from plboost.model.file import to_bytes
from plboost.runtime import kernel_cache
from plboost.runtime.resources import default_threads
from plboost.training.arrow import fit_table

_LIBRARIES = ("polars", "pyarrow", "numpy", "numba", "cupy", "cupy-cuda12x", "cupy-cuda13x")


def check() -> bool:
    """Having no GPU is no failure. Having one that fails, or that gives another model, is."""
    print(f"plboost {__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {each.version}" for name in _LIBRARIES for each in metadata.distributions(name=name)))
    print(f"cpu: {default_threads()} threads")
    try:
        gpus = list_gpus()
    except DeviceError as error:
        print(f"cuda: {error}")
        return True
    expected, all_agree = _small_fit("cpu"), True
    for number, description in enumerate(gpus):
        device = f"cuda:{number}"
        try:
            agrees = _small_fit(device) == expected
            verdict = "the same model as the CPU" if agrees else "FAILED: its model differs from the CPU's"
        except DeviceError as error:
            agrees, verdict = False, f"FAILED: {error}"
        print(f"{device}: {description}: {verdict}")
        all_agree &= agrees
    return all_agree


def _small_fit(device: str) -> bytes:
    rng, n_rows = np.random.default_rng(0), 20_000
    a, b, noise = rng.normal(size=(3, n_rows))
    category = rng.integers(20, size=n_rows)
    y = a * b + np.sin(category) + noise > 0
    table = pa.table({"a": a, "b": np.where(noise > 1, np.nan, b), "category": category, "y": y})
    return to_bytes(fit_table(table, "y", categorical=["category"], n_estimators=5, subsample=0.8, device=device))


def warmup() -> bool:
    """It fails if the kernels were not kept, so that an image is not built without them."""
    from plboost.api.warmup import warm_up  # `check` needs no Polars

    if folder := kernel_cache.writable_folder():
        warm_up()
        if not kernel_cache.unsaved:
            print(f"plboost's kernels are ready. New ones are kept in {folder}")
            return True
    tried = " or ".join(map(str, [folder] if folder else kernel_cache.folders()))
    print(f"cannot save kernels in {tried}\n\nSet NUMBA_CACHE_DIR to a writable folder with room.", file=sys.stderr)
    return False


def main(arguments: list[str] | None = None) -> int:
    commands = {"check": check, "warmup": warmup}
    parser = argparse.ArgumentParser("python -m plboost", description=__doc__)
    parser.add_argument("command", choices=commands)
    return 0 if commands[parser.parse_args(arguments).command]() else 1


if __name__ == "__main__":
    sys.exit(main())
