"""Shorter LLVM code for calls: Python's arguments are unboxed with few checks, and named tuples go by address.

Numba would pass each field of each array of a tuple on its own, over a hundred for some, in every call.
"""

import functools
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.callconv import RETCODE_NONE, RETCODE_OK
from numba.core.datamodel import ArgPacker
from numba.core.pythonapi import NativeValue, PythonAPI
from numba.np.numpy_support import as_dtype


def pass_by_address(context: Any) -> None:
    """For one function's own context. Only kernels and helpers take named tuples, so both sides agree."""

    def lookup(kind: Any) -> Any:
        model = context.data_model_manager[kind]
        return _ByAddress(model.get_value_type()) if isinstance(kind, types.BaseNamedTuple) else model

    context.get_arg_packer = functools.partial(ArgPacker, SimpleNamespace(lookup=lookup))


def call_helper(context: Any, builder: Any, compiled: Any, values: list[Any]) -> Any:
    """Kernels catch nothing, so an error goes straight to where the caller's own would."""
    description, convention = compiled.fndesc, context.call_conv
    function = context.declare_function(builder.module, description)
    context.add_linking_libs([compiled.library])
    result = new_slot(builder, convention.get_return_type(description.restype).pointee)
    arguments = context.get_arg_packer(description.argtypes).as_arguments(builder, values)
    code = builder.call(function, [result, convention._get_excinfo_argument(builder.function), *arguments])
    is_error = builder.and_(*(builder.icmp_signed("!=", code, each) for each in (RETCODE_OK, RETCODE_NONE)))
    with builder.if_then(is_error, likely=False):
        builder.ret(code)
    return context.get_returned_value(builder, description.restype, builder.load(result))


def new_slot(builder: Any, kind: Any) -> Any:
    """On the stack, and not cleared."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


def lasting_load(builder: Any, address: Any, kind: Any) -> Any:
    """Load what stays unchanged until the function returns, so that its parts can be passed on without a copy."""
    value = builder.load(address, typ=kind)
    value.lasting_address = address
    return value


class _ByAddress:
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def get_argument_type(self) -> Any:
        return self._kind.as_pointer()

    def as_argument(self, builder: Any, value: Any) -> Any:
        whole, path = value, []
        while isinstance(whole, ir.ExtractValue):
            whole, path = whole.aggregate, [*whole.indices, *path]
        if hasattr(whole, "lasting_address"):
            return cgutils.gep_inbounds(builder, whole.lasting_address, 0, *path)
        builder.store(value, copy := new_slot(builder, self._kind))
        return copy

    def from_argument(self, builder: Any, address: Any) -> Any:
        return lasting_load(builder, address, self._kind)


class Unboxing(PythonAPI):
    """Numba's checks of arrays, with a branch and a message for each argument instead of each array in it."""

    _is_nested = False

    def to_native_value(self, kind: Any, given: Any) -> Any:
        is_nested, self._is_nested = self._is_nested, True
        native = self._array(kind, given) if isinstance(kind, types.Array) else super().to_native_value(kind, given)
        self._is_nested = is_nested
        if not is_nested and isinstance(kind, types.Array | types.BaseTuple):
            with self.builder.if_then(native.is_error, likely=False):
                self.err_set_string("PyExc_TypeError", "a kernel was given another type of array than before")
        return native

    def _array(self, kind: Any, given: Any) -> Any:
        builder, model = self.builder, self.context.data_model_manager[kind]
        slot = new_slot(builder, model.get_value_type())
        status = self.numba_array_adaptor(given, builder.bitcast(slot, self.voidptr))
        fields = builder.load(slot)
        size = model.get(builder, fields, "itemsize")
        is_other_size = builder.icmp_signed("!=", size, size.type(as_dtype(kind.dtype).itemsize))
        return NativeValue(fields, is_error=builder.or_(cgutils.is_not_null(builder, status), is_other_size))
