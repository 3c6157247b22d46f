"""Find out whether Arrow accepts a footer's description of some column chunks.

pyarrow aborts the process when Python asks about a chunk whose description is damaged, as by an
unknown codec. Its reader looks at the same things, but raises. So the reader is started on a file
with no content, and the description is sound if it gets as far as asking for bytes.
"""

import io
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from djoin.storage.parquet.footers import Footer


class _Blank(io.BufferedIOBase):
    """A file that has a size but no bytes, and notes that it ``was_read``."""

    def __init__(self, size: int) -> None:
        self._size, self.was_read = size, False

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._size

    def tell(self) -> int:
        return self._size

    def read(self, size: int | None = -1, /) -> bytes:
        self.was_read = True
        return b""


def is_described_soundly(
    footer: Footer, size: int, groups: Sequence[int], names: Sequence[str]
) -> bool:
    """Return whether Arrow would start to read these columns of a file of ``size`` bytes."""
    leaves = [leaf for name in names for leaf in footer.leaves[name]]
    # With a buffer, the reader prepares every column before it reads from the first.
    reader = footer.reader(blank := _Blank(size), pre_buffer=False, buffer_size=64)
    for group in groups:
        blank.was_read = False
        with suppress(pa.ArrowException, OSError):
            next(reader.iter_batches(1, [group], leaves, use_threads=False), None)
        if not blank.was_read:
            return False
    return True
