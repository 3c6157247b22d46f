"""``read``."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from dask.dataframe.api import new_collection

from djoin.errors import InputError
from djoin.frame.expr.scan import Scan
from djoin.storage.files import Path
from djoin.storage.reader import open_source
from djoin.storage.text.options import TextOptions


def read(
    path: Path | Sequence[Path],
    *,
    format: Literal["parquet", "csv", "tsv", "jsonl"] | None = None,
    columns: Sequence[Any] | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    header: int | Literal["infer"] | None = "infer",
    names: Sequence[str] | None = None,
    decimal: str | None = None,
    dtype: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Open a file, folder, glob or URL as a lazy Dask DataFrame, changing no value.

    The call reads footers, or each text file's first block. A task holds one partition.
    A folder that ``write`` made comes with its layout.

    Parameters
    ----------
    format
        By default, what the file names say.
    columns
        The columns to keep.
    sep, encoding, header, names, decimal, dtype
        For text files, as in ``pandas.read_csv``. Types that ``dtype`` doesn't give come from
        the first block, where a zero-padded number is text. A later misfit raises ``InputError``.
    storage_options
        Passed to fsspec.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "agents.csv").write_text("id,country\\n007,NA\\n")
    ...     read(folder).compute()
        id country
    0  007      NA
    """
    if not isinstance(path, str | os.PathLike | list | tuple):
        raise InputError(f"read takes a path or a list of paths, not a {type(path).__name__}.")
    options = TextOptions(sep, encoding, header, _listed(names), decimal, dtype)
    return new_collection(
        Scan(open_source(path, format, _listed(columns), options, storage_options))
    )


def _listed(labels: Any) -> list[Any] | None:
    return None if labels is None else [labels] if isinstance(labels, str) else list(labels)
