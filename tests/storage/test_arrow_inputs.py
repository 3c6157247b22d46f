"""Arrow streams from other libraries, and Arrow IPC and ORC files."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import dask
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, orc

import djoin
from tests.support import rows

TABLE = pa.table(
    {
        "k": [1, 2, 2**53 + 1, None],
        "a.b": ["007", None, "é", "NA"],
        "price": [Decimal("1.50"), None, Decimal("2.25"), Decimal(0)],
        "day": [dt.date(9999, 12, 31), None, dt.date(2026, 1, 1), dt.date(1, 1, 1)],
        "flag": [True, None, False, True],
    }
)
EXPECTED = rows(TABLE.to_pandas(types_mapper=pd.ArrowDtype))
KEYS = pd.DataFrame({"k": [2, 2**53 + 1]})


class Bare:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


STREAMS = {
    "polars": lambda: pl.from_arrow(TABLE),
    "categories": lambda: pl.from_arrow(TABLE).cast({"a.b": pl.Categorical}),
    "duckdb": lambda: duckdb.from_arrow(TABLE),
    "reader": lambda: TABLE.to_reader(1),
    "bare": Bare,
}


@pytest.mark.parametrize("make", STREAMS.values(), ids=STREAMS)
def test_every_function_takes_a_stream(tmp_path, make):
    assert rows(djoin.join(make(), KEYS, how="left")) == EXPECTED
    assert rows(djoin.sort(make(), "k")) == EXPECTED
    assert rows(djoin.partition(make(), "k", djoin.HashPartitioner(2))) == EXPECTED
    assert len(djoin.join_asof(KEYS, make(), on="k")) == 2
    assert "2" in str(djoin.diagnose(KEYS, make(), "k"))
    djoin.write(make(), tmp_path)
    assert rows(djoin.read(tmp_path)) == EXPECTED


def test_a_stream_that_is_used_up_or_has_no_rows():
    reader = TABLE.to_reader()
    with pytest.raises(djoin.InputError, match="right side .* already read"):
        djoin.join(reader, reader, "k")
    with pytest.raises(djoin.InputError, match="left side can't be read as a stream of rows"):
        djoin.join(pl.Series("k", [1]), KEYS)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 1)


WRITERS = {
    "a.feather": lambda table, path: feather.write_feather(table, path, chunksize=1),
    "a.ipc": lambda table, path: pl.from_arrow(table).write_ipc(path, compression="zstd"),
    "a.arrow": write_stream,
    "a.orc": lambda table, path: orc.write_table(table, path, stripe_size=1, batch_size=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files(tmp_path, client, name):
    write = WRITERS[name]
    for folder, part in (("y=1", TABLE[:3]), ("y=2", TABLE[3:].drop("flag")), ("y=3", TABLE[:0])):
        (tmp_path / folder).mkdir()
        write(part, tmp_path / folder / name)
    write(TABLE, tmp_path / f"_{name}")
    for size in ("1MB", 1):
        with dask.config.set({"djoin.partition-size": size}):
            frame = djoin.read(tmp_path / f"_{name}")
        assert (rows(frame), len(frame), frame.k.dtype) == (EXPECTED, 4, "Int64")
        assert (frame.npartitions > 1) == (size == 1 and name in ("a.feather", "a.orc"))
    assert rows(djoin.read(tmp_path, columns=["y", "flag"])) == Counter(
        [(1, True), (1, None), (1, False), (2, None)]
    )
    assert rows(djoin.join(tmp_path, KEYS), "a.b", "y") == Counter([(None, 1), ("é", 1)])
    with pytest.raises(djoin.InputError, match="carries its own names and types"):
        djoin.read(tmp_path, sep=",")
    whole = (tmp_path / f"_{name}").read_bytes()
    (tmp_path / name).write_bytes(whole[:-30])
    with pytest.raises(djoin.InputError, match=f"Can't read .*{name} as"):
        djoin.read(tmp_path / name).compute()


def test_pandas_feather_keeps_its_dtypes(tmp_path):
    frame = KEYS.assign(kind=pd.Categorical(["b", "a"]), n=pd.array([1, None], "Int8"))
    frame.to_feather(tmp_path / "a.feather")
    pd.testing.assert_frame_equal(
        djoin.read(tmp_path / "a.feather").compute(), frame, check_categorical=False
    )


def test_an_orc_time_beyond_nanoseconds_isnt_changed(tmp_path):
    far = pa.table({"at": pa.array([dt.datetime(9999, 12, 31)], pa.timestamp("us"))})
    orc.write_table(far, tmp_path / "a.orc")
    with pytest.raises(djoin.InputError, match="a.orc"):
        djoin.read(tmp_path / "a.orc").compute()
