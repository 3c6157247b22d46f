"""Choose a strategy: the one that moves the least, among those the inputs allow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dask.utils import format_bytes

from djoin.errors import KeyTypeError, LayoutError, PlanError
from djoin.kernels.columns.values import show
from djoin.plan.merge_partitions import cut_windows, first_overlap
from djoin.plan.partitioners import HashPartitioner, Partitioner
from djoin.plan.spec import LEFT, RIGHT, SIDE_NAMES, SIDES, JoinSpec, Side
from djoin.plan.statistics import TINY_BYTES, InputStats, Resources, peak_build_bytes
from djoin.plan.strategies import (
    Aligned,
    AlignedMerge,
    Broadcast,
    JoinStrategy,
    Merge,
    Shuffle,
    Transport,
)

# Above this many pieces a staged exchange's graph is too large even for a local scheduler.
_MOST_STAGED_PIECES = 100_000


@dataclass(frozen=True)
class Planner:
    """Each strategy's method gives a choice, or the reason why the inputs rule it out."""

    spec: JoinSpec
    facts: Sequence[InputStats]
    resources: Resources

    def options(self) -> dict[str, JoinStrategy | str]:
        """Every strategy as ``auto`` sees it, best first. A sorted pair needs no hash table."""
        if self.spec.how == "cross":
            no_key = "a cross join has no key"
            broadcast = Broadcast(self._broadcast_side())
            return {"broadcast": broadcast, "merge": no_key, "aligned": no_key, "shuffle": no_key}
        merge, aligned = self._merge(), self._aligned()
        if isinstance(merge, Merge) and isinstance(aligned, Aligned):
            merge = "the partitions already pair up, and their rows aren't known to be sorted"
        return {
            "merge": merge,
            "aligned": aligned,
            "broadcast": self._broadcast(),
            "shuffle": self._shuffle(),
        }

    def choose(self) -> JoinStrategy:
        strategy = self.spec.strategy
        if strategy == "auto":
            return next(o for o in self.options().values() if not isinstance(o, str))
        if strategy == "broadcast":
            return Broadcast(self._broadcast_side())
        if strategy == "shuffle":
            return self._shuffle()
        partitioner = self._claimed_partitioner()
        if strategy == "merge":
            return AlignedMerge(partitioner) if partitioner else self._forced_merge()
        if partitioner is None:
            raise PlanError(
                f"strategy='aligned' can't run: {self._aligned()}. Lay both sides out with "
                "djoin.partition, or pass partitioner= if they already lie that way."
            )
        return Aligned(partitioner)

    def needs_key_pass(self) -> list[Side]:
        """The sides whose bounds a forced merge must find by reading their keys."""
        if self.spec.strategy != "merge" or self._claimed_partitioner():
            return []
        return [side for side in SIDES if self.facts[side].key_ranges is None]

    def _shared_partitioner(self) -> Partitioner | None:
        left, right = (facts.partitioner for facts in self.facts)
        return left if left == right else None

    def _claimed_partitioner(self) -> Partitioner | None:
        claimed = self.spec.partitioner
        for name, facts in zip(SIDE_NAMES, self.facts, strict=True):
            if claimed and facts.npartitions != claimed.n:
                raise PlanError(
                    f"strategy={self.spec.strategy!r} can't run: the partitioner has {claimed.n} "
                    f"partitions, but the {name} side has {facts.npartitions}. Lay it out with "
                    "djoin.partition, or use strategy='shuffle'."
                )
        return claimed or self._shared_partitioner()

    def _aligned(self) -> Aligned | str:
        shared = self._shared_partitioner()
        if shared is None:
            unplaced = [side for side in SIDES if self.facts[side].partitioner is None]
            if unplaced:
                return f"{_subject(unplaced)} known to be partitioned by the key"
            return "the two sides have different partitioners"
        if self.spec.partitioner not in (None, shared):
            return "partitioner= asks for another layout than the sides have"
        return Aligned(shared)

    def _merge(self) -> Merge | AlignedMerge | str:
        aligned = self._aligned()
        if isinstance(aligned, Aligned) and all(facts.sorted_within for facts in self.facts):
            return AlignedMerge(aligned.partitioner)
        if self.spec.partitioner is not None:
            return "its result wouldn't lie as partitioner= asks"
        try:
            unsorted = [side for side in SIDES if not _looks_sorted(self.facts[side])]
            if unsorted:
                return f"{_subject(unsorted)} known to be sorted by the key"
            merge = self._windows(strict=False)
        except TypeError:
            return "the keys can't be ordered"
        largest = merge.windows.largest_bytes()
        if largest > self.resources.task_limit:
            return f"one key range would hold about {format_bytes(largest)}"
        return merge

    def _forced_merge(self) -> Merge:
        try:
            for name, facts in zip(SIDE_NAMES, self.facts, strict=True):
                if overlap := first_overlap(facts.key_ranges or ()):
                    before, after = overlap
                    raise LayoutError(
                        f"The {name} side isn't sorted by the key: {before.label} reaches "
                        f"{show(before.high[: len(after.low)])}, but {after.label} starts at "
                        f"{show(after.low)}. Sort it with djoin.sort, or use strategy='auto'."
                    )
            return self._windows(strict=True)
        except TypeError as error:
            raise KeyTypeError(
                f"strategy='merge' needs keys that can be ordered: {error}. "
                "Convert both keys to one type."
            ) from error

    def _windows(self, strict: bool) -> Merge:
        key_ranges = [facts.key_ranges or () for facts in self.facts]
        return Merge(cut_windows(self.spec, key_ranges, self.resources.target_bytes), strict)

    def _broadcast_side(self) -> Side:
        if self.spec.broadcast is not None:
            return self.spec.broadcast
        left, right = (facts.nbytes for facts in self.facts)
        if left is None or right is None:
            return LEFT if left is not None and left <= self.resources.broadcast_limit else RIGHT
        return LEFT if left < right else RIGHT

    def _broadcast(self) -> Broadcast | str:
        if self.spec.partitioner is not None:
            return "its result wouldn't lie as partitioner= asks"
        side = self._broadcast_side()
        size, limit = self.facts[side].nbytes, self.resources.broadcast_limit
        if size is None:
            unsized = [RIGHT] if self.spec.by_time else SIDES
            return f"{_subject(unsized)} known to fit in a worker's memory"
        if size > limit:
            return (
                f"the {side} side takes about {format_bytes(size)}, above the "
                f"{format_bytes(limit)} that a worker can spare"
            )
        if peak_build_bytes(size, self.facts[side].rows) > self.resources.max_build_bytes:
            return f"the {side} side's hash table wouldn't fit in a worker"
        copied = size * self.resources.workers
        moves = self._shuffle().moves
        shuffled = total_bytes([f for f, move in zip(self.facts, moves, strict=True) if move])
        if size > TINY_BYTES and shuffled is not None and copied > shuffled:
            other = f"a shuffle {format_bytes(shuffled)}" if shuffled else "no row needs to move"
            return f"it would move {format_bytes(copied)}, and {other}"
        return Broadcast(side)

    def _shuffle(self) -> Shuffle:
        partitioner = self.spec.partitioner or self._partitioner_in_place()
        if partitioner is None:
            count = self.spec.npartitions or partition_count(self.facts, self.resources)
            adapts = self._may_adapt(LEFT), self._may_adapt(RIGHT)
            return Shuffle(
                HashPartitioner(count), (True, True), True, self._surveys(adapts), adapts
            )
        left, right = (facts.partitioner != partitioner for facts in self.facts)
        surveys = self._surveys((False, False)) if left and right else (False, False)
        return Shuffle(partitioner, (left, right), False, surveys)

    def _may_adapt(self, side: Side) -> bool:
        """Repeats on a side that stays in place would never meet, so ``validate`` forbids it."""
        unsized = self.facts[side].nbytes is None or self.facts[side].filtered
        allowed = self.spec.strategy == "auto" and self.resources.broadcast_limit > 0
        return unsized and allowed and not self.spec.unique[side.other]

    def _surveys(self, adapts: Sequence[bool]) -> tuple[bool, bool]:
        """The one side to see whole before the split: it may be tiny, or may filter the other."""
        facts, resources = self.facts, self.resources
        if any(adapts):
            side = min(
                (RIGHT, LEFT),
                key=lambda s: (not adapts[s], not facts[s].filtered, facts[s].npartitions),
            )
            return side == LEFT, side == RIGHT
        side = self._broadcast_side()
        affordable = resources.worker_memory * min(1, resources.workers / 4)
        useful = self.spec.may_prune(side.other) and (facts[side].nbytes or math.inf) <= affordable
        return useful and side == LEFT, useful and side == RIGHT

    def _partitioner_in_place(self) -> Partitioner | None:
        """The larger placed side's partitioner, unless its partitions would be the wrong size."""
        total = total_bytes(self.facts) or 0
        for facts in sorted(self.facts, key=lambda f: -(f.nbytes or math.inf)):
            count = facts.partitioner.n if facts.partitioner else 0
            wanted = self.spec.npartitions in (None, count)
            if count and wanted and total / count <= self.resources.task_limit:
                return facts.partitioner
        return None


def total_bytes(facts: Sequence[InputStats]) -> int | None:
    sizes = [f.nbytes for f in facts if f.nbytes is not None]
    return sum(sizes) if len(sizes) == len(facts) else None


def partition_count(facts: Sequence[InputStats], resources: Resources) -> int:
    """Few and large, since an exchange pays for each pair of input and output."""
    given = max(f.npartitions for f in facts)
    needed = math.ceil(sum(f.nbytes or 0 for f in facts) / resources.target_bytes)
    if total_bytes(facts) is None:
        return max(given, needed)
    if needed > resources.threads:
        needed += -needed % resources.threads  # So that no thread idles in the last round.
    return max(needed, min(given, max(4, 2 * resources.threads)))


def choose_transport(facts: Sequence[InputStats], outputs: int, resources: Resources) -> Transport:
    """On a cluster peer-to-peer is the faster, but it starts again whole if a worker is lost."""
    pieces = sum(f.npartitions for f in facts) * outputs
    nbytes = sum(f.nbytes or 0 for f in facts)
    large = nbytes > resources.worker_memory * resources.workers / 4
    if resources.distributed:
        suits = large or nbytes > resources.partition_bytes or pieces > resources.max_fan**2
    else:
        suits = pieces > _MOST_STAGED_PIECES
    peer_to_peer = suits if resources.exchange == "auto" else resources.exchange == "p2p"
    return Transport(peer_to_peer, resources.max_fan, on_disk=large and not resources.distributed)


def _looks_sorted(facts: InputStats) -> bool:
    """One span alone is no sign of order."""
    key_ranges = facts.key_ranges
    return (
        key_ranges is not None
        and (facts.sorted_within or len(key_ranges) > 1)
        and not first_overlap(key_ranges)
    )


def _subject(sides: Sequence[int]) -> str:
    return "neither side is" if len(sides) == 2 else f"the {SIDE_NAMES[sides[0]]} side isn't"
