"""Writes tiny models of other releases of XGBoost and LightGBM, with those releases' own predictions.

Run it once for each key of `CASES`, with that release installed: `python make_foreign.py xgboost`.
The oldest releases need Python 3.7.
"""

import importlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "foreign"
FOREST = {"num_parallel_tree": 3, "stops": True}
RANDOM_FOREST = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5, "feature_fraction": 0.9}
# Each case has an objective, a kind of target and parameters.
CASES = {
    "xgboost-1.0.2": {"logitraw": ("binary:logitraw", "binary", {"base_score": 0.2})},
    "xgboost-1.3.3": {
        "logitraw": ("binary:logitraw", "binary", {"base_score": 0.2}),
        "stopped forest": ("reg:squarederror", "real", FOREST),
        "stopped forest of classes": ("multi:softprob", "classes", dict(FOREST, num_class=3, rounds=2)),
    },
    "xgboost-1.5.2": {
        "forest": ("reg:squarederror", "real", {"num_parallel_tree": 10, "rounds": 4, "max_depth": 1}),
        "stopped forest": ("reg:squarederror", "real", FOREST),
        "codes as numbers": ("reg:squarederror", "real", {"has_codes": True, "tree_method": "hist"}),
    },
    "xgboost-1.6.2": {"codes": ("reg:squarederror", "real", {"has_codes": True, "tree_method": "hist"})},
    "xgboost-3.1.3": {
        "tiny logistic base": ("binary:logistic", "binary", {"base_score": 1e-9}),
        "zero counts": ("count:poisson", "zero", {}),
    },
    "xgboost-3.5.0": {
        "expectile": ("reg:expectileerror", "real", {"expectile_alpha": 0.3}),
        "expectiles": ("reg:expectileerror", "real", {"expectile_alpha": [0.1, 0.5, 0.9]}),
        "normal": ("reg:normal", "real", {}),
        "log1p": ("reg:squaredlog1perror", "positive", {}),
        "zero counts": ("count:poisson", "zero", {}),
        "zero amounts": ("reg:tweedie", "zero", {}),
        "tiny cox base": ("survival:cox", "positive", {"base_score": 1e-9}),
        "tiny gamma base": ("reg:gamma", "positive", {"base_score": 1e-9}),
        "dropout": ("reg:squarederror", "real", {"rate_drop": 0.5, "one_drop": 1}),
    },
    "lightgbm-2.0.1": {"regression": ("regression", "real", {})},  # as the package 2.0.4 calls itself
    "lightgbm-2.0.6": {"regression": ("regression", "real", {}), "poisson": ("poisson", "positive", {})},
    "lightgbm-2.1.2": {
        "codes": ("regression", "real", {"has_codes": True, "min_data_per_group": 5}),
        "classes": ("multiclass", "classes", {"num_class": 3}),
        "xentropy": ("xentropy", "binary", {}),
        "xentlambda": ("xentlambda", "binary", {}),
        "random forest": ("binary", "binary", RANDOM_FOREST),
    },
    "lightgbm-3.3.5": {"random forest": ("binary", "binary", RANDOM_FOREST)},
}

rng = np.random.RandomState(0)
X = np.column_stack([rng.normal(size=300).round(2), rng.randint(0, 8, 300)])
z = X[:, 0] + 2 * (X[:, 1] % 3 == 0) - 1
X[::7, 0] = X[3::11, 1] = np.nan
TARGETS = {"real": z, "positive": np.exp(z / 2), "binary": z > 0, "classes": np.digitize(z, [-1, 0]), "zero": 0 * z}
ROWS = X[:12]


def xgboost_case(xgboost, path, y, rounds=3, has_codes=False, stops=False, **parameters):
    types = {"feature_types": ["q", "c"], "enable_categorical": True} if has_codes else {}
    worsening = [(xgboost.DMatrix(X, y[::-1].copy()), "valid")]
    stopping = {"evals": worsening, "early_stopping_rounds": 1, "verbose_eval": False} if stops else {}
    parameters = {"nthread": 1, "max_depth": 1 if stops else 2, "eta": 1, **parameters}
    booster = xgboost.train(parameters, xgboost.DMatrix(X, y, **types), rounds, **stopping)
    booster.save_model(path)
    rows, limit = xgboost.DMatrix(ROWS, **types), {"ntree_limit": booster.best_ntree_limit} if stops else {}
    return booster.predict(rows, output_margin=True, **limit), booster.predict(rows, **limit)


def lightgbm_case(lightgbm, path, y, has_codes=False, **parameters):
    parameters = {"num_threads": 1, "num_leaves": 4, "verbose": -1, **parameters}
    booster = lightgbm.train(parameters, lightgbm.Dataset(X, y), 2, categorical_feature=[1] * has_codes)
    booster.save_model(path)
    return booster.predict(ROWS, raw_score=True), booster.predict(ROWS)


def write_unsigned_labels(xgboost, path):
    """A feature for each unsigned type, with labels that its signed twin cannot hold. 3.2 cannot save these."""
    import pandas as pd

    codes, columns = rng.randint(0, 3, (3, 300)), {}
    for dtype, own in zip(("uint16", "uint32", "uint64"), codes):  # noqa: B905 (Python 3.7 has no `strict`)
        top = min(np.iinfo(dtype).max, 2**63 - 1)  # XGBoost's limit
        columns[dtype] = pd.Categorical.from_codes(own, pd.Index([1, top - 1, top], dtype))
    table = pd.DataFrame(columns)
    booster = xgboost.train({"max_depth": 3}, xgboost.DMatrix(table, codes.sum(0), enable_categorical=True), 2)
    booster.save_model(path)
    rows = {name: column[:12].tolist() for name, column in table.items()}
    path.with_suffix(".json").write_text(json.dumps([rows, booster.inplace_predict(table[:12]).tolist()]) + "\n")


if __name__ == "__main__":
    library = importlib.import_module(sys.argv[1])
    release, samples = f"{library.__name__}-{library.__version__}", {}
    make = xgboost_case if library.__name__ == "xgboost" else lightgbm_case
    for name, (objective, kind, parameters) in CASES[release].items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            raw, value = make(library, str(path), TARGETS[kind] * 1.0, objective=objective, **parameters)
            sample = {"model": path.read_text(), "raw": raw.tolist(), "value": value.tolist()}
        samples[name] = dict(sample, rows=np.where(np.isnan(ROWS), None, ROWS).tolist())
    (FOLDER / f"{release}.json").write_text(json.dumps(samples) + "\n")
    if release == "xgboost-3.5.0":
        write_unsigned_labels(library, FOLDER / "unsigned_labels.ubj")
