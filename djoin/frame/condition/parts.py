"""The parts that a text condition joins with ``and``, as predicates for the planner."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.row_operations import RowOperation
from djoin.frame.condition.evaluation import evaluate
from djoin.frame.condition.values import Quoted, Stored
from djoin.frame.scalar.row_expressions import Translator
from djoin.kernels.columns.arrays import Dtype, arrow_type, from_pandas
from djoin.kernels.columns.loose import EXACT_IN_FLOAT
from djoin.kernels.exact.series import TESTS
from djoin.kernels.keys.domains import kind_of_type
from djoin.plan.scalar.expressions import ColumnRef, Constant, Expression, FunctionCall
from djoin.plan.scalar.functions import TEXT_TESTS

_LOGIC = ("truth", "&", "|", "~")
_EQUALITIES = ("==", "!=", "isin", "not in")
_COMPARISONS = (*TESTS, *_EQUALITIES, "between")
_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "abs")
_MEASURED = {"number", "duration", "date", "naive time", "zoned time"}


def parts_of(condition: Expression) -> list[Expression]:
    """Return the parts of a parsed condition that must all be true."""
    inner = _tested(condition)
    if not _is_call(inner, "&"):
        return [condition]
    return [found for part in inner.args for found in parts_of(part)]


def operators_of(call: FunctionCall) -> list[Any]:
    """Return the functions of Python's ``operator`` in a run of comparisons or of arithmetic."""
    assert isinstance(call.implementation, partial)
    return list(call.implementation.args[0])


def as_predicate(
    part: Expression, columns: Mapping[str, ColumnRef], described: Mapping[str, Stored]
) -> Expression:
    """Return a part as a predicate on a plan's ``columns``, which go by their names in the text.

    A plain comparison becomes pandas' own, which can also skip files.
    """
    if found := _as_comparison(part, columns):
        return found
    names = sorted(part.columns)
    func = partial(_passing, part, {name: described[name] for name in names})
    may_fail = not (names and _cannot_fail(part, {x: columns[x].dtype for x in names}))
    refs = tuple(columns[name] for name in names)
    return FunctionCall("truth", func, refs, np.dtype(bool), str(part), may_fail)


def _passing(part: Expression, described: Mapping[str, Stored], *values: pd.Series) -> pd.Series:
    named = zip(described.items(), values, strict=True)
    found = evaluate(part, {x: replace(own, column=from_pandas(rows)) for (x, own), rows in named})
    return pd.Series(np.broadcast_to(found.true, len(values[0])), values[0].index)


def _tested(part: Expression) -> Any:
    """Return what a part takes the truth of. One that is constant has nothing."""
    return part.args[0] if isinstance(part, FunctionCall) else None


def _is_call(found: Any, *functions: str) -> bool:
    return isinstance(found, FunctionCall) and found.function in functions


def _as_comparison(part: Expression, columns: Mapping[str, ColumnRef]) -> Expression | None:
    """Return a comparison of a column with a literal in pandas' terms, if it means the same there.

    ``!=`` doesn't, since pandas finds NaN unequal to everything.
    """
    call = _tested(part)
    if not _is_call(call, "<", "<=", ">", ">=", "==") or len(call.columns) != 1:
        return None
    column, name = columns[next(iter(call.columns))], call.function
    literals = [_literal(x.value, column.dtype, name) for x in call.args if isinstance(x, Constant)]
    is_plain = len(literals) == 1 and not any(isinstance(x, FunctionCall) for x in call.args)
    if not is_plain or literals[0] is None:
        return None
    args = tuple(column if isinstance(x, ColumnRef) else literals[0] for x in call.args)
    translator = Translator(lambda frame, label: None, lambda ref: True)
    return translator.finished(translator.call(RowOperation(name, TESTS[name], args)))


def _literal(value: Any, dtype: Dtype, test: str) -> Any:
    """Return the literal that means to pandas what a condition's does beside a column, or None."""
    kind = _kind(dtype)
    if isinstance(value, Quoted) and kind == "text":
        return str(value) if test == "==" and _is_word(value) else None
    if isinstance(value, Quoted):
        return value.time if isinstance(dtype, np.dtype) and kind == "naive time" else None
    if isinstance(value, Fraction):
        return float(value) if dtype == np.float64 else None
    is_small = type(value) is int and abs(value) < EXACT_IN_FLOAT
    return value if is_small and (dtype == np.float64 or dtype.kind == "i") else None


def _kind(dtype: Dtype) -> str | None:
    type_ = arrow_type(dtype)
    is_flat = type_ is not None and not (pa.types.is_nested(type_) or pa.types.is_dictionary(type_))
    return kind_of_type(type_) if is_flat else None


def _is_word(value: Any) -> bool:
    """Whether a literal is text that can't spell a time."""
    return isinstance(value, Quoted) and (not value or value[0].isalpha())


def _cannot_fail(part: Expression, dtypes: Mapping[str, Dtype]) -> bool:
    """Whether a part works for all values of these dtypes, as it did for one at the call."""
    if not isinstance(part, FunctionCall):
        return isinstance(part, Constant) or dtypes[part.column].kind == "b"
    if part.function in _LOGIC:
        return all(_cannot_fail(x, dtypes) for x in part.args)
    own = [dtypes[name] for name in part.columns]
    kinds, calls = set(map(_kind, own)), list(_calls_in(part))
    if part.function in ("isna", "notna") and len(calls) == 1:
        return None not in kinds
    if kinds == {"text"} and len(own) == len(calls) == 1:
        literals = (x.value for x in part.args if isinstance(x, Constant))
        words = [word for x in literals for word in getattr(x, "values", [x])]
        are_words = bool(words) and all(map(_is_word, words))
        return part.function in TEXT_TESTS or (part.function in _EQUALITIES and are_words)
    # A date's midnight may not exist in a zone, and a float may not hold an integer.
    if not kinds <= _MEASURED or kinds >= {"date", "zoned time"}:
        return False
    is_mixed = len({dtype.kind == "f" for dtype in own}) > 1
    return all(
        (call is part or not is_mixed) and operator.pow not in operators_of(call)
        if call.function == "chain"
        else call.function in _COMPARISONS or (call.function in _ARITHMETIC and not is_mixed)
        for call in calls
    )


def _calls_in(part: Expression) -> Iterator[FunctionCall]:
    if isinstance(part, FunctionCall):
        yield part
        for operand in part.children:
            yield from _calls_in(operand)
