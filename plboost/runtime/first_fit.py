"""Compiling the kernels of a first fit on several cores.

Numba compiles one function at a time in a process, and a fit meets its kernels one by one. So first_fit.json lists
those of a typical fit with their argument types, the largest first; ci/write_first_fit.py writes it. Some new
interpreters take kernels from one pipe, and the cache on disk brings the results together. This process only waits:
the compiler's garbage would take it longer to clear away than another worker takes to start.

That only saves time. A kernel that is not listed, is listed wrongly or fails here is compiled when it is called.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any

from numba import config

from plboost.runtime import kernel_cache
from plboost.runtime.files import try_lock
from plboost.runtime.resources import default_threads, free_memory
from plboost.runtime.signatures import parse

LIST = Path(__file__).with_suffix(".json")

_MOST_WORKERS = 6  # with more, the largest kernel would decide
_MODULES_PER_WORKER = 3  # fewer do not make up for its start
_WORKER_BYTES = 1 << 30  # more than twice what one takes
_SHARES_WITH = {  # modules that have large helpers in common go to one worker
    "plboost.index.gradient_index": "plboost.model.predict.bitvector",
    "plboost.backends.cpu.metrics": "plboost.backends.cpu.gradients",
}
_PATIENCE = 60  # seconds, for a worker
# A worker runs none of the user's code. It does without two slow imports, and never tidies up its memory.
_WORKER = """
import gc, os, sys
gc.disable()
sys.path[:] = sys.argv[1:]
sys.modules["polars"] = sys.modules["scipy"] = None
from plboost.runtime.first_fit import compile_from
compile_from(open(0, "rb", 0))
os._exit(0)
"""

is_due = True


def compile_ahead(n_threads: int) -> None:
    """Once in a process. No worker is left when it returns or raises."""
    global is_due
    if not is_due or n_threads < 2 or not _has_interpreter():
        return
    is_due, missing = False, _missing()
    n_workers = min(n_threads, len(missing) // _MODULES_PER_WORKER)
    if n_workers < 2 or (folder := kernel_cache.writable_folder()) is None:
        return
    n_workers = min(n_workers, default_threads(), free_memory() // _WORKER_BYTES, _MOST_WORKERS)
    # Of processes that start at once, only one has workers.
    with suppress(OSError), try_lock(folder) as is_first:
        if is_first and n_workers > 1:
            with _pipe_of(bytes(missing)) as pipe:
                _run_workers(n_workers, pipe)


def compile_from(pipe: IO[bytes]) -> None:
    """Each byte is the number of a listed module, and goes to one reader. A module's kernels share helpers."""
    listed = _listed()
    while number := pipe.read(1):
        for name, *arguments in listed[number[0]]:
            with suppress(Exception):
                resolve_name(name).compile(tuple(map(parse, arguments)))


def _listed() -> list[list[list[Any]]]:
    by_module = defaultdict(list)
    with suppress(OSError, ValueError):
        for line in json.loads(LIST.read_bytes())[:256]:
            module = line[0].partition(":")[0]
            by_module[_SHARES_WITH.get(module, module)].append(line)
    return list(by_module.values())


def _missing() -> list[int]:
    """Code for any types counts, so that a wrong line is not tried again by every process."""
    saved = kernel_cache.saved_stems()

    def is_missing(name: str) -> bool:
        with suppress(ImportError, AttributeError):
            return kernel_cache.stem_of(resolve_name(name)) not in saved
        return False

    return [number for number, lines in enumerate(_listed()) if any(is_missing(name) for name, *_ in lines)]


def _has_interpreter() -> bool:
    """In a frozen or embedding program, `sys.executable` is that program."""
    is_python = re.fullmatch(r"python[\d.]*[tw]?(\.exe)?", Path(sys.executable or "").name.lower())
    return bool(is_python) and not getattr(sys, "frozen", False)


def _pipe_of(content: bytes) -> IO[bytes]:
    reader, writer = os.pipe()
    with open(writer, "wb") as file:
        file.write(content)
    return open(reader, "rb", 0)


def _run_workers(count: int, pipe: IO[bytes]) -> None:
    # The working folder may have changed since this process imported its modules.
    root = str(Path(__file__).parents[2])
    path = [each if isinstance(each, str) and os.path.isabs(each) else root for each in sys.path]
    command = [sys.executable, "-S", "-P", *["-B"] * sys.dont_write_bytecode, "-c", _WORKER, *path, root]
    how: dict[str, Any] = {"stdin": pipe, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    how["env"] = os.environ | {"NUMBA_CACHE_DIR": str(config.CACHE_DIR), "OPENBLAS_NUM_THREADS": "1"}
    how["creationflags"] = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    with ExitStack() as stack:
        workers = []
        for _ in range(count):
            workers.append(stack.enter_context(subprocess.Popen(command, **how)))
            stack.callback(_end, workers[-1])
        with suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(_PATIENCE)


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    worker.wait()
