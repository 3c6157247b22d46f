"""Pruning: which parts of a table can't hold a wanted row, judged by the range of their values.

A part is a row group, or a text file under ``key=value`` folders. Each function here gives a flag
for every part, which is false only if the part surely has no such row.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from djoin.kernels.columns.arrays import objects
from djoin.kernels.columns.values import NULL, kind_of
from djoin.kernels.compiled import Array
from djoin.kernels.exact.series import TESTS, compare_series, pandas_rounds
from djoin.plan.scalar.expressions import ColumnRef, Expression, FunctionCall, evaluate
from djoin.plan.scalar.functions import Bound, bounds_of
from djoin.plan.scalar.value_sets import ValueSet

_MOST_LISTED = 32  # An ``isin`` of more values than this prunes only parts that hold one value.


class ValueRange(NamedTuple):
    """Plain values below and above a column's in one part. Both are ``NULL`` if it has none."""

    low: Any
    high: Any
    may_hold_nulls: bool


Ranges = Sequence[ValueRange | None]  # For each part. None means unknown.


def may_pass(predicate: Expression, ranges_of: Callable[[ColumnRef], Ranges], count: int) -> Array:
    """Return whether each of ``count`` parts may have a row that passes the predicate.

    The ends of the ranges are compared as the filter compares rows, so a literal means the same.
    """
    flags = np.ones(count, bool)
    if not isinstance(predicate, FunctionCall):
        return flags
    operands = predicate.children
    if predicate.function in ("&", "|") and len(operands) == 2:
        if all(pd.api.types.is_bool_dtype(operand.dtype) for operand in operands):
            left, right = (may_pass(operand, ranges_of, count) for operand in operands)
            flags = left & right if predicate.function == "&" else left | right
    elif len(predicate.columns) == 1 and not predicate.parameters:
        ref = _first_column(predicate)
        # Such as an order between text and a number, which ``==`` doesn't need.
        with suppress(TypeError, ValueError, ArithmeticError, NotImplementedError):
            flags = _may_pass_one(predicate, ref, ranges_of(ref))
    return flags


def _first_column(expression: Expression) -> ColumnRef:
    while isinstance(expression, FunctionCall):
        expression = next(operand for operand in expression.children if operand.columns)
    assert isinstance(expression, ColumnRef)
    return expression


def _may_pass_one(predicate: FunctionCall, ref: ColumnRef, ranges: Ranges) -> Array:
    flags = np.ones(len(ranges), bool)
    if predicate.args[0] is ref and predicate.function == "isna":
        return np.array([found is None or found.may_hold_nulls for found in ranges], bool)
    if alternatives := _alternatives(predicate, ref):
        flags[[found is not None and found.low is NULL for found in ranges]] = False
    known = {i: found for i, found in enumerate(ranges) if found and found.low is not NULL}
    # Equal floats may still differ, as 0.0 and -0.0 do.
    exact = {
        i: found.low
        for i, found in known.items()
        if found.low == found.high and not (found.may_hold_nulls or isinstance(found.low, float))
    }
    if known and alternatives:
        lows, highs = [x.low for x in known.values()], [x.high for x in known.values()]
        # pandas takes far longer to call, and compares integers and text as Python does.
        types = {*map(type, [*lows, *highs]), *(type(x.value) for own in alternatives for x in own)}
        is_plain = types == {str if isinstance(ref.dtype, pd.StringDtype) else int}
        ends = [objects(x) if is_plain else _series(x, ref) for x in (lows, highs)]
        passing = [[_reaches(bound, *ends) for bound in bounds] for bounds in alternatives]
        flags[list(known)] = np.any(np.all(passing, axis=1), axis=0)
    if exact and (not alternatives or predicate.function == "between"):
        values = _series(list(exact.values()), ref)
        flags[list(exact)] = _true(evaluate(predicate, lambda _: values, len(values)))
    return flags


def _alternatives(predicate: FunctionCall, ref: ColumnRef) -> list[list[Bound]]:
    """Return lists of bounds, such that a row which passes is within all those of some list."""
    if isinstance(ref.dtype, pd.CategoricalDtype):  # Its order is that of its categories.
        return []
    if predicate.function == "isin" and predicate.args[0] is ref:
        values = predicate.args[1]
        if isinstance(values, ValueSet):
            low, high = values.ends
            return [] if values.matches_null else [[Bound(ref, ">=", low), Bound(ref, "<=", high)]]
        # ``isin`` has its own rules for mixed types, and can match a null.
        is_text, is_integer = isinstance(ref.dtype, pd.StringDtype), ref.dtype.kind == "i"
        kind = pd.api.types.infer_dtype(values, False) if len(values) <= _MOST_LISTED else None
        if (kind == "string" and is_text) or (kind == "integer" and is_integer):
            return [[Bound(ref, "==", value)] for value in np.asarray(values).tolist()]
    return [bounds] if (bounds := bounds_of(predicate)) else []


def _reaches(bound: Bound, lows: pd.Series | Array, highs: pd.Series | Array) -> Array:
    def passes(ends: pd.Series | Array, operator: str) -> Array:
        if isinstance(ends, np.ndarray):
            return np.asarray(TESTS[operator](ends, np.array(bound.value, object)))
        if pandas_rounds(ends, [bound.value]):
            return _true(compare_series(TESTS[operator], np.dtype(bool), ends, bound.value))
        return _true(TESTS[operator](ends, bound.value))

    if bound.operator == "==":
        return passes(lows, "<=") & passes(highs, ">=")
    return passes(lows if bound.operator in ("<", "<=") else highs, bound.operator)


def _series(values: Sequence[Any], ref: ColumnRef) -> pd.Series:
    dtype = ref.dtype
    is_categorical = isinstance(dtype, pd.CategoricalDtype)
    return pd.Series(values, dtype="category" if is_categorical else dtype)


def _true(found: pd.Series) -> Array:
    flags: Array = found.to_numpy(bool, na_value=False)
    return flags


def may_overlap(ranges: Ranges, low: Any, high: Any) -> Array:
    """Return whether each part may have a key from ``low`` to ``high``, which are plain values."""

    def overlaps(found: ValueRange | None) -> bool:
        if found is None or found.low is NULL:
            return found is None
        return kind_of(found.low) != kind_of(low) or (found.low <= high and low <= found.high)

    return np.array(list(map(overlaps, ranges)), bool)
