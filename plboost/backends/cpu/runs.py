"""Sharing a search for splits: each job's features are cut into runs, and each run finds its own best."""

import numpy as np

from plboost.backends.protocol import Tree
from plboost.runtime.jit import helper, inline
from plboost.runtime.simd import stay_small

_TASKS_PER_THREAD = 4


def count_splits(n_jobs: int, n_threads: int) -> int:
    """The most that the runs of a batch can find."""
    return 2 * (n_jobs + _TASKS_PER_THREAD * n_threads)


@inline
def count_runs(n_threads: int, n_jobs: int, n_features: int, most: int) -> int:
    return max(1, min((_TASKS_PER_THREAD * n_threads + n_jobs - 1) // n_jobs, n_features, most))


@helper
def keep_best(splits: np.ndarray, sets: np.ndarray, tree: Tree, jobs: np.ndarray, n_runs: int) -> None:
    """Each run has a split and a set for its job's built node, and then for the derived one."""
    stay_small()
    for job in range(len(jobs)):
        for side in range(2 if jobs[job].derived >= 0 else 1):
            best = 2 * job * n_runs + side
            for other in range(best + 2, 2 * (job + 1) * n_runs, 2):
                best = other if splits[other].merit > splits[best].merit else best
            node = jobs[job].derived if side else jobs[job].built
            tree.splits[node] = splits[best]
            for word in range(tree.sets.shape[1]):
                tree.sets[node, word] = sets[best, word]
