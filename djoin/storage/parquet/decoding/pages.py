"""Read the values of a Parquet file's columns, and report a damaged file."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column
from djoin.kernels.compiled import Array
from djoin.storage.parquet.decoding.chunks import DamagedError, UnusualError
from djoin.storage.parquet.decoding.decoder import decodable, decode_column
from djoin.storage.parquet.decoding.ranges import open_ranges
from djoin.storage.parquet.footers import Footer
from djoin.storage.paths.files import File

# Reading through a small buffer spares the page faults of one allocation per column chunk.
_READ_BUFFER = 2**20


def read_columns(
    file: File,
    footer: Footer,
    groups: Sequence[int],
    names: Sequence[str],
    *,
    use_decoder: bool = True,
    picked: Array | None = None,
    opened: Any = None,
    **options: Any,
) -> dict[str, Column]:
    """Return the named columns of some row groups. ``options`` are those of Arrow's reader.

    With ``use_decoder``, djoin reads the columns that it is faster on, and Arrow the rest. If
    ``picked`` has ascending numbers of rows, some in each group, only those are returned. The
    file may be ``opened`` already, with their ranges.
    """
    ranges = footer.ranges_to_read(groups, names)
    may_decode = use_decoder and options.keys() <= {"read_dictionary"}
    try:
        with nullcontext(opened) if opened else open_ranges(file, ranges) as stream:
            columns = {}
            if may_decode and (common := decodable(footer, groups, names)):
                coded = options.get("read_dictionary") or ()
                columns = _decode(file, stream, footer, groups, common, coded, picked)
            # Arrow fails to read these as dictionaries. Asked for large text, it doesn't try.
            uncoded = [name for name in names if footer.is_delta_categorical(groups, name)]
            large = {"binary_type": pa.large_binary()}
            whole = _read(file, stream, footer, groups, uncoded, large)
            rest = [name for name in names if name not in columns and name not in whole]
            whole |= _read(file, stream, footer, groups, rest, options)
            columns |= whole if picked is None else {x: whole[x].take(picked) for x in whole}
    except InputError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Can't read {file.path}: {error}") from error
    return {name: columns[name] for name in names}


def _decode(
    file: File,
    stream: Any,
    footer: Footer,
    groups: Sequence[int],
    names: Sequence[str],
    coded: Sequence[int],
    picked: Array | None,
) -> dict[str, Column]:
    columns = {}
    for name in names:
        is_coded = footer.leaves[name][0] in coded
        try:
            columns[name] = decode_column(stream, footer, groups, name, is_coded, picked)
        except UnusualError:
            continue
        except DamagedError as error:
            raise InputError(f"{file.path} is damaged in column {name!r}: {error}.") from error
    return columns


def _read(
    file: File,
    stream: Any,
    footer: Footer,
    groups: Sequence[int],
    names: Sequence[str],
    options: dict[str, Any],
) -> dict[str, Column]:
    if not names:
        return {}
    reader = footer.reader(
        stream,
        pre_buffer=False,
        buffer_size=_READ_BUFFER,
        page_checksum_verification=True,
        **options,
    )
    leaves = [leaf for name in names for leaf in footer.leaves[name]]
    table = reader.read_row_groups(list(groups), leaves, use_threads=False)
    if len(table) != (rows := sum(footer.groups[i].num_rows for i in groups)):
        raise InputError(
            f"{file.path} is damaged: it has {len(table):,} rows where its footer says {rows:,}."
        )
    return dict(zip(names, table.columns, strict=True))
