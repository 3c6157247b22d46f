"""Iceberg tables, which pyiceberg makes in a SQLite catalog, and reads back."""

import datetime as dt
import gzip
import json
import shutil
import struct
import uuid
import zlib
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest, types
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.table import StaticTable
from pyiceberg.typedef import Record
from pyroaring import BitMap

import djoin
from tests.support import cut, rows
from tests.tables.support import files_of, iceberg_table, stored, table_of

OLD = pd.DataFrame({"k": range(20), "v": range(100, 120)})


def test_snapshots_by_object_metadata_file_and_version_hint(tmp_path):
    table = table_of(OLD, tmp_path, "iceberg")
    first, location = table.current_snapshot().snapshot_id, Path(table.metadata_location[7:])
    table.delete("k >= 5")
    for given in (table, table.metadata_location, table.metadata_location[7:]):
        assert rows(djoin.read(given)) == rows(OLD[:5])
        assert rows(djoin.read(given, version=first)) == rows(OLD)
        assert len(djoin.join(given, OLD, "k")) == 5
    with pytest.raises(djoin.InputError, match="has no snapshot 7"):
        djoin.read(table, version=7)
    folder = location.parents[1]
    with pytest.raises(djoin.InputError, match="Iceberg table.* its current metadata file"):
        djoin.read(folder)
    (folder / "metadata/version-hint.text").write_text(location.name)
    assert len(djoin.read(folder)) == 20
    # A writer died between its commit and the hint.
    shutil.copy(location, location.with_name("v1.metadata.json"))
    shutil.copy(table.metadata_location[7:], location.with_name("v2.metadata.json"))
    (folder / "metadata/version-hint.text").write_text("1\n")
    assert len(djoin.read(folder)) == 5


@pytest.mark.parametrize("name", ["v3.gz.metadata.json", "v3.metadata.json.gz"])
def test_compressed_metadata(tmp_path, name):
    plain = Path(table_of(OLD, tmp_path, "iceberg").metadata_location[7:])
    plain.with_name(name).write_bytes(gzip.compress(plain.read_bytes()))
    assert rows(djoin.read(plain.with_name(name))) == rows(OLD)
    for hint in ("3", name):
        plain.with_name("version-hint.text").write_text(hint)
        assert rows(djoin.read(plain.parents[1])) == rows(OLD)


def test_renamed_dropped_added_and_promoted_columns(tmp_path, client):
    first = pa.table(
        {
            "a": pa.array([1], pa.int32()),
            "b": [2],
            "c": [3],
            "s": [{"x": 4, "y": 5}],
            "odd name": [6],
        }
    )
    table = iceberg_table(tmp_path, first.schema)
    table.append(first)
    before = table.current_snapshot().snapshot_id
    for change in (
        lambda x: x.rename_column("a", "z").delete_column("c").delete_column("s.x"),
        lambda x: (
            x.rename_column("b", "a").rename_column("s.y", "x").update_column("z", types.LongType())
        ),
        lambda x: x.add_column("c", types.LongType()).add_column(("s", "w"), types.LongType()),
    ):
        change(table.update_schema()).commit()
    expected = [{"z": 1, "a": 2, "s": {"x": 5, "w": None}, "odd name": 6, "c": None}]
    frame = djoin.read(table)
    assert frame.compute().to_dict("records") == expected
    assert (len(frame[frame.a == 2]), len(frame[frame.a == 1]), len(frame[frame.c == 3])) == (
        1,
        0,
        0,
    )
    assert djoin.read(table, version=before).compute().to_dict("records") == first.to_pylist()
    djoin.upsert(table, frame.assign(z=2**40).compute(), "z")
    djoin.upsert(table, frame.assign(c=7), "z")
    found = table.scan().to_arrow().sort_by("z").to_pylist()
    assert found == [expected[0] | {"c": 7}, expected[0] | {"z": 2**40}]


def add_file(table, path, partition=(), **facts):
    """Commit a file as another engine would, also one of a kind that pyiceberg doesn't write."""
    facts = {"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET} | facts
    sizes = {"record_count": 1, "file_size_in_bytes": path.stat().st_size}
    file = DataFile.from_args(
        file_path=f"file://{path}", partition=Record(*partition), **sizes, **facts
    )
    file.spec_id = table.spec().spec_id
    with pytest.MonkeyPatch.context() as patch:
        if facts["content"] != DataFileContent.DATA:
            patch.setattr(manifest.ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
        with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
            snapshot.append_data_file(file)


def test_files_with_no_field_ids_and_no_partition_column(tmp_path):
    table = iceberg_table(
        tmp_path, pa.schema({"k": pa.int64(), "day": pa.date32()}), "identity(day)"
    )
    pq.write_table(pa.table({"k": [1]}), tmp_path / "hive.parquet")
    add_file(table, tmp_path / "hive.parquet", [1])
    with pytest.raises(djoin.InputError, match="no field ids.* no name mapping"):
        djoin.read(table)
    mapping = table.schema().name_mapping.model_dump_json()
    table.transaction().set_properties(
        {"schema.name-mapping.default": mapping}
    ).commit_transaction()
    table.update_schema().rename_column("k", "id").commit()
    assert rows(djoin.read(table)) == Counter([(1, dt.date(1970, 1, 2))])


def write_puffin(path, data_file, positions):
    vector = bytes.fromhex("d1d33964") + struct.pack("<qi", 1, 0) + BitMap(positions).serialize()
    blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    described = {
        "type": "deletion-vector-v1",
        "fields": [],
        "snapshot-id": -1,
        "sequence-number": -1,
    }
    described |= {
        "offset": 4,
        "length": len(blob),
        "properties": {"referenced-data-file": data_file},
    }
    footer = json.dumps({"blobs": [described]}).encode()
    path.write_bytes(
        b"PFA1" + blob + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1"
    )


@pytest.mark.parametrize("format", [FileFormat.PARQUET, FileFormat.PUFFIN])
def test_deleted_rows_stay_deleted(tmp_path, format):
    table = iceberg_table(tmp_path, OLD)
    djoin.write(OLD, table, append=True, batch="a")
    file, deletes = f"file://{files_of(table)[0]}", tmp_path / "deletes"
    if format == FileFormat.PUFFIN:
        write_puffin(deletes, file, [0, 7])
    else:
        pq.write_table(pa.table({"file_path": [file, file, "other"], "pos": [0, 7, 8]}), deletes)
    add_file(table, deletes, content=DataFileContent.POSITION_DELETES, file_format=format)
    assert rows(djoin.read(table)) == rows(table.scan().to_pandas()) == rows(OLD.drop([0, 7]))
    with pytest.raises(djoin.InputError, match="since been rewritten"):
        djoin.write(OLD, table, append=True, batch="a")
    counts = djoin.upsert(table, OLD[7:9].assign(v=0), "k")
    assert counts == {"inserted": 1, "updated": 1, "deleted": 0}
    assert stored(table) == rows(OLD.assign(v=OLD.v.mask(OLD.k.isin([7, 8]), 0))[1:])


def test_a_delete_file_with_a_damaged_footer(tmp_path):
    table, deletes = table_of(OLD, tmp_path, "iceberg"), tmp_path / "deletes"
    file = f"file://{files_of(table)[0]}"
    pq.write_table(pa.table({"file_path": [file] * 3, "pos": [0, 7, 8]}), deletes)
    # Its row group now counts two rows, and pyarrow would leave the third out.
    before, found, after = deletes.read_bytes().rpartition(b"\x16\x06\x26")
    deletes.write_bytes(before + found.replace(b"\x06", b"\x04") + after)
    add_file(table, deletes, content=DataFileContent.POSITION_DELETES)
    with pytest.raises(djoin.InputError, match="deletes is damaged.* 3 rows, and its row groups 2"):
        djoin.read(table)


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"content": DataFileContent.EQUALITY_DELETES, "equality_ids": [1]}, "equality deletes"),
        ({"file_format": FileFormat.ORC}, "has ORC files"),
        ({"key_metadata": b"key"}, "has encrypted files"),
    ],
)
def test_what_cant_be_honoured_is_named(tmp_path, facts, words):
    table = table_of(OLD, tmp_path, "iceberg")
    OLD.to_parquet(tmp_path / "odd")
    add_file(table, tmp_path / "odd", **facts)
    for call in (lambda: djoin.read(table), lambda: djoin.upsert(table, OLD, "k")):
        with pytest.raises(djoin.InputError, match=words):
            call()


KEYS = {
    "int": pa.array([-1, 0, 34, 2**31 - 1, None], pa.int32()),
    "text": pa.array(["", "iceberg", "é", "7", None]),
    "bytes": pa.array([b"", b"\0\1", b"\xff", b"7", None]),
    "fixed": pa.array([b"aa", b"\0\1", b"\xff\0", b"77", None], pa.binary(2)),
    "date": pa.array([-1, 0, 17486, 99999, None], pa.date32()),
    "time": pa.array([0, 1, 81068 * 10**6, 5, None], pa.time64("us")),
    "zoned": pa.array([-1, 0, 1510871468 * 10**6, 5, None], pa.timestamp("us", "UTC")),
    "uuid": pa.array([*(uuid.UUID(int=7**i).bytes for i in range(40, 44)), None], pa.uuid()),
    "decimal": pa.array([Decimal("14.20"), Decimal(1), Decimal(0), Decimal(-5), None]),
}


@pytest.mark.parametrize("name", KEYS)
def test_buckets_are_a_layout_where_the_hashes_agree(tmp_path, name):
    data = pa.table({"k": KEYS[name], "v": range(5)})
    table = iceberg_table(tmp_path, data.schema, "truncate[2](v)", "bucket[16](k)")
    djoin.write(data, table, append=True)
    # The files are cut by pyiceberg's own hash.
    assert len(table.scan().to_arrow()) == 5
    djoin.write(data, tmp_path / "ours", on="k", partitioner=djoin.HashPartitioner(4))
    joined = djoin.join(table, tmp_path / "ours", "k", nulls_equal=True)
    assert (djoin.explain(joined).strategy == "aligned") == (name != "decimal")
    assert rows(joined, "v_x", "v_y") == Counter((v, v) for v in range(5))
    assert djoin.upsert(table, data[:4], "k") == {"inserted": 0, "updated": 4, "deleted": 0}


def test_files_of_an_older_spec_leave_no_layout(tmp_path):
    table = table_of(OLD[:10], tmp_path, "iceberg")
    table.update_spec().add_field("k", "bucket[4]").commit()
    djoin.write(OLD[10:], table, append=True)
    assert djoin.explain(djoin.join(table, table, "k")).strategy != "aligned"
    assert djoin.upsert(table, OLD[9:11]) == {"inserted": 0, "updated": 2, "deleted": 0}
    assert djoin.explain(djoin.join(table, table, "k")).strategy == "aligned"
    assert stored(table) == rows(OLD)


def test_one_snapshot_whose_files_pyiceberg_can_prune(tmp_path, client):
    at = pd.to_datetime(["1969-12-31 23:00", "2026-01-01 10:00", "2026-01-02 00:00", None])
    frame = pd.DataFrame({"k": range(4), "at": at, "kind": ["a/b", None, "a/b", "é"]})
    table = iceberg_table(tmp_path, frame, "day(at)", "identity(kind)")
    djoin.write(cut(frame.astype({"kind": "category"}), 2), table, append=True)
    djoin.upsert(table, frame[1:2].assign(kind="é"), "k")
    assert [x.summary.operation.value for x in table.snapshots()] == ["append", "overwrite"]
    for test, keys in (("kind = 'é'", [1, 3]), ("at < '1970-01-01T00:00:00'", [0]), ("k = 2", [2])):
        scan = table.scan(test)
        assert (sorted(scan.to_pandas().k), len(scan.plan_files())) == (keys, len(keys))
    djoin.write(frame[:0], table, overwrite=True)
    assert stored(table) == Counter()


def test_writes_that_are_refused(tmp_path):
    table = iceberg_table(
        tmp_path, pa.schema([pa.field("k", pa.int64(), False), ("v", pa.int64())])
    )
    static = StaticTable.from_metadata(table.metadata_location)
    for target, frame, options, words in [
        (table, OLD, {"append": False}, "Pass overwrite=True"),
        (table, OLD, {"on": "k"}, "keeps the layout"),
        (table, OLD.assign(k=OLD.k.where(OLD.k > 0)), {}, "'k' is required"),
        (table, OLD.assign(price=Decimal(1)), {}, "'price' is new .* .astype"),
        (static, OLD, {}, "one version .* catalog"),
        (table.metadata_location, OLD, {}, "one version .* catalog"),
        (table.location(), OLD, {}, "is an Iceberg table.* catalog"),
    ]:
        with pytest.raises(djoin.InputError, match=words):
            djoin.write(frame, target, **{"append": True} | options)
    with pytest.raises(djoin.InputError, match="not an Iceberg table"):
        djoin.compact(table)
    assert (table.refresh().snapshots(), list(tmp_path.rglob("*.parquet"))) == ([], [])


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_on_s3(tmp_path, store, client):
    access = {"s3.endpoint": store.options["endpoint_url"], "s3.region": "us-east-1"}
    access |= {"s3.access-key-id": "test", "s3.secret-access-key": "test"}
    table = iceberg_table(tmp_path, OLD, "bucket[2](k)", warehouse=store.url, **access)
    djoin.write(OLD[:15], table, append=True)
    djoin.upsert(table, OLD[10:])
    by_path = djoin.read(table.metadata_location, storage_options=store.options)
    assert rows(djoin.read(table)) == rows(by_path) == rows(table.scan().to_pandas()) == rows(OLD)
