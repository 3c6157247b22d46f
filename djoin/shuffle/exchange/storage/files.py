"""The files of a storage exchange: one of shards for each source, and an index of them all.

A *shard file* has a source's shards in the order of their destinations, and then their offsets: a
64-bit integer for each destination, and one for the end. Each attempt at a source has its own file,
so a late attempt can't change what others are reading.

An *index file* has those offsets for many sources, by destination. So a destination finds its
shards with one read of each index file, and not of each shard file.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from djoin.errors import InputError
from djoin.kernels.compiled import Array
from djoin.locations import is_local, name_of
from djoin.shuffle.exchange.serialization import SpilledShard, read_bytes
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.storage.arrow_shards import decode, encode
from djoin.shuffle.exchange.storage.folder import Folder

INDEX_ENTRIES = 2**22  # The most offsets in one index file, which is built in memory.
# How much a destination asks a remote store for at once.
READ_AHEAD_BYTES, READ_AHEAD_SHARDS = 2**24, 64

_OFFSET = np.dtype("<i8")


class _ByteRange(NamedTuple):
    name: str
    start: int
    stop: int


def write_shards(folder: Folder, source: int, shards: Mapping[int, Any], count: int) -> list[Any]:
    """Write a source's file, and return its *receipt*: its name, and where its offsets start."""
    name, sizes = f"{source}-{uuid.uuid4().hex[:12]}.shards", np.zeros(count + 1, _OFFSET)
    with folder.opened("write to") as (fs, path), fs.open(f"{path}/{name}", "wb") as file:
        for destination in sorted(shards):
            blocks = encode(shards[destination])
            sizes[destination + 1] = sum(map(len, blocks))
            for block in blocks:
                file.write(block)
        file.write(sizes.cumsum(dtype=_OFFSET).tobytes())
    return [name, int(sizes.sum())]


def write_index(folder: Folder, receipts: Sequence[Any], count: int) -> list[Any]:
    """Write the index files, and return each one's name with the names of its shard files."""
    index, step = [], max(1, INDEX_ENTRIES // (count + 1))
    for first in range(0, len(receipts), step):
        ranges = [
            _ByteRange(x, at, at + 8 * (count + 1)) for x, at in receipts[first : first + step]
        ]
        offsets = np.stack([data.view(_OFFSET) for data in _read(folder, ranges)], axis=1)
        name = f"{first}-{uuid.uuid4().hex[:12]}.index"
        with folder.opened("write to") as (fs, path):
            fs.pipe_file(f"{path}/{name}", offsets.tobytes())
        index.append([name, [found.name for found in ranges]])
    return index


def find_shards(
    folder: Folder,
    index: Sequence[Any],
    destination: int,
    guard: Callable[[], AbstractContextManager[None]],
) -> ReceivedShards:
    """Return a destination's shards unread. Each later read is made inside ``guard``."""
    rows = [
        _ByteRange(name, 8 * len(files) * destination, 8 * len(files) * (destination + 2))
        for name, files in index
    ]
    edges = np.hstack([data.view(_OFFSET).reshape(2, -1) for data in _read(folder, rows)])
    names = [name for _, files in index for name in files]
    sources = np.flatnonzero(edges[0] < edges[1]).tolist()
    reader = _Reader(folder, [_ByteRange(names[i], *edges[:, i].tolist()) for i in sources], guard)
    return ReceivedShards(list(zip(sources, reader.shards(), strict=True)))


class _Reader:
    """The shards of one destination, read as if they lay one after another in a file."""

    def __init__(
        self,
        folder: Folder,
        ranges: Sequence[_ByteRange],
        guard: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._folder, self._ranges, self._guard = folder, ranges, guard
        self._offsets = list(accumulate((x.stop - x.start for x in ranges), initial=0))
        self._numbers = {offset: i for i, offset in enumerate(self._offsets)}
        self._ahead: dict[int, Array] = {}

    def shards(self) -> Iterator[SpilledShard]:
        for offset, found in zip(self._offsets, self._ranges, strict=False):
            yield SpilledShard(self._read, offset, found.stop - found.start, decode)

    def _read(self, offset: int, _nbytes: int) -> Array:
        first = self._numbers[offset]
        if first not in self._ahead:
            ends = self._offsets[first + 1 : first + 1 + READ_AHEAD_SHARDS]
            count = max(1, sum(end - offset <= READ_AHEAD_BYTES for end in ends))
            with self._guard():
                found = _read(self._folder, self._ranges[first : first + count])
            self._ahead = dict(enumerate(found, first))
        return self._ahead.pop(first)


def _read(folder: Folder, ranges: Sequence[_ByteRange]) -> list[Array]:
    """Return the bytes of each range. A remote store is asked for them all at once."""
    with folder.opened("read") as (fs, path):
        paths, starts, stops = zip(*((f"{path}/{x}", a, b) for x, a, b in ranges), strict=True)
        if is_local(fs):
            return list(map(_read_local, paths, starts, stops))
        found = fs.cat_ranges(list(paths), list(starts), list(stops))
        for file, start, stop, data in zip(paths, starts, stops, found, strict=True):
            if isinstance(data, Exception):
                raise data
            if len(data) != stop - start:
                raise InputError(f"The exchange's file {name_of(fs, file)} has been cut short.")
        return [np.frombuffer(data, np.uint8) for data in found]


def _read_local(path: str, start: int, stop: int) -> Array:
    with open(path, "rb") as file:
        return read_bytes(file, start, stop - start)
