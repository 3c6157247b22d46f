"""An input that differs when it is computed again gives an error, and never a wrong result."""

import os

import dask
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, futures_of, wait

import djoin
from djoin.compat.tasks import DataNode
from djoin.frame.exec.key_filters import KeyPart, TransferredKeys
from djoin.shuffle.rerun_check import KeyChecksum, checksum_of_hashes
from tests.processes import real_cluster, until
from tests.support import keyed

PARTS, ROWS, KEYS = 4, 300, 500
META = pd.DataFrame({"id": [0], "k": [0]})


def part(i, is_random):
    """A partition whose rows come in another order each time, and perhaps with other keys."""
    keys = np.random.default_rng(None if is_random else i).integers(0, KEYS, ROWS)
    return pd.DataFrame({"id": np.arange(i * ROWS, (i + 1) * ROWS), "k": keys}).sample(frac=1)


def frame(is_random):
    return dd.from_map(part, range(PARTS), args=(is_random,), meta=META)


def bag(is_random):
    records = db.range(PARTS, PARTS).map(lambda i: part(i, is_random).to_dict("records"))
    return records.flatten()


def users(kind):
    if kind is frame:
        return keyed(range(KEYS), 3)
    return db.from_sequence([{"k": k} for k in range(KEYS)], npartitions=3)


def totals(x):
    return djoin.join(x, users(frame), "k").groupby("k").id.count(split_out=3).to_frame()


OPERATIONS = {
    "shuffle": (
        frame,
        lambda x: djoin.join(x, users(frame), "k", strategy="shuffle", npartitions=3),
    ),
    "broadcast": (frame, lambda x: djoin.join(users(frame), x, "k", broadcast="right")),
    "as-of": (frame, lambda x: djoin.join_asof(x, users(frame), "k", strategy="shuffle")),
    "partition": (frame, lambda x: djoin.partition(x, "k", djoin.HashPartitioner(3))),
    "totals": (frame, totals),
    "bag shuffle": (
        bag,
        lambda x: djoin.join(x, users(bag), "k", strategy="shuffle", npartitions=3),
    ),
    "bag broadcast": (bag, lambda x: djoin.join(users(bag), x, "k", broadcast="right")),
    "bag partition": (bag, lambda x: djoin.partition(x, "k", djoin.HashPartitioner(3))),
}


def lose(key, dask_scheduler):
    dask_scheduler.transitions({key: "released"}, "lost")


def with_a_lost_partition(client, name, exchange, is_random, folder):
    """Keep a result, lose its first partition, and return the number of its rows."""
    kind, operation = OPERATIONS[name]
    settings = {"exchange": exchange, "exchange-directory": folder, "partition-size": "2kB"}
    with dask.config.set({f"djoin.{key}": value for key, value in settings.items()}):
        kept = operation(kind(is_random)).persist()
    wait(kept)
    assert kept.npartitions > 1
    until(lambda: not list(folder.iterdir()), 20)
    client.run_on_scheduler(lose, min(x.key for x in futures_of(kept)))
    client.gather(futures_of(kept))
    found = kept.compute()
    return found.id.sum() if name == "totals" else len(found)


@pytest.mark.parametrize("exchange", ["tasks", "p2p", "storage"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_other_keys_raise_and_another_order_does_not(client, name, exchange, tmp_path):
    assert with_a_lost_partition(client, name, exchange, False, tmp_path) == PARTS * ROWS
    with pytest.raises(djoin.InputError, match="gave other keys.*[Pp]ersist that input"):
        with_a_lost_partition(client, name, exchange, True, tmp_path)


@pytest.mark.processes
@pytest.mark.parametrize("exchange", ["p2p", pytest.param("tasks", marks=pytest.mark.exhaustive)])
def test_random_keys_and_a_killed_worker(tmp_path, exchange):
    with real_cluster(tmp_path, 2) as cluster, Client(scheduler_file=cluster.file) as client:
        client.wait_for_workers(2)
        with dask.config.set({"djoin.exchange": exchange}):
            kept = OPERATIONS["shuffle"][1](frame(is_random=True)).persist()
        wait(kept)
        (holder, *_), pids = client.who_has(kept)[futures_of(kept)[0].key], client.run(os.getpid)
        next(x for x in cluster.workers if x.pid == pids[holder]).kill()
        until(lambda: len(client.nthreads()) == 1)
        with pytest.raises(djoin.InputError, match="gave other keys"):
            kept.compute()


def test_the_advice_works(client, tmp_path):
    frame(is_random=True).to_parquet(tmp_path)
    kept = OPERATIONS["shuffle"][1](djoin.read(tmp_path)).persist()
    wait(kept)
    client.run_on_scheduler(lose, min(x.key for x in futures_of(kept)))
    assert sorted(kept.compute().id) == list(range(PARTS * ROWS))


@pytest.mark.parametrize("exchange", ["tasks", "p2p"])
def test_a_random_input_can_be_computed_again_and_again(client, exchange):
    with dask.config.set({"djoin.exchange": exchange}):
        result = OPERATIONS["shuffle"][1](frame(is_random=True))
    for _ in range(5):
        assert sorted(result.compute().id) == list(range(PARTS * ROWS))


def test_a_split_must_have_the_keys_that_its_sample_made_a_filter_of(client):
    def split_with(sampled_keys):
        checksum = KeyChecksum()
        checksum.add_hashes(np.array([1, 2, 3], np.uint32))
        checksum.require_same(sampled=checksum_of_hashes(np.array(sampled_keys, np.uint32)))

    client.submit(split_with, [3, 1, 2]).result()
    with pytest.raises(djoin.InputError, match="gave other keys"):
        client.submit(split_with, [3, 1, 4]).result()


def test_a_table_must_have_the_keys_that_filtered_another(client, tmp_path):
    """The summary is swapped for one of other keys, as if the table had been computed again."""
    pd.DataFrame({"k": np.arange(50_000) % KEYS}).to_parquet(tmp_path / "large.parquet")
    frame(is_random=False).to_parquet(tmp_path / "small")
    small = dd.read_parquet(tmp_path / "small").map_partitions(lambda x: x)
    result = djoin.join(tmp_path / "large.parquet", small[small.id < 9], "k", strategy="shuffle")
    assert "filter k by k" in str(djoin.explain(result))
    assert len(result.compute()) == 9 * 50_000 // KEYS

    planned = result.optimize(fuse=False)
    graph = dict(planned.__dask_graph__())
    (key,) = (key for key in graph if "key-filter" in key[0])
    graph[key] = DataNode(key, TransferredKeys.of([KeyPart(np.array([KEYS]), [0, KEYS])]))
    with pytest.raises(djoin.InputError, match="gave other keys"):
        dask.get(graph, planned.__dask_keys__())


def test_two_splits_in_one_task_can_be_run_again(client):
    once = djoin.partition(bag(is_random=False).repartition(1), "k", djoin.HashPartitioner(1))
    kept = djoin.partition(
        once.map(lambda x: {"k": x["id"]}), "k", djoin.HashPartitioner(3)
    ).persist()
    wait(kept)
    client.run_on_scheduler(lose, min(x.key for x in futures_of(kept)))
    assert len(kept.compute()) == PARTS * ROWS
