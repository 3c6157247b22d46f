"""Whatever Dask does next with a join is right."""

from collections import Counter

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import djoin
from tests.support import HOWS, STRATEGIES, cut, join_by, keyed, parquet_reads, rows

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


@every_strategy
def test_group_by_the_key(strategy):
    result = join_by(strategy, keyed([0, 1] * 17, 17), keyed([0, 1], 2))
    assert sorted(result.groupby("k").size().compute().items()) == [(0, 17), (1, 17)]


@every_strategy
def test_join_again(strategy):
    result = join_by(strategy, keyed(range(17), 17), keyed(range(17), 2))
    assert len(result.merge(keyed(range(17), 17), on="k").compute()) == 17
    assert len(djoin.join(result, keyed(range(17), 17), "k").compute()) == 17


@every_strategy
def test_repartition_then_join_again(strategy):
    result = join_by(strategy, keyed(range(12), 4), keyed(range(12), 4)).repartition(npartitions=2)
    assert len(result.merge(keyed(range(12), 2), on="k").compute()) == 12
    assert len(djoin.join(result, keyed(range(12), 2), "k").compute()) == 12


@every_strategy
def test_dasks_own_methods(strategy, tmp_path):
    left, right = keyed(range(40), 4, a=range(40)), keyed(range(20, 60), 3, b=range(40))
    result = join_by(strategy, left, right, how="outer")
    expected = rows(result)
    assert isinstance(result, dd.DataFrame)
    assert len(result) == expected.total() == 60
    assert rows(result.persist()) == expected
    assert sum((rows(part.compute()) for part in result.partitions), Counter()) == expected
    assert rows(result.head(3, npartitions=-1)) <= expected
    assert result.a.sum().compute() == sum(range(40))
    assert result.set_index("k").compute().index.tolist() == list(range(60))
    result.to_parquet(tmp_path)
    assert rows(pd.read_parquet(tmp_path)) == expected


def test_dasks_own_methods_over_peer_to_peer(client, tmp_path):
    with dask.config.set({"djoin.exchange": "p2p"}):
        result = djoin.join(keyed(range(40), 4), keyed(range(40), 3), strategy="shuffle")
    result.to_parquet(tmp_path)
    assert len(pd.read_parquet(tmp_path)) == len(result.persist()) == 40
    assert len(result.head(1)) == 1
    assert len(result.compute(scheduler="threads")) == 40


@every_strategy
def test_a_filter_on_an_unsuffixed_column(strategy):
    left, right = keyed([1, 2], 2, v=[0, 0]), keyed([1, 2], 2, v=[1, 9])
    result = join_by(strategy, left, right, how="left", suffixes=("_l", ""))
    assert rows(result[result.v > 5]) == Counter([(2, 0, 9)])


@every_strategy
def test_a_filter_with_a_reduction_stays_above(strategy):
    result = join_by(strategy, keyed([1, 2, 3, 4], 2, a=range(4)), keyed([3, 4], 2))
    assert result[result.a - result.a.mean() > 0].compute().a.tolist() == [3]
    assert result[(result.a > 2) & (result.a > result.a.mean())].compute().a.tolist() == [3]


FILTERS = [
    lambda f: f.a > 1,
    lambda f: f.a != 2,
    lambda f: f.a.isna(),
    lambda f: ~(f.v_y < 3),
    lambda f: (f.a > 0) & (f.v_y < 4) & (f.v_x != f.v_y),
    lambda f: (f.a > 2) | (f.v_y < 2),
    lambda f: ((f.a > 2) & (f.v_x > 0)) | ((f.a > 2) & (f.k < 3)),
    lambda f: f.k.isin([1, 2, 7]) & f.v_x.between(1, 3),
]


@pytest.mark.parametrize("how", HOWS[:4])
@pytest.mark.parametrize("keep", FILTERS)
def test_filters_agree_with_filtering_afterwards(how, keep):
    rng = np.random.default_rng(0)
    draw = lambda: rng.choice([0, 1, 2, 3, 4, np.nan], 30)  # noqa: E731
    left = cut(pd.DataFrame({"k": draw(), "a": draw(), "v": draw()}), 3)
    result = djoin.join(left, cut(pd.DataFrame({"k": draw() + 1, "v": draw()}), 2), "k", how=how)
    whole = result.compute()
    assert rows(result[keep(result)].compute()) == rows(whole[keep(whole)])
    assert rows(result[keep(result)][["a"]].compute()) == rows(whole[keep(whole)][["a"]])


def rows_joined(frame, reorder=False):
    """How many rows pass their predicates on each side of the first join."""
    with djoin.track(reorder=reorder) as run:
        frame.compute()
    return [run.counters["join"][f"{side}_rows"] for side in ("left", "right")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [4, 2]),
        ({"how": "left"}, [4, 2]),  # The filter makes it an inner join.
        ({"how": "outer"}, [10, 10]),
        ({"validate": "m:1"}, [4, 10]),
    ],
)
def test_safe_filters_are_pushed_down(options, expected):
    result = djoin.join(
        keyed(range(10), 2, a=range(10)), keyed(range(10), 2, b=range(10)), **options
    )
    kept = result[(result.a > 5) & (result.b > 7)]
    assert rows_joined(kept) == [expected[0], 10]  # As written, the right side stays whole.
    assert rows_joined(kept, reorder=True) == expected


def test_a_filter_passes_through_two_joins():
    first = djoin.join(keyed(range(10), 2, a=range(10)), keyed(range(10), 2))
    second = djoin.join(first, keyed(range(10), 2, b=range(10)))
    assert rows_joined(second[second.a > 5]) == [4, 10]


@pytest.fixture
def wide(tmp_path):
    """Eight files, placed by ``k % 8``, with columns enough that Dask merges a narrow read."""
    for i in range(8):
        keys = np.arange(i, 800, 8)
        columns = {name: np.where(keys % 16 == i, np.nan, i) for name in "abcdef"}
        pd.DataFrame({"k": keys, **columns}).to_parquet(tmp_path / f"part.{i}.parquet")
    return tmp_path


READERS = {
    "djoin": djoin.read,
    "dask": dd.read_parquet,
    "dask-renamed": lambda path: dd.read_parquet(path).rename(columns={"f": "g"}),
}


@pytest.mark.parametrize("read", READERS)
def test_selecting_columns_reads_only_those(wide, read, monkeypatch):
    tables = parquet_reads(monkeypatch)
    result = djoin.join(READERS[read](wide), READERS[read](wide), "k")
    assert len(result[["a_x", "c_y"]].compute()) == 800
    assert {name for table in tables for name in table.column_names} == {"k", "a", "c"}


@pytest.mark.parametrize("read", READERS)
def test_the_optimiser_cant_move_aligned_partitions(wide, read):
    frame, by_eight = READERS[read](wide), djoin.CustomPartitioner(lambda k: k % 8, 8)
    result = djoin.join(frame, frame[["k", "b"]], "k", strategy="aligned", partitioner=by_eight)
    assert len(result[["a"]].compute()) == 800
    assert len(result[result.a != 3][["a"]].compute()) == 750
    result = djoin.join(frame[frame.a > 5], frame, "k", strategy="aligned", partitioner=by_eight)
    assert len(result[["b_y"]].compute()) == 100


def test_integers_with_nulls_survive_dasks_parquet_reader(tmp_path):
    pq.write_table(pa.table({"k": [1, 2], "v": [2**53 + 1, None]}), tmp_path / "a.parquet")
    result = djoin.join(dd.read_parquet(tmp_path), keyed([1, 2]))
    assert rows(result) == Counter([(1, 2**53 + 1), (2, None)])
