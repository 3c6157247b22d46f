"""Six pipelines, each stated once so that its frame code and its SQL have one join order."""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import pandas as pd

Frame = Any
_PREFIXES = {
    **{"l": "lineitem", "o": "orders", "c": "customer", "p": "part", "ps": "partsupp"},
    **{"s": "supplier", "n": "nation", "r": "region", "m": "nation2"},
}
_NATION2 = {"n_nationkey": "m_nationkey", "n_name": "m_name"}  # The nations, for a second use.
_REVENUE = "l_extendedprice * (1 - l_discount)"


def revenue(f: Frame) -> Frame:
    return f.l_extendedprice * (1 - f.l_discount)


def within(times: Frame, start: str, stop: str) -> Frame:
    # pandas compares a column of dates only with dates, and one of times only with times.
    parse = dt.date.fromisoformat if times.dtype == "date32[pyarrow]" else pd.Timestamp
    return (times >= parse(start)) & (times < parse(stop))


def _table_of(column: str) -> str:
    return _PREFIXES[column.partition("_")[0]]


@dataclass(frozen=True)
class Shape:
    """Tables that are joined in ``order``, filtered and totalled.

    ``keys`` has the pairs of equal columns. ``filters`` has a table's filter as a function and as
    SQL. With ``filters_last`` they are written after all joins.
    """

    order: Sequence[str]
    keys: Sequence[tuple[str, str]]
    total: Callable[[Frame], Frame]
    select: str
    group_by: str
    filters: Mapping[str, tuple[Callable[[Frame], Frame], str]] = field(default_factory=dict)
    filters_last: bool = False
    how: str = "inner"

    def _links(self, before: Sequence[str], table: str) -> list[tuple[str, str]]:
        pairs = [*self.keys, *((b, a) for a, b in self.keys)]
        return [(a, b) for a, b in pairs if _table_of(a) in before and _table_of(b) == table]

    def orders(self) -> Iterator[Sequence[str]]:
        """Give every order in which each table has a key to those before it."""
        for order in permutations(self.order):
            if all(self._links(order[:i], order[i]) for i in range(1, len(order))):
                yield order

    def frame(self, read: Callable[[str], Frame], join: Callable[..., Frame]) -> Frame:
        def table(name: str) -> Frame:
            f = (
                read("nation")[list(_NATION2)].rename(columns=_NATION2)
                if name == "nation2"
                else read(name)
            )
            return (
                f[self.filters[name][0](f)] if name in self.filters and not self.filters_last else f
            )

        wide = table(self.order[0])
        for i, name in enumerate(self.order[1:], 1):
            left_on, right_on = map(list, zip(*self._links(self.order[:i], name), strict=True))
            wide = join(wide, table(name), left_on, right_on, self.how)
        for keep, _ in self.filters.values() if self.filters_last else ():
            wide = wide[keep(wide)]
        return self.total(wide)

    @property
    def sql(self) -> str:
        tables = self.order[0]
        for i, name in enumerate(self.order[1:], 1):
            pairs = self._links(self.order[:i], name)
            on = " and ".join(f"{_table_of(a)}.{a} = {name}.{b}" for a, b in pairs)
            tables += f" {self.how} join {name} on {on}"
        where = " and ".join(sql for _, sql in self.filters.values())
        return (
            "with nation2 as (select n_nationkey as m_nationkey, n_name as m_name from nation) "
            f"select {self.select} from {tables}{where and ' where '}{where} "
            f"group by {self.group_by}"
        )


def _between(column: str, start: str, stop: str) -> tuple[Callable[[Frame], Frame], str]:
    sql = f"{column} >= date '{start}' and {column} < date '{stop}'"
    return lambda f: within(f[column], start, stop), sql


def _equal(column: str, value: str) -> tuple[Callable[[Frame], Frame], str]:
    return lambda f: f[column] == value, f"{column} = '{value}'"


def _revenue_by(*keys: str) -> dict[str, Any]:
    return {
        "total": lambda f: f.assign(revenue=revenue(f)).groupby(list(keys)).revenue.sum(),
        "select": f"{', '.join(keys)}, sum({_REVENUE}) as revenue",
        "group_by": ", ".join(keys),
    }


def _market_share(f: Frame) -> Frame:
    f = f.assign(year=f.o_orderdate.dt.year, volume=revenue(f))
    f = f.assign(brazil=f.volume.where(f.m_name == "BRAZIL", 0))
    return f.groupby("year")[["brazil", "volume"]].sum()


def _profit(f: Frame) -> Frame:
    f = f.assign(year=f.o_orderdate.dt.year, amount=revenue(f) - f.ps_supplycost * f.l_quantity)
    return f.groupby(["n_name", "year"]).amount.sum()


_ORDER, _CUSTOMER = ("l_orderkey", "o_orderkey"), ("o_custkey", "c_custkey")
_PART, _SUPPLIER = ("l_partkey", "p_partkey"), ("l_suppkey", "s_suppkey")
_REGION = ("n_regionkey", "r_regionkey")

SHAPES = {
    "shape3": Shape(
        ["customer", "orders", "lineitem"],
        [_ORDER, _CUSTOMER],
        filters={
            "customer": _equal("c_mktsegment", "BUILDING"),
            "orders": _between("o_orderdate", "1992-01-01", "1995-03-15"),
            "lineitem": _between("l_shipdate", "1995-03-16", "1999-01-01"),
        },
        **_revenue_by("l_orderkey", "o_orderdate", "o_shippriority"),
    ),
    "shape5": Shape(
        ["region", "nation", "customer", "orders", "lineitem", "supplier"],
        [
            *(_ORDER, _CUSTOMER, _SUPPLIER, _REGION),
            *(("c_nationkey", "n_nationkey"), ("c_nationkey", "s_nationkey")),
        ],
        filters={
            "region": _equal("r_name", "ASIA"),
            "orders": _between("o_orderdate", "1994-01-01", "1995-01-01"),
        },
        **_revenue_by("n_name"),
    ),
    "shape8": Shape(
        ["lineitem", "orders", "customer", "part", "supplier", "nation", "region", "nation2"],
        [
            *(_ORDER, _CUSTOMER, _PART, _SUPPLIER, _REGION),
            *(("c_nationkey", "n_nationkey"), ("s_nationkey", "m_nationkey")),
        ],
        filters={
            "region": _equal("r_name", "AMERICA"),
            "orders": _between("o_orderdate", "1995-01-01", "1997-01-01"),
            "part": _equal("p_type", "ECONOMY ANODIZED STEEL"),
        },
        filters_last=True,
        total=_market_share,
        select=(
            "extract(year from o_orderdate) as year, sum(case when m_name = 'BRAZIL' "
            f"then {_REVENUE} else 0 end) as brazil, sum({_REVENUE}) as volume"
        ),
        group_by="year",
    ),
    "shape9": Shape(
        ["part", "lineitem", "supplier", "partsupp", "orders", "nation"],
        [
            *(_ORDER, _PART, _SUPPLIER, ("s_nationkey", "n_nationkey")),
            *(("l_partkey", "ps_partkey"), ("l_suppkey", "ps_suppkey")),
        ],
        filters={"part": (lambda f: f.p_name.str.contains("green"), "p_name like '%green%'")},
        total=_profit,
        select=(
            "n_name, extract(year from o_orderdate) as year, "
            f"sum({_REVENUE} - ps_supplycost * l_quantity) as amount"
        ),
        group_by="n_name, year",
    ),
    "shape10": Shape(
        ["customer", "orders", "lineitem", "nation"],
        [_ORDER, _CUSTOMER, ("c_nationkey", "n_nationkey")],
        filters={
            "orders": _between("o_orderdate", "1993-10-01", "1994-01-01"),
            "lineitem": _equal("l_returnflag", "R"),
        },
        filters_last=True,
        **_revenue_by(
            "c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment"
        ),
    ),
    "star": Shape(
        ["lineitem", "orders", "part", "supplier", "nation"],
        [_ORDER, _PART, _SUPPLIER, ("s_nationkey", "n_nationkey")],
        how="left",
        **_revenue_by("o_orderpriority", "p_brand", "n_name"),
    ),
}
