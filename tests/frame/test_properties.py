"""Every strategy, how and key type against the oracle, on uneven and empty partitions."""

import zlib
from collections import Counter
from itertools import product

import dask
import duckdb
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.frame.key_types import KEY_TYPES, random_sides
from tests.processes import until
from tests.support import (
    HOWS,
    STRATEGIES,
    cut,
    expected_pairs,
    in_turns,
    join_by,
    keys_of,
    nulls_last,
    partitions,
    rows,
)


def in_order(frame, on):
    keys = keys_of(frame, on)
    return frame.iloc[sorted(range(len(keys)), key=lambda row: nulls_last(keys[row]))]


def prepare(way, left, right, on, rng):
    """The inputs and arguments for one way of joining."""
    if way == "merge-claimed":
        left, right = in_order(left, on), in_order(right, on)
    sides = [cut(frame, int(rng.integers(1, 6)), rng) for frame in (left, right)]
    if way.startswith("broadcast-"):
        return sides, {"broadcast": way.partition("-")[2]}
    if way in ("aligned", "merge-aligned"):
        sides = [
            djoin.partition(x, on, djoin.HashPartitioner(3), sort=way != "aligned") for x in sides
        ]
    if way == "shuffle-one":
        sides[0] = djoin.partition(sides[0], on, djoin.HashPartitioner(4))
    if way == "merge":
        sides = [djoin.sort(x, on, npartitions=int(rng.integers(1, 5))) for x in sides]
    if way == "auto-unsized":
        return sides, {}
    return [side.persist() for side in sides], {"strategy": way.partition("-")[0]}


def check(way, key_type, salt=""):
    rng = np.random.default_rng(zlib.crc32(f"{way} {key_type} {salt}".encode()))
    left, right, on = random_sides(key_type, rng)
    left_keys, right_keys = keys_of(left, on), keys_of(right, on)
    sides, options = prepare(way, left, right, on, rng)
    cases = [(how, bool(rng.integers(2))) for how in HOWS]
    results = [djoin.join(*sides, on, how=h, nulls_equal=n, **options) for h, n in cases]
    for (how, nulls_equal), result, parts in zip(cases, results, partitions(*results), strict=True):
        found, found_keys = Counter(), []
        assert len(parts) == result.npartitions
        for part in parts:
            assert list(part.dtypes.items()) == list(result.dtypes.items())
            keys = keys_of(part, on)
            found_keys.append(keys)
            numbers = zip(part["l"], part.get("r", [pd.NA] * len(part)), strict=True)
            for key, pair in zip(keys, numbers, strict=True):
                i, j = (None if number is pd.NA else number for number in pair)
                assert key == (right_keys[j] if i is None else left_keys[i])
                found[i, j] += 1
        assert found == expected_pairs(left_keys, right_keys, how, nulls_equal), (how, nulls_equal)
        if way.startswith("merge"):
            runs = (
                found_keys if way == "merge-aligned" else [[k for run in found_keys for k in run]]
            )
            assert all(run == sorted(run, key=nulls_last) for run in runs), how


def storage_cases(key_types):
    """Every key type on each store. Only a few run by default, and none of those on S3."""
    quick = {("folder", "composite"), ("folder", "objects")}
    return [
        pytest.param(*case, marks=[] if case in quick else [pytest.mark.exhaustive])
        for case in product(["folder", "s3"], key_types)
    ]


WAYS = [*STRATEGIES, "shuffle-one", "merge-aligned", "merge-claimed"]


@pytest.mark.parametrize(("way", "key_type"), in_turns(4, WAYS, KEY_TYPES))
def test_on_threads(way, key_type):
    check(way, key_type)


@pytest.mark.parametrize("key_type", in_turns(2, KEY_TYPES))
def test_with_every_repeated_key_hot_and_a_filter(key_type, eager_routes):
    check("shuffle", key_type, "hot")


@pytest.mark.parametrize("key_type", in_turns(2, list(KEY_TYPES)[::-1]))
def test_with_sizes_unknown(key_type):
    check("auto-unsized", key_type)


@pytest.mark.parametrize("key_type", ["int64", "str", "composite"])
def test_with_a_staged_exchange(key_type):
    with dask.config.set({"djoin.max-fan": 2}):
        check("shuffle", key_type, "staged")
        check("merge", key_type, "staged")


@pytest.mark.parametrize(("exchange", "key_type"), in_turns(4, ["tasks", "p2p"], KEY_TYPES))
def test_on_worker_processes(client, exchange, key_type):
    # The ways take turns, to keep this quick.
    ways = WAYS if exchange == "tasks" else ["shuffle", "shuffle-one"]
    with dask.config.set({"djoin.exchange": exchange}):
        check(ways[list(KEY_TYPES).index(key_type) % len(ways)], key_type, exchange)


@pytest.mark.parametrize(("store", "key_type"), storage_cases(KEY_TYPES), indirect=["store"])
def test_through_storage(store, key_type, eager_routes):
    with store.in_use():
        for way in ("shuffle", "shuffle-one", "merge"):
            check(way, key_type, "storage")
    assert not store.names()


@pytest.mark.parametrize(("store", "key_type"), storage_cases(KEY_TYPES), indirect=["store"])
def test_through_storage_on_worker_processes(client, store, key_type):
    with store.in_use(client):
        check("shuffle", key_type, "workers")
    until(lambda: not store.names(), 20)


@pytest.mark.processes
def test_on_the_multiprocessing_scheduler():
    with dask.config.set(scheduler="processes"):
        check("broadcast-left", "composite")


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.slow
def test_thousands_of_rows_against_duckdb(strategy):
    rng = np.random.default_rng(1)
    left, right = (
        pd.DataFrame(
            {
                "k": pd.array(rng.integers(0, 900, size) + 2**62, "Int64"),
                "s": rng.choice(["a", "b", "a long value " * 4], size),
                name: np.arange(size),
            }
        ).assign(k=lambda f: f.k.mask(rng.random(len(f)) < 0.1))
        for name, size in (("l", 5000), ("r", 2000))
    )
    words = {"outer": "full"}
    for how in HOWS:
        columns = "k, s, l" if how in ("semi", "anti") else "k, s, l, r"
        query = f"select {columns} from a {words.get(how, how)} join b using (k, s)"
        expected = duckdb.connect().register("a", left).register("b", right).sql(query).fetchall()
        result = join_by(strategy, cut(left, 7, rng), cut(right, 3, rng), ["k", "s"], how=how)
        assert rows(result) == Counter(expected), how


@pytest.mark.parametrize("side", [None, "left", "right"])
@pytest.mark.parametrize("sizes", [(5, 3), (0, 3), (4, 0)])
def test_cross(side, sizes):
    left, right = (pd.DataFrame({"v": np.arange(size)}) for size in sizes)
    result = djoin.join(cut(left, 3), cut(right, 2), how="cross", broadcast=side)
    assert list(result.columns) == ["v_x", "v_y"]
    assert rows(result) == Counter((a, b) for a in left.v for b in right.v)
