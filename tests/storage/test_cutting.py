"""Inputs are cut to suit the workers, and the pieces hold exactly the input's rows."""

import csv
import gzip
import io
import json
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.storage.reader import open_source
from djoin.storage.tables.source import _Bucket
from tests.support import partitions, rows

ROWS = 3000


@pytest.fixture
def task_limit(monkeypatch):
    """Return a function that shrinks this machine until a task may take so many bytes."""

    def shrink(nbytes):
        monkeypatch.setattr("djoin.runtime.resources.CPU_COUNT", 1)
        monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 4 * nbytes)

    return shrink


def wide(keys):
    return pd.DataFrame({"k": keys, "text": [f"{key:0100}" for key in keys]})


def largest(frame):
    return max(part.memory_usage(deep=True).sum() for part in partitions(frame))


def test_small_workers_get_small_partitions(tmp_path, task_limit):
    frame = wide(range(ROWS))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    frame.to_csv(tmp_path / "a.csv", index=False)
    inputs, keys = [tmp_path / "a.parquet", tmp_path / "a.csv", frame], frame[["k"]][::100]
    assert [djoin.join(x, keys, on="k").npartitions for x in inputs] == [1, 1, 1]
    task_limit(100_000)
    for data in inputs:
        joined = djoin.join(data, keys, on="k", how="left")
        assert 12 <= joined.npartitions <= 30
        assert largest(joined) < 28_000
        assert sorted(joined.k.compute()) == list(range(ROWS))


def test_row_groups_are_cut_by_their_own_sizes(tmp_path):
    text = ["a"] * 2000 + ["b" * 1000] * 1000
    pq.write_table(pa.table({"text": text}), tmp_path / "a.parquet", row_group_size=100)
    with dask.config.set({"djoin.partition-size": 250_000}):
        found = djoin.read(tmp_path)
    assert [len(part) for part in partitions(found)] == [2200, 200, 200, 200, 200]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_deprecated_int96_timestamps": True},
        {"use_dictionary": False, "column_encoding": {"kind": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_a_huge_row_group_is_cut(tmp_path, task_limit, options):
    frame = wide(range(ROWS)).assign(
        kind=pd.Categorical(["a", None, "b"] * (ROWS // 3)),
        word=["x", "y", None] * (ROWS // 3),
        time=pd.date_range("2024", periods=ROWS, freq="s", unit="ns"),
        items=[[i] * (i % 3) for i in range(ROWS)],
    )
    frame.index = pd.RangeIndex(5, 5 + 2 * ROWS, 2, name="i")
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1900, **options)
    with dask.config.set({"djoin.partition-size": 1000}):
        whole = djoin.read(tmp_path)
        task_limit(100_000)
        found = djoin.read(tmp_path)
    assert (whole.npartitions, found.npartitions) == (2, 21)
    pd.testing.assert_frame_equal(found.compute(), whole.compute())
    assert found.text.compute().to_dict() == frame.text.to_dict()
    piece = open_source(tmp_path).fragments[1]
    assert pickle.loads(pickle.dumps(piece)).parts() == piece.parts()


@pytest.mark.parametrize("strategy", ["auto", "merge", "shuffle"])
def test_sorted_row_groups_join_once_they_are_cut(tmp_path, task_limit, strategy):
    wide(range(ROWS)).to_parquet(tmp_path / "a.parquet", row_group_size=1500)
    task_limit(120_000)
    joined = djoin.join(tmp_path, djoin.read(tmp_path)[["k"]], on="k", strategy=strategy)
    assert sorted(joined[joined.k >= 1400].k.compute()) == list(range(1400, ROWS))


def test_a_join_cuts_a_huge_file_that_dask_opened(tmp_path, task_limit):
    wide(range(ROWS)).to_parquet(tmp_path / "a.parquet", row_group_size=100)
    keys = pd.DataFrame({"k": [7]})
    assert djoin.join(dd.read_parquet(tmp_path), keys, on="k").npartitions == 1
    task_limit(100_000)
    joined = djoin.join(dd.read_parquet(tmp_path), keys, on="k", how="left")
    assert largest(joined) < 28_000
    assert joined.k.compute().tolist() == list(range(ROWS))


@pytest.mark.parametrize("footer", [0, 2, 400])
@pytest.mark.parametrize(
    ("name", "encoding"), [("a.csv.gz", "utf-8-sig"), ("a.csv", "utf-16"), ("a.csv.gz", "cp1252")]
)
def test_huge_text_is_cut_even_if_it_is_read_from_its_start(
    tmp_path, monkeypatch, task_limit, name, encoding, footer
):
    monkeypatch.setattr("djoin.storage.text.file._CHUNK", 1000)
    monkeypatch.setattr("djoin.storage.text.blocks._WINDOW", 1000)
    rng = np.random.default_rng(footer)
    pieces = ["é", "a", "b,c", '"', "d\ne", "€"]
    expected = [
        (i, "".join(["x", *rng.choice(pieces, rng.integers(20)), "y"])) for i in range(1500)
    ]
    csv.writer(text := io.StringIO()).writerows([("k", "text"), *expected])
    data = (text.getvalue() + "a line of the footer\n" * footer).encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    options = {"encoding": encoding.removesuffix("-sig"), "skip_footer": footer, "escape": '"'}
    with dask.config.set({"djoin.partition-size": 1000}):
        assert djoin.read(tmp_path, **options).npartitions == 1
    task_limit(20_000)
    found = djoin.read(tmp_path, **options)
    assert found.npartitions > 5
    assert list(found.compute().itertuples(index=False)) == expected


@pytest.mark.parametrize("error", [0.3, 3])
def test_no_row_depends_on_a_compressed_file_s_estimate(tmp_path, monkeypatch, task_limit, error):
    data = "".join(json.dumps({"k": i}) + "\n" for i in range(ROWS)).encode()
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(data))
    monkeypatch.setattr("djoin.storage.text.source._SAMPLE_BYTES", 1000)
    monkeypatch.setattr("djoin.storage.text.file.unpacked_size", lambda *_: int(error * len(data)))
    task_limit(16_000)
    found = djoin.read(tmp_path)
    assert found.npartitions > 1
    assert found.k.compute().tolist() == list(range(ROWS))


def test_a_fault_in_a_piece_of_compressed_text_is_named(tmp_path, monkeypatch, task_limit):
    monkeypatch.setattr("djoin.storage.text.source._SAMPLE_BYTES", 1000)
    lines = [json.dumps({"k": i}) for i in range(ROWS)]
    lines[2500] = "[]"
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    task_limit(16_000)
    with pytest.raises(djoin.InputError, match="Line 2501 of .*a.jsonl.gz"):
        djoin.read(tmp_path).compute()
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode())[:-100])
    with pytest.raises(djoin.InputError, match="Can't read .*a.jsonl.gz"):
        djoin.read(tmp_path).compute()


@pytest.fixture(scope="module", params=["hash", "sorted", "ranges"])
def grown(request, tmp_path_factory):
    """Two datasets of one layout, and their rows. Appends have grown one bucket of the first."""
    folder, is_ranges = tmp_path_factory.mktemp("grown"), request.param == "ranges"
    ranges = djoin.RangePartitioner([100 * i for i in range(1, 8)])
    partitioner = ranges if is_ranges else djoin.HashPartitioner(8)
    parts = [wide(range(800))] + [wide([3] * 300).assign(text=f"{i:0100}") for i in range(4)]
    other = pd.DataFrame({"k": range(800), "w": range(800)})
    for name, frame in (("a", parts[0]), ("b", other)):
        sort = request.param != "hash"
        djoin.write(frame, folder / name, on="k", partitioner=partitioner, sort=sort)
    for part in parts[1:]:
        djoin.write(part, folder / "a", append=True)
    return folder / "a", folder / "b", pd.concat(parts).merge(other)


def rows_in_each_read(monkeypatch):
    lengths, read = [], _Bucket.read
    monkeypatch.setattr(_Bucket, "read", lambda *x: lengths.append(len(y := read(*x))) or y)
    return lengths


@pytest.mark.parametrize("step", ["write", "sort"])
def test_a_grown_bucket_is_cut_to_lay_it_out_again(tmp_path, monkeypatch, task_limit, step):
    frame, old, new = wide(range(ROWS)), tmp_path / "old", tmp_path / "new"
    djoin.write(frame, old, on="k", partitioner=djoin.HashPartitioner(1))
    task_limit(200_000)
    lengths = rows_in_each_read(monkeypatch)
    if step == "write":
        djoin.write(old, new, on="k", partitioner=djoin.HashPartitioner(8))
    found = pd.read_parquet(new) if step == "write" else djoin.sort(old, "k").compute()
    assert rows(found, "k", "text") == rows(frame, "k", "text")
    assert max(lengths) < 500


@pytest.mark.parametrize("strategy", ["auto", "broadcast", "shuffle"])
def test_a_grown_bucket_is_cut_for_a_join(grown, monkeypatch, task_limit, strategy):
    left, right, expected = grown
    assert djoin.explain(djoin.join(left, right, on="k")).strategy in ("aligned", "merge")
    task_limit(100_000)
    lengths = rows_in_each_read(monkeypatch)
    joined = djoin.join(left, right, on="k", strategy=strategy)
    assert "one pair of partitions would hold" in str(djoin.explain(joined))
    with dask.config.set({"djoin.output-limit": "1 MB"}):
        assert rows(joined, "k", "text", "w") == rows(expected, "k", "text", "w")
    assert max(lengths) <= 800


def test_a_grown_bucket_stays_whole_where_its_layout_is_used(grown, task_limit):
    left, right, expected = grown
    task_limit(100_000)
    assert djoin.read(left).npartitions == 8
    forced = djoin.join(left, right, on="k", strategy="aligned")
    assert rows(forced[["k", "w"]], "k", "w") == rows(expected, "k", "w")
    narrow = djoin.join(djoin.read(left)[["k"]], right, on="k")
    assert djoin.explain(narrow).strategy in ("aligned", "merge")


def test_a_grown_bucket_isn_t_split_to_line_up_with_finer_ones(tmp_path, task_limit):
    for name, count in (("a", 1), ("b", 16)):
        partitioner = djoin.HashPartitioner(count)
        djoin.write(wide(range(ROWS)), tmp_path / name, on="k", partitioner=partitioner)
    task_limit(100_000)
    joined = djoin.join(tmp_path / "a", tmp_path / "b", on="k")
    assert "cut from" in str(djoin.explain(joined))
    assert sorted(joined.k.compute()) == list(range(ROWS))
