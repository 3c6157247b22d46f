"""A persisted frame has every row, and the steps after it are right, however it was persisted."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import cut, rows

LEFT = pd.DataFrame(
    {
        "k": np.arange(600) % 20,
        "a": np.arange(600) % 200,
        "x": np.where(np.arange(600) % 3, 1.5, np.nan),
    }
)
RIGHT = pd.DataFrame({"k": range(20), "w": range(20)})
JOINED = LEFT.merge(RIGHT)

PERSISTS = {
    "method": lambda f: f.persist(),
    "function": lambda f: dask.persist(f)[0],
    "twice": lambda f: (f.persist() * 1).persist(),
    "with another": lambda f: dask.persist(f.sum(), f)[1],
    "optimize": lambda f: f.optimize(),
}
SOURCES = {
    "a join": lambda f: djoin.join(f, RIGHT, "k"),
    "two partitions": lambda f: djoin.join(f, RIGHT, "k", npartitions=2),
    "dropna": lambda f: djoin.join(f, RIGHT, "k").dropna(subset=["a"]),
    "a sort": lambda f: djoin.join(f, RIGHT, "k").sort_values("a"),
}


@pytest.fixture(params=["threads", "workers"], autouse=True)
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "workers" else None


def assert_filled(frame):
    assert sorted(frame.fillna({"x": 0}).x.compute()) == sorted(LEFT.x.fillna(0))


@pytest.mark.parametrize("source", SOURCES)
def test_fillna_after_any_persist(source):
    for persist in PERSISTS.values():
        assert_filled(persist(SOURCES[source](dd.from_pandas(LEFT, 3))))


def test_fillna_after_a_persisted_read(tmp_path):
    LEFT.to_parquet(tmp_path / "left.parquet")
    frame = djoin.read(tmp_path / "left.parquet").dropna(subset=["a"])
    for persist in PERSISTS.values():
        assert_filled(persist(frame))
    (filled,) = dask.optimize(frame.fillna(0))
    assert rows(filled) == rows(LEFT.fillna(0))


@pytest.mark.parametrize("function", ["sum", "prod"], ids=["planned", "left to Dask"])
@pytest.mark.parametrize(("keys", "count"), [(["k", "a"], 3), (["a"], 2)])
def test_a_groupby_has_the_partitions_that_it_reports(keys, count, function):
    joined = djoin.join(cut(LEFT, 24), RIGHT, "k").dropna(subset=["a"])
    totals, expected = (x.groupby(keys).w.agg(function) for x in (joined, JOINED))
    expected = expected.to_dict()
    assert totals.optimize().npartitions == totals.npartitions == count
    assert len(expected) == 200
    assert dask.persist(totals)[0].compute().to_dict() == expected
    assert pd.concat(part.compute() for part in totals.partitions).to_dict() == expected
    assert totals.head(200).to_dict() == totals.tail(200).to_dict() == expected


def test_dask_persist_of_files_that_dask_merges(tmp_path):
    dd.from_pandas(LEFT.assign(**dict.fromkeys("bcdefg", 0)), 8).to_parquet(tmp_path)
    both = dd.concat([dd.read_parquet(tmp_path), djoin.join(LEFT, RIGHT, "k")])[["a"]]
    assert rows(dask.persist(both)[0]) == rows(pd.concat([LEFT, JOINED])[["a"]])


@pytest.mark.parametrize("labels", [["k"], ["k", "a"], ["k", "a", "x"]])
def test_a_frame_and_its_own_filter(labels):
    frame = dd.from_pandas(LEFT, 3)
    kept, expected = frame[frame.a > 3], LEFT[LEFT.a > 3]
    semi = djoin.join(frame[labels], kept[["k"]], "k", how="semi")
    assert rows(semi.persist()) == rows(LEFT[labels])
    both = djoin.join(dd.concat([frame, kept]), RIGHT, "k")[labels]
    assert rows(both.persist()) == rows(pd.concat([LEFT, expected])[labels])
    joined = djoin.join(frame, RIGHT, "k")
    both = dd.concat([joined, joined[joined.a > 3]])[labels]
    assert rows(both.persist()) == rows(pd.concat([LEFT, expected])[labels])
