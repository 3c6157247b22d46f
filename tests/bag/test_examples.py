import runpy

import dask
import networkx
import pytest

import djoin
from tests.processes import ROOT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    with dask.config.set(scheduler=None):  # Undoes the example's own setting.
        yield lambda name: runpy.run_path(ROOT / f"examples/{name}.py")


def test_four_strategies(example, capsys):
    actions = [(101, "login"), (102, "login"), (102, "purchase"), (102, "search"), (113, "logout")]
    expected = [(f"u{user}@example.com", action) for user, action in actions]
    assert list(example("four_strategies")["results"].values()) == [expected] * 5
    assert capsys.readouterr().out.count("5 pairs, 2 malformed lines") == 5


def test_reduce_side_by_hand(example):
    found = example("reduce_side_by_hand")
    assert found["one_to_one"] == [("u101@example.com", "free"), ("u124@example.com", "paid")]
    assert len(found["one_to_many"]) == 5
    assert [a for user, a in found["one_to_many"] if user == "102"] == [
        "search",
        "login",
        "purchase",
    ]


def test_spanning_tree(example):
    found, graph = example("spanning_tree"), networkx.Graph()
    graph.add_weighted_edges_from(found["edges"])
    assert len(found["tree"]) == found["NODES"] - 1
    assert sum(e[2] for e in found["tree"]) == networkx.minimum_spanning_tree(graph).size("weight")


def test_two_steps(example):
    found = example("two_steps")
    assert found["visits"] == {"u101@example.com": 1, "u102@example.com": 3, "u113@example.com": 1}
    assert djoin.explain(found["joined"]).strategy == "merge"
    assert found["run"].counters["join"]["shuffled_rows"] == 0
