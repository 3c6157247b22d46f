"""Dask's peer-to-peer shuffle service, fitted to carry any payload.

The service moves data between workers outside the task graph. Each source task calls
``send_shards``, one barrier task calls ``await_barrier``, and each destination task then calls
``collect_shards``, which Dask reschedules onto the worker that owns the destination. If a worker
is lost, Dask starts the shuffle again. Each such attempt is a *run*, and has its own id.

How shards are packed and kept is up to the caller's ``ShardStore``.
"""

import asyncio
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

from djoin.compat import private_imports, require_attributes, require_parameters
from djoin.compat.tasks import Task, TaskRef
from djoin.errors import LimitError

with private_imports():
    from distributed import Reschedule
    from distributed.comm import get_address_host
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
require_attributes(ShuffleRun, "_receive", "raise_if_closed")
require_attributes(ShuffleRun, "read", "deserialize", "offload", "close")
require_attributes(ShuffleRun, "add_partition", "inputs_done", "_write_to_comm")
require_attributes(ShuffleWorkerPlugin, "get_or_create_shuffle", "get_output_partition")
require_parameters(P2PBarrierTask, "spec")

_BATCH_BYTES = 2**22


class ShardStore(Protocol):
    """One worker's end of one run: it packs what the worker sends, and keeps what it receives.

    A *bundle* is the bytes that one source sends to one worker at a time.
    """

    def bundle(self, shards: Any, destinations: range, is_remote: bool) -> Any:
        """Pack the shards for some destinations as a NumPy array, or return None if there are none.

        ``is_remote`` says whether they go to another host. This runs in the source's task.
        """

    def store(self, bundles: Sequence[Any]) -> None:
        """Keep some bundles. Several threads may call this, but only once for each bundle.

        A ``LimitError`` fails the whole run.
        """

    def collect(self) -> Any:
        """Return what has arrived. This runs in each destination's task."""


def barrier_task(
    shuffle_id: str,
    func: Callable[..., Any],
    senders: Sequence[TaskRef],
    destinations: int,
    new_store: Callable[[], ShardStore],
) -> Task:
    """Return the barrier task, which also declares the shuffle to Dask's scheduler.

    It calls ``func`` with the id and the senders' results. Each worker calls ``new_store`` once
    for each run.
    """
    # In memory mode the buffers are unbounded, and a retried read finds nothing.
    spec = _Spec(id=shuffle_id, disk=True, destinations=destinations, new_store=new_store)
    return P2PBarrierTask(barrier_key(shuffle_id), func, shuffle_id, *senders, spec=spec)


def send_shards(shuffle_id: str, source: int, parts: Iterable[Any]) -> int:
    """Send a source's shards, a part at a time, to their workers. Return the run's id."""
    with _service_errors():
        run: _Run = get_worker_plugin().get_or_create_shuffle(shuffle_id)
        return run.add_source(source, parts)


def await_barrier(shuffle_id: str, run_ids: Sequence[int]) -> int:
    """Wait until all that was sent has arrived, and return the run's id."""
    with _service_errors():
        return int(p2p_barrier(shuffle_id, *run_ids))


def collect_shards(shuffle_id: str, run_id: int, destination: int) -> Any:
    """Return what the ``ShardStore`` of the destination's worker collects."""
    with _service_errors():
        return get_worker_plugin().get_output_partition(shuffle_id, run_id, destination)


def is_own_barrier(task: Any, *_: Any) -> bool:
    """Return whether a task is one that ``barrier_task`` made."""
    return isinstance(task, P2PBarrierTask) and isinstance(task.spec, _Spec)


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
    new_store: Callable[[], ShardStore]

    @property
    def output_partitions(self) -> Iterator[int]:
        yield from range(self.destinations)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return workers[partition * len(workers) // self.destinations]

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
        return _Run(worker_for, self.new_store(), **options)


class _Run(ShuffleRun):  # type: ignore[misc]
    """One worker's part in one run. It passes Dask's calls on to a ``ShardStore``."""

    def __init__(self, worker_for: dict[int, str], store: ShardStore, **options: Any) -> None:
        super().__init__(**options)
        require_attributes(
            self, "local_address", "received", "total_recvd", "_exception", "transferred"
        )
        self.worker_for = worker_for
        self._store: ShardStore | None = store
        self._storing, self._lock = asyncio.Lock(), threading.Lock()
        self._lost: Exception | None = None
        self._attempts: dict[int, int] = {}  # The one whose messages are taken, for each source.
        # Small messages wait for each other, since Dask takes milliseconds to send each batch.
        self._unsent: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._unsent_bytes, others = 0, len(set(worker_for.values())) - 1
        self._most_unsent = min(others * _BATCH_BYTES, options["memory_limiter_comms"].limit // 2)
        self._ranges: dict[str, list[range]] = defaultdict(list)
        for worker, own in groupby(sorted(worker_for), worker_for.__getitem__):
            neighbours = list(own)
            self._ranges[worker].append(range(neighbours[0], neighbours[-1] + 1))

    @property
    def store(self) -> ShardStore:
        if (store := self._store) is None:
            self.raise_if_closed()
        assert store is not None
        return store

    def _get_assigned_worker(self, destination: int) -> str:
        return self.worker_for[destination]

    def add_source(self, source: int, parts: Iterable[Any]) -> int:
        """Send all parts in this run, so that a restart can't leave the next run with only some.

        A worker takes each source's parts from one attempt alone, since another's may be cut apart
        elsewhere.
        """
        attempt = secrets.randbits(62)
        try:
            for number, shards in enumerate(parts):
                self.add_partition(shards, (source, attempt, number))
        except Exception as error:
            if not self.transferred:  # Otherwise it is a late attempt, which nothing waits for.
                self._lose(error)
            raise
        return int(self.run_id)

    def _lose(self, error: Exception) -> None:
        """Let no destination go on after a failure, since the workers would ignore a retry."""
        if not self.closed:
            self._lost = self._exception = error

    def _shard_partition(self, shards: Any, label: tuple[int, int, int]) -> dict[str, Any]:
        """Keep this worker's own part, and return the others' messages once enough of them wait."""
        messages: dict[str, tuple[Any, ...]] = {}
        host = get_address_host(self.local_address)
        for worker, ranges in self._ranges.items():
            is_remote = get_address_host(worker) != host
            bundles = (self.store.bundle(shards, own, is_remote) for own in ranges)
            if found := [bundle for bundle in bundles if bundle is not None]:
                messages[worker] = *label, *found
        if own_message := messages.pop(self.local_address, None):
            self._keep([own_message])
        with self._lock:
            for worker, message in messages.items():
                self._unsent[worker].append(message)
                self._unsent_bytes += sum(bundle.nbytes for bundle in message[3:])
            return self._take_unsent() if self._unsent_bytes >= self._most_unsent else {}

    def _take_unsent(self) -> dict[str, Any]:
        unsent, self._unsent, self._unsent_bytes = dict(self._unsent), defaultdict(list), 0
        return unsent

    async def inputs_done(self) -> None:
        with self._lock:
            unsent = self._take_unsent()
        if unsent:
            await self._write_to_comm(unsent)
        await super().inputs_done()
        if self._lost:
            raise self._lost

    async def _receive(self, batches: list[list[tuple[Any, ...]]]) -> None:
        # A sender waits for this, so a worker that is slow to merge holds its senders back.
        async with self._storing:
            try:
                await self.offload(self._keep, [message for batch in batches for message in batch])
            except Exception as error:
                self._lose(error)
                raise

    def _keep(self, messages: Sequence[Sequence[Any]]) -> None:
        bundles = []
        with self._lock:
            for source, attempt, number, *own in messages:
                is_first = self._attempts.setdefault(source, attempt) == attempt
                if is_first and (source, number) not in self.received:  # Dask retries a send.
                    self.received.add((source, number))
                    bundles += own
            self.total_recvd += sum(bundle.nbytes for bundle in bundles)
        self.store.store(bundles)

    def _get_output_partition(self, destination: int, key: Any, **_: Any) -> Any:
        if self._lost:
            raise self._lost
        return self.store.collect()

    async def close(self) -> None:
        await super().close()
        self._store = None  # Its files go once no task reads them, whoever still refers to the run.

    def read(self, path: Path) -> Any:
        raise NotImplementedError("Dask's own buffer is never written to.")

    deserialize = read
