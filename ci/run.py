"""Install plboost, then run the example or the checks. Needs only Python 3.11+.

example   install into `.venv` in the checkout, and run the flights example
test      install there, and run all checks
oldest    the same, after installing the oldest Polars that pyproject.toml allows
package   install a wheel, and then the last commit by its git URL, and run the example outside the checkout
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")


def program(name: str, home: Path) -> Path:
    return home / "Scripts" / f"{name}.exe" if os.name == "nt" else home / "bin" / name


def python(*arguments: str, home: Path = VENV, folder: Path = ROOT, **variables: str) -> bool:
    """Run an environment's Python, and tell whether it succeeded."""
    print("+ python", *arguments, flush=True)
    command = [str(program("python", home)), *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | variables).returncode == 0


def pip(*arguments: str, home: Path = VENV) -> None:
    if not all(program(name, home).exists() for name in ("python", "pip")):
        venv.create(home, with_pip=True, symlinks=os.name != "nt")
    if not python(*PIP, *arguments, home=home):
        sys.exit("the installation failed")


def example() -> bool:
    pip("install", ".[examples]")
    return python("examples/flights.py")


def with_bounds_checks() -> bool:
    """Checked kernels have a cache of their own, so that the two runs do not replace each other's."""
    arguments = "-m pytest -q -p no:cacheprovider ci/test_bounds_checks.py tests/kernels"
    return python(*arguments.split(), NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(VENV / "checked-kernels"))


def test() -> bool:
    """Every check runs even if one has failed. The suite runs beside the others, and its summary comes last."""
    pip("install", "--editable", ".[dev]")
    command = [str(program("python", VENV)), "-m", "pytest", "-q", "-n", "2", "--dist", "loadfile"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as suite:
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
    declared = re.search(r'"polars>=([\d.]+)"', (ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    pip("install", f"polars=={declared[1]}")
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


def main() -> int:
    commands = {"example": example, "test": test, "oldest": oldest, "package": package}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    command = commands[parser.parse_args().command]
    if sys.version_info < (3, 11):  # noqa: UP036  (this script runs before pip can say so)
        sys.exit(f"plboost needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    return 0 if command() else 1


if __name__ == "__main__":
    sys.exit(main())
