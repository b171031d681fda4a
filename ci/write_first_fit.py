"""Write plboost/runtime/first_fit.json: the kernels that the start-up benchmark's fit and prediction call.

With `--check`, only say whether the file has those. Their order may differ between processors.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np

sys.path.insert(0, str(Path(__file__).with_name("benchmarks")))

from startup import mixed_frame

import plboost
from plboost.runtime import first_fit, kernel_cache
from plboost.runtime.signatures import describe, parse


def named() -> Iterator[tuple[str, Any]]:
    """The package's globals. A module comes after those that it imports, so a value's own name is its first."""
    for module in [name for name in sys.modules if name.startswith("plboost.")]:
        yield from ((f"{module}:{name}", value) for name, value in vars(sys.modules[module]).items())


def called_kernels() -> list[str]:
    """A line for each, with the most machine code first. One whose types have no description is left out."""
    first_fit.is_due, frame = False, mixed_frame()
    plboost.fit(frame, "late", n_threads=2, progress=False).predict(frame)
    records, kernels, sizes = {}, {}, {}
    for name, value in named():
        if isinstance(value, np.dtype) and value.names:
            records.setdefault(numba.from_dtype(value), name)
        with suppress(AttributeError):
            kernels.setdefault(kernel_cache.stem_of(value), (name, value))
    for stem, (name, compiled) in kernels.items():
        entries = [entry for folder in kernel_cache.folders() for entry in folder.glob(f"{stem}.*")]
        for signature in compiled.signatures:
            arguments = [describe(kind, records) for kind in signature]
            with suppress(TypeError, ValueError):
                if tuple(map(parse, arguments)) == signature:
                    sizes[json.dumps([name, *arguments])] = max(entry.stat().st_size for entry in entries)
    return sorted(sizes, key=lambda line: (-sizes[line], line))


def main() -> int:
    lines = called_kernels()
    if "--check" not in sys.argv:
        first_fit.LIST.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
    elif differing := set(lines) ^ set(map(json.dumps, json.loads(first_fit.LIST.read_bytes()))):
        print("first_fit.json is out of date for", *sorted({json.loads(line)[0] for line in differing}))
        print("Run `python ci/write_first_fit.py`.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
