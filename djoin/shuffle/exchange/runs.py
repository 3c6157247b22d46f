"""The run: blocks in order of destination, of which a destination reads one range.

A destination pays for each run that it reads. So blocks of small shards are merged into larger
runs on their way, as in Magnet and Exoshuffle, and a block of large shards is a run as it is.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from djoin.kernels.columns.batch import Batch
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.shards import LazyShard, ReceivedShards
from djoin.shuffle.exchange.spill import SpillFile

# Copying a smaller shard, to merge it, takes less time than Python would spend on it.
SMALL_SHARD_BYTES = 2**17
# Neighbouring destinations share a piece up to this size, since Python pays for each piece too.
LEAST_PIECE_BYTES, _PIECES_PER_RUN = 2**15, 256
_MERGED_BYTES = 2**23  # The most that a destination puts in order at a time, if the runs allow.


class FilePiece(NamedTuple):
    """A block in a file, of which only the destinations from ``first`` to ``last`` are wanted."""

    channel: int
    first: int
    last: int
    first_origin: int
    last_origin: int
    shards: int
    nbytes: int
    read: Callable[[], Block]

    @staticmethod
    def numbers(block: Block) -> tuple[int, int, int, int, int, int, int]:
        """Return the fields that describe a block, which are all but ``read``."""
        origins = block.first_origin, block.last_origin
        return block.channel, block.first, block.last, *origins, block.shards, block.nbytes

    def between(self, start: int, stop: int) -> FilePiece | None:
        """Return the piece for a range of destinations. Its sizes are then only estimates."""
        first, last = max(self.first, start), min(self.last, stop - 1)
        if first > last:
            return None
        share = (last - first + 1) / (self.last - self.first + 1)
        shards, nbytes = max(1, round(self.shards * share)), round(self.nbytes * share)
        return self._replace(first=first, last=last, shards=shards, nbytes=nbytes)

    def load(self) -> Block | None:
        return self.read().between(self.first, self.last + 1)


RunOfBlocks: TypeAlias = Sequence[Block | FilePiece]


@dataclass(frozen=True)
class Runs:
    """Some runs on their way through an exchange.

    It is a class because Dask would take a plain list apart, item by item, to send it. Pickling it
    reads any files, so another process receives the blocks themselves.
    """

    runs: Sequence[RunOfBlocks]

    def __iter__(self) -> Iterator[Block | FilePiece]:
        return (part for run in self.runs for part in run)

    def blocks(self) -> Iterator[Block]:
        return (block for part in self if (block := part.load()))

    def between(self, start: int, stop: int) -> Runs:
        """Return the runs' parts for a range of destinations."""
        found = []
        for run in self.runs:
            first = bisect_left(run, start, key=attrgetter("last"))
            inside = run[first : bisect_left(run, stop, first, key=attrgetter("first"))]
            found.append([x for part in inside if (x := part.between(start, stop))])
        return Runs(list(filter(None, found)))

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runs, ([[x for part in run if (x := part.load())] for run in self.runs],)


def are_small(part: Block | FilePiece, below: int = SMALL_SHARD_BYTES) -> bool:
    """Return whether a block's shards are so small that it is better merged with others."""
    return part.nbytes < below * part.shards


class Merger:
    """The blocks that wait to be merged, which take at most about ``most_bytes``."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._sizes = most_bytes, Counter[int]()
        self._waiting: dict[int, list[Block]] = defaultdict(list)

    def add(self, block: Block) -> list[Block]:
        """Take a block. If too much then waits, return the blocks of one channel, to be merged."""
        self._waiting[block.channel].append(block)
        self._sizes[block.channel] += block.__sizeof__()
        if self._sizes.total() < self._most_bytes:
            return []
        ((channel, _),) = self._sizes.most_common(1)
        del self._sizes[channel]
        return self._waiting.pop(channel)

    def merged(self, parts: Iterable[Block | FilePiece]) -> Iterator[Block]:
        """Give merged blocks of these parts, and at last of all that waits."""
        for part in parts:
            if (block := part.load()) and (full := self.add(block)):
                yield Block.merged(full)
        self._sizes.clear()
        while self._waiting:
            yield Block.merged(self._waiting.popitem()[1])


def stored_pieces(block: Block, transport: Transport) -> Iterator[Block]:
    """Cut a block for its destinations to read. One that shares a piece can only guess its size."""
    return block.pieces(min(LEAST_PIECE_BYTES, transport.merge_bytes // _PIECES_PER_RUN))


def spilled(block: Block, file: SpillFile, transport: Transport) -> RunOfBlocks:
    """Append a block to a file, and return it as a run of pieces."""
    pieces = list(stored_pieces(block, transport))
    stored = file.spill_all(pieces)
    return [
        FilePiece(*FilePiece.numbers(x), own.load) for x, own in zip(pieces, stored, strict=True)
    ]


def waiting(blocks: Iterable[Block], transport: Transport) -> Runs:
    """Return one source's blocks as they wait for their destinations: on disk, if large."""
    runs: list[RunOfBlocks] = []
    nbytes, held, file = 0, list[Block](), None
    for block in blocks:
        held.append(block)
        if transport.spills(nbytes := nbytes + block.nbytes):
            file = file or SpillFile()
            runs += [spilled(x, file, transport) for x in held]
            held.clear()
    return Runs([*runs, *([block] for block in held)])


def labelled(source: int, blocks: Iterable[Block]) -> Iterator[Block]:
    """Give a source's blocks, each marked with its origin."""
    return (block.from_source(source, number) for number, block in enumerate(blocks))


def receive(runs: Iterable[Runs], destination: int) -> ReceivedShards:
    """Return a destination's rows in some runs, unread."""
    return received([part for own in runs for part in own.between(destination, destination + 1)])


def received(parts: Sequence[Block | FilePiece]) -> ReceivedShards:
    """Return the parts of one destination as batches, in order of channel and then of origin."""
    shards = []
    ordered = sorted(parts, key=attrgetter("channel", "first_origin"))
    for channel, own in groupby(ordered, attrgetter("channel")):
        shards += [(channel, shard) for shard in _in_order(list(own))]
    return ReceivedShards(shards)


def _in_order(parts: Sequence[Block | FilePiece]) -> Iterator[LazyShard]:
    """Give shards that each cover a range of origins, of parts that are in order of their first.

    Runs that were merged as their blocks arrived have overlapping origins. A part that reaches
    beyond one range is read again for the next.
    """
    group: list[Block | FilePiece] = []
    start = nbytes = 0
    reach = -1
    for part in parts:
        first = part.first_origin
        if group and (first > reach or (nbytes > _MERGED_BYTES and first > start)):
            yield LazyShard(partial(_rows_of, group, start, first), nbytes)
            group, start, nbytes = [x for x in group if x.last_origin >= first], first, 0
        group.append(part)
        nbytes, reach = nbytes + part.nbytes, max(reach, part.last_origin)
    yield LazyShard(partial(_rows_of, group, start, reach + 1), nbytes)


def _rows_of(parts: Sequence[Block | FilePiece], start: int, stop: int) -> Batch | None:
    blocks = [
        x for part in parts if (block := part.load()) and (x := block.of_origins(start, stop))
    ]
    return Block.merged(blocks).rows if blocks else None
