"""The expression of a call that takes frames and gives anything else, such as a write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from djoin.compat.client import require_blocking_allowed
from djoin.compat.expr import Expr, Operand, compute_partitions
from djoin.frame.expr.calls import CallExpr
from djoin.frame.operators.base import Operator
from djoin.frame.operators.functions import CollectExec, MapExec
from djoin.graph import task_name
from djoin.kernels.columns.batch import Batch
from djoin.plan.spec import Field

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class SinkCall(Operand):
    """The fields to read of each frame, and the maker of the operators that take them.

    ``consumer`` gets an operator for each frame, whose values are batches of those fields.
    """

    fields: Sequence[Sequence[Field]]
    consumer: Callable[..., Operator]
    input_estimates = ()


class SinkExpr(CallExpr, operands=["call"]):
    """A sink, followed by its frames. Its partitions are the values of its consumer."""

    call: SinkCall

    def output_meta(self) -> pd.Series:
        return pd.Series(dtype=object)

    def output_name(self, token: str) -> str:
        return task_name("sink", token)

    def output_count(self) -> int:
        return 1  # The plan settles it, and nothing reads it before.


def run_sink(call: SinkCall, *frames: Expr) -> Sequence[Any]:
    """Compute a sink now, and return its values."""
    require_blocking_allowed()
    return compute_partitions(SinkExpr(call, *frames))


def pass_over_keys(
    frame: Expr, keys: Sequence[Field], func: Callable[[int, Batch], T]
) -> Sequence[T]:
    """Run ``func(partition number, keys)`` on every partition now, and return the results."""
    return run_sink(SinkCall([keys], partial(_each_partition, func)), frame)


def _each_partition(func: Callable[[int, Batch], Any], keys: CollectExec) -> Operator:
    return MapExec((keys,), "keys", func)
