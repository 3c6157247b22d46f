"""The CPU time to read each column of a Parquet file with djoin's decoder, pyarrow and Polars."""

import argparse
import tempfile
import time
from pathlib import Path

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from djoin.storage.parquet.decoding.pages import read_columns
from djoin.storage.parquet.footers import footer_of
from djoin.storage.paths.files import file_at


def example(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    keys, nulls = rng.integers(0, 12 * rows, rows), rng.random(rows) < 0.2
    columns = {
        "keys": keys,
        "keys with nulls": pa.array(keys, mask=nulls),
        "prices": keys / 100,
        "random floats": rng.random(rows),
        "2,500 integers": keys % 2500,
        "2,500 integers with nulls": pa.array(keys % 2500, mask=nulls),
        "booleans": nulls,
        "distinct text": pa.array(keys).cast(pa.string()),
    }
    return pa.table(columns)


def compare(path: Path, name: str, runs: int) -> list[float]:
    """Time the readers by turns, and return the fewest milliseconds that each took."""
    file = file_at(fsspec.filesystem("file"), str(path))
    footer = footer_of(file)
    reads = [
        lambda: read_columns(file, footer, range(len(footer.groups)), [name])[name],
        lambda: pq.ParquetFile(path, buffer_size=2**20).read([name], use_threads=False),
        lambda: pl.read_parquet(path, columns=[name]),
    ]
    times = np.empty((runs, len(reads)))
    for run, reader in np.ndindex(times.shape):
        start = time.process_time()
        rows = len(reads[reader]())
        times[run, reader] = time.process_time() - start
        if rows != footer.metadata.num_rows:
            raise SystemExit(f"A reader found {rows:,} rows in {name}.")
    return list(1000 * times.min(axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="by default, a million made-up rows")
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()
    print("| Column | djoin (ms) | pyarrow (ms) | Polars (ms) |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = args.file or Path(folder, "columns.parquet")
        if not args.file:
            pq.write_table(example(10**6), path)
        for name in pq.read_schema(path).names:
            figures = " | ".join(f"{x:.1f}" for x in compare(path, name, args.runs))
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
