"""Read the values of a Parquet file's columns with Arrow, and report a damaged file."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column
from djoin.storage.files import File
from djoin.storage.parquet.footers import Footer

# Reading through a small buffer spares the page faults of one allocation per column chunk.
_READ_BUFFER = 2**20


def read_columns(
    file: File, footer: Footer, groups: Sequence[int], names: Sequence[str], **options: Any
) -> dict[str, Column]:
    """Return the named columns of some row groups. ``options`` are those of Arrow's reader."""
    uncoded = [name for name in names if _is_delta_categorical(footer, groups, name)]
    if not uncoded:
        return _read(file, footer, groups, names, options)
    # Arrow fails to read these as dictionaries. Asked for large text, it doesn't try.
    columns = _read(file, footer, groups, uncoded, {"binary_type": pa.large_binary()})
    return columns | _read(file, footer, groups, [x for x in names if x not in columns], options)


def _is_delta_categorical(footer: Footer, groups: Sequence[int], name: str) -> bool:
    if not pa.types.is_dictionary(footer.schema.field(name).type):
        return False
    chunks = (footer.groups[i].column(footer.leaves[name][0]) for i in groups)
    return any(x.startswith("DELTA") for chunk in chunks for x in chunk.encodings)


def _read(
    file: File, footer: Footer, groups: Sequence[int], names: Sequence[str], options: dict[str, Any]
) -> dict[str, Column]:
    leaves = [leaf for name in names for leaf in footer.leaves[name]]
    try:
        with file.open() as stream:
            reader = footer.reader(
                stream,
                pre_buffer=not isinstance(stream, pa.OSFile),
                buffer_size=_READ_BUFFER,
                page_checksum_verification=True,
                **options,
            )
            table = reader.read_row_groups(list(groups), leaves, use_threads=False)
    except InputError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Can't read {file.path}: {error}") from error
    if leaves and len(table) != (rows := sum(footer.groups[i].num_rows for i in groups)):
        raise InputError(
            f"{file.path} is damaged: it has {len(table):,} rows where its footer says {rows:,}."
        )
    return dict(zip(table.column_names, table.columns, strict=True))
