"""Parquet files for the decoder's tests, and ways to read them with and without it."""

from decimal import Decimal

import duckdb
import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from djoin.storage.parquet.decoding import chunks, decoder, pages
from djoin.storage.parquet.footers import footer_of
from djoin.storage.paths.files import file_at

NULLS = {
    "none": lambda rng, rows: np.zeros(rows, bool),
    "all": lambda rng, rows: np.ones(rows, bool),
    "half": lambda rng, rows: rng.random(rows) < 0.5,
    "rare": lambda rng, rows: rng.random(rows) < 0.002,
    "runs": lambda rng, rows: np.repeat(rng.random(rows) < 0.5, 150)[:rows],
    "last": lambda rng, rows: np.arange(rows) == rows - 1,
}


def table_of(rows, nulls, seed=0):
    """Return a column of each type that the decoder takes, with few and with many values."""
    rng = np.random.default_rng(seed)
    wide, few = rng.integers(-(2**63), 2**63, rows), rng.integers(-5, 6, rows)
    days = rng.integers(0, 700, rows)
    words = np.array(["", "a", "København", "long " * 20, "x" * 32, "y" * 33], object)
    columns = {
        "wide": (wide, pa.int64()),
        "few": (few, pa.int64()),
        "one": (np.full(rows, 7), pa.int64()),
        "sorted": (np.arange(rows) // 40, pa.int64()),
        "int32": (wide.astype("i4"), pa.int32()),
        "int16": (wide.astype("i2"), pa.int16()),
        "int8": (few.astype("i1"), pa.int8()),
        "uint8": (wide.astype("u1"), pa.uint8()),
        "uint32": (wide.astype("u4"), pa.uint32()),
        "uint64": (wide.astype("u8"), pa.uint64()),
        "double": (np.where(few, rng.normal(size=rows), np.nan), pa.float64()),
        "float": (few.astype("f4") * -0.5, pa.float32()),
        "date": (days.astype("i4"), pa.date32()),
        "time": (days * 10**6, pa.time64("us")),
        "instant": (wide >> 12, pa.timestamp("us", "UTC")),
        "nanos": (days, pa.timestamp("ns")),
        "price": ([Decimal(int(x)) / 100 for x in wide >> 20], pa.decimal128(15, 2)),
        "tax": ([Decimal(int(x)) / 100 for x in few], pa.decimal128(4, 2)),
        "long": ([Decimal(f"{x}{abs(x) % 10**18:019}e-9") for x in wide], pa.decimal128(38, 9)),
        "fee": ([Decimal(int(x)) * 10**18 for x in few], pa.decimal128(19)),
        "flag": (few > 0, pa.bool_()),
        "late": (np.arange(rows) > rows // 3, pa.bool_()),
        "word": (rng.choice(words, rows), pa.string()),
        "name": ([f"é{x}" * (x % 5) for x in wide >> 30], pa.large_string()),
        "bytes": ([x.tobytes()[: x % 9] for x in wide], pa.binary()),
    }
    return pa.table(
        {
            name: pa.array(values, type_, mask=NULLS[nulls](rng, rows))
            for name, (values, type_) in columns.items()
        }
    )


def by_pyarrow(table, path, codec, **options):
    options = {"data_page_version": "1.0", "store_decimal_as_integer": True, **options}
    pq.write_table(table, path, compression=codec, **options)


def by_duckdb(table, path, codec, version="v1", row_group_size=2048):
    codec = "uncompressed" if codec == "none" else codec
    options = f"COMPRESSION {codec}, PARQUET_VERSION {version}, ROW_GROUP_SIZE {row_group_size}"
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("rows", table)
        connection.sql(f"COPY rows TO '{path}' ({options})")


def by_polars(table, path, codec, **options):
    codec = "uncompressed" if codec == "none" else codec
    pl.from_arrow(table).write_parquet(path, compression=codec, **options)


def decode_small_files(patch):
    """Let the decoder take even the files, row groups and pages that it gains nothing on."""
    patch.setattr(decoder, "FEWEST_ROWS", 0)
    patch.setattr(decoder, "FEWEST_GROUP_ROWS", 0)
    patch.setattr(decoder, "GAINFUL_SHARES", (0, np.inf))
    patch.setattr(chunks, "_FEWEST_PAGE_ROWS", 1)


def opened(path, fs=None):
    file = file_at(fs or fsspec.filesystem("file"), str(path))
    return file, footer_of(file)


def read(path, names=None, groups=None, **options):
    file, footer = opened(path)
    groups = range(len(footer.groups)) if groups is None else groups
    return pages.read_columns(file, footer, groups, names or list(footer.leaves), **options)


def same(ours, theirs):
    """Return whether two columns have one type and the same values, bit for bit."""
    ours.validate()
    if ours.type != theirs.type or ours.null_count != theirs.null_count:
        return False
    if pa.types.is_dictionary(ours.type):  # Row groups may share a dictionary, or have their own.
        return ours.cast(ours.type.value_type).equals(theirs.cast(ours.type.value_type))
    if pa.types.is_floating(ours.type):
        bits = pa.binary(ours.type.byte_width)
        return ours.combine_chunks().view(bits).equals(theirs.combine_chunks().view(bits))
    return ours.equals(theirs)
