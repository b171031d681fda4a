"""A pack: one float64 for each of 16 rows, which kernels add, subtract and multiply like a number.

It is a generic LLVM vector, so it lives in registers, and each row gets the bits that scalar code would give.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from plboost.runtime.intrinsics import I8, I64, element_pointer, spread

PACK = 16
_VECTOR = ir.VectorType(ir.DoubleType(), PACK)


class _PackType(types.Type):
    pass


_pack = _PackType("plboost.pack")
register_model(_PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(operation: Any, instruction: str) -> None:
    """A float64 on either side stands for a pack of itself."""
    pairs = [(_pack, _pack), (_pack, types.float64), (types.float64, _pack)]

    def result(a: Any, b: Any) -> Any:
        return _pack if (a, b) in pairs else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*(x if x.type == _VECTOR else spread(builder, x, PACK) for x in args))

    type_callable(operation)(lambda _: result)
    for pair in pairs:
        lower_builtin(operation, *pair)(build)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _address(context: Any, builder: Any, array: Any, args: Any, vector: Any) -> Any:
    return builder.gep(
        builder.bitcast(element_pointer(context, builder, array, args[0], I64(0)), vector.as_pointer()), [args[1]]
    )


@intrinsic
def pack_of(_: Any, value: Any) -> Any:
    return _pack(types.float64), lambda _c, builder, _s, args: spread(builder, args[0], PACK)


@intrinsic
def load(_: Any, array: Any, number: Any) -> Any:
    """The pack of that number in a float64 array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args, _VECTOR), align=8)

    return _pack(array, types.int64), build


@intrinsic
def store(_: Any, array: Any, number: Any, pack: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args, _VECTOR), align=8)

    return types.void(array, types.int64, _pack), build


@intrinsic
def by_sign(_: Any, array: Any, number: Any, if_positive: Any, if_negative: Any) -> Any:
    """For each of the 16 int8 in that pack of an array: one of two values by its sign, or 0 for 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        narrow, wide = ir.VectorType(I8, PACK), ir.VectorType(I64, PACK)
        signs = builder.sext(builder.load(_address(context, builder, array, args, narrow), align=1), wide)
        result = _VECTOR(None)
        for comparison, value in ((">", args[2]), ("<", args[3])):
            chosen = builder.icmp_signed(comparison, signs, wide(None))
            result = builder.select(chosen, spread(builder, value, PACK), result)
        return result

    return _pack(array, types.int64, types.float64, types.float64), build
