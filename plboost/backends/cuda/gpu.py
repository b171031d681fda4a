"""One GPU for the length of a fit: its limits, its memory and its kernels. All use of CuPy is here.

Memory comes straight from the CUDA runtime and not from CuPy's pool, so that it goes back when the fit ends,
even if a traceback keeps the backend alive. All work but the copies of streamed bins is on the default stream,
in the order of the calls.
"""

import functools
import itertools
import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from plboost.backends.cuda.source import OPTIONS, Parameter, Signature, read_source
from plboost.errors import DeviceError

P = ParamSpec("P")
R = TypeVar("R")

_INSTALL = (
    'Install it with `pip install ".[cuda13]"` in the plboost folder. Use `".[cuda12]"` if `nvidia-smi` shows '
    "CUDA 12, or if the GPU's compute capability is below 7.5, as a V100's is."
)
_OLDEST_FOR_CUDA_13 = 75  # compute capability
_BLOCKS_PER_PROCESSOR = 8
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation, which CuPy does not export
_MOST_HEADROOM = 1 << 29
_STAGING_BYTES = 1 << 20

# Batches of a size repeat their views and launches, so each is worked out once. No result holds any memory.
_memoized = functools.lru_cache(1024, typed=True)


@dataclass(slots=True, eq=False)
class Buffer:
    """A flat array on the device. It owns nothing. An empty one is a null pointer to a kernel.

    It must not be viewed or passed to a kernel until `Gpu.commit` gives it its address. Then it never changes.
    """

    address: int
    length: int
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize

    @_memoized
    def part(self, start: int, length: int) -> "Buffer":
        if not 0 <= start <= start + length <= self.length:
            raise ValueError(f"{length} elements from {start} on are not in a buffer of {self.length}")
        return Buffer(self.address + start * self.dtype.itemsize, length, self.dtype)

    @_memoized
    def row(self, number: int, length: int) -> "Buffer":
        """A row of this as a matrix. The rows repeat, so that a single one can serve for all."""
        if not self.length:
            return self
        return Buffer(self.address + number * length % self.length * self.dtype.itemsize, length, self.dtype)

    @_memoized
    def split(self, *parts: tuple[int, np.dtype]) -> tuple["Buffer", ...]:
        """Arrays of these lengths and dtypes, one after the other, each at a multiple of eight bytes."""
        starts = list(itertools.accumulate((-(-n * dtype.itemsize // 8) * 8 for n, dtype in parts), initial=0))
        if starts[-1] > self.nbytes:
            raise ValueError(f"{starts[-1]} bytes do not fit in a buffer of {self.nbytes}")
        return tuple(Buffer(self.address + start, *part) for start, part in zip(starts, parts, strict=False))


def _failure(error: RuntimeError) -> DeviceError:
    return DeviceError(f"the GPU failed: {error}\n\nTest it with `python -m plboost check`, or use `device='cpu'`.")


def _reporting(call: Callable[P, R]) -> Callable[P, R]:
    """CuPy's errors from the runtime and the driver are all RuntimeErrors."""

    @functools.wraps(call)
    def reporting(*args: P.args, **keywords: P.kwargs) -> R:
        try:
            return call(*args, **keywords)
        except RuntimeError as error:
            raise _failure(error) from error

    return reporting


def _import_cupy() -> tuple[Any, int]:
    """CuPy, and the number of GPUs that it finds."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"training on a GPU needs CuPy: {error}\n\n{_INSTALL}") from error
    except OSError as error:
        raise DeviceError(
            f"CuPy cannot be imported: {error}\n\nMake sure that it can read its libraries and write to "
            "CUPY_CACHE_DIR, which is in the home folder by default, or use `device='cpu'`."
        ) from error
    try:
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"CuPy finds no GPU: {error}\n\nInstall an NVIDIA driver for CuPy's version of CUDA, "
            "check that `nvidia-smi` lists the GPU, or use `device='cpu'`."
        ) from error


def require_gpu(number: int | None) -> Any:
    """CuPy, if it finds that GPU."""
    cupy, n_gpus = _import_cupy()
    if number is not None and number >= n_gpus:
        raise DeviceError(
            f"`device` is 'cuda:{number}', but the last GPU is 'cuda:{n_gpus - 1}'\n\n"
            "Choose one that there is, or check CUDA_VISIBLE_DEVICES."
        )
    return cupy


@_reporting
def list_gpus() -> list[str]:
    cupy, n_gpus = _import_cupy()
    return [
        "{}, {totalGlobalMem:,} bytes, compute capability {major}.{minor}".format(each["name"].decode(), **each)
        for each in map(cupy.cuda.runtime.getDeviceProperties, range(n_gpus))
    ]


class Kernel:
    """The one way to launch. CuPy passes on whatever it is given, so arguments are checked against the source."""

    def __init__(self, name: str, signature: Signature, function: Any, most_threads: int, stream: Any) -> None:
        self._name, self._function, self._stream = name, function, stream
        self._pack = _memoized(functools.partial(_pack, signature.parameters))
        self.threads = min(signature.threads, most_threads)

    @_reporting
    def allow_shared(self, n_bytes: int) -> None:
        self._function.max_dynamic_shared_size_bytes = n_bytes

    def __call__(self, grid: int | tuple[int, int], *args: Buffer | float, shared_bytes: int = 0) -> None:
        blocks = grid if isinstance(grid, tuple) else (grid,)
        try:
            values = self._pack(*args)
            if 0 not in blocks:  # CuPy would launch one block for none
                self._function(blocks, (self.threads,), values, shared_mem=shared_bytes, stream=self._stream)
        except TypeError as error:
            raise TypeError(f"bad arguments for kernel `{self._name}`: {error}") from error
        except RuntimeError as error:  # `_reporting` would cost as much again
            raise _failure(error) from error


def _pack(parameters: list[Parameter], *args: Buffer | float) -> tuple[np.generic, ...]:
    if len(args) != len(parameters):
        raise TypeError(f"it takes {len(parameters)}, not {len(args)}")
    return tuple(map(_convert, parameters, args))


@_memoized
def _convert(parameter: Parameter, value: Buffer | float) -> np.generic:
    name, dtype, is_pointer = parameter
    if isinstance(value, Buffer):
        if is_pointer and value.dtype == dtype:
            return np.uint64(value.address if value.length else 0)
    elif not is_pointer and isinstance(value, (int, float) if dtype.kind == "f" else int):
        return dtype.type(value)  # NumPy refuses a Python integer that is out of range
    wanted = f"a buffer of {dtype}" if is_pointer else f"a Python number for {dtype}"
    raise TypeError(f"`{name}` must be {wanted}, not {value!r}")


class Gpu:
    """Buffers are first reserved and then committed together, so that an error can say how much is needed."""

    @_reporting
    def __init__(self, number: int | None) -> None:
        """With no number, the thread's current GPU."""
        self._cupy = require_gpu(number)
        self._runtime, self._device = self._cupy.cuda.runtime, self._cupy.cuda.Device(number)
        self._stream, limits = self._cupy.cuda.Stream.null, self._device.attributes
        self.n_processors: int = limits["MultiProcessorCount"]
        self.shared_bytes: int = limits["MaxSharedMemoryPerBlockOptin"]
        self.most_blocks = _BLOCKS_PER_PROCESSOR * self.n_processors  # enough to keep it busy
        self._most_threads: int = limits["MaxThreadsPerBlock"]
        self._reserved: list[tuple[Buffer, np.ndarray | None]] = []
        self._held: dict[int, int] = {}  # bytes, by address
        self._releases: list[Callable[[], object]] = []  # of all but device memory, to be called in reverse
        self._staging, self._staging_address = memoryview(b""), 0  # pinned, for `upload_async`
        self._n_staged = 0  # its first bytes, whose copies may be in flight

    @_reporting
    def __enter__(self) -> Self:
        """Selecting a GPU makes a context on it, so the thread is sent back only to one that it was using."""
        self._before = self._runtime.getDevice() if self._cupy.cuda.driver.ctxGetCurrent() else self._device.id
        self._runtime.setDevice(self._device.id)
        return self

    def __exit__(self, *error: object) -> None:
        while self._releases or self._held:
            with suppress(RuntimeError):  # after a fault every call fails, and the first error is the one to report
                if self._releases:
                    self._releases.pop()()
                else:
                    self._runtime.free(self._held.popitem()[0])
        with suppress(RuntimeError):
            self._runtime.setDevice(self._before)

    def load(self, file: str, bin_dtype: np.dtype | None = None) -> dict[str, Kernel]:
        """The kernels of a `.cu` file. CuPy keeps what it has compiled, in memory and on disk."""
        code, signatures = read_source(file, bin_dtype)
        try:
            module = self._cupy.RawModule(code=code, options=OPTIONS)
            functions = {name: module.get_function(name) for name in signatures}
        except (RuntimeError, OSError, self._cupy.cuda.compiler.CompileException) as error:
            advice = f"It needs CUDA's compiler. {_INSTALL}"
            if int(self._device.compute_capability) < _OLDEST_FOR_CUDA_13:
                advice = 'CUDA 13 dropped this GPU. Uninstall CuPy, and run `pip install ".[cuda12]"`.'
            raise DeviceError(f"CuPy cannot compile {file}.cu for this GPU: {error}\n\n{advice}") from error
        return {
            name: Kernel(name, signatures[name], function, self._most_threads, self._stream)
            for name, function in functions.items()
        }

    def blocks_for(self, n_items: int, per_block: int = 1024) -> int:
        """The grid of a kernel that loops over its items."""
        return min(-(-n_items // per_block), self.most_blocks)

    def reserve(self, length: int, dtype: DTypeLike) -> Buffer:
        self._reserved.append((Buffer(0, length, np.dtype(dtype)), None))
        return self._reserved[-1][0]

    def reserve_copy(self, array: np.ndarray) -> Buffer:
        """All who ask for the same array before a commit share one copy, and see each other's writes."""
        for buffer, other in self._reserved:
            if other is array:
                return buffer
        self._reserved.append((Buffer(0, array.size, array.dtype), array))
        return self._reserved[-1][0]

    @_reporting
    def room(self) -> int:
        """The bytes that can still be reserved. Some are left for rounding, and for the buffers that grow."""
        free: int = self._runtime.memGetInfo()[0]
        return free - min(free // 16, _MOST_HEADROOM) - sum(buffer.nbytes for buffer, _ in self._reserved)

    @_reporting
    def commit(self) -> None:
        """Allocate what has been reserved, and upload the copies."""
        reserved, self._reserved = [pair for pair in self._reserved if pair[0].length], []
        held, free = sum(self._held.values()), self._runtime.memGetInfo()[0]
        needed = sum(buffer.nbytes for buffer, _ in reserved)
        shortage = DeviceError(
            f"the fit needs {(held + needed) / 2**20:,.1f} MiB on the GPU, and cannot get them from the "
            f"{(held + free) / 2**20:,.1f} MiB that are free: bins can be streamed to it, but the rows' scores, "
            "targets and gradients and the histograms cannot\n\n"
            "Use fewer rows, a lower `max_bin` or `max_cached_hist_node`, or `device='cpu'`."
        )
        if needed > free:
            raise shortage
        for buffer, array in reserved:
            try:
                buffer.address = self._runtime.malloc(buffer.nbytes)
            except RuntimeError as error:  # allocations are rounded up, and other processes take memory too
                if getattr(error, "status", None) == _OUT_OF_MEMORY:
                    raise shortage from error
                raise
            self._held[buffer.address] = buffer.nbytes
            if array is not None:
                self.upload(buffer, array)

    @_reporting
    def lengthened(self, buffer: Buffer, length: int) -> Buffer:
        """A whole allocation, or if it is shorter than this, a longer one with its content to take its place."""
        if buffer.length >= length:
            return buffer
        runtime, longer = self._runtime, self.reserve(max(length, 2 * buffer.length), buffer.dtype)
        self.commit()
        if buffer.length:
            runtime.memcpy(longer.address, buffer.address, buffer.nbytes, runtime.memcpyDeviceToDevice)
            del self._held[buffer.address]
            runtime.free(buffer.address)
        return longer

    @_reporting
    def pinned(self, n_bytes: int) -> np.ndarray:
        """Page-locked host memory, the only kind that is copied while the host goes on.

        It is whole pages of NumPy's own memory, so that no view of it, in a traceback say, can outlive it.
        """
        length = -(-n_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.empty(length + mmap.PAGESIZE, np.uint8)
        runtime, pages = self._runtime, memory[-memory.ctypes.data % mmap.PAGESIZE :][:length]
        runtime.hostRegister(pages.ctypes.data, length, 0)
        self._releases.append(lambda: runtime.hostUnregister(pages.ctypes.data))
        self._releases.append(functools.partial(runtime.streamSynchronize, self._stream.ptr))
        return pages[:n_bytes]

    @_reporting
    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        """Overwrite the start of a buffer."""
        array = np.ascontiguousarray(array)
        _check_copy(buffer, array)
        self._runtime.memcpy(buffer.address, array.ctypes.data, array.nbytes, self._runtime.memcpyHostToDevice)

    @_reporting
    def upload_async(self, buffer: Buffer, data: bytes) -> None:
        """The same without waiting for the kernels, if the data are small. Later kernels see them.

        Each copy has its own part of the staging memory, until the host has waited for the device.
        """
        runtime, size = self._runtime, len(data)
        if size > buffer.nbytes:
            raise ValueError(f"{size} bytes do not fit in a buffer of {buffer.nbytes}")
        if size > _STAGING_BYTES:
            return self.upload(buffer, np.frombuffer(data, buffer.dtype))
        if not self._staging:
            pages = self.pinned(_STAGING_BYTES)
            self._staging, self._staging_address = pages.data, pages.ctypes.data
        if self._n_staged + size > _STAGING_BYTES:
            runtime.streamSynchronize(self._stream.ptr)
            self._n_staged = 0
        start, self._n_staged = self._n_staged, self._n_staged + size
        self._staging[start : self._n_staged] = data
        source = self._staging_address + start
        runtime.memcpyAsync(buffer.address, source, size, runtime.memcpyHostToDevice, self._stream.ptr)

    @_reporting
    def download(self, buffer: Buffer, out: np.ndarray) -> np.ndarray:
        """Wait for the kernels, and fill an array from the start of a buffer."""
        _check_copy(buffer, out)
        self._runtime.memcpy(out.ctypes.data, buffer.address, out.nbytes, self._runtime.memcpyDeviceToHost)
        if out.size:  # an empty copy need not wait
            self._n_staged = 0
        return out

    @_reporting
    def zero(self, buffer: Buffer) -> None:
        self._runtime.memsetAsync(buffer.address, 0, buffer.nbytes, self._stream.ptr)


class SliceUploader:
    """Uploads slices of bins to a few buffers in turn: the host fills one while one is copied and another is read.

    Each has a twin in pinned memory. The copies have a stream of their own. Kernels wait for them, and the host
    waits for a buffer's kernels before it fills it again.
    """

    N_BUFFERS = 3

    @_reporting
    def __init__(self, gpu: Gpu, n_bytes: int) -> None:
        self._runtime = runtime = gpu._runtime
        self._kernels, self._turn = gpu._stream.ptr, 0
        self._buffers = [gpu.reserve(-(-n_bytes // 8) * 8, np.uint8) for _ in range(self.N_BUFFERS)]

        def owned(handle: int, *releases: Callable[[int], object]) -> int:
            gpu._releases += [functools.partial(release, handle) for release in releases]
            return handle

        self._twins = gpu.pinned(self.N_BUFFERS * self._buffers[0].length).reshape(self.N_BUFFERS, -1)
        self._arrived, *self._read = (
            owned(runtime.eventCreateWithFlags(runtime.eventDisableTiming), runtime.eventDestroy)
            for _ in range(1 + self.N_BUFFERS)
        )
        stream = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
        self._copies = owned(stream, runtime.streamDestroy, runtime.streamSynchronize)

    @_reporting
    def take(self) -> Buffer:
        """The next buffer. All kernels that read the last must have been launched."""
        self._runtime.eventRecord(self._read[self._turn], self._kernels)
        self._turn = (self._turn + 1) % self.N_BUFFERS
        self._runtime.eventSynchronize(self._read[self._turn])
        return self._buffers[self._turn]

    def staged(self, part: Buffer) -> np.ndarray:
        """Where to put the content of a part of the current buffer."""
        start = part.address - self._buffers[self._turn].address
        return self._twins[self._turn, start : start + part.nbytes].view(part.dtype)

    @_reporting
    def send(self, *parts: Buffer) -> None:
        """Start to copy what is staged. Kernels that are launched from now on will see it."""
        runtime = self._runtime
        for part in parts:
            source = self.staged(part).ctypes.data
            runtime.memcpyAsync(part.address, source, part.nbytes, runtime.memcpyHostToDevice, self._copies)
        runtime.eventRecord(self._arrived, self._copies)
        runtime.streamWaitEvent(self._kernels, self._arrived)


class ArrayUploader:
    """Uploads several small arrays in one asynchronous copy. They last until the next."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._space = gpu, gpu.reserve(1 << 16, np.uint8)

    def send(self, *arrays: np.ndarray) -> tuple[Buffer, ...]:
        packed = b"".join([array.tobytes() + bytes(-array.nbytes % 8) for array in arrays])
        self._space = self._gpu.lengthened(self._space, len(packed))
        self._gpu.upload_async(self._space, packed)
        return self._space.split(*[(array.size, array.dtype) for array in arrays])


class Counters:
    """A few integers that a kernel adds to."""

    def __init__(self, gpu: Gpu, length: int) -> None:
        self._gpu, self._buffer = gpu, gpu.reserve(length, np.int64)

    def zeroed(self) -> Buffer:
        self._gpu.zero(self._buffer)
        return self._buffer

    def read(self) -> np.ndarray:
        return self._gpu.download(self._buffer, np.empty(self._buffer.length, np.int64))


def _check_copy(buffer: Buffer, array: np.ndarray) -> None:
    if array.dtype != buffer.dtype or array.size > buffer.length or not array.flags.c_contiguous:
        raise TypeError(f"cannot copy between {buffer} and an array of {array.shape} {array.dtype}")
