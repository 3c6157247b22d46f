"""The edges of windows, and the times at which they lie for some left rows."""

import datetime as dt
import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pandas as pd

from djoin.kernels.temporal.times import HIGHEST, LOWEST, TimeColumn, TimeScale, need_ranks
from djoin.plan.spec import Offset, Window

_DAY = pd.Timedelta(days=1)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Edge(NamedTuple):
    """An end of a window. If it ``is_after``, a right row at that very time lies before it."""

    offset: Offset
    is_after: bool

    def at(self, times: TimeColumn, scale: TimeScale, exactly: bool) -> tuple[TimeColumn, bool]:
        """Return where it lies for these left times, and whether it is after a row that lies there.

        Unless asked for ``exactly``, an edge beyond 64 bits is moved to their end.
        """
        values, is_after = times.values, self.is_after
        if scale.form in ("ticks", "integer") or times.of_day:
            units = self._in_ticks(scale) if isinstance(self.offset, pd.Timedelta) else self.offset
            step, is_after = math.floor(units) + 1 if is_after else math.ceil(units), False
            ends = [int(values.min()), int(values.max())] if len(values) else [0]
            fits = all(LOWEST <= x <= HIGHEST for end in ends for x in (step, end + step))
            moved = values + step if fits else values.astype(object) + step
            if not (fits or exactly or need_ranks(times)):
                moved = np.clip(moved, LOWEST, HIGHEST).astype(np.int64)
        elif scale.form == "float":
            moved = values + float(self.offset)
        elif len(values) and type(values[0]) is dt.date and isinstance(self.offset, pd.Timedelta):
            days, rest = divmod(self.offset, _DAY)
            moved, is_after = values + dt.timedelta(days), is_after or bool(rest)
        else:
            moved = np.fromiter((value + self.offset for value in values), object, len(values))
        return replace(times, values=moved), is_after

    def _in_ticks(self, scale: TimeScale) -> Fraction:
        assert isinstance(self.offset, pd.Timedelta)
        seconds = Fraction(int(self.offset.asm8.view("i8")), _TICKS_PER_SECOND[self.offset.unit])
        return seconds * scale.per_second / (86_400 if scale.dates else 1)


def edges_of(rule: Window) -> list[tuple[Edge, Edge]]:
    """Return each window's two edges. It has the rows that lie before the second, but not both."""
    skips_start, has_end = rule.closed in ("right", "neither"), rule.closed in ("right", "both")
    return [(Edge(start, skips_start), Edge(end, has_end)) for start, end in rule.offsets]


def need_exact_edges(right: TimeColumn) -> bool:
    """Return whether these right times may lie at or beyond the end of 64 bits."""
    values = right.values
    return need_ranks(right) or (values.dtype == np.int64 and values.max(initial=0) == HIGHEST)
