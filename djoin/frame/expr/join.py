"""The join as a Dask expression: lazy, and open to column and filter push-down."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any

import pandas as pd

from djoin.compat.expr import Expr, is_filter_pushdown_available, operations
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LayoutError
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import Joiner
from djoin.frame.exec.output import OutputBuilder
from djoin.frame.expr.lineage import Arranged, layouts_of
from djoin.frame.expr.predicates import columns_used, conjuncts, moved
from djoin.frame.expr.repartition import columns_wanted
from djoin.frame.expr.scan import Operand, OptimizerBarrier, PushedFilter, narrowed
from djoin.frame.schema.batch import BatchSchema, PandasConverter
from djoin.frame.schema.keys import KeyPairs
from djoin.frame.schema.output import OutputSchema
from djoin.frame.schema.output_partitioning import result_layouts
from djoin.frame.strategies import aligned, broadcast, merge, shuffle
from djoin.frame.strategies import validation as gates
from djoin.frame.strategies.categories import with_category_types
from djoin.graph import Graph, after, building, task_name
from djoin.kernels.keys.domains import Domain
from djoin.observe.metrics import JoinTag
from djoin.plan.explain import Plan
from djoin.plan.layout import Layout
from djoin.plan.spec import SIDE_NAMES, SIDES, JoinSpec, Level, Side
from djoin.plan.statistics import Resources
from djoin.plan.strategies import (
    Aligned,
    AlignedMerge,
    Broadcast,
    JoinStrategy,
    Merge,
    Shuffle,
    Transport,
)


@dataclass(eq=False, repr=False)
class JoinPlan(Operand):
    """All that the call decided. The optimiser rebuilds the expression often, but never this."""

    tag: JoinTag
    spec: JoinSpec
    keys: KeyPairs
    domains: Sequence[Domain]
    schema: OutputSchema
    choice: JoinStrategy
    transport: Transport
    resources: Resources
    npartitions: Sequence[int]  # Of each input.

    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class Join(Arranged):
    _parameters = ["left", "right", "job", "labels"]
    job: JoinPlan

    @classmethod
    def of(cls, frames: Sequence[Expr], job: JoinPlan, labels: Sequence[Any]) -> Join:
        """The join that gives these columns, over inputs cut down to what they need."""
        schema = job.schema.keeping(labels)
        pins = [
            OptimizerBarrier(narrowed(frames[s], [*job.keys[s], *schema.fields(s)])) for s in SIDES
        ]
        return cls(*pins, job, [column.label for column in schema.columns])

    @property
    def _frames(self) -> list[Expr]:
        return [self.left.frame, self.right.frame]

    @cached_property
    def _schema(self) -> OutputSchema:
        return self.job.schema.keeping(self.labels)

    @cached_property
    def _meta(self) -> pd.DataFrame:
        return self._schema.meta()

    @cached_property
    def _name(self) -> str:
        return task_name(f"{self.job.tag.plan.strategy}-join", self.deterministic_token)

    def _divisions(self) -> tuple[None, ...]:
        match self.job.choice:
            case Broadcast(side):
                count = broadcast.output_count(
                    self.job.spec, side, self._frames[side.other].npartitions
                )
            case Merge(windows):
                count = len(windows)
            case placed:
                count = placed.partitioner.n
        return (None,) * (count + 1)

    def explained(self) -> Plan:
        return self.job.tag.plan

    def layouts(self) -> Sequence[Layout]:
        job = self.job
        return result_layouts(
            job.spec, job.choice, job.keys, self._schema, lambda s: layouts_of(self._frames[s])
        )

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        wanted = columns_wanted(self, parent, dependents)
        if wanted is not None and not set(self.labels) <= set(wanted):
            return type(parent)(self.of(self._frames, self.job, wanted), *parent.operands[1:])
        is_filter = type(parent) is operations.Filter and parent.frame._name == self._name
        if is_filter and is_filter_pushdown_available(self, parent, dependents):
            return self._filtered(parent.predicate)
        return None

    def _filtered(self, predicate: Expr) -> Expr | None:
        """Run each part of a row-wise filter on the input that alone decides it."""
        if columns_used(predicate, self) is None:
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
        for side, parts in zip(SIDES, pushed, strict=True):
            if parts:
                node = operations.Filter if _is_join(frames[side]) else PushedFilter
                frames[side] = node(frames[side], reduce(operator.and_, parts))
        join = self.of(frames, self.job, self.labels)
        same = {label: label for label in self.labels}
        return (
            join[reduce(operator.and_, (moved(p, self, join, same) for p in kept))]
            if kept
            else join
        )

    def _filterable(self, side: Side) -> dict[Any, Any]:
        """The columns that a filter may read on this side instead, and their labels there."""
        if self.job.spec.may_lack(side) or self.job.spec.unique[side]:
            return {}
        return {
            column.label: column.sources[side]
            for column in self._schema.columns
            if list(column.sources) == [side] and not isinstance(column.sources[side], Level)
        }

    @building()
    def _layer(self) -> dict[Any, Task]:
        job, graph = self.job, Graph(self.deterministic_token)
        feeds = [
            JoinInput(
                f,
                BatchSchema.of(f"the {s} side", f._meta, job.keys[s], self._schema.fields(s)),
            )
            for s, f in zip(SIDES, self._frames, strict=True)
        ]
        tag = replace(job.tag, variant=graph.token)
        input_schemas = [feed.shape for feed in feeds]
        assembler = OutputBuilder(
            input_schemas, self._schema, PandasConverter.of(self._meta), job.resources
        )
        joiner = Joiner(tag, job.spec, job.domains, assembler)
        outputs = self._outputs(graph, joiner, feeds)
        for side, name in zip(SIDES, SIDE_NAMES, strict=True):
            sources = {c.label: c.sources[side] for c in self._schema.columns if side in c.sources}
            outputs = with_category_types(graph.within(name), outputs, feeds[side], sources)
        comparable = gates.comparable_objects(graph, job.domains, feeds)
        waits = [[comparable] if comparable else [] for _ in outputs]
        if isinstance(job.choice, Broadcast) and job.spec.unique[side := job.choice.side.other]:
            # Only the last output waits, so that the others stream and ``head`` stays quick.
            waits[-1].append(gates.unique_keys(graph, joiner, feeds[side], side, job.transport))
        for i, output in enumerate(outputs):
            graph.add(Task((self._name, i), after, output, *waits[i]))
        return graph.tasks

    def _outputs(self, graph: Graph, joiner: Joiner, feeds: Sequence[JoinInput]) -> list[GraphNode]:
        choice = self.job.choice
        if isinstance(choice, Broadcast):
            return broadcast.build(graph, joiner, feeds, choice)
        self._require_same_partitions(feeds)
        if isinstance(choice, Aligned | AlignedMerge):
            return aligned.build(joiner, feeds, choice)
        if isinstance(choice, Merge):
            return merge.build(graph, joiner, feeds, choice)
        return shuffle.build(graph, joiner, feeds, choice, self.job.transport)

    def _require_same_partitions(self, feeds: Sequence[JoinInput]) -> None:
        choice = self.job.choice
        for side in SIDES:
            stays = not (isinstance(choice, Shuffle) and choice.moves[side])
            if stays and len(feeds[side]) != self.job.npartitions[side]:
                raise LayoutError(
                    f"Dask changed the {side} side's partitions after the join was "
                    "planned. Persist that side first, or use strategy='shuffle'."
                )


def _is_join(frame: Expr) -> bool:
    return isinstance(frame.frame if type(frame) is operations.Projection else frame, Join)
