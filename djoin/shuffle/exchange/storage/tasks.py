"""The tasks of a storage exchange: one that opens the run, the sources, and the barrier."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from djoin.compat.reruns import ask_scheduler, offer_result
from djoin.compat.tasks import GraphNode, List, Task
from djoin.compat.worker import Reschedule, running_key
from djoin.errors import InputError
from djoin.graph import Graph
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.storage import files, keepers
from djoin.shuffle.exchange.storage.folder import Folder


def exchange(graph: Graph, sources: Sequence[Task], count: int, directory: str) -> list[GraphNode]:
    """Add the exchange to the graph, and return a node for each of ``count`` destinations."""
    keepers.LOCAL_KEEPER.register()
    steps = _Steps(graph.key("exchange-open", 0), directory, count)
    folder = graph.add(Task(steps.run_key, steps.open))
    receipts = [
        graph.add(Task(source.key, _Write(steps, source.key, i), folder, source))
        for i, source in enumerate(sources)
    ]
    key = graph.key("exchange-index", 0)
    index = graph.add(Task(key, _ShardIndex(steps, key), folder, List(*receipts)))
    return [Task(None, steps.receive, index, destination) for destination in range(count)]


@dataclass(frozen=True)
class _Steps:
    """What all the tasks of one exchange share."""

    run_key: Any
    directory: str
    count: int

    def open(self) -> Folder:
        if running_key() != self.run_key:
            return keepers.open_locally(self.directory)
        folder: Folder = ask_scheduler(keepers.open_run, self.run_key, self.directory)
        return folder

    def receive(self, barrier: Sequence[Any], destination: int) -> ReceivedShards:
        url, is_local, index = barrier
        folder = keepers.LocalFolder(url) if is_local else Folder(url)
        with self.reading(folder):
            return files.find_shards(folder, index, destination, lambda: self.reading(folder))

    @contextmanager
    def reading(self, folder: Folder) -> Iterator[None]:
        try:
            yield
        except InputError:
            self._require_lease(folder)
            raise

    @contextmanager
    def writing(self, folder: Folder) -> Iterator[None]:
        try:
            yield
        finally:
            self._require_lease(folder)

    def _require_lease(self, folder: Folder) -> None:
        """Raise if the run has ended, and leave nothing that was written after its end."""
        if folder.is_leased():
            return
        with suppress(InputError):
            folder.remove()
        # Dask lets a cancelled task run on, and takes its outcome if it is submitted again.
        on_cluster = not isinstance(folder, keepers.LocalFolder)
        if on_cluster and ask_scheduler(keepers.is_superseded, self.run_key, folder):
            raise Reschedule
        raise folder.gone() from None


# The next two hold their keys, since Dask would take a key among the arguments for a dependency.


@dataclass(frozen=True)
class _Write:
    steps: _Steps
    key: Any
    source: int

    def __call__(self, folder: Folder, shards: Mapping[int, Any]) -> list[Any]:
        with self.steps.writing(folder):
            receipt = files.write_shards(folder, self.source, shards, self.steps.count)
        offer_result(self.key, folder.url, receipt)
        return receipt


@dataclass(frozen=True)
class _ShardIndex:
    steps: _Steps
    key: Any

    def __call__(self, folder: Folder, receipts: Sequence[Any]) -> list[Any]:
        with self.steps.writing(folder):
            index = files.write_index(folder, receipts, self.steps.count)
        barrier = [folder.url, isinstance(folder, keepers.LocalFolder), index]
        offer_result(self.key, folder.url, barrier)
        return barrier
