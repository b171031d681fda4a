"""Install plboost, then run the example or the checks. Needs only Python 3.11+.

example   install into `.venv` in the checkout, and run the flights example
test      install there, and run all checks
oldest    the same, after installing the oldest Polars and Numba that pyproject.toml allows
package   install a wheel, and then the last commit by its git URL, and run the example outside the checkout
arm       on Linux x86-64, run the portable tests for Arm under qemu, and compare models with the host's
windows   the same for Windows under Wine. ci/platforms.py says what these two need
"""

import argparse
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path

import platforms

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")
UTF8 = {"PYTHONUTF8": "1"}  # or on Windows, Polars' tables could not be printed to a pipe
# They call the kernels directly, with awkward shapes.
KERNEL_TESTS = """
backends/cpu/test_bundles.py backends/cpu/test_row_sampling.py data/test_census.py explain/test_shap.py
backends/cpu/test_held_out_metrics.py encodings/test_text_kernels.py
index/test_binning.py index/test_cuts.py index/test_groups.py index/test_pages.py ingest/test_zero_copy.py
model/test_editing.py model/test_predictors.py numerics objectives/test_derivatives.py
runtime/test_kernel_cache.py runtime/test_numba_internals.py runtime/test_runtime.py storage/test_arrays.py
tree/test_grower.py tree/test_refit.py
"""
# What depends most on the processor or the system, and ends soon when it is emulated.
PORTABLE_TESTS = """
numerics runtime/test_numba_internals.py runtime/test_resources.py runtime/test_runtime.py
index/test_binning.py model/test_predictors.py
"""
# Files and processes, which differ on Windows and not on Arm.
SYSTEM_TESTS = """
runtime/test_files.py runtime/test_first_fit.py storage/test_failed_saves.py
runtime/test_kernel_cache.py::test_processes_that_start_at_once_share_a_cache
"""


def program(name: str, home: Path) -> Path:
    return home / "Scripts" / f"{name}.exe" if os.name == "nt" else home / "bin" / name


def python(*arguments: str, home: Path = VENV, folder: Path = ROOT, **variables: str) -> bool:
    """Run an environment's Python, and tell whether it succeeded."""
    print("+ python", *arguments, flush=True)
    command = [str(program("python", home)), *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | UTF8 | variables).returncode == 0


def pip(*arguments: str, home: Path = VENV) -> None:
    if not all(program(name, home).exists() for name in ("python", "pip")):
        venv.create(home, with_pip=True, symlinks=os.name != "nt")
    if not python(*PIP, *arguments, home=home):
        sys.exit("the installation failed")


def example() -> bool:
    pip("install", ".[examples]")
    return python("examples/flights.py")


def pytest(tests: str) -> list[str]:
    return ["-m", "pytest", "-q", "-p", "no:cacheprovider", *(f"tests/{name}" for name in tests.split())]


def with_bounds_checks() -> bool:
    """Checked kernels have a cache of their own, so that the two runs do not replace each other's."""
    arguments = *pytest(KERNEL_TESTS), "ci/test_bounds_checks.py"
    return python(*arguments, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(VENV / "checked-kernels"))


def test() -> bool:
    """Every check runs even if one has failed. The suite runs beside the others, and its summary comes last."""
    pip("install", "--editable", ".[dev]")
    command = [str(program("python", VENV)), "-m", "pytest", "-q", "-n", "2", "--dist", "loadfile"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | UTF8, **pipes) as suite:
        passed = {check: python("-m", *check.split()) for check in ("ruff check", "ruff format --check", "mypy")}
        passed["the kernels' tests with bounds checks"] = with_bounds_checks()
        if failed := [check for check in passed if not passed[check]]:
            print("FAILED:", ", ".join(failed))
        print("+ python", *command[1:], flush=True)
        for line in suite.stdout:
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
    return suite.returncode == 0 and not failed


def oldest() -> bool:
    declared = re.findall(r'"(polars|numba)>=([\d.]+)', (ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    pip("install", *(f"{name}=={version}" for name, version in declared))
    return test()


def package() -> bool:
    """For the Python that runs this script. `-I` keeps the checkout off the path."""
    with tempfile.TemporaryDirectory() as name:
        folder, passed = Path(name), []
        home, script = folder / "venv", shutil.copy(ROOT / "examples" / "flights.py", folder)
        pip("wheel", "--no-deps", "--wheel-dir", name, ".", home=home)
        for source in (f"{next(folder.glob('plboost-*.whl'))}[examples]", f"git+{ROOT.as_uri()}"):
            pip("install", "--no-compile", source, home=home)
            passed.append(python("-I", script, home=home, folder=folder, NUMBA_CACHE_DIR=str(folder / "kernels")))
            pip("uninstall", "--yes", "plboost", home=home)
    return all(passed)


def emulated(set_up: Callable[[Path], platforms.Platform], tests: str) -> bool:
    pip("install", "--editable", ".", "hypothesis", "uv")
    platform, script = set_up(program("uv", VENV)), "tests/support/fingerprints.py"
    expected = subprocess.check_output([program("python", VENV), script], cwd=ROOT, text=True).splitlines()

    def run(*arguments: str) -> tuple[bool, list[str]]:
        """Through pipes, because under Wine 8 Python does not start if its output is a file."""
        print("+ emulated python", *arguments, flush=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command, environment, lines = [*platform.command, *arguments], os.environ | platform.variables, []
        with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, errors="replace", **pipes) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                lines.append(line.rstrip())
        return process.returncode == 0, lines

    has_ended, lines = run("-u", script)
    differing = [line for line in expected if line not in lines]
    print(f"{len(expected) - len(differing)} of {len(expected)} fits have the host's bytes")
    for line in differing:
        print("FAILED: on the host,", line)
    return run(*pytest(tests))[0] and has_ended and not differing


def main() -> int:
    commands = {"example": example, "test": test, "oldest": oldest, "package": package}
    commands["arm"] = functools.partial(emulated, platforms.arm, PORTABLE_TESTS)
    commands["windows"] = functools.partial(emulated, platforms.windows, f"{PORTABLE_TESTS} {SYSTEM_TESTS}")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    command = commands[parser.parse_args().command]
    if sys.version_info < (3, 11):  # noqa: UP036  (this script runs before pip can say so)
        sys.exit(f"plboost needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    return 0 if command() else 1


if __name__ == "__main__":
    sys.exit(main())
