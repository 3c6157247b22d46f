"""The maker of one logical plan's columns, and of the nodes that add a column to some rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import pandas as pd

from djoin.frame.bridge.relations import Mask, Translated
from djoin.frame.schema.batch import name_of
from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.plan.logical import ColumnId, LogicalNode, Project, RowNumbers
from djoin.plan.scalar.expressions import (
    ColumnRef,
    Expression,
    FunctionCall,
    can_fail,
    parameters_of,
)
from djoin.plan.spec import Field, Level


class ColumnMaker:
    """The source of a plan's column ids. Each use of a table gets its own, as a self-join needs."""

    def __init__(self) -> None:
        self._numbers = count()
        self._row_numbers: set[ColumnId] = set()

    def column(self, field: Field, dtype: Dtype) -> ColumnId:
        name = name_of(field) if isinstance(field, Level) else field
        return ColumnId(next(self._numbers), name, dtype)

    def as_columns(
        self, rows: Translated, wanted: Iterable[Field]
    ) -> tuple[LogicalNode, dict[Field, ColumnId]]:
        """Return the node with a column for each of the wanted fields, and those columns."""
        node, columns = rows.node, {}
        for field in dict.fromkeys(wanted):
            if isinstance(value := rows.fields[field], ColumnRef):
                columns[field] = value.column
            else:
                columns[field] = self.column(field, value.dtype)
                node = Project((node,), columns[field], value)
        return node, columns

    def evaluated(self, rows: Translated) -> Translated:
        """Return the rows with a column for each field that only a ``Project`` may compute.

        One that can fail must see the rows before any is dropped. Only a projection and a filter
        take parameters.
        """
        fields = (
            field
            for field, value in rows.fields.items()
            if can_fail(value) or (parameters_of(value) and not isinstance(field, Mask))
        )
        node, columns = self.as_columns(rows, fields)
        return Translated(node, {**rows.fields, **{x: ref(y) for x, y in columns.items()}})

    def numbered(self, rows: Translated, field: Field, across_partitions: bool) -> Translated:
        column = self.column(field, np.dtype(np.int64))
        self._row_numbers.add(column)
        node = RowNumbers((rows.node,), column, across_partitions)
        return Translated(node, {**rows.fields, field: ref(column)})

    def with_index(self, rows: Translated) -> Translated:
        """Give rows that have no index, as most joins' results, the one that their frame shows."""
        return rows if Level(0) in rows.fields else self.numbered(rows, Level(0), False)

    def with_index_to_move(self, rows: Translated) -> Translated:
        """Number rows that are about to move. Those in no order are rather numbered afterwards."""
        if rows.node.is_ordered:
            return self.with_index(rows)
        index = rows.fields.get(Level(0))
        if isinstance(index, ColumnRef) and index.column in self._row_numbers:
            return Translated(rows.node, {x: y for x, y in rows.fields.items() if x != Level(0)})
        return rows


def ref(column: ColumnId) -> ColumnRef:
    return ColumnRef(column, column.dtype)


def shows_loose_integers(value: Expression, dtype: Dtype) -> bool:
    """Whether these are values of a loose ``dtype``, as the floats or objects that pandas has."""
    is_loose = isinstance(dtype, np.dtype) and dtype.kind in "biu"
    return bool(is_loose and value.dtype == (object if dtype.kind == "b" else np.float64))


def without_floats(value: Expression, dtype: Dtype) -> Expression:
    """Return a column of loose integers in their own ``dtype``, and any other value as it is."""
    is_column = isinstance(value, ColumnRef) and value.column.dtype == dtype
    return replace(value, dtype=dtype) if is_column else value


def cast(value: Expression, dtype: Dtype) -> Expression:
    """Return the expression in a dtype that pandas would give it beside others."""
    is_loose = isinstance(value, ColumnRef) and shows_loose_integers(value, value.column.dtype)
    if value.dtype == dtype and not is_loose:
        return value
    return FunctionCall("comparable", partial(_converted, dtype), (value,), dtype, str(value))


def _converted(dtype: Dtype, values: pd.Series) -> pd.Series:
    # Only loose integers meet NumPy's as floats, and they stay loose.
    return (
        values if nullable(dtype) != dtype and values.dtype.kind in "fO" else values.astype(dtype)
    )
