import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


def timeline(page):
    """The data of a report's timeline, as Bokeh holds it in the browser."""
    expect(page.locator("canvas").first).to_be_visible()
    source = "[...Bokeh.documents[0].all_models].find(x => x.data?.step).data"
    columns = f"Object.fromEntries(Object.entries({source}).map(([name, x]) => [name, [...x]]))"
    return pd.DataFrame(page.evaluate(columns))


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A tab of headless Chromium. The test fails if a script in it raises."""
    errors = []
    with browser.new_context(viewport={"width": 1200, "height": 700}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


@pytest.fixture
def dashboard(client, page):
    """A function that opens the live page, and returns the part of it that shows the named run."""

    def shown(name):
        page.goto(client.dashboard_link.removesuffix("status") + "individual-djoin")
        return page.locator("section", has=page.get_by_role("heading", name=name, exact=True)).first

    return shown


@pytest.fixture
def report(page, tmp_path):
    """A function that opens a run's report, and returns the page."""

    def shown(run):
        run.report(tmp_path / "run.html")
        page.goto((tmp_path / "run.html").as_uri())
        return page

    return shown
