"""The memory-backed join.

Needs one side to fit in a worker. That side goes to each worker once, which builds its dict
once; the other side's partitions stream past it where they lie, and keep their order. Held
records that come out alone form one last partition.
"""

import multiprocessing
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import getitem
from typing import Any

from distributed import Worker

from djoin.bag.inputs import Feed
from djoin.bag.joiner import Joiner, Table
from djoin.bag.keys import Chunk, null_flags
from djoin.bag.placing import Received
from djoin.bag.shuffle import moved
from djoin.bag.spool import Spool
from djoin.dask_internals import GraphNode, List, Task, TaskRef
from djoin.exchange.graph import Graph, after
from djoin.observe.recording import stage
from djoin.plan.choice import Broadcast, Shuffle
from djoin.plan.partitioners import HashPartitioner


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[Feed], choice: Broadcast
) -> list[GraphNode]:
    side = choice.side
    parts = [
        graph.add(graph.task("read", i, _read, joiner, side, i, s))
        for i, s in enumerate(feeds[side].streams())
    ]
    held = graph.add(graph.task("build", 0, _hold, joiner, side, List(*parts)))
    streams = [feeds[1 - side].kept(graph, i) for i in range(len(feeds[1 - side]))]
    gates = [_unique_keys(graph, joiner, 1 - side, streams)] if joiner.spec.unique[1 - side] else []
    if not joiner.spec.needs_all_matches(side):
        outputs = [Task(None, _probe, joiner, side, i, held, s) for i, s in enumerate(streams)]
    else:
        results = [
            graph.add(graph.task("probe", i, _probe_and_mark, joiner, side, i, held, s))
            for i, s in enumerate(streams)
        ]
        marks = [graph.add(graph.task("marks", i, getitem, r, 1)) for i, r in enumerate(results)]
        outputs = [] if joiner.spec.left_only else [Task(None, getitem, r, 0) for r in results]
        outputs.append(
            Task(None, _rest, joiner, side, len(results), held, graph.fold("mark", _union, marks))
        )
    return [*outputs[:-1], Task(None, after, outputs[-1], *gates)]


class Held:
    """The broadcast side. Only its pickles travel: each process builds the dict on first use."""

    def __init__(self, token: str, received: Received) -> None:
        self.token, self.received = token, received
        self._lock = threading.Lock()
        self._table: Table | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.token, self.received)

    def __sizeof__(self) -> int:
        return 8 * self.received.nbytes  # With the dict.

    def table(self, joiner: Joiner) -> Table:
        with self._lock:
            if self._table is None:
                self._table = Table(self.received, joiner.spec.nulls_equal)
            return self._table


_latest: dict[str, Held] = {}


def _arrive(token: str, received: Received) -> Held:
    """The multiprocessing scheduler sends a task's inputs afresh, so its processes keep one."""
    if multiprocessing.parent_process() is None or Worker._instances:
        return Held(token, received)
    if token not in _latest:
        _latest.clear()
    return _latest.setdefault(token, Held(token, received))


def _read(joiner: Joiner, side: int, index: int, chunks: Iterable[Chunk]) -> Spool:
    with stage(joiner.tag, "read", index) as note:
        spool = Spool(joiner.resources.worker_memory)
        note.count_rows(side, 0, 0)
        for chunk in chunks:
            spool.add(chunk)
            note.count_rows(side, len(chunk[0]), sum(null_flags(chunk[0]) or ()))
        note.count_passed(spool.records, spool.nbytes)
        note.counters["broadcast_bytes"] = spool.nbytes
        return spool


def _hold(joiner: Joiner, side: int, parts: Sequence[Spool]) -> Held:
    held = Held(uuid.uuid4().hex, Received(parts))
    if joiner.spec.unique[side]:
        held.table(joiner).require_unique(side)
    return held


def _probe(
    joiner: Joiner,
    side: int,
    index: int,
    held: Held,
    chunks: Iterable[Chunk],
    met: set[Any] | None = None,
) -> Iterator[Any]:
    def outputs() -> Iterator[Iterable[Any]]:
        with stage(joiner.tag, "join", index) as note:
            yield from joiner.probe(side, held.table(joiner), chunks, met, note)

    return chain.from_iterable(outputs())


def _probe_and_mark(
    joiner: Joiner, side: int, index: int, held: Held, chunks: Iterable[Chunk]
) -> "_Probed":
    met: set[Any] = set()
    return _Probed([list(_probe(joiner, side, index, held, chunks, met)), _Keys(met)])


# Classes of their own, since Dask takes plain containers apart on the wire.
class _Probed(list[Any]):
    """A partition of the output, and the held keys that it met."""


class _Keys(set[Any]):
    """Keys, not positions, so that they hold if the held side is computed again."""


def _union(parts: Sequence[_Keys]) -> _Keys:
    return _Keys(chain.from_iterable(parts))


def _rest(joiner: Joiner, side: int, index: int, held: Held, met: _Keys) -> Iterator[Any]:
    with stage(joiner.tag, "join", index) as note:
        return iter(joiner.rest(side, held.table(joiner), met, note))


def _unique_keys(graph: Graph, joiner: Joiner, side: int, kept: Sequence[TaskRef]) -> TaskRef:
    """Shuffle the keys of the side that stays in place, so that repeats meet."""
    choice = Shuffle(HashPartitioner(len(kept)), (True, True), spreads=True)
    streams = [Task(None, _keys_alone, chunks) for chunks in kept]
    checks = [
        graph.add(graph.task("validate", i, _check_unique, joiner, side, keys))
        for i, keys in enumerate(moved(graph, joiner, side, streams, choice))
    ]
    return graph.fold("validated", len, checks)


def _keys_alone(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    return ((keys, [None] * len(keys)) for keys, _ in chunks)


def _check_unique(joiner: Joiner, side: int, chunks: Iterable[Chunk]) -> None:
    joiner.table(side, chunks)
