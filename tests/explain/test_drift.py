"""Drift, against shares that are counted here from the training rows."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from machines import deal, fit_as_worker, on_machines
from polars.testing import assert_frame_equal

import plboost
from plboost.api.fit import checked_options

RARE = [f"rare{number}" for number in range(16)]


def by_feature(model, data):
    return model.drift(data).rows_by_key("feature", named=True, unique=True)


def make_rows(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=n), rng.integers(20, size=n)
    columns = {
        "x": np.where(rng.random(n) < 0.1, np.nan, x),
        "even": rng.permutation(n),
        "shop": pl.Series(level.astype(str)).scatter(range(0, n, 20), None),
        "user": pl.Series((rng.zipf(1.2, n) % 700).astype(str)).scatter(range(0, n, 8), None),
        "when": pl.Series(rng.integers(15 * 10**11, 16 * 10**11, n)).cast(pl.Datetime("ms")),
        "nothing": pl.Series([None] * n, dtype=pl.Float64),
        **{name: (rng.random(n) < 0.05) * 2.5 for name in RARE},
    }
    return pl.DataFrame(columns | {"y": x + level % 2 + rng.normal(size=n) > 1.5})


ROWS = make_rows()


@pytest.fixture(scope="module")
def model():
    return plboost.load(plboost.fit(ROWS, "y", n_estimators=3).to_bytes())


@pytest.mark.parametrize(
    "options", [{}, {"max_bin": 8}, {"class_weight": "balanced"}, {"class_weight": {True: 7}}], ids=str
)
def test_the_training_rows_have_not_drifted(options):
    table = plboost.fit(ROWS, "y", n_estimators=1, **options).drift(ROWS)
    assert table.columns == ["feature", "psi", "missing", "missing_at_fit", "unseen"]
    assert sorted(table["feature"]) == sorted(ROWS.columns[:-1])
    assert table["psi"].max() < 1e-12 and table["unseen"].max() == 0
    expected = ROWS.fill_nan(None).select(pl.col(table["feature"]).is_null().mean()).row(0)
    assert table["missing"].to_list() == pytest.approx(expected)
    assert table["missing_at_fit"].to_list() == pytest.approx(expected)


def test_psi_is_over_the_deciles_of_the_training_rows():
    rows = pl.DataFrame({"x": np.arange(100).repeat(10), "y": np.arange(1000) % 7 + np.arange(1000) / 100})
    new = pl.DataFrame({"x": 100 * np.random.default_rng(0).beta(1, 1.5, 3000) - 0.5})
    shares = np.histogram(new["x"], np.arange(-0.5, 100, 10))[0] / len(new)
    found = plboost.fit(rows, "y", n_estimators=1, max_depth=1).drift(new)["psi"].item()
    assert found == pytest.approx(np.sum((shares - 0.1) * np.log(shares / 0.1)), rel=1e-5)


def test_the_features_that_moved_come_first(model):
    new = make_rows(seed=1)
    assert model.drift(new)["psi"].max() < 0.05
    shop = pl.when(pl.int_range(pl.len()) % 4 == 1).then(pl.lit("new")).otherwise("shop")
    new = new.with_columns(pl.col("x") + 1, shop=shop, nothing=pl.lit("text"), rare3=None)
    table, found = model.drift(new), by_feature(model, new)
    assert set(table["feature"][:4]) == {"x", "shop", "nothing", "rare3"} and table["psi"][3] > 0.25
    assert table["psi"].is_sorted(descending=True)
    assert found["shop"]["unseen"] == 0.25
    assert found["user"]["unseen"] == (~new["user"].is_in(ROWS["user"].implode())).sum() / len(new) > 0
    assert (found["rare3"]["missing"], found["nothing"]["missing"]) == (1, 0)


def test_any_source_and_any_dtype_of_the_same_values_gives_the_same(model, tmp_path, monkeypatch):
    new = make_rows(seed=1)
    expected = model.drift(new)
    monkeypatch.setattr("plboost.ingest.sources._batch_rows", lambda names: 300)
    new.write_parquet(tmp_path / "new.parquet", row_group_size=450)
    cast = new.cast({"shop": pl.Categorical, "when": pl.Datetime("ns"), "even": pl.Float32})
    for data in (new, cast, pl.scan_parquet(tmp_path / "new.parquet"), new.to_arrow().to_reader(700)):
        assert_frame_equal(model.drift(data), expected, check_exact=True)


def test_a_weight_is_a_count():
    rows = ROWS.with_columns(n=pl.int_range(pl.len()) % 3 + 3 * (pl.col("rare0") + pl.col("even") // 1000 > 0))
    copies = rows[np.arange(len(rows)).repeat(rows["n"])]
    assert plboost.fit(rows, "y", weight="n", n_estimators=1).drift(copies)["psi"].max() == 0


@pytest.mark.parametrize("options", [{}, {"weight": "even", "class_weight": "balanced", "max_bin": 8}], ids=str)
def test_the_counts_are_the_same_however_the_rows_come(options, tmp_path):
    options = options | {"n_estimators": 1}
    expected, shares = plboost.fit(ROWS, "y", **options).to_bytes(), deal(len(ROWS), 3)
    assert plboost.fit(ROWS.reverse().lazy(), "y", sparse_threshold=0, **options).to_bytes() == expected
    plboost.Dataset(ROWS, "y", **options).save(tmp_path / "rows")
    assert plboost.load_dataset(tmp_path / "rows").fit().to_bytes() == expected

    def fit(comm):
        own = {"partitions": {comm.rank: ROWS[shares[comm.rank]].lazy()}}
        return fit_as_worker(comm, own, "y", checked_options(options | {"n_threads": 1}))

    assert set(on_machines(3, fit)) == {expected}


def test_a_model_that_was_trained_on_has_the_counts_of_its_last_rows(model):
    new = make_rows(seed=1).with_columns(pl.col("x") + 1, pl.col("shop") + "0", even=None)
    new = new.cast({"when": pl.Datetime("us")})
    continued = plboost.load(plboost.fit(new, "y", init_model=model, n_estimators=1).to_bytes())
    assert continued.drift(new)["psi"].max() == 0
    assert set(continued.drift(ROWS)["feature"][:3]) == {"x", "shop", "even"}


def test_ids_that_the_model_does_not_read_have_a_row_of_nulls():
    rows = ROWS.select("x", "y", id=pl.format("id {}", "even"))
    assert plboost.fit(rows, "y", n_estimators=1).drift(rows.drop("id")).row(-1) == ("id", None, None, None, None)


def test_what_cannot_be_compared_is_an_error(model):
    with pytest.raises(plboost.OptionError, match="format version 1"):
        plboost.load(Path(__file__).parents[1] / "samples" / "encoded_v1.plboost").drift(ROWS)
    for data, message in ((ROWS.clear(), "no rows"), (ROWS.drop("x"), "'x'"), (ROWS.cast({"x": pl.String}), "'x'")):
        with pytest.raises(plboost.DataError, match=message):
            model.drift(data)


def test_words_and_tags_drift_by_their_presence():
    tags = [[f"tag{each}" for each in row] for row in np.random.default_rng(0).integers(40, size=(2000, 4))]
    rows = pl.DataFrame({"tags": tags}).with_columns(note=pl.col("tags").list.join(" "))
    rows = rows.with_columns(y=pl.col("tags").list.contains("tag1").cast(pl.Int8))
    for name in ("tags", "note"):
        model = plboost.load(plboost.fit(rows, "y", features=name, n_estimators=3).to_bytes())
        assert model.drift(rows)["psi"].item() == 0
        assert model.drift(rows.filter(y=1))["psi"].item() > 1


def test_text_and_tags_have_their_shares_of_missing_values(tmp_path):
    mood, known = pl.when("y").then(pl.lit("good")).otherwise(pl.lit("bad")), pl.col("even") % 5 > 0
    note, tags = pl.format("a {} day number {}", mood, "even"), pl.concat_list(mood, "shop").list.drop_nulls()
    rows = ROWS.select("y", note=pl.when(known).then(note), tags=pl.when(known).then(tags))
    dataset = plboost.Dataset(rows, "y", text="note", n_estimators=3)
    dataset.save(tmp_path / "rows")
    model = plboost.load(plboost.load_dataset(tmp_path / "rows").fit().to_bytes())
    assert model.to_bytes() == dataset.fit().to_bytes()
    assert "tags" not in model.trees()["feature"]  # so the model knows none of them to compare
    assert model.drift(rows).rows() == [("note", 0, 0.2, 0.2, None), ("tags", None, 0.2, 0.2, None)]
    assert model.drift(rows.drop_nulls())["psi"].min() > 1
