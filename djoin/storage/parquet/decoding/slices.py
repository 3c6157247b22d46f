"""Read some rows of one row group, by decoding and dropping those before them."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column
from djoin.storage.parquet.footers import Footer
from djoin.storage.paths.files import File

_BATCHES_IN_A_SLICE = 8
_READ_BUFFER = 2**20


def read_slice(
    file: File, footer: Footer, group: int, rows: range, names: Sequence[str], **options: Any
) -> dict[str, Column]:
    """Return the named columns of these rows. ``options`` are those of Arrow's reader."""
    footer.ranges_to_read([group], names)  # This checks the chunks.
    columns = {}
    try:
        with file.open() as stream:
            for name in names:
                is_uncoded = footer.is_delta_categorical([group], name)
                reader = footer.reader(
                    stream,
                    buffer_size=_READ_BUFFER,
                    page_checksum_verification=True,
                    **({"binary_type": pa.large_binary()} if is_uncoded else options),
                )
                size = len(rows) // _BATCHES_IN_A_SLICE + 1
                batches = reader.iter_batches(size, [group], footer.leaves[name], use_threads=False)
                columns[name] = pa.chunked_array(list(_within(batches, rows)))
    except EOFError:
        raise InputError(f"{file.path} is damaged: it has fewer rows than it says.") from None
    except InputError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Can't read {file.path}: {error}") from error
    return columns


def _within(batches: Iterator[pa.RecordBatch], rows: range) -> Iterator[pa.Array]:
    at = 0
    for batch in batches:
        if at + len(batch) > rows.start:
            yield batch.column(0)[max(0, rows.start - at) : rows.stop - at]
        if (at := at + len(batch)) >= rows.stop:
            return
    raise EOFError
