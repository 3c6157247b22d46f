"""From a time join's checked arguments to a lazy frame."""

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.api import new_collection

from djoin.compat.expr import Expr
from djoin.compat.tasks import GraphNode
from djoin.errors import InputError, KeyTypeError
from djoin.frame.equi_join import keys_text, planned
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import Joiner
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.join import Join, JoinPlan
from djoin.frame.expr.key_types import type_text_keys, type_text_times, with_key_case_matched
from djoin.frame.expr.statistics import survey
from djoin.frame.schema.keys import KeyPairs, compare_keys, fields_named, resolve_keys
from djoin.frame.schema.output import result_schema
from djoin.frame.temporal import broadcast, merge
from djoin.frame.temporal import routing as shuffle
from djoin.frame.temporal.asof import AsOfMatcher
from djoin.frame.temporal.between import BetweenMatcher
from djoin.graph import Graph
from djoin.kernels.columns.values import NULL, plain
from djoin.kernels.keys.domains import Domain, key_type
from djoin.kernels.temporal.times import Scale
from djoin.plan.layout import Layout
from djoin.plan.spec import LEFT, RIGHT, SIDES, Field, JoinSpec, Level, Side
from djoin.plan.strategies import Merge, Shuffle
from djoin.plan.temporal import AsOf, Between, TimePlanner


@dataclass(eq=False, repr=False)
class _TimeJob(JoinPlan):
    rule: AsOf | Between
    scale: Scale


class TimeJoin(Join):
    job: _TimeJob

    def layouts(self) -> Sequence[Layout]:
        return ()

    def _outputs(self, graph: Graph, joiner: Joiner, feeds: Sequence[JoinInput]) -> list[GraphNode]:
        rule, scale, choice = self.job.rule, self.job.scale, self.job.choice
        if isinstance(choice, Merge):
            assert isinstance(rule, AsOf)
            self._require_same_partitions(feeds)
            return merge.build(graph, AsOfMatcher(joiner, scale, rule), feeds, choice)
        matcher = (
            AsOfMatcher(joiner, scale, rule)
            if isinstance(rule, AsOf)
            else BetweenMatcher(joiner, scale, rule)
        )
        if isinstance(choice, Shuffle):
            return shuffle.build(graph, matcher, feeds, choice.partitioner.n, self.job.transport)
        return broadcast.build(graph, matcher, feeds)


def join(
    inputs: Sequence[Any],
    times: Sequence[Sequence[Any]],
    groups: Sequence[Any],
    spec: JoinSpec,
    rule: AsOf | Between,
    suffixes: Sequence[str | None],
) -> Any:
    """``times`` holds each side's labels, in pairs. ``groups`` holds each side's, or None."""
    frames = [as_expr(inputs[side], f"The {side} side") for side in SIDES]
    frames = [
        with_key_case_matched(with_key_case_matched(frames[s], times[s]), groups[s]) for s in SIDES
    ]
    if isinstance(rule, Between):
        frames = [_with_columns(frames[side], side, times[side]) for side in SIDES]
    left, right = (_time_fields(frames[side], side, times[side]) for side in SIDES)
    by: KeyPairs = ((), ())
    if groups[LEFT] is not None:
        by = resolve_keys([frame._meta for frame in frames], None, groups, (False, False))
    keys = (*left, *by[LEFT]), (*right, *by[RIGHT])
    frames = type_text_keys(type_text_times(frames, (left, right)), keys)
    domains, dtypes = compare_keys(frames, keys)
    scale = Scale.of([key_type(dtype) for pair in dtypes[: len(left)] for dtype in pair])
    if isinstance(rule, AsOf):
        rule = replace(rule, tolerance=_tolerance(rule.tolerance, domains[0]))
    shared = (keys, dtypes) if isinstance(rule, AsOf) else (by, dtypes[len(left) :])
    schema = result_schema(spec, [frame._meta for frame in frames], *shared, suffixes, None)

    surveys = [survey(frames[s], keys[s][:1], list({*keys[s], *schema.fields(s)})) for s in SIDES]
    surveys = [replace(s, facts=replace(s.facts, partitioner=None)) for s in surveys]
    text = keys_text((left, right))
    if isinstance(rule, Between):
        text = f"{left[0]} in {right[0]} to {right[1]}"
    text += f" by {keys_text(by)}" if by[LEFT] else ""
    frames, job = planned(TimePlanner, spec, frames, surveys, keys, domains, schema, text)
    time_job = _TimeJob(**job.arguments(), rule=rule, scale=scale)
    return new_collection(TimeJoin.of(frames, time_job, [c.label for c in schema.columns]))


def _time_fields(frame: Expr, side: Side, labels: Sequence[Any]) -> tuple[Field, ...]:
    return fields_named(frame._meta, list(labels), f"The {side} side")


def _with_columns(frame: Expr, side: Side, labels: Sequence[Any]) -> Expr:
    """An index that holds a time becomes a column, since the result has no such index."""
    indexed = any(isinstance(field, Level) for field in _time_fields(frame, side, labels))
    return new_collection(frame).reset_index().expr if indexed else frame


def _tolerance(given: Any, domain: Domain) -> Any:
    if domain.kind in ("text", "bytes"):
        raise KeyTypeError(
            f"An as-of join needs numbers or times, but {domain.names[0]} and {domain.names[1]} "
            "hold text. Convert them, or write a text file's times as 2024-01-31 08:00."
        )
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
                return number
    wanted = "a number" if domain.kind == "number" else "a length of time, such as '5min',"
    raise InputError(f"For {domain.names[0]}, tolerance must be {wanted} of 0 or more: {given!r}.")
