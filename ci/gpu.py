"""On a machine with a GPU: run the CUDA tests on it, and then the benchmark. It installs nothing."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STEPS = [
    ["-m", "plboost", "check"],
    # With no GPU this selects no test, which fails.
    ["-m", "pytest", "-q", "--noconftest", "tests/cuda/test_cuda_fits.py", "-k", "hardware"],
    ["ci/benchmarks/gpu.py", *sys.argv[1:]],
]


def main() -> int:
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    for step in STEPS:
        print("+ python", *step, flush=True)
        if subprocess.run([sys.executable, *step], cwd=ROOT, env=os.environ | {"PYTHONPATH": path}).returncode:
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
