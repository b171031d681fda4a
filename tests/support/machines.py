"""A cluster of threads in this process: the real reductions, over queues."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl

import plboost
from plboost.collective.communicator import Stopped
from plboost.collective.reductions import PointToPoint
from plboost.dask.worker import fit_share
from plboost.training.context import RunContext


class Machine(PointToPoint):
    def __init__(self, rank, size, mail, arrival):
        super().__init__(rank, size)
        self._mail, self._arrival, self.n_messages, self.n_bytes = mail, arrival, 0, 0

    def send(self, rank, step, message):
        self.n_messages, self.n_bytes = self.n_messages + 1, self.n_bytes + sum(map(len, message))
        with self._arrival:
            self._mail[rank, step] = message
            self._arrival.notify_all()

    def receive(self, step):
        with self._arrival:
            self._arrival.wait_for(lambda: (self.rank, step) in self._mail or "failed" in self._mail)
            if (self.rank, step) not in self._mail:
                raise Stopped
            return self._mail.pop((self.rank, step))


def on_machines(size, function):
    """`function(comm)` of each machine, or the first error."""
    mail, arrival = {}, threading.Condition()

    def run(rank):
        try:
            machine = Machine(rank, size, mail, arrival)
            result = function(machine)
            assert machine.allgather("end") == ["end"] * size
            return result
        except BaseException as error:
            with arrival:
                mail.setdefault("failed", error)
                arrival.notify_all()

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(run, range(size)))
    if "failed" in mail:
        raise mail["failed"]
    return results


def fit_as_worker(comm, shares, target, options):
    """The bytes of the model that one machine arrives at."""
    context = replace(RunContext.of(options), comm=comm)
    return plboost.Model(fit_share(context, shares, target, options)).to_bytes()


def deal(n_rows, size, seed=0):
    """Each machine's rows: uneven shares, and none for the second of three or more."""
    rng = np.random.default_rng(seed)
    shares = rng.uniform(0.1, 1, size) * (np.arange(size) != (1 if size > 2 else -1))
    ranks = rng.choice(size, n_rows, p=shares / shares.sum())
    return [np.flatnonzero(ranks == rank) for rank in range(size)]


def rows_to_share():
    """A column of each kind, and targets for every objective. Many rows are alike in all of their bins."""
    n, rng = 3000, np.random.default_rng(0)
    x, count, shop = rng.normal(size=n), rng.poisson(1, n), rng.zipf(1.2, n) % 400
    amount = np.exp(x / 2 + shop % 3 / 3 + rng.normal(0, 0.3, n))
    frame = pl.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.01, np.nan, x),
            "count": count,
            "shop": shop.astype(str),
            "colour": pl.Series(rng.choice(["red", "green", "blue"], n), dtype=pl.Categorical),
            "day": pl.Series(rng.integers(19_000, 19_400, n)).cast(pl.Date),
            "amount": amount,
            "flag": x + count + rng.normal(size=n) > 1,
            "grade": np.digitize(amount, [0.8, 1.5, 3]),
            "weight": rng.integers(0, 4, n) * rng.choice([0.5, 1, 40], n),
            "query": rng.integers(150, size=n),
        }
    )
    return frame.with_columns(kind=pl.format("k{}", "grade"))
