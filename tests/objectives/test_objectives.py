"""What is particular to each objective, and how well it learns."""

import numpy as np
import polars as pl
import pytest
import xgboost
from jobs import FEATURES, data, fit, predicted, score, shuffled
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import lognorm
from sklearn import metrics

from plboost import BoostWarning, DataError, OptionError


def cox_loss(frame, risk):
    order = np.argsort(-frame["y"].to_numpy())
    times, risk = -frame["y"].to_numpy()[order], risk[order].astype(float)
    totals = np.cumsum(risk)[times.searchsorted(times, "right") - 1]
    return np.log(totals / risk)[frame["seen"].to_numpy()[order]].mean()


def aft_loss(frame, time):
    noise = lognorm(1.0, scale=time)
    return -np.where(frame["seen"], noise.logpdf(frame["y"]), noise.logsf(frame["y"])).mean()


def ndcg(frame, scores):
    discount = 1 / (pl.int_range(pl.len()) + 2).log(2)
    dcg = [((2 ** pl.col("y").sort_by(by, descending=True) - 1) * discount).head(10).sum() for by in ("s", "y")]
    return frame.with_columns(s=scores).group_by("query").agg(v=dcg[0] / dcg[1])["v"].drop_nans().mean()


def of_target(function, **options):
    return lambda frame, values: function(frame["y"], values, **options)


# XGBoost's name, its own options, and a loss.
PEERS = {
    "absolute_error": ("reg:absoluteerror", {}, of_target(metrics.mean_absolute_error)),
    "huber": (
        "reg:pseudohubererror",
        {"huber_slope": 2},
        of_target(lambda y, p: np.mean(np.hypot(2, y.to_numpy() - p) - 2)),
    ),
    "quantile": ("reg:quantileerror", {"quantile_alpha": 0.9}, of_target(metrics.mean_pinball_loss, alpha=0.9)),
    "poisson": ("count:poisson", {}, of_target(metrics.mean_poisson_deviance)),
    "gamma": ("reg:gamma", {}, of_target(metrics.mean_gamma_deviance)),
    "tweedie": (
        "reg:tweedie",
        {"tweedie_variance_power": 1.3},
        of_target(metrics.mean_tweedie_deviance, power=1.3),
    ),
    "rank": ("rank:ndcg", {}, lambda frame, scores: -ndcg(frame, scores)),
    "cox": ("survival:cox", {}, cox_loss),
    "aft": ("survival:aft", {}, aft_loss),
    "several": ("reg:squarederror", {}, lambda frame, p: metrics.mean_squared_error(frame["y", "other"], p)),
}


def matrix(job, frame):
    features = frame.select(FEATURES).with_columns(pl.col("kind").cast(pl.Enum(list("pqrst"))).to_physical())
    y = frame["y"].to_numpy()
    roles = {"label": frame["y", "other"].to_numpy() if job == "several" else y}
    if job == "poisson":
        roles["base_margin"] = np.log(frame["years"].to_numpy())
    elif job == "rank":
        roles["qid"] = frame["query"].to_numpy()
    elif job == "cox":
        roles["label"] = np.where(frame["seen"], y, -y)
    elif job == "aft":
        roles = {"label_lower_bound": y, "label_upper_bound": np.where(frame["seen"], y, np.inf)}
    values = features.cast(pl.Float32).to_numpy()
    return xgboost.DMatrix(values, feature_types=[*"qqqqc"], enable_categorical=True, nthread=1, **roles)


def losses(job, rounds, seed):
    """Ours and XGBoost's."""
    (name, own, loss), shape = PEERS[job], {"max_depth": 4, "learning_rate": 0.1}
    train = data(job, 12_000, seed=2 * seed).sort(pl.col("^query$"), "y")
    test = data(job, 20_000, seed=2 * seed + 1).sort(pl.col("^query$"), "b")
    peer = xgboost.train({"objective": name, "nthread": 1} | own | shape, matrix(job, train), rounds)
    model = fit(job, train, objective=name, n_estimators=rounds, quantiles=own.get("quantile_alpha"), **shape)
    return loss(test, predicted(model, test)), loss(test, peer.predict(matrix(job, test)))


@pytest.mark.parametrize("job", PEERS)
@pytest.mark.parametrize("rounds", [80, 200])
def test_loss_is_within_a_hundredth_of_xgboosts(job, rounds):
    """For the robust losses one draw's ratio scatters by 2% either way, so they take the mean of eight."""
    seeds = range(8 if job in ("huber", "absolute_error") else 1)
    ours, theirs = np.mean([losses(job, rounds, seed) for seed in seeds], axis=0)
    assert ours <= theirs + 0.01 * abs(theirs)


def test_quantiles_never_cross():
    levels = [0.5, 0.05, 0.95, 0.4, 0.6]
    model, test = (
        fit("quantile", data("quantile", 300), quantiles=levels, n_estimators=60),
        data("quantile", seed=1),
    )
    assert model.predict(test).struct.fields == [f"q{level}" for level in levels]
    assert np.diff(predicted(model, test)[:, np.argsort(levels)]).min() >= 0
    assert np.diff(predicted(model, test, "raw")[:, np.argsort(levels)]).min() < 0


@pytest.mark.parametrize(
    "options", [{}, {"subsample": 0.5}, {"subsample": 0.3, "sampling_method": "gradient_based"}]
)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_quantiles_are_calibrated_in_any_unit(unit, options):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, 20_000)
    frame = pl.DataFrame({"x": x, "y": unit * (x + x * rng.exponential(size=len(x)))})
    model = fit("quantile", frame[:10_000], quantiles=[0.1, 0.5, 0.9], n_estimators=60, max_depth=3, **options)
    for part in frame[10_000:].with_columns(low=pl.col("x") < 3).partition_by("low"):
        assert (part["y"].to_numpy()[:, None] <= predicted(model, part)).mean(0) == pytest.approx(
            [0.1, 0.5, 0.9], abs=0.03
        )


def test_a_list_gives_a_struct_even_if_it_is_of_one():
    frame = data("huber")
    assert fit("quantile", quantiles=0.1).predict(frame).dtype == pl.Float64
    assert fit("quantile", quantiles=[0.1]).predict(frame).dtype == pl.Struct({"q0.1": pl.Float64})
    assert fit("huber", target=["y"]).predict(frame).dtype == pl.Struct({"y": pl.Float64})


@pytest.mark.parametrize("objective", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(objective):
    frame, test = data("huber", 3000), data("huber", seed=1)
    dirty = frame.with_columns(pl.col("y") + 1e6 * (pl.int_range(pl.len()) % 100 == 0))
    clean, robust = (
        score(rows.boost.fit("y", objective=objective, n_estimators=40, max_depth=3), test)
        for rows in (frame, dirty)
    )
    assert robust < 1.1 * clean


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "huber", "poisson", "gamma", "tweedie"])
def test_several_targets_are_learned_as_each_would_be_alone(objective):
    frame, options = (
        data("several").with_columns(pl.col("y", "other").exp()),
        {"objective": objective, "features": FEATURES},
    )
    together = fit("several", frame, **options).predict(frame).struct.unnest()
    assert together.columns == ["y", "other"]
    for column in together:
        assert_array_equal(column, fit("several", frame, target=column.name, **options).predict(frame))


@pytest.mark.parametrize(
    "dtype",
    [pl.Int16, pl.Float64, pl.String, pl.Categorical, pl.Date],
    ids=lambda value: str(value).partition("<")[0],
)
def test_queries_need_not_be_adjacent_and_may_have_any_dtype(dtype):
    query = pl.col("query").cast(pl.String if dtype == pl.Categorical else pl.Int32).cast(dtype)
    frame, test = data("rank").with_columns(query), data("rank", seed=1)
    model = fit("rank", frame)
    assert fit("rank", frame.sort("query")).to_bytes() == model.to_bytes()
    assert ndcg(test, predicted(model, test.drop("query"))) > 0.75


def test_ranking_learns_only_from_differences_within_a_query():
    frame = data("rank").with_columns(y=pl.col("query") % 4, a=pl.col("query") % 4)
    with pytest.warns(BoostWarning, match="no tree made a split"):
        assert fit("rank", frame).predict(frame).n_unique() == 1


def test_a_fraction_holds_out_whole_queries():
    def size(target, prediction):
        held.append(target)
        return 0.0

    held, frame = [], data("rank").with_columns(y=pl.col("query") / 2)
    with pytest.warns(BoostWarning, match="no tree made a split"):  # the target only names the query
        fit("rank", frame, valid=0.3, metric=size, n_estimators=1)
    assert len(set(held[0])) == 15
    assert len(held[0]) == frame["y"].is_in(list(held[0])).sum()


@pytest.mark.parametrize("distribution", ["normal", "logistic", "extreme"])
def test_aft_sees_past_the_censoring(distribution):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, 8000)
    noise = {"normal": rng.normal, "logistic": rng.logistic, "extreme": lambda size: -rng.gumbel(size=size)}
    time = np.exp(1 + x + 0.5 * noise[distribution](size=len(x)))
    frame = pl.DataFrame({"x": x, "y": np.minimum(time, 6), "seen": (time < 6).astype(np.int8)})
    model = fit("aft", frame, aft_distribution=distribution, aft_scale=0.5, n_estimators=20, learning_rate=0.5)
    assert predicted(model, pl.DataFrame({"x": [0, 1]})) == pytest.approx(np.exp([1, 2]), rel=0.05)


def test_event_means_cox_which_finds_the_hazard_ratio():
    rng = np.random.default_rng(0)
    x, end = rng.integers(0, 2, 8000), rng.exponential(1, 8000)
    time = rng.exponential(1 / (1 + 2 * x))
    model = fit("cox", pl.DataFrame({"x": x, "y": np.minimum(time, end), "seen": time < end}), n_estimators=60)
    low, high = model.predict(pl.DataFrame({"x": [0, 1]}))
    assert (model.options["objective"], high / low) == ("cox", pytest.approx(3, rel=0.08))


@pytest.mark.parametrize("job", ["squared_error", "several"])
def test_a_function_learns_as_the_builtin_does_and_cannot_spoil_its_input(job):
    def squared(target, raw):
        raw -= target
        target[:] = 0
        return raw, np.ones_like(raw)

    frame, options = data(job), {"weight": pl.col("d").abs(), "max_depth": 3}
    assert_allclose(
        predicted(fit(job, objective=squared, **options), frame), predicted(fit(job, **options), frame), atol=1e-4
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda target, raw: raw - target, "gradient, hessian"),
        (lambda target, raw: None, "gradient, hessian"),
        (lambda target, raw: (raw[1:], 1.0), r"shape \(800,\)"),
        (lambda target, raw: (raw - target, -1.0), "800 negative"),
        (lambda target, raw: (raw * np.nan, 1.0), "800 .* not finite"),
    ],
)
def test_a_function_that_returns_nonsense_is_named(function, message):
    with pytest.raises(OptionError, match=message):
        fit("function", objective=function)


@pytest.mark.parametrize("job", ["binary", "multiclass"])
@pytest.mark.parametrize("is_balanced", [False, True])
def test_class_weights_multiply_the_weights(job, is_balanced):
    frame, weight = data(job).with_columns(w=1 + (pl.col("b") > 0)), pl.col("w")
    label = frame["y"][0]
    factor = (
        weight.sum() / pl.col("y").n_unique() / weight.sum().over("y")
        if is_balanced
        else 1 + 2 * (pl.col("y") == label)
    )
    model = fit(job, frame, weight="w", class_weight="balanced" if is_balanced else {label: 3})
    expected = fit(job, frame.with_columns(w=weight * factor), weight="w", class_weight=None)
    assert_allclose(predicted(model, frame, "proba"), predicted(expected, frame, "proba"), atol=1e-6)


@pytest.mark.parametrize("job", ["poisson", "gamma", "tweedie"])
def test_twice_the_exposure_is_twice_the_prediction(job):
    frame = data(job).with_columns(years=data("poisson")["years"])
    model = fit(job, frame, exposure="years")
    for factor in (2, 0):
        assert_allclose(
            predicted(model, frame.with_columns(pl.col("years") * factor)), factor * predicted(model, frame)
        )
    logs = frame.with_columns(pl.col("years").log())
    assert_allclose(
        predicted(fit(job, logs, exposure=None, offset="years"), logs), predicted(model, frame), rtol=1e-4
    )
    for rows in (frame, frame.lazy()):
        with pytest.raises(DataError, match="'years'"):
            rows.drop("years").boost.predict(model)


@pytest.mark.parametrize("job", ["squared_error", "absolute_error", "huber", "quantile", "several", "function"])
def test_an_offset_is_like_taking_it_from_the_target(job):
    frame = data(job).with_columns((pl.col("^(y|other)$") * 64).round() / 64, shift=pl.int_range(pl.len()) % 5)
    model = fit(job, frame.with_columns(pl.col("^(y|other)$") + pl.col("shift")), offset="shift", max_depth=2)
    expected = predicted(fit(job, frame.drop("shift"), offset=None, max_depth=2), frame)
    assert_allclose(predicted(model, frame).T - frame["shift"].to_numpy(), expected.T, atol=0.02)


@pytest.mark.parametrize(
    ("job", "output"),
    [
        ("poisson", "value"),
        ("binary", "value"),
        ("binary", "proba"),
        ("quantile", "value"),
        ("rank", "raw"),
        ("cox", "raw"),
        ("aft", "value"),
    ],
)
def test_a_missing_offset_predicts_null(job, output):
    frame = data(job).with_columns(shift=pl.col("c") / 4)
    model = fit(job, frame, offset="shift")
    rows = frame.drop_nulls().head(3).with_columns(shift=pl.Series([None, np.nan, 0.5]))
    assert model.predict(rows, output).is_null().to_list() == [True, True, False]
    assert rows.lazy().select(model.expr(output)).collect().to_series().equals(model.predict(rows, output))
    assert model.predict(rows.with_columns(shift=None), output).null_count() == 3
    assert_allclose(
        predicted(model, frame, "raw").T - frame["shift"].to_numpy(),
        predicted(model, frame.with_columns(shift=0), "raw").T,
        atol=1e-12,
    )
    with pytest.raises(DataError, match="'shift' has 2"):
        model.predict(rows, output, strict=True)


@pytest.mark.parametrize("valid", [None, 0.5])
@pytest.mark.parametrize(
    ("job", "column", "value", "options"),
    [
        ("poisson", "y", -1, {}),
        ("gamma", "y", 0, {}),
        ("tweedie", "y", -0.5, {}),
        ("gamma", "y", 0, {"objective": "tweedie", "tweedie_variance_power": 2}),
        ("rank", "y", -1, {}),
        ("rank", "y", 32, {}),
        ("cox", "y", -1, {}),
        ("aft", "y", 0, {}),
        ("quantile", "y", None, {}),
        ("huber", "y", np.inf, {}),
        ("several", "other", np.nan, {}),
        ("function", "y", None, {}),
        ("poisson", "years", 0, {}),
        ("poisson", "years", None, {}),
        ("squared_error", "shift", np.inf, {}),
        ("rank", "query", None, {}),
        ("cox", "seen", 2, {}),
        ("aft", "seen", None, {}),
        ("cox", "w", -1, {"weight": "w"}),
    ],
    ids=lambda value: str(value).partition("<")[0],
)
def test_bad_values_are_named_and_counted(job, column, value, options, valid):
    spoiled = pl.when(pl.int_range(pl.len()) < 17).then(value).otherwise(pl.col(column).cast(pl.Float64))
    frame = shuffled(data(job).with_columns(w=1).with_columns(spoiled.alias(column)))
    with pytest.raises(DataError, match=f"'{column}' has 17 "):
        fit(job, frame, valid=valid, callbacks=[lambda _: pytest.fail("a round ran")], **options)


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("huber", {"monotone_constraints": {"absent": 1}}, "'absent'"),
        ("huber", {"monotone_constraints": {"y": 1}}, "'y'"),
        ("huber", {"monotone_constraints": {"kind": 1}}, "'kind'.*no order"),
        ("huber", {"monotone_constraints": {"b": 1}, "categorical": "b"}, "'b'.*no order"),
        ("huber", {"monotone_constraints": {"b": 2}}, "`monotone_constraints`"),
        ("huber", {"interaction_constraints": [["a", "absent"]]}, "'absent'"),
        ("huber", {"interaction_constraints": ["a", "b"]}, "list of lists"),
        ("huber", {"subsample": 0}, "`subsample`"),
        ("huber", {"sampling_method": "gradient_based"}, "`subsample`"),
        ("huber", {"quantiles": 0.5}, "`quantiles`"),
        ("huber", {"class_weight": "balanced"}, "`class_weight`"),
        ("huber", {"group": "kind"}, "`group`"),
        ("huber", {"metric": "ndcg@3"}, "`metric`"),
        ("gamma", {"tweedie_variance_power": 1.5}, "`tweedie_variance_power`"),
        ("quantile", {"quantiles": [0.5, 0.5]}, "`quantiles`"),
        ("quantile", {"quantiles": 1.0}, "`quantiles`"),
        ("quantile", {"target": ["y", "b"]}, "`target`"),
        ("rank", {"group": None}, "`group`"),
        ("cox", {"objective": "squared_error"}, "`event`"),
        ("cox", {"aft_scale": 2}, "`aft_scale`"),
        ("multiclass", {"offset": "b"}, "`offset`"),
        ("multiclass", {"class_weight": {"absent": 2}}, "'absent'"),
        ("poisson", {"exposure": pl.col("years") * 2}, "`exposure`"),
    ],
    ids=lambda value: str(value).partition("<")[0],
)
def test_options_that_cannot_apply_are_refused(job, options, message):
    with pytest.raises(OptionError, match=message):
        fit(job, **options)
