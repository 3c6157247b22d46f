"""The dashboard page and the report, in headless Chromium."""

import signal
import subprocess
import sys
from urllib.request import urlopen

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, Event, wait
from playwright.sync_api import expect

import djoin
from tests.observe.conftest import timeline
from tests.processes import real_cluster, until
from tests.support import keyed

HOSTILE = "</script><script>document.title='ran'</script>"


def compute_a_skewed_join():
    left = keyed(["secret"] * 900 + [f"secret{i}" for i in range(100)], 4)
    by_range = djoin.RangePartitioner(["secret1", "secret4", "secret7"])
    djoin.join(
        left, keyed(["secret"]), how="left", partitioner=by_range, name=f"j{HOSTILE}"
    ).compute()
    dask.delayed(djoin.increment)(HOSTILE, "<script>", 4242).compute()


def assert_shows_the_run(page, section):
    assert page.title() == "djoin"
    text = section.inner_text()
    for words in (f"j{HOSTILE}", "<script>", "4,242", "shuffle", "left_unmatched", "Skewed"):
        assert words in text
    assert "secret" not in section.inner_html()


def test_the_page_installs_itself_and_is_live(client, page, dashboard):
    root = client.dashboard_link.removesuffix("status")
    with djoin.track(HOSTILE):
        section = dashboard(HOSTILE)
        expect(section).to_contain_text("Nothing counted yet")
        compute_a_skewed_join()
        expect(section).to_contain_text("4,242")
        expect(section.locator(".status")).to_have_text("running")
    expect(section.locator(".status")).to_have_text("finished")
    assert_shows_the_run(page, section)
    expect(page.locator("#lost")).to_be_hidden()
    assert 'href="individual-djoin"' in urlopen(f"{root}status").read().decode()
    metrics = urlopen(f"{root}metrics").read().decode()
    assert any(
        'name="<script>"' in line and line.endswith(" 4242.0") for line in metrics.splitlines()
    )


def test_the_report_stands_alone(page, report):
    with djoin.track(f"{HOSTILE}\udc80") as run:
        compute_a_skewed_join()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    expect(report(run).locator("canvas").first).to_be_visible()
    assert_shows_the_run(page, page.locator("section"))
    assert "not broadcast" in page.inner_text("section")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert HOSTILE not in run._repr_html_()


def test_a_straggler_is_named_while_it_runs(client, dashboard):
    def pairs_wait(pairs):
        if (pairs.k == 7).any():
            Event("straggler").wait(90)
        return pairs.k >= 0

    by_range = djoin.RangePartitioner(range(1, 16))
    frame = keyed(range(16), 2)
    joined = djoin.join(frame, frame, on="k", condition=pairs_wait, partitioner=by_range)
    with djoin.track("slow"):
        kept, section = joined.persist(), dashboard("slow")
        try:
            note = section.locator(".running-tasks .hint")
            expect(note).to_contain_text("Straggler: shuffle-join, partition 7, has run for")
            (worker,) = (w for w, keys in client.call_stack().items() if keys)
            expect(note).to_contain_text(worker)
            expect(section.locator(".steps tr", has_text="inner join")).to_contain_text(" of ")
        finally:
            Event("straggler", client).set()
        wait(kept)
    expect(section.locator(".running-tasks")).to_have_count(0)


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast"])
def test_a_large_partition_stands_out_while_it_runs(client, dashboard, strategy):
    def pairs_wait(pairs):
        if len(pairs) > 1000:
            Event(strategy).wait(90)
        return pairs.k >= 0

    sizes = [200] * 7 + [9000]  # The last, which had no place on the axis.
    left = dd.from_map(lambda k: pd.DataFrame({"k": [k] * sizes[k]}), range(8))
    by_range = {"partitioner": djoin.RangePartitioner(range(1, 8))}
    options = by_range if strategy == "shuffle" else {"broadcast": "right"}
    joined = djoin.join(left, keyed(range(8)), on="k", condition=pairs_wait, **options)
    with djoin.track(f"large {strategy}"):
        kept, section = joined.persist(), dashboard(f"large {strategy}")
        try:
            rows = "9,001" if strategy == "shuffle" else "9,000"
            text = f"Skewed: partition 7, which is still running, has {rows} rows"
            expect(section.locator(".skewed")).to_contain_text(text)
            expect(section.locator(".bars .hot.under-way")).to_have_attribute("data-partition", "7")
            expect(section.locator(".running-tasks")).to_contain_text(rows)
        finally:
            Event(strategy, client).set()
        wait(kept)
    expect(section.locator(".under-way")).to_have_count(0)


def by_partition(sizes):
    """A tracked join whose partitions have these numbers of left rows."""
    left = pd.DataFrame({"k": pd.Series(range(len(sizes))).repeat(sizes)})
    by_range = djoin.RangePartitioner(range(1, len(sizes)))
    with djoin.track() as run:
        djoin.join(left, left.iloc[:0], how="left", partitioner=by_range).compute()
    return run


def bars(page):
    return page.locator(".bars i").evaluate_all(
        "all => all.map(x => +x.parentNode.dataset.partition)"
    )


def test_skew_is_named_although_most_partitions_are_empty(report):
    page = report(by_partition([0] * 5 + [9800, 200] + [0] * 9))
    assert "Skewed: partition 5 has 9,800 rows, 98% of all" in page.inner_text(".join")
    assert bars(page) == [5, 6]


def test_empty_partitions_are_gaps(report):
    page = report(by_partition([200, 0] * 120))
    assert bars(page) == list(range(0, 240, 2))
    assert "120 of 240 are empty" in page.inner_text(".join")
    assert "Skewed" not in page.inner_text(".join")


def test_grouped_bars_say_so(report):
    page = report(by_partition([200, 0] * 150))
    assert "Each bar groups 2 partitions" in page.inner_text(".join")
    assert page.locator(".bars i.pale").count() == page.locator(".bars i").count() == 150


def test_a_refresh_keeps_the_selection_and_the_place(client, page, dashboard):
    for name in ("older", "old"):
        with djoin.track(name):
            compute_a_skewed_join()
    with djoin.track("open"):
        cell = dashboard("older").get_by_text("left_unmatched")
        cell.scroll_into_view_if_needed()
        cell.select_text()
        place = cell.bounding_box()["y"]
        assert page.evaluate("scrollY") > 500
        compute_a_skewed_join()
        with djoin.track("newer"):
            compute_a_skewed_join()
        expect(page.locator("section").first.locator(".status")).to_have_text("finished")
        expect(page.locator("section").first).to_contain_text("newer")
    assert page.evaluate("getSelection().toString()") == "left_unmatched"
    assert cell.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_a_refresh_moves_nothing_under_the_pointer_at_the_top_of_the_page(client, page, dashboard):
    with djoin.track("being read"):
        compute_a_skewed_join()
    line = dashboard("being read").locator(".steps tr").nth(2)
    line.hover()
    place = line.bounding_box()["y"]
    assert page.evaluate("scrollY") == 0
    with djoin.track("newest"):
        compute_a_skewed_join()
    first = page.locator("nav tr").first
    expect(first).to_contain_text("newest")
    expect(first.locator(".status")).to_have_text("finished")
    assert line.bounding_box()["y"] == pytest.approx(place, abs=2)
    assert first.locator("progress").evaluate("x => x.value / x.max") == 1
    first.locator("a").click()
    expect(page.get_by_role("heading", name="newest")).to_be_in_viewport()


def test_the_timeline_shows_when_each_join_ran_and_zooms(report):
    frame = keyed(range(400), 100)
    for name in ("one", "two", "three"):
        frame = djoin.join(frame, keyed(range(400), 2), strategy="broadcast", name=name)
    with djoin.track() as run:
        frame.compute()
    page = report(run)
    models = "[...Bokeh.documents[0].all_models]"
    drawn = timeline(page)
    assert "needs scripts" not in page.inner_text(".timeline")
    for name, tasks in run.tasks.groupby("join"):
        assert (drawn.step == name).sum() >= len(tasks)
    assert drawn[drawn.step.isin(run.counters)].groupby(["step", "colour"]).ngroups == 3
    shown = f"(x => x.end - x.start)({models}.find(x => x.x_range).x_range)"
    whole, chart = page.evaluate(shown), page.locator(".bk-events").first
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + box["height"] / 2, steps=10)
    page.mouse.up()
    until(lambda: page.evaluate(shown) < whole / 2, 20)


def test_a_narrow_window_keeps_the_task_table_readable(client, page, dashboard, report):
    with djoin.track("narrow") as run:
        compute_a_skewed_join()
    page.set_viewport_size({"width": 390, "height": 800})
    for opened in (lambda: dashboard("narrow"), lambda: report(run)):
        rows = opened().locator(".tasks tr").all()
        assert len(rows) > 1
        assert max(row.bounding_box()["height"] for row in rows) < 30
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


JOB = """
import dask, time
dask.delayed(time.sleep)(600).compute()
"""


def test_two_jobs_a_killed_client_and_a_silent_scheduler(tmp_path, page):
    with real_cluster(tmp_path, 1, "--preload", "djoin") as cluster:
        with Client(scheduler_file=cluster.file, set_as_default=False):
            page.goto(cluster.url("individual-djoin"))
        expect(page.locator("#runs")).to_contain_text("No runs yet")
        jobs, statuses = {}, {}
        for name in ("orders.py", "stock.py"):
            (tmp_path / name).write_text(JOB)
            command = "-m", "djoin", "submit", tmp_path / name, "--scheduler-file", cluster.file
            jobs[name] = subprocess.Popen([sys.executable, *command], stderr=subprocess.DEVNULL)
            cluster.stack.callback(jobs[name].wait)
            cluster.stack.callback(jobs[name].kill)
            statuses[name] = page.locator("section", has_text=name).locator(".status")
        for status in statuses.values():
            expect(status).to_have_text("running")
        jobs["orders.py"].kill()
        expect(statuses["orders.py"]).to_have_text("cancelled")
        expect(page.locator(".error")).to_contain_text("The client closed or was lost")
        cluster.scheduler.send_signal(signal.SIGSTOP)
        expect(page.get_by_text("The scheduler doesn't answer")).to_be_visible()
        expect(statuses["stock.py"]).to_have_text("unknown")
        cluster.scheduler.send_signal(signal.SIGCONT)
        expect(statuses["stock.py"]).to_have_text("running")
        expect(page.locator("#lost")).to_be_hidden()
