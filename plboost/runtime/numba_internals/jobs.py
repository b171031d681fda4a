"""A helper and its arguments as two addresses, by which any thread can call it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.runtime.intrinsics import I32, I64

_ENTRY = ir.FunctionType(I32, [I64, I64, I64])


def job_maker(body: Any) -> Any:
    @intrinsic
    def bind(typing: Any, *given: Any) -> Any:
        packed = types.StarArgTuple.from_types([types.unliteral(kind) for kind in given])
        called = types.Dispatcher(body).get_call_type(typing, (types.int64, types.int64, *packed), {})
        compiled = body.overloads[called.args]

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            builder.function.attributes.add("optsize")  # what hands out tasks has no long loops to unroll
            # The arguments stay on the caller's stack, which outlives the job.
            packer = context.get_arg_packer(packed.types)
            fields = cgutils.pack_struct(
                builder, packer.as_arguments(builder, cgutils.unpack_tuple(builder, args[0]))
            )
            stored = cgutils.alloca_once_value(builder, fields)
            entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("task"))
            entry.linkage = "internal"
            inner = ir.IRBuilder(entry.append_basic_block())
            address, number, thread = entry.args
            loaded = inner.load(inner.inttoptr(address, stored.type), typ=fields.type)
            values = [number, thread, *packer.from_arguments(inner, cgutils.unpack_tuple(inner, loaded))]
            status, _ = context.call_internal_no_propagate(inner, compiled.fndesc, called, values)
            inner.ret(inner.zext(status.is_error, I32))
            context.add_linking_libs([compiled.library])
            job = [builder.ptrtoint(entry, I64), builder.ptrtoint(stored, I64)]
            return context.make_tuple(builder, signature.return_type, job)

        return types.UniTuple(types.int64, 2)(packed), build

    return bind


@intrinsic
def call_job(_: Any, function: Any, arguments: Any, number: Any, thread: Any) -> Any:
    """Returns whether it raised."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], _ENTRY.as_pointer()), args[1:])

    return types.int32(*[types.int64] * 4), build
