"""The dashboard page and the report, in headless Chromium."""

import os
import shutil
import subprocess
from urllib.request import urlopen

import dask
import pytest
from distributed import Client

import djoin
from tests.processes import real_cluster
from tests.support import keyed

HOSTILE = "<script>document.title='ran'</script>"


@pytest.fixture
def browse(tmp_path):
    """The page after its scripts ran for a few seconds."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-sync dump-dom"
    flags += " disable-background-networking disable-component-update virtual-time-budget=2500"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = [chromium, f"--user-data-dir={tmp_path}/profile", *(f"--{f}" for f in flags.split())]
    return lambda url: (
        subprocess.run([*command, url], capture_output=True, text=True, timeout=90).stdout
    )


def compute_a_skewed_join():
    left = keyed(["secret"] * 900 + [f"secret{i}" for i in range(100)], 4)
    by_range = djoin.RangePartitioner(["secret1", "secret4", "secret7"])
    djoin.join(
        left, keyed(["secret"]), how="left", partitioner=by_range, name=f"j{HOSTILE}"
    ).compute()
    dask.delayed(djoin.increment)(HOSTILE, "<script>", 4242).compute()


def assert_shows_the_run(page):
    assert "<title>djoin</title>" in page
    for words in (
        "&lt;script&gt;</td>",
        "4,242",
        ">shuffle<",
        "left_unmatched",
        "skewed",
        "Slowest",
    ):
        assert words in page
    assert HOSTILE not in page
    assert "secret" not in page


def test_the_page_installs_itself_and_is_live(client, browse):
    root = client.dashboard_link.removesuffix("status")
    with djoin.track():
        compute_a_skewed_join()
        page = browse(f"{root}individual-djoin")
    assert_shows_the_run(page)
    assert "running, started" in page
    assert '<span id="lost" hidden' in page
    assert "running, started" not in urlopen(f"{root}individual-djoin?runs=1").read().decode()
    assert 'href="individual-djoin"' in urlopen(f"{root}status").read().decode()
    metrics = urlopen(f"{root}metrics").read().decode()
    assert any(
        'name="<script>"' in line and line.endswith(" 4242.0") for line in metrics.splitlines()
    )


def test_the_report_stands_alone(tmp_path, browse):
    with djoin.track() as run:
        compute_a_skewed_join()
    run.report(tmp_path / "run.html")
    page = browse((tmp_path / "run.html").as_uri())
    assert_shows_the_run(page)
    assert "not broadcast" in page
    assert page.count('class="lane"') >= 1
    assert "http" not in page
    assert HOSTILE not in run._repr_html_()


def test_preload_serves_the_page_before_any_run(tmp_path):
    with (
        real_cluster(tmp_path, 0, "--preload", "djoin") as cluster,
        Client(scheduler_file=cluster.file),
    ):
        assert "No runs yet" in urlopen(cluster.url("individual-djoin")).read().decode()
