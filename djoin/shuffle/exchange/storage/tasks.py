"""The tasks of a storage exchange: one that opens the run, the sources, merges and barriers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from djoin.compat.reruns import ask_scheduler, offer_result
from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.compat.worker import Reschedule, running_key
from djoin.errors import InputError
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.locations import is_local
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.runs import (
    SMALL_SHARD_BYTES,
    FilePiece,
    Merger,
    are_small,
    labelled,
    received,
    stored_pieces,
)
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.storage import files, keepers
from djoin.shuffle.exchange.storage.files import FILE, FIRST, LAST, TO_MERGE, Receipt
from djoin.shuffle.exchange.storage.folder import Folder
from djoin.shuffle.exchange.storage.tiles import cell_width, tiling

SMALL_REMOTE_SHARD_BYTES = 2**20  # An object store's request takes as long as reading this much.
_LEAST_BYTES_TO_MERGE = 2**19  # Of a piece that a tile reads.
_SOURCES_PER_MERGE = 16


def exchange(
    graph: Graph, sources: Sequence[Task], count: int, transport: Transport
) -> list[GraphNode]:
    """Add the exchange to the graph, and return a node for each of ``count`` destinations."""
    assert transport.directory is not None
    keepers.LOCAL_KEEPER.register()
    merges = 0
    if count > 1 and len(sources) * count > transport.max_fan**2:
        merges = max(min(len(sources), transport.threads), len(sources) // _SOURCES_PER_MERGE)
    steps = _Steps(graph.key("exchange-open", 0), transport.directory, count, merges, transport)
    folder = graph.add(Task(steps.run_key, steps.open))

    def add(key: Any, write: Callable[..., Any], *inputs: GraphNode) -> TaskRef:
        return graph.add(Task(key, _Write(steps, key, write), folder, *inputs))

    receipts = [add(source.key, steps.split, i, source) for i, source in enumerate(sources)]
    if merges:
        tiles = add(graph.key("exchange-tiles", 0), steps.index_tiles, List(*receipts))
        receipts += [
            add(graph.key("exchange-merge", i), steps.merge, i, tiles) for i in range(merges)
        ]
    index = add(graph.key("exchange-index", 0), steps.index, List(*receipts))
    return [Task(None, steps.receive, index, destination) for destination in range(count)]


@dataclass(frozen=True)
class _Steps:
    """What all the tasks of one exchange share. It has so many ``merges`` tasks."""

    run_key: Any
    directory: str
    count: int
    merges: int
    transport: Transport

    def open(self) -> Folder:
        if running_key() != self.run_key:
            return keepers.open_locally(self.directory)
        folder: Folder = ask_scheduler(keepers.open_run, self.run_key, self.directory)
        return folder

    def split(self, folder: Folder, source: int, blocks: Iterable[Block]) -> Sequence[Any]:
        with folder.opened("write to") as (fs, _):
            small = SMALL_SHARD_BYTES if is_local(fs) else SMALL_REMOTE_SHARD_BYTES

        def pieces() -> Iterator[tuple[Block, bool]]:
            for block in labelled(source, blocks):
                to_merge = bool(self.merges) and are_small(block, small)
                if to_merge:
                    cut = block.pieces(_LEAST_BYTES_TO_MERGE, cell_width(self.count))
                else:
                    cut = stored_pieces(block, self.transport)
                yield from ((piece, to_merge) for piece in cut)

        return list(files.write_shards(folder, str(source), pieces()))

    def index_tiles(self, folder: Folder, written: Sequence[Any]) -> Sequence[Any]:
        """Share out the pieces to merge. Return their index, and the ``Tiling``'s numbers."""
        receipts = list(map(Receipt._make, written))
        sizes = np.array([receipt.bytes_to_merge for receipt in receipts])
        if not sizes.any():
            return [None, 0, 0, 0]
        fewest = min(self.merges, self.transport.threads)
        tiles = tiling(sizes, self.count, self.transport.merge_bytes, fewest)

        def readers_of(table: Array) -> tuple[Array, Array]:
            first, last = table[:, FIRST] // tiles.width, table[:, LAST] // tiles.width
            repeats = (last - first + 1) * table[:, TO_MERGE]
            return tiles.groups[table[:, FILE]] * tiles.ranges + first, repeats

        index = files.write_index(folder, receipts, tiles.count, readers_of)
        return [index, tiles.count, tiles.ranges, tiles.width]

    def merge(self, folder: Folder, number: int, tiles: Sequence[Any]) -> Sequence[Any]:
        index, count, ranges, width = tiles

        def pieces() -> Iterator[tuple[Block, bool]]:
            for tile in range(number, count, self.merges):
                start = tile % ranges * width
                own = self._pieces(folder, index, tile, start, start + width)
                # Tiles are only about equal, and one that is cut in two doubles its requests.
                for block in Merger(3 * self.transport.merge_bytes // 2).merged(own):
                    yield from ((piece, False) for piece in stored_pieces(block, self.transport))

        if number >= count:
            return list(Receipt("-", 0, 0, 0))
        return list(files.write_shards(folder, f"merged-{number}", pieces()))

    def index(self, folder: Folder, written: Sequence[Any]) -> Sequence[Any]:
        def readers_of(table: Array) -> tuple[Array, Array]:
            return table[:, FIRST], (table[:, LAST] - table[:, FIRST] + 1) * (
                1 - table[:, TO_MERGE]
            )

        index = files.write_index(folder, list(map(Receipt._make, written)), self.count, readers_of)
        return [folder.url, isinstance(folder, keepers.LocalFolder), index]

    def receive(self, barrier: Sequence[Any], destination: int) -> ReceivedShards:
        url, is_on_local_scheduler, index = barrier
        folder = keepers.LocalFolder(url) if is_on_local_scheduler else Folder(url)
        return received(self._pieces(folder, index, destination, destination, destination + 1))

    def _pieces(
        self, folder: Folder, index: Sequence[Any], reader: int, start: int, stop: int
    ) -> list[FilePiece]:
        """Return a reader's pieces, for the destinations from ``start`` to before ``stop``."""
        with self.reading(folder):
            pieces = files.find_pieces(folder, index, reader, lambda: self.reading(folder))
        return [own for piece in pieces if (own := piece.between(start, stop))]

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


@dataclass(frozen=True)
class _Write:
    """A task that writes files, and offers its result to the run's keeper.

    It holds its key, since Dask would take a key among the arguments for a dependency.
    """

    steps: _Steps
    key: Any
    write: Callable[..., Any]

    def __call__(self, folder: Folder, *inputs: Any) -> Any:
        with self.steps.writing(folder):
            result = self.write(folder, *inputs)
        offer_result(self.key, folder.url, result)
        return result
