"""What a running task writes down. Outside ``track`` it goes nowhere."""

import itertools
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass, field
from typing import Any, SupportsInt, TypeAlias

import numpy as np
from distributed.utils import thread_state

from djoin.errors import InputError, LimitError
from djoin.kernels.compiled import Array
from djoin.plan.explain import Plan
from djoin.plan.spec import Side

_creations = itertools.count()


@dataclass(frozen=True)
class JoinTag:
    """Says whose work a task is."""

    id: str
    created: int
    name: str | None
    plan: Plan
    variant: str = ""  # One join has a graph for each set of columns and filters asked of it.

    def flat(self) -> tuple[Any, ...]:
        return self.id, self.created, self.name, astuple(self.plan), self.variant

    @staticmethod
    def from_flat(flat: Sequence[Any]) -> "JoinTag":
        id_, created, name, plan, variant = flat
        return JoinTag(id_, created, name, Plan(*plan), variant)

    @staticmethod
    def new(name: str | None, plan: Plan) -> "JoinTag":
        return JoinTag(uuid.uuid4().hex, next(_creations), name, plan)


@dataclass
class StageMetrics:
    """One stage's numbers. Those that cost work are gathered only if ``tracked``."""

    tracked: bool
    rows_in: int = 0
    rows_out: int = 0
    bytes_out: int = 0
    counters: Counter[str] = field(default_factory=Counter)

    def count_rows(self, side: Side, rows: int, null_keys: int) -> None:
        self.rows_in += rows
        self.counters[f"{side}_rows"] += rows
        self.counters[f"{side}_null_keys"] += null_keys

    def count_matched(self, side: Side, rows: int, matched: SupportsInt) -> None:
        self.counters[f"{side}_matched"] += int(matched)
        self.counters[f"{side}_unmatched"] += rows - int(matched)

    def count_output(self, rows: int, nbytes: int = 0) -> None:
        self.rows_out += rows
        self.bytes_out += nbytes
        self.counters["output_rows"] += rows

    def count_passed(self, rows: int, nbytes: int) -> None:
        self.rows_in, self.rows_out, self.bytes_out = rows, rows, nbytes

    def count_shuffled(self, rows: int, nbytes: int) -> None:
        self.count_passed(rows, nbytes)
        self.counters.update(shuffled_rows=rows, shuffled_bytes=nbytes)

    def count_filtered(self, side: Side, kept: Array, nulls: Array | None) -> None:
        """The rows that aren't kept were read, but no join task will see them."""
        rows = len(kept) - int(np.count_nonzero(kept))
        self.count_rows(side, rows, 0 if nulls is None else int(np.count_nonzero(nulls & ~kept)))
        self.count_matched(side, rows, 0)
        self.counters["filtered_rows"] += rows


# A task's record is plain data, since it reaches the scheduler as the task's metadata:
# {"counts": {"group\0name": n}, "stages": [...], "clock": when its next stage starts}.
Record: TypeAlias = dict[str, Any]

MARK = "djoin"  # The annotation of a tracked task, and the metadata key of its record.
MAX_COUNTERS = 10_000

local_record: ContextVar[Record | None] = ContextVar("djoin_record", default=None)
_attempt = threading.local()


def new_record(start: float) -> Record:
    return {"counts": {}, "stages": [], "clock": start}


def current_record() -> Record | None:
    """The record of the task that this thread runs, if it is tracked."""
    record = local_record.get()
    if record is not None:
        return record
    start = getattr(thread_state, "start_time", None)
    if start is None:
        return None
    if getattr(_attempt, "start", None) is not start:  # Each attempt starts from nothing.
        task = thread_state.execution_state["worker"].state.tasks.get(thread_state.key)
        _attempt.start, _attempt.record = start, None
        if task is not None and MARK in (task.annotations or ()):
            _attempt.record = task.metadata[MARK] = new_record(start)
    found: Record | None = _attempt.record
    return found


def count(record: Record, group: str, name: str, amount: int) -> None:
    counts, key = record["counts"], f"{group}\0{name}"
    if key not in counts:
        if len(counts) >= MAX_COUNTERS:
            raise too_many_counters()
        if "\0" in group or key.encode(errors="replace").decode() != key:
            raise InputError(f"The counter {group!r}, {name!r} holds characters that aren't text.")
        counts[key] = 0
    counts[key] += amount
    if not -(2**63) <= counts[key] < 2**63:
        counts[key] -= amount
        raise LimitError(f"The counter {group!r}, {name!r} outgrew 64 bits within one task.")


def too_many_counters() -> LimitError:
    return LimitError(
        f"A run may have {MAX_COUNTERS:,} distinct counters, and this one has more. "
        "Name counters by category, not by a value from the data."
    )


@contextmanager
def stage(tag: JoinTag, name: str, partition: int) -> Iterator[StageMetrics]:
    """Its time counts from the task's start, so as to include reading the input."""
    record = current_record()
    metrics = StageMetrics(tracked=record is not None)
    yield metrics
    if record is not None:
        start, record["clock"] = record["clock"], time.time()
        numbers = (
            start,
            record["clock"] - start,
            metrics.rows_in,
            metrics.rows_out,
            metrics.bytes_out,
        )
        record["stages"].append((tag.flat(), name, partition, numbers, dict(metrics.counters)))
