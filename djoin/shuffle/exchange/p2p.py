"""The peer-to-peer exchange, for large jobs on a cluster, on Dask's own shuffle service.

Sources push their pieces to the workers that own the destinations, which keep them on disk
until a barrier. The graph is linear. Dask restarts the exchange if it loses a worker.
"""

import os
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Reschedule, get_worker

from djoin.compat.p2p import (
    P2PBarrierTask,
    ResourceLimiter,
    ShuffleClosedError,
    ShuffleRun,
    ShuffleSpec,
    barrier_key,
    get_worker_plugin,
    p2p_barrier,
)
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LimitError
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.shuffle.exchange.serialization import SpilledShard, end_to_end, pack, read_from
from djoin.shuffle.exchange.shards import ReceivedShards, ShardMap, combine, deliver, wrap
from djoin.shuffle.exchange.spill import no_room

_Shard = tuple[int, tuple[Array, Array]]  # A source, each destination and length, and the bytes


def exchange(graph: Graph, sources: Sequence[Task], count: int) -> list[GraphNode]:
    name = graph.token
    sent = [graph.add(Task(s.key, _send, name, i, s)) for i, s in enumerate(sources)]
    # In memory mode the buffers are unbounded, and a retried read finds nothing.
    spec = _Spec(id=name, disk=True, count=count)
    barrier = graph.add(P2PBarrierTask(barrier_key(name), _barrier, name, *sent, spec=spec))
    return [Task(None, _receive, name, d, barrier) for d in range(count)]


def _send(name: str, source: int, pieces: Mapping[int, Any]) -> int | ShardMap:
    try:
        get_worker()
    except ValueError:  # Planned beside a client, but computed on a local scheduler.
        return wrap(source, pieces)
    with _in_service():
        return int(get_worker_plugin().add_partition(pieces, source, name))


def _barrier(name: str, *sent: Any) -> int | ShardMap:
    if isinstance(sent[0], ShardMap):
        return combine(sent)
    with _in_service():
        return int(p2p_barrier(name, *sent))


def _receive(name: str, destination: int, run: int | ShardMap) -> ReceivedShards:
    if isinstance(run, ShardMap):
        return deliver([run], destination)
    with _in_service():
        delivery: ReceivedShards = get_worker_plugin().get_output_partition(name, run, destination)
        return delivery


@contextmanager
def _in_service() -> Iterator[None]:
    try:
        yield
    except ShuffleClosedError:
        raise Reschedule from None
    except RuntimeError as error:  # Dask's barrier would hide the cause.
        raise (error.__cause__ if isinstance(error.__cause__, LimitError) else error) from None


@dataclass(frozen=True)
class _Spec(ShuffleSpec):  # type: ignore[misc]
    count: int

    @property
    def output_partitions(self) -> Iterator[int]:
        yield from range(self.count)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return workers[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any
    ) -> "_Run":
        worker = plugin.worker
        # Dask's own send buffer takes 1 GiB, whatever the worker has.
        buffer = min(2**28, (worker.memory_manager.memory_limit or 2**32) // 16)
        return _Run(
            worker_for,
            id=self.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=os.path.join(worker.local_directory, f"shuffle-{self.id}-{run_id}"),
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=plugin.memory_limiter_disk,
            memory_limiter_comms=ResourceLimiter(buffer),
            disk=self.disk,
            loop=worker.loop,
        )


class _Run(ShuffleRun):  # type: ignore[misc]
    """Keeps one file of all that it receives, in the folder that Dask makes and removes."""

    def __init__(self, worker_for: dict[int, str], **options: Any) -> None:
        super().__init__(**options)
        self.worker_for, self._path = worker_for, Path(options["directory"], "pieces")
        self._places: dict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def _get_assigned_worker(self, destination: int) -> str:
        return self.worker_for[destination]

    def _shard_partition(self, pieces: Mapping[int, Any], source: int) -> dict[str, _Shard]:
        by_worker: dict[str, dict[int, list[Any]]] = defaultdict(dict)
        for destination, piece in pieces.items():
            by_worker[self.worker_for[destination]][destination] = pack(piece)
        return {
            worker: (
                source,
                (
                    np.array([(d, sum(map(len, blocks))) for d, blocks in packed.items()]),
                    end_to_end([block for blocks in packed.values() for block in blocks]),
                ),
            )
            for worker, packed in by_worker.items()
        }

    async def send(self, address: str, shards: list[_Shard]) -> Any:
        if address == self.local_address:
            return await self.receive(shards)
        return await super().send(address, shards)

    async def _receive(self, shards: list[_Shard]) -> None:
        self.raise_if_closed()
        for source, (lengths, data) in shards:
            if source in self.received:  # A retried source sends its pieces again.
                continue
            try:
                with self._path.open("ab") as file:
                    at = file.tell()
                    file.write(data.data)
            except OSError as error:
                self._exception = no_room(self._path.parent.parent, error.strerror)
                raise self._exception from error
            self.received.add(source)
            self.total_recvd += data.nbytes
            for destination, nbytes in lengths.tolist():
                self._places[destination].append((source, at, nbytes))
                at += nbytes

    def _get_output_partition(self, destination: int, key: Any, **_: Any) -> ReceivedShards:
        """Only find the pieces. Together they may be more than memory holds."""
        if destination not in self._places:
            return ReceivedShards([])
        try:
            read = _OpenFile(self._path).read
        except FileNotFoundError:
            self.raise_if_closed()
            raise
        return ReceivedShards(
            [(i, SpilledShard(read, *at)) for i, *at in sorted(self._places[destination])]
        )

    def read(self, path: Path) -> Any:
        raise NotImplementedError("Dask's own buffer is never written to.")

    deserialize = read


class _OpenFile:
    """Stays readable if a restart removes it."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)

    def read(self, start: int, nbytes: int) -> Array:
        return read_from(self._file, start, nbytes)
