"""An error that advises leaving a Parquet column out is gone once the column is left out."""

import struct
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.cli import main
from tests.support import rows

SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}
FINE, FAR = pa.array([1], pa.timestamp("ns")), pa.array([253402214400], pa.timestamp("s"))


def save(folder, parts, **options):
    for k, values in enumerate(parts):
        pq.write_table(pa.table({"k": [k], "v": values}), folder / f"{k}.parquet", **options)


def types_that_disagree(folder):
    save(folder, [["a"], [1]])


def times_that_no_unit_holds_in_two_files(folder):
    save(folder, [FINE, FAR], **SPARK)


def times_that_no_unit_holds_in_one_file(folder):
    path, times = folder / "0.parquet", pa.array([1, 86400 * 10**9], pa.timestamp("ns"))
    pq.write_table(pa.table({"k": [0, 1], "v": times}), path, compression="none", **SPARK)
    # Arrow has no type to write both from, so the Julian day of 1970-01-02 becomes 9999-12-31.
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<i", x) for x in (2440589, 5373484))))


@pytest.mark.parametrize(
    "write",
    [
        types_that_disagree,
        times_that_no_unit_holds_in_two_files,
        times_that_no_unit_holds_in_one_file,
    ],
)
def test_a_column_that_cant_be_read(tmp_path, monkeypatch, capfd, write):
    (folder := tmp_path / "parts").mkdir()
    write(folder)
    with pytest.raises(djoin.InputError, match="(?i)'v'.*leave the column out with columns="):
        djoin.read(folder).compute()
    assert rows(djoin.read(folder, columns=["k"])) == {(0,): 1, (1,): 1}

    pd.DataFrame({"k": [1], "w": ["x"]}).to_csv(other := tmp_path / "b.csv", index=False)
    for flags in ([], ["--left-columns", "k"]):
        monkeypatch.setattr(
            sys, "argv", ["djoin", "join", str(folder), str(other), "--on=k", *flags]
        )
        with pytest.raises(SystemExit):
            main()
        out, err = capfd.readouterr()
        assert (out == "k,w\n1,x\n") if flags else ("columns" in err)
