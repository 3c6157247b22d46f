"""Cut up Thrift's compact encoding, in which Parquet stores its footer and its pages' headers.

A struct is a run of fields, and then a zero byte. A field starts with a byte that holds its type,
and how far its id is from the last one's. Values stay as they are stored until they are needed.
Bytes that break the encoding raise ``ValueError`` or ``IndexError``.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)

# A struct's stored values, by each field's id and type.
StructFields = dict[tuple[int, int], bytes]

# Regular expressions for a stored integer, and for bytes whose length is stored in one byte.
INTEGER = rb"[\x80-\xff]{0,9}+[\x00-\x7f]"
SHORT_BINARY = b"(?:%b)" % b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(128))

_DEEPEST = 64


def header_of(*types: int) -> bytes:
    """Return a regular expression for the first byte of any field that has one of these types."""
    return b"[%b]" % b"".join(rb"\x%x%x" % (step, x) for step in range(1, 16) for x in types)


@lru_cache(maxsize=4096)  # The chunks of a file share most of their counts and codes.
def number(stored: bytes) -> int:
    """Return the value of a stored integer."""
    value = 0
    for byte in reversed(stored):
        value = value << 7 | byte & 127
    return value >> 1 ^ -(value & 1)


def numbers(stored: bytes) -> list[int]:
    """Return the values of a stored list of integers."""
    cursor = ThriftCursor(stored)
    return [number(cursor.take(I64)) for _ in range(cursor.list_of(I16, I32, I64))]


def binary(stored: bytes) -> bytes:
    """Return stored bytes without the length that goes before them."""
    return stored[1:] if stored[0] < 128 else stored[len(ThriftCursor(stored).take(I64)) :]


class ThriftCursor:
    """A position in some encoded bytes. Each method moves it past what it reads."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def fields(self) -> Iterator[tuple[int, int]]:
        """Yield the id and the type of each field of a struct. The caller must read each value."""
        id_ = 0
        while header := self._byte():
            id_ = id_ + (header >> 4) if header > 15 else number(self.take(I16))
            yield id_, header & 15

    def struct(self) -> StructFields:
        return {field: self.take(field[1]) for field in self.fields()}

    def list_of(self, *types: int) -> int:
        """Read the start of a list whose items must be of one of these types, and its length."""
        length, type_ = self._list()
        if length and type_ not in types:
            raise ValueError("a list has items of the wrong type")
        return length

    def take(self, type_: int) -> bytes:
        """Return the next value as it is stored."""
        start = self.at
        self._skip(type_, 0)
        return self.data[start : self.at]

    def _skip(self, type_: int, depth: int) -> None:
        if I16 <= type_ <= I64:
            self._varint()
        elif type_ == BINARY:
            size = self._varint()
            self.at += size
        elif depth > _DEEPEST:
            raise ValueError("its structs are nested too deeply")
        elif type_ == STRUCT:
            if found := _simple_struct().match(self.data, self.at):
                self.at = found.end()
                return
            for _, inner in self.fields():
                self._skip(inner, depth + 1)
        elif type_ in (LIST, SET):
            length, item = self._list()
            self._skip_items(length, [item], depth)
        elif type_ == MAP:
            if length := self._varint():
                self._skip_items(length, list(divmod(self._byte(), 16)), depth)
        elif type_ in (BYTE, DOUBLE):
            self.at += 1 if type_ == BYTE else 8
        elif type_ not in (TRUE, FALSE):  # A field's type is all that is stored of a boolean.
            raise ValueError("a field is of no known type")

    def _skip_items(self, length: int, types: list[int], depth: int) -> None:
        if length > len(self.data) - self.at:
            raise ValueError("a list has more items than there are bytes")
        for _ in range(length):
            for type_ in types:
                self._skip(BYTE if type_ in (TRUE, FALSE) else type_, depth + 1)

    def _list(self) -> tuple[int, int]:
        length, type_ = divmod(self._byte(), 16)
        return self._varint() if length == 15 else length, type_

    def _byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def _varint(self) -> int:
        value = shift = 0
        while (byte := self._byte()) > 127:
            value, shift = value | (byte & 127) << shift, shift + 7
            if shift > 63:
                raise ValueError("a number has more than 64 bits")
        return value | byte << shift


@cache
def _simple_struct() -> re.Pattern[bytes]:
    """Return a pattern for most structs that have no list, which skips them many times faster."""
    scalar = b"|".join(
        [header_of(I16, I32, I64) + INTEGER, header_of(TRUE, FALSE), header_of(BYTE) + b"."]
    )
    field = scalar
    for _ in range(3):  # A column's logical type holds a kind of time, which holds a unit.
        field = rb"%b|%b(?:%b)*\x00" % (scalar, header_of(STRUCT), field)
    return re.compile(rb"(?:%b|%b)*\x00" % (field, header_of(BINARY) + SHORT_BINARY), re.DOTALL)
