"""``condition=`` against DuckDB's ON, for every kind of join and every strategy."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import dask
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from tests.support import HOWS, STRATEGIES, cut, in_turns, join_by, rows

# Each is valid both as a condition and in SQL.
CONDITIONS = [
    "a != b",
    "a < b and not (s == t)",
    "x + a >= y or s != 'q'",
    "not (x < y or a in (0, 1))",
    "s < t and b not in (2, 3)",
    "abs(a - b) <= 1",
    "a > 99",
]
SQL_HOWS = {"outer": "full", "left_anti": "anti"}


def table(rng, size, names, hot):
    def holes(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(size) < 0.15)

    keys = rng.integers(0, 12, size) * (rng.random(size) >= hot)
    columns = (
        np.arange(size),
        holes(rng.integers(0, 5, size), "Int8"),
        holes(rng.integers(0, 8, size) / 2, float),
        holes(rng.choice(list("pqr"), size), "str"),
    )
    return pd.DataFrame({"k": holes(keys, "Int64"), **dict(zip(names, columns, strict=True))})


def tables(seed):
    rng = np.random.default_rng(seed)
    sizes, hot = rng.choice([0, 5, 40, 150], 2, p=[0.05, 0.15, 0.4, 0.4]), rng.choice([0, 0.7], 2)
    return rng, table(rng, sizes[0], "iaxs", hot[0]), table(rng, sizes[1], "jbyt", hot[1])


def by_duckdb(left, right, on, how="inner"):
    """The pairs of ``i`` and ``j``, or for a semi or anti join the ``i`` alone."""
    connection = duckdb.connect()
    connection.register("l", pa.table(left)), connection.register("r", pa.table(right))
    columns = "i" if how in ("semi", "anti") else "i, j"
    query = f"select {columns} from l {SQL_HOWS.get(how, how)} join r on {on}"
    return Counter(connection.sql(query).fetchall())


def numbers(result):
    return rows(result, *(x for x in "ij" if x in result.columns))


def require_counters(run, left, right, pairs, sides=("left", "right")):
    counters = run.counters["join"]
    for at, side in enumerate(sides):
        matched = len({pair[at] for pair in pairs})
        assert counters[f"{side}_matched"] == matched
        assert counters[f"{side}_unmatched"] == len((left, right)[at]) - matched


def check(seed, how, strategy):
    rng, left, right = tables(seed)
    condition = rng.choice(CONDITIONS).item()
    inputs = cut(left, rng.integers(1, 6), rng), cut(right, rng.integers(1, 5), rng)
    options = {"npartitions": 5} if strategy == "shuffle" else {}
    result = join_by(strategy, *inputs, how=how, condition=condition, **options)
    on = f"l.k = r.k and ({condition})"
    with djoin.track() as run:
        assert numbers(result) == by_duckdb(left, right, on, how)
    if strategy != "merge":  # It leaves out the rows beyond the other side's keys.
        require_counters(run, left, right, by_duckdb(left, right, on))
    if seed % 2:
        assert numbers(result) == by_duckdb(left, right, on, how)


@pytest.mark.parametrize(("seed", "how", "strategy"), in_turns(20, range(20), HOWS, STRATEGIES))
def test_on_threads(eager_routes, monkeypatch, seed, how, strategy):
    monkeypatch.setattr("djoin.frame.exec.pair_test._MOST_PAIRS", 300)
    check(seed * 100 + HOWS.index(how) * 7 + STRATEGIES.index(strategy), how, strategy)


@pytest.mark.parametrize(("how", "exchange"), in_turns(6, HOWS, ["p2p", "tasks", "storage"]))
@pytest.mark.parametrize("store", ["folder"], indirect=True)
def test_a_hot_key_on_worker_processes(client, store, how, exchange):
    rng = np.random.default_rng(0)
    left, right = table(rng, 3000, "iaxs", 0.8), table(rng, 60, "jbyt", 0.3)
    if how in ("semi", "anti"):  # The rows that come out are then the copies.
        left, right = table(rng, 60, "iaxs", 0.3), table(rng, 3000, "jbyt", 0.8)
    condition = "a == b and x > y + 2"
    with store.in_use(client, exchange), djoin.track() as run:
        inputs = cut(left, 4), cut(right, 3)
        result = join_by("shuffle", *inputs, how=how, condition=condition, npartitions=4)
        assert numbers(result) == by_duckdb(left, right, f"l.k = r.k and {condition}", how)
    assert run.counters["join"]["hot_keys"] == 1
    require_counters(run, left, right, by_duckdb(left, right, f"l.k = r.k and {condition}"))


@pytest.mark.parametrize(("seed", "how"), in_turns(6, range(6), HOWS))
def test_with_no_key_every_pair_is_tried(seed, how):
    rng, left, right = tables(seed + 10 * HOWS.index(how))
    condition, side = f"{rng.choice(CONDITIONS)} and k_x < k_y", ("left", "right")[seed % 2]
    result = djoin.join(
        cut(left, 3, rng), cut(right, 2), how=how, condition=condition, broadcast=side
    )
    on = condition.replace("k_x", "l.k").replace("k_y", "r.k")
    assert numbers(result) == by_duckdb(left, right, on, how)


def test_explain_says_what_a_nested_loop_costs():
    left = pd.DataFrame({"a": range(2000)})
    result = djoin.join(left, left[:500], how="cross", condition="a_x == 7 * a_y")
    assert "every pair of rows, about 1,000,000" in str(djoin.explain(result))
    assert len(result) == 286


@pytest.mark.parametrize("how", ["left_anti", "right_anti"])
@pytest.mark.parametrize("strategy", ["shuffle", "broadcast-left", "broadcast-right"])
def test_pandas_anti_joins_with_a_function(eager_routes, how, strategy):
    rng = np.random.default_rng(1)
    left, right = table(rng, 90, "iaxs", 0.7), table(rng, 20, "jbyt", 0.3)
    result = join_by(strategy, cut(left, 3), cut(right, 2), how=how, condition=lambda p: p.a > p.b)
    outer = by_duckdb(left, right, "l.k = r.k and a > b", "outer")
    assert set(numbers(result)) == {x for x in outer if x[how == "left_anti"] is None}


@pytest.mark.parametrize("how", HOWS)
def test_filters_and_joins_above_it(tmp_path, how):
    rng = np.random.default_rng(2)
    left, right = table(rng, 200, "iaxs", 0), table(rng, 30, "jbyt", 0)
    left.to_parquet(tmp_path / "l.parquet", row_group_size=50)
    first = djoin.join(tmp_path / "l.parquet", right, "k", how=how, condition="a < b")
    second = djoin.join(first, pd.DataFrame({"s": ["p", "q"], "w": [1, 10]}), "s")
    kept = left[(left.x > 1) & left.s.isin(["p", "q"])].set_index("i").s.map({"p": 1, "q": 10})
    pairs = by_duckdb(left, right, "l.k = r.k and a < b", how)
    assert second[second.x > 1].w.sum().compute() == sum(kept.get(x[0], 0) for x in pairs)


def test_pairs_that_fail_are_never_held():
    ones = pd.DataFrame({"k": 1, "a": range(3000)})
    with dask.config.set({"djoin.output-limit": "1 MB"}):
        assert len(djoin.join(ones, ones, "k", condition="a_x == a_y")) == 3000
        assert len(djoin.join(ones, ones, "k", how="semi", condition="a_x < a_y")) == 2999
        with pytest.raises(djoin.LimitError, match="more than .* Let fewer pairs match"):
            djoin.join(ones, ones, "k", condition="a_x < a_y").compute()


TYPED = pd.DataFrame(
    {
        "i": range(3),
        "unit price": [Decimal("1.10"), Decimal("2.50"), None],
        "n": np.array([200, 100, 0], np.uint8),
        "at": pd.to_datetime(["2026-01-01 10:00", "2026-06-01 00:00", None]),
        "zoned": pd.to_datetime(["2026-01-01 00:30", "2025-12-31 00:00", None]).tz_localize(
            "Europe/Oslo"
        ),
        "day": pd.array([dt.date(2026, 1, 1), dt.date(2026, 2, 1), None], "date32[pyarrow]"),
        "kind": pd.Categorical(["a & b", "ø`", None]),
        "size": pd.Categorical(["small", "large", None], ["small", "large"], ordered=True),
        "flag": [True, False, None],
    }
).set_index(pd.Index([5, 6, 7], name="k"))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("`unit price` > 2", [1]),
        ("n + n > 300 | n - m < -5", [0, 2]),
        ("0 < n < 200", [1]),
        ("n.between(m, 100)", [1]),
        ("at >= '2026-02-01'", [1]),
        ("at + '151 days' > '2026-06-02'", [1]),
        ("zoned >= '2026-01-01'", [0]),
        ("day != '2026-01-01' & day.dt.month == 2", [1]),
        ("kind == other", [1]),
        ("kind != 'ø`' and kind.str.contains('A &', case=False)", [0]),
        ("~kind.str.startswith('a')", [1]),
        ("size > 'small'", [1]),
        ("flag", [0]),
        ("not flag", [1]),
        ("at.isna()\n or k == [5]", [0, 2]),
        ("n in @wanted or n > @limit", [0, 2]),
        ("True", [0, 1, 2]),
    ],
)
def test_what_text_may_say(condition, expected):
    wanted, limit = {0, 1}, 150  # noqa: F841
    right = pd.DataFrame({"m": 9, "other": pd.Categorical(["ø`"] * 3)}, TYPED.index)
    result = djoin.join(TYPED, right, "k", how="semi", condition=condition)
    assert sorted(result.compute().i) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("a = b", "can't be parsed at '= b'.*Compare with =="),
        ("a < b AND x", "can't be parsed at"),
        ("", "condition"),
        ("a < b) or (x", "can't be parsed"),
        ("a < nope", "no column 'nope'. It has: 'k', 'i', 'a'"),
        ("a + b", "'a \\+ b' isn't boolean"),
        ("a < b and x", "'x' isn't boolean but float64"),
        ("s == 7", "'s == 7' compares text with number"),
        ("s - t > 1", "'s - t' can't be worked out"),
        ("a == None", "isna"),
        ("a < @nothing", "'@nothing' isn't a variable"),
        ("a < @pd", "'@pd' isn't a value"),
        ("__import__('os').getpid() > 0", "isn't a column, a literal or an operation"),
        ("a.to_csv('made.csv')", "isn't a column, a literal or an operation"),
        ("a.__class__ == b", "isn't a column, a literal or an operation"),
        ("a > a.mean()", "'a.mean\\(\\)' isn't a column"),
        (lambda p: p.nope > 1, "no column 'nope'"),
        (lambda p: p["nope"] > 1, "no column 'nope'"),
        (lambda p: p.a + p.b, "must be boolean, but it gave Int8"),
        (lambda p: True, "one boolean for each row"),
        (7, "must be text or a function"),
    ],
)
def test_a_bad_condition_raises_at_the_call(condition, message):
    _, left, right = tables(3)
    with pytest.raises(djoin.InputError, match=message):
        djoin.join(left, right, "k", condition=condition)


def test_a_function_may_go_row_by_row_in_python():
    left, right = pd.DataFrame({"k": 1, "s": ["7", "12"]}), pd.DataFrame({"k": [1], "n": 10})
    result = djoin.join(
        left, right, "k", condition=lambda p: p.apply(lambda r: int(r.s) < r.n, axis=1)
    )
    assert result.compute().s.tolist() == ["7"]
