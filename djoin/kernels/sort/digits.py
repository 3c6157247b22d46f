"""The order of rows by several keys, found by sorting one integer that has a digit for each.

That is many times as fast as comparing normalized keys, which are bytes for several columns.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, is_arrow
from djoin.kernels.compiled import Array
from djoin.kernels.keys.normalized_keys import decoded, floats, integers, null_mask

_LARGEST = 2**62


def order_by_digits(columns: Sequence[Column], descending: Sequence[bool]) -> Array | None:
    """Return the row numbers of a stable sort with nulls last, or None if the keys don't fit."""
    length = len(columns[0])
    words, limit = np.zeros(length, np.int64), 1
    for column, descends in zip(map(decoded, columns), descending, strict=True):
        is_slow = not is_arrow(column) or not pa.types.is_primitive(column.type)
        if is_slow and limit > length and _are_distinct(words):
            break  # The keys so far leave no tie, as an id does before a name.
        nulls = null_mask(column) if is_arrow(column) else None
        if not is_arrow(column) or (values := _ordered_integers(column, nulls)) is None:
            return None
        present = values if nulls is None else values[~nulls]
        low, high = (int(present.min()), int(present.max())) if len(present) else (0, 0)
        if (limit := limit * (base := high - low + 2)) > _LARGEST:
            return None
        digits = high - values if descends else values - low
        if nulls is not None:
            digits[nulls] = base - 1
        words *= base
        words += digits
    if limit << (bits := length.bit_length()) > _LARGEST:
        return np.argsort(words, kind="stable")
    # With its row number each word is distinct, so NumPy's fastest sort is stable too.
    return np.sort(words << bits | np.arange(length)) & ((1 << bits) - 1)


def _are_distinct(words: Array) -> bool:
    ordered = np.sort(words)
    return bool((ordered[1:] != ordered[:-1]).all())


def _ordered_integers(column: pa.Array, nulls: Array | None) -> Array | None:
    """Return integers that are ordered as the values are, with any for a null."""
    if pa.types.is_large_string(column.type):
        coded = pc.dictionary_encode(column.fill_null(""))
        return integers(pc.rank(coded.dictionary).take(coded.indices))
    if pa.types.is_floating(column.type):
        values = floats(column) if nulls is None else np.where(nulls, 0, floats(column))
        is_whole = (np.abs(values) < _LARGEST).all() and (np.floor(values) == values).all()
        return values.astype(np.int64) if is_whole else None
    is_signed = pa.types.is_primitive(column.type) and column.type != pa.uint64()
    return integers(column) if is_signed and not pa.types.is_null(column.type) else None
