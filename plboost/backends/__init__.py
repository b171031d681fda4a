"""The dispatcher: the one place that knows which backends there are."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import cast

from plboost.backends.cpu.backend import CpuBackend
from plboost.backends.cpu.shared.backend import SharedCpuBackend
from plboost.backends.cuda.backend import CudaBackend
from plboost.backends.cuda.gpu import Gpu, list_gpus, require_gpu
from plboost.backends.protocol import Backend, SharedBackend
from plboost.backends.summed import SummedBackend, SummedSharedBackend
from plboost.backends.workload import Workload
from plboost.errors import DeviceError
from plboost.runtime.thread_pool import ThreadPool

__all__ = ["list_gpus", "open_backend", "require_device"]

# Stored bins (rows times features, if none is sparse) for each of the CPU's threads. An estimate of where a tree
# takes the CPU longer than its launches take the GPU.
_FEWEST_VALUES_FOR_GPU = 5_000_000


@contextmanager
def open_backend(workload: Workload, pool: ThreadPool, device: str = "cpu") -> Iterator[Backend]:
    """A backend that holds the workload until the block ends."""
    with ExitStack() as stack:
        backend: Backend | None = None
        n_values = sum(page.columns.size + page.entries.size for page in workload.train.index.pages)
        if not workload.train.index.n_rows:  # other machines have them all
            device = "cpu"
        if device.startswith("cuda"):
            backend = stack.enter_context(_open_cuda(workload, _gpu_number(device)))
        elif device == "auto" and n_values >= _FEWEST_VALUES_FOR_GPU * pool.size:
            with suppress(DeviceError):  # streaming moves the bins for each batch, which the CPU may well beat
                backend = stack.enter_context(_open_cuda(workload, None, may_stream=False))
        backend = backend or (SharedCpuBackend if workload.shares_trees else CpuBackend)(workload, pool)
        if workload.train.targets.comm.size == 1:
            yield backend
        elif workload.shares_trees:
            yield SummedSharedBackend(cast(SharedBackend, backend), workload)
        else:
            yield SummedBackend(backend, workload)


def require_device(device: str) -> None:
    if device.startswith("cuda"):
        require_gpu(_gpu_number(device))


def _gpu_number(device: str) -> int | None:
    return int(number) if (number := device.partition(":")[2]) else None


@contextmanager
def _open_cuda(workload: Workload, number: int | None, may_stream: bool = True) -> Iterator[Backend]:
    with Gpu(number) as gpu:
        if workload.shares_trees:
            raise DeviceError("shared trees are not yet grown on a GPU\n\nUse `device='cpu'`.")
        yield CudaBackend(workload, gpu, may_stream)
