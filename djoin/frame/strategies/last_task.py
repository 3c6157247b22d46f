"""The task that ends a join's last partition, once it has what all the others deferred."""

from collections.abc import Sequence
from dataclasses import replace

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.joiner import FrameJoiner
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import StageMetrics, stage
from djoin.runtime.broadcast import add_probed


def with_last_task(
    graph: Graph, joiner: FrameJoiner, outputs: Sequence[GraphNode]
) -> list[GraphNode]:
    """Return a node for each partition, given those of a join that defers."""
    graph = graph.within("deferring")
    (*nodes, last), parts = add_probed(graph, outputs)
    return [*nodes, Task(None, _settle, joiner, last, graph.fold("merge", Deferred.merge, parts))]


def _settle(joiner: FrameJoiner, own: Batch, deferred: Deferred) -> Batch:
    output = replace(joiner.output, defers=False)
    with stage(joiner.tag, "settle", 0) as metrics:
        settled = output.partition(joiner.settle(deferred, metrics), metrics)
        Deferred.merge([deferred, *metrics.deferred]).require_enough_matched(joiner.spec)
        whole: Batch = output.partition([own, settled], StageMetrics(tracked=False))
        return whole
