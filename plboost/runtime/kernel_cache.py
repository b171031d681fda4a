"""The disk cache of compiled kernels, in the folder that Numba picks.

Numba's own looks at the defining file alone, so it would run stale code after a change to a helper. It also
numbers its files through an index, so two processes that compile at once can mix up their entries.
"""

import contextlib
import functools
import hashlib
import re
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import IndexDataCacheFile

_ROOT = Path(__file__).resolve().parents[2]
_IMPORT = re.compile(r"^from (plboost[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def enable(compiled: Any) -> None:
    # With no writable folder, or no source to key on, every process compiles for itself.
    with contextlib.suppress(RuntimeError, OSError):
        stamp = _source_stamp(compiled.__module__)
        compiled.enable_caching()
        cache = compiled._cache
        cache._cache_file = _Entries(cache.cache_path, cache._impl.filename_base, stamp)


class _Entries(IndexDataCacheFile):
    """A file per signature, named by the source's stamp and the signature, and replaced atomically."""

    def __init__(self, folder: str, base: str, stamp: str) -> None:
        super().__init__(folder, base, stamp)
        self._folder, self._base, self._stamp = Path(folder), base, stamp

    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name(key))
        except Exception:  # absent, or damaged in any way: compile it again
            return None

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk must not fail a fit
            for stale in self._folder.glob(f"{self._base}.*.nbc"):
                if f".{self._stamp}." not in stale.name:
                    stale.unlink(missing_ok=True)
            self._save_data(self._name(key), data)

    def _name(self, key: Any) -> str:
        return f"{self._base}.{self._stamp}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"


@functools.cache
def _source_stamp(module: str) -> str:
    """A digest of a module, of all that it imports from this package, and of Numba's version."""
    found, pending = {}, [module]
    while pending:
        if (name := pending.pop()) not in found:
            found[name], imported = _read(name)
            pending += imported
    return hashlib.sha256(repr((numba.__version__, sorted(found.items()))).encode()).hexdigest()[:16]


@functools.cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """A module's digest, and the modules that it imports."""
    source, imported = _path(module).read_text(encoding="utf-8"), []
    for package, names in _IMPORT.findall(source):
        inner = (
            [f"{package}.{name}" for name in re.findall(r"\w+", names)] if _path(package).stem == "__init__" else []
        )
        imported += [package, *(name for name in inner if _path(name).exists())]
    return hashlib.sha256(source.encode()).digest(), imported


@functools.cache
def _path(module: str) -> Path:
    path = _ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
