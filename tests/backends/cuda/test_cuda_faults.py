"""The emulator can fail: each fault that is planted in the shipped source is caught."""

import pytest
from cuda_cases import WRAPPING, assert_same_model, cramped, emulated, on_linux
from seams import with_large_sums

from plboost.backends.cuda.gpu import Gpu

pytestmark = on_linux

FAULTS = {
    "no barrier before the flush": ("__syncthreads();  // cells are complete", "", "race on shared"),
    "no barrier in the partition": ("__syncthreads();  // places are known", "", "shared memory"),
    "no barrier in the metric": ("__syncthreads();  // sums are complete", "", "race on shared"),
    "a metric without its low bits": ("mantissa & ((1 << 26) - 1)", "0", "models differ"),
    "no barrier in the sort": ("__syncwarp();  // the last pass is complete", "", "race on global"),
    "no barrier after the subtraction": ("__syncwarp();  // the difference is complete", "", "race on global"),
    "a plain addition": ("atomicAdd(cell, value)", "(*cell = u32(*cell) + value) - u32(value)", "race on shared"),
    "cells not cleared": ("cells[i] = 0;", ";", "unset shared"),
    "a divergent barrier": (
        "__syncthreads();  // cells are zero",
        "__syncthreads(); if (lane()) __syncthreads();",
        "not all threads",
    ),
    "a row too many": ("pairs[row] = pair;", "pairs[row + 1] = pair;", "out of bounds"),
    "no carry upward": (": 1ll << 32)", ": 0)", "models differ"),
    "no carry downward": ("? -(1ll << 32)", "? 0", "models differ"),
    "a cut at the gap's edge": ("(best.cut + next - 1) / 2", "best.cut", "models differ"),
    "sparse: no barrier before the rows": ("__syncthreads();  // hot cells are zero", "", "shared memory"),
    "sparse: no barrier before the flush": ("__syncthreads();  // hot cells are complete", "", "race on shared"),
    "sparse: no cold bins": ("add_row(slot + bin * planes, pair, planes);", ";", "models differ"),
    "sparse: defaults not recovered": ("totals[3 * blockIdx.y + plane] - others", "0", "models differ"),
    "sparse: the wrong default": ("return place.default_bin;", "return 1;", "models differ"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.filterwarnings("ignore:training diverged", "ignore:no tree made a split")  # as a fault may cause
@with_large_sums
def test_a_planted_fault_is_caught(fault):
    sound, faulty, report = FAULTS[fault]
    case = WRAPPING if "carry" in fault else {"n_rows": 400, "metric": "rmse"}
    if fault.startswith("sparse"):
        case["n_rare"] = 24
    with (
        emulated(
            checks_races="race" in report or "shared" in report, edit=lambda code: code.replace(sound, faulty)
        ),
        pytest.raises(AssertionError, match=report),
    ):
        assert_same_model(n_estimators=1, **case)


@pytest.mark.parametrize(
    ("skipped", "report"),
    [("eventSynchronize", "may still be reading"), ("streamWaitEvent", "out of bounds|models differ")],
)
def test_a_missing_wait_is_caught(skipped, report):
    with emulated() as cupy, cramped(0), pytest.raises(AssertionError, match=report):
        setattr(cupy.cuda.runtime, skipped, lambda *_: None)
        assert_same_model(n_estimators=1)


def test_staging_memory_that_is_reused_too_soon_is_caught(monkeypatch):
    upload_async = Gpu.upload_async

    def from_the_start(gpu, buffer, data):
        gpu._n_staged = 0
        upload_async(gpu, buffer, data)

    monkeypatch.setattr(Gpu, "upload_async", from_the_start)
    with emulated(), pytest.raises(AssertionError, match="may have been in flight"):
        assert_same_model(n_estimators=1)
