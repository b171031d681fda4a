"""The cores and the memory that a process may use."""

from types import SimpleNamespace

import psutil
import pytest

from plboost.runtime import resources


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A machine with 64 cores, of which the process may use 16. Call it to set up its control groups."""
    monkeypatch.setattr(psutil, "MACOS", False)
    monkeypatch.setattr(psutil, "cpu_count", lambda: 64)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: list(range(16)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8000))
    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_cpu_quotas", resources._cpu_quotas.__wrapped__)
    monkeypatch.delenv("POLARS_MAX_THREADS", raising=False)

    def set_up(membership, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return set_up


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


GROUPS = {
    "v2 one cpu": ("0::/", {"cpu.max": "100000 100000"}, 1),
    "v2 a fraction": ("0::/", {"cpu.max": "10000 100000"}, 1),
    "v2 rounds up": ("0::/", {"cpu.max": "125000 50000"}, 3),
    "v2 unlimited": ("0::/", {"cpu.max": "max 100000"}, 16),
    "v2 above the affinity": ("0::/", {"cpu.max": "3200000 100000"}, 16),
    "v2 own group": ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/c/cpu.max": "100000 100000"}, 4),
    "v2 stricter ancestor": ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "200000 100000"}, 2),
    "v2 nonsense": ("???", {"cpu.max": "100000 0"}, 16),
    "v1 one cpu": ("3:cpu,cpuacct:/docker/abc", version_1("cpu", 100000), 1),
    "v1 unlimited": ("3:cpu:/", version_1("cpu", -1), 16),
    "v1 own group": ("4:memory:/m\n3:cpu,cpuacct:/job", version_1("cpu,cpuacct/job", 500000), 5),
}


@pytest.mark.parametrize(("membership", "files", "expected"), GROUPS.values(), ids=GROUPS)
def test_the_default_respects_quotas(host, membership, files, expected):
    host(membership, files)
    assert resources.default_threads() == expected


@pytest.mark.parametrize(("text", "expected"), [("3", 3), (" 1 ", 1), ("99", 16), ("0", 16), ("", 16), ("all", 16)])
def test_the_default_respects_polars_max_threads(host, monkeypatch, text, expected):
    monkeypatch.setenv("POLARS_MAX_THREADS", text)
    assert resources.default_threads() == expected


def test_the_default_is_the_affinity_or_else_all_cores(host, monkeypatch):
    assert resources.default_threads() == 16
    monkeypatch.setattr(psutil, "MACOS", True)
    assert resources.default_threads() == 64


MEMORY = {
    "no groups": ({}, 8000),
    "v2 unlimited": ({"memory.max": "max", "memory.current": "5"}, 8000),
    "v2 ancestor with cached files": (
        {"job/memory.max": 900, "job/memory.current": 500, "job/memory.stat": "inactive_file 30\nactive_file 4"},
        434,
    ),
    "v1": ({"memory/memory.limit_in_bytes": 900, "memory/memory.usage_in_bytes": 200}, 700),
}


@pytest.mark.parametrize(("files", "free"), MEMORY.values(), ids=MEMORY)
def test_free_memory_is_the_least_of_the_machines_and_the_control_groups(host, files, free):
    host("0::/job/step", files)
    assert resources.free_memory() == free
