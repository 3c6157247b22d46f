"""The public ``read``, which opens files as a Dask DataFrame."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

import dask.dataframe as dd
import pandas as pd

from djoin.api.hints import DeltaTable, PyIcebergTable
from djoin.choices import Format
from djoin.compat.expr import frame_of
from djoin.errors import InputError
from djoin.frame.expr.scan import ScanExpr
from djoin.storage.paths.files import Path
from djoin.storage.reader import open_source
from djoin.storage.tables.formats import kind_of_object
from djoin.storage.text.options import TextOptions


def read(
    path: Path | Sequence[Path] | DeltaTable | PyIcebergTable,
    *,
    format: Format | None = None,
    columns: Sequence[Hashable] | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    header: int | Literal["infer"] | None = "infer",
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    dtype: Any = None,
    date_format: Mapping[Any, str] | None = None,
    quote: str | None = '"',
    escape: str | None = None,
    comment: str | None = None,
    skip_footer: int = 0,
    nulls: Sequence[str] | None = None,
    trim: bool = True,
    version: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dd.DataFrame:
    """Open a file, folder, glob or URL, a list of them, or a table, as a lazy Dask DataFrame.

    No value is changed on the way in: ``007`` and ``NA`` in a text file stay text. The call reads
    only Parquet footers, or the first block of each text file. A task holds one partition.

    A folder that ``write`` made is known to be partitioned and sorted as it was written, so a
    join on its key needn't shuffle it. So is an Iceberg table with a ``bucket`` partition.

    A table is an object of deltalake's or pyiceberg's, a Delta table's folder, or an Iceberg
    table's metadata file.

    Parameters
    ----------
    format
        ``parquet``, ``csv``, ``tsv``, ``jsonl``, ``ipc`` or ``orc``. By default the names say.
    columns
        The columns to keep.
    sep, encoding, header, names, decimal, dtype
        For text files, as in ``pandas.read_csv``. A column that ``dtype`` doesn't name gets its
        type from the first block. A later value that doesn't fit that type raises ``InputError``.
        A dtype may also be an Arrow type, or text such as ``"decimal(15,2)"``.
    thousands
        The character between the groups of digits in a CSV or TSV file's numbers, as in ``1,000``.
    date_format
        A ``strptime`` format for each column to read as dates or times: ``{"day": "%d/%m/%Y"}``.
    quote
        The character around a CSV or TSV field that holds separators. None turns quoting off.
    escape
        The character, usually a backslash, that makes text of a quote, separator or line break.
    comment
        The character that starts a line to skip. Elsewhere in a line it is ordinary text.
    skip_footer
        The number of lines to skip at the end of each file, not counting blank ones.
    nulls
        More spellings of null, in any column.
    trim
        Whether to remove the spaces around unquoted fields.
    version
        A Delta table's version, or the id of an Iceberg table's snapshot. By default, the latest.
    storage_options
        Options for fsspec's file system, such as credentials.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "agents.csv").write_text("id,country\\n007,NA\\n")
    ...     read(folder).compute()
        id country
    0  007      NA
    """
    if not (isinstance(path, str | os.PathLike | list | tuple) or kind_of_object(path)):
        raise InputError(
            "read takes a path or a list of paths, or a table of deltalake's or pyiceberg's, "
            f"not a {type(path).__name__}."
        )
    if version is not None and not pd.api.types.is_integer(version):
        raise InputError(f"version must be an integer, not {version!r}.")
    options = TextOptions(
        sep=sep,
        encoding=encoding,
        header=header,
        names=_listed(names),
        decimal=decimal,
        thousands=thousands,
        dtype=dtype.to_dict() if isinstance(dtype, pd.Series) else dtype,
        date_format=date_format,
        quote=quote,
        escape=escape,
        comment=comment,
        skip_footer=skip_footer,
        nulls=_listed(nulls),
        trim=trim,
    )
    source = open_source(path, format, _listed(columns), options, storage_options, version)
    return frame_of(ScanExpr(source))


def _listed(labels: Any) -> list[Any] | None:
    """Return the labels as a list, taking a string for one label."""
    if labels is None:
        return None
    return (
        list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
    )
