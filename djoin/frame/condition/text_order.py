"""Comparisons of text that may hold times, as a CSV file's columns do.

Two ISO 8601 times compare as times. Other dates and numbers would be out of order as text, so
ordering two of them raises. Each pair is judged alone, whatever else is in its block.
"""

import operator
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.errors import InputError
from djoin.frame.condition.times import on_one_scale, time_in
from djoin.frame.condition.values import Quantity, Quoted, Stored, Truth, text_as_times, typed
from djoin.kernels.compiled import Array, text_buffers
from djoin.kernels.exact.numbers import compare
from djoin.kernels.exact.rationals import BinaryFunction, either
from djoin.kernels.keys.normalized_keys import null_mask
from djoin.messages import Message, Option, Phrase, Python
from djoin.storage.text.times import ISO_TIMES, Spelling, not_a_time, spellings_of
from djoin.storage.text.types import without_null_words

Text = Stored | Quoted

_AS_TEXT = {
    operator.eq: pc.equal,
    operator.ne: pc.not_equal,
    operator.lt: pc.less,
    operator.le: pc.less_equal,
    operator.gt: pc.greater,
    operator.ge: pc.greater_equal,
}
_DATES = (*ISO_TIMES, Spelling.OTHER_DATE)
_NUMBERS = (Spelling.NUMBER, Spelling.MARKED_NUMBER)


def compare_text(test: BinaryFunction, left: Text, right: Text) -> Truth:
    """Compare two columns of text, or a column and a literal."""
    sides, arrays = (left, right), [_array(left), _array(right)]
    found = _AS_TEXT[test](*(x[0] if len(x) == 1 else x for x in arrays))
    found = found if isinstance(found, pa.Array) else pa.array([found])
    flags, nulls = found.fill_null(False).to_numpy(False, writable=True), null_mask(found)
    origins = {side.origin for side in sides if isinstance(side, Stored)}
    is_equality = test in (operator.eq, operator.ne)
    if "declared" in origins or (is_equality and not all(map(_may_hold_times, arrays))):
        return Truth.of(flags, nulls)
    ours, theirs = np.broadcast_arrays(*map(spellings_in, arrays))
    are_times = np.isin(ours, ISO_TIMES) & np.isin(theirs, ISO_TIMES)
    if is_equality:
        are_times &= (ours == Spelling.CLOCK) == (theirs == Spelling.CLOCK)
    else:
        unordered = _unordered(sides, ours, theirs, flags, test, "inferred" in origins)
        nulls = either(nulls, _null_words(sides, unordered))
        for row in np.flatnonzero(unordered if nulls is None else unordered & ~nulls)[:1]:
            raise _no_order(sides, (ours[row], theirs[row]), row)
    # Times with no zone that are written alike are in order as they are, even MySQL's 0000-00-00.
    are_local = (ours == Spelling.LOCAL) & (theirs == Spelling.LOCAL)
    are_times &= ~(are_local & (_layouts(arrays[0]) == _layouts(arrays[1])))
    pairs = ours * len(Spelling) + theirs
    for pair in np.unique(pairs[are_times]):
        rows = np.flatnonzero(are_times & (pairs == pair))
        flags[rows] = _compare_times(test, *(_rows(side, rows) for side in sides))
    return Truth.of(flags, nulls)


def times_to_list(text: pa.Array, listed: pa.Array) -> Iterator[tuple[Array, Array]]:
    """Give rows of times of one sort, and the listed times that they may equal in other words."""
    if not (_may_hold_times(listed) and _may_hold_times(text)):
        return
    ours, theirs = spellings_in(text), spellings_in(listed)
    for spelling in ISO_TIMES:
        alike = (theirs == Spelling.CLOCK) == (spelling == Spelling.CLOCK)
        rows, wanted = ours == spelling, np.isin(theirs, ISO_TIMES) & alike
        layouts = np.unique(_layouts(listed)[wanted])
        if spelling == Spelling.LOCAL and len(layouts) == 1 and all(theirs[wanted] == spelling):
            rows &= _layouts(text) != layouts[0]
        if rows.any() and wanted.any():
            yield np.flatnonzero(rows), np.flatnonzero(wanted)


def spellings_in(text: pa.Array) -> Array:
    """Return each value's ``Spelling``. A row's text comes again in each of its pairs."""
    coded = text.dictionary_encode(null_encoding="encode")
    found: Array = spellings_of(coded.dictionary)[coded.indices.to_numpy()]
    return found


def _array(side: Text) -> pa.Array:
    return side.column if isinstance(side, Stored) else pa.array([side], pa.large_string())


def _rows(side: Text, rows: Array) -> Text:
    return side if isinstance(side, Quoted) else replace(side, column=side.column.take(rows))


def _may_hold_times(text: pa.Array) -> bool:
    """Whether any value has a mark where a date or a time has its first. It is a cheap test."""
    offsets, data = text_buffers(text)
    starts = offsets[:-1][np.diff(offsets) >= len("08:00")]
    return bool(((data[starts + 4] == ord("-")) | (data[starts + 2] == ord(":"))).any())


def _layouts(text: pa.Array) -> Array:
    """Return a number that ISO timestamps share if they have one length and one separator."""
    has_t: Array = pc.match_substring(text, "T").fill_null(False).to_numpy(False)
    return np.asarray(has_t + 2 * np.diff(text_buffers(text)[0]))


def _unordered(
    sides: tuple[Text, Text],
    ours: Array,
    theirs: Array,
    flags: Array,
    test: BinaryFunction,
    strict: bool,
) -> Array:
    """Return a mask of the pairs that code points may misorder, and that aren't two ISO times.

    ``strict`` is for a text file that left the type open. There, one stray word may be all that
    kept a column from being times or numbers.
    """
    found: Array = np.zeros(len(ours), bool)
    for group, marked in ((_DATES, Spelling.OTHER_DATE), (_NUMBERS, Spelling.MARKED_NUMBER)):
        found |= (
            np.isin(ours, group) & np.isin(theirs, group) & ((ours == marked) | (theirs == marked))
        )
    if not strict:
        return found
    for side, own, other in zip(sides, (ours, theirs), (theirs, ours), strict=True):
        if isinstance(side, Stored):  # A literal may be the start of a time, such as '2026-12'.
            found |= np.isin(other, ISO_TIMES) & ~np.isin(own, (*ISO_TIMES, Spelling.NULL))
    if len(rows := np.flatnonzero((ours == Spelling.NUMBER) & (theirs == Spelling.NUMBER))):
        values = (_array(_rows(side, rows)).cast(pa.float64()).to_numpy() for side in sides)
        found[rows] = test(*values) != flags[rows]
    return found


def _null_words(sides: tuple[Text, Text], among: Array) -> Array | None:
    """Return a mask of those pairs in which a word such as ``NA`` stands beside a time."""
    if not among.any():
        return None
    words = [null_mask(without_null_words(_array(side))) for side in sides]
    found = either(*words)
    return None if found is None else found & among


def _no_order(sides: tuple[Text, Text], spellings: tuple[int, int], row: int) -> InputError:
    """Return the error for a pair of values, with advice for the one that is to blame."""
    values = [_array(_rows(side, np.array([row])))[0].as_py() for side in sides]
    at = int(spellings[0] in ISO_TIMES)
    found = Message(
        f"As text, {values[0]!r:.200} and {values[1]!r:.200} may be out of order.",
        Phrase("read numbers with {}, {} or {}", *map(Option, ("thousands", "nulls", "dtype")))
        if spellings[0] in _NUMBERS and spellings[1] in _NUMBERS
        else "write dates as 2024-01-31",
    )
    if isinstance(blamed := sides[at], Stored) and not set(spellings) <= set(_NUMBERS):
        found = Message.of(not_a_time(blamed.name, values[at]))
    as_text = Phrase("pass {} as the condition to order it as text", Python("a function"))
    for side in (sides[1 - at], blamed):
        if isinstance(side, Stored) and side.origin == "inferred":
            as_text = Phrase("pass {} to order it as text", Option("dtype", {side.name: "str"}))
    return InputError(Message(found.cause, *found.remedies, as_text))


def _compare_times(test: BinaryFunction, left: Text, right: Text) -> Array:
    times = [text_as_times(side) if isinstance(side, Stored) else None for side in (left, right)]
    beside = next((x for x in times if x is not None), None)
    first, second = on_one_scale(
        *(found or _literal(side, beside) for side, found in zip((left, right), times, strict=True))
    )
    if first.kind != second.kind:
        raise TypeError(f"it compares {first.kind} with {second.kind}")
    return compare(test, first.numbers, second.numbers)


def _literal(text: Text, beside: Quantity | None) -> Quantity:
    assert isinstance(text, Quoted)
    found: Quantity = typed(text.time if beside is None else time_in(text, beside))
    return found
