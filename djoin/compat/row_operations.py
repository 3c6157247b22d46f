"""Dask's operations on one row of a Series at a time, as the pandas functions that they call.

A step is *row-wise* if it looks at one row at a time, so it gives the same answer wherever it runs.
"""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr, graph_if_lowered, is_same
from djoin.compat.operations import column_taken
from djoin.compat.tasks import DataNode

with private_imports():
    from dask.dataframe.dask_expr import _expr as operations
    from dask.dataframe.dask_expr._accessor import FunctionMap, PropertyMap
    from dask.dataframe.utils import meta_nonempty

_COMPARISONS = {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NE": "!="}
_BY_CLASS_NAME = {
    **_COMPARISONS,
    **{"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "FloorDiv": "//", "Mod": "%", "Pow": "**"},
    **{"And": "&", "Or": "|", "XOr": "^", "Invert": "~", "Neg": "-", "Abs": "abs"},
    **{"IsNa": "isna", "NotNull": "notna", "Isin": "isin", "Between": "between"},
    **{"Where": "where", "Mask": "mask", "Fillna": "fillna", "AsType": "astype"},
}
require_attributes(operations, *_BY_CLASS_NAME, "_DelayedExpr")
_OPERATORS = {getattr(operations, name): text for name, text in _BY_CLASS_NAME.items()}
# The forms that are methods, as ``a.lt(b)``. Their other two operands align and fill.
_METHODS = {getattr(operations, f"{name}Series"): text for name, text in _COMPARISONS.items()}
_LOGIC = {"&", "|", "^", "~", "isna", "notna", "between"}
_CANNOT_FAIL = {*_COMPARISONS.values(), *_LOGIC, "+", "-", "*", "/", "abs"}
_ON_FRAMES = ("Projection", "Filter", "Assign", "Drop", "RenameFrame", "ToFrame", "Round", "Clip")
_ROW_WISE = {getattr(operations, name) for name in (*_ON_FRAMES, "Isin")}


class RowFunction(operations.Elemwise):  # type: ignore[misc]
    """The step ``func(*operands)``, where ``func`` treats each row by itself."""

    _parameters = ["func"]
    operation: Any = operator.call  # A built-in, so it gets no ``self``.
    __dask_graph__ = graph_if_lowered


class RowOperation(NamedTuple):
    """A step that gives ``func(*args)`` for each partition. Some of ``args`` are expressions."""

    operator: str  # Such as "<", "isin" or "str.contains".
    func: Callable[..., Any]
    args: tuple[Any, ...]


def row_operation(expr: Expr) -> RowOperation | None:
    """Return what a step does, or None unless it is one of the known operations."""
    kind, operands = type(expr), expr.operands
    if kind is operations.Isin:
        values = _listed(operands[1])
        return (
            None if values is None else RowOperation("isin", kind.operation, (operands[0], values))
        )
    if kind in _OPERATORS:
        return RowOperation(_OPERATORS[kind], kind.operation, tuple(operands))
    if kind in _METHODS and all(operand is None for operand in operands[2:]):
        return RowOperation(_METHODS[kind], kind.operation, tuple(operands[:2]))
    if kind is PropertyMap:
        func = partial(kind.operation, accessor=expr.accessor, attr=expr.attr)
        return RowOperation(f"{expr.accessor}.{expr.attr}", func, (expr.frame,))
    if kind is FunctionMap:
        func = partial(_call_method, expr.accessor, expr.attr, expr.kwargs)
        if all(np.isscalar(value) or value is None for value in expr.kwargs.values()):
            return RowOperation(f"{expr.accessor}.{expr.attr}", func, (expr.frame, *expr.args))
    return None


def is_row_wise(expr: Expr) -> bool:
    """Whether the step treats each row by itself, and doesn't look at the index."""
    if type(expr) in (FunctionMap, PropertyMap):
        return expr.accessor in ("dt", "str")
    return type(expr) in _ROW_WISE or bool(row_operation(expr))


def columns_used(mask: Any, frame: Expr) -> set[Any] | None:
    """Return the columns that a frame's mask reads, or None if it may fail or isn't row-wise."""
    if not isinstance(mask, Expr):
        return set() if pd.api.types.is_scalar(mask) else None
    if (column := column_taken(mask)) and is_same(column[0], frame):
        # Comparing objects can raise, on rows that the filter never saw before.
        return None if mask._meta.dtype == object else {column[1]}
    if type(mask) is operations.Isin:  # Its values are the same for every row.
        return columns_used(mask.frame, frame)
    operation = row_operation(mask)
    if operation is None or operation.operator not in _CANNOT_FAIL:
        return None
    found = [columns_used(operand, frame) for operand in operation.args]
    return None if None in found else {label for labels in found for label in labels or ()}


@lru_cache(maxsize=64, typed=True)
def example_values(dtype: Any) -> pd.Series:
    """Return two made-up values of a dtype, as Dask does to work out a step's meta."""
    return meta_nonempty(pd.Series(dtype=dtype))


def _call_method(accessor: str, name: str, kwargs: Any, series: Any, *args: Any) -> Any:
    return FunctionMap.operation(series, accessor, name, args, kwargs)


def _listed(values: Any) -> Any:
    """Return the values of an ``isin``, if they are at hand. Dask wraps them in a ``Delayed``."""
    if isinstance(values, operations._DelayedExpr):
        values = values.obj.dask.get(values.obj.key)
        values = values.value if isinstance(values, DataNode) else values
    if isinstance(values, list | tuple | set | frozenset):
        return list(values) if all(map(pd.api.types.is_scalar, values)) else None
    return values if isinstance(values, np.ndarray) and values.ndim == 1 else None
