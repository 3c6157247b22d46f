"""The expression behind ``partition`` and ``sort``."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from djoin.compat.expr import Expr, Operand, meta_of
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.lineage import layouts_of
from djoin.graph import task_name
from djoin.plan.estimates import Estimate
from djoin.plan.layout import Layout, Lineage
from djoin.plan.logical import Repartitioning
from djoin.plan.partitioners import HashPartitioner, RangesBySource
from djoin.plan.spec import Field


@dataclass(eq=False, repr=False)
class RepartitionCall(Operand):
    """The keys and the layout to give a frame."""

    keys: tuple[Field, ...]
    target: Repartitioning
    input_estimates: Sequence[Estimate | None]


class RepartitionExpr(CallExpr, operands=["frame", "call"]):
    """A frame with its rows moved. They keep their index."""

    call: RepartitionCall

    def lineage(self) -> Lineage:
        keys, target = self.call.keys, self.call.target
        if isinstance(target.partitioner, RangesBySource):
            return Lineage()
        if target.transport is None:  # Splitting a sorted bucket leaves its parts sorted.
            is_sorted = any(x.keys == keys and x.sorted for x in layouts_of(self.frame))
        else:
            is_sorted = target.descending is not None and not any(target.descending)
        return Lineage([Layout(keys, target.partitioner, is_sorted)])

    def output_meta(self) -> pd.DataFrame:
        return meta_of(self.frame).copy()

    def output_name(self, token: str) -> str:
        return task_name("partition" if self.call.target.descending is None else "sort", token)

    def output_count(self) -> int:
        return self.call.target.partitioner.n


def hash_partitioner_of(frame: Expr, keys: tuple[Field, ...]) -> HashPartitioner | None:
    """Return the hash partitioner that the frame's rows follow by these keys, if one is known."""
    found = (layout.partitioner for layout in layouts_of(frame) if layout.keys == keys)
    return next((x for x in found if isinstance(x, HashPartitioner)), None)
