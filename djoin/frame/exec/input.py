"""An input's partitions as tasks that give batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import dask.threaded
import pandas as pd
from dask.base import get_scheduler

from djoin.compat.expr import Expr, FromPandas, operations
from djoin.compat.tasks import Task, TaskRef
from djoin.frame.expr.scan import InMemory, Operand, OptimizerBarrier, Scan, narrowed
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch

T = TypeVar("T")


@dataclass(frozen=True)
class JoinInput:
    frame: Expr
    shape: BatchSchema

    def __len__(self) -> int:
        return int(self.frame.npartitions)

    def keys_only(self) -> "JoinInput":
        return JoinInput(self.frame, self.shape.keys_only())

    @property
    def _source(self) -> Expr:
        return self.frame.frame if type(self.frame) is operations.Projection else self.frame

    @property
    def in_fixed_order(self) -> bool:
        """Whether a rerun is sure to give each partition's rows in the same order."""
        return isinstance(self._source, Scan | InMemory | FromPandas)

    def batch(self, index: int) -> Task:
        """A task to nest in its consumer. Dask fuses nothing under ``compute``."""
        if isinstance(source := self._source, Scan):
            return Task(None, source.fragment(index).read, self.shape.fields, self.shape.dtypes)
        return Task(None, self.shape.batch, TaskRef((self.frame._name, index)))


class _Reader(Operand):
    def __init__(self, shape: BatchSchema, func: Callable[[int, Batch], Any]) -> None:
        super().__init__()
        self.shape, self.func = shape, func


class _KeyPass(Expr):  # type: ignore[misc]
    _parameters = ["frame", "reader"]
    _funcname = "djoin-keys"

    @cached_property
    def _meta(self) -> pd.Series:
        return pd.Series(dtype=object)

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (int(self.frame.npartitions) + 1)

    def _task(self, name: Any, index: int) -> Task:
        return Task(
            name,
            self.reader.func,
            index,
            JoinInput(self.frame.frame, self.reader.shape).batch(index),
        )


def pass_over_keys(frame: Expr, shape: BatchSchema, func: Callable[[int, Batch], T]) -> Sequence[T]:
    """Run ``func(partition number, keys)`` on every partition, now."""
    shape = shape.keys_only()
    return computed(_KeyPass(OptimizerBarrier(narrowed(frame, shape.fields)), _Reader(shape, func)))


def computed(expr: Expr) -> Sequence[Any]:
    """What each of an expression's partitions gives, which needn't be a frame."""
    expr, get = expr.optimize(fuse=True), get_scheduler() or dask.threaded.get
    results: Sequence[Any] = get(expr.__dask_graph__(), expr.__dask_keys__())
    return results
