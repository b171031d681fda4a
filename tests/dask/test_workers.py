"""Fits on a real cluster: worker processes on loopback, some of which are killed."""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import psutil
import pytest
from distributed import Client, LocalCluster
from distributed.core import Status
from machines import rows_to_share

import plboost
import plboost.dask.client
import plboost.training.fit
from plboost.dask.partitions import deal

OPTIONS = {"features": ["x", "count", "shop", "colour", "day"], "n_estimators": 12, "subsample": 0.8}


def local_cluster(n_workers, **how):
    """The scheduler's HTTP server, which Dask starts even without a dashboard, is on loopback too."""
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        **how,
    )


@pytest.fixture(scope="module")
def rows():
    return rows_to_share()


@pytest.fixture(scope="module")
def started():
    # By default, a local cluster gives up on a killed worker that takes over 15 seconds to come back.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"})
    with patience, local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(started):
    started.wait_for_workers(2, timeout=120)
    yield started
    assert_nothing_left(started)


@pytest.fixture(scope="module")
def scans(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("partitions")
    for number, part in enumerate([rows[:5], rows[5:1700], rows[:0], rows[1700:]]):
        part.write_parquet(folder / f"{number}.parquet")
    return [pl.scan_parquet(path) for path in sorted(folder.iterdir())]


@pytest.fixture(scope="module")
def expected(rows):
    return plboost.fit(rows, "flag", **OPTIONS).to_bytes()


def assert_nothing_left(client):
    peers = list(client.nthreads())

    def on_scheduler(dask_scheduler):
        return [*dask_scheduler.tasks, *(name for name in dask_scheduler.clients if "worker" in name)]

    def on_worker(dask_worker):
        threads = [thread.name for thread in threading.enumerate() if "plboost" in thread.name]
        connections = [peer for peer in peers if dask_worker.rpc.occupied.get(peer)]
        return [
            *dask_worker.state.tasks,
            *dask_worker.state.actors,
            *dask_worker.active_threads.values(),
            *threads,
            *connections,
        ]

    for _ in range(200):  # the scheduler hears of a release a little later
        if not any(left := [client.run_on_scheduler(on_scheduler), *client.run(on_worker).values()]):
            return
        time.sleep(0.05)
    pytest.fail(f"left on the cluster: {left}")


def kill(client, *ranks):
    """Processes that this module's cluster started. Their nannies then start others."""
    pids = sorted(client.run(os.getpid).items())
    for process in [psutil.Process(pids[rank][1]) for rank in ranks]:
        assert process.ppid() == os.getpid()
        process.kill()


def test_the_model_is_that_of_one_machine(client, scans, expected):
    assert plboost.dask.fit(client, scans, "flag", **OPTIONS).to_bytes() == expected


def test_several_labels_on_shared_trees(client, scans, rows):
    labels, tall = ["flag", "tall"], (pl.col("grade") > 1).alias("tall")
    options = OPTIONS | {"objective": "binary", "multi_strategy": "multi_output_tree", "n_estimators": 3}
    model = plboost.dask.fit(client, [scan.with_columns(tall) for scan in scans], labels, **options)
    assert model.to_bytes() == plboost.fit(rows.with_columns(tall), labels, **options).to_bytes()


def test_a_dask_dataframe_trains_validates_and_is_scored(client, rows):
    frame = rows.select("x", "count", "shop", "colour", "amount").to_pandas()
    train, valid = dd.from_pandas(frame[:2500], npartitions=5), dd.from_pandas(frame[2500:], npartitions=1)
    model = plboost.dask.fit(client, train, "amount", valid=valid, n_estimators=5)
    alone = plboost.fit(frame[:2500], "amount", valid=frame[2500:], n_estimators=5)
    assert model.to_bytes() == alone.to_bytes()

    scored = train.map_partitions(lambda part: model.predict(part).to_pandas(), meta=("prediction", "f8"))
    assert client.compute(scored, sync=True).tolist() == alone.predict(frame[:2500]).to_list()


def test_two_fits_share_workers_of_one_thread(client, scans, expected):
    with ThreadPoolExecutor(2) as pool:
        fits = [pool.submit(plboost.dask.fit, client, scans, "flag", **OPTIONS) for _ in range(2)]
    assert [fit.result().to_bytes() for fit in fits] == [expected] * 2


def test_callbacks_and_progress_act_on_the_client(client, scans, rows, capsys):
    heard, heard_alone = [], []
    options = OPTIONS | {"valid": rows[:300]}
    model = plboost.dask.fit(
        client, scans, "flag", callbacks=[heard.append, lambda at: at.round == 4], progress=True, **options
    )
    alone = plboost.fit(rows, "flag", callbacks=[heard_alone.append, lambda at: at.round == 4], **options)
    assert (model.n_rounds, model.to_bytes(), heard) == (4, alone.to_bytes(), heard_alone)
    assert "4/12" in capsys.readouterr().err


def test_an_interrupted_fit_goes_on_from_its_checkpoint_even_on_one_machine(
    client, scans, rows, expected, tmp_path
):
    def interrupt(at):
        if at.round == 7:
            raise KeyboardInterrupt

    options, heard = OPTIONS | {"checkpoint": tmp_path / "saved"}, []
    with pytest.raises(KeyboardInterrupt):
        plboost.dask.fit(client, scans, "flag", callbacks=[interrupt], **options)
    assert plboost.fit(rows, "flag", callbacks=[heard.append], **options).to_bytes() == expected
    assert heard[0].round == 7
    assert plboost.dask.fit(client, scans, "flag", callbacks=[pytest.fail], **options).to_bytes() == expected


@pytest.mark.parametrize("n_rows", [5, 1300])
def test_an_error_on_one_worker_arrives_as_itself(client, rows, n_rows):
    def objective(target, raw):
        if len(target) == n_rows:
            raise ZeroDivisionError("only here")
        return raw - target, np.ones(len(raw))

    with pytest.raises(ZeroDivisionError, match="only here"):
        plboost.dask.fit(client, [rows[:5], rows[1700:]], "amount", objective=objective, **OPTIONS)


def test_a_partition_that_fails_is_an_error(client, scans, rows, tmp_path):
    with pytest.raises(plboost.DataError, match="partition 4 of `partitions` could not be read"):
        plboost.dask.fit(client, [*scans, pl.scan_parquet(tmp_path / "absent.parquet")], "flag", **OPTIONS)
    frame = dd.from_pandas(rows.select("x", "flag").to_pandas(), npartitions=2)
    with pytest.raises(KeyError, match="absent"):
        plboost.dask.fit(client, frame.map_partitions(lambda part: part["absent"], meta=frame), "flag")


@pytest.mark.parametrize(
    ("partitions", "message"),
    [([], "an empty list"), (pl.LazyFrame(), "is a LazyFrame, not a list"), (["a.csv"], "partition 0 .* is a str")],
)
def test_what_is_not_partitions_is_refused(client, partitions, message):
    with pytest.raises(plboost.DataError, match=message):
        plboost.dask.fit(client, partitions, "y")
    with pytest.raises(plboost.OptionError, match="`client` is a str"):
        plboost.dask.fit("address", partitions, "y")


@pytest.mark.parametrize("rank", [0, 1])
def test_after_a_worker_is_killed_training_goes_on_from_the_last_round(
    client, scans, rows, expected, rank, tmp_path
):
    heard, log = [], tmp_path / "rounds"

    def hear(at):
        heard.append(at.round)
        if at.round == 8:
            kill(client, rank)

    def scored(target, prediction):
        with open(log, "a") as file:
            file.write(".")
        return 0.0

    options = OPTIONS | {"metric": scored}
    model = plboost.dask.fit(client, scans, "flag", callbacks=[hear], **options)
    assert heard == list(range(1, 13))
    assert len(log.read_text()) in (12, 13)  # at most the round of the kill ran twice
    assert model.to_bytes() == plboost.fit(rows, "flag", **options).to_bytes()


def test_after_all_workers_are_killed_training_goes_on_with_new_ones(client, scans, expected, tmp_path):
    heard = []

    def hear(at):
        heard.append(at.round)
        if at.round == 8:
            kill(client, 0, 1)

    model = plboost.dask.fit(client, scans, "flag", callbacks=[hear], checkpoint=tmp_path / "saved", **OPTIONS)
    assert (heard, model.to_bytes()) == (list(range(1, 13)), expected)


def test_a_broken_connection_between_workers_loses_nothing(client, scans, expected):
    def cut(dask_worker, peers):
        connections = [each for peer in peers for each in dask_worker.rpc.occupied.get(peer, ())]
        return len([each.abort() for each in connections])

    n_cut = []

    def hear(at):
        if at.round == 5:
            n_cut.extend(client.run(cut, peers=list(client.nthreads())).values())

    assert plboost.dask.fit(client, scans, "flag", callbacks=[hear], **OPTIONS).to_bytes() == expected
    assert n_cut == [1, 1]


def test_with_no_worker_left_it_raises(scans, monkeypatch):
    monkeypatch.setattr(plboost.dask.client, "_GRACE_SECONDS", 0.5)
    monkeypatch.setattr(plboost.dask.client, "_JOINING_SECONDS", 0.5)
    with local_cluster(1, processes=False, protocol="tcp") as cluster, Client(cluster) as client:
        (worker,) = cluster.workers.values()
        with pytest.raises(plboost.BoostError, match="no worker left"):
            plboost.dask.fit(client, scans, "flag", callbacks=[lambda _: client.sync(worker.close)], **OPTIONS)
        assert_nothing_left(client)


@pytest.fixture
def in_process():
    """Two workers that are threads of this process, and that only a test pauses."""
    with local_cluster(2, processes=False, protocol="tcp", memory_limit=0) as cluster, Client(cluster) as client:
        yield client


def pause(client, *ranks):
    def set_paused(dask_worker):
        dask_worker.status = Status.paused

    workers = [sorted(client.nthreads())[rank] for rank in ranks]
    client.run(set_paused, workers=workers)
    while set(workers) & set(client.sync(client.scheduler.ncores_running)):
        time.sleep(0.01)


@pytest.mark.parametrize("before", ["the fit", "plboost-actor", "plboost-fit"])
def test_a_paused_worker_is_left_out(in_process, scans, expected, monkeypatch, before):
    submit = in_process.submit

    def pause_and_submit(*arguments, key, **keywords):
        if key.startswith(before):
            pause(in_process, 1)
        return submit(*arguments, key=key, **keywords)

    if before == "the fit":
        pause(in_process, 1)
    monkeypatch.setattr(in_process, "submit", pause_and_submit)
    monkeypatch.setattr(plboost.dask.client, "_GRACE_SECONDS", 2)
    assert plboost.dask.fit(in_process, scans, "flag", **OPTIONS).to_bytes() == expected
    assert_nothing_left(in_process)


def test_workers_that_pause_in_a_fit_finish_it_but_start_no_other(in_process, scans, expected, monkeypatch):
    monkeypatch.setattr(plboost.dask.client, "_JOINING_SECONDS", 0.5)
    model = plboost.dask.fit(in_process, scans, "flag", callbacks=[lambda _: pause(in_process, 0, 1)], **OPTIONS)
    assert model.to_bytes() == expected
    with pytest.raises(plboost.BoostError, match=r"(?s)workers are paused.*client.restart"):
        plboost.dask.fit(in_process, scans, "flag", **OPTIONS)
    assert_nothing_left(in_process)


def test_an_adaptive_cluster_starts_from_no_worker(scans, expected):
    with local_cluster(0, processes=False, protocol="tcp") as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        assert plboost.dask.fit(client, scans, "flag", **OPTIONS).to_bytes() == expected


def test_a_fit_outlives_its_checkpoint_and_warns_once(in_process, scans, expected, tmp_path):
    def remove(at):
        if at.round == 3:
            shutil.rmtree(tmp_path)

    with pytest.warns(plboost.BoostWarning, match="could not be saved") as caught:
        model = plboost.dask.fit(
            in_process, scans, "flag", callbacks=[remove], checkpoint=tmp_path / "a", **OPTIONS
        )
    assert ([each.filename for each in caught], model.to_bytes()) == ([__file__], expected)


def test_the_workers_warnings_reach_the_caller_once(in_process, scans, monkeypatch):
    fit = plboost.training.fit.fit

    def warn_and_fit(raw, params, context, init):
        for message in ("first", "second", "first"):
            context.warn(message)
        model = fit(raw, params, context, init)
        context.warn("last")
        return model

    monkeypatch.setattr(plboost.training.fit, "fit", warn_and_fit)
    with pytest.warns(plboost.BoostWarning) as caught:
        plboost.dask.fit(in_process, scans, "flag", **OPTIONS)
    assert [str(each.message) for each in caught] == ["first", "second", "last"]
    assert {each.filename for each in caught} == {__file__}


def test_partitions_are_dealt_evenly_and_stay_where_they_are_if_they_can():
    assert deal([(), (), ()], "ab") == {"a": [0, 1], "b": [2]}
    assert deal([["b"], ["b"], ["b"], ["gone"]], "ab") == {"a": [2, 3], "b": [0, 1]}
