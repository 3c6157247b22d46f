"""The head and the tail of a sort above a join are pandas', and are found without the sort."""

from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.dataframe.dask_expr import _shuffle

import djoin
from tests.support import cut, in_turns, parquet_reads

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(3)
LENGTH = 120


def with_nulls(values, dtype):
    return pd.Series(values, dtype=dtype).mask(RNG.random(LENGTH) < 0.15)


def numbers():
    return RNG.integers(0, 30, LENGTH)


LEFT = pd.DataFrame(
    {
        "k": np.arange(LENGTH) % 6,
        "v": RNG.permutation(LENGTH),
        "rising": with_nulls(np.arange(LENGTH), "float64"),
        "float": with_nulls(numbers() / 4, "float64"),
        "int": with_nulls(numbers(), "Int64"),
        "text": with_nulls([f"t{x}" for x in numbers()], "str"),
        "time": with_nulls(numbers().astype("M8[D]"), "datetime64[us]"),
        "grade": with_nulls(RNG.choice([*"abc"], LENGTH), pd.CategoricalDtype([*"cab"], True)),
        "price": with_nulls(
            [Decimal(int(x)) / 100 for x in numbers()], pd.ArrowDtype(pa.decimal128(3, 3))
        ),
    }
)
RIGHT = pd.DataFrame({"k": range(6), "w": [5, 3, 1, 0, 2, 4]})
JOINED = LEFT.merge(RIGHT, on="k")
KEYS = ["rising", "float", "int", "text", "time", "grade", "price"]


def joined(parts=10):
    return djoin.join(cut(LEFT, parts), RIGHT, "k")


def assert_same(found, expected, index=False):
    found = found.compute() if hasattr(found, "compute") else found
    if not index:  # A join numbers each partition's rows from 0.
        found, expected = found.reset_index(drop=True), expected.reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected))


@pytest.fixture
def no_full_sort(monkeypatch):
    def refuse(*args):
        raise AssertionError("Every row is being sorted.")

    monkeypatch.setattr(_shuffle, "_get_divisions", refuse)


def test_the_head_of_a_filtered_join(no_full_sort):
    def work(frame):
        return frame[frame.v % 2 == 0].sort_values("v").head(40)

    assert len(work(joined(6))) == 40
    assert_same(work(joined(6)), work(JOINED))


def test_it_is_a_step_of_the_pipeline():
    def work(frame, top, join):
        best = top(frame.assign(u=frame.v * frame.w).sort_values(["u", "v"], ascending=False))
        return join(best[best.k > 0], RIGHT.rename(columns={"w": "again"}))

    lazy = work(joined(), lambda x: x.head(9, compute=False), djoin.join)
    tree = str(djoin.explain(lazy)).partition("pipeline")[2]
    assert tree.index("filter k > 0") < tree.index("first 9 by u, v, fused")
    found, expected = lazy.compute(), work(JOINED, lambda x: x.head(9), pd.merge)
    assert_same(found.sort_values("v"), expected.sort_values("v"))


def test_it_keeps_the_index_and_the_order_of_ties(no_full_sort):
    expected = joined().compute().sort_values("w", kind="stable")
    assert_same(joined().sort_values("w").head(30), expected.head(30), index=True)
    assert_same(joined().sort_values("w").tail(30), expected.tail(30), index=True)


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("na_position", ["first", "last"])
@pytest.mark.parametrize("ascending", [True, False, [True, False], [False, True]])
def test_every_order_of_every_type(no_full_sort, key, na_position, ascending):
    options = {"ascending": ascending, "na_position": na_position}
    found, expected = (x.sort_values([key, "v"], **options) for x in (joined(), JOINED))
    assert_same(found.head(40), expected.head(40))
    assert_same(found.tail(40), expected.tail(40))


@pytest.mark.parametrize("count", [0, 1, 40, 500, -7])
@pytest.mark.parametrize("parts", [1, 70])
def test_any_count_with_ignore_index(no_full_sort, count, parts):
    found, expected = (x.sort_values("v", ignore_index=True) for x in (joined(parts), JOINED))
    assert_same(found.head(count), expected.head(count), index=True)
    assert_same(found.tail(count), expected.tail(count), index=True)


@pytest.mark.parametrize("npartitions", [1, 2, -1])
def test_a_lazy_head_of_some_partitions(no_full_sort, npartitions):
    found = joined().sort_values("v").head(40, npartitions=npartitions, compute=False)
    expected = JOINED.sort_values("v").head(40)
    assert len(found) == 40
    assert found.w.sum().compute() == expected.w.sum()
    assert_same(found.head(30), expected.head(30))
    assert_same(found.tail(3), expected.tail(3))
    assert_same(found[["w"]].persist(), expected[["w"]])


def test_a_head_of_a_head_of_all_partitions():
    assert_same(joined().head(40, npartitions=-1, compute=False).head(30), JOINED.head(30))


def test_a_sort_function_and_its_arguments(no_full_sort):
    def by_w_first(frame, by, **options):
        return frame.sort_values(["w", *by], **options)

    found = joined().sort_values("v", sort_function=by_w_first)
    assert_same(found.float.head(40), JOINED.sort_values(["w", "v"]).float.head(40))
    found = joined().sort_values("v", sort_function_kwargs={"key": np.negative})
    assert_same(found.tail(40), JOINED.sort_values("v", key=np.negative).tail(40))


def test_categories_that_each_partition_finds_for_itself(no_full_sort):
    def work(frame):
        return frame.astype({"text": "category"}).sort_values(["text", "v"]).v.head(40)

    assert_same(work(joined()), work(JOINED))


@pytest.mark.parametrize("drop", [True, False])
@pytest.mark.parametrize("key", ["v", "text"])
def test_set_index(no_full_sort, drop, key):
    found = joined().set_index(key, drop=drop)
    expected = JOINED.set_index(key, drop=drop).sort_index(kind="stable")
    assert_same(found.head(40), expected.head(40), index=True)
    assert_same(found.w.tail(40), expected.w.tail(40), index=True)
    assert found.index.head(40).equals(expected.index[:40])


# Dask alone finds the head of these without sorting, too.
ROW_WISE = {
    "a selection": lambda f: f[["w", "text"]],
    "a series": lambda f: f.w,
    "arithmetic": lambda f: f.w * 2 + f.k,
    "assign": lambda f: f.assign(z=f.w + f.k, one=1),
    "reset_index": lambda f: f.reset_index(drop=True),
    "rename": lambda f: f.rename(columns={"v": "u"}).drop(columns="k"),
    "fillna": lambda f: f.fillna({"float": 0}).float,
    "isin": lambda f: f.assign(z=f.w.isin([1, 2])),
    "a filter": lambda f: f[f.w > 1],
    "a filter and a selection": lambda f: f[f.w > 1][["k"]],
}
OTHERS = {
    "a filter of a selection": lambda f: (g := f[["w", "k"]])[g.w > 1],
    "a filter of a new column": lambda f: (g := f.assign(z=f.w + f.k))[g.z > 4],
    "dropna": lambda f: f.dropna(subset=["int"]),
    "query": lambda f: f.query("w > 1"),
    "a total": lambda f: f.assign(z=f.w - f.w.max()),
    "a running total": lambda f: f.assign(z=f.w.cumsum()),
    "a series of running totals": lambda f: f.w.cumsum(),
    "persist": lambda f: f.persist() if hasattr(f, "persist") else f,
    "dask.persist": lambda f: dask.persist(f, traverse=False)[0][["w"]],
}


def check_between(step, source):
    found, expected = (step(x.sort_values(["k", "v"])) for x in (source, JOINED))
    assert_same(found.head(40), expected.head(40))
    assert_same(found.tail(40), expected.tail(40))


@pytest.mark.parametrize("step", ROW_WISE)
def test_a_row_wise_step_after_the_sort(no_full_sort, step):
    check_between(ROW_WISE[step], joined())
    check_between(ROW_WISE[step], joined().dropna(subset=["k"]).persist())


@pytest.mark.parametrize("step", OTHERS)
def test_any_other_step_after_the_sort(step):
    check_between(OTHERS[step], joined())


def test_an_index_from_a_series():
    found = (frame := joined()).set_index(frame.v * 2)
    assert_same(found.head(40), JOINED.set_index(JOINED.v * 2).sort_index().head(40), index=True)


@pytest.mark.parametrize(
    ("key", "na_position", "ascending"), in_turns(2, KEYS, ["first", "last"], [True, False])
)
def test_null_keys_in_a_whole_sort(key, na_position, ascending):
    options = {"ascending": ascending, "na_position": na_position}
    found, expected = (x.sort_values([key, "v"], **options) for x in (joined(4), JOINED))
    assert_same(found.persist(), expected)


def test_tied_rows_stay_whole(no_full_sort):
    ordered = joined().sort_values("k")
    found = ordered.assign(z=ordered.v + 1).head(30)
    assert_same(found, JOINED.sort_values("k", kind="stable").head(30).eval("z = v + 1"))


def test_a_top_n_as_the_input_of_a_join():
    top = joined().sort_values("v").head(40, compute=False)[["v", "k"]]
    assert sorted(djoin.join(top, RIGHT, "k").v.compute()) == list(range(40))


def test_only_the_needed_columns_are_read(no_full_sort, tmp_path, monkeypatch):
    LEFT.to_parquet(tmp_path / "left.parquet")
    ordered = djoin.read(tmp_path / "left.parquet").sort_values("v")
    reads = parquet_reads(monkeypatch)
    assert_same(ordered.float.head(40), LEFT.sort_values("v").float.head(40))
    assert {name for table in reads for name in table.column_names} == {"v", "float"}


def test_on_workers(client):
    for step in ROW_WISE["assign"], OTHERS["dropna"], OTHERS["persist"]:
        check_between(step, joined())
    options = {"by": ["text", "v"], "ascending": [False, True], "na_position": "first"}
    expected = JOINED.sort_values(**options).head(40)
    assert_same(joined().persist().sort_values(**options).head(40), expected)


def test_a_sort_with_no_join_is_left_to_dask():
    head = dd.from_pandas(LEFT, 3).sort_values("v").head(40, compute=False)
    assert type(head.simplify().expr).__name__ == "NFirst"
