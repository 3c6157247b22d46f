"""Encodes a key column of numbers or times as words that compare exactly as its values do.

The domain's form decides whether a value takes one word or two. Words compare as signed integers,
so an unsigned value has its top bit flipped. A null's words are arbitrary: see ``null_mask``.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import (
    Column,
    contiguous,
    from_pandas,
    is_arrow,
    null_flags,
    physical_type,
)
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import Array, empty, fixed_values, kernel, read_only
from djoin.kernels.keys.domains import Domain, ticks_per_second

_SIGN_BIT = np.int64(-(2**63))


def decoded(column: Column) -> Column:
    """Return a key column as one Arrow array, with no chunks, dictionary or categories.

    An object column that holds only strings becomes Arrow text. A column of other objects, or a
    categorical of them, is returned as it is.
    """
    if isinstance(column, pd.Categorical):
        categories = decoded(from_pandas(column.categories))
        if not is_arrow(categories):
            return column
        return gather(categories, RowSelection(column.codes.astype(np.int64)))
    if is_arrow(column):
        if pa.types.is_dictionary(column.type):
            column = column.cast(physical_type(column.type.value_type))
        return contiguous(column)
    if column.dtype == object and len(column) and set(map(type, column)) == {str}:
        try:
            return pa.array(column, pa.large_string())
        except UnicodeEncodeError:  # Lone surrogates, which Arrow can't hold.
            return column
    return column


def null_mask(column: pa.Array) -> Array | None:
    """Return a mask of the values that are null or NaN, or None if there are none."""
    if not (column.null_count or pa.types.is_floating(column.type)) or not len(column):
        return None
    if column.null_count == len(column):  # Arrow's null type has no bitmap.
        return np.ones(len(column), bool)
    column = contiguous(column)
    mask = null_flags(column) if column.null_count else None
    if pa.types.is_floating(column.type):
        nans = np.isnan(fixed_values(column, f"f{column.type.byte_width}"))
        mask = mask if not nans.any() else nans if mask is None else nans | mask
    return mask


def integers(column: pa.Array) -> Array:
    """Return integers, booleans or a temporal type's ticks as int64. A uint64 keeps its bits."""
    if not (pa.types.is_integer(column.type) or pa.types.is_temporal(column.type)):
        return fixed_values(column.cast(pa.int64(), safe=False), np.int64)
    if column.type.byte_width == 8:
        return fixed_values(column, np.int64)
    # Arrow's cast tests each value for null, which takes several times as long.
    words, kind = empty(len(column)), "u" if pa.types.is_unsigned_integer(column.type) else "i"
    words[:] = fixed_values(column, f"{kind}{column.type.byte_width}")
    return words


def floats(column: pa.Array) -> Array:
    """Return numbers as the nearest float64 values."""
    # Even a cast that has nothing to do gives up the GIL, and must wait to get it back.
    if column.type != pa.float64():
        column = column.cast(pa.float64(), safe=False)
    return fixed_values(column, np.float64)


def word_count(domain: Domain) -> int:
    """Return how many words a value takes in this domain."""
    if domain.decimal is not None:
        return 1 if domain.decimal.precision <= 18 else 2
    return 2 if domain.form in ("mixed", "mixed ticks") else 1


def words_of(column: pa.Array, domain: Domain) -> list[Array]:
    """Encode a column as ``word_count(domain)`` arrays of words, the most significant first."""
    if domain.form == "float":
        return [ordered_bits(read_only(floats(column)))]
    if domain.form == "mixed":
        return _nearest_float_and_remainder(column)
    if domain.form == "decimal":
        halves = fixed_values(column.cast(domain.decimal), np.int64)
        low, high = halves[::2], halves[1::2]
        return [low] if word_count(domain) == 1 else [high, low ^ _SIGN_BIT]
    values = integers(column)
    if domain.form == "mixed ticks":
        per_second = ticks_per_second(column.type)
        whole, remainder = np.divmod(values, per_second)
        return [whole, remainder * (10**9 // per_second)]
    return [values ^ _SIGN_BIT if column.type == pa.uint64() else values]


def _nearest_float_and_remainder(column: pa.Array) -> list[Array]:
    """Encode each number as its nearest float64, and the integer by which it differs from that.

    No 64-bit type holds every int64, uint64 and float64, but this pair does.
    """
    nearest = read_only(floats(column))
    if pa.types.is_floating(column.type):
        return [ordered_bits(nearest), np.zeros(len(column), np.int64)]
    # Halved, because the nearest float may be one past the integer type's range.
    half = (nearest / 2).astype(np.uint64 if column.type == pa.uint64() else np.int64)
    remainder = integers(column) - 2 * half.view(np.int64)
    return [ordered_bits(nearest), np.where(np.abs(nearest) < 2.0**53, 0, remainder)]


@kernel
def ordered_bits(values: Array) -> Array:
    """Return words that are ordered as these float64 values are.

    A float is stored as sign and magnitude. Converting that to two's complement gives the order,
    and also makes -0.0 equal 0.0.
    """
    bits = values.view(np.int64)
    ordered = np.empty(len(bits), np.int64)
    for i in range(len(bits)):
        ordered[i] = bits[i] if bits[i] >= 0 else _SIGN_BIT - bits[i]
    return ordered
