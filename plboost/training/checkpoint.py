"""The checkpoint of a long fit: the model so far, and what is needed to go on to the same end.

It holds nothing per row. Scores come from the model again, so the rows may come back in any order.
"""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plboost.data.column import SAVED_KINDS
from plboost.data.schema import Feature
from plboost.errors import DataError, ModelFileError, OptionError
from plboost.model import file
from plboost.model.ensemble import Ensemble
from plboost.options import Options, check_options, learning_options, thread_count, with_defaults, with_pairs
from plboost.storage.container import FAULTS, pack, unpack
from plboost.training.checkpoint_store import CheckpointStore
from plboost.training.data import BinnedData
from plboost.training.task import Task
from plboost.tree.scale import Scale

MAGIC = b"plboostC"
VERSION = 1


@dataclass(frozen=True)
class State:
    model: Ensemble  # with every round so far, past the best one too
    scales: list[Scale]
    n_estimators: int | None  # None while early stopping alone is to end the run


class Checkpoint:
    def __init__(self, task: Task, train: BinnedData, valid: BinnedData | None, options: Options) -> None:
        self._shelf, self._options, self._task = _shelf(options), options, task
        self._features = [cuts.feature for cuts in train.index.cuts if not cuts.feature.encoding]
        self._data = _digest(task, [train] if valid is None else [train, valid], thread_count(options))
        self._due = 0.0

    def load(self) -> State | None:
        if (saved := read_checkpoint(self._options)) is None:
            return None
        (data, state), title, fix = saved, self._shelf.title, self._shelf.fix
        if data != self._data:
            raise DataError(f"{title} is from a fit on other data\n\n{fix}")
        if not _is_for(state.model, self._task, self._features):
            raise ModelFileError(f"{title} is not valid: its model is not one of this fit\n\n{fix}")
        return state

    def save_if_due(self, state: Callable[[], State]) -> None:
        """Saves as often as it can while taking its share of the time."""
        if (work := self._shelf.work_per_save) is not None and (start := time.monotonic()) >= self._due:
            self.save(state())
            self._due = time.monotonic() + work * (time.monotonic() - start)

    def save(self, state: State) -> None:
        header = {
            "options": _spelled_out(self._options),
            "data": self._data,
            "scales": state.scales,
            "n_estimators": state.n_estimators,
        }
        self._shelf.write(pack(MAGIC, VERSION, header, {"model": file.to_bytes(state.model)}))


def read_checkpoint(options: Options) -> tuple[str, State] | None:
    """The digest of its data and its state, if one has been saved. It must be from a fit with these options."""
    if not (content := (store := _shelf(options)).read()):
        return None
    header, sections = unpack(content, MAGIC, VERSION, "checkpoint")
    try:
        saved = learning_options(with_defaults({})) | header["options"]  # a later version may have more
        data, state = header["data"], _read_state(header, bytes(sections["model"]))
    except FAULTS as error:
        raise ModelFileError(f"{store.title} is not valid: {error}\n\n{store.fix}") from error
    own = _spelled_out(options)
    for name in sorted({*saved, *own}):
        if saved.get(name) != own.get(name):
            raise OptionError(
                f"{store.title} is from a fit with `{name}={saved.get(name)!r}`, not {own.get(name)!r}"
                f"\n\n{store.fix}"
            )
    return data, state


def _shelf(options: Options) -> CheckpointStore:
    return place if isinstance(place := options["checkpoint"], CheckpointStore) else CheckpointStore(place)


def _read_state(header: dict[str, Any], content: bytes) -> State:
    model, planned = file.from_bytes(content), check_options({"n_estimators": header["n_estimators"]})
    exponents = np.array(header["scales"], np.int64).reshape(len(model.base_scores), 2).clip(-1000, 1000)
    return State(model, [Scale(*pair) for pair in exponents.tolist()], planned.get("n_estimators"))


def _is_for(model: Ensemble, task: Task, features: list[Feature]) -> bool:
    """The digest vouches for the rows, but not for the model beside it."""
    own, wanted = ((each.target.classes, each.objective.name, each.objective.n_outputs) for each in (model, task))
    return (
        own == wanted
        and len(features) == len(model.features)
        and all(
            a.place == b.place and (a.kind == b.kind or "empty" in (a.kind, b.kind))
            for a, b in zip(features, model.features, strict=True)
        )
    )


def _spelled_out(options: Options) -> dict[str, Any]:
    """Those that decide the model, as JSON gives them back. A function is known by its name alone."""
    own = learning_options(options) | {
        name: options.get(name) for name in ("early_stopping_rounds", "class_weight")
    }
    return json.loads(
        json.dumps(with_pairs(own), default=lambda f: getattr(f, "__qualname__", type(f).__qualname__))
    )


def _digest(task: Task, parts: list[BinnedData], n_threads: int) -> str:
    """Of all that a model depends on, apart from the options. Sums make it blind to the order of the rows.

    It is part of the format: a change to what goes in would refuse every checkpoint that exists.
    """
    target, all_cuts = task.target, parts[0].index.cuts
    described = [
        *(target.name, target.classes, target.roles, task.feature_names),
        *(
            [SAVED_KINDS[cuts.feature.kind], cuts.feature.tick, cuts.feature.categories, cuts.points.tolist()]
            for cuts in all_cuts
        ),
        *(
            [rows.targets.global_count(), rows.targets.comm.global_sum(rows.hashes(n_threads).sum()) % 2**64]
            for rows in parts
        ),
    ]
    if task.init is not None:
        described += [task.init.base_scores.tolist(), task.init.forest.nodes["value"].tolist()]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()
