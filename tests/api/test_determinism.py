"""Same rows, same model."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from frames import OBJECTIVES, chunked, mixed, raw, shuffled, small_frames
from hypothesis import given
from hypothesis import strategies as st

import plboost

PLANS = {
    "fixed": {"n_estimators": 6},
    "fraction": {"n_estimators": 6, "valid": 0.25},
    "automatic": {"learning_rate": 0.5, "early_stopping_rounds": 3},
    "best first": {"n_estimators": 6, "grow_policy": "lossguide", "max_leaves": 20, "min_child_samples": 4},
    "weighted": {"n_estimators": 6, "weight": pl.col("day").dt.day() / 7, "max_bin": 16, "valid": 0.25},
}
FORMS = {
    "shuffled": shuffled,
    "reversed": pl.DataFrame.reverse,
    "chunked": chunked,
    "lazy": pl.DataFrame.lazy,
    "table": lambda frame: frame.to_arrow(),
    "reader": lambda frame: frame.to_arrow().to_reader(max_chunksize=97),
    "dataset": lambda frame: pyarrow.dataset.dataset(frame.to_arrow()),
    "pandas": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("options", PLANS.values(), ids=PLANS)
def test_the_form_of_the_input_changes_nothing(objective, options):
    frame = mixed(objective=objective)
    expected = frame.boost.fit("y", **options).to_bytes()
    same = {name: plboost.fit(form(frame), "y", **options).to_bytes() == expected for name, form in FORMS.items()}
    assert same == dict.fromkeys(FORMS, True)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("options", PLANS.values(), ids=PLANS)
def test_resources_change_nothing(objective, options):
    frame = mixed(2000, objective)
    resources = [{"n_threads": n} for n in (1, 2, 7)] + [{"max_cached_hist_node": n} for n in (1, 2, 5)]
    assert len({frame.boost.fit("y", **options, **each).to_bytes() for each in resources}) == 1


@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
def test_threads_change_nothing_when_each_has_many_rows(policy):
    frame = mixed(50_000, "binary")
    options = {"n_estimators": 5, "grow_policy": policy, "max_depth": 0, "max_leaves": 200, "valid": 0.1}
    assert len({shuffled(frame, n).boost.fit("y", n_threads=n, **options).to_bytes() for n in (1, 2, 7)}) == 1


@given(small_frames(), st.integers(0, 99), st.lists(st.integers(0, 200)), st.sampled_from(list(PLANS)[:4]))
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_any_order_and_chunking_of_any_rows(frame, seed, cuts, plan):
    expected = frame.boost.fit("y", **PLANS[plan]).to_bytes()
    assert chunked(shuffled(frame, seed), cuts).boost.fit("y", **PLANS[plan]).to_bytes() == expected


@given(small_frames(), st.permutations(range(6)), st.sampled_from(list(PLANS)[:4]))
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_any_column_order_predicts_alike(frame, order, plan):
    reordered = frame[:, order]
    model = reordered.boost.fit("y", **PLANS[plan])
    assert model.features == reordered.drop("y").columns
    np.testing.assert_array_equal(raw(model, frame), raw(frame.boost.fit("y", **PLANS[plan]), frame))


@pytest.mark.parametrize("columns", ["aby", "bay"])
def test_a_tie_goes_to_the_first_name(columns):
    frame = pl.DataFrame({"a": [0, 1] * 10, "b": [0, 1] * 10, "y": [False, True] * 10}).select(list(columns))
    model = frame.boost.fit("y", n_estimators=3)
    assert model.predict(pl.DataFrame({"a": [0, 1], "b": [1, 0]})).to_list() == [False, True]


@pytest.mark.parametrize("plan", ["fraction", "automatic", "weighted"])
def test_a_lazy_join_is_reproducible(plan):
    frame = mixed(5000).with_row_index("id")
    left, right = chunked(frame.drop("y")).lazy(), shuffled(frame.select("id", "y")).lazy()
    # The sort is random, so each run has a new order even where the join happens to keep its own.
    joined = left.join(right, on="id").sort(pl.col("id").shuffle()).drop("id")
    expected = frame.drop("id").boost.fit("y", **PLANS[plan]).to_bytes()
    assert [joined.boost.fit("y", **PLANS[plan]).to_bytes() for _ in range(2)] == [expected] * 2


def test_slices_and_chunks_with_and_without_masks():
    numbers, flags = [None, 5, 7, None, 2, 9, 4, 4, 1, 8, 3], [True, None, False, True, None, True, False] * 2
    table = pa.table(
        {
            "n": pa.chunked_array([numbers, range(9), [None] * 3], pa.int32()),
            "flag": pa.chunked_array([[True, False] * 2, flags, [False] * 5], pa.bool_()),
            "y": np.arange(23.0) ** 2,
        }
    )
    sliced = pl.from_arrow(table, rechunk=False)[3:]
    fresh = pl.DataFrame(sliced.to_dict(as_series=False), sliced.schema)
    model = fresh.boost.fit("y", n_estimators=5)
    assert sliced["n"].n_chunks() > 1
    assert sliced.boost.fit("y", n_estimators=5).to_bytes() == model.to_bytes()
    assert model.predict(sliced).equals(model.predict(fresh))


def test_unrelated_categorical_strings_change_nothing():
    def fit(name, n_unrelated):
        dtype = pl.Categorical(name)
        unrelated = pl.int_range(n_unrelated, eager=True).cast(pl.String).cast(dtype)
        frame = pl.DataFrame({"x": pl.Series(list("dacb") * 10, dtype=dtype), "y": [1.0, 5, 2, 7] * 10})
        assert frame["x"].to_physical().min() == len(unrelated)
        return frame.boost.fit("y", n_estimators=5, valid=0.2).to_bytes()

    assert fit("crowded", 200_000) == fit("clean", 0)


def test_a_pandas_index_is_not_a_feature():
    frame = mixed().select("x", "city", "y")
    table = frame.to_pandas().sample(frac=1, random_state=0)
    assert plboost.fit(table, "y", n_estimators=3).to_bytes() == frame.boost.fit("y", n_estimators=3).to_bytes()
