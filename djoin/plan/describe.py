"""The words of ``explain``: the planner's choice and its reasons.

They hold no key values, since plans are shown on the dashboard.
"""

from collections.abc import Sequence

from dask.utils import format_bytes

from djoin.locations import printable
from djoin.plan.explain import Plan
from djoin.plan.sampling import SamplePlan
from djoin.plan.spec import (
    LEFT,
    RIGHT,
    SIDES,
    AsOf,
    ByTime,
    ByValues,
    Diff,
    JoinSpec,
    NestedLoop,
    Side,
    Window,
)
from djoin.plan.statistics import InputStats
from djoin.plan.strategies import (
    Aligned,
    AlignedMerge,
    Broadcast,
    JoinChoice,
    JoinStrategy,
    Merge,
    Rejection,
    Shuffle,
)


def describe(spec: JoinSpec, choice: JoinChoice, on: str) -> Plan:
    """Return a join's plan as the user reads it. ``on`` names the keys."""
    chosen, forced = choice.strategy, spec.strategy != "auto"
    lines = [(str(side), _input(choice.stats[side])) for side in SIDES]
    lines.append(("why", "it was asked for" if forced else _reason(spec, choice)))
    lines.append(("moves", _movement(spec, choice)))
    lines += _matching(spec, choice.stats)
    if isinstance(chosen, Shuffle):
        lines += _at_run_time(spec, chosen, choice.stats)
    for name, candidate in choice.candidates.items():
        if name != chosen.name:
            lines.append((f"not {name}", _why_not(candidate, chosen, forced)))
    has_layouts = isinstance(spec.match, ByValues) and not spec.ignore
    if isinstance(chosen, Shuffle) and any(chosen.moves) and has_layouts:
        lines.append(("to move nothing", _how_to_avoid(chosen)))
    return Plan(chosen.name, f"{_kind(spec)} join{f' on {on}' if on else ''}", tuple(lines))


def _kind(spec: JoinSpec) -> str:
    if isinstance(spec.match, AsOf | Window):
        return spec.match.name
    return f"{spec.how} {spec.match.name}" if isinstance(spec.match, ByTime) else spec.how


def _matching(spec: JoinSpec, inputs: Sequence[InputStats]) -> list[tuple[str, str]]:
    """Return the lines on what the join tests and checks, besides its keys."""
    lines = []
    if spec.has_condition and isinstance(spec.match, NestedLoop):
        left, right = (stats.rows for stats in inputs)
        pairs = f", about {left * right:,}" if left and right else ""
        cost = f"the condition is tested on every pair of rows{pairs}, in blocks"
        lines.append(("cost", f"{cost}, unless it has a band to search"))
    elif spec.has_condition:
        lines.append(("condition", "tested on each pair of rows that match otherwise, in blocks"))
    if isinstance(spec.match, Diff):
        lines.append(("diff", "only the pairs of rows that differ come out"))
    if isinstance(spec.match, Window):
        windows = counted(len(spec.match.offsets), "window")
        lines.append(("totals", f"{windows} for each left row, with no pairs made"))
    if spec.ignore:
        lines.append(("ignores", ", ".join(spec.ignore)))
    if spec.is_gated:
        lines.append(("checks", f"max_unmatched={spec.max_unmatched}, as the last partition ends"))
    return lines


def _size(nbytes: int | None) -> str:
    return "size unknown" if nbytes is None else f"about {format_bytes(nbytes)}"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as ``1 file`` or ``1,200 files``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _input(stats: InputStats) -> str:
    parts = [counted(stats.npartitions, "partition"), _size(stats.nbytes)]
    if stats.kept < 1:
        parts.append(f"likely at most {format_bytes(stats.likely_bytes or 0)} after its filters")
    if stats.partitioner:
        how = "placed by" if stats.partitioner.n == stats.npartitions else "cut from"
        parts.append(f"{how} {stats.partitioner._describe()}")
    if stats.sorted_within:
        parts.append("sorted")
    return ", ".join(parts)


def _reason(spec: JoinSpec, choice: JoinChoice) -> str:
    match choice.strategy:
        case Broadcast() if spec.how == "cross":
            return "in a cross join every row meets every row of the other side"
        case Broadcast() if isinstance(spec.match, NestedLoop):
            return "with no key, only a nested loop can find the pairs"
        case Broadcast(side):
            limit = format_bytes(choice.resources.broadcast_limit)
            if (choice.stats[side].max_bytes or 0) > choice.resources.broadcast_limit:
                return f"the {side} side is likely to fit in {limit}, and is spilled if it can't"
            return f"the {side} side fits in the {limit} that a worker can spare"
        case Aligned(partitioner):
            return f"both sides are placed by {partitioner._describe()}"
        case AlignedMerge(partitioner):
            return f"both sides are placed by {partitioner._describe()} and sorted"
        case Merge():
            return "both sides' key ranges ascend"
        case Shuffle():
            return "the inputs allow nothing cheaper"


def _movement(spec: JoinSpec, choice: JoinChoice) -> str:
    def side_text(side: Side) -> str:
        return f"the {side} side ({_size(choice.stats[side].likely_bytes)})"

    transport = choice.transport
    match choice.strategy:
        case Broadcast(side, pieces):
            cut = f"; each {side.other} partition is cut into {pieces:,}, for its wide output"
            checked = spec.unique[side.other] and isinstance(spec.match, ByValues)
            keys = f", and the {side.other} side's keys, for validate=" if checked else ""
            return f"{side_text(side)}, once to each worker{keys}{cut if pieces > 1 else ''}"
        case Shuffle(partitioner, moves) if any(moves):
            sides = " and ".join(side_text(side) for side in SIDES if moves[side])
            means = "peer to peer" if transport.peer_to_peer else "through tasks"
            means += ", waiting on disk" if transport.on_disk else ""
            if transport.directory is not None:
                means = f"through storage at {printable(transport.directory)}"
            return f"{sides}, into {counted(partitioner.n, 'partition')}, {means}"
        case Merge(partitions):
            text = f"nothing but overlapping slices, for {counted(len(partitions), 'key range')}"
            if partitions.hot:
                text += f", and {counted(len(partitions.hot), 'more partition')} for hot keys"
            if partitions.skipped_ranges:
                text += f"; skips {counted(partitions.skipped_ranges, 'fragment')} that can't match"
            if partitions.skipped_files:
                text += f", among them {counted(partitions.skipped_files, 'whole file')}"
            return text
        case _:
            return "nothing"


def _at_run_time(
    spec: JoinSpec, shuffle: Shuffle, inputs: Sequence[InputStats]
) -> list[tuple[str, str]]:
    if isinstance(spec.match, ByTime):
        return [("hot keys", "a sample cuts a large group by time, as it runs")]
    if shuffle.spreads:
        hot = "found from a sample as it runs, and spread over tasks, as null keys are"
    else:
        hot = f"not spread, since {'partitioner= is given' if spec.partitioner else 'a side stays'}"
    lines = [("hot keys", hot)]
    sample = SamplePlan(spec, shuffle, [stats.npartitions for stats in inputs])
    if tiny := " or ".join(str(side) for side in SIDES if sample.may_broadcast(side)):
        lines.append(("if tiny", f"the {tiny} side is broadcast instead, once its size shows"))
    if cut := " or ".join(str(side) for side in SIDES if sample.filters_other(side.other)):
        lines.append(("filter", f"drops {cut} rows that can't match before they move, if it pays"))
    return lines


def _why_not(candidate: JoinStrategy | Rejection, chosen: JoinStrategy, forced: bool) -> str:
    match candidate:
        case Rejection(why):
            return why
        case _ if forced:
            return f"possible, but {chosen.name} was asked for"
        case Aligned():
            return "a merge of the sorted partitions needs no hash table"
        case Merge() | AlignedMerge():  # Only a join by time ranks a merge below another.
            return "indexing a small side is cheaper than cutting it into key ranges"
        case Shuffle() if not isinstance(chosen, Broadcast):
            return "the inputs' layout already brings equal keys together"
        case _:
            return f"it would move more than {chosen.name}"


def _how_to_avoid(shuffle: Shuffle) -> str:
    moved = LEFT if shuffle.moves.left else RIGHT
    what = "both sides" if all(shuffle.moves) else f"the {moved} side"
    return (
        f"lay out {what} once with djoin.partition and {shuffle.partitioner._describe()}, "
        "or keep both sides as Parquet sorted by the key"
    )
