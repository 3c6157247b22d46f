"""A write stores each value exactly, at any depth, or raises and commits nothing."""

import datetime as dt
import math
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.storage.tables.evolution import TableSchema
from tests.support import cut, in_turns, rows
from tests.tables.support import files_of, iceberg_table, stored
from tests.typed_values import (
    LEAVES,
    UnfitError,
    comparable,
    expected,
    random_array,
    random_type,
    similar_type,
)

UNREADABLE = "a null in place of a fixed-size list"
MONEY = pa.decimal128(9, 2)
STREET = pa.struct({"street": pa.string()})
ICEBERG_LEAVES = [pa.bool_(), pa.int32(), pa.int64(), pa.float32(), pa.float64(), MONEY]
ICEBERG_LEAVES += [pa.large_string(), pa.large_binary(), pa.date32(), pa.timestamp("us")]
ICEBERG_LEAVES += [pa.time64("us"), pa.decimal128(38, 20)]


def keyed(values, type_=None, start=0):
    values = values if isinstance(values, pa.Array) else pa.array(values, type_)
    return pa.table({"k": range(start, start + len(values)), "v": values})


def made_of(data, folder, kind, partitioner=None):
    """A table of these rows, in buckets by ``k``."""
    if kind == "iceberg":
        table = iceberg_table(folder, data.schema, "bucket[4](k)")
        djoin.write(data, table, append=True)
        return table
    partitioner = partitioner or djoin.HashPartitioner(4)
    djoin.write(data, folder, on="k", partitioner=partitioner, sort=kind == "sorted")
    return folder


def change(how, table, data):
    if how == "upsert":
        return djoin.upsert(table, data, "k")
    return djoin.write(data, table, **{how: True})


def values_in(table):
    """Each key's value, once djoin and pyarrow agree on it."""
    found = [pa.Table.from_pandas(djoin.read(table).compute())]
    found += [pq.ParquetFile(file).read() for file in files_of(table)]
    ours, *files = (
        {row["k"]: comparable(row["v"]) for row in part.select(["k", "v"]).to_pylist()}
        for part in found
    )
    theirs = {key: value for file in files for key, value in file.items()}
    # In a column of pandas' own floats, NaN and null are one.
    assert ours == {k: None if v == "NaN" and ours[k] is None else v for k, v in theirs.items()}
    return ours


NAIVE = dt.datetime(2026, 3, 1, 8, 15)
MISFITS = {
    "new field": (STREET, {"street": "a"}, {"street": "b", "door": 7}, "'door' is new, with 7"),
    "in a list": (
        pa.list_(STREET),
        [{"street": "a"}],
        [{"street": "b", "door": 7}],
        "'element.door' is new, with 7",
    ),
    "renamed field": (STREET, {"street": "a"}, {"road": "b"}, "'road' is new, with 'b'"),
    "text": (pa.struct({"n": pa.int64()}), {"n": 1}, {"n": "042"}, "'n' holds '042'"),
    "bytes": (pa.int64(), 1, b"042", "holds b'042'"),
    "zone": (
        pa.struct({"at": pa.timestamp("us", "UTC")}),
        {"at": NAIVE},
        {"at": NAIVE},
        "'at' holds 2026-03-01 08:15",
    ),
    "decimal": (MONEY, Decimal(1), 7.005, "holds 7.005"),
    "date": (pa.date32(), NAIVE.date(), NAIVE, "holds 2026-03-01 08:15"),
    "time of day": (pa.time64("us"), NAIVE.time(), NAIVE, "holds 2026-03-01 08:15"),
    "decimal in a float32": (pa.float32(), 1, Decimal("0.123456789012"), "holds 0.123456789012"),
    "required": (
        pa.struct([pa.field("n", pa.int64(), nullable=False)]),
        {"n": 1},
        {"n": None},
        "'n' holds a null, but is required",
    ),
}


@pytest.mark.parametrize("name", MISFITS)
@pytest.mark.parametrize("kind", ["dataset", "iceberg"])
def test_a_value_that_would_change_is_named_and_nothing_is_committed(tmp_path, kind, name):
    type_, old, new, words = MISFITS[name]
    table = made_of(keyed([old], type_), tmp_path, kind)
    files = files_of(table)
    for how in ["append", "upsert", *["overwrite"] * (kind == "iceberg")]:
        for data in (keyed([new]), pd.DataFrame({"k": [0], "v": [new]})):
            with pytest.raises(djoin.InputError, match=f"Column 'v' .*{words}"):
                change(how, table, data)
    assert sorted(map(str, tmp_path.rglob("*.parquet"))) == files_of(table) == files


@pytest.mark.parametrize("kind", ["dataset", "iceberg"])
def test_values_that_fit(tmp_path, kind):
    type_ = pa.struct({"price": MONEY, "day": pa.date32(), "note": pa.string()})
    table = made_of(keyed([None], type_), tmp_path, kind)
    given = {"day": dt.datetime(2026, 3, 1), "price": 19.99}
    for key, float_type in enumerate([pa.float32(), pa.float64()], 1):
        own = pa.struct({"day": pa.timestamp("ns"), "price": float_type})
        change(["append", "upsert"][key - 1], table, keyed([given], own, key))
    wanted = comparable({"price": Decimal("19.99"), "day": dt.date(2026, 3, 1), "note": None})
    assert values_in(table) == {0: None, 1: wanted, 2: wanted}


def test_a_null_that_arrow_couldnt_read_back(tmp_path):
    pair = pa.field("pair", pa.list_(pa.int64(), 2), nullable=False)
    values = [{"pair": [1, 2]}, None]
    table = made_of(keyed(values[:1], pa.struct([pair])), tmp_path / "t", "dataset")
    new = pa.table({"k": [1, 1], "v": values})
    with pytest.raises(djoin.InputError, match=UNREADABLE):
        djoin.write(new, table, append=True)
    with pytest.raises(djoin.InputError, match=UNREADABLE):
        djoin.write(keyed(values, pa.struct([pair])), tmp_path / "new")
    assert values_in(table) == {0: values[0]}
    assert values_in(made_of(keyed(values), tmp_path / "new", "dataset")) == dict(enumerate(values))


def test_a_categorical_that_is_null_or_absent_in_some_files(tmp_path):
    djoin.write(pd.DataFrame({"k": [0]}), tmp_path)
    for key, value in enumerate([pd.Categorical(["a"]), None], 1):
        djoin.write(pd.DataFrame({"k": [key], "v": value}), tmp_path, append=True)
    assert rows(djoin.read(tmp_path).compute()) == Counter([(0, None), (1, "a"), (2, None)])


def test_a_new_field_in_a_file_is_refused(tmp_path):
    table = made_of(keyed([{"street": "a"}]), tmp_path / "t", "dataset")
    (tmp_path / "new.jsonl").write_text('{"k": 0, "v": {"street": "b", "door": 7}}\n')
    pq.write_table(keyed([{"street": "b", "door": 7}]), tmp_path / "new.parquet")
    for name in ("new.jsonl", "new.parquet"):
        with pytest.raises(djoin.InputError, match="door"):
            djoin.upsert(table, tmp_path / name)


def test_a_new_column_keeps_the_fields_of_each_partition(tmp_path):
    table = made_of(keyed([1]), tmp_path, "dataset", djoin.HashPartitioner(1))
    new = pd.DataFrame({"k": [1, 2], "v": 1, "more": [{"a": 1}, {"b": 2}]})
    djoin.write(cut(new, 2), table, append=True)
    found = pa.array(djoin.read(table).compute().sort_values("k").more).to_pylist()
    assert found == [None, {"a": 1, "b": None}, {"a": None, "b": 2}]


def test_later_rows_dont_undo_the_types_that_earlier_ones_need():
    schema = TableSchema("t", pa.schema({"v": pa.decimal128(2, 1)}))
    given = [{"v": Decimal("123.5"), "new": "a"}, {"v": Decimal("0.25"), "new": None}]
    _, tables = schema.fitted([pa.Table.from_pylist([row]) for row in given], 10**6)
    assert pa.concat_tables(tables).to_pylist() == given


@pytest.mark.parametrize(
    "objects",
    [
        [NAIVE.date(), NAIVE],
        [NAIVE.date(), 5],
        [NAIVE, NAIVE.replace(tzinfo=dt.UTC)],
        [NAIVE.replace(tzinfo=dt.UTC), NAIVE],
        [dt.time(8, tzinfo=dt.UTC)],
        [pd.Timestamp(1)],
        [pd.Timedelta(1)],
        [b"a", "b"],
    ],
    ids=str,
)
def test_objects_that_arrow_would_change_to_give_them_one_type(tmp_path, objects):
    for name, values in ("v", objects), ("v.a.element", [None, {"a": objects}]):
        frame = pd.DataFrame({"v": pd.Series(values, dtype=object)})
        with pytest.raises(djoin.InputError, match=f"objects in '{name}' .* changes"):
            djoin.write(frame, tmp_path / "t")


PRICES = [Decimal(x) / 100 for x in range(1999, 2019)]
DAYS = [dt.date(2026, 3, day) for day in range(1, 21)]
MIDNIGHTS = list(pd.to_datetime(DAYS))
# The stored keys, and the same keys in another dtype.
KEYS = {
    "float": (pa.array(PRICES, MONEY), pd.Series(PRICES).astype("float64")),
    "float32": (pa.array(PRICES, MONEY), pd.Series(PRICES).astype("float32")),
    "float objects": (pa.array(PRICES, MONEY), pd.Series(map(float, PRICES), dtype=object)),
    "decimal objects": (pa.array(map(float, PRICES), pa.float32()), pd.Series(PRICES)),
    "decimal": (pa.array(map(float, PRICES)), pd.Series(PRICES, dtype=pd.ArrowDtype(MONEY))),
    "midnights": (pa.array(DAYS), pd.Series(MIDNIGHTS)),
    "categorical midnights": (pa.array(DAYS), pd.Series(MIDNIGHTS, dtype="category")),
    "date objects": (pa.array(MIDNIGHTS, pa.timestamp("us")), pd.Series(DAYS)),
}


@pytest.mark.parametrize(
    ("name", "kind", "as_index"),
    in_turns(4, KEYS, ["dataset", "sorted", "ranges", "iceberg", "other key"], [False, True]),
)
def test_keys_are_cast_before_they_are_placed_and_matched(tmp_path, name, kind, as_index):
    keys, given = KEYS[name]
    old, values = pa.table({"k": keys[:10], "v": [0] * 10}), keys.to_pylist()
    if kind == "other key" or (kind == "iceberg" and pa.types.is_floating(keys.type)):
        djoin.write(old, table := tmp_path, on="v")
    else:
        ranges = djoin.RangePartitioner(values[2::3]) if kind == "ranges" else None
        table = made_of(old, tmp_path, kind, ranges)
    new = pd.DataFrame({"k": given, "v": 1})
    new = new.set_index("k") if as_index else new
    djoin.write(cut(new[10:15], 2), table, append=True)
    counts = djoin.upsert(table, cut(new[5:].assign(v=2), 2), "k")
    assert counts == {"inserted": 5, "updated": 10, "deleted": 0}
    assert stored(table) == rows(pd.DataFrame({"k": values, "v": [0] * 5 + [2] * 15}))
    # This checks that each row is in its bucket.
    assert djoin.upsert(table, pa.table({"k": keys, "v": [3] * 20}), "k")["updated"] == 20


def test_keys_are_cast_on_worker_processes(tmp_path, client):
    test_keys_are_cast_before_they_are_placed_and_matched(tmp_path, "float32", "dataset", False)


def test_the_key_of_the_buckets_and_the_version_are_cast_too(tmp_path):
    old = pa.table({"k": DAYS, "id": range(20), "price": pa.array(PRICES, MONEY)})
    table = made_of(old, tmp_path, "dataset")
    new = pd.DataFrame({"k": MIDNIGHTS, "id": range(20), "price": np.float32(20.01)})
    assert djoin.upsert(table, new, "id", latest="price")["updated"] == 3
    assert djoin.upsert(table, old)["updated"] == 20


def test_a_key_that_doesnt_fit_is_refused_unless_it_widens_the_column(tmp_path):
    table = made_of(pa.table({"k": pa.array(PRICES, MONEY)}), tmp_path, "dataset")
    for how in ("append", "upsert"):
        with pytest.raises(djoin.InputError, match="Column 'k' .* holds 7.005"):
            change(how, table, pd.DataFrame({"k": [19.99, 7.005]}))
    assert djoin.upsert(table, pd.DataFrame({"k": [Decimal("7.005")]}))["inserted"] == 1


@pytest.mark.parametrize("kind", ["dataset", "iceberg"])
def test_a_column_that_differs_only_in_letter_case(tmp_path, kind):
    old = keyed([1]).to_pandas()
    table = made_of(keyed([1]), tmp_path, kind)
    djoin.write(old.assign(note="a"), table, append=True)
    for how, new in [
        ("append", old.assign(Note="b")),
        ("upsert", old.assign(note="a", Note="b")),
        ("append", old.assign(more=1, MORE=2)),
    ]:
        with pytest.raises(djoin.InputError, match="(Note|MORE)' .* letter case.* Rename it"):
            change(how, table, new)
    djoin.write(old.assign(Note="b").rename(columns={"Note": "note"}), table, append=True)
    assert stored(table) == Counter([(0, 1, None), (0, 1, "a"), (0, 1, "b")])


@pytest.mark.parametrize("kind", ["dataset", "iceberg"])
def test_racing_appends_cant_add_a_column_in_two_letter_cases(tmp_path, kind):
    old, table = keyed([1]).to_pandas(), made_of(keyed([1]), tmp_path, kind)
    late = djoin.write(old.assign(Note="b"), table, append=True, compute=False)
    djoin.write(old.assign(note="a"), table, append=True)
    with pytest.raises(djoin.InputError, match="Another write|letter case"):
        late.compute()
    files_of(table)  # It refreshes pyiceberg's object.
    assert stored(table) == Counter([(0, 1, None), (0, 1, "a")])


@pytest.mark.parametrize(
    ("type_", "wrap"),
    [
        (pa.list_(pa.float64()), lambda x: [1.0, x]),
        (pa.struct({"a": pa.list_(pa.float32(), 1)}), lambda x: {"a": [x]}),
        (pa.map_(pa.string(), pa.float64()), lambda x: [("a", x)]),
    ],
)
def test_a_change_with_a_nested_nan_may_be_delivered_twice(tmp_path, type_, wrap):
    def twice(*values):
        return pa.table({"k": [0, 0], "at": [1, 1], "v": pa.array(map(wrap, values), type_)})

    table = made_of(twice(0.0, 0.0)[:1], tmp_path, "dataset")
    assert djoin.upsert(table, twice(math.nan, math.nan), latest="at")["updated"] == 1
    assert values_in(table) == {0: comparable(wrap(math.nan))}
    for other in (None, 0.0):
        with pytest.raises(djoin.ValidationError, match="changes that differ"):
            djoin.upsert(table, twice(math.nan, other), latest="at")


def is_written(folder, kind, seed):
    """Whether random values were taken. They come back equal, or else nothing has changed."""
    rng = np.random.default_rng(seed)
    type_ = random_type(rng, ICEBERG_LEAVES if kind == "iceberg" else LEAVES)
    old, new = random_array(rng, type_, 3), random_array(rng, similar_type(rng, type_), 3)
    try:
        table = made_of(keyed(old), folder, kind, djoin.HashPartitioner(2))
    except djoin.InputError as error:
        if UNREADABLE not in str(error):
            raise
        return False
    # Parquet has no seconds, and Iceberg no lists of a fixed size.
    type_ = pq.read_schema(files_of(table)[0]).field("v").type
    before, files = values_in(table), files_of(table)
    assert before == dict(enumerate(read_back(old, old.type)))
    how, start = [("append", 3), ("upsert", 2)][seed % 2]
    try:
        change(how, table, keyed(new, start=start))
    except djoin.InputError as error:
        assert (files_of(table), values_in(table)) == (files, before)
        if UNREADABLE not in str(error):
            with pytest.raises(UnfitError):
                read_back(new, type_)
        return False
    if kind != "iceberg" and seed % 3 == 0:
        djoin.compact(table)
    if not pa.types.is_nested(type_):
        type_ = widest_in(table, type_)
    assert values_in(table) == before | dict(enumerate(read_back(new, type_), start))
    return True


def read_back(array, type_):
    values = [expected(x, array.type, type_) for x in array.to_pylist()]
    return [None if x == "NaN" else x for x in values]


def widest_in(table, type_):
    """The type of a flat column, which a write may have widened."""
    found = djoin.read(table).v.dtype
    if isinstance(found, pd.ArrowDtype):
        return found.pyarrow_dtype
    if found.kind in "iuf":
        return pa.from_numpy_dtype(getattr(found, "numpy_dtype", found))
    if pa.types.is_timestamp(type_):
        return pa.timestamp("ns" if type_.unit == "ns" else "us", type_.tz)
    return pa.duration("us") if pa.types.is_duration(type_) else type_


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("dataset", 40),
        ("sorted", 20),
        ("iceberg", 12),
        *(pytest.param(x, 600, marks=pytest.mark.exhaustive) for x in ("sorted", "iceberg")),
    ],
)
@pytest.mark.slow
def test_random_values_come_back_equal_or_are_refused(tmp_path, kind, count):
    seeds = range(1000 * count, 1001 * count)
    written = sum(is_written(tmp_path / str(seed), kind, seed) for seed in seeds)
    assert count / 3 <= written < count
