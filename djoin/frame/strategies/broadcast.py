"""The memory-backed join.

Needs one side to fit in a worker. That side goes to each worker once, which builds its hash
table once; the other side's partitions probe it where they lie, and keep their row order.
Held rows that come out alone form one last partition, after all probes have marked theirs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem

import numpy as np
import pandas as pd

from djoin.compat.tasks import GraphNode, List, Task
from djoin.errors import InputError
from djoin.frame.exec.hash_index import BuildSide
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import Joiner
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.keys.encoding import count_null_keys
from djoin.observe.metrics import stage
from djoin.plan.spec import LEFT, JoinSpec, Side, by_side
from djoin.plan.statistics import peak_build_bytes
from djoin.plan.strategies import Broadcast
from djoin.runtime.limits import weighed


def output_count(spec: JoinSpec, held: Side, probing_partitions: int) -> int:
    if spec.is_semi_or_anti and held == LEFT:
        return 1
    return probing_partitions + spec.preserves(held)


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[JoinInput], choice: Broadcast
) -> list[GraphNode]:
    side, feed = choice.side, feeds[choice.side]
    held = graph.add(graph.task("build", 0, _hold, joiner, side, whole(graph, joiner, feed, side)))
    batches = [feeds[side.other].batch(i) for i in range(len(feeds[side.other]))]
    probes = [
        graph.task("probe", i, _probe, joiner, side, i, held, b) for i, b in enumerate(batches)
    ]
    if not joiner.spec.needs_matched_bitmap(side):
        return [Task(None, getitem, probe, 0) for probe in probes]
    results = [graph.add(probe) for probe in probes]
    marks = [graph.add(graph.task("marks", i, getitem, r, 1)) for i, r in enumerate(results)]
    rest = Task(None, _rest, joiner, side, len(probes), held, graph.fold("mark", _union, marks))
    return (
        [rest]
        if joiner.spec.is_semi_or_anti
        else [*(Task(None, getitem, r, 0) for r in results), rest]
    )


def whole(graph: Graph, joiner: Joiner, feed: JoinInput, side: Side) -> Task:
    """All of a side as one batch. It is weighed first, so that one too large never gathers."""
    parts = [feed.batch(i) for i in range(len(feed))]
    if len(parts) == 1:
        return Task(None, _together, joiner, side, List(*parts))
    read = [graph.add(graph.task("read", i, _read, joiner, i, p)) for i, p in enumerate(parts)]
    weights = [graph.add(graph.task("weigh", i, _weight, part)) for i, part in enumerate(read)]
    fits = graph.fold("weight", partial(weighed, side, joiner.resources), weights)
    return Task(None, _together, joiner, side, List(*read), fits)


def _weight(batch: Batch) -> int:
    return peak_build_bytes(batch.nbytes, len(batch))


def _together(joiner: Joiner, side: Side, parts: Sequence[Batch], *_gates: object) -> Batch:
    weighed(side, joiner.resources, list(map(_weight, parts)))
    return Batch.concat(parts)


@dataclass(frozen=True)
class _Marks:
    """Which held rows found a partner, as bits, and in which numbering of those rows."""

    bits: Array
    numbering: int


def _read(joiner: Joiner, index: int, batch: Batch) -> Batch:
    with stage(joiner.tag, "read", index) as metrics:
        metrics.count_passed(len(batch), batch.nbytes)
        return batch


def _hold(joiner: Joiner, side: Side, batch: Batch) -> BuildSide:
    with stage(joiner.tag, "build", 0) as metrics:
        held = joiner.hold(side, batch)
        if metrics.tracked:
            metrics.count_rows(side, len(held.batch), count_null_keys(joiner.keys_of(batch)))
            metrics.rows_out = len(held.batch)
            metrics.bytes_out = metrics.counters["broadcast_bytes"] = held.batch.nbytes
        return held


def _probe(
    joiner: Joiner, side: Side, index: int, held: BuildSide, batch: Batch
) -> tuple[pd.DataFrame | None, _Marks | None]:
    with stage(joiner.tag, "join", index) as metrics:
        matches = joiner.probe(side.other, batch, held, metrics)
        marks = None
        if joiner.spec.needs_matched_bitmap(side):
            marks = _Marks(np.packbits(matches.build_matched()), held.numbering)
        if joiner.spec.is_semi_or_anti and side == LEFT:
            return None, marks
        made = joiner.probed_rows(by_side(side, held.batch, batch), side, matches)
        return joiner.output.frame([made], metrics), marks


def _union(parts: Sequence[_Marks]) -> _Marks:
    same = all(part.numbering == parts[0].numbering for part in parts)
    return (
        _Marks(np.bitwise_or.reduce([p.bits for p in parts]), parts[0].numbering)
        if same
        else _Marks(parts[0].bits, -1)
    )


def _rest(joiner: Joiner, side: Side, index: int, held: BuildSide, marks: _Marks) -> pd.DataFrame:
    with stage(joiner.tag, "join", index) as metrics:
        if marks.numbering != held.numbering:
            raise InputError(
                f"The {side} side was computed again, after a lost worker, and gave "
                "its rows in another order. Compute again, or use strategy='shuffle'."
            )
        matched = np.unpackbits(marks.bits, count=len(held.batch)).view(bool)
        metrics.count_matched(side, len(matched), np.count_nonzero(matched))
        return joiner.output.frame([joiner.lone_rows(side, held.batch, matched)], metrics)
