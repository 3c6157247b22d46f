"""The cache of compiled kernels: never stale, never another signature's, and never an error."""

import errno
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest

from tests.processes import ROOT

SOURCE = """
from djoin.kernels.compiled import BLOCK, kernel

@kernel
def plus(x):
    return x + BLOCK
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Give a function that loads one kernel anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "example.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("example", tmp_path / "example.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "example", module)
        spec.loader.exec_module(module)
        return module.plus

    return load


def hits(kernel):
    return sum(kernel.stats.cache_hits.values())


def saved(tmp_path):
    return sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())


@pytest.mark.processes
def test_a_change_to_another_module_compiles_again(tmp_path):
    kernels = tmp_path / "djoin" / "kernels"
    shutil.copytree(ROOT / "djoin/kernels", kernels, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "djoin/__init__.py").touch()
    (kernels / "example.py").write_text(SOURCE)
    program = "from djoin.kernels.example import plus; print(plus(1), len(plus.stats.cache_hits))"
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run():
        command = [sys.executable, "-B", "-c", program]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert [run(), run()] == [["33", "0"], ["33", "1"]]
    constants = kernels / "compiled.py"
    constants.write_text(constants.read_text().replace("BLOCK = 32", "BLOCK = 64"))
    assert run() == ["65", "0"]
    assert len(saved(tmp_path)) == 1


def test_a_change_to_the_kernels_own_file_compiles_again(fresh, tmp_path):
    (tmp_path / "example.py").write_text(SOURCE.replace("BLOCK\n", "1\n"))
    assert fresh()(1) == 2
    (tmp_path / "example.py").write_text(SOURCE.replace("BLOCK\n", "100\n"))
    assert fresh()(1) == 101


def test_two_workers_save_different_signatures_at_once(fresh, monkeypatch):
    first, second, replace = fresh(), fresh(), os.replace

    def overtaken(*paths):
        monkeypatch.setattr(os, "replace", replace)
        assert second(0.5) == 32.5
        replace(*paths)

    monkeypatch.setattr(os, "replace", overtaken)
    assert first(1) == 33
    assert second.signatures
    for value in (0.5, 1):
        later = fresh()
        assert (repr(later(value)), hits(later)) == (repr(value + 32), 1)


def test_arrays_that_differ_only_in_their_flags_have_their_own_files(fresh, tmp_path):
    (tmp_path / "example.py").write_text(SOURCE.replace("x + BLOCK", "x[1]"))
    values = np.arange(4)
    arrays = [values, np.frombuffer(values.tobytes(), values.dtype), values[::2]]
    assert [fresh()(array) for array in arrays] == [1, 1, 2]
    assert len(saved(tmp_path)) == 3


@pytest.mark.parametrize("code", [errno.EDQUOT, errno.ENOSPC, errno.EROFS])
def test_a_kernel_runs_if_it_cant_be_saved(fresh, tmp_path, monkeypatch, code):
    def write_part(path, data):
        path.write_text("part")
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", write_part)
    assert (fresh()(1), saved(tmp_path)) == (33, [])


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_kernel_runs_if_no_folder_is_writable(fresh, tmp_path, monkeypatch, from_the_start):
    def refuse(**_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    early = fresh()
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # How Numba tries a folder.
    assert ((fresh() if from_the_start else early)(1), saved(tmp_path)) == (33, [])


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:999], lambda data: data[:-999] + bytes(999)]
)
def test_a_damaged_file_is_replaced(fresh, tmp_path, damage):
    fresh()(1)
    (path,) = saved(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    for expected in (0, 1):
        kernel = fresh()
        assert (kernel(1), hits(kernel)) == (33, expected)
