import pickle
import uuid

import dask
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
from djoin.shuffle.exchange import all_to_all
from tests.support import keyed


def pieces(source, count):
    return {d: f"{source}>{d}" for d in range(count) if (source + d) % 3}


def exchange(sources, count, transport, then=dict):
    graph = Graph(uuid.uuid4().hex)
    tasks = [graph.task("source", i, then, Task(None, pieces, i, count)) for i in range(sources)]
    nodes = all_to_all(graph, tasks, count, transport)
    return graph.tasks, [graph.add(graph.task("out", d, list, n)).key for d, n in enumerate(nodes)]


def expected(sources, count):
    return [[(s, f"{s}>{d}") for s in range(sources) if (s + d) % 3] for d in range(count)]


@pytest.mark.parametrize(("sources", "count"), [(1, 1), (1, 17), (17, 1), (7, 5), (28, 10)])
@pytest.mark.parametrize("fan", [2, 3, 32])
def test_staged_pieces_arrive_in_source_order(sources, count, fan):
    graph, keys = exchange(sources, count, Transport(False, fan))
    assert list(dask.get(graph, keys)) == expected(sources, count)


def test_peer_to_peer_pieces_arrive_in_source_order(client):
    graph, keys = exchange(9, 5, Transport(True, 32))
    assert [[tuple(p) for p in d] for d in client.get(graph, keys)] == expected(9, 5)


@pytest.mark.parametrize(("peer_to_peer", "most"), [(False, 40_000), (True, 801)])
def test_the_graph_stays_far_below_sources_times_destinations(peer_to_peer, most):
    graph, _ = exchange(400, 400, Transport(peer_to_peer, 32))
    assert len(graph) <= most
    assert all(isinstance(task, Task) for task in graph.values())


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
