"""``join_overlap``, and what ``join_between`` shares with it, against DuckDB and plain Python."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import dask
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.frame.test_conditions import by_duckdb, numbers, require_counters
from tests.support import cut, in_turns, rows

HOWS, ENDS = ["inner", "left", "semi", "anti"], ["left", "right", "both", "neither"]
STRATEGIES = ["broadcast", "shuffle"]


def intervals(rng, size, names):
    def holes(values, share=0.05):
        return pd.Series(values, dtype="Int64").mask(rng.random(size) < share)

    starts = rng.integers(0, rng.choice([6, 300]), size)
    lengths = rng.choice([0, 1, 3, 40, 300], size, p=[0.2, 0.3, 0.3, 0.15, 0.05])
    columns = (
        np.arange(size),
        holes(starts),
        holes(starts + lengths),
        holes(rng.integers(0, 4, size)),
    )
    groups = holes(rng.choice([0, 0, 0, 1, 2], size))
    return pd.DataFrame({"g": groups, **dict(zip(names, columns, strict=True))})


def tables(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 4, 30, 120], 2, p=[0.05, 0.2, 0.35, 0.4])
    return rng, intervals(rng, sizes[0], "iabv"), intervals(rng, sizes[1], "jcdw")


def overlap_sql(closed):
    start = "greatest(coalesce(a, -9), coalesce(c, -9))"
    return f"{start} {'<=' if closed == 'both' else '<'} least(coalesce(b, 999), coalesce(d, 999))"


def check(seed, how, strategy, between):
    rng, left, right = tables(seed)
    closed, by, condition = (
        rng.choice(ENDS).item(),
        [None, "g"][seed % 2],
        [None, "v != w"][seed % 3 == 0],
    )
    inputs = cut(left, rng.integers(1, 7), rng), cut(right, rng.integers(1, 7), rng)
    options = {"by": by, "closed": closed, "how": how, "strategy": strategy, "condition": condition}
    if between:
        result = djoin.join_between(*inputs, "a", "c", "d", **options)
        above, below = (
            (">=" if closed in ("left", "both") else ">"),
            ("<=" if closed in ("right", "both") else "<"),
        )
        on = f"a {above} coalesce(c, -9) and a {below} coalesce(d, 999)"
    else:
        result, on = (
            djoin.join_overlap(*inputs, ("a", "b"), ("c", "d"), **options),
            overlap_sql(closed),
        )
    on = " and ".join(filter(None, [on, by and "l.g = r.g", condition]))
    with djoin.track() as run:
        assert numbers(result) == by_duckdb(left, right, on, how)
    require_counters(run, left, right, by_duckdb(left, right, on), ["left"])
    assert run.counters["join"]["right_rows"] == len(right)


@pytest.mark.parametrize(
    ("seed", "how", "strategy", "between"), in_turns(16, range(32), HOWS, STRATEGIES, [False, True])
)
def test_on_threads(seed, how, strategy, between):
    # Small partitions make the tasks split their rows again.
    with dask.config.set({"djoin.partition-size": 2000} if seed % 4 == 3 else {}):
        check(seed * 7 + HOWS.index(how), how, strategy, between)


@pytest.mark.parametrize(("how", "exchange"), in_turns(4, HOWS, ["p2p", "tasks", "storage"]))
@pytest.mark.parametrize("store", ["folder"], indirect=True)
def test_on_worker_processes(client, store, how, exchange):
    with store.in_use(client, exchange):
        check(HOWS.index(how), how, "shuffle", between=False)


@pytest.mark.parametrize("how", HOWS)
def test_a_task_that_splits_its_rows_again(monkeypatch, how):
    monkeypatch.setattr("djoin.plan.resources.Resources.spill_above", 1)
    monkeypatch.setattr("djoin.plan.resources.Resources.target_bytes", 2000)
    rng = np.random.default_rng(5)
    left, right = intervals(rng, 150, "iabv"), intervals(rng, 20, "jcdw")
    result = djoin.join_overlap(
        cut(left, 3), cut(right, 2), ("a", "b"), ("c", "d"), how=how, strategy="shuffle"
    )
    assert numbers(result) == by_duckdb(left, right, overlap_sql("left"), how)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("kind", [int, float, Decimal, str])
def test_open_intervals_lie_on_the_real_line(strategy, kind):
    left = pd.DataFrame({"i": range(4), "a": [1, 3, 4, 0], "b": [3, 3, 5, 2]})
    left[["a", "b"]] = left[["a", "b"]].map(kind)
    right = pd.DataFrame({"c": ["2"], "d": ["4"]} if kind is str else {"c": [2], "d": [4]})
    for closed, expected in (("neither", {(0,)}), ("both", {(0,), (1,), (2,), (3,)})):
        options = {"closed": closed, "strategy": strategy}
        assert (
            set(
                rows(
                    djoin.join_overlap(cut(left, 2), right, ("a", "b"), ("c", "d"), **options), "i"
                )
            )
            == expected
        )


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("closed", ["left", "both"])
def test_times_of_day_wrap_midnight(strategy, closed):
    spans = [(a, b) for a in range(0, 24, 5) for b in range(0, 24, 4)]
    frame = pd.DataFrame(
        [(i, *map(dt.time, span)) for i, span in enumerate(spans)], columns=list("iab")
    )
    hours = [{(a + n) % 24 for n in range((b - a) % 24 + (closed == "both"))} for a, b in spans]
    options = {"closed": closed, "strategy": strategy}
    result = djoin.join_overlap(cut(frame, 3), cut(frame, 2), ("a", "b"), ("a", "b"), **options)
    pairs = ((i, j) for i, x in enumerate(hours) for j, y in enumerate(hours) if x & y)
    assert rows(result, "i_x", "i_y") == Counter(pairs)


def test_bad_intervals():
    frame = pd.DataFrame({"a": [3], "b": [1], "c": [5], "text": "x"})
    with pytest.raises(djoin.InputError, match="left side starts at 3, after its end at 1"):
        djoin.join_overlap(frame, frame, ("a", "b"), ("a", "c")).compute()
    with pytest.raises(djoin.InputError, match="right_on must be two columns"):
        djoin.join_overlap(frame, frame, ("a", "c"), "ac")
    with pytest.raises(djoin.KeyTypeError):
        djoin.join_overlap(frame, frame, ("a", "text"), ("a", "text"))


@pytest.mark.parametrize(
    ("seed", "strategy", "validate"), in_turns(3, range(6), STRATEGIES, ["m:1", "1:m", "1:1"])
)
def test_validate_in_an_interval_join(seed, strategy, validate):
    rng = np.random.default_rng(seed)
    left = pd.DataFrame({"i": range(60), "t": np.arange(60) * 10})
    right = pd.DataFrame({"j": range(50), "c": np.arange(50) * 10, "d": np.arange(50) * 10 + 5})

    def joined(left, right):
        options = {"validate": validate, "strategy": strategy, "how": "left", "indicator": True}
        inputs = cut(left, 4, rng), cut(right, 3, rng)
        return djoin.join_between(*inputs, "t", "c", "d", **options)

    assert rows(joined(left, right), "_merge") == {("both",): 50, ("left_only",): 10}
    # The two rows of the long interval are far apart, in other tasks.
    long = pd.DataFrame({"j": [50], "c": [1], "d": [999]})
    far = pd.concat([left[:1].assign(t=7), left.assign(t=left.t - 600), left[:1].assign(t=997)])
    faults = (
        (far, pd.concat([right, long]), "holds two.*\\(1, 999\\)"),
        (left, pd.concat([right, right[7:8]]), "lies in two.*: 70"),
    )
    for is_checked, (ours, theirs, message) in zip(
        (validate[0] == "1", validate[2] == "1"), faults, strict=True
    ):
        result = joined(ours, theirs)
        if is_checked:
            with pytest.raises(djoin.ValidationError, match=message):
                result[result.i < 0].compute()
        else:
            assert len(result) >= len(ours)
