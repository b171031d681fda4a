"""One tree for all outputs: its splits and vectors against NumPy, and the promises that every model keeps."""

import functools
from unittest import mock

import numpy as np
import polars as pl
import pytest
import seams
from frames import raw, shuffled
from numpy.testing import assert_allclose, assert_array_equal

import plboost
from plboost.api.model import ensemble_of
from plboost.tree.shared import draw_projection

SHARED = {"multi_strategy": "multi_output_tree", "n_estimators": 4, "max_depth": 3, "learning_rate": 0.5}
FEATURES = ["a", "b", "kind", *(f"rare {k}" for k in range(16))]
NUMBERS = [f"y{k}" for k in range(6)]


def log_cosh(target, raw):
    return np.tanh(raw - target), 1.1 - np.tanh(raw - target) ** 2


JOBS = {
    "three classes": {"target": "three"},
    "seven classes": {"target": "seven"},
    "two targets": {"target": NUMBERS[:2]},
    "six targets": {"target": NUMBERS},
    "quantiles": {"target": "y0", "objective": "quantile", "quantiles": [0.1, 0.3, 0.5, 0.7, 0.9]},
    "function": {"target": NUMBERS[:5], "objective": log_cosh},
}
OPTIONS = [
    {},
    {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20, "min_child_samples": 7, "weight": "counts"},
    {"split_noise": 30, "label_penalty": 1, "reg_alpha": 0.5, "weight": "fractions", "max_cached_hist_node": 3},
    {"subsample": 0.7, "colsample_bytree": 0.7, "colsample_bynode": 0.7, "valid": 0.2},
    {"subsample": 0.4, "sampling_method": "gradient_based", "tree_method": "approx"},
    {"monotone_constraints": {"a": 1}, "interaction_constraints": [["a", "b"], ["b", "kind"]], "max_bin": 400},
]
jobs = pytest.mark.parametrize("job", JOBS)


@functools.cache
def data(n_rows=900):
    rng = np.random.default_rng(0)
    (a, b), kind = rng.normal(size=(2, n_rows)).round(1), rng.integers(6, size=n_rows)
    rare = rng.integers(1, 4, (16, n_rows)) * (rng.random((16, n_rows)) < 0.1)
    signals = rng.normal(size=(7, 5)) @ [a, np.sin(2 * b), kind % 2, kind % 3, rare[0] - rare[1]]
    signals += rng.normal(size=signals.shape) / 2
    features = [np.where(rng.random(n_rows) < 0.1, np.nan, a), b, kind.astype(str), *rare]
    others = {"counts": rng.integers(1, 4, n_rows), "fractions": rng.uniform(0.1, 3, n_rows)}
    classes = {"three": signals[:3].argmax(axis=0).astype(str), "seven": signals.argmax(axis=0).astype(str)}
    return pl.DataFrame(dict(zip(FEATURES + NUMBERS, [*features, *signals], strict=False)) | others | classes)


def fit(job, frame=None, **options):
    return plboost.fit(data() if frame is None else frame, **SHARED | {"features": FEATURES} | JOBS[job] | options)


def derivatives(job, scores):
    target = JOBS[job]["target"]
    if isinstance(target, list):
        return scores - data()[target].to_numpy(), np.ones(scores.shape)
    p = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return p - (data()[target].to_numpy()[:, None] == np.unique(data()[target])), 2 * p * (1 - p)


def best_gain(rows, g, h, l2, l1, least):
    """Of all cuts of the numbers, and of the categories in the order of each bucket."""

    def score(own):
        return (np.maximum(abs(g[own].sum(axis=0)) - l1, 0) ** 2 / (h[own].sum(axis=0) + l2)).sum()

    lefts = []
    for name in FEATURES:
        values = data()[name].to_numpy()
        if name == "kind":
            seen = np.unique(values[rows])
            ratios = [
                g[own].sum(axis=0) / (h[own].sum(axis=0) + l2) for own in (rows & (values == k) for k in seen)
            ]
            lefts += [np.isin(values, seen[order[:k]]) for order in np.argsort(ratios, axis=0).T for k in range(6)]
        else:
            lefts += [side for cut in np.unique(values[rows]) for side in (values <= cut, values > cut)]
    valid = [left for left in lefts if min(h[rows & left].sum(), h[rows & ~left].sum()) >= least]
    return max((score(rows & left) + score(rows & ~left) - score(rows) for left in valid), default=0)


@pytest.mark.parametrize("job", list(JOBS)[:4])
@pytest.mark.parametrize(("l2", "l1", "least"), [(1.0, 0.0, 0.5), (20.0, 3.0, 9.5)])
def test_each_split_is_the_best_and_each_vector_is_newtons(job, l2, l1, least):
    options = {"reg_lambda": l2, "reg_alpha": l1, "min_child_weight": least}
    drawn = []

    def note(*arguments):
        drawn.append(draw_projection(*arguments))
        return drawn[-1]

    with mock.patch("plboost.training.member.draw_projection", note):
        model = fit(job, n_estimators=2, **options)
    before, (buckets, signs) = raw(fit(job, n_estimators=1, **options), data()), drawn[1]
    (g, h), n_outputs = derivatives(job, before), len(buckets)
    members = np.eye(buckets.max() + 1)[buckets]
    tree, leaves = model.trees().filter(tree=n_outputs), model.predict(data(), "leaf").to_numpy()[:, -1]
    rows = {}
    for node, left, gain, cover in tree.reverse().select("node", "left", "gain", "cover").iter_rows():
        own = rows[node] = leaves == node if left is None else rows[left] | rows[left + 1]
        assert cover == pytest.approx(h[own].sum() / n_outputs, rel=1e-4)
        if left is None:
            sums = g[own].sum(axis=0)
            step = -0.5 * (sums - sums.clip(-l1, l1)) / (h[own].sum(axis=0) + l2)
            assert_allclose(raw(model, data().filter(own)) - before[own], np.tile(step, (own.sum(), 1)), 1e-6, 1e-9)
        else:
            expected = best_gain(own, g * signs @ members, h @ members, l2, l1, least * n_outputs)
            assert gain * n_outputs == pytest.approx(expected, rel=1e-3)
    assert len(rows) > 5


@pytest.mark.parametrize("rate", [1.0, 0.5])
@pytest.mark.parametrize("n_threads", [1, 2])
def test_small_nodes_that_keep_no_histogram_change_nothing(rate, n_threads):
    options = OPTIONS[1] | {"features": ["a", "b", "kind"], "max_leaves": 60, "colsample_bynode": rate}
    with mock.patch("plboost.backends.cpu.backend.CpuBackend.programs", return_value=None):
        expected = fit("seven classes", **options)
    assert fit("seven classes", **options, n_threads=n_threads).to_bytes() == expected.to_bytes()


def test_projections_are_even_and_vary():
    drawn = [draw_projection(10, key, False) for key in range(20)]
    assert all(np.bincount(buckets).tolist() == [3, 3, 2, 2] for buckets, _ in drawn)
    assert len({buckets.tobytes() for buckets, _ in drawn}) == 20
    assert abs(np.mean([signs for _, signs in drawn])) < 0.2


@jobs
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options)[:30])
def test_the_same_rows_give_the_same_bytes(job, options):
    options = {name: value for name, value in options.items() if "classes" not in job or "monotone" not in name}
    expected = fit(job, sparse_threshold=0, n_threads=1, **options).to_bytes()
    assert fit(job, shuffled(data()), n_threads=3, **options).to_bytes() == expected
    with seams.small_pages(250):
        assert fit(job, **options | {"max_cached_hist_node": 4}).to_bytes() == expected
    assert plboost.load(expected).to_bytes() == expected


def test_large_nodes_that_threads_share():
    frame, options = data(40_000), {"n_estimators": 2, "min_child_samples": 5}
    expected = fit("two targets", frame, n_threads=1, sparse_threshold=0, **options).to_bytes()
    assert fit("two targets", frame, n_threads=5, **options).to_bytes() == expected


@pytest.mark.parametrize("job", ["seven classes", "two targets"])
def test_a_weight_is_a_count(job):
    copies = data()[np.repeat(np.arange(len(data())), data()["counts"])]
    assert_allclose(raw(fit(job, weight="counts"), data()), raw(fit(job, copies), data()), atol=1e-12)


@jobs
def test_it_learns_about_as_well_as_a_tree_for_each_output(job):
    options = {"frame": data(6000), "n_estimators": 60, "learning_rate": 0.3, "max_depth": 4, "valid": 0.3}
    apart = fit(job, **options, multi_strategy="one_output_per_tree").history["value"].min()
    assert fit(job, **options).history["value"].min() < 1.1 * apart


@pytest.mark.parametrize("scale", [1e-60, 1e-8, 1e60])
def test_each_target_has_its_own_scale(scale):
    """The one that is far larger chooses the splits. Beyond the range of Float32, vectors are Float64."""
    frame = data().with_columns(y1=pl.col("y0") * scale)
    scores = raw(plboost.load(fit("two targets", frame).to_bytes()), frame)
    assert_allclose(scores[:, 1] / scale, scores[:, 0], atol=1e-5)
    assert scores[:, 0].std() > 0.5 * frame["y0"].std()


@pytest.mark.parametrize("job", ["two targets", "six targets", "quantiles"])
@pytest.mark.parametrize("sign", [1, -1])
def test_monotone_constraints_hold_for_every_output(job, sign):
    model = fit(job, n_estimators=20, max_depth=4, monotone_constraints={"b": sign})
    scores = np.array([raw(model, data().head(100).with_columns(b=b)) for b in np.linspace(-3, 3, 25)])
    assert (sign * np.diff(scores, axis=0) >= 0).all()


def test_limits_on_leaves():
    model = fit("six targets", max_delta_step=0.25, min_child_samples=60, max_depth=6)
    assert model.trees()["value"].abs().max() == 0.125
    leaves = model.predict(data(), "leaf").to_numpy().T
    assert 60 <= min(np.unique(own, return_counts=True)[1].min() for own in leaves) < 70


def test_with_one_output_the_strategies_are_alike():
    options = {"target": "y0", "features": FEATURES}
    apart = plboost.fit(data(), **SHARED | options | {"multi_strategy": "one_output_per_tree"})
    assert plboost.fit(data(), **SHARED | options).trees().equals(apart.trees())


@jobs
def test_training_on_and_resuming_give_the_trees_of_one_fit(job, tmp_path):
    whole, path = fit(job, subsample=0.8), tmp_path / "checkpoint"
    fit(job, subsample=0.8, checkpoint=path, callbacks=[lambda round: round.round == 3])
    assert path.exists()
    assert fit(job, subsample=0.8, checkpoint=path).to_bytes() == whole.to_bytes()
    continued = fit(job, n_estimators=2, init_model=fit(job, n_estimators=2))
    assert_allclose(raw(continued, data()), raw(fit(job), data()), atol=1e-3)


@pytest.mark.parametrize("first", ["one_output_per_tree", "multi_output_tree"])
def test_a_model_can_change_its_strategy(first):
    (second,) = {"one_output_per_tree", "multi_output_tree"} - {first}
    earlier = fit("seven classes", multi_strategy=first)
    model = fit("seven classes", multi_strategy=second, init_model=earlier, metric="logloss")
    model = plboost.load(model.to_bytes())
    assert model.trees().filter(pl.col("tree") < 28).equals(earlier.trees())
    assert ensemble_of(model, "model").forest.n_trees == 4 + 28
    assert data().boost.evaluate(model, "logloss")["value"][0] == model.history["value"][-1]


def test_early_stopping_keeps_the_best_round():
    train, valid = data().head(300), data().tail(600)
    model = fit("seven classes", train, valid=valid, n_estimators=500, learning_rate=1.0, early_stopping_rounds=3)
    assert model.options["n_estimators"] == model.history["value"].arg_min() + 1 == len(model.history) - 3
    assert valid.boost.evaluate(model, "logloss")["value"][0] == model.history["value"].min()


@pytest.mark.parametrize("job", ["seven classes", "two targets"])
def test_callers_see_a_tree_for_each_output(job):
    model = fit(job)
    scores, trees, leaves = raw(model, data()), model.trees(), model.predict(data(), "leaf").to_numpy()
    n_outputs, added = scores.shape[1], np.zeros(scores.shape)
    assert leaves.shape[1] == trees["tree"].n_unique() == 4 * n_outputs
    for number, own in enumerate(leaves.T):
        added[:, number % n_outputs] += trees.filter(tree=number)["value"].to_numpy()[own]
    assert_allclose(scores - added, np.tile(scores[0] - added[0], (len(scores), 1)), atol=1e-12)
    shap = [own.struct.unnest().sum_horizontal() for own in model.predict(data(), "shap").struct.unnest()]
    assert_allclose(np.transpose(shap), scores, atol=1e-9)
    totals = model.importance().select("gain", "splits").sum().row(0)
    assert totals == pytest.approx((trees["gain"].sum(), trees["gain"].count()))
    assert_array_equal(model.predict(data().head(3), "raw"), model.predict(data(), "raw").head(3))


def test_effort_needs_something_to_choose():
    with pytest.raises(plboost.OptionError, match="`effort` has no effect beside `n_estimators`"):
        fit("two targets", effort="best")
    model = fit("two targets", n_estimators=None, effort="fast")
    again = plboost.fit(data(), NUMBERS[:2], features=FEATURES, **model.options)
    assert again.trees().equals(model.trees())
