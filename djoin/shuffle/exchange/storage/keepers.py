"""The keepers of a storage exchange's runs, which hold each folder's lease while it is needed.

The keeper is whoever schedules the tasks, since that outlives any worker. A run is known by the key
of its first task, which opens it and which all of its other tasks depend on.
"""

import asyncio
import atexit
from dataclasses import dataclass
from typing import Any

from djoin.compat.local import ResultHooks
from djoin.compat.reruns import ResultKeeper
from djoin.compat.scheduler import SubmittedGraph, find_plugin
from djoin.shuffle.exchange.storage.folder import Folder, Lease, remove_abandoned

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class LocalFolder(Folder):
    """The folder of a run on a local scheduler, whose process takes the lease on seeing this."""


def open_locally(directory: str) -> Folder:
    """Open a run from a local scheduler's task, which may be in another process."""
    folder = LocalFolder(Folder.new(directory).url)
    remove_abandoned(directory)
    folder.create()
    return folder


LOCAL_KEEPER = ResultHooks(lambda x: Lease(x).end if isinstance(x, LocalFolder) else None)


@dataclass
class _KeptRun:
    lease: Lease
    begun: "asyncio.Future[None]"


class ClusterKeeper(ResultKeeper):
    """The scheduler plugin that keeps runs, and the receipts of their finished tasks.

    A run ends once no task that could need its files is running or due to run. Whatever is lost
    after that is computed from the inputs again, in a new run.
    """

    name = "djoin-exchange"

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self.runs: dict[Any, _KeptRun] = {}
        self._leases: set[Lease] = set()  # Also of the runs whose folders are being removed.
        self._watchers: set[asyncio.Task[None]] = set()

    async def open(self, key: Any, directory: str) -> Folder:
        """Return the folder of the run that this task opens. A rerun gets the same."""
        if key not in self.runs:
            lease = Lease(Folder.new(directory))
            begun = asyncio.create_task(asyncio.to_thread(lease.create_folder))
            run = self.runs[key] = _KeptRun(lease, begun)
            self._leases.add(lease)
            self.start_keeping(lease.folder.url)
            atexit.register(lease.end)
            watcher = asyncio.create_task(self._watch(key, run, directory))
            self._watchers.add(watcher)
            watcher.add_done_callback(self._watchers.discard)
        run = self.runs[key]
        await asyncio.shield(run.begun)
        return run.lease.folder

    async def _watch(self, key: Any, run: _KeptRun, directory: str) -> None:
        await asyncio.wait([run.begun])
        sweep = asyncio.create_task(asyncio.to_thread(remove_abandoned, directory))
        user = None
        while self.runs.get(key) is run:
            # A search is slow, so the task that it finds is watched until that has ended.
            user = user if self.is_unfinished(user) else self.unfinished_after(key)
            if user is None or run.begun.exception():
                self._forget(key)
            else:
                await asyncio.sleep(_POLL_SECONDS)
        await asyncio.to_thread(run.lease.end)
        await sweep
        self._leases.discard(run.lease)
        atexit.unregister(run.lease.end)

    def _forget(self, key: Any) -> None:
        self.stop_keeping(self.runs.pop(key).lease.folder.url)

    def on_graph(self, graph: SubmittedGraph) -> None:
        # A new compute shares a run only as Dask shares any task: while its result is in use.
        for key in self.runs.keys() & graph.keys:
            if not self.has_live_dependent(key):
                self._forget(key)

    def on_task_forgotten(self, key: Any) -> None:
        if key in self.runs:
            self._forget(key)

    async def close(self) -> None:
        for key in list(self.runs):
            self._forget(key)
        await asyncio.gather(*(asyncio.to_thread(lease.end) for lease in self._leases))


# The next two run on the scheduler, which Dask passes to a parameter named ``dask_scheduler``.


async def open_run(key: Any, directory: str, dask_scheduler: Any) -> Folder:
    """Open a run, and first install the keeper if this is the scheduler's first."""
    if find_plugin(dask_scheduler, ClusterKeeper.name) is None:
        dask_scheduler.add_plugin(new := ClusterKeeper(dask_scheduler))
        await new.prepare_workers()
    keeper: ClusterKeeper = find_plugin(dask_scheduler, ClusterKeeper.name)
    return await keeper.open(key, directory)


def is_superseded(key: Any, folder: Folder, dask_scheduler: Any) -> bool:
    """Return whether the exchange has been opened again since it had this folder."""
    run = find_plugin(dask_scheduler, ClusterKeeper.name).runs.get(key)
    return run is not None and run.lease.folder != folder
