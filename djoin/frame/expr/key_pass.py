"""A pass over a frame's keys at the call, for what the planner can't get from metadata."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd

from djoin.compat.client import require_blocking_allowed
from djoin.compat.expr import Expr, Node, Operand, OptimizerBarrier, compute_partitions, input_of
from djoin.compat.tasks import Task
from djoin.frame.expr.inputs import join_input, narrowed
from djoin.frame.schema.batch import BatchSchema
from djoin.graph import Graph, task_name
from djoin.kernels.columns.batch import Batch

T = TypeVar("T")


def pass_over_keys(
    frame: Expr, schema: BatchSchema, func: Callable[[int, Batch], T]
) -> Sequence[T]:
    """Run ``func(partition number, keys)`` on every partition now, and return the results."""
    require_blocking_allowed()
    keys = schema.keys_only()
    barrier = OptimizerBarrier(narrowed(frame, keys.fields))
    return compute_partitions(_KeyPass(barrier, _Reader(keys, func)))


@dataclass(eq=False, repr=False)
class _Reader(Operand):
    schema: BatchSchema
    func: Callable[[int, Batch], Any]


class _KeyPass(Node, operands=["barrier", "reader"]):
    reader: _Reader

    def output_meta(self) -> pd.Series:
        return pd.Series(dtype=object)

    def output_name(self, token: str) -> str:
        return task_name("keys", token)

    def output_count(self) -> int:
        return int(self.barrier.npartitions)

    def build_tasks(self, token: str) -> dict[Any, Task]:
        graph, keys = Graph(token), join_input(input_of(self.barrier), self.reader.schema)
        for i, batch in enumerate(keys.batches()):
            graph.add(graph.task("keys", i, self.reader.func, i, batch))
        return graph.tasks
