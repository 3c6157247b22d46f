"""Pack a composite key into one byte string per row that compares as the key does.

Each part opens with a byte that puts nulls last. A word follows as eight big-endian bytes.
Text follows with its zero bytes escaped and two zero bytes at its end, so that no text is a
prefix of another. A descending part has its bits flipped.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from djoin.kernels.compiled import Array, empty, frozen, loop, store_at, swap_bytes


@dataclass(frozen=True)
class Part:
    """One key column: either ``words``, or ``text`` as offsets and bytes."""

    nulls: Array | None
    words: Sequence[Array] = ()
    text: tuple[Array, Array] | None = None


def pack(parts: Sequence[Part], descending: Sequence[bool], length: int) -> tuple[Array, Array]:
    """The offsets and bytes of the packed rows."""
    masks = [frozen(np.zeros(length, bool) if p.nulls is None else p.nulls) for p in parts]
    offsets, cursor = empty(length + 1), empty(length)
    cursor.fill(sum(9 * len(part.words) for part in parts))  # For now, each row's size.
    for part, nulls in zip(parts, masks, strict=True):
        if part.text is not None:
            _add_text_sizes(*part.text, nulls, cursor)
    _to_offsets(cursor, offsets)
    data = empty(int(offsets[-1]), np.uint8)
    for part, nulls, reverse in zip(parts, masks, descending, strict=True):
        flip = 0xFF if reverse else 0
        for word in part.words:
            _write_words(frozen(word), nulls, flip, cursor, data)
        if part.text is not None:
            _write_text(*part.text, nulls, flip, cursor, data)
    return frozen(offsets), frozen(data)


@loop
def _to_offsets(sizes: Array, offsets: Array) -> None:
    at = offsets[0] = 0
    for row in range(len(sizes)):
        sizes[row], at = at, at + sizes[row]
        offsets[row + 1] = at


@loop
def _add_text_sizes(offsets: Array, text: Array, nulls: Array, sizes: Array) -> None:
    for row in range(len(sizes)):
        size = 1
        if not nulls[row]:
            size += 2
            for at in range(offsets[row], offsets[row + 1]):
                size += 1 if text[at] else 2
        sizes[row] += size


@loop
def _write_words(words: Array, nulls: Array, flip: int, cursor: Array, data: Array) -> None:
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
