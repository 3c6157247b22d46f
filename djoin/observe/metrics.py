"""How a running task reports its counters and metrics.

Each attempt at a tracked task writes into a fresh *task record*, which counts only if the attempt
succeeds. A record holds the user's counters, from ``djoin.increment``, and the metrics of each
*stage* that the task ran. A stage is one named step of a join, such as ``split-left`` or ``join``,
for one partition. Dask may fuse several stages into a task. The record also has the rows and the
time of each *step* of the plan that the task worked on: a read, a filter, a join or an aggregate.

Outside ``djoin.track`` a task has no record, and what it reports is dropped.
"""

import itertools
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, SupportsInt, TypeAlias

from djoin.compat.worker import attempt_start, metadata_if_annotated, send_event
from djoin.errors import InputError, LimitError
from djoin.messages import Message
from djoin.observe.marks import Marks
from djoin.plan.explain import Plan
from djoin.plan.spec import Side

_creation_order = itertools.count()


@dataclass(frozen=True)
class JoinTag:
    """The identity of one join, which its tasks attach to their metrics."""

    id: str
    created: int  # Orders the joins that one process has made.
    name: str | None  # The user's ``name=``.
    plan: Plan
    # The token of the join's graph. It has one for each set of columns and filters asked of it.
    variant: str = ""
    partial: bool = False  # Only some of the graph's partitions are read, as by ``head``.
    expected_rows: tuple[int | None, ...] = (None, None, None)  # Left, right, and in the result.

    def to_plain(self) -> tuple[Any, ...]:
        """Return the tag as plain data, which a task record can hold."""
        plan = self.plan.strategy, self.plan._title, self.plan._lines
        return (
            self.id,
            self.created,
            self.name,
            plan,
            self.variant,
            self.partial,
            self.expected_rows,
        )

    @staticmethod
    def from_plain(plain: Sequence[Any]) -> "JoinTag":
        id_, created, name, plan, *rest = plain
        return JoinTag(id_, created, name, Plan(*plan), *rest)

    @staticmethod
    def new(name: str | None, plan: Plan) -> "JoinTag":
        created = next(_creation_order)
        return JoinTag(uuid.uuid4().hex, created, name, replace(plan, _created=created))


class Place(NamedTuple):
    """The stage of a join in which a task raised an error."""

    join_id: str
    join_name: str | None
    stage: str
    partition: int


@dataclass
class StageMetrics:
    """The numbers of one stage, which its code fills in as it runs.

    The rows and bytes become a row of ``Run.tasks``, and ``counters`` are added to the join's.
    A stage should skip any number that takes work to find unless ``tracked`` is true.
    ``deferred`` collects what the stage leaves to the join's last task, tracked or not.
    """

    tracked: bool
    rows_in: int = 0
    rows_out: int = 0
    bytes_out: int = 0
    counters: Counter[str] = field(default_factory=Counter)
    deferred: list[Any] = field(default_factory=list)

    def count_rows(self, side: Side, rows: int, null_keys: int) -> None:
        """Count input rows of one side, of which ``null_keys`` have a null key."""
        self.rows_in += rows
        self.counters[f"{side}_rows"] += rows
        self.counters[f"{side}_null_keys"] += null_keys

    def count_matched(self, side: Side, rows: int, matched: SupportsInt) -> None:
        """Count ``matched`` of a side's ``rows`` as matched, and the rest as unmatched."""
        self.counters[f"{side}_matched"] += int(matched)
        self.counters[f"{side}_unmatched"] += rows - int(matched)

    def count_output(self, rows: int, nbytes: int = 0) -> None:
        """Count rows of the join's result."""
        self.rows_out += rows
        self.bytes_out += nbytes
        self.counters["output_rows"] += rows

    def count_passed(self, rows: int, nbytes: int) -> None:
        """Set the totals of a stage that passes on every row that it takes in."""
        self.rows_in, self.rows_out, self.bytes_out = rows, rows, nbytes

    def count_shuffled(self, rows: int, nbytes: int) -> None:
        """Set the totals of a stage that sends its rows into an exchange, and count them."""
        self.count_passed(rows, nbytes)
        self.counters.update(shuffled_rows=rows, shuffled_bytes=nbytes)

    def count_filtered(self, side: Side, rows: int, null_keys: int) -> None:
        """Count the rows that a key filter dropped, of which ``null_keys`` have a null key.

        No join task will see those rows, so here they also count as read and as unmatched.
        """
        self.count_rows(side, rows, null_keys)
        self.count_matched(side, rows, 0)
        self.counters["filtered_rows"] += rows


# A task record is plain data, since it reaches a cluster's scheduler as the task's metadata:
#   "counts": the user's counters, as {"group\0name": amount}
#   "stages": a tuple for each stage that has ended, as ``stage`` writes it
#   "steps": a tuple for each piece of work on a step, as ``add_step`` writes it
#   "marks": for a join's id, the ``Marks`` of the build rows that the task matched, as tuples
#   "clock": the time at which the task's next stage starts
#   "in steps": how much of the time since then is already in "steps"
#   "failed": the ``Place`` of the task's error, if it raised one inside a stage
TaskRecord: TypeAlias = dict[str, Any]

# On a cluster, the name of a tracked task's annotation, and of its record in its metadata.
TRACKING_KEY = "djoin"
MAX_COUNTERS = 10_000

# The running task's record on a local scheduler.
local_record: ContextVar[TaskRecord | None] = ContextVar("djoin_record", default=None)
# On a worker, the ``start`` and the ``record`` of the last attempt at a task in each thread.
_attempt = threading.local()


def new_record(start: float) -> TaskRecord:
    return {"counts": {}, "stages": [], "steps": [], "marks": {}, "clock": start, "in steps": 0.0}


def current_record() -> TaskRecord | None:
    """Return the record of the task that this thread runs, or None if that isn't tracked."""
    record = local_record.get()
    if record is not None:
        return record
    start = attempt_start()
    if start is None:
        return None
    if getattr(_attempt, "start", None) is not start:  # Each attempt starts from nothing.
        metadata = metadata_if_annotated(TRACKING_KEY)
        _attempt.start, _attempt.record = start, None
        if metadata is not None:
            _attempt.record = metadata[TRACKING_KEY] = new_record(start)
    worker_record: TaskRecord | None = _attempt.record
    return worker_record


def add_to_counter(record: TaskRecord, group: str, name: str, amount: int) -> None:
    """Add to one of the user's counters, unless the record couldn't then be sent to a scheduler."""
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
        Message(
            f"A run may have {MAX_COUNTERS:,} distinct counters, and this one has more.",
            "name counters by category, not by a value from the data",
        )
    )


@contextmanager
def stage(tag: JoinTag, name: str, partition: int) -> Iterator[StageMetrics]:
    """Give a stage the metrics to fill in, and put them in the task's record if it succeeds.

    The stage is timed from the end of the task's last stage, or else from the task's start, so
    that its time includes reading its input. The join's step gets what no other step took of it.
    """
    record = current_record()
    metrics = StageMetrics(tracked=record is not None)
    try:
        yield metrics
    except Exception:
        if record is not None and "failed" not in record:  # The innermost stage is the place.
            record["failed"] = Place(tag.id, tag.name, name, partition)
            if local_record.get() is None:  # A worker drops the record of a task that fails.
                send_event(TRACKING_KEY, tuple(record["failed"]))
        raise
    if record is not None:
        start, record["clock"] = record["clock"], time.time()
        seconds = record["clock"] - start
        numbers = start, seconds, metrics.rows_in, metrics.rows_out, metrics.bytes_out
        record["stages"].append((tag.to_plain(), name, partition, numbers, dict(metrics.counters)))
        own, record["in steps"] = max(0.0, seconds - record["in steps"]), 0.0
        record["steps"].append((tag.variant, tag.id, None, own))


def add_step(token: str, name: str, rows: int | None, seconds: float) -> None:
    """Add work that has just ended to a step, other than a join, of the graph with this token."""
    if (record := current_record()) is not None:
        record["steps"].append((token, name, rows, seconds))
        record["in steps"] += seconds


def add_marks(tag: JoinTag, marks: Marks) -> None:
    """Note which rows of a broadcast side were matched, from inside one of the join's stages."""
    if (record := current_record()) is not None:
        record["marks"].setdefault(tag.id, []).append(tuple(marks))


def count_for(tag: JoinTag, counters: Mapping[str, int]) -> None:
    """Add to a join's counters from a task that runs none of its stages."""
    if (record := current_record()) is not None:
        record["stages"].append((tag.to_plain(), None, 0, (), dict(counters)))
