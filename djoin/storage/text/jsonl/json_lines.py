"""Read JSON Lines files, keeping every number and string as it is.

A block is parsed in pieces. Arrow's parser takes each piece that it reads exactly, and Python's,
which is slower, takes the rest and words the errors.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype, nullable
from djoin.kernels.columns.batch import Batch
from djoin.kernels.json_lines import MOST_DEPTH
from djoin.messages import Message, Option, Phrase, Python
from djoin.plan.spec import Field
from djoin.storage.paths.files import File
from djoin.storage.paths.hive import pairs_in
from djoin.storage.paths.other_formats import JSON_ARRAY_REMEDIES
from djoin.storage.source import COLUMNS_TO_READ, columns_of_parts
from djoin.storage.text.blocks import BlockReader, TextRows
from djoin.storage.text.file import TextFile
from djoin.storage.text.jsonl import json_values
from djoin.storage.text.jsonl.json_arrow import ArrowReader, sample_table, shared_type
from djoin.storage.text.jsonl.json_column import JsonColumn
from djoin.storage.text.options import TextOptions, match_case
from djoin.storage.text.source import TextBlock, TextSample, TextSource, first_blocks
from djoin.storage.text.types import TEXT

_PIECE_BYTES = 2**20
_FIRST_BYTES = 2**14
_MOST_THREADS = 8
_BREAK = re.compile(rb"\n|\r(?=[^\n])")
# A file's first line opens an array, and isn't merely the first of several that each hold one.
_ARRAY = re.compile(rb"\s*+\[(?![^\r\n]*\][ \t]*+[\r\n]\s*+\[)")


class _LineReader(BlockReader):
    """Reads the blocks of a file in which every line break ends a row."""

    def guess_start(self, window: bytes, lines_from: Callable[[int], bytes]) -> int | None:
        return found.end() if (found := _BREAK.search(window)) else None


class _Piece(NamedTuple):
    """Some whole lines of a block, which one parser takes together."""

    lines: memoryview
    offset: int  # Where they start in the file.


@dataclass(frozen=True)
class _JsonLinesBlock(TextBlock):
    """A block of a JSON Lines file. An untyped column is a ``JsonColumn`` and its pieces."""

    sampled: Mapping[str, pa.DataType] = field(default_factory=dict)  # By the fields' names.
    closed: bool = False  # Whether any other field is an error.
    dtypes: Mapping[Any, Dtype] = field(default_factory=dict)  # Those of the read under way.

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        typed = replace(self, dtypes=dict(zip(fields, dtypes, strict=True)))
        return TextBlock.read(typed, fields, dtypes)

    def reader(self) -> BlockReader:
        return _LineReader(self.text, 0)

    def read_text(self) -> TextRows:
        # A range is read as it is stored, without a pass to decode it.
        span = self.byte_range or (range(self.text.file.size) if self.text.splittable else None)
        return self.piece or self.reader().read(span)

    def raw_columns(self, labels: Sequence[Any]) -> tuple[Mapping[Any, Any], int]:
        columns = {label: self._column(label) for label in labels}
        pieces = list(_pieces(self.read_text()))
        parse = partial(self._parse, list(columns.values()), self._reader(list(columns.values())))
        with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
            parsed = list((pool.map if len(pieces) > 1 else map)(parse, pieces))
        raw = {
            label: (column, [values[column.name] for values, _ in parsed])
            for label, column in columns.items()
        }
        return raw, sum(length for _, length in parsed)

    def _column(self, label: Any) -> JsonColumn:
        name, declared = match_case(label, self.sampled), self.options.declared(label) is not None
        return JsonColumn(name, self.sampled.get(name, pa.null()), self.dtypes[label], declared)

    def _reader(self, columns: Sequence[JsonColumn]) -> ArrowReader | None:
        fields = {column.name: how for column in columns if (how := column.for_arrow())}
        if self.options.nulls or len(fields) < len(columns) or set(map(type, fields)) - {str}:
            return None
        # A field that the first block lacks may turn up later in another letter case.
        closed = self.closed or not fields.keys() <= self.sampled.keys()
        return ArrowReader(fields, list(self.sampled), closed)

    def _parse(
        self, columns: Sequence[JsonColumn], reader: ArrowReader | None, piece: _Piece
    ) -> tuple[Mapping[str, Any], int]:
        """Return a piece's values by their field's name, and its row count."""
        if reader and (table := reader.read(piece.lines)) is not None:
            return {column.name: table[column.name] for column in columns}, table.num_rows
        rows = self.rows(bytes(piece.lines), piece.offset)
        present = {json_values.encodable(name): name for name in set().union(*rows)}
        if self.closed and (new := present.keys() - self.sampled.keys()):
            raise InputError(
                Message(
                    f"{self.text.file.path} has a field {min(new)!r} that its first block lacks.",
                    # A command's --dtype takes only the columns that a first block has.
                    Phrase("name it in {}", Python("dtype=")),
                    Phrase("pass {} with the fields to keep", COLUMNS_TO_READ),
                    "add the field to the file's first line",
                )
            )
        names = {
            x.name: present.get(x.name if x.name in self.sampled else match_case(x.name, present))
            for x in columns
        }
        return {name: [row.get(key) for row in rows] for name, key in names.items()}, len(rows)

    def rows(self, data: bytes, offset: int = 0) -> list[dict[Any, Any]]:
        """Parse the lines at an offset in the file with Python's parser."""
        rows = []
        for number, stored in enumerate(data.splitlines()):
            if json_values.is_too_deep(stored):
                raise InputError(
                    f"{self._line(offset, number)} has lists or objects that are nested deeper "
                    f"than the limit of {MOST_DEPTH} levels."
                )
            try:
                if (line := stored.decode()).strip():
                    rows.append(json_values.parse_row(line, self.options.nulls))
            except UnicodeError as error:
                raise self.text.undecodable("a later byte isn't valid") from error
            except ValueError:
                raise InputError(
                    f"{self._line(offset, number)} isn't one JSON object: {line[:200]!r:.200}. "
                    "JSON Lines holds one object on each line."
                ) from None
        return rows

    def _line(self, offset: int, later: int) -> str:
        return f"Line {self.text.line_at(offset) + later} of {self.text.file.path}"

    def infer(self, samples: Sequence[Any]) -> Dtype:
        type_ = shared_type(samples)
        if pa.types.is_null(type_) or pa.types.is_string(type_):
            return TEXT
        if pa.types.is_nested(type_) or pa.types.is_decimal(type_):
            return pd.ArrowDtype(type_)
        return nullable(pd.api.types.pandas_dtype(type_.to_pandas_dtype()))

    def convert(self, raw: Any, dtype: Dtype, declared: bool) -> Column:
        column, pieces = raw
        return column.convert(pieces)


def _pieces(block: TextRows) -> Iterator[_Piece]:
    """Cut a block into at least one piece, without a byte-order mark."""
    data = block.data
    start, end = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8), -1
    while end < len(data):
        end = data.find(b"\n", start + _PIECE_BYTES) + 1 or len(data)
        yield _Piece(memoryview(data)[start:end], block.offset + start)
        start = end


def open_json_lines(
    files: Sequence[File], columns: Sequence[Any] | None, options: TextOptions
) -> TextSource:
    """Sample each file, and return them as a source.

    The columns are the fields of the first blocks, and those that ``dtype`` names.
    """
    if for_csv := [x for x in options.given() if x not in ("encoding", "dtype", "nulls")]:
        cause = Phrase("{} is JSON Lines. {} is for CSV.", files[0].path, Option(for_csv[0]))
        raise InputError(Message(cause))
    samples = first_blocks(files, options, partial(_sample, options))
    seen = dict.fromkeys(label for sample in samples for label in sample.columns)
    known = seen | pairs_in(files[0].folders)
    labels = [*seen, *(x for x in options.declared_labels() if match_case(x, known) not in known)]
    if not labels:
        raise InputError(f"{files[0].path} is empty.")
    lacking = _lacking(samples, columns)
    types = {x: shared_type([s.columns[x] for s in samples if x in s.columns]) for x in labels}

    def block(sample: TextSample) -> TextBlock:
        # Chosen columns are found in the letter case that each file has them in.
        sampled = types if columns is None else {name: types[name] for name in sample.columns}
        return _JsonLinesBlock(sample.block.text, options, None, sampled, columns is None)

    samples = [replace(sample, block=block(sample)) for sample in samples]
    return TextSource(samples, labels, options, columns, lacking)


def _lacking(samples: Sequence[TextSample], columns: Sequence[Any] | None) -> dict[Any, str]:
    """Return a file that lacks each column, or raise if the files' columns differ too much."""
    parts: dict[str, Any] = {s.block.text.file.path: s.columns for s in samples if s.columns}
    if columns is not None:
        parts = {
            path: [x for x in columns if match_case(x, has) in has] for path, has in parts.items()
        }
        columns = list(dict.fromkeys(label for labels in parts.values() for label in labels))
    return columns_of_parts(parts, columns)[1] if parts else {}


def _sample(options: TextOptions, text: TextFile, head: bytes, whole: bool) -> TextSample:
    block, lines = _JsonLinesBlock(text, options, None), head.removeprefix(codecs.BOM_UTF8)
    if _ARRAY.match(lines):
        cause = f"{text.file.path} is a JSON array, but JSON Lines holds one object on each line."
        raise InputError(Message(cause, *JSON_ARRAY_REMEDIES))
    table, first = None if options.nulls else sample_table(lines), {}
    if table is None and not options.nulls:
        # A few lines often show which fields are text that Arrow would take for numbers.
        first = _typed_fields(block.rows(lines[: lines.find(b"\n", _FIRST_BYTES) + 1 or None]))
        table = sample_table(lines, [name for name, x in first.items() if x.type == pa.string()])
    if table is None:
        columns = _typed_fields(block.rows(lines))
    else:
        columns = first | dict(zip(table.column_names, table.columns, strict=True))
    # Text takes four more bytes a row in memory, where its offsets have 64 bits.
    nbytes = {name: values.nbytes + 4 * len(values) for name, values in columns.items()}
    return TextSample(block, columns, nbytes, None if whole else len(head))


def _typed_fields(rows: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    return {
        json_values.encodable(name): json_values.typed_or_text([row.get(name) for row in rows])
        for name in dict.fromkeys(name for row in rows for name in row)
    }
