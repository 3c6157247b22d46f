"""A write that is killed, or runs out of disk, leaves one whole dataset."""

import errno
import multiprocessing
import os
import signal

import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem

import djoin
from djoin.storage.dataset import staging as parts
from tests.support import rows

OLD, NEW = pd.DataFrame({"k": range(10)}), pd.DataFrame({"k": range(10, 30)})
LAYOUT = {"on": "k", "partitioner": djoin.HashPartitioner(2)}


def write_until_killed(folder, mode, step):
    """Die at the given creation, renaming or removal of a file."""
    steps = iter(range(step, -99, -1))

    def deadly(original):
        def call(*args, **options):
            if next(steps) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*args, **options)

        return call

    for owner, name in ((os, "fsync"), (LocalFileSystem, "mv"), (LocalFileSystem, "rm_file")):
        setattr(owner, name, deadly(getattr(owner, name)))
    djoin.write(NEW, folder, **LAYOUT, **({} if mode == "first" else {mode: True}))


def state(path):
    try:
        return rows(djoin.read(path))
    except FileNotFoundError:
        return None


@pytest.mark.parametrize("mode", ["first", "overwrite", "append"])
def test_a_kill_at_every_step(tmp_path, mode):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["djoin.api.writing", "numba.cpython.builtins", __name__])
    before = None if mode == "first" else rows(OLD)
    after = rows(NEW) + rows(OLD) if mode == "append" else rows(NEW)
    seen = []
    for step in range(30):
        folder = tmp_path / str(step)
        if before:
            djoin.write(OLD, folder, **LAYOUT)
        process = context.Process(target=write_until_killed, args=(folder, mode, step))
        process.start()
        process.join()
        seen.append(state(folder))
        assert state(folder / "*.parquet") == seen[-1]
        djoin.write(NEW, folder, overwrite=seen[-1] is not None, **LAYOUT)
        assert len(list(folder.iterdir())) == 3
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
    commit = seen.index(after)
    assert 5 < commit < len(seen) - 1 < 29
    assert seen == [before] * commit + [after] * (len(seen) - commit)


def test_a_full_disk(tmp_path, monkeypatch):
    def full(writer, table):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    djoin.write(OLD, tmp_path, **LAYOUT)
    files = set(tmp_path.iterdir())
    monkeypatch.setattr(parts.pq.ParquetWriter, "write_table", full)
    with pytest.raises(djoin.InputError, match="No space left"):
        djoin.write(NEW, tmp_path, overwrite=True)
    assert (state(tmp_path), set(tmp_path.iterdir())) == (rows(OLD), files)


def test_of_two_appends_at_once_the_slower_fails(tmp_path):
    def append_meanwhile(part):
        djoin.write(NEW, tmp_path, append=True)
        return part

    djoin.write(OLD, tmp_path)
    slower = djoin.read(tmp_path).map_partitions(append_meanwhile, meta=OLD[:0])
    with pytest.raises(djoin.InputError, match="nother write"):
        djoin.write(slower, tmp_path, append=True)
    assert state(tmp_path) == rows(OLD) + rows(NEW)
