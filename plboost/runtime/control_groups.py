"""The Linux control groups that limit this process."""

from collections.abc import Iterator
from pathlib import Path


def control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders that may hold a controller's limits, in either version: the process's and their ancestors."""
    mount = root / "sys/fs/cgroup"
    yield from (mount, mount / controller)  # a container sees its own group at the top
    for line in read_text(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (mount / controllers / part for part in (group, *group.parents))


def read_text(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
