"""``write`` for frames: lay a frame out as its destination needs, and hand it to the writer."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask

from djoin.compat.client import require_blocking_allowed
from djoin.compat.expr import Expr, expr_of, frame_of, meta_of
from djoin.compat.optimizer import simplified
from djoin.errors import InputError
from djoin.frame.exec.validation import misplaced_row
from djoin.frame.expr.batches import as_batches
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.key_types import read_as, type_stored_keys, with_key_case_matched
from djoin.frame.expr.repartition import RepartitionByKey
from djoin.frame.expr.row_expressions import value_kind
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.expr.split_buckets import hash_partitioner_of
from djoin.frame.repartition import partition
from djoin.frame.schema.keys import fields_named, label_of
from djoin.messages import Message, Option, Phrase, Python, Shell
from djoin.plan.partitioners import HashPartitioner, Partitioner
from djoin.plan.planner import partition_count
from djoin.plan.statistics import InputStats
from djoin.runtime.resources import current_resources
from djoin.storage.dataset.manifest import Manifest, describe_partitioner
from djoin.storage.dataset.reader import open_dataset
from djoin.storage.dataset.writer import Destination, Stage
from djoin.storage.source import Source, dtype_of, dtypes_of


def write(
    data: Any, destination: Destination, on: Any, partitioner: Partitioner | None, sort: bool
) -> None:
    """Write the frame now. An append takes what isn't given from the dataset's own layout."""
    require_blocking_allowed()
    frame, before = as_expr(data, "The frame"), destination.appends_to
    if before is not None:
        stored = open_dataset(destination.fs, destination.folder, before, None)
        frame = with_key_case_matched(frame, list(stored.meta.columns))
        for label, dtype in stored.meta.dtypes.items():  # A text file takes the dataset's types.
            frame = read_as(frame, label, dtype)
        on = _stored_keys(before, meta_of(frame)) or None if on is None else on
        partitioner = partitioner or before.known_partitioner()
        sort = sort or before.sorted
    if on is None:
        if partitioner or sort:
            cause = "Rows can't be put in buckets, or sorted, without a key."
            raise InputError(Message(cause, Phrase("pass {}", Option("on"))))
        unpartitioned = Manifest(keys=[], types=[], partitioner=None, sorted=False, files=[])
        destination.write(meta_of(frame), unpartitioned, partial(_staging_tasks, frame))
        return
    frame = with_key_case_matched(frame, on)
    keys = fields_named(meta_of(frame), on, "The frame")
    if before is None:
        frame = type_stored_keys(frame, keys)
    partitioner = partitioner or hash_partitioner_of(frame, keys) or _sized_for(frame)
    names = [str(label_of(meta_of(frame), key)) for key in keys]
    layout = Manifest(names, [], describe_partitioner(partitioner), sort, [])
    if before is not None:
        _require_same_layout(destination.folder, before, layout, partitioner, stored)
    frame = expr_of(partition(frame_of(frame), on, partitioner, sort))
    destination.write(meta_of(frame), layout, partial(_staging_tasks, frame))


def _staging_tasks(frame: Expr, stage: Stage) -> Sequence[Any]:
    """Return a ``Delayed`` that stages each partition, straight from Arrow if the columns allow."""
    dtypes = dtypes_of(meta_of(frame)).values()
    if all(value_kind(dtype) not in ("category", "other") for dtype in dtypes):
        frame = as_batches(simplified(frame))
        if isinstance(frame, RepartitionByKey):  # A bucket may be larger than a worker.
            return list(frame_of(frame.into(stage)).to_delayed())
    return [dask.delayed(stage)(i, [part]) for i, part in enumerate(frame_of(frame).to_delayed())]


def _stored_keys(manifest: Manifest, meta: Any) -> list[Any]:
    """Return the frame's labels for the stored keys. Parquet's names are always text."""
    labels = {str(label): label for label in meta.columns}
    return [labels.get(name, name) for name in manifest.keys]


def _sized_for(frame: Expr) -> HashPartitioner:
    """Return a power of two of buckets, so that any two such datasets join with no shuffle."""
    stats = InputStats(frame.npartitions, estimate_bytes(frame))
    return HashPartitioner(2 ** math.ceil(math.log2(partition_count([stats], current_resources()))))


def _require_same_layout(
    folder: str, before: Manifest, layout: Manifest, partitioner: Partitioner, stored: Source
) -> None:
    known = before.known_partitioner()
    same = partitioner == known if known else layout.partitioner == before.partitioner
    if same and known is None:  # Only the stored rows can tell one custom function from another.
        keys = fields_named(stored.meta, _stored_keys(before, stored.meta), folder)
        bucket = before.files[0].bucket
        batch = stored.fragments[bucket].read(keys, [dtype_of(stored.meta, key) for key in keys])
        same = misplaced_row(batch, partitioner, bucket, nulls_equal=False) is None
    if same and (list(before.keys), before.sorted) == (layout.keys, layout.sorted):
        return
    stored_as = before.partitioner or {"kind": "none", "n": None}
    cause = (
        f"An append keeps the layout of {folder}: keys {list(before.keys)}, partitioner "
        f"{stored_as['kind']} of {stored_as['n']}, sorted {before.sorted}."
    )
    leave_out = "leave out {}, {} and {}", Option("on"), Option("sort")
    raise InputError(
        Message(
            cause,
            Phrase(*leave_out, Python("partitioner=, but pass a custom partitioner again")),
            Phrase(*leave_out, Shell("--buckets")),
        )
    )
