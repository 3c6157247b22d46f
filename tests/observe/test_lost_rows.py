"""The counters point at the join that lost the rows, in both ways of counting."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import cut


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Orders, of which 70% have no store, 40% no item and 30% no user. Some keys are null."""
    folder, rng, count = tmp_path_factory.mktemp("shop"), np.random.default_rng(0), 60_000
    orders = pd.DataFrame(
        {name: rng.integers(0, 1000, count) for name in ("store", "item", "user")}
    )
    orders["store"] = orders.store.astype("Int64").mask(orders.store == 999)
    orders["total"] = rng.integers(0, 100, count)
    tables = {
        "orders": orders,
        "stores": pd.DataFrame({"store": rng.permutation(1000)[:300], "floor": 1}),
        "items": pd.DataFrame({"item": rng.permutation(1000)[:600], "price": 2}),
        "users": pd.DataFrame({"user": rng.permutation(1000)[:700], "age": range(700)}),
    }
    for name, frame in tables.items():
        cut(frame, 3 if name == "orders" else 1).to_parquet(folder / name, write_index=False)
    return folder, tables


def with_all(folder, **options):
    joined = djoin.read(folder / "orders")
    for name in ("items", "users", "stores"):
        joined = djoin.join(joined, folder / name, on=name[:-1], name=name, **options)
    return joined


@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
def test_rows_that_keys_drop_early_are_charged_to_their_join(shop, anywhere, strategy):
    folder, tables = shop
    orders = tables["orders"]
    with djoin.track(reorder=True) as run:
        kept = len(with_all(folder, strategy=strategy))
    lost = {name: found["left_unmatched"] for name, found in run.counters.items()}
    assert sum(lost.values()) == len(orders) - kept
    no_store = len(orders) - orders.store.isin(tables["stores"].store).sum()
    stores = run.counters["stores"]  # Its filter is the strongest, and so the first.
    assert (lost["stores"], stores["filtered_rows"]) == (no_store, no_store)
    assert stores["left_null_keys"] == orders.store.isna().sum()
    for found in run.counters.values():
        assert found["left_rows"] == found["left_matched"] + found["left_unmatched"]
    (plan,) = run._summary().plans
    early = [x for x in plan.steps if "by the keys of" in x.title]
    assert sorted(x.notes[0] for x in early) == sorted(
        f"Drops {found['filtered_rows']:,} rows early. They count as unmatched in {name}."
        for name, found in run.counters.items()
    )
    assert early[0].rows == kept


def test_a_submitted_job_shows_the_orders_that_have_no_store(shop, client, dashboard, tmp_path):
    folder, tables = shop
    job = tmp_path / "orders_by_store.py"
    job.write_text(
        "import pathlib, sys\nfrom tests.observe.test_lost_rows import with_all\n"
        "with_all(pathlib.Path(sys.argv[1])).total.sum().compute()\n"
    )
    command = "-m", "djoin", "submit", job, "--scheduler", client.scheduler.address, "--", folder
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    lost = 60_000 - tables["orders"].store.isin(tables["stores"].store).sum()
    section = dashboard(job.name)
    line = section.locator(".steps tr", has=section.page.get_by_text("stores", exact=True))
    assert f"No partner: {lost:,} left rows" in line.inner_text()
    assert section.locator(".way").inner_text().startswith("Counted as it ran.")
    assert "Counted as it ran" in done.stderr


@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
@pytest.mark.parametrize("how", ["inner", "left", "right"])
def test_a_later_filter_makes_no_row_unmatched(shop, how, strategy):
    folder, tables = shop
    orders, users = tables["orders"], tables["users"]
    joined = djoin.join(folder / "orders", folder / "users", on="user", how=how, strategy=strategy)
    expected = orders.merge(users, how=how)
    with djoin.track() as run:
        assert len(joined[joined.age > 500]) == (expected.age > 500).sum()
    found = run.counters["join"]
    assert found["left_unmatched"] == (~orders.user.isin(users.user)).sum()
    assert (found["right_rows"], found["right_matched"], found["right_unmatched"]) == (700, 700, 0)
    with djoin.track() as run:
        rows = len(joined[(joined.age > 500) & (joined.total == 7)])
    assert rows == ((expected.age > 500) & (expected.total == 7)).sum()
    found, read = run.counters["join"], orders if how == "right" else orders[orders.total == 7]
    assert found["left_rows"] == len(read)
    assert found["left_unmatched"] == (~read.user.isin(users.user)).sum()
    assert ("right_matched" in found, "right_unmatched" in found) == (how == "right",) * 2


def test_a_filter_before_a_join_leaves_its_right_side_counted(shop):
    folder, tables = shop
    first = djoin.join(folder / "orders", folder / "items", on="item", name="items")
    second = djoin.join(first[first.total == 7], folder / "users", on="user", name="users")
    with djoin.track() as run:
        len(second)
    kept = tables["orders"].query("total == 7").merge(tables["items"])
    assert "right_unmatched" not in run.counters["items"]
    assert run.counters["users"]["right_unmatched"] == (~tables["users"].user.isin(kept.user)).sum()


def test_files_that_keys_leave_unread_are_named(tmp_path):
    cut(pd.DataFrame({"k": range(40_000)}), 4).to_parquet(tmp_path / "all", write_index=False)
    with djoin.track(reorder=True) as run:
        assert len(djoin.join(tmp_path / "all", pd.DataFrame({"k": range(100)}))) == 100
    assert "Leaves 3 files or row groups unread" in run._repr_html_()
    assert run.counters["join"]["skipped_files"] == 3


@pytest.mark.parametrize(("reorder", "words"), [(False, "as written"), (True, "as it ran")])
def test_every_page_says_how_the_run_was_counted(shop, client, dashboard, report, reorder, words):
    with djoin.track(words, reorder=reorder) as run:
        len(with_all(shop[0]))
    assert dashboard(words).locator(".way b").inner_text() == f"Counted {words}."
    assert report(run).inner_text(".way b") == f"Counted {words}."
    assert f"Counted {words}." in run._repr_html_()
