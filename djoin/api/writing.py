"""The public ``write``, ``upsert`` and ``compact``, which store a frame and change a table."""

import datetime as dt
import warnings
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, Literal, overload

from dask.delayed import Delayed

from djoin.api.arguments import check_partitioner
from djoin.api.hints import FrameKey, FrameLike, PyIcebergTable
from djoin.errors import InputError, MissingFileError
from djoin.frame.writing.compact import compact as compact_table
from djoin.frame.writing.upsert import upsert as upsert_frame
from djoin.frame.writing.write import write as write_frame
from djoin.messages import Message, Option, Phrase, Python, Shell
from djoin.plan.partitioners import Partitioner
from djoin.storage.opening import transaction_on
from djoin.storage.paths.files import Path
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.formats import kind_of_object
from djoin.storage.tables.transaction import Transaction


@overload
def write(
    frame: FrameLike,
    path: Path | PyIcebergTable,
    *,
    on: FrameKey | None = None,
    partitioner: Partitioner | None = None,
    sort: bool = False,
    overwrite: bool = False,
    append: bool = False,
    batch: str | None = None,
    compute: Literal[True] = True,
    storage_options: Mapping[str, Any] | None = None,
) -> None: ...


@overload
def write(
    frame: FrameLike,
    path: Path | PyIcebergTable,
    *,
    on: FrameKey | None = None,
    partitioner: Partitioner | None = None,
    sort: bool = False,
    overwrite: bool = False,
    append: bool = False,
    batch: str | None = None,
    compute: Literal[False],
    storage_options: Mapping[str, Any] | None = None,
) -> Delayed: ...


@overload
def write(
    frame: FrameLike,
    path: Path | PyIcebergTable,
    *,
    on: FrameKey | None = None,
    partitioner: Partitioner | None = None,
    sort: bool = False,
    overwrite: bool = False,
    append: bool = False,
    batch: str | None = None,
    compute: bool,
    storage_options: Mapping[str, Any] | None = None,
) -> Delayed | None: ...


def write(
    frame: FrameLike,
    path: Path | PyIcebergTable,
    *,
    on: FrameKey | None = None,
    partitioner: Partitioner | None = None,
    sort: bool = False,
    overwrite: bool = False,
    append: bool = False,
    batch: str | None = None,
    compute: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Delayed | None:
    """Store a frame as a folder of Parquet files, partitioned so that joins needn't shuffle it.

    A partition is called a bucket once it is stored. A write that fails leaves the old dataset
    whole, and ``path`` may be a dataset that the frame itself reads. It may also be a table of
    pyiceberg's, which keeps its own partitioning.

    Parameters
    ----------
    on, partitioner, sort
        As in ``partition``. Given only ``on``, the partitioner is a ``HashPartitioner`` with a
        number of buckets that suits the data's size.
    overwrite
        Replace the dataset at ``path``. Files that djoin didn't write are never deleted.
    append
        Add the rows to the dataset at ``path``, partitioned and sorted as it already is. They
        may have new columns, or values that need a wider type. Appends at the same time all land.
    batch
        A name for these rows, such as their day. An append first drops the rows that an earlier
        write of that name added, so that a rerun doubles nothing.
    compute
        If false, return a ``Delayed`` that writes when it is computed. Writes that are computed
        together share one pass over their inputs.
    storage_options
        Options for fsspec's file system, such as credentials.

    Examples
    --------
    >>> import tempfile, pandas as pd, djoin
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(pd.DataFrame({"k": [1, 2]}), folder, on="k")
    ...     djoin.explain(djoin.join(folder, folder)).strategy
    'aligned'
    """
    layout = on, None if partitioner is None else check_partitioner(partitioner), bool(sort)
    mode = {"overwrite": bool(overwrite), "append": bool(append)}
    start = partial(transaction_on, path, storage_options, **mode, batch=_batch_name(batch))
    transaction = start()
    if on is None and transaction.drops_buckets:
        warnings.warn(_dropping_buckets(transaction.name), stacklevel=2)
    return write_frame(frame, transaction, layout, bool(compute), start if append else None)


def _batch_name(batch: Any) -> str | None:
    if batch is not None and (type(batch) not in (str, int, dt.date) or batch == ""):
        raise InputError(f"batch must be some text, such as '2026-12-25', not {batch!r}.")
    return None if batch is None else str(batch)


def _dropping_buckets(name: str) -> UserWarning:
    return UserWarning(
        Message(
            f"This write drops the buckets of {name}, so joins will have to shuffle it.",
            Phrase("pass {} to keep them", Option("on")),
            Phrase("use {} to merge small files", Python("djoin.compact")),
        )
    )


def upsert(
    target: Path | PyIcebergTable,
    changes: FrameLike,
    on: FrameKey | None = None,
    *,
    latest: Hashable | None = None,
    delete: Hashable | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, int]:
    """Replace a table's rows whose key is among the changes, and add the other changes.

    The call computes at once, and commits all of the changes or none. It rewrites only the files
    that lose a row, and keeps the layout. It returns how many rows were ``inserted``, and how many
    stored rows were ``updated`` and ``deleted``.

    A null key, or a key with several changes and no ``latest``, raises ``ValidationError``.

    Parameters
    ----------
    target
        A dataset that ``write`` made, or a table of pyiceberg's.
    changes
        Whole rows. They may have new columns, or values that need a wider type.
    on
        The key. By default it is the one that the table's buckets go by.
    latest
        A column whose highest value wins among the rows of one key, the stored one included. A
        change wins a tie with a stored row.
    delete
        A boolean column of the changes, which isn't stored. A true row removes its key.
    storage_options
        Options for fsspec's file system, such as credentials.

    Examples
    --------
    >>> import tempfile, pandas as pd, djoin
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     djoin.write(pd.DataFrame({"k": [1, 2], "stock": [5, 8]}), folder, on="k")
    ...     upsert(folder, pd.DataFrame({"k": [2, 3], "stock": [7, 1]}))
    {'inserted': 1, 'updated': 1, 'deleted': 0}
    """
    return upsert_frame(*_changing(target, storage_options), changes, on, latest, delete)


def compact(
    target: Path,
    *,
    partitioner: Partitioner | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Merge a dataset's small files, so that each bucket has one, and all have the same columns.

    The call computes at once, and changes no row. An append that lands meanwhile is kept.

    Parameters
    ----------
    partitioner
        Other buckets for the dataset's key, such as more of them. By default the layout stays.
    storage_options
        Options for fsspec's file system, such as credentials.

    Examples
    --------
    >>> import pathlib, tempfile, pandas as pd, djoin
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for day in range(3):
    ...         djoin.write(pd.DataFrame({"day": [day]}), folder, append=True)
    ...     compact(folder)
    ...     len(list(pathlib.Path(folder).glob("*.parquet")))
    1
    """
    if kind := kind_of_object(target):
        raise InputError(f"compact takes a dataset that djoin wrote, not {kind} table.")
    checked = None if partitioner is None else check_partitioner(partitioner)
    compact_table(*_changing(target, storage_options), checked)


def _changing(target: Any, options: Any) -> tuple[Transaction, TableSchema]:
    transaction = transaction_on(target, options, overwrite=False, append=True)
    if transaction.schema is None:
        ways = Python("djoin.write"), Shell("djoin write")
        remedies = (Phrase("store its first rows with {}", way) for way in ways)
        raise MissingFileError(Message(f"There is no dataset at {transaction.name}.", *remedies))
    return transaction, transaction.schema
