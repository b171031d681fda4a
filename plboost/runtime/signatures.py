"""A kernel's argument types as plain values, which hold for any version of Numba and any processor.

"float64"                       a number, or "none"
"uint8 2 C readonly"            an array: its dtype, dimensions and layout. A record dtype is "module:NAME"
["int64", "int64"]              a tuple
{"module:Name": ["int64"]}      a named tuple
"""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numba
import numpy as np
from numba import types


def describe(kind: Any, records: Mapping[Any, str]) -> Any:
    """`records` has the name of each record type."""
    if isinstance(kind, types.Array):
        return f"{records.get(kind.dtype, kind.dtype)} {kind.ndim} {kind.layout}" + " readonly" * (not kind.mutable)
    if not isinstance(kind, types.BaseTuple):
        return str(kind)
    parts = [describe(part, records) for part in kind]
    if isinstance(kind, types.BaseNamedTuple):
        return {f"{kind.instance_class.__module__}:{kind.instance_class.__qualname__}": parts}
    return parts


def parse(described: Any) -> Any:
    if isinstance(described, list):
        return types.BaseTuple.from_types(list(map(parse, described)))
    if isinstance(described, dict):
        ((name, parts),) = described.items()
        return types.BaseTuple.from_types(list(map(parse, parts)), resolve_name(name))
    name, *shape = described.split()
    element = (
        types.none if name == "none" else numba.from_dtype(np.dtype(resolve_name(name) if ":" in name else name))
    )
    return types.Array(element, int(shape[0]), shape[1], readonly="readonly" in shape) if shape else element
