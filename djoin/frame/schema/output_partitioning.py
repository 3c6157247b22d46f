"""The layouts that a join's result truly has."""

from collections.abc import Callable, Sequence

from djoin.frame.schema.keys import KeyPairs
from djoin.frame.schema.output import OutputSchema
from djoin.plan.layout import Layout
from djoin.plan.partitioners import Partitioner, RangePartitioner
from djoin.plan.spec import SIDES, Field, JoinSpec, Level, Side
from djoin.plan.strategies import AlignedMerge, Broadcast, JoinStrategy, Merge, Shuffle


def result_layouts(
    spec: JoinSpec,
    choice: JoinStrategy,
    keys: KeyPairs,
    schema: OutputSchema,
    input_layouts: Callable[[int], Sequence[Layout]],
) -> list[Layout]:
    if isinstance(choice, Broadcast):
        if spec.needs_matched_bitmap(choice.side):
            return []
        side = choice.side.other
        fields = _result_fields(spec, keys, schema, side)
        return [layout.renamed(fields) for layout in input_layouts(side)]
    partitioner = _partitioner(choice, len(keys[0]))
    if partitioner is None:
        return []
    ordered = isinstance(choice, Merge | AlignedMerge)
    return [
        Layout(keys[side], partitioner, ordered).renamed(_result_fields(spec, keys, schema, side))
        for side in SIDES
    ]


def _partitioner(choice: JoinStrategy, width: int) -> Partitioner | None:
    if isinstance(choice, Merge):
        whole_keys = all(len(cut) == width for cut in choice.windows.cuts)
        return RangePartitioner(choice.windows.cuts) if whole_keys else None
    if isinstance(choice, Broadcast) or (isinstance(choice, Shuffle) and choice.spreads):
        return None
    return choice.partitioner


def _result_fields(
    spec: JoinSpec, keys: KeyPairs, schema: OutputSchema, side: Side
) -> dict[Field, Field]:
    """Where the result holds a side's fields, for those that hold in every row."""
    outputs = [(column.label, column) for column in schema.columns]
    outputs += [(Level(i), level) for i, level in enumerate(schema.levels)]
    fields = {}
    if not spec.may_lack(side):
        fields = {out.sources[side]: field for field, out in outputs if side in out.sources}
    return fields | {keys[side][out.key]: field for field, out in outputs if out.key is not None}
