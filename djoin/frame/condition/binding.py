"""The step from the user's condition to a test of the inputs' columns.

A condition sees the columns of the inner join. Text reads those that it names. A function gets all
of them, since nothing says which it reads.
"""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.expr import Expr
from djoin.compat.row_operations import example_values
from djoin.errors import InputError
from djoin.frame.condition.bands import Inequality, band_of
from djoin.frame.condition.evaluation import evaluate
from djoin.frame.condition.parser import OWNER, Parser
from djoin.frame.condition.parts import as_predicate, parts_of
from djoin.frame.condition.values import Stored, Truth, is_text
from djoin.frame.exec.pair_test import PairTest
from djoin.frame.expr.inputs import in_memory
from djoin.frame.expr.origins import text_origin
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.schema.batch import PandasConverter
from djoin.frame.schema.output import OutputColumn, OutputSchema
from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import Array
from djoin.plan.scalar.expressions import ColumnRef, Expression, columns_of
from djoin.plan.spec import Field, Side
from djoin.storage.source import empty_batch, require_columns, values_of
from djoin.storage.text.source import TextSource


@dataclass(frozen=True)
class Condition:
    """The user's text or function, and the variables that text may name with ``@``."""

    given: str | Callable[[pd.DataFrame], Any]
    variables: Mapping[str, Any] = field(default_factory=dict)

    def bound(
        self, frames: Sequence[Expr], schema: OutputSchema, inner: OutputSchema
    ) -> tuple[OutputSchema, PairTest]:
        """Return the join's schema with the fields to test, and the test. Raise if it is faulty."""
        test: PairTest
        if isinstance(self.given, str):
            named = {
                str(x.label): x for x in (*inner.levels, *inner.columns) if x.label is not None
            }
            expression = Parser(self.given, named, self.variables).parse()
            names = sorted(expression.columns)
            fields = [_source(named[name]) for name in names]
            examples = {
                name: _example(frames[side], field, named[name].dtype)
                for name, (side, field) in zip(names, fields, strict=True)
            }
            evaluate(expression, examples)  # So that most faults come at the call.
            described = {name: replace(examples[name], column=None) for name in names}
            test = _Text(fields, described, parts_of(expression))
        else:
            meta = inner.meta()
            _try(self.given, meta)
            sources = list(map(_source, (*inner.columns, *inner.levels)))
            test = _Function(sources, self.given, PandasConverter.of(meta))
        return replace(schema, tested=test.columns), test


def _source(column: OutputColumn) -> tuple[Side, Field]:
    (found,) = column.sources.items()
    return found


def _example(frame: Expr, field: Field, dtype: Dtype) -> Stored:
    """Return one row of a column: some of its text if that is at hand, and otherwise a null."""
    name, origin = text_origin(frame, field)
    column, known = gather(empty_batch([dtype]).columns[0], RowSelection(np.full(1, -1))), []
    # A filter may be there to drop the very rows that would fail.
    if is_text(column) and (data := in_memory(frame)) is not None:
        known = values_of(data[:100], field).dropna().tolist()[:1]
    elif is_text(column) and isinstance(frame, ScanExpr) and isinstance(frame.source, TextSource):
        known = list(frame.source.examples(field)[:1])
    column = pa.array(known, column.type) if known else column
    return Stored(column, nullable(dtype), name, origin)


@dataclass(frozen=True)
class _Text(PairTest):
    described: Mapping[str, Stored]  # Each column under its name in the text, with no values.
    parts: Sequence[Expression]  # Those that it joins with ``and``.

    def passes(self, pairs: Batch) -> Array:
        named = zip(self.described.items(), pairs.columns, strict=True)
        columns = {name: replace(own, column=values) for (name, own), values in named}
        found: Truth = reduce(operator.and_, (evaluate(part, columns) for part in self.parts))
        return np.broadcast_to(found.true, len(pairs))

    def predicates(self, refs: Sequence[ColumnRef]) -> list[Expression]:
        named = dict(zip(self.described, refs, strict=True))
        return [as_predicate(part, named, self.described) for part in self.parts]

    def only(self, conjuncts: Collection[int]) -> PairTest:
        parts = [self.parts[i] for i in conjuncts]
        read = columns_of(parts)
        columns = [x for name, x in zip(self.described, self.columns, strict=True) if name in read]
        return _Text(columns, {x: own for x, own in self.described.items() if x in read}, parts)

    @cached_property
    def _sides(self) -> dict[str, Side]:
        return {name: side for name, (side, _) in zip(self.described, self.columns, strict=True)}

    @cached_property
    def _inequalities(self) -> list[Inequality]:
        return band_of(self.parts, self.described, self._sides)

    @property
    def band(self) -> Sequence[Field]:
        return list(dict.fromkeys(name for x in self._inequalities for _, name in x.columns))

    def least(self, side: Side, values: Batch) -> Sequence[Array]:
        names = [name for name, own in self._sides.items() if own == side]
        named = zip(names, values.columns, strict=True)
        columns = {name: replace(self.described[name], column=own) for name, own in named}
        return [x.least(side, columns, len(values)) for x in self._inequalities]


@dataclass(frozen=True)
class _Function(PairTest):
    func: Callable[[pd.DataFrame], Any]
    converter: PandasConverter

    def passes(self, pairs: Batch) -> Array:
        width = len(self.converter.labels)
        frame = self.converter.frame(pairs.columns[:width], pairs.columns[width:], len(pairs))
        index = frame.index
        return _mask(self.func(frame), index)


def _mask(found: Any, index: pd.Index) -> Array:
    """Return a condition's result for rows with this index, with false for null."""
    is_series = isinstance(found, pd.Series)
    if np.shape(found) != index.shape or (is_series and not found.index.equals(index)):
        raise InputError(
            "The condition must give one boolean for each row of its frame, in their order, but it "
            f"gave a {type(found).__name__} of shape {np.shape(found)} for {len(index):,} rows."
        )
    values = found if is_series else pd.Series(found)
    if not pd.api.types.is_bool_dtype(values.dtype):
        present = values.dropna()
        if values.dtype != object or not all(isinstance(x, bool | np.bool_) for x in present):
            raise InputError(f"The condition must be boolean, but it gave {values.dtype} values.")
    mask: Array = values.to_numpy(bool, na_value=False)
    return mask


def _try(func: Callable[[pd.DataFrame], Any], meta: pd.DataFrame) -> None:
    """Raise if a function is sure to fail. It may well fail on no rows, or on made-up ones."""
    made_up = pd.DataFrame({i: example_values(dtype) for i, dtype in enumerate(meta.dtypes)})
    errors = []
    for frame in (meta.copy(), made_up.set_axis(meta.columns, axis=1)):
        try:
            index = frame.index
            _mask(func(frame), index)
            return
        except Exception as error:
            errors.append(error)
    first, last = errors
    if isinstance(first, KeyError | AttributeError) and str(first) == str(last):
        label = first.args[0] if isinstance(first, KeyError) else _attribute_in(first)
        if label is not None:
            require_columns([label], list(meta.columns), OWNER)
    if isinstance(last, InputError):
        raise last
    if type(first) is type(last) and not isinstance(first, InputError):
        raise InputError(f"The condition fails: {first!r}") from first


def _attribute_in(error: AttributeError) -> str | None:
    return error.name if isinstance(error.obj, pd.DataFrame) else None
