"""djoin's own Parquet decoder, against pyarrow's reader on files that three programs wrote."""

import json
import os
import subprocess
import sys
from itertools import product

import dask
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.storage.parquet.decoding import pages
from djoin.storage.parquet.source import ParquetSource
from tests.processes import ROOT
from tests.storage import parquet_files as files
from tests.storage.parquet_files import by_duckdb, by_polars, by_pyarrow, read, same, table_of

PAGED = {"data_page_size": 700, "write_batch_size": 101, "dictionary_pagesize_limit": 2000}
WRITERS = {
    "pyarrow": (by_pyarrow, {}),
    "pyarrow, version 2": (by_pyarrow, {"data_page_version": "2.0"}),
    "small pages": (by_pyarrow, {**PAGED, "row_group_size": 1111}),
    "version 2": (by_pyarrow, {**PAGED, "data_page_version": "2.0", "row_group_size": 2000}),
    "plain": (by_pyarrow, {**PAGED, "use_dictionary": False, "write_page_checksum": True}),
    "duckdb": (by_duckdb, {}),
    "polars": (by_polars, {}),
    "polars, small pages": (by_polars, {"data_page_size": 900, "row_group_size": 1300}),
}
CODECS = ["snappy", "none", "zstd"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.parquet"


@pytest.fixture
def decoded(monkeypatch):
    """The names of the columns that djoin's decoder has read."""
    names, decode = [], pages.decode_column

    def recording(stream, footer, groups, name, *options):
        column = decode(stream, footer, groups, name, *options)
        names.append(name)
        return column

    monkeypatch.setattr(pages, "decode_column", recording)
    return names


@pytest.fixture
def small(monkeypatch):
    files.decode_small_files(monkeypatch)


def differing(path, groups=None, **options):
    with pq.ParquetFile(path, **options) as file:
        expected = file.read() if groups is None else file.read_row_groups(groups)
    leaves = [expected.column_names.index(name) for name in options.get("read_dictionary", ())]
    found = read(path, groups=groups, read_dictionary=leaves)
    assert list(found) == expected.column_names
    return [name for name in found if not same(found[name], expected[name])]


@pytest.mark.parametrize(
    "nulls",
    [
        "none",
        "half",
        *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("all", "rare", "runs", "last")),
    ],
)
@pytest.mark.parametrize("writer", WRITERS)
def test_every_type_is_read_as_pyarrow_reads_it(path, small, decoded, writer, nulls):
    table, (write, options) = table_of(3001, nulls), WRITERS[writer]
    for codec in CODECS:
        write(table, path, codec, **options)
        decoded.clear()
        assert differing(path) == []
        assert decoded == table.column_names


@pytest.mark.parametrize("nulls", ["none", "half"])
@pytest.mark.parametrize(
    "writer", ["small pages", "version 2", "plain", "duckdb", "polars, small pages"]
)
def test_some_rows_are_read_as_pyarrow_takes_them(path, small, writer, nulls):
    table, (write, options) = table_of(3001, nulls), WRITERS[writer]
    rng = np.random.default_rng(0)
    for codec, count in zip(CODECS, (1, 12, 700), strict=True):
        write(table, path, codec, **options)
        (fragment,) = ParquetSource([files.opened(path)[0]]).fragments
        names, whole = table.column_names, pq.read_table(path)
        dtypes = [pd.ArrowDtype(field.type) for field in whole.schema]
        assert list(fragment.pickable(names)) == names
        rows = np.sort(rng.choice(3001, count, replace=False))
        for name, found in zip(names, fragment.read_rows(names, dtypes, rows).columns, strict=True):
            found = pa.chunked_array(getattr(found, "chunks", [found])).cast(whole[name].type)
            assert same(found, whole[name].take(rows)), (name, codec)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(200))
def test_files_of_random_shapes(path, small, seed):
    rng = np.random.default_rng(seed)
    table = table_of(int(2 ** rng.uniform(0, 13)), rng.choice(list(files.NULLS)), seed)
    sizes = ("data_page_size", "write_batch_size", "dictionary_pagesize_limit", "row_group_size")
    options = {name: int(2 ** rng.uniform(4, 14)) for name in sizes}
    by_pyarrow(table, path, CODECS[seed % 3], data_page_version=f"{seed % 2 + 1}.0", **options)
    assert differing(path) == []


@pytest.mark.parametrize(("codec", "version"), list(product(CODECS, ["1.0", "2.0"])))
def test_columns_that_cannot_be_null(path, small, decoded, codec, version):
    table = table_of(3001, "none")
    table = table.cast(pa.schema([field.with_nullable(False) for field in table.schema]))
    by_pyarrow(table, path, codec, data_page_version=version, row_group_size=2000, **PAGED)
    assert differing(path) == []
    assert differing(path, groups=[1, 0]) == []
    assert decoded == table.column_names * 2


@pytest.mark.parametrize("nulls", ["none", "half", "all"])
@pytest.mark.parametrize("writer", ["small pages", "version 2", "duckdb", "polars"])
def test_text_as_a_dictionary(path, small, decoded, writer, nulls):
    table, (write, options) = (
        table_of(3001, nulls).select(["word", "name", "bytes"]),
        WRITERS[writer],
    )
    table = table.append_column("large", table["word"].cast(pa.large_string()))
    write(table, path, "snappy", **options)
    assert differing(path, read_dictionary=table.column_names) == []
    assert nulls == "all" or {"word", "large"} <= set(decoded)


@pytest.mark.parametrize("bits", [1, 7, 8, 13, 14, 15, 16, 17])
def test_codes_of_each_width(path, decoded, bits):
    codes = np.random.default_rng(bits).permutation(2**17 + 3) % 2**bits
    by_pyarrow(pa.table({"k": codes.astype("i4")}), path, "snappy")
    assert read(path)["k"].to_numpy().tolist() == codes.tolist()
    assert decoded == ["k"]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_page_whose_nulls_leave_its_size_unchanged(path, small, version):
    # Some count of nulls adds as many bytes of levels as it takes away of values.
    columns = {
        f"{first} {step} {count}": pa.array(
            np.arange(600, dtype="i4"),
            mask=np.isin(np.arange(600), first + step * np.arange(count)),
        )
        for first, step, count in product([0, 9, 300, 500], [1, 9, 70], [1, 2, 3])
    }
    paged = {"write_batch_size": 300, "data_page_size": 1, "data_page_version": version}
    by_pyarrow(pa.table(columns), path, "snappy", use_dictionary=False, **paged)
    assert differing(path) == []


def test_types_that_arrow_restores_from_its_own_schema(path, small):
    types = [pa.timestamp("s", "Asia/Tokyo"), pa.duration("s"), pa.date64(), pa.time64("ns")]
    columns = [pa.array([0, None, 86_400_000], type_) for type_ in types[:3]]
    columns += [pa.array([1, None, 2], x) for x in (types[3], pa.time32("s"), pa.uint16())]
    columns += [pa.array([1, None, -2], x) for x in (pa.decimal32(5, 1), pa.decimal256(12, 1))]
    columns += [pa.array(["a", None, "b"], x) for x in (pa.large_string(), pa.large_binary())]
    columns += [pa.array([1, None, 1]).dictionary_encode(), pa.nulls(3)]
    columns += [pa.array(["1", None, "{}"], pa.json_())]
    for version in ("1.0", "2.6"):
        table = pa.table(columns, names=list(map(str, range(len(columns)))))
        by_pyarrow(table, path, "snappy", version=version)
        assert differing(path) == []


def test_other_columns_are_left_to_arrow(path, small, decoded):
    numbers = pa.array([1, None, 3])
    others = {
        "list": [[1], None, []],
        "struct": [{"a": 1}, None, {"a": None}],
        "fixed": pa.array([b"a", None, b"b"], pa.binary(1)),
        "category": pa.array(["a", None, "b"]).dictionary_encode(),
    }
    table = pa.table({"delta": numbers, "k": numbers, "gzip": numbers, **others})
    options = {"use_dictionary": ["k"], "column_encoding": {"delta": "DELTA_BINARY_PACKED"}}
    by_pyarrow(table, path, {"gzip": "gzip"}, **options)
    assert differing(path) == []
    assert decoded == ["k"]


def test_duckdbs_newer_encodings(path, small):
    # pyarrow fails on the deltas that DuckDB writes for 32-bit integers this far apart.
    table = table_of(3001, "half").drop_columns(["int32", "uint32"])
    by_duckdb(table, path, "snappy", version="v2")
    assert differing(path) == []


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (1000, {}),
        (2**17, {"codec": "zstd"}),
        (2**17, {"row_group_size": 5000}),
        (2**17, {"data_page_size": 1, "write_batch_size": 100}),
    ],
)
def test_what_gains_nothing_is_left_to_arrow(path, decoded, rows, options):
    by_pyarrow(pa.table({"k": np.arange(rows)}), path, **{"codec": "snappy", **options})
    assert differing(path) == []
    assert decoded == []


@pytest.mark.parametrize("parts", [1, 2])
def test_only_a_large_input_is_decoded(tmp_path, decoded, parts):
    for part in range(parts):
        by_pyarrow(pa.table({"k": np.arange(500_000)}), tmp_path / f"{part}.parquet", "snappy")
    assert djoin.read(tmp_path).compute().k.sum() == parts * sum(range(500_000))
    assert bool(decoded) == (parts == 2)


@pytest.mark.parametrize("is_on", [True, False])
def test_the_setting_is_read_by_the_call(path, small, decoded, is_on):
    by_pyarrow(pa.table({"k": [1, 2]}), path, "snappy")
    with dask.config.set({"djoin.parquet-decoder": is_on}):
        frame = djoin.read(path)
    assert frame.compute().k.tolist() == [1, 2]
    assert bool(decoded) == is_on


@pytest.mark.exhaustive
@pytest.mark.parametrize(("is_on", "wording"), [(True, "damaged in column"), (False, "Can't read")])
def test_the_setting_reaches_workers(path, client, is_on, wording):
    options = {"write_page_checksum": True, "write_statistics": False}
    by_pyarrow(pa.table({"k": pa.repeat("right", 10**6)}), path, "none", **options)
    path.write_bytes(path.read_bytes().replace(b"right", b"wrong"))
    with dask.config.set({"djoin.parquet-decoder": is_on}):
        frame = djoin.read(path)
    with pytest.raises(djoin.InputError, match=wording):
        frame.compute()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_page_that_fails_its_checksum(path, small, version, use_dictionary):
    options = {"use_dictionary": use_dictionary, "data_page_version": version}
    options |= {"write_page_checksum": True, "write_statistics": False}
    by_pyarrow(pa.table({"k": ["right"]}), path, "none", **options)
    path.write_bytes(path.read_bytes().replace(b"right", b"wrong"))
    with pytest.raises(djoin.InputError, match=r"a\.parquet is damaged in column 'k'.*checksum"):
        djoin.read(path).compute()


@pytest.mark.parametrize(
    ("values", "old", "new", "cause"),
    [
        (["right"], b"\5\0\0\0right", b"\xff\xff\xff\x7fright", "dictionary"),
        ([True] * 24, b"\x15\x12\x15\x12", b"\x15\x10\x15\x10", "values"),  # 16 bits.
        ([5, 6, 7] * 8, b"\x02\x07\x24", b"\x02\x07\x27", "values"),  # A code of 3.
        ([5, 6, 7] * 8, b"\x02\x07\x24", b"\x21\x07\x24", "values"),  # Codes of 33 bits.
        ([5, 6, 7] * 8, b"\x02\x07\x24", b"\x02\x09\x24", "values"),  # A run that isn't all there.
        ([5, 6, 7] * 8, b"\2\0\0\0\x30\1", b"\2\0\0\0\x2e\1", "nulls"),  # 23 levels.
        ([5, 6, 7] * 8, b"\2\0\0\0\x30\1", b"\2\0\0\xff\x30\1", "nulls"),
        ([5, 6, 7] * 8, b"\x2c\x15\x30", b"\x2c\x15\x32", "24 rows"),  # A page of 25.
        ([5, 6, 7] * 8, b"\x4c\x15\x06", b"\x4c\x15\x08", "dictionary"),  # One of 4 entries.
    ],
)
def test_a_damaged_page_names_its_file(path, small, values, old, new, cause):
    by_pyarrow(pa.table({"k": values}), path, "none", write_statistics=False)
    assert path.read_bytes().count(old) == 1
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(djoin.InputError, match=rf"a\.parquet is damaged in column 'k'.*{cause}"):
        djoin.read(path).compute()


def test_a_footer_that_claims_too_many_rows_allocates_nothing(path, small):
    by_pyarrow(pa.table({"k": np.zeros(1000)}), path, "snappy")
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8].replace(b"\x16\xd0\x0f", b"\x16" + b"\x80" * 7 + b"\x01")
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    with pytest.raises(djoin.InputError, match=r"a\.parquet is damaged.*281,474,976,710,656 rows"):
        read(path)


@pytest.mark.parametrize("last", [True, False])
def test_an_unknown_codec_in_the_footer(path, small, last):
    by_pyarrow(pa.table({"j": [1, 2], "k": [3, 4]}), path, "snappy", row_group_size=1)
    split = bytes.rpartition if last else bytes.partition
    before, _, after = split(path.read_bytes(), b"\x01k\x15\x02")
    path.write_bytes(before + b"\x01k\x15\x7e" + after)
    with pytest.raises(djoin.InputError, match=r"a\.parquet.*(codec|damaged)"):
        read(path)


def test_a_remote_file_takes_no_more_requests_than_with_arrow(path, site, small, decoded):
    table = table_of(6000, "half").add_column(3, "list", pa.array([[1, 2]] * 6000))
    by_pyarrow(table, path, "snappy", row_group_size=1000)
    fs = fsspec.filesystem("http", cache_type="none")
    file, footer = files.opened(f"{site.url}/a.parquet", fs)
    requests = []
    for names, is_on in product([table.column_names, ["list", "name"]], [True, False]):
        site.requests.clear()
        found = pages.read_columns(file, footer, range(6), names, use_decoder=is_on)
        requests.append(len(site.requests))
        expected = pq.read_table(path)
        assert all(same(found[name], expected[name]) for name in names)
    assert "name" in decoded
    assert requests[0] <= requests[1]
    assert requests[2] <= requests[3]


@pytest.mark.parametrize(
    ("arguments", "optimisation"),
    [
        (
            "--cases 3000 --columns wide few name flag long fee",
            "0",
        ),  # Optimising takes longer than these cases.
        pytest.param("--cases 100000", "3", marks=pytest.mark.exhaustive),
    ],
)
@pytest.mark.processes
def test_random_damage_stays_within_bounds(arguments, optimisation):
    command = [sys.executable, "-m", "tests.storage.parquet_fuzzer", *arguments.split()]
    env = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": optimisation}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert min(counts["refused"], counts["read as by Arrow"]) > 500


@pytest.mark.parametrize("nulls", ["none", "half"])
@pytest.mark.parametrize("writer", ["small pages", "version 2", "plain"])
def test_decimals_that_are_stored_as_bytes_of_each_length(path, small, decoded, writer, nulls):
    rng, columns = np.random.default_rng(0), {}
    for precision in range(1, 39):
        units = [int("".join(map(str, x))) for x in rng.integers(0, 10, (400, precision))]
        units = [0, -1, 10**precision - 1, 1 - 10**precision, *units, *(-x for x in units)]
        mask = files.NULLS[nulls](rng, len(units))
        columns[f"p{precision}"] = pa.array(units, pa.decimal128(precision), mask=mask)
    table = pa.table(columns)
    by_pyarrow(table, path, "snappy", store_decimal_as_integer=False, **WRITERS[writer][1])
    assert {leaf.length for leaf in files.opened(path)[1].stored_leaves} == set(range(1, 17))
    assert differing(path) == []
    picked = np.arange(1, len(table), 97)
    assert pa.table(read(path, picked=picked)).equals(table.take(picked))
    assert decoded == table.column_names * 2


@pytest.mark.parametrize("use_decoder", [True, False])
def test_text_that_was_written_from_views(path, small, decoded, use_decoder):
    table = table_of(3001, "half").select(["word", "name", "bytes"])
    views = [pa.string_view(), pa.string_view(), pa.binary_view()]
    by_pyarrow(table.cast(pa.schema(zip(table.column_names, views, strict=True))), path, "snappy")
    assert files.opened(path)[1].schema.types == views
    with dask.config.set({"djoin.parquet-decoder": use_decoder}):
        frame = djoin.read(path)
        whole, some = frame.compute(), frame[frame.word == "a"].compute()
    assert pa.table(whole).select(table.column_names).cast(table.schema).equals(table)
    assert some.bytes.tolist() == [x.bytes for x in whole.itertuples() if x.word == "a"]
    assert set(decoded) == (set(table.column_names) if use_decoder else set())
