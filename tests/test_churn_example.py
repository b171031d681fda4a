"""The worked example finds what was planted in its customers."""

import runpy
from pathlib import Path


def test_the_threshold_the_importance_and_the_drift():
    found = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "churn.py"))
    model, test = found["model"], found["test"]
    usual, chosen = (test.boost.evaluate(model, "f1", threshold=at)["value"][0] for at in (0.5, found["threshold"]))
    assert chosen > usual + 0.05
    assert model.permutation_importance(test, "auc")["feature"][-1] == "age"
    drift = model.drift(found["later"])
    assert drift.filter(drift["psi"] > 0.25)["feature"].to_list() == ["plan", "bill"]
