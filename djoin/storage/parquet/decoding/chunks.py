"""Read a column chunk's bytes, check its pages' headers and checksums, and decompress the pages."""

import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import cramjam
import numpy as np
import pyarrow as pa

from djoin.kernels.compiled import Array, empty
from djoin.kernels.parquet import headers
from djoin.kernels.parquet.access import PADDING
from djoin.kernels.parquet.values import CODED, NO_NULLS, PLACED, PLAIN, PREFIXED, RUNS
from djoin.storage.parquet.metadata import ChunkMetadata

# The spare bytes that an output needs before its first row, for the levels of a placed page.
HEADROOM = 64

_FEWEST_PAGE_ROWS = 1000  # Arrow is faster on smaller pages, since each costs a step in Python.
_LARGEST_CHUNK = 2**31 - 1
_GREATEST_EXPANSION = 64  # A chunk may grow this much, even if its footer says less.

_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_FORMS = {_PLAIN: PLAIN, _PLAIN_DICTIONARY: CODED, _RLE_DICTIONARY: CODED, _RLE: RUNS}


class DamagedError(Exception):
    """A chunk breaks the format. The message says how."""


class UnusualError(Exception):
    """A chunk turns out to be one for Arrow's reader."""


def _zstd_into(source: memoryview, target: memoryview) -> int:
    # Arrow's is faster than cramjam's, and raises unless it gets exactly this many bytes.
    target[:] = memoryview(pa.decompress(source, len(target), "zstd")).cast("B")
    return len(target)


# By the format's names. Each fills a buffer, and returns how many bytes it wrote.
CODECS: dict[str, Callable[[Any, Any], int]] = {
    "SNAPPY": cramjam.snappy.decompress_raw_into,
    "ZSTD": _zstd_into,
}


def among_kept(sizes: Sequence[int], rows: Array) -> tuple[Array, Array]:
    """Return which runs hold any of these ascending rows, and the rows' numbers in those runs."""
    lengths = np.array(sizes, np.int64)
    counts = np.diff(np.searchsorted(rows, np.cumsum(lengths)), prepend=0)
    if counts.all():
        return counts > 0, rows
    return counts > 0, rows - np.repeat(np.cumsum(lengths * (counts == 0)), counts)


class _Page(NamedTuple):
    start: int  # In the chunk's stored bytes.
    stop: int
    size: int  # Once it is decompressed.
    rows: int
    form: int
    levels: int  # The bytes of definition levels, or PREFIXED or NO_NULLS.
    skipped: int  # The bytes of repetition levels before those, which say nothing in a flat column.
    is_compressed: bool


class Pages(NamedTuple):
    """A chunk's decompressed bytes, and tables of its pages for ``kernels.parquet.values``."""

    data: Array
    dictionary: Array  # One plain page, which has no rows if the chunk has no dictionary.
    table: Array
    has_levels: bool  # Some page's levels are still to be read, so it may have nulls.


class ColumnChunk:
    """One flat column of one row group, as it is stored. Its pages are known to hold ``rows``."""

    def __init__(self, stream: Any, column: ChunkMetadata, nullable: bool) -> None:
        self.rows, self._nullable, self._codec = column.num_values, nullable, column.compression
        self.picked: Array | None = None  # The wanted rows among those of its pages, if not all.
        where = column.byte_range
        self._stored = empty(len(where) + PADDING, np.uint8)
        stream.seek(where.start)
        if stream.readinto(self._stored[: len(where)]) != len(where):
            raise DamagedError("the file ends inside it")
        self._dictionary = _Page(0, 0, 0, 0, PLAIN, NO_NULLS, 0, False)
        self._pages: list[_Page] = []
        for number, header in enumerate(self._headers(len(where))):
            page = self._page(header)
            if header[headers.TYPE] != headers.DICTIONARY_PAGE:
                self._pages.append(page)
            elif number:
                raise DamagedError("a dictionary isn't its first page")
            else:
                self._dictionary = page
        self._size = self._dictionary.size + sum(page.size for page in self._pages)
        if self._size > max(column.total_uncompressed_size, _GREATEST_EXPANSION * len(where)):
            raise DamagedError("its pages claim more bytes than the footer does")
        if max(self._size, len(where)) > _LARGEST_CHUNK:
            raise UnusualError

    def keep(self, rows: Array) -> None:
        """Drop the pages that have none of these ascending rows, and set ``picked``."""
        flags, self.picked = among_kept([page.rows for page in self._pages], rows)
        self._pages = list(compress(self._pages, flags))
        self.rows = sum(page.rows for page in self._pages)
        self._size = self._dictionary.size + sum(page.size for page in self._pages)

    @property
    def is_all_coded(self) -> bool:
        return all(page.form == CODED for page in self._pages)

    def decompressed(self, out: memoryview | None = None, width: int = 0) -> Pages:
        """Decompress the pages.

        ``out`` has ``HEADROOM`` bytes, which are kept, and then room for the rows' values, of
        ``width`` bytes each. Plain pages without nulls go straight there, and become ``PLACED``.
        """
        is_stored = self._codec == "UNCOMPRESSED"
        data = self._stored if is_stored else empty(self._size + PADDING, np.uint8)
        stored, scratch = self._stored.data, data.data
        rows: list[tuple[int, ...]] = []
        at, end, has_levels = 0, HEADROOM, False
        for page in (self._dictionary, *self._pages):
            start, stop, size, count, form, levels, skipped, _ = page
            at, source = start if is_stored else at, stored[start:stop]
            target = scratch[at : at + size]
            all_valid = (
                b"" if levels == NO_NULLS else _levels_without_nulls(count, levels == PREFIXED)
            )
            may_be_full = levels < 0 or levels == len(all_valid)
            end += count * width if rows else 0
            is_bare = may_be_full and not skipped and size == len(all_valid) + count * width
            if is_stored:
                pass
            elif out is None or not (rows and form == PLAIN and is_bare):
                self._decompress(page, source, target)
            elif self._place(page, source, target, out[end - size : end], all_valid):
                rows.append((at, at, count, count, NO_NULLS, PLACED))
                continue
            if may_be_full and target[skipped : skipped + len(all_valid)] == all_valid:
                levels, skipped = NO_NULLS, skipped + len(all_valid)
            has_levels |= levels != NO_NULLS
            rows.append((at + skipped, at + size, count, count, levels, form))
            at += size
        table = np.array(rows, np.int64)
        return Pages(data, table[:1], table[1:], has_levels)

    def _place(
        self, page: _Page, source: memoryview, target: memoryview, place: memoryview, levels: bytes
    ) -> bool:
        """Decompress a page into its place in the output, and return whether it has these levels.

        If not, it is moved to ``target``. The levels land on the rows before, which are put back.
        """
        kept = bytes(place[: len(levels)])
        self._decompress(page, source, place)
        if not (fits := place[: len(levels)] == levels):
            target[:] = place
        place[: len(levels)] = kept
        return fits

    def _decompress(self, page: _Page, source: memoryview, target: memoryview) -> None:
        if not page.is_compressed:
            target[:] = source
            return
        if page.levels > 0 or page.skipped:  # Version 2 leaves its levels uncompressed.
            head = page.skipped + max(page.levels, 0)
            target[:head] = source[:head]
            source, target = source[head:], target[head:]
        try:
            size = CODECS[self._codec](source, target) if len(target) else 0
        except (cramjam.DecompressionError, OSError) as error:
            raise DamagedError(f"a page doesn't decompress ({error})") from error
        if size != len(target):
            raise DamagedError("a page is shorter than its header says")

    def _headers(self, size: int) -> list[list[int]]:
        table = np.empty((min(self.rows // _FEWEST_PAGE_ROWS, size) + 8, headers.COLUMNS), np.int64)
        count = headers.scan_pages(self._stored, size, self.rows, table)
        if count == headers.UNUSUAL:
            raise UnusualError
        if count == headers.DAMAGED:
            raise DamagedError(f"its pages' headers don't describe {self.rows:,} rows")
        found: list[list[int]] = table[:count].tolist()
        return found

    def _page(self, header: list[int]) -> _Page:
        start, kind, size, stored_size, checksum, _, rows, encoding, level_encoding = header[:9]
        stop, levels, skipped = start + stored_size, NO_NULLS, 0
        is_compressed = self._codec != "UNCOMPRESSED"
        if (
            checksum != headers.ABSENT
            and zlib.crc32(self._stored.data[start:stop]) != checksum % 2**32
        ):
            raise DamagedError("a page fails its checksum")
        if kind == headers.DATA_PAGE_V2:
            encoding, levels, skipped, flag = header[9:]
            is_compressed &= flag != 0
            if min(levels, skipped) < 0 or levels + skipped > min(size, stored_size):
                raise DamagedError("a page's levels don't fit in it")
            if not self._nullable:
                levels, skipped = NO_NULLS, skipped + levels
        elif kind == headers.DICTIONARY_PAGE:
            encoding = _PLAIN if encoding in (_PLAIN, _PLAIN_DICTIONARY) else -1
        elif self._nullable:
            if level_encoding != _RLE:
                raise UnusualError
            levels = PREFIXED
        if encoding not in _FORMS:
            raise UnusualError
        size = size if is_compressed else stored_size
        return _Page(start, stop, size, rows, _FORMS[encoding], levels, skipped, is_compressed)


@lru_cache(maxsize=64)
def _levels_without_nulls(rows: int, is_prefixed: bool) -> bytes:
    """Return the levels that writers give a page with no nulls: one run of ones."""
    header, run = rows << 1, bytearray()
    while header > 127:
        run.append(header & 127 | 128)
        header >>= 7
    run += bytes([header, 1])
    return (len(run).to_bytes(4, "little") if is_prefixed else b"") + bytes(run)
