"""The sources of a pipeline's tables, and the reading of files in its tasks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from djoin.frame.pipeline.key_filters import KeyFilter
from djoin.frame.pipeline.rows import Rows
from djoin.observe.metrics import JoinTag, count_for
from djoin.plan.pipeline.nodes import ColumnId
from djoin.plan.pruning import may_overlap
from djoin.plan.spec import Field
from djoin.storage.pruning import NoRows, Prunable, all_prunable, files_of, pruned
from djoin.storage.source import Fragment


@dataclass(frozen=True)
class Files:
    """A table that tasks read straight to Arrow: a fragment for each partition.

    ``before_pruning`` has each fragment's files, including those that it now leaves unread.
    """

    fragments: Sequence[Fragment]
    before_pruning: Sequence[Collection[str]] = ()


@dataclass(frozen=True)
class DaskInput:
    """A table that Dask computes, by its position among the pipeline's inputs."""

    position: int
    owner: str  # Such as "the left side", for messages.


@dataclass(frozen=True)
class FileReader:
    """The source of a task that reads some columns of a fragment.

    It leaves out the parts whose values lie outside the range of a key filter. Each of ``filters``
    comes after the field that it is on, and has one of the task's ``inputs``.
    """

    columns: Sequence[ColumnId]
    fields: Sequence[Field]
    filters: Sequence[tuple[Field, KeyFilter]]

    def rows(self, fragment: Fragment, *inputs: Any) -> Rows:
        dtypes = [column.dtype for column in self.columns]
        if isinstance(fragment, Prunable):
            batch = self._within_ranges(fragment, inputs).read_coded(self.fields, dtypes)
        else:
            batch = fragment.read(self.fields, dtypes)
        return Rows.of(self.columns, batch)

    def count_skipped(
        self, tag: JoinTag, files: Collection[str], fragments: Sequence[Fragment], *inputs: Any
    ) -> None:
        """Count those of the files that the tasks which read these fragments leave unread."""
        read = files_of(self._within_ranges(found, inputs) for found in all_prunable(fragments))
        count_for(tag, {"skipped_files": len(set(files) - read)})

    def _within_ranges(self, fragment: Prunable, inputs: Sequence[Any]) -> Prunable:
        flags = np.ones(len(fragment.parts()), bool) if inputs else None
        for (field, key_filter), found in zip(self.filters, inputs, strict=True):
            summary = key_filter.summary(found)
            if summary is not None and summary.is_empty:
                return NoRows()
            if summary is not None and summary.bounds is not None:
                ranges = fragment.value_ranges(field, key_filter.transfer.column.dtype)
                flags &= may_overlap(ranges, *summary.bounds)
        return fragment if flags is None else pruned([fragment], flags)[0]
