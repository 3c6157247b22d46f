"""Plan a shuffle's route while it runs, from digests of some or all of its partitions.

A digest depends on a partition's keys but never on their order, so that a route which is made
again after a lost worker is the same route.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from djoin.kernels.compiled import Array
from djoin.kernels.hash.bloom import bloom_of, may_hold
from djoin.plan.spec import RIGHT, SIDES, JoinSpec, Side
from djoin.plan.statistics import TINY_BYTES, Resources
from djoin.plan.strategies import Shuffle
from djoin.shuffle.routing import MOST_KEPT, HotKeys, KeyFilter, ShufflePlan

FEWEST_HOT_ROWS = 100
FEWEST_FILTERED_ROWS = 4096
_MOST_HOT_KEYS = 1000
_SAMPLED_HASHES = 1000


def sampled_partitions(count: int) -> list[int]:
    """Evenly spaced, so that a key which fills a run of partitions is seen."""
    wanted = min(count, max(8, math.ceil(2 * math.sqrt(count))))
    return [(2 * i + 1) * count // (2 * wanted) for i in range(wanted)]


@dataclass(frozen=True)
class KeySketch:
    """Of some partitions of one side. None stands for what was too large, or isn't wanted."""

    partitions: int
    rows: int
    nbytes: int
    heavy: dict[int, int]  # Rows by hash.
    sample: Array  # Of the hashes.
    hashes: list[Array] | None
    bounds: tuple[int, int] | None
    parts: list[Any] | None  # The rows themselves.

    def __sizeof__(self) -> int:
        return sum(h.nbytes for h in self.hashes or ()) + (self.nbytes if self.parts else 0)


@dataclass(frozen=True)
class SkewSampler:
    spec: JoinSpec
    choice: Shuffle
    resources: Resources
    npartitions: Sequence[int]
    may_filter: bool = True

    @property
    def is_needed(self) -> bool:
        return self.choice.spreads or any(map(self.filters_other, SIDES))

    def partitions(self, side: Side) -> Sequence[int]:
        count = self.npartitions[side]
        return range(count) if self.choice.surveys[side] else sampled_partitions(count)

    def may_be_tiny(self, side: Side) -> bool:
        return self.choice.adapts[side] and self._sees_all(side)

    def _sees_all(self, side: Side) -> bool:
        return self.choice.surveys[side] or len(self.partitions(side)) == self.npartitions[side]

    def filters_other(self, side: Side) -> bool:
        possible = self.may_filter and all(self.choice.moves) and self.spec.may_prune(side.other)
        return possible and self._sees_all(side)

    def digest(
        self, side: Side, hashes: Array, words: Array | None, nbytes: int, part: Any
    ) -> KeySketch:
        """``hashes`` and ``words`` are of the keys that can match. ``part`` holds the rows."""
        hashes, rows = np.sort(hashes), len(hashes)
        least = max(2, rows // (4 * self.choice.partitioner.n))
        # A run of ``least`` equal hashes holds one of every ``least``-th.
        seen = np.unique(hashes[::least])
        counts = np.searchsorted(hashes, seen, "right") - np.searchsorted(hashes, seen)
        heavy = zip(seen[counts >= least].tolist(), counts[counts >= least].tolist(), strict=True)
        bounds = None
        if words is not None:
            bounds = int(words.min(initial=2**63 - 1)), int(words.max(initial=-(2**63)))
        # A fold holds many digests at once, so none may take the whole allowance.
        most_bytes = self._tiny_bytes * max(1 / 8, 4 / self.npartitions[side])
        found = KeySketch(
            1,
            rows,
            nbytes,
            dict(heavy),
            hashes[:: max(1, rows // _SAMPLED_HASHES)].copy(),
            [hashes] if self.filters_other(side) else None,
            bounds,
            [part] if self.may_be_tiny(side) and nbytes <= most_bytes else None,
        )
        return self.merge([found])

    @property
    def _tiny_bytes(self) -> int:
        return min(self.resources.broadcast_limit, self.resources.target_bytes // 4)

    def merge(self, digests: Sequence[KeySketch]) -> KeySketch:
        rows, nbytes = sum(d.rows for d in digests), sum(d.nbytes for d in digests)
        heavy: Counter[int] = Counter()
        for digest in digests:
            heavy.update(digest.heavy)
        sample = np.concatenate([d.sample for d in digests])
        bounds = [d.bounds for d in digests if d.bounds is not None]
        return KeySketch(
            sum(d.partitions for d in digests),
            rows,
            nbytes,
            dict(heavy.most_common(_MOST_HOT_KEYS)),
            sample[:: max(1, len(sample) // (4 * _SAMPLED_HASHES))],
            _chained([d.hashes for d in digests], 4 * rows <= self.resources.target_bytes),
            (min(b[0] for b in bounds), max(b[1] for b in bounds)) if bounds else None,
            _chained([d.parts for d in digests], nbytes <= self._tiny_bytes),
        )

    def route(self, digests: Sequence[KeySketch]) -> ShufflePlan:
        """If a side is tiny, ``held`` lists its parts."""
        count = self.choice.partitioner.n
        scales = [self.npartitions[side] / digests[side].partitions for side in SIDES]
        sizes = [digest.nbytes * scale for digest, scale in zip(digests, scales, strict=True)]
        for side in sorted(SIDES, key=lambda side: (sizes[side], side != RIGHT)):
            pays = sizes[side] <= max(TINY_BYTES, sizes[side.other] / self.resources.workers)
            if digests[side].parts is not None and pays:
                return ShufflePlan(count, tiny=side, held=digests[side].parts)
        rows = [digest.rows * scale for digest, scale in zip(digests, scales, strict=True)]
        hot = self._hot(digests, scales, sum(rows)) if self.choice.spreads else HotKeys()
        filters = [
            _filter(digests[side.other], digests[side].sample)
            if self.filters_other(side.other)
            and rows[side] >= max(FEWEST_FILTERED_ROWS, rows[side.other] / 2)
            else None
            for side in SIDES
        ]
        return ShufflePlan(count, hot, filters)

    def _hot(self, digests: Sequence[KeySketch], scales: Sequence[float], total: float) -> HotKeys:
        """Give a key a lane for each half of a task's fair share that it brings."""
        count, found = self.choice.partitioner.n, []
        for hashed in sorted({*digests[0].heavy, *digests[1].heavy}):
            # A side that must be unique is never spread, so that its repeats meet.
            rows = [
                0 if self.spec.unique[s] else digests[s].heavy.get(hashed, 0) * scales[s]
                for s in SIDES
            ]
            work = sum(rows) if self.spec.is_semi_or_anti else max(sum(rows), rows[0] * rows[1])
            salts = min(count, math.ceil(2 * count * work / total))
            if salts > 1 and max(rows) >= FEWEST_HOT_ROWS:
                found.append((hashed, int(rows[1] > rows[0]), salts))
        hashes, heavier, widths = np.array(found, np.int64).reshape(-1, 3).T
        return HotKeys(hashes.astype(np.uint32), heavier, widths)


def _chained(lists: Sequence[list[Any] | None], fits: bool) -> list[Any] | None:
    whole = fits and all(items is not None for items in lists)
    return [item for items in lists for item in items or ()] if whole else None


def _filter(theirs: KeySketch, sample: Array) -> KeyFilter:
    bloom = None if theirs.hashes is None else bloom_of(theirs.hashes)
    pays = bloom is not None and may_hold(bloom, sample).mean() <= MOST_KEPT
    return KeyFilter(bloom if pays else None, theirs.bounds)
