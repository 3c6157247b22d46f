"""Dask's peer-to-peer shuffle service, fitted to carry any payload.

The service moves data between workers outside the task graph. Each source task calls
``send_shards``, one barrier task calls ``await_barrier``, and each destination task then calls
``collect_shards``, which Dask reschedules onto the worker that owns the destination. If a worker
is lost, Dask starts the shuffle again. Each such attempt is a *run*, and has its own id.

How shards are packed and kept is up to the caller's ``ShardStore``.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from djoin.compat import private_imports, require_attributes, require_parameters
from djoin.compat.tasks import Task, TaskRef
from djoin.errors import LimitError

with private_imports():
    from distributed import Reschedule
    from distributed.shuffle._core import (
        P2PBarrierTask,
        ShuffleRun,
        ShuffleSpec,
        barrier_key,
        get_worker_plugin,
        p2p_barrier,
    )
    from distributed.shuffle._exceptions import ShuffleClosedError
    from distributed.shuffle._limiter import ResourceLimiter
    from distributed.shuffle._worker_plugin import ShuffleWorkerPlugin

require_attributes(ShuffleSpec, "output_partitions", "pick_worker", "create_run_on_worker")
require_attributes(ShuffleRun, "_get_assigned_worker", "_shard_partition", "_get_output_partition")
require_attributes(ShuffleRun, "send", "receive", "_receive", "raise_if_closed")
require_attributes(ShuffleRun, "read", "deserialize")
require_attributes(ShuffleWorkerPlugin, "add_partition", "get_output_partition")
require_parameters(P2PBarrierTask, "spec")


class ShardStore(Protocol):
    """One worker's end of one run: it packs what the worker sends, and keeps what it receives.

    A *bundle* is all the shards that one source sends to one worker. Dask requires it to be a
    tuple of buffers, such as NumPy arrays.
    """

    def bundle(self, shards: Mapping[int, Any]) -> Any:
        """Pack shards, given by destination. This runs in the source's task."""

    def store(self, source: int, bundle: Any) -> int:
        """Keep a bundle, and return its size in bytes. This runs on the worker's event loop.

        It is called at most once for each source. A ``LimitError`` fails the whole run.
        """

    def collect(self, destination: int) -> Any:
        """Return what has arrived for a destination. This runs in the destination's task."""


def barrier_task(
    shuffle_id: str,
    func: Callable[..., Any],
    senders: Sequence[TaskRef],
    destinations: int,
    new_store: Callable[[Path], ShardStore],
) -> Task:
    """Return the barrier task, which also declares the shuffle to Dask's scheduler.

    It calls ``func`` with the id and the senders' results. Each worker calls ``new_store`` with a
    folder that Dask makes for the run, and removes after it.
    """
    # In memory mode the buffers are unbounded, and a retried read finds nothing.
    spec = _Spec(id=shuffle_id, disk=True, destinations=destinations, new_store=new_store)
    return P2PBarrierTask(barrier_key(shuffle_id), func, shuffle_id, *senders, spec=spec)


def send_shards(shuffle_id: str, source: int, shards: Mapping[int, Any]) -> int:
    """Send a source's shards to their destinations' workers, and return the run's id."""
    with _service_errors():
        return int(get_worker_plugin().add_partition(shards, source, shuffle_id))


def await_barrier(shuffle_id: str, run_ids: Sequence[int]) -> int:
    """Wait until all that was sent has arrived, and return the run's id."""
    with _service_errors():
        return int(p2p_barrier(shuffle_id, *run_ids))


def collect_shards(shuffle_id: str, run_id: int, destination: int) -> Any:
    """Return what the ``ShardStore`` of the destination's worker collects for it."""
    with _service_errors():
        return get_worker_plugin().get_output_partition(shuffle_id, run_id, destination)


@contextmanager
def _service_errors() -> Iterator[None]:
    """Reschedule a task whose run has been closed, and let a store's ``LimitError`` through."""
    try:
        yield
    except ShuffleClosedError:
        raise Reschedule from None
    except RuntimeError as error:  # Dask's barrier would hide the cause.
        raise (error.__cause__ if isinstance(error.__cause__, LimitError) else error) from None


@dataclass(frozen=True)
class _Spec(ShuffleSpec):  # type: ignore[misc]
    """The description of a shuffle, which the scheduler hands to each worker that takes part."""

    destinations: int
    new_store: Callable[[Path], ShardStore]

    @property
    def output_partitions(self) -> Iterator[int]:
        yield from range(self.destinations)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return workers[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any
    ) -> "_Run":
        require_attributes(plugin, "worker", "_executor", "memory_limiter_disk")
        worker = plugin.worker
        require_attributes(worker, "memory_manager", "rpc", "digest_metric", "scheduler", "loop")
        folder = Path(worker.local_directory, f"shuffle-{self.id}-{run_id}")
        # Dask's own send buffer takes 1 GiB, however little memory the worker has.
        send_buffer_bytes = min(2**28, (worker.memory_manager.memory_limit or 2**32) // 16)
        options = {
            "id": self.id,
            "run_id": run_id,
            "span_id": span_id,
            "local_address": worker.address,
            "directory": str(folder),
            "executor": plugin._executor,
            "rpc": worker.rpc,
            "digest_metric": worker.digest_metric,
            "scheduler": worker.scheduler,
            "memory_limiter_disk": plugin.memory_limiter_disk,
            "memory_limiter_comms": ResourceLimiter(send_buffer_bytes),
            "disk": self.disk,
            "loop": worker.loop,
        }
        require_parameters(ShuffleRun.__init__, *options)
        return _Run(worker_for, self.new_store(folder), **options)


class _Run(ShuffleRun):  # type: ignore[misc]
    """One worker's part in one run. It passes Dask's calls on to a ``ShardStore``."""

    def __init__(self, worker_for: dict[int, str], store: ShardStore, **options: Any) -> None:
        super().__init__(**options)
        require_attributes(self, "local_address", "received", "total_recvd", "_exception")
        self.worker_for, self.store = worker_for, store

    def _get_assigned_worker(self, destination: int) -> str:
        return self.worker_for[destination]

    def _shard_partition(self, shards: Mapping[int, Any], source: int) -> dict[str, Any]:
        by_worker: dict[str, dict[int, Any]] = defaultdict(dict)
        for destination, shard in shards.items():
            by_worker[self.worker_for[destination]][destination] = shard
        return {worker: (source, self.store.bundle(own)) for worker, own in by_worker.items()}

    async def send(self, address: str, bundles: list[tuple[int, Any]]) -> Any:
        if address == self.local_address:  # Dask would send it to itself over the network.
            return await self.receive(bundles)
        return await super().send(address, bundles)

    async def _receive(self, bundles: list[tuple[int, Any]]) -> None:
        self.raise_if_closed()
        for source, bundle in bundles:
            if source in self.received:  # A retried source sends its shards again.
                continue
            try:
                self.total_recvd += self.store.store(source, bundle)
            except LimitError as error:
                self._exception = error
                raise
            self.received.add(source)

    def _get_output_partition(self, destination: int, key: Any, **_: Any) -> Any:
        try:
            return self.store.collect(destination)
        except FileNotFoundError:  # Dask removes the folder when it closes the run.
            self.raise_if_closed()
            raise

    def read(self, path: Path) -> Any:
        raise NotImplementedError("Dask's own buffer is never written to.")

    deserialize = read
