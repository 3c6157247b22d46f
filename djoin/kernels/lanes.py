"""Intrinsics that work on several values at once, each of which is in a *lane* of a vector.

A number with a bit for each lane picks a row of a table, which says what goes where, so that no
branch depends on the bits. LLVM gives the vectors to whichever instructions the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from djoin.kernels.compiled import BLOCK, address_of, typed_intrinsic

LANES = 8

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SET_FIRST = np.argsort(1 - _BITS, axis=1, kind="stable")  # For each byte, its set bits' numbers.
_SET_BEFORE = np.where(_BITS, _BITS.cumsum(axis=1, dtype=np.int8) - 1, -1)  # -1 for a clear bit.
_HALVES_BEFORE = 2 * _SET_BEFORE[:16, :4].repeat(2, axis=1) + np.arange(LANES) % 2
_BYTE, _HALF_WORD, _WORD = map(ir.IntType, (8, 32, 64))


def _table_row(context: Any, builder: Any, name: str, table: Any, number: Any, item: Any) -> Any:
    """Emit the code that loads a row of a table of small numbers, as a vector of ``item``."""
    data = cgutils.make_bytearray(table.astype(np.int8).tobytes())
    start = context.insert_unique_const(builder.module, name, data)
    row = ir.VectorType(_BYTE, table.shape[1])
    found = builder.load(builder.gep(builder.bitcast(start, row.as_pointer()), [number]), align=1)
    return builder.sext(found, ir.VectorType(item, row.count))


def _in_each_lane(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _HALF_WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_HALF_WORD, lanes)(None))


def _vector_at(context: Any, builder: Any, array_type: Any, array: Any, index: Any, of: Any) -> Any:
    return builder.bitcast(address_of(context, builder, array_type, array, index), of.as_pointer())


@typed_intrinsic
def store_set_lanes(_typer: Any, rows: Any, at: Any, first: Any, byte: Any) -> Any:
    """Write ``first + i`` for each set bit ``i`` from ``rows[at]`` on, and junk to fill eight."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = _table_row(context, builder, "set_first", _SET_FIRST, args[3], _WORD)
        target = _vector_at(context, builder, signature.args[0], args[0], args[1], lanes.type)
        builder.store(builder.add(lanes, _in_each_lane(builder, args[2], LANES)), target, align=1)

    return types.void(rows, types.int64, types.int64, types.int64), emit


@typed_intrinsic
def expand_lanes(_typer: Any, values: Any, at: Any, start: Any, bits: Any) -> Any:
    """Fill integers from ``values[at]``: a clear bit's with zero, and the rest from ``start`` on.

    They are eight, or four if they are words. Processors move half words faster, so a word is two.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        item, array = context.get_data_type(values.dtype), (context, builder, values, args[0])
        table, item = (_HALVES_BEFORE, _HALF_WORD) if item == _WORD else (_SET_BEFORE, item)
        vector = ir.VectorType(item, LANES)
        found = builder.load(_vector_at(*array, args[2], vector), align=1)
        sources = _table_row(context, builder, f"before_{len(table)}", table, args[3], _HALF_WORD)
        inside = builder.and_(sources, sources.type([LANES - 1] * LANES))
        moved = vector(None)
        for lane in map(_HALF_WORD, range(LANES)):
            value = builder.extract_element(found, builder.extract_element(inside, lane))
            moved = builder.insert_element(moved, value, lane)
        is_set = builder.icmp_signed(">=", sources, sources.type(None))
        result = builder.select(is_set, moved, vector(None))
        builder.store(result, _vector_at(*array, args[1], vector), align=1)

    return types.void(values, types.int64, types.int64, types.int64), emit


@typed_intrinsic
def bytes_equal_to(_typer: Any, data: Any, at: Any, byte: Any) -> Any:
    """Return a bit for each of ``BLOCK`` bytes from ``data[at]``, which is set if it is this."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_BYTE, BLOCK)
        found = builder.load(_vector_at(context, builder, data, args[0], args[1], vector), align=1)
        equal = builder.icmp_unsigned("==", found, _in_each_lane(builder, args[2], BLOCK))
        return builder.zext(builder.bitcast(equal, ir.IntType(BLOCK)), _WORD)

    return types.int64(data, types.int64, types.uint8), emit
