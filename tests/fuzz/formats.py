"""Each kind of file that plboost reads: a good one as a document, how to write that, and how to use the result.

A file may be refused with a `ModelFileError`. If it loads, it must work, or else say why these rows do not fit it.
"""

import hashlib
import json
import re
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import polars as pl
import xgboost

import plboost
from plboost import DataError, OptionError
from plboost.model.versions import NEWEST
from plboost.storage.container import unpack

SAMPLES = Path(__file__).parents[1] / "samples"
ALIGNMENTS = {b"plboostM": 1, b"plboostC": 1, b"plboostD": 64}


class Format(NamedTuple):
    document: dict
    write: Callable  # a document as bytes
    use: Callable  # of a path that holds them
    seal: Callable = bytes  # adds the checksum, if there is one


def opened(data):
    """One of our own files, and any that lies within it."""
    header, sections = unpack(data, data[:8], NEWEST, "file", ALIGNMENTS[data[:8]])
    inner = {name: bytes(section) for name, section in sections.items()}
    return {"header": header} | {name: opened(own) if own[:8] in ALIGNMENTS else own for name, own in inner.items()}


def written(magic, document):
    """Unlike our own writer, this takes anything. The checksum is left to `sealed`."""
    sections = {
        name: own if isinstance(own, bytes) else sealed(written(b"plboostM", own)) if isinstance(own, dict) else b""
        for name, own in document.items()
        if name != "header"
    }
    header, sizes = document.get("header"), {name: len(own) for name, own in sections.items()}
    text = as_json(header | {"sections": sizes} if isinstance(header, dict) else header)
    body = struct.pack("<8sIQ", magic, NEWEST, len(text)) + text
    for own in sections.values():
        body += bytes(-len(body) % ALIGNMENTS[magic]) + own
    return body


def sealed(body):
    return body + hashlib.sha256(body).digest()


def as_json(document):
    return json.dumps(document, default=list).encode()


def ours(data, use):
    return Format(opened(data), partial(written, data[:8]), use, sealed)


def exercise(model, rows):
    assert plboost.load(data := model.to_bytes()).to_bytes() == data
    assert repr(model)
    assert model.history.width == 4
    assert len(model.importance()) == len(model.features)
    with suppress(pl.exceptions.ComputeError):  # of an unknown time zone
        assert len(model.trees()) >= model.n_rounds
    with suppress(DataError):
        for output in ("value", "leaf", "shap", "proba" if model.classes else "raw"):
            assert len(model.predict(rows, output)) == len(rows)


def model(name, rows):
    rows = pl.read_parquet(SAMPLES / f"{rows}.parquet").head(20)
    return ours((SAMPLES / f"{name}.plboost").read_bytes(), lambda path: exercise(plboost.load(path), rows))


def small_model(_):
    """Few enough nodes and labels to try every value in every place."""
    trained = ROWS.boost.fit("class", features=FEATURES, n_estimators=1, max_depth=2, valid=0.2)
    return ours(trained.to_bytes(), lambda path: exercise(plboost.load(path), ROWS))


def model_with_crosses(_):
    rows = ROWS.with_columns(
        other=pl.col("grade").cast(pl.String), y=pl.col("y") + pl.col("x").fill_null(0) * pl.col("query") / 4
    )
    members = [{"crosses": [("x", "*", "query"), {"x": 1, "query": 2}]}, {"crosses": [("kind", "&", "other")]}]
    options = {"features": [*FEATURES, "query", "other"], "max_depth": 3, "colsample_bynode": 0.3}
    trained = rows.boost.fit("y", members=members, n_estimators=4, **options)
    assert len(trained._ensemble.forest.crosses) >= 3
    return ours(trained.to_bytes(), lambda path: exercise(plboost.load(path), rows.head(20)))


def model_of_version_2(_):
    """With words, tags, marginals and intervals."""
    rows = pl.read_parquet(SAMPLES / "model_v2.parquet").head(20)

    def use(path):
        exercise(loaded := plboost.load(path), rows)
        with suppress(DataError, OptionError):
            assert len(loaded.drift(rows)) == len(loaded.features)
            assert len(loaded.predict(rows, "interval")) == len(rows)

    return ours((SAMPLES / "model_v2.plboost").read_bytes(), use)


def fit_saved(rows, path):
    with plboost.load_dataset(path) as dataset, suppress(DataError, OptionError):
        assert repr(dataset)
        exercise(dataset.fit(n_estimators=1, n_threads=1), rows)


def sample_dataset(_):
    rows = pl.read_parquet(SAMPLES / "dataset_v1.parquet").head(20)
    return ours((SAMPLES / "dataset_v1.dataset").read_bytes(), partial(fit_saved, rows))


def ranking_dataset(path):
    options = {"objective": "rank", "group": "query", "features": [*FEATURES, "when"], "subsample": 0.8}
    ROWS.boost.dataset("grade", **options, max_bin=300).save(path)
    return ours(path.read_bytes(), partial(fit_saved, ROWS))


def checkpoint(path, **options):
    def fit(path, last_round):
        def interrupt(round):
            rounds.append(round)
            if len(rounds) == last_round:
                raise KeyboardInterrupt

        rounds = []
        return ROWS.boost.fit(
            "y", features=FEATURES, **options, checkpoint=path, callbacks=[interrupt], n_threads=1
        )

    def resume(path):
        """A file may truly be of another fit, or have gone to infinity, or plan any number of rounds."""
        try:
            exercise(fit(path, 20), ROWS)
        except (DataError, OptionError) as error:
            assert re.search("is from a fit|diverged", str(error))
        except KeyboardInterrupt:
            pass

    with suppress(KeyboardInterrupt):
        fit(path, 2)
    return ours(path.read_bytes(), resume)


def imported(read, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        loaded = read(path)
    exercise(loaded, ROWS)


@cache
def table():
    return ROWS.select(FEATURES).to_pandas().astype({"kind": "category"})


def xgboost_model(_, form, **parameters):
    # XGBoost 3.2 has no categories in trees with vector leaves.
    features = table().drop(columns="kind") if "multi_strategy" in parameters else table()
    matrix = xgboost.DMatrix(features, ROWS["grade"].to_numpy(), enable_categorical=True, nthread=1)
    fixed = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2, "max_cat_to_onehot": 1, "nthread": 1}
    data, use = (
        bytes(xgboost.train(fixed | parameters, matrix, 1).save_raw(form)),
        partial(imported, plboost.from_xgboost),
    )
    return (
        Format(json.loads(data), as_json, use) if form == "json" else Format({"": data}, lambda own: own[""], use)
    )


def lightgbm_model(_):
    parameters = {"num_leaves": 4, "min_data_per_group": 5, "min_data_in_leaf": 5, "num_threads": 1, "verbose": -1}
    text = lightgbm.train(parameters, lightgbm.Dataset(table(), ROWS["y"].to_numpy()), 2).model_to_string()
    text, _, labels = text.partition("pandas_categorical:")
    trees, _, rest = text.partition("Tree=1")
    lines = {
        key: values.split(" ") if sign else None
        for key, sign, values in (line.partition("=") for line in trees.splitlines())
    }

    def write(document):
        lines = document["lines"] if isinstance(document["lines"], dict) else {}
        words = {key: own if isinstance(own, list) else [own] for key, own in lines.items()}
        head = "".join(
            f"{key}\n" if own == [None] else f"{key}={' '.join(map(str, own))}\n" for key, own in words.items()
        )
        return f"{head}Tree=1{rest}pandas_categorical:".encode(errors="surrogatepass") + as_json(document["labels"])

    return Format({"lines": lines, "labels": json.loads(labels)}, write, partial(imported, plboost.from_lightgbm))


def make_rows(n_rows=100):
    rng = np.random.default_rng(0)
    x, kind = rng.integers(0, 9, n_rows), rng.integers(0, 5, n_rows)
    y = x / 3 + 2 * (kind % 2) + rng.normal(0, 0.3, n_rows)
    grade = np.digitize(y, [1.5, 3])
    columns = {
        "x": pl.Series(x).scatter([3, 14, 15], None),
        "kind": np.array(list("pqrst"))[kind],
        "when": pl.Series(rng.integers(0, 10**11, n_rows)).cast(pl.Datetime("ms", "Asia/Tokyo")),
        "query": rng.integers(0, 9, n_rows),
        "class": pl.Series(np.array(["low", "mid", "top"])[grade]).cast(pl.Enum(["top", "mid", "low"])),
    }
    return pl.DataFrame(columns | {"grade": grade, "y": y})


ROWS, FEATURES = make_rows(), ["x", "kind"]

# Each is made from a path that it may write to.
FORMATS = {
    "model": small_model,
    "model of version 2": model_of_version_2,
    "model with crosses": model_with_crosses,
    "model with shared trees and labels": lambda _: model("model_v3_labels", "model_v3"),
    "encoded model": lambda _: model("encoded_v1", "encoded_v1"),
    "model of every dtype": lambda _: model("model_v1_binary", "model_v1"),
    "quantile model": lambda _: model("learner_v1_quantile", "learner_v1"),
    "poisson model": lambda _: model("learner_v1_poisson", "learner_v1"),
    "checkpoint": partial(checkpoint, n_estimators=3, max_depth=2, valid=0.2, early_stopping_rounds=2),
    "checkpoint of members": partial(checkpoint, n_estimators=5, max_depth=2, members=[{}, {"subsample": 0.8}, {}]),
    "automatic checkpoint": partial(checkpoint, learning_rate=0.5, max_leaves=4, subsample=0.8),
    "dataset": sample_dataset,
    "ranking dataset": ranking_dataset,
    "xgboost json": partial(xgboost_model, form="json"),
    "xgboost vector leaves": partial(xgboost_model, form="json", multi_strategy="multi_output_tree"),
    "xgboost ubjson": partial(xgboost_model, form="ubj"),
    "lightgbm": lightgbm_model,
}
