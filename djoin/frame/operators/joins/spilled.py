"""A build side that turned out too large for a worker's memory, and so lies on its disk.

Before a task probes some rows, it scans the hashes of that side's keys, and reads only the rows
whose hash it has. That is a semi-join reduction. What is left is a build side like any other, so
the probe keeps its order and its task. If too much is left, it takes half of its rows at a time.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from djoin.compat.worker import running_worker
from djoin.frame.exec.hash_index import HashIndex, checksum_of
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.rows import Rows
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import key_hashes
from djoin.kernels.hash.key_set import KeySet
from djoin.plan.spec import Side
from djoin.runtime.build_side import BuildSide
from djoin.runtime.limits import require_broadcast_fits
from djoin.runtime.memory import budget
from djoin.shuffle.exchange.serialization import pack, unpack
from djoin.shuffle.exchange.spill import SpillFile

_BLOCK_BYTES = 2**25


@dataclass
class _StoredBlock:
    """Some rows on disk, with the hashes of their keys. Only the pages that are used are read."""

    file: SpillFile
    start: int
    nbytes: int
    length: int

    @staticmethod
    def written(file: SpillFile, packed: Iterable[Any], length: int) -> _StoredBlock:
        start = file.nbytes
        file.append(packed)
        return _StoredBlock(file, start, file.nbytes - start, length)

    def packed(self) -> Array:
        return self.file.mapped(self.start, self.nbytes)

    def load(self) -> tuple[Batch, Array]:
        found: tuple[Batch, Array] = unpack(self.packed())
        return found

    @cached_property
    def checksum(self) -> int:
        return checksum_of(self.load()[0])


@dataclass(frozen=True)
class SpilledRows:
    """Rows on this process's disk. Another process that gets them puts them on its own.

    ``reported`` is the size that Dask is told, as ``__sizeof__`` explains.
    """

    blocks: Sequence[_StoredBlock]
    reported: int = 0

    @staticmethod
    def of(joiner: FrameJoiner, parts: Iterable[Batch | SpilledRows]) -> SpilledRows:
        """Return all rows of some parts in their order, and spill those that are in memory."""
        file, blocks = SpillFile(), list[_StoredBlock]()
        for part in parts:
            if isinstance(part, SpilledRows):
                blocks += part.blocks
                continue
            step = max(1, len(part) * _BLOCK_BYTES // max(1, joiner.weight(part)))
            for start in range(0, len(part), step):
                rows = part.slice(start, min(start + step, len(part))).contiguous()
                hashes = key_hashes(joiner.keys_of(rows).columns)[0]
                blocks.append(_StoredBlock.written(file, pack((rows, hashes)), len(rows)))
        return SpilledRows(blocks)

    def __len__(self) -> int:
        return sum(block.length for block in self.blocks)

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def checksum(self) -> int:
        """Return a checksum of the values in row order."""
        return zlib.crc32(np.array([block.checksum for block in self.blocks]).data)

    def batches(self) -> Iterator[Batch]:
        return (block.load()[0] for block in self.blocks)

    def picked(self, pick: Callable[[Array], Array]) -> Iterator[tuple[Array, Batch]]:
        """Give the rows that a function picks by their hashes, each block after its row numbers."""
        first = 0
        for block in self.blocks:
            rows, hashes = block.load()
            if len(numbers := pick(hashes)):
                yield first + numbers, rows.take(numbers)
            first += block.length

    def __reduce__(self) -> tuple[Any, ...]:
        # Both ends hold the whole message. Rows that outgrew their estimate often compress well.
        sent = [(bytes(pa.compress(x.packed(), "zstd")), x.nbytes, x.length) for x in self.blocks]
        return _received, (sent,)

    def __sizeof__(self) -> int:
        # Dask asks twice. By the answer in the task it fetches few such results at a time, and
        # refuses a task whose inputs exceed a worker. By the later one it would spill them again.
        return self.reported if running_worker() else 0


def _received(packed: Sequence[tuple[bytes, int, int]]) -> SpilledRows:
    file, blocks = SpillFile(), []
    for data, nbytes, length in packed:
        blocks.append(_StoredBlock.written(file, [pa.decompress(data, nbytes, "zstd")], length))
    return SpilledRows(blocks)


class Reduced(NamedTuple):
    """Some probe rows, a build side with all of their partners, and its rows' numbers on disk."""

    rows: Rows
    build: BuildSide[Batch]
    numbers: Array


def reduced(joiner: FrameJoiner, side: Side, rows: Rows, spilled: SpilledRows) -> Iterator[Reduced]:
    """Give the probe rows of a side in order, in runs whose partners fit in memory."""
    spec, schema = joiner.spec, joiner.schemas[side]
    keys: Any = schema.fields[: schema.width]
    hashes, nulls = key_hashes(rows.batch(keys).columns)
    wanted = np.unique(hashes if nulls is None or spec.nulls_equal else hashes[~nulls])
    bloom = KeySet([wanted])

    def pick(theirs: Array) -> Array:
        # A Bloom filter's false hits wouldn't become fewer with fewer probe rows.
        hits = bloom.select(theirs)
        nearest = wanted[np.searchsorted(wanted[:-1], theirs[hits])]
        return np.compress(nearest == theirs[hits], hits)

    one_will_do = spec.is_semi_or_anti and not (
        spec.has_condition or spec.needs_matches_of(side.other)
    )
    numbers, parts, weight = [np.arange(0)], list[Batch](), 0
    for found, part in spilled.picked(pick) if len(wanted) else ():
        if one_will_do:
            firsts = HashIndex(part, joiner.encoder()).table.distinct()[0]
            found, part = found[firsts], part.take(firsts)
        numbers.append(found)
        parts.append(part)
        weight += joiner.weight(part)
        if len(rows) == 1:
            require_broadcast_fits(spec, side.other, joiner.resources, [weight])
        elif weight > budget(joiner.resources).task_limit:
            del numbers, parts
            for half in np.array_split(np.arange(len(rows)), 2):
                yield from reduced(joiner, side, rows.take(RowSelection(half)), spilled)
            return
    build = joiner.build(side.other, parts)
    del parts
    yield Reduced(rows, build, np.concatenate(numbers))
