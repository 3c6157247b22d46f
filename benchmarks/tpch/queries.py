"""TPC-H's other queries that join. Each is frame code, and has its SQL as its docstring."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.tpch.shapes import Frame, revenue, within

Read, Join = Callable[[str], Frame], Callable[..., Frame]


@dataclass(frozen=True)
class Query:
    frame: Callable[[Read, Join], Frame]

    @property
    def sql(self) -> str:
        return str(self.frame.__doc__)


def _suppliers_in(read: Read, join: Join, name: str) -> Frame:
    nation = read("nation")
    return join(read("supplier"), nation[nation.n_name == name], "s_nationkey", "n_nationkey")


def q2(read: Read, join: Join) -> Frame:
    """with offers as (select * from part, partsupp, supplier, nation, region
    where p_partkey = ps_partkey and s_suppkey = ps_suppkey and s_nationkey = n_nationkey
    and n_regionkey = r_regionkey and r_name = 'EUROPE' and p_size = 15 and p_type like '%BRASS')
    select s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment from offers a
    where ps_supplycost = (select min(ps_supplycost) from offers where p_partkey = a.p_partkey)"""
    f = join(read("part"), read("partsupp"), "p_partkey", "ps_partkey")
    f = join(f, read("supplier"), "ps_suppkey", "s_suppkey")
    f = join(f, read("nation"), "s_nationkey", "n_nationkey")
    f = join(f, read("region"), "n_regionkey", "r_regionkey")
    f = f[(f.r_name == "EUROPE") & (f.p_size == 15) & f.p_type.str.endswith("BRASS")]
    keys = ["p_partkey", "ps_supplycost"]
    f = join(f, f.groupby("p_partkey").ps_supplycost.min().reset_index(), keys, keys)
    return f[
        [
            "s_acctbal",
            "s_name",
            "n_name",
            "p_partkey",
            "p_mfgr",
            "s_address",
            "s_phone",
            "s_comment",
        ]
    ]


def q4(read: Read, join: Join) -> Frame:
    """select o_orderpriority, count(*) from orders
    where o_orderdate >= '1993-07-01' and o_orderdate < '1993-10-01' and exists
    (from lineitem where l_orderkey = o_orderkey and l_commitdate < l_receiptdate) group by all"""
    orders, items = read("orders"), read("lineitem")
    orders = orders[within(orders.o_orderdate, "1993-07-01", "1993-10-01")]
    late = items[items.l_commitdate < items.l_receiptdate]
    return join(orders, late, "o_orderkey", "l_orderkey", "semi").groupby("o_orderpriority").size()


def q7(read: Read, join: Join) -> Frame:
    """select a.n_name, b.n_name, year(l_shipdate), sum(l_extendedprice * (1 - l_discount))
    from supplier, lineitem, orders, customer, nation a, nation b
    where s_suppkey = l_suppkey and o_orderkey = l_orderkey and c_custkey = o_custkey
    and s_nationkey = a.n_nationkey and c_nationkey = b.n_nationkey and a.n_name != b.n_name
    and a.n_name in ('FRANCE', 'GERMANY') and b.n_name in ('FRANCE', 'GERMANY')
    and l_shipdate >= '1995-01-01' and l_shipdate < '1997-01-01' group by all"""
    nation = read("nation")[["n_nationkey", "n_name"]]
    nation = nation[nation.n_name.isin(["FRANCE", "GERMANY"])]
    f = join(read("supplier"), read("lineitem"), "s_suppkey", "l_suppkey")
    f = join(f, read("orders"), "l_orderkey", "o_orderkey")
    f = join(f, read("customer"), "o_custkey", "c_custkey")
    f = join(f, nation, "s_nationkey", "n_nationkey")
    other = nation.rename(columns={"n_nationkey": "m_nationkey", "n_name": "m_name"})
    f = join(f, other, "c_nationkey", "m_nationkey")
    f = f[(f.n_name != f.m_name) & within(f.l_shipdate, "1995-01-01", "1997-01-01")]
    f = f.assign(year=f.l_shipdate.dt.year, volume=revenue(f))
    return f.groupby(["n_name", "m_name", "year"]).volume.sum()


def q11(read: Read, join: Join) -> Frame:
    """with stock as (select ps_partkey, sum(ps_supplycost * ps_availqty) as worth
    from partsupp, supplier, nation
    where ps_suppkey = s_suppkey and s_nationkey = n_nationkey and n_name = 'GERMANY' group by all)
    from stock where worth > (select sum(worth) * 0.00005 from stock)"""
    f = join(read("partsupp"), _suppliers_in(read, join, "GERMANY"), "ps_suppkey", "s_suppkey")
    worth = f.assign(worth=f.ps_supplycost * f.ps_availqty).groupby("ps_partkey").worth.sum()
    return worth[worth > worth.sum() * 0.00005]


def q12(read: Read, join: Join) -> Frame:
    """select l_shipmode, count_if(o_orderpriority in ('1-URGENT', '2-HIGH'))::bigint,
    count_if(o_orderpriority not in ('1-URGENT', '2-HIGH'))::bigint from orders, lineitem
    where o_orderkey = l_orderkey and l_shipmode in ('MAIL', 'SHIP')
    and l_commitdate < l_receiptdate and l_shipdate < l_commitdate
    and l_receiptdate >= '1994-01-01' and l_receiptdate < '1995-01-01' group by all"""
    f = join(read("orders"), read("lineitem"), "o_orderkey", "l_orderkey")
    f = f[f.l_shipmode.isin(["MAIL", "SHIP"]) & within(f.l_receiptdate, "1994-01-01", "1995-01-01")]
    f = f[(f.l_commitdate < f.l_receiptdate) & (f.l_shipdate < f.l_commitdate)]
    urgent = f.o_orderpriority.isin(["1-URGENT", "2-HIGH"])
    return f.assign(high=urgent, low=~urgent).groupby("l_shipmode")[["high", "low"]].sum()


def q13(read: Read, join: Join) -> Frame:
    """select orders, count(*) from (select c_custkey, count(o_orderkey) as orders from customer
    left join orders on c_custkey = o_custkey and o_comment not like '%special%requests%'
    group by all) group by all"""
    orders = read("orders")
    orders = orders[~orders.o_comment.str.contains("special.*requests")]
    f = join(read("customer"), orders, "c_custkey", "o_custkey", "left")
    return f.groupby("c_custkey").o_orderkey.count().to_frame().groupby("o_orderkey").size()


def q14(read: Read, join: Join) -> Frame:
    """select p_type like 'PROMO%', sum(l_extendedprice * (1 - l_discount)) from lineitem, part
    where l_partkey = p_partkey and l_shipdate >= '1995-09-01' and l_shipdate < '1995-10-01'
    group by all"""
    f = join(read("lineitem"), read("part"), "l_partkey", "p_partkey")
    f = f[within(f.l_shipdate, "1995-09-01", "1995-10-01")]
    f = f.assign(promotion=f.p_type.str.startswith("PROMO"), revenue=revenue(f))
    return f.groupby("promotion").revenue.sum()


def q15(read: Read, join: Join) -> Frame:
    """with totals as (select l_suppkey, sum(l_extendedprice * (1 - l_discount)) as total
    from lineitem where l_shipdate >= '1996-01-01' and l_shipdate < '1996-04-01' group by all)
    select s_suppkey, s_name, s_address, s_phone, total from supplier, totals
    where s_suppkey = l_suppkey qualify total = max(total) over ()"""
    f = read("lineitem")
    f = f[within(f.l_shipdate, "1996-01-01", "1996-04-01")]
    totals = f.assign(total=revenue(f)).groupby("l_suppkey").total.sum().reset_index()
    f = join(read("supplier"), totals, "s_suppkey", "l_suppkey")
    return f[f.total == f.total.max()][["s_suppkey", "s_name", "s_address", "s_phone", "total"]]


def q16(read: Read, join: Join) -> Frame:
    """select p_brand, p_type, p_size, count(distinct ps_suppkey) from partsupp, part
    where p_partkey = ps_partkey and p_brand != 'Brand#45' and p_type not like 'MEDIUM POLISHED%'
    and p_size in (49, 14, 23, 45, 19, 3, 36, 9) and ps_suppkey not in
    (select s_suppkey from supplier where s_comment like '%Customer%Complaints%') group by all"""
    supplier = read("supplier")
    disliked = supplier[supplier.s_comment.str.contains("Customer.*Complaints")][["s_suppkey"]]
    f = join(read("partsupp"), read("part"), "ps_partkey", "p_partkey")
    f = f[(f.p_brand != "Brand#45") & ~f.p_type.str.startswith("MEDIUM POLISHED")]
    f = join(
        f[f.p_size.isin([49, 14, 23, 45, 19, 3, 36, 9])],
        disliked,
        "ps_suppkey",
        "s_suppkey",
        "anti",
    )
    keys = ["p_brand", "p_type", "p_size"]
    return f.groupby([*keys, "ps_suppkey"]).size().reset_index().groupby(keys).size()


def q17(read: Read, join: Join) -> Frame:
    """select p_brand, sum(l_extendedprice) from lineitem, part
    where p_partkey = l_partkey and p_brand = 'Brand#23' and p_container = 'MED BOX' and l_quantity
    < (select 0.2 * avg(l_quantity) from lineitem where l_partkey = p_partkey) group by all"""
    f = join(read("lineitem"), read("part"), "l_partkey", "p_partkey")
    f = f[(f.p_brand == "Brand#23") & (f.p_container == "MED BOX")]
    usual = f.groupby("p_partkey").agg(usual=("l_quantity", "mean")).reset_index()
    f = join(f, usual, "p_partkey", "p_partkey")
    return f[f.l_quantity < 0.2 * f.usual].groupby("p_brand").l_extendedprice.sum()


def q18(read: Read, join: Join) -> Frame:
    """select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, quantity
    from customer, orders,
    (select l_orderkey, sum(l_quantity) as quantity from lineitem group by all)
    where c_custkey = o_custkey and o_orderkey = l_orderkey and quantity > 300"""
    totals = read("lineitem").groupby("l_orderkey").l_quantity.sum().reset_index()
    f = join(read("orders"), totals[totals.l_quantity > 300], "o_orderkey", "l_orderkey")
    f = join(f, read("customer"), "o_custkey", "c_custkey")
    return f[["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "l_quantity"]]


def q19(read: Read, join: Join) -> Frame:
    """select p_brand, sum(l_extendedprice * (1 - l_discount)) from lineitem, part
    where p_partkey = l_partkey and l_shipmode in ('AIR', 'AIR REG')
    and l_shipinstruct = 'DELIVER IN PERSON' and (
    p_brand = 'Brand#12' and p_container in ('SM CASE', 'SM BOX', 'SM PACK', 'SM PKG')
    and l_quantity between 1 and 11 and p_size between 1 and 5 or
    p_brand = 'Brand#23' and p_container in ('MED BAG', 'MED BOX', 'MED PKG', 'MED PACK')
    and l_quantity between 10 and 20 and p_size between 1 and 10 or
    p_brand = 'Brand#34' and p_container in ('LG CASE', 'LG BOX', 'LG PACK', 'LG PKG')
    and l_quantity between 20 and 30 and p_size between 1 and 15) group by all"""
    f = join(read("lineitem"), read("part"), "l_partkey", "p_partkey")
    f = f[f.l_shipmode.isin(["AIR", "AIR REG"]) & (f.l_shipinstruct == "DELIVER IN PERSON")]

    def offer(brand: int, size: str, first: str, least: int, largest: int) -> Frame:
        containers = [f"{size} {kind}" for kind in (first, "BOX", "PACK", "PKG")]
        is_part = (f.p_brand == f"Brand#{brand}") & f.p_container.isin(containers)
        return is_part & f.l_quantity.between(least, least + 10) & f.p_size.between(1, largest)

    f = f[
        offer(12, "SM", "CASE", 1, 5)
        | offer(23, "MED", "BAG", 10, 10)
        | offer(34, "LG", "CASE", 20, 15)
    ]
    return f.assign(revenue=revenue(f)).groupby("p_brand").revenue.sum()


def q20(read: Read, join: Join) -> Frame:
    """select s_name, s_address from supplier, nation
    where s_nationkey = n_nationkey and n_name = 'CANADA' and s_suppkey in (
    select ps_suppkey from partsupp
    where ps_partkey in (select p_partkey from part where p_name like 'forest%') and ps_availqty > (
    select 0.5 * sum(l_quantity) from lineitem where l_partkey = ps_partkey
    and l_suppkey = ps_suppkey and l_shipdate >= '1994-01-01' and l_shipdate < '1995-01-01'))"""
    part, items, keys = read("part"), read("lineitem"), ["l_partkey", "l_suppkey"]
    items = items[within(items.l_shipdate, "1994-01-01", "1995-01-01")]
    items = join(items, part[part.p_name.str.startswith("forest")], "l_partkey", "p_partkey")
    sold = items.groupby(keys).l_quantity.sum().reset_index()
    f = join(read("partsupp"), sold, ["ps_partkey", "ps_suppkey"], keys)
    f = f[f.ps_availqty > 0.5 * f.l_quantity]
    f = join(_suppliers_in(read, join, "CANADA"), f, "s_suppkey", "ps_suppkey", "semi")
    return f[["s_name", "s_address"]]


def q21(read: Read, join: Join) -> Frame:
    """select s_name, count(*) from supplier, lineitem a, orders, nation
    where s_suppkey = a.l_suppkey and o_orderkey = a.l_orderkey and o_orderstatus = 'F'
    and a.l_receiptdate > a.l_commitdate and s_nationkey = n_nationkey and n_name = 'SAUDI ARABIA'
    and exists (from lineitem where l_orderkey = a.l_orderkey and l_suppkey != a.l_suppkey)
    and not exists (from lineitem where l_orderkey = a.l_orderkey and l_suppkey != a.l_suppkey
    and l_receiptdate > l_commitdate) group by all"""
    items, orders = read("lineitem"), read("orders")
    late = items[items.l_receiptdate > items.l_commitdate]
    f = join(late, _suppliers_in(read, join, "SAUDI ARABIA"), "l_suppkey", "s_suppkey")
    f = join(f, orders[orders.o_orderstatus == "F"], "l_orderkey", "o_orderkey")
    for others, how in ((items, "semi"), (late, "anti")):
        f = join(f, others, "l_orderkey", "l_orderkey", how, differing="l_suppkey")
    return f.groupby("s_name").size()


def q22(read: Read, join: Join) -> Frame:
    """with chosen as (select *, c_phone[:2] as code from customer
    where code in ('13', '31', '23', '29', '30', '18', '17'))
    select code, count(*), sum(c_acctbal) from chosen
    where c_acctbal > (select avg(c_acctbal) from chosen where c_acctbal > 0)
    and not exists (from orders where o_custkey = c_custkey) group by all"""
    f = read("customer")
    f = f.assign(code=f.c_phone.str[:2])
    f = f[f.code.isin(["13", "31", "23", "29", "30", "18", "17"])]
    f = f[f.c_acctbal > f[f.c_acctbal > 0].c_acctbal.mean()]
    f = join(f, read("orders")[["o_custkey"]], "c_custkey", "o_custkey", "anti")
    return f.groupby("code").c_acctbal.agg(["size", "sum"])


QUERIES = {
    query.__name__: Query(query)
    for query in (q2, q4, q7, q11, q12, q13, q14, q15, q16, q17, q18, q19, q20, q21, q22)
}
