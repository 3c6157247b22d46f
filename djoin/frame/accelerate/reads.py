"""Dask's ``read_parquet``, as a scan with ordinary steps for its filters and its columns."""

from typing import Any

from djoin.compat.expr import Expr, frame_of
from djoin.compat.operations import given_paths
from djoin.compat.operations.parquet import parquet_read, unmatched_option
from djoin.frame.accelerate.filters import mask_of
from djoin.frame.accelerate.source import DaskParquetSource
from djoin.frame.bridge.relations import LeftToDask
from djoin.frame.expr.scan import ScanExpr
from djoin.plan.spec import Level
from djoin.storage.reader import name_for
from djoin.storage.tables.formats import require_no_table_behind


def read_parquet(call: Expr) -> Any:
    """Return the lazy frame of a read. Raise ``LeftToDask`` if djoin can't match it."""
    frame = frame_of(call)  # It raises Dask's error for a column that the files lack.
    if option := unmatched_option(call):
        raise LeftToDask(f"it is given {option}=")
    read = parquet_read(call)
    if not read.pieces:
        return frame  # There is nothing to read.
    if not read.meta.columns.is_unique:
        raise LeftToDask("it repeats a label")
    require_no_table_behind(paths := given_paths(call), read.fs, [x.location for x in read.pieces])
    source = DaskParquetSource(read, name_for(paths))
    columns = list(read.meta.columns) if read.columns is None else read.columns
    if isinstance(columns, list) and not read.filters:
        frame = frame_of(ScanExpr(source, None if read.columns is None else columns))
    else:
        frame = frame_of(ScanExpr(source))
        frame = (frame[mask_of(frame, source, read)] if read.filters else frame)[columns]
    is_cut = len(source.fragments) > len({piece.location for piece in read.pieces})
    is_shifted = read.is_renumbered and not source.numbers_rows_from_zero()
    if Level(0) not in source.names and (read.filters or is_cut or is_shifted):
        if frame.index.name is not None:
            raise LeftToDask("it numbers the rows of a named index afresh")
        return frame.reset_index(drop=True)
    return frame
