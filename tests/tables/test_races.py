"""Writers at the same time. Every row that a call acknowledged is there afterwards."""

import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import pandas as pd
import pytest
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import LongType

import djoin
from djoin.storage.dataset import commit, publication
from tests.support import rows
from tests.tables.support import PROCESSES, open_catalog, stored, table_of

OLD = pd.DataFrame({"k": range(10), "v": 0})


def row(k, v=1, **more):
    return pd.DataFrame({"k": [k], "v": [v], **more})


def meanwhile(frame, other):
    """The frame, which lets another write start and commit while it is computed."""

    def compute(part):
        with dask.config.set(scheduler="sync"):
            other()
        return part

    compute.__dask_tokenize__ = lambda: id(compute)  # A catalog's connection can't be hashed.
    return djoin.join(frame, frame[["k"]], how="semi").map_partitions(compute, meta=frame[:0])


WRITES = {
    "append": lambda table, rows: djoin.write(rows, table, append=True),
    "batch": lambda table, rows: djoin.write(rows, table, append=True, batch="a"),
    "upsert": lambda table, rows: djoin.upsert(table, rows),
    "overwrite": lambda table, rows: djoin.write(
        rows, table, on="k", partitioner=djoin.HashPartitioner(3), overwrite=True
    ),
}


def bucket(k):
    return BucketTransform(3).transform(LongType())(k)


SAME = next(k for k in range(10, 99) if bucket(k) == bucket(0))
OTHER = next(k for k in range(1, 10) if bucket(k) != bucket(0))


@pytest.mark.parametrize("layout", ["hash", "iceberg buckets"])
@pytest.mark.parametrize(
    ("slow", "quick", "expected"),
    [
        (("append", 20), ("append", 21), [OLD, row(20), row(21)]),
        (("append", SAME), ("upsert", 0), [OLD[1:], row(0), row(SAME)]),
        (("append", 20), ("overwrite", 21), [row(20), row(21)]),
        (("batch", 20), ("batch", 21), [OLD, row(20)]),
        (("upsert", 0), ("upsert", OTHER), [OLD.drop([0, OTHER]), row(0), row(OTHER)]),
        (("upsert", 0), ("upsert", 0), None),
        (("upsert", SAME), ("upsert", SAME), None),
        (("upsert", SAME), ("append", SAME), None),
        (("overwrite", 20), ("append", 21), None),
    ],
)
def test_a_write_that_is_overtaken(tmp_path, layout, slow, quick, expected):
    table, after_quick = table_of(OLD, tmp_path, layout), []

    def overtake():
        own = table if layout == "hash" else open_catalog(tmp_path).load_table("db.t")
        WRITES[quick[0]](own, row(quick[1]))
        after_quick.append(stored(own))

    if expected:
        WRITES[slow[0]](table, meanwhile(row(slow[1]), overtake))
        assert stored(table) == rows(pd.concat(expected))
    else:
        with pytest.raises(djoin.InputError, match="Another write changed .* Run it again"):
            WRITES[slow[0]](table, meanwhile(row(slow[1], 2), overtake))
        assert [stored(table)] == after_quick
        assert 2 not in {v for x in tmp_path.rglob("*.parquet") for v in pd.read_parquet(x).v}
    assert not list(tmp_path.glob("_djoin-*"))


@pytest.mark.parametrize("layout", ["hash", "iceberg buckets"])
def test_appends_that_both_add_columns(tmp_path, layout):
    table = table_of(OLD[:1], tmp_path, layout)
    append = WRITES["append"]
    append(table, meanwhile(row(1, a=[1]), lambda: append(table, row(2, a=[2]))))
    with pytest.raises(djoin.InputError, match="Another write changed"):
        append(table, meanwhile(row(3, b=[1]), lambda: append(table, row(4, b=["text"]))))
    assert set(stored(table, "k", "a", "b")) == {
        (0, None, None), (1, 1, None), (2, 2, None), (4, None, "text")
    }  # fmt: skip


def test_first_appends_that_choose_different_buckets(tmp_path):
    def first():
        if not (tmp_path / "_djoin.json").exists():
            djoin.write(OLD, tmp_path, on="k", partitioner=djoin.HashPartitioner(3), append=True)

    djoin.write(meanwhile(row(20), first), tmp_path, on="k", append=True)
    assert stored(tmp_path) == rows(OLD) + rows(row(20))


@pytest.mark.parametrize(("owner", "name"), [(Path, "exists"), (os, "replace")])
def test_a_writer_that_stalls_inside_its_commit_still_lands(tmp_path, monkeypatch, owner, name):
    """It stalls just after it has claimed its turn, or just before the final rename."""
    table, original = table_of(OLD, tmp_path, "hash"), getattr(owner, name)

    def stall(*paths, **options):
        if str(paths[-1]).endswith((".claim", "_djoin.json")):
            monkeypatch.setattr(owner, name, original)
            djoin.write(row(21), table, append=True)
        return original(*paths, **options)

    monkeypatch.setattr(commit, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(owner, name, stall)
    djoin.write(row(20), table, append=True)
    assert stored(table) == rows(pd.concat([OLD, row(20), row(21)]))
    assert not list(tmp_path.glob("_djoin-*"))


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_put_that_lands_but_is_reported_as_refused_isnt_repeated(store, monkeypatch):
    options, put = {"storage_options": store.options}, commit._put_if_unchanged
    djoin.write(OLD, store.url, on="k", **options)
    monkeypatch.setattr(commit, "_put_if_unchanged", lambda *args: put(*args) and False)
    djoin.write(row(20), store.url, append=True, **options)
    assert rows(djoin.read(store.url, **options)) == rows(OLD) + rows(row(20))


def race(target, options, number, rounds, barrier):
    """Start each round together with the others, and return the keys that were acknowledged."""
    dask.config.set(scheduler="sync")
    publication._LONGEST_PAUSE = 0
    is_iceberg, landed = not isinstance(target, str), []
    target = open_catalog(target).load_table("db.t") if is_iceberg else target
    for i in range(rounds):
        barrier.wait(90)
        k, kind = 100 + 10 * i + number, ["append", "append", "upsert", "compact"][(i * number) % 4]
        try:
            if kind == "append":
                djoin.write(row(k), target, append=True, **options)
            elif kind == "upsert" or is_iceberg:
                djoin.upsert(target, pd.concat([row(k), OLD]), **options)
            else:
                djoin.compact(target, **options)
                djoin.read(target, **options)  # Opening mistakes no commit for damage.
                continue
            landed.append(k)
        except djoin.InputError as error:
            if kind == "append" or "Another write changed" not in str(error):
                barrier.abort()
                raise
    return landed


@pytest.mark.parametrize(
    ("store", "layout", "rounds"),
    [
        ("folder", "hash", 30),
        ("s3", "hash", 4),
        pytest.param("folder", "hash", 500, marks=pytest.mark.exhaustive),
        pytest.param("s3", "hash", 200, marks=pytest.mark.exhaustive),
        pytest.param("folder", "iceberg buckets", 40, marks=pytest.mark.exhaustive),
    ],
    indirect=["store"],
)
@pytest.mark.processes
def test_races_between_processes(tmp_path, store, layout, rounds):
    options = {"storage_options": store.options or None}
    if layout == "hash":
        table = target = store.url
        djoin.write(OLD, table, on="k", partitioner=djoin.HashPartitioner(2), **options)
    else:
        table, target = table_of(OLD, tmp_path, layout), tmp_path
    with PROCESSES.Manager() as manager, ProcessPoolExecutor(3, PROCESSES) as pool:
        barrier = manager.Barrier(3)
        racers = [pool.submit(race, target, options, i, rounds, barrier) for i in range(3)]
        assert [repr(x.exception()) for x in racers if x.exception()] == []
    landed = [row(k) for racer in racers for k in racer.result()]
    table = table if layout == "hash" else table.refresh()
    assert rows(djoin.read(table, **options)) == rows(pd.concat([OLD, *landed]))
    others = [x for x in store.names() if not x.startswith(("part-", "_djoin.replaced"))]
    assert layout != "hash" or others == ["_djoin.json"]
