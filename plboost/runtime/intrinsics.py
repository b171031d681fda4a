"""Machine operations that Numba does not offer. All are portable LLVM, or have a portable fallback."""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def element_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """An integer address as a typed pointer, for memory that belongs to Arrow."""
    result = types.CPointer(dtype.instance_type)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), build


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    """The bits of a float64. They order non-negative floats, and integer maxima vectorise."""
    return types.int64(types.float64), lambda _c, builder, _s, args: builder.bitcast(args[0], I64)


@intrinsic
def float_of(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda _c, builder, _s, args: builder.bitcast(args[0], ir.DoubleType())


@intrinsic
def is_narrow(_: Any, array: Any) -> Any:
    """Whether an array holds bytes, as a constant that the compiler folds."""
    narrow = array.dtype.bitwidth == 8
    return types.boolean(array), lambda context, *_: context.get_constant(types.boolean, narrow)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the element at a flat index. An index out of range is harmless."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = builder.bitcast(element_pointer(context, builder, array, *args), I8.as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), at, I32(0), I32(3), I32(1))

    return types.void(array, types.int64), build


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(_: Any, array: Any, index: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            at = element_pointer(context, builder, array, args[0], args[1])
            return builder.atomic_rmw(operation, at, args[2], "acq_rel")

        return types.int64(array, types.int64, types.int64), build

    return update


# Each takes an int64 array, an index and a value, and returns what was there before.
atomic_add = _atomic("add")
atomic_swap = _atomic("xchg")


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(element_pointer(context, builder, array, *args), "acquire", 8, typ=I64)

    return types.int64(array, types.int64), build


@intrinsic
def pause(_: Any) -> Any:
    """Tell the core that this is a waiting loop, so that its other hardware thread can run."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            _call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), build


@intrinsic
def yield_core(_: Any) -> Any:
    """Let the operating system run another thread on this core."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)

    return types.void(), build
