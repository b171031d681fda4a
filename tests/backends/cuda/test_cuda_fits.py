"""Whole fits on the CUDA backend give the CPU's bytes: in the emulator, and on a GPU if there is one."""

from contextlib import nullcontext, suppress

import emulator
import numpy as np
import pyarrow as pa
import pytest
from cuda_cases import POINTWISE, WRAPPING, assert_same_model, columns, cramped, emulated, fit, on_linux
from seams import with_large_sums

from plboost import BoostWarning, DataError, DeviceError
from plboost.backends import list_gpus, open_backend
from plboost.backends.cuda.gpu import Gpu
from plboost.backends.cuda.metrics import Metrics
from plboost.backends.protocol import JOB, NODE, SPLIT, SPLIT_PARAMS, SplitConstraints, Tree
from plboost.backends.workload import Rows, Workload
from plboost.data.column import Column
from plboost.index.gradient_index import build_index, index_by
from plboost.metrics import find_metrics
from plboost.model.file import to_bytes
from plboost.objectives.classification import Binary, Multiclass
from plboost.objectives.regression import Gamma, Huber, Poisson, SquaredError, Tweedie
from plboost.objectives.targets import Targets, TargetSchema
from plboost.runtime.thread_pool import ThreadPool
from plboost.training.arrow import fit_table

DEVICES = [pytest.param("emulator", marks=on_linux)]
with suppress(DeviceError):
    DEVICES += ["hardware"] * bool(list_gpus())

LEVELS, BEST_FIRST = {}, {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 24}
policies = pytest.mark.parametrize("policy", [LEVELS, BEST_FIRST], ids=["depthwise", "lossguide"])
LABELS = {"objective": "binary", "target": ["truth", "observed"], "valid": 0.3, "metric": ["error", "logloss"]}
OVERLAPPING = [["few", "smooth"], ["smooth", "label"], ["few", "label", "holes"]]


def cases(*options):
    names = [
        ",".join(f"{name}={getattr(v, '__name__', v)}"[:40].partition("<")[0] for name, v in each.items())
        for each in options
    ]
    return pytest.mark.parametrize("case", options, ids=names)


@pytest.fixture(params=DEVICES)
def gpu(request):
    """A context in which `device="cuda"` works. Its settings are the emulator's, and mean nothing to hardware."""
    return emulated if request.param == "emulator" else lambda *args, **settings: nullcontext()


@pytest.fixture
def check(gpu):
    def check(limits=emulator.SMALL, checks_races=False, **case):
        with gpu(limits, checks_races=checks_races):
            return assert_same_model(**case)

    return check


def log_cosh(target, raw):
    return np.tanh(raw - target), 1.1 - np.tanh(raw - target) ** 2


@policies
@cases(
    {"objective": "squared_error"},
    {"objective": "squared_error", "target": ["number", "positive"]},
    {"objective": "absolute_error"},
    {"objective": "quantile", "quantiles": [0.2, 0.9], "valid": 0.3},
    {"objective": "huber", "huber_slope": 0.7},
    {"objective": "poisson", "target": "class", "exposure": "fractions"},
    {"objective": "gamma", "target": "positive"},
    {"objective": "tweedie", "target": "class", "tweedie_variance_power": 1.3},
    {"objective": "binary", "target": "truth", "offset": "fractions"},
    {"objective": "multiclass", "target": "class", "class_weight": "balanced", "valid": 0.3},
    LABELS,
    {"objective": "rank", "target": "class", "group": "query"},
    {"objective": "cox", "target": "positive", "event": "observed"},
    {"objective": "aft", "target": "positive", "event": "observed"},
    {"objective": log_cosh, "target": ["number", "positive"]},
)
def test_objectives(check, policy, case):
    assert set(check(**policy, **case)["missing_left"]) == {0, 1}


@policies
@cases(
    {"max_depth": 1},
    {"max_leaves": 11},
    {"min_child_weight": 150.5},
    {"min_child_samples": 150, "weight": "fractions"},
    {"min_split_loss": 40},
    {"reg_lambda": 0, "min_child_weight": 0},
    {"reg_lambda": 200},
    {"reg_alpha": 30},
    {"max_delta_step": 0.7},
    {"split_noise": 8, "label_penalty": 1, "weight": "counts"},
    {"split_noise": 30, "label_penalty": 2, "min_child_samples": 20, "min_split_loss": 2, "reg_alpha": 1},
    {"weight": "counts", "target": "truth"},
    {"weight": "fractions", "target": "truth"},
    {"monotone_constraints": {"smooth": 1, "holes": -1, "few": 1}},
    {"monotone_constraints": {"smooth": 1}, "objective": "absolute_error"},
    {"interaction_constraints": OVERLAPPING},
    {"interaction_constraints": OVERLAPPING, "colsample_bynode": 0.7, "max_cached_hist_node": 4},
    {"interaction_constraints": [["flag", "constant"]] * 70 + OVERLAPPING},
    {"subsample": 0.6, "min_child_samples": 10},
    {"subsample": 0.6, "objective": "absolute_error"},
    {"subsample": 0.3, "sampling_method": "gradient_based", "target": "truth", "weight": "fractions"},
    {"colsample_bytree": 0.6, "colsample_bylevel": 0.8, "colsample_bynode": 0.8, "seed": 5},
    {"max_cached_hist_node": 1},
    {"max_cached_hist_node": 5, "min_child_samples": 5},
    {"metric": ["mae", "rmse"]},
)
def test_options(check, policy, case):
    assert len(check(**policy | case))


@pytest.mark.parametrize("scored", [{}, {"valid": 0.3, "weight": "fractions"}], ids=["train", "weighted valid"])
@cases(*POINTWISE)
def test_metrics_on_the_device(check, scored, case):
    assert len(check(max_depth=2, **scored | case))


def rmse(target, prediction):
    return np.abs(target - prediction).max()


@cases(
    {"metric": ["logloss", "auc", "error"], "target": "truth"},
    {"metric": [rmse, "mae"]},
    {"metric": ["mae", "rmse"], "objective": "quantile", "quantiles": [0.51, 0.5]},
    {"metric": ["huber", "rmse", "mae"], "objective": "huber", "target": ["number", "positive"]},
)
def test_metrics_on_the_host(check, case):
    assert len(check(max_depth=2, valid=0.3, **case))


@pytest.mark.parametrize("kind", [SquaredError, Huber, Poisson, Gamma, Tweedie, Binary, Multiclass])
def test_each_row_has_the_loss_of_the_host(gpu, kind):
    """One row at a time: in a mean of many, a wrong order of operations is rounded away."""
    schema, rng = TargetSchema("y", classes=list(range(4))), np.random.default_rng(0)
    objective = kind(schema, {"huber_slope": 0.7, "tweedie_variance_power": 1.3, "max_delta_step": 0.7})
    metrics = [each for each in find_metrics(objective.metrics, objective) if each.row_loss]
    assert len(metrics) >= 2
    for target in {Binary: [0, 1], Multiclass: [0, 1, 3], Gamma: [0.3, 7.7]}.get(kind, [0, 0.3, 7.7]):
        targets = Targets(np.full((1, 1), target, float))
        with gpu(), Gpu(None) as device:
            scores = device.reserve(objective.n_outputs, float)
            on_device = Metrics(device, objective, targets, scores)
            device.commit()
            drawn = rng.normal(size=(40, objective.n_outputs, 1)) * 3
            for raw in [*drawn, *np.sign(drawn[:4]), 0 * drawn[0], 30 * drawn[0]]:  # with ties and extremes
                device.upload(scores, raw)
                for each in metrics:
                    assert on_device.compute(each.row_loss) == each.compute(objective, targets, raw), each.name


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("scale", [0.0, 1e-310, 1e-160, 1.0, 1e150, 1e300, np.inf, np.nan])
@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_sums_are_exact_at_any_scale_or_left_to_the_host(gpu, metric, scale):
    rng = np.random.default_rng(0)
    scores, targets = rng.normal(size=(1, 20_000)) * scale, Targets(np.zeros((1, 20_000)), rng.random(20_000))
    objective = SquaredError(TargetSchema("y"), {})
    (metric,) = find_metrics(metric, objective)
    expected = metric.compute(objective, targets, scores)
    with gpu(checks_races=True), Gpu(None) as device:
        metrics = Metrics(device, objective, targets, device.reserve_copy(scores))
        device.commit()
        assert metrics.compute(metric.row_loss) == (expected if np.isfinite(expected) else None)


def test_early_stopping_and_the_refit_on_all_rows(check):
    assert len(check(n_estimators=None, early_stopping_rounds=2, learning_rate=1.0, max_depth=3, n_rows=600))


def test_training_on_from_a_model(check):
    earlier = fit("cpu", target="class", objective="multiclass")
    nodes = check(target="class", objective="multiclass", init_model=earlier, subsample=0.8)
    assert len(nodes) > np.count_nonzero(earlier.forest.nodes["feature"] >= 0)


@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
def test_trees_that_outgrow_the_first_buffers(check, grow_policy):
    case = {
        "max_depth": 0,
        "reg_lambda": 0.01,
        "interaction_constraints": [*OVERLAPPING, ["smooth", "holes", "label_complete"]],
    }
    assert len(check(grow_policy=grow_policy, n_estimators=1, n_rows=4000, **case)) > 1024


@cases({"n_rows": 1}, {"n_rows": 2}, {"n_rows": 33}, {"n_rows": 5, "subsample": 0.01}, {"max_leaves": 1})
@pytest.mark.filterwarnings("ignore:no tree made a split")
def test_next_to_nothing_to_grow(check, case):
    check(checks_races=True, **{"n_rows": 100} | case)


def test_no_feature_that_varies(gpu):
    table = pa.table({"x": np.ones(50), "y": np.arange(50.0)})
    with gpu(), pytest.warns(BoostWarning, match="no tree made a split"):
        models = [to_bytes(fit_table(table, "y", n_estimators=2, device=device)) for device in ("cpu", "cuda")]
    assert models[0] == models[1]


@policies
@cases({}, {"colsample_bytree": 0.1}, {"min_child_samples": 5})
def test_several_groups_of_features(check, policy, case):
    assert len(check(n_noise=60, max_bin=256, n_estimators=2, **policy | case))


@policies
@cases({"max_bin": 2000}, {"max_bin": 20_000}, {"max_bin": 20_000, "min_child_samples": 5})
def test_wide_bins_in_shared_and_global_memory(check, policy, case):
    assert len(check(n_rows=16_000, n_labels=400, n_estimators=2, **policy | case))


def test_the_most_bins_that_there_can_be(check):
    assert len(check(n_rows=140_000, n_labels=100_000, max_bin=65536, n_estimators=1, max_depth=2))


@cases({}, {"target": "outliers"}, {"weight": "heavy"}, {"subsample": 0.5, "sampling_method": "gradient_based"})
def test_nodes_of_many_blocks(check, case):
    assert len(check(n_rows=100_000, n_estimators=1, max_depth=3, **case))


@with_large_sums
def test_cells_that_wrap_around(check):
    assert len(check(n_estimators=1, **WRAPPING))


@cases({"n_noise": 19, "max_bin": 256}, {"max_bin": 3000, "min_child_samples": 5, "subsample": 0.7})
def test_the_launch_shapes_of_a_large_device(check, case):
    assert len(check(emulator.H100, n_rows=30_000, n_estimators=1, **case))


@cases(
    {"target": "class", "objective": "multiclass", "valid": 0.2, "n_rows": 600},
    {
        "objective": "quantile",
        "interaction_constraints": OVERLAPPING,
        "n_labels": 100,
        "max_bin": 256,
        **BEST_FIRST,
    },
    {"n_rows": 9000, "max_bin": 9000, "min_child_samples": 5, "target": "outliers", "max_depth": 2},
    {"n_rows": 9000, "subsample": 0.6, "sampling_method": "gradient_based"},
)
def test_there_are_no_races(check, case):
    assert len(check(checks_races=True, **{"n_estimators": 1, "max_depth": 3} | case))


# Room for bins on the device, rows in a page of the host, and sparse features.
LAYOUTS = {
    "pages": (None, 700, 0),
    "sparse": (None, None, 24),
    "sparse pages": (None, 700, 24),
    "part streamed": (50_000, None, 0),
    "all streamed": (0, 150, 0),
    "sparse part streamed": (80_000, 1100, 24),
    "sparse all streamed": (0, None, 24),
}


@pytest.fixture
def check_layout(check):
    def check_layout(room, page_rows, n_rare, slice_bytes=8000, **case):
        """Also that the layout is the one asked for. Returns the bins."""
        with cramped(room, slice_bytes, page_rows) as fits:
            nodes = check(**{"n_estimators": 2, "max_depth": 4, "n_rare": n_rare} | case)
        train, *_ = fits[0]
        assert (len(train.index.pages) > 1, len(train.index.sparse) > 0) == (bool(page_rows), bool(n_rare))
        assert len(train.runs) == 1 if room is None else len(train.streamed) > 1
        assert len(train.runs) - len(train.streamed) == (room != 0)
        assert len(nodes)
        return fits[0]

    return check_layout


@pytest.mark.parametrize("layout", LAYOUTS)
@cases(
    {"valid": 0.2, "metric": ["mae", "rmse"]},
    {"min_child_samples": 20, "subsample": 0.6, "max_cached_hist_node": 3, **BEST_FIRST, "max_leaves": 10},
    {"objective": "absolute_error", "valid": 0.1, "colsample_bytree": 0.5},
    {"objective": "multiclass", "target": "class", "subsample": 0.4, "sampling_method": "gradient_based"},
    {"max_bin": 2000, "n_labels": 400, "weight": "counts"},
)
def test_pages_sparse_columns_and_streaming(check_layout, layout, case):
    check_layout(*LAYOUTS[layout], **case)


SHARED = {"multi_strategy": "multi_output_tree", "objective": "multiclass", "target": "classes", "n_estimators": 2}
TWO = {"objective": "squared_error", "target": ["number", "positive"]}


@cases(
    {"valid": 0.3, "class_weight": "balanced", "metric": ["error", "logloss"]},
    {"target": "class", "split_noise": 8, "label_penalty": 1, "weight": "counts", **BEST_FIRST},
    {"split_noise": 30, "min_child_samples": 20, "min_split_loss": 0.5, "reg_alpha": 1, "weight": "fractions"},
    {"reg_lambda": 0, "min_child_weight": 0, "interaction_constraints": OVERLAPPING, "colsample_bynode": 0.7},
    {"subsample": 0.3, "sampling_method": "gradient_based", "max_cached_hist_node": 3, "tree_method": "approx"},
    {"monotone_constraints": {"smooth": 1, "holes": -1}, "max_delta_step": 0.7, "reg_lambda": 0, **TWO},
    {"objective": "quantile", "quantiles": [0.1, 0.2, 0.5, 0.7, 0.9], "target": "number", "subsample": 0.6},
    {"objective": log_cosh, "target": ["number", "positive"], "max_bin": 2000, "n_labels": 100},
    {"objective": "poisson", "target": ["class", "positive"], "weight": "heavy"},
    {
        "members": [{"crosses": [{"smooth": 1, "holes": -2}]}, {"multi_strategy": "one_output_per_tree"}],
        "valid": 0.3,
    },
    LABELS,
    {"max_depth": 0, "n_estimators": 1, "n_rows": 1200, "reg_lambda": 0, "max_bin": 16, **TWO},
    {"checks_races": True, "n_rows": 600, "max_depth": 3, "n_estimators": 1, "split_noise": 3},
    {"limits": emulator.H100, "n_rows": 20_000, "max_depth": 2, "n_estimators": 1},
)
def test_shared_trees(check, case):
    assert len(check(**SHARED | {"max_depth": 4} | case))


@pytest.mark.parametrize("layout", ["sparse pages", "sparse part streamed"])
def test_shared_trees_on_pages_sparse_columns_and_streams(check_layout, layout):
    check_layout(*LAYOUTS[layout], **SHARED, valid=0.2, min_child_samples=5, colsample_bytree=0.8)


def test_every_kind_of_sparse_feature_is_split_on(gpu):
    with gpu():
        forest = fit("cuda", n_rare=24, max_depth=7, n_estimators=2).forest
    names = {forest.cuts[feature].feature.name[:-3] for feature in forest.nodes["feature"] if feature >= 0}
    assert {"first", "last", "middle", "missing", "label_rare", "one_hot"} <= names


@pytest.mark.parametrize("room", [None, 0])
def test_no_dense_feature(check_layout, room):
    (train,) = check_layout(room, None, 18, sparse_threshold=1, slice_bytes=20_000)
    assert not len(train.index.dense)


def test_trees_with_only_dense_or_only_sparse_features(check_layout):
    check_layout(0, None, 24, colsample_bytree=0.04, n_estimators=8, max_depth=2, slice_bytes=20_000)


def test_held_out_rows_are_streamed_first(check):
    with cramped(100_000) as fits:
        assert len(check(n_rows=10_000, valid=0.8))
    train, valid = fits[0]
    assert not train.streamed and valid.streamed


def test_held_out_rows_that_are_stored_otherwise(check_layout):
    train, valid = check_layout(0, None, 24, valid=0.03, sparse_threshold=0.15)
    assert (train.index.defaults != valid.index.defaults).any()


@pytest.mark.parametrize("room", [None, 0])
def test_new_cuts_for_each_round(check_layout, room):
    check_layout(room, None, 24, tree_method="approx", target="truth", valid=0.2, max_depth=2)


def test_the_least_slice_holds_any_row(check_layout):
    (train,) = check_layout(0, 7, 24, slice_bytes=1, n_rows=60, n_estimators=1, sparse_threshold=1)
    assert max(map(len, train.streamed)) < 8


def test_streamed_trees_that_outgrow_the_first_buffers(check_layout):
    check_layout(0, None, 24, 6000, n_rows=800, max_bin=16, n_estimators=1, max_depth=0, reg_lambda=0.01)


@cases(
    {"limits": emulator.H100, "n_rows": 12_000, "n_rare": 400, "max_bin": 32, "min_child_samples": 5},
    {"n_rows": 50_000, "n_rare": 24, "target": "outliers"},
)
def test_sparse_nodes_of_many_blocks(check_layout, case):
    check_layout(0, None, slice_bytes=300_000, n_estimators=1, max_depth=2, **case)


@with_large_sums
def test_hot_cells_that_wrap_around(check_layout):
    one_processor = emulator.SMALL | {"MultiProcessorCount": 1}
    check_layout(
        None, None, 7, limits=one_processor, sparse_threshold=1, n_estimators=1, **WRAPPING | {"n_rows": 300_000}
    )


@pytest.mark.parametrize("room", [None, 0])
def test_the_histograms_of_several_machines_add_up(gpu, room):
    """Though their defaults differ and one has no rows, and whatever the total that the tree knows of."""
    features, others = columns(3001, 0, 12, 24)
    given = [Column((name,), "number", pa.chunked_array([features[name]])) for name in sorted(features)]
    whole = build_index(given, None, None, categorical=set(), max_bin=16, n_threads=1)
    target, machines = np.round(others["number"]), np.where(features["flag"] & (features["few"] > 0), 0, 1)
    expected = np.zeros((whole.offsets[-1], 3), np.int64)
    for feature, offset in enumerate(whole.offsets[:-1]):
        np.add.at(expected, offset + whole.bins(feature), np.stack([-target, *np.ones((2, 3001))], 1).astype(int))

    tree = Tree(np.zeros(1, NODE), np.zeros(1, SPLIT), np.zeros((1, 0), np.uint64), np.zeros(1, SPLIT_PARAMS))
    tree.nodes["slot"], slots, n = 1, np.array([1]), len(given)
    constraints = SplitConstraints(
        np.arange(n), np.empty((0, n), bool), np.zeros(n), np.zeros(n + 1), np.empty(0, np.int32), 0
    )
    total = np.zeros((1, *expected.shape), np.int64)
    for rows in (machines == machine for machine in range(3)):
        index = index_by(whole.cuts, given, rows, 1, sparse_threshold=0.5)
        own = Rows(index, Targets(target[None, rows]), np.zeros((1, index.n_rows)))
        workload = Workload(SquaredError(TargetSchema("y"), {}), own, None, 2, True)
        with gpu(), cramped(room, 4000), open_backend(workload, ThreadPool(1), "cuda") as backend:
            backend.quantize(0, 1.0, 1.0)
            backend.start_tree()
            backend.build_histograms(tree, constraints, np.array([(0, -1)], JOB))
            backend.write_histograms(slots, total + backend.read_histograms(slots))
            total = backend.read_histograms(slots)
    np.testing.assert_array_equal(total[0], expected)


def test_there_are_no_races_in_sparse_slices(check_layout):
    check_layout(
        0,
        None,
        24,
        6000,
        checks_races=True,
        n_rows=900,
        max_bin=16,
        n_estimators=1,
        max_depth=2,
        min_child_samples=5,
    )


def test_divergence_is_reported(gpu):
    with gpu(), pytest.raises(DataError, match="diverged"):
        fit("cuda", learning_rate=1e50, n_estimators=10)
