"""The tasks of a join that isn't fused into those of its probe side."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.output import OutputBuilder
from djoin.frame.exec.pair_test import PairTest
from djoin.frame.pipeline.rows import Rows
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.schema.output import OutputColumn
from djoin.frame.strategies import aligned, broadcast, merge, shuffle
from djoin.frame.strategies.hash_routing import BatchRouter
from djoin.frame.strategies.last_task import with_last_task
from djoin.frame.strategies.validation import comparable_objects
from djoin.frame.temporal import merge as temporal_merge
from djoin.frame.temporal.joiner import TemporalJoiner
from djoin.frame.temporal.matcher import Matcher
from djoin.frame.temporal.routing import TemporalRouter
from djoin.graph import Graph, after
from djoin.kernels.columns.arrays import conform
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import JoinTag
from djoin.plan.pipeline.nodes import ColumnId, Join, Node
from djoin.plan.sampling import SamplePlan
from djoin.plan.spec import SIDES, Field, Side
from djoin.plan.strategies import Aligned, AlignedMerge, Broadcast, Merge, Shuffle


@dataclass(frozen=True)
class WrittenJoin:
    """What a join's tasks need of its call. ``all_null`` has those of its made columns."""

    tag: JoinTag
    matcher: Matcher | None
    all_null: Collection[ColumnId]
    test: PairTest | None


def joiner_of(
    join: Join, wanted: Mapping[Node, frozenset[ColumnId]], token: str, partial: bool
) -> FrameJoiner:
    """Return the joiner that gives the join's wanted columns, in order of their numbers."""
    written: WrittenJoin = join.written
    schemas = []
    for side in SIDES:
        keys = join.keys[side]
        others = wanted[join.inputs[side]].difference(keys)
        fields = [*keys, *sorted(others & join.tested), *sorted(others - join.tested)]
        schemas.append(
            BatchSchema(f"the {side} side", fields, [x.dtype for x in fields], len(keys))
        )

    def output(column: ColumnId) -> OutputColumn:
        passed = {side: column for side in SIDES if column in join.inputs[side].columns}
        sources: dict[Side, Field] = dict(join.made.get(column, passed))
        return OutputColumn(column.name, column.dtype, sources, all_null=column in written.all_null)

    builder = OutputBuilder(
        join.spec, join.resources, schemas, list(map(output, sorted(wanted[join]))), join.defers
    )
    tag = replace(written.tag, plan=join.plan, variant=token, partial=partial)
    shared = tag, join.spec, join.resources, join.domains, builder, written.test
    return TemporalJoiner(*shared, written.matcher) if written.matcher else FrameJoiner(*shared)


def read_twice(join: Join, side: Side) -> Collection[int]:
    """Return the partitions of a side that the join samples or checks before it joins them."""
    spec, counts = join.spec, [node.npartitions for node in join.inputs]
    untyped = any(domain.kind is None for domain in join.domains)
    if untyped or (spec.unique[side] and side == join.probe_side and not spec.is_temporal):
        return range(counts[side] * join.pieces(side))
    if not isinstance(join.strategy, Shuffle):
        return ()
    if spec.is_temporal:
        return range(counts[side])
    sample = SamplePlan(spec, join.strategy, counts)
    return set(sample.partitions(side)) if sample.is_needed else ()


def joined_rows(
    graph: Graph,
    join: Join,
    joiner: FrameJoiner,
    inputs: Sequence[JoinInput],
    columns: Sequence[ColumnId],
    bitmaps: list[GraphNode] | None,
) -> list[GraphNode]:
    """Add the join's tasks, and return a node for the ``Rows`` of each partition.

    If ``bitmaps`` is given, a broadcast adds a node for each probe's matched bitmap to it.
    """
    outputs = _outputs(graph, join, joiner, inputs, bitmaps)
    if join.defers:
        outputs = with_last_task(graph, joiner, outputs)
    if comparable := comparable_objects(graph, join.domains, inputs):
        outputs = [Task(None, after, output, comparable) for output in outputs]
    convert = _AsRows(columns, frozenset(join.made))
    return [Task(None, convert.rows, output) for output in outputs]


def _outputs(
    graph: Graph,
    join: Join,
    joiner: FrameJoiner,
    inputs: Sequence[JoinInput],
    bitmaps: list[GraphNode] | None,
) -> list[GraphNode]:
    match strategy := join.strategy:
        case Broadcast():
            return broadcast.outputs(graph, joiner, inputs, strategy, join.transport, bitmaps)
        case Shuffle() if isinstance(joiner, TemporalJoiner):
            return shuffle.outputs(graph, TemporalRouter(joiner, strategy), inputs, join.transport)
        case Shuffle():
            router = BatchRouter.of(joiner, strategy)
            return shuffle.outputs(graph, router, inputs, join.transport, join.stays)
        case Aligned() | AlignedMerge():
            return aligned.outputs(joiner, inputs, strategy)
        case Merge() if isinstance(joiner, TemporalJoiner):
            return temporal_merge.outputs(graph, joiner, inputs, strategy)
        case Merge():
            return merge.outputs(graph, joiner, inputs, strategy)


@dataclass(frozen=True)
class _AsRows:
    """The step from a join's output to ``Rows``. A column that it ``made`` gets its own type."""

    columns: Sequence[ColumnId]
    made: Collection[ColumnId]

    def rows(self, batch: Batch) -> Rows:
        values = [
            conform(found, column.dtype) if column in self.made else found
            for column, found in zip(self.columns, batch.columns, strict=True)
        ]
        return Rows.of(self.columns, Batch(values, len(batch)))
