"""The tasks that bring a frame's partitions to a transaction's files."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.compat.expr import Expr, expr_of, frame_of, identity_of, inputs_of, meta_of
from djoin.compat.optimizer import inputs_first, with_new_inputs
from djoin.frame.expr.join import JoinExpr
from djoin.frame.expr.key_types import read_as, with_key_case_matched
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.expr.sink import SinkCall, SinkExpr
from djoin.frame.operators.base import Operator
from djoin.frame.operators.functions import CollectExec, MapExec
from djoin.frame.operators.read import DaskReadExec
from djoin.frame.operators.repartition import PartsFunction, RepartitionExec
from djoin.frame.schema.batch import PandasConverter
from djoin.graph import after
from djoin.kernels.columns.batch import Batch
from djoin.plan.resources import Resources
from djoin.plan.scalar.functions import value_kind
from djoin.runtime.memory import budget
from djoin.runtime.resources import current_resources
from djoin.storage.arrow_schema import meta_from_schema
from djoin.storage.arrow_tables import table_of, table_of_batch
from djoin.storage.source import dtypes_of
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.transaction import Stager


def typed_for(frame: Expr, schema: TableSchema) -> Expr:
    """Read a text file's columns in a table's types, matching their names in any letter case."""
    stored = meta_from_schema(schema.arrow, ())[0]
    frame = with_key_case_matched(frame, list(stored.columns))
    for label, dtype in stored.dtypes.items():
        frame = read_as(frame, label, dtype)
    return frame


def labels_for(names: Sequence[str], meta: pd.DataFrame) -> list[Any]:
    """Return a frame's labels for some stored names. Parquet's names are always text."""
    labels = {str(label): label for label in meta.columns}
    return [labels.get(name, name) for name in names]


def _is_flat(meta: pd.DataFrame) -> bool:
    return all(value_kind(x) not in ("category", "other") for x in dtypes_of(meta).values())


def as_table(meta: pd.DataFrame, rows: pd.DataFrame | Batch) -> pa.Table:
    """Return a frame's rows as they are stored. A batch has its columns, and then its index."""
    if not isinstance(rows, Batch):
        return table_of(rows)
    if _is_flat(meta):
        return table_of_batch(rows, meta)
    width, converter = len(meta.columns), PandasConverter.of(meta)
    return table_of(converter.frame(rows.columns[:width], rows.columns[width:], len(rows)))


def staging_tasks(frame: Expr, stager: Stager, is_lazy: bool = False) -> Sequence[Any]:
    """Return a ``Delayed`` that stages each partition.

    The tasks of a lazy write are left as they were written, so that other writes can share them.
    """
    meta = meta_of(frame)
    stage = partial(_stage, stager, meta, current_resources())
    call = SinkCall([list(dtypes_of(meta))], partial(_operator, stage, _is_flat(meta)))
    sink = SinkExpr(call, _shareable(frame) if is_lazy else frame)
    return list(frame_of(sink).to_delayed(optimize_graph=not is_lazy))


def _operator(stage: PartsFunction, is_flat: bool, batches: CollectExec) -> Operator:
    rows, columns = batches.row_input(), batches.plain_columns()
    # A bucket may be larger than a worker. Only flat columns are sure of one type in every part.
    if isinstance(rows, RepartitionExec) and is_flat and columns:
        return rows.in_parts(columns, "write", stage)
    # Dask's own partitions are stored as they are, whatever its meta says.
    parts = rows if isinstance(rows, DaskReadExec) else batches
    return MapExec((parts,), "write", partial(_as_one_part, stage))


def _as_one_part(stage: PartsFunction, number: int, rows: Any) -> Any:
    return stage(number, [rows])


def _stage(
    stager: Stager,
    meta: pd.DataFrame,
    planned: Resources,
    number: int,
    parts: Iterable[pd.DataFrame | Batch],
) -> list[Any]:
    tables: Iterable[pa.Table] = (as_table(meta, part) for part in filter(len, parts))
    if stager.schema is not None:
        _, tables = stager.schema.fitted(tables, budget(planned).target_bytes)
    return stager.stage(number, tables)


def _shareable(frame: Expr) -> Expr:
    """Put a step that no optimiser sees through above each last join, and each read with none.

    Otherwise each write would plan them for its own filters and columns, and run them again.
    """

    def is_end(expr: Expr) -> bool:
        return isinstance(expr, JoinExpr | ScanExpr)

    new: dict[str, Expr] = {}
    for expr in inputs_first(frame, lambda x: [] if is_end(x) else inputs_of(x)):
        new[identity_of(expr)] = _opaque(expr) if is_end(expr) else with_new_inputs(expr, new)
    return new[identity_of(frame)]


def _opaque(expr: Expr) -> Expr:
    return expr_of(frame_of(expr).map_partitions(after, meta=meta_of(expr), enforce_metadata=False))
