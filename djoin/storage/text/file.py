"""Get the bytes of a text file as UTF-8: its start, or the rows within one byte range."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass

from djoin.errors import InputError
from djoin.messages import Message, Option, Phrase, Setting
from djoin.storage.archives import unpacked
from djoin.storage.files import File

# How far past a block's nominal edge the search for a row's start looks at a time.
_WINDOW = 2**20


@dataclass(frozen=True)
class TextFile:
    """A file of text in a known encoding, which may be compressed."""

    file: File
    encoding: str

    @property
    def splittable(self) -> bool:
        """Whether a task can start reading in the middle, as only plain UTF-8 allows."""
        return self.file.compression is None and codecs.lookup(self.encoding).name == "utf-8"

    def head(self, size: int = -1) -> tuple[bytes, bool]:
        """Return the first ``size`` bytes, or all, as UTF-8, and whether that is the whole file."""
        try:
            with self.file.open() as stored:
                stream = unpacked(self.file, stored)
                data = stream.read(size) if size >= 0 else stream.read()
            whole = size < 0 or len(data) < size
            text = codecs.getincrementaldecoder(self.encoding)().decode(data, whole)
            if "\0" in text[:4]:
                raise UnicodeError("it starts with zero bytes")
        except UnicodeError as error:
            raise self.undecodable(str(error)) from error
        except InputError:
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            raise InputError(f"Can't read {self.file.path}: {error}") from error
        return text.encode(), whole

    def first_lines(self, size: int) -> tuple[bytes, bool]:
        """Return about ``size`` bytes of whole lines, at least two, and whether they are all."""
        head, whole = self.head(size)
        if whole:
            return head, True
        if head.count(b"\n") + head.count(b"\r") < 4:
            return self.first_lines(4 * size)
        return head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1], False

    def undecodable(self, detail: str) -> InputError:
        """Return the error for bytes that aren't in the file's encoding."""
        return InputError(
            Message(
                f"{self.file.path} isn't {self.encoding} text ({detail}).",
                Phrase(
                    "pass its encoding, such as {} or {}",
                    Option("encoding", "cp1252"),
                    Option("encoding", "utf-16"),
                ),
            )
        )

    def block(
        self, first: int, byte_range: range | None, find_start: Callable[[bytes], int | None]
    ) -> bytes:
        """Return the rows that start within the byte range, or all rows if it is None.

        ``first`` is the offset of the file's first data row. ``find_start`` gives the offset at
        which a row starts in some bytes from the middle of the file, or None if none does.
        """
        if byte_range is None:
            return self.head()[0][first:]
        with self.file.open() as stream:

            def row_start(offset: int) -> int:
                while first < offset < self.file.size:
                    stream.seek(offset)
                    found = find_start(stream.read(_WINDOW))
                    if found is not None:
                        return offset + found
                    offset += _WINDOW
                return min(max(first, offset), self.file.size)

            start, stop = row_start(byte_range.start), row_start(byte_range.stop)
            if stop < start:
                raise unclosed_quote(self.file)
            stream.seek(start)
            return bytes(stream.read(stop - start))

    def byte_ranges(self, block_bytes: int) -> list[range | None]:
        """Cut the file into byte ranges, one for each block. None stands for the whole file."""
        if not self.splittable or self.file.size <= block_bytes:
            return [None]
        return [range(at, at + block_bytes) for at in range(0, self.file.size, block_bytes)]


def unclosed_quote(file: File) -> InputError:
    """Return the error for a file whose quotes make it impossible to tell where rows start."""
    return InputError(
        Message(
            f"{file.path} has a quote that never closes, or quoted text that hides where its rows "
            "start.",
            "mend the quote",
            Phrase("raise {} to over twice the file's size", Setting("partition-size")),
        )
    )
