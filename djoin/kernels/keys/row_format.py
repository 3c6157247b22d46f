"""Packs a row's key columns into one byte string, whose byte order is the order of the keys.

The columns follow one another, each written like this:

- Each word or text opens with a byte that is 1 for a null and otherwise 0, which puts nulls last.
- A word follows as eight big-endian bytes, with its sign bit flipped so that negatives come first.
- Text follows with 0xFF after each of its zero bytes, and two zero bytes at its end, so that no
  encoded text is a prefix of another.
- A descending column has every bit flipped, except in the opening byte.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from djoin.kernels.compiled import Array, empty, loop, read_only, store_at, swap_bytes


@dataclass(frozen=True)
class EncodedColumn:
    """One encoded key column, ready to pack.

    It has either ``words``, with an array for each word of a value, or ``text``, as offsets and
    bytes. ``nulls`` masks the null rows, and is None if there are none.
    """

    nulls: Array | None
    words: Sequence[Array] = ()
    text: tuple[Array, Array] | None = None


def pack(
    parts: Sequence[EncodedColumn], descending: Sequence[bool], length: int
) -> tuple[Array, Array]:
    """Pack ``length`` rows of these columns. Return the byte strings' offsets and bytes."""
    masks = [read_only(np.zeros(length, bool) if p.nulls is None else p.nulls) for p in parts]
    offsets, cursor = empty(length + 1), empty(length)
    # ``cursor`` first adds up each row's size, and then tracks where its next column goes.
    cursor.fill(sum(9 * len(part.words) for part in parts))
    for part, nulls in zip(parts, masks, strict=True):
        if part.text is not None:
            _add_text_sizes(*part.text, nulls, cursor)
    _sizes_to_offsets(cursor, offsets)
    data = empty(int(offsets[-1]), np.uint8)
    for part, nulls, reverse in zip(parts, masks, descending, strict=True):
        flip = 0xFF if reverse else 0
        for word in part.words:
            _write_words(read_only(word), nulls, flip, cursor, data)
        if part.text is not None:
            _write_text(*part.text, nulls, flip, cursor, data)
    return read_only(offsets), read_only(data)


@loop
def _sizes_to_offsets(sizes: Array, offsets: Array) -> None:
    """Fill ``offsets`` from the rows' sizes, and replace each size with that row's start."""
    at = offsets[0] = 0
    for row in range(len(sizes)):
        sizes[row], at = at, at + sizes[row]
        offsets[row + 1] = at


@loop
def _add_text_sizes(offsets: Array, text: Array, nulls: Array, sizes: Array) -> None:
    """Add the packed size of each row's text to ``sizes``."""
    for row in range(len(sizes)):
        size = 1
        if not nulls[row]:
            size += 2
            for at in range(offsets[row], offsets[row + 1]):
                size += 1 if text[at] else 2
        sizes[row] += size


@loop
def _write_words(words: Array, nulls: Array, flip: int, cursor: Array, data: Array) -> None:
    """Append a word to each row at its cursor. ``flip`` is 0xFF if descending, else 0."""
    for row in range(len(words)):
        at = cursor[row]
        word = 0 if nulls[row] else words[row] ^ (1 << 63)
        data[at] = nulls[row]
        store_at(np.int64(data.ctypes.data) + at + 1, swap_bytes(word) ^ -(flip & 1))
        cursor[row] = at + 9


@loop
def _write_text(
    offsets: Array, text: Array, nulls: Array, flip: int, cursor: Array, data: Array
) -> None:
    """Append text to each row at its cursor. ``flip`` is 0xFF if descending, else 0."""
    for row in range(len(cursor)):
        at = cursor[row]
        data[at] = nulls[row]
        at += 1
        if not nulls[row]:
            for source in range(offsets[row], offsets[row + 1]):
                data[at] = text[source] ^ flip
                at += 1
                if text[source] == 0:
                    data[at] = 0xFF ^ flip
                    at += 1
            data[at] = flip
            data[at + 1] = flip
            at += 2
        cursor[row] = at
