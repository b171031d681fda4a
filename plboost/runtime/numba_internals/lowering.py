"""Shorter LLVM code for what kernels are made of: variables, `range` loops, and indices into contiguous arrays.

Numba's general forms take dozens of instructions and a stack slot each, which Python must write and LLVM must take
apart again. These mean the same, negative indices included. Anything else is left to Numba.
"""

import functools
import operator
from collections import Counter
from typing import Any

from numba import types
from numba.core import cgutils, ir, typed_passes
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs
from numba.core.compiler_machinery import register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.lowering import Lower

from plboost.runtime.numba_internals.calls import Unboxing, call_helper, new_slot

_OPERATORS: dict[Any, Any] = {}  # their implementations, by operator and types


class _Lower(Lower):
    def _find_singly_assigned_variable(self) -> None:
        """These need no stack slot: assigned before each use, on any path and in the order of lowering."""
        blocks = self.func_ir.blocks
        dominators = compute_cfg_from_blocks(blocks).dominators()
        homes = [(each.target.name, at) for at, block in blocks.items() for each in block.find_insts(ir.Assign)]
        counts = Counter(name for name, _ in homes)
        single = {name: home for name, home in homes if counts[name] == 1}
        for at, names in compute_use_defs(blocks).usemap.items():
            for name in names & single.keys():
                if single[name] >= at or single[name] not in dominators.get(at, ()):
                    del single[name]
        self._singly_assigned_vars = set(single)
        self._blk_local_varmap: dict[str, Any] = {}

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars and not self._disable_sroa_like_opt:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        self.context.get_python_api = functools.partial(Unboxing, self.context)  # the context is this function's
        super().create_cpython_wrapper(release_gil)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        """Numba would look up each operator anew, and first search for a form with constant operands."""
        if op in (operator.pow, operator.ipow):
            return super().lower_binop(resty, expr, op)
        context, signature = self.context, self.fndesc.calltypes[expr]
        if (key := (op, signature.args)) not in _OPERATORS:
            kind = context.typing_context.resolve_value_type(op)
            _OPERATORS[key] = context.get_function(kind, kind.get_call_type(context.typing_context, key[1], {}))
        found, operands = _OPERATORS[key], tuple(map(self._as, (expr.lhs, expr.rhs), signature.args))
        result = found._imp(context, self.builder, found._sig, operands, loc=None)
        context.add_linking_libs(getattr(found, "libs", ()))
        return context.cast(self.builder, result, signature.return_type, resty)

    def lower_block(self, block: Any) -> None:
        """Without a context manager for the errors of each instruction."""
        self.pre_block(block)
        for inst in block.body:
            self.loc = inst.loc
            self.lower_inst(inst)
        self.post_block(block)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op == "getiter" and resty == types.range_iter64_type and self._has_no_step(expr.value):
            return self._start_loop(*cgutils.unpack_tuple(self.builder, self.loadvar(expr.value.name), 3))
        if expr.op == "iternext" and self.typeof(expr.value.name) == types.range_iter64_type:
            return self._next_turn(*cgutils.unpack_tuple(self.builder, self.loadvar(expr.value.name), 4))
        if expr.op in ("pair_first", "pair_second"):
            return self.builder.extract_value(self.loadvar(expr.value.name), int(expr.op == "pair_second"))
        return super().lower_expr(resty, expr)

    def _start_loop(self, start: Any, stop: Any, step: Any) -> Any:
        builder = self.builder
        at, count = new_slot(builder, start.type), new_slot(builder, start.type)
        builder.store(start, at)
        builder.store(self._positive(builder.sub(stop, start)), count)
        return cgutils.pack_struct(builder, [at, stop, step, count])

    def _next_turn(self, at: Any, stop: Any, step: Any, count: Any) -> Any:
        builder = self.builder
        value, left = builder.load(at), builder.load(count)
        builder.store(builder.add(value, step, flags=["nsw"]), at)
        builder.store(builder.sub(left, left.type(1), flags=["nsw"]), count)
        return cgutils.pack_struct(builder, [value, builder.icmp_signed(">", left, left.type(0))])

    def _lower_call_normal(self, kind: Any, expr: Any, signature: Any) -> Any:
        if getattr(kind, "typing_key", None) is len and isinstance(array := signature.args[0], types.Array):
            shape = self.context.data_model_manager[array].get(self.builder, self._as(expr.args[0], array), "shape")
            return self.builder.extract_value(shape, 0)
        is_range = signature.return_type == types.range_state64_type and len(signature.args) < 3
        is_range = is_range and getattr(kind, "typing_key", None) is range
        is_helper = isinstance(kind, types.Dispatcher) and not isinstance(signature.return_type, types.Optional)
        if not is_range and not is_helper:
            return super()._lower_call_normal(kind, expr, signature)
        values = self.fold_call_args(kind, signature, expr.args, expr.vararg, expr.kws)
        if is_helper:
            return call_helper(self.context, self.builder, kind.dispatcher.overloads[signature.args], values)
        return cgutils.pack_struct(self.builder, [values[0].type(0), *values, values[0].type(1)][-3:])

    def _has_no_step(self, span: Any) -> bool:
        call = guard(get_definition, self.func_ir, span)
        is_call = getattr(call, "op", None) == "call" and call.vararg is None and len(call.args) < 3
        return is_call and getattr(self.typeof(call.func.name), "typing_key", None) is range

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if not self._is_plain(*signature.args):
            return super().lower_getitem(resty, expr, value, index, signature)
        array, result = signature.args[0], signature.return_type
        fields, data, shape = self._locate(value, index, signature)
        if shape:
            item = self._view(result, array, fields, data, shape)
        else:
            item = self.context.unpack_value(self.builder, array.dtype, data, None if array.aligned else 1)
        return self.context.cast(self.builder, item, result, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        array, picker, given = signature.args
        if not self._is_plain(array, picker) or picker == types.slice2_type or len(_axes(picker)) < array.ndim:
            return super().lower_setitem(target, index, value, signature)
        item = self.context.cast(self.builder, self._as(value, given), given, array.dtype)
        _, data, _ = self._locate(target, index, signature)
        self.context.pack_value(self.builder, array.dtype, item, data, None if array.aligned else 1)

    def _is_plain(self, array: Any, index: Any) -> bool:
        """Whether integers pick from a contiguous array, or a slice from a row, with no bounds to check."""
        if not isinstance(array, types.Array) or array.layout != "C" or self.context.enable_boundscheck:
            return False
        if index == types.slice2_type:
            return array.ndim == 1
        return all(axis in (types.intp, types.uintp) for axis in _axes(index))

    def _locate(self, array: Any, index: Any, signature: Any) -> tuple[Any, Any, list[Any]]:
        """The array's fields, and the address and the shape of what the index picks."""
        builder, (kind, picker) = self.builder, signature.args[:2]
        fields, picked = self._as(array, kind), self._as(index, picker)
        model = self.context.data_model_manager[kind]
        data = model.get(builder, fields, "data")
        shape = cgutils.unpack_tuple(builder, model.get(builder, fields, "shape"))
        if picker == types.slice2_type:
            start, stop = (self._bound(builder.extract_value(picked, k), shape[0]) for k in range(2))
            return fields, builder.gep(data, [start]), [self._positive(builder.sub(stop, start))]
        places = cgutils.unpack_tuple(builder, picked) if isinstance(picker, types.BaseTuple) else [picked]
        offsets = [
            functools.reduce(builder.mul, shape[k + 1 :], self._wrapped(at, shape[k]) if axis.signed else at)
            for k, (axis, at) in enumerate(zip(_axes(picker), places, strict=True))
        ]
        return fields, builder.gep(data, [functools.reduce(builder.add, offsets)]), shape[len(places) :]

    def _wrapped(self, at: Any, length: Any) -> Any:
        if getattr(at, "constant", -1) >= 0:
            return at
        return self.builder.select(self.builder.icmp_signed("<", at, at.type(0)), self.builder.add(at, length), at)

    def _bound(self, at: Any, length: Any) -> Any:
        at = self._positive(self._wrapped(at, length))
        return self.builder.select(self.builder.icmp_signed(">", at, length), length, at)

    def _positive(self, number: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed(">", number, number.type(0)), number, number.type(0))

    def _view(self, kind: Any, array: Any, fields: Any, data: Any, shape: list[Any]) -> Any:
        builder, models = self.builder, self.context.data_model_manager
        strides = cgutils.unpack_tuple(builder, models[array].get(builder, fields, "strides"))[-len(shape) :]
        own = {"data": data, "nitems": functools.reduce(builder.mul, shape)}
        own |= {"itemsize": models[array].get(builder, fields, "itemsize")}
        own |= {"shape": cgutils.pack_array(builder, shape), "strides": cgutils.pack_array(builder, strides)}
        view = models[kind].get_value_type()(None)
        for name, field in own.items():
            view = models[kind].set(builder, view, field, name)
        return view

    def _as(self, variable: Any, kind: Any) -> Any:
        return self.context.cast(self.builder, self.loadvar(variable.name), self.typeof(variable.name), kind)


def _axes(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, types.BaseTuple) else (index,)


@register_pass(mutates_CFG=True, analysis_only=False)
class KernelLowering(typed_passes.BaseNativeLowering):
    _name = "plboost_lowering"
    lowering_class = _Lower
