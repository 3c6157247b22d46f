"""The staged exchange, made of ordinary tasks, for local schedulers and small jobs.

To link every source to every destination would take sources times destinations tasks. So a
*staged* exchange moves shards in several rounds. Each round cuts every range of destinations into
narrower ranges, and for each of those combines the shards of neighbouring sources. After the last
round each range is one destination. The graph stays near-linear in the number of partitions, and
no task has more than ``max_fan`` inputs, unless the exchange is so small that one round makes at
most ``max_fan`` squared tasks.

Blocks are held as Dask holds any result. Each round merges those whose shards are small.
"""

import math
from collections.abc import Iterable, Sequence

from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.graph import Graph, gc_paused
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.runs import Merger, Runs, are_small, labelled, receive, waiting


@gc_paused()
def exchange(
    graph: Graph, sources: Sequence[Task], count: int, transport: Transport
) -> list[GraphNode]:
    """Add the exchange to the graph, and return a node for each of ``count`` destinations."""
    rounds, max_fan = 1, transport.max_fan
    while max_fan**rounds < max(len(sources), count) and len(sources) * count > max_fan**2:
        rounds += 1
    sends = [Task(x.key, _send, transport, i, x) for i, x in enumerate(sources)]
    sent = graph.side_by_side(sends) if count == 1 else list(map(graph.add, sends))
    # For each range of destinations, the results that hold its shards.
    by_range: dict[range, Sequence[GraphNode]] = {range(count): sent}
    for rounds_left in range(rounds, 1, -1):
        by_range = {
            narrower: _regrouped(graph, transport, results, wider, narrower, rounds_left)
            for wider, results in by_range.items()
            for narrower in _split_range(wider, rounds_left)
        }
    return [
        Task(None, receive, List(*_picked(graph, results, wider, range(d, d + 1), 1)), d)
        for wider, results in by_range.items()
        for d in wider
    ]


def _send(transport: Transport, source: int, blocks: Iterable[Block]) -> Runs:
    return waiting(labelled(source, blocks), transport)


def _fan(count: int, rounds: int) -> int:
    """Return the least factor that, applied in each round, takes ``count`` down to one."""
    return math.ceil(math.pow(count, 1 / rounds) - 1e-9)


def _split_range(destinations: range, rounds_left: int) -> list[range]:
    step = math.ceil(len(destinations) / _fan(len(destinations), rounds_left))
    return [destinations[start : start + step] for start in range(0, len(destinations), step)]


def _picked(
    graph: Graph, results: Sequence[GraphNode], wider: range, wanted: range, rounds_left: int
) -> Sequence[GraphNode]:
    """Add a small task beside each result, so that only the wanted shards cross the network."""
    if wanted == wider:
        return results
    first, stop = wanted.start, wanted.stop
    return [
        graph.add(Task(graph.key("pick", rounds_left, first, i), Runs.between, runs, first, stop))
        for i, runs in enumerate(results)
    ]


def _regrouped(
    graph: Graph,
    transport: Transport,
    results: Sequence[GraphNode],
    wider: range,
    wanted: range,
    rounds_left: int,
) -> list[TaskRef]:
    picked = _picked(graph, results, wider, wanted, rounds_left)
    fan, regrouped = _fan(len(picked), rounds_left), []
    for i in range(0, len(picked), fan):
        key = graph.key("regroup", rounds_left, wanted.start, i)
        regrouped.append(graph.add(Task(key, _regroup, transport, List(*picked[i : i + fan]))))
    return regrouped


def _regroup(transport: Transport, neighbours: Sequence[Runs]) -> Runs:
    """Combine some neighbours' runs. Together they hold about as much as one source does."""
    runs = [run for own in neighbours for run in own.runs]
    small = (part for run in runs for part in run if are_small(part))
    merged = waiting(Merger(transport.merge_bytes).merged(small), transport)
    large = ([part for part in run if not are_small(part)] for run in runs)
    return Runs([*filter(None, large), *merged.runs])
