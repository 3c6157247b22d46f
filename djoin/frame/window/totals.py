"""The functions of a window join: their dtypes, the states that they need, and their values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.choices import WindowFunction
from djoin.kernels.aggregate.decimals import decimal_means
from djoin.kernels.aggregate.reductions import missing
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, contiguous, nullable
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import Array
from djoin.kernels.exact.decimals import (
    MOST_DIGITS,
    decimals_of_units,
    is_short_decimal,
    too_many_digits,
)
from djoin.kernels.keys.domains import kind_of_type
from djoin.kernels.temporal.range_totals import (
    UNITS,
    ExactRangeSums,
    FloatRangeSums,
    RangeExtremes,
    RangeValues,
    in_units,
)

# Gives each range's count or sum, or the number of the row that has its value.
Reducer = Callable[[Array, Array], Array]


class WindowState(NamedTuple):
    """What a summary keeps of the right side's column at this ``position``."""

    name: Literal["count", "sum", "min", "max", "first", "last"]
    position: int

    @property
    def is_additive(self) -> bool:
        return self.name in ("count", "sum")

    def reducer(self, values: RangeValues, is_summary: bool) -> Reducer:
        """Prepare the values, or the state's own column of a summary, in order of time."""
        if self.name == "count" and not is_summary:
            return values.counts
        if self.is_additive:
            is_float = pa.types.is_floating(values.column.type)
            return (FloatRangeSums if is_float else ExactRangeSums)(values).sums
        if self.name in ("min", "max"):
            return RangeExtremes(values, highest=self.name == "max").rows
        return partial(values.ends, last=self.name == "last")

    def of_each_row(self, values: Column) -> Column:
        """Return the state's column of a summary in which each row stands for itself."""
        if self.name == "count":
            nulls = missing(values)
            return pa.array(np.ones(len(values), np.int64) - (0 if nulls is None else nulls))
        if self.name != "sum":
            return values
        if pa.types.is_floating(values.type):
            return contiguous(values).cast(pa.float64())
        return in_units(values)

    def of_ranges(self, found: Array, column: Column) -> Column:
        """Return the state's column of a summary, from what the reducer of a column has found."""
        if not self.is_additive:
            return gather(column, RowSelection(found))
        if self.name == "count" or found.dtype.kind == "f":
            return pa.array(found)
        return _as_decimals(found, UNITS)


def states_for(function: WindowFunction, position: int | None) -> list[WindowState]:
    """Return the states that a function needs. Every row in a window has a time to count."""
    if function == "size" or position is None:
        return [WindowState("count", 0)]
    if function == "mean":
        return [WindowState("sum", position), WindowState("count", position)]
    return [WindowState(function, position)]


def dtype_of_total(function: WindowFunction, dtype: Dtype) -> Dtype | None:
    """Return the dtype of a function's values for a column of this one, or None if it has none."""
    type_ = arrow_type(dtype)
    if function in ("size", "count"):
        return np.dtype(np.int64)
    if function in ("first", "last"):
        return nullable(dtype)
    if type_ is None or pa.types.is_dictionary(type_) or kind_of_type(type_) in (None, "UUID"):
        return None
    if pa.types.is_decimal(type_) and not is_short_decimal(type_):
        return None
    if function in ("min", "max"):
        return nullable(dtype)
    if pa.types.is_duration(type_) or (pa.types.is_decimal(type_) and function == "mean"):
        return dtype
    if pa.types.is_decimal(type_):
        return pd.ArrowDtype(pa.decimal128(MOST_DIGITS, type_.scale))
    if kind_of_type(type_) != "number":
        return None
    is_float = function == "mean" or pa.types.is_floating(type_)
    wide = np.dtype("f8" if is_float else "u8" if type_ == pa.uint64() else "i8")
    if isinstance(dtype, pd.ArrowDtype):
        return pd.ArrowDtype(pa.from_numpy_dtype(wide))
    return wide if isinstance(dtype, np.dtype) else pd.array(np.empty(0, wide)).dtype


def total(function: WindowFunction, found: Sequence[Array], column: Column, dtype: Dtype) -> Column:
    """Return a function's values, from what its states' reducers found in a sorted ``column``."""
    first = found[0]
    type_: Any = arrow_type(dtype)
    if function in ("size", "count"):
        return pa.array(first)
    if function not in ("sum", "mean"):
        return gather(column, RowSelection(first))
    if function == "sum":
        return _sums(first, type_)
    counts = found[1]
    if pa.types.is_decimal(type_):
        return decimal_means(
            _sums(first, pa.decimal128(MOST_DIGITS, type_.scale)), pa.array(counts), type_
        )
    divisors = np.maximum(counts, 1).astype(first.dtype)
    if pa.types.is_duration(type_):
        return pa.array((first // divisors).astype(np.int64), mask=counts == 0).cast(type_)
    return pa.array((first / divisors).astype(np.float64), mask=counts == 0)


def _sums(units: Array, type_: Any) -> pa.Array:
    if pa.types.is_decimal(type_):
        return _as_decimals(units, type_)
    if units.dtype.kind == "f":
        return pa.array(units)
    whole = pa.uint64() if type_ == pa.uint64() else pa.int64()
    try:
        return pc.cast(pa.array(units, whole), type_, safe=False)
    except OverflowError:
        raise OverflowError(
            'A sum over a window needs over 64 bits. Give the column the dtype "float64", or a '
            "decimal's."
        ) from None


def _as_decimals(units: Array, type_: pa.DataType) -> pa.Array:
    if units.dtype == object and np.abs(units).max(initial=0) >= 10**MOST_DIGITS:
        raise too_many_digits("sum", type_.scale)
    return decimals_of_units(units, np.zeros(len(units), bool), type_)
