"""The operations of a text condition, on Series and literals.

They are pandas', but with SQL's rules for nulls: a test of a null is null, where pandas would find
NaN unequal to everything. pandas' ``boolean`` then gives ``and``, ``or`` and ``not`` SQL's logic.
"""

import datetime as dt
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from djoin.kernels.columns.arrays import Dtype, has_unknown_categories, nullable
from djoin.kernels.keys.domains import key_type, kind_of_type


def kind_of_dtype(dtype: Dtype) -> str | None:
    return kind_of_type(key_type(dtype))


def null_if_null(func: Callable[..., Any], *args: Any) -> Any:
    """Return a test's result, with a null wherever one of its arguments has one."""
    found = func(*args)
    if not isinstance(found, pd.Series):
        return found
    masks = [x.isna().to_numpy() for x in args if isinstance(x, pd.Series) and _may_be_null(x)]
    if not any(mask.any() for mask in masks):
        return as_truth(found)
    values = found.to_numpy(bool, na_value=False)
    return pd.Series(pd.arrays.BooleanArray(values, np.logical_or.reduce(masks)))


def _may_be_null(values: pd.Series) -> bool:
    return bool(nullable(values.dtype) == values.dtype)


def as_truth(values: pd.Series) -> pd.Series:
    """Return booleans in a dtype that the logical operators can mix."""
    return values if values.dtype == np.dtype(bool) else values.astype("boolean")


def logical(func: Callable[..., Any], *args: pd.Series) -> pd.Series:
    return func(*map(as_truth, args))


def arithmetic(func: Callable[..., Any], *args: Any) -> Any:
    """Calculate with 64 bits, since narrow or unsigned integers would wrap around unseen."""
    return func(*map(_widened, args))


def _widened(value: Any) -> Any:
    if not isinstance(value, pd.Series) or value.dtype.kind not in "biu":
        return value
    if value.dtype.itemsize == 8:
        return value
    return value.astype("Int64" if _may_be_null(value) else np.int64)


def without_categories(values: pd.Series) -> pd.Series:
    """Return a categorical's values, since pandas compares two only if their categories agree."""
    dtype = values.dtype
    if not isinstance(dtype, pd.CategoricalDtype):
        return values
    return values.astype(
        object if has_unknown_categories(dtype) else nullable(dtype.categories.dtype)
    )


def call_method(path: str, options: Mapping[str, Any], values: pd.Series, *args: Any) -> Any:
    """Return an attribute of a Series, such as ``dt.year``, or its result if it is a method."""
    found: Any = values
    for name in path.split("."):
        found = getattr(found, name)
    return found(*args, **options) if callable(found) else found


def literal_for(dtype: Dtype, value: Any) -> Any:
    """Return text as the time or UUID that it stands for beside a column of this dtype."""
    if not isinstance(value, str):
        return value
    match kind_of_dtype(dtype):
        case "naive time":
            return pd.Timestamp(value)
        case "zoned time":
            time, zone = pd.Timestamp(value), pd.Series(dtype=dtype).dt.tz
            return time if time.tz else time.tz_localize(zone)
        case "date":
            return dt.date.fromisoformat(value)
        case "time of day":
            return dt.time.fromisoformat(value)
        case "duration":
            return pd.Timedelta(value)
        case "UUID":
            return uuid.UUID(value)
        case _:
            return value
