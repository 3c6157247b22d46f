"""The check of ``validate`` on a side that the join itself leaves in place.

A shuffle, an aligned join or a merge brings each key's rows into one task, which sees the repeats.
A broadcast's probe side stays in its partitions, so its keys get a shuffle of their own.
"""

from collections.abc import Callable, Sequence

from djoin.compat.tasks import DataNode, GraphNode, Task
from djoin.graph import Graph, after
from djoin.observe.metrics import stage
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.spec import BOTH, Side
from djoin.plan.strategies import Shuffle, Transport
from djoin.runtime.joiner import Joiner, PartT
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.routing import ShufflePlan


def with_unique_keys(
    graph: Graph,
    outputs: Sequence[GraphNode],
    joiner: Joiner[PartT],
    side: Side,
    npartitions: int,
    split_keys: Callable[[Shuffle, GraphNode], Sequence[Task]],
    transport: Transport,
    parts_of: Callable[[ReceivedShards], Sequence[PartT]],
) -> list[GraphNode]:
    """Return the outputs, made to fail if a key repeats anywhere in the side.

    ``split_keys`` gives the tasks that split the side's keys, for a strategy and its plan, and
    ``parts_of`` the keys that one partition received. Only the last output waits for the check, so
    that the others stream and ``head`` stays quick.
    """
    shuffle = Shuffle(HashPartitioner(npartitions), moves=BOTH, spreads=True)
    sources = split_keys(shuffle, DataNode(None, ShufflePlan(npartitions)))
    checks = [
        graph.add(
            graph.task("validate", i, _check, joiner, side, i, Task(None, parts_of, received))
        )
        for i, received in enumerate(all_to_all(graph, sources, npartitions, transport))
    ]
    return [*outputs[:-1], Task(None, after, outputs[-1], graph.fold("validated", len, checks))]


def _check(joiner: Joiner[PartT], side: Side, index: int, parts: Sequence[PartT]) -> None:
    with stage(joiner.tag, "validate", index):
        joiner.check_unique(side, parts)
