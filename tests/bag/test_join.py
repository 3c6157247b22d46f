import zlib
from collections import Counter

import dask
import dask.bag as db
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.bag.exec import joiner
from tests.bag.support import KEYS, bag_of, partitions, random_records, uneven
from tests.observe.test_counters import LEFT, OUTPUT, RIGHT, ROWS, counted
from tests.support import HOWS, STRATEGIES, expected_pairs, join_by, nulls_last

WAYS = [*STRATEGIES, "shuffle-one", "merge-aligned", "merge-claimed"]
CASES = [(w, k) for w in WAYS for k in KEYS if not (w.startswith("merge") and k == "unordered")]


def joins(way, kind):
    """Each how's lazy result, with a check of its computed partitions."""
    rng = np.random.default_rng(zlib.crc32(f"{way} {kind}".encode()))
    (left, left_keys), (right, right_keys) = random_records(kind, rng), random_records(kind, rng)
    if way == "merge-claimed":
        left.sort(key=lambda record: nulls_last(left_keys[record[1]]))
        right.sort(key=lambda record: nulls_last(right_keys[record[1]]))
    sides, options = [uneven(left, rng), uneven(right, rng)], {"strategy": way.partition("-")[0]}
    if way.startswith("broadcast"):
        options = {"broadcast": way.partition("-")[2]}
    if way in ("aligned", "merge-aligned"):
        sides = [
            djoin.partition(s, 0, djoin.HashPartitioner(3), sort=way != "aligned") for s in sides
        ]
    if way == "shuffle-one":
        sides[1] = djoin.partition(sides[1], 0, djoin.HashPartitioner(2))
    if way == "merge":
        sides = [djoin.sort(side, 0, npartitions=3) for side in sides]
    for how in HOWS:
        nulls_equal = bool(rng.integers(2))

        def check(parts, how=how, nulls_equal=nulls_equal):
            found = [(r, None) if how in ("semi", "anti") else r for part in parts for r in part]
            pairs = [tuple(record and record[1] for record in pair) for pair in found]
            assert Counter(pairs) == expected_pairs(left_keys, right_keys, how, nulls_equal), (
                way,
                kind,
                how,
            )
            if way in ("merge", "merge-claimed"):
                keys = [right_keys[j] if i is None else left_keys[i] for i, j in pairs]
                assert keys == sorted(keys, key=nulls_last)

        yield djoin.join(*sides, 0, how=how, nulls_equal=nulls_equal, **options), check


def check_all(cases, **scheduler):
    results, checks = zip(*(found for case in cases for found in joins(*case)), strict=True)
    with dask.config.set(scheduler):
        for check, parts in zip(checks, partitions(*results), strict=True):
            check(parts)


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_on_threads(case):
    check_all([case])


def test_with_spills_and_a_staged_exchange(tmp_path):
    settings = {
        "djoin.partition-size": 64,
        "djoin.max-fan": 2,
        "temporary-directory": str(tmp_path),
    }
    with dask.config.set(settings):
        check_all([case for case in CASES if case[1] == "numbers"])


@pytest.mark.processes
def test_on_multiprocessing():
    check_all(CASES[::2], scheduler="processes")


@pytest.mark.parametrize("way", WAYS)
def test_on_a_cluster(client, way):
    check_all(
        [case for case in CASES if case[0] == way][WAYS.index(way) % 2 :: 2], scheduler=client
    )


def keyed(keys, parts):
    return db.from_sequence([{"k": key} for key in keys], npartitions=parts)


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
@pytest.mark.parametrize("how", HOWS)
def test_counters(strategy, how):
    found = counted(join_by(strategy, keyed(LEFT, 3), keyed(RIGHT, 2), how=how).count().compute)[
        "join"
    ]
    known = {name: count for name, count in ROWS.items() if name in found}
    assert {**known, "output_rows": OUTPUT[how]}.items() <= found.items()
    assert len(known) == len(ROWS) or strategy.startswith("broadcast")
    assert found["shuffled_rows"] == (13 if strategy == "shuffle" else 0)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_validate(strategy):
    unique, repeats = keyed([1, 2, None, None], 2), keyed([1, 98, 2, 3, 98, 4], 3)
    assert len(join_by(strategy, repeats, unique, validate="m:1").compute()) == 2
    with pytest.raises(djoin.ValidationError, match=r"left side.*repeat: 98\."):
        join_by(strategy, repeats, unique, validate="1:m").compute()
    with pytest.raises(djoin.ValidationError, match=r"right side.*repeat: 98\."):
        join_by(strategy, unique, repeats, validate="1:1").compute()
    with pytest.raises(djoin.ValidationError, match="repeat: null"):
        join_by(strategy, repeats, unique, validate="m:1", nulls_equal=True).compute()


def counting_key(record):
    djoin.increment("key", "calls")
    return record


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast"])
def test_a_key_function_runs_once_per_record(strategy):
    result = djoin.join(
        bag_of([1, 2], [3]), [2, 3], counting_key, strategy=strategy, validate="1:1"
    )
    assert counted(result.compute)["key"] == {"calls": 5}


def test_iterables_mappings_and_records_that_look_like_tasks():
    left = bag_of([(1, len), (2, "x")])
    assert djoin.join(left, {2: "two"}, 0).compute() == [((2, "x"), (2, "two"))]
    result = djoin.join(iter([(len, 1)]), left, left_on=1, right_on=[0])
    assert djoin.explain(result.map(len)).strategy == "broadcast"
    assert result.compute() == result.compute() == [((len, 1), (1, len))]
    assert djoin.join(bag_of([1], [2]), [None, 0], how="cross").compute() == [
        (1, None),
        (1, 0),
        (2, None),
        (2, 0),
    ]


def test_a_broadcast_builds_once_and_keeps_the_order(monkeypatch):
    built, original = [], joiner.RecordTable
    monkeypatch.setattr(joiner, "RecordTable", lambda *args: built.append(1) or original(*args))
    result = djoin.join(
        bag_of([5, 1], [4], [1, 2]), bag_of([1], [2]), abs, how="left", broadcast="right"
    )
    assert (result.pluck(0).compute(), built) == ([5, 1, 4, 1, 2], [1])


def test_layouts_survive_filters_and_persist_alone():
    placed = djoin.partition(keyed(range(9), 2), "k", djoin.HashPartitioner(3))
    semi = djoin.join(placed.persist(), placed.filter(lambda r: r["k"] > 4), "k", how="semi")
    assert djoin.explain(djoin.join(semi, placed, "k")).strategy == "aligned"
    with pytest.raises(djoin.PlanError):
        djoin.join(placed.map(dict), placed, "k", strategy="aligned")


def test_false_layout_claims():
    by_parity, good = djoin.CustomPartitioner(lambda k: k % 2, 2), bag_of([0, 2], [1, 3])
    for strategy, bad, words in [
        ("aligned", bag_of([0], [1, 2]), "Partition 1 of the right side holds the key 2"),
        ("merge", bag_of([2, 0], [1]), "partition 0, 0 comes after 2"),
    ]:
        assert (
            djoin.join(good, good, abs, strategy=strategy, partitioner=by_parity).count().compute()
            == 4
        )
        with pytest.raises(djoin.LayoutError, match=words):
            djoin.join(good, bad, abs, strategy=strategy, partitioner=by_parity).compute()
    with pytest.raises(
        djoin.LayoutError, match="partition 0 reaches 2, but partition 1 starts at 1"
    ):
        djoin.join(good, good, abs, strategy="merge")


@pytest.mark.parametrize("as_read_text", [False, True])
def test_a_merge_streams_its_inputs(as_read_text):
    made = []

    def numbers(_):
        return (made.append(i) or i for i in range(10**5))

    side = db.from_sequence([0], 1).map_partitions(numbers)
    if as_read_text:
        side = db.from_delayed([dask.delayed(list)(dask.delayed(numbers)(None))])
    with dask.config.set({"djoin.partition-size": "1 MB"}):
        result = djoin.join(side, bag_of(range(10**5)), abs, strategy="merge")
    made.clear()
    assert result.take(1) == ((0, 0),)
    assert len(made) < 20_000


class Loose(str):
    __hash__ = str.__hash__

    def __eq__(self, other):
        return self.lower() == other.lower()


@pytest.mark.parametrize(
    ("key", "strategy"),
    [(object(), "broadcast"), ([1], "broadcast"), (Loose("a"), "shuffle"), (range(2), "shuffle")],
)
def test_keys_that_cant_meet_reliably_are_refused(key, strategy):
    with pytest.raises(djoin.KeyTypeError, match="key"):
        djoin.join(bag_of([(key,)]), [(key,)], 0, strategy=strategy).compute()


@pytest.mark.parametrize(
    ("other", "options", "words"),
    [
        ("users.csv", {"on": 0}, "No such file or folder: users.csv"),
        (pd.DataFrame({"k": [1]}), {"on": 0}, "The right side has no column 0"),
        ([], {}, "needs on="),
        ([], {"on": 0, "indicator": True}, "for frames"),
        ([{"j": 1}], {"on": "k"}, "{'j': 1} has no item 'k'"),
    ],
)
def test_bad_input(other, options, words):
    with pytest.raises(djoin.InputError, match=words):
        djoin.join(keyed([1], 1), other, **options).compute()
