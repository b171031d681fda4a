"""The limits that docs/limits.md states."""

import math
import mmap
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from frames import EXACT, mixed

import plboost
from plboost import DataError
from plboost.data import limits
from plboost.data.column import Column
from plboost.index.pages import _transpose
from plboost.model.forest import NODE

FRAME = mixed()


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = re.findall(r"^\| [^|]+\| ([\d,]+)", page, re.MULTILINE)
    assert {f"{value:,}" for name, value in vars(limits).items() if name.startswith("MOST_")} <= set(stated)


@pytest.mark.parametrize(
    ("name", "enough", "message"),
    [
        ("MOST_ROWS", 600, "600 rows"),
        ("MOST_CATEGORIES", 6, "6 categories in 'city'"),
        ("MOST_NODES", 6, "6 nodes"),
    ],
)
def test_one_more_than_a_limit_is_refused(name, enough, message, monkeypatch):
    monkeypatch.setattr(limits, name, enough)
    FRAME.boost.fit("y", n_estimators=2, max_depth=1)
    monkeypatch.setattr(limits, name, enough - 1)
    with pytest.raises(DataError, match=f"{message}.* too many: the limit is {enough - 1}"):
        FRAME.boost.fit("y", n_estimators=2, max_depth=1)


def test_too_many_bins_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_BINS", 100)
    with pytest.raises(DataError, match=r"(?s)bins are too many.*`max_bin`"):
        FRAME.boost.dataset("y")
    FRAME.boost.dataset("y", max_bin=16)


def test_a_stream_is_not_read_past_the_most_rows(monkeypatch):
    monkeypatch.setattr(limits, "MOST_ROWS", 150)
    stream = FRAME.to_arrow().to_reader(100)
    with pytest.raises(DataError, match="200 rows are too many"):
        plboost.fit(stream, "y")
    assert len(stream.read_all()) == 400


def test_too_many_features_are_refused_from_the_schema():
    wide = pl.LazyFrame(schema={"s": pl.Struct({"a": pl.Array(pl.Int8, (2**15, 2**15))}), "y": pl.Float64})
    with pytest.raises(DataError, match="1,073,741,824 features are too many"):
        wide.boost.fit("y")


def test_too_many_trees_are_refused_before_the_first():
    with pytest.raises(plboost.OptionError, match=r"`n_estimators`.* 15,000,000 trees"):
        mixed(objective="multiclass").boost.fit("y", n_estimators=5 * 10**6, callbacks=[lambda _: True])


@pytest.mark.parametrize("n_rows", [500, 30_000])
@pytest.mark.parametrize(
    "options", [{}, {"class_weight": "balanced"}, {"valid": 0.2}, {"folds": 3}], ids=lambda each: ",".join(each)
)
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Int64], ids=str)
def test_ids_are_not_taken_for_classes(dtype, options, n_rows):
    ids = pl.int_range(n_rows)
    frame = pl.select(x=ids % 7, id=ids.cast(pl.String).cast(dtype))
    train = plboost.cv if "folds" in options else plboost.fit
    with pytest.raises(DataError, match=r"'id' has \d+ classes.*too many"):
        train(frame, "id", objective="multiclass" if dtype == pl.Int64 else "auto", **options)


def test_a_tree_may_be_deeper_than_pythons_stack():
    depth = 3000
    frame = pl.select(x=pl.int_range(depth + 1), y=pl.int_range(depth + 1) * 1.0)
    ensemble = frame.boost.fit("y", n_estimators=1)._ensemble
    nodes = np.zeros(2 * depth + 1, NODE)  # each split has a leaf on its left, and the next on its right
    nodes["feature"], nodes["value"], nodes["cover"] = -1, np.arange(len(nodes)) // 2, 1
    splits = nodes[:-1:2]
    splits["feature"], splits["left"], splits["cut"] = 0, np.arange(1, 2 * depth, 2), np.arange(1, depth + 1)
    splits["cover"] = np.arange(depth + 1, 1, -1)
    cuts = [replace(ensemble.forest.cuts[0], points=np.arange(depth) + 0.5)]
    forest = replace(ensemble.forest, cuts=cuts, nodes=nodes, tree_starts=np.array([0, len(nodes)]))
    model = plboost.load(plboost.Model(replace(ensemble, forest=forest, base_scores=np.zeros(1))).to_bytes())
    assert model.predict(frame).equals(frame["y"])
    assert model.predict(frame[-3:], "shap").struct.unnest().sum_horizontal().to_list() == pytest.approx(
        frame["y"][-3:].to_list()
    )
    assert len(model.trees()) == len(nodes)


def untouched(shape):
    """Zero bytes that take memory only where they are written. NumPy's own would do so 2 MB at a time."""
    return np.frombuffer(mmap.mmap(-1, math.prod(shape), mmap.MAP_PRIVATE), np.uint8).reshape(shape)


def test_offsets_past_32_bits_in_an_array_column():
    cells = untouched((2**14, 2**18 + 1)).view(np.int8)
    cells[[5, 2**13 + 5, -1], -1] = 1
    model = pl.DataFrame({"x": [0, 1], "y": [0.0, 1.0]}).boost.fit("y", **EXACT)
    width = cells.shape[1]
    column = Column(("x",), "number", pa.chunked_array([cells.reshape(-1)]), stride=width, phase=width - 1)
    assert np.flatnonzero(model._ensemble.scorer.scores([column])[0]).tolist() == [5, 2**13 + 5, 2**14 - 1]


def test_offsets_past_32_bits_in_a_page():
    n_rows, first = 2**27 + 1, 2**27 - 99
    columns, by_row = untouched((33, n_rows)), untouched((2, n_rows, 20))
    columns[:, first:] = np.random.default_rng(0).integers(1, 256, (33, 100))
    _transpose(columns, first, n_rows, by_row.view(np.uint32))
    assert np.array_equal(np.hstack(by_row[:, first:])[:, :33].T, columns[:, first:])
