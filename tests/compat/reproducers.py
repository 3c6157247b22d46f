"""The faults of Dask's that djoin's patches mend. This module doesn't import djoin.

A reproducer asserts the right result, on frames that ``lazy`` makes from pandas'. Run as a program,
this prints what each gives on Dask alone, and what of Dask's changes once djoin is imported.
"""

import json
import sys
import threading
from collections import defaultdict
from decimal import Decimal
from functools import cached_property
from importlib import import_module

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client

FRAME = pd.DataFrame(
    {
        "k": np.arange(24) % 4,
        "j": np.arange(24) % 3,
        "x": np.where(np.arange(24) % 7 == 3, np.nan, np.arange(24) * 5 % 24 + 0.25),
        "xx": np.arange(24) / 2,
        "u": np.arange(24) * 7 % 24,
    }
)
REPRODUCERS = defaultdict(dict)  # By the name of the patch, and then their own.
ON_WORKERS = "shuffled decimals"  # The patch whose fault shows only on a cluster.


def reproduces(patch):
    def register(func):
        REPRODUCERS[patch][func.__name__.replace("_", " ")] = func
        return func

    return register


def assert_same(found, expected):
    """Compare labels, dtypes and values, in order. A join doesn't keep the index."""
    found = found.compute() if dask.is_dask_collection(found) else found
    assert np.ndim(found) == np.ndim(expected)
    if np.ndim(expected) == 0:
        assert found == expected
    else:
        frames = (pd.DataFrame(x).reset_index(drop=True) for x in (found, expected))
        pd.testing.assert_frame_equal(*frames)


def like_pandas(patch, name, on_dask, on_pandas=None, frame=FRAME):
    """Add a reproducer that does the same to a lazy frame and to pandas'."""
    REPRODUCERS[patch][name] = lambda lazy: assert_same(
        on_dask(lazy(frame)), (on_pandas or on_dask)(frame)
    )


for name, work in {
    "fillna": lambda f: f.fillna({"x": -1}).x,
    "replace": lambda f: f.replace({"j": {1: 9}}).j,
    "round": lambda f: f.round({"x": 0}).x,
    "isin": lambda f: f.isin({"j": [1]}).j,
    "isin of no columns": lambda f: f.isin({"j": [1]})[[]],
    "astype": lambda f: f.astype({"x": "float32"}).xx,
    "nlargest": lambda f: f.nlargest(5, "u").x,
    "a method's options": lambda f: f.add(f.u, axis=0)[["x"]],
    "where": lambda f: f.where(f > 2, -f).x,
    "a level of the index": lambda f: f.groupby(["k", "j"], sort=True).x.sum().reset_index().j,
    "cov": lambda f: f.cov().x,
    "the second operand": lambda f: f.assign(
        x=f.x[(f.j == 1) & (f.k == 1) | (f.j == 1) & (f.k == 2)]
    ),
}.items():
    like_pandas("push-down", name, work)
like_pandas(
    "push-down",
    "concat",
    lambda f: dd.concat([f, f[["j"]]]).x,
    lambda f: pd.concat([f, f[["j"]]]).x,
)
like_pandas(
    "push-down",
    "a slice of groups",
    lambda f: f.groupby("k")[["x", "j"]].median().x.compute().sort_index(),
    lambda f: f.groupby("k").x.median(),
)
like_pandas(
    "push-down",
    "categorize",
    lambda f: f.categorize(["j", "k"]).j.astype(int),
    lambda f: f.j,
)
like_pandas(
    "push-down",
    "rolling",
    lambda f: f.set_index("u").rolling(2).sum()[["x"]],
    lambda f: f.set_index("u").sort_index().rolling(2).sum()[["x"]],
)
like_pandas(
    "push-down",
    "an index from a series",
    lambda f: (indexed := f.set_index(f.u * 2))[indexed.j > 0],
    lambda f: f[f.j > 0].sort_values("u"),
)
like_pandas(
    "push-down",
    "a sort function",
    lambda f: f.repartition(npartitions=1).sort_values("k", sort_function=by_u).x,
    lambda f: f.sort_values("u").x,
)
like_pandas(
    "push-down",
    "a sort's options",
    lambda f: f.sort_values(["x", "u"], na_position="first").head(5),
)
like_pandas("variance columns", "two", lambda f: f.groupby("k", sort=True)[["u", "x"]].std())
like_pandas("length", "unlike series", lambda f: len(f.x[f.j == 1] + f.x))
like_pandas("head push-down", "a total", lambda f: f.assign(u=f.u - f.u.max()).head(3))
like_pandas(
    "head push-down",
    "two heads",
    lambda f: f.head(20, npartitions=-1, compute=False).head(15),
    lambda f: f.head(15),
)
like_pandas("short head", "a sort", lambda f: f.sort_values("u").u.cumsum().head(20))

TEXT = FRAME.assign(
    t=pd.Series([f"t{x:02}" for x in FRAME.u], dtype="string[pyarrow]").mask(FRAME.j == 1)
)
RISING = FRAME.assign(r=FRAME.xx.mask(FRAME.index == 2))
GRADES = FRAME.assign(g=pd.Categorical([*"abc"] * 8, [*"cab"], ordered=True))
like_pandas(
    "sort sample", "text with nulls", lambda f: whole(f.sort_values(["t", "u"])), frame=TEXT
)
like_pandas(
    "sort sample", "in order but for a null", lambda f: whole(f.sort_values("r")), frame=RISING
)
like_pandas(
    "sort routing", "nulls first", lambda f: whole(f.sort_values(["x", "u"], na_position="first"))
)
like_pandas("sort routing", "categories", lambda f: whole(f.sort_values(["g", "u"])), frame=GRADES)


def decimals(precision, scale):
    values = pa.array([Decimal(int(x)) / 100 for x in FRAME.u], pa.decimal128(precision, scale))
    return FRAME.assign(d=pd.arrays.ArrowExtensionArray(values))


like_pandas("example decimals", "no whole digit", lambda f: f.d.count(), frame=decimals(3, 3))
like_pandas("example decimals", "a total", lambda f: f[f.d > f.d.min()], frame=decimals(9, 2))
like_pandas(
    "example decimals",
    "the first date",
    lambda f: f[f.d > f.d.min()],
    frame=FRAME.assign(d=pd.to_datetime(FRAME.u, unit="D").astype("date32[pyarrow]")),
)
like_pandas(
    "decimal arithmetic",
    "a sum of 38 digits",
    lambda f: f.d + f.d,
    lambda f: decimals(9, 2).d.mul(2).astype(f.d.dtype),
    frame=decimals(38, 2),
)
for patch, mean in {
    "decimal means": lambda f: f.groupby("k").d.mean().reset_index().sort_values("k"),
    "decimal means in agg": lambda f: (
        f.groupby("k").agg({"d": "mean", "j": "prod"}).sort_values("d")
    ),
}.items():
    like_pandas(patch, "by a key", mean, frame=decimals(9, 2))


def by_u(frame, **options):
    return frame.sort_values("u")


def whole(frame):
    """Keep a sort's partitions, which a compute would merge before it sorts."""
    return frame.persist() if dask.is_dask_collection(frame) else frame


@reproduces("fused inputs")
def a_frame_and_its_own_filter(lazy):
    frame = lazy(FRAME)
    both = dd.concat([frame, frame[frame.u > 3]])[["k"]]
    assert_same(both.persist(), pd.concat([FRAME, FRAME[FRAME.u > 3]])[["k"]])


@reproduces("short head")
def the_head_of_a_split_groupby(lazy):
    totals = lazy(FRAME).repartition(npartitions=24).groupby(["k", "u"]).j.sum()
    assert len(totals.head(24)) == 24


@reproduces("persist")
def a_split_groupby(lazy):
    totals = lazy(FRAME).repartition(npartitions=24).groupby(["k", "u"]).j.sum()
    assert len(dask.persist(totals)[0].compute()) == 24


@reproduces(ON_WORKERS)
def a_shuffle_on_workers(lazy):
    frame = decimals(9, 2)
    assert (
        lazy(frame).shuffle("k", shuffle_method="p2p").persist().compute().d.dtype == frame.d.dtype
    )


@reproduces(ON_WORKERS)
def a_shuffled_index(lazy):
    frame = decimals(9, 2)
    for keys in ["d"], ["k", "d"]:
        totals = lazy(frame).groupby(keys).u.sum(split_out=2, shuffle_method="p2p")
        found = totals.persist().compute().sort_index()
        assert_same(found.reset_index(), frame.groupby(keys).u.sum().reset_index())


@reproduces("property locks")
def a_wait_for_another_thread(lazy):
    """One step's ``divisions`` waits, as a sort's do, for a thread that asks for another's."""
    waiting, asked = ((lazy(FRAME) + n).expr for n in (7, 8))
    other = threading.Thread(target=getattr, args=(asked, "divisions"))

    def wait():
        other.start()
        other.join(timeout=3)
        return (other.is_alive(),)

    vars(waiting)["_divisions"] = wait
    assert waiting.divisions == (False,)


@reproduces("large integers")
def integers_beside_a_partition_with_nulls(lazy):
    def ids(part):
        return part.assign(id=np.nan if part.u.iloc[0] == 0 else 2**53 + 1)

    frame = lazy(FRAME).repartition(npartitions=3).map_partitions(ids)
    assert set(map(int, frame.compute().id.dropna())) == {2**53 + 1}


def outcome(reproducer):
    """Return how a reproducer fails on Dask alone, or None if it passes."""
    try:
        reproducer(lambda frame: dd.from_pandas(frame, 3))
    except Exception as error:
        return repr(error)[:200]
    return None


def functions_of_dask():
    """Return what Dask's and distributed's modules and their classes hold that can be called."""
    modules = [
        x for name, x in sys.modules.items() if name.split(".")[0] in ("dask", "distributed")
    ]
    classes = [x for module in modules for x in vars(module).values() if isinstance(x, type)]
    owners = modules + [x for x in classes if x.__module__.startswith(("dask", "distributed"))]
    return {
        owner: {n: x for n, x in vars(owner).items() if callable(x) or type(x) is cached_property}
        for owner in owners
    }


def main():
    found = {}
    for patch, cases in REPRODUCERS.items():
        if patch != ON_WORKERS:
            found[patch] = {name: outcome(case) for name, case in cases.items()}
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, **loopback):
        cases = REPRODUCERS[ON_WORKERS]
        found[ON_WORKERS] = {name: outcome(case) for name, case in cases.items()}
    assert "djoin" not in sys.modules

    for late in "dataframe.dask_expr._indexing", "dataframe.tseries.resample", "bag":
        import_module(f"dask.{late}")
    before = functions_of_dask()
    djoin = import_module("djoin")
    for name in djoin.__all__:
        getattr(djoin, name)
    after = functions_of_dask()
    changed = [
        f"{owner.__name__}.{name}"
        for owner in before
        for name, value in after[owner].items()
        if before[owner].get(name) is not value
    ]
    print(json.dumps({"outcomes": found, "changed": changed}))


if __name__ == "__main__":
    main()
