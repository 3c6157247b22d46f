"""Snappy streams with every kind of element, also those that no compressor writes."""

import numpy as np
import pyarrow as pa

from djoin.kernels.parquet import pages, snappy
from djoin.kernels.parquet.access import PADDING


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def literal(rng, length):
    width = rng.choice([0] * 20 + [1, 2, 3, 4])
    if not width and length <= 60:
        return bytes([length - 1 << 2]) + rng.randbytes(length)
    width = max(width, 1 + (length > 256))
    return bytes([59 + width << 2]) + (length - 1).to_bytes(width, "little") + rng.randbytes(length)


def copy(rng, length, distance):
    if 4 <= length < 12 and distance < 2048 and rng.random() < 0.7:
        return bytes([distance >> 8 << 5 | length - 4 << 2 | 1, distance & 255])
    if distance < 2**16 and rng.random() < 0.95:
        return bytes([length - 1 << 2 | 2]) + distance.to_bytes(2, "little")
    return bytes([length - 1 << 2 | 3]) + distance.to_bytes(4, "little")


def stream(rng):
    """Return a stream, and the number of bytes that it decompresses to."""
    elements, size = [], 0
    for _ in range(rng.choice([1, 3, 60, 400])):
        length = rng.randint(1, rng.choice([8, 8, 40, 64]))
        if not size or rng.random() < 0.4:
            length = rng.choice([length] * 20 + [60, 61, 300])
            elements.append(literal(rng, length))
        else:
            elements.append(
                copy(rng, length, rng.randint(1, min(size, rng.choice([3, 40, 5000, size]))))
            )
        size += length
    return varint(size) + b"".join(elements), size


def by_djoin(streams):
    """Return each stream's bytes, or None if any is damaged."""
    table = np.zeros((len(streams), pages.COLUMNS), np.int64)
    stored, table[:, pages.SIZE] = zip(*streams, strict=True)
    table[:, pages.STOP] = np.cumsum(list(map(len, stored)))
    table[1:, pages.START] = table[:-1, pages.STOP]
    end = int(table[-1, pages.STOP])
    room = bytes(int(table[:, pages.SIZE].sum()) + snappy.ALIGNMENT * len(table) + PADDING)
    data = np.frombuffer(bytearray(b"".join(stored) + room), np.uint8)
    if not snappy.decompress(data, table, end):
        return None
    return [data[start:stop].tobytes() for start, stop in table[:, [pages.START, pages.STOP]]]


def by_arrow(streams):
    try:
        return [pa.decompress(data, size, "snappy", asbytes=True) for data, size in streams]
    except OSError:
        return None
