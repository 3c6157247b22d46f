"""The flags for numbers, dates and dtypes, and the advice that names them."""

import datetime as dt
import re
import shlex
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from djoin.cli import commands


def followed(run, options, inputs, command="join"):
    """The output of a command once it has the flags that its errors advise first."""
    for _ in range(3):
        status, out, error = run(options, inputs, command)
        if not status:
            return out
        flag = re.search(r"Pass (--\S+ \S+?)(?: and (--\S+ \S+?))?[.,]?\s", error)
        options += " " + " ".join(shlex.split(" ".join(filter(None, flag.groups()))))
    pytest.fail(error)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('"1,000.00"', Decimal("1000.00")),
        ('"1.000,00"', Decimal("1000.00")),
        ("31/12/2026", dt.date(2026, 12, 31)),
    ],
)
def test_the_advice_for_a_key(run, text, key):
    Path("a.csv").write_text(f"k,v\n{text},1\n")
    pq.write_table(pa.table({"k": [key]}), "b.parquet")
    assert run("--on k", "a.csv b.parquet")[0] == 1
    assert followed(run, "--on k", "a.csv b.parquet") == f"k,v\n{key},1\n"


def test_the_advice_for_a_folder(run):
    Path("t/k=01").mkdir(parents=True)
    pd.DataFrame({"v": [5]}).to_parquet("t/k=01/0.parquet")
    pd.DataFrame({"k": [1]}).to_parquet("b.parquet")
    assert "--left-dtype 'k=Int64'" in run("--on k", "t b.parquet")[2]
    assert followed(run, "--on k", "t b.parquet") == "v,k\n5,1\n"
    assert run("--on k --dtype k=Int64", "t b.parquet")[1] == "v,k\n5,1\n"


def test_the_advice_for_latest(run):
    Path("a.csv").write_text("k,seen\n1,9/12/2026\n")
    Path("b.csv").write_text("k,seen\n1,1/10/2027\n")
    assert run("--on k", "a.csv t", "write")[0] == 0
    assert "--date-format 'seen=%d/%m/%Y'" in run("--latest seen", "t b.csv", "upsert")[2]
    assert '"updated": 1' in followed(run, "--latest seen", "t b.csv", "upsert")


def test_a_flag_applies_to_each_input_that_it_fits(run):
    Path("a.jsonl").write_text('{"k": 1000, "day": "1.2.2026"}\n')
    Path("b.csv").write_text('k,paid,at\n"1,000",4.3,2026-02-01T08:00+01\n')
    flags = "--on k --thousands , --date-format day=%d.%m.%Y --dtype paid=decimal(15,2)"
    status, out, _ = run(f"{flags} --dtype day=date32[day][pyarrow]", "a.jsonl b.csv")
    assert (status, out.splitlines()[1]) == (0, "1000,2026-02-01,4.30,2026-02-01T08:00+01")


def test_a_dtype_with_an_equals_sign():
    dtype = "timestamp[us, tz=UTC][pyarrow]"
    context = commands.commands["join"].make_context("join", ["a", "b", "--dtype", f"x=y={dtype}"])
    assert context.params["dtype"] == {"x=y": dtype}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--dtype price=decimal(99,2)", "is unknown"),
        ("--date-format price=%Q", "--date-format must be"),
        ("--date-format %Y", "COLUMN=FORMAT"),
        ("--right-date-format n=%Y", "--right-date-format is for text files"),
        ("--thousands .", "decimal , too"),
    ],
)
def test_a_bad_flag(run, flag, message):
    status, _, error = run(f"--on id {flag}")
    assert status
    assert message in error
