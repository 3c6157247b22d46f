"""Long rows and deep JSON are read up to the stated limits, and refused by their line past them."""

import csv
import gzip
import io
import json
import random

import dask
import pandas as pd
import pytest

import djoin
from djoin.storage.text import blocks, file
from djoin.storage.text.csv import delimited

MIB = 2**20
LIMIT = 4000
DEPTH = 128


@pytest.fixture
def small_limit(monkeypatch):
    """Shrink the limit, and every step by which it is neared. For local threads only."""
    for module in (file, blocks, delimited):
        monkeypatch.setattr(module, "LONGEST_ROW", LIMIT)
    monkeypatch.setattr(file, "_CHUNK", 300)
    monkeypatch.setattr(blocks, "_WINDOW", 300)
    monkeypatch.setattr("djoin.storage.text.source._SAMPLE_BYTES", 500)


def saved(path, text, encoding="utf-8"):
    data = text.encode(encoding)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def read(path, size, **options):
    with dask.config.set({"djoin.partition-size": size}):
        return djoin.read(path, **options).compute()


SHAPES = {  # The lines above the rows, a short row, and what is around and within a long one.
    "a line": ("csv", ["k,v"], "1,a", ("2,", "x", "")),
    "quoted lines": ("csv", ["k,v"], "1,a", ('2,"', "some text\n", '"')),
    "JSON": ("jsonl", [], '{"k":1,"v":"a"}', ('{"k":2,"v":"', "x", '"}')),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("before", [0, 700])
@pytest.mark.parametrize(
    ("ending", "encoding", "size", "end"),
    [
        ("", "utf-8", MIB, "\n"),
        ("", "utf-8", 3000, "\r\n"),
        (".gz", "utf-8", MIB, "\r"),
        (".gz", "utf-16", MIB, "\n"),
    ],
)
def test_the_longest_row(tmp_path, small_limit, shape, before, ending, encoding, size, end):
    format, header, short, (opening, filler, closing) = SHAPES[shape]

    def file_with(length):
        value = (filler * length)[: length - len(opening + closing)]
        lines = [*header, *[short] * before, opening + value + closing, *[short] * 9, ""]
        return saved(tmp_path / f"a.{format}{ending}", end.join(lines), encoding), value

    path, value = file_with(LIMIT)
    assert list(read(path, size, encoding=encoding).v) == ["a"] * before + [value] + ["a"] * 9
    line = len(header) + before + 1
    for length in (LIMIT + 1, 3 * LIMIT) if size == MIB else (3 * LIMIT,):
        with pytest.raises(djoin.InputError, match=f"Line {line} of {path} .*longer than the lim"):
            read(file_with(length)[0], size, encoding=encoding)


def test_a_quote_that_never_closes_may_be_text(tmp_path, small_limit):
    path = saved(tmp_path / "a.csv.gz", 'k,v\n1,"a\n' + "2,b\n" * LIMIT)
    with pytest.raises(djoin.InputError, match="Line 2 .* limit .* quote=None"):
        djoin.read(path)
    assert list(read(path, MIB, quote=None).v) == ['"a'] + ["b"] * LIMIT


def test_a_json_array_on_a_line_that_is_too_long(tmp_path, small_limit):
    path = saved(tmp_path / "a.json", json.dumps([{"k": 1}] * LIMIT))
    with pytest.raises(djoin.InputError, match="limit .* JSON array, read it with pandas"):
        djoin.read(path)


def test_the_search_for_a_footer_stops_at_a_long_line(tmp_path, small_limit):
    path = saved(tmp_path / "a.csv", "k,v\n" + "1,a\n" * 999 + "x" * 100 * LIMIT)
    with pytest.raises(djoin.InputError, match="Line 1001 .* limit"):
        read(path, 3000, skip_footer=1)


@pytest.mark.parametrize("seed", range(10))
def test_long_fields_across_blocks(tmp_path, small_limit, seed):
    rng = random.Random(seed)
    lines = ["some text\n", 'a "word"\n', "one, two, three, four\r\n", "\n", "x" * 99]
    expected = [
        [k, "".join(["a", *rng.choices(lines, k=rng.choice([0] * 9 + [3, 60]))]), "b"]
        for k in range(300)
    ]
    csv.writer(text := io.StringIO()).writerows([["k", "v", "w"], *expected])
    path = saved(tmp_path / "a.csv", text.getvalue())
    assert read(path, 4000).to_numpy().tolist() == expected


@pytest.mark.parametrize(("name", "head"), [("a.csv", "k\n"), ("a.jsonl", "")])
def test_lines_that_end_in_a_return_are_cut_into_blocks(tmp_path, name, head):
    lines = (f"{k}\r" if head else f'{{"k":{k}}}\r' for k in range(2000))
    with dask.config.set({"djoin.partition-size": 4000}):
        frame = djoin.read(saved(tmp_path / name, head + "".join(lines)))
    assert frame.map_partitions(len).compute().max() < 1000
    assert list(frame.k.compute()) == list(range(2000))


@pytest.mark.parametrize(
    ("name", "start", "line"),
    [("a.csv.gz", "", 1), ("a.jsonl.gz", ('{"k":1}' + " " * 1016 + "\n") * 2000, 2001)],
    ids=["at the call", "in a task"],
)
def test_a_small_gzip_of_an_endless_line(client, tmp_path, name, start, line):
    path = tmp_path / name
    path.write_bytes(gzip.compress(start.encode()) + gzip.compress(b"x" * MIB) * 4000)
    with pytest.raises(djoin.InputError, match=f"Line {line} of {path} .* limit of 128 MiB"):
        djoin.read(path).compute()


@pytest.mark.slow
def test_a_field_of_40_mib(tmp_path):
    value = "a line, of text\n" * (40 * MIB // 16)
    path = saved(tmp_path / "a.csv", f'k,v,w,x\n1,"{value}",2,3\n4,b,5,6\n')
    assert read(path, 32 * MIB).to_numpy().tolist() == [[1, value, 2, 3], [4, "b", 5, 6]]


def nested(depth, brackets):
    """A line whose lists or objects go this deep, counting its own."""
    opening, closing = brackets
    return f'{{"k":1,"v":{opening * (depth - 1)}7{closing * (depth - 1)}}}\n'


BRACKETS = pytest.mark.parametrize("brackets", [("[", "]"), ('{"a":', "}")], ids=["list", "object"])
PARSERS = pytest.mark.parametrize("options", [{}, {"nulls": ["-"]}], ids=["Arrow", "Python"])


@BRACKETS
@PARSERS
def test_the_deepest_json_is_joined(client, tmp_path, brackets, options):
    line = nested(DEPTH, brackets)
    frame = djoin.read(saved(tmp_path / "a.jsonl", line), **options)
    joined = djoin.join(frame, pd.DataFrame({"k": [1]}), "k", strategy="shuffle", npartitions=2)
    assert joined.compute().v.array.__arrow_array__().to_pylist() == [json.loads(line)["v"]]


@BRACKETS
@PARSERS
@pytest.mark.parametrize("depth", [DEPTH + 1, 600, 100_000])
@pytest.mark.parametrize("before", [0, 200])
def test_deeper_json_is_refused(tmp_path, monkeypatch, brackets, options, depth, before):
    monkeypatch.setattr("djoin.storage.text.source._SAMPLE_BYTES", 500)
    path = saved(tmp_path / "a.jsonl", '{"k":1,"v":null}\n' * before + nested(depth, brackets))
    for columns in (None, ["k"]):
        with pytest.raises(djoin.InputError, match=f"Line {before + 1} of {path} .* 128 levels"):
            read(path, MIB, columns=columns, **options)


@PARSERS
def test_brackets_in_text_or_side_by_side_are_not_deep(tmp_path, options):
    row = {"a": "\\", "b": '"' + "[{" * 600, "c": [[1]] * 600}
    found = read(saved(tmp_path / "a.jsonl", json.dumps(row)), MIB, **options)
    assert (found.b[0], len(found.c[0])) == (row["b"], 600)
