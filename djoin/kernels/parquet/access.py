"""Read integers from a buffer of bytes, and copy parts of it.

Numba's bounds checks don't see inside an intrinsic. So the functions here also index the ends
of what they touch, which compiles to nothing unless those checks are on.
"""

import numpy as np

from djoin.kernels.compiled import BLOCK, Array, copy_bytes, load_word, loop, mover

PADDING = BLOCK  # Words and blocks are read whole, even where a page ends inside one.
WORD = 8

_move_block, _move_word = mover(BLOCK), mover(WORD)


@loop
def word_at(data: Array, at: int) -> int:
    """Return the eight bytes at ``data[at]`` as a signed little-endian integer."""
    _ = data[np.uint64(at)], data[np.uint64(at + 7)]
    return np.int64(load_word(data, at))  # type: ignore[return-value]


@loop
def copy(target: Array, at: int, source: Array, start: int, count: int) -> None:
    """Copy ``count`` bytes, at least one, from ``source[start]`` to ``target[at]``."""
    _ = source[np.uint64(start)], source[np.uint64(start + count - 1)]
    _ = target[np.uint64(at)], target[np.uint64(at + (count - 1) // target.itemsize)]
    copy_bytes(target, at, source, start, count)


@loop
def move_block(data: Array, at: int, start: int) -> None:
    """Copy ``BLOCK`` bytes from ``data[start]`` to ``data[at]``, reading all before it writes."""
    _ = data[np.uint64(start)], data[np.uint64(start + BLOCK - 1)]
    _ = data[np.uint64(at)], data[np.uint64(at + BLOCK - 1)]
    _move_block(data, at, start)


@loop
def move_word(data: Array, at: int, start: int) -> None:
    """Do as ``move_block`` does, for ``WORD`` bytes."""
    _ = data[np.uint64(start)], data[np.uint64(start + WORD - 1)]
    _ = data[np.uint64(at)], data[np.uint64(at + WORD - 1)]
    _move_word(data, at, start)


@loop
def varint_at(data: Array, at: int, stop: int) -> tuple[int, int]:
    """Return an integer of seven bits a byte, and where it ends: after ``stop`` if it is cut."""
    value = shift = 0
    while at < stop and shift < 64:
        byte = data[np.uint64(at)]
        value |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if byte < 128:
            return value, at
    return 0, stop + 1
