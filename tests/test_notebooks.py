"""The notebooks run through, each cell twice, with no warning and with their pictures."""

from copy import deepcopy

import nbformat
import pytest
from nbclient import NotebookClient

from tests.processes import ROOT

pytestmark = pytest.mark.processes

WAITS = """
import time, dask, djoin

with djoin.track():
    dask.compute([dask.delayed(time.sleep)(1.6)])
"""


class Watched(NotebookClient):
    """Keeps each passing display, which the finished notebook no longer holds."""

    shown = ()

    def process_message(self, message, *args):
        self.shown = (*self.shown, message["content"].get("data", {}).get("text/html", ""))
        return super().process_message(message, *args)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebook(path, tmp_path):
    notebook = nbformat.read(path, 4)
    notebook.cells = [deepcopy(cell) for cell in notebook.cells for _ in range(2)]
    if path.stem.startswith("3"):  # One kernel serves to see the progress bar too.
        notebook.cells.append(nbformat.v4.new_code_cell(WAITS))
    client = Watched(notebook, timeout=200, resources={"metadata": {"path": tmp_path}})
    outputs = [output for cell in client.execute().cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert not path.stem.startswith("3") or any("0 of 1 tasks" in html for html in client.shown)
