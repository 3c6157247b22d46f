"""The estimates of an input's decoded size, against what other programs decode."""

import bz2
import gzip
import json
import lzma
import zipfile

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.storage.parquet import sizes
from djoin.storage.reader import open_source

ROWS = 4000
LONG = [f"m{i:03}" * 250 for i in range(20)]


def drawn(values, rows=ROWS, p=None):
    return pa.array(values).take(np.random.default_rng(0).choice(len(values), rows, p=p))


def lists_of(values, length):
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype="i4"), values)


def columns():
    rare = [f"a{i}" for i in range(200)]
    text, pairs = drawn(LONG), drawn(LONG, 2 * ROWS)
    return {
        "repeated": text,
        "short_bounds": drawn(["a", "z", *LONG]),
        "one_common_long": drawn([LONG[0], "z", *rare], p=[0.799, *[0.001] * 201]),
        "one_rare_long": pa.array(["a", "b"] * (ROWS // 2 - 1) + ["c", "d" * 20_000]),
        "long_at_the_end": pa.array(["a"] * (ROWS - 900) + LONG[:1] * 900),
        "mostly_null": drawn([LONG[0], None], p=[0.1, 0.9]),
        "distinct": pa.array([f"{i:040}" for i in range(ROWS)]),
        "bytes": text.cast(pa.binary()),
        "struct": pa.StructArray.from_arrays([text, drawn([1, 2])], ["a", "b"]),
        "texts": lists_of(pairs, 2),
        "numbers": lists_of(drawn([1, 2], 50 * ROWS), 50),
        "deep": lists_of(lists_of(drawn([0.5], 40 * ROWS), 4), 10),
        "map": pa.MapArray.from_arrays(
            np.arange(0, 2 * ROWS + 1, 2, dtype="i4"), pa.array(["a", "b"] * ROWS), pairs
        ),
    }


def by_arrow(**options):
    return lambda table, path: pq.write_table(table, path, row_group_size=1000, **options)


def by_duckdb(table, path):
    duckdb.from_arrow(table).write_parquet(str(path))


WRITERS = {
    "arrow": by_arrow(),
    "no statistics": by_arrow(write_statistics=False),
    "small dictionary": by_arrow(write_statistics=False, dictionary_pagesize_limit=4000),
    "prefixes": by_arrow(
        write_statistics=False,
        use_dictionary=False,
        column_encoding=dict.fromkeys(["repeated", "long_at_the_end"], "DELTA_BYTE_ARRAY"),
    ),
    "duckdb": by_duckdb,
    "polars": lambda table, path: pl.from_arrow(table.drop_columns("map")).write_parquet(path),
}


@pytest.fixture
def unstated(monkeypatch):
    """Have every footer be as one from a writer that states no sizes."""
    monkeypatch.setattr(sizes, "_stated_length", lambda chunk: None)


@pytest.mark.parametrize("is_stated", [True, False])
@pytest.mark.parametrize("writer", WRITERS)
def test_parquet_columns_are_sized_as_they_decode(tmp_path, request, writer, is_stated):
    if not is_stated:
        request.getfixturevalue("unstated")
    table, path = pa.table(columns()), tmp_path / "a.parquet"
    WRITERS[writer](table, path)
    source = open_source(path)
    ratios = {x: source.nbytes([x]) / (table[x].nbytes + 4 * ROWS) for x in source.meta.columns}
    assert {name: x for name, x in ratios.items() if not 0.9 < x < 2} == {}
    assert source.num_rows == ROWS


def test_a_stated_size_needs_no_sample(tmp_path, monkeypatch):
    monkeypatch.delattr(sizes, "_mean_length")
    pq.write_table(pa.table({"a": drawn(LONG)}), tmp_path / "a.parquet")
    assert open_source(tmp_path).nbytes(["a"]) == ROWS * (1000 + 8)


def test_a_sample_is_kept_with_the_footer(tmp_path, monkeypatch, unstated):
    pq.write_table(pa.table({"a": drawn(LONG)}), tmp_path / "a.parquet")
    first = open_source(tmp_path).nbytes(["a"])
    monkeypatch.delattr(sizes, "_mean_length")
    assert open_source(tmp_path).nbytes(["a"]) == first == ROWS * (1000 + 8)


def test_one_file_of_long_text_among_many_is_noticed(tmp_path, unstated):
    for i in range(40):
        text = drawn(LONG if i == 13 else ["a", "b"], 1000)
        pq.write_table(pa.table({"a": text}), tmp_path / f"{i}.parquet", write_statistics=False)
    assert open_source(tmp_path).nbytes(["a"]) == pytest.approx(1008_000 + 39 * 9000, rel=0.05)


def test_damage_in_a_sample_is_left_to_the_read(tmp_path, unstated):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": drawn(LONG), "k": range(ROWS)}), path)
    path.write_bytes(b"PAR1" + b"\xff" * 40 + path.read_bytes()[44:])
    assert djoin.read(path).k.sum().compute() == sum(range(ROWS))
    with pytest.raises(djoin.InputError, match="a.parquet"):
        djoin.read(path).compute()


def test_repeated_text_is_too_large_to_broadcast(tmp_path, monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**24)
    table = pa.table({"k": drawn([1, 2]), "a": drawn(["a", "z", *LONG])})
    pq.write_table(table, tmp_path / "a.parquet")
    assert djoin.explain(djoin.join(tmp_path, tmp_path, on="k")).strategy == "shuffle"


def zipped(data, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.csv", data)


def in_members(data, path):
    parts = (data[at : at + 2**16] for at in range(0, len(data), 2**16))
    path.write_bytes(b"".join(gzip.compress(part, 1) for part in parts))


PACKERS = {
    "csv.gz": lambda data, path: path.write_bytes(gzip.compress(data, 1)),
    "members.csv.gz": in_members,
    "csv.bz2": lambda data, path: path.write_bytes(bz2.compress(data, 1)),
    "csv.xz": lambda data, path: path.write_bytes(lzma.compress(data, preset=0)),
    "csv.zip": zipped,
}


@pytest.mark.parametrize("is_repeated", [True, False])
@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_text_is_sized_as_it_decodes(tmp_path, ending, is_repeated):
    rng, rows = np.random.default_rng(0), 2500
    texts = ["x" * 1000 if is_repeated else f"x{rng.bytes(500).hex()}" for _ in range(rows)]
    data = "k,a\n" + "".join(f"{i},{text}\n" for i, text in enumerate(texts))
    PACKERS[ending](data.encode(), path := tmp_path / f"a.{ending}")
    source = open_source(path)
    assert 0.9 < source.num_rows / rows < 1.25
    assert 0.9 < source.nbytes(["a"]) / (rows * 1008) < 1.25


def test_gzip_whose_start_compresses_badly_is_sized_by_its_end(tmp_path):
    rng = np.random.default_rng(0)
    texts = [rng.bytes(500).hex() for _ in range(1500)] + ["x" * 1000] * 10_000
    data = "".join(json.dumps({"a": text}) + "\n" for text in texts)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(data.encode(), 1))
    assert open_source(tmp_path).num_rows == pytest.approx(len(texts), rel=0.05)
