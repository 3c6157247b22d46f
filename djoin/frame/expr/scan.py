"""The expressions that rows come from: files, and a pandas frame."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import pandas as pd

from djoin.compat.expr import Operand, SourceExpr, meta_of
from djoin.compat.tasks import DataNode, Task, producer_task
from djoin.frame.schema.batch import PandasConverter, levels_of
from djoin.plan.spec import Field
from djoin.storage.source import Fragment, Source


class ScanExpr(SourceExpr):
    """A read of files. A join above it skips its tasks, and reads to Arrow inside its own."""

    source: Source

    @cached_property
    def _converter(self) -> PandasConverter:
        return PandasConverter.of(meta_of(self))

    def fragment_task(self, key: Any, fragment: Fragment) -> Task:
        fields = [*self.columns, *levels_of(meta_of(self))]
        return producer_task(key, _read, fragment, fields, self._converter)


def _read(fragment: Fragment, fields: Sequence[Field], converter: PandasConverter) -> pd.DataFrame:
    batch = fragment.read(fields, [*converter.dtypes, *converter.level_dtypes])
    width = len(converter.labels)
    return converter.frame(batch.columns[:width], batch.columns[width:], len(batch))


class Slices(Operand):
    """A pandas frame, and the slices of rows that cut it into ``count`` partitions."""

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
