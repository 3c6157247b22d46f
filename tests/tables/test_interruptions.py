"""A write that is killed, or runs out of disk, leaves one whole table and blocks nobody."""

import errno
import inspect
import os
import signal
import time

import pandas as pd
import pyarrow.parquet as pq
import pytest
import s3fs
from fsspec.implementations.local import LocalFileSystem
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFile

import djoin
from djoin.storage.dataset import commit, leases, publication
from tests.support import rows
from tests.tables.support import PROCESSES, iceberg_table, open_catalog, plain_reads

OLD = pd.DataFrame({"k": range(10), "v": 0})
NEW = pd.DataFrame({"k": range(5, 30), "v": 1})
LAST = pd.DataFrame({"k": [99], "v": 2})
LAYOUT = {"on": "k", "partitioner": djoin.HashPartitioner(2)}

# Each write, and the rows after it.
WRITES = {
    "append": (lambda to, **x: djoin.write(NEW, to, append=True, **x), [OLD, NEW]),
    "upsert": (lambda to, **x: djoin.upsert(to, NEW, **x), [OLD[:5], NEW]),
    "first": (lambda to, **x: djoin.write(NEW, to, **LAYOUT, **x), [NEW]),
    "overwrite": (lambda to, **x: djoin.write(NEW, to, **LAYOUT, overwrite=True, **x), [NEW]),
    "batch": (lambda to, **x: djoin.write(NEW, to, append=True, batch="a", **x), [OLD[:5], NEW]),
    "compact": (lambda to, **x: djoin.compact(to, **x), [OLD]),
}
STEPS = {
    "folder": [
        (os, "fsync"),
        (os, "unlink"),
        (os, "replace"),
        (LocalFileSystem, "rm_file"),
    ],
    "s3": [(s3fs.S3FileSystem, name) for name in ("_open", "_cp_file", "_rm_file", "_pipe_file")],
    "iceberg": [(PyArrowFile, "create"), (SqlCatalog, "commit_table"), (SqlCatalog, "load_table")],
}


def write_until_killed(kind, target, options, mode, step):
    """Die at the given creation, renaming or removal of a file."""
    if kind == "iceberg":
        target = open_catalog(target).load_table("db.t")
    publication._LONGEST_PAUSE = 0
    steps = iter(range(step, -999, -1))

    def deadly(original):
        def call(*args, **options):
            if options.get("mode") != "rb" and next(steps) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*args, **options)

        async def call_later(*args, **options):
            return await call(*args, **options)

        return call_later if inspect.iscoroutinefunction(original) else call

    for owner, name in STEPS[kind]:
        setattr(owner, name, deadly(getattr(owner, name)))
    WRITES[mode][0](target, **options)


def is_killed(*args):
    process = PROCESSES.Process(target=write_until_killed, args=args)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def state(path, **options):
    try:
        return rows(djoin.read(path, **options))
    except FileNotFoundError:
        return rows(OLD[:0])


def fill(target, **options):
    djoin.write(OLD[:5], target, append=True, **LAYOUT, **options)
    djoin.write(OLD[5:], target, append=True, batch="a", **options)


def require_one_commit(seen, mode):
    before, after = rows(OLD[: 0 if mode == "first" else 10]), rows(pd.concat(WRITES[mode][1]))
    at = seen.index(after)
    assert (3 < at < len(seen) - 1 or mode == "compact") and len(seen) > 5  # noqa: PT018
    assert seen == [before] * at + [after] * (len(seen) - at)


@pytest.mark.parametrize(
    ("store", "mode"),
    [
        pytest.param(
            kind, mode, marks=[pytest.mark.exhaustive] * ((kind, mode) != ("folder", "upsert"))
        )
        for kind in ("folder", "s3")
        for mode in WRITES
    ],
    indirect=["store"],
)
@pytest.mark.processes
def test_a_kill_at_every_step(store, mode, monkeypatch):
    monkeypatch.setattr(commit, "_PATIENCE_SECONDS", 0.01)
    seen, options, kind = (
        [],
        {"storage_options": store.options},
        "s3" if store.options else "folder",
    )
    for step in range(99):
        folder = f"{store.url}/{step}"
        if mode != "first":
            fill(folder, **options)
        killed = is_killed(kind, folder, options, mode, step)
        seen.append(state(folder, **options))
        assert state(f"{folder}/*.parquet", **options) == seen[-1]
        if kind == "folder" and seen[-1]:
            assert all(
                x in (None, sorted(seen[-1].elements())) for x in plain_reads(folder).values()
            )
        djoin.write(LAST, folder, append=True, **LAYOUT, **options)
        assert state(folder, **options) == seen[-1] + rows(LAST)
        left = [x for x in store.fs.find(folder) if not x.endswith(".replaced")]
        assert [name.rpartition("/")[2] for name in left if "/_" in name] == ["_djoin.json"]
        on_disk = sum(pq.read_metadata(x, filesystem=store.fs).num_rows for x in left[1:])
        assert on_disk == seen[-1].total() + 1
        if not killed:
            break
    require_one_commit(seen, mode)


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", ["append", "upsert", "overwrite", "batch"])
@pytest.mark.processes
def test_a_kill_at_every_step_of_an_iceberg_commit(tmp_path, mode):
    seen = []
    for step in range(99):
        table = iceberg_table(tmp_path / str(step), OLD, "bucket[2](k)")
        fill(table)
        killed = is_killed("iceberg", tmp_path / str(step), {}, mode, step)
        seen.append(rows(table.refresh().scan().to_pandas()))
        djoin.write(LAST, table, append=True)
        assert state(table) == seen[-1] + rows(LAST)
        if not killed:
            break
    require_one_commit(seen, mode)


def test_a_full_disk(tmp_path, monkeypatch):
    def full(writer, table):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    djoin.write(OLD, tmp_path, **LAYOUT)
    files = set(tmp_path.iterdir())
    monkeypatch.setattr(pq.ParquetWriter, "write_table", full)
    for mode in ("overwrite", "upsert"):
        with pytest.raises(djoin.InputError, match="No space left"):
            WRITES[mode][0](tmp_path)
        assert (state(tmp_path), set(tmp_path.iterdir())) == (rows(OLD), files)


@pytest.mark.parametrize(
    ("hours", "is_committing", "stays"),
    [(100, False, True), (200, False, False), (0.5, True, True), (2, True, False)],
)
def test_a_writer_on_another_machine_is_dead_after_a_long_silence(
    tmp_path, hours, is_committing, stays
):
    fill(tmp_path)
    names = ["_djoin-0123456789ab-ff_1.lease", "_djoin-0123456789ab-0.staged"]
    if is_committing:
        names += ["_djoin-0123456789ab.pending", "part-00001-djoin-0123456789ab.parquet"]
    for name in names:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - 3600 * hours,) * 2)
    djoin.write(LAST, tmp_path, append=True)
    assert [(tmp_path / name).exists() for name in names] == [stays] * len(names)
    assert state(tmp_path) == rows(OLD) + rows(LAST)


def test_a_live_writer_that_is_taken_for_dead_fails_and_breaks_nothing(tmp_path, monkeypatch):
    def stalled(*args):
        with monkeypatch.context() as patch:
            patch.setattr(
                "djoin.storage.dataset.publication.replace_manifest", commit.replace_manifest
            )
            patch.setattr(leases, "_is_running", lambda process: False)
            djoin.write(LAST, tmp_path, append=True)
        return commit.replace_manifest(*args)

    fill(tmp_path)
    monkeypatch.setattr("djoin.storage.dataset.publication.replace_manifest", stalled)
    with pytest.raises(djoin.InputError, match="files there have been removed"):
        djoin.write(NEW, tmp_path, append=True)
    assert state(tmp_path) == rows(OLD) + rows(LAST)
