"""The dispatcher: the one place that knows which backends there are."""

from collections.abc import Iterator
from contextlib import contextmanager

from plboost.backends.cpu.backend import CpuBackend
from plboost.backends.protocol import Backend
from plboost.backends.workload import Workload
from plboost.runtime.team import Team


@contextmanager
def open_backend(workload: Workload, team: Team) -> Iterator[Backend]:
    """A backend that holds the workload until the block ends."""
    yield CpuBackend(workload, team)
