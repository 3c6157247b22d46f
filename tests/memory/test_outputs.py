"""Jobs with large outputs or hot keys finish on a real worker of 800 MiB."""

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, get_worker, wait

import djoin
from tests.processes import until
from tests.support import cut

FILES, ROWS, HOT = 24, 400_000, 240_000  # With ten columns that is 770 MB, and 60% of it is hot.


def lengths(frame):
    """Each partition's length, found after all of its columns are made."""
    return list(frame.map_partitions(len).compute())


def write_files(folder, keys_of):
    folder.mkdir()
    for i in range(FILES):
        values = {f"v{j}": np.arange(i * ROWS, (i + 1) * ROWS) for j in range(9)}
        table = pa.table({"k": keys_of(i), **values})
        pq.write_table(table, folder / f"{i:02}.parquet", use_dictionary=False)
    return folder


@pytest.fixture(scope="module")
def mostly_null(tmp_path_factory):
    def keys_of(i):
        return pa.array(np.arange(ROWS) * FILES + i, mask=np.arange(ROWS) % 5 < 3)

    return write_files(tmp_path_factory.mktemp("large") / "nulls", keys_of)


@pytest.fixture(scope="module")
def one_hot_run(tmp_path_factory):
    """Sorted keys, of which those of 15 files in the middle are all 10**7."""

    def keys_of(i):
        return np.full(ROWS, 10**7) if 4 <= i < 19 else np.arange(ROWS) + i * ROWS + 10**7 * (i > 4)

    return write_files(tmp_path_factory.mktemp("large") / "run", keys_of)


def many_to_many(parts, foreseen=False):
    """Each partition makes 7.4 million rows, which the guard counts as 395 MiB of its 400."""
    left = pd.DataFrame({"k": np.zeros(3700 * parts, int), "a": 1.0, "b": 2.0})
    right = pd.DataFrame({"k": np.zeros(2000, int), "c": 3.0})
    left = dd.from_pandas(left, npartitions=parts) if foreseen else cut(left, parts)
    return djoin.join(left, right)


@pytest.mark.parametrize("threads", [1, pytest.param(4, marks=pytest.mark.exhaustive)])
def test_tasks_that_are_each_just_under_the_output_limit(small_worker, threads):
    with small_worker(threads=threads):
        assert lengths(many_to_many(4)) == [7_400_000] * 4
        foreseen = lengths(many_to_many(4, foreseen=True))
    assert (sum(foreseen), max(foreseen) < 2_000_000) == (4 * 7_400_000, True)


def test_a_worker_makes_room_before_it_loads_a_spilled_result(small_worker):
    def spilled(_):
        return set(get_worker().data.slow)

    def settled_mib():
        """The worker's memory, once it has given back what its last task used."""
        (used,) = client.run(lambda dask_worker: dask_worker.monitor.get_process_memory()).values()
        return used < 400 * 2**20 and used // 2**20

    with small_worker() as client:
        assert lengths(many_to_many(1)) == [7_400_000]
        until(settled_mib)
        first = client.submit(np.ones, 32_000_000, key="first")  # 244 MiB.
        wait(first)
        client.run(lambda dask_worker: [dask_worker.data.evict() for _ in [*dask_worker.data.fast]])
        room = 500 - until(settled_mib)  # Dask itself spills nothing below 560 MiB.
        second = client.submit(np.ones, room * 2**20, np.uint8, key="second")
        wait(second)
        assert "second" in client.submit(spilled, first).result()


def texts():
    return pd.DataFrame({"k": range(100), "text": [f"{i:04}" * 1000 for i in range(100)]})


@pytest.mark.exhaustive
@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
def test_a_lookup_of_long_texts(small_worker, strategy):
    with small_worker():
        result = djoin.join(
            pd.DataFrame({"k": np.arange(300_000) % 100}), texts(), strategy=strategy
        )
        assert result.text.str.len().sum().compute() == 300_000 * 4000
        assert sum(lengths(result)) == 300_000


@pytest.mark.exhaustive
def test_wide_output_that_no_plan_could_foresee_is_refused(small_worker):
    keys = cut(pd.DataFrame({"k": np.arange(300_000) % 100}), 1)
    with small_worker():
        with pytest.raises(djoin.LimitError, match="shuffle' with a larger npartitions"):
            lengths(djoin.join(keys, texts()))
        assert (
            sum(lengths(djoin.join(keys, texts(), strategy="shuffle", npartitions=30))) == 300_000
        )


@pytest.mark.exhaustive
@pytest.mark.parametrize("sort", [False, True])
def test_write_with_mostly_null_keys(small_worker, mostly_null, tmp_path, sort):
    with small_worker():
        djoin.write(mostly_null, tmp_path / "out", on="k", sort=sort)
    found = duckdb.sql(
        f"select count(*), count(k), count(distinct v8) from '{tmp_path}/out/*.parquet'"
    )
    assert found.fetchall() == [(FILES * ROWS, FILES * (ROWS - HOT), FILES * ROWS)]
    first = pd.read_parquet(min((tmp_path / "out").glob("*.parquet")), columns=["k", "v0"])
    assert first[first.k.isna()].v0.is_monotonic_increasing
    assert not sort or first.k.fillna(2**62).is_monotonic_increasing


@pytest.mark.exhaustive
def test_sort_with_mostly_null_keys(small_worker, mostly_null):
    with small_worker():
        assert sum(lengths(djoin.sort(mostly_null, "k"))) == FILES * ROWS


@pytest.mark.exhaustive
def test_an_as_of_shuffle_with_one_hot_time(small_worker, one_hot_run):
    prices = pd.DataFrame({"k": [0, 10**7], "price": [1, 2]})
    with small_worker():
        result = djoin.join_asof(one_hot_run, prices, "k", strategy="shuffle")
        totals = result.map_partitions(lambda part: int(part.price.sum())).compute()
    assert sum(totals) == ROWS * (4 + 2 * 20)


@pytest.mark.exhaustive
def test_a_forced_merge_with_one_hot_key(small_worker, one_hot_run):
    right = pd.DataFrame({"k": [5, 10**7, 10**9], "w": 1})
    with small_worker():
        result = djoin.join(one_hot_run, right, how="outer", strategy="merge")
        assert sum(lengths(result)) == FILES * ROWS + 1


@pytest.mark.exhaustive
def test_a_hot_key_in_partitions_that_a_sample_would_skip(small_worker, tmp_path):
    sampled = {(2 * i + 1) * FILES // 20 for i in range(10)}
    left = write_files(tmp_path / "left", lambda i: np.arange(ROWS) * (i in sampled))
    with small_worker():
        result = djoin.join(left, pd.DataFrame({"k": range(ROWS)}), strategy="shuffle")
        assert sum(lengths(result)) == FILES * ROWS


@pytest.mark.exhaustive
@pytest.mark.processes
def test_a_join_that_is_planned_before_there_are_workers(one_hot_run, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=0, threads_per_worker=1, memory_limit="800MiB", **local) as cluster,
        Client(cluster),
    ):
        result = djoin.join(one_hot_run, djoin.read(one_hot_run)[["v0", "v1", "v2", "v3"]], "v0")
        same = pd.DataFrame({"k": np.zeros(3300, int), "v": 1.0})  # Its square is 499 MiB.
        too_many = djoin.join(cut(same, 1), same, "k")
        cluster.adapt(minimum=1, maximum=1)
        assert sum(lengths(result)) == FILES * ROWS
        with pytest.raises(djoin.LimitError, match="above the limit of 400"):
            lengths(too_many)
