"""The as-of join of two sides sorted by time.

Time is cut into windows, and nothing moves but overlapping slices. Each group's last row so far
passes from one window to the next, and its first row to come passes back, so a match may lie any
distance away. The output is in time order.
"""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.frame.exec.input import JoinInput
from djoin.frame.strategies.merge import cut_sources
from djoin.frame.temporal.asof import AsOfMatcher
from djoin.frame.temporal.matcher import Right
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import stage
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side
from djoin.plan.strategies import Merge
from djoin.shuffle.exchange import sparse
from djoin.shuffle.exchange.shards import ReceivedShards


def build(
    graph: Graph, matcher: AsOfMatcher, feeds: Sequence[JoinInput], choice: Merge
) -> list[GraphNode]:
    by_time, count = (
        replace(matcher.joiner, domains=matcher.joiner.domains[:1]),
        len(choice.windows),
    )
    left, right = (
        sparse.exchange(
            graph.within(str(s)), *cut_sources(graph, by_time, feeds[s], s, choice), count
        )
        for s in SIDES
    )
    windows = [
        graph.add(graph.task("window", i, _window, matcher, i, d)) for i, d in enumerate(right)
    ]
    earlier: list[list[TaskRef]] = [[]] * count
    later = earlier.copy()
    for i in range(1, count) if matcher.rule.looks_back else ():
        rows = *earlier[i - 1], windows[i - 1]
        earlier[i] = [graph.add(graph.task("carry-on", i, matcher.edge_rows, True, *rows))]
    for i in reversed(range(count - 1)) if matcher.rule.looks_ahead else ():
        rows = windows[i + 1], *later[i + 1]
        later[i] = [graph.add(graph.task("carry-back", i, matcher.edge_rows, False, *rows))]
    return [
        Task(None, _join, matcher, i, left[i], List(*earlier[i], windows[i], *later[i]))
        for i in range(count)
    ]


def _received(matcher: AsOfMatcher, side: Side, delivery: ReceivedShards) -> Batch:
    return matcher.joiner.input_schemas[side].concat([batch for _, (_, (_, batch)) in delivery])


def _window(matcher: AsOfMatcher, index: int, delivery: ReceivedShards) -> Batch:
    with stage(matcher.joiner.tag, "window", index) as metrics:
        batch = _received(matcher, RIGHT, delivery)
        matcher.count_right(batch, metrics)
        return batch


def _join(
    matcher: AsOfMatcher, index: int, left: ReceivedShards, right: list[Batch]
) -> pd.DataFrame:
    with stage(matcher.joiner.tag, "join", index) as metrics:
        return matcher.join(_received(matcher, LEFT, left), Right(Batch.concat(right)), metrics)
