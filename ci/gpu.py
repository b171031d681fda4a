"""On a Linux machine with a GPU: run the CUDA tests, the benchmarks and NVIDIA's sanitizer, and write one report.

It installs nothing. Each step is a process of its own, since a fault spoils every later CUDA call in a process,
and a step that fails stops no other. Unknown arguments go to ci/benchmarks/gpu.py.
"""

import argparse
import datetime
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SKIPPED = 77  # the exit status of a benchmark that cannot run here
MOST_LINES = 25  # of a step's output, in the report
SANITIZED = "hardware and (no_races or next_to_nothing)"
EMULATED_CUPY = "import sys, emulator\nsys.modules['cupy'] = emulator.Cupy(memory=1 << 29)\n"
EMULATED_SIZES = ["--rows=80000", "--rounds=1", "--repeats=1"]


class Result(NamedTuple):
    verdict: str
    seconds: float
    output: str


def plan_steps(tests: str, sizes: list[str]) -> dict[str, list[str] | None]:
    """The most telling come first, in case the machine's time runs out. A missing program has no command."""
    # With no GPU this selects no test, which fails.
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=line",
        "--noconftest",
        "tests/backends/cuda/test_cuda_fits.py",
        "-k",
    ]
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")

    def benchmark(part: str) -> list[str]:
        return [sys.executable, "ci/benchmarks/gpu.py", part, *sizes]

    def sanitized(tool: str) -> list[str] | None:
        flags = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]  # CuPy raises those
        return [sanitizer, *flags, *pytest, SANITIZED] if sanitizer else None

    return {
        "Versions and a small fit": [sys.executable, "-m", "plboost", "check"],
        "The CPU's model in every case": [*pytest, f"hardware and ({tests})"],
        "Speed": benchmark("dense"),
        "XGBoost's speed": benchmark("xgboost"),
        "The CPU's threads": benchmark("threads"),
        "Streaming": benchmark("streaming"),
        "Sparse columns": benchmark("sparse"),
        **{f"compute-sanitizer {tool}": sanitized(tool) for tool in ("memcheck", "racecheck")},
    }


def run_step(command: list[str] | None, path: list[str], limit: float) -> Result:
    if command is None:
        return Result("skipped", 0, "It is not installed.")
    start, env = time.monotonic(), os.environ | {"PYTHONPATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            status = process.wait(limit)
            verdict = {0: "passed", SKIPPED: "skipped"}.get(status, f"FAILED with status {status}")
        except subprocess.TimeoutExpired:
            verdict = "FAILED to end in time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with the sanitizer's child
                process.wait()
        log.seek(0)
        return Result(verdict, time.monotonic() - start, log.read().strip())


def markdown(title: str, results: dict[str, Result]) -> str:
    lines = [f"## {title}", "", "| Step | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {name} | {result.verdict} | {result.seconds:.0f} |" for name, result in results.items()]
    for name, result in results.items():
        output = result.output.replace(f"{ROOT}{os.sep}", "").splitlines()
        lines += ["", f"### {name}", "", "```text", *output[-MOST_LINES:], "```"]
    return "\n".join(lines) + "\n"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "gpu.md", help="rewritten after each step")
    parser.add_argument("--limit", type=float, default=300, help="seconds for each step")
    parser.add_argument("--tests", default="test", help="which tests to run, as for pytest's -k")
    parser.add_argument("--emulate", action="store_true", help="try this script without a GPU, on small data")
    given, sizes = parser.parse_known_args(arguments)
    title = f"A run on {'the emulator, not ' * given.emulate}a GPU, {datetime.date.today()}"
    given.report.parent.mkdir(parents=True, exist_ok=True)
    path, results = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])], {}
    with tempfile.TemporaryDirectory() as folder:
        if given.emulate:
            Path(folder, "cupy.py").write_text(EMULATED_CUPY)
            path, sizes = [folder, str(ROOT / "tests" / "backends" / "cuda"), *path], EMULATED_SIZES + sizes
        for name, command in plan_steps(given.tests, sizes).items():
            print(f"+ {name}", flush=True)
            results[name] = result = run_step(command, path, given.limit)
            print(result.output, result.verdict, sep="\n", flush=True)
            given.report.write_text(markdown(title, results))
    print(f"The report is in {given.report}")
    return int(any(result.verdict.startswith("FAILED") for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
