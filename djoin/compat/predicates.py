"""The predicates of Dask's filters: which are row-wise, and what they read.

A row-wise predicate looks at one row at a time, and so gives the same answer wherever it runs.
"""

from typing import Any

import pandas as pd

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr

with private_imports():
    from dask._expr import Expr as BaseExpr
    from dask.dataframe.dask_expr import _expr as operations

_NAMES = "LT LE GT GE EQ NE And Or XOr Add Sub Mul Div Invert Neg Abs IsNa NotNull Between Isin"
require_attributes(operations, *_NAMES.split())
_ROW_WISE = frozenset(getattr(operations, name) for name in _NAMES.split())


def columns_used(predicate: Expr, frame: Expr) -> set[Any] | None:
    """Return the frame's columns that a predicate reads, or None if it isn't row-wise."""
    if _is_column(predicate, frame):
        # Comparing objects can raise, on rows that the filter never saw before.
        return None if predicate._meta.dtype == object else {predicate.operand("columns")}
    if type(predicate) not in _ROW_WISE or predicate.ndim != 1:
        return None
    used: set[Any] = set()
    for operand in _row_operands(predicate):
        if isinstance(operand, BaseExpr):
            found = columns_used(operand, frame)
            if found is None:
                return None
            used |= found
        elif not (operand is None or pd.api.types.is_scalar(operand)):
            return None
    return used


def _row_operands(predicate: Expr) -> list[Any]:
    """Return the operands that may differ by row, which ``isin``'s list of values doesn't."""
    operands: list[Any] = predicate.operands
    return operands[:1] if type(predicate) is operations.Isin else operands


def _is_column(predicate: Expr, frame: Expr) -> bool:
    if type(predicate) is not operations.Projection or predicate.ndim != 1:
        return False
    return bool(predicate.frame._name == frame._name)
