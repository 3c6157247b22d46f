"""On an asynchronous client's event loop the lazy calls work, and the others say what to do."""

import asyncio
from contextlib import asynccontextmanager

import dask
import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait

import djoin
from djoin.runtime.resources import current_resources
from tests.support import cut

FRAME = pd.DataFrame({"k": range(8), "end": range(1, 9)})
BAG = db.from_sequence(FRAME.to_dict("records"), npartitions=2)


@asynccontextmanager
async def connected(by_address=False, **options):
    sizes = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "20 GB"}
    local = {"processes": False, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    async with LocalCluster(asynchronous=True, protocol="tcp", **sizes, **local) as cluster:
        target = cluster.scheduler_address if by_address else cluster
        async with Client(target, asynchronous=True, **options) as client:
            yield client


@pytest.mark.parametrize("by_address", [False, True])
def test_the_lazy_calls_work(tmp_path, by_address):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_csv(tmp_path / "a.csv", index=False)

    async def main():
        async with connected(by_address) as client:
            found = current_resources()
            assert (found.workers, found.threads, found.worker_memory) == (2, 2, 20 * 10**9)
            persisted = client.persist(cut(FRAME, 2))
            await wait(persisted)
            looked_up = djoin.join(cut(FRAME, 4), persisted, "k")
            # Only a scheduler in this process can give the persisted size without waiting.
            assert djoin.explain(looked_up).strategy == ("shuffle" if by_address else "broadcast")
            results = [
                looked_up,
                djoin.join(tmp_path / "a.parquet", djoin.read(tmp_path / "a.csv"), "k"),
                djoin.join(persisted, dd.from_pandas(FRAME, 2), "k", strategy="shuffle"),
                djoin.join_asof(persisted, FRAME, "k"),
                djoin.join_between(FRAME[["k"]], persisted, "k", "k", "end", suffixes=("", "_")),
                djoin.partition(persisted, "k", djoin.HashPartitioner(3)),
            ]
            for frame in await client.gather(client.compute(results)):
                assert sorted(frame.k) == list(range(8))
            for bag in djoin.join(BAG, BAG, "k"), djoin.group(BAG, "k"), djoin.cogroup([BAG], "k"):
                assert len(await client.compute(bag)) == 8

    asyncio.run(main())


def test_a_client_that_is_only_in_the_configuration_is_planned_for():
    async def main():
        async with connected(set_as_default=False) as client:
            with dask.config.set(scheduler=client):
                assert current_resources().workers == 2

    asyncio.run(main())


def test_the_calls_that_wait_advise_a_thread_and_work_there(tmp_path):
    def written():
        djoin.write(FRAME, tmp_path / "out", on="k")
        return len(pd.read_parquet(tmp_path / "out"))

    def tracked():
        with djoin.track() as run:
            djoin.join(FRAME, FRAME, "k").compute()
        return run.counters["join"]["output_rows"]

    calls = [
        written,
        tracked,
        lambda: djoin.diagnose(FRAME, FRAME, "k").left.rows,
        lambda: len(djoin.sort(cut(FRAME, 2), "k", npartitions=2).compute()),
        lambda: len(djoin.sort(BAG, "k").compute()),
        lambda: len(djoin.join(cut(FRAME, 2), cut(FRAME, 2), "k", strategy="merge").compute()),
        lambda: len(djoin.join(BAG, BAG, "k", strategy="merge").compute()),
    ]

    async def main():
        async with connected():
            for call in calls:
                with pytest.raises(djoin.InputError, match="asyncio.to_thread"):
                    call()
                assert await asyncio.to_thread(call) == 8

    asyncio.run(main())
