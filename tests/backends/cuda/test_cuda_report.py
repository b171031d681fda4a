"""ci/gpu.py gets through all its steps, whatever becomes of each."""

import importlib.util
import sys
from pathlib import Path

import pytest
from cuda_cases import on_linux

pytestmark = on_linux


@pytest.fixture
def script():
    spec = importlib.util.spec_from_file_location("ci_gpu", Path(__file__).parents[3] / "ci" / "gpu.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_every_step_is_run_and_reported(script, tmp_path):
    codes = {"bad": "1 / 0", "absent": "raise SystemExit(77)", "good": "print('2 ms a tree')"}
    steps = {name: [sys.executable, "-c", code] for name, code in codes.items()} | {"missing": None}
    script.plan_steps = lambda *_: steps
    assert script.main(["--report", str(path := tmp_path / "report.md")]) == 1
    for text in (
        "bad | FAILED",
        "ZeroDivisionError",
        "absent | skipped",
        "good | passed",
        "2 ms",
        "missing | skipped",
    ):
        assert text in path.read_text()
    del steps["bad"]
    assert script.main(["--report", str(path)]) == 0


def test_a_step_that_hangs_is_ended(script):
    assert script.run_step([sys.executable, "-c", "import signal; signal.pause()"], [], 0.1).verdict.startswith(
        "FAILED"
    )


def test_the_sanitizer_is_run_where_there_is_one(script, monkeypatch):
    for found in ("/bin/compute-sanitizer", None):
        monkeypatch.setattr(script.shutil, "which", lambda _, found=found: found)
        command = script.plan_steps("test", [])["compute-sanitizer racecheck"]
        assert command[:3] == [found, "--tool", "racecheck"] if found else command is None
