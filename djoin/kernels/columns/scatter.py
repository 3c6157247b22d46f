"""Scatters: splits a column among partitions, reading it from start to end.

A gather for each partition would give the same columns, but would jump about in the source.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, is_arrow
from djoin.kernels.compiled import (
    BLOCK,
    Array,
    empty,
    fixed_values,
    loop,
    read_only,
    store_at,
    store_bytes_at,
    text_buffers,
)


def scatter(column: Column, partition_ids: Array, sizes: Array) -> list[Column] | None:
    """Split a column by each row's partition id, keeping the order of the rows.

    ``sizes`` is the number of rows in each partition. Return a column for each partition that has
    any. Only Arrow text and 32- or 64-bit values with no nulls can be scattered. For any other
    column return None, and the caller gathers instead.
    """
    if not is_arrow(column) or column.null_count:
        return None
    if pa.types.is_large_string(column.type) or pa.types.is_large_binary(column.type):
        return _scatter_text(column, partition_ids, sizes)
    if not (pa.types.is_primitive(column.type) and column.type.bit_width in (32, 64)):
        return None
    width, non_empty = column.type.byte_width, np.flatnonzero(sizes)
    buffers, cursors = _allocate(sizes * width, non_empty)
    _scatter_values(read_only(fixed_values(column, f"i{width}")), partition_ids, cursors)
    return [
        pa.Array.from_buffers(column.type, rows, [None, buffer])
        for rows, buffer in zip(sizes[non_empty].tolist(), buffers, strict=True)
    ]


def _allocate(nbytes: Array, non_empty: Array) -> tuple[Sequence[pa.Buffer], Array]:
    """Return a buffer for each non-empty partition, and their addresses by partition id.

    The buffers are separate so that each can be freed on its own.
    """
    buffers = [pa.allocate_buffer(size) for size in nbytes[non_empty].tolist()]
    addresses = np.zeros(len(nbytes), np.int64)
    addresses[non_empty] = [buffer.address for buffer in buffers]
    return buffers, addresses


def _scatter_text(column: pa.Array, partition_ids: Array, sizes: Array) -> list[Column]:
    (offsets, data), non_empty = text_buffers(column), np.flatnonzero(sizes)
    starts, nbytes = empty(len(column)), np.zeros(len(sizes), np.int64)
    _measure_text(offsets, partition_ids, nbytes, starts)
    text_data, addresses = _allocate(nbytes + BLOCK, non_empty)
    _copy_text(offsets, data, partition_ids, addresses, starts)
    offset_buffers, cursors = _allocate(8 * (sizes + 1), non_empty)
    _scatter_values(read_only(starts), partition_ids, cursors)
    # Arrow's offsets have one more entry than there are rows: the total size.
    _scatter_values(read_only(nbytes[non_empty]), read_only(non_empty), cursors)
    return [
        pa.Array.from_buffers(column.type, rows, [None, offset_buffer, text[:size]])
        for rows, size, offset_buffer, text in zip(
            sizes[non_empty].tolist(),
            nbytes[non_empty].tolist(),
            offset_buffers,
            text_data,
            strict=True,
        )
    ]


@loop
def _scatter_values(values: Array, partition_ids: Array, cursors: Array) -> None:
    """Write each value at its partition's cursor, a memory address, and advance that cursor."""
    for i in range(len(values)):
        partition = np.uint64(partition_ids[i])
        store_at(cursors[partition], values[i])
        cursors[partition] += values.itemsize


@loop
def _measure_text(offsets: Array, partition_ids: Array, nbytes: Array, starts: Array) -> None:
    """Add up each partition's bytes, and fill in where each row's text starts within them."""
    for i in range(len(partition_ids)):
        partition = np.uint64(partition_ids[i])
        starts[i] = nbytes[partition]
        nbytes[partition] += offsets[i + 1] - offsets[i]


@loop
def _copy_text(
    offsets: Array, data: Array, partition_ids: Array, addresses: Array, starts: Array
) -> None:
    """Copy each row's text to its start in its partition's buffer."""
    for i in range(len(partition_ids)):
        at, length = addresses[np.uint64(partition_ids[i])] + starts[i], offsets[i + 1] - offsets[i]
        if length <= BLOCK and offsets[i] + BLOCK <= len(data):
            store_bytes_at(at, data, offsets[i], BLOCK)
        else:
            store_bytes_at(at, data, offsets[i], length)
