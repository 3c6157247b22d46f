"""The peer-to-peer exchange, for large jobs on a cluster, on Dask's own shuffle service.

Sources push their pieces to the workers that own the destinations, which keep them on disk
until a barrier. The graph is linear. Dask restarts the exchange if it loses a worker.
"""

import os
import pickle
import struct
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Reschedule, get_worker
from distributed.protocol.pickle import dumps

from djoin.dask_internals import (
    DataUnavailable,
    GraphNode,
    P2PBarrierTask,
    P2POutOfDiskError,
    ResourceLimiter,
    ShuffleClosedError,
    ShuffleRun,
    ShuffleSpec,
    Task,
    barrier_key,
    get_worker_plugin,
    p2p_barrier,
)
from djoin.exchange.graph import Graph
from djoin.exchange.parcel import Delivery, Parcel, combine, deliver, wrap
from djoin.exchange.spill import Parked, no_room

_Shard = tuple[int, list[tuple[int, bytes]]]  # A source, and its pickled piece per destination
_HEADER = struct.Struct("qq")  # A piece's source and length


def exchange(graph: Graph, sources: Sequence[Task], count: int) -> list[GraphNode]:
    name = graph.token
    sent = [graph.add(Task(s.key, _send, name, i, s)) for i, s in enumerate(sources)]
    # In memory mode the buffers are unbounded, and a retried read finds nothing.
    spec = _Spec(id=name, disk=True, count=count)
    barrier = graph.add(P2PBarrierTask(barrier_key(name), _barrier, name, *sent, spec=spec))
    return [Task(None, _receive, name, d, barrier) for d in range(count)]


def _send(name: str, source: int, pieces: Mapping[int, Any]) -> int | Parcel:
    try:
        get_worker()
    except ValueError:  # Planned beside a client, but computed on a local scheduler.
        return wrap(source, pieces)
    with _in_service():
        return int(get_worker_plugin().add_partition(pieces, source, name))


def _barrier(name: str, *sent: Any) -> int | Parcel:
    if isinstance(sent[0], Parcel):
        return combine(sent)
    with _in_service():
        return int(p2p_barrier(name, *sent))


def _receive(name: str, destination: int, run: int | Parcel) -> Delivery:
    if isinstance(run, Parcel):
        return deliver([run], destination)
    with _in_service():
        delivery: Delivery = get_worker_plugin().get_output_partition(name, run, destination)
        return delivery


@contextmanager
def _in_service() -> Iterator[None]:
    try:
        yield
    except ShuffleClosedError:
        raise Reschedule from None
    except P2POutOfDiskError as error:
        raise no_room("a worker's folder", "No space left on device") from error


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
        # Dask's own buffers take 1 GiB each, whatever the worker has.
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
            memory_limiter_disk=ResourceLimiter(buffer),
            memory_limiter_comms=ResourceLimiter(buffer),
            disk=self.disk,
            loop=worker.loop,
        )


class _Run(ShuffleRun):  # type: ignore[misc]
    def __init__(self, worker_for: dict[int, str], **options: Any) -> None:
        super().__init__(**options)
        self.worker_for = worker_for

    def _get_assigned_worker(self, destination: int) -> str:
        return self.worker_for[destination]

    def _shard_partition(self, pieces: Mapping[int, Any], source: int) -> dict[str, _Shard]:
        shards: dict[str, _Shard] = {}
        for destination, piece in pieces.items():
            _, bound = shards.setdefault(self.worker_for[destination], (source, []))
            bound.append((destination, dumps(piece)))
        return shards

    async def _receive(self, shards: list[_Shard]) -> None:
        self.raise_if_closed()
        for source, pieces in shards:
            if source in self.received:  # A retried source sends its pieces again.
                continue
            self.received.add(source)
            self.total_recvd += sum(len(piece) for _, piece in pieces)
            try:
                await self._write_to_disk(
                    {(d,): _HEADER.pack(source, len(piece)) + piece for d, piece in pieces}
                )
            except Exception as error:
                self._exception = error
                raise

    def _get_output_partition(self, destination: int, key: Any, **_: Any) -> Delivery:
        try:
            return Delivery(sorted(self._read_from_disk((destination,)), key=lambda p: p[0]))
        except DataUnavailable:
            return Delivery([])

    def read(self, path: Path) -> tuple[list[tuple[int, Parked]], int]:
        """Only find the pieces. Together they may be more than memory holds."""
        file, pieces, at = _OpenFile(path), [], 0
        while header := file.read(at, _HEADER.size):
            source, nbytes = _HEADER.unpack(header)
            pieces.append((source, Parked(file.read, at + _HEADER.size, nbytes)))
            at += _HEADER.size + nbytes
        return pieces, at

    def deserialize(self, buffer: bytes) -> Any:
        return pickle.loads(buffer)


class _OpenFile:
    """Stays readable if a restart removes it."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)

    def read(self, start: int, nbytes: int) -> bytes:
        self._file.seek(start)
        return self._file.read(nbytes)
