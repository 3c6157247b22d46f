"""TPC-DS's tables in files of a million rows, with decimals as floats and dates as timestamps."""

import math
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.datasets import Dataset, Files, in_files
from benchmarks.tpch.data import plain_type


def _tables(scale: float) -> Files:
    generator = Path(sysconfig.get_path("scripts"), "tpcgen-cli")
    with tempfile.TemporaryDirectory() as folder:
        command = [generator, "tpcds", "parquet", "-s", f"{scale:g}", "-o", folder]
        subprocess.run(command, check=True)
        for path in sorted(Path(folder).glob("*.parquet")):
            table = pq.read_table(path)
            table = table.cast(pa.schema((x.name, plain_type(x.type)) for x in table.schema))
            yield from in_files(path.stem, table, math.ceil(len(table) / 1_000_000))


TABLES = Dataset("tpcds", _tables)
