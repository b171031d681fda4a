"""The checkpoint of a long fit: the model so far, and what is needed to go on to the same end.

It holds nothing per row. Scores come from the model again, so the rows may come back in any order.
"""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np

from plboost.data.column import SAVED_KINDS
from plboost.data.schema import Feature
from plboost.errors import DataError, ModelFileError, OptionError
from plboost.model import file, versions
from plboost.model.ensemble import Ensemble
from plboost.options import check_options, with_pairs
from plboost.options.params import Params
from plboost.storage.container import FAULTS, pack, unpack
from plboost.training.checkpoint_store import CheckpointStore
from plboost.training.context import RunContext
from plboost.training.data import BinnedData, Keys
from plboost.training.task import Task
from plboost.tree.scale import Scale

MAGIC = b"plboostC"
VERSION = versions.NEWEST


@dataclass(frozen=True)
class State:
    model: Ensemble  # with every round so far, past the best one too
    scales: list[Scale]
    n_estimators: int | None  # None while early stopping alone is to end the run
    excluded: Keys | None = None  # where trials may have chosen them


class Saved(NamedTuple):
    data: str  # a digest
    state: State


class Checkpoint:
    """`resumed` is the state that was saved by the same fit, if any."""

    def __init__(self, task: Task, data: BinnedData, params: Params, context: RunContext) -> None:
        assert context.checkpoint is not None
        self._store, self._params, self._due = context.checkpoint, params, 0.0
        self._data = _digest(task, data.parts, context.n_threads)
        saved, title, fix = read_checkpoint(self._store, params), self._store.title, self._store.fix
        if saved and saved.data != self._data:
            raise DataError(f"{title} is from a fit on other data\n\n{fix}")
        features = [cuts.feature for cuts in data.index.cuts if not cuts.feature.encoding]
        if saved and not _is_for(saved.state.model, task, features):
            raise ModelFileError(f"{title} is not valid: its model is not one of this fit\n\n{fix}")
        self.resumed = saved.state if saved else None

    def save_if_due(self, state: Callable[[], State]) -> None:
        """Saves as often as it can while taking its share of the time."""
        if (work := self._store.work_per_save) is not None and (start := time.monotonic()) >= self._due:
            self.save(state())
            self._due = time.monotonic() + work * (time.monotonic() - start)

    def save(self, state: State) -> None:
        header: dict[str, Any] = {
            "options": _spelled_out(self._params),
            "data": self._data,
            "scales": state.scales,
            "n_estimators": state.n_estimators,
        }
        header |= {} if state.excluded is None else {"excluded": sorted(state.excluded)}
        model = file.to_bytes(state.model)
        self._store.write(pack(MAGIC, versions.of_checkpoint(header, model), header, {"model": model}))


def read_checkpoint(store: CheckpointStore, params: Params | None = None) -> Saved | None:
    """None if nothing has been saved. Given `params`, it must be from a fit with those."""
    if not (content := store.read()):
        return None
    header, sections = unpack(content, MAGIC, VERSION, "checkpoint")
    try:
        options = Params({}).saved() | header["options"]  # a later version may have more
        saved = Saved(header["data"], _read_state(header, bytes(sections["model"])))
    except FAULTS as error:
        raise ModelFileError(f"{store.title} is not valid: {error}\n\n{store.fix}") from error
    own = options if params is None else _spelled_out(params)
    for name in sorted({*options, *own}):
        if options.get(name) != own.get(name):
            raise OptionError(
                f"{store.title} is from a fit with `{name}={options.get(name)!r}`, not {own.get(name)!r}"
                f"\n\n{store.fix}"
            )
    return saved


def _read_state(header: dict[str, Any], content: bytes) -> State:
    model, planned = file.from_bytes(content), check_options({"n_estimators": header["n_estimators"]})
    exponents = np.array(header["scales"], np.int64).reshape(len(model.base_scores), 2).clip(-1000, 1000)
    excluded = frozenset((name, part) for name, part in header["excluded"]) if "excluded" in header else None
    return State(model, [Scale(*pair) for pair in exponents.tolist()], planned.get("n_estimators"), excluded)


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


def _spelled_out(params: Params) -> dict[str, Any]:
    """Those that decide the model, as JSON gives them back. A function is known by its name alone."""
    own = params.saved() | {name: params.get(name) for name in ("early_stopping_rounds", "class_weight")}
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
        described += (
            [hashlib.sha256(vectors.tobytes()).hexdigest()] if len(vectors := task.init.forest.vectors) else []
        )
        described += [list(astuple(task.init.trend))] if task.init.trend else []
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()
