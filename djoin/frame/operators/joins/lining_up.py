"""The pass over a physical plan that lets rows stay where an earlier shuffle has put them."""

from collections.abc import Sequence
from dataclasses import replace

from djoin.frame.operators.aggregate.final import FinalAggregateExec
from djoin.frame.operators.base import Operator, RowOperator
from djoin.frame.operators.coalesce import CoalesceExec
from djoin.frame.operators.joins.partitioned import ShuffleJoinExec
from djoin.frame.operators.read import CommonReadExec
from djoin.frame.temporal.joiner import TemporalJoiner
from djoin.plan.logical import ColumnId
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.spec import LEFT, SIDES, Overlap, PerSide


def lined_up(operator: Operator, count: int | None = None) -> Operator:
    """Return the plan with its shuffles lined up, so that rows move once for each key.

    After a shuffle, all rows but those of hot keys lie in the partition of their key's hash. If the
    next shuffle is on the same key and has as many partitions, those rows *stay*: they skip its
    exchange. It still routes every row, so it can spread hot keys of its own. ``count`` is the
    number of partitions that are wanted of the operator.
    """
    if isinstance(operator, CommonReadExec):  # Its input is shared, and was lined up by itself.
        return operator
    if isinstance(operator, FinalAggregateExec) and operator.transport and count:
        operator = replace(operator, count=max(count, operator.count))
    if isinstance(operator, ShuffleJoinExec) and _earlier_by_time(operator):
        return _chained(operator, operator.template.tag.id, operator.properties.partitions)
    if not (isinstance(operator, ShuffleJoinExec) and operator.is_by_hash):
        streamed = operator.streamed_input() if isinstance(operator, RowOperator) else None
        if isinstance(operator, CoalesceExec):
            streamed, count = 0, operator.count
        inputs = (
            lined_up(x, count if i == streamed else None) for i, x in enumerate(operator.inputs)
        )
        return replace(operator, inputs=tuple(inputs))
    count = operator.spec.npartitions or count or operator.strategy.partitioner.n
    placed = list(map(_is_hashed_by, operator.inputs, operator.keys))
    sides = tuple(lined_up(operator.inputs[s], count if placed[s] else None) for s in SIDES)
    strategy = replace(operator.strategy, partitioner=HashPartitioner(count))
    return replace(
        operator,
        inputs=sides,
        choice=replace(operator.choice, strategy=strategy),
        stays=[s for s in SIDES if placed[s] and sides[s].properties.partitions == count],
    )


def _is_hashed_by(operator: Operator, keys: Sequence[ColumnId]) -> bool:
    found = operator.properties.hashed_by
    return len(found) == len(keys) and all(key in own for key, own in zip(keys, found, strict=True))


def _chained(operator: Operator, chain: str, count: int) -> Operator:
    """Return joins by time that cut their rows at the same boundaries, into ``count`` partitions.

    The lowest moves the left rows. The others move only their right sides.
    """
    if not isinstance(operator, ShuffleJoinExec):
        assert isinstance(operator, RowOperator)
        streamed = operator.streamed_input()
        inputs = (
            _chained(x, chain, count) if i == streamed else lined_up(x)
            for i, x in enumerate(operator.inputs)
        )
        return replace(operator, inputs=tuple(inputs))
    (left, right), stays = operator.inputs, _earlier_by_time(operator)
    moves = PerSide(left=not stays, right=True)
    strategy = replace(operator.strategy, partitioner=HashPartitioner(count), moves=moves)
    return replace(
        operator,
        inputs=(_chained(left, chain, count) if stays else lined_up(left), lined_up(right)),
        choice=replace(operator.choice, strategy=strategy),
        chain=chain,
    )


def _earlier_by_time(join: ShuffleJoinExec) -> bool:
    """Whether a join by time's left rows come from a shuffle by the same time and group."""
    below, count = join.inputs[LEFT], join.inputs[LEFT].properties.partitions
    while isinstance(below, RowOperator) and (streamed := below.streamed_input()) is not None:
        below = below.inputs[streamed]
    if not isinstance(below, ShuffleJoinExec) or _cut_by(join) is None:
        return False
    has_room = below.properties.partitions == count <= join.properties.partitions
    return has_room and _cut_by(below) == _cut_by(join)


def _cut_by(join: ShuffleJoinExec) -> tuple[object, ...] | None:
    """Return all that decides where a join by time puts a left row, but for its boundaries."""
    if not isinstance(join.template, TemporalJoiner) or isinstance(join.spec.match, Overlap):
        return None
    matcher = join.template.matcher
    keys = tuple(join.keys[LEFT][matcher.time_columns - 1 :])
    return keys, matcher.scale, join.spec.nulls_equal
