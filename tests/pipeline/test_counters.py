"""What a tracked pipeline counts."""

import re

import pandas as pd
import pytest

import djoin
from djoin.observe.marks import MarkedRows, Marks
from tests.support import keyed


def filtered_late(shop):
    first = djoin.join(shop.sales, shop.items, name="items")
    wide = djoin.join(djoin.join(first, shop.stores, name="stores"), shop.regions, name="regions")
    return wide[wide.country == "C"].groupby("brand").qty.sum()


@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.parametrize("recorded_bytes", [0, 2**20])
def test_counters_describe_the_joins_as_written(shop, where, recorded_bytes, request, monkeypatch):
    monkeypatch.setattr("djoin.frame.operators.joins.broadcast.MOST_RECORDED_BYTES", recorded_bytes)
    if where == "cluster":
        request.getfixturevalue("client")
    total, sold = filtered_late(shop), len(shop.wide)
    with djoin.track() as run:
        total.compute()
    names = "left_rows", "right_rows", "output_rows", "left_unmatched", "right_matched"
    assert {name: [counters[x] for x in names] for name, counters in run.counters.items()} == {
        "items": [8000, 400, sold, 8000 - sold, 400],
        "stores": [sold, 50, sold, 0, 50],
        "regions": [sold, 10, sold, 0, 10],
    }


def test_a_broadcast_sides_matches_are_counted_only_over_all_partitions():
    left, right = keyed([0, 1, 1, 9] * 40 + [8, 2], 3), pd.DataFrame({"k": range(9)})
    joined = djoin.join(left, right)
    with djoin.track() as run:
        joined.to_delayed()[0].compute()
        assert "right_matched" not in run.counters["join"]
        joined.compute()
    assert [run.counters["join"][f"right_{x}"] for x in ("matched", "unmatched")] == [4, 5]


def test_marks_of_rows_in_another_order_give_no_count():
    first, second = (Marks("right", 3, 7, 2, i, bytes([128 >> i])) for i in (0, 1))
    for last, expected in ((second, [2, 1]), (second._replace(checksum=8), [])):
        marked = MarkedRows()
        assert marked.add([first]) == {}
        assert list(marked.add([last]).values()) == expected


def test_with_reorder_they_describe_the_plan_that_ran(shop):
    with djoin.track(reorder=True) as run:
        total = filtered_late(shop).compute()
    assert total.sum() == shop.wide[shop.wide.country == "C"].qty.sum()
    assert max(counters["output_rows"] for counters in run.counters.values()) < 1000
    for counters in run.counters.values():
        for side in ("left", "right"):
            parts = counters[f"{side}_matched"] + counters[f"{side}_unmatched"]
            assert parts == counters[f"{side}_rows"]


def test_a_plain_block_around_a_reordering_one_still_gets_the_written_joins(shop):
    with djoin.track() as outer, djoin.track(reorder=True):
        filtered_late(shop).compute()
    assert outer.counters["items"]["left_rows"] == 8000


def test_a_join_with_two_consumers_runs_once(shop):
    wide = djoin.join(shop.sales, shop.stores, name="shared")
    means = wide.groupby("region").agg(usual=("qty", "mean")).reset_index()
    above = djoin.join(wide, means)
    with djoin.track() as run:
        found = len(above[above.qty > above.usual])
    whole = shop.frames["sales"].merge(shop.frames["stores"])
    assert found == sum(whole.qty > whole.groupby("region").qty.transform("mean"))
    assert run.tasks.query("join == 'shared' and stage == 'join'").rows_out.sum() == 8000


def test_the_report_puts_true_rows_beside_estimates_and_shows_no_filter(shop, tmp_path):
    wide = djoin.join(shop.sales, pd.DataFrame({"store": range(50), "owner": "secret"}))
    with djoin.track() as run:
        assert len(wide[(wide.day < 2) & (wide.owner != "unshown")]) == 2000
    run.report(tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text()
    line = re.search(r"filter on day<.*?</tr>", page, re.DOTALL)[0]
    assert re.findall(r'(estimate|rows)">([\d,]+)', line) == [
        ("estimate", "2,000"),
        ("rows", "2,000"),
    ]
    assert "unshown" not in page
