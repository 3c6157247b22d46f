"""The test of a diff: whether a row's old and new values differ, by the rules for keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.errors import InputError
from djoin.frame.exec.pair_test import PairTest
from djoin.kernels.columns.arrays import Column, is_arrow, plain_values
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.printed import as_printed
from djoin.kernels.columns.values import kind_of, plain
from djoin.kernels.compiled import Array
from djoin.kernels.exact.numbers import beyond, compare, numbers_of
from djoin.kernels.keys.domains import domain_of, kind_of_type
from djoin.kernels.keys.normalized_keys import decoded, null_mask, words_of
from djoin.messages import Message, Option, Phrase

_NUMBER = r"^[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"


@dataclass(frozen=True)
class Differences(PairTest):
    """The test that any value differs. Its columns come in pairs: the old, and then the new.

    ``may_be_numbers`` has a pair's name if it is text that the user didn't ask to be text.
    """

    tolerance: Any
    may_be_numbers: Sequence[str | None]

    def passes(self, pairs: Batch) -> Array:
        found = np.zeros(len(pairs), bool)
        columns = pairs.columns[::2], pairs.columns[1::2]
        for old, new, name in zip(*columns, self.may_be_numbers, strict=True):
            found |= (differing := differ(old, new, self.tolerance))
            if self.tolerance and name is not None and len(rows := np.flatnonzero(differing)):
                ours, theirs = (decoded(column).take(rows) for column in (old, new))
                _require_no_close_text(name, ours, theirs, self.tolerance)
        return found


def differ(old: Column, new: Column, tolerance: Any) -> Array:
    """Return a mask of the rows in which two columns differ. Null equals null."""
    old, new = decoded(old), decoded(new)
    kind, other = (kind_of_type(x.type) if is_arrow(x) else None for x in (old, new))
    if kind != other or kind in (None, "UUID"):
        pairs = zip(_python_values(old), _python_values(new), strict=True)
        return np.fromiter((not _is_same(a, b, tolerance) for a, b in pairs), bool, len(old))
    found: Array
    if kind == "number":
        ours, theirs = numbers_of(old), numbers_of(new)
        found = compare(np.not_equal, ours, theirs)
        if tolerance and not pa.types.is_boolean(old.type) and len(rows := np.flatnonzero(found)):
            found[rows] = beyond(ours.take(rows), theirs.take(rows), tolerance)
    elif kind in ("text", "bytes"):
        found = pc.not_equal(old, new).fill_null(False).to_numpy(zero_copy_only=False)
    else:
        domain = domain_of(old.type, new.type, ("the old value", "the new one"))
        words = zip(words_of(old, domain), words_of(new, domain), strict=True)
        found = np.logical_or.reduce([ours != theirs for ours, theirs in words])
    old_nulls, new_nulls = (False if (x := null_mask(c)) is None else x for c in (old, new))
    if old_nulls is not False or new_nulls is not False:
        found = np.where(old_nulls | new_nulls, old_nulls ^ new_nulls, found)
    return found


def numbers_in_text_error(name: str, evidence: str, stray: str | None = None) -> InputError:
    """Return the error for a column of numbers that is text, so that no tolerance applies to it."""
    cause = f"Column {name!r} is text, so the tolerance can't apply to it, but {evidence}."
    nulls = Option("nulls") if stray is None else Option("nulls", [stray])
    return InputError(
        Message(
            cause,
            Phrase("read it with {} for what isn't a number", nulls),
            Phrase("with {} if its numbers have marks", Option("thousands")),
            Phrase("with {} to compare it as text", Option("dtype", {name: "str"})),
            Phrase("leave it out of {}", Option("columns")),
        )
    )


def _require_no_close_text(name: str, old: pa.Array, new: pa.Array, tolerance: Any) -> None:
    """Raise if two different texts are numbers within the tolerance of each other."""
    both = pc.and_(*(pc.match_substring_regex(x, _NUMBER) for x in (old, new)))
    old, new = old.filter(both), new.filter(both)
    ours, theirs = (
        numbers_of(pc.replace_substring(x, ",", "").cast(pa.float64())) for x in (old, new)
    )
    for row in np.flatnonzero(~beyond(ours, theirs, tolerance))[:1].tolist():
        raise numbers_in_text_error(name, f"{old[row].as_py()!r} became {new[row].as_py()!r}")


class _Map(dict[Any, Any]):
    """The entries of a map. Unlike a struct's field, a null one differs from a missing one."""


def _python_values(column: Column) -> list[Any]:
    if not (is_arrow(column) and pa.types.is_nested(column.type)):
        return plain_values(column)
    return [_as_typed(value, column.type) for value in column.to_pylist()]


def _as_typed(value: Any, type_: pa.DataType) -> Any:
    """Return a nested value with what Arrow's own conversion loses: its maps, and its float32s."""
    if value is None:
        return None
    if pa.types.is_map(type_):
        entries = _Map()
        for key, item in value:  # Arrow lets a key repeat.
            own = key if isinstance(key, str | bytes | int) else repr(key)
            entries.setdefault(own, []).append(_as_typed(item, type_.item_type))
        return entries
    if pa.types.is_struct(type_):
        return {field.name: _as_typed(value[field.name], field.type) for field in type_}
    if isinstance(value, list):
        return [_as_typed(item, type_.value_type) for item in value]
    return np.float32(value) if type_ == pa.float32() else value


def _is_same(old: Any, new: Any, tolerance: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        names = old.keys() | new.keys()
        if isinstance(old, _Map) and isinstance(new, _Map):
            return all(_is_same(old.get(x, []), new.get(x, []), tolerance) for x in names)
        old, new = (
            {k: v[-1] for k, v in x.items()} if isinstance(x, _Map) else x for x in (old, new)
        )
        return all(_is_same(old.get(x), new.get(x), tolerance) for x in names)
    if isinstance(old, list | tuple | np.ndarray) or isinstance(new, list | tuple | np.ndarray):
        are_lists = all(isinstance(x, list | tuple | np.ndarray) for x in (old, new))
        return (
            are_lists and len(old) == len(new) and all(map(_is_same, old, new, repeat(tolerance)))
        )
    if not (_is_finite_number(plain(old)) and _is_finite_number(plain(new))):
        return plain(old) is plain(new) or bool(plain(old) == plain(new))
    has_decimal = isinstance(old, Decimal) or isinstance(new, Decimal)
    if not has_decimal and (plain(old) == plain(new) or not tolerance):
        return bool(plain(old) == plain(new))
    ours, theirs, limit = (Fraction(plain(as_printed(x))) for x in (old, new, tolerance))
    return abs(ours - theirs) <= limit


def _is_finite_number(value: Any) -> bool:
    is_real = kind_of(value) == "number" and not isinstance(value, bool | complex)
    return is_real and abs(value) != math.inf
