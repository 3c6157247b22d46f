"""The expressions that stand below a join: its sources, and guards against the optimiser."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import pandas as pd

from djoin.compat.expr import Blockwise, BlockwiseIO, Expr, PartitionsFiltered
from djoin.compat.tasks import DataNode, Task
from djoin.frame.schema.batch import PandasConverter, levels_of
from djoin.plan.spec import Field
from djoin.storage.source import Fragment, Source


class Operand:
    """A value that Dask's optimiser compares by identity and never has to hash."""

    def __init__(self) -> None:
        self.__post_init__()

    def __post_init__(self) -> None:  # What a subclass that is a dataclass calls.
        self.token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class _FragmentSource(PartitionsFiltered, BlockwiseIO):  # type: ignore[misc]
    """A source of partitions that takes over column selections."""

    _parameters = ["source", "columns", "_partitions"]
    _defaults = {"columns": None, "_partitions": None}
    _absorb_projections = True

    @cached_property
    def _meta(self) -> pd.DataFrame:
        columns = self.operand("columns")
        return self.source.meta if columns is None else self.source.meta[columns]

    @property
    def columns(self) -> list[Any]:
        return list(self._meta.columns)

    @cached_property
    def _name(self) -> str:
        return f"djoin-read-{self.deterministic_token}"

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (len(self.source.fragments) + 1)


class Scan(_FragmentSource):
    """Files. A join above it reads them to Arrow inside its own tasks."""

    source: Source

    def fragment(self, index: int) -> Fragment:
        fragment: Fragment = self.source.fragments[self._partitions[index]]
        return fragment

    @cached_property
    def _converter(self) -> PandasConverter:
        return PandasConverter.of(self._meta)

    def _filtered_task(self, name: Any, index: int) -> Task:
        fields = [*self.columns, *levels_of(self._meta)]
        fragment = self.source.fragments[index]
        return Task(name, _read, fragment, fields, self._converter, _data_producer=True)


def _read(fragment: Fragment, fields: Sequence[Field], converter: PandasConverter) -> pd.DataFrame:
    batch = fragment.read(fields, [*converter.dtypes, *converter.level_dtypes])
    width = len(converter.labels)
    return converter.frame(batch.columns[:width], batch.columns[width:], len(batch))


class Slices(Operand):
    """A pandas frame and where to cut it."""

    def __init__(self, frame: pd.DataFrame, count: int) -> None:
        super().__init__()
        self.frame = frame.copy(deep=False)  # Copy-on-write shields it from later edits.
        self.meta = frame.iloc[:0]
        edges = [len(frame) * i // count for i in range(count + 1)]
        self.fragments = [slice(*pair) for pair in pairwise(edges)]


class InMemory(_FragmentSource):
    """Unlike ``from_pandas``, it keeps objects, row order and any index as they are."""

    source: Slices

    def _filtered_task(self, name: Any, index: int) -> Task:
        part = self.source.frame.iloc[self.source.fragments[index]][self.columns]
        return Task(name, _identity, DataNode(None, part))


def _identity(part: pd.DataFrame) -> pd.DataFrame:
    return part


class OptimizerBarrier(Expr):  # type: ignore[misc]
    """Keeps an input's partitions as the planner saw them, and adds no task.

    The optimiser merges projected Parquet partitions and drops filtered ones after planning.
    Any rewrite that would change the divisions is declined.
    """

    _parameters = ["frame"]

    @cached_property
    def _meta(self) -> pd.DataFrame:
        return self.frame._meta

    def _divisions(self) -> tuple[Any, ...]:
        return tuple(self.frame.divisions)

    def _layer(self) -> dict[Any, Any]:
        return {}

    def _if_same_partitions(self, new: OptimizerBarrier) -> OptimizerBarrier:
        return new if new._name == self._name or new.divisions == self.divisions else self

    def rewrite(self, kind: str, rewritten: Any) -> OptimizerBarrier:
        return self._if_same_partitions(super().rewrite(kind, rewritten))

    def simplify_once(self, dependents: Any, simplified: Any) -> OptimizerBarrier:
        return self._if_same_partitions(super().simplify_once(dependents, simplified))

    def _substitute(self, old: Any, new: Any, _seen: Any) -> OptimizerBarrier:
        return self._if_same_partitions(super()._substitute(old, new, _seen))


class PushedFilter(Blockwise):  # type: ignore[misc]
    """A filter that Dask leaves where it is.

    Dask would push a ``Filter`` on into the Parquet reader, where ``!=`` drops nulls.
    """

    _parameters = ["frame", "predicate"]
    _projection_passthrough = True
    operation = operator.getitem


def narrowed(frame: Expr, fields: Sequence[Field]) -> Expr:
    """The frame with only those of its columns that are among the fields."""
    columns = [label for label in frame.columns if label in fields]
    return frame if len(columns) == len(frame.columns) else frame[columns]
