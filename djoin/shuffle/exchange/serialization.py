"""Pieces as bytes. Their arrays are written and read as they lie, never through a pickle."""

import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from distributed.protocol.pickle import dumps

from djoin.kernels.compiled import Array, empty

_ALIGNMENT = 16  # Arrow's kernels expect aligned values.


def pack(piece: Any) -> list[Any]:
    """Blocks of bytes to write end to end: how many frames, their lengths, and each frame."""
    buffers: list[pickle.PickleBuffer] = []
    frames = [dumps(piece, buffer_callback=buffers.append), *(b.raw() for b in buffers)]
    header = struct.pack(f"{len(frames) + 1}q", len(frames), *map(len, frames))
    return [x for block in (header, *frames) for x in (block, bytes(-len(block) % _ALIGNMENT))]


def unpack(packed: Array) -> Any:
    (count,) = struct.unpack_from("q", packed.data)
    at, frames = 0, []
    for length in (8 * (count + 1), *struct.unpack_from(f"{count}q", packed.data, 8)):
        frames.append(packed[at : at + length].data)
        at += length + -length % _ALIGNMENT
    return pickle.loads(frames[1], buffers=frames[2:])


def end_to_end(blocks: list[Any]) -> Array:
    parts = [np.frombuffer(block, np.uint8) for block in blocks]
    return np.concatenate(parts, out=empty(sum(map(len, parts)), np.uint8))


def read_from(file: IO[bytes], start: int, nbytes: int) -> Array:
    found = empty(nbytes, np.uint8)
    file.seek(start)
    if file.readinto(found.data) != nbytes:  # type: ignore[attr-defined]
        raise OSError(f"The spill file {file.name} has been cut short.")
    return found


@dataclass(frozen=True)
class SpilledShard:
    """A packed piece in a file. Sent to another process, it arrives as the piece itself."""

    read: Callable[[int, int], Array]
    start: int
    nbytes: int

    def load(self) -> Any:
        return unpack(self.read(self.start, self.nbytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return unpack, (self.read(self.start, self.nbytes),)

    def __sizeof__(self) -> int:
        return self.nbytes
