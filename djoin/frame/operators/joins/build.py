"""The tasks that gather a broadcast join's build side.

``runtime.broadcast`` has those that refuse a side which is too large. A side that ``auto`` chose is
spilled instead, since the plan went by an estimate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from djoin.compat.tasks import GraphNode, List, Task
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.rows import Rows
from djoin.frame.operators.joins.spilled import SpilledRows
from djoin.frame.operators.stream import Stream
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import Side
from djoin.plan.statistics import peak_build_bytes
from djoin.runtime.broadcast import Builder
from djoin.runtime.build_side import BuildSide
from djoin.runtime.limits import require_spilled_side_moves
from djoin.runtime.memory import budget, make_room
from djoin.shuffle.rerun_check import KeyChecksum, require_same_keys

Built = BuildSide[Batch] | SpilledRows
_BuildPart = Batch | SpilledRows

_MOST_PIECES = 32  # Of a spilled side on a cluster. Each is an input of every probe task.


@dataclass(frozen=True)
class BatchBuilder(Builder[Batch]):
    """The tasks that gather a side which must fit in memory."""

    joiner: FrameJoiner

    def parts(self, graph: Graph, inputs: Sequence[GraphNode]) -> list[GraphNode]:
        # A lone partition gathers nothing, so the build task reads and weighs it itself.
        return [List(*inputs)] if len(inputs) == 1 else super().parts(graph, inputs)

    def read(self, index: int, rows: Any) -> Any:
        with stage(self.joiner.tag, "read", index) as metrics:
            metrics.count_passed(len(rows), rows.nbytes)
            return rows

    def build(self, parts: Sequence[Batch], *_weighed: object) -> BuildSide[Batch]:
        with stage(self.joiner.tag, "build", 0) as metrics:
            build = super().build(parts)
            require_same_keys(self.joiner.keys_of(build.rows).columns)
            self.joiner.count_rows(self.side, build.rows, metrics)
            _count_built(build.rows, metrics)
            return build


@dataclass(frozen=True)
class SpillingBuilder:
    """The tasks that gather a side of ``partitions``, in memory if it fits and else on disk.

    It gets an equal share of the memory for the plan's ``broadcasts``, or its ``planned`` weight if
    that is more. This object is also the sink of the side's own tasks.
    """

    joiner: FrameJoiner
    side: Side
    partitions: int
    broadcasts: int
    planned: int
    max_bytes: int | None  # What the side is sure not to exceed.

    def add_build(self, graph: Graph, rows: Stream) -> GraphNode:
        """Add the tasks, and return a node that gives the side to a probe."""
        parts, read = rows.into(self), BatchBuilder(self.joiner, self.side).read
        if len(parts) > 1:
            parts = [graph.add(graph.task("read", i, read, i, x)) for i, x in enumerate(parts)]
        resources = self.joiner.resources
        fits_a_message = self.max_bytes is not None and self.max_bytes <= resources.task_limit // 4
        in_pieces = len(parts) > 1 and resources.distributed and not fits_a_message
        build = graph.add_broadcast(graph.task("build", 0, self._build, List(*parts), in_pieces))
        if not in_pieces:
            return build
        # A result goes to another worker in one message, so a spilled side must be several.
        count = min(len(parts), _MOST_PIECES)
        edges = pairwise(len(parts) * i // count for i in range(count + 1))
        pieces = [
            graph.add_broadcast(graph.task("spill", i, self._piece, build, List(*parts[a:b])))
            for i, (a, b) in enumerate(edges)
        ]
        return Task(None, _whole, build, *pieces)

    def _most_weight(self) -> int:
        most = budget(self.joiner.resources).max_build_bytes
        return min(most, max(most // self.broadcasts, self.planned))

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Any:
        """Return one partition's rows, which go to disk as soon as they exceed their share."""
        fields: Any = self.joiner.schemas[self.side].fields
        batches, held = (rows.batch(fields) for rows in blocks), list[Batch]()
        most, nbytes = self._most_weight(), 0
        for batch in batches:
            held.append(batch)
            nbytes += batch.nbytes
            # Its bytes are half of its weight at most, so this leaves room for uneven partitions.
            if nbytes > most / max(2, self.partitions):
                first = SpilledRows.of(self.joiner, held)
                del held, batch
                return self._spilled(chain([first], batches), self.partitions)
        return self.joiner.schemas[self.side].concat(held)

    def _build(self, parts: Sequence[_BuildPart], in_pieces: bool) -> Built | None:
        """Return the side. If it is spilled and goes ``in_pieces``, other tasks give its rows."""
        joiner, match = self.joiner, self.joiner.spec.match
        weight = sum(peak_build_bytes(match, part.nbytes, len(part)) for part in parts)
        if weight <= self._most_weight():
            make_room(sum(part.nbytes for part in parts if isinstance(part, SpilledRows)))
            loaded = (x.batches() if isinstance(x, SpilledRows) else [x] for x in parts)
            return BatchBuilder(joiner, self.side).build([*chain.from_iterable(loaded)])
        with stage(joiner.tag, "build", 0) as metrics:
            spilled = self._spilled(parts, 1)
            require_spilled_side_moves(self.side, spilled.nbytes, joiner.resources)
            if joiner.spec.unique[self.side]:
                self._check_unique(spilled, 1 + weight // budget(joiner.resources).task_limit)
            checksum = KeyChecksum()
            for batch in spilled.batches() if metrics.tracked or checksum.is_kept else ():
                joiner.count_rows(self.side, batch, metrics)
                checksum.add(joiner.keys_of(batch).columns)
            checksum.require_same()
            _count_built(spilled, metrics)
            metrics.counters["spilled_bytes"] = spilled.nbytes
        return None if in_pieces else spilled

    def _check_unique(self, spilled: SpilledRows, passes: int) -> None:
        for number in range(passes):
            picked = spilled.picked(partial(_in_pass, number, passes))
            self.joiner.check_unique(self.side, [self.joiner.keys_of(x) for _, x in picked])

    def _piece(self, build: Built | None, parts: Sequence[_BuildPart]) -> SpilledRows | None:
        return self._spilled(parts, min(self.partitions, _MOST_PIECES)) if build is None else None

    def _spilled(self, parts: Iterable[_BuildPart], count: int) -> SpilledRows:
        """Return one of ``count`` results that together are the side."""
        rows = SpilledRows.of(self.joiner, parts)
        return replace(rows, reported=min(rows.nbytes, self._most_weight() // count))


def _whole(build: Built | None, *pieces: SpilledRows) -> Built:
    return SpilledRows([x for piece in pieces for x in piece.blocks]) if build is None else build


def _in_pass(number: int, passes: int, hashes: Array) -> Array:
    return np.flatnonzero(hashes % passes == number)


def _count_built(rows: _BuildPart, metrics: StageMetrics) -> None:
    metrics.rows_out = len(rows)
    metrics.bytes_out = metrics.counters["broadcast_bytes"] = rows.nbytes
