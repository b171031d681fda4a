"""The cores and the memory that this process may use. psutil knows the machine's, but not a container's limits."""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")


def default_threads() -> int:
    """The least of the cores that this process may use, its CPU quota and `POLARS_MAX_THREADS`."""
    cores = psutil.cpu_count() if psutil.MACOS else len(_process(os.getpid()).cpu_affinity())  # macOS has none
    limits = [cores, *_cpu_quotas()]
    if (asked := os.environ.get("POLARS_MAX_THREADS", "").strip()).isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)


def free_memory() -> int:
    """The least of what the machine and this process's control groups could still give it, in bytes."""
    free = [psutil.virtual_memory().available]
    for folder in filter(Path.is_dir, dict.fromkeys(_control_groups("memory"))):
        for names, prefix in ((("max", "current"), ""), (("limit_in_bytes", "usage_in_bytes"), "total_")):
            limit = _read(folder / f"memory.{names[0]}")
            used = _read(folder / f"memory.{names[1]}") if limit.isdecimal() else ""
            if used.isdecimal() and int(limit) - int(used) < min(free):
                cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", _read(folder / "memory.stat"), re.M)
                free.append(max(0, int(limit) - int(used) + sum(map(int, cached))))
    return min(free)


@functools.lru_cache(maxsize=1)  # making one reads files
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)


@functools.cache  # reading them takes longer than scoring a thousand rows
def _cpu_quotas() -> list[int]:
    """In cores, rounded up."""
    quotas = []
    for folder in _control_groups("cpu"):
        version_1 = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
        words = _read(folder / "cpu.max").split() or version_1
        if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return quotas


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders that may hold a controller's limits, in either version: the process's and their ancestors."""
    mount = _ROOT / "sys/fs/cgroup"
    yield from (mount, mount / controller)  # a container sees its own group at the top
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (mount / controllers / part for part in (group, *group.parents))


def _read(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
