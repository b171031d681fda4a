"""Cuts, quantiles and metrics of rows on several machines have the bits of those on one."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, from_dtype
from machines import deal, on_machines

from plboost.collective.communicator import ALONE
from plboost.data.column import Column
from plboost.errors import DataError
from plboost.index.cuts import find_cuts
from plboost.metrics import find_metrics
from plboost.numerics.order import Ordered, quantiles
from plboost.objectives.registry import make_objective
from plboost.objectives.targets import Targets, TargetSchema

N = 1200
HUGE = np.finfo(float).max
SAMPLES = {
    "smooth": lambda rng: rng.normal(size=N),
    "float32 with NaN": lambda rng: np.where(np.arange(N) == 7, np.nan, rng.normal(size=N)).astype(np.float32),
    "int8": lambda rng: rng.integers(-128, 128, N, np.int8),
    "boolean": lambda rng: rng.random(N) < 0.01,
    "heavy ends": lambda rng: rng.normal(size=N).clip(-0.5, 0.5),
    "heavy neighbours": lambda rng: rng.zipf(1.3, N),
    "extreme floats": lambda rng: rng.choice([-np.inf, -HUGE, -5e-324, -0.0, 0.0, 5e-324, HUGE, np.inf], N),
    "ends of int64": lambda rng: rng.choice([-(2**63), 1 - 2**63, -1, 2**63 - 2, 2**63 - 1], N),
    "top of uint64": lambda rng: np.uint64(2**64 - 1) - rng.integers(300, size=N, dtype=np.uint64),
    "labels": lambda rng: rng.zipf(1.3, N).astype(str),
    "missing": lambda rng: np.full(N, np.nan),
}


def cuts_of(values, weights, max_bin, comm):
    column = Column(("x",), "category" if values.dtype.kind == "U" else "number", pa.chunked_array([values]))
    cuts = find_cuts(column.as_codes() if column.kind == "category" else column, None, weights, max_bin, comm)
    return cuts.feature, cuts.points.dtype, cuts.points.tobytes()


def assert_same_cuts(values, weights, max_bin, rows):
    def find(comm):
        own = rows[comm.rank]
        return cuts_of(values[own], None if weights is None else weights[own], max_bin, comm)

    assert on_machines(len(rows), find) == [cuts_of(values, weights, max_bin, ALONE)] * len(rows)


@pytest.mark.parametrize("name", SAMPLES)
def test_cuts_are_those_of_one_machine(name):
    rng = np.random.default_rng(0)
    values = SAMPLES[name](rng)
    assert_same_cuts(values, None, 64, np.array_split(np.argsort(values), 2))
    assert_same_cuts(values, rng.integers(1, 2**50, N), 5, deal(N, 3))


@given(st.data(), st.sampled_from(["f4", "f8", "i2", "i8", "u4"]), st.integers(3, 12), st.integers(0, 99))
def test_cuts_of_any_values_are_those_of_one_machine(data, dtype, max_bin, seed):
    values = data.draw(arrays(dtype, 40, elements=from_dtype(np.dtype(dtype))))
    assert_same_cuts(values, None, max_bin, deal(40, 3, seed))


def test_integers_of_different_types_on_two_machines_are_refused():
    with pytest.raises(DataError, match="'x' holds integers beyond Int64"):
        on_machines(2, lambda comm: cuts_of(np.arange(9, dtype=["i8", "u8"][comm.rank]), None, 4, comm))


@pytest.mark.parametrize("share", [0.001, 0.25, 0.5, 0.999])
def test_the_quantiles_of_groups_are_those_of_their_copies(share):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(6), [1, 2, 4, 8, 101, 400])
    values, weights = (
        rng.normal(size=len(groups)).round(2),
        np.where(groups < 4, 1, rng.integers(1, 4, len(groups))),
    )
    rows = deal(len(groups), 3)

    def find(comm):
        own = rows[comm.rank]
        members = [own[groups[own] == group] for group in range(6)]
        return quantiles([Ordered(values[each], weights[each]) for each in members], share, comm)

    copies = [np.repeat(values[groups == group], weights[groups == group]) for group in range(6)]
    expected = [np.quantile(each, share, method="averaged_inverted_cdf") for each in copies]
    for found in on_machines(3, find):
        np.testing.assert_allclose(found, expected, rtol=1e-14)


def largest_error(target, prediction, sample_weight=1):
    return np.max(np.abs(target - prediction) * sample_weight)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", ["binary", "multiclass", "poisson", "rank", "aft"])
def test_every_metric_is_that_of_one_machine(name, is_weighted):
    rng, n_classes = np.random.default_rng(0), {"binary": 2, "multiclass": 3}.get(name)
    schema = TargetSchema("y", classes=n_classes and list(range(n_classes)))
    kind = type(make_objective(schema, {"objective": name}))
    objective = kind(schema, dict(kind.defaults))
    groups, values = rng.integers(60, size=N), rng.integers(n_classes or 4, size=(1, N)) + (name == "aft") * 1.0
    targets = Targets(values, rng.lognormal(size=N) if is_weighted else None, None, rng.random(N) < 0.7, groups)
    raw, queries = rng.normal(size=(objective.n_outputs, N)).round(1), deal(60, 4)
    metrics = find_metrics([*objective.metrics, *[largest_error] * (name != "multiclass")], objective)

    def measure(comm):
        rows = np.isin(groups, queries[comm.rank])
        own = targets.take(rows)
        own.comm = comm
        return [metric.compute(objective, own, raw[:, rows]) for metric in metrics]

    assert on_machines(4, measure) == [[metric.compute(objective, targets, raw) for metric in metrics]] * 4
