"""TPC-H's tables as generated, or in files of a million rows with floats and timestamps."""

import math
import subprocess
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.datasets import Dataset, Files, in_files

TABLES = ("lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region")


def plain_type(type_: pa.DataType) -> pa.DataType:
    """Stock Dask would make a Python object of each decimal and date."""
    if pa.types.is_decimal(type_):
        return pa.float64()
    if pa.types.is_date(type_):
        return pa.timestamp("us")
    return pa.string() if pa.types.is_string_view(type_) else type_


def generated(root: Path, scale: float) -> Path:
    """Write the generator's own files once, with their decimals and dates, a folder for each."""
    folder = root / f"tpch-decimals-{scale:g}"
    if not (folder / "complete").exists():
        generator = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
        subprocess.run([generator, "parquet", "-s", str(scale), "-o", folder], check=True)
        for name in TABLES:
            (folder / name).mkdir(exist_ok=True)
            (folder / f"{name}.parquet").replace(folder / name / "00.parquet")
        (folder / "complete").touch()
    return folder


def _tables(scale: float, shuffled: bool) -> Files:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as root:
        folder = generated(Path(root), scale)
        for name in TABLES:
            table = pq.read_table(folder / name)
            table = table.cast(
                pa.schema((field.name, plain_type(field.type)) for field in table.schema)
            )
            table = table.take(rng.permutation(len(table))) if shuffled else table
            yield from in_files(name, table, math.ceil(len(table) / 1_000_000))


AS_GENERATED = Dataset("tpch-all", partial(_tables, shuffled=False))
SHUFFLED = Dataset("tpch-shuffled", partial(_tables, shuffled=True))
