"""The types in which a join by time reads the times of text files."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.expr import Expr, expr_of, frame_of, meta_of
from djoin.errors import KeyTypeError
from djoin.frame.expr.key_types import is_blank, read_as, untyped
from djoin.frame.expr.origins import origin_of
from djoin.frame.schema.keys import KeyPairs
from djoin.kernels.columns.arrays import Dtype, from_pandas, to_pandas
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import SIDES, Field, Side
from djoin.storage.source import dtype_of
from djoin.storage.text.misfit import KeyRule, misfit_error
from djoin.storage.text.numbers import comparable_numbers, order_as_text
from djoin.storage.text.options import TextOptions, is_time
from djoin.storage.text.times import (
    ISO_TIMES,
    MISORDERED,
    out_of_order,
    spelling_advice,
    spellings_of,
)
from djoin.storage.text.types import TEXT, MisfitError, holds, infer_time


class _Time(NamedTuple):
    """One of the time columns of a join."""

    side: Side
    field: Field
    dtype: Dtype
    examples: Sequence[str] = ()  # Some of its text, if it comes from files with no dtype given.
    options: TextOptions = TextOptions()
    label: Field = None  # Its label in those files, which differs after a ``rename``.


def type_text_times(frames: Sequence[Expr], keys: KeyPairs, takes_text: bool) -> list[Expr]:
    """Read the times of text files in the other side's type, or else as ISO 8601 or numbers.

    If they can only be text, raise if the join wouldn't order them well. Only one that
    ``takes_text`` orders any.
    """
    frames = list(frames)
    times = [_time(frames[s], s, field) for s in SIDES for field in dict.fromkeys(keys[s])]
    needs_times = not takes_text or any(is_time(time.dtype) for time in times)
    open_times, typed = [], []
    for time in times:
        if untyped(frames[time.side], time.field) or (needs_times and _is_file_text(time)):
            open_times.append(time)
        elif not is_blank(frames[time.side], time.field):
            typed.append(time)
    dtypes = [_suiting(x, typed) for x in open_times] if typed else _inferred(open_times)
    as_text = [x for x, dtype in zip(open_times, dtypes, strict=True) if _is_text(dtype)]
    if not takes_text:
        _require_plain_spelling(as_text)
    elif not is_text_order_asked(frames, keys):
        _require_text_order([*as_text, *filter(_is_file_text, typed)])
    unformatted = [time for time in typed if not time.options.format_of(time.label)]
    for time in typed:
        if time.options.format_of(time.label) and unformatted:  # Dates, or timestamps.
            frames[time.side] = read_as(frames[time.side], time.field, _suiting(time, unformatted))
    for time, dtype in zip(open_times, dtypes, strict=True):
        frames[time.side] = _in_dtype(frames[time.side], time, dtype)
    return frames


def _time(frame: Expr, side: Side, field: Field) -> _Time:
    dtype = dtype_of(meta_of(frame), field)
    if (origin := origin_of(frame, field)) is None:
        return _Time(side, field, dtype)
    source, label = origin
    examples = source.examples(label) if source.is_inferred(label) else ()
    return _Time(side, field, dtype, examples, source.options, label)


def _is_file_text(time: _Time) -> bool:
    return bool(time.examples) and _is_text(time.dtype)


def _in_dtype(frame: Expr, time: _Time, dtype: Dtype) -> Expr:
    """Return the frame with a time read in a dtype, or converted if steps have seen it as text."""
    rule = KeyRule(imposed=True, numbers_as_text=dtype == TEXT and time.dtype != TEXT)
    if untyped(frame, time.field):
        return read_as(frame, time.field, dtype, rule)
    if not is_time(dtype):
        return frame
    converted, meta = frame_of(frame).copy(), (time.field, dtype)
    parse = partial(_parsed, time._replace(dtype=dtype))
    converted[time.field] = converted[time.field].map_partitions(parse, meta=meta)
    return expr_of(converted)


def _parsed(time: _Time, text: pd.Series) -> pd.Series:
    label, dtype, options = time.label, time.dtype, time.options
    try:
        column = options.convert(label, from_pandas(text), dtype, declared=False)
    except MisfitError as error:
        where, rule = f"the {time.side} side", KeyRule(imposed=True)
        raise misfit_error(where, label, dtype, error.args[0], rule, options) from None
    return pd.Series(to_pandas(column, dtype), text.index, name=text.name)


def _suiting(time: _Time, typed: Sequence[_Time]) -> Dtype:
    """Return the dtype for a text file's time, given the join's times that have one."""
    opposite = [other for other in typed if other.side != time.side]
    return _widened(time, (opposite or typed)[-1].dtype)


def _widened(time: _Time, dtype: Dtype) -> Dtype:
    """Return a timestamp dtype in another unit if the values need that, as 9999-12-31 does."""
    if dtype.kind != "M" or holds(dtype, time.examples):
        return dtype
    own = infer_time(time.examples)
    alike = own is not None and own.kind == "M" and hasattr(own, "tz") == hasattr(dtype, "tz")
    return own if alike else dtype


def _inferred(times: Sequence[_Time]) -> list[Dtype]:
    """Return the dtypes for times that all come from text files."""
    found = [dtype for time in times if (dtype := infer_time(time.examples)) is not None]
    if found:
        # Times with no zone then don't fit, and the error says how to give them one.
        dtype = next((dtype for dtype in found if hasattr(dtype, "tz")), found[0])
        return [_widened(time, dtype) for time in times]
    # A column with no value, such as the ends of open intervals, says nothing.
    known = [time.dtype for time in times if time.examples or time.dtype != TEXT]
    if not known or any(dtype == TEXT for dtype in known):
        return [TEXT] * len(times)
    dtypes = [known[-1] if time.dtype == TEXT else time.dtype for time in times]
    return comparable_numbers(dtypes, [value for time in times for value in time.examples])


def _is_text(dtype: Dtype) -> bool:
    return bool(pd.api.types.is_string_dtype(dtype)) and not pd.api.types.is_object_dtype(dtype)


def is_text_order_asked(frames: Sequence[Expr], keys: KeyPairs) -> bool:
    """Return whether ``dtype`` names one of the times, so that the user has chosen its order."""
    origins = (origin_of(frames[side], field) for side in SIDES for field in keys[side])
    return any(source.options.is_declared(label) for source, label in filter(None, origins))


def _require_plain_spelling(times: Sequence[_Time]) -> None:
    """Raise if the times are dates or numbers that an option would have read as such."""
    for time in times:
        for value in sorted(time.examples, key=len, reverse=True):
            if advice := spelling_advice(time.label, value):
                cause = (
                    f"An as-of join needs numbers or times, but column {time.field!r} of the "
                    f"{time.side} side holds text like {value!r}."
                )
                raise KeyTypeError(time.options.for_side(Message(cause, *advice)))


def _require_text_order(times: Sequence[_Time]) -> None:
    """Raise if the times look like numbers or dates that code points would put in a wrong order."""
    values = [value for time in times for value in time.examples]
    spellings = spellings_of(pa.array(values, pa.string()))
    misordered = [x for x, found in zip(values, spellings, strict=True) if found in MISORDERED]
    if np.isin(spellings, ISO_TIMES).all() or (not misordered and order_as_text(values)):
        return
    time = max(
        times,
        key=lambda x: (bool({*x.examples} & {*misordered}), bool(x.examples), x.dtype == TEXT),
    )
    example = max([x for x in time.examples if x in misordered] or time.examples, key=len)
    as_text = Phrase("pass {} to order them as text", Option("dtype", {time.label: "str"}))
    with time.options.advising():
        owner = f"Column {time.field!r} of the {time.side} side"
        raise out_of_order(owner, time.label, example, as_text)
