"""``partition``, ``sort``, and what later joins make of their results."""

import numpy as np
import pandas as pd
import pytest

import djoin
from djoin import CustomPartitioner, HashPartitioner, RangePartitioner
from tests.support import HOWS, cut, from_parts, keyed, partitions, rows

PARTITIONERS = [
    HashPartitioner(4),
    RangePartitioner([3, 7.5]),
    CustomPartitioner(lambda k: k % 3, 3),
]


def moves(result):
    """What the graph exchanges, by the sides that have split tasks."""
    names = {key[0] for key in result.optimize().dask if isinstance(key, tuple)}
    token = result.optimize()._name.rpartition("-")[2]
    return [side for side in ("left", "right") if f"djoin-split-{side}-{token}" in names]


def keys_by_partition(frame):
    return [[None if pd.isna(k) else k for k in part.k] for part in partitions(frame)]


def test_range_and_custom_placement():
    frame = keyed([5, None, 1, 9, 3, 7], 2, "Int64")
    by_range = djoin.partition(frame, "k", RangePartitioner([3, 7]))
    assert keys_by_partition(by_range) == [[1], [5, 3], [None, 9, 7]]
    by_digit = djoin.partition(frame, "k", CustomPartitioner(lambda k: k % 3, 3), sort=True)
    assert keys_by_partition(by_digit) == [[3, 9, None], [1, 7], [5]]


def test_a_custom_partitioner_sees_equal_keys_alike():
    by_last = CustomPartitioner(lambda k: int(str(k)[-1]), 10)
    left, right = (djoin.partition(keyed([11, 25], 1, t), "k", by_last) for t in ("int8", "float"))
    assert len(djoin.join(left, right, strategy="aligned")) == 2


def test_a_custom_partitioner_out_of_range():
    with pytest.raises(djoin.LayoutError, match="gave 7 for the key 7"):
        djoin.partition(keyed([7]), "k", CustomPartitioner(int, 3)).compute()


@pytest.mark.parametrize("partitioner", PARTITIONERS)
@pytest.mark.parametrize("how", HOWS)
def test_known_layouts_are_not_moved_again(partitioner, how):
    left, right = keyed(range(10), 3, a=range(10)), keyed(range(5, 15), 2, b=range(10))
    placed = djoin.partition(left, "k", partitioner)
    first = djoin.join(placed, right, how=how, strategy="shuffle")
    assert moves(first) == ["right"]
    assert rows(first) == rows(djoin.join(left, right, how=how))
    asked = djoin.join(left, right, how=how, partitioner=partitioner)
    second = djoin.join(first, asked[asked.k > 6][["k"]].assign(c=1))
    assert djoin.explain(second).strategy == "aligned"
    assert rows(second, "k") == rows(first[first.k > 6], "k")


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(k=f.k + 1),
        lambda f: f.rename(columns={"k": "a", "a": "k"}),
        lambda f: f.repartition(npartitions=2),
        lambda f: f.map_partitions(lambda part: part),
        lambda f: f.partitions[::-1],
        lambda f: djoin.join(f, keyed([77]), how="outer", broadcast="right"),
        lambda f: djoin.join(
            keyed(range(5), 1, j=range(5)),
            f[["k"]],
            how="left",
            left_on="j",
            right_on="k",
            suffixes=("_l", ""),
            partitioner=HashPartitioner(4),
        ),
    ],
)
def test_anything_else_drops_the_claim(change):
    placed = djoin.partition(keyed(range(10), 3, a=range(10)), "k", HashPartitioner(4))
    with pytest.raises(djoin.PlanError, match="left side isn't known to be partitioned"):
        djoin.join(change(placed), placed, "k", strategy="aligned")


def test_a_layout_and_a_plan_outlast_persist(client):
    placed = djoin.partition(keyed(range(10), 3), "k", HashPartitioner(4), sort=True).persist()
    result = djoin.join(placed, placed.rename(columns={"k": "j"}), left_on="k", right_on="j")
    assert djoin.explain(result.persist()).strategy == "merge"
    assert len(result) == 10


@pytest.mark.parametrize("strategy", ["aligned", "merge"])
def test_a_claimed_layout_is_checked(strategy):
    good, by_parity = [[0, 2], [1, 3]], CustomPartitioner(lambda k: k % 2, 2)
    left, right, bad = (
        from_parts([pd.DataFrame({"k": k}) for k in x]) for x in (good, good, [[0], [1, 2]])
    )
    assert len(djoin.join(left, right, strategy=strategy, partitioner=by_parity)) == 4
    with pytest.raises(djoin.LayoutError, match="Partition 1 of the right side holds the key 2"):
        djoin.join(left, bad, strategy=strategy, partitioner=by_parity).compute()
    with pytest.raises(djoin.PlanError, match="has 3 partitions, but the left side has 2"):
        djoin.join(left, right, strategy=strategy, partitioner=HashPartitioner(3))


def test_sort_results_are_merged():
    left, right = djoin.sort(keyed(range(30, 0, -1), 3), "k"), djoin.sort(keyed(range(20), 4), "k")
    result = djoin.join(left, right)
    assert djoin.explain(result).strategy == "merge"
    assert result.compute().k.tolist() == list(range(1, 20))
    assert djoin.explain(djoin.join(result, right)).strategy == "merge"


def test_a_sort_writes_nulls_last(tmp_path):
    djoin.sort(keyed([1, np.nan, 2, 3, 4, 5], 3), "k").to_parquet(tmp_path)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path).k, [1, 2, 3, 4, 5, np.nan])


@pytest.mark.parametrize("ascending", [True, False, [True, False], [False, True]])
@pytest.mark.parametrize("dtype", ["str", object])
def test_sort_is_total_and_stable(ascending, dtype):
    rng = np.random.default_rng(3)
    text = pd.Series(rng.choice(["", "a", "a\0", "B", "é", None], 500), dtype=dtype)
    frame = pd.DataFrame({"s": text, "x": rng.choice([-1.5, 0, 2, np.nan], 500)})
    order = list(frame.index)
    flags = ascending if isinstance(ascending, list) else [ascending] * 2
    for label, up in reversed(list(zip("sx", flags, strict=True))):
        values = frame[label]
        present = sorted((i for i in order if pd.notna(values[i])), key=values.get, reverse=not up)
        order = present + [i for i in order if pd.isna(values[i])]
    parts = partitions(djoin.sort(cut(frame, 5, rng), ["s", "x"], ascending=ascending))
    pd.testing.assert_frame_equal(pd.concat(parts), frame.loc[order])
    assert max(map(len, parts)) < 250


def test_npartitions_is_honoured_by_every_plan():
    for strategy in ("shuffle", "broadcast", "merge"):
        result = djoin.join(
            keyed(range(9), 2), keyed(range(9), 2), strategy=strategy, npartitions=5
        )
        assert (len(partitions(result)), len(result)) == (5, 9)
        assert djoin.explain(result).strategy == strategy
