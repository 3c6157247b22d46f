"""``upsert``: what it changes, what it leaves alone, and what it refuses."""

import datetime as dt
import uuid
from collections import Counter
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from tests.frame.key_types import KEY_TYPES
from tests.support import cut, rows
from tests.tables.support import LAYOUTS, files_of, stored, table_of

OLD = pd.DataFrame({"k": range(30), "v": range(100, 130), "at": 5})
SOME = ["hash", "no key", "iceberg buckets"]


def changes(*found, columns=("k", "v", "at")):
    return pd.DataFrame(found, columns=list(columns))


def counts(inserted=0, updated=0, deleted=0):
    return {"inserted": inserted, "updated": updated, "deleted": deleted}


@pytest.mark.parametrize("layout", ["hash", "range", "iceberg buckets"])
def test_only_the_files_that_lose_a_row_are_rewritten(tmp_path, layout):
    table = table_of(OLD, tmp_path, layout)
    before = set(files_of(table))
    assert djoin.upsert(table, changes((3, 0, 5))) == counts(updated=1)
    after = set(files_of(table))
    assert len(before - after) == len(after - before) == 1
    assert djoin.upsert(table, changes((3, 1, 4)), latest="at") == counts()
    assert djoin.upsert(table, OLD[:0]) == counts()
    assert set(files_of(table)) == after
    assert djoin.upsert(table, changes((77, 0, 5))) == counts(inserted=1)
    assert set(files_of(table)) > after


@pytest.mark.parametrize("layout", SOME)
def test_a_key_that_is_stored_twice_or_null(tmp_path, layout):
    old = changes((1, 0, 1), (1, 0, 3), (2, 0, 1), (2, 0, 3), (3, 0, 0), (3, 0, 0), (None, 0, 0))
    table = table_of(old.astype("Int64"), tmp_path, layout)
    new = changes((1, 7, 2, False), (2, 7, 3, None), (3, None, 0, True), columns=[*OLD, "gone"])
    assert djoin.upsert(table, new, "k", latest="at", delete="gone") == counts(0, 2, 2)
    assert stored(table) == Counter([(1, 0, 1), (1, 0, 3), (2, 7, 3), (None, 0, 0)])


@pytest.mark.parametrize("layout", [*SOME, "other key"])
def test_deletions_need_only_the_key_and_may_empty_the_table(tmp_path, layout):
    table = table_of(OLD, tmp_path, layout)
    with pytest.raises(djoin.InputError, match="has the column 'v', but the changes don't"):
        djoin.upsert(table, OLD[["k"]].assign(gone=OLD.k > 0), "k", delete="gone")
    assert djoin.upsert(table, OLD[["k"]].assign(gone=True), "k", delete="gone") == counts(0, 0, 30)
    assert (stored(table), list(djoin.read(table).columns)) == (Counter(), list(OLD))
    assert djoin.upsert(table, OLD, "k") == counts(30)
    assert stored(table) == rows(OLD)


@pytest.mark.parametrize("layout", ["hash", "iceberg buckets"])
def test_a_key_of_more_columns_than_the_buckets_have(tmp_path, layout):
    table = table_of(OLD[:2], tmp_path, layout)
    assert djoin.upsert(table, changes((0, 1, 5), (0, 2, 6)), ["at", "k"]) == counts(1, 1)
    assert stored(table) == Counter([(0, 1, 5), (0, 2, 6), (1, 101, 5)])


BAD = [
    (changes((1, 0, 0), (2, 0, 0), (1, 0, 0)), {}, djoin.ValidationError, "one change: 1.*latest="),
    (changes((1, 0, 0), (None, 0, 0)), {}, djoin.ValidationError, "null in their key"),
    (changes((1, 0, 0), (2, 0, None)), {"latest": "at"}, djoin.ValidationError, "null 'at'.* 2"),
    (
        changes((1, 0, 9), (1, 0, 9), (2, 0, 9), (2, 1, 9)),
        {"latest": "at"},
        djoin.ValidationError,
        "key 2 has changes that differ",
    ),
    (
        changes((1, 0, 9), (1, 0, 9)).assign(gone=[True, False]),
        {"latest": "at", "delete": "gone"},
        djoin.ValidationError,
        "key 1 has changes that differ",
    ),
    (OLD.assign(new=1), {"latest": "new"}, djoin.ValidationError, "stored rows have a null 'new'"),
    (OLD.assign(v=[1] * 29 + [0.5]), {}, djoin.InputError, "Column 'v' is int64 .* don't fit"),
    (OLD.assign(v="1"), {}, djoin.InputError, "Column 'v' is int64 .* don't fit"),
    (changes((1.5, 0, 0)), {}, djoin.InputError, "Column 'k' is int64 .* don't fit"),
    (OLD.astype({"k": str}), {}, djoin.KeyTypeError, "text never equals number"),
    (OLD.astype({"at": str}), {"latest": "at"}, djoin.KeyTypeError, "text never equals number"),
    (OLD.rename(columns={"v": "w"}), {}, djoin.InputError, "has the column 'v'"),
    (OLD, {"latest": "when"}, djoin.InputError, "no column 'when'"),
    (OLD.assign(gone=1), {"delete": "gone"}, djoin.InputError, "names a boolean column"),
    (OLD, {"delete": "v"}, djoin.InputError, "isn't stored"),
]


@pytest.mark.parametrize("layout", SOME)
def test_bad_changes_change_nothing(tmp_path, layout):
    table = table_of(OLD, tmp_path, layout)
    files = {path for path in tmp_path.rglob("*") if path.is_file()}
    for frame, options, error, words in BAD:
        with pytest.raises(error, match=words):
            djoin.upsert(table, cut(frame, 2), "k", **options)
        assert {path for path in tmp_path.rglob("*") if path.is_file()} == files
    assert stored(table) == rows(OLD)


def test_what_cant_be_upserted_into(tmp_path):
    with pytest.raises(FileNotFoundError, match="no dataset .* djoin.write"):
        djoin.upsert(tmp_path / "none", OLD)
    assert not (tmp_path / "none").exists()
    with pytest.raises(djoin.InputError, match="no key of its own. Pass on="):
        djoin.upsert(table_of(OLD, tmp_path / "plain", "no key"), OLD)
    folder = tmp_path / "custom"
    djoin.write(OLD, folder, on="k", partitioner=djoin.CustomPartitioner(lambda k: k % 2, 2))
    with pytest.raises(djoin.InputError, match="custom partitioner.* djoin.compact"):
        djoin.upsert(folder, OLD)
    djoin.compact(folder, partitioner=djoin.HashPartitioner(2))
    assert djoin.upsert(folder, OLD) == counts(updated=30)


@pytest.mark.parametrize("name", [name for name in KEY_TYPES if "object" not in name])
def test_every_key_type(tmp_path, name):
    keys = pd.DataFrame({f"k{i}": pools[0] for i, pools in enumerate(KEY_TYPES[name])})
    keys = keys.dropna().drop_duplicates().iloc[:3]
    djoin.write(keys[:2].assign(v=0), tmp_path, on=list(keys), sort=True)
    assert djoin.upsert(tmp_path, keys[1:].assign(v=1)) == counts(len(keys) - 2, 1)
    assert sorted(djoin.read(tmp_path).v.compute()) == [0, 1, 1][: len(keys)]


@pytest.mark.parametrize("sort", [False, True])
def test_rewritten_rows_keep_their_values_and_dtypes(tmp_path, sort):
    pq.write_table(pa.table({"id": pa.array([uuid.uuid4().bytes] * 3, pa.uuid())}), tmp_path / "u")
    frame = pd.DataFrame(
        {
            "id": djoin.read(tmp_path / "u", format="parquet").compute().id,
            "kind": pd.Categorical(["b", None, "a"]),
            "price": [Decimal("1.50"), None, Decimal("123.25")],
            "day": [dt.date(9999, 12, 31), None, dt.date(1, 1, 1)],
            "zoned": pd.to_datetime(["2026-01-01", None, "2026-07-01"]).tz_localize("Europe/Oslo"),
            "month": pd.period_range("2026-01", periods=3, freq="M"),
            "big": pd.array([2**63 + 1, None, 0], "UInt64"),
            "tags": [[1], None, []],
            "k": [1, 2, 3],
        }
    ).set_index("k")
    djoin.write(frame, tmp_path / "t", on="k", partitioner=djoin.HashPartitioner(1), sort=sort)
    before = djoin.read(tmp_path / "t").compute()
    for again in (frame[1:2], frame[:1].reset_index(), tmp_path / "t"):
        djoin.upsert(tmp_path / "t", again)
        after = djoin.read(tmp_path / "t").compute().sort_index()
        pd.testing.assert_frame_equal(after, before, check_categorical=False)


def test_changes_from_a_text_file_take_the_tables_types(tmp_path):
    at = pd.to_datetime(["2026-01-02 10:00"] * 3)
    djoin.write(pd.DataFrame({"k": ["007", "7", "8"], "at": at}), tmp_path / "t", on="k")
    lines = "K,AT,Gone", "7,2026-01-03,false", "007,2026-01-01,", "8,2026-01-02T10:00,TRUE"
    (tmp_path / "day.csv").write_text("\n".join(lines))
    found = djoin.upsert(tmp_path / "t", tmp_path / "day.csv", latest="at", delete="gone")
    assert found == counts(0, 1, 1)
    assert stored(tmp_path / "t") == Counter([("007", at[0]), ("7", pd.Timestamp("2026-01-03"))])
    assert djoin.upsert(tmp_path / "t", pl.DataFrame({"k": ["9"], "at": at[:1]})) == counts(1)


def test_a_misplaced_stored_row_is_an_error_whose_advice_works(tmp_path):
    table = table_of(OLD, tmp_path, "range")
    manifest = tmp_path / "_djoin.json"
    manifest.write_text(manifest.read_text().replace('"20"', '"10"'))
    advice = "holds the key 10.* djoin.compact with another number of buckets"
    with pytest.raises(djoin.LayoutError, match=advice):
        djoin.upsert(table, changes((7, 0, 0)))
    with pytest.raises(djoin.LayoutError, match=advice):
        djoin.join(table, OLD, on="k", strategy="shuffle").compute()
    djoin.compact(table, partitioner=djoin.HashPartitioner(5))
    assert len(djoin.join(table, OLD, on="k", strategy="shuffle").compute()) == len(OLD)
    assert djoin.upsert(table, changes((10, 0, 0))) == counts(0, 1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_changes_may_be_made_from_the_table(tmp_path, layout):
    table = table_of(OLD, tmp_path, layout)
    hit = djoin.join(table, pd.DataFrame({"k": [4, 25]}), "k")
    assert djoin.upsert(table, hit.assign(v=-hit.v), "k") == counts(updated=2)
    assert stored(table) == rows(OLD.assign(v=OLD.v.mask(OLD.k.isin([4, 25]), -OLD.v)))
