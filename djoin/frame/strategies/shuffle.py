"""The shuffle join of frames, also called a reduce-side join.

It needs nothing of its inputs. A *router* says where each row goes: by the hash of its key, or for
a join by time by its group and time. Each side that isn't already in place is split and exchanged.
A task then holds one partition of each side. If that is too much, it does a grace hash join: it
splits the rows again, spills the parts, and joins one at a time. The output is in no order.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from djoin.compat.tasks import GraphNode, Task, TaskRef
from djoin.frame.exec.input import BatchInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.validation import require_placed
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import SIDES, ByValues, Side
from djoin.plan.strategies import Shuffle, Transport
from djoin.runtime.limits import require_subpartition_fits
from djoin.runtime.resplit import part_count, spilled_parts
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.runs import Runs, receive, waiting
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.hot_keys import Routed
from djoin.shuffle.routing import Role, channel_of, side_and_role


class PlainRows:
    """A join task's rows that came by their key alone, as batches that each follow their side.

    Shards on disk are loaded one at a time, on each pass. A pass sets the rows of the other roles
    aside in ``other_roles``, so that a task which makes only one pass loads each shard only once.
    """

    def __init__(self, in_place: Sequence[tuple[Side, Batch]], received: ReceivedShards) -> None:
        self._in_place, self._received = in_place, received
        self.shard_count = len(in_place) + len(received.shards)
        self.nbytes = received.nbytes + sum(batch.nbytes for _, batch in in_place)
        self.other_roles: dict[tuple[Side, Role], list[Batch]] = {}

    def __iter__(self) -> Iterator[tuple[Side, Batch]]:
        self.other_roles = defaultdict(list)
        yield from self._in_place
        for channel, batch in self._received:
            side, role = side_and_role(channel)
            if role == Role.PLAIN:
                yield side, batch
            else:
                self.other_roles[side, role].append(batch)


class Router(Protocol):
    """The part of a shuffle that depends on how rows match."""

    @property
    def joiner(self) -> FrameJoiner: ...

    @property
    def strategy(self) -> Shuffle: ...

    def broadcasts(self, plan: Any) -> bool:
        """Return whether a side turned out tiny, so that the split tasks join against it."""

    def route(
        self,
        side: Side,
        source: int,
        plan: Any,
        partition: Iterable[Batch],
        by_position: bool,
        metrics: StageMetrics,
    ) -> Routed[Batch]:
        """Split one input partition by the plan."""

    def split_again(self, rows: PlainRows, count: int) -> Iterator[tuple[Side, int, Batch]]:
        """Split a join task's rows into ``count`` parts, each of which can be joined by itself."""

    def join_by_role(
        self, received: Mapping[tuple[Side, Role], Sequence[Batch]], metrics: StageMetrics
    ) -> Iterator[Batch]:
        """Give a join task's output for the rows that it received in any role but plain."""


def exchange(
    graph: Graph,
    router: Router,
    plan: GraphNode,
    inputs: Mapping[Side, BatchInput],
    transport: Transport,
    stays: Collection[Side] = (),
) -> list[GraphNode]:
    """Add the tasks that split and move some sides' rows, and return each partition's shards.

    Most rows of a side that ``stays`` are already in the right partition. Those skip the exchange.
    """
    count, splitter = router.strategy.partitioner.n, Splitter(router, transport)
    sources: list[Task] = []
    stayed: list[list[TaskRef]] = [[] for _ in range(count)]
    for side in inputs:
        splits = replace(splitter, stays=side in stays).tasks(graph, side, inputs[side], plan)
        for i, split in enumerate(splits):
            if side in stays:
                blocks = graph.add(Task(split.key, _as_runs, split))
                own = graph.task(f"stay-{side}", i, _own_shards, blocks, i, transport)
                stayed[i].append(graph.add(own))
                split = graph.task(f"leave-{side}", i, _other_shards, blocks, i, count)
            sources.append(split)
    nodes = []
    for i, received in enumerate(all_to_all(graph, sources, count, transport)):
        nodes.append(
            Task(None, _with_own_shards, received, i, *stayed[i]) if stayed[i] else received
        )
    return nodes


def _as_runs(blocks: Sequence[Block]) -> Runs:
    return Runs([[block] for block in blocks])


def _own_shards(runs: Runs, index: int, transport: Transport) -> Runs:
    return waiting(runs.between(index, index + 1).blocks(), transport)


def _other_shards(runs: Runs, index: int, count: int) -> list[Block]:
    others = *runs.between(0, index).blocks(), *runs.between(index + 1, count).blocks()
    # These are few, and as slices they would keep the rows that stay in memory.
    return [replace(block, rows=block.rows.take(np.arange(len(block.rows)))) for block in others]


def _with_own_shards(received: ReceivedShards, index: int, *own: Runs) -> ReceivedShards:
    return ReceivedShards([*receive(own, index).shards, *received.shards])


@dataclass(frozen=True)
class Splitter:
    """The tasks that cut input partitions into shards."""

    router: Router
    transport: Transport
    stays: bool = False  # A task's rows for the partition of its own number don't move.

    def tasks(self, graph: Graph, side: Side, rows: BatchInput, plan: GraphNode) -> list[Task]:
        return [
            graph.task(f"split-{side}", i, self._split, side, i, rows.is_repeatable, plan, batch)
            for i, batch in enumerate(rows.batches())
        ]

    def _split(
        self, side: Side, index: int, is_repeatable: bool, plan: Any, batch: Batch
    ) -> list[Block]:
        with stage(self.router.joiner.tag, f"split-{side}", index) as metrics:
            count = self.router.strategy.partitioner.n
            routed = self.router.route(side, index, plan, [batch], is_repeatable, metrics)
            blocks = [block for rows, slots in routed for block in Block.split(rows, slots, count)]
            if metrics.tracked:
                self._count([x for x in blocks if x.channel != Role.WITNESS], index, plan, metrics)
            metrics.rows_in = len(batch)
            return [replace(x, channel=channel_of(side, Role(x.channel))) for x in blocks]

    def _count(self, sent: list[Block], index: int, plan: Any, metrics: StageMetrics) -> None:
        rows, nbytes = sum(len(x.rows) for x in sent), sum(x.nbytes for x in sent)
        for own in _as_runs(sent).between(index, index + 1).blocks() if self.stays else ():
            rows, nbytes = rows - len(own.rows), max(0, nbytes - own.nbytes)
        # Through tasks, rows that were joined on the spot needn't leave their worker.
        if self.transport.moves_all or not self.router.broadcasts(plan):
            metrics.count_shuffled(rows, nbytes)
        metrics.counters["spilled_bytes"] = nbytes if self.transport.spills(nbytes) else 0


def join(router: Router, index: int, received: ReceivedShards, *in_place: Batch | None) -> Any:
    """Join one partition. ``in_place`` has each side's rows, or None if they came as shards."""
    joiner = router.joiner
    with stage(joiner.tag, "join", index) as metrics:
        placed = [(side, batch) for side in SIDES if (batch := in_place[side]) is not None]
        for side, batch in placed if isinstance(joiner.spec.match, ByValues) else ():
            keys = joiner.keys_of(batch)
            require_placed(side, keys, router.strategy.partitioner, index, joiner.spec.nulls_equal)
        rows = PlainRows(placed, received)

        def made() -> Iterator[Batch]:
            for batches in _in_parts(router, rows, metrics):
                yield joiner.join(batches, metrics)
            yield from router.join_by_role(rows.other_roles, metrics)

        return joiner.output.partition(made(), metrics)


def _in_parts(router: Router, rows: PlainRows, metrics: StageMetrics) -> Iterator[list[Batch]]:
    """Give pairs of batches that can be joined by themselves, and that are small enough to."""
    joiner = router.joiner
    if (count := part_count(rows.nbytes, joiner.resources)) is None:
        yield joiner.concat_sides(rows)
        return
    with spilled_parts(router.split_again(rows, count)) as parts:
        metrics.counters["spilled_bytes"] = sum(part.nbytes for part in parts.values())
        for part in list(parts.values()) or [ReceivedShards([])]:
            require_subpartition_fits(joiner.spec, router.strategy, part.nbytes, joiner.resources)
            yield joiner.concat_sides(part)
