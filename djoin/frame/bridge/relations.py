"""Dask's expressions in the planner's terms, as relations and views of them.

A *relation* is a step that settles which rows there are: a read, a join, a filter, a total, a sort.
A *view* has a relation's rows, and an expression for each of its own columns. So selecting,
renaming and assigning only make another view, which costs nothing to share.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from djoin.compat.expr import Expr, meta_of
from djoin.frame.scalar.row_expressions import Translator
from djoin.kernels.columns.arrays import Dtype
from djoin.plan.logical import LogicalNode
from djoin.plan.scalar.expressions import ColumnRef, Expression, parameters_of
from djoin.plan.spec import Field, Level
from djoin.storage.source import dtypes_of

Fields = Mapping[Field, Expression]  # What gives each of a frame's columns and index levels.


class Translated(NamedTuple):
    """A logical plan, and its rows' fields. Those that have no index are numbered at the end."""

    node: LogicalNode
    fields: Fields


class LeftToDask(Exception):
    """The reason why a pipeline doesn't take over a step."""


@dataclass(frozen=True, eq=False)
class DaskInput:
    """A frame that Dask computes. It is made from ``parts``, which the user's expression has."""

    frame: Expr
    parts: Sequence[Expr]
    is_lenient: bool = False


@dataclass(frozen=True, eq=False)
class Relation:
    """A step that gives rows of its own.

    Attributes
    ----------
    build
        Makes its plan from a ``ColumnMaker`` and each input's ``Translated``. It is None for a read
        or a call of djoin's.
    dtypes
        Those of its columns. They are pandas' own, which Dask's meta may not have.
    is_row_step
        Whether each row stays where it was, if it stays at all. Alone, Dask does that as well.
    is_sorted
        Whether its rows are in the order that a sort gave them.
    reshape
        Turns its one row into the result, if that is a scalar or has a value for each column.
    """

    step: Expr
    inputs: Sequence[View | DaskInput] = ()
    build: Callable[..., Translated] | None = None
    dtypes: Mapping[Any, Dtype] = field(default_factory=dict)
    is_row_step: bool = False
    is_sorted: bool = False
    reshape: Callable[[Any], Any] | None = None

    @property
    def only_input(self) -> Relation:
        """The relation whose rows a row step takes."""
        (below,) = self.inputs
        assert isinstance(below, View)
        return below.relation

    @cached_property
    def view(self) -> View:
        """The relation's own columns."""
        return View(self, {label: ColumnRef(label, dtype) for label, dtype in self.dtypes.items()})


@dataclass(frozen=True, eq=False)
class View:
    """A relation's rows, with some expressions of that relation's columns, which go by label."""

    relation: Relation
    columns: Mapping[Any, Expression]

    @property
    def dtypes(self) -> dict[Any, Dtype]:
        return {label: value.dtype for label, value in self.columns.items()}

    @property
    def parameters(self) -> list[Expr]:
        """What Dask must compute for its expressions."""
        return [x.source for value in self.columns.values() for x in parameters_of(value)]

    def with_columns(self, more: Mapping[Any, Expression]) -> View:
        return View(self.relation, {**self.columns, **more})


class Scope(Protocol):
    """What a step can ask about the expressions below it."""

    def view_of(self, expr: Expr) -> View:
        """Return a frame or a Series as a view. Raise ``LeftToDask`` if it is none."""

    def values_of(self, series: Expr, rows: View) -> Expression:
        """Return a Series that has a view's rows. Raise ``LeftToDask`` if it can't be planned."""

    def translator(self, rows: View) -> Translator:
        """Return the translator of the Series that have a view's rows."""


Recognizer = Callable[[Expr, Scope], View | Relation | None]  # None for another kind of step.


@dataclass(frozen=True)
class Hidden:
    """The label of a column that only a step reads, such as its mask."""

    name: str
    number: int = 0

    def __str__(self) -> str:
        return self.name


class Mask(Hidden):
    """The label of one conjunct of a filter."""


def labels_of(expr: Expr) -> list[Any]:
    """Return a frame's labels, or the one that a Series has as a frame."""
    meta = meta_of(expr)
    if meta.ndim == 2:
        return list(meta.columns.tolist())
    return [0 if meta.name is None else meta.name]


def column_dtypes(expr: Expr) -> dict[Any, Dtype]:
    """Return the dtype of each of those labels, as Dask has it."""
    dtypes = (x for own, x in dtypes_of(meta_of(expr)).items() if not isinstance(own, Level))
    return dict(zip(labels_of(expr), dtypes, strict=False))


def levels_in(fields: Fields) -> dict[Field, Expression]:
    return {own: value for own, value in fields.items() if isinstance(own, Level)}


def visible(fields: Fields) -> dict[Field, Expression]:
    return {own: value for own, value in fields.items() if not isinstance(own, Hidden)}


def columns_in(fields: Fields) -> dict[Field, Expression]:
    return {own: x for own, x in visible(fields).items() if not isinstance(own, Level)}
