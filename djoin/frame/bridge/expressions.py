"""The Dask expressions that stand for a pipeline: one while Dask optimises, and one that runs."""

from __future__ import annotations

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from djoin.compat.expr import DjoinExpr, Expr, Operand, input_of, inputs_of, meta_of
from djoin.compat.operations import may_split
from djoin.compat.tasks import Task
from djoin.errors import LayoutError
from djoin.frame.bridge.translation import WrittenPipeline
from djoin.frame.expr.lineage import ExprWithLineage
from djoin.frame.operators.base import Operator, transformed, walk
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.describe import outline_of
from djoin.frame.operators.exchange import insert_exchanges
from djoin.frame.operators.joins.base import JoinExec
from djoin.frame.operators.read import DaskReadExec
from djoin.graph import Graph, after, gc_paused, task_name
from djoin.messages import Message, Option, Phrase, Python
from djoin.observe.cluster.announcement import Announcement
from djoin.observe.mode import Mode
from djoin.plan.layout import Lineage
from djoin.plan.logical import Exposure
from djoin.plan.resources import Resources
from djoin.plan.spec import SIDES
from djoin.plan.strategies import relies_on_partitions


@dataclass(eq=False, repr=False)
class FoundPipeline(Operand):
    """A pipeline as it was written, and what its consumers may see of it."""

    token: str
    last: Expr  # The expression that it stands for.
    written: WrittenPipeline
    exposure: Exposure
    picked: bool  # Only some of those are read.
    mode: Mode
    resources: Resources
    below: Collection[str]  # The tokens of the pipelines that its inputs are made from.

    @property
    def has_one_head(self) -> bool:
        relation = self.written.last
        while relation.is_row_step:
            relation = relation.only_input
        return relation.is_sorted or may_split(relation.step)

    @property
    def divisions(self) -> tuple[Any, ...] | None:
        is_kept = self.exposure == Exposure.PARTITIONS or self.written.last.reshape
        return tuple(self.last.divisions) if is_kept and self.last.known_divisions else None


class PendingExpr(DjoinExpr, operands=["found", "labels"]):
    """A placeholder for a pipeline, from which Dask's optimiser selects the columns to give.

    ``labels`` is None for all. Its inputs are hidden from Dask until it is planned.
    """

    found: FoundPipeline

    def output_meta(self) -> Any:
        meta = meta_of(self.found.last)
        return copy(meta) if self.labels is None else meta[self.labels]

    def output_name(self, token: str) -> str:
        return task_name("pipeline", token)

    def output_count(self) -> int:
        return self.found.written.plan.npartitions

    def output_divisions(self) -> tuple[Any, ...] | None:
        return self.found.divisions

    @property
    def has_one_head(self) -> bool:
        return self.found.has_one_head

    def with_columns(self, wanted: list[Any]) -> PendingExpr | None:
        found = self.found
        # How an exchange places rows may depend on their size, and so on their columns.
        shuffles = not all(node.is_ordered for node in found.written.nodes())
        labels = [label for label in self.columns if label in wanted]
        if found.written.has_sink or (found.picked and shuffles) or labels == self.columns:
            return None
        return PendingExpr(found, labels)


@dataclass(eq=False, repr=False)
class PlannedPipeline(Operand):
    """A physical plan, and what Dask is told of its result."""

    token: str
    root: Operator
    meta: Any
    divisions: tuple[Any, ...] | None
    lineage: Lineage
    has_one_head: bool
    mode: Mode
    picked: bool  # Only some of its partitions are read.


class PlannedExpr(ExprWithLineage, operands=["pipeline"]):
    """A pipeline that is ready to run. Its inputs follow, each behind an optimizer barrier."""

    pipeline: PlannedPipeline

    @property
    def _frames(self) -> list[Expr]:
        return list(map(input_of, inputs_of(self)))

    @cached_property
    def _root(self) -> Operator:
        """The plan with each input's partitions as they are now. Lowering a sort changes them."""
        counts, planned = [frame.npartitions for frame in self._frames], self.pipeline.root

        def current(read: Operator) -> Operator:
            if isinstance(read, DaskReadExec) and counts[read.position] != len(read.partitions):
                return replace(read, partitions=range(counts[read.position]))
            return read

        if (root := transformed(planned, current)) is not planned:
            _require_same_partitions(planned, root)
        return root

    def lineage(self) -> Lineage:
        return self.pipeline.lineage

    @property
    def has_one_head(self) -> bool:
        return self.pipeline.has_one_head

    def output_meta(self) -> Any:
        return self.pipeline.meta

    def output_name(self, token: str) -> str:
        stages = (operator.stage() for operator in walk(self.pipeline.root))
        return task_name(next(filter(None, stages), "filter"), token)

    def output_count(self) -> int:
        return self._root.properties.partitions

    def output_divisions(self) -> tuple[Any, ...] | None:
        return self.pipeline.divisions

    @gc_paused()
    def build_tasks(self, token: str) -> dict[Any, Task]:
        graph, pipeline, root = Graph(token), self.pipeline, insert_exchanges(self._root)
        tasks = TaskBuilder(graph, root, self._frames, pipeline.mode, pipeline.picked)
        outputs, name = tasks.outputs(), self.output_name(token)
        for i, output in enumerate(outputs):
            graph.add(Task((name, i), after, output))
        graph.add(Task((name, 0), after, outputs[0], Announcement(outline_of(tasks))))
        return graph.tasks


def _require_same_partitions(planned: Operator, now: Operator) -> None:
    """Raise if a join counts on a side's partitions, and they are no longer those it saw."""
    for before, join in zip(walk(planned), walk(now), strict=True):
        if not isinstance(join, JoinExec):
            continue
        for side in SIDES:
            old, new = (x.inputs[side].properties.partitions for x in (before, join))
            if old != new and relies_on_partitions(join.choice.strategy, side):
                raise LayoutError(
                    Message(
                        f"Dask changed the {side} side's partitions after the join was planned.",
                        Phrase("call {} on that side first", Python(".persist()")),
                        Phrase("use {}", Option("strategy", "shuffle")),
                    )
                )
