"""Read CSV and TSV files.

``tidy`` checks the rows and removes their quotes and blanks. Arrow's parser then reads every field
as text, and ``types`` converts it, so that no value is changed by a guess.
"""

import codecs
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type
from djoin.kernels.compiled import Array
from djoin.kernels.delimited import Fault, Tidied, tidy
from djoin.messages import Message, Option, Phrase
from djoin.storage.paths.files import File
from djoin.storage.source import COLUMNS_TO_READ, columns_of_parts
from djoin.storage.text import numbers
from djoin.storage.text import types as text_types
from djoin.storage.text.blocks import TextRows
from djoin.storage.text.csv.delimited_blocks import DelimitedReader
from djoin.storage.text.csv.dialect import Dialect, dialect_of
from djoin.storage.text.csv.faults import require_clear_backslashes, row_error
from djoin.storage.text.file import LONGEST_ROW, TextFile
from djoin.storage.text.options import TextOptions, match_case
from djoin.storage.text.source import TextBlock, TextSample, TextSource, first_blocks

# Files with these separators are often written with no quoting at all.
_OFTEN_UNQUOTED = "\t|"


@dataclass(frozen=True)
class _DelimitedBlock(TextBlock):
    """A block of a CSV or TSV file, which carries that file's dialect."""

    dialect: Dialect
    padding: Sequence[Any] = ()  # Columns with no name and no value, from stray separators.
    uses_quotes: bool = False  # Whether the first block has a field that is clearly quoted.
    point_may_group: bool = False  # Whether 1.234 may be a thousand and more.

    def reader(self) -> DelimitedReader:
        return DelimitedReader.of(self.text, self.dialect)

    def raw_columns(self, labels: Sequence[Any]) -> tuple[Mapping[Any, Any], int]:
        rows = self.read_text()
        tidied = self.checked(rows, self.tidy(rows))
        del rows  # Or the task would hold the text three times.
        columns, length = self.parse(tidied, [*labels, *self.padding])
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

    @property
    def may_hold_codes(self) -> bool:
        return self.options.decimal in (None, ".")  # Codes have no decimal comma.

    def convert(self, raw: Any, dtype: Dtype, declared: bool) -> Column:
        target = arrow_type(dtype)
        if self.point_may_group and target is not None and text_types.is_number(target):
            dotted = raw.filter(pc.match_substring(raw, "."))
            if len(grouped := dotted.filter(pc.match_substring_regex(dotted, numbers.GROUPED))):
                raise _unclear_mark(self.text.file.path, grouped[0].as_py(), "point")
        return text_types.parse(raw, dtype, self.options.decimal or ".", declared)

    def tidy(self, rows: TextRows) -> Tidied:
        """Tidy the rows, and doubt any quotes that may have swallowed some of them."""
        syntax = self.dialect.syntax
        often_unquoted = syntax.separator in _OFTEN_UNQUOTED
        doubted_breaks = 1 if often_unquoted else 2 if len(self.dialect.names) > 1 else 0
        if syntax.escape or (self.uses_quotes and not often_unquoted):
            doubted_breaks = 0
        found = tidy(rows.data, syntax, len(self.dialect.names), doubted_breaks)
        if found.fault == Fault.SWALLOWED and found.quoted and not often_unquoted:
            return found._replace(fault=Fault.NONE)
        return found

    def checked(self, rows: TextRows, found: Tidied) -> Array:
        """Return the tidied rows, or raise the error for their fault."""
        if found.fault:
            syntax, width = self.dialect.syntax, len(self.dialect.names)
            raise row_error(self.text, rows, syntax, width, found, self.byte_range is not None)
        return found.rows

    def parse(self, rows: Array, labels: Sequence[Any]) -> tuple[dict[Any, Column], int]:
        """Parse tidied rows, and return the wanted columns as text and the number of rows."""
        names = {label: str(i) for i, label in enumerate(self.dialect.names)}
        wanted = {label: names.get(match_case(label, names), "lacking") for label in labels}
        included = list(dict.fromkeys(wanted.values())) or ["0"]
        if not len(rows):
            return dict.fromkeys(labels, pa.chunked_array([], pa.large_string())), 0
        if rows[:3].tobytes() == codecs.BOM_UTF8:  # It is a value's, and Arrow would drop it.
            rows = np.insert(rows, 0, ord("\\"))

        def parsed(block_size: int) -> pa.Table:
            return pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(rows)),
                pyarrow.csv.ReadOptions(
                    column_names=[str(i) for i in range(len(self.dialect.names))],
                    use_threads=False,
                    block_size=min(len(rows) + 1, block_size),
                ),
                pyarrow.csv.ParseOptions(
                    quote_char=False,
                    escape_char="\\",
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(included, pa.large_string()),
                    include_columns=included,
                    include_missing_columns=True,
                    null_values=["", *(self.options.nulls or ())],
                    strings_can_be_null=True,
                ),
            )

        try:
            try:
                table = parsed(2**24)
            except pa.ArrowInvalid:  # A row must fit Arrow's block, and tidying may double it.
                table = parsed(2 * LONGEST_ROW + 2)
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise self.text.undecodable("a later byte isn't valid") from error
            raise InputError(f"Can't read {self.text.file.path}: {error}") from error
        return {label: table[name] for label, name in wanted.items()}, table.num_rows


def open_delimited(
    files: Sequence[File], format: str, columns: Sequence[Any] | None, options: TextOptions
) -> TextSource:
    """Sample each file, settle which columns they have together, and return them as a source."""
    samples = first_blocks(files, options, partial(_sample, format, columns, options))
    known: dict[Any, None] = {}  # Each label, in the letter case of the first file that has it.
    parts = {}
    for sample in samples:
        if sample.columns:
            others = known.keys() - sample.columns.keys()
            labels = [x if x in known else match_case(x, others) for x in sample.columns]
            parts[sample.block.text.file.path] = labels
            known |= dict.fromkeys(labels)
    if not parts:
        raise InputError(f"{files[0].path} is empty or has no header row.")
    if options.header is None and not options.names:
        _require_one_width(parts)
    present, lacking = columns_of_parts(parts, None if columns is None else list(known))
    return TextSource(samples, present, options, columns, lacking)


def _require_one_width(parts: Mapping[str, Sequence[Any]]) -> None:
    """Raise if files with no header differ in width, since nothing says which column is lacking."""
    by_width = {len(labels): path for path, labels in parts.items()}
    if len(by_width) > 1:
        found = " and ".join(f"{path} has {width}" for width, path in [*by_width.items()][:2])
        cause = f"Files with no header must have the same number of columns, but {found}."
        raise InputError(Message(cause, "read the files separately"))


def _sample(
    format: str,
    wanted: Sequence[Any] | None,
    options: TextOptions,
    text: TextFile,
    head: bytes,
    whole: bool,
) -> TextSample:
    """Detect a file's dialect and decimal mark from its first block, and parse that block."""
    dialect = dialect_of(text, head, whole, format, options)
    _require_distinct(text.file.path, dialect.names, wanted)
    quoted_header = bool(options.quote) and str(options.quote).encode() in head[: dialect.first_row]
    block = _DelimitedBlock(text, options, None, dialect, uses_quotes=quoted_header)
    rows = TextRows(head[dialect.first_row :], dialect.first_row, whole)
    found = block.tidy(rows)
    if found.fault == Fault.UNCLOSED and not whole:  # A sample may end inside quotes.
        if found.at < len(rows.data) // 2:  # Too little would be left to show the types.
            end = DelimitedReader.of(text, dialect).end_of_row(rows.offset + found.at)
            return _sample(format, wanted, options, text, *text.lines_past(end + len(head)))
        rows = rows._replace(data=rows.data[: found.at])
        found = block.tidy(rows)
    tidied = block.checked(rows, found).tobytes()
    require_clear_backslashes(text, head, dialect, tidied)
    columns, length = block.parse(found.rows, dialect.names)
    padding = [label for label in dialect.unnamed if columns[label].null_count == length]
    columns = {label: column for label, column in columns.items() if label not in padding}
    block = replace(block, padding=padding, uses_quotes=quoted_header or found.quoted > 0)
    if options.decimal is None and (dialect.syntax.separator == ";" or b"\\," in tidied):
        block = _with_decimal_mark(block, columns)
    nbytes = {label: column.nbytes for label, column in columns.items()}
    return TextSample(block, columns, nbytes, None if whole else len(rows.data))


def _require_distinct(path: str, names: Sequence[Any], wanted: Sequence[Any] | None) -> None:
    """Raise if a name repeats, unless ``wanted`` leaves it out."""
    counts = Counter(names)
    needed = counts if wanted is None else {match_case(label, counts) for label in wanted}
    for name, count in counts.items():
        if count > 1 and name in needed:
            raise InputError(
                Message(
                    f"{path} has more than one column {name!r}.",
                    Phrase("leave it out of {}", COLUMNS_TO_READ),
                    Phrase("rename the columns with {} and {}", Option("names"), Option("header")),
                )
            )


def _with_decimal_mark(block: _DelimitedBlock, columns: Mapping[Any, Column]) -> _DelimitedBlock:
    """Return the block with the decimal mark that its sampled columns show.

    Only a semicolon file gets a comma without being told, as European spreadsheets save it.
    """
    shown = [c for x, c in columns.items() if text_types.may_be_number(block.options.declared(x))]
    comma, is_european = numbers.use_of(",", shown), block.dialect.syntax.separator == ";"
    if not (is_european or comma.is_seen or numbers.group_with_points(shown)):
        return block
    point = numbers.use_of(".", shown)
    if not is_european:
        return replace(block, point_may_group=not point.is_certain)
    if comma.is_certain and not point.is_certain:
        return replace(block, options=replace(block.options, decimal=","))
    if comma.is_seen and not point.is_certain:
        raise _unclear_mark(block.text.file.path, "1,234", "comma")
    return replace(block, point_may_group=comma.is_certain or not point.is_certain)


def _unclear_mark(path: str, example: str, mark: str) -> InputError:
    return InputError(
        Message(
            f"{path} has numbers like {example}, where the {mark} may mark decimals or thousands.",
            Phrase("pass {} if its decimal mark is a point", Option("decimal", ".")),
            Phrase("pass {} if it is a comma", Option("decimal", ",")),
        )
    )
