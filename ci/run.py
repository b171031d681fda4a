"""Install plboost into `.venv` in the checkout, then run the example or all checks. Needs only Python 3.11+."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PROGRAMS, SUFFIX = (VENV / "Scripts", ".exe") if os.name == "nt" else (VENV / "bin", "")


def python(*arguments: str) -> bool:
    """Run the environment's Python in the checkout, and tell whether it succeeded."""
    print("+ python", *arguments, flush=True)
    return subprocess.run([str(PROGRAMS / f"python{SUFFIX}"), *arguments], cwd=ROOT).returncode == 0


def install(*arguments: str) -> None:
    if not all((PROGRAMS / f"{name}{SUFFIX}").exists() for name in ("python", "pip")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    if not python("-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments):
        sys.exit("the installation failed")


def example() -> bool:
    install(".[examples]")
    return python("examples/flights.py")


def test() -> bool:
    """Every check runs even if one has failed, and pytest's summary is the last line."""
    install("--editable", ".[dev]")
    checks = ["ruff check", "ruff format --check", "mypy"]
    failed = [check for check in checks if not python("-m", *check.split())]
    if failed:
        print("FAILED:", ", ".join(failed), flush=True)
    return python("-m", "pytest", "-q") and not failed


def main() -> int:
    commands = {"example": example, "test": test}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    command = commands[parser.parse_args().command]
    if sys.version_info < (3, 11):  # noqa: UP036  (this script runs before pip can say so)
        sys.exit(f"plboost needs Python 3.11 or later, and this is {sys.version.split()[0]}")
    return 0 if command() else 1


if __name__ == "__main__":
    sys.exit(main())
