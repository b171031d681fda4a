"""Temporary files that neither an error nor a killed process leaves behind for good.

`tempfile` is no help on Windows. In a folder that it may not write, it tries 2^31 names before it gives up.
"""

import glob
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

if sys.platform != "win32":
    import fcntl

_TEMPORARY = ".plboost-*.tmp"
_RENAMING_SECONDS = 60  # Windows removes no open file, so only one that is closed to be renamed needs this grace
_RETRIES, _RETRY_SECONDS = 200, 0.005


def anonymous_file(folder: Path | None) -> IO[bytes]:
    """A file that goes when it is closed, however that happens. None is the system's temporary folder."""
    if sys.platform != "win32":
        return tempfile.TemporaryFile(prefix="plboost-", dir=folder)
    path = Path(folder or tempfile.gettempdir(), f"plboost-{secrets.token_hex(8)}")
    return open(path, "x+b", opener=lambda name, flags: os.open(name, flags | os.O_TEMPORARY))


def write_atomically(path: str | os.PathLike[str], data: bytes | Iterable[bytes | memoryview]) -> None:
    """Whatever happens, the path holds either its old contents or all of the new ones."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    parts = [data] if isinstance(data, bytes) else data
    if target.exists() and not target.is_file():  # a pipe or a device is written to, never replaced
        with target.open("wb") as file:
            file.writelines(parts)
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)!r}: its folder does not exist")
    _remove_abandoned(target.parent)
    with _temporary_in(target.parent) as (temporary, file):
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "win32":  # which renames no open file, nor while another save looks at the target
            file.close()
            for _ in range(_RETRIES):
                with suppress(PermissionError):
                    return os.replace(temporary, target)
                time.sleep(_RETRY_SECONDS)
        try:
            temporary.replace(target)
        except PermissionError as error:
            raise PermissionError(
                error.errno,
                f"cannot replace {os.fspath(path)!r}: it is protected, or open in another program or in a dataset "
                "that was loaded from it\n\nClose that, or save under another name.",
            ) from error


@contextmanager
def try_lock(folder: Path) -> Iterator[bool]:
    """Whether no other process holds the folder's lock. It lasts until the block or the process ends."""
    with ExitStack() as stack:
        is_free = False
        with suppress(FileExistsError, BlockingIOError):
            if sys.platform == "win32":
                stack.callback(os.close, os.open(folder / ".plboost.lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
            else:
                stack.callback(os.close, opened := os.open(folder, os.O_RDONLY))
                fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_free = True
        yield is_free


@contextmanager
def _temporary_in(folder: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file, locked while it is open. The lock dies with the process, and so tells if it was abandoned."""
    while True:
        path = folder / _TEMPORARY.replace("*", secrets.token_hex(8))
        try:
            with path.open("xb") as file:
                if sys.platform != "win32":
                    with suppress(OSError):  # on a file system without locks, nothing is taken for abandoned
                        fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # another save may have removed it before it was locked
                    yield path, file
                    return
        finally:
            path.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    """The temporary files of saves that were killed."""
    for path in filter(os.path.isfile, glob.glob(os.path.join(glob.escape(str(folder)), _TEMPORARY))):
        with suppress(OSError):  # it is in use, gone already, or someone else's
            if sys.platform != "win32":
                with open(path, "rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(path)
            elif time.time() - os.path.getmtime(path) > _RENAMING_SECONDS:
                os.unlink(path)
