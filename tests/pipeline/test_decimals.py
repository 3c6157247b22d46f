"""Decimals and dates in whole queries, against DuckDB and Python's own numbers."""

import datetime as dt
import operator
from decimal import Decimal, localcontext
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from benchmarks.tpch import data
from benchmarks.tpch.engines import lazy_by_djoin, require_equal, with_duckdb
from benchmarks.tpch.shapes import SHAPES
from djoin.frame.operators import filter as filters
from tests.storage.parquet_files import decode_small_files

ROWS = 60
KEYS = pd.DataFrame({"k": range(4)})
TESTS = [operator.lt, operator.le, operator.eq, operator.ge, operator.gt]


def money(precision, scale=2):
    return pd.ArrowDtype(pa.decimal128(precision, scale))


def amounts(values, dtype):
    return pd.array([None if x is None else Decimal(x) for x in values], dtype)


@pytest.fixture(autouse=True)
def shortcuts(monkeypatch):
    decode_small_files(monkeypatch)
    monkeypatch.setattr("djoin.frame.exec.rows.MANY_ROWS", 0)
    monkeypatch.setattr("djoin.kernels.exact.decimals._FEWEST_ROWS", 2)


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)

    def column(dtype, largest):
        units = rng.integers(1, largest, ROWS) * rng.choice([1, -1], ROWS)
        return amounts([None if rng.random() < 0.1 else f"{x}e-2" for x in units], dtype)

    days = [None if x % 9 == 0 else dt.date(1969, 1, 1) + dt.timedelta(x * 19) for x in range(ROWS)]
    return pd.DataFrame(
        {
            "k": np.arange(ROWS) % 5,
            "n": np.arange(ROWS),
            "price": column(money(15), 10**8),
            "off": column(money(15), 10),
            "wide": column(money(38), 10**17),
            "day": pd.array(days, "date32[pyarrow]"),
        }
    )


@pytest.fixture(scope="module")
def joined(sales, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sales")
    for start in range(0, ROWS, 20):
        sales[start : start + 20].to_parquet(folder / f"{start:02}.parquet", index=False)
    return djoin.join(djoin.read(folder), KEYS, "k")


def apart(frame):
    """Return the frame after a step that no pipeline takes over, and with none to follow."""
    return frame.map_partitions(lambda rows: rows).persist()


def plan_of(frame):
    return str(djoin.explain(frame)).partition("\npipeline")[2]


# Each has its result's precision and scale, and works on a frame or a row of Python's numbers.
FORMULAS = {
    "revenue": (lambda f: f.price * (1 - f.off), (38, 4)),
    "profit": (lambda f: f.price * (1 - f.off) - f.price * f.off, (38, 4)),
    "taxed": (lambda f: f.price * (1 - f.off) * (1 + f.off), (38, 6)),
    "by a count": (lambda f: abs(f.price) * f.n - Decimal("0.005"), (37, 3)),
    "negated": (lambda f: -f.price + f.off, (16, 2)),
    "twice scaled": (lambda f: 2 * (3 * f.off), (38, 2)),
    "a wide difference": (lambda f: f.wide - f.price, (38, 2)),
    "a wide square": (lambda f: f.wide * f.wide, (38, 4)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_arithmetic_is_exact_in_a_pipeline_and_outside_one(sales, joined, name):
    formula, type_ = FORMULAS[name]
    with localcontext(prec=60):
        expected = list(map(formula, sales[sales.k < 4].astype(object).dropna().itertuples()))
    expected = pd.array(expected, money(*type_))
    frame = joined[joined.day.notnull() & joined.wide.notnull()]
    frame = frame[frame.price.notnull() & frame.off.notnull()]
    fused = frame.assign(x=formula(frame))
    outside = dd.concat([(f := apart(frame)).n, formula(f).rename("x")], axis=1)
    for lazy in fused, outside:
        assert lazy.x.dtype == expected.dtype
        assert lazy.compute().sort_values("n").x.array.equals(expected)
    assert not djoin.explain(fused.groupby("k").x.sum()).fallbacks


@pytest.mark.parametrize(
    "doubled",
    [
        lambda f: f.wide.add(f.wide),
        lambda f: f.wide.fillna(0).add(f.wide, fill_value=0).where(f.wide.notnull()),
        lambda f: (f[["wide", "n"]] * 2).wide,
        lambda f: f[["wide", "price"]].rmul(2).wide,
        lambda f: f.wide.min() + f.wide * 2 - f.wide.min(),
        lambda f: f.wide / Decimal("0.5"),
        lambda f: (g := f.set_index("n", sort=True)).wide + g.repartition(npartitions=2).wide,
    ],
)
def test_no_spelling_of_arithmetic_raises_for_its_precision(sales, joined, doubled):
    lazy = doubled(joined)
    found = lazy.compute()
    assert found.dtype == lazy.dtype
    assert sorted(found.dropna()) == sorted(2 * x for x in sales[sales.k < 4].wide.dropna())


def test_a_result_of_over_38_digits_raises_only_for_rows_that_reach_it():
    frame = pd.DataFrame({"k": [0, 1, 9], "x": amounts(["1.5", "9" * 36, "9" * 36], money(38))})
    joined = djoin.join(frame, KEYS, "k")
    for lazy in joined, apart(joined):
        with pytest.raises(OverflowError, match="sum of decimals needs over 38 digits, with 2 aft"):
            lazy.assign(y=lazy.x + lazy.x).compute()
        small = lazy[lazy.k == 0]
        assert small[small.x + small.x > 1].x.compute().tolist() == [Decimal("1.5")]
    joined = djoin.join(frame, KEYS[:1], "k")
    assert joined[joined.x * joined.x > 1].x.compute().tolist() == [Decimal("1.5")]


def test_a_ratio_of_sums_stays_in_the_pipeline():
    columns = {"x": amounts(["1", "1", "5"], money(15)), "y": amounts(["1", "2", "0"], money(15))}
    joined = djoin.join(pd.DataFrame({"k": [0, 0, 1], **columns}), KEYS, "k")
    sums = joined.groupby("k")[["x", "y"]].sum()
    with pytest.raises(pa.ArrowInvalid, match="Divide by zero"):
        sums.assign(share=sums.x / sums.y).compute()
    sums = sums[sums.y != 0]
    shares = sums.assign(share=sums.x / sums.y).sort_values("share")
    assert not djoin.explain(shares).fallbacks
    assert shares.compute().share.tolist() == [Decimal("0.66666666")]


def test_the_advice_for_too_many_places_works():
    joined = djoin.join(pd.DataFrame({"k": [0], "x": amounts(["1.5"], money(38, 20))}), KEYS, "k")
    with pytest.raises(OverflowError, match=r"40 after the point\. Round them and cast"):
        joined.x * joined.x
    for x in joined.x.round(4).astype(money(38, 4)), joined.x.astype("float64"):
        assert (x * x).compute().tolist() == [2.25]


def test_a_frame_with_no_step_of_djoins_is_left_to_dask(sales):
    plain = dd.from_pandas(sales, 2)
    with pytest.raises(pa.ArrowInvalid, match="precision"):
        plain.wide + plain.wide


CENTS = ["-9999.99", "-0.02", "-0.01", "0", "0.01", "4.35", "4.36", "9999.99", None]
NUMBERS = [0, -1, 10**4, 2**62, 4.35, 4.351, -0.015, 1e300, -np.inf, Decimal("4.355")]
DAYS = [dt.date.min, dt.date(1969, 12, 31), dt.date(1970, 1, 1), dt.date(2026, 3, 1), dt.date.max]


@pytest.mark.parametrize(
    ("column", "literals"),
    [
        (amounts(CENTS, money(6)), NUMBERS),
        (amounts([*CENTS, "9" * 30, 2**64, f"{2**64}e-2"], money(38)), NUMBERS[::3]),
        (pd.array([*DAYS, None], "date32[pyarrow]"), DAYS[::2]),
    ],
    ids=["narrow", "wide", "dates"],
)
def test_a_filter_keeps_the_rows_that_python_keeps(tmp_path, monkeypatch, column, literals):
    frame = pd.DataFrame({"n": range(len(column)), "x": column})
    frame.to_parquet(tmp_path / "x.parquet", row_group_size=3)
    lazy, present = djoin.read(tmp_path / "x.parquet"), frame.x.dropna()
    compiled, within = [], filters.rows_within
    monkeypatch.setattr(filters, "rows_within", lambda *x: compiled.append(x) or within(*x))
    for test, literal in product(TESTS, literals):
        printed = Decimal(repr(literal)) if isinstance(literal, float) else literal
        found = lazy[test(lazy.x, literal)].n.compute(scheduler="sync")
        assert found.tolist() == [n for n, x in present.items() if test(x, printed)], literal
    assert compiled or column.dtype == money(38)


def test_tests_and_choices_on_decimals_and_dates_stay_in_the_pipeline(sales, joined):
    def work(f):
        f = f[(f.price > f.off) & (f.wide != f.n) & (f.day.dt.month > 2)]
        kept = f.price.where(f.off > 0, 0).fillna(Decimal("0.25"))
        return f.assign(year=f.day.dt.year, kept=kept, half=f.price * 0.5)

    lazy = work(joined)
    assert all(f"{x} > 1" in plan_of(lazy[lazy[x] > 1]) for x in ("year", "kept", "half"))
    found = lazy.compute().sort_values("n", ignore_index=True)
    pd.testing.assert_frame_equal(found, work(sales.merge(KEYS)).reset_index(drop=True))


FUNCTIONS = ["sum", "mean", "min", "max", "count"]
TOTALS = {
    "by a key": lambda f: f.groupby("k").agg({"price": FUNCTIONS, "day": ["min", "max"]}),
    "one mean": lambda f: f.groupby("k").wide.mean(),
    "all means": lambda f: f.groupby("k").mean(numeric_only=True),
    "of a Series": lambda f: f.off.groupby(f.n % 25).mean(),
    "by a decimal": lambda f: f.groupby("off").wide.sum(),
    "by objects": lambda f: f.astype({"n": object}).groupby("n").price.mean(),
    "beside a product": lambda f: f.groupby("k").agg({"wide": "mean", "n": "prod"}),
    "of a frame": lambda f: f[["price", "wide"]].sum(),
    "of unlike columns": lambda f: f.mean(numeric_only=True),
    "of other numbers": lambda f: f[["k", "n"]].max(),
}


@pytest.mark.parametrize("name", TOTALS)
def test_totals_are_pandas_own(sales, joined, name):
    expected = TOTALS[name](sales.merge(KEYS)).sort_index()
    equal = pd.testing.assert_series_equal if expected.ndim == 1 else pd.testing.assert_frame_equal
    for frame in joined, apart(joined):
        lazy = TOTALS[name](frame)
        found = lazy.compute().sort_index()
        equal(found.astype(object), expected.astype(object), check_exact=name != "all means")
        for x in found, lazy:
            assert str(x.dtypes if x.ndim == 2 else x.dtype) == str(expected.dtypes)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_total_with_no_key_is_pandas_own(sales, joined, function):
    rows = sales.merge(KEYS)
    for frame, most in (joined, 0), (joined, ROWS), (apart(joined), ROWS):
        for name in ("off", "wide") if function in ("sum", "mean") else ("wide", "day"):
            found, expected = (getattr(f[f.n < most][name], function)() for f in (frame, rows))
            assert str(found.compute()) == str(expected)


def test_a_sum_of_over_38_digits_raises():
    frame = pd.DataFrame({"k": 0, "x": amounts(["9" * 36] * 4, money(38))})
    joined = djoin.join(dd.from_pandas(frame, 2), KEYS, "k")
    for f in joined, apart(joined):
        for total in f.x.sum(), f[["x"]].sum(), f.groupby("k").x.sum():
            with pytest.raises(OverflowError, match="sum of decimals needs over 38 digits"):
                total.compute()


def test_ranges_of_decimals_and_dates_skip_files(tmp_path):
    for i in range(4):
        columns = {
            "x": amounts([f"{i}.10", f"{i}.35"], money(15)),
            "day": [dt.date(2020 + i, 1, 1)] * 2,
        }
        pq.write_table(pa.table(columns), tmp_path / f"{i}.parquet")
    lazy = djoin.read(tmp_path)
    for keep in lazy.x.between(2.35, 3), lazy.day == dt.date(2022, 1, 1):
        assert "skips 3 files" in plan_of(djoin.join(lazy[keep], KEYS, how="cross"))


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    return data.generated(tmp_path_factory.mktemp("tpch"), 0.01)


@pytest.mark.parametrize("name", SHAPES)
def test_the_shapes_on_the_generators_own_files(tpch, name):
    require_equal(lazy_by_djoin(tpch, name).compute(), with_duckdb(tpch, name), name)


def test_arithmetic_on_worker_processes(client, tpch, sales, joined):
    require_equal(lazy_by_djoin(tpch, "shape9").compute(), with_duckdb(tpch, "shape9"), "shape9")
    outside, rows = apart(joined), sales[sales.k < 4].wide.dropna()
    assert sorted((outside.wide * 3).compute().dropna()) == sorted(3 * x for x in rows)
