"""The lowering of a planned join to tasks, which happens once its columns and filters are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from djoin.compat.expr import Expr, Operand, meta_of
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LayoutError
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.output import OutputBuilder
from djoin.frame.expr.inputs import join_input
from djoin.frame.schema.batch import BatchSchema, PandasConverter
from djoin.frame.schema.keys import KeyPairs
from djoin.frame.schema.output import OutputSchema
from djoin.frame.strategies import aligned, broadcast, merge, shuffle
from djoin.frame.strategies.categories import with_category_types
from djoin.frame.strategies.hash_routing import BatchRouter
from djoin.frame.strategies.validation import comparable_objects
from djoin.frame.temporal import merge as temporal_merge
from djoin.frame.temporal.joiner import TemporalJoiner
from djoin.frame.temporal.matcher import Matcher
from djoin.frame.temporal.routing import TemporalRouter
from djoin.graph import Graph, after
from djoin.kernels.keys.domains import Domain
from djoin.messages import Message, Option, Phrase, Python
from djoin.observe.metrics import JoinTag
from djoin.plan.resources import Resources
from djoin.plan.spec import SIDES, JoinSpec
from djoin.plan.strategies import (
    Aligned,
    AlignedMerge,
    Broadcast,
    JoinStrategy,
    Merge,
    Shuffle,
    Transport,
)
from djoin.runtime.broadcast import output_count


@dataclass(eq=False, repr=False)
class JoinPlan(Operand):
    """All that was decided at the call. The optimiser rebuilds the expression, but never this."""

    tag: JoinTag
    spec: JoinSpec
    keys: KeyPairs
    domains: Sequence[Domain]
    schema: OutputSchema
    strategy: JoinStrategy
    transport: Transport
    resources: Resources
    npartitions: Sequence[int]  # Of each input.
    matcher: Matcher | None  # For a join by time.

    def output_count(self, frames: Sequence[Expr]) -> int:
        """Return how many partitions the result has."""
        match self.strategy:
            case Broadcast(side):
                return output_count(self.spec, side, frames[side.other].npartitions)
            case Merge(partitions):
                return len(partitions)
            case Shuffle(partitioner) | Aligned(partitioner) | AlignedMerge(partitioner):
                return partitioner.n


def lower(
    graph: Graph,
    plan: JoinPlan,
    frames: Sequence[Expr],
    schema: OutputSchema,
    converter: PandasConverter,
) -> list[GraphNode]:
    """Add a join's tasks to the graph, and return a node for each partition of the result.

    ``schema`` is the part of the plan's that is still wanted.
    """
    schemas = [
        BatchSchema.of(f"the {s} side", meta_of(frames[s]), plan.keys[s], schema.fields(s))
        for s in SIDES
    ]
    inputs = [join_input(frames[side], schemas[side]) for side in SIDES]
    _require_same_partitions(plan, inputs)
    builder = OutputBuilder(plan.spec, plan.resources, schemas, schema, converter)
    shared = (
        replace(plan.tag, variant=graph.token),
        plan.spec,
        plan.resources,
        plan.domains,
        builder,
    )
    joiner = TemporalJoiner(*shared, plan.matcher) if plan.matcher else FrameJoiner(*shared)
    outputs = _strategy_outputs(graph, plan, joiner, inputs)
    for side in SIDES:
        fields = {c.label: c.sources[side] for c in schema.columns if side in c.sources}
        outputs = with_category_types(graph.within(str(side)), outputs, inputs[side], fields)
    comparable = comparable_objects(graph, plan.domains, inputs)
    return [Task(None, after, output, comparable) for output in outputs] if comparable else outputs


def _strategy_outputs(
    graph: Graph, plan: JoinPlan, joiner: FrameJoiner, inputs: Sequence[JoinInput]
) -> list[GraphNode]:
    match strategy := plan.strategy:
        case Broadcast():
            return broadcast.outputs(graph, joiner, inputs, strategy, plan.transport)
        case Shuffle() if isinstance(joiner, TemporalJoiner):
            return shuffle.outputs(graph, TemporalRouter(joiner, strategy), inputs, plan.transport)
        case Shuffle():
            return shuffle.outputs(graph, BatchRouter.of(joiner, strategy), inputs, plan.transport)
        case Aligned() | AlignedMerge():
            return aligned.outputs(joiner, inputs, strategy)
        case Merge() if isinstance(joiner, TemporalJoiner):
            return temporal_merge.outputs(graph, joiner, inputs, strategy)
        case Merge():
            return merge.outputs(graph, joiner, inputs, strategy)


def _require_same_partitions(plan: JoinPlan, inputs: Sequence[JoinInput]) -> None:
    """Raise if the plan counts on a side's partitions, and they are no longer those it saw."""
    strategy = plan.strategy
    for side in SIDES:
        moves = isinstance(strategy, Shuffle) and strategy.moves[side]
        counts_on_them = not (moves or isinstance(strategy, Broadcast))
        if counts_on_them and len(inputs[side]) != plan.npartitions[side]:
            raise LayoutError(
                Message(
                    f"Dask changed the {side} side's partitions after the join was planned.",
                    Phrase("call {} on that side first", Python(".persist()")),
                    Phrase("use {}", Option("strategy", "shuffle")),
                )
            )
