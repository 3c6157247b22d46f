"""Find where the rows of a CSV or TSV file start and end, though quotes may hold line breaks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from djoin.kernels.delimited import Fault, Syntax, first_row_start, tidy
from djoin.storage.text.blocks import BlockReader, TextRows
from djoin.storage.text.csv.dialect import Dialect
from djoin.storage.text.csv.faults import row_error
from djoin.storage.text.file import TextFile

_GUESSES = 3  # For each window. A field's closing quote may hide the true start behind it.
_LONE_RETURN = re.compile(rb"\r(?=[^\n])")


@dataclass(frozen=True)
class DelimitedReader(BlockReader):
    """Reads the blocks of a file whose rows have ``width`` fields."""

    syntax: Syntax
    width: int

    @classmethod
    def of(cls, text: TextFile, dialect: Dialect) -> Self:
        return cls(text, dialect.first_row, dialect.syntax, len(dialect.names))

    def guess_start(self, window: bytes, lines_from: Callable[[int], bytes]) -> int | None:
        with_feeds = window if b"\n" in window else _LONE_RETURN.sub(b"\n", window)
        start = 0
        for _ in range(_GUESSES):
            if (found := first_row_start(with_feeds[start:], self.syntax, self.width)) is None:
                break
            start += found
            if self._are_rows(lines_from(start)):
                return start
        return None

    def _are_rows(self, lines: bytes) -> bool:
        """Return whether the lines bear out a guess that a row starts with them.

        A window's last line always passes for a row's start, even within a long quoted field.
        """
        found = tidy(lines, self.syntax, self.width)
        if found.fault != Fault.UNCLOSED:
            return not found.fault
        # A quote that stands alone more likely closes such a field than opens one.
        return found.at > 0 or lines[1:2] not in (self.syntax.separator.encode(), b"\r", b"\n")

    def whole_rows(self, lines: TextRows) -> int:
        found = tidy(lines.data, self.syntax, self.width)
        if found.fault and found.fault != Fault.UNCLOSED and not found.at:
            raise row_error(self.text, lines, self.syntax, self.width, found, is_split=False)
        return found.at if found.fault else len(lines.data)
