"""Exact functions for the steps in Dask code in which pandas would round a number, or refuse it."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from djoin.compat.expr import Expr, meta_of
from djoin.compat.row_operations import RowFunction, RowOperation, row_operation
from djoin.kernels.columns.arrays import Dtype, arrow_type
from djoin.kernels.exact.decimals import is_short_decimal, with_exact_decimals
from djoin.kernels.exact.series import TESTS, compare_series, is_in_series, pandas_rounds
from djoin.plan.scalar.expressions import Expression


def with_exact_comparison(expr: Expr) -> Expr:
    """Return a comparison as a step of Dask's that rounds nothing, and other steps as they are."""
    operation = row_operation(expr)
    if operation is None or not isinstance(meta := meta_of(expr), pd.Series):
        return expr
    if (func := exact_function(operation, meta.dtype)) is None:
        return expr
    if operation.operator == "isin":  # Dask would look for tasks in a list.
        return RowFunction(partial(func, listed=operation.args[1]), operation.args[0])
    return RowFunction(func, *operation.args)


def exact_arithmetic(operation: RowOperation) -> Callable[..., pd.Series] | None:
    """For arithmetic on decimals, return what Dask's step is patched to call, or else None."""
    types = (arrow_type(x.dtype) for x in operation.args if isinstance(x, Expression))
    is_exact = operation.operator in ("+", "-", "*", "/") and any(map(is_short_decimal, types))
    return partial(with_exact_decimals, operation.func) if is_exact else None


def exact_function(operation: RowOperation, dtype: Dtype) -> Callable[..., pd.Series] | None:
    """Return a function to call in place of an operation's own, if that one would round a number.

    The operands are Dask's expressions or the planner's, and the result is to have ``dtype``.
    """
    if (name := operation.operator) not in (*TESTS, "between", "isin"):
        return None
    first, *rest = map(_example, operation.args)
    if not pandas_rounds(first, _typical(rest[0]) if name == "isin" else rest[:2]):
        return None
    if name == "isin":
        return is_in_series
    if name == "between":
        return partial(_between, dtype)
    return partial(compare_series, TESTS[name], dtype)


def _example(operand: Any) -> Any:
    """Return a literal, or an empty Series. A total, whose value comes later, may be any number."""
    if isinstance(operand, Expression):
        return _empty(operand.dtype)
    if not isinstance(operand, Expr):
        return operand
    meta = meta_of(operand)
    return _empty(np.dtype(type(meta))) if isinstance(meta, np.number | float) else meta


@lru_cache(maxsize=64, typed=True)
def _empty(dtype: Dtype) -> pd.Series:
    return pd.Series(dtype=dtype)


def _typical(listed: Any) -> Any:
    """Return listed values, or only the ends of an array of numbers, which say as much."""
    if isinstance(listed, ExtensionArray) and pd.api.types.is_any_real_numeric_dtype(listed.dtype):
        return list(pd.Series(listed).agg(["min", "max"]))
    return listed


def _between(dtype: Dtype, values: pd.Series, low: Any, high: Any, inclusive: str) -> pd.Series:
    above = operator.ge if inclusive in ("both", "left") else operator.gt
    below = operator.le if inclusive in ("both", "right") else operator.lt
    return compare_series(above, dtype, values, low) & compare_series(below, dtype, values, high)
