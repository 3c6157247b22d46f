"""Workers die, come and go in the middle of joins, on the real scheduler and worker commands."""

import errno
import os
import signal
from collections import Counter

import dask
import dask.bag as db
import pandas as pd
import pytest
from distributed import Client, WorkerPlugin, wait

import djoin
from tests.processes import real_cluster, until
from tests.stores import Store
from tests.support import keyed

pytestmark = pytest.mark.filterwarnings("ignore:Computing mixed collections")

LEFT, RIGHT = [*range(4000), *[4000] * 3000, None], range(3000, 5000)
KEYS = Counter([*range(5000), *[4000] * 2999])
EXCHANGES = ("tasks", "p2p", "storage")
PHASES = ("sample", "split", "pick", "regroup", "barrier", "build", "probe", "-join-")
PHASES_OF_STORAGE = [
    pytest.param(f"exchange-{x}", marks=pytest.mark.exhaustive)
    for x in ("open", "tiles", "merge", "index")
]


def counted_rows(part):
    djoin.increment("input", "rows", len(part))
    return part


def first_time(marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Killer(WorkerPlugin):
    """Kills the first worker to start a late task of the phase, and so to lose earlier work."""

    name = "killer"

    def __init__(self, phase, marker):
        self.phase, self.marker = phase, marker

    def transition(self, key, start, finish, **_):
        name, *index = key if isinstance(key, tuple) else (key,)
        late = index[-1:] != [0] or "build" in name or "exchange" in name
        if finish == "executing" and self.phase in name and late and first_time(self.marker):
            os.kill(os.getpid(), signal.SIGKILL)


def joins():
    """Each strategy, for frames and bags. No two share a task."""
    found = {}
    for way in (*EXCHANGES, "broadcast", "aligned", "merge"):
        left, right = keyed(LEFT, 8), keyed(RIGHT, 4)
        strategy = "shuffle" if way in EXCHANGES else way
        if way == "aligned":
            left, right = (djoin.partition(x, "k", djoin.HashPartitioner(3)) for x in (left, right))
        elif way != "merge":
            left = left.map_partitions(counted_rows, meta=left._meta)
        exchange = way if way in EXCHANGES else "tasks"
        # With so small a fan, these few shards take the rounds of merges that very many do.
        with dask.config.set({"djoin.exchange": exchange, "djoin.max-fan": 3}):
            found[way] = djoin.join(left, right, how="outer", strategy=strategy, name=way)
    for way in ("shuffle", "p2p", "broadcast", "aligned", "merge"):
        sides = [db.from_sequence([(k,) for k in keys], npartitions=4) for keys in (LEFT, RIGHT)]
        if way == "aligned":
            sides = [djoin.partition(x, 0, djoin.HashPartitioner(3)) for x in sides]
        strategy = "shuffle" if way == "p2p" else way
        count = 4 if strategy == "shuffle" else None  # Whatever the number of workers.
        with dask.config.set({"djoin.exchange": "p2p" if way == "p2p" else "tasks"}):
            pairs = djoin.join(
                *sides, 0, how="outer", strategy=strategy, npartitions=count, name=f"bag-{way}"
            )
        found[f"bag-{way}"] = pairs.map(lambda pair: (pair[0] or pair[1])[0])
    return found


def outcome(client, meanwhile=lambda futures: None):
    results = joins()
    with djoin.track() as run:
        futures = client.compute(list(results.values()))
        meanwhile(futures)
        found = client.gather(futures)
    assert (run.status, run.error) == ("finished", None)
    for way, result in zip(results, found, strict=True):
        keys = result if isinstance(result, list) else result.k
        assert Counter(key for key in keys if not pd.isna(key)) == KEYS, way
        assert len(keys) == KEYS.total() + 1
    return {
        (group, name): n for group, counts in run.counters.items() for name, n in counts.items()
    }


def assert_nothing_is_left(cluster, client):
    def state(dask_scheduler):
        shuffles = dask_scheduler.extensions["shuffle"].active_shuffles
        return len(dask_scheduler.tasks) + len(shuffles) + len(dask_scheduler.plugins["djoin"].open)

    def files(dask_worker):
        names = os.listdir(dask_worker.local_directory)
        return [name for name in names if name.startswith(("djoin-", "shuffle-"))]

    until(lambda: not client.run_on_scheduler(state), 20)
    until(lambda: not any(client.run(files).values()), 20)
    until(lambda: not cluster.store.names(), 20)


@pytest.fixture(scope="module", params=["folder", pytest.param("s3", marks=pytest.mark.exhaustive)])
def cluster(request, tmp_path_factory):
    store = Store.of(request, tmp_path_factory.mktemp("exchange"))
    with (
        real_cluster(tmp_path_factory.mktemp("cluster"), 2) as cluster,
        Client(scheduler_file=cluster.file, set_as_default=False) as client,
        store.in_use(client, exchange="auto"),
    ):
        client.wait_for_workers(2)
        cluster.client, cluster.store = client, store
        yield cluster


@pytest.fixture
def client(cluster):
    with dask.config.set(scheduler=cluster.client), cluster.client.as_current():
        yield cluster.client


@pytest.fixture(scope="module")
def calm(cluster):
    with dask.config.set(scheduler=cluster.client), cluster.client.as_current():
        counters = outcome(cluster.client)
    assert (counters["input", "rows"], counters["p2p", "left_unmatched"]) == (4 * 7001, 3001)
    assert [counters[way, "hot_keys"] for way in (*EXCHANGES, "bag-shuffle")] == [1] * 4
    return counters


@pytest.mark.parametrize("phase", [*PHASES, *PHASES_OF_STORAGE])
def test_a_killed_worker_changes_no_row_and_no_count(cluster, client, calm, tmp_path, phase):
    client.register_plugin(Killer(phase, tmp_path / "killed"))
    cluster.add_worker()  # It arrives in the middle of the run, or in time for the next.
    assert outcome(client) == calm
    assert (tmp_path / "killed").exists()
    client.wait_for_workers(2)
    assert_nothing_is_left(cluster, client)


def test_a_worker_killed_while_writing(cluster, client, tmp_path):
    client.register_plugin(Killer("djoin-write", tmp_path / "killed"))
    cluster.add_worker()
    djoin.write(joins()["p2p"], tmp_path / "out")
    assert (tmp_path / "killed").exists()
    assert Counter(pd.read_parquet(tmp_path / "out").k.dropna()) == KEYS
    client.wait_for_workers(2)


def test_a_retired_worker(cluster, client, calm):
    def retire(futures):
        wait(futures, return_when="FIRST_COMPLETED")
        assert client.retire_workers([min(client.nthreads())])

    cluster.add_worker()
    assert outcome(client, retire) == calm
    client.wait_for_workers(2)


def on_a_full_disk(path, *args, **options):
    if path.suffix == ".spill":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return open(path, *args, **options)


ON_THE_WORKER = pytest.MonkeyPatch()


def fill_the_disk(full):
    """Also have the exchange write these few rows, which it would hold in memory."""
    if not full:
        return ON_THE_WORKER.undo()
    ON_THE_WORKER.setattr("pathlib.Path.open", on_a_full_disk)
    ON_THE_WORKER.setattr("djoin.shuffle.exchange.p2p._HELD_FRACTION", 2**62)
    return ON_THE_WORKER.setattr("djoin.shuffle.exchange.store.are_small", lambda _: False)


def test_a_full_disk(cluster, client, calm):
    client.run(fill_the_disk, True)
    try:
        with pytest.raises(djoin.LimitError, match="No space left"):
            joins()["p2p"].compute()
    finally:
        client.run(fill_the_disk, False)


def test_a_full_disk_under_a_spill(monkeypatch, tmp_path):
    with dask.config.set({"djoin.partition-size": 100, "temporary-directory": str(tmp_path)}):
        result = djoin.join(keyed(RIGHT), keyed(RIGHT), strategy="shuffle")
        monkeypatch.setattr("pathlib.Path.open", on_a_full_disk)
        with pytest.raises(djoin.LimitError, match="No space left"):
            result.compute(scheduler="sync")
    assert not list(tmp_path.iterdir())


def fail(record):
    raise ZeroDivisionError


@pytest.mark.parametrize("ending", ["failure", "cancellation"])
def test_no_spill_outlives_its_job(cluster, client, calm, ending):
    with dask.config.set({"djoin.partition-size": 10_000}):  # So that the bags' shards spill.
        results = joins()
    if ending == "failure":
        futures = client.compute(
            [
                results["p2p"].map_partitions(fail, meta={"k": float}),
                results["storage"].map_partitions(fail, meta={"k": float}),
                results["bag-shuffle"].map(fail),
            ]
        )
        wait(futures)
        assert [future.status for future in futures] == ["error"] * 3
    else:
        futures = client.compute([results["p2p"], results["bag-shuffle"], results["storage"]])
        until(lambda: list(cluster.folder.rglob("*.spill")) or futures[1].done())
    client.cancel(futures)
    assert_nothing_is_left(cluster, client)
