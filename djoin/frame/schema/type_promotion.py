"""Type promotion, for a key column that an outer join fills from both sides."""

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import UNKNOWN_CATEGORIES, Dtype, has_unknown_categories, nullable
from djoin.kernels.keys.domains import common_decimal, key_type, kind_of_type, ticks_per_second

_OBJECT = np.dtype(object)


def promote_types(left: Dtype, right: Dtype) -> Dtype:
    """Return the dtype for the values of both. It is object where no other will do."""
    if isinstance(left, pd.CategoricalDtype) and isinstance(right, pd.CategoricalDtype):
        if has_unknown_categories(left) or has_unknown_categories(right):
            return pd.CategoricalDtype([UNKNOWN_CATEGORIES])
        if left != right and left.categories.dtype == right.categories.dtype:
            return pd.CategoricalDtype(left.categories.union(right.categories, sort=False))
    if left == right:
        return left
    left, right = _of_values(left), _of_values(right)
    ours, theirs = key_type(left), key_type(right)
    kind = kind_of_type(ours)
    if ours is None or theirs is None or kind is None or kind != kind_of_type(theirs):
        return _OBJECT
    if kind == "number":
        return _promote_numbers(left, right, ours, theirs)
    if kind in ("text", "bytes", "UUID") or ticks_per_second(ours) >= ticks_per_second(theirs):
        return left
    if kind == "zoned time":
        zone = left.tz if isinstance(left, pd.DatetimeTZDtype) else left.pyarrow_dtype.tz
        return pd.DatetimeTZDtype(theirs.unit, zone)
    return right


def _of_values(dtype: Dtype) -> Dtype:
    """Return the dtype of a categorical's values, and any other dtype as it is."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return dtype
    return _OBJECT if has_unknown_categories(dtype) else nullable(dtype.categories.dtype)


def _promote_numbers(left: Dtype, right: Dtype, ours: pa.DataType, theirs: pa.DataType) -> Dtype:
    if pa.types.is_decimal(ours) or pa.types.is_decimal(theirs):
        shared = common_decimal(ours, theirs)
        return _OBJECT if shared is None else pd.ArrowDtype(shared)
    plain = [np.dtype(type_.to_pandas_dtype()) for type_ in (ours, theirs)]
    found = np.result_type(*plain)
    if found.kind == "f" and all(dtype.kind != "f" for dtype in plain):
        # NumPy's answer for uint64 with a signed type is float64. Keep a 64-bit side's type.
        found = plain[0] if plain[0].itemsize == 8 else np.dtype(np.int64)
    if isinstance(left, pd.ArrowDtype) or isinstance(right, pd.ArrowDtype):
        return pd.ArrowDtype(pa.from_numpy_dtype(found))
    if isinstance(left, np.dtype) and isinstance(right, np.dtype):
        return found
    return pd.array(np.empty(0, found)).dtype
