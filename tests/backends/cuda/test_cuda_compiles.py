"""NVRTC, which needs no driver, compiles every kernel for real GPUs. The machine code is then read."""

import functools
import importlib.metadata
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from cuda_cases import on_linux

from plboost.backends.cuda import source
from plboost.backends.cuda.source import OPTIONS, read_source
from plboost.metrics.pointwise import RowLoss
from plboost.objectives.elementwise import Loss

pytestmark = on_linux
NARROW, WIDE = np.dtype("u1"), np.dtype("u2")
MODULES = [(file, None) for file in ("gradients", "metrics", "sparse", "splits", "shared", "shared_splits")]
MODULES += [(file, bins) for file in ("rows", "histogram") for bins in (NARROW, WIDE)]
architectures = pytest.mark.parametrize("architecture", [75, 80, 90])


class Compiled(NamedTuple):
    log: str
    ptx: str
    cubin: bytes


@functools.cache
def compiled(code, architecture, options=OPTIONS):
    from cuda.bindings import nvrtc

    def fetch(what):
        out = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, out)
        return bytes(out)

    # CuPy adds -ftz=true, which touches only float32.
    flags = [flag.encode() for flag in (*options, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v")]
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = fetch("ProgramLog").decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    return Compiled(log, fetch("PTX").decode(), fetch("CUBIN"))


def atomics(cubin, folder):
    """The kinds of atomic instructions in some machine code."""
    (program,) = (file for file in importlib.metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    (folder / "kernels.cubin").write_bytes(cubin)
    listing = subprocess.check_output([program.locate(), "-c", folder / "kernels.cubin"], text=True)
    return set(re.findall(r"\b(?:ATOM|RED)[SG]?\.[\w.]+", listing))


def local_bytes(log):
    return [int(count) for count in re.findall(r"(\d+) bytes (?:stack frame|spill)", log)]


def test_every_file_is_compiled_here():
    assert {path.stem for path in Path(source.__file__).parent.glob("*.cu")} == {name for name, _ in MODULES}


def test_every_loss_has_its_case():
    assert set(re.findall(r"case (\w+):", read_source("gradients").code)) == {loss.name for loss in Loss}
    assert set(re.findall(r"case RowLoss::(\w+):", read_source("metrics").code)) == {loss.name for loss in RowLoss}


@architectures
@pytest.mark.parametrize("module", MODULES, ids=lambda module: f"{module[0]}-{module[1]}")
def test_kernels_do_not_spill_or_fuse(module, architecture):
    code, kernels = read_source(*module)
    log, ptx, _ = compiled(code, architecture)
    assert set(re.findall(r"Compiling entry function '(\w+)'", log)) == set(kernels)
    assert "warning" not in log
    assert set(local_bytes(log)) == {0}
    # Without a rounding mode, the assembler may still fuse a multiplication with an addition.
    assert not re.findall(r"\bfma\.\w+\.f64|\b(?:mul|add|sub)\.f64", ptx)


@architectures
@pytest.mark.parametrize("module", [("histogram", NARROW), ("histogram", WIDE), ("sparse", None)], ids=str)
def test_the_histogram_has_native_atomics(module, architecture, tmp_path):
    found = atomics(compiled(read_source(*module).code, architecture).cubin, tmp_path)
    assert "ATOMS.ADD" in found
    assert not [kind for kind in found if "CAS" in kind]


def test_these_checks_can_fail(tmp_path):
    histogram = read_source("histogram", NARROW).code
    wide_cells = histogram.replace("atomicAdd(cell, value)", "atomicAdd((u64*)cell, u64(value))")
    assert [kind for kind in atomics(compiled(wide_cells, 90).cubin, tmp_path) if "CAS" in kind]
    assert any(local_bytes(compiled(histogram.replace("u32 RUN = 8", "u32 RUN = 64"), 90).log))
    assert "fma.rn.f64" in compiled(read_source("gradients").code, 90, ("--std=c++17",)).ptx
