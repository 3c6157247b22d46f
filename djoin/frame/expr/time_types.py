"""The types in which a join by time reads the times of text files."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from djoin.compat.expr import Expr, meta_of
from djoin.errors import InputError
from djoin.frame.expr.inputs import under_selections
from djoin.frame.expr.key_types import is_blank, read_as, untyped
from djoin.frame.expr.scan import Scan
from djoin.frame.schema.keys import KeyPairs
from djoin.kernels.columns.arrays import Dtype
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import SIDES, Field, Side
from djoin.storage.source import dtype_of
from djoin.storage.text.misfit import KeyRule
from djoin.storage.text.numbers import comparable_numbers, order_as_text
from djoin.storage.text.options import TextOptions
from djoin.storage.text.source import TextSource
from djoin.storage.text.types import TEXT, holds, infer_time


class _Time(NamedTuple):
    """One of the time columns of a join."""

    side: Side
    field: Field
    dtype: Dtype
    examples: Sequence[str]  # Some of its text, if it comes from a text file with no dtype given.
    options: TextOptions = TextOptions()


def type_text_times(frames: Sequence[Expr], keys: KeyPairs, takes_text: bool) -> list[Expr]:
    """Read the times of text files in the other side's type, or else as ISO 8601 or numbers.

    If they can only be text and the join ``takes_text``, raise if that might misorder them.
    """
    frames, typed, open_times = list(frames), [], []
    for side in SIDES:
        for field in dict.fromkeys(keys[side]):
            dtype = dtype_of(meta_of(frames[side]), field)
            if found := untyped(frames[side], field):
                _, text = found
                open_times.append(_Time(side, field, dtype, text.examples(field), text.options))
            elif not is_blank(frames[side], field):
                typed.append(_Time(side, field, dtype, ()))
    dtypes = [_suiting(x, typed) for x in open_times] if typed else _inferred(open_times)
    as_text = [x for x, dtype in zip(open_times, dtypes, strict=True) if _is_text(dtype)]
    if takes_text and not any(_is_declared(frames[x.side], x.field) for x in typed):
        _require_text_order(as_text)
    for time, dtype in zip(open_times, dtypes, strict=True):
        rule = KeyRule(imposed=True, numbers_as_text=dtype == TEXT and time.dtype != TEXT)
        frames[time.side] = read_as(frames[time.side], time.field, dtype, rule)
    return frames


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


def _is_declared(frame: Expr, field: Field) -> bool:
    """Return whether a column comes from a text file for which ``dtype`` names it."""
    scan, _ = under_selections(frame)
    source = scan.source if isinstance(scan, Scan) else None
    return isinstance(source, TextSource) and not source.is_inferred(field)


def _require_text_order(times: Sequence[_Time]) -> None:
    """Raise if the times look like numbers or dates that code points would put in a wrong order."""
    if order_as_text([value for time in times for value in time.examples]):
        return
    time = max(times, key=lambda x: (bool(x.examples), x.dtype == TEXT))
    example = max(time.examples, key=len, default="")
    with time.options.advising():
        raise InputError(
            Message(
                f"Column {time.field!r} of the {time.side} side holds text like {example!r}. "
                "Numbers and dates in this form would be out of order as text.",
                "convert them to plain numbers or to dates like 2024-01-31",
                Phrase("pass {} to order them as text", Option("dtype", {time.field: "str"})),
            )
        )
