"""How kernels are compiled and cached.

Kernels are serial, release the GIL and never allocate. Without Numba's runtime there are no atomic
reference counts for threads to fight over, and less code to compile. Fast-math stays off, because a
fused or reordered operation would make the model depend on the processor.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

Compiled = Callable[..., Any]

_FLAGS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ROOT = Path(__file__).resolve().parents[2]
_IMPORT = re.compile(rb"^from (plboost[\w.]*) import ", re.MULTILINE)


def kernel(function: Compiled) -> Compiled:
    """Compile, on first use, a function that Python calls. The machine code is kept on disk."""
    compiled = numba.njit(**_FLAGS)(function)
    # With no writable folder, or no source to key on, every process compiles for itself.
    with contextlib.suppress(RuntimeError, OSError):
        stamp = _source_stamp(function.__module__)
        compiled.enable_caching()
        compiled._cache._cache_file._source_stamp = stamp
    return compiled


def helper(function: Compiled) -> Compiled:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_FLAGS)(function)


def inline(function: Compiled) -> Compiled:
    """A helper that is always inlined, so that the loop around it can be vectorised."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_FLAGS)(function)


def view(function: Compiled) -> Compiled:
    """A helper that returns part of an array, which Numba allows only if it pastes the helper in itself."""
    return numba.njit(inline="always", **_FLAGS)(function)


@functools.cache
def _source_stamp(module: str) -> bytes:
    """A digest of a module and of all that it imports from this package.

    Numba looks at the defining file alone, and would run stale code after a change to a helper.
    """
    path = _ROOT.joinpath(*module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    imported = [_source_stamp(name.decode()) for name in _IMPORT.findall(source)]
    return hashlib.sha256(b"".join([source, *imported])).digest()
