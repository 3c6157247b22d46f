"""Reading a dataset while it changes. djoin gets one version, and others get that or an error."""

import builtins
import json
import os
import shutil
import time
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from itertools import count
from pathlib import Path

import dask
import dask.dataframe as dd
import duckdb
import pandas as pd
import pytest

import djoin
from djoin.storage.dataset import globs, leases, writer
from tests.support import rows
from tests.tables.support import PROCESSES, plain_reads

OLD = pd.DataFrame({"k": range(12), "v": 0})
NEW = OLD.assign(v=1)
LAYOUT = {"on": "k", "partitioner": djoin.HashPartitioner(2)}
RELEASED = Path(__file__).parent / "written-by-a29de89"  # These files stay as they are for good.

# Each change to a dataset that ``fill`` made, and the rows after it.
CHANGES = {
    "upsert": (lambda to: djoin.upsert(to, NEW), NEW),
    "compact": (djoin.compact, OLD),
    "rebucket": (lambda to: djoin.compact(to, partitioner=djoin.HashPartitioner(3)), OLD),
    "overwrite": (lambda to: djoin.write(NEW, to, overwrite=True, **LAYOUT), NEW),
    "batch": (
        lambda to: djoin.write(NEW[6:], to, append=True, batch="a"),
        pd.concat([OLD[:6], NEW[6:]]),
    ),
    "append": (lambda to: djoin.write(NEW, to, append=True), pd.concat([OLD, NEW])),
}


def fill(folder):
    djoin.write(OLD[:6], folder, **LAYOUT)
    djoin.write(OLD[6:], folder, append=True, batch="a")
    return folder


def require_plain_reads(folder, expected):
    """Polars refuses a bare folder that has any other file, such as the manifest."""
    found = plain_reads(folder)
    assert found == dict.fromkeys(found, sorted(expected.elements())) | {"polars": None}


@pytest.mark.parametrize("change", CHANGES)
def test_a_frame_keeps_its_version_and_others_see_only_the_new_one(tmp_path, change):
    folder, (write, after) = fill(tmp_path / "t"), CHANGES[change]
    frames = [djoin.read(x) for x in (folder, f"{folder}/*.parquet", tmp_path)]
    write(folder)
    require_plain_reads(folder, rows(after))
    assert rows(djoin.read(tmp_path)) == rows(after)
    djoin.upsert(folder, OLD.assign(v=2))
    assert list(map(rows, frames)) == [rows(OLD)] * 3


def test_on_worker_processes_too(tmp_path, client):
    joined = djoin.join(fill(tmp_path), tmp_path, "k")
    djoin.upsert(tmp_path, NEW)
    assert rows(joined) == rows(OLD.assign(w=0))


def test_later_writes_remove_what_is_older_than_keep_replaced(tmp_path, monkeypatch):
    first, now = djoin.read(fill(tmp_path)), time.time()

    def minutes_later(minutes):
        monkeypatch.setattr(time, "time", lambda: now + 60 * minutes)

    djoin.upsert(tmp_path, NEW)
    second = djoin.read(tmp_path)
    minutes_later(59)
    djoin.upsert(tmp_path, OLD)
    assert rows(first) == rows(OLD)
    minutes_later(62)
    djoin.write(OLD, tmp_path, append=True)
    assert rows(second) == rows(NEW)
    with pytest.raises(djoin.InputError, match="is gone.* read it again.*djoin.keep-replaced"):
        first.compute()
    with dask.config.set({"djoin.keep-replaced": "0s"}):
        djoin.compact(tmp_path)
    assert not list(tmp_path.rglob("*.replaced/*"))
    require_plain_reads(tmp_path, rows(OLD) + rows(OLD))


@pytest.mark.parametrize("value", ["soon", "-1h", None, ""])
def test_a_bad_duration_is_refused(tmp_path, value):
    with (
        dask.config.set({"djoin.keep-replaced": value}),
        pytest.raises(djoin.InputError, match="djoin.keep-replaced .* such as '1h'"),
    ):
        djoin.write(OLD, tmp_path)


def before_each_step(patch, action):
    """Call a function ahead of each rename, removal and sync, but not from within itself."""
    busy = []

    def watched(original):
        def call(*args, **options):
            if not busy:
                busy.append(True)
                try:
                    action()
                finally:
                    busy.clear()
            return original(*args, **options)

        return call

    for name in ("replace", "remove", "fsync"):
        patch.setattr(os, name, watched(getattr(os, name)))


def some(*quick):
    return [pytest.param(x, marks=[pytest.mark.exhaustive] * (x not in quick)) for x in CHANGES]


@pytest.mark.parametrize("change", some("batch"))
def test_every_reader_between_any_two_steps(tmp_path, monkeypatch, change):
    folder, (write, after), seen = fill(tmp_path / "t"), CHANGES[change], []

    def look():
        seen.append(ours := rows(djoin.read(folder)))
        assert rows(djoin.read(f"{folder}/*.parquet")) == rows(djoin.read(tmp_path)) == ours
        assert all(x in (None, sorted(ours.elements())) for x in plain_reads(folder).values())

    with dask.config.set(scheduler="sync"), monkeypatch.context() as patch:
        before_each_step(patch, look)
        write(folder)
    at = seen.index(rows(after))
    assert seen == [rows(OLD)] * at + [rows(after)] * (len(seen) - at)
    assert len(seen) > 10


@pytest.mark.parametrize("change", some("batch"))
def test_an_interrupt_at_every_step_leaves_a_plain_folder(tmp_path, monkeypatch, change):
    start, (write, after) = fill(tmp_path / "start"), CHANGES[change]
    for step in count():
        folder, steps = shutil.copytree(start, tmp_path / str(step)), count(step, -1)

        def interrupt(steps=steps):
            if next(steps) == 0:
                raise KeyboardInterrupt

        with (
            dask.config.set(scheduler="sync"),
            monkeypatch.context() as patch,
            suppress(KeyboardInterrupt),
        ):
            before_each_step(patch, interrupt)
            write(folder)
            break
        assert rows(pd.read_parquet(folder)) == rows(djoin.read(folder)) in (rows(OLD), rows(after))
    assert step > 10


def test_a_listing_that_is_shorter_than_the_pause_meets_the_marker(
    tmp_path, monkeypatch, real_pause
):
    """The folder is unchanged during the first pause, and done with during the second."""

    def names():
        return {x.name for x in tmp_path.glob("part-*")}, len(list(tmp_path.glob("commit-*")))

    fill(tmp_path)
    before, pauses = names()[0], []
    monkeypatch.setattr(time, "sleep", lambda seconds: pauses.append((seconds >= 0.1, *names())))
    djoin.upsert(tmp_path, NEW)
    assert pauses == [(True, before, 1), (True, names()[0], 1)]


def test_a_commit_between_a_globs_listing_and_its_manifest(tmp_path, monkeypatch):
    find, changes = globs.find_files, [NEW, OLD.assign(v=2)]

    def overtaken(*args):
        found = find(*args)
        if changes:
            djoin.upsert(tmp_path, changes.pop()[:1])
        return found

    fill(tmp_path)
    monkeypatch.setattr(globs, "find_files", overtaken)
    assert rows(djoin.read(f"{tmp_path}/*.parquet")) == rows(NEW[:1]) + rows(OLD[1:])


def test_a_replaced_file_that_is_named_isnt_dropped_in_silence():
    old, new = (f"{RELEASED}/killed-after/{x}" for x in names_after_the_kill())
    assert rows(djoin.read([old, new])) == Counter([(1, 10), (2, 21)])
    with pytest.raises(djoin.InputError, match="isn't in the current version"):
        djoin.read(old)


def names_after_the_kill():
    manifest = json.loads((RELEASED / "killed-after/_djoin.json").read_text())
    return manifest["replaced"][0], manifest["files"][0]["name"]


def keep_changing(folder, stop):
    """Every version has each key once, and one value of ``v`` among the first twelve keys."""
    dask.config.set(scheduler="sync")
    for number in count(1):
        djoin.upsert(folder, OLD.assign(v=number))
        if number % 3 == 0:
            djoin.compact(folder, partitioner=djoin.HashPartitioner(2 + number % 4))
        if stop.wait(0.1):
            return


@pytest.mark.parametrize("reads", [10, pytest.param(1000, marks=pytest.mark.exhaustive)])
@pytest.mark.processes
def test_reads_during_upserts_and_compactions(tmp_path, real_pause, reads):
    fill(tmp_path)
    stop, versions, answers = PROCESSES.Event(), set(), 0
    process = PROCESSES.Process(target=keep_changing, args=(tmp_path, stop))
    process.start()

    def require_one_version(frame):
        assert (sorted(frame.k), frame.v.nunique()) == (list(range(12)), 1)
        versions.add(frame.v.iloc[0])

    try:
        for number in count():
            path = [tmp_path, f"{tmp_path}/*.parquet"][number % 4 == 0]
            require_one_version(djoin.read(path).compute(scheduler="sync"))
            for _ in range(5):
                with suppress(duckdb.Error):
                    require_one_version(duckdb.read_parquet(f"{tmp_path}/*.parquet").df())
                    answers += 1
            if not process.is_alive() or (min(number, answers) >= reads and len(versions) > 4):
                break
    finally:
        stop.set()
        process.join()
    assert process.exitcode == 0
    print(f"{number} reads by djoin, {answers} answers by DuckDB, {len(versions)} versions")


def require_shown_or_refused(folder, expected):
    for name, found in plain_reads(folder).items():
        assert found in (None, sorted(expected.elements())), name
    assert rows(pd.read_parquet(folder)) == expected
    assert Counter(duckdb.read_parquet(f"{folder}/*.parquet", union_by_name=True).fetchall()) == (
        expected
    )
    with suppress(KeyError):  # Dask's, for a file that lacks a column.
        assert rows(djoin.join(dd.read_parquet(folder), OLD[["k"]], "k", how="left")) == expected


def test_an_appended_column_shows_or_the_reader_raises(tmp_path):
    """The new rows go to the last bucket, so that their file is never the first by name."""
    djoin.write(OLD[:2], tmp_path, on="k", partitioner=djoin.RangePartitioner([5]))
    djoin.write(OLD[7:8].assign(a="x"), tmp_path, append=True)
    djoin.write(OLD[8:9], tmp_path, append=True)
    expected = [(0, 0, None), (1, 0, None), (7, 0, "x"), (8, 0, None)]
    require_shown_or_refused(tmp_path, Counter(expected))
    djoin.upsert(tmp_path, OLD[9:10].assign(a="y", b="z"))
    expected = Counter([*((*x, None) for x in expected), (9, 0, "y", "z")])
    require_shown_or_refused(tmp_path, expected)
    assert len(list(tmp_path.glob("columns-*"))) == 1
    djoin.compact(tmp_path)
    djoin.write(OLD[10:11].assign(a="y", b="z"), tmp_path, append=True)
    require_plain_reads(tmp_path, expected + Counter([(10, 0, "y", "z")]))
    assert not list(tmp_path.glob("columns-*"))


def test_a_widened_decimal_isnt_rounded_to_the_first_files_type(tmp_path):
    prices = pd.DataFrame({"k": [1, 7], "price": [Decimal("1.5"), Decimal("7.005")]})
    djoin.write(prices[:1], tmp_path, on="k", partitioner=djoin.RangePartitioner([5]))
    djoin.write(prices[1:], tmp_path, append=True)
    assert Counter(duckdb.read_parquet(f"{tmp_path}/*.parquet").fetchall()) == rows(prices)
    assert rows(pd.read_parquet(tmp_path)) == rows(prices)


def test_a_released_dataset_with_batches_and_changed_columns(tmp_path):
    folder = shutil.copytree(RELEASED / "evolved", tmp_path / "t")
    first = [(1, 10, None), (12, 20, None), (13, 30, "new")]
    assert rows(djoin.read(folder)) == Counter([*first, (2, 2**40, None)])
    assert djoin.explain(djoin.join(folder, folder, "k")).strategy == "merge"
    djoin.write(pd.DataFrame({"k": [3], "v": [2**41]}), folder, append=True, batch="monday")
    require_shown_or_refused(folder, Counter([*first, (3, 2**41, None)]))
    djoin.upsert(folder, pd.DataFrame({"k": [3], "v": [5], "note": ["again"]}))
    djoin.compact(folder)
    assert rows(djoin.read(folder)) == Counter([*first, (3, 5, "again")])
    require_plain_reads(folder, rows(djoin.read(folder)))


@pytest.mark.parametrize(("name", "value"), [("killed-before", 20), ("killed-after", 21)])
def test_a_released_dataset_whose_writer_was_killed(tmp_path, monkeypatch, name, value):
    folder, expected = shutil.copytree(RELEASED / name, tmp_path / "t"), [(1, 10), (2, value)]
    assert rows(djoin.read(folder)) == Counter(expected)
    for path in folder.iterdir():
        os.utime(path, (time.time() - 7200,) * 2)
    monkeypatch.setattr(leases, "_machine", lambda: "ff")
    djoin.compact(folder)  # It has nothing to merge, and still tidies up.
    require_plain_reads(folder, Counter(expected))
    assert len(list(folder.iterdir())) == 2


def test_an_append_opens_no_more_files_as_the_dataset_grows(tmp_path, monkeypatch):
    def opens():
        with monkeypatch.context() as patch:
            calls = []
            for owner, name in ((builtins, "open"), (os, "stat"), (os, "scandir")):
                real = getattr(owner, name)
                patch.setattr(
                    owner, name, lambda *x, real=real, **y: calls.append(x[0]) or real(*x, **y)
                )
            djoin.write(OLD, tmp_path, append=True)
        return sum(str(tmp_path) in str(x) for x in calls)

    fill(tmp_path)
    counts = [opens() for _ in range(8)]
    assert counts[1:] == [counts[1]] * 7
    assert counts[1] > 0


def test_a_lazy_write_that_the_manifest_has_forgotten_isnt_added_again(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_REMEMBERED_WRITES", 2)
    lazy = djoin.write(NEW, fill(tmp_path), append=True, compute=False)
    lazy.compute()
    for buckets in (3, 2):
        djoin.compact(tmp_path, partitioner=djoin.HashPartitioner(buckets))
    with pytest.raises(djoin.InputError, match="can't tell whether"):
        lazy.compute()
    assert rows(djoin.read(tmp_path)) == rows(OLD) + rows(NEW)
