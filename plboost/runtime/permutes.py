"""Look-ups in small tables that are held in vector registers. Only AVX-512 has such permutes, of two registers.

Callers ask `HAS_PERMUTES`, and have a portable way to the same bits.
"""

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.runtime.intrinsics import I8, I32, I64, call, element_pointer, spread

TABLE_BYTES = 128
MOST_PICKED = 64  # values in the table of `add_picked`
SEARCHED = 64  # rows in a call of `search_grid`


def _has_permutes() -> bool:
    """For the processor that Numba compiles for."""
    if config.CPU_FEATURES is not None:
        return "+avx512bw" in config.CPU_FEATURES.split(",")
    try:
        return bool(config.ENABLE_AVX and binding.get_host_cpu_features().get("avx512bw"))
    except RuntimeError:  # LLVM cannot tell
        return False


HAS_PERMUTES = _has_permutes()


def _look_up(builder: Any, table: list[Any], places: Any) -> Any:
    """The table is two vectors. Only the low bits of a place count."""
    name = "d" if places.type.element == I32 else "q"
    low, high = (builder.bitcast(each, places.type) for each in table)
    found = call(builder, f"llvm.x86.avx512.vpermi2var.{name}.512", places.type, low, places, high)
    return builder.bitcast(found, table[0].type)


def _vectors(builder: Any, start: Any, index: Any, kind: Any, count: int) -> list[Any]:
    """Pointers to so many, from an element on."""
    first = builder.bitcast(builder.gep(start, [index]), kind.as_pointer())
    return [builder.gep(first, [I64(k)]) for k in range(count)]


def _shuffled(builder: Any, a: Any, b: Any, places: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(places))(list(places)))


def _first_lanes(builder: Any, count: Any, lanes: int, number: int) -> Any:
    """Which lanes of the vector of that number hold one of the first `count` elements."""
    places = ir.VectorType(I32, lanes)([number * lanes + lane for lane in range(lanes)])
    return builder.icmp_signed("<", places, spread(builder, builder.trunc(count, I32), lanes))


def _load_first(builder: Any, pointers: list[Any], kind: Any, count: Any) -> list[Any]:
    """Vectors of floats. Past `count` elements no memory is touched, and infinity stands in."""
    name = f"llvm.masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
    filler = spread(builder, kind.element(float("inf")), kind.count)
    return [
        call(builder, name, kind, at, I32(1), _first_lanes(builder, count, kind.count, number), filler)
        for number, at in enumerate(pointers)
    ]


def _store_first(builder: Any, pointers: list[Any], vectors: list[Any], count: Any) -> None:
    """Likewise, of int32."""
    for number, (at, own) in enumerate(zip(pointers, vectors, strict=True)):
        lanes = _first_lanes(builder, count, own.type.count, number)
        call(builder, f"llvm.masked.store.v{own.type.count}i32.p0", ir.VoidType(), own, at, I32(1), lanes)


def _count_below(builder: Any, rows: list[Any], grid: Any, n_spans: Any, span: Any) -> list[Any]:
    """A binary search of the first line finds a row's span. Each other line has one more of its thresholds."""
    floats, lanes = rows[0].type, rows[0].type.count
    integers = ir.VectorType(ir.IntType(512 // lanes), lanes)
    totals = [cgutils.alloca_once_value(builder, integers(None)) for _ in rows]

    def splat(number: Any) -> Any:
        return spread(builder, builder.trunc(number, integers.element), lanes)

    def step_past(table: list[Any], places: list[Any], step: Any) -> None:
        for own, place, total in zip(rows, places, totals, strict=True):
            is_past = builder.fcmp_ordered("<", _look_up(builder, table, place), own)
            before = builder.load(total)
            builder.store(builder.select(is_past, builder.add(before, splat(step)), before), total)

    ends = _load_first(builder, _vectors(builder, grid, I64(0), floats, 2), floats, n_spans)
    n_levels = builder.sub(I64(64), builder.ctlz(n_spans, cgutils.false_bit))
    with cgutils.for_range(builder, n_levels) as loop:
        half = builder.shl(I64(1), builder.add(n_levels, builder.not_(loop.index)))
        reach = splat(builder.sub(half, I64(1)))
        step_past(ends, [builder.add(builder.load(total), reach) for total in totals], half)
    spans = [builder.load(total) for total in totals]
    with builder.if_then(builder.icmp_signed(">", span, I64(1))):
        for own, total in zip(spans, totals, strict=True):
            builder.store(builder.mul(own, splat(span)), total)
        with cgutils.for_range(builder, span, start=I64(1)) as loop:
            line = _vectors(builder, grid, builder.mul(loop.index, I64(2 * lanes)), floats, 2)
            step_past([builder.load(at, align=1) for at in line], spans, I64(1))
    return [builder.load(total) for total in totals]


@intrinsic
def add_picked(_: Any, values: Any, n_values: Any, places: Any, n_rows: Any, sums: Any) -> Any:
    """`sums[i] += values[places[i]]`, in whole sixteens. It reads `MOST_PICKED` values, however many there are.

    The two halves of the floats are looked up apart, since a table then holds twice as many.
    """
    halves, floats = ir.VectorType(I32, 16), ir.VectorType(ir.DoubleType(), 8)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        table, own, out = (element_pointer(context, builder, signature.args[k], args[k], I64(0)) for k in (0, 2, 4))

        def add(n_tables: int) -> None:
            loaded = [builder.load(at, align=1) for at in _vectors(builder, table, I64(0), halves, 4 * n_tables)]
            pairs = list(zip(loaded[::2], loaded[1::2], strict=True))
            sides = [[_shuffled(builder, a, b, range(half, 32, 2)) for a, b in pairs] for half in (0, 1)]
            with cgutils.for_range_slice(builder, I64(0), args[3], I64(16)) as (row, _):
                (at,) = _vectors(builder, own, row, ir.VectorType(I8, 16), 1)
                wide = builder.zext(builder.load(at, align=1), halves)
                found = [_look_up(builder, side[:2], wide) for side in sides]
                if n_tables > 1:
                    is_late = builder.icmp_signed(">", wide, spread(builder, I32(31), 16))
                    late = (_look_up(builder, side[2:], wide) for side in sides)
                    found = [builder.select(is_late, *both) for both in zip(late, found, strict=True)]
                low, high = found
                for k, at in enumerate(_vectors(builder, out, row, floats, 2)):
                    joined = _shuffled(builder, low, high, [8 * k + i // 2 + 16 * (i % 2) for i in range(16)])
                    builder.store(
                        builder.fadd(builder.load(at, align=1), builder.bitcast(joined, floats)), at, align=1
                    )

        with builder.if_else(builder.icmp_signed("<=", args[1], I64(32))) as branches:
            for n_tables, branch in enumerate(branches, start=1):
                with branch:
                    add(n_tables)

    return types.void(values, types.int64, places, types.int64, sums), build


@intrinsic
def search_grid(_: Any, values: Any, row: Any, n_rows: Any, grid: Any, n_spans: Any, span: Any, bins: Any) -> Any:
    """For the next `SEARCHED` of `n_rows` floats: 1 plus the number of thresholds below each, or 0 for NaN."""
    lanes = 512 // values.dtype.bitwidth

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, row, n_rows, *table, out = args
        floats, narrow = ir.VectorType(context.get_value_type(values.dtype), lanes), ir.VectorType(I32, lanes)
        left, out = builder.sub(n_rows, row), element_pointer(context, builder, bins, out, I64(0))
        rows = _load_first(builder, _vectors(builder, start, row, floats, SEARCHED // lanes), floats, left)
        found = []
        for own, count in zip(rows, _count_below(builder, rows, *table), strict=True):
            present = builder.add(builder.trunc(count, narrow), spread(builder, I32(1), lanes))
            found.append(builder.select(builder.fcmp_ordered("==", own, own), present, narrow(None)))
        _store_first(builder, _vectors(builder, out, row, narrow, len(rows)), found, left)

    return types.void(values, types.int64, types.int64, grid, types.int64, types.int64, bins), build
