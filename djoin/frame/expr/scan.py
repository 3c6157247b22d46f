"""The expressions that rows come from: files, and a pandas frame."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import pandas as pd

from djoin.compat.expr import Operand, SourceExpr, meta_of, partition_key
from djoin.compat.tasks import DataNode, Task, producer_task
from djoin.frame.schema.batch import PandasConverter, levels_of
from djoin.graph import after
from djoin.observe.cluster.announcement import announced
from djoin.observe.outline import OutlineStep
from djoin.plan.spec import Field
from djoin.storage.pruning import all_prunable, files_of
from djoin.storage.source import Fragment, Source


class ScanExpr(SourceExpr):
    """A read of files. A join above it skips its tasks, and reads to Arrow inside its own."""

    source: Source

    @cached_property
    def _converter(self) -> PandasConverter:
        converter = PandasConverter.of(meta_of(self))
        dtypes = [  # Integers become floats by themselves, in just the partitions that have nulls.
            self.source.shown_dtype(label, dtype) if dtype.kind == "b" else dtype
            for label, dtype in zip(converter.labels, converter.dtypes, strict=True)
        ]
        return replace(converter, dtypes=dtypes)

    def locations(self) -> Collection[str]:
        return files_of(all_prunable(self.source.fragments))

    def fragment_task(self, key: Any, fragment: Fragment) -> Task:
        fields = [*self.columns, *levels_of(meta_of(self))]
        is_numbered = isinstance(meta_of(self).index, pd.RangeIndex)
        task = producer_task(key, _read, fragment, fields, self._converter, is_numbered)
        if fragment is not self.fragment(0):
            return task
        steps = [OutlineStep("read", "read files")]
        return producer_task(key, after, task, announced(partition_key(self, 0), steps))


def _read(
    fragment: Fragment, fields: Sequence[Field], converter: PandasConverter, is_numbered: bool
) -> pd.DataFrame:
    batch = fragment.read(fields, [*converter.dtypes, *converter.level_dtypes])
    width = len(converter.labels)
    frame = converter.frame(batch.columns[:width], batch.columns[width:], len(batch))
    if is_numbered and len(frame):  # A range takes no memory.
        numbers = pd.RangeIndex(len(frame), name=frame.index.name) + int(frame.index[0])
        frame.index = numbers if numbers.equals(frame.index) else frame.index
    return frame


class Slices(Operand):
    """A pandas frame, and the slices of rows that cut it into ``count`` partitions."""

    divisions = None

    def __init__(self, frame: pd.DataFrame, count: int) -> None:
        super().__init__()
        self.frame = frame.copy(deep=False)  # Copy-on-write shields it from later edits.
        self.meta = frame.iloc[:0]
        edges = [len(frame) * i // count for i in range(count + 1)]
        self.fragments = [slice(*pair) for pair in pairwise(edges)]


class InMemory(SourceExpr):
    """A pandas frame. Unlike ``from_pandas``, it keeps objects, order and index as they are."""

    source: Slices

    def fragment_task(self, key: Any, fragment: slice) -> Task:
        part = self.source.frame.iloc[fragment][self.columns]
        return Task(key, _identity, DataNode(None, part))


def _identity(part: pd.DataFrame) -> pd.DataFrame:
    return part
