"""The ``filters`` of a ``read_parquet``, as a mask that keeps the same rows."""

import operator
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.compat.operations.parquet import ParquetRead
from djoin.frame.accelerate.source import DaskParquetSource
from djoin.frame.bridge.relations import LeftToDask
from djoin.kernels.columns.arrays import physical_type
from djoin.kernels.columns.values import is_null, kind_of, plain
from djoin.kernels.exact.series import TESTS
from djoin.kernels.keys.domains import kind_of_type


def mask_of(frame: Any, source: DaskParquetSource, read: ParquetRead) -> Any:
    """Return the lazy mask for a scan of all of a source's columns."""

    def test(name: str, comparison: str, value: Any) -> Any:
        column, type_ = frame[source.tested[name]], source.type_of(name)
        if comparison in ("is", "is not") and (value is None or value is np.nan):
            return column.isna() if comparison == "is" else column.notnull()
        is_list = comparison in ("in", "not in")
        comparison = "==" if comparison == "=" else comparison
        values = list(value) if is_list else [value]
        is_known = is_list or comparison in TESTS
        if not (is_known and all(_compares_alike(type_, x, is_list) for x in values)):
            raise LeftToDask(f"it has the filter {(name, comparison, value)!r} on {type_}")
        if is_list:
            return column.isin(values) if comparison == "in" else ~column.isin(values)
        found = TESTS[comparison](column, value)
        if comparison != "!=":
            return found
        if read.unequal_keeps_nulls:
            return column.isna() | found
        if pa.types.is_floating(type_):
            raise LeftToDask(f"its filter on {name} tells NaN from null")
        return column.notnull() & found

    alternatives = [reduce(operator.and_, (test(*x) for x in each)) for each in read.filters]
    return reduce(operator.or_, alternatives)


def _compares_alike(type_: pa.DataType, value: Any, is_listed: bool) -> bool:
    """Whether pandas compares a value with a column of this type as Arrow does."""
    if (
        not np.isscalar(value)
        and not hasattr(value, "isoformat")
        and not hasattr(value, "as_tuple")
    ):
        return False
    if is_null(value) or kind_of(plain(value)) != kind_of_type(physical_type(type_)):
        return False
    # Arrow casts listed values to the column's type, and a decimal beside a float to a float.
    is_float = isinstance(value, float | np.floating)
    return not (pa.types.is_decimal(type_) and is_float) and not (
        is_listed and type_ == pa.float32()
    )
