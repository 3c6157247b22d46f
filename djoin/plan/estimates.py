"""Estimates of how many rows and bytes a table, a filter, a join or an aggregate gives.

Each comes with a *bound*, which the true size can't exceed. Estimates put joins in order, where a
wrong one costs only time. Only a bound permits a broadcast.
"""

from __future__ import annotations

import datetime as dt
import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import pandas as pd

from djoin.plan.scalar.expressions import ColumnRef, Expression, FunctionCall, conjuncts
from djoin.plan.scalar.functions import Bound, bounds_of
from djoin.plan.spec import LEFT, RIGHT, SIDES, AsOf, ByValues, JoinSpec, Side

# The shares of rows that pass a test about which the statistics say nothing.
_EQUAL, _UNKNOWN = 0.1, 0.25
_MOST_ROWS = 2.0**62  # Keeps the bound of a long chain of joins finite.


@dataclass(frozen=True)
class ValueStats:
    """What a file's metadata says about a column's values. None means unknown."""

    low: Any = None
    high: Any = None
    distinct: int | None = None  # About the most distinct values that there are.
    may_hold_nulls: bool = True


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

    @property
    def may_hold_nulls(self) -> bool:
        return self.null_extended or self.values().may_hold_nulls

    @property
    def distinct(self) -> float:
        found = self.values()
        whole = isinstance(found.low, int) and isinstance(found.high, int)
        span = found.high - found.low + 1 if whole else math.inf
        return max(1.0, min(self.table_rows, span, found.distinct or math.inf))


@dataclass(frozen=True)
class Estimate:
    """The size of some rows, and the statistics of their columns."""

    rows: float
    unfiltered_rows: float  # The estimate if every filter kept every row.
    max_rows: float  # The bound.
    columns: Mapping[Hashable, ColumnStats]
    max_row_bytes: float = math.inf  # For when only all columns' size together is known.
    unique: frozenset[Hashable] | None = None  # Columns in which no two rows are equal.

    def row_bytes(self, columns: Iterable[Hashable]) -> float:
        """Return the size of one row's values in those of these columns that it has."""
        widths = (self.columns[column].width for column in columns if column in self.columns)
        return min(sum(widths), self.max_row_bytes)

    def renamed(self, names: Mapping[Hashable, Hashable]) -> Estimate:
        """Return the estimate for the named columns alone. ``names`` maps new names to old."""
        columns = {new: self.columns[old] for new, old in names.items() if old in self.columns}
        new_names = {old: new for new, old in names.items()}
        kept = self.unique is not None and self.unique <= new_names.keys()
        unique = frozenset(new_names[old] for old in self.unique or ()) if kept else None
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
            stats = ColumnStats(width, math.prod(found.distinct for found in inputs))
        return replace(
            self,
            columns={**self.columns, column: stats},
            max_row_bytes=self.max_row_bytes + stats.width,
            unique=None if column in (self.unique or ()) else self.unique,
        )


def filtered(estimate: Estimate, predicates: Sequence[Expression]) -> Estimate:
    """Return the estimate for the rows that pass all of the predicates."""
    if not predicates:
        return estimate
    return replace(estimate, rows=estimate.rows * _share(estimate, predicates))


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
    if stats and stats.distinct >= stats.table_rows:  # Nothing is known but the table's length.
        equal = max(equal, _EQUAL)
    match predicate.function:
        case "==":
            return equal
        case "!=" | "notna":
            return 1 - min(equal, _EQUAL)
        case "isin":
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
    taken to hold the whole domain, as the table with the primary key does.
    """
    domain, most = 1.0, 1.0
    for pair in zip(*keys, strict=True):
        stats = [inputs[side].columns[pair[side]] for side in SIDES]
        smaller = max(1.0, min(found.table_rows for found in stats))
        domain *= min(smaller, max(found.distinct for found in stats))
        most = max(most, smaller)
    return min(domain, most)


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
    bound = _most_pairs(spec, inputs, keys)
    bound += sum(inputs[side].max_rows for side in SIDES if spec.preserves(side))
    domain = key_domain(inputs, keys) if isinstance(spec.match, ByValues) else None

    def output_rows(*rows: float) -> float:
        pairs = rows[LEFT] if domain is None else rows[LEFT] * rows[RIGHT] / domain
        pairs *= _UNKNOWN if spec.has_condition else 1
        return min(bound, max([pairs, *(rows[side] for side in SIDES if spec.preserves(side))]))

    return Estimate(
        rows=output_rows(left.rows, right.rows),
        unfiltered_rows=output_rows(left.unfiltered_rows, right.unfiltered_rows),
        max_rows=min(bound, _MOST_ROWS),
        columns={
            name: replace(stats, null_extended=True) if spec.may_lack(side) else stats
            for side in SIDES
            for name, stats in inputs[side].columns.items()
        },
        max_row_bytes=left.max_row_bytes + right.max_row_bytes,
    )


def _most_pairs(spec: JoinSpec, inputs: Sequence[Estimate], keys: KeyColumns) -> float:
    """Return the most pairs that a join can make. A row meets one at most of a unique side's."""
    if isinstance(spec.match, AsOf):
        return 0  # Every left row is counted anyway, and has one partner at most.
    most = inputs[LEFT].max_rows * inputs[RIGHT].max_rows
    for side in SIDES:
        known = inputs[side].unique
        by_keys = known is not None and known <= set(keys[side])
        if (by_keys and isinstance(spec.match, ByValues)) or spec.unique[side]:
            most = min(most, inputs[side.other].max_rows)
    return most


def made_stats(sources: Sequence[ColumnStats]) -> ColumnStats:
    """Return the statistics of a column that a join makes from these, or from none."""
    if len(sources) == 1:
        return sources[0]
    width = max((stats.width for stats in sources), default=8)
    return ColumnStats(width, sum(stats.table_rows for stats in sources) or 3)


def grouped(estimate: Estimate, keys: Sequence[Hashable]) -> Estimate:
    """Return the estimate for one row of each group, with the key columns alone."""
    stats = {key: estimate.columns[key] for key in keys}
    groups = math.prod(found.distinct for found in stats.values())
    return Estimate(
        rows=min(groups, estimate.rows),
        unfiltered_rows=min(groups, estimate.unfiltered_rows),
        # A column has no more values than its table has rows, and a null.
        max_rows=min(math.prod(s.table_rows + 1 for s in stats.values()), estimate.max_rows),
        columns=stats,
        unique=frozenset(keys),
    )
