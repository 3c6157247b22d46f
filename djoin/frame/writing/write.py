"""``write`` for frames: lay a frame out as its table needs, stage its partitions, and commit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from djoin.compat.client import require_blocking_allowed
from djoin.compat.expr import Expr, expr_of, frame_of, meta_of
from djoin.errors import ConflictError, InputError
from djoin.frame.exec.validation import misplaced_row
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.key_types import type_stored_keys, with_key_case_matched
from djoin.frame.expr.repartition import hash_partitioner_of
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.repartition import partition
from djoin.frame.schema.keys import fields_named, label_of
from djoin.frame.writing.staging import labels_for, staging_tasks, typed_for
from djoin.frame.writing.stored_keys import CastingPartitioner, KeyCast
from djoin.messages import Message, Option, Phrase, Python, Shell
from djoin.plan.partitioners import CustomPartitioner, HashPartitioner, Partitioner
from djoin.plan.selection import partition_count
from djoin.plan.statistics import InputStats
from djoin.runtime.resources import current_resources
from djoin.storage.arrow_tables import table_of
from djoin.storage.source import dtype_of
from djoin.storage.tables.snapshot import Bucketing
from djoin.storage.tables.source import source_of
from djoin.storage.tables.transaction import Change, Transaction


def write(
    data: Any,
    transaction: Transaction,
    layout: tuple[Any, Partitioner | None, bool],
    compute: bool,
    again: Callable[[], Transaction] | None,
) -> Any:
    """Write the frame now, or return a ``Delayed`` that does. ``layout`` is the user's arguments.

    For an append, ``again`` starts another transaction. One that finds no dataset chooses a layout,
    and must start again if another append is first and has chosen differently.
    """
    if compute:
        require_blocking_allowed()
    frame = as_expr(data, "The frame")
    try:
        return _write(frame, transaction, *layout, compute)
    except ConflictError:
        if again is None or transaction.schema is not None:
            raise
    return _write(frame, again(), *layout, compute)


def _write(
    frame: Expr,
    transaction: Transaction,
    on: Any,
    partitioner: Partitioner | None,
    sort: bool,
    compute: bool,
) -> Any:
    if transaction.schema is not None:
        frame = typed_for(frame, transaction.schema)
        names = table_of(meta_of(frame)).schema.names
        transaction.schema.require_first_columns(names)
        transaction.schema.require_distinct_names(names)
    frame, bucketing = _laid_out(frame, transaction, on, partitioner, sort)
    stager = transaction.stager(table_of(meta_of(frame)).schema, bucketing, is_lazy=not compute)
    tasks = staging_tasks(frame, stager, is_lazy=not compute)
    return (transaction.run if compute else transaction.run_later)(tasks, _adding)


def _adding(results: Sequence[Sequence[Any]]) -> tuple[Change, None]:
    return Change([file for files in results for file in files]), None


def _laid_out(
    frame: Expr, transaction: Transaction, on: Any, partitioner: Partitioner | None, sort: bool
) -> tuple[Expr, Bucketing | None]:
    """Return the frame with a partition for each bucket. What isn't given is the table's own."""
    if stored := transaction.bucketing:
        on = labels_for(stored.keys, meta_of(frame)) if on is None else on
        partitioner, sort = partitioner or stored.partitioner, sort or stored.sorted
    if on is None:
        if partitioner or sort:
            cause = "Rows can't be put in buckets, or sorted, without a key."
            raise InputError(Message(cause, Phrase("pass {}", Option("on"))))
        return frame, None
    frame = with_key_case_matched(frame, on)
    keys = fields_named(meta_of(frame), on, "The frame")
    if transaction.schema is None:
        frame = type_stored_keys(frame, keys)
    partitioner = partitioner or hash_partitioner_of(frame, keys) or _sized_for(frame)
    names = tuple(str(label_of(meta_of(frame), key)) for key in keys)
    bucketing = Bucketing(names, partitioner.n, partitioner, sort)
    if transaction.schema is not None:
        if not _is_stored_layout(transaction, bucketing):
            raise _other_layout(transaction)
        if (cast := KeyCast.of(transaction.schema, meta_of(frame), keys)).targets:
            partitioner = CastingPartitioner(partitioner, cast, keys)
    return expr_of(partition(frame_of(frame), on, partitioner, sort)), bucketing


def _sized_for(frame: Expr) -> HashPartitioner:
    """Return a power of two of buckets, so that any two such datasets join with no shuffle."""
    stats = InputStats(frame.npartitions, estimate_bytes(frame))
    return HashPartitioner(2 ** math.ceil(math.log2(partition_count([stats], current_resources()))))


def _is_stored_layout(transaction: Transaction, wanted: Bucketing) -> bool:
    if not isinstance(partitioner := wanted.partitioner, CustomPartitioner):
        return wanted == transaction.bucketing
    if Bucketing(wanted.keys, wanted.count, None, wanted.sorted) != transaction.bucketing:
        return False
    # Only the stored rows can tell one custom function from another.
    snapshot = transaction.snapshot()
    source, bucket = source_of(snapshot), snapshot.files[0].bucket
    keys = fields_named(source.meta, labels_for(wanted.keys, source.meta), snapshot.name)
    batch = source.fragments[bucket].read(keys, [dtype_of(source.meta, key) for key in keys])
    return misplaced_row(batch, partitioner, bucket, nulls_equal=False) is None


def _other_layout(transaction: Transaction) -> InputError:
    stored, layout = transaction.bucketing, "no buckets"
    if stored:
        kind = type(stored.partitioner).__name__ if stored.partitioner else "CustomPartitioner"
        layout = f"keys {list(stored.keys)}, {kind} of {stored.count}, sorted {stored.sorted}"
    leave_out = "leave out {}, {} and {}", Option("on"), Option("sort")
    return InputError(
        Message(
            f"This write keeps the layout of {transaction.name}: {layout}.",
            Phrase(*leave_out, Python("partitioner=, but pass a custom partitioner again")),
            Phrase(*leave_out, Shell("--buckets")),
        )
    )
