import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plboost.backends.cpu.crowded import mark_crowded
from plboost.runtime.jit import kernel
from plboost.runtime.permutes import HAS_PERMUTES


@kernel
def mark(bins, rows, is_set, words, low, width, all_marks, marks):
    return mark_crowded(bins, rows, is_set, words, low, width, all_marks, marks)


@pytest.mark.skipif(not HAS_PERMUTES, reason="needs AVX-512")
@given(st.integers(0, 2**32), st.sampled_from([200, 4097, 32_768]), st.integers(0, 4), st.integers(0, 1))
def test_marks_are_those_of_numpy(seed, n_rows, n_words, low):
    rng = np.random.default_rng(seed)
    bins, width = rng.integers(64 * n_words or 256, size=n_rows, dtype=np.uint8), rng.integers(255)
    is_in_set = rng.random(64 * n_words) < 0.5
    # Stretches of all densities, so that some runs of rows are too far apart for one look-up.
    chances = rng.choice([0, 0.01, 0.03, 0.3, 1], n_rows // 100 + 1).repeat(100)[:n_rows]
    rows = np.union1d(np.flatnonzero(rng.random(n_rows) < chances), rng.integers(n_rows, size=1)).astype(np.uint16)
    all_marks, marks = rng.integers(256, size=(2, n_rows // 8 + 128), dtype=np.uint8)
    words = np.packbits(is_in_set, bitorder="little").view("<u8")

    done = mark(bins, rows, n_words > 0, words, np.uint64(low), np.uint64(width), all_marks, marks)

    expected = is_in_set[bins[rows]] if n_words else (bins[rows] >= low) & (bins[rows] < low + width)
    assert done == np.count_nonzero(rows < n_rows // 64 * 64) // 32 * 32
    np.testing.assert_array_equal(np.unpackbits(marks, bitorder="little")[:done], expected[:done])
