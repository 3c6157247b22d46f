"""Columns between pandas and the form in which they travel, with no value changed.

A column is Arrow wherever its dtype survives the round trip. Objects, categoricals and other
extension types stay the pandas array that they were.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.values import NULL, plain
from djoin.kernels.compiled import fixed_values

Column: TypeAlias = Any  # pa.Array, pa.ChunkedArray, np.ndarray or a pandas ExtensionArray
Dtype: TypeAlias = Any  # A NumPy or pandas dtype

# What Dask puts in the categories of a meta when it doesn't know them.
UNKNOWN_CATEGORIES = "__UNKNOWN_CATEGORIES__"

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def is_arrow(column: Column) -> bool:
    return isinstance(column, pa.Array | pa.ChunkedArray)


def has_unknown_categories(dtype: Dtype) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and (
        dtype.categories is None or UNKNOWN_CATEGORIES in dtype.categories
    )


def physical_type(declared: pa.DataType) -> pa.DataType:
    """One Arrow type for all text and one for all bytes, so that kernels see one layout."""
    if pa.types.is_string(declared) or pa.types.is_string_view(declared):
        return pa.large_string()
    if pa.types.is_binary(declared) or pa.types.is_binary_view(declared):
        return pa.large_binary()
    return declared


def arrow_type(dtype: Dtype) -> pa.DataType | None:
    """The Arrow type in which a dtype travels, or None if it stays a pandas array."""
    if isinstance(dtype, np.dtype):
        ordinary = dtype.kind in "biumM" or dtype in (np.float32, np.float64)
        return pa.from_numpy_dtype(dtype) if ordinary else None
    if isinstance(dtype, pd.ArrowDtype):
        return physical_type(dtype.pyarrow_dtype)
    if isinstance(dtype, pd.StringDtype):
        return pa.large_string()
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pa.timestamp(dtype.unit, "UTC")
    if issubclass(dtype.construct_array_type(), _MASKED):
        return pa.from_numpy_dtype(dtype.numpy_dtype)
    return None


def nullable(dtype: Dtype) -> Dtype:
    """The dtype that holds the same values and also a missing one."""
    if isinstance(dtype, np.dtype) and dtype.kind in "biu":
        return pd.array(np.empty(0, dtype)).dtype
    if isinstance(dtype, pd.IntervalDtype | pd.SparseDtype) and dtype.subtype.kind in "biu":
        return np.dtype(object)  # pandas would turn the integers into floats.
    return dtype


def from_pandas(values: pd.Series | pd.Index) -> Column:
    target = arrow_type(values.dtype)
    held = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if target is None:
        return held
    return pa.array(held).cast(target)


def conform(column: Column, dtype: Dtype) -> Column:
    """The same values in the travelling form of ``dtype``. ValueError if one would change."""
    target = arrow_type(dtype)
    if target is None:
        return _as_pandas(column, dtype)
    try:
        if not is_arrow(column):
            column = pa.array(column, from_pandas=True)
        return column if column.type == target else cast_exactly(column, target)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(str(error)) from error


def cast_exactly(column: Column, target: pa.DataType) -> Column:
    """Raises ValueError, or Arrow's own error, where a value would change."""
    if pa.types.is_dictionary(column.type) and not pa.types.is_dictionary(target):
        column = column.cast(column.type.value_type)
    source = column.type
    if pa.types.is_floating(source) and not pa.types.is_floating(target):
        column = pc.if_else(pc.is_nan(column), None, column)
    if column.null_count == len(column):
        return pa.nulls(len(column), target)
    if _family(source) != _family(target):
        raise ValueError(f"it holds {source} values")
    if pa.types.is_boolean(target) or pa.types.is_floating(target):
        # Arrow's own check refuses every integer above 2**53 and lets narrowing round.
        cast = column.cast(target, safe=False)
        back = cast.cast(source, safe=False)
        changed = column.filter(pc.and_(pc.not_equal(back, column), pc.equal(column, column)))
        if len(changed):
            raise ValueError(f"{changed[0].as_py()!r} has no exact {target} value")
        return cast
    return column.cast(target)


def _family(type_: pa.DataType) -> tuple[bool, ...]:
    """Arrow casts between text, numbers, naive and zoned times, but that changes the values."""
    type_ = physical_type(type_.value_type if pa.types.is_dictionary(type_) else type_)
    zoned = getattr(type_, "tz", None) is not None
    return pa.types.is_large_string(type_), pa.types.is_temporal(type_), zoned


def _as_pandas(column: Column, dtype: Dtype) -> Column:
    if isinstance(dtype, pd.CategoricalDtype):
        return _as_categorical(column, dtype)
    if is_arrow(column):
        if hasattr(dtype, "__from_arrow__") and isinstance(column.type, pa.BaseExtensionType):
            return dtype.__from_arrow__(column)
        column = objects(column.to_pylist())
    if column.dtype == dtype:
        return column
    return np.asarray(column, dtype) if isinstance(dtype, np.dtype) else pd.array(column, dtype)


def _as_categorical(column: Column, dtype: pd.CategoricalDtype) -> pd.Categorical:
    if is_arrow(column):
        column = column.to_pandas(integer_object_nulls=True).array
    column = pd.Categorical(column)
    if has_unknown_categories(dtype):
        return column.remove_categories(column.categories.intersection([UNKNOWN_CATEGORIES]))
    if column.categories.equals(dtype.categories) and column.ordered == dtype.ordered:
        return column
    recoded = column.set_categories(dtype.categories, ordered=dtype.ordered)
    lost = column[recoded.isna() & ~column.isna()]
    if len(lost):
        raise ValueError(f"{lost[0]!r} is not among its categories")
    return recoded


def to_pandas(column: Column, dtype: Dtype) -> Any:
    """A writable array of ``dtype``. ValueError if a value would change."""
    column = conform(column, dtype)
    if not is_arrow(column):
        return column.copy() if _is_borrowed(column) else column
    if isinstance(dtype, pd.ArrowDtype):
        return pd.arrays.ArrowExtensionArray(column.cast(dtype.pyarrow_dtype))
    if not isinstance(dtype, np.dtype):
        return dtype.__from_arrow__(column)
    if column.null_count and dtype.kind in "biu":
        raise ValueError(f"it holds nulls, which need {nullable(dtype)}")
    column = contiguous(column)
    if column.null_count or dtype.kind == "b":
        return column.to_numpy(zero_copy_only=False, writable=True)
    values = fixed_values(column, dtype)
    return values.copy() if _is_borrowed(values) else values


def _is_borrowed(values: Any) -> bool:
    return isinstance(values, np.ndarray) and not values.flags.writeable


def contiguous(column: Column) -> Column:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def concat(columns: Sequence[Column]) -> Column:
    """Columns of one dtype, end to end. Text and nested columns are chained, not copied."""
    first = columns[0]
    if len(columns) == 1:
        return first
    if is_arrow(first):
        chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
        chained = pa.chunked_array(chunks, first.type)
        return contiguous(chained) if pa.types.is_primitive(first.type) else chained
    if isinstance(first, np.ndarray):
        return np.concatenate(columns)
    if isinstance(first, pd.Categorical):
        columns = _with_shared_categories(columns)
    return type(first)._concat_same_type(columns)


def _with_shared_categories(columns: Sequence[pd.Categorical]) -> Sequence[pd.Categorical]:
    first, *rest = [c.categories for c in columns if len(c.categories)] or [columns[0].categories]
    if any(other.dtype != first.dtype for other in rest):
        first = first.astype(object)  # Appending would pass large integers through floats.
    shared = first.append([other for other in rest if not other.equals(first)]).unique()
    return [column.set_categories(shared, ordered=columns[0].ordered) for column in columns]


def objects(values: Sequence[Any]) -> Column:
    """An object array of exactly these values. ``np.array`` would unpack nested lists."""
    return np.fromiter(values, object, len(values))


def plain_values(column: Column) -> list[Any]:
    """Each value as ``values.plain`` gives it."""
    if isinstance(column, pd.Categorical):
        categories = [*plain_values(from_pandas(column.categories)), NULL]
        return [categories[code] for code in column.codes.tolist()]
    return [plain(value) for value in (column.to_pylist() if is_arrow(column) else column)]
