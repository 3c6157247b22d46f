"""A broadcast side that outgrows its estimate goes to disk, and the join's result is the same."""

import gzip
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.compat.client import WorkerSize
from djoin.frame.operators.joins import spilled
from djoin.plan.resources import Resources
from tests.support import HOWS, expected_pairs, in_turns, keys_of, rows


@pytest.fixture
def no_room(monkeypatch):
    """Leave no memory for a whole build side, and room for only a few of its rows at a time."""
    monkeypatch.setattr(
        "djoin.frame.operators.joins.build.SpillingBuilder._most_weight", lambda _: 0
    )
    monkeypatch.setattr(spilled, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(Resources, "task_limit", 500)


def tables(seed, dtype):
    rng = np.random.default_rng(seed)

    def table(name, count, keys):
        values = pd.Series(rng.choice([*keys, None], count)).astype("Int64")
        return pd.DataFrame({"k": values.astype(dtype), name: range(count)})

    return table("l", 60, range(12)), table("r", 30, range(4, 16))


def lazy(*frames):
    return [dd.from_pandas(frame, npartitions=3) for frame in frames]


@pytest.mark.parametrize(
    ("how", "dtype", "nulls_equal"), in_turns(2, HOWS, ["Int64", "string", "object"], [False, True])
)
def test_the_rows_are_those_of_nested_loops(no_room, how, dtype, nulls_equal):
    left, right = tables(len(how), dtype)
    with dask.config.set({"dataframe.convert-string": False}), djoin.track() as run:
        result = djoin.join(*lazy(left, right), "k", how=how, nulls_equal=nulls_equal).compute()
    expected = expected_pairs(keys_of(left, ["k"]), keys_of(right, ["k"]), how, nulls_equal)
    assert rows(result if "r" in result else result.assign(r=None), "l", "r") == expected
    assert result.l.dropna().is_monotonic_increasing
    counters = run.counters["join"]
    assert counters["spilled_bytes"] > counters["shuffled_bytes"] == 0
    assert (counters["left_rows"], counters["right_rows"]) == (60, 30)
    assert counters["left_matched"] == len(
        {
            i
            for i, j in expected_pairs(
                keys_of(left, ["k"]), keys_of(right, ["k"]), "inner", nulls_equal
            )
        }
    )


@pytest.mark.parametrize("how", HOWS)
def test_with_a_condition(no_room, how):
    sides = lazy(*tables(1, "Int64"))
    found, expected = (
        rows(djoin.join(*sides, "k", how=how, condition="l < r * 2", strategy=strategy))
        for strategy in ("auto", "shuffle")
    )
    assert found == expected


def test_checks_see_every_row(no_room):
    left, right = pd.DataFrame({"k": range(200)}), pd.DataFrame({"k": [*range(50), 1000]})
    assert len(djoin.join(left, right, validate="m:1").compute()) == 50
    with pytest.raises(djoin.ValidationError, match="1000"):
        djoin.join(left, pd.concat([right[-1:], right]), validate="m:1").compute()
    assert len(djoin.join(right, left, max_unmatched=1).compute()) == 50
    with pytest.raises(djoin.ValidationError, match="1 of 51 left rows"):
        djoin.join(right, left, max_unmatched=0).compute()


def test_a_star_with_key_filters_and_a_total(no_room, shop):
    wide = djoin.join(djoin.join(djoin.join(shop.sales, shop.stores), shop.regions), shop.items)
    found = (
        wide[(wide.country == "C") & (wide.day == 1) & (wide.qty == 3)]
        .groupby("brand")
        .qty.sum()
        .compute()
    )
    expected = (
        shop.wide.query("country == 'C' and day == 1 and qty == 3").groupby("brand").qty.sum()
    )
    pd.testing.assert_series_equal(found.sort_index(), expected)


def test_a_side_that_is_likely_small_is_probed_in_the_same_task(shop, monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**19)
    some = shop.sales[shop.sales.item < 10].rename(columns={"qty": "other", "day": "then"})
    pairs = djoin.join(shop.sales, some, ["store", "item"])
    total = (pairs.qty * pairs.other).sum()
    plan = str(djoin.explain(total))
    assert "broadcast the right side, fused" in plan
    assert "is likely to fit" in plan
    sales = shop.frames["sales"]
    expected = sales.merge(sales[sales.item < 10], on=["store", "item"])
    assert total.compute() == (expected.qty_x * expected.qty_y).sum()


def test_a_side_that_could_outgrow_a_worker_is_left_to_a_shuffle(shop, monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**16)
    pairs = djoin.join(shop.sales, shop.sales[shop.sales.item < 2], ["store", "item"])
    assert "shuffle" in str(djoin.explain(pairs.qty_y.sum())).partition("pipeline")[2]


@pytest.mark.parametrize("kind", ["csv", "csv with a footer", "jsonl"])
def test_a_compressed_file_that_outgrows_its_estimate_is_read_in_pieces(
    tmp_path, monkeypatch, kind
):
    monkeypatch.setattr("djoin.storage.text.source._SAMPLE_BYTES", 2**10)
    monkeypatch.setattr("djoin.storage.text.blocks._PIECE", 2**16)
    monkeypatch.setattr("djoin.storage.text.blocks._WINDOW", 2**13 + 1)
    rng = np.random.default_rng(0)
    texts = [rng.bytes(50).hex() for _ in range(1500)] + ['a "b",\nc ' * 30] * 4000
    frame = pd.DataFrame({"k": range(len(texts)), "text": texts})
    text = frame.to_csv(index=False, lineterminator="\r\n") + "the end\r\n" * ("footer" in kind)
    data = (frame.to_json(orient="records", lines=True) if kind == "jsonl" else text).encode()
    path = tmp_path / f"a.{kind.split()[0]}.gz"
    path.write_bytes(gzip.compress(data[:-100]) + gzip.compress(data[-100:]))
    table = djoin.read(path, **({"skip_footer": 1} if "footer" in kind else {}))
    keys, pieces = pd.DataFrame({"k": np.arange(50_000) % len(texts)}), []
    consume = djoin.frame.exec.rows.Rows.of
    monkeypatch.setattr(
        "djoin.frame.exec.rows.Rows.of", staticmethod(lambda *x: pieces.append(x[1]) or consume(*x))
    )
    with djoin.track() as run:
        found = djoin.join(keys, table.reset_index()).compute()
    assert rows(found) == rows(keys.merge(frame.reset_index()))
    assert run.counters["join"]["right_rows"] == len(frame)
    assert rows(djoin.join(keys, table)) == rows(keys.merge(frame))
    assert len(pieces) > 10


@pytest.fixture
def two_workers(monkeypatch):
    """Plan as for a cluster, whose graph also runs on threads."""
    workers = [WorkerSize(threads=1, memory_limit=2**20)] * 2
    monkeypatch.setattr("djoin.runtime.resources.planning_client", lambda: True)
    monkeypatch.setattr("djoin.runtime.resources.worker_sizes", lambda _: workers)


def grown(count):
    """Return a frame of four partitions that is estimated at four rows."""

    def many(part):
        return pd.DataFrame({"k": np.arange(part.k.iloc[0], count, 4), "v": 1})

    seeds = dd.from_pandas(pd.DataFrame({"k": range(4)}), npartitions=4)
    return seeds.map_partitions(many, meta={"k": "i8", "v": "i8"})


def test_a_cluster_still_holds_probes_back_though_they_have_many_inputs(two_workers, shop):
    result = djoin.join(shop.sales, grown(40_000), left_on="item", right_on="k")
    graph = dict(result.optimize().__dask_graph__())
    probes = [task for key, task in graph.items() if "broadcast-join" in key[0]]
    assert all(len(task.dependencies) == 5 and task.data_producer for task in probes)
    with djoin.track() as run:
        assert sorted(result.compute().k) == sorted(shop.frames["sales"].item)
    assert run.counters["join"]["spilled_bytes"] > 40_000 * 16


def test_a_side_that_is_too_large_to_send_is_refused_with_advice_that_works(two_workers, shop):
    join = partial(djoin.join, shop.sales, grown(400_000), left_on="item", right_on="k")
    with pytest.raises(djoin.LimitError, match="above 4 times a worker's.*strategy='shuffle'"):
        join().compute()
    assert len(join(strategy="shuffle").compute()) == 8000


def test_a_probe_that_multiplies_for_a_total_works_in_blocks(monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**22)
    left = dd.from_pandas(pd.DataFrame({"k": np.arange(200) % 2, "text": "x" * 500}), npartitions=1)
    result = djoin.join(left, pd.DataFrame({"k": np.arange(200) % 2}), broadcast="right")
    with pytest.raises(djoin.LimitError):
        result.compute()
    assert result.text.str.len().sum().compute() == 20_000 * 500
