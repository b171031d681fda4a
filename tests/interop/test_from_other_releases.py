"""Models of older and newer releases, from `samples/make_foreign.py`, answer as those releases did."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xgboost
from interchange import assert_agree, predicted

import plboost

SAMPLES = Path(__file__).parents[1] / "samples" / "foreign"


def sample(release, case):
    return json.loads((SAMPLES / f"{release}.json").read_text())[case]


def imported(release, case, source=None):
    """The model, its rows, and the release's raw scores and predictions."""
    stored = sample(release, case)
    read = plboost.from_xgboost if release.startswith("xgboost") else plboost.from_lightgbm
    rows = pl.DataFrame(stored["rows"], dict.fromkeys("ab", pl.Float64), orient="row")
    return read(source or stored["model"], features=rows.columns), rows, stored["raw"], stored["value"]


@pytest.mark.parametrize(
    ("release", "case", "output"),
    [
        ("xgboost-1.0.2", "logitraw", "raw"),
        ("xgboost-1.3.3", "logitraw", "raw"),
        ("xgboost-1.3.3", "stopped forest of classes", "proba"),
        ("xgboost-1.5.2", "forest", "value"),
        ("xgboost-1.5.2", "stopped forest", "value"),
        ("xgboost-1.5.2", "codes as numbers", "value"),
        ("xgboost-3.1.3", "tiny logistic base", "proba"),
        *(
            ("xgboost-3.5.0", case, "value")
            for case in ("expectile", "normal", "dropout", "zero counts", "zero amounts")
        ),
        ("xgboost-3.5.0", "tiny cox base", "value"),
        ("xgboost-3.5.0", "tiny gamma base", "value"),
        ("lightgbm-2.0.6", "regression", "value"),
        ("lightgbm-2.1.2", "codes", "value"),
        ("lightgbm-2.1.2", "classes", "proba"),
        ("lightgbm-2.1.2", "xentropy", "proba"),
    ],
)
def test_what_is_reproduced(release, case, output):
    model, rows, raw, value = imported(release, case)
    assert_agree(predicted(model, rows), raw)
    assert_agree(predicted(model, rows, output), value)


@pytest.mark.parametrize(
    ("release", "case", "message", "link"),
    [
        ("xgboost-3.5.0", "log1p", r"(?s)squaredlog1perror.*exp\(raw\) - 1", np.expm1),
        ("lightgbm-2.1.2", "xentlambda", r"(?s)xentlambda.*log\(1 \+ exp", lambda raw: np.log1p(np.exp(raw))),
        ("lightgbm-2.0.6", "poisson", '(?s)only from 2.0.7.*"raw"', np.asarray),
        ("lightgbm-2.1.2", "random forest", '(?s)only from 2.2.3.*"raw"', np.asarray),
    ],
)
def test_a_warning_gives_the_link(release, case, message, link):
    with pytest.warns(plboost.BoostWarning, match=message):
        model, rows, _, value = imported(release, case)
    assert_agree(link(predicted(model, rows)), value)


def test_unsigned_labels_in_ubjson():
    rows, value = json.loads((SAMPLES / "unsigned_labels.json").read_text())
    assert_agree(predicted(plboost.from_xgboost(SAMPLES / "unsigned_labels.ubj"), pl.DataFrame(rows)), value)


def test_a_later_random_forest_has_the_link():
    model, rows, _, value = imported("lightgbm-3.3.5", "random forest")
    assert_agree(predicted(model, rows, "proba"), value)


@pytest.mark.parametrize(
    ("release", "case", "message"),
    [
        ("xgboost-3.5.0", "expectiles", "several expectiles"),
        ("xgboost-3.1.3", "zero counts", "base score .* 'count:poisson'"),
        ("lightgbm-2.0.1", "regression", "2.0.4 or earlier"),
    ],
)
def test_what_is_refused(release, case, message):
    with pytest.raises(plboost.ModelFileError, match=message):
        imported(release, case)


def test_parallel_trees_that_the_file_does_not_count():
    with pytest.warns(plboost.BoostWarning, match="(?s)`num_parallel_tree`.*best_ntree_limit"):
        imported("xgboost-1.3.3", "stopped forest")
    document = json.loads(sample("xgboost-1.3.3", "stopped forest")["model"])
    attributes = document["learner"]["attributes"]
    attributes["best_ntree_limit"] = str(3 * (int(attributes["best_iteration"]) + 1))
    model, rows, raw, _ = imported("xgboost-1.3.3", "stopped forest", json.dumps(document))
    assert_agree(predicted(model, rows), raw)


@pytest.mark.filterwarnings("ignore:.*Found JSON model saved before:UserWarning")
def test_an_old_forest_that_a_later_release_loaded():
    booster = xgboost.Booster(model_file=bytearray(sample("xgboost-1.5.2", "forest")["model"].encode()))
    model, rows, raw, _ = imported("xgboost-1.5.2", "forest", booster)
    assert model.n_rounds == 40
    assert_agree(predicted(model, rows), raw)


def test_a_booster_that_writes_json_only_to_a_file():
    class OldBooster:
        def save_raw(self):
            return b"binf"

        def save_model(self, path):
            Path(path).write_text(sample("xgboost-1.5.2", "forest")["model"])

    model, rows, raw, _ = imported("xgboost-1.5.2", "forest", OldBooster())
    assert_agree(predicted(model, rows), raw)


def test_codes_that_xgboost_once_took_for_missing():
    with pytest.warns(plboost.BoostWarning, match="XGBoost 1.6 to 1.7.2"):
        model, rows, raw, _ = imported("xgboost-1.6.2", "codes")
    assert_agree(predicted(model, rows), raw)


def test_an_old_text_model_that_was_cut_short():
    text = sample("lightgbm-2.1.2", "codes")["model"]
    with pytest.raises(plboost.ModelFileError, match="ends too soon"):
        plboost.from_lightgbm(text[: text.index("Tree=1")])
