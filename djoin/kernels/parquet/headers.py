"""Read a page's header from Thrift's compact encoding.

A header is a struct of integers, with one inner struct that depends on the page's type. It becomes
an array. Item ``n`` holds the header's field ``n``, and item ``INNER + n`` the inner struct's. A
field that is absent is ``ABSENT``.
"""

import numpy as np

from djoin.kernels.compiled import Array, loop
from djoin.kernels.parquet.access import varint_at

# The items. INNER has the inner struct's number, and the last four are those of version 2.
TYPE, SIZE, STORED_SIZE, CHECKSUM, INNER, COUNT, ENCODING, LEVEL_ENCODING = range(1, 9)
V2_ENCODING, DEFINITION_BYTES, REPETITION_BYTES, IS_COMPRESSED = range(9, 13)
ITEMS = INNER + 8
ABSENT = -(2**32)

DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = range(4)
DAMAGED, UNUSUAL = -1, -2

_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12
_LAST_FIELD = 8  # Of any struct in a header. A later version of the format may add more.


@loop
def read_header(data: Array, at: int, stop: int, header: Array) -> int:
    """Read one header into an array. Return where it ends, or ``DAMAGED`` or ``UNUSUAL``."""
    for item in range(ITEMS):
        header[item] = ABSENT
    depth = field = 0
    outer = 0  # The numbers of the fields that are open, a byte each.
    while at < stop:
        byte = data[np.uint64(at)]
        at += 1
        if byte == 0:
            if depth == 0:
                return at
            depth, field, outer = depth - 1, outer & 255, outer >> 8
            continue
        field += byte >> 4
        kind, value = byte & 15, 0
        if byte < 16:  # The field's number is given whole.
            value, at = varint_at(data, at, stop)
            field = value >> 1 ^ -(value & 1)
        if not 0 < field < 256 or depth > 3:
            return DAMAGED
        if kind == _STRUCT:
            if depth == 0 and field <= _LAST_FIELD:
                if header[INNER] != ABSENT:
                    return UNUSUAL
                header[INNER] = field
            depth, field, outer = depth + 1, 0, outer << 8 | field
            continue
        if _I16 <= kind <= _I64 or kind == _BINARY:
            value, at = varint_at(data, at, stop)
        elif kind != _TRUE and kind != _FALSE:
            return UNUSUAL if field > _LAST_FIELD and 0 < kind < _STRUCT else DAMAGED
        if kind == _BINARY:
            if not 0 <= value <= stop - at:
                return DAMAGED
            at += value
        elif field < (ITEMS - INNER if depth else INNER) and outer <= _LAST_FIELD:
            is_flag = outer == DATA_PAGE_V2 + 5 and field == 7
            if kind == _I32 and not is_flag:
                header[depth * INNER + field] = (value & 0xFFFFFFFF) >> 1 ^ -(value & 1)
            elif kind <= _FALSE and is_flag:
                header[INNER + field] = kind == _TRUE
    return DAMAGED
