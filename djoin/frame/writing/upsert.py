"""``upsert`` for frames: check the changes against the table, run the tasks, and commit."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.client import require_blocking_allowed
from djoin.compat.expr import Expr, frame_of, meta_of
from djoin.errors import InputError
from djoin.frame.expr.inputs import as_expr, without_huge_partitions
from djoin.frame.expr.key_types import (
    is_blank,
    read_as,
    read_as_spelled,
    with_key_case_matched,
)
from djoin.frame.expr.origins import origin_of
from djoin.frame.expr.sink import SinkCall, SinkExpr
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.schema.batch import BatchSchema, levels_of, name_of
from djoin.frame.schema.keys import fields_named, label_of
from djoin.frame.writing.changes import Resolver
from djoin.frame.writing.rewriting import Rewriter, StoredRows, change_of
from djoin.frame.writing.staging import labels_for, typed_for
from djoin.frame.writing.stored_keys import KeyCast
from djoin.frame.writing.upsert_graph import Placement, TaskResult, Upserter, UpsertPlan
from djoin.frame.writing.versions import VersionOrder
from djoin.kernels.columns.arrays import Dtype, physical_type
from djoin.kernels.keys.domains import domain_of, key_type
from djoin.messages import Message, Option, Phrase, Python, Shell
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.selection import choose_transport, partition_count
from djoin.plan.spec import Field
from djoin.plan.statistics import InputStats
from djoin.runtime.resources import current_resources
from djoin.storage.arrow_tables import table_of
from djoin.storage.source import dtype_of, dtypes_of, require_columns
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.snapshot import Bucketing
from djoin.storage.tables.transaction import Change, Transaction
from djoin.storage.text.options import TextOptions

_OWNER = "The frame of changes"
_KEY_BYTES = 32  # For a stored row's key and place, as they are shuffled.


def upsert(
    transaction: Transaction, schema: TableSchema, data: Any, on: Any, latest: Any, delete: Any
) -> dict[str, int]:
    """Apply the changes to a table that has this ``schema``, and return the counts."""
    require_blocking_allowed()
    frame = typed_for(as_expr(data, _OWNER), schema)
    for names in filter(lambda x: x is not None, (on, latest, delete)):
        frame = with_key_case_matched(frame, names)
    if _is_stored_as_text(schema, latest):  # The options then serve to order both sides' text.
        frame = read_as_spelled(frame, latest)
    if delete is not None:
        frame = read_as(frame, delete, np.dtype(bool))
    if on is None:
        if transaction.bucketing is None:
            cause = f"{transaction.name} has no key of its own."
            raise InputError(Message(cause, Phrase("pass {}", Option("on"))))
        on = labels_for(transaction.bucketing.keys, meta_of(frame))
    frame = without_huge_partitions(frame)
    plan = _plan(
        transaction, schema, frame, fields_named(meta_of(frame), on, _OWNER), latest, delete
    )

    def finish(results: Sequence[TaskResult]) -> tuple[Change, dict[str, int]]:
        compared = frozenset(x.bucket for x in results if x.bucket is not None)
        change = change_of((x.rewritten for x in results), compared if plan.is_by_bucket else None)
        counts = sum((result.counts for result in results), Counter[str]())
        return change, {name: int(counts[name]) for name in ("inserted", "updated", "deleted")}

    sink = SinkExpr(SinkCall([plan.fields], plan.operator), frame)
    return transaction.run(frame_of(sink).to_delayed(), finish)


def _plan(
    transaction: Transaction,
    schema: TableSchema,
    frame: Expr,
    keys: Sequence[Field],
    latest: Any,
    delete: Any,
) -> UpsertPlan:
    meta, resources, snapshot = meta_of(frame), current_resources(), transaction.snapshot()
    stored, bucketing = StoredRows.of(snapshot, resources), snapshot.bucketing
    version, flag = (_one_field(meta, *pair) for pair in (("latest", latest), ("delete", delete)))
    _require_flag(frame, flag, keys, version, schema)
    cast = _key_cast(schema, bucketing, meta, keys, version)
    meta = cast.meta(meta)
    compared = keys if version is None else [*keys, version]
    names = [str(label_of(meta, field)) for field in compared]
    require_columns(names[: len(keys)], list(stored.fields), transaction.name)
    fields = [stored.fields.get(name) for name in names]
    dtypes = [dtype_of(stored.meta, field) for field in fields if field is not None]
    domains = [
        domain_of(
            None if is_blank(frame, ours) else key_type(dtype_of(meta, ours)),
            key_type(dtype),
            (f"{name_of(ours)} of the changes", f"that of {transaction.name}"),
        )
        for ours, dtype in zip((*keys, version), dtypes, strict=False)
    ]
    changes = BatchSchema.of("the changes", meta, keys, [*meta.columns, *levels_of(meta)])
    rows = meta if flag is None else meta.drop(columns=[flag])
    columns = table_of(rows).schema
    lacking = _lacking(schema, columns.names)
    if lacking and flag is None:
        raise lacking
    schema.require_distinct_names(columns.names)
    position = {field: i for i, field in enumerate(changes.fields)}
    resolver = Resolver(
        changes,
        domains[: len(keys)],
        latest=position.get(version),
        order=_order_of(frame, version, dtypes[len(keys) :]),
        delete=position.get(flag),
        meta=rows,
        stored_as=[position[field] for field in (*rows.columns, *levels_of(rows))],
        lacking=lacking,
        resources=resources,
    )
    stager = transaction.stager(columns, transaction.bucketing, is_lazy=False)
    sort_keys = bucketing.keys if bucketing and bucketing.sorted else ()
    rewriter = Rewriter(stager, schema, stored.fields, sort_keys, resources)
    buckets = _placement(transaction.name, bucketing, meta, changes)
    stats = [InputStats(frame.npartitions, estimate_bytes(frame))]
    if buckets and max(buckets.positions) < len(keys):
        by_key = buckets
    else:
        pieces = [piece for file in stored.files for piece in file]
        count = sum(part.size for piece in pieces for part in piece.rows.parts())
        stats.append(InputStats(len(pieces), _KEY_BYTES * count))
        by_key = Placement(HashPartitioner(partition_count(stats, resources)), range(len(keys)))
    groups = (
        stored.by_bucket(buckets.partitioner.n)
        if buckets
        else [*stored.files, *[[]] * by_key.partitioner.n]
    )
    transport = choose_transport(stats, by_key.partitioner.n, resources, changes.dtypes)
    upserter = Upserter(cast, resolver, rewriter, by_key, buckets, fields, dtypes)
    return UpsertPlan(changes.fields, upserter, groups, transport)


def _key_cast(
    schema: TableSchema,
    bucketing: Bucketing | None,
    meta: pd.DataFrame,
    keys: Sequence[Field],
    version: Field | None,
) -> KeyCast:
    """Return the cast of the columns by which the changes are matched, placed and ordered."""
    placed_by = bucketing.keys if bucketing else ()
    fields = [*keys, *(x for x in dtypes_of(meta) if str(label_of(meta, x)) in placed_by)]
    if version is not None and not _is_ordered(dtype_of(meta, version)):
        fields.append(version)
    return KeyCast.of(schema, meta, fields)


def _is_stored_as_text(schema: TableSchema, label: Any) -> bool:
    is_stored = isinstance(label, str) and label in schema.arrow.names
    return is_stored and physical_type(schema.arrow.field(label).type) == pa.large_string()


def _order_of(frame: Expr, version: Field | None, stored: Sequence[Dtype]) -> VersionOrder:
    """Return the order of the versions. ``stored`` has their dtype, if the table has them."""
    if version is None:
        return VersionOrder(None, TextOptions())
    if any(map(_is_ordered, stored)) and not _is_ordered(dtype_of(meta_of(frame), version)):
        # Each stored file has categories of its own, so those can't give the order.
        cause = f"The stored {name_of(version)} is an ordered categorical, but the changes' isn't."
        convert = Python(".astype(pandas.CategoricalDtype(categories, ordered=True))")
        raise InputError(
            Message(cause, Phrase("give it its order with {}", convert), "store it as numbers")
        )
    if origin := origin_of(frame, version):
        return VersionOrder(origin[1], origin[0].options)
    return VersionOrder(label_of(meta_of(frame), version), TextOptions())


def _is_ordered(dtype: Dtype) -> bool:
    return bool(getattr(getattr(dtype, "pyarrow_dtype", dtype), "ordered", False))


def _one_field(meta: pd.DataFrame, argument: str, label: Any) -> Field | None:
    if label is None:
        return None
    if not pd.api.types.is_hashable(label) or len(found := fields_named(meta, label, _OWNER)) > 1:
        raise InputError(
            Message(Phrase("{} names one column, not {}.", Option(argument), repr(label)))
        )
    return found[0]


def _require_flag(
    frame: Expr,
    flag: Field | None,
    keys: Sequence[Field],
    version: Field | None,
    schema: TableSchema,
) -> None:
    """Raise unless the column that marks deletions is boolean, and has no other use."""
    if flag is None:
        return
    if flag in (*keys, version) or flag not in frame.columns or str(flag) in schema.arrow.names:
        cause = "{} names a column that isn't stored, so it can't be {}."
        copy = "copy that column under a new name, and pass that"
        raise InputError(Message(Phrase(cause, Option("delete"), name_of(flag)), copy))
    dtype = dtype_of(meta_of(frame), flag)
    is_open = dtype == np.dtype(object) or is_blank(frame, flag)
    if not (pd.api.types.is_bool_dtype(dtype) or is_open):
        cause = "{} names a boolean column, but {} is {}."
        remedy = Phrase("convert it with {}", Python('.astype("boolean")'))
        raise InputError(Message(Phrase(cause, Option("delete"), repr(flag), str(dtype)), remedy))


def _lacking(schema: TableSchema, names: Sequence[str]) -> InputError | None:
    """Return the error for changes that lack a column, whose stored values would be lost."""
    missing = next((name for name in schema.arrow.names if name not in names), None)
    cause = f"{schema.table} has the column {missing!r}, but the changes don't."
    remedies = "rename it back", "add it, with nulls if need be"
    return None if missing is None else InputError(Message(cause, *remedies))


def _placement(
    table: str, bucketing: Bucketing | None, meta: pd.DataFrame, changes: BatchSchema
) -> Placement | None:
    """Return what puts a change in its bucket, if the table has buckets."""
    if bucketing is None:
        return None
    if bucketing.partitioner is None:
        cause = (
            f"{table} has a custom partitioner, which isn't stored, so new rows can't be placed."
        )
        ways = Python("djoin.compact(..., partitioner=)"), Shell("djoin compact --buckets")
        raise InputError(Message(cause, *(Phrase("give it hash buckets with {}", x) for x in ways)))
    labels = labels_for(bucketing.keys, meta)
    if {*labels} - {*meta.columns, *meta.index.names}:  # Deletions may lack it, and add no row.
        return Placement(bucketing.partitioner, [len(changes.fields)])
    return Placement(
        bucketing.partitioner, list(map(changes.fields.index, fields_named(meta, labels, _OWNER)))
    )
