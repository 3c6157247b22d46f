"""Get the bytes of a text file as UTF-8: its start, or the rows within one byte range."""

import codecs
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from djoin.errors import InputError
from djoin.messages import Message, Option, Phrase, Setting
from djoin.storage.archives import unpacked, unpacked_size
from djoin.storage.files import File

# How far past a block's nominal edge the search for a row's start looks at a time.
_WINDOW = 2**20
# What to advise when an encoding fails. Python's utf-16 needs a byte-order mark.
_NEXT_ENCODINGS = {"utf-8": ("cp1252", "utf-16"), "utf-16": ("utf-16-le", "utf-8")}

READ_AS_ONE_BLOCK = Phrase(
    "raise {} to over twice the file's size, on workers with ample memory for all of it",
    Setting("partition-size"),
)


class Rows(NamedTuple):
    """Some whole rows of a text file, as UTF-8."""

    data: bytes
    offset: int  # Where they start in the file's UTF-8 form.
    are_last: bool  # Whether no row follows them.


@dataclass(frozen=True)
class TextFile:
    """A file of text in a known encoding, which may be compressed.

    Its last ``footer`` lines that aren't blank are no part of any block. ``encoding_is_shared``
    says that the encoding was given for several files at once, so that it may be wrong for this.
    ``unpacked_size`` is an estimate for a compressed file that has been ``measured``.
    """

    file: File
    encoding: str
    footer: int = 0
    encoding_is_shared: bool = False
    unpacked_size: int | None = None

    @property
    def size(self) -> int:
        """The bytes of text. It is exact only if the file is ``splittable``."""
        return self.file.size if self.unpacked_size is None else self.unpacked_size

    @property
    def splittable(self) -> bool:
        """Whether a task can start reading in the middle, as only plain UTF-8 allows."""
        return self.file.compression is None and codecs.lookup(self.encoding).name == "utf-8"

    def measured(self, sample_bytes: int) -> "TextFile":
        """Return the file with its ``size`` known, for which a compressed one is sampled."""
        if self.file.compression is None:
            return self
        with self._opened() as stored:
            return replace(self, unpacked_size=unpacked_size(self.file, stored, sample_bytes))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Open the stored bytes, and word any error in unpacking or decoding them."""
        try:
            with self.file.open() as stored:
                yield stored
        except UnicodeError as error:
            raise self.undecodable(str(error)) from error
        except InputError:
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            raise InputError(f"Can't read {self.file.path}: {error}") from error

    def _chunks(self) -> Generator[bytes, None, None]:
        """Yield all of the file as UTF-8, a little at a time."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        is_utf8, unchecked = codecs.lookup(self.encoding).name == "utf-8", self.encoding_is_shared
        with self._opened() as stored:
            stream = unpacked(self.file, stored)
            while data := bytes(stream.read(_WINDOW)):
                if unchecked and not data.isascii():
                    self._refuse_utf8(data, whole=False)
                    unchecked = False
                yield data if is_utf8 else decoder.decode(data).encode()
            yield decoder.decode(b"", True).encode()

    def _head(self, size: int) -> tuple[bytes, bool]:
        """Return the first ``size`` bytes as UTF-8, and whether that is the whole file."""
        with self._opened() as stored:
            data = unpacked(self.file, stored).read(size)
            whole = len(data) < size
            text = codecs.getincrementaldecoder(self.encoding)().decode(data, whole)
            if "\0" in text[:4]:
                raise UnicodeError("it starts with zero bytes")
        if self.encoding_is_shared:
            self._refuse_utf8(data, whole)
        return text.encode(), whole

    def _refuse_utf8(self, data: bytes, whole: bool) -> None:
        """Raise if the bytes are UTF-8, which most other encodings would garble with no error."""
        if codecs.lookup(self.encoding).name.startswith("utf") or data.isascii():
            return
        try:
            is_utf8 = not codecs.getincrementaldecoder("utf-8")().decode(data, whole).isascii()
        except UnicodeError:
            return
        if is_utf8:
            raise InputError(
                Message(
                    f"{self.file.path} is UTF-8, and {self.encoding} would garble it.",
                    Phrase("pass {} if the whole input is", Option("encoding", "utf-8")),
                    "read parts with different encodings separately",
                )
            )

    def first_lines(self, size: int) -> tuple[bytes, bool]:
        """Return about ``size`` bytes of whole lines, at least two, and whether they are all."""
        head, whole = self._head(size)
        if whole:
            return head[: _start_of_last(head, self.footer)], True
        # The footer may start within these lines.
        head = head[: _start_of_last(head[: _line_start(head, len(head))], self.footer)]
        if head.count(b"\n") + head.count(b"\r") < 4:
            return self.first_lines(4 * size)
        return head, False

    def line_at(self, offset: int) -> int:
        """Return the number, from 1, of the line at an offset in the file's UTF-8 form."""
        line, last = 1, b""
        with closing(self._chunks()) as chunks:
            while offset > 0 and (chunk := next(chunks, None)) is not None:
                data, offset = last + chunk[:offset], offset - len(chunk)
                line, last = line + _line_breaks(data) - _line_breaks(last), data[-1:]
        return line

    def undecodable(self, detail: str) -> InputError:
        """Return the error for bytes that aren't in the file's encoding."""
        tried = codecs.lookup(self.encoding).name
        others = (Option("encoding", x) for x in _NEXT_ENCODINGS.get(tried, ("utf-8", "utf-16")))
        return InputError(
            Message(
                f"{self.file.path} isn't {self.encoding} text ({detail}).",
                Phrase("pass its encoding, such as {} or {}", *others),
            )
        )

    def block(
        self, first: int, byte_range: range | None, find_start: Callable[[bytes], int | None]
    ) -> Rows:
        """Return the rows that start within the byte range, or all rows if it is None.

        ``first`` is the offset of the file's first data row. ``find_start`` gives the offset at
        which a row starts in some bytes from the middle of the file, or None if none does.
        """
        if byte_range is None:
            data = b"".join(self._chunks())
            return Rows(data[first : _start_of_last(data, self.footer)], first, True)
        if not self.splittable:
            return self._streamed_block(first, byte_range, find_start)
        with self.file.open() as stream:
            end = self._footer_start(stream)

            def row_start(offset: int) -> int:
                while first < offset < end:
                    stream.seek(offset)
                    found = find_start(stream.read(_WINDOW))
                    if found is not None:
                        return min(offset + found, end)
                    offset += _WINDOW
                return min(max(first, offset), end)

            start, stop = row_start(byte_range.start), row_start(byte_range.stop)
            if stop < start:
                raise unclosed_quote(self.file)
            stream.seek(start)
            return Rows(bytes(stream.read(stop - start)), start, stop == end)

    def _streamed_block(
        self, first: int, byte_range: range, find_start: Callable[[bytes], int | None]
    ) -> Rows:
        """Return a ``block`` of a file that is read from its start, and whose end is unknown."""
        with closing(self._chunks()) as chunks:
            text = _Ahead(chunks, byte_range.start)

            def row_start(offset: int) -> int:
                while offset > first and (window := text.between(offset, offset + _WINDOW)):
                    if (found := find_start(window)) is not None:
                        return offset + found
                    offset += len(window)
                return max(first, offset)

            start = row_start(byte_range.start)
            stop = row_start(byte_range.stop) if byte_range.stop < self.size else sys.maxsize
            # The rows are the last unless more lines than a footer's follow them.
            ahead = _WINDOW
            while len(after := text.between(stop, stop + ahead)) == ahead:
                if _start_of_last(after[: _line_start(after, ahead)], self.footer):
                    break
                ahead *= 2
            data = text.between(start, stop)
        if not _start_of_last(after, self.footer):
            return Rows(data[: _start_of_last(data + after, self.footer)], start, True)
        if stop < start:
            raise unclosed_quote(self.file)
        return Rows(data, start, False)

    def _footer_start(self, stream: Any) -> int:
        start, window = self.file.size, 2**12
        while self.footer and start:
            start, window = max(0, self.file.size - window), 16 * window
            stream.seek(start)
            if found := _start_of_last(bytes(stream.read()), self.footer):
                return start + found
        return start

    def byte_ranges(self, block_bytes: int) -> list[range | None]:
        """Cut the file into byte ranges, one for each block. None stands for the whole file."""
        if self.size <= block_bytes:
            return [None]
        return [range(at, at + block_bytes) for at in range(0, self.size, block_bytes)]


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


def _line_breaks(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def _line_start(data: bytes, at: int) -> int:
    """Return the offset just past the last line break before ``at``, or 0."""
    after_feed = data.rfind(b"\n", 0, at) + 1
    return max(after_feed, data.rfind(b"\r", after_feed, at) + 1)


def _start_of_last(data: bytes, lines: int) -> int:
    """Return where the last few lines start. A line of only blanks and separators doesn't count."""
    end = len(data)
    while lines and end:
        start = _line_start(data, end - 1)
        lines, end = lines - bool(data[start:end].strip(b" \t\r\n,;|")), start
    return end


def unclosed_quote(file: File) -> InputError:
    """Return the error for a file whose quotes make it impossible to tell where rows start."""
    return InputError(
        Message(
            f"{file.path} has quoted text that hides where its rows start.",
            READ_AS_ONE_BLOCK,
        )
    )
