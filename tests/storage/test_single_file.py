"""A frame written as one file."""

from decimal import Decimal

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.storage.export.single_file import SingleFile


@pytest.fixture(autouse=True)
def _objects_stay_objects():
    with dask.config.set({"dataframe.convert-string": False}):
        yield


def frame_of(partitions, dtype=object):
    def partition(values):
        return pd.DataFrame({"v": pd.Series(values, dtype=dtype)})

    return dd.from_map(partition, partitions, meta=partition([]), enforce_metadata=False)


def written(frame, folder, client=None):
    SingleFile(folder / "out.parquet", overwrite=True).write_parquet(frame, client)
    return pq.read_table(folder / "out.parquet")["v"].to_pylist()


@pytest.mark.parametrize(
    ("partitions", "dtype"),
    [
        ([[None], [], ["a"], [None]], object),
        ([[1], [1.5]], object),
        ([[Decimal("1.5")], [Decimal("123.25")]], object),
        ([[[]], [[1, 2]]], object),
        ([[None], ["a"], [None], ["b"]], "category"),
        ([[None], [None]], object),
        ([[], [1], [None]], "Int64"),
        ([[], []], object),
    ],
)
def test_a_parquet_file_holds_every_partitions_values(tmp_path, partitions, dtype):
    expected = [value for values in partitions for value in values]
    assert written(frame_of(partitions, dtype), tmp_path) == expected


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_dataset_gets_its_types_in_the_same_way(tmp_path, dtype):
    djoin.write(frame_of([[None], ["a"]], dtype), tmp_path)
    assert pq.read_table(tmp_path)["v"].to_pylist() == [None, "a"]


def test_types_are_unified_on_a_cluster(tmp_path, client):
    assert written(frame_of([[None], [], ["a"]]), tmp_path, client) == [None, "a"]


@pytest.mark.parametrize("partitions", [[[1], ["1"]], [[True], [5]], [[0.5], [2**53 + 1]]])
def test_no_value_is_changed_to_fit_and_the_old_file_stays(tmp_path, partitions):
    written(frame_of([["old"]]), tmp_path)
    with pytest.raises(djoin.InputError, match="disagree on a column's type|don't fit"):
        written(frame_of(partitions), tmp_path)
    assert [pq.read_table(path)["v"].to_pylist() for path in tmp_path.iterdir()] == [["old"]]


def test_a_vanished_input_isnt_blamed_on_the_destination(tmp_path):
    (tmp_path / "a.csv").write_text("v\n1\n")
    frame = djoin.read(tmp_path / "a.csv")
    (tmp_path / "a.csv").unlink()
    with pytest.raises(djoin.InputError, match=r"^\S*a\.csv is gone"):
        SingleFile(tmp_path / "out.csv", overwrite=False).write_text(frame, None, spreadsheet=False)
    assert not list(tmp_path.iterdir())


def test_a_path_that_is_taken(tmp_path):
    (tmp_path / "a.csv").touch()
    with pytest.raises(djoin.InputError, match="already exists. Pass overwrite=True"):
        SingleFile(tmp_path / "a.csv", overwrite=False)
    with pytest.raises(djoin.InputError, match="is a folder"):
        SingleFile(tmp_path, overwrite=True)
