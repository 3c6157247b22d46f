"""The operator that ends a plan whose result is a Dask frame, by making its pandas partitions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.measured import measured
from djoin.frame.operators.base import Description, InPlaceOperator
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.functions import CollectExec
from djoin.frame.operators.joins.base import JoinExec
from djoin.frame.operators.read import DaskReadExec
from djoin.frame.schema.batch import BatchSchema, PandasConverter
from djoin.kernels.columns.arrays import has_unknown_categories
from djoin.kernels.columns.batch import Batch
from djoin.observe.outline import OutlineStep
from djoin.plan.logical import ColumnId
from djoin.plan.scalar.expressions import ColumnRef

_STEP = "result"


@dataclass(frozen=True, eq=False)
class ToPandasExec(InPlaceOperator):
    """A pandas frame for each batch, which has its columns and then any index levels.

    ``reshape`` turns that into the partition, if that is a Series or a scalar.
    """

    converter: PandasConverter
    reshape: Callable[[pd.DataFrame], Any] | None = None

    def describe(self) -> Description:
        return Description(steps=[OutlineStep(_STEP, _STEP, self.inputs[0].row_input().rows)])

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        (batches,) = self.inputs
        assert isinstance(batches, CollectExec)
        columns = [x.column if isinstance(x, ColumnRef) else object() for x in batches.expressions]
        firsts = {column: i for i, column in reversed(list(enumerate(columns)))}
        repeats = [i for i, column in enumerate(columns) if firsts[column] < i]
        convert = partial(_frame, self.converter, repeats)
        nodes = [measured(tasks.meter(_STEP), convert, x) for x in tasks.values(batches)]
        categorical = {
            label: column
            for label, column in zip(self.converter.labels, columns, strict=False)
            if isinstance(column, ColumnId) and isinstance(column.dtype, pd.CategoricalDtype)
        }
        for types in _category_types(tasks, categorical) if categorical else ():
            nodes = [Task(None, _retyped, node, types) for node in nodes]
        return [Task(None, self.reshape, node) for node in nodes] if self.reshape else nodes


def _frame(converter: PandasConverter, repeats: Collection[int], batch: Batch) -> pd.DataFrame:
    columns, width = list(batch.columns), len(converter.labels)
    for i in repeats:  # A column that is an earlier one again needs its own memory.
        (columns[i],) = Batch([columns[i]], len(batch)).take(np.arange(len(batch))).columns
    return converter.frame(columns[:width], columns[width:], len(batch))


def _category_types(tasks: TaskBuilder, columns: Mapping[Any, ColumnId]) -> list[GraphNode]:
    """Add a task for each of Dask's inputs that finds the type of its unknown categories.

    Dask's meta says that those are text, whatever they are. An empty partition would get that type,
    and Dask can't concatenate categories of different types.
    """
    origins, found = {label: {column} for label, column in columns.items()}, []
    for operator in tasks.operators:
        if isinstance(operator, JoinExec):
            for own in origins.values():
                own.update(
                    *[operator.made[column].values() for column in own & operator.made.keys()]
                )
        elif isinstance(operator, DaskReadExec):
            read = {
                label: column
                for label, own in origins.items()
                for column in own & operator.fields.keys()
                if has_unknown_categories(column.dtype)
            }
            if read:
                schema = BatchSchema("", [*read.values()], [x.dtype for x in read.values()], 0)
                graph, first = tasks.new_part(), operator.stored(tasks, schema).batch(0)
                found.append(graph.add(graph.task("categories", 0, _types, first, list(read))))
    return found


def _types(batch: Batch, labels: Sequence[Any]) -> dict[Any, pd.Index]:
    return {label: x.categories[:0] for label, x in zip(labels, batch.columns, strict=True)}


def _retyped(part: pd.DataFrame, types: Mapping[Any, pd.Index]) -> pd.DataFrame:
    for label, empty in types.items():
        if isinstance(part[label].dtype, pd.CategoricalDtype) and part[label].cat.categories.empty:
            part[label] = part[label].cat.set_categories(empty)
    return part
