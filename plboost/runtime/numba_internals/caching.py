"""A compiled kernel as bytes and back, and the hook by which Numba asks a cache for one."""

import pickle
from contextlib import suppress
from typing import Any

from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir as user_cache_dir


def cache_of(compiled: Any) -> Any:
    return vars(compiled)["_cache"] if isinstance(compiled, Dispatcher) else None


def processor() -> Any:
    """The one that code is compiled for."""
    return cpu_target.target_context.codegen().magic_tuple()


class Cache(NullCache):
    """A subclass has `load(signature)` and `save(signature, content)`."""

    def serve(self, compiled: Any) -> None:
        compiled._cache = self

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (content := self.load(signature)) is None:
            return None
        rtsys.initialize(context)
        with suppress(Exception):  # whatever is wrong with it, compiling again mends
            return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Code that holds addresses in this process has no content to keep."""
        content = None if result.library.has_dynamic_globals else serialize.dumps(result._reduce())
        self.save(signature, content)
