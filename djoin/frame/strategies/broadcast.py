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

from djoin.compat.expr import GraphNode, List, Task
from djoin.errors import InputError
from djoin.frame.exec.hash_index import Held
from djoin.frame.exec.input import Feed
from djoin.frame.exec.joiner import Joiner
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.keys.encoding import count_null_keys
from djoin.observe.metrics import stage
from djoin.plan.spec import LEFT, SIDE_NAMES, JoinSpec, by_side
from djoin.plan.statistics import held_weight
from djoin.plan.strategies import Broadcast
from djoin.runtime.limits import weighed


def output_count(spec: JoinSpec, held: int, probing_partitions: int) -> int:
    if spec.left_only and held == LEFT:
        return 1
    return probing_partitions + spec.preserves(held)


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[Feed], choice: Broadcast
) -> list[GraphNode]:
    side, feed = choice.side, feeds[choice.side]
    held = graph.add(graph.task("build", 0, _hold, joiner, side, whole(graph, joiner, feed, side)))
    batches = [feeds[1 - side].batch(i) for i in range(len(feeds[1 - side]))]
    probes = [
        graph.task("probe", i, _probe, joiner, side, i, held, b) for i, b in enumerate(batches)
    ]
    if not joiner.spec.needs_all_matches(side):
        return [Task(None, getitem, probe, 0) for probe in probes]
    results = [graph.add(probe) for probe in probes]
    marks = [graph.add(graph.task("marks", i, getitem, r, 1)) for i, r in enumerate(results)]
    rest = Task(None, _rest, joiner, side, len(probes), held, graph.fold("mark", _union, marks))
    return (
        [rest] if joiner.spec.left_only else [*(Task(None, getitem, r, 0) for r in results), rest]
    )


def whole(graph: Graph, joiner: Joiner, feed: Feed, side: int) -> Task:
    """All of a side as one batch. It is weighed first, so that one too large never gathers."""
    parts = [feed.batch(i) for i in range(len(feed))]
    if len(parts) == 1:
        return Task(None, _together, joiner, side, List(*parts))
    read = [graph.add(graph.task("read", i, _read, joiner, i, p)) for i, p in enumerate(parts)]
    weights = [graph.add(graph.task("weigh", i, _weight, part)) for i, part in enumerate(read)]
    fits = graph.fold("weight", partial(weighed, side, joiner.resources), weights)
    return Task(None, _together, joiner, side, List(*read), fits)


def _weight(batch: Batch) -> int:
    return held_weight(batch.nbytes, len(batch))


def _together(joiner: Joiner, side: int, parts: Sequence[Batch], *_gates: object) -> Batch:
    weighed(side, joiner.resources, list(map(_weight, parts)))
    return Batch.concat(parts)


@dataclass(frozen=True)
class _Marks:
    """Which held rows found a partner, as bits, and in which numbering of those rows."""

    bits: Array
    numbering: int


def _read(joiner: Joiner, index: int, batch: Batch) -> Batch:
    with stage(joiner.tag, "read", index) as note:
        note.count_passed(len(batch), batch.nbytes)
        return batch


def _hold(joiner: Joiner, side: int, batch: Batch) -> Held:
    with stage(joiner.tag, "build", 0) as note:
        held = joiner.hold(side, batch)
        if note.tracked:
            note.count_rows(side, len(held.batch), count_null_keys(joiner.keys_of(batch)))
            note.rows_out = len(held.batch)
            note.bytes_out = note.counters["broadcast_bytes"] = held.batch.nbytes
        return held


def _probe(
    joiner: Joiner, side: int, index: int, held: Held, batch: Batch
) -> tuple[pd.DataFrame | None, _Marks | None]:
    with stage(joiner.tag, "join", index) as note:
        matches = joiner.probe(1 - side, batch, held, note)
        marks = None
        if joiner.spec.needs_all_matches(side):
            marks = _Marks(np.packbits(matches.held_matched()), held.numbering)
        if joiner.spec.left_only and side == LEFT:
            return None, marks
        made = joiner.probed_rows(by_side(side, held.batch, batch), side, matches)
        return joiner.output.frame([made], note), marks


def _union(parts: Sequence[_Marks]) -> _Marks:
    same = all(part.numbering == parts[0].numbering for part in parts)
    return (
        _Marks(np.bitwise_or.reduce([p.bits for p in parts]), parts[0].numbering)
        if same
        else _Marks(parts[0].bits, -1)
    )


def _rest(joiner: Joiner, side: int, index: int, held: Held, marks: _Marks) -> pd.DataFrame:
    with stage(joiner.tag, "join", index) as note:
        if marks.numbering != held.numbering:
            raise InputError(
                f"The {SIDE_NAMES[side]} side was computed again, after a lost worker, and gave "
                "its rows in another order. Compute again, or use strategy='shuffle'."
            )
        matched = np.unpackbits(marks.bits, count=len(held.batch)).view(bool)
        note.count_matched(side, len(matched), np.count_nonzero(matched))
        return joiner.output.frame([joiner.lone_rows(side, held.batch, matched)], note)
