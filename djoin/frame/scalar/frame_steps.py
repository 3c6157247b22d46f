"""The translation of a row-wise step on a whole DataFrame, such as ``query`` or ``dropna``."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr, meta_of
from djoin.compat.row_operations import RowOperation, frame_operation, pandas_method
from djoin.frame.scalar.query_text import parsed, parsed_assignments
from djoin.frame.scalar.row_expressions import Translator
from djoin.plan.scalar.expressions import Expression, FunctionCall, all_of, any_of
from djoin.plan.scalar.functions import value_kind

_Columns = Mapping[Any, Expression]
_COUNT = np.dtype(np.int64)


class FrameStep(NamedTuple):
    """All of a step's columns in order, and the filter on its input's rows if it has one."""

    columns: _Columns
    predicate: Expression | None = None


def frame_step(expr: Expr, columns: _Columns, translator: Translator) -> FrameStep | None:
    """Translate a step, given the expression of each of its input's columns, if it can be."""
    operation, meta = frame_operation(expr), meta_of(expr)
    if operation is None or not isinstance(meta, pd.DataFrame):
        return None
    method, _, options = operation
    if method == "dropna":
        return _without_nulls(columns, translator, **options)
    if method in ("query", "loc"):
        if method == "loc":
            mask = translator.expression(options["mask"])
        else:
            mask = translator.finished(parsed(options, columns.get, translator.call))
        return FrameStep(columns, mask) if mask and value_kind(mask.dtype) == "bool" else None
    if method == "eval":
        changed = parsed_assignments(options, columns.get, translator.call)
    else:
        changed = _each_column(method, columns, translator, options["value"])
    if changed is None or not all(map(translator.finished, changed.values())):
        return None
    result = {**columns, **changed}
    is_as_told = [(x, found.dtype) for x, found in result.items()] == list(meta.dtypes.items())
    return FrameStep(result) if is_as_told else None


def _each_column(
    method: str, columns: _Columns, translator: Translator, value: Any
) -> dict[Any, Expression] | None:
    """Return the columns that a method changes. ``value`` is for all, or a dict by label."""
    if isinstance(value, Expr | pd.Series | pd.DataFrame):
        return None
    changed = {}
    for label, own in (value if isinstance(value, dict) else dict.fromkeys(columns, value)).items():
        if label not in columns or _stays(method, columns[label], translator):
            continue
        found = translator.call(RowOperation(method, pandas_method(method), (columns[label], own)))
        if found is None:
            return None
        changed[label] = found
    return changed


def _stays(method: str, column: Expression, translator: Translator) -> bool:
    if method == "round":
        is_number = pd.api.types.is_numeric_dtype(column.dtype)
        return value_kind(column.dtype) == "bool" or not (is_number or column.dtype == object)
    return method == "fillna" and not translator.may_be_null(column)


def _without_nulls(
    columns: _Columns,
    translator: Translator,
    subset: list[Any] | None = None,
    how: str = "any",
    thresh: int | None = None,
) -> FrameStep | None:
    labels = list(columns) if subset is None else subset
    doubted = [columns[label] for label in labels if translator.may_be_null(columns[label])]
    least = thresh if thresh is not None else len(labels) if how == "any" else 1
    least -= len(labels) - len(doubted)
    if least <= 0:
        return FrameStep(columns)
    present = [FunctionCall("notna", pandas_method("notna"), (x,), np.dtype(bool)) for x in doubted]
    if not present:
        return None
    if least in (1, len(present)):
        return FrameStep(columns, (any_of if least == 1 else all_of)(present))
    count = FunctionCall("count", _count, tuple(present), _COUNT)
    return FrameStep(columns, FunctionCall(">=", operator.ge, (count, least), np.dtype(bool)))


def _count(*flags: pd.Series) -> pd.Series:
    return sum(own.astype(_COUNT) for own in flags)
