"""The files of a storage exchange: one of pieces for each task that writes, and their indexes.

A *shard file* has pieces of blocks, and then a table with a row of 64-bit integers for each piece.
Each attempt at a task has its own file, so a late attempt can't change what others are reading.

An *index file* has the rows of many such tables, ordered by who reads the piece: a destination, or
a tile. So a reader finds its pieces with one read of each index file, and not of each shard file.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from djoin.errors import InputError
from djoin.kernels.columns.select import rows_of_runs
from djoin.kernels.compiled import Array
from djoin.locations import is_local, name_of
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.runs import FilePiece
from djoin.shuffle.exchange.serialization import read_bytes
from djoin.shuffle.exchange.storage.arrow_shards import decode, encode
from djoin.shuffle.exchange.storage.folder import Folder

INDEX_ENTRIES = 2**19  # About the most rows of one index file, which is built in memory.
# How much a reader asks a remote store for at once.
READ_AHEAD_BYTES, READ_AHEAD_REQUESTS = 2**24, 64

# The columns of a table. The first seven are a ``FilePiece``'s. FILE is only filled in in an index.
CHANNEL, FIRST, LAST, FIRST_ORIGIN, LAST_ORIGIN, SHARDS, NBYTES = range(7)
START, STOP, TO_MERGE, FILE = range(7, 11)
_COLUMNS, _NUMBER = FILE + 1, np.dtype("<i8")
_ROW_BYTES = _COLUMNS * _NUMBER.itemsize


class Receipt(NamedTuple):
    """A shard file's name, where its table starts, its pieces, and the bytes of those to merge.

    The scheduler keeps it as plain data, so it may come back as any sequence.
    """

    name: str
    table_start: int
    pieces: int
    bytes_to_merge: int


class _ByteRange(NamedTuple):
    name: str
    start: int
    stop: int


def write_shards(folder: Folder, label: str, pieces: Iterable[tuple[Block, bool]]) -> Receipt:
    """Write a file of pieces, each of which comes with whether it is still to be merged."""
    name, rows, at = f"{label}-{uuid.uuid4().hex[:12]}.shards", [], 0
    with folder.opened("write to") as (fs, path), fs.open(f"{path}/{name}", "wb") as file:
        for piece, to_merge in pieces:
            buffers = encode(piece, compresses=not is_local(fs))
            rows.append(
                (*FilePiece.numbers(piece), at, at := at + sum(map(len, buffers)), to_merge, 0)
            )
            for buffer in buffers:
                file.write(buffer)
        table = np.array(rows, _NUMBER).reshape(-1, _COLUMNS)
        file.write(table.tobytes())
    return Receipt(name, at, len(table), int(table[:, NBYTES] @ table[:, TO_MERGE]))


def write_index(
    folder: Folder,
    receipts: Sequence[Receipt],
    count: int,
    readers_of: Callable[[Array], tuple[Array, Array]],
) -> list[Any]:
    """Write the index files for ``count`` readers, and return the index as plain data.

    For some rows of tables, ``readers_of`` gives each one's first reader and their number.
    """
    index, pieces = [], np.array([receipt.pieces for receipt in receipts])
    _, firsts = np.unique((pieces.cumsum() - pieces) // INDEX_ENTRIES, return_index=True)
    for files in np.split(np.arange(len(receipts)), firsts[1:]):
        ranges = [
            _ByteRange(name, start, start + _ROW_BYTES * rows)
            for name, start, rows, _ in map(receipts.__getitem__, files.tolist())
            if rows
        ]
        table = _rows_in(_read(folder, ranges))
        table[:, FILE] = np.repeat(files, pieces[files])
        first_readers, repeats = readers_of(table)
        readers = rows_of_runs(first_readers, repeats)
        if len(readers):
            name, order = (
                f"{files[0]}-{uuid.uuid4().hex[:12]}.index",
                readers.argsort(kind="stable"),
            )
            with folder.opened("write to") as (fs, path):
                fs.pipe_file(f"{path}/{name}", table.repeat(repeats, axis=0)[order].tobytes())
            edges = readers[order].searchsorted(np.arange(count + 1)).astype(_NUMBER)
            index.append([name, edges.tobytes()])
    return [index, " ".join(receipt.name for receipt in receipts)]


def find_pieces(
    folder: Folder,
    index: Sequence[Any],
    reader: int,
    guard: Callable[[], AbstractContextManager[None]],
) -> list[FilePiece]:
    """Return a reader's pieces unread, by channel and then origin. Reads go inside ``guard``."""
    files, names = index[0], index[1].split(" ")
    rows = ((name, *np.frombuffer(edges, _NUMBER, 2, 8 * reader).tolist()) for name, edges in files)
    ranges = [_ByteRange(name, _ROW_BYTES * a, _ROW_BYTES * b) for name, a, b in rows if a < b]
    table = _rows_in(_read(folder, ranges))
    entries = table[np.lexsort((table[:, FIRST_ORIGIN], table[:, CHANNEL]))].tolist()
    ahead = _ReadAhead(
        folder, [_ByteRange(names[x[FILE]], x[START], x[STOP]) for x in entries], guard
    )
    return [FilePiece._make([*x[:START], partial(ahead.block, i)]) for i, x in enumerate(entries)]


def _rows_in(tables: Sequence[Array]) -> Array:
    return np.concatenate([np.empty(0, np.uint8), *tables]).view(_NUMBER).reshape(-1, _COLUMNS)


class _ReadAhead:
    """The pieces of one reader, which are fetched several at a time, and neighbours as one."""

    def __init__(
        self,
        folder: Folder,
        ranges: Sequence[_ByteRange],
        guard: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._folder, self._ranges, self._guard = folder, ranges, guard
        self._ahead: dict[int, Array] = {}

    def block(self, number: int) -> Block:
        if number not in self._ahead:
            self._ahead = dict(enumerate(self._fetched(number), number))
        return decode(self._ahead.pop(number))

    def _fetched(self, first: int) -> Iterator[Array]:
        requests: list[list[_ByteRange]] = []
        nbytes = 0
        for own in map(self._ranges.__getitem__, range(first, len(self._ranges))):
            nbytes += own.stop - own.start
            if requests and (nbytes > READ_AHEAD_BYTES or len(requests) > READ_AHEAD_REQUESTS):
                break
            if not requests or requests[-1][-1][::2] != own[:2]:  # It doesn't start at that stop.
                requests.append([])
            requests[-1].append(own)
        with self._guard():
            found = _read(self._folder, [x[0]._replace(stop=x[-1].stop) for x in requests])
        for request, data in zip(requests, found, strict=True):
            at = request[0].start
            yield from (data[own.start - at : own.stop - at] for own in request)


def _read(folder: Folder, ranges: Sequence[_ByteRange]) -> list[Array]:
    """Return the bytes of each range. A remote store is asked for them all at once."""
    if not ranges:
        return []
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
