"""Where a fit's large arrays live: in memory while there is room, and past that in mapped temporary files.

The files have no name from the start, so no error, signal or crash can leave one behind. Their pages belong to
the system's cache, which takes them back when it is short of memory.
"""

import errno
import math
import mmap
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from plboost.errors import OptionError
from plboost.runtime.control_groups import control_groups, read_text

_SHARE_OF_FREE = 0.7
_UNKNOWN_FREE = 4 << 30
_ALIGNMENT = 64


class Storage:
    """Counts the bytes that one fit, or one dataset, holds in memory. An array counts until it is freed."""

    def __init__(self, limit: int | None = None, folder: str | os.PathLike[str] | None = None) -> None:
        self._asked, self._folder = limit, None if folder is None else Path(folder).expanduser()
        self.set_aside = 0  # for what is allocated elsewhere: the state of each row, and the histograms
        self.in_memory = self.in_files = 0
        self._lock = threading.RLock()  # an array can be freed while another is being made
        self._last_file: weakref.ref[np.ndarray] | None = None
        self._filled = 0  # of the last file
        if folder is not None:
            self.new_file().close()

    @cached_property
    def limit(self) -> int:
        return self._asked or int(_SHARE_OF_FREE * free_memory())

    def has_room(self, n_bytes: int) -> bool:
        """Whether so much more can stay in memory."""
        return self.set_aside + self.in_memory + n_bytes <= self.limit

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """An array in memory while there is room, and past that in a mapped file."""
        n_bytes = int(math.prod(shape)) * np.dtype(dtype).itemsize
        with self._lock:
            if n_bytes and not self.has_room(n_bytes):
                return self._part_of_file(n_bytes).view(dtype).reshape(shape)
            array = np.zeros(shape, dtype)
            self.count(array, n_bytes)
            return array

    def count(self, owner: object, n_bytes: int, where: str = "in_memory") -> None:
        """Count some bytes for as long as an object lives."""
        self._add(where, n_bytes)
        weakref.finalize(owner, self._add, where, -n_bytes).atexit = False

    def new_file(self) -> IO[bytes]:
        """A temporary file that only this process can reach."""
        with self.writing():
            return tempfile.TemporaryFile(prefix="plboost-", dir=self._folder)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Says that a system error is about the temporary files."""
        try:
            yield
        except OSError as error:
            where = "the system's temporary folder" if self._folder is None else f"`temp_dir` {str(self._folder)!r}"
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise OptionError(
                    f"{where} has no room for what does not fit in memory: {error.strerror}\n\n"
                    "Set `temp_dir` to a folder on a larger disk, or raise `memory_limit`."
                ) from error
            raise OptionError(
                f"{where} cannot be written: {error.strerror}\n\nSet `temp_dir` to a folder that can be."
            ) from error

    def _add(self, where: str, n_bytes: int) -> None:
        with self._lock:
            setattr(self, where, getattr(self, where) + n_bytes)

    def _part_of_file(self, n_bytes: int) -> np.ndarray:
        """A mapping holds a descriptor, so arrays share files, which grow with the total."""
        whole = self._last_file() if self._last_file else None
        if whole is None or self._filled + n_bytes > len(whole):
            size = max(n_bytes, self.in_files // 8)
            with self.new_file() as file, self.writing():
                _reserve_blocks(file, size)
                whole = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
            self.count(whole, size, "in_files")
            self._last_file, self._filled = weakref.ref(whole), 0
        start, self._filled = self._filled, self._filled + n_bytes + -n_bytes % _ALIGNMENT
        return whole[start : start + n_bytes]


def _reserve_blocks(file: IO[bytes], size: int) -> None:
    """Writing through a mapping to a block that a full disk cannot give would kill the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        file.writelines(bytes(min(1 << 20, size - start)) for start in range(0, size, 1 << 20))
        file.flush()


def read_ahead(array: np.ndarray) -> None:
    """Start reading an array that is in a file."""
    whole = array.base if isinstance(array.base, np.ndarray) else array
    mapping = getattr(whole.base, "obj", None)
    if isinstance(mapping, mmap.mmap) and array.size and hasattr(mmap, "MADV_WILLNEED"):
        low, high = (address - whole.ctypes.data for address in np.lib.array_utils.byte_bounds(array))
        start = low - low % mmap.PAGESIZE
        mapping.madvise(mmap.MADV_WILLNEED, start, high - start)


def free_memory(root: Path = Path("/")) -> int:
    """The least of what the machine and this process's control groups could still give it."""
    free = [_field(root / "proc/meminfo", "MemAvailable:") * 1024 or _half_of_all_memory()]
    for folder in control_groups("memory", root):
        for names in (
            ("max", "current", "inactive_file"),
            ("limit_in_bytes", "usage_in_bytes", "total_inactive_file"),
        ):
            limit, used = (read_text(folder / f"memory.{name}") for name in names[:2])
            if limit.isdecimal() and used.isdecimal():
                free.append(max(0, int(limit) - int(used) + _field(folder / "memory.stat", names[2])))
    return min(free)


def _field(path: Path, name: str) -> int:
    found = re.search(rf"^{name}\s+(\d+)", read_text(path), re.MULTILINE)
    return int(found[1]) if found else 0


def _half_of_all_memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    except (AttributeError, ValueError, OSError):
        return _UNKNOWN_FREE
