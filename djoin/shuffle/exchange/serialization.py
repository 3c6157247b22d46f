"""The bytes that a shard becomes, for a file or the network.

A shard is pickled, but its arrays stay outside the pickle, so they are written and read without
being copied into it. A *packed* shard is a header, the pickle, and then each array's buffer. The
header is 64-bit integers: how many sections follow it, the length of each, and then each one's
length decompressed, or 0 if it isn't compressed. The header and every section are padded to a
multiple of 16 bytes.
"""

import pickle
import struct
from typing import IO, Any

import numpy as np
import pyarrow as pa

from djoin.compat.worker import dumps
from djoin.kernels.compiled import Array, empty

_ALIGNMENT = 16  # Arrow's kernels expect aligned values.
_CODEC = "lz4"
_LEAST_COMPRESSED_BYTES, _WORTH_COMPRESSING = 2**10, 0.9


def pack(shard: Any, compresses: bool = False) -> list[Any]:
    """Return the buffers that make the packed shard when written one after another."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = dumps(shard, buffer_callback=buffers.append)
    return framed([pickled, *(buffer.raw() for buffer in buffers)], compresses)


def framed(sections: list[Any], compresses: bool = False) -> list[Any]:
    """Return the sections with their header and padding."""
    stored = list(map(_compressed, sections)) if compresses else sections
    sizes = [0 if x is own else len(own) for x, own in zip(stored, sections, strict=True)]
    header = struct.pack(f"{2 * len(stored) + 1}q", len(stored), *map(len, stored), *sizes)
    return [
        x for section in (header, *stored) for x in (section, bytes(-len(section) % _ALIGNMENT))
    ]


def _compressed(section: Any) -> Any:
    """Return a section compressed, or else itself if that would save little."""
    if len(section) < _LEAST_COMPRESSED_BYTES:
        return section
    compressed = memoryview(pa.Codec(_CODEC).compress(section)).cast("B")
    return compressed if len(compressed) < _WORTH_COMPRESSING * len(section) else section


def unpack(packed: Array) -> Any:
    """Return the shard that was packed. Its arrays are views of ``packed``."""
    pickled, *buffers = sections_of(packed)
    return pickle.loads(pickled, buffers=buffers)


def sections_of(packed: Array) -> list[memoryview]:
    """Return views of the sections that were framed."""
    (count,) = struct.unpack_from("q", packed.data)
    numbers = struct.unpack_from(f"{2 * count}q", packed.data, 8)
    offset, sections = 16 * (count + 1), []
    for length, size in zip(numbers[:count], numbers[count:], strict=True):
        section = packed[offset : offset + length].data
        sections.append(memoryview(pa.decompress(section, size, _CODEC)) if size else section)
        offset += length + -length % _ALIGNMENT
    return sections


def concat_bytes(blocks: list[Any]) -> Array:
    parts = [np.frombuffer(block, np.uint8) for block in blocks]
    return np.concatenate(parts, out=empty(sum(map(len, parts)), np.uint8))


def read_bytes(file: IO[bytes], start: int, nbytes: int) -> Array:
    """Return exactly ``nbytes`` bytes of a file, from the offset ``start``."""
    data = empty(nbytes, np.uint8)
    file.seek(start)
    if file.readinto(data.data) != nbytes:  # type: ignore[attr-defined]
        raise OSError(f"The spill file {file.name} has been cut short.")
    return data
