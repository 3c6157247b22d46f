"""Inputs that are larger than the worker once decoded, and that it must read in pieces."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import djoin

pytestmark = pytest.mark.exhaustive

KEYS = 1000
WEIGHTS = pd.DataFrame({"k": range(KEYS), "w": np.arange(KEYS) % 7})
TEXTS = pa.array([f"t{i:04}" * 1000 for i in range(50)])


def keys(rows):
    return np.arange(rows) % KEYS


def totals(part):
    """Return a partition's rows, its sum of weights and the length of its text."""
    text = pa.array(part.text)
    if pa.types.is_nested(text.type):
        text = pc.struct_field(text, 0) if pa.types.is_struct(text.type) else pc.list_flatten(text)
    length = pc.sum(pc.binary_length(text)).as_py() or 0
    return pd.DataFrame({"rows": [len(part)], "w": [part.w.sum()], "length": [length]})


def require_all_rows_join(path, rows, length, **options):
    joined = djoin.join(path, WEIGHTS, on="k", **options)
    found = joined.map_partitions(totals, meta=dict.fromkeys(["rows", "w", "length"], "i8"))
    assert found.compute().sum().tolist() == [rows, (keys(rows) % 7).sum(), rows * length]


def random_text(rng, rows, length):
    letters = rng.integers(ord("a"), ord("z"), rows * length, np.uint8)
    offsets = np.arange(0, rows * length + 1, length, dtype=np.int32)
    return pa.StringArray.from_buffers(rows, pa.py_buffer(offsets), pa.py_buffer(letters))


@pytest.mark.parametrize("groups", [20, 1])
@pytest.mark.parametrize("shape", ["flat", "struct", "list"])
def test_a_gigabyte_of_repeated_text(tmp_path, small_worker, shape, groups):
    rows, path = 10_000, tmp_path / "a.parquet"
    text = TEXTS.take(keys(rows) % len(TEXTS))
    if shape == "struct":
        text = pa.StructArray.from_arrays([text], ["a"])
    if shape == "list":
        text = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), text)
    table = pa.concat_tables([pa.table({"k": keys(rows), "text": text})] * 20)
    pq.write_table(table, path, row_group_size=len(table) // groups, write_statistics=False)
    with small_worker():
        require_all_rows_join(path, len(table), 5000)


def test_a_gigabyte_of_gzip_csv(tmp_path, small_worker):
    texts, path = TEXTS.to_pylist(), tmp_path / "a.csv.gz"
    lines = "".join(f"{k},{texts[k % 2]}\n" for k in range(KEYS)).encode()
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.writelines([b"k,text\n", *[lines] * 200])
    with small_worker():
        require_all_rows_join(path, 200 * KEYS, 5000)


@pytest.mark.parametrize("ending", ["parquet", "csv.gz"])
def test_files_just_too_small_to_be_cut(tmp_path, small_worker, ending):
    rows, folder = 13_000, tmp_path / "data"
    table = pa.table({"k": keys(rows), "text": TEXTS.take(keys(rows) % 2)})
    folder.mkdir()
    first = folder / f"0.{ending}"
    if ending == "parquet":
        pq.write_table(table, first, use_dictionary=False)
    else:
        first.write_bytes(gzip.compress(table.to_pandas().to_csv(index=False).encode(), 1))
    for i in range(1, 10):
        shutil.copy(first, folder / f"{i}.{ending}")
    with small_worker():
        assert djoin.read(folder).npartitions == 10
        require_all_rows_join(folder, 10 * rows, 5000)


@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
def test_a_gigabyte_in_row_groups_of_25_mb(tmp_path, small_worker, strategy):
    rows, path = 100_000, tmp_path / "a.parquet"
    group = pa.table({"k": keys(rows), "text": random_text(np.random.default_rng(0), rows, 240)})
    with pq.ParquetWriter(path, group.schema) as writer:
        for _ in range(40):
            writer.write_table(group)
    with small_worker():
        require_all_rows_join(path, 40 * rows, 240, strategy=strategy)
    path.unlink()


@pytest.mark.parametrize("sort", [False, True])
def test_twenty_appends_and_then_a_broadcast(tmp_path, small_worker, sort):
    rows, path = 40_000, tmp_path / "data"
    part = pa.table({"k": keys(rows), "text": random_text(np.random.default_rng(0), rows, 1000)})
    djoin.write(part, path, on="k", partitioner=djoin.HashPartitioner(1), sort=sort)
    for _ in range(20):
        djoin.write(part, path, append=True)
    with small_worker():
        require_all_rows_join(path, 21 * rows, 1000)
