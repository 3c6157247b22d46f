"""The joins by time split a large partition again, and stop at the same limits as ``join``."""

from functools import partial

import dask
import duckdb
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.temporal.joiner import TemporalJoiner
from tests.support import cut, in_turns, rows

SMALL_TASKS = {"djoin.partition-size": 3000}


def events(seed, count, label):
    rng = np.random.default_rng(seed)
    times = pd.array(rng.integers(0, 400, count), "Int64")
    groups = pd.array(rng.choice([0, 0, 0, 1, 2, 3], count), "Int64")
    times[rng.random(count) < 0.02] = groups[rng.random(count) < 0.02] = None
    return pd.DataFrame({"t": times, "g": groups, label: range(count)})


def computed(join, tmp_path):
    """Inputs of unknown size get no more partitions than they have, so each is too large."""
    with dask.config.set({**SMALL_TASKS, "temporary-directory": str(tmp_path)}):
        with djoin.track() as run:
            result = join().compute()
        assert run.counters["join"]["spilled_bytes"] > 0
        assert not list(tmp_path.iterdir())
        return result, run.counters["join"]


@pytest.mark.parametrize(
    ("direction", "exact", "by"),
    in_turns(2, ["backward", "forward", "nearest"], [True, False], [None, "g"]),
)
def test_an_asof_partition_that_is_too_large_is_split_again(direction, exact, by, tmp_path):
    left, right = events(1, 3000, "l"), events(2, 1500, "r")
    options = {"by": by, "direction": direction, "allow_exact_matches": exact}
    result, counters = computed(
        lambda: djoin.join_asof(cut(left, 2), cut(right, 2), "t", **options), tmp_path
    )
    keys = ["t", by] if by else ["t"]
    valued = [x.dropna(subset=keys).sort_values("t", kind="stable") for x in (left, right)]
    expected = left[["l"]].merge(pd.merge_asof(*valued, on="t", **options), how="left")
    assert rows(result, "l", "r") == rows(expected, "l", "r")
    assert (counters["left_rows"], counters["right_rows"]) == (3000, 1500)
    assert counters["left_matched"] == expected.r.notna().sum()


@pytest.mark.parametrize("how", ["inner", "left", "semi", "anti"])
def test_an_interval_partition_that_is_too_large_is_split_again(how, tmp_path):
    left, right = events(3, 3000, "l"), events(4, 300, "r").rename(columns={"t": "a"})
    right["b"] = right.a.fillna(0) + right.r % 3 + 200 * (right.r % 100 == 0)
    result, counters = computed(
        lambda: djoin.join_between(cut(left, 2), cut(right, 2), "t", "a", "b", by="g", how=how),
        tmp_path,
    )
    columns = ["l"] if how in ("semi", "anti") else ["l", "r"]
    expected = duckdb.sql(
        f'select {", ".join(columns)} from "left" x {how} join "right" y '
        "on x.g = y.g and (a is null or a <= t) and t < b"
    ).df()
    assert rows(result, *columns) == rows(expected, *columns)
    assert (counters["left_rows"], counters["right_rows"]) == (3000, 300)


def test_one_time_that_is_too_large_is_refused_with_advice_that_works(monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**20)
    left = cut(pd.DataFrame({"t": [5] * 100_000}), 4)
    right = pd.DataFrame({"a": [5], "b": [6], "v": [1]})
    join = partial(djoin.join_between, left, right, "t", "a", "b", strategy="shuffle")
    with pytest.raises(djoin.LimitError, match="at one time of one group.*djoin.output-limit"):
        join().compute()
    with dask.config.set({"djoin.output-limit": "10 MB"}):
        assert join().v.sum().compute() == 100_000


@pytest.mark.parametrize(
    ("join", "kind"), [(djoin.join, FrameJoiner), (djoin.join_asof, TemporalJoiner)]
)
def test_a_build_side_is_weighed_at_the_size_that_dask_is_told(join, kind, monkeypatch):
    sizes, build = [], kind.build

    def noting(joiner, side, parts):
        made = build(joiner, side, parts)
        sizes.append((sum(map(joiner.weight, parts)), made.__sizeof__()))
        return made

    monkeypatch.setattr(kind, "build", noting)
    frame = pd.DataFrame({"t": range(1000)})
    join(frame, frame, "t", strategy="broadcast").compute()
    ((weight, size),) = sizes
    assert weight == size > 8 * 1000


def test_the_planner_and_the_guard_count_a_time_index(monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**20)
    frame = pd.DataFrame({"t": range(10_000)})  # It fits with a hash table, but not with that.
    assert len(djoin.join(frame, frame, "t", strategy="broadcast").compute()) == 10_000
    assert djoin.explain(djoin.join_asof(frame, frame, "t")).strategy == "shuffle"
    with pytest.raises(djoin.LimitError, match="right side is too large to broadcast"):
        djoin.join_asof(frame, frame, "t", strategy="broadcast").compute()
