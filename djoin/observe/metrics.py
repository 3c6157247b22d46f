"""How a running task reports its counters and metrics.

Each attempt at a tracked task writes into a fresh *task record*, which counts only if the attempt
succeeds. A record holds the user's counters, from ``djoin.increment``, and the metrics of each
*stage* that the task ran. A stage is one named step of a join, such as ``split-left`` or ``join``,
for one partition. Dask may fuse several stages into a task. The record also has the rows and the
time of each *step* of the plan that the task worked on: a read, a filter, a join or an aggregate.

Outside a run a task has no record, and what it reports is dropped.
"""

import itertools
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, SupportsInt, TypeAlias

from djoin.compat import worker as workers
from djoin.compat.worker import attempt_start
from djoin.errors import InputError, LimitError
from djoin.messages import Message
from djoin.observe.cluster.running import reported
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

    # A later filter leaves left rows unread, so it is unknown which right rows have a partner.
    skips_left_rows: bool = False

    def to_plain(self) -> tuple[Any, ...]:
        """Return the tag as plain data, which a task record can hold. Its id and variant lead."""
        plan = self.plan.strategy, self.plan._title, self.plan._lines
        rest = self.partial, self.expected_rows, self.skips_left_rows
        return self.id, self.variant, self.created, self.name, plan, *rest

    @staticmethod
    def from_plain(plain: Sequence[Any]) -> "JoinTag":
        id_, variant, created, name, plan, *rest = plain
        return JoinTag(id_, created, name, Plan(*plan), variant, *rest)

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
    _rows_started: int = 0

    def start_on(self, rows: int) -> None:
        """Note that the stage starts to match so many more rows, which it has yet to count."""
        self._rows_started = max(self._rows_started, self.rows_in + rows)

    def rows_so_far(self) -> int:
        return max(self._rows_started, self.rows_in, self.rows_out)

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
#   "counts": the user's counters, as {"group\0name": amount}, or None in an observed run
#   "stages": a tuple for each stage that has ended, as ``stage`` writes it
#   "steps": a tuple for each piece of work on a step, as ``add_step`` writes it
#   "fused": the group, the input groups and the seconds of each of Dask's tasks that ran inside it
#   "marks": for a join's id, the ``Marks`` of the build rows that the task matched, as tuples
#   "clock": the time at which the task's next stage starts
#   "accounted": the task's start, plus all the seconds that are in "steps" and "fused"
#   "downstream": how much of the time since "clock" went to steps that follow that stage
#   "failed": the ``Place`` of the task's error, if it raised one inside a stage
TaskRecord: TypeAlias = dict[str, Any]

# On a cluster, the name of a task's record in its metadata, and of the annotation that asks for
# one. That says whether the task is in a ``track`` block, and not only observed.
TRACKING_KEY = "djoin"
FAILED = "failed"  # The first item of a task's event that gives the ``Place`` of its error.
UNCOUNTED = "djoin-uncounted"  # The annotation of a compute that Dask makes only to infer a meta.
MAX_COUNTERS = 10_000

# The running task's record on a local scheduler.
local_record: ContextVar[TaskRecord | None] = ContextVar("djoin_record", default=None)
# On a worker, the ``start`` and the ``record`` of the last attempt at a task in each thread.
_attempt = threading.local()


def new_record(start: float, takes_counts: bool = True) -> TaskRecord:
    times = {"clock": start, "accounted": start, "downstream": 0.0}
    counts: dict[str, int] | None = {} if takes_counts else None
    return {"counts": counts, "stages": [], "steps": [], "fused": [], "marks": {}, **times}


def current_record() -> TaskRecord | None:
    """Return the record of the task that this thread runs, or None if that isn't tracked."""
    record = local_record.get()
    if record is not None:
        return record
    start = attempt_start()
    if start is None:
        return None
    if getattr(_attempt, "start", None) is not start:  # Each attempt starts from nothing.
        is_tracked, metadata = workers.annotation_and_metadata(TRACKING_KEY)
        _attempt.start, _attempt.record = start, None
        if is_tracked is not None:
            _attempt.record = metadata[TRACKING_KEY] = new_record(start, is_tracked)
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
    if record is None:
        yield metrics
        return
    on_worker = local_record.get() is None
    is_shown = on_worker and name == "join"
    shown = reported(TRACKING_KEY, tag.id, partition, metrics.rows_so_far) if is_shown else None
    try:
        with shown or nullcontext():
            yield metrics
    except Exception:
        if FAILED not in record:  # The innermost stage is the place.
            record[FAILED] = place = Place(tag.id, tag.name, name, partition)
            if on_worker:  # It drops the record of a task that fails.
                worker, key = workers.running_worker(), workers.running_key()
                workers.send_event(worker, key, TRACKING_KEY, (FAILED, *place))
        raise
    start, record["clock"] = record["clock"], time.time()
    seconds, record["downstream"] = max(0.0, record["clock"] - start - record["downstream"]), 0.0
    numbers = start, seconds, metrics.rows_in, metrics.rows_out, metrics.bytes_out
    record["stages"].append((tag.to_plain(), name, partition, numbers, dict(metrics.counters)))
    add_step(tag.variant, tag.id, None, unaccounted_seconds())


def unaccounted_seconds() -> float:
    """Return how much of the running task's time no step has reported yet, or 0 with no record.

    The difference of two calls is the time between them, less that of the steps nested there.
    """
    record = current_record()
    return 0.0 if record is None else float(time.time() - record["accounted"])


def add_step(
    token: str, name: str, rows: int | None, seconds: float, is_downstream: bool = False
) -> None:
    """Add work that has just ended to a step of the graph with this token.

    If it ``is_downstream`` of the stage that it runs in, that stage's time leaves it out.
    """
    if (record := current_record()) is not None:
        record["steps"].append((token, name, rows, seconds := max(0.0, seconds)))
        record["accounted"] += seconds
        record["downstream"] += seconds * is_downstream


def add_fused_task(group: str, inputs: Sequence[str], result: Any) -> Any:
    """Report that one of Dask's tasks has just run inside this one, and return its result."""
    if (record := current_record()) is not None:
        record["fused"].append((group, inputs, max(0.0, unaccounted_seconds())))
        record["accounted"] = record["clock"] = time.time()
    return result


def add_marks(tag: JoinTag, marks: Marks) -> None:
    """Note which rows of a broadcast side were matched, from inside one of the join's stages."""
    if (record := current_record()) is not None:
        record["marks"].setdefault(tag.id, []).append(tuple(marks))


def count_for(tag: JoinTag, counters: Mapping[str, int]) -> None:
    """Add to a join's counters from a task that runs none of its stages."""
    if (record := current_record()) is not None:
        record["stages"].append((tag.to_plain(), None, 0, (), dict(counters)))
