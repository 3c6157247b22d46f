"""Every place that says which releases of Dask djoin supports says the same."""

import re
import tomllib

import dask
from packaging.specifiers import SpecifierSet

from djoin.compat import SUPPORTED_DASK
from tests.processes import ROOT


def test_pip_and_conda_admit_the_supported_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"dask[dataframe,distributed]{SUPPORTED_DASK}" in project["dependencies"]
    assert re.findall(r"- dask(.*)", (ROOT / "environment.yml").read_text()) == [SUPPORTED_DASK]


def test_the_range_is_capped_and_has_the_dask_under_test():
    supported = SpecifierSet(SUPPORTED_DASK)
    assert {bound.operator for bound in supported} == {">=", "<"}
    assert dask.__version__ in supported
