"""Seeing temporary files, which have no names."""

from contextlib import suppress
from pathlib import Path

import pytest


def open_files(folder):
    """The files in a folder that this process has open, deleted or not."""
    if not Path("/proc/self/fd").is_dir():
        pytest.skip("needs /proc")
    targets = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            targets.append(descriptor.readlink())
    return [target for target in targets if target.parent == folder.resolve()]
