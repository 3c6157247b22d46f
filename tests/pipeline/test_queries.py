"""Whole queries give pandas' rows, order and dtypes, and say which steps are left to Dask."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from tests.pipeline.test_fuzz import spread_few_rows
from tests.support import cut, parquet_reads, rows

FRAME = pd.DataFrame(
    {
        "k": range(12),
        "g": pd.array([1, 1, None, 2, 2, 2, None, 3, 3, 1, 4, 4], "Int64"),
        "s": pd.array(["b", None, "a", "c", None, "b", "b", "a", "d", "b", None, "e"], "str"),
        "c": pd.Categorical(list("zyxzyxzyxzyy"), list("zyxw")),
        "x": [0.1, 0.1, 2.5, np.nan, 4, 8, 1, 0.1, 0.1, 0.1, np.inf, -np.inf],
        "large": np.arange(12) * 10**17 // 12,
    }
)


def joined(frame=FRAME):
    return djoin.join(cut(frame, 3), frame[["k"]], "k", broadcast="right")


def by_dask(frame):
    """The same rows, from a step that no pipeline takes over."""
    return frame.map_partitions(pd.DataFrame.copy)


def assert_equal(found, expected, ordered=True):
    found = found.compute() if dask.is_dask_collection(found) else found
    if not ordered:
        found, expected = found.sort_index(), expected.sort_index()
    test = pd.testing.assert_frame_equal if found.ndim == 2 else pd.testing.assert_series_equal
    test(found, expected)


@pytest.fixture(params=["few", "many"])
def sizes(request, monkeypatch):
    """Plan for these few rows, and as for many, which are exchanged and spilled."""
    if request.param == "many":
        spread_few_rows(monkeypatch)
    with dask.config.set({"djoin.partition-size": "100B"} if request.param == "many" else {}):
        yield


TOTALS = {
    "mean": lambda f: f.groupby("g").x.mean(),
    "var": lambda f: f.groupby("g").x.var(),
    "std of all": lambda f: f.groupby("s", dropna=False)[["x", "k"]].std(ddof=0),
    "both infinities": lambda f: f.groupby("g").x.sum(),
    "large integers": lambda f: f.groupby("g").large.agg(["mean", "std"]),
    "ends": lambda f: f.groupby("g").agg(a=("s", "first"), b=("x", "last"), c=("s", "max")),
    "categories": lambda f: f.groupby(["c", "s"]).k.sum(),
    "a computed key": lambda f: f.groupby(f.k % 3).large.max(),
    "a Series": lambda f: f.x.groupby(f.s).count(),
    "an unplanned key": lambda f: f.groupby(f.s.str.split().str.len().fillna(0.5)).k.sum(),
}


@pytest.mark.usefixtures("sizes")
@pytest.mark.parametrize("before", [lambda f: f, lambda f: f.query("k >= 0"), by_dask])
@pytest.mark.parametrize("name", TOTALS)
def test_a_groupby_is_pandas_own_whatever_comes_before_it(name, before):
    lazy = TOTALS[name](before(joined()))
    assert "groupby" not in dict(djoin.explain(lazy).fallbacks)
    assert_equal(lazy, TOTALS[name](FRAME), ordered=lazy.npartitions == 1)


@pytest.mark.usefixtures("sizes")
@pytest.mark.parametrize("before", [lambda f: f, by_dask])
@pytest.mark.parametrize("dropna", [True, False])
def test_distinct_values_and_their_counts(before, dropna):
    for step in (
        lambda f: f.groupby("g", dropna=dropna).s.nunique(),
        lambda f: f.groupby("g").s.value_counts(),
        lambda f: f.s.value_counts(dropna=dropna),
    ):
        assert_equal(step(before(joined())), step(FRAME), ordered=False)
    assert before(joined()).s.value_counts().head(1).to_dict() == {"b": 4}
    assert before(joined()).s.nunique().compute() == 5


def test_one_of_a_frames_totals_can_be_looked_up():
    assert joined()[["k", "large"]].sum().loc["k"].compute().tolist() == [66]


def test_an_estimate_of_combined_keys_adds_no_partitions(shop):
    pairs = djoin.join(shop.sales, shop.sales, on="day")
    with dask.config.set({"djoin.partition-size": "1kB"}), pytest.MonkeyPatch.context() as patch:
        patch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**23)
        assert pairs.partitions[:2].groupby(["item_x", "item_y"]).size().npartitions == 1


@pytest.mark.parametrize("exchange", ["tasks", "storage"])
def test_groups_and_sorted_rows_go_by_any_exchange(exchange, tmp_path, monkeypatch):
    spread_few_rows(monkeypatch)
    settings = {"exchange": exchange, "exchange-directory": tmp_path, "partition-size": "100B"}

    def query(f):
        totals = f.groupby(["s", "c"], dropna=False).x.agg(["std", "first"]).reset_index()
        return totals.sort_values(["s", "c"])

    with dask.config.set({f"djoin.{name}": value for name, value in settings.items()}):
        assert rows(query(joined()).round(9)) == rows(query(FRAME).round(9))


def test_equal_values_have_no_variance():
    assert joined().groupby("g").x.std().compute()[1] == 0


@pytest.mark.parametrize("step", [lambda f: f, lambda f: f[f.k > 99]], ids=["rows", "no rows"])
def test_totals_with_no_key(step):
    for total in (
        lambda f: f.large.sum(),
        lambda f: f.k.min(),
        lambda f: f.g.mean(),
        lambda f: f.k.var(ddof=0),
        lambda f: f.s.count(),
        lambda f: (f.k > 3).any(),
        lambda f: (f.k > 3).all(),
    ):
        lazy, expected = total(step(joined())), total(step(FRAME))
        assert "total: " in str(djoin.explain(lazy))
        found = lazy.compute()
        assert pd.isna(found) if pd.isna(expected) else found == pytest.approx(expected)
    assert_equal(step(joined())[["k", "large"]].sum(), step(FRAME)[["k", "large"]].sum())


@pytest.mark.usefixtures("sizes")
def test_a_sum_that_its_narrow_type_cannot_hold_stays_wide(monkeypatch):
    monkeypatch.setattr("djoin.frame.exec.rows.MANY_ROWS", 0)
    frame = pd.DataFrame({"k": range(9), "g": [0] * 6 + [1, 2, 3], "v": np.full(9, 100, "int8")})
    names = pd.DataFrame({"v": [100, 600, 88], "name": ["one", "six", "wrapped"]})
    sums, expected = (f.groupby("g").v.sum().reset_index() for f in (joined(frame), frame))
    assert rows(sums[sums.v > 120]) == rows(expected[expected.v > 120])
    assert rows(sums.assign(half=sums.v // 2)) == rows(expected.assign(half=expected.v // 2))
    assert sums.sort_values("v").tail(1).v.tolist() == [600]
    for strategy in "broadcast", "shuffle":
        assert rows(djoin.join(sums, names, "v", strategy=strategy)) == rows(expected.merge(names))


def test_integers_that_dasks_merge_has_given_nulls():
    right = pd.DataFrame({"k": range(0, 12, 2), "n": [1, 1, 2, 2, 3, 3]})
    lazy, expected = (f.merge(right, how="left", on="k") for f in (joined(), FRAME))
    for step in lambda f: f.groupby("n").k.sum(), lambda f: f.groupby("s").n.max():
        assert step(lazy).compute().dropna().to_dict() == step(expected).dropna().to_dict()


@pytest.mark.usefixtures("sizes")
def test_groups_that_tie_come_as_in_pandas():
    frame = pd.DataFrame({"k": range(12), "a": np.arange(12)[::-1] // 2, "b": np.arange(12) % 2})
    for step in (
        lambda groups: groups.size().nlargest(3),
        lambda groups: groups.size().reset_index().drop_duplicates("b").set_index("a"),
        lambda groups: groups.k.sum().reset_index().groupby("b").k.last(),
    ):
        assert_equal(
            step(joined(frame).groupby(["a", "b"])), step(frame.groupby(["a", "b"])), False
        )


@pytest.mark.usefixtures("sizes")
def test_the_tail_of_a_renumbered_sort_counts_all_rows():
    assert joined().sort_values("large", ignore_index=True).tail(2).index.tolist() == [10, 11]


def test_two_computes_of_a_groupby_have_one_order_and_index(shop):
    wide = djoin.join(djoin.join(shop.sales, shop.stores), shop.items)
    totals, expected = (
        f.groupby(["brand", "region"]).agg(a=("qty", "sum"), b=("day", "max")).reset_index()
        for f in (wide, shop.wide)
    )
    assert list(totals.a) == list(expected.a)
    assert_equal(totals[totals.a > 90][["b"]], expected[expected.a > 90][["b"]])


@pytest.mark.usefixtures("sizes")
@pytest.mark.parametrize("nulls", ["first", "last"])
def test_a_sort_by_text_with_nulls_after_a_groupby(nulls):
    def query(f):
        totals = f.groupby(["s", "g"], dropna=False).k.sum().reset_index()
        return totals.sort_values(["s", "k"], na_position=nulls).reset_index(drop=True)

    assert rows(query(joined())) == rows(query(FRAME))
    assert_equal(query(joined()).head(5), query(FRAME).head(5))
    assert_equal(query(joined()).compute().reset_index(drop=True), query(FRAME))


def test_a_sort_keeps_each_first_key_in_one_partition_and_samples_nothing(shop, monkeypatch):
    spread_few_rows(monkeypatch)
    reads = parquet_reads(monkeypatch)
    ordered = djoin.join(shop.sales, shop.stores).sort_values(["store", "qty"], ascending=False)
    assert (ordered.npartitions, reads) == (shop.sales.npartitions, [])
    parts = dask.compute(*ordered.to_delayed())
    assert all(map(len, parts))
    assert sum(part.store.nunique() for part in parts) == 50
    expected = shop.frames["sales"].sort_values(["store", "qty"], ascending=False)
    assert pd.concat(parts)[list(expected)].to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("end", ["head", "tail"])
@pytest.mark.parametrize("span", [3, 500, 10**9])
def test_one_end_of_many_rows(ascending, end, span):
    rng = np.random.default_rng(span)
    values = pd.Series(rng.integers(0, span, 60_000), dtype=float).mask(rng.random(60_000) < 1e-4)
    frame = pd.DataFrame({"k": range(60_000), "v": values})
    found = getattr(joined(frame).sort_values("v", ascending=ascending), end)(20)
    expected = getattr(frame.sort_values("v", ascending=ascending, kind="stable"), end)(20)
    assert found.k.tolist() == expected.k.tolist()


@pytest.mark.usefixtures("sizes")
@pytest.mark.parametrize("keep", ["first", "last"])
def test_the_best_row_of_each_group_keeps_its_place(keep):
    def query(f):
        return f.sort_values("k", ascending=False).drop_duplicates("s", keep=keep).head(4)

    assert_equal(query(joined()).reset_index(drop=True), query(FRAME).reset_index(drop=True))


@pytest.mark.parametrize("groups", [5, 90_000, 10**12])
def test_a_partial_aggregate_may_pass_its_rows_on(groups):
    rng = np.random.default_rng(0)
    keys = {name: rng.integers(-groups, groups, 210_000) for name in "ab"}
    frame = pd.DataFrame({"k": range(210_000), **keys}).astype({"b": "Int64"})
    frame["b"] = frame.b.mask(frame.k % 1000 == 0)
    for by in ["a"], ["a", "b"]:
        found, expected = (f.groupby(by, dropna=False).k.sum() for f in (joined(frame), frame))
        assert_equal(found, expected, ordered=False)


def test_a_concat_gives_pandas_dtypes():
    other = pd.DataFrame({"k": [0.5], "extra": [7], "s": ["z"]})
    with dask.config.set({"dataframe.convert-string": False}):
        both = dd.concat([joined()[["k", "s", "large"]], other], ignore_index=True)
    assert not djoin.explain(both).fallbacks
    expected = pd.concat([FRAME[["k", "s", "large"]], other], ignore_index=True)
    assert_equal(both.compute().reset_index(drop=True), expected)


def test_rows_that_two_steps_read_are_made_once_for_both(shop, monkeypatch):
    def query(sales, stores, join):
        totals = join(sales, stores).groupby(["region", "day"]).qty.sum().reset_index()
        return join(totals[totals.day == 2], totals[totals.day == 3], on="region")

    lazy, reads = query(shop.sales, shop.stores, djoin.join), parquet_reads(monkeypatch)
    assert rows(lazy) == rows(query(shop.frames["sales"], shop.frames["stores"], pd.merge))
    assert sum(len(read) for read in reads if "qty" in read.column_names) == 2000


def test_sharing_rows_again_and_again_takes_linear_time():
    frame = joined()[["k", "large"]]
    for _ in range(16):
        frame = djoin.join(frame, frame[frame.k > 0][["k"]], "k")
    assert str(djoin.explain(frame)).count("inner join") < 20
    assert rows(frame) == rows(FRAME[1:][["k", "large"]])


def test_keys_pass_through_a_total_and_a_concat(shop, monkeypatch):
    both = dd.concat([shop.sales, shop.sales[shop.sales.qty > 4]])
    totals = both.groupby("day").qty.sum().reset_index()
    lazy, reads = djoin.join(totals, pd.DataFrame({"day": [3]})), parquet_reads(monkeypatch)
    sales = shop.frames["sales"].query("day == 3")
    assert lazy.compute().qty.tolist() == [sales.qty.sum() + sales.qty[sales.qty > 4].sum()]
    assert sum(len(read) for read in reads if "day" in read.column_names) == 2000


@pytest.mark.parametrize("how", ["inner", "left"])
def test_a_total_goes_below_a_join_that_only_adds_names(how):
    people = pd.DataFrame({"id": range(12_000)})
    people["name"] = people.id.astype(str).str.rjust(40, "x")
    orders = pd.DataFrame({"id": np.arange(60_000) % 11_000, "n": np.arange(60_000) % 7})
    totals = djoin.join(people, orders, how=how).groupby("name").n.agg(["count", "sum", "max"])
    assert "group by id" in str(djoin.explain(totals))
    expected = people.merge(orders, how=how).groupby("name").n.agg(["count", "sum", "max"])
    pd.testing.assert_frame_equal(totals.compute().astype(float), expected.astype(float))


def test_a_filter_by_a_total_stays_in_its_pipeline(shop):
    def query(f):
        above = f[f.qty > f.qty.mean()]
        return above.assign(share=above.qty / f.qty.sum()).groupby("store").share.sum()

    lazy = query(djoin.join(shop.sales, shop.stores))
    assert not djoin.explain(lazy).fallbacks
    assert_equal(lazy, query(shop.frames["sales"]))


def test_a_step_that_can_fail_sees_the_rows_as_written():
    frame = pd.DataFrame({"k": range(4), "text": ["1", "2", "x", "4"]})
    lazy = joined(frame)
    late = lazy.assign(n=lazy.text.astype("int64"))
    with pytest.raises(ValueError, match="x"):
        late[late.k < 2].n.sum().compute()
    early = lazy[lazy.k != 2]
    assert early.assign(n=early.text.astype("int64")).n.sum().compute() == 7


def test_explain_names_what_is_left_to_dask():
    copied = by_dask(joined())
    merged = djoin.join(copied[copied.k > 1], FRAME[["k"]]).merge(FRAME[["k"]])
    plan = djoin.explain(merged.groupby("g").x.prod())
    assert plan.fallbacks == [
        ("map_partitions", "it runs a function that djoin can't see into"),
        ("filter", "its input is left to Dask"),
        ("merge", "it is Dask's own, and not djoin.join"),
        ("groupby", "it takes the total prod"),
    ]
    lines = [line.strip(" │") for line in str(plan).splitlines()]
    at = lines.index("filter: left to Dask, since its input is left to Dask")
    assert "read a Dask frame" in "".join(lines[at - 2 : at])
    assert lines.index("groupby: left to Dask, since it takes the total prod") < at


def test_explain_names_the_steps_behind_a_total_that_a_filter_reads():
    frame = joined()
    kept = frame[frame.k < by_dask(joined()).k.max()].groupby("g").size()
    assert [name for name, _ in djoin.explain(kept).fallbacks] == ["map_partitions", "max"]


def test_explain_takes_a_query_with_no_join(shop):
    plan = djoin.explain(shop.sales.groupby("store").qty.sum().cumsum())
    assert (plan.strategy, plan.joins) == ("none", [])
    assert [name for name, _ in plan.fallbacks] == ["cumsum"]
    assert "group by store: sum(qty)" in str(plan)


def test_a_query_plans_as_the_same_mask_does(shop):
    wide = djoin.join(shop.sales, shop.items)
    plans = (str(djoin.explain(x.qty.sum())) for x in (wide.query("day == 7"), wide[wide.day == 7]))
    assert len(set(plans)) == 1


def test_three_text_keys_are_planned_on_a_cluster(client):
    frame = FRAME.assign(
        t=FRAME.s + "t", u=pd.array(list("uv") * 6, pd.ArrowDtype(pa.large_string()))
    )
    lazy = joined(frame).groupby(["s", "t", "u"]).k.sum()
    assert not djoin.explain(lazy).fallbacks
    assert_equal(lazy, frame.groupby(["s", "t", "u"]).k.sum())
