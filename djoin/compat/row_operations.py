"""Dask's operations on one row of a Series at a time, as the pandas functions that they call.

A step is *row-wise* if it looks at one row at a time, so it gives the same answer wherever it runs.
"""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr, graph_if_lowered, is_same
from djoin.compat.operations import column_taken
from djoin.compat.tasks import DataNode

with private_imports():
    from dask.dataframe.dask_expr import _expr as operations
    from dask.dataframe.dask_expr._accessor import FunctionMap, PropertyMap
    from dask.dataframe.dask_expr._indexing import Loc
    from dask.dataframe.dask_expr._str_accessor import CatBlockwise
    from dask.dataframe.utils import meta_nonempty

_COMPARISONS = {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NE": "!="}
_BY_CLASS_NAME = {
    **_COMPARISONS,
    **{"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "FloorDiv": "//", "Mod": "%", "Pow": "**"},
    **{"And": "&", "Or": "|", "XOr": "^", "Invert": "~", "Neg": "-", "Abs": "abs"},
    **{"IsNa": "isna", "NotNull": "notna", "Isin": "isin", "Between": "between"},
    **{"Where": "where", "Mask": "mask", "Fillna": "fillna", "AsType": "astype", "Round": "round"},
}
require_attributes(operations, *_BY_CLASS_NAME, "_DelayedExpr", "MethodOperator", "UFuncElemwise")
_OPERATORS = {getattr(operations, name): text for name, text in _BY_CLASS_NAME.items()}
# The forms that are methods, as ``a.lt(b)``. Their other two operands align and fill.
_METHODS = {getattr(operations, f"{name}Series"): text for name, text in _COMPARISONS.items()}
_ARITHMETIC = {
    **dict.fromkeys(["add"], ("+", operator.add)),
    **dict.fromkeys(["sub", "subtract"], ("-", operator.sub)),
    **dict.fromkeys(["mul", "multiply"], ("*", operator.mul)),
    **dict.fromkeys(["div", "divide", "truediv"], ("/", operator.truediv)),
    **dict.fromkeys(["floordiv", "floor_divide"], ("//", operator.floordiv)),
    **dict.fromkeys(["mod", "remainder"], ("%", operator.mod)),
    **dict.fromkeys(["pow", "power"], ("**", operator.pow)),
}  # By the names of pandas' methods and of NumPy's functions.
_ON_EACH_COLUMN = {
    operations.AsType: "astype",
    operations.Round: "round",
    operations.Fillna: "fillna",
}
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

    @property
    def options(self) -> Mapping[str, Any]:
        """The keyword arguments of a Series' method."""
        is_method = isinstance(self.func, partial) and self.func.func is _call_method
        return self.func.args[1] if is_method else {}  # type: ignore[attr-defined]


class FrameOperation(NamedTuple):
    """A step that calls a row-wise method of a whole DataFrame, with these options."""

    method: str
    frame: Expr
    options: dict[str, Any]


def row_operation(expr: Expr) -> RowOperation | None:
    """Return what a step does, or None unless it is one of the known operations."""
    kind, operands = type(expr), expr.operands
    if kind is operations.Isin:
        values = listed_values(_undelayed(operands[1]))
        return (
            None if values is None else RowOperation("isin", kind.operation, (operands[0], values))
        )
    if kind in _OPERATORS:
        return RowOperation(_OPERATORS[kind], kind.operation, tuple(operands))
    if kind in _METHODS and all(operand is None for operand in operands[2:]):
        return RowOperation(_METHODS[kind], kind.operation, tuple(operands[:2]))
    if kind is PropertyMap:
        return _method_operation(f"{expr.accessor}.{expr.attr}", expr.frame)
    if kind is FunctionMap and all(np.isscalar(x) or x is None for x in expr.kwargs.values()):
        path = f"{expr.accessor}.{expr.attr}"
        return _method_operation(path, expr.frame, *expr.args, **expr.kwargs)
    found = _series_operation(expr)
    return found if found and isinstance(expr._meta, pd.Series) else None


def _series_operation(expr: Expr) -> RowOperation | None:
    kind, operands = type(expr), expr.operands
    if kind is operations.MethodOperator:
        name, left, right, _, _, fill_value = operands
        if fill_value is not None:
            return _method_operation(name, left, right, fill_value=fill_value)
        if name in _ARITHMETIC:
            return RowOperation(*_ARITHMETIC[name], (left, right))
        return (
            RowOperation(*_ARITHMETIC[name[1:]], (right, left)) if name[1:] in _ARITHMETIC else None
        )
    if kind is operations.UFuncElemwise and isinstance(expr.func, np.ufunc) and not expr.kwargs:
        return ufunc_operation(expr.func, tuple(expr.args))
    if kind is operations.Clip:
        return _method_operation("clip", *operands[:3])
    if kind is operations.Map and type(operands[1]) in (dict, pd.Series):
        return RowOperation("map", _mapped, tuple(operands[:3]))
    if kind is operations.RenameSeries and isinstance(operands[1], str):
        return _method_operation("rename", *operands[:2])
    if kind is CatBlockwise and all(isinstance(other, Expr) for other in operands[3:]):
        func = partial(kind.operation, sep=operands[1], na_rep=operands[2])
        return RowOperation("str.cat", func, (operands[0], *operands[3:]))
    if kind is operations.ToDatetime and isinstance(expr.frame._meta, pd.Series):
        convert = _time_conversion(expr.frame._meta.dtype, expr._kwargs)
        return convert and RowOperation("to_datetime", convert, (expr.frame,))
    return None


def frame_operation(expr: Expr) -> FrameOperation | None:
    """Return what a step does to a DataFrame, or None unless it is one of the known methods."""
    kind, operands = type(expr), expr.operands
    if kind in (operations.Query, operations.Eval):
        method = "query" if kind is operations.Query else "eval"
        found = FrameOperation(method, operands[0], {"expr": operands[1], **operands[2]})
    elif kind is operations.DropnaFrame:
        found = FrameOperation("dropna", operands[0], expr._kwargs)
    elif kind is Loc and isinstance(operands[1], Expr) and operands[2] is None:
        found = FrameOperation("loc", operands[0], {"mask": operands[1]})
    elif kind in _ON_EACH_COLUMN:
        found = FrameOperation(_ON_EACH_COLUMN[kind], operands[0], {"value": operands[1]})
    else:
        return None
    return found if found.frame.ndim == 2 else None


def lazy_isin(expr: Expr) -> tuple[Expr, Expr] | None:
    """Return both Series of an ``isin`` whose values Dask computes, or None for any other step."""
    is_lazy = type(expr) is operations.Isin and getattr(expr.operands[1], "ndim", 0) == 1
    return (expr.operands[0], expr.operands[1]) if is_lazy and expr.ndim == 1 else None


def pandas_method(path: str, **options: Any) -> Callable[..., Any]:
    """Return a function that calls a Series' method or reads its property, such as ``dt.year``."""
    return partial(_call_method, path, options)


def ufunc_operation(func: np.ufunc, args: tuple[Any, ...]) -> RowOperation:
    """Return the operation of one of NumPy's functions. pandas takes some for its operators."""
    if func.__name__ in _ARITHMETIC:
        return RowOperation(*_ARITHMETIC[func.__name__], args)
    return RowOperation(f"np.{func.__name__}", partial(_call_quietly, func), args)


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


def listed_values(values: Any) -> Any:
    """Return the values of an ``isin`` as a list or an array, or None if they are neither."""
    if isinstance(values, pd.Series | pd.Index) and not isinstance(values, pd.MultiIndex):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, list | tuple | set | frozenset | range):
        one_of_each_type = dict(zip(map(type, values), values, strict=True)).values()
        return list(values) if all(map(pd.api.types.is_scalar, one_of_each_type)) else None
    is_array = isinstance(values, np.ndarray | pd.api.extensions.ExtensionArray)
    return values if is_array and values.ndim == 1 else None


def _undelayed(values: Any) -> Any:
    """Return what Dask has wrapped in a ``Delayed``, if it is at hand."""
    if isinstance(values, operations._DelayedExpr):
        values = values.obj.dask.get(values.obj.key)
    return values.value if isinstance(values, DataNode) else values


def _method_operation(path: str, *args: Any, **options: Any) -> RowOperation:
    return RowOperation(path, pandas_method(path, **options), args)


def _call_method(path: str, options: dict[str, Any], series: pd.Series, *args: Any) -> Any:
    found = operator.attrgetter(path)(series)
    return found(*args, **options) if callable(found) else found


def _mapped(values: pd.Series, mapping: Any, na_action: str | None) -> pd.Series:
    """Return what ``map`` does. For no rows of text, pandas would give the text's own dtype."""
    return (
        values.map(mapping, na_action) if len(values) else pd.Series(dtype=pd.Series(mapping).dtype)
    )


def _call_quietly(func: np.ufunc, *args: Any) -> Any:
    with np.errstate(all="ignore"):  # It may be moved to rows that a filter was to drop first.
        return func(*args)


def _time_conversion(dtype: Any, options: dict[str, Any]) -> Callable[..., Any] | None:
    """Return ``to_datetime`` for a dtype, or None if the values would decide its format or dtype.

    Without a format, pandas takes that of the first text. Fractions of a second decide the unit,
    and an offset the zone.
    """
    type_, written = getattr(dtype, "pyarrow_dtype", pa.null()), options.get("format") or ""
    if type_ == pa.date32() and not options:
        return _dates_as_times
    if dtype.kind in "iu" and not written:
        return partial(pd.to_datetime, **options)
    if dtype.kind == "M" and not pa.types.is_date(type_) and options.keys() <= {"utc", "errors"}:
        unit = pd.Series(dtype=dtype).dt.unit
    elif (isinstance(dtype, pd.StringDtype) or dtype.kind == "U") and "%" in written:
        unit = None if any(code in written for code in ("%f", "%z", "%Z")) else "us"
    else:
        return None
    return partial(_to_datetime, unit, **options) if unit else None


def _to_datetime(unit: str, values: pd.Series, /, **options: Any) -> pd.Series:
    return pd.to_datetime(values, **options).dt.as_unit(unit)  # It gives seconds for only nulls.


def _dates_as_times(dates: pd.Series) -> pd.Series:
    """Return what ``to_datetime`` does, without its Python object for each date."""
    times = pa.array(dates).cast(pa.timestamp("s")).to_numpy(zero_copy_only=False)
    return pd.Series(times, dates.index, name=dates.name)
