import pickle
import random
import uuid
from functools import partial

import dask
import dask.multiprocessing
import dask.threaded
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from djoin.compat.tasks import Task
from djoin.frame.exec import hash_index
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import all_to_all, p2p
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.serialization import concat_bytes, pack, unpack
from tests.support import keyed


def rows_of_source(source, count):
    """Each row's channel, destination and text. Some shards are empty, and a few are long."""
    rng = np.random.default_rng([source, count])
    ids = rng.integers(0, 2 * count, rng.integers(0, 6 * count))
    ids = np.append(ids, np.full(3000 * (source % 7 == 3), source % count))
    return [(*divmod(id_, count), f"{source}:{i}" * (1 + i % 9)) for i, id_ in enumerate(ids)]


def blocks(source, count):
    """A source's rows, in two calls as a bag gives them."""
    rows = rows_of_source(source, count)
    for part in (rows[: len(rows) // 3], rows[len(rows) // 3 :]):
        texts = pa.array([text for *_, text in part], pa.large_string())
        ids = np.array([channel * count + to for channel, to, _ in part], np.int64)
        yield from Block.split(Batch([texts], len(part)), ids, count)


def listed(received):
    return [(channel, text) for channel, rows in received for text in rows.columns[0].to_pylist()]


def exchange(sources, count, transport, then=iter):
    graph = Graph(uuid.uuid4().hex)
    tasks = [graph.task("source", i, then, Task(None, blocks, i, count)) for i in range(sources)]
    nodes = enumerate(all_to_all(graph, tasks, count, transport))
    return graph.tasks, [graph.add(graph.task("out", d, listed, node)).key for d, node in nodes]


def expected(sources, count):
    rows = [row for source in range(sources) for row in rows_of_source(source, count)]
    return [
        [
            (channel, text)
            for wanted in (0, 1)
            for channel, to, text in rows
            if (channel, to) == (wanted, d)
        ]
        for d in range(count)
    ]


def cut_finely(patch, rng):
    """Have these few rows cut, merged and read in parts, as a large shuffle's are."""
    patch.setattr("djoin.shuffle.exchange.runs._MERGED_BYTES", rng.choice([1, 300, 2**23]))
    patch.setattr("djoin.shuffle.exchange.blocks._MOST_INTERLEAVED_BYTES", rng.choice([50, 2**20]))
    patch.setattr("djoin.shuffle.exchange.runs._PIECES_PER_RUN", rng.choice([1, 15, 2**30]))
    patch.setattr(
        "djoin.shuffle.exchange.storage.tasks._LEAST_BYTES_TO_MERGE", rng.choice([1, 400])
    )
    patch.setattr("djoin.shuffle.exchange.storage.files.INDEX_ENTRIES", rng.choice([20, 2**19]))
    patch.setattr("djoin.shuffle.exchange.storage.files.READ_AHEAD_REQUESTS", rng.choice([1, 64]))


@pytest.mark.parametrize("way", ["tasks", "p2p", "p2p planned for a cluster", "storage"])
@pytest.mark.parametrize("seed", range(12))
def test_rows_arrive_by_channel_and_in_the_order_of_their_sources(way, seed, monkeypatch, tmp_path):
    rng = random.Random(f"{way} {seed}")
    cut_finely(monkeypatch, rng)
    sources, count = rng.choice([(1, 1), (1, 17), (17, 1), (7, 5), (28, 10), (12, 30)])
    transport = Transport(
        peer_to_peer=way.startswith("p2p"),
        max_fan=rng.choice([2, 3, 32]),
        most_held=rng.choice([0, 1000, 2**30]),
        directory=str(tmp_path) if way == "storage" else None,
        merge_bytes=rng.choice([1, 3000, 2**25]),
        threads=rng.choice([1, 5]),
        is_local=way == "p2p",
    )
    graph, keys = exchange(sources, count, transport)
    assert list(dask.threaded.get(graph, keys)) == expected(sources, count)


@pytest.mark.parametrize("scheduler", ["cluster", "processes"])
@pytest.mark.parametrize("peer_to_peer", [False, True])
@pytest.mark.parametrize("is_local", [False, True])
def test_the_same_between_processes(shared_client, scheduler, peer_to_peer, is_local):
    transport = Transport(peer_to_peer, 3, most_held=500, merge_bytes=3000, is_local=is_local)
    graph, keys = exchange(19, 5, transport)
    get = shared_client.get if scheduler == "cluster" else dask.multiprocessing.get
    assert [[tuple(row) for row in rows] for rows in get(graph, keys)] == expected(19, 5)


@pytest.mark.parametrize("way", ["tasks", "p2p", "storage"])
def test_python_handles_far_fewer_blocks_than_there_are_shards(way, tmp_path, monkeypatch):
    made, by_init = [], Block.__init__
    monkeypatch.setattr(Block, "__init__", lambda *args, **kw: made.append(by_init(*args, **kw)))
    frame, count = keyed(range(200_000), 200), 200
    settings = {"djoin.exchange": way, "djoin.exchange-directory": tmp_path}
    with dask.config.set(settings):
        assert len(djoin.partition(frame, "k", djoin.HashPartitioner(count)).compute()) == 200_000
    assert len(made) < count * count / (3 if way == "tasks" else 15)


@pytest.mark.parametrize(("peer_to_peer", "most"), [(False, 40_000), (True, 801)])
def test_the_graph_stays_far_below_sources_times_destinations(peer_to_peer, most):
    graph, _ = exchange(400, 400, Transport(peer_to_peer, 32))
    assert len(graph) <= most
    assert all(isinstance(task, Task) for task in graph.values())


def sent_twice(shuffle_id, transport, store, source, blocks):
    """Two attempts at a source, as after Dask gave up on the first, that cut its rows apart."""
    first = list(blocks)
    second = [
        Block.merged([x for x in first if x.channel == c]) for c in {x.channel for x in first}
    ]
    send = partial(p2p._send, shuffle_id, transport, store, source)
    return [send(first), send(second[::-1] * 2)][-1]


def test_a_worker_takes_a_source_from_one_attempt(client):
    graph, keys = exchange(9, 5, Transport(True))
    for key, task in graph.items():
        if task.func is p2p._send:
            graph[key] = Task(key, sent_twice, *task.args)
    assert [[tuple(row) for row in rows] for rows in client.get(graph, keys)] == expected(9, 5)


def test_only_sections_that_shrink_are_compressed():
    noise, zeros = np.random.default_rng(0).random(10_000), np.zeros(10_000)
    plain, small = (concat_bytes(pack([noise, zeros], compresses)) for compresses in (False, True))
    assert noise.nbytes < len(small) < 1.1 * noise.nbytes < 2 * noise.nbytes < len(plain)
    assert np.array_equal(unpack(small), [noise, zeros])


def test_a_slice_travels_without_the_rest_of_its_buffer():
    numbers = pa.array(np.arange(100_000))
    batch = Batch([numbers, numbers.cast(pa.large_string())], len(numbers))
    assert len(pickle.dumps(batch.slice(10, 20))) < 2000
    assert dask.sizeof.sizeof(batch) > 800_000


def test_a_broadcast_table_is_built_once(monkeypatch):
    built = []

    class Counted(hash_index.HashTable):
        def __init__(self, keys):
            built.append(len(keys))
            super().__init__(keys)

    monkeypatch.setattr(hash_index, "HashTable", Counted)
    result = djoin.join(keyed(range(50), 10), pd.DataFrame({"k": [1, 77]}), how="outer")
    assert (len(result.compute()), built) == (51, [2])
