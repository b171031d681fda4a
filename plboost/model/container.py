"""The envelope of a saved file: a version, a JSON header, named sections of bytes and a checksum."""

import hashlib
import json
import os
import secrets
import shutil
import struct
from pathlib import Path
from typing import Any

from plboost.errors import ModelFileError

_PREFIX = struct.Struct("<8sIQ")  # magic, version, the header's length
_CHECKSUM = hashlib.sha256().digest_size


def pack(magic: bytes, version: int, header: dict[str, Any], sections: dict[str, bytes]) -> bytes:
    sizes = {name: len(section) for name, section in sections.items()}
    text = json.dumps(header | {"sections": sizes}, separators=(",", ":"), allow_nan=False).encode()
    body = b"".join([_PREFIX.pack(magic, version, len(text)), text, *sections.values()])
    return body + hashlib.sha256(body).digest()


def unpack(data: bytes, magic: bytes, newest: int, what: str) -> tuple[dict[str, Any], dict[str, memoryview]]:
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
        for name, size in header.pop("sections").items():
            if size < 0:
                raise ValueError("a section has a negative size")
            sections[name] = body[start : (start := start + size)]
        if start != len(body):
            raise ValueError("the sections do not fill the file")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ModelFileError(f"the {what}'s header is not valid: {error}\n\nSave it again.") from error
    return header, sections


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Whatever happens, the path holds either its old contents or all of the new ones."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():  # a pipe or a device is written to, never replaced
        target.write_bytes(data)
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)!r}: its folder does not exist")
    temporary = target.with_name(f".plboost-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
