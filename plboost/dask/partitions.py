"""Partitions: dealing them out on the client, and making one frame of a worker's share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from plboost.collective.communicator import Communicator
from plboost.data.raw import read_identities
from plboost.errors import DataError, listing
from plboost.ingest.frames import as_frame, column, is_instance
from plboost.ingest.series import scalar_column
from plboost.ingest.type_names import type_name
from plboost.numerics.hashing import absorb

Share = dict[int, Any]  # a worker's partitions, by their numbers


def is_dask_frame(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


def listed(data: Any, argument: str) -> list[Any]:
    """Polars frames, or the delayed partitions of a Dask DataFrame."""
    if is_dask_frame(data):
        return list(data.to_delayed())
    fix = "\n\nPass a list of LazyFrames, such as a scan of each file, or a Dask DataFrame."
    if not isinstance(data, list | tuple):
        raise DataError(f"`{argument}` is a {type_name(data)}, not a list of partitions{fix}")
    if not data:
        raise DataError(f"`{argument}` is an empty list{fix}")
    for number, partition in enumerate(data):
        if not isinstance(partition, pl.LazyFrame | pl.DataFrame):
            raise DataError(f"partition {number} of `{argument}` is a {type_name(partition)}{fix}")
    return list(data)


def deal(holders: Sequence[Sequence[str]], workers: Sequence[str]) -> dict[str, list[int]]:
    """Each worker's partitions: equal numbers of them, and as far as that allows, those that it holds already."""
    whole, rest = divmod(len(holders), len(workers))
    room = {worker: whole + (rank < rest) for rank, worker in enumerate(workers)}
    shares: dict[str, list[int]] = {worker: [] for worker in workers}
    left = list(range(len(holders)))
    for may_move in (False, True):
        for number in left.copy():
            worker = max(workers if may_move else holders[number], key=lambda each: room.get(each, 0), default="")
            if room.get(worker):
                room[worker] -= 1
                shares[worker].append(number)
                left.remove(number)
    return shares


def as_frames(share: Share, argument: str, comm: Communicator) -> dict[int, pl.LazyFrame]:
    """With the schema that all machines' partitions agree on. There is at least one, which may have no rows."""
    frames, own = {}, {}
    for number, partition in share.items():
        with _reading(number, argument):
            frames[number] = as_frame(partition, argument).lazy()
            own[number] = frames[number].collect_schema()
    schema = _agreed({number: each for part in comm.allgather(own) for number, each in part.items()}, argument)
    conforming = [column(name).cast(dtype) for name, dtype in schema.items()]
    frames = {
        number: frame if own[number] == schema else frame.select(conforming)
        for number, frame in frames.items()
        if own[number]
    }
    return frames or {-1: pl.LazyFrame(schema=schema)}


def _agreed(schemas: Mapping[int, pl.Schema], argument: str) -> pl.Schema:
    """Columns match by name. A partition without columns says nothing, and nor does the dtype Null."""
    numbers = [number for number in sorted(schemas) if schemas[number]]
    agreed = pl.Schema()
    for name in dict.fromkeys(name for number in numbers for name in schemas[number]):
        holders: dict[pl.DataType | None, list[int]] = {}
        for number in numbers:
            holders.setdefault(schemas[number].get(name), []).append(number)
        dtypes = [dtype for dtype in holders if dtype != pl.Null] or [pl.Null()]
        if len(dtypes) > 1 or dtypes[0] is None:
            forms = [f"{dtype or 'absent'} in {_named(numbers)}" for dtype, numbers in holders.items()]
            raise DataError(
                f"the schemas of `{argument}` disagree: column {name!r} is {' and '.join(forms[:4])}\n\n"
                "Give every partition the same columns and dtypes, with `select` and `cast`."
            )
        agreed[name] = dtypes[0]
    return agreed


def require_whole_groups(
    frames: Mapping[int, pl.LazyFrame], group: pl.Expr, argument: str, comm: Communicator
) -> None:
    """Even on one worker, two partitions must not share a query: they could be dealt out otherwise next time."""
    found = []
    for number, frame in frames.items():
        with _reading(number, argument):
            found.append(frame.select(group).unique().drop_nulls().collect().to_series())
    queries, numbers = pl.concat(found), np.repeat(list(frames), [len(each) for each in found])
    hashes = np.zeros(len(queries), np.uint64)
    absorb(hashes, read_identities(scalar_column(queries, "group"), None)[0])
    firsts = comm.map_at(hashes % comm.size, _first_partitions, hashes, numbers)
    split = [(int(firsts[at]), int(numbers[at]), queries[int(at)]) for at in np.flatnonzero(firsts != numbers)[:1]]
    for first, second, query in chain(*comm.allgather(split)):
        raise DataError(
            f"query {query!r} of `group` is split between {_named([first, second])} of `{argument}`\n\n"
            "Objective 'rank' needs all rows of a query in one partition. Partition the rows by `group`."
        )


def _first_partitions(hashes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    distinct, queries = np.unique(hashes, return_inverse=True)
    firsts = np.full(len(distinct), numbers.max(initial=0))
    np.minimum.at(firsts, queries, numbers)
    return firsts[queries]


def _named(numbers: list[int]) -> str:
    return f"partition{'s' * (len(numbers) > 1)} {listing(numbers)}"


@contextmanager
def _reading(number: int, argument: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError, DataError) as error:
        raise DataError(f"partition {number} of `{argument}` could not be read: {error}") from error
