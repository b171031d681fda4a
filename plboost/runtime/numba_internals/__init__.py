"""The one place that uses Numba's private parts. The rest keeps to what `numba.extending` needs, and llvmlite.

Three short cuts shorten the first fit, which takes 42 s of CPU time in plain Numba (`ci/benchmarks/startup.py`'s):

- `compiler` and `passes` leave out analyses and optimise each kernel once, which halves that.
- `lowering` writes less LLVM code for variables, loops and indices, which saves a quarter of the rest.
- `calls` writes less for calls and their arguments. That saves a tenth, which the benchmark cannot spare.

They make no measurable difference to a warm fit.

`PLBOOST_PLAIN_NUMBA=1` switches those three off, and so does any Numba that they were not tested with. They are
then not even imported, and models have the same bytes.

`caching` and `jobs` are always in use, because Numba has no public way to do what they do.
"""

import os

import numba

HAS_SHORT_CUTS = numba.version_info.short in [(0, 68)] and os.environ.get("PLBOOST_PLAIN_NUMBA") != "1"


def pipeline(*, is_helper: bool) -> dict[str, type]:
    """The options of `njit` that take the short cuts."""
    if not HAS_SHORT_CUTS:
        return {}
    from plboost.runtime.numba_internals.compiler import HelperCompiler, KernelCompiler

    return {"pipeline_class": HelperCompiler if is_helper else KernelCompiler}
