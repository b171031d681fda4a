"""Marking the rows that go left, in a node that has a good share of its shard's rows. It needs `HAS_PERMUTES`.

All rows of the shard are marked, a vector at a time. The node's own marks are then picked out in registers,
which saves two loads for each of its rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, types, uint64
from numba.extending import intrinsic

from plboost.runtime.intrinsics import I8, I32, I64, call, spread, vector_at
from plboost.runtime.jit import helper
from plboost.runtime.simd import stay_small

_PICKED, _REACH = 32, 1024  # rows at a time, and the bits in two registers
_I16 = ir.IntType(16)
_SHORTS, _BYTES = ir.VectorType(_I16, _PICKED), ir.VectorType(I8, 64)


def _bits_at(builder: Any, low: Any, high: Any, places: Any) -> Any:
    """The bits at 32 places in a table of two vectors."""
    numbers = builder.lshr(places, _SHORTS([4] * _PICKED))
    found = call(builder, "llvm.x86.avx512.vpermi2var.hi.512", _SHORTS, low, numbers, high)
    bits = builder.and_(found, builder.shl(_SHORTS([1] * _PICKED), builder.and_(places, _SHORTS([15] * _PICKED))))
    return builder.bitcast(builder.icmp_unsigned("!=", bits, _SHORTS(None)), I32)


@intrinsic
def _mark_range(_: Any, bins: Any, block: Any, low: Any, width: Any, marks: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        own = builder.load(
            vector_at(context, builder, bins, args[0], builder.mul(args[1], I64(64)), _BYTES), align=1
        )
        lows, widths = (spread(builder, builder.trunc(each, I8), 64) for each in args[2:4])
        inside = builder.bitcast(builder.icmp_unsigned("<", builder.sub(own, lows), widths), I64)
        builder.store(
            inside, vector_at(context, builder, marks, args[4], builder.mul(args[1], I64(8)), I64), align=1
        )

    return types.void(bins, types.int64, types.uint64, types.uint64, marks), build


@intrinsic
def _mark_set(_: Any, bins: Any, block: Any, words: Any, marks: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        narrow, table = ir.VectorType(I8, _PICKED), ir.VectorType(I64, 8)(None)
        own = builder.load(
            vector_at(context, builder, bins, args[0], builder.mul(args[1], I64(_PICKED)), narrow), align=1
        )
        for k in range(4):
            table = builder.insert_element(table, builder.extract_value(args[2], k), I32(k))
        table = builder.bitcast(table, _SHORTS)
        inside = _bits_at(builder, table, table, builder.zext(own, _SHORTS))
        builder.store(
            inside, vector_at(context, builder, marks, args[3], builder.mul(args[1], I64(4)), I32), align=1
        )

    return types.void(bins, types.int64, words, marks), build


@intrinsic
def _pick(_: Any, all_marks: Any, first: Any, rows: Any, block: Any, marks: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        table = vector_at(context, builder, all_marks, args[0], builder.lshr(args[1], I64(3)), _SHORTS)
        low, high = (builder.load(builder.gep(table, [I64(k)]), align=1) for k in range(2))
        own = builder.load(
            vector_at(context, builder, rows, args[2], builder.mul(args[3], I64(_PICKED)), _SHORTS), align=1
        )
        found = _bits_at(
            builder, low, high, builder.sub(own, spread(builder, builder.trunc(args[1], _I16), _PICKED))
        )
        builder.store(
            found, vector_at(context, builder, marks, args[4], builder.mul(args[3], I64(4)), I32), align=1
        )

    return types.void(all_marks, types.int64, rows, types.int64, marks), build


@helper
def mark_crowded(
    bins: np.ndarray,
    rows: np.ndarray,
    is_set: bool,
    words: np.ndarray,
    low: int,
    width: int,
    all_marks: np.ndarray,
    marks: np.ndarray,
) -> int:
    """Returns how many of the first rows it has marked, in whole `_PICKED`s."""
    stay_small()
    first, end = int64(rows[0]) >> 6, min(int64(rows[-1]) + 64, len(bins)) >> 6
    if is_set:
        last = len(words) - 1
        table = words[0], words[min(1, last)], words[min(2, last)], words[min(3, last)]
        for block in range(2 * first, 2 * end):
            _mark_set(bins, block, table, all_marks)
    else:
        for block in range(first, end):
            _mark_range(bins, block, low, width, all_marks)
    for block in range(len(rows) // _PICKED):
        start, stop = int64(rows[uint64(_PICKED * block)]) & ~7, int64(rows[uint64(_PICKED * block + _PICKED - 1)])
        if stop >= 64 * end:
            return _PICKED * block
        if stop - start < _REACH:
            _pick(all_marks, start, rows, block, marks)
            continue
        for i in range(_PICKED * block, _PICKED * block + _PICKED):
            marks[i >> 3] = marks[i >> 3] >> 1 | (all_marks[rows[i] >> 3] >> (rows[i] & 7) & 1) << 7
    return len(rows) & -_PICKED
