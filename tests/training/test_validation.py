"""`valid`, early stopping, `history` and `options`."""

import numpy as np
import polars as pl
import pytest
from frames import OBJECTIVES, mixed, raw

import plboost

OVERFITS = {"learning_rate": 0.6, "max_depth": 8}


def values(model, metric):
    return model.history.filter(metric=metric)["value"].to_list()


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("weight", [None, pl.col("day").dt.day() % 4], ids=["unweighted", "weighted"])
def test_valid_is_scored_each_round_and_never_trained_on(objective, weight):
    train = mixed(objective=objective)
    valid = mixed(200, objective, seed=1).with_columns(pl.col("x") * 3, pl.col("city").replace("Oslo", "Atlantis"))
    names = ["mae", "rmse"] if objective == "squared_error" else ["auc", "error", "logloss"]
    model = train.boost.fit("y", n_estimators=4, valid=valid, metric=names, weight=weight)
    assert model.history.schema == {"round": pl.Int64, "set": pl.String, "metric": pl.String, "value": pl.Float64}
    expected = []
    for n in range(1, 5):
        alone = train.boost.fit("y", n_estimators=n, weight=weight)
        expected += [(n, "valid", *row) for row in valid.boost.evaluate(alone, names, weight=weight).rows()]
    assert model.history.rows() == expected
    np.testing.assert_array_equal(raw(model, valid), raw(alone, valid))
    assert valid.boost.evaluate(model)["metric"].to_list() == names


def test_every_form_of_valid_gives_one_model():
    frame, late = mixed(), pl.col("day").dt.day() > 22
    train, valid, marked = frame.filter(~late), frame.filter(late), frame.with_columns(held=late)
    forms = [
        (train, valid),
        (train, valid.lazy()),
        (train, valid.to_arrow()),
        (train, valid[:, ::-1].cast({"city": pl.Categorical, "count": pl.Float32, "day": pl.Datetime})),
        (frame, late),
        (frame.lazy(), late),
        (marked, pl.col("held")),
        (marked, "held"),
    ]
    assert len({data.boost.fit("y", n_estimators=4, valid=each).to_bytes() for data, each in forms}) == 1


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.9])
def test_a_fraction_holds_out_that_share_of_rows(fraction):
    frame = pl.DataFrame({"id": range(200), "y": np.sqrt(np.arange(200))})
    model = frame.boost.fit("y", categorical="id", n_estimators=1, valid=fraction)
    with pytest.raises(plboost.DataError, match=f"has {round(200 * fraction)} categories not seen"):
        model.predict(frame, strict=True)


def test_the_seed_picks_the_held_out_rows():
    histories = [values(mixed().boost.fit("y", n_estimators=2, valid=0.2, seed=seed), "rmse") for seed in (1, 1, 2)]
    assert histories[0] == histories[1] != histories[2]


def test_copies_of_a_row_are_held_out_independently():
    rng = np.random.default_rng(0)
    flags = rng.random((200_000, 3)) < 0.5
    rates = 0.1 + flags @ [0.1, 0.2, 0.4]
    frame = pl.DataFrame(flags).with_columns(y=rng.random(len(rates)) < rates)
    model = frame.boost.fit("y", valid=0.2, n_estimators=15, learning_rate=0.5)
    np.testing.assert_allclose(model.predict(frame, "proba"), rates, atol=0.015)


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64])
@pytest.mark.parametrize(
    "options", [{"valid": 0.3, "n_estimators": 1}, {"early_stopping_rounds": 1, "learning_rate": 1}]
)
def test_holding_out_never_loses_a_rare_class(dtype, options):
    frame = pl.DataFrame({"x": range(120), "y": [0, 1] * 50 + list(range(2, 22))}).cast({"y": dtype})
    assert len(frame.boost.fit("y", objective="multiclass", **options).classes) == 22


@pytest.mark.parametrize(
    ("objective", "metric"),
    [
        ("squared_error", "rmse"),
        ("binary", "logloss"),
        ("binary", "auc"),
        ("binary", "error"),
        ("multiclass", "logloss"),
    ],
)
@pytest.mark.parametrize("n_estimators", [None, 500])
def test_early_stopping_keeps_the_best_round_and_no_later_one(objective, metric, n_estimators):
    train, valid = mixed(objective=objective), mixed(objective=objective, seed=1)
    first = "mae" if objective == "squared_error" else "logloss"
    stopping = {"n_estimators": n_estimators, "early_stopping_rounds": 4, "metric": [first, metric]}
    model = train.boost.fit("y", valid=valid, **stopping, **OVERFITS)
    logged = values(model, metric)
    best = 1 + (np.argmax if metric == "auc" else np.argmin)(logged)
    assert (model.n_rounds, len(logged)) == (best, best + 4)
    exact = train.boost.fit("y", **model.options)
    for each in (model, plboost.load(model.to_bytes())):
        assert each.predict(valid, "leaf").equals(exact.predict(valid, "leaf"))
        np.testing.assert_array_equal(raw(each, valid), raw(exact, valid))
        assert valid.boost.evaluate(each, metric)["value"].item() == logged[best - 1]


def test_given_rounds_all_run_unless_told_to_stop():
    model = mixed().boost.fit("y", valid=0.3, n_estimators=80, **OVERFITS | {"learning_rate": 1.0})
    assert np.argmin(values(model, "rmse")) < 20
    assert model.n_rounds == len(model.history) == 80


def test_without_rounds_valid_stops_training():
    model = mixed().boost.fit("y", valid=0.3)
    logged = values(model, "rmse")
    assert model.n_rounds == 1 + np.argmin(logged) < len(logged)


def test_a_metric_without_valid_scores_the_training_rows():
    frame = mixed()
    model = frame.boost.fit("y", n_estimators=3, metric="mae")
    assert model.history.row(-1) == (3, "train", "mae", frame.boost.evaluate(model)["value"].item())


def test_automatic_rounds_follow_the_signal():
    frame = mixed(2000)
    signal, noise = frame.boost.fit("y"), frame.with_columns(pl.col("y").shuffle(0)).boost.fit("y")
    assert noise.n_rounds < signal.n_rounds
    assert mixed(seed=1).boost.evaluate(signal)["value"].item() < 0.6 * frame["y"].std()


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "options", [{}, {"n_estimators": np.int64(3), "max_bin": 9, "grow_policy": "lossguide", "max_leaves": 5}]
)
def test_options_repeat_the_fit_on_all_rows(objective, options):
    frame = mixed(300, objective)
    model = frame.boost.fit("y", n_threads=1, **options)
    again = frame.boost.fit("y", **model.options)
    assert model.options.items() >= (options | {"objective": objective, "n_estimators": model.n_rounds}).items()
    assert "n_threads" not in model.options
    assert again.options == model.options
    np.testing.assert_array_equal(raw(again, frame), raw(model, frame))


def test_with_rounds_given_the_defaults_are_fixed():
    frame = mixed()
    spelled = frame.boost.fit("y", n_estimators=3, learning_rate=0.1, max_depth=6)
    assert frame.boost.fit("y", n_estimators=3, max_depth=None).to_bytes() == spelled.to_bytes()


def test_a_model_cannot_be_changed_through_its_attributes():
    names = ["error", "auc"]
    model = mixed(objective="binary").boost.fit("y", n_estimators=2, metric=names)
    before = model.to_bytes()
    for each in (names, model.features, model.classes, model.options["metric"], model.options):
        each.clear()
    assert model.to_bytes() == before
