"""Tables to test on: djoin's own, and Iceberg's in a SQLite catalog."""

import multiprocessing
import re

import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog

import djoin
from tests.support import rows

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.tables.preloaded"])


def open_catalog(folder, **properties):
    folder.mkdir(parents=True, exist_ok=True)
    properties = {"warehouse": f"file://{folder}"} | properties
    return SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db?timeout=60", **properties)


def iceberg_table(folder, like, *partitions, **properties):
    """An empty table with these columns, and partitions such as ``bucket[4](k)``."""
    catalog = open_catalog(folder, **properties)
    catalog.create_namespace("db")
    if isinstance(like, pd.DataFrame):
        like = pa.Schema.from_pandas(like, preserve_index=False)
    table = catalog.create_table("db.t", like)
    with table.update_spec() as update:
        for partition in partitions:
            transform, column = re.fullmatch(r"(.*)\((.*)\)", partition).groups()
            update.add_field(column, transform)
    return table


# Each makes a table of a frame's rows, whose key is ``k``.
LAYOUTS = {
    "hash": {"on": "k", "partitioner": djoin.HashPartitioner(3)},
    "sorted": {"on": "k", "partitioner": djoin.HashPartitioner(2), "sort": True},
    "range": {"on": "k", "partitioner": djoin.RangePartitioner([5, 20]), "sort": True},
    "other key": {"on": "v", "partitioner": djoin.HashPartitioner(2)},
    "no key": {},
    "iceberg buckets": ["bucket[3](k)"],
    "iceberg": [],
    "iceberg by value": ["truncate[50](v)"],
}


def table_of(frame, folder, layout):
    if isinstance(LAYOUTS[layout], list):
        table = iceberg_table(folder, frame, *LAYOUTS[layout])
        table.append(pa.Table.from_pandas(frame, preserve_index=False))
        return table
    djoin.write(frame, folder, **LAYOUTS[layout])
    return folder


def files_of(table):
    """The paths of the data files, as another reader finds them."""
    if hasattr(table, "glob"):
        return sorted(map(str, table.glob("*.parquet")))
    return sorted(task.file.file_path[7:] for task in table.refresh().scan().plan_files())


def stored(table, *labels):
    """A table's rows, once djoin, DuckDB and, for its own tables, pyiceberg agree on them."""
    frame = djoin.read(table)
    labels, found = labels or list(frame.columns), [frame]
    if files := files_of(table):
        found.append(
            duckdb.read_parquet(files, union_by_name=True, hive_partitioning=False).arrow()
        )
    if not hasattr(table, "glob"):
        found.append(table.scan().to_arrow())
    for other in found[1:]:
        other = pa.table(other).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
        assert rows(other.reindex(columns=labels), *labels) == rows(frame, *labels)
    return rows(frame, *labels)


PLAIN_READERS = {
    "pandas": pd.read_parquet,
    "pyarrow": lambda x: pq.read_table(x).to_pandas(),
    "dask": lambda x: dd.read_parquet(x).compute(scheduler="sync"),
    "dask *": lambda x: dd.read_parquet(f"{x}/*.parquet").compute(scheduler="sync"),
    "duckdb": lambda x: duckdb.read_parquet(x).df(),
    "duckdb *": lambda x: duckdb.read_parquet(f"{x}/*.parquet").df(),
    "duckdb **": lambda x: duckdb.read_parquet(f"{x}/**/*.parquet").df(),
    "polars": lambda x: pl.read_parquet(x).to_pandas(),
    "polars *": lambda x: pl.read_parquet(f"{x}/*.parquet").to_pandas(),
    "polars **": lambda x: pl.read_parquet(f"{x}/**/*.parquet").to_pandas(),
}


def plain_reads(folder):
    """The sorted rows that each program that knows no manifest gets, or None where it raises."""
    found = dict.fromkeys(PLAIN_READERS)
    for name, read in PLAIN_READERS.items():
        try:
            frame = read(str(folder))
        except Exception:
            continue
        found[name] = sorted(rows(frame).elements())
    return found
