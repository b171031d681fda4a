"""Allgather, allreduce and alltoall, made of point-to-point messages.

An allgather takes log2(machines) steps, in each of which a machine passes on all that it has (Bruck et al., 1997).
A large sum first runs those steps backwards, which leaves each machine with one block of the total. So a machine
sends less than twice the array, however many there are.
"""

import itertools
import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from plboost.collective.communicator import Communicator, Value

_SMALL_BYTES = 1 << 18  # up to which the machines' arrays together cost less than twice the steps
_IN_BAND_BYTES = 1 << 15

Message = Sequence[Any]  # buffers: a pickle, and its large arrays, in which the receiver's arrays will lie


class PointToPoint(Communicator, ABC):
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self._steps = itertools.count()
        self._distances = [1 << k for k in range((size - 1).bit_length())]

    @abstractmethod
    def send(self, rank: int, step: int, message: Message) -> None:
        """Does not wait for the other machine."""

    @abstractmethod
    def receive(self, step: int) -> Message:
        """Waits for the one message that this machine is sent in a step."""

    def allgather(self, value: Value) -> list[Value]:
        values = [value]  # of this machine, and of those that follow it
        for distance in self._distances:
            values += self._shift(-distance, values[: self.size - distance], "allgather")
        return values[-self.rank :] + values[: -self.rank]

    def allreduce(self, integers: np.ndarray) -> np.ndarray:
        if self.size == 2:
            total = np.require(self._shift(1, integers, "allreduce"), requirements="W")
            return np.add(total, integers, out=total)
        if self.size == 1 or integers.nbytes * self.size <= _SMALL_BYTES:
            return super().allreduce(integers)
        blocks = np.array_split(integers.flatten(), self.size)
        blocks = blocks[self.rank :] + blocks[: self.rank]
        for distance in reversed(self._distances):
            blocks, passed = blocks[:distance], blocks[distance:]
            for block, other in zip(blocks, self._shift(distance, passed, "allreduce"), strict=False):
                block += other
        return np.concatenate(self.allgather(blocks[0])).reshape(integers.shape)

    def alltoall(self, values: Sequence[Value]) -> list[Value]:
        received = list(values)
        for distance in range(1, self.size):
            value = values[(self.rank + distance) % self.size]
            received[self.rank - distance] = self._shift(distance, value, "alltoall")
        return received

    def _shift(self, distance: int, value: Any, purpose: str) -> Any:
        """One step: every machine sends a value to the one that is this far on."""
        step = next(self._steps)
        self.send((self.rank + distance) % self.size, step, _packed((purpose, value)))
        pickled, *arrays = self.receive(step)
        theirs, value = pickle.loads(pickled, buffers=arrays)
        assert theirs == purpose, "the machines are out of step"
        return value


def _packed(value: Any) -> Message:
    """A copy, since the caller goes on while it is being sent."""
    arrays = []

    def keeps_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes > _IN_BAND_BYTES:
            arrays.append(memoryview(bytearray(buffer.raw())))
        return buffer.raw().nbytes <= _IN_BAND_BYTES

    return [pickle.dumps(value, protocol=5, buffer_callback=keeps_in_band), *arrays]
