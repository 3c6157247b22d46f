"""Damage Parquet files at random, and check what djoin's decoder makes of them.

Run it with Numba's bounds checks on, which must be set before any kernel is compiled:

    NUMBA_BOUNDSCHECK=1 python -m tests.storage.parquet_fuzzer --cases 100000
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from djoin.storage.parquet.decoding import chunks, decoder
from tests.storage import parquet_files as files
from tests.storage import snappy_streams

_MOST_MEMORY = 2**25
_EDGES = [b"\0", b"\xff", b"\x80", b"\x7f", b"\xff\xff\xff\xff\x07", b"\xfe\xff\xff\xff\x0f"]
_EDGES += [b"\xff\xff\xff\x7f", b"\xff" * 9 + b"\x01", b"\xff" * 12, b"\0" * 6, b"\x1c" * 9]


def originals(folder, names):
    """Return the bytes, the footer and a column's name, for each column of several files."""
    paged = {"data_page_size": 64, "write_batch_size": 50, "dictionary_pagesize_limit": 600}
    writers = [
        (files.by_pyarrow, paged),
        (files.by_pyarrow, {**paged, "data_page_version": "2.0"}),
        (files.by_duckdb, {}),
        (files.by_polars, {"data_page_size": 500}),
    ]
    found, path = [], Path(folder, "a.parquet")
    for nulls in ("none", "half", "runs"):
        table = files.table_of(300, nulls)
        table = table.select(names or table.column_names)
        for (write, options), codec in product(writers, ("none", "snappy", "zstd")):
            write(table, path, codec, **options)
            data, footer = path.read_bytes(), files.opened(path)[1]
            found += [(data, footer, x) for x in decoder.decodable(footer, [0], table.column_names)]
    return found


def mutated(rng, data, where):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        # A chunk starts with a header, and then its first levels or lengths.
        at = rng.choice(where[:60] if rng.random() < 0.3 else where)
        other = rng.choice(where)
        new = rng.choice(
            [
                bytes([data[at] ^ 1 << rng.randrange(8)]),
                bytes([(data[at] + rng.choice([-2, -1, 1, 2])) % 256]),
                rng.randbytes(rng.randint(1, 4)),
                rng.choice(_EDGES),
                data[other : other + rng.randint(1, 30)],
            ]
        )[: where.stop - at]
        data[at : at + len(new)] = new
    return bytes(data)


def outcome(seed, cases):
    """Decode one damaged chunk. If that succeeds, Arrow must agree or refuse the chunk."""
    rng = random.Random(seed)
    data, footer, name = rng.choice(cases)
    leaves = footer.leaves[name]
    data = mutated(rng, data, footer.chunk(0, leaves[0]).byte_range)
    coded = name == "word" and rng.random() < 0.5
    rows = range(footer.groups[0].num_rows)
    picked = np.sort(rng.sample(rows, rng.randint(1, 9))) if rng.random() < 0.25 else None
    try:
        ours = decoder.decode_column(pa.BufferReader(data), footer, [0], name, coded, picked)
    except chunks.DamagedError:
        return "refused"
    except chunks.UnusualError:
        ours = None
    assert ours is None or len(ours) == len(rows if picked is None else picked)
    try:
        reader = footer.reader(pa.BufferReader(data))
        theirs = reader.read_row_groups([0], leaves, use_threads=False).column(0)
    except (pa.ArrowException, OSError):
        return "refused by Arrow" if ours is None else "read, though not by Arrow"
    if ours is None:
        return "read by Arrow"
    if coded:
        ours = pa.chunked_array([x.dictionary.take(x.indices) for x in ours.chunks])
        ours = ours.cast(theirs.type)
    assert files.same(ours, theirs if picked is None else theirs.take(picked))
    return "read as by Arrow"


def check_snappy(seed):
    """Decompress several pages, which are longer than the files' ones. One may be damaged."""
    rng = random.Random(seed)
    streams = [snappy_streams.stream(rng) for _ in range(5)]
    data, size = streams[number := rng.randrange(len(streams))]
    streams[number] = mutated(rng, data, range(len(snappy_streams.varint(size)), len(data))), size
    assert snappy_streams.by_djoin(streams) == snappy_streams.by_arrow(streams)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--columns", nargs="+")
    args = parser.parse_args()
    files.decode_small_files(pytest.MonkeyPatch())
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        cases = originals(folder, args.columns)
    for seed in range(args.first_seed, args.first_seed + args.cases):
        try:
            counts[outcome(seed, cases)] += 1
            if seed % 10 == 0:
                check_snappy(seed)
            assert pa.default_memory_pool().max_memory() < _MOST_MEMORY
        except BaseException as error:
            error.add_note(f"The seed is {seed}.")
            raise
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
