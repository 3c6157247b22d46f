"""``compact``: merge a dataset's small files, or move its rows to other buckets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import pyarrow as pa

from djoin.compat.client import require_blocking_allowed
from djoin.compat.expr import expr_of, frame_of, meta_of
from djoin.errors import InputError
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.repartition import partition
from djoin.frame.writing.rewriting import Piece, Rewriter, StoredRows, change_of
from djoin.frame.writing.staging import labels_for, staging_tasks
from djoin.messages import Message, Option, Phrase, Python, Shell
from djoin.plan.partitioners import Partitioner
from djoin.runtime.resources import current_resources
from djoin.storage.source import runs_within
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.source import source_of
from djoin.storage.tables.transaction import Change, Transaction


def compact(transaction: Transaction, schema: TableSchema, partitioner: Partitioner | None) -> None:
    """Leave one file in each bucket, and every file in the dataset's own ``schema``."""
    require_blocking_allowed()
    bucketing, resources = transaction.bucketing, current_resources()
    if partitioner is not None and partitioner != (bucketing and bucketing.partitioner):
        return _to_other_buckets(transaction, schema, partitioner)
    stored = StoredRows.of(transaction.snapshot(), resources)
    if bucketing:
        groups = stored.by_bucket(bucketing.count)
    else:
        sizes = [sum(piece.nbytes for piece in pieces) for pieces in stored.files]
        runs = runs_within(sizes, resources.partition_bytes)
        groups = [[piece for i in run for piece in stored.files[i]] for run in runs]
    stager = transaction.stager(schema.arrow, bucketing, is_lazy=False)
    sort_keys = bucketing.keys if bucketing and bucketing.sorted else ()
    rewriter = Rewriter(stager, schema, stored.fields, sort_keys, resources)
    tasks = [
        dask.delayed(partial(rewriter.write_again, number, pieces))()
        for number, pieces in enumerate(groups)
        if _needs_rewriting(pieces, schema.arrow)
    ]
    transaction.run(tasks, lambda results: (change_of(results, frozenset()), None))


def _needs_rewriting(pieces: Sequence[Piece], schema: pa.Schema) -> bool:
    is_several = len({piece.file for piece in pieces}) > 1
    return is_several or any(piece.rows.footer.schema != schema for piece in pieces)


def _to_other_buckets(
    transaction: Transaction, schema: TableSchema, partitioner: Partitioner
) -> None:
    if transaction.bucketing is None:
        cause = f"{transaction.name} has no key to put its rows in buckets by."
        ways = Python("djoin.write"), Shell("djoin write")
        options = Phrase("{} and {}", Option("on"), Option("overwrite", True))
        raise InputError(
            Message(
                cause,
                Phrase("write it to itself with {}, {}", ways[0], options),
                Phrase("write it to itself with {} --on KEY --overwrite", ways[1]),
            )
        )
    snapshot, stored = transaction.snapshot(), transaction.bucketing
    bucketing = replace(stored, count=partitioner.n, partitioner=partitioner)
    rows = ScanExpr(source_of(snapshot).cut(current_resources()))
    on = labels_for(stored.keys, meta_of(rows))
    frame = expr_of(partition(frame_of(rows), on, partitioner, stored.sorted))
    tasks = staging_tasks(frame, transaction.stager(schema.arrow, bucketing, is_lazy=False))

    def finish(results: Sequence[Sequence[Any]]) -> tuple[Change, None]:
        staged = [file for files in results for file in files]
        return Change(staged, frozenset(file.id for file in snapshot.files), None), None

    transaction.run(tasks, finish)
