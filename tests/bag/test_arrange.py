"""``sort``, ``partition``, ``group`` and ``cogroup`` on bags."""

import gc
import pickle

import dask
import dask.bag as db
import numpy as np
import pytest

import djoin
from tests.bag.support import bag_of, partitions, uneven


@pytest.fixture(params=["in memory", "spilling"])
def _budget(request, tmp_path):
    size = "128 MiB" if request.param == "in memory" else 200
    with dask.config.set({"djoin.partition-size": size, "temporary-directory": str(tmp_path)}):
        yield
    gc.collect()
    assert not list(tmp_path.iterdir())


def records(count=1500):
    rng = np.random.default_rng(0)
    words, numbers = (
        rng.choice(["a", "A", "b", "B", "c", None], count),
        rng.choice([1, 2, 3, None], count),
    )
    return list(zip(words, numbers, range(count), strict=True)), rng


def caseless(a, b):
    return (a.lower() > b.lower()) - (a.lower() < b.lower())


def stable(rows, item, ascending=True, key=lambda value: value):
    present = sorted(
        (r for r in rows if r[item] is not None), key=lambda r: key(r[item]), reverse=not ascending
    )
    return present + [r for r in rows if r[item] is None]


@pytest.mark.usefixtures("_budget")
@pytest.mark.parametrize("up", [True, False])
def test_sort_is_total_and_stable(up):
    rows, rng = records()
    bag = uneven(rows, rng)
    parts = partitions(djoin.sort(bag, 2, ascending=up, npartitions=5))
    assert all(200 < len(part) < 400 for part in parts)
    assert djoin.sort(bag, 0, ascending=up, npartitions=3).compute() == stable(rows, 0, up)
    by_case = djoin.sort(bag, 0, ascending=up, compare=caseless, npartitions=3)
    assert by_case.compute() == stable(rows, 0, up, str.lower)
    both = djoin.sort(bag, [0, 1], ascending=[up, False], npartitions=4)
    assert both.compute() == stable(stable(rows, 1, False), 0, up)


@pytest.mark.usefixtures("_budget")
@pytest.mark.parametrize("compare", [None, caseless])
def test_group_with_a_secondary_sort(compare):
    rows, rng = records()
    groups = djoin.group(
        uneven(rows, rng), 0, sort_by=1, compare=compare, partitioner=djoin.HashPartitioner(2)
    )
    parts = partitions(groups.map(lambda group: (group[0], list(group[1]), list(group[1]))))
    found = [group for part in parts for group in part]
    assert len(found) == 6
    for key, first, again in found:
        assert first == again == stable([row for row in rows if row[0] == key], 1)
    assert all(part == stable(part, 0, key=str.lower if compare else str) for part in parts)


def test_a_group_larger_than_a_run_waits_on_disk_and_leaves_as_a_list(client):
    def look(group):
        return type(group[1]) is list, len(group[1]), type(pickle.loads(pickle.dumps(group[1])))

    with dask.config.set({"djoin.partition-size": 2000, "scheduler": client}):
        groups = djoin.group(bag_of(range(5000), range(5000)), lambda _: "all")
        assert groups.map(look).compute() == [(False, 10_000, list)]
        ((key, values),) = groups.compute()
    assert (key, type(values), values) == ("all", list, [*range(5000)] * 2)


@pytest.mark.parametrize("scheduler", ["threads", "processes", "cluster"])
def test_equal_keys_meet_and_tuples_stay_tuples(scheduler, request):
    scheduler = request.getfixturevalue("client") if scheduler == "cluster" else scheduler
    pairs = db.from_sequence([(1, "a"), (1, "b")], npartitions=2)
    ones, by_item, by_tuple = dask.compute(
        djoin.group(db.from_sequence([1, 1, np.int64(1), 1.0], npartitions=4), lambda key: key),
        djoin.group(pairs, 0),
        djoin.group(pairs, lambda record: ("p", record[0])),
        scheduler=scheduler,
    )
    assert ones == [(1, [1, 1, 1, 1])]
    assert by_item == [(1, [(1, "a"), (1, "b")])]
    assert by_tuple == [(("p", 1), [(1, "a"), (1, "b")])]


def test_cogroup():
    placed = djoin.partition(bag_of([(1, 1)], [(2, None)]), [0, 1], djoin.HashPartitioner(2))
    found = dict(djoin.cogroup([placed, bag_of([(1, 1.0), (3, 3)]), [(None, 4)]], [0, 1]))
    assert found == {
        (1, 1): ([(1, 1)], [(1, 1.0)], []),
        (3, 3): ([], [(3, 3)], []),
        None: ([(2, None)], [], [(None, 4)]),
    }
    assert djoin.cogroup([bag_of([-1]), bag_of(["a"])], [abs, len]).compute() == [
        (1, ([-1], ["a"]))
    ]


def test_partition_places_keys_as_frames_do():
    bag = bag_of([34, None], [34.0, 5])
    assert partitions(djoin.partition(bag, lambda k: k, djoin.RangePartitioner([34]))) == [
        [5],
        [34, None, 34],
    ]
    parts = partitions(djoin.partition(bag, lambda k: k, djoin.HashPartitioner(16)))
    assert (parts[2017239379 % 16][:2], parts[0][0]) == ([34, 34], None)


@pytest.mark.parametrize("keys", [[1, "a"], [frozenset("a"), frozenset("b"), frozenset("a")]])
def test_keys_that_cant_be_ordered(keys):
    for arrange in (djoin.sort, djoin.group):
        with pytest.raises(djoin.KeyTypeError, match="can't be ordered"):
            arrange(bag_of(keys), lambda key: key).compute()
