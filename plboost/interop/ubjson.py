"""Universal Binary JSON, as far as XGBoost uses it. Arrays of one numeric type are NumPy arrays."""

import struct
from typing import Any

import numpy as np

_NUMBERS = {
    marker.encode(): np.dtype(dtype)
    for marker, dtype in zip("iUIlLdD", ("i1", "u1", ">i2", ">i4", ">i8", ">f4", ">f8"), strict=True)
}
_MARKERS = {dtype: marker for marker, dtype in _NUMBERS.items()}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(data: bytes) -> Any:
    reader = _Reader(data)
    value = reader.value(reader.take(1))
    if reader.at != len(data):
        raise ValueError(f"there is more after the end, at byte {reader.at}")
    return value


def dumps(value: Any) -> bytes:
    if isinstance(value, dict):
        return b"{" + b"".join(_text(key) + dumps(each) for key, each in value.items()) + b"}"
    if isinstance(value, list):
        return b"[#" + dumps(len(value)) + b"".join(map(dumps, value))
    if isinstance(value, np.ndarray):
        dtype = value.dtype.newbyteorder(">")
        return b"[$" + _MARKERS[dtype] + b"#" + dumps(len(value)) + value.astype(dtype).tobytes()
    return b"S" + _text(value) if isinstance(value, str) else b"L" + struct.pack(">q", value)


def _text(text: str) -> bytes:
    return dumps(len(encoded := text.encode())) + encoded


class _Reader:
    """Every element uses up at least a byte, so no stated length can cost more than the file's size."""

    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def take(self, size: int) -> bytes:
        if self.at + size > len(self._data):
            raise ValueError("it ends too soon")
        self.at += size
        return self._data[self.at - size : self.at]

    def value(self, marker: bytes) -> Any:
        if marker in _NUMBERS:
            return self._numbers(marker, 1).item()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == b"S":
            return self._text()
        if marker == b"{":
            return {self._text(): self.value(self.take(1)) for _ in self._elements(b"}")}
        if marker != b"[":
            raise ValueError(f"byte {self.at - 1} is {marker!r}, which starts no value")
        if not self._skips(b"$"):
            return [self.value(self.take(1)) for _ in self._elements(b"]")]
        kind = self.take(1)
        if kind not in _NUMBERS or not self._skips(b"#"):
            raise ValueError(f"the array at byte {self.at} is misdescribed")
        return self._numbers(kind, self._length())

    def _elements(self, end: bytes) -> Any:
        """One step for each element of a container, which has either a count or an end."""
        return range(self._length()) if self._skips(b"#") else iter(lambda: self._skips(end), True)

    def _skips(self, marker: bytes) -> bool:
        self.at += (is_next := self._data.startswith(marker, self.at))
        return is_next

    def _numbers(self, marker: bytes, count: int) -> np.ndarray:
        return np.frombuffer(self.take(count * _NUMBERS[marker].itemsize), _NUMBERS[marker])

    def _length(self) -> int:
        if type(length := self.value(self.take(1))) is not int or length < 0:
            raise ValueError(f"the length before byte {self.at} is wrong")
        return length

    def _text(self) -> str:
        return self.take(self._length()).decode()
