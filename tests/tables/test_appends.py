"""Batches, new and widened columns, lazy writes and ``compact``."""

import json
import shutil
import warnings
from collections import Counter
from decimal import Decimal
from pathlib import Path

import dask
import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from dask.delayed import Delayed

import djoin
from tests.support import cut, parquet_reads, rows
from tests.tables.support import files_of, stored, table_of

OLD = pd.DataFrame({"k": range(10), "v": range(10)})
NEW = pd.DataFrame({"k": range(10, 15), "v": 1})
SOME = ["sorted", "no key", "iceberg buckets"]


def version(folder):
    return json.loads((folder / "_djoin.json").read_text())["format_version"]


@pytest.mark.parametrize("layout", SOME)
def test_a_batch_replaces_itself_until_it_is_rewritten(tmp_path, layout):
    table = table_of(OLD, tmp_path, layout)
    djoin.write(NEW + 100, table, append=True, batch="monday")
    for day in (NEW, NEW, NEW[:0], NEW[2:]):
        djoin.write(day, table, append=True, batch="tuesday")
        assert stored(table) == rows(pd.concat([OLD, NEW + 100, day]))
    djoin.upsert(table, NEW[2:3], "k")
    with pytest.raises(djoin.InputError, match="batch 'tuesday' .* rewritten"):
        djoin.write(NEW, table, append=True, batch="tuesday")
    djoin.write(NEW[:0], table, append=True, batch="monday")
    assert stored(table) == rows(pd.concat([OLD, NEW[2:]]))
    djoin.write(OLD, table, on="k" if layout == "sorted" else None, overwrite=True, batch="monday")
    for name in ("tuesday", "monday"):
        djoin.write(NEW, table, append=True, batch=name)
    assert stored(table) == rows(NEW) + rows(NEW)


@pytest.mark.parametrize("layout", SOME)
def test_added_columns_are_null_in_other_rows(tmp_path, layout):
    table = table_of(OLD, tmp_path, layout)
    djoin.write(NEW[:1].assign(a=2**53 + 1), table, append=True)
    djoin.write(NEW[1:2].assign(b="x"), table, append=True)
    djoin.upsert(table, OLD[:1].assign(a=1, b="y", c=True), "k")
    with pytest.raises(djoin.InputError, match="has the column 'v'"):
        djoin.write(NEW.rename(columns={"v": "w"}), table, append=True)
    with pytest.raises(djoin.InputError, match="has the column 'a'"):
        djoin.upsert(table, OLD, "k")
    expected = [(0, 0, 1, "y", True), (10, 1, 2**53 + 1, None, None), (11, 1, None, "x", None)]
    assert stored(table) == Counter([*expected, *((k, k, None, None, None) for k in range(1, 10))])
    frame = djoin.read(table)
    assert list(map(str, frame.dtypes)) == ["int64", "int64", "Int64", "str", "boolean"]
    assert (len(frame[frame.a > 5]), len(frame[frame.b.isna()])) == (1, 10)


def column(values, type_):
    return pa.table({"k": range(len(values)), "v": pa.array(values, type_)})


WIDENED = [
    ((1, pa.int32()), (2, pa.int64()), "int32"),
    ((1, pa.int32()), (2**40, pa.int64()), "int64"),
    ((1, pa.int32()), (2.0**40, pa.float64()), "int64"),
    ((0.5, pa.float32()), (0.1, pa.float64()), "float64"),
    ((Decimal("1.5"), pa.decimal128(2, 1)), (Decimal("123.5"), pa.decimal128(4, 1)), "(4, 1)"),
    # Iceberg has none of these.
    ((200, pa.uint8()), (-1, pa.int8()), "int16"),
    ((Decimal("1.5"), pa.decimal128(2, 1)), (Decimal("0.25"), pa.decimal128(2, 2)), "(3, 2)"),
    ((None, pa.null()), ("text", pa.string()), "str"),
    ((pd.Timestamp(0), pa.timestamp("ms")), (pd.Timestamp(1000), pa.timestamp("ns")), "[us]"),
]


@pytest.mark.parametrize(
    ("layout", "case"), [*(("sorted", x) for x in WIDENED), *(("iceberg", x) for x in WIDENED[:5])]
)
def test_a_type_is_widened_if_the_values_need_it(tmp_path, layout, case):
    (old, old_type), (new, new_type), dtype = case
    first = column([old] * 2, old_type).to_pandas(
        types_mapper={old_type: pd.ArrowDtype(old_type)}.get
    )
    for change in ("append", "upsert"):
        table = table_of(first, tmp_path / change, layout)
        if change == "append":
            djoin.write(column([new], new_type), table, append=True)
        else:
            djoin.upsert(table, column([new], new_type), "k")
        assert stored(table) == Counter([(0, new), (1, old), *[(0, old)] * (change == "append")])
        assert dtype in str(djoin.read(table).v.dtype).replace("double", "float64")


def test_a_widened_key_keeps_the_layout(tmp_path):
    table = table_of(OLD.astype("int16"), tmp_path, "sorted")
    djoin.write(NEW + 2**40, table, append=True)
    joined = djoin.join(table, table, "k")
    assert (djoin.explain(joined).strategy, len(joined)) == ("merge", 15)


def test_a_new_column_of_objects_gets_one_type(tmp_path):
    table = table_of(OLD, tmp_path, "no key")
    prices = [Decimal("1.5"), None, Decimal("123.25"), None, Decimal(7)]
    djoin.write(cut(NEW.assign(price=prices), 5), table, append=True)
    assert stored(table, "price") == Counter((price,) for price in [*prices, *[None] * 10])
    with pytest.raises(djoin.InputError, match="'odd' is .* in some rows"):
        djoin.write(cut(NEW[:2].assign(odd=[1, "a"]), 2), table, append=True)


def test_the_format_version_rises_only_where_an_older_release_would_go_wrong(tmp_path):
    for name, last in (("plain", {}), ("batch", {"batch": "a"})):
        folder = shutil.copytree(
            Path(__file__).parents[1] / "storage/format-1/hash", tmp_path / name
        )
        frame = djoin.read(folder).compute()
        djoin.write(frame, folder, append=True, **last)
        djoin.upsert(folder, frame[frame.k == 3])
        djoin.compact(folder)
        assert (version(folder), len(djoin.read(folder))) == (2 if last else 1, 2 * len(frame) - 1)
    djoin.write(frame.assign(more=1), tmp_path / "plain", append=True)
    assert version(tmp_path / "plain") == 3
    djoin.compact(tmp_path / "plain")
    assert version(tmp_path / "plain") == 2


def test_format_version_2_opens(tmp_path):
    """These files stay as they are for good."""
    folder = shutil.copytree(Path(__file__).parent / "format-2", tmp_path / "t")
    assert stored(folder) == Counter([(1, 10, None), (2, 20, None), (3, 2**40, "new")])
    djoin.write(pd.DataFrame({"k": [4], "v": [40]}), folder, append=True, batch="monday")
    assert stored(folder) == Counter([(1, 10, None), (2, 20, None), (4, 40, None)])


@pytest.mark.parametrize("layout", ["sorted", "no key"])
def test_compact_leaves_plain_files_of_one_schema(tmp_path, layout):
    table = table_of(OLD.astype("int8"), tmp_path, layout)
    djoin.write(NEW[:1].assign(v=1000, more="x"), table, append=True)
    before = stored(table)
    djoin.compact(table)
    files = files_of(table)
    assert len(files) == (2 if layout == "sorted" else 1)
    assert Counter(duckdb.read_parquet(files).fetchall()) == stored(table) == before
    assert rows(pd.read_parquet(table)) == before
    djoin.compact(table)
    assert files_of(table) == files
    djoin.write(NEW, table, append=True)  # It may still leave out the added column.


def test_compact_into_other_buckets(tmp_path):
    table = table_of(OLD, tmp_path / "t", "sorted")
    djoin.compact(table, partitioner=djoin.HashPartitioner(5))
    assert (djoin.read(table).npartitions, stored(table)) == (5, rows(OLD))
    assert djoin.explain(djoin.join(table, table, "k")).strategy == "merge"
    plain = table_of(OLD, tmp_path / "plain", "no key")
    with pytest.raises(djoin.InputError, match="no key .* on= and overwrite=True"):
        djoin.compact(plain, partitioner=djoin.HashPartitioner(5))


def test_overwriting_buckets_with_no_layout_warns(tmp_path):
    table = table_of(OLD, tmp_path, "hash")
    with warnings.catch_warnings(action="error"):
        djoin.write(table, table, on="k", overwrite=True)
    with pytest.warns(UserWarning, match="drops the buckets.* djoin.compact") as caught:
        djoin.write(table, table, overwrite=True)
    assert (caught[0].filename, stored(table)) == (__file__, rows(OLD))


def test_lazy_writes_share_one_pass(tmp_path, monkeypatch):
    seen = []
    OLD.to_parquet(tmp_path / "old.parquet")
    right = cut(OLD[3:], 2).map_partitions(lambda x: seen.append(len(x)) or x, meta=OLD[:0])
    joined = djoin.join(tmp_path / "old.parquet", right, "k", how="left", indicator=True)
    matched = joined._merge == "both"
    writes = [
        djoin.write(joined[matched][["k", "v_y"]], tmp_path / "found", on="k", compute=False),
        djoin.write(joined[~matched], tmp_path / "rejects", compute=False),
    ]
    assert all(isinstance(write, Delayed) for write in writes)
    assert (seen, len(list(tmp_path.iterdir()))) == ([], 1)
    reads = parquet_reads(monkeypatch)
    assert dask.compute(*writes) == (None, None)
    assert sorted(seen) == [3, 4]
    for_both = len(reads)
    joined.compute()
    assert len(reads) == 2 * for_both
    assert stored(tmp_path / "found") == rows(OLD[3:])
    assert stored(tmp_path / "rejects", "k") == rows(OLD[:3], "k")


@pytest.mark.parametrize("layout", SOME)
def test_lazy_appends_on_worker_processes_land_once(tmp_path, client, layout):
    table = table_of(OLD, tmp_path, layout)
    writes = [djoin.write(cut(NEW + i, 2), table, append=True, compute=False) for i in (0, 9)]
    for _ in range(2):
        dask.compute(*writes)
        files_of(table)  # It refreshes pyiceberg's object.
        assert stored(table) == rows(pd.concat([OLD, NEW, NEW + 9]))
    assert not list(tmp_path.glob("_djoin-*"))


def test_a_lazy_write_gives_objects_one_type(tmp_path, client):
    frame = NEW[:2].assign(price=[Decimal("1.5"), Decimal("123.25")])
    djoin.write(cut(frame, 2), tmp_path, compute=False).compute()
    assert (version(tmp_path), rows(pd.read_parquet(tmp_path))) == (1, rows(frame))
