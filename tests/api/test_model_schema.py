"""`model.schema` and `model.target`."""

import lightgbm
import numpy as np
import polars as pl
from decisions import model_of

import plboost


def test_the_schema_holds_each_column_without_changing_a_prediction():
    k = pl.int_range(200, dtype=pl.Int64) % 7
    kept = {
        "wide": k + 2**62,
        "day": k.cast(pl.Date),
        "instant": k.cast(pl.Datetime("ms", "Asia/Tokyo")),
        "clock": k.cast(pl.Time),
        "length": k.cast(pl.Duration("ns")),
        "code": k,
        "share": k / 4,
        "nothing": pl.lit(None),
        "pair": pl.struct(b=k / 2, a=pl.struct(c=k.cast(pl.String))),
        "three": pl.concat_arr(k / 2, k / 3, k / 5),
    }
    widened = {"small": k.cast(pl.Int8), "flag": k > 2, "colour": k.cast(pl.String).cast(pl.Categorical)}
    rows = pl.select(years=k + 1, **kept, **widened, y=k * k, w=1)
    options = {"objective": "poisson", "exposure": "years", "weight": "w", "categorical": ["code", "share"]}
    model = rows.boost.fit("y", n_estimators=60, colsample_bytree=0.1, **options)
    others = {"small": pl.Float64, "flag": pl.Float64, "colour": pl.String, "years": pl.Float64}
    assert model.schema == pl.Schema(dict(rows.select(list(kept)).schema) | others)
    assert model.predict(rows.select(list(model.schema)).cast(model.schema)).equals(model.predict(rows))
    assert plboost.load(model.to_bytes()).schema == model.schema


def test_ids_that_no_tree_uses_are_not_in_the_schema():
    rows = pl.DataFrame({"id": [f"id{at}" for at in range(2000)], "x": [0, 1] * 1000, "y": [0, 5] * 1000})
    assert rows.boost.fit("y", n_estimators=2).schema.names() == ["x"]


def test_the_target_is_a_name_or_names_or_none():
    several = model_of(("amount", "other"))
    several.target.clear()
    assert (model_of("flag").target, several.target) == ("flag", ["amount", "other"])
    assert pl.DataFrame({"x": range(9), "y": range(9)}).boost.fit(pl.col("y") * 2, n_estimators=1).target is None


def test_an_imported_model():
    values = np.array([[1.0, 0], [2.0, 1], [1.0, 2]] * 40)
    data = lightgbm.Dataset(values, values[:, 1] % 2, feature_name=["a", "b"], categorical_feature=[1])
    model = plboost.from_lightgbm(lightgbm.train({"verbose": -1, "num_threads": 1}, data, 2))
    assert (model.target, model.schema.names()) == (None, ["a", "b"])
    assert len(model.predict(pl.DataFrame([(1, 2)], model.schema, orient="row"))) == 1
