"""The layouts and divisions that a join's result is sure to have."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from djoin.compat.expr import Expr, meta_of
from djoin.frame.schema.keys import KeyPairs
from djoin.frame.schema.output import OutputColumn, OutputSchema
from djoin.kernels.columns.values import Key, plain
from djoin.plan.layout import Layout
from djoin.plan.partitioners import Partitioner, RangePartitioner
from djoin.plan.spec import LEFT, SIDES, ByValues, Field, JoinSpec, Level, Side
from djoin.plan.strategies import Aligned, AlignedMerge, Broadcast, JoinStrategy, Merge, Shuffle


def output_layouts(
    spec: JoinSpec,
    strategy: JoinStrategy,
    keys: KeyPairs,
    schema: OutputSchema,
    input_layouts: Callable[[Side], Sequence[Layout]],
) -> list[Layout]:
    """Return the result's layouts. A join by time claims none."""
    if not isinstance(spec.match, ByValues):
        return []
    match strategy:
        case Broadcast(side, pieces=1) if not spec.emits_alone(side):  # The probe rows stay put.
            fields = _output_fields(spec, keys, schema, side.other)
            return [layout.renamed(fields) for layout in input_layouts(side.other)]
        case Merge(partitions) if partitions.hot:
            return []
        case Merge(partitions) if all(len(b) == len(keys[LEFT]) for b in partitions.boundaries):
            partitioner: Partitioner = RangePartitioner(partitions.boundaries)
        case Aligned() | AlignedMerge() | Shuffle(spreads=False):
            partitioner = strategy.partitioner
        case _:
            return []
    ordered = isinstance(strategy, Merge | AlignedMerge)
    return [
        Layout(keys[side], partitioner, ordered).renamed(_output_fields(spec, keys, schema, side))
        for side in SIDES
    ]


def _output_fields(
    spec: JoinSpec, keys: KeyPairs, schema: OutputSchema, side: Side
) -> dict[Field, Field]:
    """Map a side's fields to the result's, for those whose values are there in every row."""
    outputs = [(column.label, column) for column in schema.columns]
    outputs += [(Level(i), level) for i, level in enumerate(schema.levels)]
    fields = {}
    if not spec.may_lack(side):
        fields = {out.sources[side]: field for field, out in outputs if side in out.sources}
    if spec.ignore:  # A shared key then has the values of one side only.
        return fields
    return fields | {keys[side][out.key]: field for field, out in outputs if out.key is not None}


def output_divisions(
    spec: JoinSpec,
    strategy: JoinStrategy,
    keys: KeyPairs,
    schema: OutputSchema,
    frames: Sequence[Expr],
) -> tuple[Any, ...] | None:
    """Return the result's divisions, or None unless they follow from those of the inputs."""
    if len(schema.levels) != 1 or (spec.is_merge and spec.divisions is None):
        return None
    (level,) = schema.levels

    def passes_on(side: Side) -> bool:
        """Return whether the side has divisions, and its rows keep their index in the result."""
        index = meta_of(frames[side]).index
        is_key = level.key is not None and keys[side][level.key] == Level(0)
        if not isinstance(spec.match, ByValues) or spec.ignore:  # The two sides' keys aren't equal.
            kept = level.sources == {side: Level(0)}
        else:
            kept = level.sources.get(side) == Level(0) or is_key
        # Equal categorical dtypes may still list their categories in another order.
        same_order = side in level.sources or index.dtype != "category"
        alike = index.nlevels == 1 and index.dtype == level.dtype and same_order
        return bool(kept and alike and frames[side].known_divisions)

    match strategy:
        case Broadcast(side, pieces=1) if not spec.emits_alone(side) and passes_on(side.other):
            return tuple(frames[side.other].divisions)
        case Merge(partitions) if spec.divisions and level.key == 0 and all(map(passes_on, SIDES)):
            is_cut_so = list(partitions.boundaries) == [(plain(x),) for x in spec.divisions[1:-1]]
            return spec.divisions if is_cut_so else None
        case Merge(partitions) if (
            level.key == 0 and level.dtype != "category" and not partitions.hot
        ):
            sides = [side for side in SIDES if passes_on(side)]
            # A row lies within its own side's divisions, and a pair within those of each.
            if sides and all(side in sides for side in SIDES if spec.preserves(side)):
                edges = [
                    edge for frame in frames if _is_like(frame, level) for edge in frame.divisions
                ]
                return _cut_at(partitions.boundaries, edges)
    return None


def _is_like(frame: Expr, level: OutputColumn) -> bool:
    return bool(frame.known_divisions and meta_of(frame).index.dtype == level.dtype)


def _cut_at(boundaries: Sequence[Key], edges: Sequence[Any]) -> tuple[Any, ...] | None:
    """Return the divisions of a merge, if each of its boundaries is one of the inputs' edges."""
    by_key = {(plain(edge),): edge for edge in edges}
    if not all(boundary in by_key for boundary in boundaries):
        return None
    starts = [min(edges), *(by_key[boundary] for boundary in boundaries)]
    return (*starts, max(edges)) if all(a < b for a, b in pairwise(starts)) else None
