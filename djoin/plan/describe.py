"""Put the planner's choice and reasons into words. They hold no key values."""

from dask.utils import format_bytes

from djoin.plan.explain import Plan
from djoin.plan.planner import Planner
from djoin.plan.spec import SIDE_NAMES, SIDES, Side
from djoin.plan.statistics import InputStats
from djoin.plan.strategies import (
    Aligned,
    AlignedMerge,
    Broadcast,
    JoinStrategy,
    Merge,
    Shuffle,
    Transport,
    strategy_of,
)
from djoin.shuffle.sampling import SkewSampler


def describe(planner: Planner, choice: JoinStrategy, transport: Transport, on: str) -> Plan:
    spec, strategy = planner.spec, strategy_of(choice)
    forced = spec.strategy != "auto"
    lines = [(str(side), _input(planner.facts[side])) for side in SIDES]
    lines.append(("why", "it was asked for" if forced else _reason(planner, choice)))
    lines.append(("moves", _movement(planner, choice, transport)))
    if isinstance(choice, Shuffle):
        lines += _at_run_time(planner, choice)
    for name, option in planner.options().items():
        if name != strategy:
            lost = f"possible, but {strategy} was asked for" if forced else _outranked(name, choice)
            lines.append((f"not {name}", option if isinstance(option, str) else lost))
    if isinstance(choice, Shuffle) and any(choice.moves) and not spec.by_time:
        lines.append(("to move nothing", _advice(choice)))
    kind = {None: spec.how, "interval": f"{spec.how} interval"}.get(spec.by_time, spec.by_time)
    title = f"{kind} join{f' on {on}' if on else ''}: {strategy}"
    return Plan(strategy, title, tuple(lines))


def _size(nbytes: int | None) -> str:
    return "size unknown" if nbytes is None else f"about {format_bytes(nbytes)}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _input(facts: InputStats) -> str:
    parts = [_count(facts.npartitions, "partition"), _size(facts.nbytes)]
    if facts.partitioner:
        parts.append(f"placed by {facts.partitioner._describe()}")
    if facts.sorted_within:
        parts.append("sorted")
    return ", ".join(parts)


def _reason(planner: Planner, choice: JoinStrategy) -> str:
    match choice:
        case Broadcast() if planner.spec.how == "cross":
            return "in a cross join every row meets every row of the other side"
        case Broadcast(side):
            limit = format_bytes(planner.resources.broadcast_limit)
            return f"the {side} side fits in the {limit} that a worker can spare"
        case Aligned(partitioner):
            return f"both sides are placed by {partitioner._describe()}"
        case AlignedMerge(partitioner):
            return f"both sides are placed by {partitioner._describe()} and sorted"
        case Merge():
            return "both sides' key ranges ascend"
        case Shuffle():
            return "the inputs allow nothing cheaper"


def _movement(planner: Planner, choice: JoinStrategy, transport: Transport) -> str:
    def side_text(side: Side) -> str:
        return f"the {side} side ({_size(planner.facts[side].nbytes)})"

    match choice:
        case Broadcast(side):
            checked = planner.spec.unique[side.other]
            keys = f", and the {side.other} side's keys, for validate=" if checked else ""
            return f"{side_text(side)}, once to each worker{keys}"
        case Shuffle(partitioner, moves) if any(moves):
            sides = " and ".join(side_text(side) for side in SIDES if moves[side])
            means = "peer to peer" if transport.peer_to_peer else "through tasks"
            means += ", waiting on disk" if transport.on_disk else ""
            return f"{sides}, into {_count(partitioner.n, 'partition')}, {means}"
        case Merge(windows):
            text = f"nothing but overlapping slices, for {_count(len(windows), 'key range')}"
            if windows.skipped_ranges:
                text += f"; skips {_count(windows.skipped_ranges, 'piece')} that can't match"
            if windows.skipped_files:
                text += f", among them {_count(windows.skipped_files, 'whole file')}"
            return text
        case _:
            return "nothing"


def _at_run_time(planner: Planner, choice: Shuffle) -> list[tuple[str, str]]:
    spec = planner.spec
    if spec.by_time:
        return [("hot keys", "a sample cuts a large group by time, as it runs")]
    if choice.spreads:
        hot = "found from a sample as it runs, and spread over tasks, as null keys are"
    else:
        hot = f"not spread, since {'partitioner= is given' if spec.partitioner else 'a side stays'}"
    lines = [("hot keys", hot)]
    counts = [facts.npartitions for facts in planner.facts]
    sampler = SkewSampler(spec, choice, planner.resources, counts)
    if tiny := " or ".join(str(side) for side in SIDES if sampler.may_be_tiny(side)):
        lines.append(("if tiny", f"the {tiny} side is broadcast instead, once its size shows"))
    if cut := " or ".join(str(side) for side in SIDES if sampler.filters_other(side.other)):
        lines.append(("filter", f"drops {cut} rows that can't match before they move, if it pays"))
    return lines


def _outranked(name: str, choice: JoinStrategy) -> str:
    if name == "aligned":
        return "a merge of the sorted partitions needs no hash table"
    if name == "merge":  # Only a time join ranks it below another.
        return "a small side is held more cheaply than it is cut into windows"
    if name == "shuffle" and not isinstance(choice, Broadcast):
        return "the inputs' layout already brings equal keys together"
    return f"it would move more than {strategy_of(choice)}"


def _advice(choice: Shuffle) -> str:
    what = "both sides" if all(choice.moves) else f"the {SIDE_NAMES[choice.moves.index(True)]} side"
    return (
        f"lay out {what} once with djoin.partition and {choice.partitioner._describe()}, "
        "or keep both sides as Parquet sorted by the key"
    )
