"""Numba's passes before lowering, without what kernels do not need.

Kernels have no closures, `with` blocks, dicts or array expressions. No variable needs deleting, so no pass has to
find out where each is alive, which Numba's own do again and again.
"""

import functools
from typing import Any

from numba.core import interpreter, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.rewrites import rewrite_registry
from numba.core.ssa import reconstruct_ssa

from plboost.runtime.numba_internals.lowering import KernelLowering

_registered = register_pass(mutates_CFG=True, analysis_only=False)


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, func_ir: Any) -> Any:
        return interpreter.peep_hole_list_to_tuple(func_ir)


@_registered
class _Translate(untyped_passes.TranslateByteCode):
    _name = "plboost_translate"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = _Interpreter(state.func_id).interpret(state.bc)
        return True


@_registered
class _Rewrite(untyped_passes.GenericRewrites):
    _name = "plboost_rewrite"

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        for rewrite in (kind(state) for kind in rewrite_registry.rewrites["before-inference"]):
            for label in blocks:
                while rewrite.match(state.func_ir, blocks[label], state.typemap, state.calltypes):
                    blocks[label] = rewrite.apply()
        return True


@_registered
class _AddPhis(untyped_passes.ReconstructSSA):
    _name = "plboost_add_phis"

    def run_pass(self, state: Any) -> bool:
        return _define(state, reconstruct_ssa(state.func_ir))


@_registered
class _StripPhis(typed_passes.PreLowerStripPhis):
    _name = "plboost_strip_phis"

    def run_pass(self, state: Any) -> bool:
        return _define(state, self._strip_phi_nodes(state.func_ir))


def _define(state: Any, func_ir: Any) -> bool:
    state.func_ir, func_ir._definitions = func_ir, build_definitions(func_ir.blocks)
    return True


@functools.cache
def short_pipeline() -> Any:
    pipeline = PassManager("nopython")
    steps: list[type[FunctionPass]] = [
        _Translate,
        untyped_passes.FixupArgs,
        untyped_passes.DeadBranchPrune,
        _Rewrite,
        untyped_passes.InlineInlinables,
        _AddPhis,
        untyped_passes.DeadBranchPrune,
        typed_passes.NopythonTypeInference,
        _StripPhis,
        typed_passes.InlineOverloads,
        KernelLowering,
        typed_passes.NoPythonBackend,
    ]
    for step in steps:
        pipeline.add_pass(step, step.name())
    pipeline.finalize()
    return pipeline
