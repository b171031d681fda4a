"""`Communicator`: allreduce and allgather between the machines that share the rows of a fit.

Each runs the same code on its own rows, and they meet wherever a statistic is of all rows. So they must all
make the same calls in the same order, and may branch only on what those calls return. A machine may have no rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")


class Stopped(Exception):
    """The fit cannot go on here, for a cause that lies on another machine."""


class Communicator:
    """A cluster of one machine. Larger ones override `allgather`, and what else they can do quicker."""

    rank, size = 0, 1

    def allgather(self, value: Value) -> list[Value]:
        """Each machine's value, by rank. It must be a summary, never rows."""
        return [value]

    def allreduce(self, integers: np.ndarray) -> np.ndarray:
        """The element-wise sum of each machine's array."""
        first, *others = self.allgather(integers)
        return sum(others, first)

    def alltoall(self, values: Sequence[Value]) -> list[Value]:
        """Send each machine its own of these values. Returns those that were sent to this one, by rank."""
        return [sent[self.rank] for sent in self.allgather(values)]

    def global_sum(self, count: Any) -> int:
        return sum(self.allgather(int(count)))

    def global_any(self, flag: Any) -> bool:
        return any(self.allgather(bool(flag)))

    def route(self, ranks: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        """Send each row of some arrays to the machine of a rank. Returns the rows that came to this one."""
        if self.size == 1:
            return list(arrays)
        received = self.alltoall([[array[rows] for array in arrays] for rows in self._by_rank(ranks)])
        return [np.concatenate(parts) for parts in zip(*received, strict=True)]

    def map_at(self, ranks: np.ndarray, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """A value for each row, from a function that sees together all rows that name the same rank."""
        if self.size == 1:
            return function(*arrays)
        sent = self._by_rank(ranks)
        ends = np.cumsum(self.alltoall([len(rows) for rows in sent]))
        values = np.concatenate(self.alltoall(np.split(function(*self.route(ranks, *arrays)), ends[:-1])))
        in_order = np.empty_like(values)
        in_order[np.concatenate(sent)] = values
        return in_order

    def _by_rank(self, ranks: np.ndarray) -> list[np.ndarray]:
        ranks = ranks.astype(np.uint16)  # which NumPy sorts by radix
        return np.split(ranks.argsort(kind="stable"), np.cumsum(np.bincount(ranks, minlength=self.size))[:-1])


ALONE = Communicator()
