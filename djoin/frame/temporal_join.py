"""The joins by time: from their checked arguments to a lazy frame."""

import datetime as dt
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr, expr_of, frame_of, meta_of
from djoin.errors import InputError, KeyTypeError
from djoin.frame.condition.binding import Condition
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.key_types import (
    compare_keys,
    type_text_keys,
    with_key_case_matched,
)
from djoin.frame.expr.planning import lazy_join
from djoin.frame.expr.time_types import is_text_order_asked, type_text_times
from djoin.frame.schema.keys import KeyPairs, fields_named, keys_text, resolve_keys
from djoin.frame.schema.merge_rules import output_schema
from djoin.frame.temporal.asof import AsOfMatcher
from djoin.frame.temporal.between import IntervalMatcher
from djoin.frame.temporal.matcher import Matcher
from djoin.frame.temporal.overlap import OverlapMatcher
from djoin.frame.temporal.text_scale import TextScale
from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.columns.values import NULL, plain
from djoin.kernels.keys.domains import Domain, key_type
from djoin.kernels.temporal.times import TimeScale
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import (
    LEFT,
    NEITHER,
    SIDES,
    AsOf,
    ByTime,
    Field,
    Interval,
    JoinSpec,
    Level,
    Overlap,
    PerSide,
    Side,
)
from djoin.runtime.resources import current_resources


class TimeInputs(NamedTuple):
    """The inputs of a join by time with their keys typed, and the two dtypes of each key."""

    frames: Sequence[Expr]
    times: KeyPairs
    by: KeyPairs
    domains: Sequence[Domain]
    dtypes: Sequence[Sequence[Dtype]]
    scale: TimeScale

    @property
    def keys(self) -> KeyPairs:
        return (*self.times[0], *self.by[0]), (*self.times[1], *self.by[1])


def bound_inputs(
    inputs: Sequence[Any],
    times: Sequence[Sequence[Any]],
    groups: Sequence[Any],
    rule: ByTime,
    by_index: PerSide[bool] = NEITHER,
) -> TimeInputs:
    """Find the inputs' times and groups. The arguments are as for ``join``."""
    frames = [as_expr(inputs[side], f"The {side} side") for side in SIDES]
    for labels in (times, groups):
        frames = [with_key_case_matched(frames[side], labels[side]) for side in SIDES]
    if not isinstance(rule, AsOf):
        frames = [_with_times_as_columns(frames[side], side, times[side]) for side in SIDES]
    left, right = (
        _index_field(frames[s], s) if by_index[s] else _time_fields(frames[s], s, times[s])
        for s in SIDES
    )
    by: KeyPairs = ((), ())
    if groups[LEFT] is not None:
        by = resolve_keys(list(map(meta_of, frames)), None, groups, NEITHER)
    frames = type_text_keys(type_text_times(frames, (left, right), isinstance(rule, Interval)), by)
    domains, dtypes = compare_keys(frames, ((*left, *by[0]), (*right, *by[1])))
    scale = TimeScale.of([key_type(dtype) for pair in dtypes[: len(left)] for dtype in pair])
    return TimeInputs(frames, (left, right), by, domains, dtypes, scale)


def join(
    inputs: Sequence[Any],
    times: Sequence[Sequence[Any]],
    groups: Sequence[Any],
    spec: JoinSpec,
    suffixes: Sequence[str | None],
    by_index: PerSide[bool] = NEITHER,
    indicator: str | None = None,
    condition: Condition | None = None,
) -> Any:
    """Join two frames by time.

    ``times`` has each side's time labels, which pair up: for an interval join the left one stands
    twice, against the start and the end. ``groups`` has each side's ``by``, or None.
    ``by_index`` says which sides' time is the index instead.
    """
    rule = spec.match
    assert isinstance(rule, ByTime)
    found = bound_inputs(inputs, times, groups, rule, by_index)
    frames, (left, right), by, domains, dtypes, scale = found
    keys = found.keys
    metas, resources = list(map(meta_of, frames)), current_resources()
    matcher: Matcher
    test = None
    if isinstance(rule, AsOf):
        matcher = asof_matcher(spec, domains, scale)
        schema = output_schema(spec, metas, keys, dtypes, suffixes, None, by_index)
        on = keys_text((left, right))
    else:
        assert isinstance(rule, Interval)
        is_overlap = isinstance(rule, Overlap)
        if is_overlap:  # Each start is compared with the other side's end.
            compare_keys(frames, (left, right[::-1]))
        if scale.form == "object":
            any_text = is_text_order_asked(frames, (left, right))
            scale = TextScale("object", labels=(*left, *right), any_text=any_text)
        kind = OverlapMatcher if is_overlap else IntervalMatcher
        matcher, by_dtypes = kind(spec, resources, domains, scale, rule), dtypes[len(left) :]
        schema = output_schema(spec, metas, by, by_dtypes, suffixes, indicator)
        if condition is not None:
            inner = output_schema(replace(spec, how="inner"), metas, by, by_dtypes, suffixes, None)
            schema, test = condition.bound(frames, schema, inner)
        on = f"{left[0]} to {left[1]} over" if is_overlap else f"{left[0]} in"
        on += f" {right[0]} to {right[1]}"
    on += f" by {keys_text(by)}" if by[LEFT] else ""
    return lazy_join(spec, frames, keys, domains, schema, on, test, matcher)


def asof_matcher(spec: JoinSpec, domains: Sequence[Domain], scale: TimeScale) -> AsOfMatcher:
    """Return the matcher of an as-of join, after checking its tolerance."""
    assert isinstance(spec.match, AsOf)
    rule = replace(spec.match, tolerance=_tolerance(spec.match.tolerance, domains[0]))
    return AsOfMatcher(spec, current_resources(), domains, scale, rule)


def _time_fields(frame: Expr, side: Side, labels: Sequence[Any]) -> tuple[Field, ...]:
    return fields_named(meta_of(frame), list(labels), f"The {side} side")


def _index_field(frame: Expr, side: Side) -> tuple[Field, ...]:
    if (count := meta_of(frame).index.nlevels) > 1:
        cause = f"A time is one index level, but the {side} side's index has {count}."
        remedy = Phrase(
            "name the level with {} in place of {}", Option(f"{side}_on"), Option(f"{side}_index")
        )
        raise InputError(Message(cause, remedy))
    return (Level(0),)


def _with_times_as_columns(frame: Expr, side: Side, labels: Sequence[Any]) -> Expr:
    """Make columns of an index that holds a time, for a join whose result has no index."""
    indexed = any(isinstance(field, Level) for field in _time_fields(frame, side, labels))
    return expr_of(frame_of(frame).reset_index()) if indexed else frame


def require_no_text(join: str, domain: Domain) -> None:
    """Raise if the times are text, which has an order but no distances."""
    if domain.kind in ("text", "bytes"):
        raise KeyTypeError(
            f"{join} needs numbers or times, but {domain.names[0]} and {domain.names[1]} "
            "hold text. Convert them, or write a text file's times as 2024-01-31 08:00."
        )


def _tolerance(given: Any, domain: Domain) -> Any:
    """Check an as-of join's times and tolerance, and return that as a number or a timedelta."""
    require_no_text("An as-of join", domain)
    if given is None:
        return None
    with suppress(ValueError, TypeError, ArithmeticError):
        if isinstance(given, dt.timedelta | np.timedelta64 | pd.DateOffset) or (
            isinstance(given, str) and domain.kind != "number" and not given.isdecimal()
        ):
            if domain.kind != "number" and pd.Timedelta(given) >= pd.Timedelta(0):
                return pd.Timedelta(given)
        elif domain.kind in ("number", None):
            number = Decimal(given) if isinstance(given, str) else plain(given)
            if number is not NULL and number >= 0:
                return None if number == math.inf else number
    wanted = "a number" if domain.kind == "number" else "a length of time, such as '5min',"
    raise InputError(f"For {domain.names[0]}, tolerance must be {wanted} of 0 or more: {given!r}.")
