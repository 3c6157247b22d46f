"""The choice of a join strategy: of those that the inputs allow, the one that moves the least."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dask.utils import format_bytes

from djoin.choices import Strategy
from djoin.errors import KeyTypeError, LayoutError, PlanError
from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.columns.values import format_key, plain
from djoin.messages import Message, Option, Phrase, Python, Shell
from djoin.plan.merge_partitions import first_overlap, plan_merge_partitions, with_hot_partitions
from djoin.plan.partitioners import HashPartitioner, Partitioner
from djoin.plan.resources import Resources
from djoin.plan.spec import (
    BOTH,
    LEFT,
    NEITHER,
    RIGHT,
    SIDES,
    AsOf,
    ByValues,
    JoinSpec,
    NestedLoop,
    PerSide,
    Side,
    by_side,
    per_side,
)
from djoin.plan.statistics import TINY_BYTES, InputStats, OutputStats
from djoin.plan.storable import is_storable
from djoin.plan.strategies import (
    Aligned,
    AlignedMerge,
    Broadcast,
    JoinChoice,
    JoinStrategy,
    Merge,
    Rejection,
    Shuffle,
    Transport,
    output_count,
)

# Above this many shards a staged exchange's graph is too large even for a local scheduler.
_MOST_STAGED_SHARDS = 100_000
_MOST_PARTITIONS = 2**17  # Unless an input has more.

CHEAP_BUILD_BYTES = 2**23

_BREAKS_PARTITIONER = Rejection("its result wouldn't lie as partitioner= asks")


def choose_join(
    spec: JoinSpec,
    stats: Sequence[InputStats],
    resources: Resources,
    output: OutputStats,
    dtypes: Iterable[Dtype] | None,
) -> JoinChoice:
    """Return the best strategy, or the forced one. Raise if a forced one can't run.

    ``dtypes`` are those of the columns that a shuffle would move, or None for a bag's records.
    """
    selector = _selector(spec, stats, resources, output)
    forced = selector.forced()
    candidates = selector.candidates()
    strategy = forced or next(x for x in candidates.values() if not isinstance(x, Rejection))
    count = strategy.partitioner.n if isinstance(strategy, Shuffle) else None
    transport = choose_transport(
        stats, count or max(x.npartitions for x in stats), resources, dtypes
    )
    return JoinChoice(strategy, transport, candidates, stats, resources)


def needs_key_pass(spec: JoinSpec, stats: Sequence[InputStats], resources: Resources) -> list[Side]:
    """Return the sides whose key ranges a forced merge must find by reading their keys."""
    if spec.strategy != "merge" or _selector(spec, stats, resources, OutputStats()).claimed():
        return []
    return [side for side in SIDES if stats[side].key_ranges is None]


def _selector(spec: JoinSpec, *known: Any) -> "_Selector":
    return (_Selector if isinstance(spec.match, ByValues) else _ByTimeSelector)(spec, *known)


@dataclass(frozen=True)
class _Selector:
    """The choice of a strategy for one join on equal keys.

    Each strategy has a method, which returns it or a ``Rejection``. ``candidates`` ranks them:

    1. A merge, if both sides are sorted. It moves only slices, and needs no hash table.
    2. An aligned join, if both sides follow one partitioner. It moves nothing.
    3. A broadcast, if one side is likely to fit a worker and its copies are less than a shuffle.
    4. A shuffle, which is always possible.
    """

    spec: JoinSpec
    stats: Sequence[InputStats]
    resources: Resources
    output: OutputStats

    def candidates(self) -> dict[Strategy, JoinStrategy | Rejection]:
        """Return every strategy as ``auto`` sees it, best first."""
        if isinstance(self.spec.match, NestedLoop):
            no_key = Rejection(
                f"{'a cross' if self.spec.how == 'cross' else 'this'} join has no key"
            )
            broadcast = self._broadcast_of(self._broadcast_side())
            return {"broadcast": broadcast, "merge": no_key, "aligned": no_key, "shuffle": no_key}
        if by_divisions := self._merge_at_divisions():
            return {"merge": by_divisions, "shuffle": self._shuffle()}
        merge, aligned = self._merge(), self._aligned()
        if self.spec.ignore:
            merge = aligned = Rejection("no layout holds for keys as ignore= compares them")
        if isinstance(merge, Merge) and isinstance(aligned, Aligned):
            merge = Rejection(
                "the partitions already pair up, and their rows aren't known to be sorted"
            )
        return {
            "merge": self._unless_too_wide(merge),
            "aligned": self._unless_too_wide(aligned),
            "broadcast": self._broadcast(),
            "shuffle": self._shuffle(),
        }

    def forced(self) -> JoinStrategy | None:
        """Return the strategy that the user asked for, if any. Raise if it can't run."""
        match self.spec.strategy:
            case "auto":
                return None
            case "broadcast":
                return self._broadcast_of(self._broadcast_side())
            case "shuffle":
                return self._shuffle()
            case "merge":
                partitioner = self.claimed()
                return AlignedMerge(partitioner) if partitioner else self._forced_merge()
            case "aligned":
                return self._forced_aligned()

    def _unless_too_wide(self, found: JoinStrategy | Rejection) -> JoinStrategy | Rejection:
        """Reject a strategy whose partitions are fixed, if one of its result's couldn't fit."""
        if isinstance(found, Rejection) or self.spec.partitioner is not None:
            return found
        share = self.output.unmultiplied_bytes // output_count(
            self.spec, found, [s.npartitions for s in self.stats]
        )
        too_wide = Rejection(f"each partition of its result would take about {format_bytes(share)}")
        return too_wide if share > self.resources.max_build_bytes else found

    def _shared_partitioner(self) -> Partitioner | None:
        left, right = (stats.partitioner for stats in self.stats)
        return left if left == right else None

    def claimed(self) -> Partitioner | None:
        """Return the partitioner that both sides follow, by the user's word or their layouts."""
        claimed = self.spec.partitioner
        for side in SIDES:
            if claimed and self.stats[side].npartitions != claimed.n:
                raise PlanError(
                    f"strategy={self.spec.strategy!r} can't run: the partitioner has {claimed.n} "
                    f"partitions, but the {side} side has {self.stats[side].npartitions}. Lay it "
                    "out with djoin.partition, or use strategy='shuffle'."
                )
        return claimed or self._shared_partitioner()

    def _aligned(self) -> Aligned | Rejection:
        shared = self._shared_partitioner()
        if shared is None:
            if lacking := [side for side in SIDES if self.stats[side].partitioner is None]:
                return Rejection(f"{_subject(lacking)} known to be partitioned by the key")
            return Rejection("the two sides have different partitioners")
        if self.spec.partitioner not in (None, shared):
            return Rejection("partitioner= asks for another layout than the sides have")
        largest = self._largest_task(shared)
        if self.spec.partitioner is None and largest > self.resources.task_limit:
            return Rejection(f"one pair of partitions would hold about {format_bytes(largest)}")
        return Aligned(shared)

    def _largest_task(self, partitioner: Partitioner) -> int:
        """Estimate the most input that a task gets, where the rows lie by this partitioner."""
        return sum(
            max(
                stats.largest_bytes if stats.partitioner == partitioner else 0,
                0 if stats.filtered else (stats.nbytes or 0) // partitioner.n,
            )
            for stats in self.stats
        )

    def _forced_aligned(self) -> Aligned:
        claimed = self.claimed()
        aligned = Aligned(claimed) if claimed else self._aligned()
        if isinstance(aligned, Rejection):
            raise PlanError(
                Message(
                    Phrase("{} can't run: {}.", Option("strategy", "aligned"), aligned.why),
                    Phrase("lay both sides out with {}", Python("djoin.partition")),
                    Phrase("store both sides by the key with {}", Shell("djoin write")),
                    Phrase("pass {} if they already lie that way", Option("partitioner")),
                )
            )
        return aligned

    def _merge(self) -> Merge | AlignedMerge | Rejection:
        aligned = self._aligned()
        if isinstance(aligned, Aligned) and all(stats.sorted_within for stats in self.stats):
            return AlignedMerge(aligned.partitioner)
        if self.spec.partitioner is not None:
            return _BREAKS_PARTITIONER
        try:
            if unsorted := [side for side in SIDES if not _looks_sorted(self.stats[side])]:
                return Rejection(f"{_subject(unsorted)} known to be sorted by the key")
            merge = self._merge_by_ranges(strict=False)
        except TypeError:
            return Rejection("the keys can't be ordered")
        # Stored ranges are taken to be equal, but appends may have grown one of them.
        stored = (stats.largest_bytes for stats in self.stats if stats.sorted_within)
        largest = max(merge.partitions.largest_bytes(), *stored, 0)
        if largest > self.resources.task_limit:
            return Rejection(f"one key range would hold about {format_bytes(largest)}")
        return merge

    def _merge_at_divisions(self) -> Merge | None:
        """Return a merge of two indexes that is cut just where Dask would cut it."""
        divisions, ranges = self.spec.divisions, [stats.key_ranges for stats in self.stats]
        if divisions is None or any(x is None or first_overlap(x) for x in ranges):
            return None
        found = self._merge_by_ranges(strict=False).partitions
        return Merge(replace(found, boundaries=[(plain(x),) for x in divisions[1:-1]]), False)

    def _forced_merge(self) -> Merge:
        try:
            for side in SIDES:
                if overlap := first_overlap(self.stats[side].key_ranges or ()):
                    before, after = overlap
                    raise not_sorted(
                        side,
                        f"{before.label} reaches {format_key(before.high[: len(after.low)])}, but "
                        f"{after.label} starts at {format_key(after.low)}",
                    )
            return self._merge_by_ranges(strict=True)
        except TypeError as error:
            cause = Phrase(
                "{} needs keys that can be ordered: {}.", Option("strategy", "merge"), error
            )
            raise KeyTypeError(Message(cause, "convert both keys to one type")) from error

    def _merge_by_ranges(self, strict: bool) -> Merge:
        key_ranges = [stats.key_ranges or () for stats in self.stats]
        spec, target_bytes = self.spec, self.resources.target_bytes
        partitions = plan_merge_partitions(spec, key_ranges, target_bytes)
        # ``auto`` would rather shuffle. With a condition, one row can't stand for a key's others.
        if strict and isinstance(spec.match, ByValues) and not spec.has_condition:
            partitions = with_hot_partitions(
                spec, partitions, self.resources.output_target // 2, target_bytes
            )
        return Merge(partitions, strict)

    def _broadcast_side(self) -> Side:
        """Return the side to broadcast, if either is: the user's choice, else the smaller."""
        if self.spec.broadcast is not None:
            return self.spec.broadcast
        left, right = (stats.nbytes for stats in self.stats)
        if left is None or right is None:
            return LEFT if left is not None and left <= self.resources.broadcast_limit else RIGHT
        smaller = LEFT if left < right else RIGHT
        ours, theirs = by_side(smaller, *self.stats)
        is_sure = self._is_sure_to_fit(smaller)
        if not is_sure and self._is_sure_to_fit(smaller.other):
            # The other will do instead, unless the result would then be in fewer partitions.
            if not self._may_bet_on(smaller):
                return smaller.other if theirs.npartitions <= ours.npartitions else smaller
            if ours.is_guess:  # Many small partitions often list files that a function then reads.
                return smaller.other if theirs.npartitions < ours.npartitions else smaller
        # A small table is cheap to index, and its keys can filter the other as that is read.
        if is_sure and (min(left, right) <= CHEAP_BUILD_BYTES or theirs.is_guess):
            return smaller
        # The other side may be smaller still after that. But building it would read this one twice.
        is_cheap = (self._broadcast_bytes(smaller) or 0) <= 4 * CHEAP_BUILD_BYTES
        if is_cheap and ours.kept < 1 and ours.npartitions <= theirs.npartitions:
            return smaller
        return min(smaller, smaller.other, key=lambda side: self._broadcast_bytes(side) or 0)

    def _is_sure_to_fit(self, side: Side) -> bool:
        return (self.stats[side].max_bytes or 0) <= self.resources.broadcast_limit

    def _may_bet_on(self, side: Side) -> bool:
        """Whether a side may be broadcast by its estimate, since being wrong costs only some time.

        Each probe task would then read all of it from disk. That is slower than a shuffle by a
        factor that grows with the side. And its rows that come out alone would be one partition.
        """
        stats, resources = self.stats[side], self.resources
        full = stats.npartitions * resources.task_limit // 2 if stats.is_guess else 0
        is_bearable = max(stats.nbytes or 0, full) <= resources.worker_memory
        return self.spec.may_spill_broadcast and is_bearable and not self.spec.emits_alone(side)

    def _broadcast_bytes(self, side: Side) -> int | None:
        """Return the size by which a side is chosen for a broadcast."""
        return self.stats[side].likely_bytes if self._may_bet_on(side) else self.stats[side].nbytes

    def _broadcast(self) -> Broadcast | Rejection:
        if self.spec.partitioner is not None:
            return _BREAKS_PARTITIONER
        side, resources = self._broadcast_side(), self.resources
        stats, size = self.stats[side], self._broadcast_bytes(side)
        if size is None:
            unsized = SIDES if isinstance(self.spec.match, ByValues) else [RIGHT]
            return Rejection(f"{_subject(unsized)} known to fit in a worker's memory")
        if size > resources.broadcast_limit:
            return Rejection(
                f"the {side} side takes about {format_bytes(size)}, above the "
                f"{format_bytes(resources.broadcast_limit)} that a worker can spare"
            )
        if not self._may_bet_on(side):
            if not self._is_sure_to_fit(side):
                return Rejection(
                    f"the {side} side is only estimated, and isn't sure to fit a worker"
                )
            stats = replace(stats, kept=1.0)
        if stats.build_weight(self.spec.match) > resources.max_build_bytes:
            return Rejection(f"the {side} side's hash table wouldn't fit in a worker")
        copied, moves = size * resources.workers, self._shuffle().moves
        shuffled = total_bytes([self._likely(moved) for moved in SIDES if moves[moved]])
        # A shuffle's samples and tasks take longer than copying a part of one partition.
        is_cheap = size <= (
            max(TINY_BYTES, resources.target_bytes // 4) if shuffled else TINY_BYTES
        )
        if not is_cheap and shuffled is not None and copied > shuffled:
            other = f"a shuffle {format_bytes(shuffled)}" if shuffled else "no row needs to move"
            return Rejection(f"it would move {format_bytes(copied)}, and {other}")
        return self._broadcast_of(side)

    def _likely(self, side: Side) -> InputStats:
        return replace(self.stats[side], nbytes=self.stats[side].likely_bytes, kept=1.0)

    def _broadcast_of(self, side: Side) -> Broadcast:
        count = self.stats[side.other].npartitions
        return Broadcast(side, math.ceil(self._partitions_for_output(count) / count))

    def _partitions_for_output(self, count: int) -> int:
        """Return ``count``, or more if the result's partitions would then be too large."""
        nbytes, resources = self.output.nbytes, self.resources
        if (
            nbytes > count * resources.output_limit
        ):  # The guard should stop that, as a likely mistake.
            nbytes = self.output.unmultiplied_bytes
        if nbytes <= count * resources.output_target:
            return count
        # The likely size is cut as usual. Should the filters keep every row, a part must still fit.
        usual = math.ceil(nbytes * self.output.kept / resources.target_bytes)
        return _at_most_plannable(max(usual, math.ceil(nbytes / resources.task_limit)), self.stats)

    def _shuffle_count(self) -> int:
        # A task that gets more than is likely spills, and the result is sized without filters.
        count = partition_count([self._likely(side) for side in SIDES], self.resources)
        return self._partitions_for_output(count)

    def _shuffle(self) -> Shuffle:
        partitioner = self.spec.partitioner or self._partitioner_in_place()
        if partitioner is None:
            count = self.spec.npartitions or self._shuffle_count()
            may_broadcast = per_side(self._may_broadcast_later)
            chosen = self._samples_all(may_broadcast)
            return Shuffle(
                HashPartitioner(count),
                moves=BOTH,
                spreads=True,
                samples_all=per_side(lambda s: chosen[s] or self._could_hide_a_hot_key(s)),
                may_broadcast=may_broadcast,
            )
        moves = per_side(lambda side: self.stats[side].partitioner != partitioner)
        samples_all = self._samples_all(NEITHER) if all(moves) else NEITHER
        return Shuffle(partitioner, moves, spreads=False, samples_all=samples_all)

    def _could_hide_a_hot_key(self, side: Side) -> bool:
        """Whether the partitions that a sample leaves out could hold too many rows of one key.

        Sampling all of a filtered side would mean holding all of it, so that is left to chance.
        """
        stats = self.stats[side]
        return not stats.filtered and (stats.nbytes or 0) > self.resources.output_target

    def _may_broadcast_later(self, side: Side) -> bool:
        """Whether a shuffle may broadcast this side instead, if it turns out to be tiny."""
        unsized = self.stats[side].nbytes is None or self.stats[side].filtered
        allowed = self.spec.strategy == "auto" and self.resources.broadcast_limit > 0
        # The other side would stay in place, where no check can see it.
        return unsized and allowed and not self.spec.checks(side.other)

    def _samples_all(self, may_broadcast: PerSide[bool]) -> PerSide[bool]:
        """Pick at most one side to sample whole, as it may be tiny or may filter the other."""
        stats, resources = self.stats, self.resources
        if any(may_broadcast):
            chosen = min(
                (RIGHT, LEFT),
                key=lambda s: (not may_broadcast[s], not stats[s].filtered, stats[s].npartitions),
            )
        else:
            chosen = self._broadcast_side()
            affordable = resources.worker_memory * min(1, resources.workers / 4)
            nbytes = stats[chosen].nbytes or math.inf
            if not self.spec.may_prune(chosen.other) or nbytes > affordable:
                return NEITHER
        return per_side(lambda side: side == chosen)

    def _partitioner_in_place(self) -> Partitioner | None:
        """Return a partitioner that a side already follows, if its partitions are of a good size.

        The larger side comes first, since not moving it saves more.
        """
        total = total_bytes(self.stats) or 0
        for stats in sorted(self.stats, key=lambda s: -(s.nbytes or math.inf)):
            found = stats.partitioner
            if found is None or self.spec.npartitions not in (None, found.n):
                continue
            if max(total / found.n, self._largest_task(found)) <= self.resources.task_limit:
                return found
        return None


class _ByTimeSelector(_Selector):
    """The choice of a strategy for a join by time.

    Only the right side can be the build side. A layout by hash says nothing about time, so there
    is no aligned join.
    """

    def candidates(self) -> dict[Strategy, JoinStrategy | Rejection]:
        ranked: dict[Strategy, JoinStrategy | Rejection] = {"broadcast": self._broadcast()}
        if isinstance(self.spec.match, AsOf):
            ranked["merge"] = self._merge()
        return ranked | {"shuffle": self._shuffle()}

    def _broadcast_side(self) -> Side:
        return RIGHT

    def _shuffle(self) -> Shuffle:
        # Only the partitioner's count is used: a sample sets the boundaries as the join runs.
        left = self.stats[LEFT]
        # With as many partitions as an earlier join by time, the left rows may stay in those.
        count = max(self._shuffle_count(), left.npartitions if left.is_shuffled else 0)
        return Shuffle(HashPartitioner(count), moves=BOTH, spreads=True)


def total_bytes(stats: Sequence[InputStats]) -> int | None:
    """Return the inputs' size together, or None if any one's is unknown."""
    sizes = [s.nbytes for s in stats if s.nbytes is not None]
    return sum(sizes) if len(sizes) == len(stats) else None


def partition_count(stats: Sequence[InputStats], resources: Resources) -> int:
    """Return how many partitions to shuffle these inputs into.

    They are few and large, since a shuffle pays for each pair of input and output partition.
    """
    given = max(s.npartitions for s in stats)
    needed = math.ceil(sum(s.nbytes or 0 for s in stats) / resources.target_bytes)
    needed = _at_most_plannable(needed, stats)
    if total_bytes(stats) is None or any(s.bound for s in stats):
        return max(given, needed)
    if needed > resources.threads:
        needed += -needed % resources.threads  # So that no thread idles in the last round.
    return max(needed, min(given, max(4, 2 * resources.threads)))


def _at_most_plannable(count: int, stats: Sequence[InputStats]) -> int:
    """Limit a number of partitions, since the estimates of a chain of joins may multiply."""
    return min(count, max(_MOST_PARTITIONS, *(s.npartitions for s in stats)))


def choose_transport(
    stats: Sequence[InputStats],
    outputs: int,
    resources: Resources,
    dtypes: Iterable[Dtype] | None = None,
) -> Transport:
    """Choose how to move these inputs' rows into ``outputs`` partitions.

    On a cluster peer-to-peer is the faster, but it starts again whole if a worker is lost. So
    small shuffles go through tasks, and large ones through storage if there is a directory for it
    and the columns' ``dtypes`` show that it can hold their values.
    """
    shards = sum(s.npartitions for s in stats) * outputs
    nbytes = sum(s.nbytes or 0 for s in stats)
    large = nbytes > resources.worker_memory * resources.workers / 4
    if resources.distributed:
        suits = large or nbytes > resources.partition_bytes or shards > resources.max_fan**2
    else:
        suits = shards > _MOST_STAGED_SHARDS
    common = Transport(
        max_fan=resources.max_fan,
        merge_bytes=resources.merge_bytes,
        threads=resources.threads,
        is_local=not resources.distributed,
    )
    if resources.exchange == "storage" or (
        resources.exchange == "auto"
        and resources.exchange_directory is not None
        and (suits and resources.distributed)
        and (dtypes is not None and all(map(is_storable, dtypes)))
    ):
        return replace(common, directory=resources.exchange_directory)
    peer_to_peer = suits if resources.exchange == "auto" else resources.exchange == "p2p"
    if resources.distributed:
        return replace(common, peer_to_peer=peer_to_peer)
    # Each source keeps to its share of the memory, so the limit holds whatever the estimates say.
    is_known = all(s.nbytes is not None and not s.filtered for s in stats)
    most = resources.most_held_shards(is_known)
    share = most // max(1, sum(s.npartitions for s in stats))
    return replace(common, peer_to_peer=peer_to_peer, on_disk=large, most_held=share)


def not_sorted(side: Side, evidence: str) -> LayoutError:
    """Return the error for an input of a forced merge that is out of order."""
    return LayoutError(
        Message(
            f"The {side} side isn't sorted by the key: {evidence}.",
            Phrase("sort it with {}", Python("djoin.sort")),
            Phrase("use {}", Option("strategy", "auto")),
        )
    )


def _looks_sorted(stats: InputStats) -> bool:
    ranges = stats.key_ranges
    if ranges is None:
        return False
    # One key range alone is no sign of order.
    return (stats.sorted_within or len(ranges) > 1) and not first_overlap(ranges)


def _subject(sides: Sequence[Side]) -> str:
    return "neither side is" if len(sides) == 2 else f"the {sides[0]} side isn't"
