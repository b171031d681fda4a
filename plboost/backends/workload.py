"""What a backend is given to hold."""

from dataclasses import dataclass

import numpy as np

from plboost.index.gradient_index import GradientIndex
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets


@dataclass
class Rows:
    """Binned rows, what is to be learned of them, and their raw scores so far."""

    index: GradientIndex
    targets: Targets
    scores: np.ndarray  # (outputs, rows); the backend takes it over
    keys: np.ndarray | None = None  # row keys, if anything draws or orders rows


@dataclass
class Workload:
    objective: Objective
    train: Rows
    valid: Rows | None
    n_slots: int  # histograms to make room for
    counts_rows: bool  # whether histograms count rows too
    n_trees: int = 10**9  # the most that will be grown on these bins
    shares_trees: bool = False  # whether the backend is to be a `SharedBackend`
