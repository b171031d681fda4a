"""Single precision, in which vectors of leaves are kept."""

import numpy as np

_EXTRA_BITS = 29  # of a Float64's mantissa, beyond those of a Float32


def to_single(values: np.ndarray) -> np.ndarray:
    """Values rounded to the precision of Float32, and of that type unless one is beyond its range."""
    bits = np.asarray(values, np.float64).view(np.int64)
    rounded = ((bits + (1 << _EXTRA_BITS - 1)) >> _EXTRA_BITS << _EXTRA_BITS).view(np.float64)
    return narrowest(np.where(np.isfinite(values), rounded, values))


def narrowest(vectors: np.ndarray) -> np.ndarray:
    """The same values, as Float32 if that holds them all."""
    with np.errstate(over="ignore", under="ignore"):
        narrow = np.ascontiguousarray(vectors, np.float32)
    return narrow if vectors.dtype == np.float32 or (narrow == vectors).all() else np.ascontiguousarray(vectors)
