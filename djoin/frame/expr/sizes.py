"""Estimate from metadata the most memory that an expression's fields take."""

from collections.abc import Sequence

import pandas as pd
from distributed import Future

from djoin.compat.expr import Concat, Expr, FromGraph, Repartition, operations
from djoin.frame.expr.inputs import frame_bytes, in_memory, parquet_behind
from djoin.frame.expr.join import Join
from djoin.frame.expr.repartition import RepartitionByKey
from djoin.frame.expr.scan import OptimizerBarrier, PushedFilter, Scan
from djoin.plan.spec import Field

_NO_NEW_ROWS = (
    *(RepartitionByKey, PushedFilter, OptimizerBarrier, Repartition),
    *(operations.Filter, operations.Projection, operations.DropnaFrame, operations.Partitions),
)


def estimate_bytes(expr: Expr, fields: Sequence[Field] | None = None) -> int | None:
    """None if nothing bounds it. A filter counts as keeping every row."""
    if expr.ndim != 2:
        return None
    fields = expr.columns if fields is None else fields
    if isinstance(expr, Scan):
        return expr.source.nbytes(fields)
    if isinstance(frame := in_memory(expr), pd.DataFrame):
        return frame_bytes(frame[[label for label in frame.columns if label in fields]])
    if source := parquet_behind(expr):
        return source.nbytes(fields)
    if isinstance(expr, FromGraph):
        return _persisted_bytes(expr)
    if isinstance(expr, _NO_NEW_ROWS):
        return estimate_bytes(expr.frame, fields)
    if isinstance(expr, Join):
        return estimate_bytes(expr.left) if expr.job.spec.is_semi_or_anti else None
    if isinstance(expr, Concat):
        sizes = [estimate_bytes(part) for part in expr.dependencies()]
        return None if None in sizes else sum(filter(None, sizes))
    if isinstance(expr, operations.Elemwise) and "frame" in expr._parameters:
        size = estimate_bytes(expr.frame)
        return size and int(size * max(1, len(fields) / max(1, len(expr.frame.columns))))
    return None


def is_filtered(expr: Expr) -> bool:
    """Whether some step may have dropped rows that the estimate counts."""
    dropping = PushedFilter, Join, operations.Filter, operations.DropnaFrame, operations.Partitions
    return any(isinstance(step, dropping) for step in expr.walk())


def _persisted_bytes(expr: FromGraph) -> int | None:
    layer = expr.operand("layer")
    parts = [layer.get(key) for key in expr.operand("keys")]
    if all(isinstance(part, pd.DataFrame) for part in parts):
        return sum(map(frame_bytes, parts))
    if not all(isinstance(part, Future) and part.status == "finished" for part in parts):
        return None
    return sum(parts[0].client.nbytes([part.key for part in parts], summary=False).values())
