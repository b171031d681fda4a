"""Where a checkpoint's bytes are kept."""

import os
from pathlib import Path

from plboost.errors import OptionError, warn
from plboost.runtime.files import write_atomically


class CheckpointStore:
    """A file, unless a subclass keeps them elsewhere."""

    work_per_save: float | None = 20  # training gets this many times what a save took. None: save only at an end
    fix = "To start afresh, delete it or name another path."  # if it is of another fit

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        self._has_warned = False
        self.title = f"checkpoint {str(self._path)!r}"
        if self._path.is_dir() or not self._path.parent.is_dir() or not os.access(self._path.parent, os.W_OK):
            raise OptionError(
                f"`checkpoint` {str(self._path)!r} cannot be written\n\nName a file in a folder that exists."
            )

    def read(self) -> bytes:
        """Empty if nothing has been saved."""
        return self._path.read_bytes() if self._path.exists() else b""

    def write(self, saved: bytes) -> None:
        """A failure must not cost the fit that the checkpoint is there to protect. The next save tries again."""
        try:
            write_atomically(self._path, saved)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                cause = str(error).partition("\n")[0]
                warn(
                    f"{self.title} could not be saved: {cause}\n\n"
                    "The fit goes on and keeps trying, but until a save works it could not resume from here. See "
                    "that the folder exists and has room, and that no other program has the file open."
                )
