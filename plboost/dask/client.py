"""The client's part: starting the workers, and starting them again from the last round when one is lost.

It never waits on a worker alone. Every wait is a loop that also looks at whether all of them are still there.
"""

import asyncio
import concurrent.futures
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, cast

from dask.delayed import Delayed
from distributed import Client, Future
from distributed.protocol.pickle import dumps

from plboost.collective.communicator import Stopped
from plboost.dask.communicator import Address, WorkerActor, request
from plboost.dask.hooks import ON_CLIENT, ClientHooks
from plboost.dask.partitions import Share, deal, is_dask_frame, listed
from plboost.dask.worker import Job, work
from plboost.errors import BoostError, warn
from plboost.ingest.frames import as_frame
from plboost.ingest.inputs import has_valid_table
from plboost.ingest.roles import Target
from plboost.model.ensemble import Ensemble
from plboost.options import Options

_MOST_LOSSES = 4  # in a row with no round won: the fit itself is then the likely cause
_JOINING_SECONDS = 30.0  # for a worker to join an empty cluster. On a busy machine, a restart can take over 10
_GRACE_SECONDS = 10.0  # for one to answer, or to leave a fit
_CHECKING_SECONDS, _POLLING_SECONDS = 0.1, 0.01
_BAR_SECONDS, _QUIET_SECONDS = 0.25, 5.0  # between calls for news, with a progress bar and without

Partitions = dict[str, list[Any]]  # by argument: Polars frames, or the futures of Dask's


class _Lost(Exception):
    """A worker is gone, or cannot be reached."""


def train(client: Client, data: Any, target: Target, options: Options) -> Ensemble:
    remote: dict[str, Any] = {name: value for name, value in options.items() if name not in ON_CLIENT}
    sources = {"partitions": listed(data, "partitions")}
    if has_valid_table(options):
        valid = remote.pop("valid")
        is_divided = isinstance(valid, list | tuple) or is_dask_frame(valid)
        sources["valid"] = listed(valid if is_divided else [as_frame(valid, "valid")], "valid")
    hooks = ClientHooks(options)
    partitions = {
        name: client.compute(each) if isinstance(each[0], Delayed) else each for name, each in sources.items()
    }
    try:
        model = _persevere(client, partitions, target, cast(Options, remote), hooks)
    finally:
        hooks.close_bar()
        for future in _futures(partitions):
            future.release()
    for message in dict.fromkeys(hooks.warnings):  # workers that were started again repeat theirs
        warn(message)
    return model


def _persevere(
    client: Client, partitions: Partitions, target: Target, options: Options, hooks: ClientHooks
) -> Ensemble:
    n_losses = 0
    while True:
        before, job = hooks.saved, Job(target, options, bool(hooks.callbacks), hooks.shows_progress, hooks.start())
        try:
            return _Attempt(client, hooks).run(job, partitions)
        except _Lost as loss:
            n_losses = 1 + n_losses * (hooks.saved == before)
            if n_losses == _MOST_LOSSES:
                raise BoostError(
                    f"{loss}, the last of {n_losses} losses with no round trained between them\n\n"
                    "See the workers' logs. If they ran out of memory, lower `memory_limit` or add workers."
                ) from None


class _Attempt:
    """A run on one set of workers, each with an actor and a task."""

    def __init__(self, client: Client, hooks: ClientHooks) -> None:
        self._client, self._hooks, self._name = client, hooks, uuid.uuid4().hex
        self._addresses: list[Address] = []
        self._actors: list[Future] = []
        self._tasks: list[Future] = []

    def run(self, job: Job, partitions: Partitions) -> Ensemble:
        try:
            self._start(job, partitions)
            return self._serve()
        except BaseException:
            with suppress(_Lost, OSError):  # the first error is the one to report
                self._stop()
            raise
        finally:
            self._client.cancel(self._tasks + self._actors)

    def _start(self, job: Job, partitions: Partitions) -> None:
        client, shares = self._client, _share_out(self._client, partitions)
        self._addresses = [Address(each, f"plboost-actor-{self._name}{rank}") for rank, each in enumerate(shares)]
        self._actors = [
            client.submit(WorkerActor, key=key, workers=[at], actor=True) for at, key in self._addresses
        ]
        self._wait_for_all(lambda rank: self._actors[rank].status == "finished")
        for rank, (worker, own) in enumerate(shares.items()):
            frames, held = (_only(own, are_futures) for are_futures in (False, True))
            told, key = dumps((job, frames)), f"plboost-fit-{self._name}{rank}"
            self._tasks.append(client.submit(work, self._addresses, rank, told, held, key=key, workers=[worker]))
        replies = [self._call(rank, "wait_for_task") for rank in range(len(shares))]
        self._wait_for_all(lambda rank: replies[rank].done())

    def _wait_for_all(self, has_started: Callable[[int], bool]) -> None:
        """A paused worker goes on with the tasks that it runs, but may never start another."""
        while waiting := [each.worker for rank, each in enumerate(self._addresses) if not has_started(rank)]:
            self._require_workers()
            if paused := set(waiting).difference(_running(self._client)):
                raise _Lost(f"worker {min(paused)} was paused")
            time.sleep(2 * _POLLING_SECONDS)

    def _serve(self) -> Ensemble:
        """Do what the first worker asks until it has ended."""
        seconds, answer = _BAR_SECONDS if self._hooks.shows_progress else _QUIET_SECONDS, None
        others = dict(enumerate(self._tasks[1:], start=1))
        while True:
            reply, answer = self._call(0, "listen", seconds, answer), None
            self._watch(others)
            while not concurrent.futures.wait([reply], _CHECKING_SECONDS).done:
                self._watch(others)
            for action, *arguments in self._news(0, reply):
                if action == "end":
                    return arguments[0]
                answer = getattr(self._hooks, action)(*arguments)

    def _watch(self, others: dict[int, Future]) -> None:
        """Raise if any worker has died or failed. While none has, this costs no message."""
        if any(future.status not in ("pending", "finished") for future in self._actors + self._tasks):
            self._require_workers()
        for rank in [rank for rank, task in others.items() if task.status == "finished"]:
            del others[rank]
            list(self._news(rank, self._call(rank, "listen", 0, None)))

    def _news(self, rank: int, reply: concurrent.futures.Future[Any]) -> Iterator[tuple[Any, ...]]:
        for news in map(pickle.loads, pickle.loads(self._result(rank, reply))):
            if news[0] != "fail":
                yield news
            elif isinstance(error := pickle.loads(news[1]), Stopped):
                raise _Lost(f"worker {self._addresses[rank].worker} could not reach another")
            else:
                raise error

    def _stop(self) -> None:
        """End the tasks that still run, and take from one of them the state of its last complete round."""
        alive = self._client.nthreads()
        tasks = {rank: task for rank, task in enumerate(self._tasks) if self._addresses[rank].worker in alive}
        for rank in tasks:
            self._call(rank, "stop")
        for _ in _polls(_GRACE_SECONDS):
            if all(task.done() or self._actors[rank].status != "finished" for rank, task in tasks.items()):
                break
        for rank in [rank for rank, task in tasks.items() if task.status == "finished"][:1]:
            if (saved := self._result(rank, self._call(rank, "last_saved"))) and saved != self._hooks.saved:
                self._hooks.save(saved)

    def _require_workers(self) -> None:
        """Raise if one has gone, or else if Dask could not run something."""
        failed = [each for each in self._actors + self._tasks if each.status in ("error", "cancelled")]
        alive = self._client.nthreads()
        for (worker, _), actor in zip(self._addresses, self._actors, strict=True):
            if worker not in alive or (self._tasks and actor.status != "finished"):
                raise _Lost(f"worker {worker} died")
        for future in failed:
            future.result()

    def _call(self, rank: int, method: str, *arguments: Any) -> concurrent.futures.Future[Any]:
        """By way of the scheduler, as the client may have no route to the workers."""
        worker, key = self._addresses[rank]
        client: Any = self._client
        called = client.scheduler.proxy(worker=worker, msg=request(key, method, *arguments))
        return asyncio.run_coroutine_threadsafe(called, client.loop.asyncio_loop)

    def _result(self, rank: int, reply: concurrent.futures.Future[Any]) -> Any:
        try:
            return reply.result(_GRACE_SECONDS)["result"]
        except Exception:  # what a connection raises as it dies depends on its kind
            raise _Lost(f"worker {self._addresses[rank].worker} could not be reached") from None


def _share_out(client: Client, partitions: Partitions) -> dict[str, dict[str, Share]]:
    """By worker, its partitions of each argument. Dask's are computed first, and mostly stay where they are."""
    futures = _futures(partitions)
    while not all(future.done() for future in futures):
        _workers(client)
        time.sleep(5 * _POLLING_SECONDS)
    for future in futures:
        if future.status in ("error", "cancelled"):
            future.result()
    holders = client.who_has(futures) if futures else {}
    holding = set().union(*holders.values())
    workers = sorted(_workers(client), key=lambda worker: worker not in holding)[: len(partitions["partitions"])]
    shares: dict[str, dict[str, Share]] = {worker: {} for worker in workers}
    for name, parts in partitions.items():
        places = [holders.get(each.key, ()) if isinstance(each, Future) else () for each in parts]
        for worker, numbers in deal(places, workers).items():
            shares[worker][name] = {number: parts[number] for number in numbers}
    return shares


def _workers(client: Client) -> list[str]:
    """Those that take tasks, of which there is at least one."""
    if workers := _running(client):
        return workers
    # An adaptive cluster grows only for tasks.
    demand = client.submit(int, key=f"plboost-demand-{uuid.uuid4().hex}")
    try:
        for _ in _polls(_JOINING_SECONDS):
            if workers := _running(client):
                return workers
    finally:
        demand.release()
    if client.nthreads():
        raise BoostError(
            "all of the cluster's workers are paused, which Dask does when they are short of memory\n\n"
            "Release the data that they hold, restart them with `client.restart()`, or add workers."
        )
    raise BoostError(
        f"the cluster has no worker left, and none joined in {_JOINING_SECONDS:g} seconds\n\n"
        "Start some, with `cluster.scale(n)` or `cluster.adapt(minimum=n)`, and wait for them with "
        "`client.wait_for_workers(n)`."
    )


def _running(client: Any) -> list[str]:
    return sorted(client.sync(client.scheduler.ncores_running))


def _polls(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLLING_SECONDS)


def _futures(partitions: Partitions) -> list[Future]:
    return [each for parts in partitions.values() for each in parts if isinstance(each, Future)]


def _only(shares: dict[str, Share], are_futures: bool) -> dict[str, Share]:
    return {
        name: {number: each for number, each in share.items() if isinstance(each, Future) == are_futures}
        for name, share in shares.items()
    }
