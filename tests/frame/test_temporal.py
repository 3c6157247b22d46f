"""The time joins against pandas and DuckDB, on shuffled and unevenly cut input."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import dask
import duckdb
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import cut, in_turns, partitions, rows

DAY = pd.Timestamp("2024-03-31")


def stamps(unit, zone=None):
    def convert(values):
        found = (DAY + pd.to_timedelta(values, unit="h")).dt.as_unit(unit)
        return found.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else found

    return convert


def each(func):
    return lambda values: pd.Series(
        [None if pd.isna(v) else func(int(v)) for v in values], dtype=object
    )


def hours(n):
    return pd.Timedelta(hours=n)


# How each side spells the whole numbers that the oracles see, and how a tolerance does.
SPELLINGS = {
    "ints": (lambda v: v.astype("Int64"), lambda v: v.astype("Int16"), int),
    "huge": (lambda v: v.astype("Int64") + 2**62, lambda v: v.astype("UInt64") + 2**62, int),
    "floats": (lambda v: v / 4, lambda v: v / 4, lambda n: n / 4),
    "int and float": (lambda v: v.astype("Int64"), lambda v: v, float),
    "decimals": (each(lambda v: Decimal(v) / 10),) * 2 + (lambda n: Decimal(n) / 10,),
    "units": (stamps("s"), stamps("ns"), hours),
    "zones": (stamps("us", "Europe/Paris"), stamps("ms", "Asia/Tokyo"), lambda n: f"{n}h"),
    "dates": (each(lambda v: DAY.date() + dt.timedelta(v)),) * 2 + (dt.timedelta,),
    "times of day": (each(lambda v: dt.time(v // 4, v % 4 * 15)),) * 2 + (lambda n: hours(n / 4),),
}


def random_side(rng, name, times):
    size = int(rng.choice([0, 1, 30, 150, 150, 150]))
    frame = pd.DataFrame({x: rng.integers(0, 60, size).astype(float) for x in times})
    frame["g"] = pd.array(
        rng.choice(["hot", "a", "b", name], size, p=[0.7, 0.2, 0.05, 0.05]), "str"
    )
    return frame.mask(rng.random(frame.shape) < 0.07).assign(**{name: np.arange(size)})


def spelt(frame, convert, times, rng):
    frame = frame.assign(**{x: convert(frame[x]).set_axis(frame.index) for x in times})
    return cut(frame, int(rng.integers(1, 8)), rng)


def check_asof(strategy, spelling, seed):
    rng = np.random.default_rng([seed, len(strategy), len(spelling)])
    left, right = random_side(rng, "l", "t"), random_side(rng, "r", "t")
    ordered = [x.sort_values("t", kind="stable") for x in (left, right)]
    *converts, as_length = SPELLINGS[spelling]
    inputs = ordered if strategy == "merge" else (left, right)
    sides = [spelt(x, convert, "t", rng) for x, convert in zip(inputs, converts, strict=True)]
    for direction in ("backward", "forward", "nearest"):
        by, tolerance = [None, "g"][rng.integers(2)], [None, None, 0, 3][rng.integers(4)]
        rule = {"by": by, "direction": direction, "allow_exact_matches": bool(rng.integers(2))}
        known = [x.dropna(subset=["t", by or "t"]) for x in ordered]
        oracle = pd.merge_asof(*known, on="t", tolerance=tolerance, **rule)
        expected = dict.fromkeys(left.l) | dict(list(rows(oracle, "l", "r")))
        rule["tolerance"] = None if tolerance is None else as_length(tolerance)
        result = djoin.join_asof(*sides, "t", strategy=strategy, **rule)
        with djoin.track() as run:
            parts = partitions(result)
        assert all(part.dtypes.equals(result.dtypes) for part in parts)
        assert rows(pd.concat(parts), "l", "r") == Counter(expected.items()), rule
        counters = run.counters["join"]
        assert (counters["left_rows"], counters["right_rows"]) == (len(left), len(right))
        assert counters["left_unmatched"] == list(expected.values()).count(None)


@pytest.mark.parametrize(
    ("strategy", "spelling"), in_turns(2, ["broadcast", "shuffle", "merge"], SPELLINGS)
)
def test_asof_against_pandas(strategy, spelling):
    check_asof(strategy, spelling, 0)


def check_between(strategy, spelling, seed):
    rng = np.random.default_rng([seed, len(strategy), len(spelling)])
    left, right = random_side(rng, "l", "t"), random_side(rng, "r", "se")
    if spelling != "times of day":
        right["e"] = np.minimum(right.s.fillna(0) + right.e // rng.choice([1, 20]), 59)
    ours, theirs, _ = SPELLINGS[spelling]
    sides = spelt(left, ours, "t", rng), spelt(right, theirs, "se", rng)
    signs = {"left": ("<=", "<"), "right": ("<", "<="), "both": ("<=", "<="), "neither": "<<"}
    for closed, how in zip(signs, rng.permutation(["inner", "left", "semi", "anti"]), strict=True):
        by, (low, high) = [None, "g"][rng.integers(2)], signs[closed]
        after, before = f"coalesce(s, -1) {low} t", f"t {high} coalesce(e, 99)"
        columns = ["l"] if how in ("semi", "anti") else ["l", "r"]
        query = f"""
            select {", ".join(columns)} from a {how} join b on {"a.g = b.g" if by else "true"}
            and case when s > e then {after} or {before} else {after} and {before} end
        """
        expected = duckdb.connect().register("a", left).register("b", right).sql(query).fetchall()
        options = {"by": by, "closed": closed, "how": str(how), "strategy": strategy}
        result = djoin.join_between(*sides, "t", "s", "e", **options)
        assert rows(result, *columns) == Counter(expected), options


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])
def test_between_against_duckdb(strategy, spelling):
    check_between(strategy, spelling, 0)


@pytest.mark.parametrize("exchange", ["tasks", "p2p"])
def test_on_worker_processes(client, exchange):
    with dask.config.set({"djoin.exchange": exchange}):
        check_asof("shuffle" if exchange == "p2p" else "merge", "zones", 1)
        check_between("shuffle" if exchange == "p2p" else "broadcast", "ints", 1)


@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
def test_asof_against_duckdb(strategy):
    rng = np.random.default_rng(0)
    left, right = (
        pd.DataFrame({"t": rng.permutation(n) * step, "g": rng.zipf(1.5, n) % 50, name: range(n)})
        for name, n, step in (("l", 20_000, 1), ("r", 2000, 11))
    )
    query = 'select l, r from "left" asof left join "right" using (g, t)'
    result = djoin.join_asof(cut(left, 9, rng), cut(right, 4, rng), "t", by="g", strategy=strategy)
    with djoin.track() as run:
        assert rows(result, "l", "r") == Counter(duckdb.sql(query).fetchall())
    loads = run.tasks.query("stage == 'join'").rows_in
    assert loads.max() < 2 * loads.median()  # Though 40% of the rows are one group.


def times(values, parts=1, **columns):
    return cut(pd.DataFrame({"t": values, **columns}), parts)


def test_unsorted_input():
    right = times([0, 3, 6, 9, 12, 15], 2, found=[0, 3, 6, 9, 12, 15])
    result = djoin.join_asof(times([1, 10, 4, 13, 7, 16], 3), right, "t")
    assert rows(result) == Counter((t, t - 1) for t in range(1, 17, 3))
    with pytest.raises(djoin.LayoutError):
        djoin.join_asof(times([1, 10, 4, 13, 7, 16], 3), right, "t", strategy="merge")


def test_sorted_files_move_nothing_and_a_match_may_be_far(tmp_path):
    for i in range(6):
        for name, groups in (("left", ["a", "b"]), ("right", ["a", "a" if i else "b"])):
            (tmp_path / name).mkdir(exist_ok=True)
            frame = pd.DataFrame({"t": [10 * i, 10 * i + 5], "g": groups, name: i})
            frame.to_parquet(tmp_path / name / f"{i}.parquet")
    with dask.config.set({"djoin.broadcast-fraction": 0}):
        result = djoin.join_asof(tmp_path / "left", tmp_path / "right", "t", by="g")
    assert djoin.explain(result).strategy == "merge"
    with djoin.track() as run:
        assert result.compute().right.tolist() == [0, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0]
    assert run.counters["join"]["shuffled_rows"] == 0


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])
def test_times_that_no_one_unit_holds(strategy):
    points = times(pd.to_datetime(["2024-01-01 00:00:00.000000001"]))
    bounds = np.array(["1000-01-01", "2024-01-01", "9999-12-31"], "datetime64[s]")
    right = pd.DataFrame({"t": bounds[:2], "e": bounds[1:], "r": [0, 1]})
    assert rows(djoin.join_between(points, right, "t", "t", "e", strategy=strategy), "r") == {
        (1,): 1
    }
    for nanoseconds, found in ((1, 1), (0, None)):
        tolerance = pd.Timedelta(nanoseconds)
        result = djoin.join_asof(points, right, "t", tolerance=tolerance, strategy=strategy)
        assert rows(result, "r") == {(found,): 1}


def test_the_extremes_of_int64():
    ends = [-(2**63), 2**63 - 1]
    result = djoin.join_asof(times(ends[1:]), times(ends[:1], r=[1]), "t", tolerance=2**63)
    assert rows(result, "r") == {(None,): 1}
    right = pd.DataFrame(
        {"s": pd.array([None, ends[1]], "Int64"), "e": pd.array([None] * 2, "Int64")}
    )
    assert len(djoin.join_between(times(ends), right, "t", "s", "e", closed="neither")) == 2


def test_columns_follow_pandas_and_filters_stay_right():
    left = pd.DataFrame({"t": [1, 5], "g": [0, 0], "v": [1, 2]})
    right = pd.DataFrame({"u": [0, 4], "g": [0, 0], "v": [3, 4]})
    keys = {"left_on": "t", "right_on": "u", "by": "g"}
    result = djoin.join_asof(left, right, **keys)
    assert list(result.columns) == list(pd.merge_asof(left, right, **keys).columns)
    assert rows(result[result.v_y == 3], "t") == {(1,): 1}
    indexed = djoin.join_between(left.set_index("t"), right, "t", "u", "v", by="g", closed="both")
    assert rows(indexed, "t", "u") == {(1, 0): 1}


def test_text_files_have_their_times_read(tmp_path):
    (tmp_path / "calls.csv").write_text("at,day\n23:30,2024-01-02\n9:00,2024-01-05\n")
    (tmp_path / "shifts.csv").write_text("a,b,name\n06:00,22:00,day\n22:00,06:00,night\n")
    (tmp_path / "rates.csv").write_text("day,rate\n2024-01-01 12:00,1\n2024-01-04T00:00:00,2\n")
    calls = tmp_path / "calls.csv"
    result = djoin.join_between(calls, tmp_path / "shifts.csv", "at", "a", "b")
    assert result.compute().name.tolist() == ["night", "day"]
    assert djoin.join_asof(calls, tmp_path / "rates.csv", "day").compute().rate.tolist() == [1, 2]


def test_intervals_that_span_everything_are_counted_before_they_are_built():
    right = pd.DataFrame({"s": [0] * 30_000, "e": 10**6, "g": "all"})
    left = pd.DataFrame({"t": range(40_000), "g": "all"})
    with pytest.raises(djoin.LimitError, match="'all', with 40,000 left and 30,000 right rows"):
        djoin.join_between(left, right, "t", "s", "e", by="g").compute()
    assert len(djoin.join_between(left, right, "t", "s", "e", by="g", how="semi")) == 40_000


@pytest.mark.parametrize(
    ("right", "options", "error", "words"),
    [
        ([1], {"tolerance": -1}, djoin.InputError, "tolerance"),
        ([1], {"tolerance": hours(1)}, djoin.InputError, "a number"),
        ([1], {"direction": "back"}, djoin.InputError, "'backward'"),
        ([1], {"strategy": "aligned"}, djoin.PlanError, "aligned"),
        ([1], {"left_by": "t"}, djoin.InputError, "right_by"),
        (["1"], {}, djoin.KeyTypeError, "never equals text"),
        (pd.Series([DAY, 1], dtype=object), {}, djoin.KeyTypeError, "one type"),
    ],
)
def test_bad_asof_arguments(right, options, error, words):
    with pytest.raises(error, match=words):
        djoin.join_asof(times([1]), times(right), "t", **options).compute()


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])
def test_an_interval_that_ends_before_it_starts(strategy):
    with pytest.raises(djoin.InputError, match="starts at 5, after its end at 2"):
        djoin.join_between(
            times([1]), times([5], e=[2]), "t", "t", "e", strategy=strategy
        ).compute()
