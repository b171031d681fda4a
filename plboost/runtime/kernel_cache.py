"""The disk cache of compiled kernels: a file per signature, named by all that its machine code depends on.

Numba's own looks at the defining file alone, so it would run stale code after a change to a helper. It numbers
its files through an index, so two processes that compile at once can mix up their entries. It does not read a
folder that it cannot write, as in an image. And it sets up the whole compiler before it loads anything.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import config

from plboost.runtime.files import anonymous_file, write_atomically
from plboost.runtime.numba_internals import HAS_SHORT_CUTS
from plboost.runtime.numba_internals.caching import Cache, cache_of, processor, user_cache_dir

_ROOT = Path(__file__).resolve().parents[2]
_BESIDE_SOURCE = _ROOT / "plboost" / "__pycache__"
_IMPORT = re.compile(r"^from (plboost[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DISABLE_INTEL_SVML")
_DIGEST = 32  # bytes

unsaved: set[str] = set()  # what this process has compiled and could not keep


def enable(compiled: Any) -> None:
    # With no source to key on, every process compiles for itself.
    with contextlib.suppress(OSError):
        name = f"{compiled.__module__}.{compiled.__name__}"
        _Entries(name, _source_stamp(compiled.__module__)).serve(compiled)


def stem_of(compiled: Any) -> str:
    """How the names of a kernel's entries start, for any types. An AttributeError if its code is not kept."""
    return cache_of(compiled).stem()


def saved_stems() -> set[str]:
    names = []
    for folder in folders():
        with contextlib.suppress(OSError):
            names += os.listdir(folder)
    return {name.rsplit(".", 2)[0] for name in names}


def note_source(module: str) -> None:
    """Read a module as it is imported: by the time that a kernel needs it, the file may hold other code."""
    with contextlib.suppress(OSError):
        _read(module)


def folders() -> list[Path]:
    """Kernels are looked for in each of these, and saved in the first that can be written."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "plboost")]
    return [_BESIDE_SOURCE, Path(user_cache_dir("plboost", appauthor=False))]


def writable_folder() -> Path | None:
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            anonymous_file(folder).close()
            return folder
    return None


class _Entries(Cache):
    def __init__(self, kernel: str, stamp: str) -> None:
        self._kernel, self._stamp = kernel, stamp

    def load(self, signature: Any) -> bytes | None:
        name = self._name(signature)
        for folder in folders():
            with contextlib.suppress(OSError):
                content = (folder / name).read_bytes()
                if content[:_DIGEST] == _checksum(name, content[_DIGEST:]):
                    return content[_DIGEST:]
        _announce()
        return None

    def save(self, signature: Any, content: bytes | None) -> None:
        folder, name = writable_folder(), self._name(signature)
        unsaved.add(name)
        if folder is None or content is None:
            return
        with contextlib.suppress(OSError):  # a full disk must not fail a fit
            write_atomically(folder / name, _checksum(name, content) + content)
            unsaved.remove(name)
            if folder == _BESIDE_SOURCE:  # any other may also serve another version of plboost
                for other in folder.glob(f"{self._kernel}.*.nbc"):
                    if f".{self._stamp}." not in other.name:
                        other.unlink(missing_ok=True)

    def stem(self) -> str:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(config, name, None) for name in _SETTINGS]
        key = processor(), versions, getattr(sys, "abiflags", ""), settings, HAS_SHORT_CUTS
        return f"{self._kernel}.{self._stamp}.{_short_digest(key)}"

    def _name(self, signature: Any) -> str:
        return f"{self.stem()}.{_short_digest(signature)}.nbc"


@functools.cache
def _announce() -> None:
    """Explain the wait, once, and only to someone at a terminal."""
    with contextlib.suppress(AttributeError, ValueError, OSError):  # the stream may be absent or closed
        if sys.stderr.isatty():
            folder = writable_folder()
            fate = f"They are kept in {folder}" if folder else "A writable NUMBA_CACHE_DIR would keep them"
            print(f"plboost: compiling kernels on first use, which takes some seconds. {fate}", file=sys.stderr)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _short_digest(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


@functools.cache
def _source_stamp(module: str) -> str:
    """A digest of a module and of all that it imports from this package."""
    found, pending = {}, [module, "plboost.runtime.numba_internals.compiler"]  # `_IMPORT` misses its late import
    while pending:
        if (name := pending.pop()) not in found:
            found[name], imported = _read(name)
            pending += imported
    return _short_digest(sorted(found.items()))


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
