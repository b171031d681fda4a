"""A damaged file of another library is a ModelFileError, and nothing else."""

import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from interchange import as_pandas, features, target, train_lightgbm, train_xgboost

import plboost
from plboost.interop import ubjson

FRAME, TABLE = features(), as_pandas(features())
BOOSTER = train_xgboost(TABLE, target("classes"), 1, objective="multi:softprob", num_class=3, max_depth=2)
JSON, UBJSON = (bytes(BOOSTER.save_raw(form)) for form in ("json", "ubj"))
TEXT = train_lightgbm(TABLE, target("real"), 2, num_leaves=5).model_to_string()


def is_refused(read, data):
    """A file that is accepted must be one that scores and saves."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", plboost.BoostWarning)
            model = read(data, features=FRAME.columns)
        assert len(plboost.load(model.to_bytes()).predict(FRAME[:20], "raw")) == 20
    except plboost.ModelFileError:
        return True
    except plboost.DataError:  # the damage changed a feature's kind
        pass
    return False


def changed(path, value):
    document = inner = json.loads(JSON)
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (plboost.from_xgboost, JSON),
        (plboost.from_xgboost, UBJSON),
        (plboost.from_lightgbm, TEXT[: TEXT.index("end of trees")].encode()),
    ],
    ids=["json", "ubjson", "text"],
)
def test_truncated_files(read, data):
    assert all(is_refused(read, data[:length]) for length in range(0, len(data), 37))


def test_a_text_model_without_its_labels_does_not_score_them():
    model = plboost.from_lightgbm(TEXT[: TEXT.index("pandas_categorical")])
    with pytest.raises(plboost.DataError, match="`labels=`"):
        model.predict(FRAME)


@pytest.mark.parametrize("children", [[1, 1, 5, -1, -1, -1, -1], [1, 3, 3, -1, -1, -1, -1], [1, 3, 5, 1, 1, 1, 1]])
def test_a_tree_that_is_a_graph(children):
    path = ("learner", "gradient_booster", "model", "trees", 0, "left_children")
    with pytest.raises(plboost.ModelFileError, match=r"several parents|child is out of range"):
        plboost.from_xgboost(changed(path, children))


HUGE = b"L" + (2**62).to_bytes(8)


@pytest.mark.parametrize(
    "data",
    [
        *(
            b"{i\x01a" + value
            for value in (b"[#" + HUGE, b"[$Z#" + HUGE, b"[$d#" + HUGE, b"S" + HUGE, b"[" * 10**5)
        ),
        b'{"a":' + b"[" * 10**5,
        pickle.dumps(BOOSTER),
        TEXT.encode(),
        b"binf",
    ],
    ids=range(9),
)
def test_other_files(data):
    assert is_refused(plboost.from_xgboost, data)


def test_the_wrong_kind_of_source(tmp_path):
    with pytest.raises(plboost.ModelFileError, match="not a LightGBM text model"):
        plboost.from_lightgbm(JSON)
    with pytest.raises(plboost.ModelFileError, match=r"xgboost\.core\.Booster"):
        plboost.from_lightgbm(BOOSTER)
    with pytest.raises(FileNotFoundError):
        plboost.from_xgboost(tmp_path / "absent.json")


def test_ubjson_without_counts():
    assert ubjson.loads(b"{i\x01a[U\xffTZSi\x02\xc3\xa9]i\x01b{#i\x00}") == {"a": [255, True, None, "é"], "b": {}}


def test_files_are_read_without_their_libraries(tmp_path):
    (tmp_path / "a").write_bytes(UBJSON)
    (tmp_path / "b").write_text(TEXT)
    script = """
import sys
sys.modules.update(dict.fromkeys(["xgboost", "lightgbm", "onnx", "sklearn", "pandas"]))
import plboost
print(plboost.from_xgboost(sys.argv[1]).n_rounds, plboost.from_lightgbm(sys.argv[2]).n_rounds)
try:
    plboost.sklearn
except ImportError as error:
    print(error)
"""
    command = [sys.executable, "-c", script, tmp_path / "a", tmp_path / "b"]
    output = subprocess.check_output(command, text=True, cwd=Path(plboost.__file__).parents[1])
    assert output.startswith("1 2\n")
    assert 'pip install ".[sklearn]"' in output


MODEL = ("learner", "gradient_booster", "model")


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        (("learner", "objective", "name"), "reg:new", "objective 'reg:new'"),
        (("learner", "gradient_booster", "name"), "gbnew", "booster 'gbnew'"),
        ((*MODEL, "trees", 0, "split_type", 0), 2, "split type 2"),
        ((*MODEL, "cats", "enc", 4), {"type": 17, "values": [1, 2, 3]}, "type 17 of the categories of 'tier'"),
    ],
)
def test_what_xgboost_may_add_is_refused_by_name(path, value, named):
    with pytest.raises(plboost.ModelFileError, match=f"{named} is unknown"):
        plboost.from_xgboost(changed(path, value))


@pytest.mark.parametrize("objective", ["new", "new sqrt", "regression log", "binary sigmoid:1 shift:2"])
def test_what_lightgbm_may_add_is_refused_by_name(objective):
    with pytest.raises(plboost.ModelFileError, match=f"'{objective}' is unknown"):
        plboost.from_lightgbm(TEXT.replace("objective=regression", f"objective={objective}"))


def test_a_later_format_is_warned_of():
    with pytest.warns(plboost.BoostWarning, match="XGBoost 4.0.0"):
        plboost.from_xgboost(changed(("version",), [4, 0, 0]))
    with pytest.warns(plboost.BoostWarning, match="format 'v5'"):
        plboost.from_lightgbm(TEXT.replace("version=v4", "version=v5"))
