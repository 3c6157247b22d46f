"""SIGTERM ends a command with none of its files left."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.processes import until

pytestmark = pytest.mark.processes

# The real command, with a Parquet writer that stops at its second table until the signal has come.
HELD_WRITER = """
import itertools, os, pathlib, time
import pyarrow.parquet as pq

write_table, calls = pq.ParquetWriter.write_table, itertools.count()

def held(*args, **options):
    if next(calls):
        pathlib.Path(os.environ["GATE"] + ".reached").touch()
        while not os.path.exists(os.environ["GATE"]):
            time.sleep(0.01)
    write_table(*args, **options)

pq.ParquetWriter.write_table = held
"""
DASKS = ("global.lock", "purge.lock")  # Dask keeps these in its temporary directory.
exhaustive = pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("output", "where"),
    [
        ("out.parquet", "threads"),
        pytest.param("out", "threads", marks=exhaustive),
        pytest.param("out", "storage", marks=exhaustive),
        pytest.param("out.parquet", "cluster", marks=exhaustive),
        pytest.param("out", "cluster", marks=exhaustive),
        pytest.param("out", "cluster-group", marks=exhaustive),
        pytest.param("out", "cluster-storage", marks=exhaustive),
    ],
)
def test_sigterm_leaves_no_spill_or_staged_file(tmp_path, output, where):
    work, gate = tmp_path / "work", tmp_path / "gate"
    (work / "scratch").mkdir(parents=True)
    (tmp_path / "sitecustomize.py").write_text(HELD_WRITER)
    frame = pd.DataFrame({"k": np.arange(400_000), "a": 0.5, "b": 1.5, "c": 2.5})
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=50_000)
    env = {
        "GATE": str(gate),
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
        "DASK_TEMPORARY_DIRECTORY": str(work / "scratch"),
        "DASK_NUM_WORKERS": "2",
        "DASK_DJOIN__PARTITION_SIZE": "500 kB",
        "DASK_DJOIN__LOCAL_CLUSTER_ABOVE": "1" if "cluster" in where else "1 GB",
        "DASK_DJOIN__EXCHANGE": "storage" if "storage" in where else "auto",
        "DASK_DJOIN__EXCHANGE_DIRECTORY": str(work / "scratch") if "storage" in where else "",
    }
    command = f"join ../in.parquet ../in.parquet --on k --strategy shuffle -o {output}"

    def files():
        return [name for _, _, names in os.walk(work) for name in names if name not in DASKS]

    with subprocess.Popen(
        [sys.executable, "-m", "djoin", *command.split()],
        cwd=work,
        env={**os.environ, **env},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            until(lambda: gate.with_suffix(".reached").exists() or process.poll() is not None)
            endings = {name.rpartition(".")[2] for name in files()}
            assert "staged" in endings
            assert where != "threads" or "spill" in endings
            (os.killpg if "group" in where else os.kill)(process.pid, signal.SIGTERM)
            if output == "out" and "cluster" not in where:
                gate.touch()  # A dataset's writer first lets its own threads' tasks end.
            until(lambda: not any(name.endswith((".staged", ".pending")) for name in files()))
            process.terminate()  # As ``timeout`` does, a second time.
        finally:
            gate.touch()
        errors = process.communicate(timeout=60)[1]
    assert files() == []
    # A shell reports both as 143. The second signal may come after Python drops its handlers.
    assert process.returncode in (143, -signal.SIGTERM), errors
    assert errors.endswith("Cancelled.\n")
    assert "Traceback" not in errors
