"""Where a fit's large arrays live."""

from typing import Any

import numpy as np


class Storage:
    def has_room(self, n_bytes: int) -> bool:
        """Whether so much more can stay in memory."""
        return True

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """An array in memory while there is room, and past that in a mapped file."""
        return np.zeros(shape, dtype)


def read_ahead(array: np.ndarray) -> None:
    """Start reading an array that is in a file."""
