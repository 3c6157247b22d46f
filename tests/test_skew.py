"""Hot keys, the run-time filter, tiny sides, spilling and the guards, for frames and bags alike."""

import zlib
from collections import Counter, defaultdict

import dask
import dask.bag as db
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.bag.support import bag_of
from tests.support import HOWS, STRATEGIES, cut, join_by, rows

KINDS = ["frame", "bag"]


@pytest.fixture(autouse=True)
def on_threads():
    with dask.config.set(scheduler="threads"):
        yield


def side(kind, keys, name, parts):
    """An input whose size djoin can't see, of keys and row numbers."""
    if kind == "bag":
        records = [{"k": key, name: i} for i, key in enumerate(keys)]
        edges = np.arange(parts + 1) * len(keys) // parts
        return bag_of(*(records[edges[i] : edges[i + 1]] for i in range(parts)))
    return cut(pd.DataFrame({"k": pd.array(keys, "Int64"), name: range(len(keys))}), parts)


def found_pairs(result, how):
    alone = how in ("semi", "anti")
    if isinstance(result, db.Bag):
        records = [(x, None) for x in result] if alone else result.compute()
        return Counter((a and a["l"], b and b["r"]) for a, b in records)
    return (
        Counter((i, None) for (i,) in rows(result, "l").elements())
        if alone
        else rows(result, "l", "r")
    )


def expected(left, right, how, nulls_equal):
    """The pairs of row numbers, and the counters, from a plain dict."""
    partners = defaultdict(list)
    for j, key in enumerate(right):
        if key is not None or nulls_equal:
            partners[key].append(j)
    pairs = [(i, j) for i, key in enumerate(left) for j in partners.get(key, ())]
    met = [{pair[s] for pair in pairs} for s in (0, 1)]
    lone_left = [(i, None) for i in range(len(left)) if i not in met[0]]
    lone_right = [(None, j) for j in range(len(right)) if j not in met[1]]
    wanted = {
        "inner": pairs,
        "left": pairs + lone_left,
        "right": pairs + lone_right,
        "outer": pairs + lone_left + lone_right,
        "semi": [(i, None) for i in met[0]],
        "anti": lone_left,
    }[how]
    counters = {"output_rows": len(wanted)}
    for name, keys, matched in zip(("left", "right"), (left, right), met, strict=True):
        counters |= {
            f"{name}_rows": len(keys),
            f"{name}_matched": len(matched),
            f"{name}_unmatched": len(keys) - len(matched),
            f"{name}_null_keys": keys.count(None),
        }
    return Counter(wanted), counters


def checked(kind, left, right, how, parts=(8, 4), nulls_equal=False, **options):
    sides = side(kind, left, "l", parts[0]), side(kind, right, "r", parts[1])
    result = djoin.join(*sides, "k", how=how, nulls_equal=nulls_equal, **options)
    with djoin.track() as run:
        found = found_pairs(result, how)
    pairs, counters = expected(left, right, how, nulls_equal)
    assert found == pairs
    assert {name: run.counters["join"][name] for name in counters} == counters
    return run


def shuffled(keys, seed=0):
    return [keys[i] for i in np.random.default_rng(seed).permutation(len(keys))]


def imbalance(run):
    loads = run.tasks.query("stage == 'join'").rows_in
    return loads.max() / loads.median()


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("kind", KINDS)
def test_hot_keys_on_both_sides_with_and_without_partners(kind, how):
    left = shuffled([-1] * 3000 + [-2] * 2 + [-3] * 2000 + [None] * 500 + [*range(300)])
    right = shuffled([-1] * 3 + [-2] * 3000 + [-4] * 2000 + [None] * 2 + [*range(150, 450)])
    run = checked(kind, left, right, how, (8, 8), strategy="shuffle")
    assert run.counters["join"]["hot_keys"] == 4
    assert imbalance(run) < 3


@pytest.mark.parametrize("nulls_equal", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_null_keys_never_pile_up(kind, nulls_equal):
    left = shuffled([None] * 3600 + [*range(400)])
    run = checked(kind, left, [None, *range(400)], "left", (4, 4), nulls_equal, strategy="shuffle")
    assert imbalance(run) < 1.5


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_random_skew(kind, seed, eager_routes):
    rng = np.random.default_rng(zlib.crc32(f"{kind} {seed}".encode()))
    left, right = (
        [None if k == 2 else k + shift for k in rng.zipf(1.4, rng.integers(0, 200)).tolist()]
        for shift in rng.integers(0, 3, 2).tolist()
    )
    parts = rng.integers(1, 12, 2).tolist()
    checked(kind, left, right, HOWS[seed % 6], parts, seed % 4 == 0, strategy="shuffle")


def test_one_partition_in_memory_is_spread_too():
    left = pd.DataFrame({"k": [0] * 6000 + [*range(4000)]})
    result = djoin.join(left, left.iloc[6000:], strategy="shuffle", npartitions=10)
    with djoin.track() as run:
        assert len(result.compute()) == 10_000
    assert imbalance(run) < 1.5
    assert "spread over tasks" in str(djoin.explain(result))


@pytest.mark.parametrize("kind", KINDS)
def test_a_partitioner_turns_spreading_off(kind):
    left = shuffled([0] * 3000 + [*range(300)])
    run = checked(kind, left, [*range(300)], "inner", partitioner=djoin.HashPartitioner(8))
    assert run.counters["join"]["hot_keys"] == 0
    assert imbalance(run) > 10


@pytest.mark.parametrize("how", ["inner", "anti"])
@pytest.mark.parametrize("validate", ["m:1", "1:m"])
@pytest.mark.parametrize("kind", KINDS)
def test_repeats_of_a_hot_key_are_found(kind, validate, how):
    sides = side(kind, [7] * 4000, "l", 8), side(kind, [7, *range(100, 200), 7], "r", 8)
    with pytest.raises(djoin.ValidationError, match="7"):
        djoin.join(*sides, "k", how=how, validate=validate, strategy="shuffle").compute()


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_filter_drops_only_what_the_join_allows(kind, how):
    left = shuffled([*range(10_000), None, None])
    run = checked(kind, left, [*range(0, 20_000, 100)], how, strategy="shuffle")
    counters = run.counters["join"]
    if how in ("inner", "right", "semi"):
        assert 9700 < counters["filtered_rows"] <= 9902
    else:
        assert counters["filtered_rows"] == 0
    assert counters["shuffled_rows"] + counters["filtered_rows"] == 10_202


@pytest.mark.parametrize("kind", KINDS)
def test_the_filter_is_off_where_it_would_not_pay(kind):
    run = checked(kind, shuffled([*range(10_000)]), [*range(9000)], "inner", strategy="shuffle")
    assert run.counters["join"]["filtered_rows"] == 0


def test_the_key_range_filters_when_a_bloom_filter_would_be_too_large():
    with dask.config.set({"djoin.partition-size": 4000}):
        left = shuffled([*range(10_000)])
        run = checked("frame", left, [*range(2000)], "inner", strategy="shuffle")
    assert run.counters["join"]["filtered_rows"] == 8000


def test_the_filter_hides_no_clash_of_object_keys():
    left = cut(pd.DataFrame({"k": pd.Series([str(i) for i in range(9000)], dtype=object)}), 2)
    with pytest.raises(djoin.KeyTypeError):
        djoin.join(left, pd.DataFrame({"k": [1]}), strategy="shuffle").compute()


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("tiny_first", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_side_that_turns_out_tiny_spares_the_shuffle(kind, tiny_first, how):
    sides, order = ([*range(2000), None], [5, 5, 9, None, -1]), -1 if tiny_first else 1
    run = checked(kind, *sides[::order], how, (12, 10)[::order])
    assert run.counters["join"]["shuffled_rows"] == 0
    assert run.counters["join"]["broadcast_bytes"] > 0


def test_a_filtered_side_may_turn_out_tiny():
    frame = pd.DataFrame({"k": range(100_000)})
    with dask.config.set({"djoin.partition-size": 40_000, "djoin.broadcast-fraction": 1e-5}):
        whole = djoin.partition(frame, "k", djoin.RangePartitioner(range(1, 20))).persist() + 0
        result = djoin.join(frame, whole[whole.k < 5])
        assert "if tiny" in str(djoin.explain(result))
    with djoin.track() as run:
        assert sorted(result.compute().k) == [0, 1, 2, 3, 4]
    assert run.counters["join"]["shuffled_rows"] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_side_that_turns_out_large_is_shuffled(kind):
    with dask.config.set({"djoin.partition-size": 20_000}):
        run = checked(kind, [*range(3000)], [*range(3000)], "outer")
    assert run.counters["join"]["broadcast_bytes"] == 0
    assert run.counters["join"]["shuffled_rows"] == 6000


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_partition_that_is_too_large_is_split_again(kind, how, tmp_path):
    left, right = shuffled([*range(1500), *range(500), None]), [*range(1000, 3000), None]
    with dask.config.set({"djoin.partition-size": 4000, "temporary-directory": str(tmp_path)}):
        run = checked(kind, left, right, how, strategy="shuffle", npartitions=1)
    assert run.counters["join"]["spilled_bytes"] > 0
    assert not list(tmp_path.iterdir())


def test_pieces_wait_on_disk_when_threads_could_not_hold_them(monkeypatch, tmp_path):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**20)
    frame = pd.DataFrame({"k": range(30_000)})
    with dask.config.set({"temporary-directory": str(tmp_path)}), djoin.track() as run:
        assert sorted(djoin.join(frame, frame).compute().k) == [*range(30_000)]
    assert run.counters["join"]["spilled_bytes"] == 480_000
    with dask.config.set({"temporary-directory": str(tmp_path)}), djoin.track() as run:
        assert len(djoin.join_asof(frame, frame, "k", strategy="shuffle").compute()) == 30_000
    assert run.counters["join"]["spilled_bytes"] == run.counters["join"]["shuffled_bytes"] > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("parts", [1, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_a_broadcast_that_cannot_fit_is_refused(kind, parts, monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**19)
    sides = side(kind, [1], "l", 1), side(kind, [*range(10_000)], "r", parts)
    with pytest.raises(djoin.LimitError, match="right side is too large to broadcast"):
        djoin.join(*sides, "k", broadcast="right").compute()


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("kind", KINDS)
def test_an_explosion_names_its_key(kind, strategy):
    parts = 3 if strategy == "shuffle" else 1  # A broadcast's task sees one partition.
    left = side(kind, [1, 1] + [77] * 40_000, "l", parts)
    right = side(kind, [77] * 30_000 + [1, 1], "r", parts)
    with pytest.raises(djoin.LimitError, match="77, with 40,000 left and 30,000 right rows"):
        join_by(strategy, left, right).compute()
    assert len(join_by(strategy, left, right, how="semi").compute()) == 40_002


@pytest.mark.parametrize("kind", KINDS)
def test_the_output_limit_is_a_setting(kind):
    sides = side(kind, [1] * 50, "l", 1), side(kind, [1] * 50, "r", 1)
    assert len(djoin.join(*sides, how="cross").compute()) == 2500
    with dask.config.set({"djoin.output-limit": "10 kB"}):
        result = djoin.join(*sides, how="cross")
    with pytest.raises(djoin.LimitError, match="2,500 rows.*50 left and 50 right"):
        result.compute()


def test_a_hot_key_beside_a_side_in_place(monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**20)
    left = side("frame", [5] * 50_000, "l", 8)
    right = djoin.partition(side("frame", [*range(50_000)], "r", 2), "k", djoin.HashPartitioner(16))
    with pytest.raises(djoin.LimitError, match="rows of one key"):
        djoin.join(left, right, strategy="shuffle").compute()
    assert len(djoin.join(left, right, strategy="shuffle", npartitions=32)) == 50_000
