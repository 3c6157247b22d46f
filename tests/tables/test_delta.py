"""Delta tables as inputs. deltalake writes them, and tests add the features that it lacks."""

import datetime as dt
import json
import struct
import sys
import uuid
import zlib
from collections import Counter
from decimal import Decimal

import dask
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap

import djoin
from tests.support import rows

TABLE = pa.table({"k": [1, 2, 3], "v": ["a", "b", "c"]})


def log(folder, kind):
    """Every action of one kind in a table's log, oldest first."""
    lines = (
        x
        for path in sorted(folder.glob("_delta_log/*.json"))
        for x in path.read_text().splitlines()
    )
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(folder, *actions):
    version = len(list(folder.glob("_delta_log/*.json")))
    (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def with_features(*names):
    features = {"readerFeatures": names, "writerFeatures": names}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


def with_fields(folder, change):
    metadata = log(folder, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    change(schema["fields"])
    return {"metaData": metadata | {"schemaString": json.dumps(schema)}}


def test_updates_deletes_and_past_versions(tmp_path):
    write_deltalake(tmp_path, TABLE)
    table = DeltaTable(tmp_path)
    table.update({"v": "'x'"}, predicate="k = 1")
    table.delete("k = 2")
    table.create_checkpoint()
    write_deltalake(
        tmp_path, pa.table({"k": [4], "n": [2**53 + 1]}), mode="append", schema_mode="merge"
    )
    now = Counter([(1, "x", None), (3, "c", None), (4, None, 2**53 + 1)])
    assert rows(djoin.read(tmp_path)) == rows(djoin.read(f"file://{tmp_path}/")) == now
    assert rows(djoin.read(table)) == Counter([(1, "x"), (3, "c")])  # As that object has it.
    for given in (tmp_path, table):
        assert rows(djoin.read(given, version=0)) == rows(TABLE.to_pandas())
        assert len(djoin.join(given, TABLE, "k")) == 2
    assert rows(djoin.read(tmp_path, columns=["n"])) == Counter(row[2:] for row in now)
    with pytest.raises(djoin.InputError, match="version"):
        djoin.read(tmp_path, version=9)
    DeltaTable(tmp_path).delete()
    assert list(djoin.read(tmp_path).compute().dtypes.items())[1:2] == [("v", "str")]
    assert len(djoin.read(tmp_path)) == 0


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_partition_values_keep_their_types_and_prune(tmp_path, client, mapping):
    at = dt.datetime(2026, 1, 1, 1, 1, 1, 5, dt.UTC)
    columns = {
        "text": ["007", "a b/%=é", None],
        "number": [2**53 + 1, None, -1],
        "day": [dt.date(2026, 1, 1), dt.date(9999, 12, 31), None],
        "at": [at, None, at],
        "price": [Decimal("1.50"), None, Decimal("2.25")],
        "flag": [True, False, None],
    }
    folder, expected = tmp_path / "a b%", pa.table({"k": [1, 2, 3], **columns})
    settings = {"delta.columnMapping.mode": mapping} if mapping != "none" else None
    write_deltalake(folder, expected, partition_by=list(columns), configuration=settings)
    for given in (folder, DeltaTable(folder)):
        assert rows(djoin.read(given)) == rows(expected.to_pandas(types_mapper=pd.ArrowDtype))
    frame = djoin.read(folder)
    with djoin.track() as run:
        assert djoin.join(frame[frame.text == "007"], TABLE, "k").v.compute().tolist() == ["a"]
    assert run.counters["join"]["skipped_files"] == 2


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_renamed_and_dropped_columns(tmp_path, mapping):
    table = pa.table({"a": [1], "b": [2], "c": [3], "s": [[{"x": 4, "y": 5}]]})
    write_deltalake(tmp_path, table, configuration={"delta.columnMapping.mode": mapping})

    def change(fields):
        fields[0]["name"], fields[1]["name"] = "b", "a"
        fields[2]["metadata"] = {
            "delta.columnMapping.id": 9,
            "delta.columnMapping.physicalName": "new",
        }
        inner = fields[3]["type"]["elementType"]["fields"]
        inner[:] = [inner[1] | {"name": "x"}]

    commit(tmp_path, with_fields(tmp_path, change))
    found = pa.table(djoin.read(tmp_path).compute().reset_index(drop=True)).to_pylist()
    assert found == [{"b": 1, "a": 2, "c": None, "s": [{"x": 5}]}]
    assert list(djoin.read(tmp_path, version=0).columns) == table.column_names


def deletion_vector(folder, gone):
    # The format's framing of one 32-bit bitmap: a magic number, a count and a key.
    data = struct.pack("<iqi", 1681511377, 1, 0) + BitMap(gone).serialize()
    stored = folder / f"deletion_vector_{uuid.uuid4()}.bin"
    stored.write_bytes(
        struct.pack(">bi", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
    )
    vector = {"storageType": "p", "pathOrInlineDv": stored.as_uri(), "offset": 1}
    return vector | {"sizeInBytes": len(data), "cardinality": len(gone)}


def replace_file(folder, added, **changes):
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(folder, {"remove": removed}, {"add": added | changes})


def test_deletion_vectors(tmp_path, client):
    folder = tmp_path / "a b"
    table = pa.table({"k": range(100), "p": ["x y"] * 100})
    write_deltalake(
        folder, table, partition_by=["p"], configuration={"delta.enableDeletionVectors": "true"}
    )
    (added,), gone = log(folder, "add"), [0, 9, 10, 57]
    (file,) = folder.rglob("*.parquet")
    pq.write_table(table.select(["k"]), file, row_group_size=10)
    replace_file(folder, added, deletionVector=deletion_vector(folder, gone))
    kept = [k for k in range(100) if k not in gone]
    for size in ("1MB", 100):
        with dask.config.set({"djoin.partition-size": size}):
            frame = djoin.read(folder)
        assert (frame.k.compute().tolist(), len(frame), len(frame[["p"]])) == (kept, 96, 96)
        assert len(frame[frame.k >= 50]) == 49
        assert (
            len(djoin.join(frame, djoin.sort(TABLE, "k"), "k", how="left", strategy="merge")) == 96
        )
    assert len(djoin.read(folder, version=0)) == 100


@pytest.mark.parametrize("spelling", ["inside", "{}", "file://{}", "file:{}", "../o%20x/f.parquet"])
def test_any_path_to_a_table_and_any_path_in_its_log(tmp_path, monkeypatch, spelling):
    folder, elsewhere = tmp_path / "t", tmp_path / "o x"
    write_deltalake(folder, TABLE, configuration={"delta.enableDeletionVectors": "true"})
    (added,), moved = log(folder, "add"), elsewhere / "f.parquet"
    elsewhere.mkdir()
    path = added["path"]
    if spelling != "inside":
        (folder / path).rename(moved)
        path = spelling.format(moved.as_uri().removeprefix("file://"))
    replace_file(folder, added, path=path, deletionVector=deletion_vector(folder, [1]))
    (elsewhere / "link").symlink_to(folder)
    monkeypatch.chdir(elsewhere)
    for given in (folder, "../t", "link", "./link/", DeltaTable("link")):
        assert rows(djoin.read(given)) == Counter([(1, "a"), (3, "c")])


def test_a_column_with_the_name_of_a_pandas_index_is_null_where_a_file_lacks_it(tmp_path):
    write_deltalake(tmp_path, TABLE)
    more = pa.table({"k": [4], "__index_level_0__": [1]})
    write_deltalake(tmp_path, more, mode="append", schema_mode="merge")
    frame = djoin.read(tmp_path, columns=["k", "__index_level_0__"])
    assert rows(frame) == Counter([(1, None), (2, None), (3, None), (4, 1)])
    assert rows(frame[frame["__index_level_0__"] == 1]) == Counter([(4, 1)])


def instant(year):
    return dt.datetime(year, 1, 3, tzinfo=dt.UTC)


LEGACY = {"version": "3.5.1", "legacyDateTime": ""}


@pytest.mark.parametrize(
    ("value", "marks", "is_int96", "is_refused"),
    [
        (dt.date(1000, 1, 6), LEGACY, False, True),
        (dt.date(1582, 10, 14), {"version": "2.4.8"}, False, True),
        ([{"at": dt.date(1000, 1, 6)}], LEGACY, False, True),
        (dt.date(1582, 10, 15), LEGACY, False, False),
        (dt.date(1000, 1, 6), {"version": "3.0.0"}, False, False),
        (instant(1800), LEGACY | {"timeZone": "Europe/Oslo"}, False, True),
        (instant(1800), LEGACY | {"timeZone": "UTC"}, False, False),
        (instant(1900), LEGACY, False, False),
        (dt.datetime(1000, 1, 6), LEGACY, False, False),  # Spark never rebases one with no zone.
        (instant(1000), {"version": "3.0.3"}, True, True),
        (instant(1000), {"version": "3.5.1", "legacyINT96": ""}, True, True),
        (instant(1000), LEGACY, True, False),
    ],
)
def test_sparks_legacy_calendar(tmp_path, value, marks, is_int96, is_refused):
    table = pa.table({"k": [1], "at": [value]})
    write_deltalake(tmp_path / "t", table)
    (file,) = tmp_path.glob("t/*.parquet")
    with pq.ParquetWriter(
        file, table.schema, use_deprecated_int96_timestamps=is_int96, store_schema=False
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({f"org.apache.spark.{x}": marks[x] for x in marks})
    frame = djoin.read(tmp_path / "t")
    if not is_refused:
        assert rows(frame) == Counter([(1, value)])
        return
    frames = [frame, djoin.read(file)]
    if isinstance(value, dt.date):  # The bounds in the footer mustn't rule the row out.
        frames.append(frame[frame["at"] < value])
    for refused in frames:
        with pytest.raises(djoin.InputError, match="'at' .* Spark's legacy calendar"):
            refused.compute()
    assert rows(djoin.read(tmp_path / "t", columns=["k"])) == Counter([(1,)])


def test_widened_types_and_sparks_timestamps(tmp_path):
    at = pa.array([dt.datetime(9999, 12, 31, tzinfo=dt.UTC)])
    table = pa.table({"n": pa.array([7], pa.int32()), "day": [dt.date(2026, 1, 2)], "at": at})
    write_deltalake(tmp_path, table)
    (file,) = tmp_path.glob("*.parquet")
    upper = table.rename_columns(["N", "day", "at"])
    pq.write_table(upper, file, use_deprecated_int96_timestamps=True, store_schema=False)

    def widen(fields):
        fields[0]["type"], fields[1]["type"] = "double", "timestamp_ntz"

    commit(tmp_path, with_features("typeWidening", "timestampNtz"), with_fields(tmp_path, widen))
    frame = djoin.read(tmp_path)
    assert rows(frame[frame.day >= "2026-01-02"]) == Counter(
        [(7.0, dt.datetime(2026, 1, 2), at[0].as_py())]
    )


def test_what_cant_be_honoured_is_named(tmp_path):
    write_deltalake(tmp_path, TABLE)
    with pytest.raises(djoin.InputError, match="is a Delta table, and only its own log"):
        djoin.upsert(tmp_path, TABLE, "k")
    variant = with_fields(tmp_path, lambda fields: fields[1].update(type="variant"))
    commit(tmp_path, with_features("variantType"), variant)
    with pytest.raises(djoin.InputError, match="variant"):
        djoin.read(tmp_path)
    commit(tmp_path, with_features("variantType", "timeWarp"))
    with pytest.raises(djoin.InputError, match="timeWarp"):
        djoin.read(tmp_path)
    with pytest.raises(djoin.InputError, match="version= is for Delta and Iceberg"):
        djoin.read(next(tmp_path.glob("*.parquet")), version=0)


def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    write_deltalake(tmp_path, TABLE)
    for module, extra, path in (
        ("deltalake", "delta", ""),
        ("pyiceberg", "iceberg", "v1.metadata.json"),
    ):
        monkeypatch.setitem(sys.modules, module, None)
        monkeypatch.delitem(sys.modules, f"djoin.storage.tables.{extra}", raising=False)
        monkeypatch.delattr(f"djoin.storage.tables.{extra}", raising=False)
        with pytest.raises(djoin.InputError, match=rf'pip install "djoin\[{extra}\]"'):
            djoin.read(tmp_path / path)


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_on_s3(store):
    theirs = {"AWS_ENDPOINT_URL": store.options["endpoint_url"], "AWS_ALLOW_HTTP": "true"}
    theirs |= {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
    }
    write_deltalake(store.url, TABLE, partition_by=["v"], storage_options=theirs)
    table = DeltaTable(store.url, storage_options=theirs)
    options = store.options | {"client_kwargs": {"region_name": "us-east-1"}}
    by_path = djoin.read(store.url, storage_options=options)
    assert rows(by_path) == rows(djoin.read(table)) == rows(TABLE.to_pandas())
