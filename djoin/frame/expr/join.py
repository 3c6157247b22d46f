"""The join as a Dask expression."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from djoin.compat.expr import Operand, meta_of
from djoin.frame.exec.pair_test import PairTest
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.schema.keys import KeyPairs, key_types
from djoin.frame.schema.output import OutputSchema
from djoin.frame.schema.output_partitioning import output_divisions, output_layouts
from djoin.frame.temporal.matcher import Matcher
from djoin.graph import task_name
from djoin.kernels.keys.domains import Domain
from djoin.observe.metrics import JoinTag
from djoin.plan.estimates import ColumnStats, Estimate, joined, made_stats
from djoin.plan.float_keys import true_layouts
from djoin.plan.layout import Lineage
from djoin.plan.spec import SIDES, JoinSpec, Level
from djoin.plan.strategies import JoinChoice, output_count


@dataclass(eq=False, repr=False)
class JoinCall(Operand):
    """A join's arguments as they were bound to its inputs, and the partitions that it promises."""

    tag: JoinTag
    spec: JoinSpec
    on: str  # The keys, as ``explain`` names them.
    keys: KeyPairs
    domains: Sequence[Domain]
    schema: OutputSchema
    promise: JoinChoice
    input_estimates: Sequence[Estimate | None]
    estimate: Estimate | None
    matcher: Matcher | None  # For a join by time.
    test: PairTest | None


def estimate_join(
    spec: JoinSpec, inputs: Sequence[Estimate | None], keys: KeyPairs, schema: OutputSchema
) -> Estimate | None:
    """Return the size of a join's result, by its labels and index levels."""
    sides = [
        found and found.renamed({(side, field): field for field in found.columns})
        for side, found in zip(SIDES, inputs, strict=True)
    ]
    found = joined(spec, sides, [[(s, key) for key in keys[s]] for s in SIDES])
    if found is None:
        return None
    outputs: dict[Hashable, Any] = {column.label: column for column in schema.columns}
    outputs |= {Level(i): level for i, level in enumerate(schema.levels)}
    columns = {
        field: made_stats([found.columns[x] for x in output.sources.items()], bool(output.total))
        for field, output in outputs.items()
    }
    passed: dict[Hashable, Hashable] = {
        field: source
        for field, output in outputs.items()
        for source in output.sources.items()
        if len(output.sources) == 1 and not output.total
    }
    index = ColumnStats(8, found.max_rows)
    return replace(found.renamed(passed), columns={Level(0): index} | columns)


class JoinExpr(CallExpr, operands=["left", "right", "call"]):
    """A join of two inputs, as it was written."""

    call: JoinCall

    @cached_property
    def _lineage(self) -> Lineage:
        call = self.call
        layouts = output_layouts(
            call.spec,
            call.promise.strategy,
            call.keys,
            call.schema,
            lambda s: layouts_of(self.frames[s]),
        )
        types = key_types([meta_of(frame) for frame in self.frames], call.keys)
        return Lineage(true_layouts(call.spec, layouts, types), call.tag.plan)

    def lineage(self) -> Lineage:
        return self._lineage

    def output_meta(self) -> pd.DataFrame:
        return self.call.schema.meta()

    def output_name(self, token: str) -> str:
        return task_name(f"{self.call.promise.strategy.name}-join", token)

    def output_count(self) -> int:
        call = self.call
        return output_count(call.spec, call.promise.strategy, [x.npartitions for x in self.frames])

    def output_divisions(self) -> tuple[Any, ...] | None:
        call = self.call
        return output_divisions(
            call.spec, call.promise.strategy, call.keys, call.schema, self.frames
        )
