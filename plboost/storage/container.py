"""The envelope of a saved file: a version, a JSON header, named sections of bytes and a checksum."""

import hashlib
import json
import mmap
import os
import struct
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from plboost.errors import ModelFileError

_PREFIX = struct.Struct("<8sIQ")  # magic, version, the header's length
_CHECKSUM = hashlib.sha256().digest_size
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # named from Python 3.13

# What reading contents of the wrong shape can raise.
FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError)

Bytes = bytes | memoryview


def require(condition: Any, fault: str) -> None:
    """For a file's reader, which turns any of `FAULTS` into a ModelFileError."""
    if not condition:
        raise ValueError(fault)


def pack(magic: bytes, version: int, header: dict[str, Any], sections: dict[str, bytes]) -> bytes:
    return b"".join(pieces(magic, version, header, sections))


def pieces(
    magic: bytes, version: int, header: dict[str, Any], sections: Mapping[str, Bytes], alignment: int = 1
) -> Iterator[Bytes]:
    """The file's contents, with no copy of a section. Zeros bring each section's start to the alignment."""
    sizes = {name: len(section) for name, section in sections.items()}
    text = json.dumps(header | {"sections": sizes}, separators=(",", ":"), allow_nan=False).encode()
    head = _PREFIX.pack(magic, version, len(text)) + text
    checksum, length = hashlib.sha256(), 0
    for part in (head, *sections.values()):
        for piece in (bytes(-length % alignment), part):
            checksum.update(piece)
            length += len(piece)
            yield piece
    yield checksum.digest()


def map_file(path: str | os.PathLike[str]) -> bytes | mmap.mmap:
    """Copy on write, so that its arrays are writable, which is what kernels are compiled for."""
    with Path(path).expanduser().open("rb") as file:
        if not os.fstat(file.fileno()).st_size:  # empty, or a pipe
            return b""
        if sys.platform == "linux":  # which would otherwise refuse a file that is larger than memory
            return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | _NO_RESERVE)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def unpack(
    data: bytes | mmap.mmap, magic: bytes, newest: int, what: str, alignment: int = 1
) -> tuple[dict[str, Any], dict[str, memoryview]]:
    if not magic.startswith(data[: len(magic)]):
        raise ModelFileError(f"this is not a plboost {what}: it starts with {data[: len(magic)]!r}")
    body = memoryview(data)[:-_CHECKSUM]
    version, length = _PREFIX.unpack_from(body)[1:] if len(body) >= _PREFIX.size else (0, 0)
    if version > newest:
        raise ModelFileError(
            f"the {what} has format version {version}, and this plboost reads up to version {newest}\n\n"
            "Upgrade plboost."
        )
    if not version or hashlib.sha256(body).digest() != data[-_CHECKSUM:]:
        raise ModelFileError(f"the {what} is truncated or altered: its checksum is wrong\n\nCopy or save it again.")
    try:
        start = _PREFIX.size + length
        header, sections = json.loads(bytes(body[_PREFIX.size : start])), {}
        json.dumps(header, allow_nan=False, ensure_ascii=False).encode()  # no infinity, and no half of a character
        for name, size in header.pop("sections").items():
            require(size >= 0, "a section has a negative size")
            start += -start % alignment
            sections[name] = body[start : (start := start + size)]
        require(start == len(body), "the sections do not fill the file")
    except (*FAULTS, RecursionError) as error:
        raise ModelFileError(f"the {what}'s header is not valid: {error}\n\nSave it again.") from error
    return header, sections
