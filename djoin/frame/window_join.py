"""The window join: from its checked arguments to a lazy frame."""

import datetime as dt
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from djoin.choices import WindowFunction
from djoin.compat.expr import meta_of
from djoin.errors import InputError
from djoin.frame.expr.planning import lazy_join
from djoin.frame.schema.keys import fields_named, keys_text
from djoin.frame.schema.labels import padded
from djoin.frame.schema.merge_rules import output_schema
from djoin.frame.schema.output import OutputColumn, OutputSchema
from djoin.frame.temporal_join import bound_inputs, require_no_text
from djoin.frame.window.matcher import WindowMatcher
from djoin.frame.window.totals import dtype_of_total
from djoin.kernels.columns.printed import as_printed
from djoin.kernels.columns.values import plain
from djoin.kernels.keys.domains import Domain
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import LEFT, RIGHT, JoinSpec, Offset, Window, WindowTotal
from djoin.runtime.resources import current_resources
from djoin.storage.source import dtypes_of

NamedTotals = Mapping[Hashable, tuple[Hashable, WindowFunction]]  # Each column and function.


def join(
    inputs: Sequence[Any],
    times: Sequence[Sequence[Any]],
    groups: Sequence[Any],
    spec: JoinSpec,
    windows: Mapping[Hashable, Any],
    agg: NamedTotals,
) -> Any:
    """Give each left row its totals. One window that has no name is under None in ``windows``."""
    assert isinstance(spec.match, Window)
    found = bound_inputs(inputs, times, groups, spec.match)
    domain, metas = found.domains[0], list(map(meta_of, found.frames))
    require_no_text("A window join", domain)
    offsets = tuple(_offsets(given, domain, spec.match.closed) for given in windows.values())
    rule = replace(spec.match, offsets=offsets)
    spec = replace(spec, match=rule)
    only_left = replace(spec, how="semi")
    schema = output_schema(only_left, metas, found.by, found.dtypes[1:], (None, None), None)
    schema = _with_totals(schema, metas[RIGHT], list(windows), agg)
    on = keys_text(found.times) + (f" by {keys_text(found.by)}" if found.by[LEFT] else "")
    matcher = WindowMatcher(spec, current_resources(), found.domains, found.scale, rule)
    return lazy_join(spec, found.frames, found.keys, found.domains, schema, on, matcher=matcher)


def _offsets(window: Any, domain: Domain, closed: str) -> tuple[Offset, Offset]:
    """Return where a window starts and ends, from a left row's time."""
    is_pair = isinstance(window, tuple | list)
    if is_pair and len(window) != 2:
        raise InputError(f"A window is a length, or a pair of offsets, but not {window!r}.")
    start, end = (_offset(given, domain) for given in (window if is_pair else [window] * 2))
    start, end = (start, end) if is_pair else (-start, end - end)
    if type(start) is not type(end):
        raise InputError(f"The window {window!r} must be two numbers, or two lengths of time.")
    if start > end or (start == end and closed != "both"):
        cause = Phrase(
            "The window {} holds no time, with {}.", repr(window), Option("closed", closed)
        )
        remedies = "give a length above 0", "put the earlier offset first"
        raise InputError(Message(cause, *remedies))
    return start, end


def _offset(given: Any, domain: Domain) -> Offset:
    """Return a length as a timedelta, or as the exact number that it prints as."""
    is_text = isinstance(given, str) and any(map(str.isalpha, given))  # pandas reads "5" as 5 ns.
    with suppress(ValueError, TypeError, ArithmeticError):
        if is_text or isinstance(given, dt.timedelta | np.timedelta64 | pd.offsets.BaseOffset):
            is_days = isinstance(given, pd.offsets.Day)
            length = pd.Timedelta(days=given.n) if is_days else pd.Timedelta(given)
            if domain.kind != "number" and length is not pd.NaT:
                return length
        elif domain.kind in ("number", None) and not isinstance(given, bool | str):
            number = plain(given)  # An infinity or a null raises.
            return Fraction(as_printed(number) if isinstance(number, float) else number)
    wanted = "a number" if domain.kind == "number" else "a fixed length of time, such as '7D'"
    raise InputError(f"For {domain.names[0]}, a window needs {wanted}, and not {given!r}.")


def _with_totals(
    schema: OutputSchema, right: pd.DataFrame, windows: Sequence[Hashable], agg: NamedTotals
) -> OutputSchema:
    """Return the left side's columns, and after them each window's totals."""
    columns, dtypes = list(schema.columns), dtypes_of(right)
    taken = {column.label for column in columns}
    for number, window in enumerate(windows):
        for name, (label, function) in agg.items():
            (field,) = fields_named(right, [label], "The right side")
            if (dtype := dtype_of_total(function, dtypes[field])) is None:
                cause = f"The column {label!r} is {dtypes[field]}, which has no {function}."
                raise InputError(Message(cause, "convert it first", "take another function"))
            own = padded(name if window is None else f"{name}_{window}", len(schema.header_names))
            if own in taken:
                cause = f"The result would have two columns called {own!r}."
                raise InputError(Message(cause, Phrase("use another name in {}", Option("agg"))))
            taken.add(own)
            sources = {} if function == "size" else {RIGHT: field}
            columns.append(OutputColumn(own, dtype, sources, total=WindowTotal(function, number)))
    return replace(schema, columns=columns)
