"""Estimates of how many rows and bytes a table, a filter, a join or an aggregate gives.

Most come with a *bound*, which the true size can't exceed. Bounds multiply along a chain of joins,
unless a key is known to be unique. So a bound only says whether an estimate is in doubt, and never
sets a number of partitions.
"""

from __future__ import annotations

import datetime as dt
import math
import numbers
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from djoin.plan.scalar.expressions import ColumnRef, Expression, FunctionCall, conjuncts
from djoin.plan.scalar.functions import Bound, bounds_of
from djoin.plan.spec import LEFT, RIGHT, SIDES, AsOf, ByValues, JoinSpec, Side, Window

# The shares of rows that pass a test about which the statistics say nothing.
_EQUAL, _UNKNOWN = 0.1, 0.25
_MOST_ROWS = 2.0**62  # Keeps the bound of a long chain of joins finite.
UNBOUNDED = 2.0**100  # The ``max_rows`` of a guess, as for the result of ``map_partitions``.
_TIME_PARTS = MappingProxyType(
    {"dt.quarter": 4, "dt.month": 12, "dt.day": 31, "dt.dayofyear": 366, "dt.hour": 24}
    | dict.fromkeys(["dt.dayofweek", "dt.day_of_week", "dt.weekday", "dt.day_name"], 7)
)

UniqueKeys = frozenset[frozenset[Hashable]]  # Sets of columns, in each of which no rows are equal.


@dataclass(frozen=True)
class ValueStats:
    """What a file's metadata says about a column's values. None means unknown."""

    low: Any = None
    high: Any = None
    distinct: int | None = None  # About the most distinct values that there are.
    may_hold_nulls: bool = True
    is_counted: bool = False  # ``distinct`` is exact.


@dataclass(frozen=True)
class ColumnStats:
    """The statistics of one column, which hold for it wherever its values go.

    ``table_rows`` is the length of the table that it comes from. ``values`` is a function, since
    reading footers takes time and most columns are never asked about.
    """

    width: float  # Bytes for each row.
    table_rows: float
    values: Callable[[], ValueStats] = ValueStats
    null_extended: bool = False  # An outer join may have put nulls in it.
    repeated: bool = False  # A join may have repeated its table's rows, or put nulls in it.
    is_constant: bool = False  # A filter has left it one value.

    @property
    def may_hold_nulls(self) -> bool:
        return self.null_extended or self.values().may_hold_nulls

    @cached_property
    def as_repeated(self) -> ColumnStats:
        """The same after a join that may repeat its rows. Reordering asks for it many times."""
        return replace(self, repeated=True)

    @property
    def is_serial(self) -> bool:
        """Whether its range holds just as many integers as its table has rows, as an id's does."""
        low, high = self.values().low, self.values().high
        return isinstance(low, int) and isinstance(high, int) and high - low + 1 == self.table_rows

    @property
    def is_unique(self) -> bool:
        """Whether it is certain that no value repeats in its table."""
        return self.values().is_counted and self.values().distinct == self.table_rows

    @property
    def distinct(self) -> float:
        if self.is_constant:
            return 1.0
        found = self.values()
        whole = isinstance(found.low, int) and isinstance(found.high, int)
        span = found.high - found.low + 1 if whole else math.inf
        return max(1.0, min(self.table_rows, span, found.distinct or math.inf))


@dataclass(frozen=True)
class Estimate:
    """The size of some rows, and the statistics of their columns."""

    rows: float
    unfiltered_rows: float  # The estimate if the filters of any one table kept every row.
    max_rows: float  # The bound.
    columns: Mapping[Hashable, ColumnStats]
    max_row_bytes: float = math.inf  # For when only all columns' size together is known.
    unique: UniqueKeys = frozenset()

    @property
    def is_bounded(self) -> bool:
        return self.max_rows <= _MOST_ROWS

    def is_unique_by(self, columns: Collection[Hashable]) -> bool:
        """Return whether it is certain that no two rows are equal in these columns."""
        stats = (self.columns[column] for column in columns if column in self.columns)
        return any(key <= {*columns} for key in self.unique) or any(
            not found.repeated and found.is_unique for found in stats
        )

    def with_unique(self, columns: Iterable[Hashable]) -> Estimate:
        """Return the estimate of rows of which no two are equal in these columns."""
        key = frozenset(x for x in columns if not self.columns[x].is_constant)
        return replace(self, unique=self.unique | {key})

    def row_bytes(self, columns: Iterable[Hashable]) -> float:
        """Return the size of one row's values in those of these columns that it has."""
        widths = (self.columns[column].width for column in columns if column in self.columns)
        return min(sum(widths), self.max_row_bytes)

    def renamed(self, names: Mapping[Hashable, Hashable]) -> Estimate:
        """Return the estimate for the named columns alone. ``names`` maps new names to old."""
        columns = {new: self.columns[old] for new, old in names.items() if old in self.columns}
        new_names = {old: new for new, old in names.items()}
        kept = (key for key in self.unique if key <= new_names.keys())
        unique = frozenset(frozenset(new_names[old] for old in key) for key in kept)
        return replace(self, columns=columns, unique=unique)

    def with_column(self, column: Hashable, expression: Expression) -> Estimate:
        """Return the estimate after an expression's values are assigned to a column."""
        inputs = [self.columns[name] for name in expression.columns if name in self.columns]
        if isinstance(expression, ColumnRef) and inputs:
            stats = inputs[0]
        else:
            fixed = getattr(expression.dtype, "itemsize", None)
            literals = len(str(expression)) if not fixed else 0
            width = fixed or 8 + literals + sum(found.width for found in inputs)
            distinct = math.prod(found.distinct for found in inputs)
            stats = ColumnStats(width, min(distinct, self._most_values(expression)))
        return replace(
            self,
            columns={**self.columns, column: stats},
            max_row_bytes=self.max_row_bytes + stats.width,
            unique=frozenset(key for key in self.unique if column not in key),
        )

    def _most_values(self, expression: Expression) -> float:
        """Return how many values a part of a time can have, or infinity for anything else."""
        if not isinstance(expression, FunctionCall):
            return math.inf
        times = expression.args[0]
        if expression.function == "dt.year" and isinstance(times, ColumnRef):
            found = self.columns.get(times.column, ColumnStats(0, 0)).values()
            if isinstance(found.low, dt.date):
                return float(found.high.year - found.low.year + 1)
        return _TIME_PARTS.get(expression.function, math.inf)


def filtered(estimate: Estimate, predicates: Sequence[Expression]) -> Estimate:
    """Return the estimate for the rows that pass all of the predicates."""
    if not predicates:
        return estimate
    fixed = (_fixed_by(part) for whole in predicates for part in conjuncts(whole))
    constants = {ref.column for ref in fixed if ref is not None}
    unique = frozenset(key - constants for key in estimate.unique)
    most = min(1.0, estimate.max_rows) if frozenset() in unique else estimate.max_rows
    return replace(
        estimate,
        rows=min(most, estimate.rows * _share(estimate, predicates)),
        max_rows=most,
        columns={
            name: replace(stats, is_constant=True) if name in constants else stats
            for name, stats in estimate.columns.items()
        },
        unique=unique,
    )


def _fixed_by(predicate: Expression) -> ColumnRef | None:
    """Return the column that has the same value in all rows that pass a test, if there is one."""
    if not (isinstance(predicate, FunctionCall) and predicate.function == "=="):
        return None
    # Several large integers can equal one float.
    exact = (x for x in bounds_of(predicate) if not isinstance(x.value, float | np.floating))
    return next((bound.ref for bound in exact), None)


def _share(estimate: Estimate, predicates: Sequence[Expression]) -> float:
    """Estimate the share of rows that pass, taking values to be uniform and independent."""
    share = 1.0
    spans: dict[Hashable, tuple[float, float]] = {}  # What is left of each column's range, 0 to 1.
    for predicate in (part for whole in predicates for part in conjuncts(whole)):
        cuts = [
            (bound, at)
            for bound in bounds_of(predicate)
            if bound.operator != "==" and (at := _position(estimate, bound)) is not None
        ]
        if not cuts:
            share *= _share_of_one(estimate, predicate)
        for bound, at in cuts:
            low, high = spans.get(bound.ref.column, (0.0, 1.0))
            above = bound.operator[0] == ">"
            spans[bound.ref.column] = (max(low, at), high) if above else (low, min(high, at))
    return share * math.prod(max(high - low, 0.001) for low, high in spans.values())


def _share_of_one(estimate: Estimate, predicate: Expression) -> float:
    if not isinstance(predicate, FunctionCall):
        return 0.5
    first, *rest = predicate.args
    parts = predicate.children
    stats = estimate.columns.get(first.column) if isinstance(first, ColumnRef) else None
    equal = _EQUAL if stats is None else 1 / stats.distinct
    if stats and stats.distinct >= stats.table_rows and not stats.values().is_counted:
        equal = max(equal, _EQUAL)  # Nothing is known but the table's length.
    match predicate.function:
        case "==":
            return equal
        case "!=" | "notna":
            return 1 - min(equal, _EQUAL)
        case "isin" if not predicate.parameters:
            return min(0.9, equal * len(rest[0]))
        case "~":
            return max(0.1, 1 - _share(estimate, parts))
        case "|":
            return 1 - math.prod(1 - _share(estimate, [part]) for part in parts)
        case _:
            return _UNKNOWN


def _position(estimate: Estimate, bound: Bound) -> float | None:
    """Return where a bound cuts its column's range, from 0 to 1, or None if that is unknown."""
    stats, value = estimate.columns.get(bound.ref.column), bound.value
    found = stats.values() if stats else ValueStats()
    try:
        if isinstance(found.low, dt.date):
            low, high, at = (pd.Timestamp(x).timestamp() for x in (found.low, found.high, value))
        elif isinstance(found.low, numbers.Real | Decimal):
            low, high, at = float(found.low), float(found.high), float(value)
        else:
            return None
        position = (at - low) / (high - low)
    except (TypeError, ValueError, ArithmeticError):
        return None
    return min(1.0, max(0.0, position)) if math.isfinite(position) else None


KeyColumns = Sequence[Sequence[Hashable]]  # The left keys and the right keys.


def key_domain(inputs: Sequence[Estimate], keys: KeyColumns) -> float:
    """Estimate how many distinct keys the two sides draw theirs from.

    Distinct counts are upper limits, and loose ones for a foreign key. So the smaller table is
    taken to hold the whole domain, as the table with the primary key does, unless only the other
    has serial numbers. Keys that come from different tables multiply.
    """
    domains: dict[float, float] = {}  # By the length of the table.
    for pair in zip(*keys, strict=True):
        stats = [inputs[side].columns[pair[side]] for side in SIDES]
        first = min(stats, key=lambda found: (not found.is_serial, found.table_rows))
        smaller = max(1.0, first.table_rows)
        counted = stats if all(x.values().is_counted for x in stats) else [first]
        known = (
            max(x.values().distinct or 1 for x in counted) if first.values().is_counted else smaller
        )
        own = min(known, max(found.distinct for found in stats))
        domains[smaller] = min(smaller, domains.get(smaller, 1.0) * own)
    most = max(1.0, *domains, *(found.unfiltered_rows for found in inputs))
    return min(math.prod(domains.values()), most)


def output_sides(spec: JoinSpec) -> list[Side]:
    """Return the sides whose values are in a join's result."""
    return [side for side in SIDES if not spec.is_semi_or_anti or spec.emits_alone(side)]


def joined(spec: JoinSpec, sides: Sequence[Estimate | None], keys: KeyColumns) -> Estimate | None:
    """Return the estimate for a join, if there is one. No two columns may have one name."""
    inputs = [found for found in sides if found is not None]
    if spec.is_semi_or_anti:
        (side,) = output_sides(spec)
        kept, share = sides[side], 0.5
        if len(inputs) == 2:
            matched = min(1.0, inputs[side.other].rows / key_domain(inputs, keys))
            share = matched if spec.how == "semi" else max(1 - matched, 0.1)
        return kept and replace(kept, rows=kept.rows * share)
    if len(inputs) < 2:
        return None
    left, right = inputs
    repeats = [not _has_one_partner(spec, inputs, keys, side) for side in SIDES]
    is_bounded = left.is_bounded and right.is_bounded
    domain = key_domain(inputs, keys) if isinstance(spec.match, ByValues) else None

    def output_rows(*rows: float) -> float:
        pairs = rows[LEFT] if domain is None else rows[LEFT] * rows[RIGHT] / domain
        pairs *= _UNKNOWN if spec.has_condition else 1
        likely = max([pairs, *(rows[side] for side in SIDES if spec.preserves(side))])
        return min(likely, _most_rows(spec, rows, repeats))

    most = _most_rows(spec, (left.max_rows, right.max_rows), repeats)
    # Were all filters taken to fail at once, their errors would multiply along a chain of joins.
    unfiltered = max(
        output_rows(left.unfiltered_rows, right.rows),
        output_rows(left.rows, right.unfiltered_rows),
        min(
            output_rows(left.unfiltered_rows, right.unfiltered_rows),
            max(left.unfiltered_rows, right.unfiltered_rows),
        ),
    )
    return Estimate(
        rows=min(most, output_rows(left.rows, right.rows)),
        unfiltered_rows=min(most, unfiltered),
        max_rows=min(most, _MOST_ROWS if is_bounded else UNBOUNDED),
        columns={
            name: _after_join(stats, repeats[side], gains_nulls)
            for side, gains_nulls in zip(SIDES, map(spec.may_lack, SIDES), strict=True)
            for name, stats in inputs[side].columns.items()
        },
        max_row_bytes=left.max_row_bytes + right.max_row_bytes,
        unique=frozenset(
            key
            for side in SIDES
            if not (repeats[side] or spec.may_lack(side))
            for key in _unique_after(spec, inputs[side], keys, side)
        ),
    )


def _has_one_partner(
    spec: JoinSpec, inputs: Sequence[Estimate], keys: KeyColumns, side: Side
) -> bool:
    """Return whether it is certain that each of a side's rows meets one of the other's at most."""
    other = inputs[side.other]
    if spec.unique[side.other] or other.max_rows <= 1:
        return True
    if isinstance(spec.match, ByValues):
        return not spec.ignore and other.is_unique_by(keys[side.other])
    return isinstance(spec.match, AsOf | Window) and side == LEFT


def _most_rows(spec: JoinSpec, rows: Sequence[float], repeats: Sequence[bool]) -> float:
    """Return the most rows that a join of so many can give, if only these sides' rows repeat."""
    alone = [rows[side] if spec.preserves(side) else 0 for side in SIDES]
    once = (rows[side] + alone[side.other] for side in SIDES if not repeats[side])
    return min([rows[LEFT] * rows[RIGHT] + sum(alone), *once])


def _after_join(stats: ColumnStats, repeats: bool, gains_nulls: bool) -> ColumnStats:
    if gains_nulls:
        return replace(stats, null_extended=True, repeated=True, is_constant=False)
    return stats.as_repeated if repeats and not stats.repeated else stats


def _unique_after(spec: JoinSpec, found: Estimate, keys: KeyColumns, side: Side) -> UniqueKeys:
    """Return the unique keys that a side gives the result, in which each of its rows is once."""
    if not isinstance(spec.match, ByValues) or spec.ignore or spec.preserves(side):
        return found.unique  # ``validate`` lets null keys repeat, and those rows come out here.
    unique = found.unique | ({frozenset(keys[side])} if spec.unique[side] else set())
    partner = dict(zip(keys[side], keys[side.other], strict=True))
    return unique | {frozenset(partner.get(column, column) for column in key) for key in unique}


def made_stats(sources: Sequence[ColumnStats], is_total: bool) -> ColumnStats:
    """Return the statistics of a column that a join makes from these, or from none."""
    if is_total:  # It may have any values, and nulls.
        return ColumnStats(max([8, *(stats.width for stats in sources)]), _MOST_ROWS)
    if len(sources) == 1:
        return sources[0]
    width = max((stats.width for stats in sources), default=8)
    return ColumnStats(width, sum(stats.table_rows for stats in sources) or 3)


def grouped(estimate: Estimate, keys: Sequence[Hashable]) -> Estimate:
    """Return the estimate for one row of each group, with the key columns alone."""
    stats = {key: estimate.columns[key] for key in keys}
    groups = math.prod(found.distinct for found in stats.values())
    # A column has no more values than its table has rows, and a null.
    most = math.prod(1 if found.is_constant else found.table_rows + 1 for found in stats.values())
    is_sure = estimate.is_bounded or not keys  # Otherwise the tables' lengths may be guesses.
    return Estimate(
        rows=min(groups, estimate.rows),
        unfiltered_rows=min(groups, estimate.unfiltered_rows),
        max_rows=min(most, estimate.max_rows) if is_sure else UNBOUNDED,
        columns=stats,
    ).with_unique(keys)


def unioned(inputs: Sequence[Estimate | None]) -> Estimate | None:
    """Return the estimate for all rows of some inputs, which have the same columns."""
    parts = [part for part in inputs if part is not None]
    if len(parts) < len(inputs):
        return None
    columns = {}
    for column in parts[0].columns:
        own = [part.columns[column] for part in parts]
        columns[column] = ColumnStats(
            width=max(stats.width for stats in own),
            table_rows=sum(stats.table_rows for stats in own),
            values=partial(_values_of_all, own),
        )
    most = _MOST_ROWS if all(part.is_bounded for part in parts) else math.inf
    return Estimate(
        rows=sum(part.rows for part in parts),
        unfiltered_rows=sum(part.unfiltered_rows for part in parts),
        max_rows=min(most, sum(part.max_rows for part in parts)),
        columns=columns,
    )


def _values_of_all(columns: Sequence[ColumnStats]) -> ValueStats:
    distinct = round(min(_MOST_ROWS, sum(stats.distinct for stats in columns)))
    return ValueStats(distinct=distinct, may_hold_nulls=any(x.may_hold_nulls for x in columns))
