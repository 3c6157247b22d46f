"""Footers that are damaged, encrypted or by old writers give the right rows or an InputError."""

import base64
import json
import pickle
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import deltalake
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

import djoin
from djoin.kernels.columns.values import plain
from djoin.storage.parquet import consistency, metadata
from djoin.storage.parquet.thrift import ThriftCursor
from tests.processes import ROOT
from tests.storage import parquet_files as files
from tests.storage.test_parquet_statistics import counted, edit_footer, sign
from tests.support import rows

KEYS = pd.DataFrame({"k": range(100)})


def integer(value):
    """An integer as Thrift stores it."""
    value, stored = value << 1 ^ value >> 63, b""
    while value > 127:
        value, stored = value >> 7, stored + bytes([value & 127 | 128])
    return stored + bytes([value])


def i64(value):
    """A field of 64 bits whose id follows the last one's."""
    return b"\x16" + integer(value)


@pytest.fixture
def path(tmp_path):
    """A file of 100 rows, in row groups of 70 and 30."""
    table = pa.table({"k": range(100), "word": [f"w{i % 7}" for i in range(100)]})
    pq.write_table(table, tmp_path / "a.parquet", 70)
    return tmp_path / "a.parquet"


def first_chunk(path):
    return pq.read_metadata(path).row_group(0).column(0)


def with_a_group_of(path, count):
    size = pq.read_metadata(path).row_group(0).total_byte_size
    edit_footer(path, i64(size) + i64(70), i64(size) + i64(count))


def with_all_counts(path, count):
    edit_footer(path, i64(70), i64(count))
    edit_footer(path, i64(100) + b"\x19", i64(count + 30) + b"\x19")


def with_fewer_rows_than_values(path):
    with_a_group_of(path, 60)
    edit_footer(path, i64(100) + b"\x19", i64(90) + b"\x19")


def with_offset(path, offset):
    edit_footer(path, b"\x26" + integer(4) + b"\x1c", b"\x26" + integer(offset) + b"\x1c")


def with_sizes(path, size=None, stored=None):
    chunk = first_chunk(path)
    old = chunk.total_uncompressed_size, chunk.total_compressed_size
    edit_footer(path, i64(old[0]) + i64(old[1]), i64(size or old[0]) + i64(stored or old[1]))


def replacing(old, new):
    return lambda path: edit_footer(path, old, new)


DAMAGE = {
    "a chunk's type": (replacing(b"\x1c\x15\x04\x19", b"\x1c\x15\x0c\x19"), "column's type"),
    "an unknown type": (replacing(b"\x1c\x15\x04\x19", b"\x1c\x15\x7e\x19"), "column's type"),
    "a group's count": (lambda path: with_a_group_of(path, 60), "100 rows, and its row groups 90"),
    "a group of no rows": (lambda path: with_a_group_of(path, 0), "its row groups 30"),
    "the chunks' counts": (with_fewer_rows_than_values, "70 values for 60 rows"),
    "the file's count": (replacing(i64(100) + b"\x19", i64(70) + b"\x19"), "counts 70 rows"),
    "every count": (lambda path: with_all_counts(path, 2**31), "for pages of"),
    "a column's name": (replacing(b"\x19\x18\x04word", b"\x19\x18\x04ward"), "'ward' stands"),
    "a repetition": (replacing(b"\x25\x02\x18\x01k", b"\x25\x08\x18\x01k"), "neither required"),
    "nullability": (replacing(b"\x25\x02\x18\x01k", b"\x25\x00\x18\x01k"), "on its nulls"),
    "a codec": (replacing(b"\x01k\x15\x02", b"\x01k\x15\x00"), "don't fit its codec"),
    "an offset": (lambda path: with_offset(path, 2), "outside the file"),
    "another's offset": (
        lambda path: with_offset(
            path, pq.read_metadata(path).row_group(1).column(0).data_page_offset
        ),
        "start at one place",
    ),
    "a stored size": (lambda path: with_sizes(path, stored=10**6), "outside the file"),
    "a decoded size": (lambda path: with_sizes(path, size=2**50), "bytes for pages of"),
    "a list's length": (replacing(b"\x19\x2c\x19\x2c", b"\x19\xfc\xff\xff\x3c\x19\x2c"), ""),
    "endless structs": (replacing(b"\x19\x2c\x19\x2c", b"\x1c" * 100_000), "nested too deeply"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_footer_that_contradicts_itself(path, damage):
    change, cause = DAMAGE[damage]
    change(path)
    for query in (djoin.read, lambda path: djoin.join(path, KEYS, "k")):
        with pytest.raises(
            djoin.InputError, match=rf"a\.parquet is damaged in its footer.*{cause}"
        ):
            query(path).compute()


@pytest.mark.parametrize(
    "options", [{}, {"columns": ["k"]}, {"index": False}, {"filesystem": "arrow"}], ids=str
)
@pytest.mark.parametrize("damage", ["a chunk's type", "a group's count", "the chunks' counts"])
def test_a_damaged_file_is_not_left_to_dask(path, damage, options):
    DAMAGE[damage][0](path)
    frame = dd.read_parquet(str(path), **options)
    for given in (frame, frame.map_partitions(lambda rows: rows)):
        with pytest.raises(djoin.InputError, match=r"a\.parquet is damaged"):
            djoin.join(given, KEYS, "k").compute()


def test_chunks_that_would_abort_dasks_optimiser(path):
    def joined():
        return djoin.join(dd.read_parquet(str(path), filesystem="arrow"), KEYS, "k").compute()

    assert len(joined()) == 100
    sound = path.read_bytes()
    edit_footer(path, bound(69), bound(69, 2))
    with pytest.raises(djoin.InputError, match=r"a\.parquet is damaged"):
        joined()
    path.write_bytes(sound)
    encrypt(path, column_keys={"column": ["secret"]}, plaintext_footer=True)
    with pytest.raises(djoin.InputError, match=r"a\.parquet is encrypted"):
        joined()


@pytest.mark.parametrize(
    "write", [djoin.write, lambda rows, to: deltalake.write_deltalake(to, rows)]
)
def test_a_damaged_file_in_a_dataset_or_a_table(tmp_path, write):
    write(KEYS, tmp_path / "t")
    (path,) = (tmp_path / "t").glob("*.parquet")
    edit_footer(path, b"\x1c\x15\x04\x19", b"\x1c\x15\x0c\x19")
    with pytest.raises(djoin.InputError, match=r"\.parquet is damaged"):
        djoin.join(tmp_path / "t", KEYS, "k").compute()


def test_a_file_that_leaves_its_own_count_at_zero(path):
    edit_footer(path, i64(100) + b"\x19", i64(0) + b"\x19")
    assert djoin.read(path).compute().k.tolist() == list(range(100))


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_many_rows_in_few_bytes_are_no_damage(tmp_path, monkeypatch, version):
    monkeypatch.setattr(consistency, "_DENSE", 2**8)  # Other writers put more rows in a page.
    count, path = 2**21, tmp_path / "a.parquet"
    table = pa.table({"k": pa.nulls(count, pa.int8())})
    pq.write_table(table, path, count, data_page_version=version)
    assert first_chunk(path).total_compressed_size * 2**8 < count
    assert len(djoin.read(path).compute()) == count


def test_a_large_value_in_few_bytes_is_no_damage(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"k": ["x" * (2**26 + 9)]}), path, compression="zstd")
    assert first_chunk(path).total_compressed_size < 2**16
    assert files.opened(path)[1].stored_bytes(0, "k") > 2**26


def test_a_fixed_length_that_no_value_has(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"k": pa.array([b"abc"] * 99, pa.binary(3))}), path, store_schema=False)
    edit_footer(path, b"\x15\x0e\x15\x06", b"\x15\x0e\x15" + integer(2**27))
    with pytest.raises(djoin.InputError, match="shorter than one of its values"):
        djoin.read(path)


@pytest.mark.parametrize(
    "recorded", ["{", "[1]", '{"columns": 1}', '{"columns": [{}], "index_columns": []}']
)
def test_damage_to_what_pandas_recorded(tmp_path, recorded):
    pq.write_table(pa.table({"k": [1]}, metadata={"pandas": recorded}), tmp_path / "a.parquet")
    with pytest.raises(djoin.InputError, match=r"a\.parquet is damaged"):
        djoin.read(tmp_path / "a.parquet")


def bound(value, size=8):
    return counted(value.to_bytes(size, "little"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\x28" + bound(69), b"\x28" + bound(5)),  # One of the two maximums.
        (bound(69), bound(69, 2)),  # Both, which pyarrow can't be asked about.
    ],
)
def test_damaged_bounds_skip_no_row(path, old, new):
    edit_footer(path, old, new)
    frame = djoin.read(path)
    assert frame[frame.k > 60].compute().k.tolist() == list(range(61, 100))
    assert rows(djoin.join(path, KEYS[65:72], "k"), "k") == {(i,): 1 for i in range(65, 72)}


def test_a_damaged_count_of_nulls_skips_no_row(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"k": ["a", None, None, "b"], "row": range(4)}), path)
    edit_footer(path, b"\x36" + integer(2) + b"\x28", b"\x36" + integer(0) + b"\x28")
    frame = djoin.read(path)
    assert frame[frame.k.isna()].compute().row.tolist() == [1, 2]


class Keys(encryption.KmsClient):
    """A key service that stores each key as it is."""

    def wrap_key(self, key_bytes, master_key_identifier):
        return base64.b64encode(key_bytes)

    def unwrap_key(self, wrapped_key, master_key_identifier):
        return base64.b64decode(wrapped_key)


def encrypt(path, **options):
    settings = encryption.EncryptionConfiguration("footer", double_wrapping=False, **options)
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    table = pq.read_table(path).append_column("secret", pa.array(range(100)))
    table = table.append_column("name", table["word"])
    pq.write_table(table, path, 70, encryption_properties=properties)


def test_an_encrypted_file_with_a_plain_footer(path):
    expected = pd.read_parquet(path)
    encrypt(path, column_keys={"column": ["secret", "name"]}, plaintext_footer=True)
    for given in (path, dd.read_parquet(path)):
        result = djoin.join(given, KEYS, "k")
        with pytest.raises(djoin.InputError, match=r"of .*a\.parquet is encrypted.*columns="):
            result.compute()
        assert len(result[["k", "word"]].compute()) == 100
    frame = djoin.read(path, columns=["k", "word"])
    pd.testing.assert_frame_equal(frame.compute(), expected)
    assert len(djoin.join(frame, expected, "word").compute()) == len(
        expected.merge(expected, on="word")
    )
    assert len(djoin.join(dd.read_parquet(path, columns=["k"]), KEYS, "k").compute()) == 100
    assert pickle.loads(pickle.dumps(files.opened(path)[1])).encrypted == {"secret", "name"}


@pytest.mark.parametrize("is_plain", [True, False])
def test_a_file_that_is_all_encrypted(path, is_plain):
    encrypt(path, uniform_encryption=True, plaintext_footer=is_plain)
    with pytest.raises(djoin.InputError, match=r"a\.parquet.* is encrypted"):
        djoin.read(path).compute()


@pytest.mark.parametrize("codec", ["snappy", "zstd"])
def test_compressed_pages_that_old_pyarrow_marked_as_not_compressed(monkeypatch, codec):
    # pyarrow 2.0.0 wrote these, with data_page_version="2.0" and a dictionary for two columns.
    path = Path(__file__).parent / "pyarrow-2" / f"{codec}.parquet"
    assert pq.read_metadata(path).created_by == "parquet-cpp version 1.5.1-SNAPSHOT"
    files.decode_small_files(monkeypatch)
    assert pa.table(djoin.read(path).compute().reset_index(drop=True)).to_pylist() == [
        {"k": i, "few": i % 5 if i % 7 else None, "half": i / 2, "word": f"w{i % 11}"}
        for i in range(600)
    ]


@pytest.mark.parametrize(
    ("writer", "is_special"),
    [
        ("parquet-cpp version 1.5.1-SNAPSHOT", True),
        ("parquet-cpp", True),
        ("parquet-mr", True),
        ("parquet-mr version 1.2.8", True),
        ("parquet-mr version 1.9.0 (build 38262e2c)", True),
        ("parquet-mr version 1.10.0", False),
        ("parquet-cpp-arrow version 4.0.0", False),
        ("", False),
    ],
)
def test_the_writers_that_are_left_to_arrow(path, monkeypatch, writer, is_special):
    files.decode_small_files(monkeypatch)
    sign(path, writer)
    assert files.decoder.decodable(files.opened(path)[1], [0], ["k"]) == (
        [] if is_special else ["k"]
    )


@pytest.mark.parametrize("nulls", ["none", "half", "all"])
@pytest.mark.parametrize("write", [files.by_pyarrow, files.by_duckdb, files.by_polars])
def test_sound_footers_are_read_as_pyarrow_reads_them(tmp_path, write, nulls):
    table, path = files.table_of(50, nulls), tmp_path / "a.parquet"
    # A name of 21 bytes starts as the field after the names does.
    nested = pa.array([{"x" * 21: [i], "y": i} for i in range(50)])
    table = table.append_column("n" * 21, nested).append_column(
        "é" * 90, pa.array(["z" * 200] * 50)
    )
    write(table, path, "zstd")
    footer, group = files.opened(path)[1], pq.read_metadata(path).row_group(0)
    for name, leaves in footer.leaves.items():
        for leaf in leaves:
            ours, theirs = footer.chunk(0, leaf), group.column(leaf)
            assert ours.encodings == set(theirs.encodings)
            for field in vars(ours).keys() - {"_stored", "encodings", "byte_range"}:
                assert getattr(ours, field) == getattr(theirs, field), (name, field)
            assert ours.statistics.nulls == theirs.statistics.null_count
            if found := footer.value_range(0, name):
                assert found[:2] == (plain(theirs.statistics.min), plain(theirs.statistics.max))
            stored = footer.groups[0].chunks[leaf]
            if not isinstance(stored, tuple):  # The pattern found what the slower way would.
                assert stored.groups() == metadata._any_chunk(ThriftCursor(stored[0]))[1:]
    unknown = {name for name in footer.leaves if footer.value_range(0, name) is None}
    # A struct has no range, a NaN may hide one, and Polars stores times in nanoseconds.
    assert unknown <= {"n" * 21, "double", "bytes", "time"}


@pytest.mark.parametrize("cases", [500, pytest.param(20_000, marks=pytest.mark.exhaustive)])
@pytest.mark.processes
def test_random_damage_ends_no_process_and_loses_no_row(cases):
    command = [sys.executable, "-m", "tests.storage.footer_fuzzer", "--cases", str(cases)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert min(counts["refused"], counts["read"]) > cases // 10
    assert counts["refused"] + counts["read"] > 0.98 * cases
