"""The sample that a shuffle takes of its keys, and the plan that it makes from that.

A sketch depends on a partition's keys but never on their order. So a plan that is made again,
after a worker is lost, is the same plan, and rerun splits agree with those that weren't rerun.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from djoin.kernels.compiled import Array
from djoin.kernels.hash.key_set import KeySet, filter_pays
from djoin.plan.resources import Resources
from djoin.plan.sampling import SamplePlan
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side
from djoin.plan.statistics import TINY_BYTES
from djoin.shuffle.rerun_check import checksum_of_hashes, require_same
from djoin.shuffle.routing import HotKeys, ShufflePlan

FEWEST_HOT_ROWS = 100
FEWEST_FILTERED_ROWS = 4096
_MOST_HOT_KEYS = 1000
_SAMPLED_HASHES = 1000


@dataclass(frozen=True)
class KeySketch:
    """A summary of one side's join keys, from some of its partitions.

    A field is None if it was too large to keep, or if the plan has no use for it.
    """

    partitions: int
    rows: int
    nbytes: int
    heavy: dict[int, int]  # How many rows each frequent hash has.
    sample: Array  # Some of the hashes, to try a filter on.
    hashes: list[Array] | None  # All of the hashes, to make a key set from.
    bounds: tuple[int, int] | None  # The lowest and highest normalized key.
    parts: list[Any] | None  # The rows themselves, in case the side is tiny.
    checksums: dict[int, int]  # Of each partition's keys, by its number.

    def __sizeof__(self) -> int:
        return sum(h.nbytes for h in self.hashes or ()) + (self.nbytes if self.parts else 0)


@dataclass(frozen=True)
class SkewSampler:
    """The three steps of a sample: sketch each partition, merge each side's sketches, and plan."""

    sample: SamplePlan
    resources: Resources

    def sketch(
        self,
        side: Side,
        index: int,
        hashes: Array,
        normalized: Array | None,
        nbytes: int,
        part: Any,
    ) -> KeySketch:
        """Sketch one partition. ``hashes`` and ``normalized`` are of its keys that can match."""
        require_same(checksum := checksum_of_hashes(hashes))
        hashes, rows = np.sort(hashes), len(hashes)
        least = max(2, rows // (4 * self._count))
        # Any run of ``least`` equal hashes includes one of every ``least``-th.
        seen = np.unique(hashes[::least])
        counts = np.searchsorted(hashes, seen, "right") - np.searchsorted(hashes, seen)
        heavy = zip(seen[counts >= least].tolist(), counts[counts >= least].tolist(), strict=True)
        bounds = None
        if normalized is not None:
            bounds = int(normalized.min(initial=2**63 - 1)), int(normalized.max(initial=-(2**63)))
        sketch = KeySketch(
            partitions=1,
            rows=rows,
            nbytes=nbytes,
            heavy=dict(heavy),
            sample=hashes[:: max(1, rows // _SAMPLED_HASHES)].copy(),
            hashes=[hashes] if self.sample.filters_other(side) else None,
            bounds=bounds,
            parts=[part] if self.sample.may_broadcast(side) else None,
            checksums={index: checksum},
        )
        return self.merge(side, [sketch])

    def merge(self, side: Side, sketches: Sequence[KeySketch]) -> KeySketch:
        """Merge sketches of one side, dropping what has grown too large to keep."""
        rows, nbytes = sum(s.rows for s in sketches), sum(s.nbytes for s in sketches)
        partitions = sum(s.partitions for s in sketches)
        # One task merges many sketches at once, so a part of the side gets a part of the allowance.
        share = min(1, max(1 / 8, 4 * partitions / self.sample.npartitions[side]))
        hashes_fit = 4 * rows <= share * self.resources.target_bytes
        heavy: Counter[int] = Counter()
        for sketch in sketches:
            heavy.update(sketch.heavy)
        sample = np.concatenate([s.sample for s in sketches])
        bounds = [s.bounds for s in sketches if s.bounds is not None]
        return KeySketch(
            partitions=partitions,
            rows=rows,
            nbytes=nbytes,
            heavy=dict(heavy.most_common(_MOST_HOT_KEYS)),
            sample=sample[:: max(1, len(sample) // (4 * _SAMPLED_HASHES))],
            hashes=_chained([s.hashes for s in sketches], hashes_fit),
            bounds=(min(b[0] for b in bounds), max(b[1] for b in bounds)) if bounds else None,
            parts=_chained([s.parts for s in sketches], nbytes <= share * self._tiny_bytes),
            checksums={i: x for s in sketches for i, x in s.checksums.items()},
        )

    def plan(self, sketches: Sequence[KeySketch]) -> ShufflePlan:
        """Make the plan from both sides' sketches. For a tiny side, ``build`` lists its parts."""
        scales = [self.sample.npartitions[side] / sketches[side].partitions for side in SIDES]
        sizes = [sketches[side].nbytes * scales[side] for side in SIDES]
        for side in sorted((RIGHT, LEFT), key=sizes.__getitem__):
            pays = sizes[side] <= max(TINY_BYTES, sizes[side.other] / self.resources.workers)
            if sketches[side].parts is not None and pays:
                checksums = [sketches[s].checksums if s == side else {} for s in SIDES]
                return ShufflePlan(
                    self._count, tiny=side, build=sketches[side].parts, checksums=checksums
                )
        rows = [sketches[side].rows * scales[side] for side in SIDES]
        spreads = self.sample.strategy.spreads
        hot = self._hot_keys(sketches, scales, sum(rows)) if spreads else HotKeys()
        filters = [
            _filter(sketches[side.other], sketches[side].sample)
            if self.sample.filters_other(side.other)
            and rows[side] >= max(FEWEST_FILTERED_ROWS, rows[side.other] / 2)
            else None
            for side in SIDES
        ]
        checksums = [sketches[s].checksums if filters[s.other] else {} for s in SIDES]
        return ShufflePlan(self._count, hot, filters, checksums=checksums)

    @property
    def _count(self) -> int:
        return self.sample.strategy.partitioner.n

    @property
    def _tiny_bytes(self) -> int:
        return min(self.resources.broadcast_limit, self.resources.target_bytes // 4)

    def _hot_keys(
        self, sketches: Sequence[KeySketch], scales: Sequence[float], total: float
    ) -> HotKeys:
        """Give a key one salt for each half of a task's fair share of the work that it brings."""
        spec, count, found = self.sample.spec, self._count, []
        for hashed in sorted({*sketches[LEFT].heavy, *sketches[RIGHT].heavy}):
            # A side that must be unique is never spread, so that its repeats meet.
            left, right = (
                0 if spec.unique[side] else sketches[side].heavy.get(hashed, 0) * scales[side]
                for side in SIDES
            )
            pairs = left * right if spec.has_condition or not spec.is_semi_or_anti else 0
            work = max(left + right, pairs)
            salts = min(count, math.ceil(2 * count * work / total))
            if salts > 1 and max(left, right) >= FEWEST_HOT_ROWS:
                found.append((hashed, RIGHT if right > left else LEFT, salts))
        hashes, heavier, salt_counts = np.array(found, np.int64).reshape(-1, 3).T
        return HotKeys(hashes.astype(np.uint32), heavier, salt_counts)


def _chained(lists: Sequence[list[Any] | None], fits: bool) -> list[Any] | None:
    """Return the lists end to end, or None if one is missing or they are too large."""
    whole = fits and all(items is not None for items in lists)
    return [item for items in lists for item in items or ()] if whole else None


def _filter(theirs: KeySketch, sample: Array) -> KeySet | tuple[int, int] | None:
    """Return the set of their keys if it drops enough of the sample, and otherwise their range."""
    if theirs.hashes is not None:
        keys = KeySet(theirs.hashes)
        if filter_pays(len(keys.select(sample)), len(sample)):
            return keys
    return theirs.bounds
