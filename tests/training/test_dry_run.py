"""What the options and the schema show is refused before a stream's first row is read."""

import sys

import polars as pl
import pytest
from frames import mixed
from machines import fit_as_worker, on_machines

import plboost
from plboost import DataError, DeviceError, ModelFileError, OptionError

FRAME = mixed().with_columns(
    bit=(pl.col("y") > pl.col("y").median()).cast(pl.Int8), fruit=pl.col("city").fill_null("?")
)
PLAIN = {"target": "y", "features": ["x", "count", "city", "day"], "n_estimators": 2}


@pytest.fixture
def stream():
    """It is whole at the end of the test."""
    reader = FRAME.to_arrow().to_reader(100)
    yield reader
    assert len(reader.read_all()) == len(FRAME)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"metric": "auc"}, OptionError, "^`metric` 'auc' is not one for objective 'squared_error'"),
        ({"target": pl.col("y") > 0, "metric": "ndcg"}, OptionError, "^`metric` 'ndcg' .* 'binary'"),
        ({"target": "bit", "metric": "acu"}, OptionError, "(?s)call for 'squared_error'.*call for 'binary'.*'auc'"),
        ({"target": "fruit", "offset": "y", "metric": "huber"}, OptionError, "(?s)`metric`.*`offset` is not for"),
        ({"target": "bit", "monotone_constraints": {"absent": 1}}, OptionError, "^`monotone_constraints` names"),
        ({"monotone_constraints": {"count": 1}, "categorical": "count"}, OptionError, "categories have no order"),
        ({"interaction_constraints": [["x", "bit"]]}, OptionError, "'bit', which is not a feature"),
        ({"categorical": "day"}, OptionError, "holds times"),
        ({"class_weight": "balanced"}, OptionError, "`class_weight` is not for"),
        ({"objective": "rank"}, OptionError, "needs `group`"),
        ({"early_stopping_rounds": 3}, OptionError, "needs rows to score"),
        ({"sampling_method": "gradient_based"}, OptionError, "has no effect"),
        ({"split_time": "day"}, OptionError, "has no effect"),
        ({"split_time": "city", "valid": 0.2}, DataError, "times or numbers"),
        ({"weight": "fruit"}, DataError, "weight 'fruit' must hold numbers"),
        ({"target": "fruit", "objective": "poisson"}, DataError, "target 'fruit' must hold numbers"),
        ({"valid": pl.col("x") + 1}, OptionError, "Boolean"),
        ({"valid": FRAME.drop("x")}, DataError, "in `valid`: .*'x'"),
        ({"valid": [1]}, DataError, "`valid` is a list"),
        ({"checkpoint": "absent/folder"}, OptionError, "cannot be written"),
        ({"checkpoint": __file__}, ModelFileError, "not a plboost checkpoint"),
        ({"device": "cuda"}, DeviceError, "needs CuPy"),
    ],
)
def test_a_fit_is_refused_with_its_stream_unread(stream, options, error, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(error, match=message):
        plboost.fit(stream, **PLAIN | options)


def test_so_is_one_with_the_checkpoint_of_another(stream, tmp_path):
    plboost.fit(FRAME, **PLAIN, checkpoint=tmp_path / "saved")
    with pytest.raises(OptionError, match="`max_depth=6`, not 3"):
        plboost.fit(stream, **PLAIN, checkpoint=tmp_path / "saved", max_depth=3)


def test_so_is_one_whose_stream_is_valid(stream):
    with pytest.raises(OptionError, match="`metric`"):
        plboost.fit(FRAME, **PLAIN, valid=stream, metric="auc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "auc"}, "`metric`"),
        ({"output": "proba"}, "for classes"),
        ({"split_time": "day", "gap": 3}, "`gap`"),
    ],
)
def test_so_is_cross_validation(stream, options, message):
    with pytest.raises(OptionError, match=message):
        plboost.cv(stream, **PLAIN, **options)


@pytest.mark.parametrize("options", [{"categorical": "day"}, {"class_weight": "balanced"}])
def test_so_is_a_dataset(stream, options):
    with pytest.raises(OptionError, match=f"`{next(iter(options))}` is for"):
        plboost.Dataset(stream, **PLAIN, **options)


def test_so_is_an_evaluation():
    query = pl.defer(pytest.fail, schema=FRAME.schema)
    with pytest.raises(OptionError, match="`metric`"):
        query.boost.evaluate(plboost.fit(FRAME, **PLAIN), "auc")


def test_so_is_cox_on_a_cluster():
    query, options = pl.defer(pytest.fail, schema=FRAME.schema), {"event": "bit"}
    with pytest.raises(OptionError, match="'cox' cannot be trained on a cluster"):
        on_machines(2, lambda comm: fit_as_worker(comm, {"partitions": {comm.rank: query}}, "y", options))


def needs_rows(series):
    return series - series[0]


@pytest.mark.parametrize(
    "options",
    [
        {"target": "bit", "metric": "auc", "positive": 0, "class_weight": "balanced"},
        {"target": pl.col("bit") * 2, "metric": "mae"},
        {"target": pl.when(bit=1).then(pl.lit("a")).otherwise(pl.lit("b")), "offset": "y"},
        {"target": pl.col("y").map_batches(needs_rows, pl.Float64), "weight": pl.col("bit").get(5) + 1},
    ],
)
def test_what_the_rows_may_allow_is_not_refused(options):
    reader = FRAME.to_arrow().to_reader(100)
    assert plboost.fit(reader, **PLAIN | options).to_bytes() == plboost.fit(FRAME, **PLAIN | options).to_bytes()
