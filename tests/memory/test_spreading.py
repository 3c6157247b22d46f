"""What keeps a task small gives the same rows. A tiny memory makes a few thousand rows need it."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import HOWS, cut, in_turns, partitions, rows

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def tiny_memory(monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**17)


def skewed(seed, length, hot):
    """Keys of which 60% are ``hot``, with each row's number as ``v``."""
    rng = np.random.default_rng(seed)
    keys = pd.Series(rng.integers(0, 100, length), dtype="Int64").mask(rng.random(length) < 0.03)
    return pd.DataFrame({"k": keys.mask(rng.random(length) < 0.6, hot), "v": range(length)})


def joined_by_duckdb(left, right, how):
    columns = "l.v" if how in ("semi", "anti") else "l.v, r.v"
    query = f"select {columns} from l {'full' if how == 'outer' else how} join r using (k)"
    connection = duckdb.connect().register("l", left).register("r", right)
    return rows(connection.sql(query).df().set_axis(range(columns.count(".")), axis=1))


def numbers(result):
    return rows(result, *(label for label in result.columns if label.startswith("v")))


@pytest.mark.parametrize("how", HOWS[:4])
def test_a_wide_broadcast_is_cut_into_more_partitions(how):
    left = pd.DataFrame({"k": np.arange(600) % 12, "v": range(600)})
    right = pd.DataFrame({"k": range(2, 14), "v": range(12), "text": "x" * 500})
    result = djoin.join(left, right, "k", how=how, validate="m:1")
    with djoin.track() as run:
        parts = partitions(result)
    assert djoin.explain(result).strategy == "broadcast"
    assert len(parts) == result.npartitions > 10
    assert pd.concat(parts).v_x.dropna().is_monotonic_increasing
    assert numbers(result) == joined_by_duckdb(left, right, how)
    assert (run.counters["join"]["left_rows"], run.counters["join"]["right_matched"]) == (600, 10)


@pytest.mark.parametrize(("hot", "ascending"), in_turns(1, [40, None], [True, False]))
def test_a_sort_cuts_within_a_hot_key_and_stays_stable(hot, ascending):
    frame = skewed(0, 4000, hot)
    result = djoin.sort(cut(frame, 20), "k", ascending=ascending)
    parts = partitions(result)
    assert max(map(len, parts)) < 500
    expected = frame.sort_values("k", ascending=ascending, kind="stable")
    pd.testing.assert_frame_equal(pd.concat(parts), expected)
    other = pd.DataFrame({"k": [40], "w": 1})
    assert len(djoin.join(result, djoin.sort(other, "k"))) == sum(frame.k.fillna(0) == 40)


def test_a_partition_that_cant_fit_is_refused():
    frame = cut(skewed(0, 20_000, None), 40)
    with pytest.raises(djoin.LimitError, match="filter out null"):
        partitions(djoin.partition(frame, "k", djoin.HashPartitioner(8)))
    assert partitions(djoin.partition(frame[frame.k.notnull()], "k", djoin.HashPartitioner(8)))


@pytest.mark.parametrize(("hot", "sort"), in_turns(1, [40, None], [True, False]))
def test_a_bucket_larger_than_memory_is_written_in_parts(tmp_path, hot, sort):
    frame = skewed(1, 12_000, hot)
    djoin.write(cut(frame, 30), tmp_path, on="k", partitioner=djoin.HashPartitioner(1), sort=sort)
    expected = frame.sort_values("k", kind="stable", ignore_index=True) if sort else frame
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), expected)


@pytest.mark.parametrize(
    ("how", "hot", "swapped", "filtered"),
    in_turns(3, HOWS, [40, None], [False, True], [False, True]),
)
def test_a_forced_merge_spreads_a_hot_key(tmp_path, how, hot, swapped, filtered):
    large = skewed(2, 4000, hot).sort_values("k", ignore_index=True)
    small = pd.DataFrame({"k": pd.array([-1, 3, 40, 40, 77, None]), "v": range(6)})
    large.to_parquet(tmp_path / "large.parquet", row_group_size=100)
    lazy = djoin.read(tmp_path / "large.parquet")
    if filtered:  # It leaves just one of the hot rows.
        kept = int(large.v[2500])
        lazy, large = (f[(f.v == kept) | (f.k < 10).fillna(False)] for f in (lazy, large))
    step = -1 if swapped else 1
    result = djoin.join(*[lazy, cut(small, 2)][::step], "k", how=how, strategy="merge")
    with djoin.track() as run:
        parts = partitions(result)
    assert numbers(result) == joined_by_duckdb(*[large, small][::step], how)
    assert len(parts) == result.npartitions
    assert max(map(len, parts)) < 1700
    assert pd.concat(parts).k.fillna(1000).is_monotonic_increasing
    assert run.counters["join"]["output_rows"] == sum(map(len, parts))


@pytest.mark.parametrize(
    ("direction", "exact", "by", "right_is_hot"),
    in_turns(2, ["backward", "forward", "nearest"], [True, False], [None, "g"], [False, True]),
)
def test_an_as_of_shuffle_spreads_a_hot_time(direction, exact, by, right_is_hot):
    left, right = (
        skewed(seed, length, hot).dropna().astype("int64").assign(g=lambda f: f.v % 7 // 5)
        for seed, length, hot in ((3, 4000, 40), (4, 3000, 40) if right_is_hot else (4, 60, 42))
    )
    options = {"by": by, "direction": direction, "allow_exact_matches": exact}
    parts = partitions(
        djoin.join_asof(cut(left, 16), cut(right, 8), "k", strategy="shuffle", **options)
    )
    expected = pd.merge_asof(
        *(f.sort_values("k", kind="stable") for f in (left, right)), "k", **options
    )
    assert rows(pd.concat(parts), "v_x", "v_y") == rows(expected, "v_x", "v_y")
    assert max(map(len, parts)) < 900
