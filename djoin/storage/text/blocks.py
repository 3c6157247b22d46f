"""Get the whole rows that start within one byte range of a text file.

No search for a row's end holds more of the row than ``LONGEST_ROW``, so an endless line or a quote
that never closes is refused before it fills the memory.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from djoin.errors import InputError
from djoin.messages import Message, Phrase, Setting
from djoin.storage.text.file import LONGEST_ROW, TextFile, line_start, start_of_last

# How far past a block's nominal edge the search for a row's start looks at a time.
_WINDOW = 2**20
_PIECE = 2**24

READ_AS_ONE_BLOCK = Phrase(
    "raise {} to over twice the file's size, on workers with ample memory for all of it",
    Setting("partition-size"),
)

# Gives the bytes between two offsets of a file's UTF-8 form, which are fewer if the file ends.
_Between = Callable[[int, int], bytes]


class TextRows(NamedTuple):
    """Some whole rows of a text file, as UTF-8."""

    data: bytes
    offset: int  # Where they start in the file's UTF-8 form.
    are_last: bool  # Whether no row follows them.


@dataclass(frozen=True)
class BlockReader:
    """Reads a file's blocks. A format subclasses it to say where its rows start and end."""

    text: TextFile
    first: int  # The offset of the file's first data row.

    def guess_start(self, window: bytes, lines_from: Callable[[int], bytes]) -> int | None:
        """Return where a row seems to start in bytes from the middle of the file, if one does.

        ``lines_from`` gives the whole lines from an offset in the window to beyond its end.
        """
        raise NotImplementedError

    def whole_rows(self, lines: TextRows) -> int:
        """Return how many bytes are whole rows, of some lines that begin at a row's start."""
        return len(lines.data)

    def read(self, byte_range: range | None) -> TextRows:
        """Return the rows that start within the byte range, or all rows if it is None."""
        if byte_range is None or not self.text.splittable:
            return self._streamed(byte_range or range(sys.maxsize))
        with self.text.file.open() as stream:

            def between(start: int, stop: int) -> bytes:
                stream.seek(min(start, end))
                return bytes(stream.read(max(0, min(stop, end) - start)))

            end = self._footer_start(stream)
            start, stop = (
                min(self._row_start(between, x), end) for x in (byte_range.start, byte_range.stop)
            )
            if stop < start:
                raise self._hidden_start(start)
            data = between(start, stop)
        self._require_short_rows(lambda a, b: data[a - start : b - start], start, stop)
        return TextRows(data, start, stop == end)

    def end_of_row(self, offset: int) -> int:
        """Return an offset past the row that starts at this one, at which another starts."""
        with closing(self.text.chunks()) as chunks:
            return self._past_rows(_Ahead(chunks, offset).between, offset)

    def _streamed(self, byte_range: range) -> TextRows:
        """Return the block of a file that is read from its start, and whose end is unknown."""
        with closing(self.text.chunks()) as chunks:
            between = _Ahead(chunks, byte_range.start).between
            start, stop = self._row_start(between, byte_range.start), sys.maxsize
            if byte_range.stop < self.text.size:
                stop = self._row_start(between, byte_range.stop)
            return self._rows_between(between, start, stop)

    def to_the_end(self, edge: int) -> Iterator[TextRows]:
        """Give the last block of such a file, in pieces if it is far longer than was estimated."""
        with closing(self.text.chunks()) as chunks:
            text = _Ahead(chunks, edge)
            start, are_last = self._row_start(text.between, edge), False
            while not are_last:
                far, stop = max(start, self.text.size) + _PIECE, sys.maxsize
                if text.between(far, far + 1):
                    stop = start
                    while stop < start + _PIECE:
                        stop = self._past_rows(text.between, stop)
                        stop += text.between(stop - 1, stop + 1) == b"\r\n"
                rows = self._rows_between(text.between, start, stop)
                start, are_last = stop, rows.are_last
                text.forget(stop)
                yield rows

    def _rows_between(self, between: _Between, start: int, stop: int) -> TextRows:
        footer = self.text.footer
        self._require_short_rows(between, start, stop)
        # The rows are the last unless more lines than a footer's follow them.
        ahead = _WINDOW
        while len(after := between(stop, stop + ahead)) == ahead:
            if start_of_last(after[: line_start(after, ahead)], footer):
                break
            ahead *= 2
        data = between(start, stop)
        if not start_of_last(after, footer):
            return TextRows(data[: start_of_last(data + after, footer)], start, True)
        if stop < start:
            raise self._hidden_start(start)
        return TextRows(data, start, False)

    def _row_start(self, between: _Between, edge: int) -> int:
        """Return the offset at which the blocks on both sides of a nominal edge meet."""
        if edge <= self.first:
            return self.first
        for offset in range(edge, edge + LONGEST_ROW + _WINDOW, _WINDOW):
            window = between(offset, offset + _WINDOW)
            found = self.guess_start(window, partial(_lines_from, between, offset))
            if found is not None:
                return offset + found
            if len(window) < _WINDOW:
                return offset + len(window)
        return self._proven_start(edge + LONGEST_ROW)

    def _proven_start(self, offset: int) -> int:
        """Follow the rows from the first to beyond an offset, and raise at the first bad one."""
        with closing(self.text.chunks()) as chunks:
            text, start = _Ahead(chunks, self.first), self.first
            while start < offset and text.between(start, start + 1):
                start = self._past_rows(text.between, start)
                text.forget(start)
        return start

    def _require_short_rows(self, between: _Between, start: int, stop: int) -> None:
        """Raise if a row between two offsets is too long. Most blocks are too short to hold one."""
        while (limit := start + LONGEST_ROW) < stop and between(limit, limit + 1):
            start = self._past_rows(between, start)

    def _past_rows(self, between: _Between, start: int) -> int:
        """Return the offset past one or more whole rows, or raise if the first is too long."""
        size = _WINDOW
        while len(data := between(start, start + size)) == size:
            data = data[: line_start(data, size)]
            if data and (length := self.whole_rows(TextRows(data, start, False))):
                return start + length
            if size > LONGEST_ROW:
                raise self.text.too_long(start, is_quoted=bool(data))
            size = 2 * size if 2 * size < LONGEST_ROW else LONGEST_ROW + 1
        return start + len(data)

    def _footer_start(self, stream: Any) -> int:
        size, footer = self.text.file.size, self.text.footer
        start, window = size, 2**12
        while footer and start:
            if window > LONGEST_ROW:
                self._proven_start(size)  # It raises if a long line is why the search goes so far.
            start, window = max(0, size - window), 16 * window
            stream.seek(start)
            if found := start_of_last(bytes(stream.read()), footer):
                return start + found
        return start

    def _hidden_start(self, start: int) -> InputError:
        """Return the error for a block that seems to start after its end, if no row is bad."""
        self._proven_start(start)
        cause = f"{self.text.file.path} has quoted text that hides where its rows start."
        return InputError(Message(cause, READ_AS_ONE_BLOCK))


def _lines_from(between: _Between, offset: int, skipped: int) -> bytes:
    """Return the whole lines from some bytes past an offset on, for a window's length or more."""
    start, size = offset + skipped, 2 * _WINDOW
    while len(data := between(start, start + size)) == size:
        if (end := line_start(data, size)) >= _WINDOW or size >= LONGEST_ROW:
            return data[:end]
        size *= 2
    return data


class _Ahead:
    """The bytes of a stream from one offset on, which are read as they are asked for."""

    def __init__(self, chunks: Iterator[bytes], start: int) -> None:
        self._chunks, self._start = chunks, start
        self._kept, self._read = bytearray(), 0

    def between(self, start: int, stop: int) -> bytes:
        """Return the bytes between two offsets, which are fewer if the stream ends."""
        while self._read < stop and (chunk := next(self._chunks, None)) is not None:
            self._kept += chunk[max(0, self._start - self._read) :]
            self._read += len(chunk)
        return bytes(memoryview(self._kept)[start - self._start : stop - self._start])

    def forget(self, offset: int) -> None:
        """Drop the bytes before an offset that has been read."""
        del self._kept[: offset - self._start]
        self._start = offset
