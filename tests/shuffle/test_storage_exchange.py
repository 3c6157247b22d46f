"""The storage exchange: what it writes, when that goes, and what a lost worker costs."""

import errno
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import dask
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_worker, secede, wait
from fsspec.implementations.local import LocalFileOpener

import djoin
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange.storage import files, folder
from tests.processes import real_cluster, until
from tests.shuffle.test_exchange import exchange, expected
from tests.stores import Store
from tests.support import keyed, rows

STORES = ["folder", pytest.param("s3", marks=pytest.mark.exhaustive)]
on_each_store = pytest.mark.parametrize("store", STORES, indirect=True)
KEYS = Counter((k,) for k in range(200, 600))


def joined(left=None):
    left = keyed(range(600), 4) if left is None else left
    return djoin.join(left, keyed(range(200, 900), 3), strategy="shuffle", npartitions=5)


def wait_for(part, gate):
    if not gate.exists():
        with suppress(ValueError):  # On a worker, leave the thread to other tasks.
            get_worker()
            secede()
    gate.with_suffix(".reached").touch()
    until(gate.exists)
    return part


def held_at(gate, frame):
    return frame.map_partitions(wait_for, gate, meta=frame._meta)


@pytest.mark.parametrize("store", ["folder", "s3"], indirect=True)
@pytest.mark.parametrize(("sources", "count", "fan"), [(1, 1, 2), (1, 7, 9), (9, 5, 9), (9, 5, 2)])
def test_shards_arrive_in_source_order(store, sources, count, fan, monkeypatch):
    monkeypatch.setattr(files, "INDEX_ENTRIES", 24)
    monkeypatch.setattr(files, "READ_AHEAD_REQUESTS", 4)
    graph, keys = exchange(sources, count, Transport(False, fan, directory=store.url))
    merges = sources * count > fan**2
    assert len(graph) == sources + count + 2 + 2 * merges
    with store.in_use():
        assert list(dask.get(graph, keys)) == expected(sources, count)
    assert not store.names()


def test_there_is_one_file_for_each_split_task(store):
    seen = []

    def look(part):
        seen.append(Counter(name.rpartition(".")[2] for name in store.names() if "/" in name))
        return part

    with store.in_use():
        result = joined()
    assert "through storage at /" in " ".join(str(djoin.explain(result)).split())
    result.map_partitions(look, meta=result._meta).compute(scheduler="sync")
    assert (seen[0]["shards"], seen[0]["index"], seen[0].total()) == (7, 1, 9)


@pytest.mark.exhaustive
@on_each_store
def test_every_operation_that_shuffles(client, store, tmp_path):
    frame = pd.DataFrame({"k": np.arange(300) * 7 % 50, "v": np.arange(300)})
    lazy, others = dd.from_pandas(frame, 4), dd.from_pandas(frame.add_prefix("o"), 3)
    with store.in_use(client):
        ordered = djoin.sort(lazy, "k", npartitions=3).compute()
        pd.testing.assert_frame_equal(ordered, frame.sort_values("k", kind="stable"))
        assert rows(djoin.partition(lazy, "k", djoin.HashPartitioner(3))) == rows(frame)
        djoin.write(lazy, tmp_path / "out", on="k")
        assert rows(pd.read_parquet(tmp_path / "out")) == rows(frame)
        nearest = djoin.join_asof(lazy, others, left_on="v", right_on="ov", strategy="shuffle")
        assert rows(nearest, "v", "ov") == Counter((v, v) for v in range(300))
        diagnosis = str(djoin.diagnose(lazy, lazy, "k"))
        with pytest.raises(djoin.ValidationError):
            djoin.join(lazy, frame, "k", broadcast="right", validate="1:m").compute()
        twice = djoin.join(lazy, others, left_on="k", right_on="ok", strategy="shuffle")
        twice = djoin.join(twice, lazy[["v"]], "v", strategy="shuffle")
        assert rows(twice) == rows(frame.merge(others.compute(), left_on="k", right_on="ok"))
    until(lambda: not store.names(), 20)
    assert diagnosis == str(djoin.diagnose(lazy, lazy, "k"))


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_one_frame_computed_again_and_at_once(shared_client, store, scheduler):
    with dask.config.set(scheduler=shared_client if scheduler == "cluster" else scheduler):
        with store.in_use():
            result = joined()
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda _: rows(result.compute()), range(9))) == [KEYS] * 9
    until(lambda: not store.names(), 20)


@pytest.mark.exhaustive
@pytest.mark.processes
def test_on_the_multiprocessing_scheduler(store):
    with store.in_use():
        assert rows(joined().compute(scheduler="processes")) == KEYS
    assert not store.names()


def test_the_files_go_although_the_result_is_kept(client, store):
    with store.in_use():
        kept = joined().persist()
    wait(kept)
    until(lambda: not store.names(), 20)
    assert rows(kept) == KEYS


def test_the_files_go_after_a_failure_on_threads(store):
    with store.in_use(), pytest.raises(ZeroDivisionError):
        joined().map_partitions(lambda part: 1 / 0, meta={"k": int}).compute()
    assert not store.names()


@on_each_store
@pytest.mark.parametrize("again", [False, True])
def test_a_task_that_outlives_its_cancelled_job(client, store, tmp_path, again):
    gate = tmp_path / "gate"
    with store.in_use(client):
        graph, keys = exchange(1, 2, Transport(directory=store.url), lambda x: wait_for(x, gate))
        submit = partial(client.get, graph, keys, sync=False, workers=min(client.nthreads()))
        futures = submit()
        until(gate.with_suffix(".reached").exists)
        assert store.names()
        client.cancel(futures)
        until(lambda: not store.names(), 20)
        if again:
            futures = submit()
            until(store.names)
        gate.touch()
        if again:
            assert [list(map(tuple, x)) for x in client.gather(futures)] == expected(1, 2)
        until(lambda: not any(client.run(lambda dask_worker: dask_worker.active_keys).values()))
        until(lambda: not store.names(), 20)


@on_each_store
def test_only_abandoned_folders_are_removed(store):
    long_ago = int(time.time()) - 2 * folder.LEASE_SECONDS

    def leave(name, lease):
        store.fs.makedirs(f"{store.url}/{name}", exist_ok=True)
        store.fs.pipe_file(f"{store.url}/{name}/0.shards", b"rows")
        if lease is not None:
            store.fs.pipe_file(f"{store.url}/{name}/lease", str(lease).encode())
        return name

    leave(f"djoin-exchange-{long_ago}-{'a' * 32}", long_ago)
    leave(f"djoin-exchange-{long_ago}-{'b' * 32}", None)
    kept = {
        leave(f"djoin-exchange-{long_ago}-{'c' * 32}", int(time.time())),
        leave(f"djoin-exchange-{long_ago}-{'d' * 32}", ""),
        leave(f"djoin-exchange-{int(time.time())}-{'e' * 32}", None),
        leave("djoin-exchange-notes", long_ago),
    }
    with store.in_use():
        assert rows(joined()) == KEYS
    assert {name.partition("/")[0] for name in store.names()} == kept


def test_an_empty_lease_runs_out_too(tmp_path):
    long_ago = int(time.time()) - 2 * folder.LEASE_SECONDS
    lease = tmp_path / f"djoin-exchange-{long_ago}-{'a' * 32}" / "lease"
    lease.parent.mkdir()
    lease.touch()
    os.utime(lease, (long_ago, long_ago))
    folder.remove_abandoned(str(tmp_path))
    assert not list(tmp_path.iterdir())


KILLED_JOB = """
import os, dask, djoin, pandas as pd
dask.config.set({{"djoin.exchange": "storage", "djoin.exchange-directory": {url!r}}})
frame = djoin.partition(pd.DataFrame({{"k": range(9)}}), "k", djoin.HashPartitioner(2))
frame.map_partitions(lambda part: os.kill(os.getpid(), 9), meta=frame._meta).compute()
"""


@pytest.mark.exhaustive
@pytest.mark.processes
def test_a_killed_jobs_folder_goes_and_a_slow_jobs_stays(store, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-c", KILLED_JOB.format(url=store.url)], check=False)
    (killed,) = os.listdir(store.url)
    monkeypatch.setattr(folder, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(folder, "LEASE_SECONDS", 3)
    with store.in_use(), ThreadPoolExecutor(1) as pool:
        frame = djoin.partition(
            held_at(tmp_path / "gate", keyed(range(200, 600))), "k", djoin.HashPartitioner(2)
        )
        slow = pool.submit(frame.compute, num_workers=2)
        (live,) = until(lambda: set(os.listdir(store.url)) - {killed})
        until(lambda: time.time() > int(live.split("-")[2]) + 4)
        assert rows(joined().compute(scheduler="sync")) == KEYS
        assert os.listdir(store.url) == [live]
        (tmp_path / "gate").touch()
        assert rows(slow.result()) == KEYS


WAITING_JOB = """
import os, time, dask, distributed, djoin, pandas as pd
client = distributed.Client({address!r})
dask.config.set({{"djoin.exchange": "storage", "djoin.exchange-directory": {url!r}}})
frame = djoin.partition(pd.DataFrame({{"k": range(9)}}), "k", djoin.HashPartitioner(2))

def wait_for_gate(part):
    open({gate!r} + ".reached", "w").close()
    while not os.path.exists({gate!r}):
        time.sleep(0.02)
    return part

frame.map_partitions(wait_for_gate, meta=frame._meta).compute()
"""


@pytest.mark.exhaustive
@pytest.mark.processes
def test_the_scheduler_removes_a_killed_clients_files(client, store, tmp_path):
    job = WAITING_JOB.format(
        address=client.scheduler.address, url=store.url, gate=str(tmp_path / "gate")
    )
    with subprocess.Popen([sys.executable, "-c", job]) as process:
        try:
            until((tmp_path / "gate.reached").exists)
            assert any(name.endswith(".shards") for name in store.names())
            process.kill()
            until(lambda: not store.names(), 20)
        finally:
            process.kill()
            (tmp_path / "gate").touch()


def test_auto_takes_storage_for_large_shuffles_that_it_can_hold(client, store):
    def is_stored(values, dtype=None, parts=40):
        left = keyed(range(40), parts, v=pd.Series([values] * 40, dtype=dtype))
        result = djoin.join(left, keyed(range(40), parts), strategy="shuffle")
        return "through storage" in " ".join(str(djoin.explain(result)).split())

    assert not is_stored(1)
    with store.in_use(exchange="auto"):
        assert [is_stored(1), is_stored("a", "str"), is_stored("a", "category")] == [True] * 3
        assert not is_stored(1, parts=2)
        assert not is_stored("a", object)
        assert not is_stored((1, 2), "category")


def test_bags_stay_with_tasks(store):
    records = db.from_sequence([(k, range(k)) for k in range(9)], npartitions=3)
    with store.in_use():
        result = djoin.join(records, records, 0, strategy="shuffle")
    assert "through tasks" in " ".join(str(djoin.explain(result)).split())
    assert set(result.compute(scheduler="sync")) == {2 * ((k, range(k)),) for k in range(9)}


def test_an_object_that_needs_a_pickle_is_refused_with_advice_that_works(store):
    def result():
        return djoin.partition(keyed([1, 2], v=[range(1), range(2)]), "k", djoin.HashPartitioner(2))

    with store.in_use(), pytest.raises(djoin.InputError, match="builtins.range.*to 'auto'"):
        result().compute()
    with store.in_use(exchange="auto"):
        assert set(result().compute().v) == {range(1), range(2)}
    assert not store.names()


@pytest.mark.parametrize("scheduler", ["sync", "cluster"])
@pytest.mark.parametrize(
    ("directory", "cause"),
    [
        (None, "nowhere to write. Set the djoin.exchange-directory"),
        ("{}/a[1]", "can't have"),
        ("{}/file/below", "Can't write to .*file/below"),
        ("nonsense://ann:secret@place", "Can't open nonsense://place"),
    ],
)
def test_a_bad_directory(shared_client, tmp_path, scheduler, directory, cause):
    (tmp_path / "file").touch()
    settings = {
        "scheduler": shared_client if scheduler == "cluster" else scheduler,
        "djoin.exchange": "storage",
        "djoin.exchange-directory": directory and directory.format(tmp_path),
    }
    with dask.config.set(settings), pytest.raises(djoin.InputError, match=cause) as raised:
        joined().compute()
    assert "secret" not in str(raised.value)


def test_a_store_that_isnt_shared(client):
    with (
        Store("memory://exchange", {}).in_use(),
        pytest.raises(djoin.InputError, match="A worker can't see memory://exchange"),
    ):
        joined().compute()


@pytest.mark.parametrize("name", ["lease", ".shards", ".index"])
def test_a_full_store(store, monkeypatch, name):
    def write(file, data):
        if file.path.endswith(name):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file.f.write(data)

    monkeypatch.setattr(LocalFileOpener, "write", write)
    with store.in_use(), pytest.raises(djoin.LimitError, match="No space left.*larger store"):
        joined().compute(scheduler="sync")
    assert not store.names()


def logged_read(i, log, gate):
    with open(log, "a") as file:
        file.write(f"{i}\n")
    part = pd.DataFrame({"k": range(100 * i, 100 * i + 100)})
    return wait_for(part, gate) if i == 5 else part


def split_count(dask_scheduler):
    return sum(t.state == "memory" for key, t in dask_scheduler.tasks.items() if "split" in key[0])


def lose_results_three_times(client, store, folder, lose, workers=None):
    """Lose them during the splits, the reading of shards and what follows. Return the reads."""
    log, gates = folder / "reads", [folder / name for name in "abc"]
    frame = dd.from_map(logged_read, range(6), args=(log, gates[0]), meta=pd.DataFrame({"k": [0]}))
    with store.in_use(client):
        placed = djoin.partition(frame, "k", djoin.HashPartitioner(3))
    last = held_at(gates[2], held_at(gates[1], placed).repartition(npartitions=1))
    future = client.compute(last, workers=workers)
    until(lambda: client.run_on_scheduler(split_count) == 5)
    for gate in gates:
        until(gate.with_suffix(".reached").exists)
        lose()
        gate.touch()
    assert sorted(future.result(timeout=90).k) == list(range(600))
    reads = log.read_text().split()
    until(lambda: not store.names(), 20)
    # The files have gone, so a result that is lost now comes from the inputs.
    lose()
    until(lambda: len(log.read_text().split()) == len(reads) + 6)
    assert sorted(future.result().k) == list(range(600))
    future.release()
    until(lambda: not client.run_on_scheduler(tasks_left), 20)
    until(lambda: not store.names(), 20)
    return "".join(sorted(reads))


def tasks_left(dask_scheduler):
    return [key for key in dask_scheduler.tasks if "logged_read" in str(key)]


def tasks_left_on_worker(dask_worker):
    return tasks_left(dask_worker.state)


def drop_results(dask_scheduler):
    held = [key for key, task in dask_scheduler.tasks.items() if task.state == "memory"]
    dask_scheduler.transitions(dict.fromkeys(held, "released"), "lost")


@pytest.mark.parametrize("count", [1, 2])  # Of one, each rerun is on the worker of the first run.
def test_no_partition_that_was_split_is_read_again(client, store, tmp_path, count):
    def lose():
        client.run_on_scheduler(drop_results)

    workers = sorted(client.nthreads())[:count]
    assert lose_results_three_times(client, store, tmp_path, lose, workers) == "012345"
    until(lambda: not any(client.run(tasks_left_on_worker).values()), 20)


@pytest.mark.exhaustive
@on_each_store
@pytest.mark.processes
def test_nor_if_every_worker_is_killed(store, tmp_path):
    env = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "9"}
    with (
        real_cluster(tmp_path, 1, env=env) as cluster,
        Client(scheduler_file=cluster.file) as client,
    ):

        def lose():
            cluster.workers.pop().kill()
            until(lambda: not client.nthreads())
            cluster.workers.append(cluster.add_worker())

        # The last partition was being read when its worker died.
        assert lose_results_three_times(client, store, tmp_path, lose) == "0123455"
