"""Stored layouts: written once, joined many times with no shuffle."""

import datetime as dt
import json
import shutil
from collections import Counter
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import s3fs
from moto.server import ThreadedMotoServer

import djoin
from djoin import CustomPartitioner, HashPartitioner, RangePartitioner
from tests.frame.key_types import KEY_TYPES
from tests.support import HOWS, expected_pairs, keyed, keys_of, partitions, rows

LEFT = pd.DataFrame({"k": pd.array([*range(30), 7, None], "Int64"), "l": range(32)})
RIGHT = pd.DataFrame({"k": pd.array([None, *range(45, 5, -1), 7], "Int8"), "r": range(42)})


def joined(left, right, how="outer", **options):
    """The strategy and the rows shuffled, once the rows are checked."""
    result = djoin.join(left, right, "k", how=how, **options)
    with djoin.track() as run:
        found = rows(result if "r" in result else result.assign(r=np.nan), "l", "r")
    assert found == expected_pairs(keys_of(LEFT, "k"), keys_of(RIGHT, "k"), how)
    return djoin.explain(result).strategy, run.counters["join"]["shuffled_rows"]


def store(frame, path, partitioner, **options):
    djoin.write(frame, path, on="k", partitioner=partitioner, **options)
    return path


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("counts", [(4, 4), (2, 64), (6, 3)])
def test_hash_buckets_join_in_place(tmp_path, counts, sort):
    left = store(LEFT, tmp_path / "l", HashPartitioner(counts[0]), sort=sort)
    right = store(RIGHT, tmp_path / "r", HashPartitioner(counts[1]), sort=sort)
    for how in HOWS:
        assert joined(left, djoin.read(right), how) == ("merge" if sort else "aligned", 0)


def test_one_side_in_place_and_counts_that_dont_divide(tmp_path):
    left = store(LEFT, tmp_path / "l", HashPartitioner(4))
    assert joined(left, RIGHT, strategy="shuffle") == ("shuffle", len(RIGHT))
    assert joined(left, store(RIGHT, tmp_path / "r", HashPartitioner(3)), strategy="shuffle")[
        1
    ] in (32, 42)


def test_ranges_with_other_boundaries_merge(tmp_path):
    left = store(LEFT, tmp_path / "l", RangePartitioner([7, 20.5]), sort=True)
    assert joined(left, store(RIGHT, tmp_path / "r", RangePartitioner([10]), sort=True)) == (
        "merge",
        0,
    )


@pytest.mark.parametrize("name", [n for n in KEY_TYPES if "object" not in n])
@pytest.mark.slow
def test_every_key_type_keeps_its_place(tmp_path, name):
    frame = pd.DataFrame({f"k{i}": pools[0] for i, pools in enumerate(KEY_TYPES[name])}).iloc[:3]
    on, cut = list(frame), frame.dropna().iloc[1:2]
    boundary = tuple(cut[label].iloc[0] for label in on)
    for i, partitioner in enumerate((HashPartitioner(3), RangePartitioner([boundary]))):
        djoin.write(frame, tmp_path / str(i), on=on, partitioner=partitioner, sort=True)
        in_memory = djoin.partition(frame, on, partitioner)
        result = djoin.join(
            tmp_path / str(i), in_memory, on, how="semi", nulls_equal=True, strategy="aligned"
        )
        assert len(result) == len(frame)


def test_a_custom_partitioner_is_passed_again_and_checked(tmp_path):
    by_digit, other = (CustomPartitioner(f, 10) for f in (lambda k: k % 10, lambda k: k // 10))
    left, right = store(LEFT[:9], tmp_path / "l", by_digit), store(RIGHT, tmp_path / "r", by_digit)
    for wrong in (None, other):
        with pytest.raises(djoin.InputError, match="pass a custom partitioner again"):
            djoin.write(RIGHT, right, partitioner=wrong, append=True)
    djoin.write(LEFT[9:], left, partitioner=by_digit, append=True)
    assert joined(left, right, partitioner=by_digit) == ("aligned", 0)
    assert joined(left, right)[0] == "broadcast"
    with pytest.raises(djoin.LayoutError):
        joined(left, right, partitioner=other)


def test_hive_folders_join_folder_to_folder(tmp_path):
    for frame, name in ((LEFT, "l"), (RIGHT, "r")):
        duckdb.register("frame", frame).sql(
            f"copy frame to '{tmp_path / name}' (format parquet, partition_by k)"
        )
    assert joined(tmp_path / "l", tmp_path / "r") == ("merge", 0)


def test_other_readers_take_the_folder_as_it_is(tmp_path):
    prices = [None, Decimal("1.5"), Decimal("12345.678"), None]
    frame = pd.DataFrame({"k": [34, 1, 2, None], "price": prices, "day": dt.date(2024, 1, 1)})
    store(frame, tmp_path, HashPartitioner(16))
    expected = rows(frame)
    assert rows(pd.read_parquet(tmp_path)) == rows(dd.read_parquet(tmp_path)) == expected
    assert Counter(duckdb.sql(f"from '{tmp_path}/*.parquet'").fetchall()) == expected
    (icebergs,) = tmp_path.glob(f"part-{2017239379 % 16:05}-*")
    assert 34 in pq.read_table(icebergs)["k"].to_pylist()


def test_append_keeps_the_layout_and_the_types(tmp_path):
    left = store(LEFT[::2], tmp_path / "l", None, sort=True, append=True)
    LEFT[1::2][["l", "k"]].rename(columns={"k": "K"}).to_csv(tmp_path / "day.csv", index=False)
    djoin.write(tmp_path / "day.csv", left, append=True)
    djoin.write(LEFT[:0], left, append=True)
    assert joined(left, store(RIGHT, tmp_path / "r", HashPartitioner(4), sort=True)) == ("merge", 0)
    for bad, options, words in [
        (LEFT.assign(l=0.5), {}, "don't fit"),
        (LEFT.rename(columns={"l": "more"}), {}, "column 'l'"),
        (LEFT, {"on": "l"}, "keeps the layout"),
        (LEFT, {"partitioner": HashPartitioner(7)}, "keeps the layout"),
    ]:
        with pytest.raises(djoin.InputError, match=words):
            djoin.write(bad, left, append=True, **options)
    assert rows(djoin.read(left)) == rows(LEFT)
    assert not list(left.glob("_djoin-*"))


def test_overwrite_replaces_only_djoins_files_and_may_read_them(tmp_path):
    store(LEFT, tmp_path, HashPartitioner(4))
    (tmp_path / "README.txt").write_text("mine")
    with pytest.raises(djoin.InputError, match="overwrite=True"):
        store(LEFT, tmp_path, None)
    djoin.write(djoin.join(tmp_path, keyed([7]), how="semi"), tmp_path, on="l", overwrite=True)
    assert rows(djoin.read(tmp_path)) == Counter([(7, 7), (7, 30)])
    assert len([x for x in tmp_path.iterdir() if x.is_file()]) == 3
    LEFT.to_parquet(tmp_path / "theirs.parquet")
    with pytest.raises(djoin.InputError, match="theirs.parquet"):
        store(LEFT, tmp_path, None, overwrite=True)


def test_an_empty_frame_and_a_named_index(tmp_path):
    store(LEFT[:0].set_index("k"), tmp_path, HashPartitioner(3))
    djoin.write(LEFT.set_index("k"), tmp_path, append=True)
    assert rows(djoin.read(tmp_path).reset_index()) == rows(LEFT)
    assert djoin.explain(djoin.join(tmp_path, tmp_path, "k")).strategy == "aligned"


def swap(a, b):
    a.rename(a.with_name("x"))
    b.rename(a)
    a.with_name("x").rename(b)


def edit_manifest(file, **changes):
    path = file.with_name("_djoin.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda a, b: a.unlink(), "part-00000.* is missing"),
        (lambda a, b: a.write_bytes(a.read_bytes()[:50]), "part-00000.* has 50 bytes"),
        (swap, "part-00000.* was written as part-00001"),
        (lambda a, b: shutil.copy(a, a.with_name("extra.parquet")), "extra.parquet isn't part"),
        (lambda a, b: edit_manifest(a, format_version=4), "_djoin.json has format version 4"),
        (lambda a, b: edit_manifest(a, files=[{"name": "../x"}]), "_djoin.json is damaged"),
    ],
)
def test_damage_is_named(tmp_path, damage, words):
    store(pd.DataFrame({"k": [1, 2]}), tmp_path, RangePartitioner([2]))
    damage(*sorted(tmp_path.glob("*.parquet")))
    with pytest.raises(djoin.InputError, match=words):
        djoin.read(tmp_path)


def test_format_version_1_opens():
    """These files stay as they are for good."""
    folder = Path(__file__).parent / "format-1"
    found = partitions(djoin.read(folder / "hash"))
    assert [rows(part) for part in found] == [
        rows(part) for part in partitions(djoin.partition(LEFT, "k", HashPartitioner(2)))
    ]
    assert joined(folder / "hash", djoin.partition(RIGHT, "k", HashPartitioner(2), sort=True)) == (
        "merge",
        0,
    )
    assert joined(djoin.sort(LEFT, "k"), folder / "range") == ("merge", 0)


def test_s3_on_worker_processes(client):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        options = {"storage_options": {"endpoint_url": url, "key": "test", "secret": "test"}}
        fs = s3fs.S3FileSystem(**options["storage_options"])
        fs.mkdir("data")
        fs.pipe("data/r.csv", RIGHT.to_csv(index=False).encode())
        store(RIGHT, "s3://data/l", HashPartitioner(2), **options)
        store(LEFT[:9], "s3://data/l", HashPartitioner(4), overwrite=True, **options)
        djoin.write(LEFT[9:], "s3://data/l", append=True, **options)
        store(
            djoin.read("s3://data/r.csv", **options), "s3://data/r", HashPartitioner(2), **options
        )
        assert joined(*(djoin.read(f"s3://data/{name}/", **options) for name in "lr")) == (
            "aligned",
            0,
        )
        fs.invalidate_cache()
        assert len(fs.glob("data/l/*.parquet")) <= 4 + 4
    finally:
        server.stop()


def test_append_under_integer_labels(tmp_path):
    djoin.write(pd.DataFrame([[1, 2]]), tmp_path, on=0)
    djoin.write(pd.DataFrame([[3, 4]]), tmp_path, append=True)
    assert rows(djoin.read(tmp_path)) == Counter([(1, 2), (3, 4)])
