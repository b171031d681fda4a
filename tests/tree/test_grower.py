"""Whole trees and the scores that they leave, from the real grower and backend against the naive grower."""

import dataclasses
import functools
import itertools
from unittest import mock

import naive
import numpy as np
import polars as pl
import pytest
import seams
from numpy.testing import assert_allclose, assert_array_equal

LEVELS = {"max_depth": 5}
BEST_FIRST = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 24}
policies = pytest.mark.parametrize("policy", [LEVELS, BEST_FIRST], ids=["depthwise", "lossguide"])


def sample(n_rows, n_noise, n_labels, seed):
    """Features of every kind, and a signal that depends on them and on where they are missing."""
    rng = np.random.default_rng(seed)
    smooth, holes, other_holes = rng.normal(size=(3, n_rows))
    few, code, flag = rng.integers(5, size=n_rows), rng.integers(n_labels, size=n_rows), rng.random(n_rows) < 0.3
    gone, noise = rng.random((3, n_rows)) < 0.15, rng.normal(size=(n_noise, n_rows))
    signal = np.sin(2 * smooth) + np.where(gone[0], 2, holes) * flag + np.where(gone[1], -2, other_holes) / 2
    signal += np.where(gone[2], 1, np.sin(code * 7.0)) + (few % 2) + noise[::-7].sum(axis=0) / 2
    columns = {
        "constant": np.ones(n_rows),
        "few": few,
        "flag": flag,
        "holes": np.where(gone[0], np.nan, holes),
        "label": pl.Series(np.where(gone[2], np.nan, code), nan_to_null=True).cast(pl.String),
        "label_complete": pl.Series((code + few) % 6).cast(pl.String),
        "other_holes": np.where(gone[1], np.nan, other_holes),
        "smooth": smooth,
        "smooth_twin": smooth,  # every gain of it is a tie
    }
    frame = pl.DataFrame(columns | {f"z{k:02}": values for k, values in enumerate(noise)})
    return frame, signal + rng.normal(size=n_rows) / 2


@functools.cache
def task(n_rows=3001, objective="squared_error", n_noise=0, n_labels=12, max_bin=64, stress=None):
    (train, signal), (valid, _) = sample(n_rows, n_noise, n_labels, 0), sample(2500, n_noise, n_labels + 2, 1)
    rng, n_classes = np.random.default_rng(2), {"binary": 2, "multiclass": 3}.get(objective)
    target = np.digitize(signal, [0.5, 1.5][: n_classes - 1]).astype(float) if n_classes else signal
    is_rare = train["flag"].to_numpy() & (rng.random(n_rows) < 0.002)
    target = target + 1e6 * is_rare if stress == "outliers" else target
    weights = {
        "counts": rng.integers(1, 6, n_rows).astype(float),
        "fractions": rng.lognormal(size=n_rows),
        "heavy rows": np.where(is_rare, 1e6, 0.5),
    }.get(stress)
    index, objective = seams.index_of(train, max_bin), seams.objective_of(objective, n_classes)
    # Equal scores would give equal gradients, and so gains that differ by rounding alone.
    scores, valid_scores = (rng.normal(size=(objective.n_outputs, len(rows))) / 4 for rows in (train, valid))
    return seams.Task(objective, index, target, weights, scores, seams.binned_by(index.cuts, valid), valid_scores)


@functools.cache
def stored(page_rows, threshold, n_rows=3001, **given):
    """The problem in pages. Its noise is mostly one value or missing, and so can be stored sparsely."""
    given, rng = task(n_rows, **given), np.random.default_rng(3)
    frames = [sample(n, 0, 12, seed)[0] for n, seed in ((n_rows, 0), (2500, 1))]
    rare = [rng.random((4, len(frame))) < 0.1 for frame in frames]
    train, valid = (
        frame.with_columns(
            rare_first=pl.when(pl.Series(is_rare[0])).then(pl.col("smooth").abs()).otherwise(0),
            rare_label=pl.when(pl.Series(is_rare[1])).then("label").otherwise(pl.lit("3.0")),
            rare_middle=pl.when(pl.Series(is_rare[2])).then("holes").otherwise(0),
            rare_missing=pl.when(pl.Series(is_rare[3])).then("smooth"),
        )
        for frame, is_rare in zip(frames, rare, strict=True)
    )
    with seams.small_pages(page_rows):
        index = seams.index_of(train, max(cuts.n_bins for cuts in given.index.cuts), sparse_threshold=threshold)
        valid_index = seams.binned_by(index.cuts, valid, sparse_threshold=threshold)
    target = given.target + [3, -3, 4, -4] @ rare[0]
    return dataclasses.replace(given, index=index, valid_index=valid_index, target=target)


def integer_gradients(task, scores, output, factors):
    derivatives = naive.derivatives(task.objective.name, task.target, scores, output)
    return naive.as_integers(*derivatives, task.weights, task.targets.has_count_weights(), factors)


def assert_same_tree(tree, expected):
    splits = [node.best for node in expected if node.left >= 0]
    assert tree.nodes["left"].tolist() == [node.left for node in expected]
    inner = tree.nodes[tree.nodes["left"] >= 0]
    assert inner[["feature", "bin", "missing_left", "is_set"]].tolist() == [
        (split.feature, split.bin, split.missing_left, bool(split.members)) for split in splits
    ]
    sets = [np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist() for words in tree.sets]
    assert sets == [split.members for split in splits if split.members]
    assert_array_equal(tree.nodes["cover"], [node.cover for node in expected])
    assert_allclose(tree.nodes["value"], [node.value for node in expected], rtol=1e-13)
    assert_allclose(inner["gain"], [split.gain for split in splits], rtol=1e-6)


@pytest.fixture(params=["cpu"])
def check(request):
    """Train on one backend, compare every tree and all scores with the naive grower's, and return the trainer."""

    def check(task, n_rounds=2, in_batches=False, **given):
        given = {"device": request.param, "n_threads": 2, "learning_rate": 0.3} | given
        params = seams.params_of(**given)
        columns = {"train": seams.bins_of(task.index), "valid": seams.bins_of(task.valid_index)}
        scores = {"train": task.scores.copy(), "valid": task.valid_scores.copy()}
        is_categorical = [cuts.feature.kind == "category" for cuts in task.index.cuts]
        with seams.open_trainer(task, in_batches, **given) as trainer:
            for _ in range(n_rounds):
                before = scores["train"].copy()
                for output, (tree, factors) in enumerate(trainer.grow_round()):
                    triples = integer_gradients(task, before, output, factors)
                    expected = naive.Grower(columns["train"], is_categorical, triples, factors, params).grow()
                    assert_same_tree(tree, expected)
                    for part in scores:
                        scores[part][output] += naive.tree_values(expected, columns[part])
                        assert_allclose(trainer.backend.scores(part), scores[part], rtol=1e-12, atol=1e-12)
        return trainer

    return check


@policies
@pytest.mark.parametrize("objective", ["squared_error", "binary", "multiclass"])
def test_objectives(check, policy, objective):
    nodes = np.concatenate([tree.nodes for tree in check(task(objective=objective), **policy).trees])
    kinds = set(nodes[nodes["left"] >= 0][["is_set", "missing_left"]].tolist())
    assert kinds == {(True, False), (False, True), (False, False)}


@policies
@pytest.mark.parametrize(
    "option",
    [
        {"max_depth": 1},
        {"max_depth": 3},
        {"max_leaves": 1},
        {"max_leaves": 2},
        {"max_leaves": 11},
        {"min_child_weight": 150.5},
        {"min_child_samples": 150},
        {"min_child_samples": 2000},
        {"min_split_loss": 40},
        {"reg_lambda": 0, "min_child_weight": 0},
        {"reg_lambda": 200},
        {"reg_alpha": 30},
        {"max_delta_step": 0.7},
        {"reg_alpha": 5, "max_delta_step": 1.5, "min_child_samples": 20, "min_split_loss": 2},
    ],
    ids=lambda option: ",".join(f"{name}={value}" for name, value in option.items()),
)
def test_tree_options(check, policy, option):
    check(task(stress="fractions"), **policy | option)


@policies
def test_weights_that_are_counts(check, policy):
    counted = task(objective="binary", stress="counts")
    assert counted.targets.has_count_weights()
    check(counted, **policy, min_child_samples=30)


@policies
def test_a_tree_of_rows_in_memory_is_one_call(policy):
    options = {"colsample_bynode": 0.7, "interaction_constraints": [["few", "smooth"]]}
    with seams.open_trainer(task(), **policy, **options) as trainer:
        trainer.grower._proceed = proceed = mock.Mock(wraps=trainer.grower._proceed)
        ((tree, _),) = trainer.grow_round()
    assert len(tree.nodes) > 20
    assert proceed.call_count == 1


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
@pytest.mark.parametrize("max_leaves", [0, 150])
def test_trees_with_no_limit_on_depth(check, in_batches, grow_policy, max_leaves):
    trainer = check(
        task(600), 1, in_batches, grow_policy=grow_policy, max_depth=0, max_leaves=max_leaves, reg_lambda=0.01
    )
    assert len(trainer.trees[0].nodes) > 256


@pytest.mark.parametrize("n_rows", [1, 2, 5, 63])
def test_a_handful_of_rows(check, n_rows):
    check(task(n_rows), n_threads=5)


@policies
@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_several_shards(check, policy, n_threads):
    check(task(70_001), **policy, n_threads=n_threads, min_child_samples=100)


@policies
@pytest.mark.parametrize("n_threads", [1, 5])
def test_several_groups_of_features(check, policy, n_threads):
    trainer = check(task(9000, n_noise=60), 1, **policy, n_threads=n_threads)
    assert trainer.trees[0].nodes["feature"].max() >= 32


@pytest.mark.parametrize(
    ("n_noise", "given", "options"),
    [
        (16, {}, {}),
        (19, {"max_bin": 2000}, {"n_threads": 1}),
        (21, {}, {"min_child_samples": 20, "n_threads": 5}),
        (23, {}, BEST_FIRST),
    ],
    ids=str,
)
def test_wide_rows(check, n_noise, given, options):
    with seams.without_bundles:
        trainer = check(task(30_000, n_noise=n_noise, **given), 1, **{"max_depth": 5} | options)
    assert seams.row_lengths(trainer.backend) == {32}


@pytest.mark.parametrize("stress", ["outliers", "heavy rows"])
def test_wide_rows_whose_cells_fill_up(check, stress):
    trainer = check(task(150_000, n_noise=21, stress=stress), 1, max_depth=4, n_threads=1)
    assert seams.row_lengths(trainer.backend) == {32}
    assert not seams.has_packed_histograms(trainer.backend)


@pytest.mark.parametrize("n_threads", [2, 8])
def test_merging_grows_with_the_threads_and_not_with_the_nodes(n_threads):
    merged = {}
    with seams.open_trainer(task(200_000), in_batches=True, n_threads=n_threads, max_depth=8) as trainer:
        backend = trainer.backend.backend

        def build(tree, constraints, jobs):
            backend.build_histograms(tree, constraints, jobs)
            merged[len(jobs)] = seams.merged_parts(backend, len(jobs))

        trainer.backend.build_histograms = build
        list(trainer.grow_round())
    assert max(merged) > 50
    assert n_threads - 1 <= merged[1] <= max(merged.values()) < 4 * n_threads


@policies
def test_wide_bins(check, policy):
    wide = task(9000, n_labels=400, max_bin=2000)
    assert wide.index.dtype == np.uint16
    assert check(wide, **policy).trees[0].nodes["bin"].max() > 255


@policies
@pytest.mark.parametrize("n_slots", [1, 3, 5, None])
def test_eviction_changes_nothing(check, policy, n_slots):
    trainer = check(task(), in_batches=True, **policy, max_cached_hist_node=n_slots, min_child_samples=5)
    built_without_parent = [built for built, derived in trainer.backend.jobs if built and derived < 0]
    assert bool(built_without_parent) == (n_slots is not None)


@pytest.mark.parametrize(("stress", "bits"), [(None, 12), ("fractions", 12), ("outliers", 16), ("heavy rows", 16)])
def test_uneven_gradients_get_more_bits(stress, bits):
    given = task(300_000, stress=stress)
    with seams.open_trainer(given, max_depth=1) as trainer:
        ((_, factors),) = trainer.grow_round()
    assert 2 ** (bits - 1) < abs(integer_gradients(given, given.scores, 0, factors)[:, 0]).mean() <= 2**bits


@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize("stress", ["outliers", "heavy rows"])
def test_sums_beyond_a_packed_cell(check, stress, n_threads):
    large = task(200_000, stress=stress)
    (scale,) = check(large, 1, max_depth=3, n_threads=n_threads).scales
    triples = integer_gradients(large, large.scores, 0, (2.0**scale.grad, 2.0**scale.hess))
    assert max(abs(naive.histogram(column, triples)).max() for column in seams.bins_of(large.index)[1:]) > 2**32


@pytest.mark.parametrize(
    ("n_rows", "shift", "is_packed"), [(65_000, 0, True), (66_000, 0, False), (65_000, 0.25, False)]
)
@seams.with_large_sums
def test_histograms_stay_packed_while_no_sum_can_overflow(check, n_rows, shift, is_packed):
    given = task(n_rows)
    signs = np.where(given.index.bins(7) > 32, 1, -1)
    halves = dataclasses.replace(given, target=given.scores[0] + 0.99 * signs * (1 + shift * signs))
    assert seams.has_packed_histograms(check(halves, 1, max_depth=2).backend) == is_packed


@pytest.mark.parametrize("n_threads", [1, 2])
@seams.with_large_sums
def test_a_sparse_bin_beyond_a_packed_cell(check, n_threads):
    given = stored(200_000, 1, 200_000)
    assert given.index.hits[given.index.offsets[1] + 1 :][:5].min() << 16 > 2**31
    steps = dataclasses.replace(given, target=given.index.bins(1) % 2.0)
    assert check(steps, 1, max_depth=1, n_threads=n_threads).trees[0].nodes["feature"][0] == 1


@policies
@pytest.mark.parametrize(("page_rows", "threshold"), [(3001, 0.2), (3001, 1), (700, 0), (700, 0.2), (100, 1)])
@pytest.mark.parametrize(
    "option", [{}, {"min_child_samples": 9, "max_cached_hist_node": 3}], ids=["plain", "counts"]
)
def test_pages_and_sparse_columns(check, policy, page_rows, threshold, option):
    given = stored(page_rows, threshold)
    features = np.concatenate([tree.nodes["feature"] for tree in check(given, **policy, **option).trees])
    assert set(features) >= {7, 8, 9, 10}
    assert len(given.index.sparse) == {0: 0, 0.2: 5, 1: 13}[threshold]


@pytest.mark.parametrize(("page_rows", "n_threads"), [(70_001, 1), (70_001, 5), (40_000, 3)])
@pytest.mark.parametrize("threshold", [0.2, 1])
def test_pages_of_several_shards(check, page_rows, n_threads, threshold):
    check(stored(page_rows, threshold, 70_001), 1, max_depth=4, n_threads=n_threads, min_child_samples=100)


@pytest.mark.parametrize(("page_rows", "threshold"), [(3001, 0.2), (3001, 1), (300, 0.2), (130, 1)])
@pytest.mark.parametrize(
    "option", [{}, {"min_child_samples": 3, "max_cached_hist_node": 5}], ids=["plain", "counts"]
)
@seams.tracking_larger_nodes
def test_small_nodes_of_sparse_columns(check, page_rows, threshold, option):
    trainer = check(stored(page_rows, threshold, 300, max_bin=256), max_depth=0, max_leaves=30, **option)
    assert seams.tracked_slots(trainer.backend).any() == (len(trainer.task.index.pages) == 1)
    assert seams.has_packed_histograms(trainer.backend) == (page_rows == 3001)  # the held-out rows have pages too


@pytest.mark.parametrize("n_threads", [1, 5])
@pytest.mark.parametrize(("n_rows", "threshold"), [(3001, 0.2), (70_001, 0.2), (70_001, 1)])
@seams.reading_sparse_columns
def test_a_sparse_root_is_built_from_columns(check, n_rows, threshold, n_threads):
    trainer = check(stored(n_rows, threshold, n_rows), max_depth=3, n_threads=n_threads)
    assert seams.has_packed_histograms(trainer.backend)
    assert set(np.concatenate([tree.nodes["feature"] for tree in trainer.trees])) & set(trainer.task.index.sparse)


@pytest.mark.parametrize(
    "options",
    [{}, {"subsample": 0.7}, {"min_child_samples": 9}, {"max_depth": 0, "max_leaves": 60}, {"weight": "heavy"}],
    ids=str,
)
def test_columns_give_the_model_that_rows_give(options):
    rng, n_rows = np.random.default_rng(0), 140_000
    values = np.where(rng.random((280, n_rows)) < 0.01, rng.random((280, n_rows)), 0)
    heavy = np.where(rng.random(n_rows) < 0.01, 1e4, 0.5)
    frame = pl.DataFrame(dict(zip(map("x{}".format, range(280)), values, strict=True)))
    assert seams.reads_sparse_columns(seams.index_of(frame, sparse_threshold=0.2))
    assert not seams.reads_sparse_columns(seams.index_of(frame[:, :100], sparse_threshold=0.2))
    features, frame = frame.columns, frame.with_columns(y=values[:99].sum(axis=0) + rng.random(n_rows), heavy=heavy)
    options = {"features": features, "n_estimators": 3, "max_cached_hist_node": 4} | options
    with mock.patch("plboost.backends.cpu.sparse.suits", lambda *_: False):
        expected = frame.boost.fit("y", **options).to_bytes()
    assert frame.boost.fit("y", **options).to_bytes() == expected


@seams.tracking_larger_nodes
def test_sparse_histograms_change_their_width_between_trees():
    given, trees = stored(3001, 1, 300, max_bin=256), []
    for widths in ([2, 2, 2, 2], [1, 2, 1, 2]):
        with seams.open_trainer(given, max_depth=0, max_leaves=30, n_threads=1) as trainer:
            for width in widths:
                with seams.histograms_of_width(trainer.backend, width):
                    list(trainer.grow_round())
                assert seams.has_packed_histograms(trainer.backend) == (width == 1)
                assert seams.tracked_slots(trainer.backend).any()
            trees.append([tree.nodes.tolist() for tree in trainer.trees])
    assert trees[0] == trees[1]


@pytest.mark.parametrize("stress", ["outliers", "heavy rows"])
def test_sparse_columns_with_wide_bins_and_large_sums(check, stress):
    wide = stored(4000, 1, 9000, max_bin=2000, stress=stress)
    assert wide.index.dtype == np.uint16
    check(wide, max_depth=4)


@pytest.mark.parametrize("min_child_samples", [1, 2])
@seams.tracking_larger_nodes
def test_histograms_can_be_replaced_by_those_of_other_rows(min_child_samples):
    """A sparse feature's bins that no row of this backend fills are searched too."""
    given = stored(3001, 1, max_bin=256)
    options = {"max_depth": 1, "n_threads": 1, "min_child_samples": min_child_samples}
    rows, offsets = np.arange(3001) < 25, given.index.offsets
    index = given.index.take(rows)
    few = dataclasses.replace(given, index=index, target=9.0 * (index.bins(11) > 70), scores=given.scores[:, rows])
    mirror = np.concatenate([[low, *range(high - 1, low, -1)] for low, high in itertools.pairwise(offsets)])
    found = []
    for order in (np.arange(offsets[-1]), mirror):
        with seams.open_trainer(few, in_batches=True, **options) as trainer:
            backend = trainer.backend.backend

            def build(tree, constraints, jobs, backend=backend, order=order):
                backend.build_histograms(tree, constraints, jobs)
                slots = tree.nodes["slot"][jobs["built"]]
                assert seams.tracked_slots(backend)[slots].all()
                backend.write_histograms(slots, backend.read_histograms(slots)[:, order])

            trainer.backend.build_histograms = build
            found += [tree.nodes[0] for tree, _ in trainer.grow_round()]
    assert found[1]["feature"] == found[0]["feature"] == 11
    assert found[0]["bin"] < 100 < found[1]["bin"]
    assert found[1]["gain"] == pytest.approx(found[0]["gain"])


@pytest.mark.parametrize("max_bin", [64, 2000])
def test_the_forest_scores_as_training_did(max_bin):
    given = task(objective="multiclass", n_labels=100, max_bin=max_bin)
    with seams.open_trainer(given, n_threads=1) as trainer:
        for _ in range(3):
            list(trainer.grow_round())
        added = trainer.backend.scores("valid") - given.valid_scores
    valid, _ = sample(2500, 0, 102, 1)
    assert_allclose(seams.scores_of(trainer.forest(), np.zeros(3), valid), added, atol=1e-12)


@policies
@pytest.mark.parametrize(
    "given", [{"split_noise": 9}, {"label_penalty": 3}, {"split_noise": 2, "min_split_loss": 3}]
)
def test_noise_and_the_label_penalty(check, policy, given):
    trees, plain = (check(task(), **policy, **options).trees for options in (given, {}))
    assert trees[0].nodes["gain"].tolist() != plain[0].nodes["gain"].tolist()
