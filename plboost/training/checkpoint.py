"""The checkpoint of a long fit: the model so far, and what is needed to go on to the same end.

It holds nothing per row. Scores come from the model again, so the rows may come back in any order.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plboost.errors import DataError, ModelFileError, OptionError
from plboost.model import file
from plboost.model.container import pack, unpack, write_atomically
from plboost.model.ensemble import Ensemble
from plboost.options import Options, learning_options, thread_count, with_defaults
from plboost.training.binned import Binned
from plboost.training.problem import Problem
from plboost.tree.scale import Scale

MAGIC = b"plboostC"
VERSION = 1

_WORK_PER_SAVE = 20  # training gets this many times the time that the last save took


@dataclass(frozen=True)
class State:
    model: Ensemble  # with every round so far, past the best one too
    scales: list[Scale]
    n_estimators: int | None  # None while early stopping alone is to end the run


class Checkpoint:
    def __init__(self, problem: Problem, train: Binned, valid: Binned | None, options: Options) -> None:
        self._path = Path(options["checkpoint"]).expanduser()
        self._due = 0.0
        self._n_outputs = problem.objective.n_outputs
        if self._path.is_dir() or not self._path.parent.is_dir() or not os.access(self._path.parent, os.W_OK):
            raise OptionError(
                f"`checkpoint` {str(self._path)!r} cannot be written\n\nName a file in a folder that exists."
            )
        self._options = _spelled_out(
            learning_options(options) | {"early_stopping_rounds": options.get("early_stopping_rounds")}
        )
        self._data = _digest(problem, [train] if valid is None else [train, valid], thread_count(options))

    def load(self) -> State | None:
        if not self._path.exists() or not self._path.stat().st_size:
            return None
        header, sections = unpack(self._path.read_bytes(), MAGIC, VERSION, "checkpoint")
        fix = "\n\nTo start afresh, delete it or name another path."
        try:
            saved = learning_options(with_defaults({})) | header["options"]  # a later version may have more
            for name in sorted({*saved, *self._options}):
                if saved.get(name) != self._options.get(name):
                    raise OptionError(
                        f"checkpoint {str(self._path)!r} is from a fit with `{name}={saved.get(name)!r}`, "
                        f"not {self._options.get(name)!r}{fix}"
                    )
            if header["data"] != self._data:
                raise DataError(f"checkpoint {str(self._path)!r} is from a fit on other data{fix}")
            model, planned = file.from_bytes(bytes(sections["model"])), header["n_estimators"]
            scales = [Scale(*np.clip(np.array(pair, np.int64), -1000, 1000).tolist()) for pair in header["scales"]]
            if not len(scales) == len(model.base_scores) == self._n_outputs or not isinstance(planned, int | None):
                raise TypeError("it does not fit its model")
        except (OptionError, DataError):
            raise
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
            raise ModelFileError(f"checkpoint {str(self._path)!r} is not valid: {error}{fix}") from error
        return State(model, scales, planned)

    def save_if_due(self, state: Callable[[], State]) -> None:
        """Saves as often as it can while taking a twentieth of the time."""
        if (start := time.monotonic()) >= self._due:
            self.save(state())
            self._due = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - start)

    def save(self, state: State) -> None:
        header = {
            "options": self._options,
            "data": self._data,
            "scales": state.scales,
            "n_estimators": state.n_estimators,
        }
        write_atomically(self._path, pack(MAGIC, VERSION, header, {"model": file.to_bytes(state.model)}))


def _spelled_out(options: dict[str, Any]) -> dict[str, Any]:
    """As JSON gives them back. A function is known by its name alone."""
    options = options | {"class_weight": file.storable(options).get("class_weight")}
    return json.loads(json.dumps(options, default=lambda f: getattr(f, "__qualname__", type(f).__qualname__)))


def _digest(problem: Problem, parts: list[Binned], n_threads: int) -> str:
    """Of all that a model depends on, apart from the options. Sums make it blind to the order of the rows.

    It is part of the format: a change to what goes in would refuse every checkpoint that exists.
    """
    target, all_cuts = problem.target, parts[0].index.cuts
    described = [
        *(target.name, target.classes, target.roles, problem.feature_names),
        *([cuts.feature.kind, cuts.feature.tick, cuts.feature.labels, cuts.points.tolist()] for cuts in all_cuts),
        *([len(rows.targets), int(rows.hashes(n_threads).sum())] for rows in parts),
    ]
    if problem.init is not None:
        described += [problem.init.base_scores.tolist(), problem.init.forest.nodes["value"].tolist()]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()
