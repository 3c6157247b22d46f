"""The memory-backed join.

Needs one side to fit in a worker. That side goes to each worker once, which builds its hash
table once; the other side's partitions probe it where they lie, and keep their row order.
Held rows that come out alone form one last partition, after all probes have marked theirs.
"""

import threading
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import getitem
from typing import Any

import numpy as np
import pandas as pd

from djoin.dask_internals import GraphNode, List, Task
from djoin.errors import InputError
from djoin.exchange.graph import Graph
from djoin.frame.feed import Feed
from djoin.frame.joiner import Joiner
from djoin.kernels.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.gather import Rows
from djoin.kernels.keys import Encoder, count_null_keys
from djoin.kernels.table import HashTable
from djoin.observe.recording import stage
from djoin.plan.choice import Broadcast
from djoin.plan.spec import LEFT, SIDE_NAMES, JoinSpec, by_side


def output_count(spec: JoinSpec, held: int, probing_partitions: int) -> int:
    if spec.left_only and held == LEFT:
        return 1
    return probing_partitions + spec.preserves(held)


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[Feed], choice: Broadcast
) -> list[GraphNode]:
    side, feed = choice.side, feeds[choice.side]
    parts = [feed.batch(i) for i in range(len(feed))]
    if len(parts) > 1:  # Tasks of their own, so that they are read in parallel.
        parts = [
            graph.add(graph.task("read", i, _read, joiner, i, part)) for i, part in enumerate(parts)
        ]
    held = graph.add(graph.task("build", 0, _hold, joiner, side, List(*parts)))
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


class Held:
    """The broadcast side. Only its rows travel: each process builds the table on first use."""

    def __init__(self, batch: Batch, encoder: Encoder) -> None:
        self.batch, self.encoder = batch.contiguous(), encoder
        self._lock = threading.Lock()
        self._table: HashTable | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.batch, self.encoder.blank())

    def __sizeof__(self) -> int:
        return self.batch.nbytes + HashTable.BYTES_PER_ROW * len(self.batch)

    @cached_property
    def numbering(self) -> int:
        """Differs if a rerun of the side gave its keys in another order."""
        keys = self.table().keys
        present = np.ones(len(keys), bool) if keys.valueless is None else ~keys.valueless
        return zlib.crc32((self.table().tags * present).data, self.encoder.fingerprint())

    def table(self) -> HashTable:
        with self._lock:
            if self._table is None:
                self._table = HashTable(self.encoder.learn(self.batch)[0])
            return self._table


@dataclass(frozen=True)
class _Marks:
    """Which held rows found a partner, as bits, and in which numbering of those rows."""

    bits: Array
    numbering: int


def _read(joiner: Joiner, index: int, batch: Batch) -> Batch:
    with stage(joiner.tag, "read", index) as note:
        note.count_passed(len(batch), batch.nbytes)
        return batch


def _hold(joiner: Joiner, side: int, parts: Sequence[Batch]) -> Held:
    with stage(joiner.tag, "build", 0) as note:
        held = Held(Batch.concat(parts), joiner.encoder())
        if joiner.spec.unique[side]:
            joiner.check_unique(side, held.batch, held.table())
        if note.tracked:
            note.count_rows(
                side, len(held.batch), count_null_keys(held.batch.leading(len(joiner.domains)))
            )
            note.rows_out = len(held.batch)
            note.bytes_out = note.counters["broadcast_bytes"] = held.batch.nbytes
        return held


def _probe(
    joiner: Joiner, side: int, index: int, held: Held, batch: Batch
) -> tuple[pd.DataFrame | None, _Marks | None]:
    with stage(joiner.tag, "join", index) as note:
        table = held.table()
        keys = held.encoder.encode(batch)
        matches = table.probe(keys)
        if note.tracked:
            note.count_rows(1 - side, len(keys), keys.null_count)
            note.count_matched(1 - side, len(keys), np.count_nonzero(matches.probe_matched()))
        marks = None
        if joiner.spec.needs_all_matches(side):
            marks = _Marks(np.packbits(matches.held_matched()), held.numbering)
        if joiner.spec.left_only and side == LEFT:
            return None, marks
        batches = by_side(side, held.batch, batch)
        return joiner.frame(batches, joiner.probed_picks(side, matches), note), marks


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
        rows = joiner.settled_rows(matched)
        batches = by_side(side, held.batch, joiner.shapes[1 - side].empty())
        return joiner.frame(batches, by_side(side, Rows(rows), Rows(np.full(len(rows), -1))), note)
