"""``read_parquet`` under ``accelerate`` gives Dask's rows, index, dtypes and partitions."""

import datetime as dt
from decimal import Decimal

import dask
import dask.dataframe as dd
import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.compat.fixes.scope import holds_djoin

TABLE = pa.table(
    {
        "id": range(8),
        "n": [1, None, 3, 4, 5, 6, 7, 8],
        "x": pa.array([0.1, None, 2.5, np.nan] * 2, pa.float32()),
        "flag": [True, None] * 4,
        "text": ["a", None, "b", "c"] * 2,
        "kind": pa.array(["u", "v"] * 4).dictionary_encode(),
        "day": [dt.date(2026, 1, 1 + i) for i in range(8)],
        "time": pa.array([dt.datetime(2026, 1, 1, i) for i in range(8)], pa.timestamp("ms", "UTC")),
        "price": [Decimal("1.50"), None] * 4,
        "blob": [b"x", None] * 4,
        "list": [[1, None], None, [], [2]] * 2,
        "point": [{"x": 1}, None] * 4,
    }
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for i in range(2):
        pq.write_table(TABLE[4 * i : 4 * i + 4], folder / f"{i}.parquet", row_group_size=2)
    return str(folder)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    frame = pd.DataFrame({"year": [2025, 2026] * 4, "shop": list("aabbccdd"), "v": range(8)})
    dd.from_pandas(frame, 2).to_parquet(
        folder := tmp_path_factory.mktemp("folders"), partition_on=["year", "shop"]
    )
    return str(folder)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"columns": ["text", "n"]},
        {"columns": "n"},
        {"index": "id"},
        {"index": "id", "calculate_divisions": True},
        {"index": "id", "calculate_divisions": True, "split_row_groups": True},
        {"index": False, "split_row_groups": True},
        {"dtype_backend": "pyarrow"},
        {"dtype_backend": "numpy_nullable"},
        {"filesystem": "arrow"},
        {"storage_options": {"auto_mkdir": True}},
    ],
    ids=str,
)
def test_options(same, files, options):
    is_fused = "filesystem" in options  # Dask then merges small files, and has a false meta.
    lazy = same(lambda: dd.read_parquet(files, **options), ordered=not is_fused)
    stock = dd.read_parquet(files, **options)
    assert holds_djoin(lazy.expr)
    assert lazy.divisions == stock.divisions
    assert djoin.explain(lazy).fallbacks == []
    assert is_fused or str(lazy.dtypes) == str(stock.dtypes)


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
@pytest.mark.parametrize(
    "filters",
    [
        [("n", ">", 3)],
        [("n", "!=", 3), ("id", "<=", 5)],
        [("n", "not in", [1, 4])],
        [("text", "!=", "a")],
        [("text", "in", ("a", "c"))],
        [("text", "in", {"c"})],
        [("text", "not in", ["a"])],
        [("kind", ">", "u")],
        [("x", ">", 0.1)],
        [("day", "<", dt.date(2026, 1, 4))],
        [("time", ">=", pd.Timestamp("2026-01-01 03:00", tz="UTC"))],
        [[("id", "=", 0)], [("price", "==", Decimal("1.5")), ("id", ">", 3)]],
    ],
    ids=str,
)
def test_filters(same, files, filters, filesystem):
    options = {"filters": filters, "filesystem": filesystem, "columns": ["id", "n", "kind"]}
    same(lambda: dd.read_parquet(files, **options), ordered=filesystem == "fsspec")


def test_filters_on_the_index_and_on_nulls(same, files):
    filters = [("id", ">", 0), ("x", "is", None)]
    same(lambda: dd.read_parquet(files, ["n"], filters, index="id"))


@pytest.mark.parametrize(
    "filters", [None, [("year", ">", 2025)], [[("shop", "=", "a")], [("v", ">", 5)]]], ids=str
)
@pytest.mark.filterwarnings("ignore:Merging dataframes")
def test_folders_give_categories(same, folders, filters):
    def job():
        return dd.read_parquet(folders, filters=filters)

    assert dict(same(job, ordered=True).dtypes) == dict(job().dtypes)
    same(lambda: job().merge(pd.DataFrame({"year": [2026], "w": [1]})).groupby("shop").w.sum())


@pytest.mark.parametrize(
    "then",
    [
        lambda f: f[f.id > 3][["n"]],
        lambda f: f[["id", "n", "flag"]].merge(pd.DataFrame({"id": [0, 2, 3]})),
        lambda f: f[["n"]].merge(f[["n", "id"]]),
        lambda f: f[f.n > 2].groupby("text").n.sum(),
        lambda f: f.groupby("n").id.max(),
        lambda f: f[["n", "id"]].dropna().assign(m=lambda g: g.n * g.id),
    ],
)
def test_integers_with_nulls_are_floats_whatever_rows_are_left(same, tmp_path, then):
    pq.write_table(TABLE, tmp_path / "one.parquet")
    same(lambda: then(dd.read_parquet(tmp_path)))


def test_large_integers_beside_nulls_stay_exact(tmp_path):
    for i, ids in enumerate([[2**53 + 1, None], [None, 1], [2**53 + 3, 2]]):
        pq.write_table(pa.table({"id": ids, "k": [0, 1]}), tmp_path / f"{i}.parquet")
    with djoin.accelerate(strict=True):
        frame = dd.read_parquet(tmp_path)
        merged = frame.merge(pd.DataFrame({"k": [0, 1]}))
    for lazy in frame, merged, merged[merged.id > 0]:
        assert sorted(lazy.compute().id.dropna()) == [1, 2, 2**53 + 1, 2**53 + 3]
    assert merged[merged.id > 2**53].id.max().compute() == 2**53 + 3


def test_a_copy_has_the_same_parquet_types(files, tmp_path):
    with djoin.accelerate(strict=True):
        frame = dd.read_parquet(files, columns=["id", "n"])
        frame.merge(frame, "left", "id").to_parquet(tmp_path, write_index=False)
    assert pq.read_table(tmp_path).schema.types == [pa.int64()] * 3


def test_two_reads_of_one_folder_pair_their_rows(same, files):
    same(lambda: dd.read_parquet(files, ["id"]).assign(n=dd.read_parquet(files, ["n"]).n))


def test_a_file_that_is_written_again_is_read_again(tmp_path):
    with djoin.accelerate(strict=True):
        frames = []
        for value in 1, 2:
            pd.DataFrame({"v": [value]}).to_parquet(tmp_path / "a.parquet")
            frames.append(dd.read_parquet(tmp_path / "a.parquet"))
            assert frames[-1].v.sum().compute() == value


@pytest.mark.parametrize("read", [dd.read_parquet, djoin.read])
def test_to_parquet_does_not_delete_its_own_input(tmp_path, read):
    pd.DataFrame({"v": [1]}).to_parquet(tmp_path / "a.parquet")
    with djoin.accelerate(), pytest.raises(ValueError, match="Cannot overwrite a path"):
        read(tmp_path).merge(pd.DataFrame({"v": [1]})).to_parquet(tmp_path, overwrite=True)
    assert (tmp_path / "a.parquet").exists()


def test_djoins_own_join_keeps_its_rules(files):
    with djoin.accelerate():
        joined = djoin.join(dd.read_parquet(files, ["n"]), dd.read_parquet(files, ["n", "id"]))
    assert (joined.compute().n.dtype, len(joined)) == ("Int64", 7)


def test_a_large_file_is_cut_for_a_merge(same, files):
    with dask.config.set({"djoin.partition-size": "10B"}):
        lazy = same(lambda: dd.read_parquet(files, ["id"]).merge(pd.DataFrame({"id": [1, 6]})))
    assert lazy.npartitions > 2


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"arrow_to_pandas": {"timestamp_as_object": True}}, "it is given arrow_to_pandas="),
        (
            {"filters": [("n", "in", [1, None])]},
            "it has the filter ('n', 'in', [1, None]) on int64",
        ),
    ],
)
def test_what_only_dask_can_read(same, files, options, reason):
    lazy = same(lambda: dd.read_parquet(files, **options), strict=False)
    assert djoin.explain(lazy).fallbacks == [("read_parquet", reason)]


def test_files_of_different_types_are_left_to_dask(same, tmp_path):
    for i, values in enumerate([[1, 2], [0.5, 2.0]]):
        pq.write_table(pa.table({"k": [0, 1], "v": values}), tmp_path / f"{i}.parquet")
    lazy = same(lambda: dd.read_parquet(tmp_path).merge(pd.DataFrame({"k": [0]})), strict=False)
    assert djoin.explain(lazy).fallbacks == [
        ("read_parquet", "its files have different columns or types")
    ]


def test_a_delta_tables_folder_is_left_to_dask(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"k": [1]}))
    with djoin.accelerate():
        frame = dd.read_parquet(tmp_path)
    assert [step for step, _ in djoin.explain(frame).fallbacks] == ["read_parquet"]


def test_a_file_system_of_arrows(same, files):
    filesystem = pyarrow.fs.SubTreeFileSystem(files, pyarrow.fs.LocalFileSystem())
    same(lambda: dd.read_parquet("0.parquet", ["id", "text"], filesystem=filesystem))


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_an_object_store(same, store):
    url, options = store.url, store.options
    dd.from_pandas(pd.DataFrame({"k": range(6)}), 2).to_parquet(url, storage_options=options)
    same(lambda: dd.read_parquet(url, storage_options=options).merge(pd.DataFrame({"k": [1, 4]})))


def test_on_workers(same, client, files, folders):
    def job():
        left = dd.read_parquet(files, ["n", "flag", "text", "blob"])
        return left.merge(dd.read_parquet(folders), left_on="n", right_on="v", broadcast=True)

    same(job)
