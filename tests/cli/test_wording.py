"""An error's advice, as each command words it."""

import ast
import re
import shlex

import click
import pandas as pd
import pytest

from djoin.cli import commands
from djoin.messages import Option, Python, Setting, Shell
from djoin.settings import DEFAULTS
from tests.processes import ROOT, djoin_command

JOIN, WRITE = commands.commands["join"], commands.commands["write"]
FILE_COMMANDS = [commands.commands[name] for name in ("join", "diagnose", "write")]


def flags_of(command):
    return {flag for p in command.params if isinstance(p, click.Option) for flag in p.opts}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def terms_in_source(kind):
    """Every term of this class that djoin's source spells with literal arguments."""
    for path in ROOT.glob("djoin/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_term = isinstance(node, ast.Call) and getattr(node.func, "id", "") == kind.__name__
            if is_term and isinstance(node.args[0], ast.Constant):
                yield kind(*(x.value for x in node.args if isinstance(x, ast.Constant)))


@pytest.mark.parametrize(
    ("command", "term", "words"),
    [
        (JOIN, Option("left_on"), "--left-on"),
        (JOIN, Option("overwrite", True), "--overwrite"),
        (JOIN, Option("overwrite", False), None),
        (JOIN, Option("header", None), "--header none"),
        (JOIN, Option("validate", None), None),
        (JOIN, Option("dtype", {"zip": "str"}), "--dtype 'zip=str'"),
        (JOIN, Option("sep", ";"), "--sep ';'"),
        (JOIN, Option("strategy", "shuffle"), "--strategy shuffle"),
        (JOIN, Option("strategy", "sideways"), None),
        (JOIN, Option("direction", "nearest"), "--asof nearest"),
        (JOIN, Option("partitioner"), None),
        (JOIN, Option("left"), None),
        (JOIN, Option("append", True), None),
        (WRITE, Option("append", True), "--append"),
        (WRITE, Option("strategy", "shuffle"), None),
        (JOIN, Python("djoin.sort"), None),
        (JOIN, Shell("djoin write --sort"), "djoin write --sort"),
    ],
)
def test_a_term_in_a_commands_words(command, term, words):
    assert command.word(term) == words


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dtype", {"it's a=$b": "str", "n": "int64"}),
        ("on", ["first name", "id"]),
        ("sep", "\t"),
        ("sep", "|"),
        ("header", None),
        ("header", 0),
        ("overwrite", True),
    ],
)
def test_an_advised_flag_gives_the_advised_value(name, value):
    typed = shlex.split(JOIN.word(Option(name, value)))
    assert JOIN.make_context("join", ["a", "b", *typed]).params[name] == value


@pytest.mark.parametrize("command", FILE_COMMANDS, ids=lambda command: command.name)
@pytest.mark.slow
def test_no_advised_flag_is_one_that_the_command_lacks(command):
    advised = " ".join(filter(None, map(command.word, terms_in_source(Option))))
    assert {"--sep", "--encoding"} <= flags_in(advised) <= flags_of(command)


def test_advice_for_the_shell_names_real_flags_and_settings():
    for term in terms_in_source(Shell):
        named = re.search(r"djoin (\w+)", term.text)
        meant = [commands.commands[named[1]]] if named else FILE_COMMANDS
        assert any(flags_in(term.text) <= flags_of(command) for command in meant), term
    assert {term.name for term in terms_in_source(Setting)} <= DEFAULTS.keys()


def test_a_remedy_is_given_only_by_a_command_that_has_its_flag(run):
    assert run("--on id", "orders.csv out", "write")[0] == 0
    assert flags_in(run("--on id", "orders.csv out", "write")[2]) == {"--overwrite", "--append"}
    assert flags_in(run("--on id -o out")[2]) == {"--overwrite"}


def test_a_key_that_looks_like_an_option_is_reported_unchanged(run, tmp_path):
    (tmp_path / "twice.csv").write_text("id\nby sort= x\nby sort= x\n")
    status, _, err = run("--on id --validate m:1", "twice.csv twice.csv")
    assert (status, "repeat: 'by sort= x'" in err) == (1, True), err


def test_control_characters_are_escaped(run):
    assert run("--on id", "a\x1b[2J.csv orders.csv")[2].endswith("folder: a\\x1b[2J.csv\n")


@pytest.mark.processes
def test_the_advised_environment_variable_changes_the_setting(run, tmp_path):
    (tmp_path / "ones.csv").write_text("k\n" + "1\n" * 100)
    (variable,) = re.findall(r"DASK_\w+", JOIN.word(Setting("output-limit")))
    assert run("", "ones.csv ones.csv")[0] == 0
    done = djoin_command("join", "ones.csv", "ones.csv", env={variable: "1 KiB"})
    assert (done.returncode, "limit of 1.00 kiB" in done.stderr) == (1, True), done.stderr


def test_a_diagnosis_words_its_hints_for_the_command(run, tmp_path):
    pd.DataFrame({"id": ["7"]}).to_parquet(tmp_path / "text.parquet")
    pd.DataFrame({"id": [7]}).to_parquet(tmp_path / "numbers.parquet")
    hints = " ".join(run("--on id", "numbers.parquet text.parquet", "diagnose")[1].split())
    assert "never equals" in hints
    assert ".astype" not in hints
    (tmp_path / "codes.csv").write_text("id\nx7\n")
    hints = " ".join(run("--on id", "numbers.parquet codes.csv", "diagnose")[1].split())
    assert "--dtype 'id=str'" in hints
