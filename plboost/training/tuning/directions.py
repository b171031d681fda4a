"""The directions in which some vectors lie, found alike for any order of them and on any machines."""

import math
from collections.abc import Iterator

import numpy as np

from plboost.collective.communicator import Communicator
from plboost.numerics.hashing import digest

_ITERATIONS, _PASSES = 12, 6
_PRECISION = 2**12  # of a cluster's direction


def second_moments(vectors: np.ndarray, comm: Communicator) -> np.ndarray:
    """Of the columns, up to a factor."""
    integers = _integers(vectors, comm)
    return comm.allreduce(integers @ integers.T).astype(np.float64)


def clustered_directions(vectors: np.ndarray, n_clusters: int, key: int, comm: Communicator) -> list[np.ndarray]:
    """By k-means on the columns' angles, from random directions. A vector and its opposite count as alike."""
    integers, numbers = _integers(vectors, comm), np.arange(n_clusters)[:, None]
    draws = [[digest(key, cluster, at) % 201 - 100 for at in range(len(vectors))] for cluster in range(n_clusters)]
    sums = np.array(draws) * comm.allreduce(abs(integers).sum(axis=1))
    for _ in range(_PASSES):
        lengths = [math.sqrt(math.fsum(each * each)) or 1.0 for each in sums.astype(np.float64)]
        along = np.rint(sums / np.array(lengths)[:, None] * _PRECISION).astype(np.int64) @ integers
        sums = comm.allreduce((np.sign(along) * (abs(along).argmax(axis=0) == numbers)) @ integers.T)
    return [each.astype(np.float64) for each in sums if each.any()]


def principal_directions(moments: np.ndarray) -> Iterator[np.ndarray]:
    """From the leading one on."""
    for _ in range(len(moments)):
        yield (direction := leading_direction(moments))
        along = _times(moments, direction)
        moments = moments - np.outer(along, along) / max(math.fsum(along * direction), 1e-300)


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A running sum has one order of additions on every machine, which a library's product has not."""
    return (matrix * vector).cumsum(axis=1)[:, -1]


def leading_direction(moments: np.ndarray) -> np.ndarray:
    """By power iteration. It need not converge: any mixture of equally good directions serves."""
    direction = moments[moments.diagonal().argmax()]
    for _ in range(_ITERATIONS):
        direction = _times(moments, direction / max(abs(direction).max(), 1e-300))
    return direction / max(abs(direction).max(), 1e-300)


def _integers(vectors: np.ndarray, comm: Communicator) -> np.ndarray:
    """Scaled so that no sum of their products overflows. Such sums are the same in any order."""
    sizes, largest = zip(*comm.allgather((vectors.shape[1], abs(vectors).max(initial=0))), strict=True)
    bits = (62 - sum(sizes).bit_length()) // 2
    return np.rint(np.ldexp(vectors, bits - math.frexp(max(largest))[1])).astype(np.int64)
