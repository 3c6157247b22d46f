"""A persisted frame keeps its layout and its plan for as long as it lives, and no longer."""

import gc
import weakref

import dask
import pandas as pd
import pytest

import djoin
from djoin.compat.expr import carried_by
from tests.support import keyed, rows

LAYOUT = djoin.HashPartitioner(3)
WAYS = {
    "method": lambda frame: frame.persist(),
    "function": lambda frame: dask.persist(frame)[0],
    "selection": lambda frame: dask.persist(frame[["k"]])[0],
}


def placed():
    return djoin.partition(keyed(range(9), 2, v=range(9)), "k", LAYOUT)


def joined():
    return djoin.join(placed(), keyed(range(9), 2), "k", partitioner=LAYOUT)


@pytest.mark.slow
def test_a_layout_and_a_plan_outlive_any_number_of_other_joins():
    frames = [persist(make()) for persist in WAYS.values() for make in (placed, joined)]
    one = pd.DataFrame({"k": [1]})
    for _ in range(1001):
        djoin.join(one, one).optimize()
    gc.collect()
    for frame in frames:
        result = djoin.join(frame, frames[0], "k", strategy="aligned")
        assert sorted(rows(result, "k").elements()) == [(k,) for k in range(9)]
    assert [djoin.explain(frame).strategy for frame in frames[1::2]] == ["shuffle"] * 3


def test_a_cluster_persists_the_layout_too(client):
    left, right = client.persist([placed(), joined()])
    assert len(djoin.join(left, right, "k", strategy="aligned").compute()) == 9


@pytest.mark.parametrize(
    "step",
    [
        lambda frame: frame.repartition(npartitions=1).repartition(npartitions=3),
        lambda frame: frame.partitions[[2, 1, 0]],
        lambda frame: frame.shuffle("v"),
        lambda frame: frame.map_partitions(lambda part: part.assign(k=0), meta=frame._meta),
    ],
)
@pytest.mark.parametrize("way", ["method", "function"])
def test_a_step_that_shares_the_meta_inherits_no_layout(step, way):
    frame = WAYS[way](step(placed()))
    with pytest.raises(djoin.PlanError, match="left side isn't known to be partitioned"):
        djoin.join(frame, placed(), "k", strategy="aligned")


def test_the_lineage_goes_with_its_frame():
    frame = joined().persist()
    lineage = weakref.ref(carried_by(frame.expr))
    del frame
    gc.collect()
    assert lineage() is None
