"""Where a fit's large arrays live: in memory while there is room, and past that in mapped temporary files.

The files have no name from the start, so no error, signal or crash can leave one behind. Their pages belong to
the system's cache, which takes them back when it is short of memory.
"""

import errno
import math
import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from plboost.errors import OptionError
from plboost.runtime.cached import cached_property
from plboost.runtime.files import anonymous_file
from plboost.runtime.resources import free_memory

_SHARE_OF_FREE = 0.7
_LEAST_FREE = 1 << 28
_SHARE_FOR_VALUES = 1 / 4
HISTOGRAM_SHARE = 1 / 8
_USUAL_ROW = 32  # the least bytes of state that a fit keeps for each row
_ALIGNMENT = 64
_SMALL_TABLE = 1 << 20


class Storage:
    """Counts the bytes that one fit, or one dataset, holds in memory. An array counts until it is freed."""

    def __init__(self, limit: int | None = None, folder: str | os.PathLike[str] | None = None) -> None:
        self.set_aside = 0  # for what is allocated elsewhere: the state of each row, and the histograms
        self.in_memory = self.in_files = 0
        self.has_spilled = False
        self._lock = threading.RLock()  # an array can be freed while another is being made
        self._last_file: weakref.ref[np.ndarray] | None = None
        self._filled = 0  # of the last file
        self.configure(limit, folder)

    def configure(self, limit: int | None, folder: str | os.PathLike[str] | None) -> None:
        """For what is stored from now on."""
        self._asked, self._folder = limit, None if folder is None else Path(folder).expanduser()
        if folder is not None:
            self.new_file().close()

    @property
    def limit(self) -> int:
        return self._asked or int(_SHARE_OF_FREE * self._free)

    @cached_property
    def _free(self) -> int:
        return max(free_memory(), _LEAST_FREE)

    def has_room(self, n_bytes: int) -> bool:
        """Whether so much more can stay in memory."""
        return self.set_aside + self.in_memory + n_bytes <= self.limit

    def can_lend(self, n_bytes: int) -> bool:
        """Whether so much is free until training starts. Half of what is set aside is idle until then."""
        return self.has_room(n_bytes - self.set_aside // 2)

    def could_ever_hold(self, n_bytes: int) -> bool:
        """With nothing else in memory. The default limit is only a guide, so here all that is free counts."""
        return n_bytes <= (self._asked or self._free)

    def may_hold(self, n_bytes: int, n_rows: int) -> bool:
        """Whether more raw values may stay in memory. They are read only twice, so they get a small share."""
        return self.in_memory + n_bytes + _USUAL_ROW * n_rows <= _SHARE_FOR_VALUES * self.limit

    def hold(self, n_bytes: int) -> None:
        """Count raw values, which stay to the end."""
        self._add("in_memory", n_bytes)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """An array in memory while there is room, and past that in a mapped file."""
        n_bytes = int(math.prod(shape)) * np.dtype(dtype).itemsize
        with self._lock:
            if not self.has_room(n_bytes):
                return self.mapped(shape, dtype)
            array = np.zeros(shape, dtype)
            self._count(array, n_bytes, "in_memory")
            return array

    def table(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """As `zeros`, for an array that grows with the bins. Only those of wide frames are worth counting."""
        is_small = math.prod(shape) * np.dtype(dtype).itemsize < _SMALL_TABLE
        return np.zeros(shape, dtype) if is_small else self.zeros(shape, dtype)

    def mapped(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Zeros in a file."""
        if not (n_bytes := int(math.prod(shape)) * np.dtype(dtype).itemsize):
            return np.zeros(shape, dtype)
        with self._lock:
            self.has_spilled = True
            return self._part_of_file(n_bytes).view(dtype).reshape(shape)

    def _count(self, owner: object, n_bytes: int, where: str) -> None:
        """Count some bytes for as long as an object lives."""
        self._add(where, n_bytes)
        weakref.finalize(owner, self._add, where, -n_bytes).atexit = False

    def new_file(self) -> IO[bytes]:
        """A temporary file that only this process can reach."""
        with self.writing():
            return anonymous_file(self._folder)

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
            with self.writing(), self.new_file() as file:
                _reserve_blocks(file, size)
                whole = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
            self._count(whole, size, "in_files")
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
    mapping = getattr(array.base.base if isinstance(array.base, np.ndarray) else array.base, "obj", None)
    if isinstance(mapping, mmap.mmap) and array.size and hasattr(mmap, "MADV_WILLNEED"):
        first = np.frombuffer(mapping, np.uint8).ctypes.data
        low, high = (address - first for address in np.lib.array_utils.byte_bounds(array))
        start = low - low % mmap.PAGESIZE
        mapping.madvise(mmap.MADV_WILLNEED, start, high - start)
