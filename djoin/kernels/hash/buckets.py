"""The hash that assigns rows to partitions: Iceberg's 32-bit Murmur3, extended to every key type.

It depends on a key's value alone, never on its type or on the process, so equal keys of both sides
get the same partition id on every worker. A hash partition of a stored dataset is called a bucket.
Stored datasets rely on this hash, so it must not change. ``docs/format.md`` specifies it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, is_arrow, objects, plain_values
from djoin.kernels.columns.uuids import UUID, uuid_bytes
from djoin.kernels.columns.values import NULL, holds_null
from djoin.kernels.compiled import Array, empty, kernel, loop, read_only, text_buffers
from djoin.kernels.keys.domains import kind_of_type, ticks_per_second
from djoin.kernels.keys.normalized_keys import decoded, floats, integers, null_mask
from djoin.kernels.keys.stable_bytes import stable_bytes

_U32, _U64 = np.uint32, np.uint64


def buckets(columns: Sequence[Column], count: int) -> Array:
    """Return each row's partition id among ``count``, from its key columns. A null key gets 0."""
    return partition_ids(key_hashes(columns)[0], count)


def partition_ids(hashes: Array, count: int) -> Array:
    """Return the partition id of each hash: its low 31 bits modulo ``count``, as in Iceberg."""
    ids = empty(len(hashes))
    _modulo(read_only(hashes), count, ids)
    return ids


def subpartition_ids(hashes: Array, count: int) -> Array:
    """Return ids that split the rows of one partition further.

    The hashes are hashed again, since those of one partition all share a remainder.
    """
    return partition_ids(_hash_words(hashes.astype(np.int64)), count)


def key_hashes(columns: Sequence[Column]) -> tuple[Array, Array | None]:
    """Return each row's key hash, and a mask of the null keys or None if there are none.

    A key with a null in any column is null, and its hash is 0.
    """
    hashes, nulls = hash_column(columns[0])
    for column in columns[1:]:
        more, more_nulls = hash_column(column)
        hashes = _hash_words(hashes.astype(np.int64) | (more.astype(np.int64) << 32))
        if more_nulls is not None:
            nulls = more_nulls if nulls is None else nulls | more_nulls
    if nulls is not None:
        hashes[nulls] = 0
    return hashes, nulls


def value_hashes(keys: Sequence[Any]) -> tuple[Array, Array | None]:
    """Return what ``key_hashes`` does, for a bag's keys. A composite key is a tuple there."""
    types = set(map(type, keys))
    if tuple in types:
        keys = [NULL if holds_null(key) else key for key in keys]
    if types == {int} and min(keys) >= -(2**63) and max(keys) < 2**63:
        return key_hashes([pa.array(keys, pa.int64())])
    return key_hashes([objects(keys)])


def hash_column(column: Column) -> tuple[Array, Array | None]:
    """Return each value's hash, and a mask of the nulls or None. A null's hash is arbitrary."""
    column = decoded(column)
    if is_arrow(column) and pa.types.is_decimal(column.type):
        column = _whole_decimals_as_integers(column)
    if is_arrow(column) and column.type == UUID:
        column = uuid_bytes(column)
    kind = kind_of_type(column.type) if is_arrow(column) else None
    if kind is None or pa.types.is_decimal(column.type):
        encoded = [None if v is NULL else stable_bytes(v) for v in plain_values(column)]
        column, kind = pa.array(encoded, pa.large_binary()), "bytes"
    if kind not in ("text", "bytes"):
        return _hash_words(_as_words(column)), null_mask(column)
    hashes = empty(len(column), _U32)
    _murmur_bytes(*text_buffers(column), hashes)
    return hashes, null_mask(column)


def _whole_decimals_as_integers(column: pa.Array) -> pa.Array:
    """Cast decimals to int64 if that is exact, so that they hash in compiled code."""
    try:
        return column.cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return column


def _as_words(column: pa.Array) -> Array:
    """Return each number or time as the same eight bytes that ``stable_bytes`` gives it."""
    if pa.types.is_floating(column.type):
        return _float_words(read_only(floats(column)))
    values = integers(column)
    if not pa.types.is_temporal(column.type):
        return values
    ticks = ticks_per_second(column.type)
    wanted = 1 if pa.types.is_date(column.type) else 10**6
    return values // (ticks // wanted) if ticks > wanted else values * (wanted // ticks)


def _hash_words(words: Array) -> Array:
    hashes = empty(len(words), _U32)
    _murmur_words(read_only(words), hashes)
    return hashes


@kernel
def _float_words(values: Array) -> Array:
    """Return each float's bits, or its integer if it is whole, so that 1.0 hashes as 1 does."""
    words = values.view(np.int64).copy()
    for i, value in enumerate(values):
        if value == np.floor(value) and -(2.0**63) <= value < 2.0**64:
            words[i] = np.int64(value if value < 2.0**63 else value - 2.0**64)
    return words


@loop
def _rotate_left(value: np.uint32, bits: int) -> np.uint32:
    return _U32(_U32(value << _U32(bits)) | _U32(value >> _U32(32 - bits)))


@loop
def _mix_block(block: np.uint32) -> np.uint32:
    return _U32(_rotate_left(_U32(block * _U32(0xCC9E2D51)), 15) * _U32(0x1B873593))


@loop
def _mix_state(state: np.uint32, block: np.uint32) -> np.uint32:
    return _U32(_rotate_left(_U32(state ^ _mix_block(block)), 13) * _U32(5) + _U32(0xE6546B64))


@loop
def _finalize(state: np.uint32, length: int) -> np.uint32:
    state = _U32(state ^ _U32(length))
    state = _U32(_U32(state ^ (state >> _U32(16))) * _U32(0x85EBCA6B))
    state = _U32(_U32(state ^ (state >> _U32(13))) * _U32(0xC2B2AE35))
    return _U32(state ^ (state >> _U32(16)))


@loop
def _murmur_words(words: Array, hashes: Array) -> None:
    for i in range(len(words)):
        hashes[i] = _finalize(
            _mix_state(_mix_state(_U32(0), _U32(words[i])), _U32(words[i] >> 32)), 8
        )


@loop
def _load_block(data: Array, start: int, length: int) -> np.uint32:
    """Read up to four bytes as one of Murmur3's little-endian blocks."""
    block = _U32(0)
    for i in range(length):
        block = _U32(block | _U32(_U32(data[np.uint64(start + i)]) << _U32(8 * i)))
    return block


@loop
def _murmur_bytes(offsets: Array, data: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        at, stop = offsets[row], offsets[row + 1]
        state = _U32(0)
        while at + 4 <= stop:
            state = _mix_state(state, _load_block(data, at, 4))
            at += 4
        state = _U32(state ^ _mix_block(_load_block(data, at, stop - at)))
        hashes[row] = _finalize(state, stop - offsets[row])


@loop
def _modulo(hashes: Array, count: int, ids: Array) -> None:
    """Fill ``ids`` with the low 31 bits of each hash modulo ``count``.

    This is Lemire's method. It is exact, and its multiplications vectorise where a division would
    not.
    """
    divisor, half = _U64(count), _U64(32)
    inverse = _U64(2**64 - 1) // divisor + _U64(1)
    for i in range(len(hashes)):
        fraction = inverse * _U64(hashes[i] & _U32(0x7FFFFFFF))
        carry = (_U64(_U32(fraction)) * divisor) >> half
        ids[i] = ((fraction >> half) * divisor + carry) >> half
