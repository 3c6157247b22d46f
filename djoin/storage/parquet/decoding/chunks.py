"""Read a column's chunks, check their pages' headers and checksums, and decompress the pages.

Python takes a few steps for each chunk, and with Snappy none for a page. Threads that each took a
step for every page would spend their time waiting for the GIL.
"""

import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from djoin.kernels.compiled import Array, empty, read_only
from djoin.kernels.parquet import headers, pages, snappy
from djoin.kernels.parquet.access import PADDING
from djoin.storage.parquet.metadata import ChunkMetadata

_FEWEST_PAGE_ROWS = 1000  # Arrow reads a column whose pages are smaller.
_MOST_BYTES = 2**31 - 1
_GREATEST_EXPANSION = 64  # A chunk may grow this much, even if its footer says less.
_MOST_KEPT_BYTES = 24 * 2**20  # Of the buffer that a thread keeps for the next column.

_NONE_PICKED = read_only(np.empty(0, np.int64))
_of_thread = threading.local()

_DAMAGE = {
    headers.DAMAGED: "its pages' headers don't describe {rows:,} rows",
    pages.LATE_DICTIONARY: "a dictionary isn't its first page",
    pages.MISFIT_LEVELS: "a page's levels don't fit in it",
    pages.OVERSIZED: "its pages claim more bytes than the footer does",
}


class DamagedError(Exception):
    """A chunk breaks the format. The message says how."""


class UnusualError(Exception):
    """A chunk turns out to be one for Arrow's reader."""


class Pages(NamedTuple):
    """Some chunks' decompressed bytes, with tables of pages as in ``kernels.parquet.pages``."""

    data: Array
    dictionaries: Array  # As plain pages.
    table: Array  # The data pages.
    has_levels: bool  # Some page's levels are still to be read, so it may have nulls.
    picked: Array | None  # The wanted rows among those of ``table``, if not all.
    rows: int  # Of ``table``.


def read_pages(
    stream: Any, chunks: Sequence[ChunkMetadata], nullable: bool, picked: Array | None
) -> Pages:
    """Read some chunks of one flat column and one codec. Their pages are known to hold their rows.

    Given the ascending numbers of ``picked`` rows, it leaves out the pages that have none of them.
    The pages last only until this thread's next call.
    """
    stored, end, listed = _stored_pages(stream, chunks, nullable)
    table, wanted = np.empty_like(listed), _NONE_PICKED if picked is None else read_only(picked)
    dictionaries, count, size, rows = pages.arrange(listed, wanted, table)
    if picked is not None and count < len(listed):
        is_data = listed[:, pages.FORM] != pages.DICTIONARY
        picked = among_kept(listed[is_data, pages.ROWS], picked)[1]
    if end + size > _MOST_BYTES:
        raise UnusualError
    table = table[:count]
    try:
        data = CODECS[chunks[0].compression](stored, range(end, end + size), table)
    except OSError as error:
        raise DamagedError(f"a page doesn't decompress ({error})") from error
    has_levels = pages.skip_full_levels(data, table)
    return Pages(data, table[:dictionaries], table[dictionaries:], has_levels, picked, rows)


def among_kept(sizes: Sequence[int] | Array, rows: Array) -> tuple[Array, Array]:
    """Return which runs hold any of these ascending rows, and the rows' numbers in those runs."""
    if len(sizes) == 1:
        return np.array([len(rows) > 0]), rows
    lengths = np.array(sizes, np.int64)
    counts = np.searchsorted(rows, lengths.cumsum())
    counts[1:] -= counts[:-1].copy()
    if not (dropped := lengths * (counts == 0)).any():
        return counts > 0, rows
    return counts > 0, rows - np.repeat(dropped.cumsum(), counts)


def _stored_pages(
    stream: Any, chunks: Sequence[ChunkMetadata], nullable: bool
) -> tuple[Array, int, Array]:
    """Return a buffer that starts with the chunks, their end, and the table of their pages there.

    With Snappy, the buffer goes on with room for what the footer says that they decompress to.
    """
    at, places = 0, []
    nbytes = sum(len(chunk.byte_range) for chunk in chunks)
    if chunks[0].compression == "SNAPPY":
        claimed = sum(chunk.total_uncompressed_size for chunk in chunks)
        nbytes += min(claimed, snappy.GREATEST_EXPANSION * nbytes, _MOST_BYTES)
    stored = _buffer(nbytes + PADDING)
    for chunk in chunks:
        size = len(chunk.byte_range)
        stream.seek(chunk.byte_range.start)
        if stream.readinto(stored[at : at + size]) != size:
            raise DamagedError("the file ends inside it")
        room = max(chunk.total_uncompressed_size, _GREATEST_EXPANSION * size)
        places.append((at, at + size, chunk.num_values, room))
        at += size
    rows = sum(chunk.num_values for chunk in chunks)
    most = min(rows // _FEWEST_PAGE_ROWS, at) + 8 * len(chunks)
    table, header = np.empty((most, pages.COLUMNS), np.int64), np.empty(headers.ITEMS, np.int64)
    is_compressed = chunks[0].compression != "UNCOMPRESSED"
    count = pages.list_pages(stored, np.array(places), nullable, is_compressed, header, table)
    if count == headers.UNUSUAL:
        raise UnusualError
    if count < 0:
        raise DamagedError(_DAMAGE[count].format(rows=rows))
    table = table[:count]
    for number, checksum in enumerate(table[:, pages.CHECKSUM].tolist()):
        if checksum >= 0 and checksum != zlib.crc32(
            stored.data[table[number, pages.START] : table[number, pages.STOP]]
        ):
            raise DamagedError("a page fails its checksum")
    return stored, at, table


def _buffer(nbytes: int) -> Array:
    """Return the buffer that this thread last used if it will do, as it is still in the cache."""
    if nbytes > _MOST_KEPT_BYTES:
        return empty(nbytes, np.uint8)
    if len(getattr(_of_thread, "buffer", ())) < nbytes:
        _of_thread.buffer = empty(min(2 * nbytes, _MOST_KEPT_BYTES), np.uint8)
    return _of_thread.buffer[:nbytes]  # type: ignore[no-any-return]


def _from_snappy(stored: Array, room: range, table: Array) -> Array:
    # The footer's size counts the pages' headers, which are longer than the gaps between them.
    if room.stop + snappy.ALIGNMENT * len(table) + PADDING > len(stored):
        raise UnusualError
    if not snappy.decompress(stored, table, room.start):
        raise DamagedError("a page doesn't decompress")
    return stored


def _from_zstd(stored: Array, room: range, table: Array) -> Array:
    data = empty(len(room) + PADDING, np.uint8)
    source, target, at = stored.data, data.data, 0
    for start, stop, size, raw in table[
        :, [pages.START, pages.STOP, pages.SIZE, pages.RAW]
    ].tolist():
        target[at : at + raw] = source[start : start + raw]
        if size > raw:
            # This raises unless it gets exactly this many bytes.
            found = pa.decompress(source[start + raw : stop], size - raw, "zstd")
            target[at + raw : at + size] = memoryview(found).cast("B")
        at += size
    table[:, pages.STOP] = table[:, pages.SIZE].cumsum()
    table[:, pages.START] = table[:, pages.STOP] - table[:, pages.SIZE]
    return data


# By the format's names. Each returns the pages' decompressed bytes, and points their table there.
# The range is where those would lie after the stored bytes.
CODECS: dict[str, Callable[[Array, range, Array], Array]] = {
    "UNCOMPRESSED": lambda stored, room, table: stored,
    "SNAPPY": _from_snappy,
    "ZSTD": _from_zstd,
}
