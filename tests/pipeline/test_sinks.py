"""The ends of a pipeline that take Arrow: a fused ``groupby``, and ``djoin.write``."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from djoin.frame.schema.batch import PandasConverter
from tests.support import cut, in_turns

VALUES = {
    "int64": [2**62, 2**62, 2**62, -1, 0, 5],
    "uint64": [2**63, 2**63 - 1, 1, 0, 2, 3],
    "int8": [100, 20, 3, -4, 5, 6],
    "Int64": [None, None, 3, 2**53 + 1, None, None],
    "float64": [np.nan, np.inf, 1e16, 1.0, np.nan, np.nan],
    "float32": [0.5, 0.25, np.nan, 3, -0.0, 8],
    "Float64": [None, 1.5, 2.5, None, None, None],
    "bool": [True, True, False, True, False, False],
    "boolean": [True, None, False, None, None, None],
}
TIMES = {
    "datetime64[s]": ["9999-12-31", None, "1500-01-01", "2020-02-02", None, None],
    "datetime64[ns, Europe/Oslo]": ["2026-03-29", "2026-01-01", None, "1999-09-09", None, None],
    "timedelta64[ms]": ["1s", "-2h", None, "3D", None, None],
}
KEYS = {
    "str": ["a", None, "a", "", None, "b"],
    "float64": [0.0, -0.0, np.nan, 1.5, np.nan, 1.5],
    "Int64": [2**53, 2**53 + 1, None, -(2**63), 2**63 - 1, None],
    "boolean": [True, None, False, True, None, False],
    "datetime64[us, UTC]": ["2026-01-01", None, "2026-01-01", "1970-01-01", None, "2000-01-01"],
    "date32[pyarrow]": [1, 1, None, 2, 3, 3],
}


def total(frame, step):
    """A step on a join that changes nothing, which must be fused."""
    frame = frame.assign(k=range(len(frame)))
    lazy = step(djoin.join(cut(frame, 3).persist(), frame[["k"]]))
    assert "group by" in str(djoin.explain(lazy))
    return lazy.compute(), step(frame)


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        *in_turns(2, VALUES, ["sum", "mean", "min", "max", "count"]),
        *in_turns(2, TIMES, ["min", "max", "count"]),
    ],
)
def test_measures_equal_pandas(dtype, function):
    frame = pd.DataFrame(
        {"g": list("aaabcc"), "v": pd.Series((VALUES | TIMES)[dtype], dtype=dtype)}
    )
    found, expected = total(frame, lambda f: getattr(f.groupby("g", sort=True).v, function)())
    if (dtype, function) == ("float32", "mean"):  # Dask's is wider than pandas'.
        expected = expected.astype("float64")
    pd.testing.assert_series_equal(found, expected)


@pytest.mark.parametrize(
    ("dtype", "dropna", "keys"), in_turns(2, KEYS, [True, False], ["g", ["h", "g"]])
)
def test_groups_equal_pandas(dtype, dropna, keys):
    frame = pd.DataFrame(
        {"g": pd.Series(KEYS[dtype], dtype=dtype), "h": [0, 0, 0, 1, 1, 1], "v": 1.5}
    )
    found, expected = total(
        frame, lambda f: f.groupby(keys, dropna=dropna, sort=True).agg({"v": ["sum", "size"]})
    )
    pd.testing.assert_frame_equal(found.reset_index(), expected.reset_index())


def test_a_narrow_sum_does_not_wrap_round():
    frame = pd.DataFrame({"g": 0, "v": np.full(6, 100, "int8")})
    found, expected = total(frame, lambda f: f.groupby("g").v.sum())
    pd.testing.assert_series_equal(found, expected)


@pytest.mark.parametrize(
    "step",
    [
        lambda f: f.groupby("g").v.prod(),
        lambda f: f.groupby("g").s.sum(),
        lambda f: f.groupby("c", observed=False).v.sum(),
    ],
)
def test_other_aggregates_are_left_to_dask(step):
    frame = pd.DataFrame({"g": list("aab"), "v": [3.0, 2, 1], "s": list("xyz"), "k": range(3)})
    frame["c"] = pd.Categorical(list("ppq"), list("pqr"))
    lazy = step(djoin.join(cut(frame, 2).persist(), frame[["k"]], broadcast="right"))
    assert "group by" not in str(djoin.explain(lazy))
    pd.testing.assert_series_equal(lazy.compute(), step(frame))


@pytest.mark.parametrize("layout", [{}, {"on": "k", "sort": True}], ids=["plain", "buckets"])
def test_write_takes_arrow_and_stores_what_pandas_would(tmp_path, layout, monkeypatch):
    frame = pd.DataFrame({t: pd.Series(v, dtype=t) for t, v in (VALUES | TIMES | KEYS).items()})
    table = pa.Table.from_pandas(frame.assign(k=range(6)))
    pq.write_table(table.append_column("nan", pa.array([np.nan, 1] * 3)), tmp_path / "in.parquet")
    joined = djoin.join(tmp_path / "in.parquet", pd.DataFrame({"k": range(6), "w": list("uvwxyz")}))
    djoin.write(joined.map_partitions(lambda part: part), tmp_path / "by-pandas", **layout)
    monkeypatch.delattr(PandasConverter, "frame")
    djoin.write(joined, tmp_path / "by-arrow", **layout)
    ours, theirs = (pq.read_table(tmp_path / name) for name in ("by-arrow", "by-pandas"))
    assert ours.equals(theirs)
    assert ours.schema.pandas_metadata == theirs.schema.pandas_metadata
    assert ours["nan"].null_count == 3


def test_a_sum_of_text_keeps_the_order_of_the_rows():
    letters = pd.DataFrame({"k": [2, 1, 0], "s": list("abc"), "g": 0})
    joined = djoin.join(letters, pd.DataFrame({"k": range(3)}))
    joined = djoin.join(joined, pd.DataFrame({"k": range(3), "long": "x" * 99}), broadcast="right")
    assert (
        joined.s.sum().compute()
        == joined.groupby("g").s.sum().compute()[0]
        == "".join(joined.s.compute())
    )


def test_a_copied_column_has_its_own_memory(shop):
    wide = djoin.join(shop.sales, shop.stores)
    part = wide.assign(again=wide.region).to_delayed()[0].compute()
    part.loc[0, "again"] = -1
    assert part.region.min() == 0
