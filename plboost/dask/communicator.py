"""The communicator of a Dask worker, and the actor that takes its messages."""

import asyncio
import pickle
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from distributed import Worker
from distributed.protocol import to_serialize
from distributed.protocol.pickle import dumps

from plboost.collective.communicator import Stopped
from plboost.collective.reductions import Message, PointToPoint

_CHECKING_SECONDS = 1.0
_ANSWER = -1  # the step of a message from the client


class Address(NamedTuple):
    worker: str
    key: str  # of the actor


class WorkerActor:
    """The actor. Its coroutines run in the worker's event loop, so they need none of its threads."""

    def __init__(self) -> None:
        self.messages: dict[int, Message] = {}
        self.arrival = threading.Condition()
        self.is_stopped = False
        self.news: deque[bytes] = deque()
        self.urgent = asyncio.Event()
        self.saved = b""
        self.begun = asyncio.Event()

    async def deliver(self, step: int, *message: Any) -> None:
        with self.arrival:
            self.messages[step] = message
            self.arrival.notify()

    async def listen(self, seconds: float, answer: bool | None) -> bytes:
        """The news, once some is urgent or after so long. The client brings the answer if it was asked."""
        if answer is not None:
            await self.deliver(_ANSWER, answer)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.urgent.wait(), seconds)
        self.urgent.clear()
        return pickle.dumps([self.news.popleft() for _ in range(len(self.news))])

    async def wait_for_task(self) -> None:
        await self.begun.wait()

    async def stop(self) -> None:
        self.begun.set()
        with self.arrival:
            self.is_stopped = True
            self.arrival.notify()

    async def last_saved(self) -> bytes:
        return self.saved


def request(key: str, method: str, *arguments: Any) -> dict[str, Any]:
    """What an `Actor` handle sends. A handle would start a client on each worker, which nothing ever closes."""
    wrapped = [to_serialize(each) if isinstance(each, memoryview) else each for each in arguments]
    return {"op": "actor_execute", "actor": key, "function": method, "args": wrapped}


class DaskCommunicator(PointToPoint):
    """The cluster, as a worker's task sees it. Messages go to the actors, over Dask's own connections."""

    def __init__(self, worker: Worker, addresses: Sequence[Address], rank: int) -> None:
        super().__init__(rank, len(addresses))
        self._worker, self._addresses = worker, addresses
        self._actor = cast(WorkerActor, worker.state.actors[addresses[rank].key])
        self._queues: dict[int, asyncio.Queue[dict[str, Any] | None]] = {}  # by rank; None ends one
        self._worker.loop.add_callback(self._actor.begun.set)

    def send(self, rank: int, step: int, message: Message) -> None:
        worker, key = self._addresses[rank]
        if rank not in self._queues:
            self._queues[rank] = asyncio.Queue()
            self._worker.loop.add_callback(self._carry, worker, self._queues[rank])
        sent = request(key, "deliver", step, *message) | {"reply": False}
        self._worker.loop.add_callback(self._queues[rank].put_nowait, sent)

    def close(self) -> None:
        for queue in self._queues.values():
            self._worker.loop.add_callback(queue.put_nowait, None)

    def receive(self, step: int) -> Message:
        actor = self._actor
        with actor.arrival:
            while step not in actor.messages:
                self.require_wanted()
                actor.arrival.wait(_CHECKING_SECONDS)
            return actor.messages.pop(step)

    def tell(self, *news: Any, is_urgent: bool = True) -> None:
        """Leave for the client the name of something to do, and its arguments."""
        self._actor.news.append(dumps(news))
        if is_urgent:
            self._worker.loop.add_callback(self._actor.urgent.set)

    def ask(self, *news: Any) -> bool:
        self.tell(*news)
        return self.receive(_ANSWER)[0]

    def save(self, saved: bytes) -> None:
        self._actor.saved = saved
        if self.rank == 0:
            self.tell("save", saved)

    def require_wanted(self) -> None:
        """Dask drops the actor if the client goes away without a word."""
        is_held = self._addresses[self.rank].key in self._worker.state.actors
        if self._actor.is_stopped or not is_held or self._worker.status.name.startswith("clos"):
            raise Stopped

    async def _carry(self, worker: str, queue: asyncio.Queue[dict[str, Any] | None]) -> None:
        """Replies would double the cost of messages, so there are none. A read ends if the connection breaks."""

        async def write_all() -> None:
            while sent := await queue.get():
                await connection.write(sent)

        with suppress(Exception):  # whatever the cause, the client starts again
            connection = await self._worker.rpc.connect(worker)
            writing, reading = asyncio.ensure_future(write_all()), asyncio.ensure_future(connection.read())
            await asyncio.wait([writing, reading], return_when=asyncio.FIRST_COMPLETED)
            writing.cancel()
            await asyncio.gather(connection.close(), writing, reading, return_exceptions=True)
            self._worker.rpc.reuse(worker, connection)
        await self._actor.stop()
