"""The SQL of the queries in ``queries.py``, in a dialect that DuckDB and Polars share."""

_REVENUE = "l_extendedprice * (1 - l_discount)"


def _within(column: str, start: str, stop: str) -> str:
    return f"{column} >= timestamp '{start}' and {column} < timestamp '{stop}'"


def _offer(brand: int, containers: tuple[str, ...], least: int, largest: int) -> str:
    return f"""(p_brand = 'Brand#{brand}' and p_container in {containers}
        and l_quantity between {least} and {least + 10} and p_size between 1 and {largest}
        and l_shipmode in ('AIR', 'AIR REG') and l_shipinstruct = 'DELIVER IN PERSON')"""


SQL = {
    "q2": """with offers as (select * from part, partsupp, supplier, nation, region
        where p_partkey = ps_partkey and s_suppkey = ps_suppkey and s_nationkey = n_nationkey
        and n_regionkey = r_regionkey and r_name = 'EUROPE' and p_size = 15
        and p_type like '%BRASS'),
        cheapest as (select p_partkey as partkey, min(ps_supplycost) as lowest
        from offers group by p_partkey)
        select s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
        from offers, cheapest where p_partkey = partkey and ps_supplycost = lowest
        order by s_acctbal desc, n_name, s_name, p_partkey limit 100""",
    "q3": f"""select l_orderkey, sum({_REVENUE}) as revenue, o_orderdate, o_shippriority
        from customer, orders, lineitem
        where c_mktsegment = 'BUILDING' and c_custkey = o_custkey and l_orderkey = o_orderkey
        and o_orderdate < timestamp '1995-03-15' and l_shipdate > timestamp '1995-03-15'
        group by l_orderkey, o_orderdate, o_shippriority
        order by revenue desc, o_orderdate limit 10""",
    "q4": f"""select o_orderpriority, count(*) as order_count from orders
        where {_within("o_orderdate", "1993-07-01", "1993-10-01")} and exists
        (select * from lineitem where l_orderkey = o_orderkey and l_commitdate < l_receiptdate)
        group by o_orderpriority order by o_orderpriority""",
    "q5": f"""select n_name, sum({_REVENUE}) as revenue
        from region, nation, customer, orders, lineitem, supplier
        where r_regionkey = n_regionkey and n_nationkey = c_nationkey and c_custkey = o_custkey
        and o_orderkey = l_orderkey and l_suppkey = s_suppkey and c_nationkey = s_nationkey
        and r_name = 'ASIA' and {_within("o_orderdate", "1994-01-01", "1995-01-01")}
        group by n_name order by revenue desc""",
    "q7": f"""with sellers as (select n_nationkey as seller_key, n_name as supp_nation from nation),
        buyers as (select n_nationkey as buyer_key, n_name as cust_nation from nation)
        select supp_nation, cust_nation, extract(year from l_shipdate) as l_year,
        sum({_REVENUE}) as revenue from sellers, supplier, lineitem, orders, customer, buyers
        where seller_key = s_nationkey and s_suppkey = l_suppkey and l_orderkey = o_orderkey
        and o_custkey = c_custkey and c_nationkey = buyer_key
        and (supp_nation = 'FRANCE' and cust_nation = 'GERMANY'
        or supp_nation = 'GERMANY' and cust_nation = 'FRANCE')
        and {_within("l_shipdate", "1995-01-01", "1997-01-01")}
        group by supp_nation, cust_nation, l_year order by supp_nation, cust_nation, l_year""",
    "q8": f"""with sellers as (select n_nationkey as seller_key, n_name as seller from nation)
        select extract(year from o_orderdate) as o_year,
        sum(case when seller = 'BRAZIL' then {_REVENUE} else 0 end) / sum({_REVENUE}) as mkt_share
        from part, lineitem, supplier, orders, customer, nation, region, sellers
        where p_partkey = l_partkey and l_suppkey = s_suppkey and l_orderkey = o_orderkey
        and o_custkey = c_custkey and c_nationkey = n_nationkey and n_regionkey = r_regionkey
        and s_nationkey = seller_key and r_name = 'AMERICA' and p_type = 'ECONOMY ANODIZED STEEL'
        and {_within("o_orderdate", "1995-01-01", "1997-01-01")}
        group by o_year order by o_year""",
    "q9": f"""select n_name, extract(year from o_orderdate) as o_year,
        sum({_REVENUE} - ps_supplycost * l_quantity) as sum_profit
        from part, partsupp, supplier, lineitem, orders, nation
        where p_partkey = ps_partkey and ps_suppkey = s_suppkey and ps_partkey = l_partkey
        and ps_suppkey = l_suppkey and l_orderkey = o_orderkey and s_nationkey = n_nationkey
        and p_name like '%green%' group by n_name, o_year order by n_name, o_year desc""",
    "q10": f"""select c_custkey, c_name, sum({_REVENUE}) as revenue, c_acctbal, n_name, c_address,
        c_phone, c_comment from orders, lineitem, customer, nation
        where o_orderkey = l_orderkey and o_custkey = c_custkey and c_nationkey = n_nationkey
        and {_within("o_orderdate", "1993-10-01", "1994-01-01")} and l_returnflag = 'R'
        group by c_custkey, c_name, c_acctbal, n_name, c_address, c_phone, c_comment
        order by revenue desc limit 20""",
    # The fraction is that of scale 2.
    "q11": """with stock as (select ps_partkey, sum(ps_supplycost * ps_availqty) as worth
        from partsupp, supplier, nation where ps_suppkey = s_suppkey and s_nationkey = n_nationkey
        and n_name = 'GERMANY' group by ps_partkey)
        select ps_partkey, worth from stock where worth > (select sum(worth) * 0.00005 from stock)
        order by worth desc""",
    "q12": f"""select l_shipmode,
        count(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 1 end) as high,
        count(case when o_orderpriority not in ('1-URGENT', '2-HIGH') then 1 end) as low
        from orders, lineitem where o_orderkey = l_orderkey and l_shipmode in ('MAIL', 'SHIP')
        and l_commitdate < l_receiptdate and l_shipdate < l_commitdate
        and {_within("l_receiptdate", "1994-01-01", "1995-01-01")}
        group by l_shipmode order by l_shipmode""",
    "q13": """with usual as (select * from orders where o_comment not like '%special%requests%'),
        counts as (select c_custkey, count(o_orderkey) as c_count
        from customer left join usual on c_custkey = o_custkey group by c_custkey)
        select c_count, count(*) as custdist from counts group by c_count
        order by custdist desc, c_count desc""",
    "q14": f"""select 100 * sum(case when p_type like 'PROMO%' then {_REVENUE} else 0 end)
        / sum({_REVENUE}) as promo_revenue from lineitem, part
        where l_partkey = p_partkey and {_within("l_shipdate", "1995-09-01", "1995-10-01")}""",
    "q15": f"""with totals as (select l_suppkey, sum({_REVENUE}) as total from lineitem
        where {_within("l_shipdate", "1996-01-01", "1996-04-01")} group by l_suppkey)
        select s_suppkey, s_name, s_address, s_phone, total from supplier, totals
        where s_suppkey = l_suppkey qualify total = max(total) over () order by s_suppkey""",
    "q16": """select p_brand, p_type, p_size, count(distinct ps_suppkey) as supplier_cnt
        from partsupp, part where p_partkey = ps_partkey and p_brand != 'Brand#45'
        and p_type not like 'MEDIUM POLISHED%' and p_size in (49, 14, 23, 45, 19, 3, 36, 9)
        and ps_suppkey not in
        (select s_suppkey from supplier where s_comment like '%Customer%Complaints%')
        group by p_brand, p_type, p_size order by supplier_cnt desc, p_brand, p_type, p_size""",
    "q17": """select coalesce(sum(l_extendedprice), 0) / 7 as avg_yearly from lineitem, part
        where p_partkey = l_partkey and p_brand = 'Brand#23' and p_container = 'MED BOX' and
        l_quantity < (select 0.2 * avg(l_quantity) from lineitem where l_partkey = p_partkey)""",
    "q18": """select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice,
        sum(l_quantity) as quantity from customer, orders, lineitem
        where c_custkey = o_custkey and o_orderkey = l_orderkey and o_orderkey in
        (select l_orderkey from lineitem group by l_orderkey having sum(l_quantity) > 300)
        group by c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice
        order by o_totalprice desc, o_orderdate limit 100""",
    "q19": f"""select coalesce(sum({_REVENUE}), 0) as revenue from lineitem, part
        where p_partkey = l_partkey
        and ({_offer(12, ("SM CASE", "SM BOX", "SM PACK", "SM PKG"), 1, 5)}
        or {_offer(23, ("MED BAG", "MED BOX", "MED PKG", "MED PACK"), 10, 10)}
        or {_offer(34, ("LG CASE", "LG BOX", "LG PACK", "LG PKG"), 20, 15)})""",
    "q20": f"""select s_name, s_address from supplier, nation
        where s_nationkey = n_nationkey and n_name = 'CANADA' and s_suppkey in (
        select ps_suppkey from partsupp
        where ps_partkey in (select p_partkey from part where p_name like 'forest%')
        and ps_availqty > (select 0.5 * sum(l_quantity) from lineitem
        where l_partkey = ps_partkey and l_suppkey = ps_suppkey
        and {_within("l_shipdate", "1994-01-01", "1995-01-01")})) order by s_name""",
    "q21": """select s_name, count(*) as numwait from supplier, lineitem a, orders, nation
        where s_suppkey = a.l_suppkey and o_orderkey = a.l_orderkey and o_orderstatus = 'F'
        and a.l_receiptdate > a.l_commitdate and s_nationkey = n_nationkey
        and n_name = 'SAUDI ARABIA' and exists (select * from lineitem b
        where b.l_orderkey = a.l_orderkey and b.l_suppkey != a.l_suppkey)
        and not exists (select * from lineitem c where c.l_orderkey = a.l_orderkey
        and c.l_suppkey != a.l_suppkey and c.l_receiptdate > c.l_commitdate)
        group by s_name order by numwait desc, s_name limit 100""",
    "q22": """with chosen as (select c_custkey, c_acctbal, substr(c_phone, 1, 2) as code
        from customer where substr(c_phone, 1, 2) in ('13', '31', '23', '29', '30', '18', '17'))
        select code, count(*) as numcust, sum(c_acctbal) as totacctbal from chosen
        where c_acctbal > (select avg(c_acctbal) from chosen where c_acctbal > 0)
        and not exists (select * from orders where o_custkey = c_custkey)
        group by code order by code""",
}
