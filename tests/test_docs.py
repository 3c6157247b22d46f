"""The docs' examples run, and their links lead somewhere."""

import json
import re
import runpy
import shlex

import pandas as pd
import pytest

import djoin
from tests.processes import ROOT, djoin_command

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.processes
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "activity").mkdir()
    pd.DataFrame({"user_id": [1, 2, 3], "amount": [5, -1, 2]}).to_parquet("activity/0.parquet")
    (tmp_path / "users.csv").write_text("user_id,age\n1,34\n2,51\n")
    (tmp_path / "homes.csv").write_text("user_id,city\n1,Oslo\n2,Bergen\n")
    text, names = page.read_text(), {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        for command in re.findall(r"^djoin (.*)", code, re.MULTILINE) if language == "sh" else ():
            done = djoin_command(*shlex.split(command))
            assert done.returncode == 0, done.stderr


def prose_of(page):
    """A Markdown file's text, or that of a notebook's Markdown cells, without the code blocks."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        text = "\n".join("".join(cell["source"]) for cell in cells)
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors_of(page):
    """GitHub's anchor for each heading: in lower case, with hyphens, and without punctuation."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_relative_link_and_anchor_resolves():
    pages = [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("notebooks/*.ipynb")]
    links = [(x, page) for page in pages for x in re.findall(r"\]\(([^):]+)\)", prose_of(page))]
    assert links
    assert [(page.name, link) for link, page in links if not leads_somewhere(link, page)] == []


def test_every_page_that_the_source_names_exists():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("djoin/**/*.py"))
    links = set(re.findall(r"docs/\w+\.md(?:#[\w-]+)?", source))
    assert links
    assert [link for link in links if not leads_somewhere(link, ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose_of(ROOT / "README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_reference_has_todays_docstrings():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert text == runpy.run_path(ROOT / "docs/reference.py")["reference"](), "run make docs"
    assert sorted(re.findall(r"^### (\w+)", text, re.MULTILINE)) == sorted(djoin.__all__)
