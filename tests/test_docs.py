"""The docs' examples run, and their links lead somewhere."""

import re
import runpy
import shlex

import pandas as pd
import pytest

import djoin
from tests.processes import ROOT, djoin_command

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
    for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_reference_has_todays_docstrings():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert text == runpy.run_path(ROOT / "docs/reference.py")["reference"](), "run make docs"
    assert sorted(re.findall(r"^### (\w+)", text, re.MULTILINE)) == sorted(djoin.__all__)
