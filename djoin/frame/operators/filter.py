"""The operator that keeps the rows which pass some predicates.

pandas evaluates a predicate, except in three cases. All comparisons of one column of numbers, dates
or times with literals become one range, which a kernel tests. Another kernel orders two such
columns of one dtype. A predicate on dictionary-coded text is evaluated once for each entry. These
also hold for the parts of an ``|``.
"""

import datetime as dt
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.tasks import GraphNode
from djoin.frame.exec.measured import measured_step
from djoin.frame.exec.program import Context, FusedStep
from djoin.frame.exec.rows import Rows
from djoin.frame.operators.base import Description, listed
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.literals import with_given, with_step_inputs
from djoin.frame.operators.project import FusedExec
from djoin.frame.operators.stream import Stream
from djoin.frame.schema.batch import as_series
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, contiguous, is_arrow
from djoin.kernels.columns.gather import RowSelection, gather_numbers
from djoin.kernels.columns.select import rows_below, rows_with_flag, rows_within
from djoin.kernels.compiled import Array, fixed_values
from djoin.kernels.exact.decimals import WORD_DIGITS
from djoin.kernels.exact.rationals import Rationals
from djoin.kernels.keys.normalized_keys import null_mask
from djoin.observe.outline import OutlineStep
from djoin.plan.logical import ColumnId, Predicate
from djoin.plan.scalar.expressions import (
    ColumnRef,
    Expression,
    FunctionCall,
    can_fail,
    columns_of,
    conjuncts,
    disjuncts,
    evaluate,
)
from djoin.plan.scalar.functions import Bound, bounds_of

_DATE = pa.date32()


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterExec(FusedExec):
    """The rows that pass every predicate."""

    predicates: Sequence[Predicate]

    def stream(self, tasks: TaskBuilder) -> Stream:
        keep, inputs = filter_step(tasks, self.predicates)
        stream = self.row_input().stream(tasks)
        step = measured_step(tasks.meter(self.step), keep, after_join=stream.is_probed)
        return stream.then(step, *inputs)

    def describe(self) -> Description:
        text = f"filter {' and '.join(map(str, self.predicates))}: {self.rows_text()}"
        step = filter_step_outline(self.step, self.predicates, self.rows)
        return Description(text, steps=[step], notable=True)


def filter_step(
    tasks: TaskBuilder, predicates: Sequence[Predicate]
) -> tuple[FusedStep, list[GraphNode]]:
    """Return the step for some predicates, and its inputs."""
    expressions, inputs = with_step_inputs(tasks, [x.expression for x in predicates])
    return FilterStep(expressions), inputs


def filter_step_outline(
    step: str, predicates: Sequence[Predicate], rows: int | None
) -> OutlineStep:
    tested = columns_of(predicate.expression for predicate in predicates)
    return OutlineStep(step, f"filter on {listed(sorted(tested))}", rows, kind="filter")


class _Range(NamedTuple):
    """The values from ``low`` to ``high`` of a column, as numbers of the type ``stored``."""

    column: ColumnId
    dtype: Dtype
    stored: np.dtype[Any]
    low: float
    high: float


@dataclass(frozen=True)
class FilterStep(FusedStep):
    """The step that keeps the rows which pass every predicate."""

    predicates: Sequence[Expression]

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        return [self._filtered(rows, inputs, [])]

    def _filtered(self, rows: Rows, inputs: Sequence[Any], picks: list[Array]) -> Rows:
        """Return the rows that pass, and add to ``picks`` the numbers that each test kept."""

        def keep(numbers: Array) -> Rows:
            if len(numbers) == len(rows):
                return rows
            picks.append(numbers)
            return rows.take(RowSelection.present(numbers))

        ranges, others = self._split if rows.are_many else ((), self.predicates)
        for found in ranges:
            if _has_another_type(rows.column(found.column), found.dtype):
                others = self.predicates
                break
            rows = keep(_within(rows, found))
        for predicate in others:
            if rows.are_many and predicate in self._branches:
                rows = keep(_passing_any(rows, self._branches[predicate], inputs))
            else:
                rows = keep(_passing(rows, with_given(predicate, inputs)))
        return rows

    @cached_property
    def _branches(self) -> dict[Expression, list["FilterStep"]]:
        """A step for each branch of an ``|``, unless it may fail for rows that those skip."""
        return {
            predicate: [FilterStep(conjuncts(branch)) for branch in branches]
            for predicate in self.predicates
            if len(branches := disjuncts(predicate)) > 1 and not can_fail(predicate)
        }

    @cached_property
    def _split(self) -> tuple[Iterable[_Range], Sequence[Expression]]:
        """The range of each column that has one, and the other predicates."""
        ranges: dict[ColumnId, _Range] = {}
        others = []
        for predicate in self.predicates:
            found = _ranges_of(predicate)
            others += [] if found else [predicate]
            for new in found:
                old = ranges.get(new.column, new)
                low, high = max(old.low, new.low), min(old.high, new.high)
                ranges[new.column] = new._replace(low=low, high=high)
        return list(ranges.values()), others


def _has_another_type(column: Column, dtype: Dtype) -> bool:
    """Whether some values aren't held as their dtype says, as wide sums and loose integers."""
    return not is_arrow(column) or bool(column.type != arrow_type(dtype))


def _passing_any(rows: Rows, branches: Sequence[FilterStep], inputs: Sequence[Any]) -> Array:
    """Return the numbers of the rows that pass any of these steps."""
    passes = np.zeros(len(rows), bool)
    for branch in branches:
        picks: list[Array] = []
        branch._filtered(rows, inputs, picks)
        passes[reduce(gather_numbers, picks) if picks else slice(None)] = True
    return np.flatnonzero(passes)


def _within(rows: Rows, wanted: _Range) -> Array:
    if wanted.low > wanted.high:
        return np.arange(0)
    column = contiguous(rows.column(wanted.column))
    values = fixed_values(column, wanted.stored)
    if pa.types.is_decimal(column.type):
        values = values[::2]  # The lower words, which hold all of the digits.
    found = rows_within(values, wanted.low, wanted.high)
    return _without_nulls(found, column)


def _in_order(rows: Rows, predicate: Expression) -> Array | None:
    """Return the rows that pass an ordering of two columns of one dtype. Else return None."""
    if not isinstance(predicate, FunctionCall) or predicate.function not in ("<", "<=", ">", ">="):
        return None
    refs = [x for x in predicate.args if isinstance(x, ColumnRef)]
    if len(refs) != 2 or refs[0].dtype != refs[1].dtype:
        return None
    dtype = refs[0].dtype
    if arrow_type(dtype) == _DATE:
        stored = "i4"
    elif isinstance(dtype, np.dtype) and (dtype.kind in "iM" or dtype == np.float64):
        stored = f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize}"
    else:
        return None
    columns = [contiguous(rows.column(ref.column)) for ref in refs]
    if any(_has_another_type(column, dtype) for column in columns):
        return None
    low, high = columns if "<" in predicate.function else columns[::-1]
    or_equal = "=" in predicate.function
    found = rows_below(fixed_values(low, stored), fixed_values(high, stored), or_equal)
    return _without_nulls(_without_nulls(found, low), high)


def _without_nulls(rows: Array, column: pa.Array) -> Array:
    nulls = null_mask(column) if column.null_count else None
    return rows if nulls is None else rows[~nulls[rows]]


def _passing(rows: Rows, predicate: Expression) -> Array:
    """Return the numbers of the rows for which a predicate is true, and not false or null."""
    if rows.are_many and (ordered := _in_order(rows, predicate)) is not None:
        return ordered
    by_entry = len(predicate.columns) == 1 and not can_fail(predicate)
    if by_entry and (coded := rows.dictionary(*predicate.columns)):
        entries, codes = coded
        found = evaluate(predicate, lambda x: as_series(entries, x.dtype), len(entries))
        return rows_with_flag(codes, found.to_numpy(bool, na_value=False))
    passes = contiguous(rows.values(predicate))
    return np.flatnonzero(
        (passes.fill_null(False) if passes.null_count else passes).to_numpy(False)
    )


def _ranges_of(predicate: Expression) -> list[_Range]:
    """Return ranges that together mean just what the predicate does, or else none."""
    bounds = bounds_of(predicate)
    if isinstance(predicate, FunctionCall) and predicate.args[3:] not in ((), ("both",)):
        return []  # A ``between`` that leaves out an end.
    ranges = [found for bound in bounds if (found := _range_of(bound))]
    return ranges if len(ranges) == len(bounds) else []


def _range_of(bound: Bound) -> _Range | None:
    dtype: Any = getattr(bound.ref.dtype, "numpy_dtype", bound.ref.dtype)
    value: Any
    if isinstance(bound.ref.dtype, pd.ArrowDtype):
        type_ = bound.ref.dtype.pyarrow_dtype
        value, dtype = _in_units(bound.value, type_), np.dtype("i4" if type_ == _DATE else "i8")
    else:
        value = _as_stored(bound.value, dtype) if isinstance(dtype, np.dtype) else None
    if value is None:
        return None
    if dtype.kind == "f":
        stored, least, most = dtype, -math.inf, math.inf
        floor = ceiling = value
        below, above = math.nextafter(value, least), math.nextafter(value, most)
    else:
        stored = np.dtype(f"i{dtype.itemsize}")
        least, most = np.iinfo(stored).min + (dtype.kind == "M"), np.iinfo(stored).max  # Not NaT.
        floor, ceiling = math.floor(value), math.ceil(value)
        below, above = ceiling - 1, floor + 1
    low = {">": above, ">=": ceiling, "==": ceiling}.get(bound.operator, least)
    high = {"<": below, "<=": floor, "==": floor}.get(bound.operator, most)
    return _Range(bound.ref.column, bound.ref.dtype, stored, max(low, least), min(high, most))


def _in_units(value: Any, type_: pa.DataType) -> Fraction | int | None:
    """Return a literal in days for a column of dates, or in the last digit of one of decimals."""
    if type_ == _DATE and type(value) is dt.date:
        return (value - dt.date(1970, 1, 1)).days
    fits_a_word = pa.types.is_decimal128(type_) and type_.precision <= WORD_DIGITS
    if fits_a_word and type(value) in (int, float, Decimal) and not pd.isna(value):
        (exact,) = Rationals.of_values([value]).fractions()
        return None if exact is None else exact * Fraction(10) ** type_.scale
    return None


def _as_stored(value: Any, dtype: np.dtype[Any]) -> float | None:
    """Return a literal as a column of this dtype stores it, or None unless that is exact."""
    if dtype.kind == "i" and type(value) is int:
        return value
    if dtype == np.float64 and type(value) in (int, float) and abs(value) <= 2**53:
        return float(value)
    if dtype.kind == "M" and isinstance(value, dt.datetime | str):
        try:
            time = pd.Timestamp(value).as_unit(np.datetime_data(dtype)[0], round_ok=False)
        except (ValueError, AttributeError):  # Too fine, too far off, or NaT.
            return None
        return None if time is pd.NaT or time.tz else int(time.asm8.view(np.int64))
    return None
