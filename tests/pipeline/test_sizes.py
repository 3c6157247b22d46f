"""Sizes survive the steps of a query, and its partitions follow estimates and never bounds."""

from functools import reduce

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.compat.expr import expr_of
from djoin.frame.expr.sizes import estimate
from djoin.plan.estimates import UNBOUNDED, Estimate, grouped, unioned
from djoin.plan.scalar.expressions import ColumnRef, FunctionCall
from tests.support import rows


def size_of(frame):
    return estimate(expr_of(frame))


def lazy(frame, parts=2):
    return dd.from_pandas(frame, npartitions=parts)


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    rng, count = np.random.default_rng(0), 60_000
    frame = pd.DataFrame(
        {
            "county": [f"county {i}" for i in rng.integers(0, 300, count)],
            "year": rng.integers(1998, 2004, count),
            "quarter": rng.integers(1, 5, count),
            "price": rng.integers(1, 100, count),
        }
    )
    path = tmp_path_factory.mktemp("sizes") / "sales.parquet"
    frame.to_parquet(path)
    return frame, path


@pytest.mark.parametrize("is_fixed", [True, False])
def test_a_chain_of_six_filtered_totals_has_few_partitions(sales, is_fixed):
    """The shape of TPC-DS Q31. A test by ranges fixes no key, so it leaves the bound huge."""

    def query(frame, join):
        totals = frame.groupby(["county", "year", "quarter"]).price.sum().reset_index()

        def one(i):
            year, quarter = 2000 + i // 3, 1 + i % 3
            mask = (totals.year == year) & (totals.quarter == quarter)
            ranges = totals.year.between(year, year) & totals.quarter.between(quarter, quarter)
            picked = totals[mask if is_fixed else ranges][["county", "price"]]
            return picked.rename(columns={"price": f"price{i}"})

        return reduce(join, map(one, range(6)))

    result = query(djoin.read(sales[1]), djoin.join)
    assert result.npartitions <= 4
    assert rows(result) == rows(query(sales[0], pd.merge))
    assert (size_of(result).max_rows <= len(sales[0])) == is_fixed


def test_unique_keys_keep_a_chain_of_joins_within_its_largest_table(sales):
    facts = djoin.read(sales[1])
    years = pd.DataFrame({"year": range(1990, 2010), "era": np.arange(20) // 5})
    by_county = facts.groupby("county").price.max().rename("most").reset_index()
    quarters = facts[["quarter", "price"]].drop_duplicates("quarter")[["quarter"]]
    eras = lazy(pd.DataFrame({"era": range(4)})).map_partitions(pd.DataFrame.copy)
    result = djoin.join(djoin.join(facts, years), by_county, "county", how="left")
    result = djoin.join(djoin.join(result, quarters), eras, validate="m:1")
    assert size_of(result).max_rows == len(result) == len(sales[0])


@pytest.mark.parametrize("seed", range(40))
def test_a_bound_and_a_unique_key_are_true(seed):
    rng = np.random.default_rng(seed)

    def table(name):
        count = int(rng.integers(1, 9))
        unique = pd.array(rng.permutation(10)[:count], "Int64")
        repeated = pd.array(rng.choice([0, 1, 2, None], count), "Int64")
        frame = lazy(
            pd.DataFrame({f"{name}u": unique, f"{name}r": repeated, f"{name}s": unique % 2})
        )
        if rng.random() < 0.4:
            frame = frame.drop_duplicates([f"{name}r", f"{name}s"])
        return frame[frame[f"{name}s"] == 1] if rng.random() < 0.4 else frame

    result = table("a")
    for name in "bc":
        other = table(name)
        result = djoin.join(
            result,
            other,
            left_on=str(rng.choice(result.columns)),
            right_on=str(rng.choice(other.columns)),
            how=str(rng.choice(["inner", "inner", "left", "right", "outer", "semi"])),
            nulls_equal=bool(rng.integers(2)),
        )
        size, found = size_of(result), result.compute()
        assert len(found) <= size.max_rows
        for columns in [*([x] for x in found.columns), *map(list, size.unique)]:
            if size.is_unique_by(columns):
                assert not found.assign(one=1).duplicated([*columns, "one"]).any(), columns


def test_keys_that_differ_only_by_what_is_ignored_are_not_unique():
    names = pd.DataFrame({"k": ["a", "A"]})
    result = djoin.join(names, names, ignore="case")
    assert size_of(result).max_rows == len(result) == 4


@pytest.mark.parametrize("blocksize", ["default", None])
def test_a_small_csv_that_dask_reads_is_the_side_to_broadcast(sales, tmp_path, blocksize):
    years = pd.DataFrame({"year": range(1990, 2015), "name": "a year"})
    years.to_csv(tmp_path / "years.csv", index=False)
    small = dd.read_csv(tmp_path / "years.csv", blocksize=blocksize)
    with dask.config.set({"djoin.partition-size": "256 KiB"}):
        facts = dd.from_pandas(sales[0], npartitions=6)
        result = djoin.join(facts, small)
    assert size_of(small).rows == pytest.approx(25, rel=0.1)
    assert "the right side fits" in str(djoin.explain(result))
    assert result.npartitions == 6
    assert rows(result) == rows(sales[0].merge(years))


@pytest.mark.parametrize(
    ("step", "is_bounded"),
    [
        (lambda x: x.query("year > 0"), True),
        (lambda x: x.dropna(), True),
        (lambda x: x.sort_values("price"), True),
        (lambda x: x.set_index("price"), True),
        (lambda x: x.shuffle("year"), True),
        (lambda x: x.loc[x.year > 0], True),
        (lambda x: x.map_partitions(pd.DataFrame.copy), False),
        (lambda x: x.map_partitions(lambda part, _: part, dask.delayed(1), meta=x), False),
        (lambda x: x.merge(pd.DataFrame({"year": range(1990, 2010)})), False),
        (lambda x: x.assign(z=x.price.cumsum()).explode("z"), False),
    ],
)
def test_a_step_of_dasks_keeps_an_estimate(sales, step, is_bounded):
    before = size_of(lazy(sales[0]))
    size = size_of(step(lazy(sales[0])))
    assert (size.unfiltered_rows, size.is_bounded) == (len(sales[0]), is_bounded)
    assert size.row_bytes(["county", "year"]) == before.row_bytes(["county", "year"])


def test_nothing_hints_at_the_size_of_delayed_partitions(sales):
    assert size_of(dd.from_delayed([dask.delayed(sales[0])], meta=sales[0][:0])) is None


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_small_tables_repeated_keys_give_a_wide_result_more_partitions(
    tmp_path, monkeypatch, is_stored
):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**24)
    keys = [f"k{i % 20}" for i in range(4000)]
    five = pd.DataFrame({"k": keys[:100]})
    five.to_parquet(tmp_path / "five.parquet")
    texts = dd.from_pandas(pd.DataFrame({"k": keys, "text": "x" * 500}), npartitions=2)
    result = djoin.join(texts, tmp_path / "five.parquet" if is_stored else five)
    assert size_of(result).rows == len(result) == 20_000
    assert result.npartitions >= 10


def test_steps_on_a_whole_frame_keep_the_width_of_its_text():
    texts = pd.DataFrame({"k": range(50)} | {f"t{i}": "some text" for i in range(20)})
    frame = djoin.join(texts, texts[["k"]])
    for _ in range(5):
        frame = frame.fillna({"t0": ""})
    assert djoin.join(frame, texts[["k"]]).npartitions == 1


def test_the_parts_of_a_time_make_few_groups(tmp_path):
    times = pd.date_range("2020-06-01", "2023-02-01", periods=5000)
    pd.DataFrame({"k": 0, "time": times}).to_parquet(tmp_path / "a.parquet")
    found = size_of(djoin.read(tmp_path / "a.parquet"))
    for part, count in {"year": 4, "month": 12, "day_of_week": 7}.items():
        call = FunctionCall(f"dt.{part}", print, (ColumnRef("time", times.dtype),), np.dtype("i4"))
        assert grouped(found.with_column(part, call), [part]).rows == count
        assert getattr(times, part).nunique() == count


def test_a_concat_is_bounded_just_if_its_parts_are():
    long_chain, guess = (Estimate(10, 10, bound, {}) for bound in (2.0**62, UNBOUNDED))
    assert unioned([long_chain, long_chain]).is_bounded
    assert not unioned([long_chain, guess]).is_bounded


@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
def test_estimates_that_multiply_give_a_bounded_number_of_partitions(strategy):
    joined = table = pd.DataFrame({"k": 0, "x": range(50_000)})
    for i in range(6):
        joined = djoin.join(joined, table.rename(columns={"x": f"x{i}"}), on="k", strategy=strategy)
    assert 1000 < joined.npartitions < 2**18
