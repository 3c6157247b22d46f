"""Read CSV and TSV files.

Arrow's parser reads every field as text, and ``types`` then converts it, so that no value is
changed by a guess. Before that, ``tidy`` removes empty rows and the blanks around fields.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.csv

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype
from djoin.kernels.delimited import first_row_start, tidy
from djoin.messages import Message, Option, Phrase
from djoin.storage.files import File
from djoin.storage.source import columns_differ
from djoin.storage.text import types as text_types
from djoin.storage.text.dialect import Dialect, dialect_of
from djoin.storage.text.file import TextFile, unclosed_quote
from djoin.storage.text.options import TextOptions, match_case
from djoin.storage.text.source import Sample, TextBlock, TextSource, first_blocks, require_any_case


@dataclass(frozen=True)
class _DelimitedBlock(TextBlock):
    """A block of a CSV or TSV file, which carries that file's dialect."""

    dialect: Dialect
    padding: Sequence[Any] = ()  # Columns with no name and no value, from stray separators.

    def raw_columns(self, labels: Sequence[Any]) -> tuple[Mapping[Any, Any], int]:
        separator, width = ord(self.dialect.separator), len(self.dialect.names)
        find_start = partial(first_row_start, separator=separator, width=width)
        rows = tidy(self.text.block(self.dialect.first_row, self.byte_range, find_start), separator)
        if rows is None:
            raise unclosed_quote(self.text.file)
        columns, length = self.parse(rows, [*labels, *self.padding])
        if any(columns[label].null_count < length for label in self.padding):
            raise InputError(
                Message(
                    f"{self.text.file.path} has values in a column with no name, which is empty "
                    "in its first block.",
                    "name the column in the header",
                    Phrase("pass {} and {}", Option("names"), Option("header")),
                )
            )
        return columns, length

    def infer(self, samples: Sequence[Any]) -> Dtype:
        return text_types.infer(samples, self.options.decimal or ".")

    def convert(self, raw: Any, dtype: Dtype, declared: bool) -> Column:
        return text_types.parse(raw, dtype, self.options.decimal or ".", declared)

    def parse(self, rows: Any, labels: Sequence[Any]) -> tuple[dict[Any, Column], int]:
        """Parse tidied rows, and return the wanted columns as text and the number of rows."""
        names = {label: str(i) for i, label in enumerate(self.dialect.names)}
        wanted = {label: names[match_case(label, names)] for label in labels}
        included = list(dict.fromkeys(wanted.values())) or ["0"]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(rows if len(rows) else b"\n")),
                pyarrow.csv.ReadOptions(
                    column_names=list(names.values()), use_threads=False, block_size=2**24
                ),
                pyarrow.csv.ParseOptions(delimiter=self.dialect.separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(included, pa.large_string()),
                    include_columns=included,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise self.text.undecodable("a later byte isn't valid") from error
            # Arrow's row number counts from the block's start, which would mislead.
            detail = re.sub(r"^CSV parse error: (Row #\d+: )?", "", str(error))
            raise InputError(
                Message(
                    f"{self.text.file.path} has a row that doesn't fit its header ({detail!r}).",
                    "mend the row",
                    Phrase("check {} and {}", Option("sep"), Option("header")),
                )
            ) from error
        return {label: table[name] for label, name in wanted.items()}, table.num_rows


def open_delimited(
    files: Sequence[File], format: str, columns: Sequence[Any] | None, options: TextOptions
) -> TextSource:
    """Sample each file, check that all have the wanted columns, and return them as a source."""
    samples = first_blocks(files, options, partial(_sample, format, options))
    labels = list(samples[0].columns) if columns is None else columns
    for sample in samples:
        path, present = sample.block.text.file.path, list(sample.columns)
        require_any_case([*(columns or ()), *options.declared_labels()], present, path)
        unshared = set(present) ^ {match_case(label, present) for label in labels}
        if unshared and columns is None:
            raise columns_differ(files[0].path, path, unshared.pop())
    return TextSource(samples, labels, options)


def _sample(format: str, options: TextOptions, text: TextFile, head: bytes, whole: bool) -> Sample:
    """Detect a file's dialect and decimal mark from its first block, and parse that block."""
    dialect = dialect_of(text.file.path, head, format, options)
    block, data = _DelimitedBlock(text, options, None, dialect), head[dialect.first_row :]
    # A sample may end inside quotes. It then retreats to the row before the last quote.
    while (rows := tidy(data, ord(dialect.separator))) is None:
        if whole:
            raise unclosed_quote(text.file)
        data = data[: data.rfind(b"\n", 0, data.rfind(b'"')) + 1]
    columns, length = block.parse(rows, dialect.names)
    padding = [label for label in dialect.unnamed if columns[label].null_count == length]
    columns = {label: column for label, column in columns.items() if label not in padding}
    if dialect.separator == ";" and options.decimal is None:  # As European spreadsheets save it.
        mark = text_types.decimal_mark(c for x, c in columns.items() if options.declared(x) is None)
        if mark is None:
            raise InputError(
                Message(
                    f"{text.file.path} has numbers like 1,234, where the comma may mark decimals "
                    "or thousands.",
                    Phrase("pass {} with the file's decimal mark", Option("decimal")),
                )
            )
        block = replace(block, options=replace(options, decimal=mark))
    nbytes = {label: column.nbytes for label, column in columns.items()}
    return Sample(replace(block, padding=padding), columns, nbytes, None if whole else len(data))
