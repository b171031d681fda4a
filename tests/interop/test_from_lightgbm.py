"""Imported models answer as LightGBM does."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from interchange import N, as_pandas, assert_agree, features, predicted, target, train_lightgbm

import plboost

FRAME, TABLE = features(), as_pandas(features())


def assert_same_scores(booster, frame=FRAME, table=TABLE, **arguments):
    model = plboost.load(plboost.from_lightgbm(booster, **arguments).to_bytes())
    assert_agree(predicted(model, frame), booster.predict(table, raw_score=True, num_threads=1), 1e-12)
    return model


@pytest.mark.parametrize(
    ("name", "kind", "parameters", "options"),
    [
        ("regression", "real", {}, {"objective": "squared_error"}),
        ("regression", "real", {"min_gain_to_split": 1e9}, {"n_estimators": 1}),
        ("regression", "real", {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}, {"n_estimators": 6}),
        ("regression_l1", "real", {}, {"objective": "absolute_error"}),
        ("huber", "real", {"alpha": 2}, {"huber_slope": 2}),
        ("quantile", "real", {"alpha": 0.2}, {"quantiles": 0.2}),
        ("poisson", "positive", {}, {"objective": "poisson"}),
        ("gamma", "positive", {}, {"objective": "gamma"}),
        ("tweedie", "positive", {"tweedie_variance_power": 1.2}, {"tweedie_variance_power": 1.2}),
        ("fair", "real", {}, {"objective": "custom"}),
        ("mape", "positive", {}, {"objective": "custom"}),
        (lambda raw, data: (raw - data.get_label(), np.ones(N)), "real", {}, {"objective": "custom"}),
        ("binary", "binary", {}, {"objective": "binary"}),
        ("cross_entropy", "binary", {}, {"objective": "binary"}),
        ("multiclass", "classes", {"num_class": 3}, {"objective": "multiclass"}),
        ("lambdarank", "classes", {"dataset": {"group": [N // 50] * 50}}, {"objective": "rank"}),
    ],
)
def test_objectives(name, kind, parameters, options):
    booster = train_lightgbm(TABLE, target(kind), objective=name, **parameters)
    model = assert_same_scores(booster)
    assert_agree(predicted(model, FRAME, "proba" if model.classes else "value"), booster.predict(TABLE), 1e-12)
    assert options.items() <= model.options.items()


@pytest.mark.parametrize(
    ("kind", "parameters", "named"),
    [
        ("real", {"reg_sqrt": True}, "reg_sqrt"),
        ("classes", {"objective": "multiclassova", "num_class": 3}, "multiclassova"),
        ("binary", {"objective": "cross_entropy_lambda"}, "cross_entropy_lambda"),
    ],
)
def test_another_link_is_warned_of(kind, parameters, named):
    with pytest.warns(plboost.BoostWarning, match=named):
        assert_same_scores(train_lightgbm(TABLE, target(kind), **parameters))


def test_the_sigmoid_scale_keeps_probabilities():
    booster = train_lightgbm(TABLE, target("binary"), objective="binary", sigmoid=0.4)
    with pytest.warns(plboost.BoostWarning, match="`sigmoid` is 0.4"):
        assert_agree(predicted(plboost.from_lightgbm(booster), FRAME, "proba"), booster.predict(TABLE), 1e-12)


def test_a_random_forest_is_averaged():
    parameters = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5, "num_class": 3}
    booster = train_lightgbm(TABLE, target("classes"), objective="multiclass", **parameters)
    assert_agree(predicted(plboost.from_lightgbm(booster), FRAME, "proba"), booster.predict(TABLE), 1e-12)


@pytest.mark.parametrize("parameters", [{}, {"zero_as_missing": True}, {"use_missing": False}])
def test_zeros_and_missing_values(parameters):
    tiny = float(np.float32(1e-35))
    odd = [None, np.nan, 0.0, -0.0, tiny, -tiny, 2 * tiny, -2 * tiny, 1e-40, np.inf, -np.inf]
    probes = [
        FRAME[:100].with_columns(pl.lit(x, pl.Float64).alias(name)) for x in odd for name in FRAME.columns[:3]
    ]
    frame = pl.concat([FRAME, *probes], how="vertical_relaxed")
    booster = train_lightgbm(TABLE, target("real"), **parameters)
    assert_same_scores(booster, frame, as_pandas(frame))
    assert_same_scores(booster)


def test_unseen_labels_and_codes():
    unseen = FRAME.with_columns(pl.col("city").replace("c1", "new"))
    assert_same_scores(train_lightgbm(TABLE, target("real")), unseen, as_pandas(unseen))
    codes = FRAME.select(pl.col("city").str.slice(1).cast(float), "size")
    booster = train_lightgbm(codes.to_numpy(), target("real"), dataset={"categorical_feature": [0]})
    odd = pl.DataFrame({"city": [-1.0, 500.0, None, 4.5]}).join(codes[:50, ["size"]], how="cross")
    probes = pl.concat([codes, odd])
    assert_same_scores(booster, probes, probes.to_numpy(), features=codes.columns)
    assert plboost.from_lightgbm(booster).features == ["Column_0", "Column_1"]


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_ordered_constant_and_numeric_categories(zero_as_missing):
    frame = FRAME.with_columns(pl.col("count").fill_null(7), same=pl.lit("a"))
    table = as_pandas(frame).astype({"count": "category"})
    table["tier"] = pd.Categorical(table["tier"], ["top", "mid", "low"], ordered=True)
    assert_same_scores(train_lightgbm(table, target("real"), zero_as_missing=zero_as_missing), frame, table)


def test_labels_are_not_guessed():
    frame = FRAME.select("tier", "size", flag=pl.col("price").gt(0).cast(int))
    table = frame.to_pandas().astype({"tier": pd.CategoricalDtype(["top", "mid", "low"], ordered=True)})
    for dataset in ({}, {"categorical_feature": ["flag"]}):
        booster = train_lightgbm(table, target("real"), dataset=dataset)
        with pytest.raises(plboost.ModelFileError, match=r"(?s)'top'.*`labels=`"):
            plboost.from_lightgbm(booster)
        assert_same_scores(booster, frame, table, labels={"tier": table["tier"].cat.categories})


def test_spaces_in_names_are_restored_with_features():
    frame = FRAME.rename({"size": "größe in m"})
    booster = train_lightgbm(as_pandas(frame), target("real"))
    with pytest.raises(plboost.DataError, match="Did you mean 'größe in m'"):
        plboost.from_lightgbm(booster).predict(frame)
    assert_same_scores(booster, frame, as_pandas(frame), features=frame.columns)


def test_an_estimator_keeps_its_classes_and_best_iteration():
    y = np.array(["no", "yes"])[target("binary")]
    estimator = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, learning_rate=1).fit(TABLE[:300], y[:300])
    estimator.booster_.best_iteration = 4
    model = plboost.from_lightgbm(estimator)
    assert (model.classes, model.n_rounds) == (["no", "yes"], 4)
    assert model.predict(FRAME).to_list() == estimator.predict(TABLE).tolist()


def test_every_source_gives_the_same_model(tmp_path):
    booster = train_lightgbm(TABLE, target("real"))
    booster.save_model(tmp_path / "model.txt")
    text = booster.model_to_string()
    windows = text.replace("\n", "\r\n")
    sources = [tmp_path / "model.txt", text, windows.encode("utf-8-sig"), windows.encode("utf-16"), text.rstrip()]
    assert {plboost.from_lightgbm(each).to_bytes() for each in sources} == {
        plboost.from_lightgbm(booster).to_bytes()
    }


def test_gains_are_kept_and_covers_count_rows():
    booster = train_lightgbm(TABLE, target("binary"), objective="binary")
    forest = plboost.from_lightgbm(booster)._ensemble.forest
    gains = [forest.nodes["gain"][forest.nodes["feature"] == at].sum() for at in range(FRAME.width)]
    assert gains == pytest.approx(booster.feature_importance("gain")[np.argsort(FRAME.columns)], rel=1e-5)
    assert set(forest.nodes["cover"][forest.tree_starts[:-1]]) == {N}


def test_its_rules_hold_when_it_is_trained_on():
    frame = FRAME.select("count", "price", pl.col("city").str.slice(1).cast(int), y=target("real"))
    seen = frame.filter(pl.col("city") < 60)
    dataset = {"categorical_feature": ["city"]}
    booster = train_lightgbm(
        seen.drop("y").to_pandas(), seen["y"].to_numpy(), dataset=dataset, zero_as_missing=True
    )
    model = frame.boost.fit("y", init_model=plboost.from_lightgbm(booster), n_estimators=10, valid=frame)
    model = plboost.load(model.to_bytes())
    recorded = model.history.filter(set="valid")["value"]
    assert frame.boost.evaluate(model)["value"].item() == pytest.approx(recorded[-1], rel=1e-9)
    assert recorded[-1] < recorded[0]
    assert model.predict(frame.with_columns(count=0)).equals(model.predict(frame.with_columns(count=None)))


def test_what_cannot_be_expressed_is_refused():
    with pytest.raises(plboost.ModelFileError, match="linear leaves"):
        plboost.from_lightgbm(train_lightgbm(TABLE, target("real"), linear_tree=True))
    first = train_lightgbm(TABLE, target("real"), zero_as_missing=True)
    mixed = lightgbm.train(
        {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(TABLE, target("real")), 3, init_model=first
    )
    with pytest.raises(plboost.ModelFileError, match="zero_as_missing"):
        plboost.from_lightgbm(mixed)
