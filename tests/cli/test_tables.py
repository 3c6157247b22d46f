"""The commands that change a dataset."""

import json
from pathlib import Path

import djoin
from tests.support import rows


def test_a_nightly_load(run):
    Path("first.csv").write_text("id,city,seen\n007,Oslo,1\n7,Bergen,1\n8,Alta,5\n")
    Path("day.csv").write_text("id,city,seen\n9,Molde,1\n")
    Path("changes.csv").write_text(
        "ID;City;Seen;Gone\n7;Bodø;2;false\n7;Moss;3;false\n8;Hamar;4;false\n9;;2;true\n"
    )
    assert run("--on id --buckets 2", "first.csv t", "write")[0] == 0
    for _ in range(2):
        assert run("--append --batch monday", "day.csv t", "write")[0] == 0
    status, out, _ = run("--latest seen --delete gone", "t changes.csv", "upsert")
    assert (status, json.loads(out)) == (0, {"inserted": 0, "updated": 1, "deleted": 1})
    assert run("--buckets 3", "t", "compact")[0] == 0
    assert djoin.read("t").npartitions == 3
    assert set(rows(djoin.read("t"))) == {("007", "Oslo", 1), ("7", "Moss", 3), ("8", "Alta", 5)}


def test_bad_changes_get_advice_in_flags(run):
    Path("twice.csv").write_text("id,v\n1,1\n1,2\n")
    status, _, err = run("", "t twice.csv", "upsert")
    assert (status, "with djoin write" in err) == (1, True)
    Path("first.csv").write_text("id,v\n1,0\n")
    run("--on id", "first.csv t", "write")
    status, _, err = run("", "t twice.csv", "upsert")
    assert (status, "--latest" in err) == (1, True)
    assert set(rows(djoin.read("t"))) == {(1, 0)}
