"""Parquet's types and encodings, as other programs write them, are read and written unchanged."""

import datetime as dt
import uuid
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.storage.parquet.decoding import int96
from tests.storage.test_parquet import write
from tests.storage.test_parquet_statistics import edit_footer
from tests.support import STRATEGIES, from_parts, in_turns, join_by, keyed, rows

FAR = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(2024, 1, 2, 3, 4, 5, 6), None]
FINE = pd.Timestamp("2024-01-02 03:04:05.000000006")
IDS = [uuid.UUID(int=(i << 125) + i) for i in range(8)]


def as_spark(path, row_group_size=None, **columns):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table(columns), path, row_group_size, **options)
    return path


def as_duckdb(path, query):
    duckdb.sql(query).write_parquet(str(path))
    return path


def values(frame, label):
    return pa.array(frame.compute()[label]).to_pylist()


@pytest.mark.parametrize("read", [djoin.read, dd.read_parquet])
def test_int96_keeps_far_off_times(tmp_path, read):
    path = as_spark(tmp_path / "a.parquet", 1, k=range(4), t=FAR)
    assert rows(djoin.join(read(path), keyed(range(4))), "k", "t") == dict.fromkeys(
        enumerate(FAR), 1
    )


def test_int96_under_a_filter_of_dasks_reader(tmp_path):
    frame = dd.read_parquet(as_spark(tmp_path / "a.parquet", k=range(4), t=FAR))
    result = djoin.join(frame[frame.t > pd.Timestamp("2030")], keyed(range(4)))
    assert rows(result) == {(0, FAR[0]): 1}


def test_int96_as_a_key_inside_other_types_and_written_back(tmp_path):
    columns = {"t": FAR, "list": [[x] for x in FAR], "struct": [{"t": x} for x in FAR]}
    path = as_spark(tmp_path / "a.parquet", 1, **columns)
    assert rows(djoin.join(path, write(tmp_path / "b.parquet", t=FAR[:1])), "t") == {(FAR[0],): 1}
    djoin.write(path, tmp_path / "out")
    assert pq.read_table(tmp_path / "out").to_pydict() == columns


def test_int96_keeps_nanoseconds_and_a_zone_that_pandas_recorded(tmp_path):
    frame = pd.DataFrame({"t": [FINE], "zoned": [FINE.tz_localize("Asia/Tokyo")]})
    frame.to_parquet(tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    pd.testing.assert_frame_equal(djoin.read(tmp_path).compute(), frame)


def test_int96_beside_a_part_in_microseconds(tmp_path):
    as_spark(tmp_path / "0.parquet", t=FAR[2:])
    write(tmp_path / "1.parquet", t=FAR[:2])
    assert values(djoin.read(tmp_path), "t") == FAR[2:] + FAR[:2]


def test_int96_that_no_one_unit_holds(tmp_path):
    far = as_spark(tmp_path / "0.parquet", k=[0], t=FAR[:1])
    as_spark(tmp_path / "1.parquet", k=[1], t=pa.array([FINE], pa.timestamp("ns")))
    with pytest.raises(djoin.InputError, match=r"'t' of .*0\.parquet.*by itself.*columns="):
        djoin.read(tmp_path).compute()
    assert values(djoin.read(far), "t") == FAR[:1]
    assert values(djoin.read(tmp_path, columns=["k"]), "k") == [0, 1]


def test_int96_with_nanoseconds_beside_a_far_off_time(tmp_path):
    path, options = tmp_path / "a.parquet", {"compression": "none", "use_dictionary": False}
    table = pa.table({"k": [0, 1], "t": [FAR[0], dt.datetime(2024, 1, 1, microsecond=777)]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, **options)
    old, new = (nanos.to_bytes(8, "little") for nanos in (777_000, 777_001))
    path.write_bytes(path.read_bytes().replace(old, new))  # No Arrow type holds both.
    with pytest.raises(djoin.InputError, match=r"'t' of .*a\.parquet has both.*columns="):
        djoin.read(path).compute()
    assert values(djoin.read(path, columns=["k"]), "k") == [0, 1]


def test_int96_outside_the_sample_is_never_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(int96, "_SAMPLED_GROUPS", 2)
    times = [FAR[2], FAR[0], FAR[2], FAR[2]]
    assert values(djoin.read(as_spark(tmp_path / "far.parquet", 1, t=times)), "t") == times
    fine = pa.array([FAR[2], FINE, FAR[2], FAR[2]], pa.timestamp("ns"))
    with pytest.raises(djoin.InputError, match=r"'t' of .*fine\.parquet doesn't fit"):
        djoin.read(as_spark(tmp_path / "fine.parquet", 1, t=fine)).compute()


ENCODED = {
    "text": (["view", "view", None], ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"]),
    "empty text": ([""], ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"]),
    "bytes": ([b"\xff", None], ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"]),
    "integer": ([-(2**63), 2**63 - 1, None], ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"]),
    "float": ([0.1, None], ["BYTE_STREAM_SPLIT"]),
    "decimal": ([Decimal("-1.10"), None], ["DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"]),
    "boolean": ([True, False, None], ["RLE"]),
}


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_every_encoding(tmp_path, version):
    encodings = {f"{kind}:{x}": x for kind, (_, names) in ENCODED.items() for x in names}
    columns = {name: (ENCODED[name.split(":")[0]][0] * 2000)[:2000] for name in encodings}
    options = {"use_dictionary": False, "column_encoding": encodings, "data_page_version": version}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", 1500, **options)
    assert pa.table(djoin.read(tmp_path).compute()).select(list(columns)).to_pydict() == columns


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_a_categorical_in_a_delta_encoding(tmp_path, encoding):
    frame = pd.DataFrame({"c": ["a", "b", None] * 50, "coded": "x"}, dtype="category")
    options = {"use_dictionary": ["coded"], "column_encoding": {"c": encoding}}
    frame.to_parquet(tmp_path / "a.parquet", **options)
    pd.testing.assert_frame_equal(djoin.read(tmp_path).compute(), frame)
    assert rows(djoin.read(tmp_path, columns=["c"])) == rows(frame, "c")


LOGICAL = """
    select * from (values (
        1, 'f81d4fae-7dec-11d0-a765-00a0c91e6bf6'::uuid, '{"a": [1, "x,y"]}'::json,
        date '9999-12-31', time '23:59:59.999999', timestamp_ns '2024-01-01 00:00:00.000000001',
        timestamptz '2024-01-01 00:00:00+00', 1.10::decimal(4, 2), 1.5::decimal(38, 10),
        18446744073709551615::ubigint, (-128)::tinyint, '\\xff'::blob, map {'a': 1}
    ), (2, null, null, null, null, null, null, null, null, null, null, null, null))
    as t(k, id, doc, day, clock, nanos, zoned, small, large, unsigned, tiny, raw, pairs)
"""


def assert_same_for_duckdb(found, expected):
    found, expected = (duckdb.sql(f"from '{path}' order by k") for path in (found, expected))
    assert found.types == expected.types
    assert found.select("columns(*)::text").fetchall() == (
        expected.select("columns(*)::text").fetchall()
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_logical_types_are_written_back_as_themselves(tmp_path, strategy):
    path = as_duckdb(tmp_path / "a.parquet", LOGICAL)
    djoin.write(join_by(strategy, djoin.read(path), keyed([1, 2], 2)), tmp_path / "out")
    assert_same_for_duckdb(tmp_path / "out/*.parquet", path)


def test_logical_types_on_the_command_line(tmp_path, run):
    path = as_duckdb(tmp_path / "a.parquet", LOGICAL)
    as_duckdb(tmp_path / "b.parquet", "select k, id, doc from 'a.parquet'")
    write(tmp_path / "keys.parquet", k=[1, 2])
    assert run("--on k -o out.parquet", "a.parquet keys.parquet")[0] == 0
    assert_same_for_duckdb("out.parquet", path)
    assert run("--on k", "b.parquet keys.parquet")[1].splitlines() == [
        "k,id,doc",
        '1,f81d4fae-7dec-11d0-a765-00a0c91e6bf6,"{""a"": [1, ""x,y""]}"',
        "2,,",
    ]


@pytest.mark.exhaustive
def test_logical_types_on_worker_processes(tmp_path, client):
    path = as_duckdb(tmp_path / "a.parquet", LOGICAL)
    djoin.write(djoin.join(path, keyed([1, 2], 2), strategy="shuffle"), tmp_path / "out", on="id")
    assert_same_for_duckdb(tmp_path / "out/*.parquet", path)


def test_a_json_column_is_joined_and_filtered_as_text(tmp_path):
    path = as_duckdb(tmp_path / "a.parquet", "select format('[{}]', range)::json k from range(3)")
    assert rows(djoin.join(path, keyed(["[1]", "[ 2]"]))) == {("[1]",): 1}
    frame = djoin.read(path)
    assert rows(frame[frame.k.str.contains("2")]) == rows(frame[frame.k == "[2]"]) == {("[2]",): 1}


def test_nested_uuids_are_bytes_and_nested_json_is_text(tmp_path):
    one, raw = f"'{IDS[1]}'::uuid", IDS[1].bytes
    query = f"select 1 k, [{one}] l, {{'j': ['[]'::json], 'n': 2}} s, map {{{one}: {one}}} m"
    djoin.write(djoin.join(as_duckdb(tmp_path / "a.parquet", query), keyed([1])), tmp_path / "out")
    expected = {"k": 1, "l": [raw], "s": {"j": ["[]"], "n": 2}, "m": [(raw, raw)]}
    assert pq.read_table(tmp_path / "out").to_pylist() == [expected]


def test_an_enum_is_text(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"k": ["red", None]}), path, store_schema=False)
    # The old and the new annotation, of a string and of an enum.
    edit_footer(path, b"k\x25\x00\x4c\x1c", b"k\x25\x08\x4c\x4c")
    assert pq.read_metadata(path).schema.column(0).logical_type.type == "ENUM"
    assert rows(djoin.join(path, keyed(["red"]))) == {("red",): 1}


@pytest.fixture
def ids(tmp_path):
    """A file of UUIDs from DuckDB, which stores no Arrow schema."""
    listed = ", ".join(f"('{x}'::uuid, {i})" for i, x in enumerate(IDS))
    return as_duckdb(tmp_path / "ids.parquet", f"from (values {listed}, (null, 8)) as t(k, n)")


@pytest.mark.parametrize(
    ("writer", "strategy"), in_turns(3, ["pyarrow", "pandas", "objects"], STRATEGIES)
)
def test_a_uuid_key_meets_another_writers(tmp_path, ids, writer, strategy):
    keys, path = [IDS[7], None, IDS[1], uuid.UUID(int=5)], tmp_path / "other.parquet"
    if writer == "pyarrow":
        write(path, k=pa.array([x and x.bytes for x in keys], pa.uuid()))
    else:
        pd.DataFrame({"k": keys}).to_parquet(path)
    other = keyed(keys, 2) if writer == "objects" else djoin.read(path)
    found = rows(join_by(strategy, other, djoin.read(ids), how="left"), "k", "n")
    assert found == {(IDS[7], 7): 1, (None, None): 1, (IDS[1], 1): 1, (keys[3], None): 1}


def test_a_uuid_key_meets_its_text_in_a_text_file(tmp_path, ids):
    (tmp_path / "a.csv").write_text(f"k,v\n{IDS[7]},1\n{str(IDS[6]).upper()},2\n,3\n")
    (tmp_path / "a.jsonl").write_text(f'{{"k": "{IDS[7]}"}}\n{{"k": "{IDS[6]}"}}\n{{"k": null}}')
    for path in (tmp_path / "a.csv", tmp_path / "a.jsonl"):
        for sides in ((ids, path), (path, ids)):
            assert rows(djoin.join(*sides, "k"), "k", "n") == {(IDS[7], 7): 1, (IDS[6], 6): 1}
    (tmp_path / "b.csv").write_text(f"k\n{IDS[7]}\nunknown\n")
    with pytest.raises(djoin.InputError, match=r"b\.csv is read as uuid.*nulls=\['unknown'\]"):
        djoin.join(ids, tmp_path / "b.csv", "k").compute()
    advised = djoin.read(tmp_path / "b.csv", nulls=["unknown"])
    assert rows(djoin.join(ids, advised, "k"), "n") == {(7,): 1}


def test_the_advice_for_a_uuid_key_against_typed_text(ids):
    text, frame = keyed([str(IDS[3])]), djoin.read(ids)
    with pytest.raises(djoin.KeyTypeError, match=r"UUIDs with \.astype\('str'\)"):
        djoin.join(frame, text, "k")
    assert rows(djoin.join(frame.assign(k=frame.k.astype("str")), text, "k"), "n") == {(3,): 1}


@pytest.mark.parametrize("how", ["inner", "outer"])
def test_a_uuid_key_meets_the_bytes_that_polars_makes_of_it(tmp_path, ids, how):
    raw = tmp_path / "polars.parquet"
    pl.read_parquet(ids).drop_nulls().rename({"n": "m"}).write_parquet(raw)
    expected = {(x.bytes, i, i): 1 for i, x in enumerate(IDS)}
    expected |= {(None, 8, None): 1} if how == "outer" else {}
    for sides in ((ids, raw), (raw, ids), (djoin.read(ids).compute(), raw)):
        assert rows(djoin.join(*sides, "k", how=how), "k", "n", "m") == expected


def test_the_advice_for_a_uuid_key_against_objects_that_are_bytes(ids):
    raw, frame = keyed([IDS[3].bytes]), djoin.read(ids)
    with pytest.raises(djoin.KeyTypeError, match=r"UUIDs with \.astype\('binary\[pyarrow\]'\)"):
        djoin.join(frame, raw, "k").compute()
    assert rows(djoin.join(frame.astype({"k": "binary[pyarrow]"}), raw, "k"), "n") == {(3,): 1}


def test_a_uuid_column_works_in_pandas_and_dask(tmp_path, ids):
    frame = djoin.read(ids)
    assert rows(frame[frame.k == IDS[2]], "n") == {(2,): 1}
    assert rows(frame[frame.k.isin(IDS[:1])], "n") == {(0,): 1}
    assert frame.groupby("k").n.sum().compute().to_dict() == {x: i for i, x in enumerate(IDS)}
    assert frame.compute().sort_values("k", ascending=False).n.tolist() == [*range(7, -1, -1), 8]
    frame.to_parquet(tmp_path / "out", write_index=False)
    assert_same_for_duckdb(tmp_path / "out/*.parquet", ids)
    assert pd.read_parquet(tmp_path / "out").k.tolist() == [*IDS, None]


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast-left", "broadcast-right"])
@pytest.mark.parametrize("stored", [True, False])
def test_narrow_dictionaries_that_differ_between_partitions(tmp_path, strategy, stored):
    narrow = pa.dictionary(pa.int8(), pa.string())
    tables = [
        pa.table({"k": keys, "v": pa.array([f"v{k}" for k in keys], narrow)})
        for keys in (range(100), range(100, 200), range(200, 300))
    ]
    for i, table in enumerate(tables):
        pq.write_table(table, tmp_path / f"{i}.parquet")
    frames = [table.to_pandas(types_mapper=pd.ArrowDtype) for table in tables]
    left = djoin.read(tmp_path) if stored else from_parts(frames)
    result = join_by(strategy, left, keyed(range(300)))
    assert rows(result) == {(k, f"v{k}"): 1 for k in range(300)}
    djoin.write(result, tmp_path / "out")
    assert rows(djoin.read(tmp_path / "out")) == rows(result)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["b", "a"])], ids=str)
@pytest.mark.parametrize("read", [djoin.read, dd.read_parquet])
def test_a_categorical_from_polars(tmp_path, dtype, read):
    for i, words in enumerate([["a", None], ["b", "a"]]):
        frame = pl.DataFrame({"k": [2 * i, 2 * i + 1], "c": pl.Series(words, dtype=dtype)})
        frame.write_parquet(tmp_path / f"{i}.parquet")
    expected = {(0, "a"): 1, (1, None): 1, (2, "b"): 1, (3, "a"): 1}
    assert rows(djoin.join(read(tmp_path), keyed(range(4), 2))) == expected
    assert rows(djoin.join(read(tmp_path), pd.DataFrame({"c": ["b"]}))) == {(2, "b"): 1}
