"""A call that waits for the cluster holds nothing that a scheduler in its process needs."""

import gc
import threading

import dask.dataframe as dd
import distributed.utils
import numpy as np
import pandas as pd
import pytest

import djoin

pytestmark = pytest.mark.processes

LEFT = pd.DataFrame({"k": np.arange(24) % 4, "u": np.random.default_rng(5).permutation(24)})
RIGHT = pd.DataFrame({"k": range(4), "v": range(4)})
WAITING_CALLS = {
    "a running total": lambda frame: frame[frame.v.cumsum() >= 0],
    "divisions": lambda frame: (frame + 0).repartition(npartitions=(frame + 0).npartitions),
}


@pytest.mark.parametrize("call", WAITING_CALLS)
def test_a_sort_while_the_scheduler_has_yet_to_build_an_earlier_graph(client, monkeypatch, call):
    is_waiting, gather = threading.Event(), client.gather

    def announced(*args, **options):
        is_waiting.set()
        return gather(*args, **options)

    monkeypatch.setattr(client, "gather", announced)
    # This thread builds the graphs. It is kept busy until the sort waits for its sample.
    distributed.utils._offload_executor.submit(is_waiting.wait)
    try:
        joined = djoin.join(dd.from_pandas(LEFT, 3), RIGHT, "k").persist()
        gc.collect()  # Or the scheduler would find the client's steps, with their cached values.
        result = WAITING_CALLS[call](joined.sort_values("u")).compute()
    finally:
        is_waiting.set()
    assert sorted(result.u) == list(range(24))
