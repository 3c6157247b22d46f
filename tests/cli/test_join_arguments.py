"""The command's words for ``--how``, and its advice about flags that don't go together."""

import pytest

PAIR = ["k,t,x,y", "1,5,8,3"]
CROSS = ["k_x,t_x,x,k_y,t_y,y", "0,5,7,1,5,3", "0,5,7,2,5,4", "1,5,8,1,5,3", "1,5,8,2,5,4"]
NEAREST = ["k,t,x,y", "0,5,7,", "1,5,8,3"]


@pytest.fixture
def join(run, tmp_path):
    (tmp_path / "a.csv").write_text("k,t,x\n0,5,7\n1,5,8\n")
    (tmp_path / "b.csv").write_text("k,t,y\n1,5,3\n2,5,4\n")
    return lambda options: run(options, "a.csv b.csv")


@pytest.mark.parametrize(("how", "row"), [("left_anti", "0,5,7,"), ("right_anti", "2,5,,4")])
def test_the_anti_joins_of_pandas(join, how, row):
    assert join(f"--how {how}")[1].split() == ["k,t,x,y", row]


@pytest.mark.parametrize(
    ("options", "words", "followed", "lines"),
    [
        ("--how cross --on k", "Drop the key", "--how cross", CROSS),
        ("--how cross --on k,t", "another --how", "--how inner --on k,t", PAIR),
        ("--how cross --validate 1:1", "Drop --validate", "--how cross", CROSS),
        ("--how cross --strategy merge", "--strategy auto", "--how cross --strategy auto", CROSS),
        ("--right-on k,t", "Pass --left-on too.", "--right-on k,t --left-on k,t", PAIR),
        ("--on k,t --left-on k", "Pass --on, or a key for each side", "--on k,t", PAIR),
        ("--asof backward --by t", "Pass --on", "--asof backward --by t --on k", NEAREST),
        ("--asof backward --on k,t", "others as --by", "--asof backward --on k --by t", NEAREST),
        (
            "--asof backward --on k --left-by t",
            "both --left-by and --right-by",
            "--asof backward --on k --left-by t --right-by t",
            NEAREST,
        ),
        (
            "--asof backward --on k --by t --strategy aligned",
            "Use --strategy auto",
            "--asof backward --on k --by t --strategy auto",
            NEAREST,
        ),
    ],
)
def test_advice_leads_to_the_right_rows(join, options, words, followed, lines):
    status, _, err = join(options)
    assert status != 0
    assert words in err
    assert sorted(join(followed)[1].split()) == sorted(lines)
