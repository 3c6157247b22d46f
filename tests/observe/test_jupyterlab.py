"""The cards and the report inside a real JupyterLab, in notebooks that are trusted or not."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect

import djoin
from tests.processes import ROOT, until
from tests.support import keyed

KEYS = ["$10", "ann  lee", "$20"]


def a_run():
    joined = djoin.join(keyed(range(3000), 3, v=range(3000)), keyed(range(1500)), name="$a$  b")
    with djoin.track("nightly") as run:
        joined[joined.v > 5].groupby("k").v.sum().compute()
    return run


def notebook_of(*shown):
    cells = [nbformat.v4.new_code_cell("shown", execution_count=1) for _ in shown]
    for cell, value in zip(cells, shown, strict=True):
        data = {"text/html": value._repr_html_(), "text/plain": repr(value)}
        cell.outputs = [nbformat.v4.new_output("execute_result", data, execution_count=1)]
    # A formula shows when MathJax has been at work.
    cells.append(nbformat.v4.new_markdown_cell(f"$x^2$ {secrets.token_hex()}"))
    kernel = {"name": "python3", "display_name": "Python 3"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A JupyterLab on loopback. Gives its address and its token."""
    root, home = tmp_path_factory.mktemp("lab"), tmp_path_factory.mktemp("jupyter")
    run = a_run()
    run.report(root / "report.html")
    diagnosis = djoin.diagnose(pd.DataFrame({"$k$": KEYS}), pd.DataFrame({"$k$": ["x"]}))
    plan = djoin.explain(djoin.join(pd.DataFrame({"$k$": KEYS}), pd.DataFrame({"$k$": ["x"]})))
    for name in ("trusted", "untrusted"):
        notebook = notebook_of(run, diagnosis, plan)
        if name == "trusted":
            NotebookNotary(data_dir=str(home)).sign(notebook)
        nbformat.write(notebook, root / f"{name}.ipynb")
    shutil.copy(ROOT / "notebooks/5-a-pipeline.ipynb", root)
    folders = dict.fromkeys((f"JUPYTER_{x}_DIR" for x in ("DATA", "CONFIG", "RUNTIME")), str(home))
    options = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.port": 0,
        "ServerApp.root_dir": root,
        "ServerApp.allow_root": True,
        "ServerApp.open_browser": False,
        # Otherwise it would ask the internet for news, updates and extensions.
        "LabApp.news_url": "",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
    }
    command = [sys.executable, "-m", "jupyterlab", *(f"--{k}={v}" for k, v in options.items())]
    with subprocess.Popen(command, env={**os.environ, **folders}) as process:
        try:
            info = home / f"jpserver-{process.pid}.json"
            until(lambda: info.exists() and info.read_text().rstrip().endswith("}"))
            found = json.loads(info.read_text())
            yield found["url"], found["token"]
        finally:
            process.terminate()


@pytest.fixture
def lab(server, browser):
    """A function that opens a file in JupyterLab, and returns the page."""
    url, token = server
    with browser.new_context(viewport={"width": 1300, "height": 4000}) as context:

        def opened(name):
            page = context.new_page()
            page.goto(f"{url}lab/workspaces/{secrets.token_hex(4)}/tree/{name}?token={token}")
            return page

        yield opened


def left_edges(cells):
    """Where the text of each element starts."""
    return cells.evaluate_all(
        """all => all.map(element => {
            const range = document.createRange();
            range.selectNodeContents(element);
            return range.getBoundingClientRect().left;
        })"""
    )


@pytest.mark.parametrize("name", ["trusted", "untrusted"])
def test_the_cards(lab, name):
    page = lab(f"{name}.ipynb")
    expect(page.locator(".jp-MarkdownCell mjx-container")).to_be_visible()
    outputs = page.locator(".jp-OutputArea-output")
    expect(outputs).to_have_count(3)
    assert outputs.locator("style").count() == (2 if name == "trusted" else 0)
    edges = left_edges(outputs.first.locator(".step .title"))
    depths = [x.depth for x in a_run()._summary().plans[0].steps]
    assert [round((edge - edges[0]) / 14) for edge in edges] == depths
    run, diagnosis, plan = outputs.all_inner_texts()
    assert "$a$  b · inner join on k" in run
    assert "left_unmatched\t1,500" in run
    assert all(f"'{key}' (1)" in diagnosis for key in KEYS)
    assert "inner join on $k$" in plan
    assert outputs.locator("mjx-container").count() == 0


def test_a_shipped_notebook_is_readable_before_it_is_trusted(lab):
    card = lab("5-a-pipeline.ipynb").locator(".jp-OutputArea-output", has_text="summer seats")
    expect(card.locator(".steps")).to_be_visible()
    assert card.locator("style").count() == 0
    assert len(set(left_edges(card.locator(".step .title")))) > 3
    for word in card.inner_text().split():  # No number runs into another, or into a word.
        if word[0].isdigit() and word not in card.locator(".head.run").inner_text():
            assert re.fullmatch(r"\d{1,3}(,\d{3})*(\.\d+)?[%.,]?", word)


def test_a_report_says_why_it_has_no_timeline(lab):
    report = lab("report.html").frame_locator(".jp-HTMLViewer iframe")
    expect(report.get_by_text("In JupyterLab, press Trust HTML")).to_be_visible()
    expect(report.locator(".steps")).to_contain_text("inner join on k")
    report.owner.page.get_by_text("Trust HTML").click()
    expect(report.locator("canvas").first).to_be_visible()
    expect(report.get_by_text("In JupyterLab, press Trust HTML")).to_have_count(0)
