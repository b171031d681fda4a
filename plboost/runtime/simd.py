"""SIMD vectors, which kernels compute with as they do with numbers.

A vector of floats has one float64 for each of 16 rows, and each row gets the bits that scalar code would give.
A vector of words is a cache line of uint64, and `as_floats` converts it. All are generic LLVM vectors, so they live
in registers.
"""

import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from plboost.runtime.intrinsics import I8, I32, I64, element_pointer, spread, vector_at

FLOATS, WORDS = 16, 8
_FLOATS = ir.VectorType(ir.DoubleType(), FLOATS)
_WORDS = ir.VectorType(I64, WORDS)
_BYTES = ir.VectorType(I8, 8 * WORDS)


class _VectorType(types.Type):
    def __init__(self, element: Any, vector: Any) -> None:
        super().__init__(f"plboost.vector({element}, {vector.count})")
        self.element, self.vector = element, vector


_floats, _words = _VectorType(types.float64, _FLOATS), _VectorType(types.uint64, _WORDS)
_word_floats = _VectorType(types.float64, ir.VectorType(ir.DoubleType(), WORDS))
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _vector_for(number: Any) -> _VectorType:
    return _floats if isinstance(number, types.Float) else _words


def _define(vec: _VectorType, operation: Any, instruction: str) -> None:
    """An element on either side stands for a vector of itself."""
    pairs = [(vec, vec), (vec, vec.element), (vec.element, vec)]

    def result(a: Any, b: Any) -> Any:
        return vec if (a, b) in pairs else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = (x if x.type == vec.vector else spread(builder, x, vec.vector.count) for x in args)
        return getattr(builder, instruction)(*vectors)

    type_callable(operation)(lambda _: result)
    for pair in pairs:
        lower_builtin(operation, *pair)(build)


for _each in (_floats, _word_floats):
    _define(_each, operator.add, "fadd")
    _define(_each, operator.sub, "fsub")
    _define(_each, operator.mul, "fmul")
_define(_words, operator.add, "add")
_define(_words, operator.sub, "sub")
_define(_words, operator.and_, "and_")
_define(_words, operator.or_, "or_")
_define(_words, operator.xor, "xor")
_define(_words, operator.lshift, "shl")
_define(_words, operator.rshift, "lshr")


def aligned(shape: int | tuple[int, ...], dtype: Any, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """An array that starts a cache line, so that no vector straddles two."""
    n_bytes = math.prod(shape if isinstance(shape, tuple) else [shape]) * np.dtype(dtype).itemsize
    room = allocate(n_bytes + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(shape)


def _address(context: Any, builder: Any, array: Any, args: Any, vector: Any) -> Any:
    return builder.gep(vector_at(context, builder, array, args[0], I64(0), vector), [args[1]])


@intrinsic
def stay_small(_: Any) -> Any:
    """Keep the caller's loops as they are. Unrolling those that are over vectors only takes time to compile."""
    return types.void(), lambda _c, builder, *_: builder.function.attributes.add("optsize")


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    vec = _vector_for(value)
    return vec(vec.element), lambda _c, builder, _s, args: spread(builder, args[0], vec.vector.count)


@intrinsic
def load(_: Any, array: Any, number: Any) -> Any:
    """The vector of that number in an array: of floats if it holds float64, and else of words."""
    vec = _vector_for(array.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args, vec.vector), align=1)

    return vec(array, types.int64), build


@intrinsic
def store(_: Any, array: Any, number: Any, vec: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args, vec.vector), align=1)

    return types.void(array, types.int64, _vector_for(array.dtype)), build


def _shuffled(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, WORDS)(list(lanes)))


@intrinsic
def unzipped(_: Any, a: Any, b: Any) -> Any:
    """The even and the odd ones of two vectors' words."""
    result = types.UniTuple(_words, 2)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = [_shuffled(builder, args[0], args[1], range(first, 2 * WORDS, 2)) for first in range(2)]
        return context.make_tuple(builder, result, both)

    return result(_words, _words), build


@intrinsic
def halves(_: Any, array: Any, number: Any) -> Any:
    """The signed high and low half of each of four int64, which are that half of a vector in an array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        narrow = builder.load(_address(context, builder, array, args, ir.VectorType(I32, WORDS)), align=1)
        swap = sys.byteorder == "little"
        return builder.sext(_shuffled(builder, narrow, narrow, (lane ^ swap for lane in range(WORDS))), _WORDS)

    return _words(array, types.int64), build


@intrinsic
def running_sums(_: Any, words: Any, before: Any) -> Any:
    """Each word plus those on its left and `before`, and what `before` is for the next vector."""
    result = types.UniTuple(_words, 2)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for shift in (4, 2, 1):
            sums = builder.add(
                sums, _shuffled(builder, _WORDS(None), sums, range(WORDS - shift, 2 * WORDS - shift))
            )
        both = sums, _shuffled(builder, sums, sums, [WORDS - 1] * WORDS)
        return context.make_tuple(builder, result, [builder.add(each, args[1]) for each in both])

    return result(_words, _words), build


@intrinsic
def total(_: Any, words: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for shift in (4, 2, 1):
            sums = builder.add(sums, _shuffled(builder, sums, sums, range(shift, WORDS + shift)))
        return builder.extract_element(sums, I32(0))

    return types.int64(_words), build


@intrinsic
def as_floats(_: Any, words: Any, integer: Any, whole: Any) -> Any:
    """Signed words plus an integer, converted as by `as_float`, plus a whole float. That is two additions."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rounder = ir.DoubleType()(1.5 * 2.0**52)
        bits = builder.add(args[0], spread(builder, builder.add(builder.bitcast(rounder, I64), args[1]), WORDS))
        return builder.fsub(
            builder.bitcast(bits, _word_floats.vector), spread(builder, builder.fsub(rounder, args[2]), WORDS)
        )

    return _word_floats(_words, types.int64, types.float64), build


@intrinsic
def lanes_above(_: Any, a: Any, b: Any) -> Any:
    """A bit for each float that exceeds the other vector's."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(WORDS)), I64)

    return types.int64(_word_floats, _word_floats), build


@intrinsic
def bytes_at(_: Any, array: Any, number: Any, shift: Any) -> Any:
    """Words with a byte for each of the 64 int32 in that part of an array: its bits from `shift` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.VectorType(I32, _BYTES.count)
        numbers = builder.load(_address(context, builder, array, args, wide), align=1)
        return builder.bitcast(
            builder.trunc(builder.lshr(numbers, spread(builder, args[2], wide.count)), _BYTES), _WORDS
        )

    return _words(array, types.int64, types.int32), build


@intrinsic
def nonzero_bytes(_: Any, words: Any) -> Any:
    """A uint64 with a bit for each byte."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.icmp_signed("!=", builder.bitcast(args[0], _BYTES), _BYTES(None)), I64)

    return types.uint64(_words), build


@intrinsic
def pick(_: Any, values: Any, first: Any, places: Any, number: Any) -> Any:
    """The floats at `first` plus each of the 16 uint8 in that vector of `places`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table, result = element_pointer(context, builder, values, *args[:2]), _FLOATS(None)
        own = element_pointer(context, builder, places, args[2], builder.mul(args[3], I64(FLOATS)))
        for lane in range(FLOATS):
            place = builder.zext(builder.load(builder.gep(own, [I64(lane)])), I64)
            result = builder.insert_element(result, builder.load(builder.gep(table, [place])), I32(lane))
        return result

    return _floats(values, types.int64, places, types.int64), build


@intrinsic
def by_sign(_: Any, array: Any, number: Any, if_positive: Any, if_negative: Any) -> Any:
    """For each of the 16 int8 in that vector of an array: one of two values by its sign, or 0 for 0."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        narrow, wide = ir.VectorType(I8, FLOATS), ir.VectorType(I64, FLOATS)
        signs = builder.sext(builder.load(_address(context, builder, array, args, narrow), align=1), wide)
        result = _FLOATS(None)
        for comparison, value in ((">", args[2]), ("<", args[3])):
            chosen = builder.icmp_signed(comparison, signs, wide(None))
            result = builder.select(chosen, spread(builder, value, FLOATS), result)
        return result

    return _floats(array, types.int64, types.float64, types.float64), build
