"""The Dask expressions that stand for a pipeline: one while Dask optimises, and one that runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.expr import Expr, Node, Operand, input_of, inputs_of, meta_of, token_for
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LayoutError
from djoin.frame.exec.input import JoinInput
from djoin.frame.expr.inputs import join_input
from djoin.frame.expr.lineage import NodeWithLineage
from djoin.frame.optimizer.written import WrittenPipeline
from djoin.frame.pipeline.aggregate import Aggregate
from djoin.frame.pipeline.lowering import Lowering
from djoin.frame.pipeline.measured import MeasuredSink, measured
from djoin.frame.pipeline.outline import RESULT
from djoin.frame.pipeline.tables import DaskInput
from djoin.frame.schema.batch import BatchSchema, PandasConverter
from djoin.frame.strategies.categories import with_category_types
from djoin.graph import Graph, after, gc_paused, task_name
from djoin.kernels.columns.batch import Batch
from djoin.messages import Message, Option, Phrase, Python
from djoin.observe.mode import Mode
from djoin.observe.outline import Step
from djoin.plan.expressions import ColumnRef, Expression, columns_of
from djoin.plan.layout import Lineage
from djoin.plan.pipeline import nodes
from djoin.plan.spec import SIDES, Field
from djoin.plan.strategies import relies_on_partitions


@dataclass(eq=False, repr=False)
class FoundPipeline(Operand):
    """A pipeline as it was written, and what its consumers may see of it."""

    token: str
    last: Expr  # The expression that it stands for.
    written: WrittenPipeline
    keep: bool  # It must have the partitions that its call promised.
    picked: bool  # Only some of those are read.
    mode: Mode
    below: Collection[str]  # The tokens of the pipelines that its inputs are made from.


class Pending(Node, operands=["found", "labels"]):
    """A placeholder for a pipeline, from which Dask's optimiser selects the columns to give.

    ``labels`` is None for all. Its inputs are hidden from Dask until it is planned.
    """

    found: FoundPipeline

    def output_meta(self) -> Any:
        meta = meta_of(self.found.last)
        return meta.copy() if self.labels is None else meta[self.labels]

    def output_name(self, token: str) -> str:
        return task_name("pipeline", token)

    def output_divisions(self) -> tuple[Any, ...]:
        return tuple(self.found.last.divisions)

    def with_columns(self, wanted: list[Any]) -> Pending | None:
        found = self.found
        # How a shuffle places rows may depend on their size, and so on their columns.
        shuffles = any(join.spreads for join in nodes.joins_of(found.written.tree))
        labels = [label for label in self.columns if label in wanted]
        if found.written.aggregate or (found.picked and shuffles) or labels == self.columns:
            return None
        return Pending(found, labels)


@dataclass(eq=False, repr=False)
class PlannedPipeline(Operand):
    """A planned tree, and its result: ``outputs`` for each column and level, or an aggregate."""

    token: str
    tree: nodes.Node
    outputs: Sequence[Expression]
    aggregate: Aggregate | None
    meta: Any
    divisions: tuple[Any, ...] | None
    lineage: Lineage
    outline: Sequence[Step]  # If it is tracked. It then also has the tasks that only count.
    picked: bool  # Only some of its partitions are read.
    description: Sequence[str]  # As ``explain`` shows it.
    gives_batches: bool = False


class Planned(NodeWithLineage, operands=["pipeline"]):
    """A pipeline that is ready to run. Its inputs follow, each behind an optimizer barrier."""

    pipeline: PlannedPipeline

    @property
    def _inputs(self) -> list[Expr]:
        return list(map(input_of, inputs_of(self)))

    @cached_property
    def _tree(self) -> nodes.Node:
        """The tree with each input's partitions as they are now. Lowering a sort changes them."""
        counts, tree = [frame.npartitions for frame in self._inputs], self.pipeline.tree

        def current(table: nodes.Table) -> nodes.Table:
            source = table.source
            if not isinstance(source, DaskInput) or counts[source.position] == table.npartitions:
                return table
            return replace(table, partitions=range(counts[source.position]))

        changed = nodes.with_tables(tree, current)
        _require_same_partitions(tree, changed)
        return changed

    def lineage(self) -> Lineage:
        return self.pipeline.lineage

    def output_meta(self) -> Any:
        return self.pipeline.meta

    def output_name(self, token: str) -> str:
        joins = nodes.joins_of(self.pipeline.tree)
        stage = next((f"{join.strategy.name}-join" for join in joins), "filter")
        return task_name("aggregate" if self.pipeline.aggregate else stage, token)

    def output_count(self) -> int:
        return 1 if self.pipeline.aggregate else self._tree.npartitions

    def output_divisions(self) -> tuple[Any, ...] | None:
        return self.pipeline.divisions

    @property
    def gives_batches(self) -> bool:
        return self.pipeline.gives_batches

    def giving_batches(self) -> Planned:
        pipeline = self.pipeline
        if pipeline.aggregate:
            return self
        token = token_for(pipeline.token, "batches")
        return Planned(replace(pipeline, token=token, gives_batches=True), *inputs_of(self))

    @gc_paused()
    def build_tasks(self, token: str) -> dict[Any, Task]:
        graph, pipeline = Graph(token), self.pipeline
        wanted = columns_of(pipeline.outputs)
        lowering = Lowering(
            graph, self._tree, wanted, self._dask_input, pipeline.outline, pipeline.picked
        )
        if aggregate := pipeline.aggregate:
            meter = lowering.meter(RESULT, counts_rows=False)
            sink = MeasuredSink(aggregate, meter) if meter else aggregate
            partials = enumerate(lowering.outputs(sink))
            refs = [graph.add(graph.task("partial-aggregate", i, after, x)) for i, x in partials]
            merged = graph.fold("merge-aggregates", aggregate.merge, refs)
            outputs: list[GraphNode] = [measured(lowering.meter(RESULT), aggregate.finish, merged)]
        else:
            convert = _ToPandas.of(pipeline)
            batches = lowering.outputs(lowering.collect(pipeline.outputs))
            last_step = convert.batch if self.gives_batches else convert.frame
            outputs = [measured(lowering.meter(RESULT), last_step, x) for x in batches]
            outputs = self._with_category_types(graph, outputs)
        for i, output in enumerate(outputs):
            graph.add(Task((self.output_name(token), i), after, output))
        return graph.tasks

    def _dask_input(self, position: int, schema: BatchSchema) -> JoinInput:
        return join_input(self._inputs[position], schema)

    def _with_category_types(self, graph: Graph, outputs: list[GraphNode]) -> list[GraphNode]:
        columns = {
            label: value.column
            for label, value in zip(self.columns, self.pipeline.outputs, strict=False)
            if isinstance(value, ColumnRef) and isinstance(value.dtype, pd.CategoricalDtype)
        }
        for table in nodes.tables_of(self._tree) if columns else ():
            fields = _fields_behind(self._tree, table, columns)
            if fields and isinstance(source := table.source, DaskInput):
                frame, own = self._inputs[source.position], graph.within(str(source.position))
                schema = BatchSchema.of(source.owner, meta_of(frame), (), fields.values())
                outputs = with_category_types(own, outputs, join_input(frame, schema), fields)
        return outputs


def _fields_behind(
    tree: nodes.Node, table: nodes.Table, columns: Mapping[Any, nodes.ColumnId]
) -> dict[Any, Field]:
    """Map the labels of those columns whose values may come from the table to their fields."""
    origins = {label: {column} for label, column in columns.items()}
    for join in nodes.joins_of(tree):
        for found in origins.values():
            found.update(*[join.made[column].values() for column in found & join.made.keys()])
    return {label: table.fields[c] for label in origins for c in origins[label] & table.columns}


def _require_same_partitions(planned: nodes.Node, now: nodes.Node) -> None:
    """Raise if a join counts on a side's partitions, and they are no longer those it saw."""
    for before, join in zip(nodes.joins_of(planned), nodes.joins_of(now), strict=True):
        for side in SIDES:
            changed = join.inputs[side].npartitions != before.inputs[side].npartitions
            if changed and relies_on_partitions(join.strategy, side):
                raise LayoutError(
                    Message(
                        f"Dask changed the {side} side's partitions after the join was planned.",
                        Phrase("call {} on that side first", Python(".persist()")),
                        Phrase("use {}", Option("strategy", "shuffle")),
                    )
                )


@dataclass(frozen=True)
class _ToPandas:
    """The step from a batch of a pipeline's outputs to a partition."""

    converter: PandasConverter
    repeats: Collection[int]  # Columns that are an earlier one again, and need their own memory.

    @staticmethod
    def of(pipeline: PlannedPipeline) -> _ToPandas:
        columns = [x.column if isinstance(x, ColumnRef) else object() for x in pipeline.outputs]
        firsts = {column: i for i, column in reversed(list(enumerate(columns)))}
        repeats = [i for i, column in enumerate(columns) if firsts[column] < i]
        return _ToPandas(PandasConverter.of(pipeline.meta), repeats)

    def batch(self, batch: Batch) -> Batch:
        """Return the batch with an index level that counts from 0, if it has none."""
        if len(batch.columns) > len(self.converter.labels):
            return batch
        return Batch([*batch.columns, pa.array(np.arange(len(batch)))], len(batch))

    def frame(self, batch: Batch) -> pd.DataFrame:
        columns, width = list(batch.columns), len(self.converter.labels)
        for i in self.repeats:
            (columns[i],) = Batch([columns[i]], len(batch)).take(np.arange(len(batch))).columns
        return self.converter.frame(columns[:width], columns[width:], len(batch))
