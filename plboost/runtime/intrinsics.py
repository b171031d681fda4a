"""Machine operations that Numba does not offer. All are portable LLVM, or have a portable fallback."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def element_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def vector_at(context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: Any) -> Any:
    """A pointer to a vector that starts at an element."""
    return builder.bitcast(element_pointer(context, builder, kind, array, index), vector.as_pointer())


def spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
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
def tail(_: Any, array: Any, start: Any) -> Any:
    """`array[start:]` for a start that is known to be in range. A slice's clamping is too slow for inner loops."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.make_array(array)(context, builder, args[0])
        result.data, result.nitems = builder.gep(result.data, [args[1]]), builder.sub(result.nitems, args[1])
        result.shape = cgutils.pack_array(builder, [result.nitems])
        return result._getvalue()

    return array(array, types.int64), build


@intrinsic
def window(_: Any, array: Any, start: Any, length: Any) -> Any:
    """The same for `array[start : start + length]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.make_array(array)(context, builder, args[0])
        result.data, result.nitems = builder.gep(result.data, [args[1]]), args[2]
        result.shape = cgutils.pack_array(builder, [result.nitems])
        return result._getvalue()

    return array(array, types.int64, types.int64), build


@intrinsic
def two_at(_: Any, array: Any, start: Any) -> Any:
    """Two neighbouring unsigned integers, by one load."""
    bits, result = array.dtype.bitwidth, types.UniTuple(types.uint64, 2)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = builder.bitcast(element_pointer(context, builder, array, *args), ir.IntType(2 * bits).as_pointer())
        both = builder.zext(builder.load(at, align=1), I64)
        two = [builder.and_(both, I64(2**bits - 1)), builder.lshr(both, I64(bits))]
        return context.make_tuple(builder, result, two if sys.byteorder == "little" else two[::-1])

    return result(array, types.int64), build


def copier_of(lanes: int) -> Any:
    @intrinsic
    def copy(_: Any, out: Any, to: Any, source: Any, number: Any) -> Any:
        """Of arrays that are cut into vectors of `lanes` elements: `out[to] = source[number]`."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            kind = ir.VectorType(context.get_data_type(out.dtype), lanes)
            into, own = (
                vector_at(context, builder, signature.args[k], args[k], builder.mul(args[k + 1], I64(lanes)), kind)
                for k in (0, 2)
            )
            builder.store(builder.load(own, align=1), into, align=1)

        return types.void(out, types.int64, source, types.int64), build

    return copy


@intrinsic
def add_halves(_: Any, array: Any, start: Any, word: Any) -> Any:
    """Add the signed high and low half of an int64 to two neighbouring ones, by one load and one store."""
    both = ir.VectorType(I64, 2)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = vector_at(context, builder, array, args[0], args[1], both)
        halves = builder.bitcast(args[2], ir.VectorType(I32, 2))
        if sys.byteorder == "little":
            halves = builder.shuffle_vector(halves, halves, halves.type([1, 0]))
        builder.store(builder.add(builder.load(at, align=8), builder.sext(halves, both)), at, align=8)

    return types.void(array, types.int64, types.int64), build


@intrinsic
def shuffle_into(_: Any, out: Any, at: Any, source: Any, start: Any, patterns: Any, pattern: Any) -> Any:
    """Rearrange 16 bytes of `source` as a row of `patterns` says, and store them in `out`. It is one shuffle."""
    kind = ir.VectorType(I8, 16)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(number: int, index: Any) -> Any:
            return vector_at(context, builder, signature.args[number], args[number], index, kind)

        values = builder.load(address(2, args[3]), align=1)
        places, result = builder.load(address(4, builder.mul(args[5], I64(16))), align=1), kind(None)
        for lane in map(I32, range(16)):
            value = builder.extract_element(values, builder.extract_element(places, lane))
            result = builder.insert_element(result, value, lane)
        builder.store(result, address(0, args[1]), align=1)

    return types.void(out, types.int64, source, types.int64, patterns, types.int64), build


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    """The bits of a float64. They order non-negative floats, and integer maxima vectorise."""
    return types.int64(types.float64), lambda _c, builder, _s, args: builder.bitcast(args[0], I64)


@intrinsic
def float_of(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda _c, builder, _s, args: builder.bitcast(args[0], ir.DoubleType())


@intrinsic
def trailing_zeros(_: Any, integer: Any) -> Any:
    return integer(integer), lambda _c, builder, _s, args: builder.cttz(args[0], cgutils.false_bit)


def comparison(builder: Any, number: Any) -> Any:
    return builder.fcmp_ordered if isinstance(number, types.Float) else builder.icmp_signed


def counter_below(lanes: int) -> Any:
    @intrinsic
    def count(_: Any, table: Any, start: Any, value: Any) -> Any:
        """How many of the `lanes` numbers at `table[start]` are less than a value, by one vector comparison."""

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = ir.VectorType(args[2].type, lanes)
            numbers = builder.load(builder.bitcast(builder.gep(args[0], [args[1]]), kind.as_pointer()), align=1)
            below = comparison(builder, value)("<", numbers, spread(builder, args[2], lanes))
            return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(lanes)), I64))

        return types.int64(table, types.int64, table.dtype), build

    return count


@intrinsic
def marks_in_range(_: Any, values: Any, picks: Any, start: Any, low: Any, width: Any) -> Any:
    """A bit for each of 16 picks: whether `values[pick] - low < width`, unsigned. It is one vector comparison."""
    lane = ir.IntType(values.dtype.bitwidth)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        picked = ir.VectorType(lane, 16)(None)
        for k in range(16):
            pick = builder.load(element_pointer(context, builder, picks, args[1], builder.add(args[2], I64(k))))
            value = builder.load(element_pointer(context, builder, values, args[0], builder.zext(pick, I64)))
            picked = builder.insert_element(picked, value, I32(k))
        lows, widths = (spread(builder, builder.trunc(each, lane), 16) for each in args[3:])
        inside = builder.icmp_unsigned("<", builder.sub(picked, lows), widths)
        return builder.zext(builder.bitcast(inside, ir.IntType(16)), I64)

    return types.int64(values, picks, types.int64, types.uint64, types.uint64), build


@intrinsic
def is_narrow(_: Any, array: Any) -> Any:
    """Whether an array holds bytes, as a constant that the compiler folds."""
    narrow = array.dtype.bitwidth == 8
    return types.boolean(array), lambda context, *_: context.get_constant(types.boolean, narrow)


@intrinsic
def prefetch_at(_: Any, address: Any) -> Any:
    """Start loading a cache line. Any address is harmless."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        at = builder.inttoptr(args[0], I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), at, I32(0), I32(3), I32(1))

    return types.void(types.int64), build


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
        if builder.module.triple.startswith("x86_64"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif builder.module.triple.startswith(("aarch64", "arm64")):  # whose `yield` does nothing on most cores
            call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))

    return types.void(), build


@intrinsic
def yield_core(_: Any) -> Any:
    """Let the operating system run another thread on this core."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)

    return types.void(), build


@intrinsic
def nap(_: Any) -> Any:
    """Leave this core idle for a moment, so that the operating system brings a waiting thread to it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if sys.platform == "win32":  # whose shortest sleep is far too long
            call(builder, "SwitchToThread", I32)
        else:
            call(builder, "usleep", I32, I32(10))

    return types.void(), build
