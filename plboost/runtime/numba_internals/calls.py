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


def _lasting_load(builder: Any, address: Any, kind: Any) -> Any:
    """Load what stays unchanged until the function returns, so that its parts can be passed on without a copy."""
    value = builder.load(address, typ=kind)
    value.lasting_address = address
    return value


def _origin(value: Any, path: list[int]) -> tuple[Any, list[int]]:
    """Where the part of a value at some path first came from, and its path in there."""
    if isinstance(value, ir.ExtractValue):
        return _origin(value.aggregate, [*value.indices, *path])
    if isinstance(value, ir.InsertValue) and path and len(value.indices) == 1:
        return _origin(value.value, path[1:]) if value.indices[0] == path[0] else _origin(value.aggregate, path)
    return value, path


class _ByAddress:
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def get_argument_type(self) -> Any:
        return self._kind.as_pointer()

    def as_argument(self, builder: Any, value: Any) -> Any:
        whole, path = _origin(value, [])
        if hasattr(whole, "lasting_address"):
            return cgutils.gep_inbounds(builder, whole.lasting_address, 0, *path)
        builder.store(value, copy := new_slot(builder, self._kind))
        return copy

    def from_argument(self, builder: Any, address: Any) -> Any:
        return _lasting_load(builder, address, self._kind)


class Unboxing(PythonAPI):
    """Arrays and named tuples go straight into their place, with one message for each argument that fails."""

    def to_native_value(self, kind: Any, given: Any) -> Any:
        if not isinstance(kind, types.Array | types.BaseNamedTuple):
            return super().to_native_value(kind, given)
        builder, value_type = self.builder, self.context.get_value_type(kind)
        is_error = self._fill(slot := new_slot(builder, value_type), kind, given)
        with builder.if_then(is_error, likely=False):
            self.err_set_string("PyExc_TypeError", "a kernel was given another type of array than before")
        return NativeValue(_lasting_load(builder, slot, value_type), is_error=is_error)

    def _fill(self, slot: Any, kind: Any, given: Any) -> Any:
        """Returns whether it failed."""
        builder = self.builder
        if isinstance(kind, types.Array):
            status = self.numba_array_adaptor(given, builder.bitcast(slot, self.voidptr))
            at = self.context.data_model_manager[kind].get_field_position("itemsize")
            size = builder.load(cgutils.gep_inbounds(builder, slot, 0, at))
            is_other_size = builder.icmp_signed("!=", size, size.type(as_dtype(kind.dtype).itemsize))
            return builder.or_(cgutils.is_not_null(builder, status), is_other_size)
        if not isinstance(kind, types.BaseTuple):
            native = super().to_native_value(kind, given)
            builder.store(native.value, slot)
            return native.is_error
        is_error = cgutils.alloca_once_value(builder, cgutils.true_bit)
        with builder.if_then(builder.icmp_signed("==", self.tuple_size(given), self.py_ssize_t(len(kind)))):
            failures = [
                self._fill(cgutils.gep_inbounds(builder, slot, 0, at), field, self.tuple_getitem(given, at))
                for at, field in enumerate(kind)
            ]
            builder.store(functools.reduce(builder.or_, failures), is_error)
        return builder.load(is_error)
