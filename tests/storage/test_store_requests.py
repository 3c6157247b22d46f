"""What a read of Parquet asks of an object store, which is moto's S3 on loopback."""

import asyncio
import io
import uuid

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest
import s3fs

import djoin
from tests.storage.parquet_files import decode_small_files
from tests.support import rows

pytestmark = pytest.mark.slow


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    columns = {name: rng.random(50_000) for name in ("unread", "x", "between", "y", "after")}
    return pd.DataFrame({"k": rng.permutation(50_000), **columns})


@pytest.fixture
def put(s3_options):
    fs, bucket = fsspec.filesystem("s3", **s3_options), uuid.uuid4().hex
    fs.mkdir(bucket)

    def put(frame):
        frame.to_parquet(stored := io.BytesIO(), use_dictionary=False)
        fs.pipe_file(f"{bucket}/sales/0.parquet", stored.getvalue())
        return f"s3://{bucket}/sales"

    return put


@pytest.fixture
def requests(monkeypatch):
    """Each request's start and end, in order, with its method and its range's length."""
    found, call = [], s3fs.S3FileSystem._call_s3

    async def recording(self, method, *args, **options):
        first, last = map(int, options.get("Range", "=1-0").partition("=")[2].split("-"))
        found.append(("start", method, last + 1 - first))
        await asyncio.sleep(0.1 if method == "get_object" else 0)  # So that others may start.
        try:
            return await call(self, method, *args, **options)
        finally:
            found.append(("end", method, 0))

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", recording)
    return found


@pytest.mark.parametrize("use_decoder", [True, False])
def test_a_task_fetches_only_its_columns_and_all_at_once(
    sales, put, s3_options, requests, monkeypatch, use_decoder
):
    decode_small_files(monkeypatch)
    with dask.config.set({"djoin.parquet-decoder": use_decoder}):
        stored = djoin.read(put(sales), storage_options=s3_options)
    joined = djoin.join(stored, pd.DataFrame({"k": [5, 7]}))[["x", "y"]]
    requests.clear()
    assert rows(joined.compute(scheduler="sync")) == rows(sales[sales.k.isin([5, 7])][["x", "y"]])
    gets = [(moment, size) for moment, method, size in requests if method == "get_object"]
    assert [moment for moment, _ in gets] == ["start"] * 3 + ["end"] * 3
    assert sum(size for _, size in gets) <= 3 * 8 * len(sales)
    assert len(requests) - len(gets) <= 2  # One request for the version, at most.


def test_opening_a_folder_takes_few_requests(sales, put, s3_options, requests):
    url = put(sales)
    requests.clear()
    assert list(djoin.read(url, storage_options=s3_options).columns) == list(sales.columns)
    assert len(requests) <= 2 * 7
    assert [method for _, method, _ in requests].count("head_object") == 0


def test_a_bucket_is_read_as_a_folder(sales, put, s3_options):
    bucket = put(sales).removesuffix("/sales")
    assert len(djoin.read(bucket, storage_options=s3_options)) == len(sales)


def test_an_object_goes_before_a_folder_of_its_name_unless_it_is_empty(sales, put, s3_options):
    url, fs = put(sales), fsspec.filesystem("s3", **s3_options)
    for stored, count in (b"", len(sales)), (sales[:3].to_parquet(), 3):
        fs.pipe_file(url, stored)
        assert len(djoin.read(url, format="parquet", storage_options=s3_options)) == count


def test_a_folder_deep_inside_a_table_is_refused(sales, put, s3_options):
    url, fs = put(sales), fsspec.filesystem("s3", **s3_options)
    fs.pipe_file(f"{url}/a/b/c/0.parquet", sales[:3].to_parquet())
    fs.pipe_file(f"{url}/_delta_log/0.json", b"{}")
    with pytest.raises(djoin.InputError, match="sales is a Delta table"):
        djoin.read(f"{url}/a/b/c", storage_options=s3_options)


@pytest.mark.parametrize("is_noticed", [True, False])
def test_an_object_that_changes_after_planning_is_refused(sales, put, s3_options, is_noticed):
    stored = djoin.read(url := put(sales), storage_options=s3_options)
    fs = fsspec.filesystem("s3", **s3_options)
    listings = dict(fs.dircache)
    put(sales[::-1])
    if not is_noticed:  # As when another process writes it.
        fs.dircache.update(listings)
    with pytest.raises(djoin.InputError, match=url.removeprefix("s3://")):
        stored.compute(scheduler="sync")
