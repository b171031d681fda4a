"""How kernels are compiled.

Kernels are serial, release the GIL and never allocate. Without Numba's runtime there are no atomic
reference counts for threads to fight over, and less code to compile. Fast-math stays off, because a
fused or reordered operation would make the model depend on the processor.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba

from plboost.runtime import kernel_cache
from plboost.runtime.numba_internals import pipeline

Compiled = Callable[..., Any]

_FLAGS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Compiled, nogil: bool = True) -> Compiled:
    """Compile, on first use, a function that only Python calls. The machine code is kept on disk."""
    compiled = _jit(function, nogil=nogil, **pipeline(is_helper=False))
    kernel_cache.enable(compiled)
    return compiled


def brief(function: Compiled) -> Compiled:
    """A kernel that keeps the GIL, because it ends sooner than a thread that had to wait for the GIL would wake."""
    return kernel(function, nogil=False)


def helper(function: Compiled) -> Compiled:
    """Compile a function that only kernels call. With the short cuts it stays a call, which spares registers."""
    return _jit(function, no_cpython_wrapper=True, **pipeline(is_helper=True))


def inline(function: Compiled) -> Compiled:
    """A helper that is always inlined, so that the loop around it can be vectorised."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True, **pipeline(is_helper=True))


def view(function: Compiled) -> Compiled:
    """A helper that returns part of an array, which Numba allows only if it pastes the helper in itself."""
    return _jit(function, inline="always")


def _jit(function: Compiled, **options: Any) -> Compiled:
    kernel_cache.note_source(function.__module__)
    return numba.njit(**_FLAGS | options)(function)


def pinned(compiled: Any) -> Compiled:
    """A kernel for a caller whose arguments always have the same types, which are then looked at only once.

    Numba takes half a microsecond per array to find a call's types: more than a small node's work.
    """

    def first_call(*args: Any) -> Any:
        result = compiled(*args)
        known = compiled.signatures  # if there is only one, it saves the millisecond that `typeof` takes
        entry = compiled.compile(known[0] if len(known) == 1 else tuple(map(numba.typeof, args)))
        call.__setstate__((entry, (), {}, None))  # later calls pass through no Python at all
        return result

    call: Any = functools.partial(first_call)
    return call
