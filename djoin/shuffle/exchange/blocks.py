"""The block: a batch that holds many shards, so that they move with no Python work for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.select import rows_of_runs
from djoin.kernels.compiled import Array

# A source may give several blocks. Its rows' *origin* is its number, and then the block's.
_BLOCKS_PER_SOURCE = 2**24
# A destination that is too large to hold reads one piece of every run at a time.
_MOST_INTERLEAVED_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Block:
    """One or more shards of one channel, in order of destination and then of origin.

    The three arrays describe the shards. Shard ``i`` lies between ``edges`` ``i`` and ``i + 1``.
    """

    channel: int
    rows: Batch
    destinations: Array
    origins: Array
    edges: Array

    @staticmethod
    def split(rows: Batch, ids: Array | int, count: int, to_all: bool = False) -> list[Block]:
        """Return the blocks that send each row to the destination that ``ids`` gives it.

        An id of ``count`` or more stands for a later channel, of which each has ``count`` ids.
        With ``to_all``, a destination that gets no rows in channel 0 gets an empty shard.
        """
        if isinstance(ids, int):
            sizes = np.zeros(max(count, ids + 1), np.int64)
            sizes[ids] = len(rows)
        else:
            rows, sizes = rows.ordered_by(ids, count)
        blocks, start = [], 0
        for channel, first in enumerate(range(0, len(sizes), count)):
            own = sizes[first : first + count]
            destinations = np.arange(count) if to_all and not channel else np.flatnonzero(own)
            if len(destinations):
                edges, origins = _edges(own[destinations]), np.zeros(len(destinations), np.int64)
                start, part = start + int(edges[-1]), rows.slice(start, start + int(edges[-1]))
                blocks.append(Block(channel, part, destinations, origins, edges))
        return blocks

    @staticmethod
    def merged(blocks: Sequence[Block]) -> Block:
        """Return one block of the shards of several, which are of one channel."""
        if len(blocks) == 1:
            return blocks[0]
        blocks = sorted(blocks, key=lambda block: block.first_origin)
        rows = Batch.concat([block.rows for block in blocks])
        destinations = np.concatenate([block.destinations for block in blocks])
        origins = np.concatenate([block.origins for block in blocks])
        lengths = np.concatenate([block.edges[1:] - block.edges[:-1] for block in blocks])
        order = np.lexsort((origins, destinations))
        if (order[1:] < order[:-1]).any():
            rows = rows.take(rows_of_runs(_edges(lengths)[order], lengths[order]))
        edges = _edges(lengths[order])
        return Block(blocks[0].channel, rows, destinations[order], origins[order], edges)

    def from_source(self, source: int, number: int) -> Block:
        """Return the block as the one of this number that a source gives."""
        origin = source * _BLOCKS_PER_SOURCE + number
        return replace(self, origins=np.full(len(self.origins), origin))

    @cached_property
    def nbytes(self) -> int:
        return self.rows.nbytes

    def __sizeof__(self) -> int:
        return self.nbytes + 3 * self.edges.nbytes

    @property
    def shards(self) -> int:
        return len(self.destinations)

    @property
    def first(self) -> int:
        return int(self.destinations[0])

    @property
    def last(self) -> int:
        return int(self.destinations[-1])

    @property
    def first_origin(self) -> int:
        return int(self.origins.min())

    @property
    def last_origin(self) -> int:
        return int(self.origins.max())

    def load(self) -> Block:
        return self

    def between(self, start: int, stop: int) -> Block | None:
        """Return the shards for a range of destinations, or None if there are none."""
        return self._shards(*self.destinations.searchsorted([start, stop]).tolist())

    def of_origins(self, start: int, stop: int) -> Block | None:
        """Return the shards from a range of origins, of a block that has one destination."""
        return self._shards(*self.origins.searchsorted([start, stop]).tolist())

    def pieces(self, least_bytes: int, step: int = 1) -> Iterator[Block]:
        """Cut the block to be stored, so that ``step`` neighbouring destinations can be read alone.

        Those with less than ``least_bytes`` share a piece with their neighbours.
        """
        at = self.edges * (self.nbytes / max(1, len(self.rows)))
        firsts = np.flatnonzero(np.diff(self.destinations // step, prepend=-1))
        is_large = np.diff(at[firsts], append=at[-1]) >= least_bytes
        cuts = firsts[is_large | (np.diff(at[firsts] // max(1, least_bytes), prepend=-1) > 0)]
        is_full = np.diff(at[:-1] // _MOST_INTERLEAVED_BYTES) > 0
        inner = 1 + np.flatnonzero(is_full & (np.diff(self.origins) > 0))
        cuts = np.union1d(cuts, inner) if len(inner) else cuts
        for start, stop in pairwise([*cuts.tolist(), self.shards]):
            if piece := self._shards(start, stop):
                yield piece

    def _shards(self, start: int, stop: int) -> Block | None:
        if stop - start in (0, self.shards):
            return self if stop > start else None
        edges = self.edges[start : stop + 1]
        rows = self.rows.slice(int(edges[0]), int(edges[-1]))
        own = self.destinations[start:stop], self.origins[start:stop]
        return Block(self.channel, rows, *own, edges - edges[0])


def _edges(lengths: Array) -> Array:
    edges = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=edges[1:])
    return edges
