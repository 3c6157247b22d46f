"""The reading flags: their forms for one side, and errors whose advice can be pasted."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from djoin.cli import main

CLEAN = "k,w\nMünchen,x\n"


@pytest.fixture
def join(tmp_path, monkeypatch, capfd):
    """``djoin join`` of two files with these contents, and flags as a shell would split them."""
    monkeypatch.chdir(tmp_path)

    def join(left, right, flags="", names=("a.csv", "b.csv")):
        for name, content in zip(names, (left, right), strict=True):
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        monkeypatch.setattr(sys, "argv", ["djoin", "join", *names, "--on=k", *shlex.split(flags)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        return err if stop.value.code else out

    return join


def first_flag(error):
    return re.search(r"""--[a-z-]+ ('[^']*'|[\w-]+)""", error)[0]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("content", "flag", "value"),
    [
        ("k,v\nMünchen,é\n".encode("cp1252"), "encoding", "é"),
        ('k\tv\nMünchen\t"Red" wine\n', "quote", '"""Red"" wine"'),
        ('k,v\nMünchen,"a \\"b"\n', "escape", '"a ""b"'),
        ("k,v\nMünchen,a\nBonn,b\n(2 rows)\n", "skip-footer", "a"),
        ("k,v\nMünchen,a\n# note\nBonn,b\n", "comment", "a"),
        ("Cities\nk,v\nMünchen,a\n", "header", "a"),
        ("k;v\nMünchen;1.500\n", "decimal", "1.5"),
    ],
)
def test_an_error_advises_the_flag_for_its_side(join, side, content, flag, value):
    order = 1 if side == "left" else -1
    error = join(*(content, CLEAN)[::order]).replace("decimal .", "decimal '.'")
    assert first_flag(error).startswith(f"--{side}-{flag} ")
    row = join(*(content, CLEAN)[::order], first_flag(error)).splitlines()[1:]
    assert row == [",".join(["München", *(value, "x")[::order]])]


def test_an_encoding_for_both_sides_doesnt_garble_one(join):
    old = "k,v\nMünchen,é\n".encode("cp1252")
    error = join(old, CLEAN, "--encoding cp1252")
    assert "b.csv is UTF-8" in error
    assert join(old, CLEAN, f"--encoding cp1252 {first_flag(error)}") == "k,v,w\nMünchen,é,x\n"


def test_a_flag_for_one_side_takes_precedence(join):
    flags = "--nulls=-,? --right-nulls x --left-no-trim --left-header none --left-names k,v,u"
    assert join("1,-, a\n", "k,w,z\n 1 ,x,?\n", flags) == 'k,v,u,w,z\n1,," a",,?\n'


def test_a_repeated_name_can_be_left_out(join):
    left = "k,x,x,v\nMünchen,1,2,3\n"
    assert "--left-columns" in join(left, CLEAN)
    assert join(left, CLEAN, "--left-columns v") == "k,v,w\nMünchen,3,x\n"
    assert join(left, CLEAN, "--columns v") == "k,v\nMünchen,3\n"


@pytest.mark.parametrize(
    ("left", "right", "flags", "expected"),
    [
        ("001", "1", "--right-dtype k=Int64", "1"),
        ("2024-01-01 10:00", "2024-01-01T10:00Z", "--asof backward", "2024-01-01 10:00:00.000000Z"),
    ],
)
def test_a_key_that_doesnt_fit_the_other_side(join, left, right, flags, expected):
    files = f"k\n{left}\n", f"k,w\n{right},x\n"
    advised = first_flag(join(*files, flags))
    assert advised.startswith("--left-dtype")
    assert join(*files, f"{flags} {advised}") == f"k,w\n{expected},x\n"


def test_a_flag_for_csv_passes_over_json_lines_unless_it_names_that_side(join):
    files, names = ("k:v\n1:a\n", '{"k": 1}\n'), ("a.csv", "b.jsonl")
    assert join(*files, "--sep :", names) == "k,v\n1,a\n"
    assert re.search(
        "JSON Lines. --right-sep.* for CSV", join(*files, "--sep : --right-sep :", names)
    )


def test_intervals_of_text_advise_one_side(join):
    files, flags = ("k\n1.2.3\n", "a,b\n1.2.0,1.3.0\n"), "--between a b"
    advised = first_flag(join(*files, flags))
    assert advised == "--left-dtype 'k=str'"
    assert join(*files, f"{flags} {advised}") == "k,a,b\n1.2.3,1.2.0,1.3.0\n"


def test_a_type_for_both_sides_is_changed_for_both(join):
    files = "k\n1\nA7\n", "k,w\n1,x\n"
    advised = first_flag(join(*files, "--dtype k=Int64"))
    assert advised == "--dtype 'k=str'"
    assert join(*files, advised) == "k,w\n1,x\n"


@pytest.mark.parametrize(("word", "advised"), [("-", "--left-nulls -"), ("no, sorry", None)])
def test_a_word_for_null_is_advised_only_if_the_flag_can_take_it(join, word, advised):
    files, flags = (f'k,v\n1,"{word}"\n', "k\n1\n"), "--left-dtype v=Int64"
    found = re.search(r"--left-nulls \S+", join(*files, flags))
    assert (found and found[0]) == advised
    if advised:
        assert join(*files, f"{flags} {advised}") == "k,v\n1,\n"


def test_a_format_for_one_side(join):
    files, names = ("k,v\nMünchen,a\n", '{"k": "München"}\n'), ("a.csv", "b.dat")
    assert "Pass --right-format" in join(*files, "", names)
    assert join(*files, "--right-format jsonl", names) == "k,v\nMünchen,a\n"


def test_nulls_apply_to_json_lines_too(join):
    files, names = ("k,v\n1,-\n", '{"k": 1, "w": "-"}\n'), ("a.csv", "b.jsonl")
    assert join(*files, "--nulls -", names) == "k,v,w\n1,,\n"
