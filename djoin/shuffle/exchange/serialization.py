"""The bytes that a shard becomes, for a file or the network.

A shard is pickled, but its arrays stay outside the pickle, so they are written and read without
being copied into it. A *packed* shard is a header, the pickle, and then each array's buffer. The
header is 64-bit integers: how many sections follow it, and the length of each. The header and
every section are padded to a multiple of 16 bytes.
"""

import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from djoin.compat.worker import dumps
from djoin.kernels.compiled import Array, empty

_ALIGNMENT = 16  # Arrow's kernels expect aligned values.


def pack(shard: Any) -> list[Any]:
    """Return the blocks of bytes that make the packed shard when written one after another."""
    buffers: list[pickle.PickleBuffer] = []
    return framed([dumps(shard, buffer_callback=buffers.append), *(b.raw() for b in buffers)])


def framed(sections: list[Any]) -> list[Any]:
    """Return the sections with their header and padding."""
    header = struct.pack(f"{len(sections) + 1}q", len(sections), *map(len, sections))
    return [
        block
        for section in (header, *sections)
        for block in (section, bytes(-len(section) % _ALIGNMENT))
    ]


def unpack(packed: Array) -> Any:
    """Return the shard that was packed. Its arrays are views of ``packed``."""
    pickled, *buffers = sections_of(packed)
    return pickle.loads(pickled, buffers=buffers)


def sections_of(packed: Array) -> list[memoryview]:
    """Return views of the sections that were framed."""
    (count,) = struct.unpack_from("q", packed.data)
    offset, sections = 0, []
    for length in (8 * (count + 1), *struct.unpack_from(f"{count}q", packed.data, 8)):
        sections.append(packed[offset : offset + length].data)
        offset += length + -length % _ALIGNMENT
    return sections[1:]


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


@dataclass(frozen=True)
class SpilledShard:
    """A reference to a packed shard in a file that this process can read.

    Pickling it reads the file, so another process receives the shard itself.
    """

    read: Callable[[int, int], Array]  # Takes an offset and a length.
    start: int
    nbytes: int
    unpack: Callable[[Array], Any] = unpack

    def load(self) -> Any:
        return self.unpack(self.read(self.start, self.nbytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.unpack, (self.read(self.start, self.nbytes),)

    def __sizeof__(self) -> int:
        return self.nbytes
