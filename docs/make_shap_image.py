"""Draws docs/shap.png from the flights example. It needs the `dev` extra."""

import runpy
from pathlib import Path

DOCS = Path(__file__).parent

example = runpy.run_path(str(DOCS.parent / "examples" / "flights.py"))
rows = example["test"].sort("time_hour", "carrier", "flight").collect()  # joins leave no fixed order
example["model"].plot.shap(rows, max_features=10).save(DOCS / "shap.png", scale_factor=1.5)
