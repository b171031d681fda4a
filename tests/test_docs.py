"""The manual's examples run, its links lead somewhere, and its option reference is current."""

import io
import json
import re
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import plboost

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [
    "README.md",
    "docs/data.md",
    "docs/large-data.md",
    "docs/dask.md",
    "docs/automatic.md",
    "docs/migrating.md",
    "docs/validation.md",
    "docs/evaluating.md",
    "docs/forecasting.md",
    "docs/training.md",
    "docs/objectives.md",
    "docs/predicting.md",
    "docs/deploying.md",
    "docs/intervals.md",
    "docs/drift.md",
    "docs/scikit-learn.md",
    "docs/warnings.md",
]


def flights(seed, n=600):
    rng = np.random.default_rng(seed)
    hour, years = rng.integers(5, 24, n), rng.uniform(0.2, 3, n)
    columns = {
        "hour": hour,
        "carrier": rng.choice(["AA", "UA", "DL"], n),
        "gate": rng.integers(1, 60, n),
        "years": years,
    }
    frame = pl.DataFrame(columns | {"delay": hour + rng.normal(0, 8, n), "claims": rng.poisson(years)})
    return frame.with_columns(late=pl.col("delay") > 15)


def run_examples(page):
    flights(2).write_parquet("flights.parquet")
    names = {"np": np, "pl": pl, "cs": cs, "plboost": plboost, "train": flights(0), "test": flights(1)}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    return names


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert isinstance(run_examples(page)["model"], plboost.Model)


def test_the_service_answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, statuses = run_examples("docs/deploying.md"), []

    def ask(body):
        environ = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        return json.loads(b"".join(names["application"](environ, lambda status, _: statuses.append(status[:3]))))

    row = names["test"].head(1)
    assert ask(row.write_ndjson().encode()) == {"risk": names["model"].predict(row, "proba")[0]}
    assert all("error" in ask(body) for body in (b"", b"[]", b'{"hour": 9}', b'{"hour": "9", "carrier": "AA"}'))
    assert statuses == ["200", *["400"] * 4]


def test_links_lead_to_files():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_option_reference_is_current():
    written = runpy.run_path(str(ROOT / "ci" / "write_options.py"))["page"]()
    assert (ROOT / "docs" / "options.md").read_text(encoding="utf-8") == written, "run ci/write_options.py"
