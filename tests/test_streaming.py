"""On threads, a join's result passes through memory a few partitions at a time."""

import io
import threading

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.storage.export.single_file import SingleFile, stream_text
from tests.cli.conftest import run as run
from tests.support import in_turns, keyed

PARTS, ROWS, TEXT_BYTES = 48, 2000, 1000
RESULT_BYTES = PARTS * ROWS * TEXT_BYTES


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Small inputs whose join is 96 MB, since each left row looks up a long text."""
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "left").mkdir()
    for i, ids in enumerate(np.split(np.arange(PARTS * ROWS), PARTS)):
        pq.write_table(pa.table({"id": ids, "k": ids % 10}), folder / f"left/{i:02}.parquet")
    texts = [str(k) * TEXT_BYTES for k in range(10)]
    pq.write_table(pa.table({"k": range(10), "text": texts}), folder / "right.parquet")
    return folder


@pytest.fixture
def peak_bytes(tmp_path):
    """A function that gives the most of Arrow's memory that was in use between any two tasks."""
    before, seen = pa.total_allocated_bytes(), []
    settings = {"djoin.partition-size": 1_000_000, "temporary-directory": str(tmp_path)}
    with (
        dask.config.set(settings, num_workers=2),
        dask.callbacks.Callback(pretask=lambda *_: seen.append(pa.total_allocated_bytes())),
    ):
        yield lambda: max(seen) - before
    assert not list(tmp_path.glob("*.spill"))


def assert_is_the_join(path):
    right = f"count(*) filter (text = repeat(k::text, {TEXT_BYTES}))"
    found = duckdb.sql(f"select count(*), count(distinct id), {right} from '{path}'").fetchall()
    assert found == [(PARTS * ROWS,) * 3]


def test_a_command_writes_a_broadcast_join(run, inputs, peak_bytes, tmp_path):
    assert run("--on k -o out.parquet", f"{inputs}/left {inputs}/right.parquet")[0] == 0
    assert peak_bytes() < RESULT_BYTES / 3
    assert_is_the_join(tmp_path / "out.parquet")


@pytest.mark.exhaustive
def test_a_command_writes_a_shuffle_join(run, inputs, peak_bytes, tmp_path):
    assert run("--on k -o wide", f"{inputs}/left {inputs}/right.parquet")[0] == 0
    options = "--on id --right-columns id --strategy shuffle -o out.parquet"
    with dask.config.set({"djoin.partition-size": "2 MB"}):
        assert run(options, f"wide {inputs}/left")[0] == 0
    assert peak_bytes() < RESULT_BYTES / 3
    assert_is_the_join(tmp_path / "out.parquet")


@pytest.mark.parametrize(
    ("size", "then"), in_turns(2, ["known", "unknown"], ["join", "write", "map and join", "sort"])
)
def test_a_join_followed_by_a_shuffle(inputs, peak_bytes, tmp_path, size, then):
    left = inputs / "left"
    if size == "unknown":
        left = dd.from_map(pd.read_parquet, sorted(left.iterdir()))
    result = djoin.join(left, inputs / "right.parquet", "k", broadcast="right")
    if then == "map and join":
        result = result.map_partitions(pd.DataFrame.copy)
    if then == "sort":
        djoin.write(djoin.sort(result, "id"), tmp_path / "out")
    elif then == "write":
        djoin.write(result, tmp_path / "out", on="id", partitioner=djoin.HashPartitioner(32))
    else:
        ids = keyed(range(PARTS * ROWS), 4).rename(columns={"k": "id"})
        djoin.write(djoin.join(result, ids, strategy="shuffle", npartitions=32), tmp_path / "out")
    assert peak_bytes() < RESULT_BYTES / 3
    assert_is_the_join(tmp_path / "out/*.parquet")


def numbered(count, on_start, dtype="int64"):
    def partition(i, shared):
        on_start(i)
        return pd.DataFrame({"v": pd.Series([i + shared] * 1000, dtype=dtype)})

    shared = dask.delayed(lambda: on_start("shared") or 0)()
    meta = pd.DataFrame({"v": pd.Series(dtype=dtype)})
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(partition)(i, shared) for i in range(count)], meta)


def test_text_is_written_as_it_is_made_and_shared_work_is_done_once():
    started, ahead = [], []

    class Pipe(io.BytesIO):
        def write(self, data):
            ahead.append(len(started) - len(ahead))
            return super().write(data)

    with dask.config.set(scheduler="sync"):
        stream_text(numbered(40, started.append), pipe := Pipe(), None, spreadsheet=False)
    assert pipe.getvalue().split() == [b"v", *(b"%d" % (i // 1000) for i in range(40_000))]
    assert sorted(started, key=str) == sorted(["shared", *range(40)], key=str)
    assert max(ahead) <= 3


@pytest.mark.parametrize("dtype", ["int64", object])
def test_partitions_that_come_before_their_turn_wait_on_disk(tmp_path, dtype):
    last_started, spilled = threading.Event(), []

    def on_start(i):
        if i == 0:
            assert last_started.wait(60)
            spilled.extend(tmp_path.glob("*.spill"))
        elif i == 19:
            last_started.set()

    settings = {"djoin.partition-size": 20_000, "temporary-directory": str(tmp_path)}
    with dask.config.set(settings, num_workers=2):
        file = SingleFile(tmp_path / "out.parquet", overwrite=False)
        file.write_parquet(numbered(20, on_start, dtype), None)
    found = pq.read_table(tmp_path / "out.parquet")["v"].to_pylist()
    assert found == np.repeat(range(20), 1000).tolist()
    assert len(spilled) > 10
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.processes
def test_on_the_multiprocessing_scheduler(count):
    with dask.config.set(scheduler="processes"):
        stream_text(keyed(range(6), count), pipe := io.BytesIO(), None, spreadsheet=False)
    assert pipe.getvalue() == b"k\n0\n1\n2\n3\n4\n5\n"
