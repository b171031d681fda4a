"""Every metric against scikit-learn or a naive loop."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import polars as pl
import pytest
from jobs import data, fit, predicted, score, shuffled, weighted
from scipy import stats
from sklearn import metrics as sk

from plboost import BoostWarning, OptionError

WEIGHTS = {"equal": [1], "counts": [1, 2, 5], "fractions": [0.001, 0.7, 31.4]}


def huber(y, p, sample_weight):
    return np.average(4 * (np.sqrt(1 + ((y - p) / 2) ** 2) - 1), weights=sample_weight)


def pinball(y, p, sample_weight):
    return np.mean(
        [
            sk.mean_pinball_loss(y, q, alpha=a, sample_weight=sample_weight)
            for q, a in zip(p.T, [0.9, 0.2], strict=True)
        ]
    )


def against_the_rest(function):
    return lambda y, p, **weights: function(y[:, None] == np.unique(y), p, average="weighted", **weights)


ROW_BY_ROW = [
    ("squared_error", "rmse", sk.root_mean_squared_error),
    ("absolute_error", "mae", sk.mean_absolute_error),
    ("several", "rmse", lambda y, p, **weights: np.sqrt(sk.mean_squared_error(y, p, **weights))),
    ("several", "mae", sk.mean_absolute_error),
    ("huber", "huber", huber),
    ("quantile", "pinball", pinball),
    ("poisson", "poisson_deviance", sk.mean_poisson_deviance),
    ("poisson", "rmse", sk.root_mean_squared_error),
    ("gamma", "gamma_deviance", sk.mean_gamma_deviance),
    ("gamma", "poisson_deviance", sk.mean_poisson_deviance),
    ("tweedie", "tweedie_deviance", partial(sk.mean_tweedie_deviance, power=1.3)),
    ("binary", "logloss", sk.log_loss),
    ("binary", "auc", sk.roc_auc_score),
    ("binary", "average_precision", sk.average_precision_score),
    ("binary", "error", lambda y, p, **weights: sk.zero_one_loss(y, p > 0.5, **weights)),
    ("multiclass", "logloss", sk.log_loss),
    ("multiclass", "auc", against_the_rest(sk.roc_auc_score)),
    ("multiclass", "average_precision", against_the_rest(sk.average_precision_score)),
    ("multiclass", "error", lambda y, p, **weights: sk.zero_one_loss(y, np.unique(y)[p.argmax(1)], **weights)),
]


@pytest.fixture(params=WEIGHTS)
def scored(request, job):
    """A model so small that many scores are equal, weighted rows, and their predictions."""
    model, frame = fit(job, n_estimators=2, max_depth=2), weighted(data(job, 320, seed=1), WEIGHTS[request.param])
    return model, frame, predicted(model, frame, "proba" if model.classes else "value")


def check(model, frame, metric, expected):
    value = score(model, frame, metric, weight="w")
    assert value == pytest.approx(expected, rel=1e-9)
    assert score(model, shuffled(frame), metric, weight="w") == value


@pytest.mark.parametrize(("job", "metric", "reference"), ROW_BY_ROW, ids=[f"{j}-{m}" for j, m, _ in ROW_BY_ROW])
def test_metrics_of_rows(scored, job, metric, reference):
    model, frame, values = scored
    target = frame["y", "other"] if job == "several" else frame["y"]
    check(model, frame, metric, reference(target.to_numpy(), values, sample_weight=frame["w"].to_numpy()))


def ndcg(y, scores, k):
    return sk.ndcg_score([2.0**y - 1], [scores], k=k)


def average_precision(y, scores, k):
    """Of equal scores, the relevant rows come last."""
    hits = [relevance > 0 for _, relevance in sorted(zip(-scores, y, strict=True))]
    return sum(np.mean(hits[: at + 1]) for at, hit in enumerate(hits[:k]) if hit) / min(sum(hits), k or len(y))


@pytest.mark.parametrize("job", ["rank"])
@pytest.mark.parametrize("k", [None, 1, 5, 1000])
@pytest.mark.parametrize(("name", "reference"), [("ndcg", ndcg), ("map", average_precision)])
def test_metrics_of_queries_skip_those_with_nothing_relevant(scored, name, reference, k):
    model, frame, values = scored
    frame = frame.with_columns(pl.col("y") * (pl.col("query") > 2), s=values)
    queries = [rows for rows in frame.partition_by("query") if rows["y"].sum()]
    each = [reference(rows["y"].to_numpy(), rows["s"].to_numpy(), k) for rows in queries]
    check(
        model, frame, f"{name}@{k}" if k else name, np.average(each, weights=[rows["w"].mean() for rows in queries])
    )


@pytest.mark.parametrize("job", ["cox", "aft"])
def test_concordance(scored, job):
    model, frame, values = scored
    time, seen, w = (frame[name].to_numpy() for name in ("y", "seen", "w"))
    pairs = np.outer(w * seen, w) * (time[:, None] < time)
    agreement = np.sign(values[:, None] - values) * (1 if job == "cox" else -1)
    check(model, frame, "concordance", np.average((agreement + 1) / 2, weights=pairs))


@pytest.mark.parametrize("job", ["cox"])
def test_cox_likelihood(scored):
    model, frame, risk = scored
    time, seen, w = (frame[name].to_numpy() for name in ("y", "seen", "w"))
    check(
        model,
        frame,
        "cox_nloglik",
        np.average(np.log((time[:, None] <= time) @ (w * risk) / risk), weights=w * seen),
    )


@pytest.mark.parametrize(
    ("name", "law"), [("normal", stats.norm), ("logistic", stats.logistic), ("extreme", stats.gumbel_l)]
)
def test_aft_likelihood(name, law):
    model, frame = fit("aft", aft_distribution=name, aft_scale=0.4), weighted(data("aft", seed=1))
    noise, log_time = law(predicted(model, frame, "raw"), 0.4), np.log(frame["y"].to_numpy())
    terms = np.where(frame["seen"], noise.logpdf(log_time) - log_time, noise.logsf(log_time))
    check(model, frame, "aft_nloglik", -np.average(terms, weights=frame["w"]))


def test_several_metrics_and_a_function_are_recorded_and_the_last_decides():
    valid, asked = weighted(data("binary", seed=1)), ["logloss", "auc", sk.roc_auc_score]
    options = {"weight": "w", "valid": valid, "class_weight": None, "learning_rate": 0.5, "n_estimators": None}
    model = fit("binary", weighted(data("binary")), metric=asked, **options)
    history = model.history.pivot("metric", index="round", values="value")
    assert history["roc_auc_score"].to_list() == pytest.approx(history["auc"].to_list())
    assert model.n_rounds == history["roc_auc_score"].arg_max() + 1
    again = valid.boost.evaluate(model, asked, weight="w")
    assert again["metric"].to_list() == history.columns[1:]
    assert tuple(again["value"]) == history.row(model.n_rounds - 1)[1:]


@pytest.mark.parametrize("higher_is_better", [False, True])
def test_a_function_says_which_way_is_better(higher_is_better):
    def distance(target, prediction):
        return np.abs(target - prediction).mean()

    distance.higher_is_better = higher_is_better
    with pytest.warns(BoostWarning, match="higher_is_better") if higher_is_better else nullcontext():
        model = fit("gamma", valid=0.3, metric=distance, n_estimators=4, early_stopping_rounds=2)
    assert model.n_rounds == (1 if higher_is_better else 4)


def test_a_function_must_return_one_number():
    with pytest.raises(OptionError, match="one number"):
        fit("gamma", metric=lambda target, prediction: target - prediction)
