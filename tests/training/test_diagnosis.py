"""A fit that is very probably not what was meant gives one warning, at the caller's line, that names the fix."""

import datetime as dt
import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score

import plboost

RNG, N = np.random.default_rng(0), 2000
X, Z, NOISE = RNG.uniform(0, 1, (3, N))
FRAME = pl.DataFrame({"x": X, "z": Z, "y": 100 * X + 30 * Z + NOISE})
MOMENTS = [dt.datetime(2020, 1, 1) + dt.timedelta(seconds=int(1e8 * x)) for x in X]


def warning_of(frame, target="y", **options):
    with pytest.warns(plboost.BoostWarning) as caught:
        frame.boost.fit(target, **options)
    assert [each.filename for each in caught] == [__file__]
    return str(caught[0].message)


TEXTS = {
    "one NA": ["NA" if at == 777 else f"{x:.4f}" for at, x in enumerate(X)],
    "whole, with gaps": ["?" if at % 9 == 0 else f"{x * 70:.0f}" for at, x in enumerate(X)],
    "whole": [f"{x * 1e4:.0f}" for x in X],
    "padded": [f"{x:9.4f}" for x in X],
    "thousands": [f"{x * 1e7:,.0f}" for x in X],
    "decimal comma": [f"{x * 100:.2f}".replace(".", ",") for x in X],
    "dots for thousands": [f"{x * 3000:,.0f}".replace(",", ".") for x in X],
    "money": [f"${x * 1e5:,.2f}" for x in X],
    "percent": [f"{x:.1%}" for x in X],
    **{
        form: [f"{moment:{form}}" for moment in MOMENTS]
        for form in (
            "%Y-%m-%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%m-%d-%Y",
            "%m/%d/%y",
            "%d-%b-%Y",
            "%B %d, %Y",
            "%d %B %Y",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y-%m-%d %H:%M:%S +0100",
            "%m/%d/%Y %I:%M:%S %p",
            "%Y-%m-%d %H:%M:%S",
            "%Y-%m-%dT%H:%M:%SZ",
            "%d/%m/%Y %H:%M",
        )
    },
}


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("kind", TEXTS)
def test_numbers_and_dates_as_text_come_with_the_call_that_parses_them(kind, dtype):
    frame = FRAME.with_columns(x=pl.Series(TEXTS[kind], dtype=dtype))
    message = warning_of(frame, n_estimators=2)
    parsed = frame.with_columns(eval(re.search(r"`(pl\.col.*?)`", message)[1]))
    assert parsed["x"].null_count() == sum(text in ("NA", "?") for text in TEXTS[kind])
    assert parsed.select(pl.corr(pl.col("x").to_physical(), pl.Series(X))).item() > 0.999
    assert ("'NA'" in message) == (kind == "one NA")
    parsed.boost.fit("y", n_estimators=2)
    frame.boost.fit("y", n_estimators=2, categorical="x")


@pytest.mark.parametrize(
    "texts",
    [
        RNG.permutation(N).astype(str),
        RNG.permutation(300)[(X * 300).astype(int)].astype(str),
        [None, *map(str, np.random.default_rng(2).permutation(N - 1))],
        [f"{x * 2000:05.0f}" for x in X],
        [f"{x * 5:.0f}.5" for x in X],
        [f"{x:.2f} kg of flour" for x in X],
    ],
    ids=["ids", "codes with effects", "ids and a null", "zero-padded", "few", "prose"],
)
def test_codes_are_not_taken_for_numbers(texts):
    assert FRAME.with_columns(code=pl.Series(texts)).boost.fit("y", n_estimators=2).n_rounds == 2


def test_numbers_as_a_text_target():
    frame = FRAME.with_columns(pl.col("y").round().cast(pl.String))
    assert re.search(r"'y'.* 1\d\d classes.*cast\(pl.Float64", warning_of(frame, n_estimators=1), re.DOTALL)
    frame.boost.fit("y", n_estimators=1, objective="multiclass")
    FRAME.with_columns(y=(pl.col("x") * 60).cast(int).cast(pl.String)).boost.fit("y", n_estimators=1)


def test_a_saved_dataset_warns_too(tmp_path):
    FRAME.with_columns(x=pl.Series(TEXTS["whole, with gaps"])).boost.dataset("y").save(tmp_path / "dataset")
    with pytest.warns(plboost.BoostWarning, match="'x' is text"):
        plboost.load_dataset(tmp_path / "dataset").fit(n_estimators=1)


def test_cross_validation_warns_once():
    for frame in (
        FRAME.with_columns(x=pl.Series(TEXTS["one NA"])),
        FRAME.with_columns(pl.col("y").round().cast(pl.String)),
    ):
        with pytest.warns(plboost.BoostWarning, match="is text") as caught:
            pl.concat([frame] * 4).boost.cv("y", folds=2, n_estimators=1)
        assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize(
    "limit",
    [
        {"min_child_weight": 1500.0},
        {"min_child_samples": 1500},
        {"min_split_loss": 1e9},
        {"reg_alpha": 1e9},
        {"max_leaves": 1},
        {"monotone_constraints": {"x": -1}},
        {"reg_lambda": 1e9},
        {"max_delta_step": 0.01},
        {"learning_rate": 1e-6},
    ],
    ids=lambda limit: next(iter(limit)),
)
def test_the_limit_that_stopped_a_fit_is_named(limit):
    message = warning_of(FRAME.drop("z"), n_estimators=20, **limit)
    assert re.findall(r"`(\w+)=", message) == list(limit)


@pytest.mark.parametrize("rounds", [{}, {"n_estimators": 20}])
def test_a_given_limit_keeps_its_meaning_beside_small_weights(rounds):
    assert "`min_child_weight=1.0`" in warning_of(FRAME, weight=pl.lit(1e-6), min_child_weight=1, **rounds)


@pytest.mark.parametrize("rounds", [{}, {"n_estimators": 20}])
def test_nothing_to_learn(rounds):
    assert "'y' has a single value" in warning_of(FRAME.with_columns(y=2.5), **rounds)
    assert "no split of 'x', 'z'" in warning_of(FRAME.with_columns(x=1, z=None), **rounds)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("y", {"learning_rate": 2.5}),
        ("y", {"learning_rate": 2.5, "objective": "absolute_error"}),
        ("y", {"objective": lambda target, raw: (target - raw, 1.0)}),
        (pl.col("y") + 60 * pl.Series(NOISE) > 90, {"learning_rate": 30, "features": ["x", "z"]}),
    ],
)
def test_divergence(target, options):
    assert re.search("diverged.*`learning_rate`", warning_of(FRAME, target, n_estimators=20, **options), re.DOTALL)


def test_a_function_whose_steps_are_too_small():
    message = warning_of(
        FRAME,
        pl.col("x") > 0.5,
        features="x",
        n_estimators=30,
        objective=lambda y, raw: (1 / (1 + np.exp(-raw)) - y, 1e6),
    )
    assert "stalled" in message
    assert "`objective` function's Hessians" in message


@pytest.mark.parametrize(
    "stopping", [{"valid": 0.2}, {}, {"valid": 0.2, "n_estimators": 50, "early_stopping_rounds": 5}]
)
def test_a_metric_that_is_read_the_wrong_way_round(stopping):
    def r2(target, prediction):
        return r2_score(target, prediction)

    assert re.search("'r2'.*`higher_is_better` to True", warning_of(FRAME, metric=r2, **stopping), re.DOTALL)
    r2.higher_is_better = True
    assert FRAME.boost.fit("y", metric=r2, **stopping).n_rounds > 20


@pytest.mark.parametrize("rounds", [{}, {"n_estimators": 30}])
def test_a_leak(rounds):
    frame = FRAME.with_columns(y=pl.col("y") + 150 * pl.Series(NOISE) > 140).with_columns(
        refund=pl.col("y") * 9.5, idle=pl.Series(Z[::-1]), also_idle=pl.Series(X[::-1])
    )
    assert re.search("'refund'.*leak", warning_of(frame, **rounds))
    frame.boost.fit("y", features=["x", "z", "refund"], **rounds)


@pytest.mark.parametrize("rounds", [{}, {"n_estimators": 300}, {"n_estimators": 3}, {"valid": 0.2}])
@pytest.mark.parametrize(
    ("target", "objective"),
    [
        (X > 0.5, "auto"),
        (X, "auto"),
        (X * 100, "quantile"),
        ((X > 0.5) * 10.0, "absolute_error"),
        (NOISE, "auto"),
        (NOISE < 0.01, "auto"),
        (np.exp(12 * X), "poisson"),
        (np.tan(np.pi * (NOISE - 0.5)) + X, "huber"),
        (np.tan(np.pi * (NOISE - 0.5)) + X, "auto"),
    ],
)
def test_clean_problems_and_plain_noise_warn_of_nothing(target, objective, rounds):
    frame = pl.DataFrame({"x": X, "z": Z, "other": Z[::-1], "y": target})
    assert frame.boost.fit("y", objective=objective, n_threads=1, **rounds).n_rounds


def test_a_column_that_is_set_aside_as_ids_is_still_seen_to_be_numbers():
    x = np.random.default_rng(1).random(30_000)
    assert "'NA'" in warning_of(pl.DataFrame({"x": ["NA", *map(str, x[1:])], "z": x[::-1], "y": x}), n_estimators=1)
