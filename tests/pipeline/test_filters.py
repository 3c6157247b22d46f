"""Filters that move: what they leave unread, and what they must never change."""

import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from tests.support import cut, keyed, parquet_reads, rows

DAY = dt.datetime(2026, 1, 1)
COLUMNS = {
    "i": pa.array([-3, -2, 0, 0, 5, None, None, None, 2**53 + 1, 2**53 + 1]),
    "u": pa.array([0, 1, 2, 2, 3, 4, 2**63, 2**63 + 1, 2**64 - 1, 2**64 - 1], pa.uint64()),
    "x": pa.array([-0.0, 0.0, 0.1, 0.1, np.nan, 5, np.nan, np.nan, None, np.inf], pa.float32()),
    "s": pa.array(["", "a", "b", "b", "é", None, None, None, "z" * 5000, "z" * 5001]),
    "t": pa.array([DAY + dt.timedelta(hours=12 * (i // 2)) for i in range(9)] + [None]),
    "z": pa.array(
        [DAY + dt.timedelta(hours=i) for i in range(10)], pa.timestamp("ms", "Asia/Tokyo")
    ),
    "d": pa.array([DAY.date() + dt.timedelta(i // 2) for i in range(10)]),
    "m": pa.array([Decimal(i - 4) / 4 for i in range(10)], pa.decimal128(9, 2)),
    "b": pa.array([True, True, False, False, True, None, None, None, False, True]),
}
PREDICATES = {
    "below": lambda f: f.i < 0,
    "mirrored": lambda f: 0 >= f.i,  # noqa: SIM300
    "a fraction": lambda f: f.i > -2.5,
    "unequal": lambda f: f.i != 0,
    "null": lambda f: f.i.isna(),
    "not null": lambda f: f.i.notnull(),
    "listed": lambda f: f.i.isin([0, 5]),
    "a set": lambda f: f.s.isin({"b", "é"}),
    "listed null": lambda f: f.s.isin(["a", np.nan]),
    "negated": lambda f: ~(f.s > "a"),
    "either": lambda f: (f.i == 5) | (f.s == "b"),
    "unsigned": lambda f: f.u > 2**63,
    "zero": lambda f: f.x == 0,
    "narrow float": lambda f: f.x <= 0.1,
    "NaN": lambda f: f.x.isna(),
    "not a number": lambda f: f.x != 5,
    "long text": lambda f: f.s > "z" * 5000,
    "text and number": lambda f: f.s == 1,
    "time as text": lambda f: f.t >= "2026-01-02",
    "open ends": lambda f: f.t.between("2026-01-01 12:00", "2026-01-02", inclusive="neither"),
    "a part of a time": lambda f: f.t.dt.hour == 12,
    "zoned": lambda f: f.z < "2026-01-01 12:00",
    "date": lambda f: f.d == dt.date(2026, 1, 3),
    "decimal": lambda f: f.m < Decimal("-0.5"),
    "flag": lambda f: f.b,
    "not the flag": lambda f: f.b == False,  # noqa: E712
}


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    path = tmp_path_factory.mktemp("typed") / "all.parquet"
    pq.write_table(pa.table({"k": range(10), **COLUMNS}), path, row_group_size=2)
    return djoin.read(path)


@pytest.mark.parametrize("name", PREDICATES)
def test_pruning_keeps_the_rows_that_pandas_keeps(typed, name):
    whole, keep = typed.compute(), PREDICATES[name]
    pd.testing.assert_frame_equal(typed[keep(typed)].compute(), whole[keep(whole)])
    joined = djoin.join(typed, pd.DataFrame({"k": range(10)}))
    assert list(joined[keep(joined)].k.compute()) == list(whole[keep(whole)].k)


def test_pruning_rounds_no_integer_to_a_float(typed):
    assert list(typed[typed.i > float(2**53)].k.compute()) == [8, 9]
    assert len(typed[typed.i == float(2**53)]) == 0


def test_a_filter_leaves_files_and_row_groups_unread(shop, typed, monkeypatch):
    tables = parquet_reads(monkeypatch)
    assert len(typed[typed.k.between(3, 4)]) == 2
    assert sum(map(len, tables)) == 4
    wide = djoin.join(shop.sales, shop.stores)
    with djoin.track() as run:
        assert len(wide[wide.day.isin([2, 5])]) == 2000
    assert run.counters["join"]["skipped_files"] == 6


def test_a_filter_on_a_key_also_prunes_the_other_side(shop):
    wide = djoin.join(pd.DataFrame({"day": range(8)}), shop.sales)
    assert "skips 7 files" in str(djoin.explain(wide[wide.day == 3]))


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_filter_leaves_folders_unread(tmp_path, ending):
    frame = pd.DataFrame({"k": [1, 2]})
    for year in (9, 10, 11):
        (folder := tmp_path / f"year={year}").mkdir()
        frame.to_parquet(folder / "a.parquet") if ending == "parquet" else None
        text = (
            frame.to_csv(index=False)
            if ending == "csv"
            else frame.to_json(orient="records", lines=True)
        )
        (folder / f"a.{ending}").write_text(text) if ending != "parquet" else None
    joined = djoin.join(tmp_path, frame)
    with djoin.track() as run:
        assert rows(joined[joined.year > 10].compute()) == rows(frame.assign(year=11))
    assert run.counters["join"]["skipped_files"] == 2


def test_the_keys_of_a_filtered_table_leave_files_unread(shop):
    days = pd.DataFrame({"day": range(8), "name": list("MTWTFSSM")})
    wide = djoin.join(djoin.join(shop.sales, shop.stores, name="first"), days)
    with djoin.track(reorder=True) as run:
        assert len(wide[wide.name == "S"]) == 2000
    assert sum(counters["skipped_files"] for counters in run.counters.values()) == 6
    assert run.counters["first"]["left_rows"] == 2000


def test_a_filter_never_raises_on_a_row_that_a_join_drops():
    decimals = pd.ArrowDtype(pa.decimal128(9, 2))
    left = pd.DataFrame({"k": [1, 2, 3], "p": map(Decimal, "411"), "q": map(Decimal, "220")})
    joined = djoin.join(cut(left.astype({"p": decimals, "q": decimals}), 2), keyed([1, 2]))
    assert list(joined[joined.p / joined.q > 1].k.compute()) == [1]


def test_a_filter_never_raises_on_a_row_that_an_earlier_filter_drops():
    joined = djoin.join(keyed([1, 2, 3], 2, v=["7", "x", "1"]), keyed([1, 2, 3], w=[0, 1, 0]))
    numbers = joined[joined.w.clip(0, 1) == 0]
    assert list(numbers[numbers.v.astype("int64") > 5].k.compute()) == [1]


def test_a_filter_on_an_outer_joins_nulls_stays_above_it():
    joined = djoin.join(keyed([1, 2, 3], 2), keyed([1, 2], v=[5, None]), how="left")
    assert sorted(joined[joined.v.isna()].k.compute()) == [2, 3]
    assert sorted(joined[joined.v != 5].k.compute()) == [2, 3]
    assert "inner join" in str(djoin.explain(joined[joined.v > 0]))


def test_a_filter_on_a_key_meets_an_outer_joins_nulls():
    left = djoin.join(keyed([1, 2]), pd.DataFrame({"k": [1], "id": [4]}), how="left")
    joined = djoin.join(pd.DataFrame({"id": [4, 5]}), left)
    assert rows(joined[joined.id % 2 == 0].compute()) == {(4, 1): 1}


def test_dask_doesnt_move_an_inputs_filter_below_a_step_that_changes_its_meaning():
    frame = dd.from_pandas(pd.DataFrame({"k": [7, 7, 0], "x": [1.5, 1.2, 2.5]}), npartitions=1)
    whole = frame.astype({"x": "int64"})
    assert len(djoin.join(whole[whole.x == 1], keyed([0, 7]))) == 2
    totals = frame.groupby("k").x.sum().reset_index()
    assert list(djoin.join(totals[totals.k.isin([0])], keyed([0, 7])).x.compute()) == [2.5]


def test_a_year_with_nulls_is_left_to_pandas():
    times = pd.to_datetime(["2024-05-01", None, "2025-01-01"])
    joined = djoin.join(pd.DataFrame({"k": [1, 2, 3], "t": times}), keyed([1, 2, 3]))
    found = joined.assign(year=joined.t.dt.year).groupby("year").size().compute()
    assert dict(found) == {2024: 1, 2025: 1}


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])
@pytest.mark.parametrize("opaque", [False, True])
def test_len_after_two_filters(strategy, opaque):
    a = keyed([1, 2, 3, 4, 5, 6], 3, v=[6, 5, 4, 3, 2, 1])
    b = keyed([6, 5, 4, 3, 2, 1], 2, w=[1, 1, 0, 0, 1, 1], other=0)
    j = djoin.join(a, b[["k", "w"]], "k", strategy=strategy)
    j = j[(j.v.clip(0, 9) if opaque else j.v) > 2]
    j = j[(j.w.clip(0, 9) if opaque else j.w) == 1]
    assert len(j) == len(j.compute()) == 2


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_persist_of_a_join_to_a_filter_of_itself(where, request):
    if where == "cluster":
        request.getfixturevalue("client")
    frame = dd.from_pandas(pd.DataFrame({"k": [1, 1, 2, 3], "v": [0, 9, 0, 9]}), npartitions=2)
    frame = frame.assign(w=frame.v + 1)
    result = djoin.join(frame, frame[frame.w > 5], "k", how="semi").persist()
    assert sorted(result.k.compute()) == [1, 1, 3]


def test_a_semi_join_to_a_concat_on_its_index():
    parts = [dd.from_pandas(pd.DataFrame({"v": [0]}, index=[i]), npartitions=1) for i in (1, 3)]
    result = djoin.join(
        keyed([1, 2, 3]), dd.concat(parts), left_on="k", right_index=True, how="semi"
    )
    assert sorted(result.k.compute()) == [1, 3]


def test_a_filter_on_groups_after_reset_index(shop):
    """Dask would test it against the wrong rows."""
    totals = djoin.join(shop.sales, shop.stores).groupby(["region", "day"]).qty.sum().reset_index()
    whole = totals.compute()
    assert rows(totals[totals.region.isin([2, 3])].compute()) == rows(
        whole[whole.region.isin([2, 3])]
    )
    assert len(totals[totals.day > 5]) == 20
