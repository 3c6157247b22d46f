"""The layouts that a join's result is sure to have."""

from collections.abc import Callable, Sequence

from djoin.frame.schema.keys import KeyPairs
from djoin.frame.schema.output import OutputSchema
from djoin.plan.layout import Layout
from djoin.plan.partitioners import Partitioner, RangePartitioner
from djoin.plan.spec import LEFT, SIDES, Field, JoinSpec, Level, Side
from djoin.plan.strategies import Aligned, AlignedMerge, Broadcast, JoinStrategy, Merge, Shuffle


def output_layouts(
    spec: JoinSpec,
    strategy: JoinStrategy,
    keys: KeyPairs,
    schema: OutputSchema,
    input_layouts: Callable[[Side], Sequence[Layout]],
) -> list[Layout]:
    """Return the result's layouts. A join by time claims none."""
    if spec.is_temporal:
        return []
    match strategy:
        case Broadcast(side) if not spec.emits_alone(side):  # The probe side's rows stay put.
            fields = _output_fields(spec, keys, schema, side.other)
            return [layout.renamed(fields) for layout in input_layouts(side.other)]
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
    return fields | {keys[side][out.key]: field for field, out in outputs if out.key is not None}
