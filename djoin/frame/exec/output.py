"""The step from matched row numbers to a partition of the join's result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from djoin.errors import KeyTypeError
from djoin.frame.exec.deferred import Deferred
from djoin.frame.schema.batch import BatchSchema, conform_loosely
from djoin.frame.schema.output import OutputColumn
from djoin.kernels.columns.arrays import Column, concat, conform
from djoin.kernels.columns.batch import Batch, column_bytes, gathered_bytes
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.observe.metrics import StageMetrics
from djoin.plan.resources import Resources
from djoin.plan.spec import LEFT, RIGHT, Field, JoinSpec, Side
from djoin.runtime.broadcast import Probed
from djoin.runtime.limits import require_output_fits
from djoin.runtime.memory import make_room
from djoin.storage.source import empty_batch

# For each side, its row behind each output row. None is every row.
Picks = Sequence[RowSelection | None]


@dataclass(frozen=True)
class OutputBuilder:
    """The gathering of the result's columns from the two sides' batches.

    If the join ``defers``, each partition comes as a ``Probed`` with its task's ``Deferred``.
    """

    spec: JoinSpec
    resources: Resources
    inputs: Sequence[BatchSchema]
    outputs: Sequence[OutputColumn]
    defers: bool = False

    def rows(self, batches: Sequence[Batch], picks: Picks) -> Batch:
        """Return the picked rows as a batch of the result's columns."""
        length = next(len(rows) for rows in picks if rows is not None)
        copied = [
            gathered_bytes(self._source(batches, side, field), picks[side])
            for output in self.outputs
            for side, field in output.sources.items()
            if picks[side] is not None
        ]
        if sum(copied) > 2 * sum(batch.nbytes for batch in batches):  # Their own size is no limit.
            require_output_fits(self.spec, sum(copied), self.resources)
        make_room(sum(copied))
        return Batch([self._column(c, batches, picks, length) for c in self.outputs], length)

    def _source(self, batches: Sequence[Batch], side: Side, field: Field) -> Column:
        return batches[side].columns[self._positions[side][field]]

    @cached_property
    def _positions(self) -> list[dict[Field, int]]:
        return [{field: i for i, field in enumerate(schema.fields)} for schema in self.inputs]

    def no_rows(self) -> Batch:
        return self.rows([shape.empty() for shape in self.inputs], [RowSelection(np.arange(0))] * 2)

    def partition(self, made: Iterable[Batch], metrics: StageMetrics) -> Any:
        """Return these batches of output as one partition, and count it."""
        parts: list[list[Column]] = []
        length = nbytes = 0
        for batch in filter(len, made):
            if parts:
                require_output_fits(self.spec, nbytes + batch.nbytes, self.resources)
            parts.append(list(batch.columns))
            length, nbytes = length + len(batch), nbytes + batch.nbytes
        parts = parts or [list(self.no_rows().columns)]
        # Each column's parts are dropped as they are concatenated, so no row is held twice.
        columns = [_concat([part.pop(0) for part in parts], c) for c in self.outputs]
        metrics.count_output(length, sum(map(column_bytes, columns)))
        batch = Batch(columns, length)
        return Probed(batch, Deferred.merge(metrics.deferred)) if self.defers else batch

    def _column(
        self, output: OutputColumn, batches: Sequence[Batch], picks: Picks, length: int
    ) -> Column:
        if output.all_null or output.total:  # Totals come here only for ``no_rows``.
            return gather(empty_batch([output.dtype]).columns[0], RowSelection(np.full(length, -1)))
        sources = {s: self._source(batches, s, field) for s, field in output.sources.items()}
        if len(sources) == 1:
            ((side, column),) = sources.items()
            return gather(column, picks[side])
        left, right = (np.arange(length) if rows is None else rows.numbers for rows in picks)
        if not sources:
            codes = np.where(right < 0, 0, np.where(left < 0, 1, 2))
            return pd.Categorical.from_codes(codes, dtype=output.dtype)
        # An outer join's shared key: the left row's value where there is one, else the right's.
        has_left = left >= 0
        parts = (
            gather(sources[LEFT], RowSelection(left[has_left])),
            gather(sources[RIGHT], RowSelection(right[~has_left])),
        )
        convert = conform_loosely if self.spec.is_merge else conform
        try:
            both = concat([convert(part, output.dtype) for part in parts])
        except ValueError as error:
            raise KeyTypeError(
                f"The outer join's key {output.label!r} is {output.dtype}, which can't hold one of "
                f"its values exactly: {error}. Give both keys one type, or two names."
            ) from error
        from_left = np.cumsum(has_left)
        order = np.where(has_left, from_left - 1, len(parts[LEFT]) + np.arange(length) - from_left)
        return gather(both, RowSelection(order))


def _concat(parts: Sequence[Column], output: OutputColumn) -> Column:
    if len(parts) == 1:
        return parts[0]
    return concat([conform_loosely(part, output.dtype) for part in parts])
