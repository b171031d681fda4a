"""`RunContext`: how and where one fit runs. Nothing in it changes the model, and none of it is saved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from plboost.collective.communicator import ALONE, Communicator
from plboost.errors import warn
from plboost.options import Options
from plboost.options.params import Params
from plboost.runtime.resources import default_threads
from plboost.storage.arrays import Storage
from plboost.training.checkpoint_store import CheckpointStore
from plboost.training.progress import Display, for_trial


@dataclass(frozen=True)
class RunContext:
    n_threads: int
    storage: Storage
    memory_limit: int | None = None  # if the user set one
    max_cached_hist_node: int | None = None
    device: str = "cpu"
    comm: Communicator = ALONE
    callbacks: Sequence[Callable[[Any], object]] = ()
    progress: bool | Display | None = None
    checkpoint: CheckpointStore | None = None
    warn: Callable[[str], None] = warn
    n_at_work: int = 1  # trials and members, which share the room for histograms

    @classmethod
    def of(cls, options: Options, storage: Storage | None = None) -> "RunContext":
        """From checked options. A dataset passes the `storage` that holds its index."""
        given: Any = options
        (storage := storage or Storage()).configure(given.get("memory_limit"), given.get("temp_dir"))
        names = ("memory_limit", "max_cached_hist_node", "device", "callbacks", "progress")
        return cls(
            options.get("n_threads") or default_threads(),
            storage,
            checkpoint=CheckpointStore(options["checkpoint"]) if "checkpoint" in options else None,
            **{name: given[name] for name in names if name in options},
        )

    def n_at_once(self, params: Params) -> int:
        """How many trials or members may run side by side, which uses threads better than sharing small nodes.

        A user's function need not be safe in threads, and machines must make their calls in one order.
        """
        metrics = params.metric if isinstance(params.metric, list) else [params.metric]
        is_alone = (
            self.comm.size == 1 and self.device == "cpu" and not any(map(callable, [params.objective, *metrics]))
        )
        return self.n_threads if is_alone and not self.memory_limit else 1

    def for_trial(self, *callbacks: Callable[[Any], object]) -> "RunContext":
        """Trials are the fit's own business: the user's callbacks do not hear of them, and nothing is saved."""
        return replace(self, callbacks=callbacks, progress=for_trial(self.progress), checkpoint=None)

    def for_probe(self) -> "RunContext":
        """For a few trees, which are not worth a GPU's set-up."""
        return replace(self, callbacks=(), progress=False, checkpoint=None, device="cpu")
