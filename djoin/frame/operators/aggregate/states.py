"""The running states of each aggregate function, and the step from those to its totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.frame.schema.batch import require_kind
from djoin.kernels.aggregate.decimals import decimal_extremes, decimal_means, decimal_sums
from djoin.kernels.aggregate.groups import Groups
from djoin.kernels.aggregate.reductions import (
    group_counts,
    group_ends,
    group_extremes,
    group_moments,
    group_sizes,
    group_sums,
)
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, is_arrow
from djoin.kernels.columns.loose import as_floats, is_floats, is_integers, may_be_loose
from djoin.kernels.exact.decimals import is_short_decimal
from djoin.kernels.keys.domains import kind_of_type
from djoin.plan.logical import Measure
from djoin.plan.scalar.expressions import ColumnRef, Expression

_Name = Literal[
    "size", "count", "sum", "float sum", "moments", "min", "max",
    "first", "last", "first row", "last row", "sum of sums",
]  # fmt: skip
_OF_ANY_VALUES = ("count", "first", "last", "first row", "last row")
_OF_THE_VALUES_TYPE = ("sum", "min", "max", "first", "last", "first row", "last row")


@dataclass(frozen=True)
class State:
    """What a group keeps of its values of an expression. Several measures may share one."""

    name: _Name
    input: Expression | None

    @property
    def width(self) -> int:
        """Its number of columns."""
        return 3 if self.name == "moments" else 1

    def reduced(self, columns: Sequence[Column], groups: Groups, merges: bool) -> list[Column]:
        """Return each group's state: from its values or, if this ``merges``, from its states."""
        ids, count, name = groups.ids, len(groups.first_rows), self.name
        if not merges and self.input and name not in _OF_ANY_VALUES:
            columns = [require_kind(columns[0], self.input.dtype, self.input)]
        if not merges and name in _OF_THE_VALUES_TYPE and _show_as_floats(columns[0], self.input):
            columns = [as_floats(columns[0])]
        match name:
            case "sum" | "sum of sums" if _are_decimals(self.input):
                return [decimal_sums(columns[0], ids, count)]
            case "min" | "max" if _are_decimals(self.input):
                return [decimal_extremes(columns[0], ids, count, highest=name == "max")]
            case "size" | "count" | "sum" | "float sum" if merges:
                return [group_sums(columns[0], ids, count, skips_nan=False)]
            case "sum of sums":
                return [group_sums(columns[0], ids, count, skips_nan=False)]
            case "size":
                return [group_sizes(ids, count)]
            case "count":
                return [group_counts(columns[0], ids, count)]
            case "sum" | "float sum":
                return [group_sums(columns[0], ids, count, as_floats=name == "float sum")]
            case "moments":
                return group_moments(columns, ids, count)
            case "min" | "max":
                return [group_extremes(columns[0], ids, count, highest=name == "max")]
            case "first" | "last" | "first row" | "last row":
                last, skips_nulls = name.startswith("last"), not name.endswith("row")
                return [group_ends(columns[0], ids, count, last, skips_nulls)]


def states_of(measure: Measure) -> list[State]:
    """Return the states that a measure needs."""
    names: Sequence[_Name]
    match function := measure.function:
        case "mean":
            names = "sum" if _are_decimals(measure.input) else "float sum", "count"
        case "var" | "std":
            names = ["moments"]
        case "any" | "all":
            names = ["max" if function == "any" else "min"]
        case _:
            names = [function]
    return [State(name, measure.input) for name in names]


def with_shared_inputs(measures: Sequence[Measure]) -> list[Measure]:
    """Return the measures with one reference to each column, so that their states are equal."""
    refs = {x.input.column: x.input for x in measures if isinstance(x.input, ColumnRef)}
    return [
        Measure(x.function, refs[x.input.column], x.ddof) if isinstance(x.input, ColumnRef) else x
        for x in measures
    ]


def totals(measure: Measure, states: Sequence[Column], dtype: Dtype) -> Column:
    """Return a measure's values from its states' columns, in the physical type of its dtype."""
    match measure.function:
        case "mean" if _are_decimals(measure.input):
            found = decimal_means(states[0], states[1], arrow_type(dtype))
        case "mean":
            found = _divided(states[0], states[1])
        case "var" | "std":
            found = _divided(states[2], pc.subtract(states[0], measure.ddof))
            found = pc.sqrt(found) if measure.function == "std" else found
        case "any" | "all":
            found = states[0].fill_null(measure.function == "all")
        case _:
            found = states[0]
    type_ = arrow_type(dtype)
    return _narrowed(found, type_) if is_arrow(found) and type_ is not None else found


def _are_decimals(values: Expression | None) -> bool:
    return values is not None and is_short_decimal(arrow_type(values.dtype))


def _show_as_floats(column: Column, values: Expression | None) -> bool:
    """Whether these are loose integers of which pandas would have made floats."""
    if values is None or not is_integers(column):
        return False
    return bool(values.dtype.kind == "f" or (may_be_loose(values.dtype) and column.null_count))


def _divided(sums: Column, counts: Column) -> Column:
    return pc.divide(sums, pc.if_else(pc.greater(counts, 0), counts, None))


def _narrowed(column: Column, type_: pa.DataType) -> Column:
    is_loose = is_floats(column) and pa.types.is_integer(type_)
    if is_loose or kind_of_type(column.type) != kind_of_type(type_):  # Or a meta was false.
        return column
    if is_integers(column) and pa.types.is_floating(type_):
        return as_floats(column)
    if column.type == type_ or not (pa.types.is_integer(type_) and len(column)):
        return column.cast(type_, safe=False)
    low, high = (end.as_py() or 0 for end in pc.min_max(column).values())
    limits = np.iinfo(type_.to_pandas_dtype())
    # A sum that its narrow type can't hold stays wide, as in pandas.
    return column.cast(type_) if limits.min <= low and high <= limits.max else column
