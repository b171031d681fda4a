"""A baton that threads hold between their kernels, so that they seldom meet at the GIL.

A thread that finds the GIL taken goes to sleep, and waking it takes longer than the Python of a boosting round.
So a kernel that is called in every round puts the baton down as it begins, and ends by waiting for it, awake.
It is only advice: the wait is short, and nothing depends on who holds it.
"""

import numpy as np

from plboost.runtime.intrinsics import atomic_load, atomic_swap, pause
from plboost.runtime.jit import helper

BATON = np.zeros(32, np.int64)
_HELD = 16  # on a cache line of its own
_MOST_SPINS = 3000  # about 0.1 ms


@helper
def put_down(baton: np.ndarray) -> None:
    atomic_swap(baton, _HELD, 0)


@helper
def pick_up(baton: np.ndarray) -> None:
    for _ in range(_MOST_SPINS):
        if not atomic_load(baton, _HELD) and not atomic_swap(baton, _HELD, 1):
            return
        pause()
