"""Find the decoded size of text that newer writers state in a footer, and pyarrow doesn't show.

The footer is in Thrift's compact encoding. Walking all of it in Python would be slow, so a chunk is
found by the numbers that pyarrow does show, and only the fields after those are walked.
"""

import re
from collections.abc import Iterator

import pyarrow.parquet as pq

# Fields 5, 6, 7 and 9 of a ColumnMetaData: its values, its two sizes and its first page's offset.
_CHUNK = re.compile(rb"(?:\x16[\x80-\xff]*[\x00-\x7f]){3}\x26([\x80-\xff]*[\x00-\x7f])")
_PAGE_OFFSET, _SIZE_STATISTICS, _UNENCODED_BYTES = 9, 16, 1
_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 4, 5, 6, 8, 9, 12


class StatedSizes:
    """The ``unencoded_byte_array_data_bytes`` of the column chunks in a serialized footer."""

    def __init__(self, footer: bytes) -> None:
        self._data, self._at = footer, 0
        self._chunks = {found[1]: found.end() for found in _CHUNK.finditer(footer)}

    def of(self, chunk: pq.ColumnChunkMetaData) -> int | None:
        """Return the total length of a chunk's values, or None if the footer doesn't state it."""
        self._at = self._chunks.get(_encoded(chunk.data_page_offset), len(self._data))
        try:
            found = self._find(_SIZE_STATISTICS, _PAGE_OFFSET) and self._find(_UNENCODED_BYTES, 0)
            return self._varint() >> 1 if found else None
        except (IndexError, ValueError):
            return None

    def _find(self, wanted: int, last: int) -> bool:
        """Move to the value of a field of the current struct, and return whether it has that."""
        for number, kind in self._fields(last):
            if number == wanted:
                return True
            self._skip(kind)
        return False

    def _fields(self, number: int) -> Iterator[tuple[int, int]]:
        while header := self._byte():
            number = number + (header >> 4) if header >> 4 else self._varint() >> 1
            yield number, header & 15

    def _skip(self, kind: int) -> None:
        if kind in (_I16, _I32, _I64):
            self._varint()
        elif kind == _BINARY:
            size = self._varint()
            self._at += size
        elif kind == _STRUCT:
            self._find(-1, 0)
        elif kind == _LIST and (header := self._byte()) & 15 >= _I16:
            for _ in range(self._varint() if header >> 4 == 15 else header >> 4):
                self._skip(header & 15)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError(f"no field before the sizes has the type {kind}")

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _varint(self) -> int:
        value = shift = 0
        while (byte := self._byte()) > 127:
            value, shift = value | (byte & 127) << shift, shift + 7
        return value | byte << shift


def _encoded(number: int) -> bytes:
    """Return an integer of 0 or more as Thrift stores it."""
    number, found = abs(number) << 1, bytearray()
    while number > 127:
        found.append(number & 127 | 128)
        number >>= 7
    return bytes([*found, number])
