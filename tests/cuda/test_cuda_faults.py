"""The emulator can fail: each fault that is planted in the shipped source is caught."""

import pytest
from cuda_cases import WRAPPING, assert_same_model, emulated, on_linux

pytestmark = on_linux

FAULTS = {
    "no barrier before the flush": ("__syncthreads();  // cells are complete", "", "race on shared"),
    "no barrier in the partition": ("__syncthreads();  // places are known", "", "shared memory"),
    "no barrier in the metric": ("__syncthreads();  // sums are complete", "", "race on shared"),
    "a metric without its low bits": ("mantissa & ((1 << 26) - 1)", "0", "models differ"),
    "no barrier in the sort": ("__syncwarp();  // the last pass is complete", "", "race on global"),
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
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    sound, faulty, report = FAULTS[fault]
    case = WRAPPING if "carry" in fault else {"n_rows": 400, "metric": "rmse"}
    with (
        emulated(
            checks_races="race" in report or "shared" in report, edit=lambda code: code.replace(sound, faulty)
        ),
        pytest.raises(AssertionError, match=report),
    ):
        assert_same_model(n_estimators=1, **case)
