"""A time join with the right side held by every worker. The left side keeps its order."""

from collections.abc import Sequence

import pandas as pd

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.strategies.broadcast import whole
from djoin.frame.temporal.matcher import Matcher, Right
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import stage
from djoin.plan.spec import RIGHT


def build(graph: Graph, matcher: Matcher, feeds: Sequence[JoinInput]) -> list[GraphNode]:
    left, right = feeds
    rows = whole(graph, matcher.joiner, right, RIGHT)
    held = graph.add(graph.task("build", 0, _hold, matcher, rows))
    return [Task(None, _probe, matcher, i, held, left.batch(i)) for i in range(len(left))]


def _hold(matcher: Matcher, batch: Batch) -> Right:
    with stage(matcher.joiner.tag, "build", 0) as metrics:
        matcher.count_right(batch, metrics)
        metrics.count_passed(len(batch), batch.nbytes)
        metrics.counters["broadcast_bytes"] = batch.nbytes
        return Right(batch)


def _probe(matcher: Matcher, index: int, right: Right, left: Batch) -> pd.DataFrame:
    with stage(matcher.joiner.tag, "join", index) as metrics:
        return matcher.join(left, right, metrics)
