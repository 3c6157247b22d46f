"""The reading of a fragment inside a task, with predicate transfer and late materialisation."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from djoin.frame.exec.key_filters import KeyFilter
from djoin.frame.exec.program import Context, FusedStep
from djoin.frame.exec.rows import Origin, Rows
from djoin.kernels.columns.arrays import Column
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import gather
from djoin.kernels.compiled import Array
from djoin.observe.metrics import JoinTag, count_for
from djoin.plan.logical import ColumnId
from djoin.plan.scalar.pruning import may_overlap
from djoin.plan.spec import Field
from djoin.storage.pruning import Prunable, all_prunable, files_of, pruned
from djoin.storage.source import Fragment

_MOST_PICKED = 0.25  # Of a fragment's rows. If more pass its filters, it is cheaper to read all.


@dataclass(frozen=True)
class FileReader:
    """The source of a task that reads some columns of a fragment.

    It leaves out the parts whose values lie outside the range of a key filter. Each of ``filters``
    comes after the field that it is on, and has one of the task's ``inputs``. If the fragment can
    read the ``late`` columns for some rows only, they are left to a ``ReadRestStep``.
    """

    fields: Mapping[ColumnId, Field]
    filters: Sequence[tuple[Field, KeyFilter]]
    late: Collection[ColumnId] = ()

    def rows(self, fragment: Fragment, *inputs: Any) -> Rows | Iterator[Rows]:
        columns = list(self.fields)
        if not isinstance(fragment, Prunable):
            return Rows.of(columns, fragment.read(*self._schema(columns)))
        fragment = self._within_ranges(fragment, inputs, counts=True)
        if (pieces := fragment.read_in_pieces(*self._schema(columns))) is not None:
            return map(partial(Rows.of, columns), pieces)
        pickable = fragment.pickable([self.fields[x] for x in self.late]) if self.late else ()
        late = [x for x in columns if x in self.late and self.fields[x] in pickable]
        first = [x for x in columns if x not in late]
        fragment = fragment.fetched(list(self.fields.values())) if late else fragment
        rows = Rows.of(first, fragment.read_coded(*self._schema(first)))
        rows.origins[0].unread = partial(self._rest, fragment, late) if late else None
        return rows

    def batch(
        self, fragment: Fragment, fields: Sequence[Field], dtypes: Sequence[Any], *inputs: Any
    ) -> Batch:
        """Return any fields of the parts that lie within the filters' ranges."""
        if isinstance(fragment, Prunable):
            fragment = self._within_ranges(fragment, inputs)
        return fragment.read(fields, dtypes)

    def _rest(
        self, fragment: Prunable, columns: Sequence[ColumnId], rows: Array | None
    ) -> dict[ColumnId, Column]:
        schema = self._schema(columns)
        batch = fragment.read_coded(*schema) if rows is None else fragment.read_rows(*schema, rows)
        return dict(zip(columns, batch.columns, strict=True))

    def _schema(self, columns: Sequence[ColumnId]) -> tuple[list[Field], list[Any]]:
        return [self.fields[x] for x in columns], [x.dtype for x in columns]

    def count_skipped(
        self, tag: JoinTag, files: Collection[str], fragments: Sequence[Fragment], *inputs: Any
    ) -> None:
        """Count those of the files that the tasks which read these fragments leave unread."""
        read = files_of(self._within_ranges(found, inputs) for found in all_prunable(fragments))
        count_for(tag, {"skipped_files": len(set(files) - read)})

    def _within_ranges(
        self, fragment: Prunable, inputs: Sequence[Any], counts: bool = False
    ) -> Prunable:
        if not inputs:
            return fragment
        flags = np.ones(len(fragment.parts()), bool)
        for (field, key_filter), found in zip(self.filters, inputs, strict=True):
            # A file's statistics don't count NaN among the nulls, so no range rules those out.
            summary = None if key_filter.transfer.keeps_nulls else key_filter.summary(found)
            before = int(flags.sum())
            if summary is not None and summary.is_empty:
                flags[:] = False
            elif summary is not None and summary.bounds is not None:
                ranges = fragment.value_ranges(field, key_filter.transfer.column.dtype)
                flags &= may_overlap(ranges, *summary.bounds)
            if counts and key_filter.charge and (unread := before - int(flags.sum())):
                key_filter.charge.count_unread(unread)
        return pruned([fragment], flags)[0]


@dataclass(frozen=True)
class ReadRestStep(FusedStep):
    """The step after a table's filters, which reads its other columns for the rows that passed."""

    wanted: Collection[ColumnId]

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        (origin,) = rows.origins
        if (read := origin.unread) is None:
            return [rows]
        passed, known = origin.selection, origin.columns
        if passed is None or len(passed) > _MOST_PICKED * origin.length:
            origin = replace(origin, columns={**known, **read(None)}, unread=None)
        else:
            picked = {x: gather(values, passed) for x, values in known.items() if x in self.wanted}
            origin = Origin({**picked, **read(passed.numbers)}, len(passed))
        return [Rows([origin], len(rows), {})]
