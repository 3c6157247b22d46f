"""The memory-backed join.

Needs one side to fit in a worker. That side goes to each worker once, which builds its dict
once; the other side's partitions stream past it where they lie, and keep their order. Held
records that come out alone form one last partition.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import getitem
from typing import Any

from djoin.bag.exec.build_side import BuildSide, hold
from djoin.bag.exec.joiner import Joiner
from djoin.bag.exec.keys import Chunk, null_flags
from djoin.bag.exec.partitioning import BufferedChunks
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, SpillBuffer
from djoin.bag.inputs import KeyedBag
from djoin.bag.strategies.hash_routing import Splitter
from djoin.bag.strategies.shuffle import spools_in
from djoin.compat.tasks import DataNode, GraphNode, List, Task, TaskRef
from djoin.graph import Graph, after
from djoin.observe.metrics import stage
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.spec import Side
from djoin.plan.strategies import Broadcast, Shuffle
from djoin.runtime.limits import weighed
from djoin.shuffle.exchange import staged
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.routing import Role, ShufflePlan


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[KeyedBag], choice: Broadcast
) -> list[GraphNode]:
    side = choice.side
    parts = [
        graph.add(graph.task("read", i, _read, joiner, side, i, s))
        for i, s in enumerate(feeds[side].streams())
    ]
    weights = [graph.add(graph.task("weigh", i, _weight, part)) for i, part in enumerate(parts)]
    fits = graph.fold("weight", partial(weighed, side, joiner.resources), weights)
    held = graph.add(graph.task("build", 0, hold, joiner, side, List(*parts), fits))
    streams = [feeds[side.other].kept(graph, i) for i in range(len(feeds[side.other]))]
    gates = (
        [_unique_keys(graph, joiner, side.other, streams)] if joiner.spec.unique[side.other] else []
    )
    if not joiner.spec.needs_matched_bitmap(side):
        outputs = [Task(None, _probe, joiner, side, i, held, s) for i, s in enumerate(streams)]
    else:
        results = [
            graph.add(graph.task("probe", i, _probe_and_mark, joiner, side, i, held, s))
            for i, s in enumerate(streams)
        ]
        marks = [graph.add(graph.task("marks", i, getitem, r, 1)) for i, r in enumerate(results)]
        outputs = (
            [] if joiner.spec.is_semi_or_anti else [Task(None, getitem, r, 0) for r in results]
        )
        outputs.append(
            Task(None, _rest, joiner, side, len(results), held, graph.fold("mark", _union, marks))
        )
    return [*outputs[:-1], Task(None, after, outputs[-1], *gates)]


def _read(joiner: Joiner, side: Side, index: int, chunks: Iterable[Chunk]) -> SpillBuffer:
    with stage(joiner.tag, "read", index) as metrics:
        spool = SpillBuffer(joiner.resources.target_bytes)
        metrics.count_rows(side, 0, 0)
        for chunk in chunks:
            spool.add(chunk)
            weighed(side, joiner.resources, [_weight(spool)])
            metrics.count_rows(side, len(chunk[0]), sum(null_flags(chunk[0]) or ()))
        metrics.count_passed(spool.records, spool.nbytes)
        metrics.counters["broadcast_bytes"] = spool.nbytes
        return spool


def _weight(spool: SpillBuffer) -> int:
    return MEMORY_PER_PICKLED_BYTE * spool.nbytes


def _probe(
    joiner: Joiner,
    side: Side,
    index: int,
    held: BuildSide,
    chunks: Iterable[Chunk],
    met: set[Any] | None = None,
) -> Iterator[Any]:
    def outputs() -> Iterator[Iterable[Any]]:
        with stage(joiner.tag, "join", index) as metrics:
            yield from joiner.probe(side, held.table(joiner), chunks, met, metrics)

    return chain.from_iterable(outputs())


def _probe_and_mark(
    joiner: Joiner, side: Side, index: int, held: BuildSide, chunks: Iterable[Chunk]
) -> "_Probed":
    met: set[Any] = set()
    return _Probed([list(_probe(joiner, side, index, held, chunks, met)), _Keys(met)])


# Classes of their own, since Dask takes plain containers apart on the wire.
class _Probed(list[Any]):
    """A partition of the output, and the held keys that it met."""


class _Keys(set[Any]):
    """Keys, not positions, so that they hold if the held side is computed again."""


def _union(parts: Sequence[_Keys]) -> _Keys:
    return _Keys(chain.from_iterable(parts))


def _rest(joiner: Joiner, side: Side, index: int, held: BuildSide, met: _Keys) -> Iterator[Any]:
    with stage(joiner.tag, "join", index) as metrics:
        return iter(joiner.rest(side, held.table(joiner), met, metrics))


def _unique_keys(graph: Graph, joiner: Joiner, side: Side, kept: Sequence[TaskRef]) -> TaskRef:
    """Shuffle the keys of the side that stays in place, so that repeats meet."""
    choice = Shuffle(HashPartitioner(len(kept)), (True, True), spreads=True)
    streams = [Task(None, _keys_alone, chunks) for chunks in kept]
    sources = Splitter(joiner, choice, side).tasks(
        graph, streams, DataNode(None, ShufflePlan(len(kept)))
    )
    deliveries = staged.exchange(graph, sources, len(kept), joiner.resources.max_fan)
    checks = [
        graph.add(graph.task("validate", i, _check_unique, joiner, side, delivery))
        for i, delivery in enumerate(deliveries)
    ]
    return graph.fold("validated", len, checks)


def _keys_alone(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    return ((keys, [None] * len(keys)) for keys, _ in chunks)


def _check_unique(joiner: Joiner, side: Side, delivery: ReceivedShards) -> None:
    joiner.table(side, BufferedChunks(spools_in(delivery)[side, Role.PLAIN]))
