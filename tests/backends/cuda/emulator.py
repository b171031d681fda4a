"""A stand-in for the part of CuPy that the backend uses. It compiles the same source with g++ and runs it here.

Fresh memory is poisoned, and the byte after each allocation is on a page that cannot be touched.
Kernels run at once. Copies on another stream are made as late as they may be, and fail if they could be too early.
An asynchronous copy on the kernels' stream fails if its source changes before the host has waited for it.
"""

import ctypes
import functools
import hashlib
import itertools
import mmap
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HERE = Path(__file__).parent
BUILD = HERE.parents[2] / "build" / "emulator"

# The small one has few threads to emulate, and enough of them for several warps and several blocks.
SMALL = {"MultiProcessorCount": 2, "MaxThreadsPerBlock": 64, "MaxSharedMemoryPerBlockOptin": 64 << 10}
H100 = {"MultiProcessorCount": 132, "MaxThreadsPerBlock": 1024, "MaxSharedMemoryPerBlockOptin": 227 << 10}

_KERNEL_FLAGS = (
    *("-O1", "-fno-strict-aliasing", "-include", str(HERE / "emulator.h"), "-fsanitize-undefined-trap-on-error"),
    "-fsanitize=bounds,alignment,signed-integer-overflow,shift,float-cast-overflow,bool",
)
_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3
BLOCKING = ("upload", "download", "wait")  # the kinds in the log for which the host waits


class KernelFault(AssertionError):
    """What would be a wrong result or worse on a GPU."""


class CompileException(Exception):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, text):
        super().__init__(text)
        self.status = status


class _Launch(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("kernel", "arguments", "statics", "statics_end", "shared", "end")),
        *((name, ctypes.c_uint) for name in ("grid_x", "grid_y", "n_threads", "seed")),
    ]


@functools.cache
def _library(code, flags, links=()):
    """Linking is a step of its own, so that g++ does not bring in its own hooks for the race check."""
    if not shutil.which("g++"):
        raise AssertionError("the CUDA emulator needs g++\n\nInstall it, for example with `apt install g++`.")
    key = hashlib.sha256(repr((code, flags, links, (HERE / "emulator.h").read_text())).encode()).hexdigest()
    path = BUILD / f"{key[:24]}.so"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            Path(folder, "a.cpp").write_text(code)
            for step in (["-std=c++17", "-fPIC", "-c", *flags, "a.cpp"], ["-shared", "a.o", *links, "-o", "a.so"]):
                result = subprocess.run(["g++", *step], cwd=folder, capture_output=True, text=True)
                if result.returncode:
                    raise CompileException(result.stderr)
            os.replace(Path(folder, "a.so"), path)
    return ctypes.CDLL(str(path))


@functools.cache
def _runtime():
    # The fortified longjmp refuses to leave a fiber's stack.
    library = _library((HERE / "emulator.cpp").read_text(), ("-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none"))
    library.emulator_launch.restype = ctypes.c_char_p
    return library


def _guarded(size):
    page, protect = mmap.PAGESIZE, ctypes.CDLL(None).mprotect
    body = -(-size // page) * page
    pages = np.frombuffer(mmap.mmap(-1, body + 2 * page), np.uint8)
    pages[page:-page] = 0xA5
    for start in (0, page + body):
        assert protect(ctypes.c_void_p(pages.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    return pages[page + body - size : page + body]


class Cupy:
    """Put one in `sys.modules`. `edit` changes each source before it is compiled, to plant a fault."""

    def __init__(
        self, limits=SMALL, *, checks_races=False, memory=1 << 30, n_gpus=1, capability="90", edit=lambda code: code
    ):
        self.limits, self.checks_races, self.edit = limits, checks_races, edit
        # ("launch", the kernel), and "upload", "async", "download", "stream" or "wait" with the bytes
        self.log = []
        runtime = Runtime(self.log, memory, n_gpus)
        self.cuda = SimpleNamespace(
            runtime=runtime,
            driver=SimpleNamespace(ctxGetCurrent=lambda: int(runtime.current in runtime.used)),
            Device=lambda number: SimpleNamespace(
                id=runtime.current if number is None else number, attributes=limits, compute_capability=capability
            ),
            Stream=SimpleNamespace(null=SimpleNamespace(ptr=0)),
            compiler=SimpleNamespace(CompileException=CompileException),
        )
        self.RawModule = functools.partial(RawModule, self)


class Runtime:
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = _TO_DEVICE, _TO_HOST, _WITHIN_DEVICE
    streamNonBlocking, eventDisableTiming = 1, 2

    def __init__(self, log, memory, n_gpus):
        self._log, self._memory, self._n_gpus = log, memory, n_gpus
        self.allocations, self.current, self.used = {}, 0, set()  # `used` has the GPUs with a context
        self._in_flight = []  # the time, source and content of each copy on the kernels' stream
        self.locked, self.streams, self.events = {}, {}, {}  # lengths, queued copies, and (stream, time) by handle
        self._handles, self._last_used, self._waited = itertools.count(1), {}, 0  # times are lengths of the log

    @property
    def n_bytes(self):
        return sum(map(len, self.allocations.values()))

    def getDeviceCount(self):
        if not self._n_gpus:
            raise CUDARuntimeError(35, "cudaErrorInsufficientDriver")
        return self._n_gpus

    def getDevice(self):
        return self.current

    def setDevice(self, device):
        self.current = device
        self.used.add(device)

    def getDeviceProperties(self, device):
        return {"name": b"Emulator", "totalGlobalMem": self._memory, "major": 0, "minor": 0}

    def memGetInfo(self):
        self.used.add(self.current)
        return self._memory - self.n_bytes, self._memory

    def malloc(self, size):
        if self.n_bytes + size > self._memory:
            raise CUDARuntimeError(2, "cudaErrorMemoryAllocation")
        memory = _guarded(size)
        self.allocations[memory.ctypes.data] = memory
        self.used.add(self.current)
        return memory.ctypes.data

    def free(self, ptr):
        assert not any(self.streams.values())
        del self.allocations[ptr]

    def memcpy(self, dst, src, size, kind):
        if size:
            assert self._holds(dst, size) == (kind != _TO_HOST)
            assert self._holds(src, size) == (kind != _TO_DEVICE)
            ctypes.memmove(dst, src, size)
        if kind != _WITHIN_DEVICE:
            self._log.append(("upload" if kind == _TO_DEVICE else "download", size))
        if kind == _TO_HOST and size:
            self._wait_until(len(self._log))

    def _wait_until(self, time):
        self._waited = max(self._waited, time)
        done = [copy for copy in self._in_flight if copy[0] <= time]
        del self._in_flight[: len(done)]
        if any(ctypes.string_at(src, len(content)) != content for _, src, content in done):
            raise KernelFault("the source of a copy changed while it may have been in flight")

    def memcpyAsync(self, dst, src, size, kind, stream):
        assert kind == _TO_DEVICE
        if size:
            assert any(start <= src and src + size <= start + length for start, length in self.locked.items())
            assert self._holds(dst, size)
        if stream == 0:
            ctypes.memmove(dst, src, size)
            self._log.append(("async", size))
            self._in_flight.append((len(self._log), src, ctypes.string_at(src, size)))
            return
        if size:
            if self._last_used.get(self._owner(dst, size), 0) > self._waited:
                raise KernelFault("a copy over memory that a kernel may still be reading")
            ctypes.memset(dst, 0xA5, size)
        self._log.append(("stream", size))
        self.streams[stream].append((len(self._log), dst, src, size))

    def note_launch(self, args):
        if self.streams:
            self._last_used |= {self._owner(int(value), 1): len(self._log) for value in args if value.dtype == "u8"}

    def hostRegister(self, ptr, size, flags):
        assert ptr % mmap.PAGESIZE == size % mmap.PAGESIZE == flags == 0
        self.locked[ptr] = size
        self.used.add(self.current)

    def hostUnregister(self, ptr):
        sources = [copy[2] for queue in self.streams.values() for copy in queue]
        sources += [copy[1] for copy in self._in_flight]
        assert not any(0 <= source - ptr < self.locked[ptr] for source in sources)
        del self.locked[ptr]

    def streamCreateWithFlags(self, flags):
        assert flags == self.streamNonBlocking
        self.streams[stream := next(self._handles)] = []
        return stream

    def streamDestroy(self, stream):
        assert not self.streams.pop(stream)

    def streamSynchronize(self, stream):
        if stream:
            self._copy_until(stream, len(self._log))
        else:
            self._log.append(("wait", 0))
            self._wait_until(len(self._log))

    def streamWaitEvent(self, stream, event):
        assert stream == 0
        self._copy_until(*self.events[event])

    def eventCreateWithFlags(self, flags):
        self.events[event := next(self._handles)] = 0, 0
        return event

    def eventDestroy(self, event):
        del self.events[event]

    def eventRecord(self, event, stream):
        assert event in self.events
        self.events[event] = stream, len(self._log)

    def eventSynchronize(self, event):
        stream, time = self.events[event]
        assert stream == 0
        self._wait_until(time)

    def _copy_until(self, stream, time):
        queue = self.streams[stream]
        while queue and queue[0][0] <= time:
            ctypes.memmove(*queue.pop(0)[1:])

    def memsetAsync(self, ptr, value, size, stream):
        assert self._holds(ptr, size)
        assert stream == 0
        ctypes.memset(ptr, value, size)

    def _holds(self, ptr, size):
        return self._owner(ptr, size) is not None

    def _owner(self, ptr, size):
        return next((start for start, own in self.allocations.items() if 0 <= ptr - start <= len(own) - size), None)


class RawModule:
    def __init__(self, cupy, *, code, options):
        # Dynamic shared memory has no spelling in C++, so this one declaration is rewritten.
        code = re.sub(r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)emulator_shared;", cupy.edit(code))
        exports = [f"EXPORT({name})" for name in re.findall(r"^KERNEL\(\d+\) (\w+)", code, re.MULTILINE)]
        flags = (*_KERNEL_FLAGS, "-ffp-contract=off", *["-fsanitize=thread"] * cupy.checks_races)
        self._cupy, self._library = cupy, _library("\n".join([code, *exports]), flags, (_runtime()._name,))

    def get_function(self, name):
        return RawKernel(self._cupy, self._library, name)


class RawKernel:
    def __init__(self, cupy, library, name):
        self._cupy, self._name, self._entry = cupy, name, ctypes.cast(library[f"call_{name}"], ctypes.c_void_p)
        text, self._statics = ctypes.create_string_buffer(512), (ctypes.c_void_p * 2)()
        library[f"describe_{name}"](text, self._statics)
        self._types, self._shared = text.value.decode().split(), _guarded(0)
        self.max_dynamic_shared_size_bytes = 48 << 10

    def __call__(self, grid, block, args, *, shared_mem, stream):
        cupy, (threads,), (x, y) = self._cupy, block, (*grid, 1)[:2]
        assert [value.dtype.str[1:] for value in args] == self._types
        assert stream is cupy.cuda.Stream.null
        assert type(grid) is tuple and 0 < x < 2**31 and 0 < y < 2**16
        assert threads % 32 == 0 and 0 < threads <= cupy.limits["MaxThreadsPerBlock"]
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= cupy.limits["MaxSharedMemoryPerBlockOptin"]
        if len(self._shared) != shared_mem:
            self._shared = _guarded(shared_mem)
        words = np.frombuffer(b"".join(value.tobytes().ljust(8) for value in args), np.uint64)
        shared = self._shared.ctypes.data
        launch = _Launch(
            self._entry,
            words.ctypes.data,
            *self._statics,
            shared,
            shared + shared_mem,
            x,
            y,
            threads,
            len(cupy.log),
        )
        cupy.log.append(("launch", self._name))
        cupy.cuda.runtime.note_launch(args)
        if fault := _runtime().emulator_launch(ctypes.byref(launch), cupy.checks_races):
            raise KernelFault(f"{fault.decode()} in `{self._name}`")
