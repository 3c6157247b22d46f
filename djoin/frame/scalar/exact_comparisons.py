"""Exact functions for the steps in Dask code in which pandas would round a number, or refuse it."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr, meta_of
from djoin.compat.row_operations import RowFunction, RowOperation, row_operation
from djoin.kernels.columns.arrays import Dtype, arrow_type
from djoin.kernels.exact.decimals import is_short_decimal, with_exact_decimals
from djoin.kernels.exact.series import TESTS, compare_series, is_in_series, pandas_rounds


def with_exact_comparison(expr: Expr) -> Expr:
    """Return a comparison as a step of Dask's that rounds nothing, and other steps as they are."""
    operation = row_operation(expr)
    if operation is None or (func := _exact_comparison(expr, operation)) is None:
        return expr
    if operation.operator == "isin":  # Dask would look for tasks in a list.
        return RowFunction(partial(func, listed=operation.args[1]), operation.args[0])
    return RowFunction(func, *operation.args)


def exact_function(expr: Expr, operation: RowOperation) -> Callable[..., pd.Series] | None:
    """Return a function to call in place of a step's own, if that one would round a number.

    Arithmetic on decimals gets the function that Dask's step is patched to call.
    """
    if operation.operator in ("+", "-", "*", "/"):
        gives_decimals = is_short_decimal(arrow_type(meta_of(expr).dtype))
        return partial(with_exact_decimals, operation.func) if gives_decimals else None
    return _exact_comparison(expr, operation)


def _exact_comparison(expr: Expr, operation: RowOperation) -> Callable[..., pd.Series] | None:
    name, meta = operation.operator, meta_of(expr)
    if name not in (*TESTS, "between", "isin") or not isinstance(meta, pd.Series):
        return None
    first, *rest = map(_example, operation.args)
    if not pandas_rounds(first, rest[0] if name == "isin" else rest[:2]):
        return None
    if name == "isin":
        return is_in_series
    if name == "between":
        return partial(_between, meta.dtype)
    return partial(compare_series, TESTS[name], meta.dtype)


def _example(operand: Any) -> Any:
    """Return a literal, or an empty Series. A total, whose value comes later, may be any number."""
    if not isinstance(operand, Expr):
        return operand
    meta = meta_of(operand)
    return pd.Series(dtype=np.dtype(type(meta))) if isinstance(meta, np.number | float) else meta


def _between(dtype: Dtype, values: pd.Series, low: Any, high: Any, inclusive: str) -> pd.Series:
    above = operator.ge if inclusive in ("both", "left") else operator.gt
    below = operator.le if inclusive in ("both", "right") else operator.lt
    return compare_series(above, dtype, values, low) & compare_series(below, dtype, values, high)
