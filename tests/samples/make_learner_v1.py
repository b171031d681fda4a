"""How a model of each further objective, and a checkpoint, were saved in version 1 of their formats.

Every later plboost must load these files and predict the same. So do not make them again: for a new version
of a format, add a new script and new files.
"""

import contextlib
from pathlib import Path

import numpy as np
import polars as pl

import plboost

HERE = Path(__file__).parent
COMMON = {"target": "y", "features": ["x", "kind"], "n_estimators": 2, "max_depth": 2, "learning_rate": 0.5}
FITS = {
    "absolute_error": {"objective": "absolute_error", "offset": "years"},
    "huber": {"objective": "huber", "huber_slope": 2, "target": ["y", "years"]},
    "quantile": {"objective": "quantile", "quantiles": [0.9, 0.1]},
    "poisson": {"objective": "poisson", "exposure": "years", "monotone_constraints": {"x": 1}},
    "gamma": {"objective": "gamma", "interaction_constraints": [["x"], ["kind"]]},
    "tweedie": {"objective": "tweedie", "subsample": 0.8, "sampling_method": "gradient_based"},
    "class_weight": {"target": "seen", "class_weight": {False: 3}},
    "rank": {"objective": "rank", "group": "query", "metric": "ndcg@3", "min_child_weight": 0},
    "cox": {"event": "seen"},
    "aft": {"objective": "aft", "event": "seen", "aft_distribution": "logistic", "aft_scale": 0.5},
    "function": {"objective": lambda target, raw: (raw - target, 1.0)},
}
CHECKPOINTED = COMMON | {
    "objective": "poisson",
    "exposure": "years",
    "n_estimators": 6,
    "subsample": 0.7,
    "valid": 0.2,
}


def make_rows(n_rows=60):
    rng = np.random.default_rng(0)
    x, kind = rng.integers(0, 5, (2, n_rows))
    columns = {
        "x": x,
        "kind": np.array(list("pqrst"))[kind],
        "years": rng.integers(1, 3, n_rows),
        "query": rng.integers(0, 6, n_rows),
        "seen": rng.random(n_rows) < 0.4 + x / 10,
        "y": 1 + x + 2 * (kind % 2) + rng.integers(0, 3, n_rows),
    }
    return pl.DataFrame(columns)


def interrupt(progress):
    if progress.round == 3:
        raise KeyboardInterrupt


def main():
    rows = make_rows()
    (HERE / "learner_v1.checkpoint").unlink(missing_ok=True)
    with contextlib.suppress(KeyboardInterrupt):
        plboost.fit(rows, **CHECKPOINTED, checkpoint=HERE / "learner_v1.checkpoint", callbacks=[interrupt])
    for name, options in FITS.items():
        model = plboost.fit(rows, **COMMON | options)
        model.save(HERE / f"learner_v1_{name}.plboost")
        for output in ("value", "raw"):
            rows = rows.boost.predict(model, output, name=f"{name} {output}")
    rows.write_parquet(HERE / "learner_v1.parquet", statistics=False)


if __name__ == "__main__":
    main()
