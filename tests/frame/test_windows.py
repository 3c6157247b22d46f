"""``join_window`` against DuckDB and plain Python."""

import datetime as dt
import math
from decimal import Decimal
from itertools import pairwise

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from tests.support import cut

CLOSED = {"left": (">=", "<"), "right": (">", "<="), "both": (">=", "<="), "neither": (">", "<")}
FUNCTIONS = ("size", "count", "sum", "mean", "min", "max", "first", "last")
DECIMAL = pd.ArrowDtype(pa.decimal128(9, 2))
START = pd.Timestamp("2026-03-28")  # Europe's clocks change the day after.


def decimals(units):
    return pd.Series([Decimal(int(x)).scaleb(-2) for x in units], dtype=DECIMAL)


def hours(steps, unit="us"):
    return (START + pd.to_timedelta(pd.Series(steps), "h")).dt.as_unit(unit)


def in_zone(steps, zone):
    return hours(steps).dt.tz_localize("UTC").dt.tz_convert(zone)


def dates(steps):
    return hours(24 * steps).astype(pd.ArrowDtype(pa.date32()))


def minutes(offset):
    return f"{int(60 * offset)}min", f"to_minutes({int(60 * offset)})"


# For each side, what makes times of whole numbers. Then an offset for djoin, and for DuckDB.
TIMES = {
    "integers": (*[lambda x: pd.Series(x, dtype="Int64")] * 2, lambda x: (x, str(x))),
    "floats": (lambda x: pd.Series(x / 4), lambda x: pd.Series(x, dtype="Int32"), lambda x: (x, x)),
    "decimals": (lambda x: decimals(10 * x),) * 2 + (lambda x: (x / 10, f"{x / 10:.2f}"),),
    "units": (lambda x: hours(x, "s"), lambda x: hours(x, "ns"), minutes),
    "zones": (lambda x: in_zone(x, "Europe/Oslo"), lambda x: in_zone(x, "Asia/Tokyo"), minutes),
    "dates": (dates, dates, lambda x: minutes(24 * x)),
}


def random_case(seed):
    rng, kind = np.random.default_rng(seed), list(TIMES)[seed % len(TIMES)]
    *makers, offset = TIMES[kind]
    span, groups, frames = rng.choice([6, 60, 600]), rng.choice([1, 3, 30]), []
    for make, size in zip(
        makers, rng.choice([0, 5, 90, 700], 2, p=[0.04, 0.1, 0.43, 0.43]), strict=True
    ):

        def holed(values, size=size):
            return values.mask(rng.random(size) < rng.choice([0, 0.2]))

        frame = {
            "id": np.arange(size),
            "t": holed(make(rng.integers(0, span, size))),
            "g": holed(pd.Series(rng.integers(0, groups, size), dtype="Int64")),
            "h": pd.Series(rng.choice(["a", "b"], size), dtype="string"),
            "whole": holed(pd.Series(rng.integers(-(2**52), 2**52, size), dtype="Int64")),
            "real": holed(pd.Series(rng.normal(size=size))),
            "money": holed(decimals(rng.integers(-999, 9999, size))),
            "text": holed(pd.Series(rng.choice(list("zebra"), size), dtype="str")),
        }
        frames.append(pd.DataFrame(frame))
    ends = [sorted(rng.choice(np.arange(-2 * span, span), 2, replace=False) / 2) for _ in range(3)]
    windows = {f"w{i}": [offset(float(x)) for x in pair] for i, pair in enumerate(ends)}
    by = [[], ["g"], ["g", "h"]][rng.integers(3)]
    return rng, frames[0][["id", "t", "g", "h"]], frames[1], windows, by


AGG = {
    f"{function}_{column}": (column, function)
    for column in ("whole", "real", "money", "text")
    for function in FUNCTIONS
    if column != "text" or function not in ("sum", "mean")
}


def by_duckdb(left, right, window, by, closed):
    def total(column, function):
        value = f"r.{column}"
        return {
            "size": "count(r.id)",
            "sum": f"coalesce(sum({value}), 0)",
            "first": f"first({value} order by r.t, r.id) filter ({value} is not null)",
            "last": f"last({value} order by r.t, r.id) filter ({value} is not null)",
        }.get(function, f"{function}({value})")

    connection = duckdb.connect(config={"threads": 1})
    connection.execute("set timezone = 'UTC'")
    for name, frame in (("l", left), ("r", right)):
        connection.register(name, pa.Table.from_pandas(frame))
    ends = zip(CLOSED[closed], window, strict=True)
    tests = [*(f"r.t {test} l.t + ({x})" for test, (_, x) in ends), *(f"l.{x} = r.{x}" for x in by)]
    totals = ", ".join(total(*pair) for pair in AGG.values())
    query = (
        f"select {totals} from l left join r on {' and '.join(tests)} group by l.id order by l.id"
    )
    return connection.sql(query).fetchall()


def assert_agrees(seed, strategy, **settings):
    rng, left, right, windows, by = random_case(seed)
    closed = list(CLOSED)[seed // len(TIMES) % 4]
    given = {name: tuple(x for x, _ in pair) for name, pair in windows.items()}
    with dask.config.set({f"djoin.{name}": value for name, value in settings.items()}):
        parts = (uneven(frame, rng) for frame in (left, right))
        options = {"by": by or None, "closed": closed, "strategy": strategy}
        lazy = djoin.join_window(*parts, "t", window=given, agg=AGG, **options)
        found = lazy.compute().sort_values("id", ignore_index=True)
    assert found.dtypes.to_dict() == lazy.dtypes.to_dict()
    pd.testing.assert_frame_equal(found[left.columns], left)
    for name, window in windows.items():
        expected = by_duckdb(left, right, window, by, closed)
        for i, (label, (column, function)) in enumerate(AGG.items()):
            ours = [None if pd.isna(x) else x for x in found[f"{label}_{name}"].tolist()]
            theirs = [row[i] for row in expected]
            if function == "mean" or (column, function) == ("real", "sum"):
                atol = 0.00501 if column == "money" else 1e-9  # Its mean has its own two places.
                np.testing.assert_allclose(
                    *(np.array(x, float) for x in (ours, theirs)), 1e-9, atol
                )
            else:
                assert ours == theirs, (label, name)


def uneven(frame, rng):
    edges = [0, *sorted(rng.integers(0, len(frame) + 1, rng.integers(0, 7))), len(frame)]
    parts = [frame.iloc[a:b] for a, b in pairwise(edges)]
    return dd.from_map(lambda part: part, parts, meta=frame.iloc[:0])


SEEDS = [*range(24), *(pytest.param(x, marks=pytest.mark.exhaustive) for x in range(24, 96))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_windows(seed):
    assert_agrees(seed, "broadcast")
    assert_agrees(seed, "shuffle")


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_task_with_more_right_rows_than_it_can_hold(seed, monkeypatch):
    monkeypatch.setattr("djoin.frame.window.shuffle.part_count", lambda *_: 2)
    monkeypatch.setattr("djoin.plan.selection.partition_count", lambda *_: 3)
    assert_agrees(seed + seed // 4, "shuffle", **{"partition-size": "20kB"})


@pytest.mark.parametrize("exchange", ["tasks", "p2p", "storage"])
def test_on_workers(client, tmp_path, exchange):
    for seed in (3, 8):
        assert_agrees(seed, "shuffle", exchange=exchange, **{"exchange-directory": str(tmp_path)})


STRATEGIES = pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])


def totals(times, right, function, strategy="auto", **options):
    """The total of ``right``'s column v for each of some left times."""
    left = pd.DataFrame({"t": times}).assign(id=lambda x: range(len(x)))
    with dask.config.set({"dataframe.convert-string": False}):
        sides = cut(left, 2), cut(pd.DataFrame(right), 3)
    found = djoin.join_window(*sides, "t", agg={"x": ("v", function)}, strategy=strategy, **options)
    return [None if pd.isna(x) else x for x in found.compute().sort_values("id").x.tolist()]


@STRATEGIES
def test_a_value_outside_a_window_never_affects_it(strategy):
    values = np.full(1000, 0.125)
    values[[0, 1, 2, 999]] = 1e18, math.inf, -math.inf, 1e300
    right = {"t": range(1000), "v": values}
    assert totals([903, 999], right, "sum", strategy, window=900) == [112.5, 112.5]
    assert totals([2], right, "sum", strategy, window=2) == [math.inf]


@STRATEGIES
def test_integers_and_decimals_sum_exactly(strategy):
    values = [2**63 - 1, 2**63 - 1, -(2**63), -(2**63), 2**62 + 1, 2]
    right = {"t": range(6), "v": values}
    assert totals([4, 6], right, "sum", strategy, window=6) == [-2, 2**62 + 1]
    assert totals([2], right, "mean", strategy, window=2) == [float(2**63)]
    assert totals([4], right, "min", strategy, window=2) == [-(2**63)]
    assert totals([4], right, "max", strategy, window=2) == [-(2**63)]
    with pytest.raises(OverflowError, match="over 64 bits"):
        totals([2], right, "sum", strategy, window=2)
    unsigned = {"t": [0, 1], "v": np.array([2**63 + 1, 5], np.uint64)}
    assert totals([2], unsigned, "sum", strategy, window=2) == [2**63 + 6]
    assert totals([2], unsigned, "max", strategy, window=2) == [2**63 + 1]
    large = [Decimal("9" * 36 + ".99"), Decimal("0.01"), Decimal("-" + "9" * 35 + "8.50")]
    right = {"t": range(3), "v": pd.array(large, pd.ArrowDtype(pa.decimal128(38, 2)))}
    assert totals([3], right, "sum", strategy, window=3) == [Decimal("1.50")]
    assert totals([3], right, "min", strategy, window=3) == [large[2]]
    with pytest.raises(OverflowError, match="over 38 digits"):
        totals([2], right, "sum", strategy, window=2)


@STRATEGIES
def test_edges_beyond_64_bits(strategy):
    times = [-(2**63), -1, 2**63 - 1]
    right = {"t": times, "v": [1, 2, 4]}
    assert totals(times, right, "sum", strategy, window=(-(2**70), 2**70)) == [7, 7, 7]
    assert totals(times, right, "sum", strategy, window=(0, 5), closed="both") == [1, 2, 4]
    inside = {"t": times[:2], "v": [1, 2]}
    assert totals(times, inside, "sum", strategy, window=2**63) == [0, 1, 2]
    nanoseconds = {"t": hours([0, 1], "ns"), "v": [1, 2]}
    centuries = dt.timedelta(days=200_000)
    assert totals(hours([1, 2], "ns"), nanoseconds, "sum", strategy, window=centuries) == [1, 3]


@STRATEGIES
def test_other_kinds_of_times_and_values(strategy):
    days = [dt.date(2026, 1, day) for day in (1, 2, 3)]
    right = {"t": days, "v": [True, True, False]}
    assert totals(days, right, "sum", strategy, window="36h") == [0, 1, 1]
    assert totals(days, right, "size", strategy, window=pd.offsets.Day(2)) == [0, 1, 2]
    clocks = [dt.time(8), dt.time(8, 30), dt.time(10)]
    assert totals(clocks, {"t": clocks, "v": 1}, "sum", strategy, window="1h") == [0, 1, 0]
    waits = {"t": [1, 2], "v": pd.to_timedelta(["1h", "2h"])}
    assert totals([3, 9], waits, "mean", strategy, window=2) == [pd.Timedelta("90min"), None]
    assert totals([3, 9], waits, "sum", strategy, window=2) == [pd.Timedelta("3h"), pd.Timedelta(0)]
    kinds = {"t": [1, 2], "v": pd.Categorical(["b", "a"])}
    assert totals([3, 9], kinds, "last", strategy, window=2) == ["a", None]
    stamps = {"t": [1, 2], "v": hours([5, 4])}
    assert totals([3, 9], stamps, "min", strategy, window=2) == [hours([4])[0], None]


def test_the_columns_their_names_and_their_dtypes(tmp_path):
    (tmp_path / "events.csv").write_text(
        "at,who,amount\n2026-01-01 08:00,7,5\n2026-01-03 08:00,7,\n"
    )
    labels = pd.DataFrame({"user": [7, 8]}, pd.to_datetime(["2026-01-04"] * 2).rename("time"))
    agg = {"n": ("amount", "count"), "top": pd.NamedAgg("amount", "max"), "seen": ("at", "last")}
    keys = {"left_on": "time", "right_on": "at", "left_by": "user", "right_by": "who"}
    window = {"day": "1D", "week": "7D"}
    found = djoin.join_window(labels, tmp_path / "events.csv", **keys, window=window, agg=agg)
    names = "time user n_day top_day seen_day n_week top_week seen_week"
    assert list(found.columns) == names.split()
    assert (found.n_day.dtype, found.top_day.dtype) == ("int64", "Int64")
    assert found.compute()[["n_week", "top_week"]].fillna(-1).to_numpy().tolist() == [
        [1, 5],
        [0, -1],
    ]
    assert len(found[found.top_week > 4]) == len(found[found.seen_day.notnull()]) == 1
    assert repr(djoin.explain(found)).startswith(
        "window join on time = at by user = who: broadcast"
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"window": 0}, "holds no time"),
        ({"window": -3}, "holds no time"),
        ({"window": (2, 1), "closed": "both"}, "holds no time"),
        ({"window": {"a": 1, "b": (1, 1)}}, "holds no time"),
        ({"window": {}}, "names no window"),
        ({"window": (1, 2, 3)}, "a pair of offsets"),
        ({"window": "1D"}, "needs a number"),
        ({"window": math.inf}, "needs a number"),
        ({"window": 7, "on": "when"}, "fixed length of time"),
        ({"window": "7", "on": "when"}, "fixed length of time"),
        ({"window": pd.offsets.MonthEnd(), "on": "when"}, "fixed length of time"),
        ({"agg": {"x": ("v", "median")}}, "must be one of 'size'"),
        ({"agg": {"x": ("text", "sum")}}, "which has no sum"),
        ({"agg": {"x": ("when", "mean")}}, "which has no mean"),
        ({"agg": {"x": ("lost", "sum")}}, "lost"),
        ({"agg": {"x": "sum"}}, "a column and a function"),
        ({"agg": {}}, "one or more totals"),
        ({"agg": {"v": ("v", "sum")}}, "two columns called 'v'"),
        ({"window": {"b": 1, "a_b": 2}, "agg": dict.fromkeys(["x_a", "x"], ("v", "sum"))}, "x_a_b"),
        ({"on": None}, "holds the time"),
    ],
)
def test_a_bad_call(options, words):
    frame = pd.DataFrame({"t": [1], "when": [START], "v": [1], "text": ["a"]})
    with pytest.raises(djoin.InputError, match=words):
        djoin.join_window(
            frame, frame, **{"on": "t", "window": 1, "agg": {"x": ("v", "sum")}} | options
        )


@pytest.fixture
def year(tmp_path):
    """Twelve files of events, each of 100 moments in turn, with 30 events at each."""
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"t": np.arange(36_000) // 30, "g": rng.integers(0, 5, 36_000), "v": 1})
    cut(events.assign(unread="x"), 12).to_parquet(tmp_path / "events", write_index=False)
    return tmp_path / "events", events


@STRATEGIES
@pytest.mark.parametrize("kind", ["pandas", "csv", "filtered"])
def test_files_that_no_window_reaches_are_skipped(year, tmp_path, strategy, kind):
    labels = pd.DataFrame({"t": [-7, 550, 610, 1190]})
    labels[1:3].to_csv(tmp_path / "labels.csv", index=False)
    lazy = dd.from_pandas(labels, npartitions=2)
    left = {"pandas": labels[1:3], "csv": tmp_path / "labels.csv"}.get(kind)
    left = lazy[lazy.t.between(0, 1000)] if left is None else left
    agg = {"x": ("v", "sum")}
    found = djoin.join_window(left, year[0], "t", window=(-120, 0), agg=agg, strategy=strategy)
    with djoin.track() as run:
        assert found.compute().x.tolist() == [3600, 3600]
    assert (run.counters["join"]["skipped_files"], run.counters["join"]["right_rows"]) == (9, 9000)
    assert "skip the files that no window of" in repr(djoin.explain(found))


def test_only_the_wanted_totals_are_made_and_filters_go_below(year):
    agg = {"x": ("v", "sum"), "word": ("unread", "last")}
    labels = pd.DataFrame({"t": [0, 5, 900], "g": [0, 1, 2]})
    found = djoin.join_window(labels, year[0], "t", by="g", window=9, agg=agg, strategy="broadcast")
    sizes = []
    for columns in (["x"], ["x", "word"]):
        with djoin.track() as run:
            rows = found[found.t < 100][columns].compute()
        sizes.append(run.counters["join"]["broadcast_bytes"])
    assert rows.x.tolist() == [0, len(year[1].query("t < 5 and g == 1"))]
    assert sizes[0] < sizes[1]
    counted = [run.counters["join"][f"left_{x}"] for x in ("rows", "matched", "unmatched")]
    assert counted == [2, 1, 1]


def test_a_long_window_moves_few_more_rows_than_there_are(year):
    labels, moved = pd.DataFrame({"t": np.arange(1200)}), {}
    for window in (1, 10_000):
        with dask.config.set({"djoin.partition-size": "40kB"}), djoin.track() as run:
            agg = {"x": ("v", "sum")}
            found = djoin.join_window(
                labels, year[0], "t", window=window, agg=agg, strategy="shuffle"
            )
            assert found.npartitions > 10
            assert sorted(found.compute().x) == [30 * min(t, window) for t in range(1200)]
        moved[window] = run.counters["join"]["shuffled_rows"]
    assert moved[10_000] < 2.1 * moved[1] < 2.2 * 37_200


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_joins_by_one_time_and_group_move_the_left_rows_once(year, where, request):
    if where == "cluster":
        request.getfixturevalue("client")
    rng, events = np.random.default_rng(1), year[1]
    labels = pd.DataFrame({"id": range(5000), "t": rng.integers(0, 9, 5000) ** 3, "g": 0})
    prices = events.drop_duplicates(["t", "g"]).assign(price=lambda x: x.t * 2)[["t", "g", "price"]]
    eras = pd.DataFrame({"g": 0, "since": [0, 27, 300], "until": [27, 300, 999], "era": [1, 2, 3]})

    def training_set(strategy):
        options = {"by": "g", "strategy": strategy}
        found = djoin.join_asof(cut(labels, 3), prices, "t", name="a", **options)
        found = djoin.join_between(found[found.id > 9], eras, "t", "since", "until", **options)
        agg = {"x": ("v", "sum")}
        return djoin.join_window(found, year[0], "t", window=400, agg=agg, name="c", **options)

    with dask.config.set({"djoin.partition-size": "100kB", "djoin.exchange": "p2p"}):
        shuffled = training_set("shuffle")
        with djoin.track() as run:
            found = shuffled.compute()
    expected = training_set("broadcast").compute()
    pd.testing.assert_frame_equal(
        *(x.sort_values("id", ignore_index=True) for x in (found, expected))
    )
    assert set(run.tasks.query("stage == 'split-left'")["join"]) == {"a"}
    assert repr(djoin.explain(shuffled)).count("left rows stay in place") == 2
