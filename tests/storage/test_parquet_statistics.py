"""A join skips row groups by their statistics only where the format says that they hold."""

import datetime as dt
import uuid
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from tests.support import in_turns, parquet_reads, rows

MODERN = "parquet-mr version 1.13.1"


def save(path, keys, group_size=3):
    """Save the keys with their row numbers."""
    table = pa.table({"k": keys, path.stem: range(len(keys))})
    pq.write_table(table, path, group_size, compression="none")
    return path


def sorted_pair(tmp_path, keys):
    """Save the keys, and the first two of them, in row groups that call for a merge."""
    return save(tmp_path / "l.parquet", keys), save(tmp_path / "r.parquet", keys[:2], 1)


def edit_footer(path, old, new):
    """Replace bytes in a footer, to get what a writer that isn't installed would have left."""
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    assert old in data[start:]
    footer = data[start:-8].replace(old, new)
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


def counted(value):
    """Short bytes as Thrift stores them."""
    return bytes([len(value)]) + value


def first_statistics(path):
    return pq.read_metadata(path).row_group(0).column(0).statistics


def stored_minimum(path):
    raw = first_statistics(path).min_raw
    return counted(raw if isinstance(raw, bytes) else raw.to_bytes(8, "little", signed=True))


def sign(path, writer):
    edit_footer(path, counted(pq.read_metadata(path).created_by.encode()), counted(writer.encode()))


def with_a_false_minimum(tmp_path, keys, claimed):
    """Return a sorted pair whose left file claims to start at ``keys[claimed]``."""
    left, right = sorted_pair(tmp_path, keys)
    other = save(tmp_path / "other.parquet", keys[claimed:])
    edit_footer(left, stored_minimum(left), stored_minimum(other))
    assert first_statistics(left).min == keys[claimed].as_py()
    return left, right


def assert_first_rows_match(left, right, count):
    assert rows(djoin.join(left, right, "k"), "l", "r") == {(0, 0): 1, (1, 1): 1}
    assert rows(djoin.join(left, right, "k", how="anti"), "l") == {(i,): 1 for i in range(2, count)}


DECIMALS = pa.array([Decimal(i) for i in range(1, 7)], pa.decimal128(9, 2))
TEXTS = pa.array(["aa", "zz", "é", "éa", "éb", "éc"])
UNSIGNED = pa.array([2**40, 2**63, 2**63 + 1, 2**63 + 2, 2**63 + 3, 2**63 + 4], pa.uint64())
SIGNED = pa.array(range(2**40, 2**40 + 6))


@pytest.mark.parametrize("keys", [SIGNED, DECIMALS, TEXTS], ids=lambda keys: str(keys.type))
def test_a_minimum_above_the_maximum(tmp_path, keys):
    assert_first_rows_match(*with_a_false_minimum(tmp_path, keys, 3), len(keys))


@pytest.mark.parametrize(
    ("keys", "writer"),
    [
        (DECIMALS, "parquet-mr version 1.8.3 (build aef7230)"),
        (DECIMALS, "parquet-mr"),
        (DECIMALS, "parquet-cpp version 1.5.1-SNAPSHOT"),
        (TEXTS, "parquet-mr version 1.9.0"),
        (TEXTS, "parquet-cpp version 1.2.0"),
        (UNSIGNED, "parquet-mr version 1.9.0"),
    ],
    ids=lambda x: str(getattr(x, "type", x)),
)
def test_a_writer_that_compared_in_the_wrong_order(tmp_path, keys, writer):
    left, right = with_a_false_minimum(tmp_path, keys, 1)
    sign(left, writer)
    assert_first_rows_match(left, right, len(keys))


def test_a_file_that_declares_no_column_orders(tmp_path):
    left, right = with_a_false_minimum(tmp_path, DECIMALS, 1)
    sign(left, "another writer")
    edit_footer(left, b"writer\x19\x2c" + b"\x1c\x00\x00" * 2, b"writer")
    assert_first_rows_match(left, right, len(DECIMALS))


@pytest.mark.parametrize(
    ("keys", "writer"),
    [(DECIMALS, MODERN), (TEXTS, MODERN), (UNSIGNED, MODERN), (SIGNED, "parquet-mr version 1.8.3")],
    ids=lambda x: str(getattr(x, "type", x)),
)
def test_sound_statistics_still_spare_a_read(tmp_path, monkeypatch, keys, writer):
    left, right = sorted_pair(tmp_path, keys)
    sign(left, writer)
    read = parquet_reads(monkeypatch)
    assert rows(djoin.join(left, right, "k"), "l", "r") == {(0, 0): 1, (1, 1): 1}
    assert sum(map(len, read)) == 3 + 2


@pytest.mark.parametrize("order", [["a", "a.b"], ["a.b", "a"]])
def test_a_dotted_name_beside_a_struct(tmp_path, order):
    columns = {"a.b": list(range(6)), "a": [{"b": 100 + i} for i in range(6)]}
    pq.write_table(pa.table(columns).select(order), tmp_path / "l.parquet", 3)
    pq.write_table(pa.table({"a.b": [1, 4]}), tmp_path / "r.parquet", 1)
    found = djoin.join(tmp_path / "l.parquet", tmp_path / "r.parquet", "a.b").compute()
    assert list(zip(found["a.b"], found.a, strict=True)) == [(1, {"b": 101}), (4, {"b": 104})]
    for name, values in columns.items():
        alone = djoin.read(tmp_path / "l.parquet", columns=[name]).compute()
        assert alone.to_dict("list") == {name: values}


def test_a_bound_that_is_cut_inside_a_character(tmp_path):
    keys = pa.array(["aé", "b", "c", "d"])
    left, right = sorted_pair(tmp_path, keys)
    edit_footer(left, stored_minimum(left), counted("aé".encode()[:-1]))
    assert_first_rows_match(left, right, len(keys))


SORTED = {
    "uuid": pa.array([uuid.UUID(int=i << 124).bytes for i in range(4, 13)], pa.uuid()),
    "period": pa.array(pd.period_range("2024-01", periods=9, freq="M").array),
    "duration": pa.array(range(-4, 5), pa.duration("ms")),
    "time": pa.array(range(1001, 1010), pa.time64("ns")),
    "half": pa.array([i / 2 for i in range(-4, 5)], pa.float32()).cast(pa.float16()),
    "bytes": pa.array([bytes([i, 0]) for i in range(124, 133)], pa.binary(2)),
    "json": pa.array([f"[{i}]" for i in range(9)], pa.json_()),
    "far dates": pa.array([dt.date(1 + 1249 * i, 1, 1) for i in range(9)]),
    "far times": pa.array([dt.datetime(1 + 1249 * i, 1, 1) for i in range(9)]),
    "zoned": pa.array(range(9), pa.timestamp("ms", "Asia/Tokyo")),
    "categories": pa.DictionaryArray.from_arrays(range(8, -1, -1), list("ihgfedcba")),
    "long text": pa.array(["x" * 300 + str(i) for i in range(9)]),
}


@pytest.mark.parametrize("strategy", ["auto", pytest.param("merge", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("kind", SORTED)
def test_sorted_keys_of_any_type(tmp_path, kind, strategy):
    keys, picked = SORTED[kind], [0, 2, 3, 8]
    left, right = (
        save(tmp_path / "l.parquet", keys),
        save(tmp_path / "r.parquet", keys.take(picked), 2),
    )
    found = rows(djoin.join(left, right, "k", how="left", strategy=strategy), "l", "r")
    assert found == {(i, picked.index(i) if i in picked else None): 1 for i in range(9)}


@pytest.mark.parametrize(
    ("writer", "kind"), in_turns(2, ["duckdb", "polars"], ["long text", "far dates", "time", "nan"])
)
def test_other_writers_statistics(tmp_path, writer, kind):
    keys = SORTED.get(kind, pa.array([-0.0, *map(float, range(1, 8)), float("nan")]))
    for i in range(3):
        table, path = pa.table({"k": keys, "l": range(9)}).slice(3 * i, 3), tmp_path / f"{i}.pq"
        if writer == "duckdb":
            duckdb.from_arrow(table).write_parquet(str(path))
        else:
            pl.from_arrow(table).write_parquet(path)
    right = save(tmp_path / "r.parquet", keys.take([0, 5, 8]), 1)
    result = djoin.join(tmp_path / "*.pq", right, "k", nulls_equal=True)
    assert rows(result, "l", "r") == {(0, 0): 1, (5, 1): 1, (8, 2): 1}
