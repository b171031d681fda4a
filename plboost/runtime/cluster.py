"""The machines that share the rows of a fit.

Each runs the same code on its own rows, and they meet wherever a statistic is of all rows. So they must all
make the same calls in the same order, and may branch only on what those calls return.
"""

from typing import TypeVar

import numpy as np

Value = TypeVar("Value")


class Cluster:
    """A cluster of one machine. Larger ones override `gather`, and `sum` if they can do it quicker."""

    rank, size = 0, 1

    def gather(self, value: Value) -> list[Value]:
        """Each machine's value, by rank. It must be a summary, never rows."""
        return [value]

    def sum(self, integers: np.ndarray) -> np.ndarray:
        """The element-wise sum of each machine's array."""
        first, *others = self.gather(integers)
        return sum(others, first)


ALONE = Cluster()
