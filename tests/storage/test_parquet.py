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


@pytest.mark.parametrize("words", [["view", "purchase"], ["a", None], ["", "é" * 40], [None, None]])
@pytest.mark.parametrize("type_", [pa.string(), pa.large_string()])
def test_repeated_text_is_spelt_out(tmp_path, words, type_):
    table = pa.table({"w": pa.array(words * 2000, type_)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=1500)
    found = djoin.read(tmp_path).compute().w
    assert found.dtype == "str"
    assert pa.array(found).to_pylist() == words * 2000
