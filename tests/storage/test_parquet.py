import cProfile
from collections import Counter
from decimal import Decimal

import dask
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from tests.support import keyed, rows


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def test_no_value_changes(tmp_path):
    columns = {
        "id": [2**53 + 1, None],
        "flag": [True, None],
        "list": [[2**53 + 1, None], None],
        "struct": [{"a": 1}, None],
        "price": [Decimal("1.10"), None],
        "bytes": [b"\xff", None],
        "nothing": [None, None],
        "word": pa.array(["a", None]).dictionary_encode(),
    }
    found = djoin.read(write(tmp_path / "a.parquet", **columns)).compute()
    for name, values in columns.items():
        assert [found[name][0], None] == pa.array(values).to_pylist()
    assert found.iloc[1].isna().all()


@pytest.mark.parametrize(
    "index", [None, pd.RangeIndex(5, 11, 2, name="i"), pd.Index(list("abc"), name="i"), [7, 3, 5]]
)
def test_pandas_dtypes_and_index_come_back(tmp_path, index):
    frame = pd.DataFrame(
        {
            "a": pd.array([1, 2, 3], "Int8"),
            "t": pd.date_range("2024", periods=3, tz="Asia/Tokyo"),
            "p": pd.period_range("2024", periods=3, freq="D"),
            "s": list("xyz"),
        },
        index,
    )
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    with dask.config.set({"djoin.partition-size": 1}):
        found = djoin.read(tmp_path)
    assert found.npartitions == 3
    pd.testing.assert_frame_equal(found.compute(), frame, check_freq=False)


def test_files_come_in_number_order_without_markers(tmp_path):
    for i in (10, 2, 1):
        write(tmp_path / f"part.{i}.parquet", k=[i])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.1.parquet.crc").touch()
    for path in (tmp_path, tmp_path / "*.parquet", f"file://{tmp_path}"):
        assert djoin.read(path).compute().k.tolist() == [1, 2, 10]


def test_folder_names_are_columns(tmp_path):
    write(tmp_path / "day=1/code=007/a.parquet", v=[1])
    write(tmp_path / "day=__HIVE_DEFAULT_PARTITION__/code=a%20b/a.parquet", v=[2])
    assert rows(djoin.read(tmp_path)) == Counter([(1, 1, "007"), (2, None, "a b")])


def test_files_of_different_widths_and_column_orders(tmp_path):
    pd.DataFrame({"k": pd.array([1], "Int8"), "v": ["a"]}).to_parquet(tmp_path / "0.parquet")
    write(tmp_path / "1.parquet", v=["b"], k=[2**40])
    write(tmp_path / "2.parquet", v=[None], k=[3])
    assert rows(djoin.read(tmp_path)) == Counter([(1, "a"), (2**40, "b"), (3, None)])


@pytest.mark.parametrize("value", [2**53 + 1, True, "a", Decimal("1.10"), [1], {"a": 1}], ids=repr)
def test_a_column_added_in_a_later_part(tmp_path, value):
    write(tmp_path / "0.parquet", k=[1])
    write(tmp_path / "1.parquet", k=[2], new=[value])
    for frame in (djoin.read(tmp_path), djoin.join(tmp_path, keyed([1, 2]))):
        found = frame.compute().sort_values("k")
        assert pa.array(found.new).to_pylist() == [None, value]
    assert djoin.read(tmp_path, columns=["new"]).compute().new.isna().tolist() == [True, False]


@pytest.mark.parametrize("categorical", [0, 1])
@pytest.mark.parametrize("values", [["a", "b"], [5, 2**53 + 1]], ids=["text", "numbers"])
def test_one_part_categorical_and_another_plain(tmp_path, categorical, values):
    for i, value in enumerate(values):
        column = pd.Series([value], dtype="category" if i == categorical else None)
        pd.DataFrame({"k": column}).to_parquet(tmp_path / f"{i}.parquet")
    expected = {(value,): 1 for value in values}
    assert rows(djoin.read(tmp_path)) == rows(djoin.join(tmp_path, keyed(values))) == expected


@pytest.mark.parametrize("stored", [0, 1])
@pytest.mark.parametrize("name", [None, "i"])
def test_only_one_part_stores_pandas_index(tmp_path, stored, name):
    frame = pd.DataFrame({"k": range(4)}).rename_axis(name)
    parts = [frame.iloc[[0, 1, 3]] if i == stored else frame for i in range(2)]
    for i, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{i}.parquet")
    assert len(pq.read_schema(tmp_path / f"{stored}.parquet")) == 2
    pd.testing.assert_frame_equal(djoin.read(tmp_path).compute(), pd.concat(parts))
    assert rows(djoin.join(tmp_path, keyed([2, 3]))) == {(2,): 1, (3,): 2}


def test_only_one_part_stores_an_index_of_text(tmp_path):
    pd.DataFrame({"k": [1]}, ["a"]).to_parquet(tmp_path / "0.parquet")
    write(tmp_path / "1.parquet", k=[2])
    assert rows(djoin.read(tmp_path)) == {(1,): 1, (2,): 1}


def test_parts_whose_nested_columns_differ(tmp_path):
    first = [{"a": 1, "none": [None, None]}, {"a": 2, "none": [None, None, None]}]
    write(tmp_path / "0.parquet", s=first)
    write(tmp_path / "1.parquet", s=[{"a": 0.5, "none": [None], "new": "x"}])
    expected = [*(x | {"new": None} for x in first), {"a": 0.5, "none": [None], "new": "x"}]
    assert djoin.read(tmp_path).compute().s.tolist() == expected


def test_parts_with_no_rows(tmp_path):
    pq.ParquetWriter(tmp_path / "0.parquet", pa.schema({"k": pa.int64()})).close()
    write(tmp_path / "1.parquet", k=[1])
    pd.DataFrame({"k": []}, dtype=object).to_parquet(tmp_path / "2.parquet")
    assert rows(djoin.join(tmp_path, keyed([1]))) == {(1,): 1}


def calls_to_open(path):
    """Count the calls of functions, which unlike a time are the same on every run."""
    with cProfile.Profile() as profile:
        djoin.read(path)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("value", [1, "a"])
def test_opening_takes_work_in_proportion_to_the_columns(tmp_path, monkeypatch, value):
    built = []  # Arrow builds the whole schema at each use, and that counts as no call.

    class Reader(pq.ParquetReader):
        @property
        def schema_arrow(self):
            built.append(self)
            return super().schema_arrow

    monkeypatch.setattr(pq, "ParquetReader", Reader)
    paths = [tmp_path / f"{count}.parquet" for count in (1, 200, 2000)]
    for path in paths:
        pd.DataFrame({f"c{i}": [value] for i in range(int(path.stem))}).to_parquet(path)
    _, narrow, wide = map(calls_to_open, paths)
    assert wide < 11 * narrow
    assert len(built) == len(paths)


@pytest.mark.parametrize(("columns", "words"), [({"k": ["a"]}, "type"), ({"j": [1]}, "column 'j'")])
def test_files_that_disagree(tmp_path, columns, words):
    write(tmp_path / "0.parquet", k=[1])
    write(tmp_path / "1.parquet", **columns)
    with pytest.raises(djoin.InputError, match=rf"1\.parquet.*{words}"):
        djoin.read(tmp_path)


def test_broken_and_changed_files_are_named(tmp_path):
    path = write(tmp_path / "a.parquet", k=[1])
    result = djoin.join(path, keyed([1]))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(djoin.InputError, match=r"a\.parquet changed"):
        result.compute()
    with pytest.raises(djoin.InputError, match=r"a\.parquet as Parquet"):
        djoin.read(path)


def test_a_page_that_fails_its_checksum(tmp_path):
    path, options = tmp_path / "a.parquet", {"compression": "none", "write_statistics": False}
    pq.write_table(pa.table({"k": ["right"]}), path, write_page_checksum=True, **options)
    path.write_bytes(path.read_bytes().replace(b"right", b"wrong"))
    with pytest.raises(djoin.InputError, match=r"a\.parquet.*checksum"):
        djoin.read(path).compute()


@pytest.mark.parametrize("words", [["view", "purchase"], ["a", None], ["", "é" * 40], [None, None]])
@pytest.mark.parametrize("type_", [pa.string(), pa.large_string()])
def test_repeated_text_is_spelt_out(tmp_path, words, type_):
    table = pa.table({"w": pa.array(words * 2000, type_)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=1500)
    found = djoin.read(tmp_path).compute().w
    assert found.dtype == "str"
    assert pa.array(found).to_pylist() == words * 2000
