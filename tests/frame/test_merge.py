"""The merge join on sorted, almost sorted and unsorted input."""

from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from tests.support import HOWS, expected_pairs, keyed, parquet_reads, partitions, rows


def write(folder, files, label="n", type_=None, **options):
    folder.mkdir()
    start = 0
    for i, keys in enumerate(files):
        table = pa.table({"k": pa.array(keys, type_), label: np.arange(start, start + len(keys))})
        pq.write_table(table, folder / f"part.{i}.parquet", **options)
        start += len(keys)
    return folder


@pytest.mark.parametrize("read", [str, djoin.read, dd.read_parquet])
def test_a_key_that_spans_files(tmp_path, read):
    left = read(write(tmp_path / "left", [[1, 1, 2, 2], [2, 2, 3, 3]]))
    assert len(djoin.join(left, keyed([1, 2, 3], 3), "k", strategy="merge")) == 8


def test_divisions_that_a_key_spans(tmp_path):
    for i, keys in enumerate([[1, 1, 2, 2], [2, 2, 3, 3]]):
        pd.DataFrame({"a": 0}, pd.Index(keys, name="k")).to_parquet(tmp_path / f"{i}.parquet")
    left = dd.read_parquet(tmp_path, calculate_divisions=True).assign(b=1)
    right = dd.from_pandas(pd.DataFrame({"c": 0}, pd.Index([1, 2, 3], name="k")), 3)
    result = djoin.join(left, right, "k")
    assert (djoin.explain(result).strategy, len(result)) == ("merge", 8)


def test_false_divisions_are_an_error():
    left = dd.from_map(lambda k: pd.DataFrame({"a": 0}, k), [[1, 9], [3, 4]], divisions=(1, 3, 4))
    right = dd.from_pandas(pd.DataFrame({"b": range(10)}), 2)
    with pytest.raises(djoin.LayoutError, match="key 9 lies outside .* partition 0 of the left"):
        djoin.join(left, right, left_index=True, right_index=True).compute()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ([1, 4, 2, 5, 3, 6], "left side .* partition 0 reaches 4, but partition 1 starts at 2"),
        ([1, 2, 4, 3, 5, 6], "left side .* partition 1, 3.* comes after 4"),
        ([1, None, 3, 4, 5, 6], "partition 0 reaches null"),
        ([None, 1, 3, 4, 5, 6], "comes after null"),
    ],
)
def test_a_false_claim_of_order(keys, words):
    with pytest.raises(djoin.LayoutError, match=words):
        djoin.join(keyed(keys, 3), keyed(range(1, 7), 2), "k", strategy="merge").compute()


def test_files_unsorted_inside(tmp_path):
    left = write(tmp_path / "left", [[3, 1, 2], [6, 4, 5]])
    right = write(tmp_path / "right", [[2, 1], [5, 3, 4]])
    result = djoin.join(left, right, "k")
    assert djoin.explain(result).strategy == "merge"
    assert result.compute().k.tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(djoin.LayoutError, match=r"row group 0 of .*part\.\d\.parquet"):
        djoin.join(left, right, "k", strategy="merge").compute()


def test_a_composite_key_out_of_order_across_files(tmp_path):
    left = tmp_path / "left"
    left.mkdir()
    pd.DataFrame({"k": [0, 1], "j": [0, 9]}).to_parquet(left / "0.parquet")
    pd.DataFrame({"k": [1, 2], "j": [1, 0]}).to_parquet(left / "1.parquet")
    assert len(djoin.join(left, left)) == 4
    with pytest.raises(djoin.LayoutError, match=r"\(1, 1\) comes after \(1, 9\)"):
        djoin.join(left, left, strategy="merge").compute()


def test_files_and_row_groups_that_cant_match_go_unread(tmp_path, monkeypatch):
    left = write(tmp_path / "left", np.arange(40).reshape(4, 10), row_group_size=5)
    right = write(tmp_path / "right", [[11], [12]])
    read = parquet_reads(monkeypatch)
    result = djoin.join(left, right, "k")
    assert result.compute().k.tolist() == [11, 12]
    assert sum(map(len, read)) == 5 + 2
    assert "3 whole files" in " ".join(str(djoin.explain(result)).split())


def test_a_tasks_rows_dont_grow_with_the_input(tmp_path):
    left = write(tmp_path / "left", np.arange(3000).reshape(30, 100))
    right = write(tmp_path / "right", np.array_split(np.arange(3000), 7))
    assert {len(part) for part in partitions(djoin.join(left, right, "k"))} == {100}


TYPES = {
    "int": (pa.int32(), int),
    "float": (pa.float64(), float),
    "text": (pa.string(), lambda i: "aé😀"[i // 7] + str(i % 7)),
    "time": (pa.timestamp("ns", "Europe/Paris"), lambda i: 10**18 + i),
    "uint": (pa.uint64(), lambda i: 2**63 - 9 + i),
    "decimal": (pa.decimal128(9, 2), int),
}


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_sorted_files(tmp_path, kind, seed):
    rng, (type_, make) = np.random.default_rng(seed), TYPES[kind]
    sides, paths = [], []
    for label in "lr":
        low = int(rng.integers(0, 10))
        keys = [make(int(i)) for i in np.sort(rng.integers(low, low + 11, 40))]
        nulls = int(rng.integers(0, 4))
        sides.append([(key,) for key in keys] + [(None,)] * nulls)
        keys += [np.nan if kind == "float" else None] * nulls
        edges = [0, *np.sort(rng.integers(0, 40, 3)), len(keys)]
        files = [keys[edges[i] : edges[i + 1]] for i in range(4)]
        paths.append(write(tmp_path / label, files, label, type_, row_group_size=6))
    for how in HOWS:
        for strategy, nulls_equal in (("auto", False), ("merge", True)):
            result = djoin.join(*paths, "k", how=how, strategy=strategy, nulls_equal=nulls_equal)
            found = rows(result if "r" in result else result.assign(r=np.nan), "l", "r")
            assert found == Counter(expected_pairs(*sides, how, nulls_equal)), (how, strategy)
