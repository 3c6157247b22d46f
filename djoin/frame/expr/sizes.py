"""The most memory that an expression's fields take, estimated from metadata."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from djoin.compat import operations
from djoin.compat.client import futures_bytes
from djoin.compat.expr import Expr, breadth_first, input_of
from djoin.frame.expr.inputs import frame_bytes, in_memory, parquet_behind
from djoin.frame.expr.join import Join
from djoin.frame.expr.repartition import RepartitionByKey
from djoin.frame.expr.scan import Scan
from djoin.plan.spec import Field


def estimate_bytes(expr: Expr, fields: Sequence[Field] | None = None) -> int | None:
    """Return the estimate, or None if nothing bounds it. A filter counts as keeping every row."""
    if expr.ndim != 2:
        return None
    fields = expr.columns if fields is None else fields
    if isinstance(expr, Scan):
        return expr.source.nbytes(fields)
    if isinstance(frame := in_memory(expr), pd.DataFrame):
        return frame_bytes(frame[[label for label in frame.columns if label in fields]])
    if source := parquet_behind(expr):
        return source.nbytes(fields)
    if (partitions := operations.persisted_partitions(expr)) is not None:
        return _persisted_bytes(partitions)
    if isinstance(expr, RepartitionByKey) or operations.adds_nothing(expr):
        return estimate_bytes(input_of(expr), fields)
    if isinstance(expr, Join):
        return estimate_bytes(expr.left) if expr.plan.spec.how in ("semi", "anti") else None
    if (parts := operations.concatenated(expr)) is not None:
        sizes = [estimate_bytes(part) for part in parts]
        return None if None in sizes else sum(filter(None, sizes))
    if operations.is_row_by_row(expr):
        size, width = estimate_bytes(input_of(expr)), len(input_of(expr).columns)
        return size and int(size * max(1, len(fields) / max(1, width)))
    return None


def is_filtered(expr: Expr) -> bool:
    """Whether some step may have dropped rows that the estimate counts."""
    return any(isinstance(x, Join) or operations.may_drop_rows(x) for x in breadth_first(expr))


def _persisted_bytes(partitions: Sequence[Any]) -> int | None:
    if all(isinstance(part, pd.DataFrame) for part in partitions):
        return sum(map(frame_bytes, partitions))
    return futures_bytes(partitions)
