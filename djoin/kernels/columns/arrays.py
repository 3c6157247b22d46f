"""Converts columns between pandas and their physical type, with no value changed.

A column's *physical type* is how djoin holds it inside tasks and sends it between them. That is an
Arrow type wherever the pandas dtype survives the round trip. Objects, categoricals and other
extension types stay the NumPy or pandas arrays that they were.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.casts import cast_exactly
from djoin.kernels.columns.loose import in_one_type, is_floats, is_integers
from djoin.kernels.columns.values import NULL, plain
from djoin.kernels.compiled import Array, fixed_values

Column: TypeAlias = Any  # pa.Array, pa.ChunkedArray, np.ndarray or a pandas ExtensionArray
Dtype: TypeAlias = Any  # A NumPy or pandas dtype

# The placeholder that Dask lists among a column's categories when it doesn't know the real ones.
UNKNOWN_CATEGORIES = "__UNKNOWN_CATEGORIES__"

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def is_arrow(column: Column) -> bool:
    return isinstance(column, pa.Array | pa.ChunkedArray)


def has_unknown_categories(dtype: Dtype) -> bool:
    """Return whether a dtype is categorical, and only the values can tell its categories.

    Dask lists no categories at all for a Parquet dictionary that pandas didn't write.
    """
    return isinstance(dtype, pd.CategoricalDtype) and (
        dtype.categories is None or dtype.categories.empty or UNKNOWN_CATEGORIES in dtype.categories
    )


def physical_type(declared: pa.DataType) -> pa.DataType:
    """Return the Arrow type in which djoin holds values of a declared Arrow type.

    All text becomes ``large_string`` and all bytes ``large_binary``, so that kernels see one
    layout. A dictionary gets indices wide enough for the values of several partitions together.
    """
    if pa.types.is_dictionary(declared) and declared.index_type.bit_width < 32:
        return pa.dictionary(pa.int32(), declared.value_type, declared.ordered)
    if isinstance(declared, pa.JsonType):
        return pa.large_string()
    if pa.types.is_string(declared) or pa.types.is_string_view(declared):
        return pa.large_string()
    if pa.types.is_binary(declared) or pa.types.is_binary_view(declared):
        return pa.large_binary()
    return declared


def arrow_type(dtype: Dtype) -> pa.DataType | None:
    """Return the physical Arrow type of a dtype, or None if its columns stay pandas arrays."""
    if isinstance(dtype, np.dtype):
        return _type_of_numpy(dtype)
    if isinstance(dtype, pd.ArrowDtype):
        return physical_type(dtype.pyarrow_dtype)
    if isinstance(dtype, pd.StringDtype):
        return pa.large_string()
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pa.timestamp(dtype.unit, "UTC")
    if issubclass(dtype.construct_array_type(), _MASKED):
        return _type_of_numpy(dtype.numpy_dtype)
    return getattr(dtype, "physical_type", None)  # djoin's own dtypes name theirs.


@cache
def _type_of_numpy(dtype: np.dtype[Any]) -> pa.DataType | None:
    ordinary = dtype.kind in "biumM" or dtype in (np.float32, np.float64)
    return pa.from_numpy_dtype(dtype) if ordinary else None


def nullable(dtype: Dtype) -> Dtype:
    """Return a dtype that holds the same values as this one, and also a missing value."""
    if isinstance(dtype, np.dtype) and dtype.kind in "biu":
        return _masked(dtype)
    if isinstance(dtype, pd.IntervalDtype | pd.SparseDtype) and dtype.subtype.kind in "biu":
        return np.dtype(object)  # pandas would turn the integers into floats.
    return dtype


@cache
def _masked(dtype: np.dtype[Any]) -> Dtype:
    return pd.array(np.empty(0, dtype)).dtype


def from_pandas(values: pd.Series | pd.Index) -> Column:
    """Return the values of a Series or an Index as a column of their physical type."""
    target = arrow_type(values.dtype)
    array = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if target is None:
        return array
    if array.dtype == np.bool_:  # Arrow packs the bits one at a time.
        return pa.Array.from_buffers(target, len(array), [None, bitmap_of(array)])
    return cast_exactly(pa.array(array), target)


def bitmap_of(flags: Array) -> pa.Buffer:
    """Return flags as Arrow's bitmap."""
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def null_flags(column: pa.Array) -> Array:
    """Return a mask of the nulls of an array, of any type but Arrow's null type."""
    if not column.null_count:
        return np.zeros(len(column), bool)
    bitmap, stop = np.frombuffer(column.buffers()[0], np.uint8), column.offset + len(column)
    bits = np.unpackbits(~bitmap[column.offset // 8 : stop // 8 + 1], bitorder="little")
    return bits[column.offset % 8 :][: len(column)].view(bool)


def conform(column: Column, dtype: Dtype) -> Column:
    """Convert a column to the physical type of ``dtype``. Raise ValueError if a value changes."""
    target = arrow_type(dtype)
    if target is None:
        return _as_pandas(column, dtype)
    try:
        if not is_arrow(column):
            column = pa.array(column, from_pandas=True)
        return cast_exactly(column, target)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(str(error)) from error


def _as_pandas(column: Column, dtype: Dtype) -> Column:
    """Convert a column to a dtype that has no physical Arrow type."""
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
    """Convert a column to ``dtype``'s categories, or to its own if those are unknown."""
    is_text = False
    if is_arrow(column):
        values = getattr(column.type, "value_type", column.type)
        is_text = physical_type(values) in (pa.large_string(), pa.null())
        if pa.types.is_dictionary(column.type):
            column = column.cast(physical_type(column.type))
        column = column.to_pandas(integer_object_nulls=True).array
    column = pd.Categorical(column)
    if is_text and column.categories.empty:  # As objects, pandas can't unite them with text.
        column = column.set_categories(pd.Index([], dtype="str"))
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
    """Return a column as a writable array of ``dtype``. Raise ValueError if a value changes."""
    column = conform(column, dtype)
    if not is_arrow(column):
        return column.copy() if _is_read_only(column) else column
    if isinstance(dtype, pd.ArrowDtype):
        declared = dtype.pyarrow_dtype
        if pa.types.is_dictionary(declared) and declared != column.type:
            column = pa.chunked_array(_narrowed(contiguous(column), declared), declared)
        return pd.arrays.ArrowExtensionArray(cast_exactly(column, declared))
    if not isinstance(dtype, np.dtype) and dtype.construct_array_type() is pd.arrays.IntegerArray:
        column = contiguous(column)  # pandas' own conversion takes each bit in turn.
        values = fixed_values(column, dtype.numpy_dtype)
        return pd.arrays.IntegerArray(values.copy(), null_flags(column))
    if not isinstance(dtype, np.dtype):
        return dtype.__from_arrow__(column)
    if column.null_count and dtype.kind in "biu":
        raise ValueError(f"it holds nulls, which need {nullable(dtype)}")
    column = contiguous(column)
    if column.null_count or dtype.kind == "b":
        return column.to_numpy(zero_copy_only=False, writable=True)
    values = fixed_values(column, dtype)
    return values.copy() if _is_read_only(values) else values


def _narrowed(column: pa.DictionaryArray, declared: pa.DictionaryType) -> list[pa.Array]:
    """Cut a dictionary column into chunks that each have few enough values for narrow indices."""
    limit = np.iinfo(declared.index_type.to_pandas_dtype()).max
    if len(column.dictionary) <= limit:
        return [column.cast(declared)]
    used = column.indices.drop_null().unique().sort()
    if len(used) > limit:
        half = len(column) // 2
        return _narrowed(column[:half], declared) + _narrowed(column[half:], declared)
    indices = pc.index_in(column.indices, used).cast(declared.index_type)
    return [
        pa.DictionaryArray.from_arrays(
            indices, column.dictionary.take(used), ordered=declared.ordered
        )
    ]


def _is_read_only(values: Any) -> bool:
    return isinstance(values, np.ndarray) and not values.flags.writeable


def contiguous(column: Column) -> Column:
    """Return a chunked Arrow column as one array, and any other column as it is."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def concat(columns: Sequence[Column]) -> Column:
    """Concatenate columns of one dtype. Text and nested columns become chunks, with no copy."""
    first = columns[0]
    if len(columns) == 1:
        return first
    if any(not _are_held_alike(x, first) for x in columns):
        first, *_ = columns = _held_alike(columns)
    if is_arrow(first):
        chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
        chained = pa.chunked_array(chunks, first.type)
        return contiguous(chained) if pa.types.is_primitive(first.type) else chained
    if isinstance(first, np.ndarray):
        return np.concatenate(columns)
    if isinstance(first, pd.Categorical):
        columns = _with_shared_categories(columns)
    return type(first)._concat_same_type(columns)


def _are_held_alike(one: Column, other: Column) -> bool:
    if is_arrow(one) and is_arrow(other):
        return bool(one.type == other.type)
    return type(one) is type(other)


def _held_alike(columns: Sequence[Column]) -> list[Column]:
    """Return the parts of a column in one type, where some haven't that of its dtype."""
    if all(is_integers(x) or is_floats(x) for x in columns):
        return in_one_type(list(columns))
    with_values = [x for x in columns if len(x) > (x.null_count if is_arrow(x) else 0)]
    if all(map(is_arrow, columns)) and all(x.type == with_values[0].type for x in with_values):
        type_ = (with_values or columns)[0].type
        return [x if x.type == type_ else pa.nulls(len(x), type_) for x in columns]
    return [objects(x.to_pylist() if is_arrow(x) else list(x)) for x in columns]


def _with_shared_categories(columns: Sequence[pd.Categorical]) -> Sequence[pd.Categorical]:
    """Recode categoricals to the union of their categories."""
    first, *rest = [c.categories for c in columns if len(c.categories)] or [columns[0].categories]
    if any(other.dtype != first.dtype for other in rest):
        first = first.astype(object)  # Appending would pass large integers through floats.
    shared = first.append([other for other in rest if not other.equals(first)]).unique()
    return [column.set_categories(shared, ordered=columns[0].ordered) for column in columns]


def objects(values: Sequence[Any]) -> Column:
    """Return an object array of exactly these values. ``np.array`` would unpack nested lists."""
    return np.fromiter(values, object, len(values))


def plain_values(column: Column) -> list[Any]:
    """Return a column's values as Python objects that compare exactly. See ``values.plain``."""
    if isinstance(column, pd.Categorical):
        categories = [*plain_values(from_pandas(column.categories)), NULL]
        return [categories[code] for code in column.codes.tolist()]
    return [plain(value) for value in (column.to_pylist() if is_arrow(column) else column)]
