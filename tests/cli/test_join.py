import json
import os
import pty
import subprocess
import sys
from typing import get_args

import pandas as pd
import pytest

from djoin.choices import How, HowAlias, Validate
from tests.cli.conftest import ORDERS
from tests.processes import djoin_command


def test_csv_goes_to_standard_output_and_counters_elsewhere(run, tmp_path):
    status, out, err = run("--on id --how left --counters counts.json")
    assert (status, out) == (
        0,
        'id,note,price,n\n007,"a, ""b""",1.5,9007199254740993\n7," x ",0.1,2\n8,,1e-7,\n',
    )
    assert "left_unmatched" in err
    assert json.loads((tmp_path / "counts.json").read_text())["join"]["left_unmatched"] == 1


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "new/out"])
def test_outputs(run, name, tmp_path):
    read = pd.read_csv if name.endswith("csv") else pd.read_parquet
    assert run(f"--on id -o {name}")[0] == 0
    assert "--overwrite" in run(f"--on id --how left -o {name}")[2]
    assert (
        run(f"--on id --validate 1:1 --strategy shuffle -o {name} --overwrite", f"{name} {name}")[0]
        == 0
    )
    assert sorted(read(name).n_x) == [2, 2**53 + 1]
    assert not list(tmp_path.rglob("_djoin-*"))


def test_a_failed_join_leaves_the_old_output(run, tmp_path):
    (tmp_path / "twice.csv").write_text("id\n7\n7\n")
    status, _, err = run("--on id --validate m:1 -o orders.csv --overwrite", "orders.csv twice.csv")
    assert (status, "repeat: '7'" in err, (tmp_path / "orders.csv").read_text()) == (
        1,
        True,
        ORDERS,
    )


@pytest.mark.parametrize(
    ("flag", "choices"), [("--how", How), ("--how", HowAlias), ("--validate", Validate)]
)
def test_every_choice_of_the_api_is_accepted(run, flag, choices):
    for choice in get_args(choices):
        status, _, err = run(f"{flag} {choice} --explain")
        assert status == 0, err


def test_reading_options_and_explain(run, tmp_path):
    (tmp_path / "a.txt").write_text("7;1,5;x\n")
    options = "--left-on who --right-on id --sep ; --decimal , --names who,v,w --columns v,n"
    assert run(options, "a.txt users.parquet")[1] == "who,v,id,n\n7,1.5,7,2\n"
    assert run("--on id --explain")[1].startswith("inner join on id: broadcast")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--on nope", "no column 'nope'"),
        ("--left-on note --right-on n", "is read as Int64"),
        ("--on id --strategy aligned", "can't run"),
        ("--on id --how sideways", "sideways"),
        ("--on id --dtype price=nonsense", "nonsense"),
        ("--on id -o . --overwrite", "users.parquet isn't part"),
        ("--on id --dtype note=int64", "--dtype 'note=str'"),
        ("--on id --scheduler-file orders.csv", "Can't reach"),
    ],
)
def test_a_mistake_gives_one_message(run, options, words):
    status, out, err = run(options)
    assert (bool(status), out, err.count("Error:")) == (True, "", 1)
    assert words in err


def test_spreadsheet_keeps_formulas_as_text(run, tmp_path):
    (tmp_path / "a.csv").write_text("id,=v,n\n7,=1+1,-5\n")
    inputs = "a.csv orders.csv"
    assert run("--on ID --how semi", inputs)[1] == "ID,=v,n\n7,=1+1,-5\n"
    assert run("--on id --how semi --spreadsheet", inputs)[1] == "id,'=v,n\n7,'=1+1,-5\n"


def test_write_then_join_with_no_shuffle(run):
    assert run("--on id --buckets 4 --sort", "orders.csv a", "write")[0] == 0
    assert "Pass --overwrite" in run("--on id", "orders.csv a", "write")[2]
    assert run("--append", "orders.csv a", "write")[0] == 0
    assert run("--on id --sort", "users.parquet b", "write")[0] == 0
    assert run("--on id --explain", "a b")[1].startswith("inner join on id: merge")
    assert run("--on id", "a b")[1].count("\n") == 1 + 4


@pytest.mark.processes
def test_large_inputs_get_a_local_cluster(run):
    args = "join", "orders.csv", "users.parquet", "--on", "id", "-o", "out"
    done = djoin_command(*args, env={"DASK_DJOIN__LOCAL_CLUSTER_ABOVE": "1"})
    assert (done.returncode, len(pd.read_parquet("out"))) == (0, 2), done.stderr
    assert "Dashboard: http://127.0.0.1:" in done.stderr


@pytest.mark.processes
def test_a_terminal_gets_a_progress_bar(run):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "djoin", "join", "orders.csv", "users.parquet", "-o", "out"]
    subprocess.run(command, stderr=theirs, check=True, env={**os.environ, "TERM": "xterm"})
    assert b"Tasks" in os.read(ours, 10_000)


@pytest.mark.processes
def test_help_loads_no_data_library():
    code = "import sys, atexit; atexit.register(lambda: print('pandas' in sys.modules))\n"
    code += "from djoin.cli import main; main()"
    assert subprocess.check_output([sys.executable, "-c", code, "join", "--help"]).endswith(
        b"False\n"
    )


@pytest.fixture
def timed(tmp_path):
    (tmp_path / "a.csv").write_text("site,at\nx,2024-01-01 08:03\nY,2024-01-01 08:03\n")
    (tmp_path / "b.csv").write_text("site,start,end,v\nx,2024-01-01 08:00,,1\ny,2024-01-01,,2\n")
    return "a.csv b.csv"


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ("--left-on at --right-on start --by site --asof backward --tolerance 3min", ["1", ""]),
        ("--left-on at --right-on start --asof nearest --tolerance 1min --columns v", ["", ""]),
        ("--on at --between start end --by site --how left --columns v", ["1", ""]),
    ],
)
def test_joins_by_time(run, timed, options, values):
    status, out, err = run(options, timed)
    assert (status, [line.split(",")[-1] for line in out.split("\n")[1:-1]]) == (0, values), err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--on site --tolerance 1", "--tolerance needs --asof"),
        ("--on at --between start end --validate 1:1", "no interval holds two left rows"),
        ("--on site --asof backward", "needs numbers or times"),
    ],
)
def test_mistakes_in_joins_by_time(run, timed, options, words):
    status, _, err = run(options, timed)
    assert status
    assert words in err


def test_diagnose(run, timed):
    status, out, _ = run("--on site", timed, "diagnose")
    assert status == 0
    assert "1 more left row would match if case were ignored" in out
