"""The as-of join of two sides that are sorted by time.

Time is cut into output partitions as in any merge join, and only overlapping slices move. A match
may lie any distance away. So each group's last right row so far is carried on from one partition
to the next, and its first row to come is carried back. The output is in time order.
"""

from typing import Any

from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.frame.temporal.asof import AsOfMatcher
from djoin.frame.temporal.joiner import TemporalJoiner
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import stage
from djoin.plan.spec import LEFT, RIGHT, Side
from djoin.shuffle.exchange.shards import ReceivedShards


def join_tasks(
    graph: Graph, joiner: TemporalJoiner, left: list[GraphNode], right: list[GraphNode]
) -> list[GraphNode]:
    """Return a node for each partition of the result, given each side's slices for it."""
    matcher, count = joiner.matcher, len(left)
    assert isinstance(matcher, AsOfMatcher)
    own = [graph.add(graph.task("window", i, _right, joiner, i, r)) for i, r in enumerate(right)]
    earlier: list[list[TaskRef]] = [[]] * count
    later = earlier.copy()
    for i in range(1, count) if matcher.rule.looks_back else ():
        rows = *earlier[i - 1], own[i - 1]
        earlier[i] = [graph.add(graph.task("carry-on", i, matcher.last_rows, *rows))]
    for i in reversed(range(count - 1)) if matcher.rule.looks_ahead else ():
        rows = own[i + 1], *later[i + 1]
        later[i] = [graph.add(graph.task("carry-back", i, matcher.first_rows, *rows))]
    return [
        Task(None, _join, joiner, i, left[i], List(*earlier[i], own[i], *later[i]))
        for i in range(count)
    ]


def _concat(joiner: TemporalJoiner, side: Side, received: ReceivedShards) -> Batch:
    return joiner.schemas[side].concat([shard.batch for _, shard in received])


def _right(joiner: TemporalJoiner, index: int, received: ReceivedShards) -> Batch:
    """Return and count the right rows of one output partition's own stretch of time."""
    with stage(joiner.tag, "window", index) as metrics:
        batch = _concat(joiner, RIGHT, received)
        joiner.count_rows(RIGHT, batch, metrics)
        return batch


def _join(joiner: TemporalJoiner, index: int, left: ReceivedShards, right: list[Batch]) -> Any:
    with stage(joiner.tag, "join", index) as metrics:
        batches = _concat(joiner, LEFT, left), Batch.concat(right)
        return joiner.output.partition([joiner.join(batches, metrics)], metrics)
