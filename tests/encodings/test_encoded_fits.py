"""The promises and the other features of a fit, where columns are encoded."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
import xgboost
from numpy.testing import assert_allclose
from visits import QUICK, encodings, fit, model, rmse, shuffled, visits

import plboost
from plboost.index.gradient_index import GradientIndex
from plboost.sklearn import BoostRegressor

TEST = visits(n_users=420, seed=1)
AUTOMATIC = dict.fromkeys(QUICK) | {"learning_rate": 0.5}
WEIGHTED = visits().with_columns(w=np.random.default_rng(7).choice([0, 0.3, 2.5], len(visits())))


@pytest.mark.parametrize(
    "options",
    [{}, {"subsample": 0.7, "colsample_bynode": 0.6, "valid": 0.2}, {"tree_method": "approx"}, AUTOMATIC],
    ids=["plain", "sampled", "approx", "automatic"],
)
def test_same_rows_same_model(options):
    frame = pl.concat([WEIGHTED, WEIGHTED.head(300)])
    options = options | {"weight": "w"}
    expected, mixed = fit(frame, n_threads=1, **options), shuffled(frame)
    assert ("user", "effect") in encodings(expected)
    chunked = pl.concat(mixed.iter_slices(701), rechunk=False)
    assert fit(chunked.lazy(), n_threads=3, **options).to_bytes() == expected.to_bytes()
    assert fit(mixed.filter(pl.col("w") > 0), **options).to_bytes() == expected.to_bytes()
    assert fit(frame.select(reversed(frame.columns)), **options).predict(TEST).equals(expected.predict(TEST))


def test_a_memory_limit_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("plboost.storage.arrays.Storage.has_room", lambda *_: False)
    assert fit(visits().lazy(), memory_limit="1GB", temp_dir=tmp_path).to_bytes() == model().to_bytes()


def value_of(node, row):
    """What a split of `model.trees()` compares."""
    value = row[node["feature"]]
    if value is None or node["encoding"] is None:
        return value
    if node["feature"] == "when":
        return getattr(pl.Series([value]).dt, node["encoding"])().item()
    (statistic,) = (
        cuts.feature.encoding
        for cuts in model()._ensemble.forest.cuts
        if cuts.feature.key == (node["feature"], node["encoding"])
    )
    return statistic.values.get(value)


def goes_left(node, row):
    if (value := value_of(node, row)) is None or node["threshold_text"] is None:
        return value in node["labels"] if node["labels"] else value is None and node["missing_left"]
    if node["threshold"] is None:
        return value <= type(value).fromisoformat(node["threshold_text"])
    return value <= node["threshold"]


def expected_score(nodes, row, known, at=0):
    if (node := nodes[at])["feature"] is None:
        return node["value"]
    left, right = node["left"], node["right"]
    share = goes_left(node, row) if node["feature"] in known else nodes[left]["cover"] / node["cover"]
    return share * expected_score(nodes, row, known, left) + (1 - share) * expected_score(nodes, row, known, right)


def test_a_column_and_its_encodings_are_one_player_in_shap():
    names, trees = model().features, [tree.to_dicts() for tree in model().trees().partition_by("tree")]
    rows = pl.concat([TEST.head(8), TEST[[31, 37]], TEST[[1]].with_columns(user=pl.lit("new"))])
    subsets = [frozenset(each) for size in range(4) for each in itertools.combinations(names, size)]
    for row, shap in zip(rows.to_dicts(), model().predict(rows, "shap"), strict=True):
        worth = {known: sum(expected_score(nodes, row, known) for nodes in trees) for known in subsets}
        for name in names:
            without = (known for known in subsets if name not in known)
            expected = sum((worth[each | {name}] - worth[each]) / (3 * math.comb(2, len(each))) for each in without)
            assert shap[name] == pytest.approx(expected, abs=1e-9)
    assert_allclose(model().predict(TEST, "shap").struct.unnest().sum_horizontal(), model().predict(TEST))


@pytest.mark.parametrize("name", ["user", "when"])
def test_partial_dependence_sets_the_encodings_too(name):
    table = model().partial_dependence(TEST, name, grid=5)
    for at, mean in enumerate(table["prediction"]):
        assert mean == pytest.approx(model().predict(TEST.with_columns(table[name][[at] * len(TEST)])).mean())


def test_summaries_speak_of_the_users_columns():
    gains = dict(model().trees().group_by("feature").agg(pl.sum("gain")).drop_nulls("feature").rows())
    assert dict(model().importance().select("feature", "gain").rows()) == pytest.approx(gains)
    shares = BoostRegressor(**QUICK).fit(visits().drop("y"), visits()["y"]).feature_importances_
    assert_allclose(shares, [gains[name] / sum(gains.values()) for name in ("x", "when", "user")])
    assert "features=['x', 'when', 'user']" in repr(model())
    assert ">user</td><td " in model()._repr_html_() and ">category</td>" in model()._repr_html_()


def test_plots_name_an_encoding_only_in_a_tree():
    def values(chart, field):
        return {row[field] for rows in chart.to_dict()["datasets"].values() for row in rows if field in row}

    tree = model().trees().filter(encoding="weekday", threshold=5)["tree"][0]
    assert any(test.startswith("when: weekday ≤ 5") for test in values(model().plot.tree(tree), "test"))
    assert "when: weekday" in values(model().plot.tree(tree), "name")
    plot = model().plot
    for chart in (plot.importance(), plot.shap(TEST, max_rows=20), plot.waterfall(TEST, 1)):
        assert "user" in (text := chart.to_json()) and "weekday" not in text


def test_a_monotone_time_gets_no_calendar():
    trained = fit(monotone_constraints={"when": 1})
    assert {name for name, _ in encodings(trained)} == {"user"}
    rows = TEST.drop_nulls().sort("when").with_columns(x=0.0, user=pl.lit("7"))
    assert trained.predict(rows).is_sorted()
    assert fit(monotone_constraints={"when": 0, "user": 0}).trees().equals(model().trees())
    with pytest.raises(plboost.OptionError, match="'user', whose categories have no order"):
        fit(monotone_constraints={"user": 1})


@pytest.mark.parametrize("groups", [[["x", "when"]], [["x"]], [["user", "x"], ["when"]]])
def test_interaction_constraints_take_a_column_with_its_encodings(groups):
    trained, used = fit(interaction_constraints=groups, n_estimators=12), []
    for tree in trained.trees().drop_nulls("feature").partition_by("tree"):
        names = set(tree["feature"])
        assert len(names) == 1 or any(names <= set(group) for group in groups)
        used.append(set(tree.select("feature", "encoding").rows()))
    assert any({("when", "hour"), ("when", "weekday")} <= each for each in used)


@pytest.mark.parametrize("options", [{}, {"tree_method": "approx"}])
def test_training_on_with_the_same_rows_is_one_longer_fit(options):
    continued = fit(init_model=fit(n_estimators=2, **options), n_estimators=4, **options)
    assert_allclose(continued.predict(TEST), fit(**options).predict(TEST), atol=1e-4)
    assert encodings(continued) == encodings(fit(**options))


OTHER_ROWS = visits(n_users=500, seed=2).cast({"when": pl.Datetime("ns", "Europe/London")})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (visits(), OTHER_ROWS),
        (visits().with_columns(user=None, when=None), visits()),
        (visits(), visits(seed=2).with_columns(user=None, when=None)),
        (visits(n_users=20), visits()),
        (visits(), visits(n_users=20)),
    ],
    ids=["other rows", "null before", "null after", "few labels before", "few labels after"],
)
def test_training_on_with_other_rows_keeps_the_first_trees(first, second):
    before = fit(first, n_estimators=3)
    after = plboost.load(fit(second, init_model=before, valid=TEST, metric="rmse").to_bytes())
    assert after.predict(TEST, "leaf").arr.head(3).to_list() == before.predict(TEST, "leaf").to_list()
    assert after.history["value"][-1] == pytest.approx(rmse(after, TEST), rel=1e-12)
    assert rmse(after, second) < rmse(before, second)
    assert_allclose(after.predict(TEST, "shap").struct.unnest().sum_horizontal(), after.predict(TEST))


@pytest.mark.parametrize("options", [{"seed": 1}, {"max_bin": 64}])
def test_training_on_with_other_folds_or_bins_scores_valid_exactly(options):
    trained = fit(init_model=model(), valid=TEST, metric="rmse", **options)
    assert trained.history["value"][-1] == pytest.approx(rmse(trained, TEST), rel=1e-12)


def test_training_on_from_an_imported_model():
    train, test = (frame.select("x", "user", "y") for frame in (visits(), TEST))
    table = train.drop("y").to_pandas().astype({"user": "category"})
    matrix = xgboost.DMatrix(table, train["y"], enable_categorical=True, nthread=1)
    imported = plboost.from_xgboost(xgboost.train({"nthread": 1, "max_depth": 1, "eta": 0.1}, matrix, 2))
    trained = plboost.load(fit(train, init_model=imported).to_bytes())
    assert ("user", "effect") in encodings(trained)
    assert rmse(trained, test) < 0.8 * test.boost.evaluate(imported, "rmse", target="y")["value"].item()


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(
    "make_options",
    [
        lambda: {"subsample": 0.7, "valid": TEST},
        lambda: {"tree_method": "approx"},
        lambda: {"init_model": model()},
        lambda: {"init_model": fit(OTHER_ROWS), "subsample": 0.7},
        lambda: AUTOMATIC,
    ],
    ids=["sampled", "approx", "from the same rows", "from other rows", "automatic"],
)
def test_a_resumed_fit_is_an_unbroken_one(make_options, tmp_path):
    options, path = make_options(), tmp_path / "checkpoint"

    def interrupt(_):
        if path.exists():
            raise Interrupted

    with pytest.raises(Interrupted):
        fit(checkpoint=path, callbacks=[interrupt], **options)
    assert fit(shuffled(visits()), checkpoint=path, **options).to_bytes() == fit(**options).to_bytes()


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (WEIGHTED, {"weight": "w", "valid": TEST.with_columns(w=1.0)}),
        (visits().cast({"user": int}), {"categorical": "user"}),
    ],
)
def test_a_saved_dataset_is_encoded_as_its_frame(frame, options, tmp_path):
    frame.boost.dataset("y", **options).save(tmp_path / "dataset")
    assert plboost.load_dataset(tmp_path / "dataset").fit(**QUICK).to_bytes() == fit(frame, **options).to_bytes()


def test_no_target_crosses_a_fold_of_cv():
    frame = visits().with_columns(y=np.random.default_rng(7).normal(size=len(visits())))
    predicted = frame.boost.cv("y", folds=3, **QUICK).predictions["prediction"]
    assert abs(np.corrcoef(predicted, frame["y"])[0, 1]) < 0.06


def test_the_options_repeat_a_fit_whose_statistics_kept_groups_together():
    frame = visits().with_columns(shop=pl.int_range(pl.len()) % 50)
    chosen = fit(frame, split_by="shop", **AUTOMATIC)
    assert frame.boost.fit("y", split_by="shop", **chosen.options).trees().equals(chosen.trees())
    with pytest.raises(plboost.OptionError, match="`split_by` has no effect"):
        frame.boost.fit("y", split_by="shop", **chosen.options | {"max_bin": 1000})


@pytest.mark.parametrize(
    "options",
    [{}, {"valid": 0.2}, {"n_estimators": None, "early_stopping_rounds": 2}],
    ids=["plain", "valid", "automatic"],
)
def test_adding_encodings_does_not_copy_the_column_matrix(options, monkeypatch):
    extended, added = GradientIndex.extended, set()

    def watched(index, cuts, *others):
        longer = extended(index, cuts, *others)
        is_shared = np.shares_memory(index.pages[0].columns, longer.pages[0].columns)
        added.update((each.feature.name, is_shared) for each in cuts)
        return longer

    monkeypatch.setattr(GradientIndex, "extended", watched)
    fit(**options)
    assert added == {("when", True), ("user", True)}
