"""Python for other platforms, on Linux x86-64: for Arm under qemu, and for Windows under Wine. ci/run.py uses it.

Python comes from conda-forge and the packages from PyPI's wheels. They are set up once, in ~/.cache/plboost-ci,
which can be deleted at any time. It was made with Debian 12's qemu 7 and Wine 8.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
HOME = Path.home() / ".cache" / "plboost-ci"
PYTHON = "3.12"


class Platform(NamedTuple):
    """How to start its Python."""

    command: list[str]
    variables: dict[str, str]


def arm(uv: Path) -> Platform:
    libraries, home = "/usr/aarch64-linux-gnu", HOME / "arm"
    require("qemu-user libc6-arm64-cross", "qemu-aarch64", f"{libraries}/lib/ld-linux-aarch64.so.1")
    if not (home / "python").exists():
        install_python(home, "linux-aarch64", "libstdcxx")
    install_packages(uv, home / f"python/lib/python{PYTHON}/site-packages", "aarch64-manylinux_2_28")
    command = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", libraries, f"{home}/python/bin/python{PYTHON}"]
    return Platform(command, folders(home, ""))


def windows(uv: Path) -> Platform:
    wine, linker, home = "/usr/lib/wine/wine64", "x86_64-w64-mingw32-ld", HOME / "windows"
    require("wine wine64 binutils-mingw-w64-x86-64", wine, linker)
    # Wine 8's C runtime lacks functions that NumPy calls, so Microsoft's, which comes with Python, takes its place.
    # With no debugger, a crash ends the run.
    libraries = "ucrtbase=n,b;winedbg.exe=d"
    variables = {"WINEPREFIX": str(home / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": libraries}
    if not (random_numbers := home / "python" / "bcryptprimitives.dll").exists():  # Polars needs it
        install_python(home, "win-64")
        (home / "python" / "DLLs" / "_wmi.pyd").unlink()  # it crashes Wine 8, and `platform` does without it
        subprocess.run([wine, "winecfg", "-v", "win10"], env=os.environ | variables, check=True)
        (exports := home / "exports.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        subprocess.run([linker, "--shared", "-e", "0", "-o", random_numbers, exports], check=True)
    install_packages(uv, home / "python/Lib/site-packages", "windows")
    return Platform([wine, f"{home}/python/python.exe"], variables | folders(home, "Z:"))


def require(debian_packages: str, *programs: str) -> None:
    if missing := [name for name in ("micromamba", *programs) if not shutil.which(name)]:
        sys.exit(f"{', '.join(missing)} not found\n\nInstall micromamba, and `apt install {debian_packages}`.")


def install_python(home: Path, platform: str, *others: str) -> None:
    options = f"create --yes --quiet --no-pyc --override-channels -c conda-forge --platform {platform}".split()
    subprocess.run(["micromamba", *options, "--prefix", home / "python", f"python={PYTHON}", *others], check=True)


def install_packages(uv: Path, target: Path, platform: str) -> None:
    """pip would choose the dependencies by the markers of the host."""
    options = f"pip install --quiet --only-binary :all: --python-version {PYTHON} --python-platform {platform}"
    wanted = ["-r", ROOT / "pyproject.toml", "pytest", "hypothesis"]
    subprocess.run([uv, *options.split(), "--target", target, *wanted], check=True)


def folders(home: Path, drive: str) -> dict[str, str]:
    paths = {"PYTHONPATH": ROOT, "PYTHONPYCACHEPREFIX": home / "bytecode", "NUMBA_CACHE_DIR": home / "kernels"}
    return {name: f"{drive}{path}" for name, path in paths.items()}
