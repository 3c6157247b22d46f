"""The reduction to the first or last rows of a sort, where each task passes on only that many."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from djoin.frame.exec.rows import Rows
from djoin.frame.operators.base import listed
from djoin.frame.schema.batch import as_series
from djoin.kernels.columns.arrays import Column
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection
from djoin.kernels.compiled import Array
from djoin.observe.metrics import StageMetrics
from djoin.plan.logical import ColumnId, SortLimit
from djoin.plan.scalar.expressions import Expression, columns_of


@dataclass(frozen=True)
class TopRows:
    """The ``Reducer`` of a top-N. A partial result has the keys, and then the ``columns``."""

    stage: ClassVar[str] = "top-n"

    columns: Sequence[ColumnId]
    keys: Sequence[Expression]
    limit: SortLimit

    def titles(self) -> tuple[str, str]:
        end = "last" if self.limit.from_end else "first"
        text = f"{end} {self.limit.count:,} by"
        return f"{text} {listed(self.keys)}", f"{text} {listed(sorted(columns_of(self.keys)))}"

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        partials = []
        for rows in blocks:  # The other columns are gathered only for the rows that may win.
            best = rows.take(RowSelection(self._best(list(map(rows.values, self.keys)))))
            columns = [*map(best.values, self.keys), *map(best.column, self.columns)]
            partials.append(Batch(columns, len(best)))
        return self.merge(partials)

    def merge(self, partials: Sequence[Batch]) -> Batch:
        batch = Batch.concat(partials)
        return batch.take(self._best(batch.columns[: len(self.keys)]))

    def finish(self, merged: Batch) -> Batch:
        return Batch(merged.columns[len(self.keys) :], len(merged))

    def _best(self, keys: Sequence[Column]) -> Array:
        """Return the numbers of the rows to keep, in the order of pandas' own stable sort."""
        limit, series = self.limit, map(as_series, keys, (key.dtype for key in self.keys))
        frame = pd.DataFrame(dict(enumerate(series)), copy=False)
        ordered = frame.sort_values(
            list(frame), ascending=limit.ascending, na_position=limit.na_position, kind="stable"
        )
        kept = ordered.tail(limit.count) if limit.from_end else ordered.head(limit.count)
        numbers: Array = kept.index.to_numpy("int64")
        return numbers
