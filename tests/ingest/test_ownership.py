"""The caller's data is read in place, and never changed, rechunked or kept."""

import gc
import tracemalloc
import weakref

import numpy as np
import polars as pl
import pytest
from frames import addresses, chunked, mixed, small_frames
from hypothesis import given

import plboost

USES = {
    "fit": lambda frame, _: frame.boost.fit("y", n_estimators=2),
    "automatic fit": lambda frame, _: plboost.fit(frame, "y", early_stopping_rounds=1, learning_rate=1),
    "lazy fit": lambda frame, _: frame.lazy().boost.fit("y", n_estimators=2, valid=0.3),
    "valid": lambda frame, _: frame.boost.fit("y", n_estimators=2, valid=frame, weight=pl.col("y").abs() + 1),
    "dataset": lambda frame, _: frame.boost.dataset("y").fit(n_estimators=2),
    "predict": lambda frame, model: model.predict(frame, "leaf"),
    "boost.predict": lambda frame, model: frame.boost.predict(model)["prediction"],
    "expr": lambda frame, model: frame.select(model.expr()),
    "evaluate": lambda frame, model: frame.boost.evaluate(model),
}


def layout(frame):
    return [addresses(series) for series in frame]


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_frame_is_neither_changed_nor_rechunked(use):
    frame = chunked(mixed())
    before = layout(frame)
    use(frame, mixed().boost.fit("y", n_estimators=2))
    assert min(frame.n_chunks("all")) > 1
    assert layout(frame) == before
    assert frame.equals(mixed())


@given(small_frames())
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_no_value_of_any_frame_is_changed(frame):
    before = repr(frame.rows())  # it tells -0.0 from 0.0, and NaN from null
    frame.boost.evaluate(frame.boost.fit("y", n_estimators=2, valid=0.3))
    assert repr(frame.rows()) == before


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_deleting_the_frame_frees_its_memory_at_once(use, no_collector):
    model = pl.DataFrame({"x": [0.0, 1.0], "y": [0.0, 1.0]}).boost.fit("y", n_estimators=2)
    x, y = np.random.default_rng(0).normal(size=200), np.random.default_rng(1).normal(size=200)
    frame = pl.DataFrame([pl.Series("x", x), pl.Series("y", y)])
    assert layout(frame) == [[(200, x.ctypes.data)], [(200, y.ctypes.data)]]
    watched = [weakref.ref(each) for each in (frame, x, y)]
    _kept = use(frame, model)
    del frame, x, y
    assert [reference() is None for reference in watched] == [True] * 3


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Float64])
def test_a_query_is_let_go_of_when_an_objective_is_refused_for_it(no_collector, dtype):
    """Bits may be classes, which `auc` suits, and floats may not."""
    query = pl.LazyFrame({"x": range(100), "y": pl.Series([0, 1] * 50, dtype=dtype)})
    watched = weakref.ref(query)
    try:
        assert query.boost.fit("y", metric="auc", n_estimators=2).classes == [0, 1]
    except plboost.OptionError:
        assert dtype == pl.Float64
    del query
    assert watched() is None


def test_a_closed_dataset_lets_go_of_its_frames(no_collector):
    train, valid = mixed(), mixed(seed=1)
    watched = [weakref.ref(train), weakref.ref(valid)]
    dataset = train.boost.dataset("y", valid=valid)
    del train, valid
    dataset.close()
    assert [reference() is None for reference in watched] == [True] * 2


def test_a_fit_needs_about_two_bytes_per_cell():
    n_rows, n_columns, rng = 1_000_000, 50, np.random.default_rng(0)
    frame = pl.DataFrame({f"x{i}": rng.integers(-100, 100, n_rows, np.int8) for i in range(n_columns)})
    frame = frame.with_columns(y=pl.col("x0") * 1.0 + pl.col("x1"))
    frame.head(5000).boost.fit("y", n_estimators=1, n_threads=2)  # loading kernels is not the fit's memory
    tracemalloc.start()
    try:
        frame.boost.fit("y", n_estimators=2, n_threads=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert n_rows * n_columns < peak < n_rows * (2.2 * n_columns + 64)
