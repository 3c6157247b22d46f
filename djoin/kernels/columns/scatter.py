"""Deal a column's values into pieces, reading it once from start to end."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, is_arrow
from djoin.kernels.compiled import (
    BLOCK,
    Array,
    empty,
    fixed_values,
    frozen,
    loop,
    store_at,
    store_bytes_at,
    text_buffers,
)


def scatter(column: Column, places: Array, sizes: Array) -> list[Column] | None:
    """One piece for each place whose size isn't 0. None if the column needs a ``gather``."""
    if not is_arrow(column) or column.null_count:
        return None
    if pa.types.is_large_string(column.type) or pa.types.is_large_binary(column.type):
        return _scatter_text(column, places, sizes)
    if not (pa.types.is_primitive(column.type) and column.type.bit_width in (32, 64)):
        return None
    width, used = column.type.byte_width, np.flatnonzero(sizes)
    buffers, cursors = _allocate(sizes * width, used)
    _deal_values(frozen(fixed_values(column, f"i{width}")), places, cursors)
    return [
        pa.Array.from_buffers(column.type, rows, [None, buffer])
        for rows, buffer in zip(sizes[used].tolist(), buffers, strict=True)
    ]


def _allocate(nbytes: Array, used: Array) -> tuple[Sequence[pa.Buffer], Array]:
    """A buffer of its own for each piece, so that each can be freed alone, and their addresses."""
    buffers = [pa.allocate_buffer(size) for size in nbytes[used].tolist()]
    addresses = np.zeros(len(nbytes), np.int64)
    addresses[used] = [buffer.address for buffer in buffers]
    return buffers, addresses


def _scatter_text(column: pa.Array, places: Array, sizes: Array) -> list[Column]:
    (offsets, data), used = text_buffers(column), np.flatnonzero(sizes)
    starts, nbytes = empty(len(column)), np.zeros(len(sizes), np.int64)
    _place_text(offsets, places, nbytes, starts)
    texts, addresses = _allocate(nbytes + BLOCK, used)
    _deal_text(offsets, data, places, addresses, starts)
    edges, cursors = _allocate(8 * (sizes + 1), used)
    _deal_values(frozen(starts), places, cursors)
    _deal_values(frozen(nbytes[used]), frozen(used), cursors)
    return [
        pa.Array.from_buffers(column.type, rows, [None, edge, text[:size]])
        for rows, size, edge, text in zip(
            sizes[used].tolist(), nbytes[used].tolist(), edges, texts, strict=True
        )
    ]


@loop
def _deal_values(values: Array, places: Array, cursors: Array) -> None:
    for i in range(len(values)):
        place = np.uint64(places[i])
        store_at(cursors[place], values[i])
        cursors[place] += values.itemsize


@loop
def _place_text(offsets: Array, places: Array, nbytes: Array, starts: Array) -> None:
    for i in range(len(places)):
        place = np.uint64(places[i])
        starts[i] = nbytes[place]
        nbytes[place] += offsets[i + 1] - offsets[i]


@loop
def _deal_text(offsets: Array, data: Array, places: Array, addresses: Array, starts: Array) -> None:
    for i in range(len(places)):
        at, length = addresses[np.uint64(places[i])] + starts[i], offsets[i + 1] - offsets[i]
        if length <= BLOCK and offsets[i] + BLOCK <= len(data):
            store_bytes_at(at, data, offsets[i], BLOCK)
        else:
            store_bytes_at(at, data, offsets[i], length)
