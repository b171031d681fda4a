"""The task of each worker: the ordinary fit on its own rows, with the client's options passed on to the client."""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from distributed import Worker, get_worker, secede
from distributed.core import error_message

from plboost import __version__, unstable
from plboost.api.fit import read_and_fit
from plboost.collective.communicator import Communicator
from plboost.dask.communicator import Address, DaskCommunicator
from plboost.dask.partitions import Share, as_frames, require_whole_groups
from plboost.data.raw import ROLES
from plboost.errors import BoostError, OptionError
from plboost.ingest.roles import Target, resolve_roles
from plboost.model.ensemble import Ensemble
from plboost.options import Options
from plboost.storage.arrays import Storage
from plboost.training.checkpoint_store import CheckpointStore
from plboost.training.context import RunContext
from plboost.training.monitor import Round
from plboost.training.progress import Report, describer

_SHARE_OF_WORKER = 0.7  # of its memory, from where Dask starts to spill


@dataclass
class Job:
    """What all workers are told."""

    target: Target
    options: Options  # without those that act on the client
    has_callbacks: bool
    shows_progress: bool
    store: "ClientStore"
    version: str = __version__


class ClientStore(CheckpointStore):
    """Holds what the client had when the workers started, and passes on to it what they save."""

    comm: DaskCommunicator

    def __init__(self, saved: bytes, file: CheckpointStore | None) -> None:
        self._saved = saved
        # Without a file, these saves serve only if all workers die at once: one that lives has the last round.
        self.work_per_save = file.work_per_save if file else 200
        self.title = file.title if file else "what was trained before a worker was lost"
        self.fix = file.fix if file else "Each partition must give the same rows every time that it is read."

    def read(self) -> bytes:
        return self._saved

    def write(self, saved: bytes) -> None:
        self.comm.save(saved)


def work(addresses: Sequence[Address], rank: int, told: bytes, held: dict[str, Share]) -> None:
    """`told` is the job and the Polars partitions, which the scheduler need not unpickle. `held` are Dask's.

    The outcome is left with the actor: a client that waits for a task's result waits for ever if the worker dies.
    """
    secede()  # two fits that each took one worker's last thread would also wait for ever
    worker = get_worker()
    comm = DaskCommunicator(worker, addresses, rank)
    try:
        job, shares = pickle.loads(told)
        if job.version != __version__:
            raise BoostError(f"the client has plboost {job.version}, but {worker.address} has {__version__}")
        options: Any = _resources(worker) | job.options
        context = _relayed(RunContext.of(options), job, comm)
        model = fit_share(context, {name: shares[name] | held[name] for name in shares}, job.target, options)
        comm.allgather(None)  # no worker leaves while another still needs it
        comm.tell("end", replace(model) if rank == 0 else None)  # a copy has nothing cached
    except Exception as error:
        comm.tell("fail", error_message(error)["exception"].data)
    finally:
        comm.close()


def fit_share(context: RunContext, shares: dict[str, Share], target: Target, options: Any) -> Ensemble:
    """One machine's part of a fit. `shares` are its "partitions", and perhaps its part of "valid"."""
    frames = {name: _joined(share, name, context.comm, target, options) for name, share in shares.items()}
    options = options | ({"valid": frames["valid"]} if "valid" in frames else {})
    return read_and_fit(frames["partitions"], target, options, context)


def _joined(share: Share, argument: str, comm: Communicator, target: Target, options: Any) -> pl.LazyFrame:
    frames = as_frames(share, argument, comm)
    whole = pl.concat(frames.values())
    schema = whole.collect_schema()
    if argument == "partitions":
        others = {name: options.get(name) for name in (*ROLES, "valid") if isinstance(options.get(name), pl.Expr)}
        for role in resolve_roles(target, others, schema):
            if not unstable.is_row_separable(role.expression, schema):
                raise OptionError(
                    f"`{role.option}` looks at other rows, but each worker sees only its own\n\n"
                    "Compute what it needs of all rows first, and put that value in the expression."
                )
    if "group" in options:
        group = resolve_roles(target, {"group": options["group"]}, schema)[-1]
        require_whole_groups(frames, group.expression, argument, comm)
    return whole


def _resources(worker: Worker) -> dict[str, Any]:
    """What is left out follows the worker's own settings, because several may share a machine."""
    resources = {"n_threads": worker.state.nthreads, "temp_dir": worker.local_directory}
    if limit := worker.memory_manager.memory_limit:
        room = max(_SHARE_OF_WORKER * limit - worker.monitor.get_process_memory(), (1 - _SHARE_OF_WORKER) * limit)
        resources["memory_limit"] = min(math.floor(room), Storage().limit)
    return resources


def _relayed(context: RunContext, job: Job, comm: DaskCommunicator) -> RunContext:
    """Stand-ins for the options that act on the client. Only the first worker talks to it."""

    def callback(round: Round) -> bool:
        return comm.global_any(comm.rank == 0 and comm.ask("call_back", round))

    def warn(message: str) -> None:
        if comm.rank == 0:
            comm.tell("warn", message, is_urgent=False)

    @contextmanager
    def progress(n_rounds: int | None, is_trial: bool = False) -> Iterator[Report]:
        latest, is_shown = describer(n_rounds), job.shows_progress and comm.rank == 0

        def report(describe: Callable[[], str]) -> None:
            comm.require_wanted()  # a lone worker waits for no message, and would never hear of a stop
            if is_shown:
                comm.tell("report", latest(describe), is_urgent=False)

        if is_shown:
            comm.tell("open_bar", n_rounds, is_trial)
        yield report

    job.store.comm = comm
    if comm.rank:
        job.store.work_per_save = None
    callbacks = [callback] if job.has_callbacks else []
    return replace(context, comm=comm, checkpoint=job.store, progress=progress, callbacks=callbacks, warn=warn)
