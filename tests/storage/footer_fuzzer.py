"""Damage the footers of Parquet files at random, and check what djoin makes of them.

A fault may end the process, so the tests run this in one of its own:

    python -m tests.storage.footer_fuzzer --cases 20000
"""

import argparse
import faulthandler
import json
import random
import resource
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import LocalFileSystem

import djoin
from djoin.kernels.columns.values import NULL, plain
from djoin.runtime.resources import current_resources
from djoin.storage.parquet.footers import footer_of
from djoin.storage.parquet.other_readers import check_chunks
from djoin.storage.parquet.source import ParquetSource
from djoin.storage.paths.files import file_at
from tests.storage import parquet_files as files
from tests.storage.parquet_fuzzer import mutated

_MOST_MEMORY, _MOST_SECONDS, _MOST_FRAGMENTS = 2**28, 120, 100
_ROWS = 60


class Found(NamedTuple):
    """What djoin makes of one column of a file."""

    type: tuple  # Its dtype, its Arrow type, and where the schema allows nulls.
    values: str
    is_covered: bool  # No row group has a value outside the range that its statistics give.
    is_stated_twice: bool  # The footer repeats its bounds and its count of nulls.
    statistics: list


def written(path):
    """Write one small file after another, with three writers and most kinds of column."""
    full, sparse = files.table_of(_ROWS, "none"), files.table_of(_ROWS, "half")
    row = pa.table({"row": range(_ROWS)}, pa.schema([pa.field("row", pa.int64(), False)]))
    nested = pa.table(
        {
            "list": [[i] * (i % 3) for i in range(_ROWS)],
            "struct": [{"a": i, "b": str(i % 4)} for i in range(_ROWS)],
        }
    )
    for parts in [
        (full.select(["few", "word"]), sparse.select(["int32"])),
        (sparse.select(["price", "double", "instant"]),),
        (nested, sparse.select(["flag"])),
    ]:
        table = row
        for part in parts:
            for field, column in zip(part.schema, part.columns, strict=True):
                table = table.append_column(field, column)
        options = {"row_group_size": 40, "store_schema": False}
        yield files.by_pyarrow(table, path, "snappy", store_decimal_as_integer=False, **options)
        yield files.by_pyarrow(table, path, "none", data_page_version="2.0", **options)
        yield files.by_duckdb(table, path, "zstd")
        yield files.by_polars(table, path, "snappy", row_group_size=30)
    frame = pd.DataFrame({"row": range(_ROWS), "kind": pd.Categorical(["a", "b"] * (_ROWS // 2))})
    yield frame.to_parquet(path)
    # Without Arrow's copy of the schema, what pandas recorded is plain text, and easier to hit.
    table = pa.table(frame.astype({"kind": "str"}))
    with pq.ParquetWriter(path, table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(table.schema.metadata)
    yield


def opened_and_read(path):
    """Do what a query does: open the file, cut it, ask for its ranges and read it."""
    footer_of.cache_clear()
    source = ParquetSource([file_at(fsspec.filesystem("file"), str(path))])
    assert len(source.cut(current_resources()).fragments) < _MOST_FRAGMENTS
    (fragment,), labels, dtypes = source.fragments, list(source.meta), list(source.meta.dtypes)
    ranges = [fragment.value_ranges(label, None) for label in labels]
    batch, footer = fragment.read(labels, dtypes), fragment.footer
    assert batch.length == source.num_rows == _ROWS
    groups = list(pairwise(accumulate((part.size for part in fragment.parts()), initial=0)))
    for label, dtype, column, found in zip(labels, dtypes, batch.columns, ranges, strict=True):
        values = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
        name = source.names[label]
        leaves = footer.leaves[name]
        levels = [footer.stored_leaves[leaf].max_definition_level for leaf in leaves]
        chunks = [footer.chunk(i, leaves[0]) for i in fragment.groups]
        yield Found(
            (dtype, footer.schema.field(name).type, levels),
            repr(values),
            all(covers(x, values[slice(*rows)]) for x, rows in zip(found, groups, strict=True)),
            all(
                x.size_statistics.definition_levels and all(x.statistics.legacy_bounds)
                for x in chunks
            ),
            [chunk.statistics for chunk in chunks],
        )


def originals(path):
    """Return each sound file's bytes, and its columns."""
    return [(path.read_bytes(), list(opened_and_read(path))) for _ in written(path)]


def covers(found, values):
    """Return whether a row group's range lets no query skip any of its values."""
    values = list(map(plain, values))
    present = [x for x in values if x is not NULL]
    if found is None or found.low is NULL:
        return found is None or not present
    is_whole = found.may_hold_nulls or len(present) == len(values)
    return is_whole and all(found.low <= x <= found.high for x in present)


def outcome(seed, cases, path):
    """Read one damaged file. If that succeeds, every row must be there, with its own values.

    The exceptions are changes to what the footer says only once, which leave it a sound one.
    """
    rng = random.Random(seed)
    data, columns = rng.choice(cases)
    footer = range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data) - 4)
    path.write_bytes(mutated(rng, data, footer))
    with suppress(ValueError, OverflowError, pa.ArrowException):  # But it must not abort.
        check_chunks(LocalFileSystem(), [str(path)])
        pq.read_metadata(path).to_dict()  # As Dask's optimiser does on this file system.
    try:
        found = list(opened_and_read(path))
    except djoin.InputError as error:
        found = str(error)
    if isinstance(found, str):
        assert path.name in found
        return "refused"
    result = "read"
    for new, old in zip(found, columns, strict=True):
        if new.type != old.type:
            result = "read in the type that it now states"
            continue
        assert new.values == old.values
        if not new.is_covered:
            assert new.statistics != old.statistics
            assert not new.is_stated_twice
            result = "read, with the statistics that it now states"
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    files.decode_small_files(pytest.MonkeyPatch())
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.parquet")
        cases = originals(path)
        before = _peak_memory()
        for seed in range(args.first_seed, args.first_seed + args.cases):
            faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
            try:
                counts[outcome(seed, cases, path)] += 1
                assert pa.default_memory_pool().max_memory() < _MOST_MEMORY
                assert _peak_memory() - before < _MOST_MEMORY
            except BaseException as error:
                error.add_note(f"The seed is {seed}.")
                raise
    print(json.dumps(counts))


def _peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


if __name__ == "__main__":
    main()
