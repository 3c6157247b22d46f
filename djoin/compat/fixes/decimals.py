"""What Dask lacks for columns of Arrow decimals."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from operator import methodcaller
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.compat import private_imports
from djoin.compat.expr import Expr
from djoin.compat.fixes.scope import holds_djoin
from djoin.compat.tasks import Task

with private_imports():
    from dask.dataframe.dask_expr._expr import (
        Add,
        Blockwise,
        Div,
        Eval,
        MethodOperator,
        Mul,
        OpAlignPartitions,
        Query,
        Sub,
    )
    from dask.dataframe.dask_expr._merge import HashJoinP2P
    from dask.dataframe.dask_expr._shuffle import P2PShuffle

ARITHMETIC = (Add, Sub, Mul, Div, MethodOperator, OpAlignPartitions, Eval, Query)
# Calls a function of pandas' on some operands, with arithmetic on decimals that keeps to 38 digits.
Exactly = Callable[..., Any]


def is_decimal(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype)


class DecimalObjects(Blockwise):  # type: ignore[misc]
    """A Series of decimals as Python's objects. Its meta has a row, to say which objects."""

    _parameters = ["frame"]
    operation = staticmethod(methodcaller("astype", object))

    @property
    def _meta(self) -> pd.Series:
        return pd.Series([Decimal(0)], name=self.frame._meta.name)


class RestoredDecimals(Blockwise):  # type: ignore[misc]
    """A frame with these dtypes for some columns, by label, and some index levels, by number."""

    _parameters = ["frame", "column_dtypes", "level_dtypes"]

    @staticmethod
    def operation(rows: pd.DataFrame, columns: Any, levels: Any) -> pd.DataFrame:
        if levels:
            old = map(rows.index.get_level_values, range(rows.index.nlevels))
            new = [x.astype(levels.get(i, x.dtype)) for i, x in enumerate(old)]
            rows = rows.set_axis(new if len(new) > 1 else new[0])
        return rows.astype(columns)


def examples(by_dask: Callable[[Any], Any], dtype: pd.ArrowDtype) -> Any:
    """Return made-up values of a dtype. Dask's have a 1, which ``decimal(3, 3)`` can't hold."""
    type_ = dtype.pyarrow_dtype
    if not is_decimal(dtype) or 0 <= type_.scale < type_.precision:
        return by_dask(dtype)
    units = pa.array([1, 0], getattr(pa, f"decimal{type_.bit_width}")(type_.precision))
    return pd.arrays.ArrowExtensionArray(units.view(type_))


def keeping_decimals(lower: Callable[[Expr], Expr], shuffle: Expr) -> Expr:
    """Lower a shuffle or a merge, and restore decimals that a peer-to-peer one makes objects."""
    step = lower(shuffle)
    if not isinstance(step, P2PShuffle | HashJoinP2P) or step.ndim != 2:
        return step
    index = getattr(step._meta.index, "levels", [step._meta.index])
    columns = {label: dtype for label, dtype in step._meta.dtypes.items() if is_decimal(dtype)}
    levels = {i: x.dtype for i, x in enumerate(index) if is_decimal(x.dtype)}
    return RestoredDecimals(step, columns, levels) if columns or levels else step


def calculates_with_decimals(step: Expr, *_: Any) -> bool:
    """Whether a step is in a query of djoin's, and has a column of decimals among its operands."""
    metas = [getattr(operand, "_meta", operand) for operand in step.operands]
    return _has_decimals(metas) and holds_djoin(step)


def calculated(exactly: Exactly, by_dask: Callable[..., Any], step: Expr, *args: Any) -> Any:
    """Return the meta or a task of an arithmetic step, and don't simplify it."""
    if by_dask.__name__ == "_simplify_down":  # ``2 * (3 * x)`` and ``6 * x`` differ in their dtype.
        return None
    if isinstance(step, OpAlignPartitions):  # It has no tasks, and is lowered to this.
        return step._op(step.frame, step.op, step.other, *step.operands[3:])._meta
    if by_dask.__name__ == "_meta":
        metas = [x._meta if isinstance(x, Expr) else x for x in step._args]
        return exactly(step.operation, *metas, **step._kwargs)
    task = by_dask(step, *args)
    return Task(task.key, exactly, task.func, *task.args, **task.kwargs)


def aggregates_decimals(step: Expr) -> bool:
    """Whether a groupby's ``agg`` is in a query of djoin's, and its frame has decimals."""
    return _has_decimals([step.frame._meta]) and holds_djoin(step)


def with_rounded_means(by_dask: Callable[[Expr], Any], step: Expr) -> dict[str, Any]:
    """Return the functions that make up an ``agg``, with pandas' result for a mean of decimals."""
    functions, rows = by_dask(step), step.frame._meta
    for i, (label, function, column) in enumerate(step.spec):
        dtype = function == "mean" and (rows if rows.ndim == 1 else rows[column]).dtype
        if is_decimal(dtype):
            _, _, options = functions["finalizers"][i]
            functions["finalizers"][i] = label, _rounded_means, {**options, "dtype": dtype}
    return dict(functions)


def _rounded_means(
    totals: pd.DataFrame, sum_column: Any, count_column: Any, dtype: pd.ArrowDtype
) -> pd.Series:
    scale, counts = dtype.pyarrow_dtype.scale, totals[count_column]
    sums = pa.array(totals[sum_column]).cast(pa.decimal256(50, scale))
    means = pc.divide(sums, pa.array(counts.where(counts > 0).astype("Int64")))
    means = pc.round(means, scale, "half_towards_infinity").cast(dtype.pyarrow_dtype)
    return pd.Series(pd.arrays.ArrowExtensionArray(means), totals.index)


def groups_decimals(grouped: Any, *_: Any) -> bool:
    """Whether a groupby is in a query of djoin's, and its frame has a column of decimals."""
    return _has_decimals([grouped.obj._meta]) and holds_djoin(grouped.obj.expr)


def mean_by_agg(
    by_dask: Callable[..., Any],
    grouped: Any,
    numeric_only: bool = False,
    split_out: int | None = None,
    **options: Any,
) -> Any:
    """Return a groupby's mean. If that is of decimals, ask ``agg`` for it."""
    meta = grouped._meta.mean(numeric_only)
    if not _has_decimals([meta]):
        return by_dask(grouped, numeric_only, split_out, **options)
    functions = "mean" if meta.ndim == 1 else dict.fromkeys(meta.columns, "mean")
    return grouped.agg(functions, split_out=split_out, **options)


def _has_decimals(metas: Sequence[Any]) -> bool:
    dtypes = [x.dtype for x in metas if isinstance(x, pd.Series)]
    dtypes += [dtype for x in metas if isinstance(x, pd.DataFrame) for dtype in x.dtypes]
    return any(map(is_decimal, dtypes))
