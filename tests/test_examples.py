"""Every example runs as a user would run it."""

import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@functools.cache
def run(name):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONUTF8": "1", "POLARS_FMT_TABLE_FORMATTING": "NOTHING"}
        command = [sys.executable, EXAMPLES / name]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example_runs_without_a_warning(name):
    done = run(name)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout


def test_flights_learns_without_a_leak():
    output = run("flights.py").stdout
    metrics = {
        name: float(value) for name, value in re.findall(r"^ *(auc|logloss) +([\d.]+)", output, re.MULTILINE)
    }
    assert 0.7 < metrics["auc"] < 0.85  # the actual time of departure would bring it close to 1
    assert metrics["logloss"] < 0.48

    fifths = re.findall(r"^ *[1-5] +(0\.\d+) +(0\.\d+) *$", output, re.MULTILINE)
    predicted, observed = ([float(value) for value in column] for column in zip(*fifths, strict=True))
    assert len(observed) == 5
    assert observed == sorted(observed)
    assert predicted == pytest.approx(observed, abs=0.07)


def test_the_pipeline_learns_and_sinks_its_alerts():
    output = run("pipeline.py").stdout
    assert float(re.search(r"auc +([\d.]+)", output)[1]) > 0.82
    alerts = {name: int(count) for name, count in re.findall(r"(shoes|books|tools) +(\d+)", output)}
    assert alerts["shoes"] > 5 * max(alerts.get("books", 0), alerts.get("tools", 0))


def test_the_duckdb_job_scores_every_row():
    count, error = re.fullmatch(
        r"(\d+) deliveries, mean error ([\d.]+) minutes\n", run("duckdb_job.py").stdout
    ).groups()
    assert int(count) == 50_000
    assert float(error) == pytest.approx(2.5, abs=0.2)  # that of the noise alone


def test_names_and_tags_are_learned_from():
    auc, r2 = map(float, re.findall(r"(?:auc|r2) ([\d.]+)", run("words.py").stdout))
    assert auc > 0.75 and r2 > 0.6
