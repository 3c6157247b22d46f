"""The join as a Dask expression: lazy, and open to the push-down of selections and filters."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import pandas as pd

from djoin.compat import operations
from djoin.compat.expr import Expr, OptimizerBarrier, PushedFilter, input_of, meta_of
from djoin.compat.predicates import columns_used, conjuncts, moved
from djoin.compat.tasks import Task
from djoin.frame.expr.inputs import narrowed
from djoin.frame.expr.lineage import NodeWithLineage, layouts_of
from djoin.frame.expr.lowering import JoinPlan, lower
from djoin.frame.schema.batch import PandasConverter
from djoin.frame.schema.output import OutputSchema
from djoin.frame.schema.output_partitioning import output_divisions, output_layouts
from djoin.graph import Graph, after, gc_paused, task_name
from djoin.plan.layout import Lineage
from djoin.plan.spec import SIDES, Level, Side


class Join(NodeWithLineage, operands=["left", "right", "plan", "labels"]):
    """A planned join of two inputs, each behind an optimizer barrier, that gives ``labels``."""

    plan: JoinPlan

    @classmethod
    def of(cls, frames: Sequence[Expr], plan: JoinPlan, labels: Sequence[Any]) -> Join:
        """Return the join that gives these columns, over inputs cut down to what they need."""
        schema = plan.schema.keeping(labels)
        inputs = [narrowed(frames[s], [*plan.keys[s], *schema.fields(s)]) for s in SIDES]
        return cls(*map(OptimizerBarrier, inputs), plan, [c.label for c in schema.columns])

    @property
    def _frames(self) -> list[Expr]:
        return [input_of(self.left), input_of(self.right)]

    @cached_property
    def _schema(self) -> OutputSchema:
        return self.plan.schema.keeping(self.labels)

    @cached_property
    def _lineage(self) -> Lineage:
        plan = self.plan
        layouts = output_layouts(
            plan.spec, plan.strategy, plan.keys, self._schema, lambda s: layouts_of(self._frames[s])
        )
        return Lineage(layouts, plan.tag.plan)

    def lineage(self) -> Lineage:
        return self._lineage

    def output_meta(self) -> pd.DataFrame:
        return self._schema.meta()

    def output_name(self, token: str) -> str:
        return task_name(f"{self.plan.strategy.name}-join", token)

    def output_count(self) -> int:
        return self.plan.output_count(self._frames)

    def output_divisions(self) -> tuple[Any, ...] | None:
        plan = self.plan
        return output_divisions(plan.spec, plan.strategy, plan.keys, plan.schema, self._frames)

    @gc_paused()
    def build_tasks(self, token: str) -> dict[Any, Task]:
        graph, converter = Graph(token), PandasConverter.of(meta_of(self))
        for i, output in enumerate(lower(graph, self.plan, self._frames, self._schema, converter)):
            graph.add(Task((self.output_name(token), i), after, output))
        return graph.tasks

    def with_columns(self, wanted: list[Any]) -> Join | None:
        return None if set(self.labels) <= set(wanted) else self.of(self._frames, self.plan, wanted)

    def push_down(self, parent: Expr, dependents: Any) -> Expr | None:
        """Move each part of a row-wise filter to the input that alone decides it."""
        predicate = operations.movable_predicate(self, parent, dependents)
        if predicate is None or columns_used(predicate, self) is None:
            return None
        frames, kept = self._frames, []
        pushed: list[list[Expr]] = [[], []]
        for part in conjuncts(predicate):
            used = columns_used(part, self) or set()
            side = next((s for s in SIDES if used <= self._filterable(s).keys()), None)
            if side is None:
                kept.append(part)
            else:
                pushed[side].append(moved(part, self, frames[side], self._filterable(side)))
        if not any(pushed):
            return None
        for side in SIDES:
            if pushed[side]:
                # Dask's own filter goes on into a join below, which decides again.
                node = operations.filtered if _is_join(frames[side]) else PushedFilter
                frames[side] = node(frames[side], reduce(operator.and_, pushed[side]))
        join = self.of(frames, self.plan, self.labels)
        if not kept:
            return join
        same = {label: label for label in self.labels}
        return join[reduce(operator.and_, (moved(part, self, join, same) for part in kept))]

    def _filterable(self, side: Side) -> dict[Any, Any]:
        """Map the columns that a filter may read on this side instead to their labels there."""
        if self.plan.spec.may_lack(side) or self.plan.spec.unique[side]:
            return {}
        return {
            column.label: column.sources[side]
            for column in self._schema.columns
            if list(column.sources) == [side] and not isinstance(column.sources[side], Level)
        }


def _is_join(frame: Expr) -> bool:
    return isinstance(input_of(frame) if operations.is_selection(frame) else frame, Join)
