"""The bytes of a text file as UTF-8: its first block, or the rows of one block."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from zipfile import ZipFile

import fsspec.compression

from djoin.errors import InputError
from djoin.messages import Message, Option, Phrase, Setting
from djoin.storage.files import File

# How far past a block's nominal edge the search for a row's start looks at a time.
_WINDOW = 2**20


@dataclass(frozen=True)
class TextFile:
    file: File
    encoding: str

    @property
    def splittable(self) -> bool:
        return self.file.compression is None and codecs.lookup(self.encoding).name == "utf-8"

    def head(self, size: int = -1) -> tuple[bytes, bool]:
        """Up to ``size`` bytes, or all, and whether they are the whole file."""
        try:
            with self.file.open() as stored:
                if self.file.compression == "zip" and len(ZipFile(stored).namelist()) != 1:
                    raise InputError(f"{self.file.path} holds several files. Unpack it first.")
                unpack = fsspec.compression.compr[self.file.compression]
                stream = unpack(stored, mode="rb") if self.file.compression else stored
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
        """About ``size`` bytes of whole lines, at least two, and whether they are all."""
        head, whole = self.head(size)
        if whole:
            return head, True
        if head.count(b"\n") + head.count(b"\r") < 4:
            return self.first_lines(4 * size)
        return head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1], False

    def undecodable(self, detail: str) -> InputError:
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
        self, first: int, span: range | None, find_start: Callable[[bytes], int | None]
    ) -> bytes:
        """The rows that start within ``span``, or all rows. The first is at offset ``first``."""
        if span is None:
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

            start, stop = row_start(span.start), row_start(span.stop)
            if stop < start:
                raise lost_rows(self.file)
            stream.seek(start)
            return bytes(stream.read(stop - start))

    def spans(self, block_bytes: int) -> list[range | None]:
        if not self.splittable or self.file.size <= block_bytes:
            return [None]
        return [range(at, at + block_bytes) for at in range(0, self.file.size, block_bytes)]


def lost_rows(file: File) -> InputError:
    return InputError(
        Message(
            f"{file.path} has a quote that never closes, or quoted text that hides where its rows "
            "start.",
            "mend the quote",
            Phrase("raise {} to over twice the file's size", Setting("partition-size")),
        )
    )
