"""``djoin diff``: its summary, its output and its exit status."""

from pathlib import Path

import pandas as pd


def test_the_summary_and_the_output(run):
    Path("old.csv").write_text("id,city,n,gone\n1,Oslo,1,\n2,Moss,2,\n3,Alta,3,\n4,Bodø,,\n")
    Path("new.csv").write_text("id,city,n\n1,Oslo,1.25\n2,Hamar,\n4,Bodø,\n5,Molde,5\n6,Røros,6\n")
    status, out, err = run("--on id -o changes.csv", "old.csv new.csv", "diff")
    assert (status, err) == (1, "")
    assert out.splitlines() == [
        "added    2",
        "removed  1",
        "changed  2",
        "  n      2",
        "  city   1",
        "Not compared, as only the old side has: gone",
    ]
    assert sorted(pd.read_csv("changes.csv").id) == [1, 2, 3, 5, 6]
    assert "changed  1" in run("--on id --tolerance 0.5", "old.csv new.csv", "diff")[1]
    assert run("--on id", "old.csv old.csv", "diff")[:2] == (0, "No row differs.\n")


def test_trouble_has_a_status_of_its_own(run):
    Path("twice.csv").write_text("id\n1\n1\n")
    for inputs, message in (
        ("twice.csv twice.csv", "Add columns to --on"),
        ("no.csv no.csv", "no.csv"),
    ):
        status, out, err = run("--on id", inputs, "diff")
        assert (status, out, message in err, "Traceback" in err) == (2, "", True, False)


def test_the_summary_names_the_columns_that_each_side_has_alone(run):
    Path("old.csv").write_text("id,n,price\n1,1,5\n")
    Path("new.csv").write_text("ID,n,cost\n1,2,6\n")
    status, out, _ = run("--on id", "old.csv new.csv", "diff")
    assert status == 1
    assert out.splitlines()[-2:] == [
        "Not compared, as only the old side has: price",
        "Not compared, as only the new side has: cost",
    ]
