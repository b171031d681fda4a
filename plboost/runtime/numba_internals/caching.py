"""A compiled kernel as bytes and back, and the hook by which Numba asks a cache for one."""

import pickle
from contextlib import suppress
from typing import Any

from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir as user_cache_dir


class Cache(NullCache):
    """A subclass has `load(key)` and `save(key, content)`. A key is a signature and a processor."""

    def serve(self, compiled: Any) -> None:
        compiled._cache = self

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (content := self.load((signature, context.codegen().magic_tuple()))) is None:
            return None
        rtsys.initialize(context)
        with suppress(Exception):  # whatever is wrong with it, compiling again mends
            return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Code that holds addresses in this process has no content to keep."""
        content = None if result.library.has_dynamic_globals else serialize.dumps(result._reduce())
        self.save((signature, result.codegen.magic_tuple()), content)
