"""Training across machines, on a Dask cluster.

Every worker runs the ordinary fit on its own rows (worker.py), and they meet through actors (member.py). The
client only starts them, serves callbacks, progress and checkpoints, and starts them again if one dies (client.py).
"""

from typing import Any, Unpack

try:
    from distributed import Client
except ImportError as error:
    raise ImportError('`plboost.dask` needs Dask\n\nIn plboost\'s folder, run `pip install ".[dask]"`.') from error

from plboost.api.fit import checked_options
from plboost.api.model import Model
from plboost.dask.client import train
from plboost.errors import OptionError
from plboost.ingest.roles import Target
from plboost.ingest.type_names import type_name
from plboost.options import Options

__all__ = ["fit"]


def fit(client: Client, partitions: Any, target: Target, **options: Unpack[Options]) -> Model:
    """Train on a cluster the model that `plboost.fit` would give for all of the rows.

    Parameters
    ----------
    client
        A `dask.distributed.Client`.
    partitions
        A list of LazyFrames, such as a scan of each file, or a Dask DataFrame. Each worker reads and keeps
        its own.
    target
        A column's name, an expression, or a list of names for several targets. It may hold no null or NaN.
    **options
        The options of `plboost.fit`. `valid` is given like `partitions`, unless it is a fraction or a marker.
        `n_threads`, `memory_limit`, `temp_dir` and `device` are for each worker, while `callbacks`,
        `progress` and `checkpoint` act in this process.

    Returns
    -------
    Model

    Examples
    --------
    >>> import plboost.dask, polars as pl
    >>> from distributed import Client
    >>> part = pl.LazyFrame({"legs": [2, 4] * 20, "animal": ["hen", "cow"] * 20})
    >>> local = {"host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=1, processes=False, **local) as client:
    ...     plboost.dask.fit(client, [part, part], "animal", n_estimators=3).n_rounds
    3
    """
    if not isinstance(client, Client):
        raise OptionError(f"`client` is a {type_name(client)}\n\nPass a `dask.distributed.Client` first.")
    if client.asynchronous:
        raise OptionError("`client` is asynchronous\n\nCall `fit` outside its event loop, or pass another client.")
    return Model(train(client, partitions, target, checked_options(options)))
