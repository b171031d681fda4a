"""Vectors of four floats, with which kernels compute as they do with numbers. Each lane gets a scalar's bits."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from plboost.runtime.intrinsics import I32, element_pointer, spread

QUAD = 4
_VECTOR = ir.VectorType(ir.DoubleType(), QUAD)


class _QuadType(types.Type):
    pass


_quad = _QuadType("plboost.quad")
register_model(_QuadType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(operation: Any, instruction: str) -> None:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)

    type_callable(operation)(lambda _: lambda a, b: _quad if a == b == _quad else None)
    lower_builtin(operation, _quad, _quad)(build)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, array: Any, args: Any) -> Any:
    vector = ir.VectorType(context.get_data_type(array.dtype), QUAD)
    return builder.bitcast(element_pointer(context, builder, array, *args[:2]), vector.as_pointer())


@intrinsic
def quad_of(_: Any, value: Any) -> Any:
    return _quad(types.float64), lambda _c, builder, _s, args: spread(builder, args[0], QUAD)


@intrinsic
def quad_at(_: Any, array: Any, start: Any) -> Any:
    """Four neighbouring elements of an array of int32, float32 or float64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        widen = builder.sitofp if array.dtype == types.int32 else builder.fpext
        return widen(builder.load(_address(context, builder, array, args), align=1), _VECTOR)

    return _quad(array, types.int64), build


@intrinsic
def put_quad(_: Any, array: Any, start: Any, quad: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args), align=1)

    return types.void(array, types.int64, _quad), build


@intrinsic
def if_below(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if a < b else otherwise`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return _quad(_quad, _quad, _quad, _quad), build


@intrinsic
def quad_sum(_: Any, quad: Any) -> Any:
    """(a + c) + (b + d)."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (builder.shuffle_vector(*args, *args, ir.VectorType(I32, 2)([k, k + 1])) for k in (0, 2))
        halves = builder.fadd(low, high)
        return builder.fadd(*(builder.extract_element(halves, I32(k)) for k in (0, 1)))

    return types.float64(_quad), build
