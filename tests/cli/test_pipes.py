"""The commands in a shell pipeline: pipes, formats, JSON, and the flags that shape a join."""

import io
import json
import os
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import djoin
from tests.support import rows


def feed(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def test_standard_input(run, monkeypatch):
    feed(monkeypatch, b"id;x\n007;a\n")
    assert run("--on id --select X,id --quiet", "- users.parquet") == (0, "x,id\na,007\n", "")
    feed(monkeypatch, Path("users.parquet").read_bytes())
    assert run("--on id --right-format parquet --select n", "orders.csv -")[1].count("\n") == 3
    feed(monkeypatch, b"id,x\n1,2\n1,2,3,4\n")
    status, _, err = run("--on id", "- users.parquet")
    assert (status, "standard input" in err, "djoin-" in err) == (1, True, False)
    assert run("--on id", "- -")[0] in (1, 2)


def test_a_named_pipe(run):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=["id\n8\n"], daemon=True).start()
    assert run("--how semi --select price", "orders.csv pipe")[1] == "price\n1e-7\n"


@pytest.mark.processes
def test_a_closed_pipe_ends_quietly(tmp_path):
    pd.DataFrame({"k": range(300_000)}).to_parquet(path := tmp_path / "a.parquet")
    command = [sys.executable, "-m", "djoin", "join", path, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"k\n"
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    "name", ["a.tsv", "a.jsonl", "a.csv.gz", "a.jsonl.bz2", "a.tsv.xz", "a.csv.zip"]
)
def test_output_formats_read_back(run, name):
    frame = pd.DataFrame(
        {
            "k": [2**53 + 1, 2, 3],
            "text": ['a\t"b",\nø', None, " "],
            "x": [0.1 + 0.2, None, 1.0],
            "d": [Decimal("123456789012345.678"), None, Decimal(1)],
            "b": [True, None, False],
        }
    )
    frame.to_parquet("in.parquet")
    assert run(f"--on k --how semi -o {name}", "in.parquet in.parquet")[0] == 0
    assert rows(djoin.read(name), "k", "text", "d", "b") == rows(frame, "k", "text", "d", "b")
    if name.count(".") == 1:
        assert duckdb.sql(f"select text, x from '{name}'").fetchall()[0] == (
            'a\t"b",\nø',
            0.1 + 0.2,
        )


def test_nested_values_and_times_as_json(run):
    pd.DataFrame({"k": [1], "v": [[{"a": 1}]], "at": pd.Timestamp("2026-01-02 03:04")}).to_parquet(
        "in.parquet"
    )
    assert run("--on k --how semi -o a.jsonl", "in.parquet in.parquet")[0] == 0
    found = json.loads(Path("a.jsonl").read_text())
    assert (found["v"], pd.Timestamp(found["at"])) == ([{"a": 1}], pd.Timestamp("2026-01-02 03:04"))


def test_the_flags_that_shape_a_join(run):
    Path("a.csv").write_text("id,v\nAnn,1\nbob,5\n,7\n")
    Path("b.csv").write_text("id,v\nann,2\nBOB,3\n,9\n")
    flags = "--on id --how left --ignore case,spaces --nulls-equal --suffixes _a _b --indicator"
    status, out, _ = run(f"{flags} --condition v_a<v_b --max-unmatched 34%", "a.csv b.csv")
    assert (status, out) == (0, "id,v_a,v_b,_merge\nAnn,1,2,both\nbob,5,,left_only\n,7,9,both\n")
    status, _, err = run(f"{flags} --condition v_a<v_b --max-unmatched 0 -o out.csv", "a.csv b.csv")
    assert (status, "than --max-unmatched 0 allows" in err, Path("out.csv").exists()) == (
        1,
        True,
        False,
    )
    for condition in ("v_x<@left", "open('made','w')", "v_x.to_csv('made')"):
        status, _, err = run(f"--on id --condition {condition}", "a.csv b.csv")
        assert (status, "In the condition" in err, Path("made").exists()) == (1, True, False)


def test_a_diagnosis_as_json(run):
    status, out, err = run("--on id --json --quiet", command="diagnose")
    found = json.loads(out)
    assert (status, err, found["output_rows"]["inner"]) == (0, "", 2)
    assert found["left"]["unmatched_sample"] == [{"key": "8", "rows": 1}]
    Path("a.csv").write_text("id\n07\n")
    assert "Pass --ignore zeros." in run("--on id --json", "a.csv users.parquet", "diagnose")[1]
    out = run("--on id --json --ignore zeros", "a.csv users.parquet", "diagnose")[1]
    assert json.loads(out)["output_rows"]["inner"] == 2
