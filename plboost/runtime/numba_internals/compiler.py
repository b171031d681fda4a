"""Numba's compiler, without the work that kernels do not need.

Much of a first fit's time would go on reference counts that kernels do not have, on typing the same operators
again, and on optimising each helper once for itself and again in every kernel that calls it.
"""

import copy
import functools
import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage, parse_assembly
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic

from plboost.runtime.numba_internals.calls import pass_by_address
from plboost.runtime.numba_internals.passes import short_pipeline


class _KernelLibrary(JITCodeLibrary):
    """Optimises once, when all helpers are linked in. Numba would do so three times."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            # Python calls only the wrapper. Once private, the others lose the arguments that they do not use.
            if not function.is_declaration and not function.name.startswith("_ZN7cpython"):
                function.linkage = Linkage.internal
                function.name += f".in.{self.name}"  # or the loader would take it for the helper as it was
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)

    def serialize_using_object_code(self) -> Any:
        """Numba would keep all LLVM code too, and parse it at each load, though nothing links to a kernel."""
        names = [each.name for each in self.get_defined_functions() if each.linkage != Linkage.internal]
        stubs = parse_assembly("".join(f'define void @"{name}"() {{ unreachable }}\n' for name in names))
        return self.name, "object", (self._get_compiled_object(), stubs.as_bitcode())


class _HelperLibrary(_KernelLibrary):
    """Leaves optimising and machine code to the kernel that links it, which would do both again anyway."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")  # so that its loops have all registers to themselves
        super().add_ir_module(module)

    def finalize(self) -> None:
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr  # several helpers of one kernel may bring it along
        self._finalize_dynamic_globals()
        self._shared_module, self._finalized = self._final_module, True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class KernelCompiler(Compiler):
    _library = _KernelLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self._library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        self.state.typingctx = _quick_typing(self.state.typingctx)
        pass_by_address(self.state.targetctx)
        was_collecting = gc.isenabled()
        gc.disable()  # millions of objects are made, and each full collection would visit all of the process's
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        return [short_pipeline()]


class HelperCompiler(KernelCompiler):
    _library = _HelperLibrary


@functools.cache
def _quick_typing(context: Any) -> Any:
    """A typing context that remembers its answers. Numba's own is shared with the user's functions."""
    quick = copy.copy(context)
    resolve = functools.cache(lambda function, args: context.resolve_function_type(function, args, {}))
    quick.resolve_function_type = lambda function, args, named: (
        context.resolve_function_type(function, args, named)
        if named or any(isinstance(each, slice) for each in args)  # Python 3.11 cannot hash a slice
        else resolve(function, tuple(args))
    )
    quick.resolve_setitem = functools.cache(context.resolve_setitem)
    quick.resolve_getattr = functools.cache(context.resolve_getattr)
    quick.resolve_value_type = lambda value: context.resolve_value_type(
        _MIN if value is min else _MAX if value is max else value
    )
    return quick


def _extreme(name: str) -> Any:
    """Numba's `min` or `max` of numbers, without the function that it would compile for each mix of types."""

    @intrinsic
    def extreme(typing: Any, *values: Any) -> Any:
        from numba.cpython import builtins

        packed = types.StarArgTuple.from_types([types.unliteral(kind) for kind in values])
        signature, build = getattr(builtins, name)._defn(typing, packed)
        return signature.return_type(packed), build

    return extreme


_MIN, _MAX = _extreme("min_vararg"), _extreme("max_vararg")
