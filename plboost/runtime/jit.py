"""How kernels are compiled.

Kernels are serial, release the GIL and never allocate. Without Numba's runtime there are no atomic
reference counts for threads to fight over, and less code to compile. Fast-math stays off, because a
fused or reordered operation would make the model depend on the processor.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from plboost.runtime import kernel_cache

Compiled = Callable[..., Any]

_FLAGS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_KNOWN_NUMBAS = [(0, 68)]


def kernel(function: Compiled) -> Compiled:
    """Compile, on first use, a function that Python calls. The machine code is kept on disk."""
    compiled = numba.njit(**_FLAGS)(function)
    kernel_cache.enable(compiled)
    return compiled


def helper(function: Compiled) -> Compiled:
    """Compile a function that only kernels call. It stays a call, so its loops have all registers to themselves."""
    return numba.njit(no_cpython_wrapper=True, pipeline_class=_HelperCompiler, **_FLAGS)(function)


def inline(function: Compiled) -> Compiled:
    """A helper that is always inlined, so that the loop around it can be vectorised."""
    return numba.njit(no_cpython_wrapper=True, pipeline_class=_HelperCompiler, forceinline=True, **_FLAGS)(function)


def view(function: Compiled) -> Compiled:
    """A helper that returns part of an array, which Numba allows only if it pastes the helper in itself."""
    return numba.njit(inline="always", **_FLAGS)(function)


def pinned(compiled: Any) -> Compiled:
    """A kernel for a caller whose arguments always have the same types, which are then looked at only once.

    Numba takes half a microsecond per array to find a call's types: more than a small node's work.
    """
    entry = None

    def call(*args: Any) -> Any:
        nonlocal entry
        if entry is not None:
            return entry(*args)
        result = compiled(*args)
        known = compiled.signatures  # if there is only one, it saves the millisecond that `typeof` takes
        entry = compiled.compile(known[0] if len(known) == 1 else tuple(map(numba.typeof, args)))
        return result

    return call


class _HelperLibrary(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)


class _LinkOnlyLibrary(_HelperLibrary):
    """Leaves optimising and machine code to the kernel that links it, which would do both again anyway."""

    def finalize(self) -> None:
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class _HelperCompiler(Compiler):
    def compile_extra(self, function: Compiled) -> Any:
        # The short cut leans on Numba's insides, so versions that it was not tested with go the long way.
        kind = _LinkOnlyLibrary if numba.version_info.short in _KNOWN_NUMBAS else _HelperLibrary
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
