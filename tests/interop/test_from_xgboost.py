"""Imported models answer as XGBoost does."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from interchange import as_pandas, assert_agree, features, predicted, target, train_xgboost, xgboost_predict

import plboost

FRAME, TABLE = features(), as_pandas(features())
NUMBERS = FRAME.select("size", "price", "count")


def assert_same_margins(booster, frame=FRAME, table=TABLE, **arguments):
    model = plboost.from_xgboost(booster, **arguments)
    assert_agree(predicted(model, frame), xgboost_predict(booster, table, output_margin=True))
    return model


@pytest.mark.parametrize(
    ("name", "kind", "parameters", "options"),
    [
        ("reg:squarederror", "real", {}, {"objective": "squared_error"}),
        ("reg:squarederror", "two", {}, {"objective": "squared_error"}),
        ("reg:absoluteerror", "real", {}, {"objective": "absolute_error"}),
        ("reg:pseudohubererror", "real", {"huber_slope": 2.5}, {"objective": "huber", "huber_slope": 2.5}),
        ("reg:quantileerror", "real", {"quantile_alpha": 0.3}, {"quantiles": 0.3}),
        ("count:poisson", "positive", {}, {"objective": "poisson", "max_delta_step": 0.7}),
        ("reg:gamma", "positive", {}, {"objective": "gamma"}),
        ("reg:tweedie", "positive", {"tweedie_variance_power": 1.2}, {"tweedie_variance_power": 1.2}),
        ("reg:squaredlogerror", "positive", {}, {"objective": "custom"}),
        ("binary:logistic", "binary", {}, {"objective": "binary"}),
        ("reg:logistic", "binary", {}, {"objective": "binary"}),
        ("multi:softprob", "classes", {"num_class": 3}, {"objective": "multiclass"}),
        ("multi:softmax", "classes", {"num_class": 3}, {"objective": "multiclass"}),
        ("rank:ndcg", "classes", {}, {"objective": "rank"}),
        ("rank:pairwise", "classes", {}, {"objective": "rank"}),
        ("survival:cox", "positive", {}, {"objective": "cox"}),
        ("survival:aft", "positive", {"aft_loss_distribution": "logistic"}, {"aft_distribution": "logistic"}),
    ],
)
def test_objectives(name, kind, parameters, options):
    booster = train_xgboost(TABLE, target(kind), objective=name, **parameters)
    model = assert_same_margins(booster)
    output = "proba" if model.classes and name != "multi:softmax" else "value"
    assert_agree(predicted(model, FRAME, output), xgboost_predict(booster, TABLE))
    assert options.items() <= model.options.items()
    assert model.features == FRAME.columns
    assert pickle.loads(pickle.dumps(model)).predict(FRAME).equals(model.predict(FRAME))


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("real", {"max_cat_to_onehot": 100}),
        ("real", {"booster": "dart", "rate_drop": 0.5}),
        ("real", {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 300}),
        ("real", {"gamma": 1e9}),
        ("real", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        ("binary", {"objective": "binary:logitraw"}),
        ("binary", {"objective": "binary:logistic", "base_score": 0.9999}),
        ("classes", {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 3, "subsample": 0.5}),
    ],
)
def test_kinds_of_forest(kind, parameters):
    assert_same_margins(train_xgboost(TABLE, target(kind), **parameters))


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("real", {"tree_method": "exact", "gamma": 20, "max_depth": 6}),  # pruning leaves deleted nodes
        ("two", {"multi_strategy": "multi_output_tree"}),
        ("classes", {"multi_strategy": "multi_output_tree", "objective": "multi:softprob", "num_class": 3}),
    ],
)
def test_forests_of_numbers(kind, parameters):
    assert_same_margins(
        train_xgboost(NUMBERS.to_pandas(), target(kind), **parameters), NUMBERS, NUMBERS.to_pandas()
    )


@pytest.mark.parametrize(
    ("name", "y"), [("binary:hinge", target("binary")), ("binary:logistic", target("two") > -1)]
)
def test_another_link_is_warned_of(name, y):
    with pytest.warns(plboost.BoostWarning, match=f"{name}.*raw scores"):
        assert_same_margins(train_xgboost(TABLE, y, objective=name))


def test_every_source_gives_the_same_model(tmp_path):
    booster = train_xgboost(TABLE, target("real"))
    for name in ("model.json", "model.ubj"):
        booster.save_model(tmp_path / name)
    text = (tmp_path / "model.json").read_text()
    pretty = json.dumps(json.loads(text), indent=2).replace("\n", "\r\n")
    sources = [tmp_path / "model.json", str(tmp_path / "model.ubj"), booster.save_raw(), text, io.StringIO(text)]
    sources += [pretty.encode("utf-8-sig"), pretty.encode("utf-16")]
    assert {plboost.from_xgboost(source).to_bytes() for source in sources} == {
        plboost.from_xgboost(booster).to_bytes()
    }


@pytest.mark.parametrize("scale", [1.0, 1e-42, 1e30, 2.0**24])
def test_values_are_compared_as_float32(scale):
    x = (np.arange(-20, 20) * scale).astype(np.float32)
    booster = train_xgboost(x[:, None], np.arange(40) % 7, max_depth=8, min_child_weight=0)
    middles = (x.astype(float) + np.nextafter(x, -np.inf)) / 2
    probes = np.concatenate([x, middles, np.nextafter(middles, np.inf), np.nextafter(middles, -np.inf)])
    assert_same_margins(booster, pl.DataFrame({"f0": probes}), probes[:, None])


def test_stored_labels_match_by_text_and_unseen_ones_are_missing():
    table = TABLE.assign(count=pd.Categorical(FRAME["count"].fill_null(9) * 10))
    table["tier"] = table["tier"].cat.reorder_categories(["top", "low", "mid"])
    frame = FRAME.with_columns(pl.col("count").fill_null(9) * 10.0, pl.col("tier").cast(pl.Categorical))
    model = assert_same_margins(train_xgboost(table, target("real")), frame, table)
    unseen, missing = (frame.with_columns(city=pl.lit(city, pl.String)) for city in ("new", None))
    assert model.predict(unseen).equals(model.predict(missing))
    with pytest.raises(plboost.DataError, match="'new'"):
        model.predict(unseen, strict=True)


def test_labels_that_xgboost_damaged_can_be_given():
    document = json.loads(train_xgboost(TABLE, target("real")).save_raw("json"))
    stored = document["learner"]["gradient_booster"]["model"]["cats"]["enc"]
    stored[4] = {"offsets": [0, 1, 2, 3], "values": [108, 109, -61]}
    with pytest.raises(plboost.ModelFileError, match=r"(?s)'tier'.*`labels=`"):
        plboost.from_xgboost(json.dumps(document))
    model = plboost.from_xgboost(json.dumps(document), labels={"tier": ["low", "mid", "é"]})
    expected = plboost.from_xgboost(train_xgboost(TABLE, target("real"))).predict(FRAME)
    assert model.predict(FRAME.with_columns(pl.col("tier").replace("top", "é"))).equals(expected)


@pytest.mark.parametrize("max_cat_to_onehot", [1, 100])
def test_an_unknown_code_is_not_a_missing_value(max_cat_to_onehot):
    codes = FRAME.select(pl.col("city").str.slice(1).cast(float), "size")
    matrix = xgboost.DMatrix(codes.to_numpy(), target("real"), feature_types=["c", "q"], enable_categorical=True)
    booster = xgboost.train({"nthread": 1, "max_cat_to_onehot": max_cat_to_onehot}, matrix, 6)
    odd = pl.DataFrame({"city": [-1.0, 500.0, None, 4.5, 2.0**25]}).join(codes[:50, ["size"]], how="cross")
    probes = pl.concat([codes, odd])
    model = plboost.from_xgboost(booster, features=codes.columns)
    assert_agree(predicted(model, probes), booster.inplace_predict(probes.to_numpy()))
    assert plboost.load(model.to_bytes()).predict(probes).equals(model.predict(probes))
    with pytest.raises(plboost.DataError, match=r"(?s)'city' holds categories.*`labels=`"):
        model.predict(FRAME)
    named = plboost.from_xgboost(booster, features=codes.columns, labels={"city": [f"c{at}" for at in range(70)]})
    assert named.predict(FRAME).equals(model.predict(codes))


def test_an_estimator_is_cut_at_its_best_iteration(tmp_path):
    y = target("classes")
    estimator = xgboost.XGBClassifier(n_jobs=1, learning_rate=1, early_stopping_rounds=3, enable_categorical=True)
    estimator.fit(TABLE[:300], y[:300], eval_set=[(TABLE[300:], y[300:])], verbose=False)
    estimator.save_model(tmp_path / "model.ubj")
    for model in map(plboost.from_xgboost, (estimator, tmp_path / "model.ubj")):
        assert model.n_rounds == estimator.best_iteration + 1 < estimator.get_booster().num_boosted_rounds()
        assert_agree(predicted(model, FRAME, "proba"), estimator.predict_proba(TABLE))


def test_an_estimators_own_missing_value_is_warned_of():
    estimator = xgboost.XGBRegressor(n_jobs=1, n_estimators=1, missing=-2).fit(NUMBERS.to_numpy(), target("real"))
    with pytest.warns(plboost.BoostWarning, match="missing=-2"):
        plboost.from_xgboost(estimator)


def test_gains_and_covers_are_kept():
    booster = train_xgboost(TABLE, target("binary"), objective="binary:logistic")
    forest = plboost.from_xgboost(booster)._ensemble.forest
    for field in ("gain", "cover"):
        totals = [forest.nodes[field][forest.nodes["feature"] == at].sum() for at in range(FRAME.width)]
        theirs = booster.get_score(importance_type=f"total_{field}")
        assert totals == pytest.approx([theirs.get(name, 0) for name in sorted(FRAME.columns)], rel=1e-5)


def test_it_evaluates_and_is_trained_on():
    booster, frame = (
        train_xgboost(TABLE, target("binary"), objective="binary:logistic"),
        FRAME.with_columns(y=target("binary")),
    )
    model, proba = plboost.from_xgboost(booster), xgboost_predict(booster, TABLE)
    loss = frame.boost.evaluate(model, target="y")["value"].item()
    assert loss == pytest.approx(-np.log(np.where(frame["y"], proba, 1 - proba)).mean(), rel=1e-5)
    longer = plboost.load(frame.boost.fit("y", init_model=model, n_estimators=5).to_bytes())
    assert longer.n_rounds == 11
    assert frame.boost.evaluate(longer)["value"].item() < loss


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["a"]}, "5 different names"),
        ({"features": "abcde"}, "list of names"),
        ({"labels": {"town": ["a"]}}, "'town'"),
        ({"labels": {"tier": ["a", "a"]}}, "different"),
        ({"labels": ["a"]}, "dict"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(plboost.OptionError, match=message):
        plboost.from_xgboost(train_xgboost(TABLE, target("real"), 1), **arguments)


def test_a_linear_model_is_refused():
    booster = train_xgboost(NUMBERS.to_numpy(), target("real"), booster="gblinear")
    with pytest.raises(plboost.ModelFileError, match="gblinear"):
        plboost.from_xgboost(booster)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_labels_at_the_ends_of_their_type(dtype):
    limits = np.iinfo(dtype)
    labels = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
    codes = np.arange(200) % 4
    table = pd.DataFrame({"id": pd.Categorical.from_codes(codes, pd.Index(labels, dtype))})
    matrix = xgboost.DMatrix(table, codes**2, enable_categorical=True, nthread=1)
    booster = xgboost.Booster({"nthread": 1}, [matrix])
    booster.update(matrix, 0)  # `train` of XGBoost 3.2 fails on wide unsigned labels
    for source in (booster, booster.save_raw("json")):
        model = plboost.from_xgboost(source)
        assert_agree(predicted(model, pl.DataFrame({"id": labels[codes]})), xgboost_predict(booster, table))


@pytest.mark.parametrize(
    ("y", "parameters"),
    [
        (target("binary"), {"base_score": 1e-9}),
        (target("binary"), {"base_score": 1 - 1e-7}),
        (target("binary") * 0, {}),
        (target("binary") * 0 + 1, {}),
    ],
)
def test_a_logistic_base_score_is_bounded(y, parameters):
    assert_same_margins(train_xgboost(TABLE, y, objective="binary:logistic", **parameters))


def test_trees_after_the_last_dropout_have_no_weight():
    document = json.loads(train_xgboost(TABLE, target("real"), booster="dart", rate_drop=0.5).save_raw("json"))
    booster = document["learner"]["gradient_booster"]
    weights = booster.get("weight_drop") or booster["model"]["weight_drop"]
    weights[-1] = 1.0
    whole = plboost.from_xgboost(json.dumps(document))
    weights.pop()
    assert plboost.from_xgboost(json.dumps(document)).to_bytes() == whole.to_bytes()
