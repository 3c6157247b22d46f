"""What an Iceberg table's manifests say of djoin's files, by the rules of the specification."""

import datetime as dt
import math
import random
import struct
import uuid
from collections import Counter
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import transforms, types
from pyiceberg.avro import file as avro_file
from pyiceberg.avro.decoder import StreamingBinaryDecoder
from pyiceberg.manifest import DataFileContent

import djoin
from tests.support import rows
from tests.tables.support import files_of, iceberg_table, open_catalog
from tests.tables.test_iceberg import add_file


def data_files(table):
    """The manifests' records, by pyiceberg's slow decoder, which doesn't round doubles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(avro_file, "new_decoder", StreamingBinaryDecoder)
        return [task.file for task in table.refresh().scan().plan_files()]


def with_properties(table, properties):
    table.transaction().set_properties(properties).commit_transaction()
    return table


def unpacker(format):
    return lambda data: struct.unpack(format, data)[0]


def unscaled(data):
    return int.from_bytes(data, "big", signed=True)


TEXTS = ["", "a", "é" * 20, "a" * 5000, "z" * 5000, "\ud7ff" * 20, "\U0010ffff" * 20]
FLOATS = [math.nan, -0.0, 0.0, math.inf, -1.5, 2.25]
# Each type, some values as they are stored, and how a bound is decoded.
COLUMNS = {
    "flag": (pa.bool_(), [False, True], unpacker("?")),
    "int": (pa.int32(), [-(2**31), 0, 7], unpacker("<i")),
    "long": (pa.int64(), [-1, 2**63 - 1], unpacker("<q")),
    "float": (pa.float32(), FLOATS, unpacker("<f")),
    "double": (pa.float64(), [*FLOATS, 0.1], unpacker("<d")),
    "date": (pa.date32(), [-719162, 0, 2932896], unpacker("<i")),
    "time": (pa.time64("us"), [0, 86_399_999_999], unpacker("<q")),
    "at": (pa.timestamp("us", "UTC"), [-1, 253402300799999999], unpacker("<q")),
    "price": (pa.decimal128(9, 0), [-129, -128, 0, 128], unscaled),
    "total": (pa.decimal128(38, 0), [1 - 10**38, 5, 10**38 - 1], unscaled),
    "odd name": (pa.large_string(), TEXTS, bytes.decode),
    "bytes": (pa.large_binary(), [b"", b"\1" * 5000, b"\xfe\xff" * 20, b"\xff" * 20], bytes),
    "fixed": (pa.binary(2), [b"\0\1", b"\xff\0"], bytes),
    "uuid": (pa.uuid(), [b"\1" * 16, b"\xff" * 16], bytes),
}


def order(value):
    return (value, math.copysign(1, value)) if isinstance(value, float) else value


@pytest.mark.parametrize("mode", ["truncate(16)", "full"])
def test_metrics_cover_every_row(tmp_path, mode):
    rng, size = random.Random(mode), 120
    values = {x: rng.choices([None, *COLUMNS[x][1]], k=size) for x in COLUMNS}
    columns = {x: pa.array(values[x], COLUMNS[x][0]) for x in COLUMNS}
    parts = [int(math.sqrt(rng.randrange(400))) for _ in range(size)]
    data = pa.table({"k": range(size), "part": parts, **columns})
    table = iceberg_table(tmp_path, data.schema, "identity(part)")
    settings = {"write.parquet.row-group-limit": "2", "write.metadata.metrics.default": mode}
    frame = data.to_pandas(types_mapper=pd.ArrowDtype)
    frame = frame.assign(**{x: pd.arrays.ArrowExtensionArray(columns[x]) for x in columns})
    djoin.write(frame, with_properties(table, settings), append=True)
    djoin.upsert(table, frame[:5], "k")  # It rewrites some files, and the entries of the others.
    assert sum(file.record_count for file in data_files(table)) == size
    for file in data_files(table):
        keys = pq.ParquetFile(file.file_path[7:]).read()["k"].to_pylist()
        for name, (type_, _, decode) in COLUMNS.items():
            number, held = table.schema().find_field(name).field_id, [values[name][k] for k in keys]
            ordered = [order(x) for x in held if x is not None and x == x]
            nans = len(held) - held.count(None) - len(ordered)
            assert file.value_counts[number] == len(held)
            assert file.null_value_counts[number] == held.count(None)
            assert file.nan_value_counts.get(number) == (
                nans if pa.types.is_floating(type_) else None
            )
            low, high = file.lower_bounds.get(number), file.upper_bounds.get(number)
            if not ordered:
                assert low is high is None
                continue
            assert order(decode(low)) <= min(ordered)
            if high is None:  # No shorter value is above these.
                assert max(ordered) in (TEXTS[-1], b"\xff" * 20)
            else:
                assert order(decode(high)) >= max(ordered)
            if mode != "full" and name in ("odd name", "bytes"):
                assert len(decode(low)) <= 16 >= len(decode(high or b""))
            elif not pa.types.is_floating(type_):
                assert (decode(low), decode(high)) == (min(ordered), max(ordered))


def test_another_engine_finds_a_long_string_and_keeps_a_nan(tmp_path):
    data = pa.table({"k": [1, 2, 3], "s": ["a", "b", "z" * 5000], "x": [1.0, math.nan, 1.0]})
    table = iceberg_table(tmp_path, data.schema)
    with_properties(table, {"write.parquet.row-group-limit": "2"}).append(data)
    djoin.upsert(table, data[:1], "k")
    assert table.scan("s > 'x'").to_arrow()["k"].to_pylist() == [3]
    table.delete("x = 1.0")
    assert table.scan().to_arrow()["k"].to_pylist() == [2]


def test_metrics_of_nested_fields_and_those_that_the_table_turns_off(tmp_path):
    data = pa.table(
        {
            "s": [{"x": math.nan}, None, {"x": None}],
            "l": [[{"y": 1}], None, []],
            "m": pa.array(
                [[("a", {"y": 1})], None, []], pa.map_(pa.string(), pa.struct({"y": pa.int64()}))
            ),
            "a secret": ["a", "b", "c"],
        }
    )
    table = iceberg_table(tmp_path, data.schema)
    with_properties(table, {"write.metadata.metrics.column.a secret": "none"})
    djoin.write(data, table, append=True)
    (file,), x = data_files(table), table.schema().find_field("s.x").field_id
    counts = file.value_counts, file.null_value_counts, file.nan_value_counts
    assert (list(map(dict, counts)), file.lower_bounds) == ([{x: 3}, {x: 2}, {x: 1}], None)
    stored = pq.read_table(files_of(table)[0], columns=["l", "m"])
    assert stored.to_pylist() == data.select(["l", "m"]).to_pylist()


def test_a_double_partition_value_is_read_and_written_back_exactly(tmp_path):
    data = pa.table({"k": [1, 2, 3, 4], "x": [0.1, 0.2, 1e300, None]})
    table = iceberg_table(tmp_path, data.schema, "identity(x)")
    djoin.write(data, table, append=True)
    djoin.upsert(table, data[:1], "k")
    assert Counter(x.partition[0] for x in data_files(table)) == Counter(data["x"].to_pylist())
    field = pa.field("k", pa.int64(), metadata={"PARQUET:field_id": "1"})
    pq.write_table(pa.table([[5]], pa.schema([field])), tmp_path / "only k")
    add_file(table, tmp_path / "only k", [0.3])
    assert rows(djoin.read(table)) == rows(data.to_pandas()) + Counter([(5, 0.3)])


@pytest.mark.parametrize("type_", [pa.float32(), pa.float64()])
def test_position_deletes_in_a_nan_partition(tmp_path, type_):
    data = pa.table({"k": [1, 2, 3], "x": pa.array([math.nan] * 3, type_)})
    table = iceberg_table(tmp_path, data.schema, "identity(x)")
    pq.write_table(data.cast(table.schema().as_arrow()), file := tmp_path / "data")
    add_file(table, file, [math.nan])
    pq.write_table(pa.table({"file_path": [f"file://{file}"], "pos": [1]}), tmp_path / "deletes")
    add_file(table, tmp_path / "deletes", [math.nan], content=DataFileContent.POSITION_DELETES)
    assert rows(djoin.read(table), "k") == Counter([(1,), (3,)])
    djoin.upsert(table, pd.DataFrame({"k": [1], "x": 0.5}), "k")
    assert sorted(table.scan().to_arrow()["k"].to_pylist()) == [1, 3]
    assert sorted(str(x.partition[0]) for x in data_files(table)) == ["0.5", "nan"]


DAY = 86_400 * 10**6
MICROS = [x * DAY + y for x in (-366, -365, -31, -1, 0, 59) for y in (-(10**6), -2, -1, 0, 1)]
IDS = [uuid.UUID(int=x) for x in (0, 7**45, 2**128 - 1)]
PRICES = [Decimal(x) for x in ("-0.01", "0.00", "10.65")]


@pytest.mark.parametrize(
    ("transform", "type_", "values"),
    [
        ("identity", pa.uuid(), IDS),
        ("identity", pa.binary(), [b"", b"/\xff"]),
        ("identity", pa.bool_(), [False, True]),
        ("identity", pa.time64("us"), [0, 5]),
        ("identity", pa.timestamp("us", "UTC"), [-1, 5]),
        ("identity", pa.decimal128(9, 2), PRICES),
        ("truncate[2]", pa.binary(), [b"", b"\xff\1\2", b"\xff\1\3", b"a"]),
        ("truncate[2]", pa.string(), ["", "é😀x"]),
        ("truncate[50]", pa.decimal128(9, 2), PRICES),
        ("void", pa.int64(), [1, 2]),
        *((unit, pa.timestamp("us"), MICROS) for unit in ("year", "month", "day", "hour")),
    ],
    ids=lambda x: "" if isinstance(x, list) else str(x),
)
def test_each_row_is_in_its_partition(tmp_path, transform, type_, values):
    values = [*values, None]
    data = pa.table({"k": range(len(values)), "x": pa.array(values, type_)})
    table = iceberg_table(tmp_path, data.schema, f"{transform}(x)")
    djoin.write(data, table, append=True)
    djoin.upsert(table, data[:1], "k")
    of_value = transforms.parse_transform(transform).transform(table.schema().find_type("x"))
    found = {
        k: file.partition[0]
        for file in data_files(table)
        for k in pq.ParquetFile(file.file_path[7:]).read()["k"].to_pylist()
    }
    assert found == dict(enumerate(map(of_value, values)))
    assert rows(djoin.read(table)) == rows(data.to_pandas(types_mapper=pd.ArrowDtype))


@pytest.mark.parametrize("version", [1, 2])
def test_writes_after_a_partition_column_was_dropped(tmp_path, version):
    data = pa.table({"k": [1, 2, 3], "gone": ["a", "b", "c"], "v": [0, 0, 0]})
    schema = iceberg_table(tmp_path, data.schema).schema()
    properties = {"format-version": str(version)}
    table = open_catalog(tmp_path).create_table("db.u", schema, properties=properties)
    table.update_spec().add_identity("gone").commit()
    table.append(data)
    table.update_spec().remove_field("gone").commit()  # Version 1 keeps it, as a void one.
    table.update_schema().delete_column("gone").commit()
    djoin.write(pd.DataFrame({"k": [4], "v": 1}), table, append=True)
    djoin.upsert(table, pd.DataFrame({"k": [1], "v": 2}), "k")
    expected = Counter([(1, 2), (2, 0), (3, 0), (4, 1)])
    assert rows(djoin.read(table)) == rows(table.scan().to_pandas()) == expected
    assert sorted(x.partition[0] for x in data_files(table) if x.spec_id == 1) == ["b", "c"]
    djoin.write(pd.DataFrame({"k": [5], "v": 3}), table, overwrite=True)
    assert rows(table.scan().to_pandas()) == Counter([(5, 3)])
    assert table.current_snapshot().summary["total-records"] == "1"


def test_write_defaults(tmp_path, client):
    table, day = iceberg_table(tmp_path, pa.schema({"k": pa.int64()})), dt.date(2026, 1, 2)
    with table.update_schema() as update:
        update.add_column("n", types.IntegerType(), required=True, default_value=7)
        update.add_column("day", types.DateType())
    table.update_schema().set_default_value("day", day).commit()
    djoin.write(pd.DataFrame({"k": [1, 2]}), table, append=True)
    given = pa.table({"k": [3, 4], "n": [2**40, 0], "day": [None, day.replace(day=9)]})
    djoin.write(given, table, append=True)
    djoin.upsert(table, pd.DataFrame({"k": [4], "gone": True}), "k", delete="gone")
    djoin.write(pd.DataFrame({"k": [5]}), table, append=True)
    stored = [x.values() for file in files_of(table) for x in pq.read_table(file).to_pylist()]
    assert sorted(map(tuple, stored)) == [(1, 7, day), (2, 7, day), (3, 2**40, None), (5, 7, day)]


def test_the_write_default_of_a_nested_field_is_refused(tmp_path):
    whole = pa.table({"l": [[{"x": 1, "y": 2}]]})
    table = iceberg_table(tmp_path, whole.schema)
    table.update_schema().set_default_value(("l", "element", "y"), 7).commit()
    with pytest.raises(djoin.InputError, match="default of 'l.element.y'.* that field"):
        djoin.write(pa.table({"l": [[{"x": 1}]]}), table, append=True)
    djoin.write(whole, table, append=True)
    assert table.scan().to_arrow().to_pylist() == whole.to_pylist()
