"""What the planner may make of the inputs' layouts where a float key meets a decimal one.

A float64 has the hash and the order of the decimal that it prints as, so most layouts hold. A
float32 hasn't, and the join compares a widened copy of it. A custom partitioner gets a float from
one side and a Decimal from the other, and may part them.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa

from djoin.errors import PlanError
from djoin.kernels.columns.printed import printed_key
from djoin.kernels.columns.values import Key
from djoin.kernels.keys.domains import float_meets_decimal
from djoin.messages import Message, Phrase, Python
from djoin.plan.layout import Layout
from djoin.plan.partitioners import CustomPartitioner
from djoin.plan.spec import LEFT, RIGHT, SIDES, Interval, JoinSpec
from djoin.plan.statistics import InputStats

KeyTypes = Sequence[Sequence[pa.DataType | None]]  # The left keys' types, and the right keys'.


def widened_keys(spec: JoinSpec, types: KeyTypes) -> list[set[int]]:
    """Return the positions of each side's float32 keys that are compared with a decimal."""
    times = 2 if isinstance(spec.match, Interval) else 0  # All meet each other.

    def meets_decimal(at: int) -> bool:
        met = [x for own in types for x in (own[:times] if at < times else [own[at]])]
        return any(x is not None and pa.types.is_decimal(x) for x in met)

    return [
        {i for i, x in enumerate(own) if x == pa.float32() and meets_decimal(i)} for own in types
    ]


def usable_layouts(
    spec: JoinSpec, stats: Sequence[InputStats], types: KeyTypes
) -> list[InputStats]:
    """Return the statistics without the layouts that may part a float from its decimal."""
    found = list(stats)
    if not any(map(float_meets_decimal, types[LEFT], types[RIGHT])):
        return found
    if isinstance(spec.partitioner, CustomPartitioner):
        cause = (
            "A CustomPartitioner can't place a float key that is joined to decimals or objects: "
            "it might part 0.1 from Decimal('0.1')."
        )
        other = Phrase("use a {}", Python("HashPartitioner or a RangePartitioner"))
        raise PlanError(Message(cause, "give both keys one type", other))
    for side, widened in zip(SIDES, widened_keys(spec, types), strict=True):
        if widened:
            found[side] = replace(found[side], partitioner=None, key_ranges=None)
        elif isinstance(found[side].partitioner, CustomPartitioner):
            found[side] = replace(found[side], partitioner=None)
    return found


def true_layouts(spec: JoinSpec, layouts: Sequence[Layout], types: KeyTypes) -> Sequence[Layout]:
    """Return those of a result's layouts that hold whichever side's key a row shows."""
    if not any(map(float_meets_decimal, types[LEFT], types[RIGHT])):
        return layouts
    if any(widened_keys(spec, types)):
        return ()
    return [x for x in layouts if not isinstance(x.partitioner, CustomPartitioner)]


def comparable_ranges(
    spec: JoinSpec, stats: Sequence[InputStats], types: KeyTypes
) -> list[InputStats]:
    """Return the statistics with key ranges that Python orders as the join orders its keys."""
    bounds = (x for own in stats for r in own.key_ranges or () for x in (*r.low, *r.high))
    positions = widened_keys(spec, types)
    if not (any(positions) or any(isinstance(value, Decimal) for value in bounds)):
        return list(stats)

    def printed(key: Key, widened: Collection[int]) -> Key:
        narrow = (i in widened and isinstance(x, float) for i, x in enumerate(key))
        return printed_key(
            tuple(np.float32(x) if n else x for x, n in zip(key, narrow, strict=True))
        )

    return [
        replace(
            own,
            key_ranges=own.key_ranges
            and [
                replace(r, low=printed(r.low, widened), high=printed(r.high, widened))
                for r in own.key_ranges
            ],
        )
        for own, widened in zip(stats, positions, strict=True)
    ]
