"""The comparisons of a text condition.

Nulls follow SQL: a test of a null is null, where pandas would find NaN unequal to everything.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.frame.condition import times
from djoin.frame.condition.operands import (
    holds_text,
    nulls_in,
    read_beside,
    unquoted,
)
from djoin.frame.condition.text_order import compare_text, times_to_list
from djoin.frame.condition.values import (
    NO_TRUTH,
    OBJECTS,
    TIMES,
    UNKNOWN,
    KindError,
    Quantity,
    Stored,
    Truth,
    Value,
    amount_of,
    kind_in,
    text_as_times,
    typed,
)
from djoin.kernels.columns.values import kind_of, plain
from djoin.kernels.exact import numbers
from djoin.kernels.exact.numbers import NumberSet, as_rationals, nulls_of
from djoin.kernels.exact.rationals import BinaryFunction
from djoin.kernels.exact.series import compare_series, is_in_series

_NO_LIST = "must test a column against a list of values"


def lacks(values: Any, value: Any) -> bool:
    """The operator ``not in``, which Python's module has no function for."""
    return value not in values


_EQUALITIES = (operator.eq, operator.ne, operator.contains, lacks)


def compare_all(tests: Sequence[BinaryFunction], *operands: Value) -> Truth:
    """Return whether each operand passes a test against the next, as in ``a <= b < c``."""
    pairs = zip(tests, pairwise(operands), strict=True)
    return reduce(operator.and_, (compare(test, *pair) for test, pair in pairs))


def compare(test: BinaryFunction, left: Value, right: Value) -> Truth:
    """Return a comparison's truth. Objects of different kinds are merely unequal."""
    try:
        return _compare_by_kind(test, left, right)
    except KindError:
        ours, theirs = (left, right) if _holds_objects(left) else (right, left)
        if (
            test not in _EQUALITIES
            or not _holds_objects(ours)
            or isinstance(theirs, Quantity | Truth)
        ):
            raise
    if isinstance(theirs, Listed):
        equal = is_in_series(ours.series, list(map(unquoted, theirs.values)))
    else:
        other = theirs.series if isinstance(theirs, Stored) else unquoted(theirs)
        equal = compare_series(operator.eq, np.dtype(bool), ours.series, other)
    found = Truth.of(equal.to_numpy(bool), nulls_in(ours) | nulls_in(theirs))
    return ~found if test in (operator.ne, lacks) else found


def _holds_objects(value: Value) -> bool:
    return isinstance(value, Stored) and value.dtype == object


def _compare_by_kind(test: BinaryFunction, left: Value, right: Value) -> Truth:
    if isinstance(right, Listed) and test in _EQUALITIES:
        found = right.contains(left)
        return ~found if test in (operator.ne, lacks) else found
    if test in (operator.contains, lacks) or isinstance(left, Listed) or isinstance(right, Listed):
        raise KindError(_NO_LIST)
    if _go_by_categories(left, right) or _go_by_categories(right, left):
        kinds = [kind_in(x if isinstance(x, Stored) else plain(x)) for x in (left, right)]
        if OBJECTS not in kinds and not set(kinds) & {*TIMES, "duration"}:
            _require_alike(*kinds)
        return _compare_in_pandas(test, left, right)
    left, right = typed(left), typed(right)
    if holds_text(left) and holds_text(right):
        return compare_text(test, left, right)
    left, right = read_beside(right, left), read_beside(left, right)
    if left is UNKNOWN or right is UNKNOWN:
        return NO_TRUTH
    if not (isinstance(left, Quantity) or isinstance(right, Quantity)):
        if OBJECTS not in (kind_in(left), kind_in(right)):
            _require_alike(kind_in(left), kind_in(right))
        return _compare_in_pandas(test, left, right)
    if isinstance(left, Quantity) and isinstance(right, Quantity):
        left, right = times.on_one_scale(left, right)
    _require_alike(kind_in(left), kind_in(right))
    pair = left.numbers, right.numbers
    return Truth.of(numbers.compare(test, *pair), nulls_of(*pair))


def _go_by_categories(first: Value, second: Value) -> bool:
    def is_ordered(value: Value) -> bool:
        return isinstance(value, Stored) and value.is_ordered_category

    is_literal = not isinstance(second, Stored | Quantity | Truth)
    return is_ordered(first) and (is_literal or is_ordered(second) or holds_text(typed(second)))


def _compare_in_pandas(test: BinaryFunction, left: Value, right: Value) -> Truth:
    found = test(*(x.series if isinstance(x, Stored) else unquoted(x) for x in (left, right)))
    flags = pd.Series(found).to_numpy(bool, na_value=False)
    return Truth.of(flags, nulls_in(left) | nulls_in(right))


def _require_alike(left: str, right: str) -> None:
    """Raise if two kinds never match, where pandas would just find them unequal."""
    if left != right:
        raise KindError(f"compares {left} with {right}")


class Listed:
    """A list of literals, for ``in``. It converts them once for each kind of column."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values
        self._kinds = sorted({kind_of(plain(value)) for value in values})
        self._converted: dict[Any, Any] = {}

    def contains(self, value: Value) -> Truth:
        value = typed(value)
        if isinstance(value, Stored) and holds_text(value) and set(self._kinds) & set(TIMES):
            value = text_as_times(value)
        if value is UNKNOWN:
            return NO_TRUTH
        if isinstance(value, Quantity):
            if (key := (value.kind, value.zone)) not in self._converted:
                self._converted[key] = NumberSet([self._amount(x, value) for x in self.values])
            return Truth.of(self._converted[key].contains(value.numbers), value.numbers.nulls)
        if not isinstance(value, Stored):
            raise KindError(_NO_LIST)
        if (kind := kind_in(value)) not in self._converted:
            listed = [unquoted(read_beside(value, x)) for x in self.values]
            for other in {kind_of(plain(x)) for x in listed} if kind != OBJECTS else ():
                _require_alike(kind, other)
            self._converted[kind] = listed
        flags = value.series.isin(self._converted[kind]).to_numpy(bool, copy=True)
        if holds_text(value) and value.origin != "declared":
            texts = pa.array(self._converted[kind], pa.large_string())
            for rows, wanted in times_to_list(value.column, texts):
                own = text_as_times(replace(value, column=value.column.take(rows)))
                flags[rows] = Listed([self.values[i] for i in wanted.tolist()]).contains(own).true
        return Truth.of(flags, nulls_in(value))

    @staticmethod
    def _amount(literal: Any, beside: Quantity) -> Any:
        if beside.kind == "number" == kind_of(plain(literal)):
            return amount_of(literal)
        found = read_beside(beside, typed(literal))
        if isinstance(found, Quantity):
            found, beside = times.on_one_scale(found, beside)
        _require_alike(beside.kind, kind_in(found))
        return as_rationals(found.numbers).fractions()[0]
