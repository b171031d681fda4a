"""The text that is compiled. The records that host and device share are declared once, as NumPy dtypes."""

import functools
import re
from importlib import resources
from typing import NamedTuple

import numpy as np

from plboost.backends.protocol import BUCKETS, NODE, SPLIT, SPLIT_PARAMS
from plboost.metrics.pointwise import RowLoss
from plboost.objectives.elementwise import Loss

# A fused multiply-add rounds once where the CPU rounds twice.
OPTIONS = ("--std=c++17", "--fmad=false")
WARP = 32

PAIR = np.dtype([("grad", "i4"), ("hess", "i4")])
SPAN = np.dtype([("start", "u4"), ("stop", "u4")])

# What it takes to send a row left or right. `feature` is -1 at a leaf.
BRANCH = np.dtype([("feature", "i4"), ("left", "i4"), ("bin", "i4"), ("is_set", "?"), ("missing_left", "?")], True)

# Where a feature's bins are. `line`, of the column matrix, is -1 for a sparse one.
PLACE = np.dtype([("line", "i4"), ("default_bin", "i4"), ("offset", "u4"), ("n_bins", "i4")])

# Dense features whose histograms one block builds.
GROUP = np.dtype(
    [
        ("start", "i8"),  # of its bins in the row-major copy, over the number of rows
        ("shift", "i4"),  # a row of it has `1 << shift` bins
        ("n_cells", "i4"),  # in shared memory; 0 if it does not fit there
        ("lines", "i4", WARP),  # -1 for a feature that is absent, or that this tree may not use
    ]
)

FEATURE = np.dtype(
    [
        ("offset", "i8"),  # of its bins in the range of all bins
        ("n_bins", "i4"),
        ("sign", "i4"),  # of its monotone constraint
        ("groups_start", "i4"),  # in the list of each feature's interaction groups
        ("groups_stop", "i4"),
        ("is_categorical", "?"),
    ],
    align=True,
)

# The best cut of one feature of one node, and the sums on its left. For categories, `cut` is a sort key.
CANDIDATE = np.dtype(
    [
        ("merit", "f8"),
        ("gain", "f8"),
        *((name, "i8") for name in ("grad", "hess", "count", "cut")),
        ("missing_left", "?"),
        ("bucket", "i4"),  # that the categories were sorted by
    ],
    True,
)

_SCALARS = {
    "u8": ("u1", "unsigned char"),
    "u16": ("u2", "unsigned short"),
    "u32": ("u4", "unsigned"),
    "u64": ("u8", "unsigned long long"),
    "i32": ("i4", "int"),
    "i64": ("i8", "long long"),
    "f64": ("f8", "double"),
}
_STRUCTS = {
    "Node": NODE,
    "Split": SPLIT,
    "SplitParams": SPLIT_PARAMS,
    "Pair": PAIR,
    "Span": SPAN,
    "Branch": BRANCH,
    "Place": PLACE,
    "Group": GROUP,
    "Feature": FEATURE,
    "Candidate": CANDIDATE,
}
_TYPES = {"bool": np.dtype(bool)} | {name: np.dtype(code) for name, (code, _) in _SCALARS.items()} | _STRUCTS
_NAMES = {dtype: name for name, dtype in _TYPES.items()}


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_pointer: bool


class Signature(NamedTuple):
    threads: int
    parameters: list[Parameter]


class Source(NamedTuple):
    code: str
    kernels: dict[str, Signature]


@functools.cache
def read_source(name: str, bin_dtype: np.dtype | None = None) -> Source:
    """A `.cu` file with all that it needs. Headers are pasted in, as CuPy's cache would not see them change."""
    types, declarations = _TYPES, [f"using {alias} = {spelling};" for alias, (_, spelling) in _SCALARS.items()]
    if bin_dtype is not None:
        types = types | {"Bin": bin_dtype}
        declarations.append(f"using Bin = {_NAMES[bin_dtype]};")
    declarations += [_declare(struct, dtype) for struct, dtype in _STRUCTS.items()]
    for kind, members in (("enum Loss", Loss), ("enum class RowLoss", RowLoss)):
        declarations.append(f"{kind} {{ {', '.join(f'{each.name} = {each.value}' for each in members)} }};")
    declarations.append(f"[[maybe_unused]] constexpr i32 BUCKETS = {BUCKETS};")
    own = _read(f"{name}.cu")
    kernels = {
        kernel: Signature(int(threads), [_parameter(text, types) for text in parameters.split(",")])
        for threads, kernel, parameters in re.findall(r"^KERNEL\((\d+)\) (\w+)\(([^)]*)\)", own, re.MULTILINE)
    }
    return Source("\n".join([*declarations, _read("common.cuh"), own]), kernels)


def _read(file: str) -> str:
    text = resources.files("plboost.backends.cuda").joinpath(file).read_text("ascii")
    return re.sub(r'#include "(.+)"', lambda match: _read(match[1]), text)


def _declare(name: str, dtype: np.dtype) -> str:
    """Aligned to eight bytes, so that a pair of 32-bit fields is one load."""
    fields = [
        f"{_NAMES[dtype[field].base]} {field}{''.join(f'[{n}]' for n in dtype[field].shape)};"
        for field in dtype.names or ()
    ]
    return f"struct alignas(8) {name} {{ {' '.join(fields)} }};\nstatic_assert(sizeof({name}) == {dtype.itemsize});"


def _parameter(text: str, types: dict[str, np.dtype]) -> Parameter:
    kind, name = text.split()[-2:]
    return Parameter(name, types[kind.removesuffix("*")], kind.endswith("*"))
