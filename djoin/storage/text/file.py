"""Get the bytes of a text file as UTF-8: its first lines, or all of it in chunks."""

import codecs
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from djoin.errors import InputError
from djoin.messages import Message, Option, Phrase
from djoin.storage.paths.archives import unpacked, unpacked_size
from djoin.storage.paths.files import File
from djoin.storage.paths.other_formats import JSON_ARRAY_REMEDIES, is_spreadsheet, spreadsheet_error

LONGEST_ROW = 2**27  # In bytes of UTF-8, without the line break that ends it.
_CHUNK = 2**20
_FEWEST_BREAKS = 4  # Two lines, if each ends in two bytes.
# What to advise when an encoding fails. Python's utf-16 needs a byte-order mark.
_NEXT_ENCODINGS = {"utf-8": ("cp1252", "utf-16"), "utf-16": ("utf-16-le", "utf-8")}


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

    def chunks(self) -> Generator[bytes, None, None]:
        """Yield all of the file as UTF-8, a little at a time. Raise at a line that is too long."""
        start = offset = 0  # Those of the unfinished line, and of the chunk.
        with closing(self._decoded()) as chunks:
            for chunk in chunks:
                room = start + LONGEST_ROW + 1 - offset
                if len(chunk) >= room and not line_start(chunk, room):
                    raise self.too_long(start)
                if found := line_start(chunk, len(chunk)):
                    start = offset + found
                offset += len(chunk)
                yield chunk

    def _decoded(self) -> Generator[bytes, None, None]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        is_utf8, unchecked = codecs.lookup(self.encoding).name == "utf-8", self.encoding_is_shared
        with self._opened() as stored:
            stream = unpacked(self.file, stored)
            while data := bytes(stream.read(_CHUNK)):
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
        if whole or _has_lines(head, self.footer):
            return self._whole_lines(head, whole)
        return self.lines_past(len(head))

    def lines_past(self, offset: int) -> tuple[bytes, bool]:
        """Return what ``first_lines`` does, from beyond an offset and however long a line is."""
        head, breaks, needed = bytearray(), 0, _FEWEST_BREAKS
        with closing(self.chunks()) as chunks:
            for chunk in chunks:
                head += chunk
                breaks += chunk.count(b"\n") + chunk.count(b"\r")
                if breaks >= needed and len(head) > offset:
                    if _has_lines(found := bytes(head), self.footer):
                        return self._whole_lines(found, False)
                    needed = 2 * breaks
        return self._whole_lines(bytes(head), True)

    def _whole_lines(self, head: bytes, whole: bool) -> tuple[bytes, bool]:
        # The footer may start within these lines.
        lines = head if whole else head[: line_start(head, len(head))]
        return lines[: start_of_last(lines, self.footer)], whole

    def line_at(self, offset: int) -> int:
        """Return the number, from 1, of the line at an offset in the file's UTF-8 form."""
        line, last = 1, b""
        with closing(self._decoded()) as chunks:
            while offset > 0 and (chunk := next(chunks, None)) is not None:
                data, offset = last + chunk[:offset], offset - len(chunk)
                line, last = line + _line_breaks(data) - _line_breaks(last), data[-1:]
        return line

    def too_long(self, offset: int, *, is_quoted: bool = False) -> InputError:
        """Return the error for a line, or a row whose quotes span lines, at an offset."""
        remedies: list[str | Phrase] = ["split or shorten it", "convert the file to Parquet"]
        if is_quoted:
            as_text = Phrase("pass {} if quotes are ordinary text", Option("quote", None))
            remedies = ["mend the quote if it never closes", as_text, remedies[-1]]
        elif offset == 0 and self._head(2**10)[0].lstrip(codecs.BOM_UTF8 + b" ").startswith(b"["):
            remedies = [Phrase("if it is a JSON array, {}", x) for x in JSON_ARRAY_REMEDIES]
        what = "starts a row with quoted text that is" if is_quoted else "is"
        cause = (
            f"Line {self.line_at(offset)} of {self.file.path} {what} longer than the limit of "
            f"{LONGEST_ROW // 2**20} MiB."
        )
        return InputError(Message(cause, *remedies))

    def undecodable(self, detail: str) -> InputError:
        """Return the error for bytes that aren't in the file's encoding."""
        if is_spreadsheet(self.file.path):
            return spreadsheet_error(self.file.path)
        tried = codecs.lookup(self.encoding).name
        others = (Option("encoding", x) for x in _NEXT_ENCODINGS.get(tried, ("utf-8", "utf-16")))
        return InputError(
            Message(
                f"{self.file.path} isn't {self.encoding} text ({detail}).",
                Phrase("pass its encoding, such as {} or {}", *others),
            )
        )

    def byte_ranges(self, block_bytes: int) -> list[range | None]:
        """Cut the file into byte ranges, one for each block. None stands for the whole file."""
        if self.size <= block_bytes:
            return [None]
        return [range(at, at + block_bytes) for at in range(0, self.size, block_bytes)]


def _has_lines(head: bytes, footer: int) -> bool:
    """Return whether a file's start has two whole lines that can't be a part of its footer."""
    end = start_of_last(head[: line_start(head, len(head))], footer) if footer else len(head)
    return head.count(b"\n", 0, end) + head.count(b"\r", 0, end) >= _FEWEST_BREAKS


def _line_breaks(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def line_start(data: bytes, at: int) -> int:
    """Return the offset just past the last line break before ``at``, or 0."""
    after_feed = data.rfind(b"\n", 0, at) + 1
    return max(after_feed, data.rfind(b"\r", after_feed, at) + 1)


def start_of_last(data: bytes, lines: int) -> int:
    """Return where the last few lines start. A line of only blanks and separators doesn't count."""
    end = len(data)
    while lines and end:
        start = line_start(data, end - 1)
        lines, end = lines - bool(data[start:end].strip(b" \t\r\n,;|")), start
    return end
