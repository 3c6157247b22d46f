"""Scatters: orders a column by partition, reading it from start to end.

A gather would give the same column, but would jump about in the source.
"""

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, is_arrow
from djoin.kernels.compiled import (
    BLOCK,
    Array,
    copy_bytes,
    empty,
    fixed_values,
    loop,
    read_only,
    text_buffers,
)


def scatter(column: Column, partition_ids: Array, starts: Array) -> Column | None:
    """Order a column by each row's partition id, and within a partition keep the rows' order.

    ``starts`` has the first row of each partition in the result. Only Arrow text and 32- or 64-bit
    values with no nulls can be scattered. For any other column return None.
    """
    if not is_arrow(column) or column.null_count:
        return None
    if pa.types.is_large_string(column.type) or pa.types.is_large_binary(column.type):
        buffers = _scatter_text(column, partition_ids, starts)
    elif pa.types.is_primitive(column.type) and column.type.bit_width in (32, 64):
        values = read_only(fixed_values(column, f"i{column.type.byte_width}"))
        buffers = [empty(len(values), values.dtype)]
        _scatter_values(values, partition_ids, starts.copy(), *buffers)
    else:
        return None
    return pa.Array.from_buffers(column.type, len(column), [None, *map(pa.py_buffer, buffers)])


def _scatter_text(column: pa.Array, partition_ids: Array, starts: Array) -> list[Array]:
    (offsets, data), nbytes = text_buffers(column), np.zeros(len(starts), np.int64)
    _measure_text(offsets, partition_ids, nbytes)
    ends = nbytes.cumsum()
    new_offsets, new_data = empty(len(column) + 1), empty(int(ends[-1]), np.uint8)
    new_offsets[-1] = ends[-1]
    cursors = np.stack([starts, ends - nbytes, ends], axis=1)
    _copy_text(offsets, data, partition_ids, cursors, new_offsets, new_data)
    return [new_offsets, new_data]


@loop
def _scatter_values(values: Array, partition_ids: Array, cursors: Array, out: Array) -> None:
    """Write each value at its partition's cursor, and advance that cursor."""
    for i in range(len(values)):
        partition = np.uint64(partition_ids[i])
        out[np.uint64(cursors[partition])] = values[i]
        cursors[partition] += 1


@loop
def _measure_text(offsets: Array, partition_ids: Array, nbytes: Array) -> None:
    for i in range(len(partition_ids)):
        nbytes[np.uint64(partition_ids[i])] += offsets[i + 1] - offsets[i]


@loop
def _copy_text(
    offsets: Array,
    data: Array,
    partition_ids: Array,
    cursors: Array,
    new_offsets: Array,
    new_data: Array,
) -> None:
    """Copy each row's text. A partition's cursor is its next row, its next byte and its end."""
    for i in range(len(partition_ids)):
        cursor, length = cursors[np.uint64(partition_ids[i])], offsets[i + 1] - offsets[i]
        at = new_offsets[np.uint64(cursor[0])] = cursor[1]
        if length <= BLOCK and offsets[i] + BLOCK <= len(data) and at + BLOCK <= cursor[2]:
            copy_bytes(new_data, at, data, offsets[i], BLOCK)
        else:
            copy_bytes(new_data, at, data, offsets[i], length)
        cursor[0] += 1
        cursor[1] += length
