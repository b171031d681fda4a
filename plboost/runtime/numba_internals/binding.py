"""A helper and its arguments, written into an array, so that a kernel compiled without them can call it later."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.runtime.intrinsics import I32, I64, element_pointer

WORDS = 1024  # the function's address, and then room for about a hundred arrays
_ENTRY = ir.FunctionType(I32, [I64, I64, I64])  # as `call_job` expects


def call_writer(body: Any) -> Any:
    @intrinsic
    def write(typing: Any, memory: Any, arguments: Any) -> Any:
        """`arguments` is a named tuple whose one field holds them all."""
        called = types.Dispatcher(body).get_call_type(typing, (types.int64, types.int64, *arguments[0]), {})
        compiled = body.overloads[called.args]

        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            kind = args[1].type
            size = context.get_abi_sizeof(kind)
            assert size <= 8 * (WORDS - 1)
            entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("step"))
            entry.linkage = "internal"
            inner = ir.IRBuilder(entry.append_basic_block())
            address = inner.inttoptr(entry.args[0], kind.as_pointer())
            loaded = inner.load(address, typ=kind)
            loaded.lasting_address = address  # with the short cuts, named tuples are then passed on uncopied
            values = [*entry.args[1:], *cgutils.unpack_tuple(inner, inner.extract_value(loaded, 0))]
            status, _ = context.call_internal_no_propagate(inner, compiled.fndesc, called, values)
            inner.ret(inner.zext(status.is_error, I32))
            context.add_linking_libs([compiled.library])

            first, rest = (element_pointer(context, builder, memory, args[0], I64(at)) for at in range(2))
            builder.store(builder.ptrtoint(entry, I64), first)
            source = getattr(args[1], "lasting_address", None) or cgutils.alloca_once_value(builder, args[1])
            cgutils.raw_memcpy(builder, rest, source, I64(size), 1)

        return types.void(memory, arguments), build

    return write
