"""TPC-H's 20 queries that join, as a user of Dask would write them. ``sql.py`` has their SQL.

Each takes a function that reads a table and one that joins two frames, so that the same code runs
on djoin and on stock Dask. They use only the kinds of join that pandas has.
"""

from collections.abc import Callable

import dask.dataframe as dd
import pandas as pd

from benchmarks.tpch.shapes import Frame, revenue, within

Read, Join = Callable[[str], Frame], Callable[..., Frame]


def _in_region(read: Read, join: Join, name: str) -> Frame:
    region = read("region")
    return join(read("nation"), region[region.r_name == name], "n_regionkey", "r_regionkey")


def _suppliers_in(read: Read, join: Join, name: str) -> Frame:
    nation = read("nation")
    return join(read("supplier"), nation[nation.n_name == name], "s_nationkey", "n_nationkey")


def q2(read: Read, join: Join) -> Frame:
    part = read("part")
    part = part[(part.p_size == 15) & part.p_type.str.endswith("BRASS")]
    f = join(read("supplier"), _in_region(read, join, "EUROPE"), "s_nationkey", "n_nationkey")
    f = join(read("partsupp"), f, "ps_suppkey", "s_suppkey")
    f = join(part, f, "p_partkey", "ps_partkey")
    cheapest = f.groupby("p_partkey").ps_supplycost.min().reset_index()
    cheapest.columns = ["partkey", "lowest"]
    f = join(f, cheapest, "p_partkey", "partkey")
    shown = ["s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr"]
    f = f[f.ps_supplycost == f.lowest][[*shown, "s_address", "s_phone", "s_comment"]]
    by = ["s_acctbal", "n_name", "s_name", "p_partkey"]
    return f.sort_values(by, ascending=[False, True, True, True]).head(100, compute=False)


def q3(read: Read, join: Join) -> Frame:
    customer, orders, items = read("customer"), read("orders"), read("lineitem")
    day = pd.Timestamp("1995-03-15")
    customer = customer[customer.c_mktsegment == "BUILDING"]
    f = join(customer, orders[orders.o_orderdate < day], "c_custkey", "o_custkey")
    f = join(f, items[items.l_shipdate > day], "o_orderkey", "l_orderkey")
    f["revenue"] = revenue(f)
    f = f.groupby(["l_orderkey", "o_orderdate", "o_shippriority"]).revenue.sum().reset_index()
    f = f.sort_values(["revenue", "o_orderdate"], ascending=[False, True]).head(10, compute=False)
    return f[["l_orderkey", "revenue", "o_orderdate", "o_shippriority"]]


def q4(read: Read, join: Join) -> Frame:
    orders, items = read("orders"), read("lineitem")
    orders = orders[within(orders.o_orderdate, "1993-07-01", "1993-10-01")]
    late = items.query("l_commitdate < l_receiptdate")[["l_orderkey"]].drop_duplicates()
    counts = join(orders, late, "o_orderkey", "l_orderkey").groupby("o_orderpriority").size()
    return counts.to_frame("order_count").reset_index().sort_values("o_orderpriority")


def q5(read: Read, join: Join) -> Frame:
    orders = read("orders")
    orders = orders[within(orders.o_orderdate, "1994-01-01", "1995-01-01")]
    f = join(_in_region(read, join, "ASIA"), read("customer"), "n_nationkey", "c_nationkey")
    f = join(f, orders, "c_custkey", "o_custkey")
    f = join(f, read("lineitem"), "o_orderkey", "l_orderkey")
    f = join(f, read("supplier"), ["l_suppkey", "n_nationkey"], ["s_suppkey", "s_nationkey"])
    f["revenue"] = revenue(f)
    return f.groupby("n_name").revenue.sum().reset_index().sort_values("revenue", ascending=False)


def q7(read: Read, join: Join) -> Frame:
    nation, items = read("nation"), read("lineitem")
    items = items[within(items.l_shipdate, "1995-01-01", "1997-01-01")]
    items = items.assign(l_year=items.l_shipdate.dt.year, revenue=revenue(items))

    def shipped(source: str, target: str) -> Frame:
        buyers = join(
            read("customer"), nation[nation.n_name == target], "c_nationkey", "n_nationkey"
        )
        orders = join(buyers, read("orders"), "c_custkey", "o_custkey")
        orders = orders.rename(columns={"n_name": "cust_nation"})[["o_orderkey", "cust_nation"]]
        sellers = _suppliers_in(read, join, source).rename(columns={"n_name": "supp_nation"})
        f = join(sellers, items, "s_suppkey", "l_suppkey")
        return join(f, orders, "l_orderkey", "o_orderkey")

    f = dd.concat([shipped("FRANCE", "GERMANY"), shipped("GERMANY", "FRANCE")])
    keys = ["supp_nation", "cust_nation", "l_year"]
    return f.groupby(keys).revenue.sum().reset_index().sort_values(keys)


def q8(read: Read, join: Join) -> Frame:
    part, orders = read("part"), read("orders")
    part = part[part.p_type == "ECONOMY ANODIZED STEEL"]
    orders = orders[within(orders.o_orderdate, "1995-01-01", "1997-01-01")]
    sellers = read("nation")[["n_nationkey", "n_name"]]
    sellers.columns = ["seller_key", "seller"]
    f = join(part, read("lineitem"), "p_partkey", "l_partkey")
    f = join(f, read("supplier"), "l_suppkey", "s_suppkey")
    f = join(f, orders, "l_orderkey", "o_orderkey")
    f = join(f, read("customer"), "o_custkey", "c_custkey")
    f = join(f, _in_region(read, join, "AMERICA"), "c_nationkey", "n_nationkey")
    f = join(f, sellers, "s_nationkey", "seller_key")
    f["o_year"] = f.o_orderdate.dt.year
    f["volume"] = revenue(f)
    f["brazil"] = f.volume.where(f.seller == "BRAZIL", 0)
    f = f.groupby("o_year").agg({"brazil": "sum", "volume": "sum"}).reset_index()
    f["mkt_share"] = f.brazil / f.volume
    return f[["o_year", "mkt_share"]].sort_values("o_year")


def q9(read: Read, join: Join) -> Frame:
    part = read("part")
    f = join(part[part.p_name.str.contains("green")], read("partsupp"), "p_partkey", "ps_partkey")
    f = join(f, read("supplier"), "ps_suppkey", "s_suppkey")
    f = join(f, read("lineitem"), ["ps_partkey", "ps_suppkey"], ["l_partkey", "l_suppkey"])
    f = join(f, read("orders"), "l_orderkey", "o_orderkey")
    f = join(f, read("nation"), "s_nationkey", "n_nationkey")
    f = f.assign(o_year=f.o_orderdate.dt.year, amount=revenue(f) - f.ps_supplycost * f.l_quantity)
    f = f.rename(columns={"n_name": "nation"})
    f = f.groupby(["nation", "o_year"]).agg(sum_profit=("amount", "sum")).reset_index()
    return f.sort_values(["nation", "o_year"], ascending=[True, False])


def q10(read: Read, join: Join) -> Frame:
    f = join(read("orders"), read("lineitem"), "o_orderkey", "l_orderkey")
    f = join(f, read("customer"), "o_custkey", "c_custkey")
    f = join(f, read("nation"), "c_nationkey", "n_nationkey")
    f = f[within(f.o_orderdate, "1993-10-01", "1994-01-01") & (f.l_returnflag == "R")]
    f["revenue"] = revenue(f)
    first, last = ["c_custkey", "c_name"], ["c_acctbal", "n_name", "c_address", "c_phone"]
    f = f.groupby([*first, *last, "c_comment"]).revenue.sum().reset_index()
    return f.nlargest(20, "revenue")[[*first, "revenue", *last, "c_comment"]]


def q11(read: Read, join: Join) -> Frame:
    f = join(read("partsupp"), _suppliers_in(read, join, "GERMANY"), "ps_suppkey", "s_suppkey")
    f["worth"] = f.ps_supplycost * f.ps_availqty
    totals = f.groupby("ps_partkey").worth.sum().reset_index()
    return totals[totals.worth > f.worth.sum() * 0.00005].sort_values("worth", ascending=False)


def q12(read: Read, join: Join) -> Frame:
    f = join(read("orders"), read("lineitem"), "o_orderkey", "l_orderkey")
    f = f[f.l_shipmode.isin(["MAIL", "SHIP"]) & within(f.l_receiptdate, "1994-01-01", "1995-01-01")]
    f = f[(f.l_commitdate < f.l_receiptdate) & (f.l_shipdate < f.l_commitdate)]
    urgent = f.o_orderpriority.isin(["1-URGENT", "2-HIGH"])
    f = f.assign(high=urgent.astype("int64"), low=(~urgent).astype("int64"))
    return f.groupby("l_shipmode")[["high", "low"]].sum().reset_index().sort_values("l_shipmode")


def q13(read: Read, join: Join) -> Frame:
    orders = read("orders")
    orders = orders[~orders.o_comment.str.contains("special.*requests")]
    f = join(read("customer"), orders, "c_custkey", "o_custkey", "left")
    f = f.groupby("c_custkey").o_orderkey.count().to_frame("c_count").reset_index()
    f = f.groupby("c_count").size().to_frame("custdist").reset_index()
    return f.sort_values(["custdist", "c_count"], ascending=False)


def q14(read: Read, join: Join) -> Frame:
    f = join(read("lineitem"), read("part"), "l_partkey", "p_partkey")
    f = f[within(f.l_shipdate, "1995-09-01", "1995-10-01")]
    f["revenue"] = revenue(f)
    f["promoted"] = f.revenue.where(f.p_type.str.startswith("PROMO"), 0)
    return 100 * f.promoted.sum() / f.revenue.sum()


def q15(read: Read, join: Join) -> Frame:
    f = read("lineitem")
    f = f[within(f.l_shipdate, "1996-01-01", "1996-04-01")]
    totals = f.assign(total=revenue(f)).groupby("l_suppkey").total.sum().reset_index()
    f = join(read("supplier"), totals, "s_suppkey", "l_suppkey")
    f = f[f.total == f.total.max()]
    return f[["s_suppkey", "s_name", "s_address", "s_phone", "total"]].sort_values("s_suppkey")


def q16(read: Read, join: Join) -> Frame:
    supplier = read("supplier")
    disliked = supplier[supplier.s_comment.str.contains("Customer.*Complaints")].s_suppkey
    f = join(read("partsupp"), read("part"), "ps_partkey", "p_partkey")
    f = f[
        (f.p_brand != "Brand#45")
        & ~f.p_type.str.startswith("MEDIUM POLISHED")
        & f.p_size.isin([49, 14, 23, 45, 19, 3, 36, 9])
        & ~f.ps_suppkey.isin(disliked.repartition(npartitions=1))
    ]
    keys = ["p_brand", "p_type", "p_size"]
    f = f.groupby(keys).ps_suppkey.nunique().to_frame("supplier_cnt").reset_index()
    return f.sort_values(["supplier_cnt", *keys], ascending=[False, True, True, True])


def q17(read: Read, join: Join) -> Frame:
    items = read("lineitem")
    usual = items.groupby("l_partkey").l_quantity.mean().reset_index()
    usual = usual.rename(columns={"l_partkey": "partkey", "l_quantity": "usual"})
    f = join(items, read("part"), "l_partkey", "p_partkey")
    f = join(f, usual, "l_partkey", "partkey")
    f = f[(f.p_brand == "Brand#23") & (f.p_container == "MED BOX") & (f.l_quantity < 0.2 * f.usual)]
    return f.l_extendedprice.sum() / 7


def q18(read: Read, join: Join) -> Frame:
    items = read("lineitem")
    totals = items.groupby("l_orderkey").l_quantity.sum().reset_index()
    large = totals[totals.l_quantity > 300][["l_orderkey"]].rename(columns={"l_orderkey": "key"})
    f = join(read("orders"), large, "o_orderkey", "key")
    f = join(f, items, "o_orderkey", "l_orderkey")
    f = join(f, read("customer"), "o_custkey", "c_custkey")
    keys = ["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice"]
    f = f.groupby(keys).l_quantity.sum().reset_index()
    f = f.sort_values(["o_totalprice", "o_orderdate"], ascending=[False, True])
    return f.head(100, compute=False)


def q19(read: Read, join: Join) -> Frame:
    f = join(read("lineitem"), read("part"), "l_partkey", "p_partkey")

    def offer(brand: int, containers: list[str], least: int, largest: int) -> Frame:
        return (
            (f.p_brand == f"Brand#{brand}")
            & f.p_container.isin(containers)
            & f.l_quantity.between(least, least + 10)
            & f.p_size.between(1, largest)
            & f.l_shipmode.isin(["AIR", "AIR REG"])
            & (f.l_shipinstruct == "DELIVER IN PERSON")
        )

    f = f[
        offer(12, ["SM CASE", "SM BOX", "SM PACK", "SM PKG"], 1, 5)
        | offer(23, ["MED BAG", "MED BOX", "MED PKG", "MED PACK"], 10, 10)
        | offer(34, ["LG CASE", "LG BOX", "LG PACK", "LG PKG"], 20, 15)
    ]
    return revenue(f).sum()


def q20(read: Read, join: Join) -> Frame:
    part, items, keys = read("part"), read("lineitem"), ["l_partkey", "l_suppkey"]
    items = items[within(items.l_shipdate, "1994-01-01", "1995-01-01")]
    sold = items.groupby(keys).l_quantity.sum().reset_index()
    forest = part[part.p_name.str.startswith("forest")][["p_partkey"]]
    f = join(read("partsupp"), forest, "ps_partkey", "p_partkey")
    f = join(f, sold, ["ps_partkey", "ps_suppkey"], keys)
    stocked = f[f.ps_availqty > 0.5 * f.l_quantity][["ps_suppkey"]].drop_duplicates()
    f = join(_suppliers_in(read, join, "CANADA"), stocked, "s_suppkey", "ps_suppkey")
    return f[["s_name", "s_address"]].sort_values("s_name")


def q21(read: Read, join: Join) -> Frame:
    items, orders = read("lineitem"), read("orders")
    late = items[items.l_receiptdate > items.l_commitdate]

    def suppliers_per_order(rows: Frame, name: str) -> Frame:
        counts = rows.groupby("l_orderkey").l_suppkey.nunique().reset_index()
        return counts.rename(columns={"l_orderkey": f"{name}_key", "l_suppkey": name})

    f = join(late, suppliers_per_order(items, "involved"), "l_orderkey", "involved_key")
    f = join(f, suppliers_per_order(late, "delayed"), "l_orderkey", "delayed_key")
    f = join(f, _suppliers_in(read, join, "SAUDI ARABIA"), "l_suppkey", "s_suppkey")
    f = join(f, orders, "l_orderkey", "o_orderkey")
    f = f[(f.involved > 1) & (f.delayed == 1) & (f.o_orderstatus == "F")]
    f = f.groupby("s_name").size().to_frame("numwait").reset_index()
    return f.sort_values(["numwait", "s_name"], ascending=[False, True]).head(100, compute=False)


def q22(read: Read, join: Join) -> Frame:
    f = read("customer")
    f["code"] = f.c_phone.str[:2]
    f = f[f.code.isin(["13", "31", "23", "29", "30", "18", "17"])]
    f = f[f.c_acctbal > f[f.c_acctbal > 0].c_acctbal.mean()]
    buyers = read("orders")[["o_custkey"]].drop_duplicates()
    f = join(f, buyers, "c_custkey", "o_custkey", "left")
    f = f[f.o_custkey.isna()].groupby("code").c_acctbal.agg(["size", "sum"])
    return f.reset_index().sort_values("code")


QUERIES: dict[str, Callable[[Read, Join], Frame]] = {
    query.__name__: query
    for query in (
        *(q2, q3, q4, q5, q7, q8, q9, q10, q11, q12),
        *(q13, q14, q15, q16, q17, q18, q19, q20, q21, q22),
    )
}
