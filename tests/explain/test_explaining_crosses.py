"""Explanations of a model with crosses speak of the user's columns."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
from crossed import FEATURES, FITS, fit, rows, strange_rows, trained
from frames import raw, shuffled
from numpy.testing import assert_allclose

from plboost.explain.shap import Shap

CROSSES = [{"a": 1, "b": -0.5}, {"a": 1, "b": -0.4, "c": 0.1}, ("a", "/", "b"), ("a", "*", "c"), ("a", "-", "b")]


def numbers(series, *shape):
    frame = series.to_frame()
    while structs := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(structs, separator="/")
    return frame.to_numpy().reshape(len(series), *shape)


def of_function(function, transform=np.positive):
    values = transform(np.random.default_rng(0).normal(size=(3, 3000)) / 2)
    frame = pl.DataFrame(dict(zip("abc", values, strict=True)) | {"y": function(*values)})
    return frame.boost.fit("y", crosses=CROSSES, n_estimators=30, max_depth=4, learning_rate=0.2), frame.drop("y")


def shapley_values(model, frame, background):
    """By the definition, with the model as a black box."""

    def value(known):
        mixed = np.where(known, frame.to_numpy()[:, None], background.to_numpy()).reshape(-1, 3)
        return raw(model, pl.DataFrame(mixed, frame.columns, orient="row")).reshape(len(frame), -1).mean(axis=1)

    values, found = {known: value(known) for known in itertools.product([0, 1], repeat=3)}, np.zeros(frame.shape)
    for known, at in itertools.product(values, range(3)):
        gain = values[(*known[:at], 1, *known[at + 1 :])] - values[known]
        found[:, at] += gain / (3 * math.comb(2, min(2, sum(known))))
    return found


@pytest.mark.parametrize(
    ("function", "transform"),
    [
        (lambda a, b, c: 2 * a - b, np.exp),
        (lambda a, b, c: np.tanh(2 * a - b), np.positive),
        (lambda a, b, c: (a - b) ** 2, np.positive),
        (lambda a, b, c: a / b, np.exp),
        (lambda a, b, c: a * c, np.positive),
    ],
    ids=["linear", "saturating", "square", "ratio", "product"],
)
def test_shap_values_are_near_the_shapley_values_of_the_columns(function, transform):
    model, frame = of_function(function, transform)
    assert model.trees().filter(pl.col("depth") == 0)["encoding"].count() > 20
    errors = numbers(model.predict(frame.head(80), "shap"), 4)[:, :3] - (
        exact := shapley_values(model, frame.head(80), frame.tail(300))
    )
    assert errors.var(axis=0).sum() < 0.12**2 * exact.var(axis=0).sum()


def test_a_linear_model_has_its_terms_and_no_interaction():
    model, frame = of_function(lambda a, b, c: 2 * a - b)
    terms = (frame.to_numpy() - frame.to_numpy().mean(axis=0)) * [2, -1, 0]
    assert (abs(numbers(model.predict(frame, "shap"), 4)[:, :3] - terms).mean(axis=0) < 0.03).all()
    assert abs(numbers(model.predict(frame, "shap_interactions"), 10)[:, [1, 2, 5]]).mean() < 0.01
    gains = model.importance()
    assert gains["feature"].to_list() == ["a", "b", "c"]
    assert_allclose(gains["gain"] / gains["gain"].sum(), [0.8, 0.2, 0], atol=0.02)


def test_a_pair_credits_the_column_that_matters():
    frame = rows(4000).drop_nulls().with_columns(y=pl.col("shop").cast(int) % 5 + pl.col("noise") / 10)
    model = fit(
        frame, features=["shop", "code"], crosses=[("code", "&", "shop")], colsample_bynode=0.3, n_estimators=20
    )
    assert model.trees()["encoding"].str.contains("&").sum() > 20
    sizes = abs(numbers(model.predict(frame, "shap"), 3)).mean(axis=0)
    assert sizes[model.features.index("code")] < 0.05 * sizes[model.features.index("shop")]
    assert model.importance()["gain"][1] < 0.05 * model.importance()["gain"][0]


def test_a_missing_ratio_is_due_to_the_column_that_is_missing():
    frame = rows().with_columns(y=(pl.col("c") / pl.col("b") > 0.3).fill_null(True) * 1.0)
    model = frame.boost.fit("y", features=["b", "c"], crosses=[("c", "/", "b")], n_estimators=1, max_depth=1)
    assert model.trees()["encoding"][0] == "c / b"
    values = model.predict(frame.filter(pl.col("b").is_null()), "shap").struct.unnest()
    assert (values["c"] == 0).all() and (values["b"] > 0).all()


@pytest.mark.parametrize("name", FITS)
def test_everything_adds_up(name):
    model, frame, n = trained(name), pl.concat([strange_rows(), rows().head(300)]), len(FEATURES)
    values = numbers(model.predict(frame, "shap"), -1, n + 1)
    assert_allclose(values.sum(axis=2), raw(model, frame).reshape(len(frame), -1), atol=1e-12)
    pairs = numbers(model.predict(frame, "shap_interactions"), -1, n * n + 1)[..., :-1].reshape(
        len(frame), -1, n, n
    )
    assert_allclose(pairs.sum(axis=3), values[..., :-1], atol=1e-12)
    totals, splits = model.importance().sum(), model.trees().filter(pl.col("feature").is_not_null())
    assert totals["splits"][0] == len(splits)
    assert_allclose(totals.select("gain", "cover").row(0), splits.select("gain", "cover").sum().row(0))


@pytest.mark.parametrize("has_pairs", [False, True])
def test_folding_against_numpy(has_pairs):
    model = trained("members")
    shap, columns = Shap(model._ensemble.scorer), model._predictor("shap", False).match(strange_rows().to_dict())[0]
    folding, bins = shap.folding, shap.folding.bins(columns)
    terms, starts, effects = folding._plan
    n_players, n_columns, rng = terms["player"].max() + 1, len(folding.credited), np.random.default_rng(0)
    given = rng.normal(size=(3, n_players, n_players, 60))
    given += given.swapaxes(1, 2)

    shares, main = np.zeros((2, 3, n_players, n_columns, 60))
    shares[:, terms["player"], terms["credited"]] = terms["share"][:, None]
    for term in terms[starts[0] :]:
        main[:, term["player"], term["credited"]] = effects[term["table"] + bins[term["read"]]].T
    n_missing = np.isnan(main).sum(axis=2, keepdims=True)
    shares, main = (
        np.where(n_missing, np.isnan(main) / np.maximum(n_missing, 1), shares),
        np.where(n_missing, 0, main),
    )
    rest = given - np.eye(n_players)[..., None] * main.sum(axis=2, keepdims=True)
    expected = np.einsum("opar,opqr,oqbr->oabr", shares, rest, shares, optimize=True)
    expected += np.eye(n_columns)[..., None] * main.sum(axis=1, keepdims=True)

    def flat(each):
        return np.ascontiguousarray(each[:, *np.tril_indices(each.shape[1])] if has_pairs else each.sum(axis=2))

    found = np.zeros((3, n_columns**2 + len(FEATURES), 60))
    folding.add(flat(given), bins, has_pairs, found, 0)
    assert n_missing.any()
    assert_allclose(
        found[:, : flat(expected).shape[1]] if has_pairs else found[:, folding.credited], flat(expected), atol=1e-10
    )


@pytest.mark.parametrize(
    ("name", "grid"), [("b", [0.6, 2.5, None]), ("c", [-1, 1]), ("colour", ["red", "new"]), ("code", [0, 2])]
)
def test_partial_dependence_computes_the_crosses_again(name, grid):
    model, frame = trained("crosses"), rows().head(200)
    expected = [raw(model, frame.with_columns(pl.lit(value).alias(name))).mean() for value in grid]
    assert_allclose(model.partial_dependence(frame, name, grid=grid)["prediction"], expected)
    both = model.partial_dependence(frame, [name, "a"], grid=[grid, [0.5]])["prediction"]
    assert_allclose(both, model.partial_dependence(frame.with_columns(a=0.5), name, grid=grid)["prediction"])


def test_permutation_importance_ignores_the_order_of_rows():
    frame = rows().select("count", other=pl.col("code"), y=pl.col("count") > pl.col("code"))
    model = frame.boost.fit("y", crosses=[("count", "-", "other")], n_estimators=2, max_depth=1)
    assert model.permutation_importance(frame).equals(model.permutation_importance(shuffled(frame)))


def test_plots_and_summaries():
    model = trained("members")
    assert " / " in str(model.plot.tree(0).to_dict()) and "shop" in model._repr_html_()
    assert model.plot.waterfall(rows()).to_dict() and model.plot.importance().to_dict()
