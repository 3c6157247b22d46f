"""What all text formats share: sampling the first blocks for types, and cutting into blocks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, Dtype, is_arrow, plain_values
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import NULL
from djoin.kernels.compiled import Array
from djoin.plan.resources import Resources
from djoin.plan.scalar.pruning import Ranges, ValueRange
from djoin.plan.spec import Field, Level
from djoin.storage.paths.files import File
from djoin.storage.paths.hive import folder_columns
from djoin.storage.paths.remote import in_parallel
from djoin.storage.pruning import Part, Prunable
from djoin.storage.source import MOST_PIECES_UNCUT, Source, piece_bytes, require_columns
from djoin.storage.text import numbers
from djoin.storage.text import types as text_types
from djoin.storage.text.blocks import BlockReader, TextRows
from djoin.storage.text.file import TextFile
from djoin.storage.text.misfit import KeyRule, misfit_error
from djoin.storage.text.options import TextOptions, is_time, match_case
from djoin.storage.text.types import TEXT, MisfitError, first_values

_SAMPLE_BYTES = 2**20
_TOTAL_SAMPLE_BYTES = 2**26
_FILES_WITH_EXAMPLES = 10
_KEPT_NUMERALS, _FEWEST_NUMERALS = 20_000, 50  # For a whole source, and for one file's column.


@dataclass(frozen=True)
class TextBlock(Prunable):
    """A text file's fragment: the rows that start within one byte range, or the whole file.

    Each format subclasses it to say how rows are parsed and how columns get their types.
    """

    text: TextFile
    options: TextOptions
    byte_range: range | None  # None for the whole file.
    # The text of the columns that the file's key=value folders give.
    constants: Mapping[Any, str | None] = field(default_factory=dict, kw_only=True)
    rules: Mapping[Any, KeyRule] = field(default_factory=dict, kw_only=True)
    piece: TextRows | None = field(default=None, kw_only=True)  # What to read instead, in a task.

    def reader(self) -> BlockReader:
        raise NotImplementedError

    def read_text(self) -> TextRows:
        """Read the block's text."""
        return self.piece or self.reader().read(self.byte_range)

    def read_in_pieces(
        self, fields: Sequence[Field], dtypes: Sequence[Dtype]
    ) -> Iterator[Batch] | None:
        span = self.byte_range or range(self.text.size)
        if self.text.file.compression is None or span.stop < self.text.size:
            return None

        def batches() -> Iterator[Batch]:
            first = 0
            with self.options.advising():
                for piece in self.reader().to_the_end(span.start):
                    batch = replace(self, piece=piece).read(fields, dtypes)
                    numbers = pa.array(np.arange(first, first := first + len(batch)))
                    pairs = zip(fields, batch.columns, strict=True)
                    yield Batch(
                        [numbers if isinstance(f, Level) else x for f, x in pairs], len(batch)
                    )

        return batches()

    def raw_columns(self, labels: Sequence[Any]) -> tuple[Mapping[Any, Any], int]:
        """Read the block, and return its columns before they have a type and its row count."""
        raise NotImplementedError

    def infer(self, samples: Sequence[Any]) -> Dtype:
        """Return the dtype for a column, given its untyped values from each file's sample."""
        raise NotImplementedError

    def convert(self, raw: Any, dtype: Dtype, declared: bool) -> Column:
        """Give an untyped column its dtype, or raise ``MisfitError``.

        ``declared`` says whether the user chose the dtype.
        """
        raise NotImplementedError

    @property
    def may_hold_codes(self) -> bool:
        """Whether what looks like a number here may be a code, whose spelling matters."""
        return False

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        if any(map(self._is_formatted, fields, dtypes)):
            return self._read_formatted(fields, dtypes)
        stored = [f for f in fields if match_case(f, self.constants) not in self.constants]
        with self.options.advising():
            raw, length = self.raw_columns([f for f in stored if not isinstance(f, Level)])
            columns = [
                pa.array(np.arange(length))
                if isinstance(f, Level)
                else self._typed(f, raw, length, dtype)
                for f, dtype in zip(fields, dtypes, strict=True)
            ]
        return Batch(columns, length)

    def _is_formatted(self, label: Field, dtype: Dtype) -> bool:
        return self.options.format_of(label) is not None and is_time(dtype)

    def _read_formatted(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        """Read the columns that have a ``date_format`` as text, and then convert them."""
        formatted = [i for i, x in enumerate(fields) if self._is_formatted(x, dtypes[i])]
        batch = self.read(fields, [TEXT if i in formatted else x for i, x in enumerate(dtypes)])
        columns = list(batch.columns)
        for i in formatted:
            label, text = fields[i], columns[i]
            try:
                columns[i] = self.options.convert(
                    label, text, dtypes[i], self.options.is_declared(label)
                )
            except MisfitError as error:
                value, path = error.args[0], self.text.file.path
                line = self._line_of(value, text.index(value).as_py())
                with self.options.advising():
                    raise misfit_error(
                        path, label, dtypes[i], value, KeyRule(), self.options, line
                    ) from None
        return Batch(columns, len(batch))

    def _line_of(self, value: str, row: int) -> int | None:
        """Return the line of a value in a row of this block, or None if it is escaped there."""
        rows = self.read_text()
        # A row is on the line of its own number or a later one.
        lines = enumerate(rows.data.splitlines()[row:], row)
        found = next((number for number, line in lines if value.encode() in line), None)
        return None if found is None else self.text.line_at(rows.offset) + found

    def parts(self) -> list[Part]:
        size = self.text.size if self.byte_range is None else len(self.byte_range)
        return [Part(self.text.file.location, size)]

    def value_ranges(self, field: Field, dtype: Dtype) -> Ranges:
        if match_case(field, self.constants) not in self.constants:
            return [None]
        with self.options.advising():
            (value,) = plain_values(self._typed(field, {}, 1, dtype))
        return [ValueRange(value, value, value is NULL)]

    def keeping(self, flags: Array) -> TextBlock:
        return self

    def _typed(self, label: Any, raw: Mapping[Any, Any], length: int, dtype: Dtype) -> Column:
        declared, options = self.options.is_declared(label), self.options
        rule = self.rules.get(match_case(label, self.rules), KeyRule())
        fields = raw.get(label)
        try:
            if (name := match_case(label, self.constants)) in self.constants:
                text = pa.repeat(pa.scalar(self.constants[name], pa.large_string()), length)
                return options.convert(label, text, dtype, declared)
            if rule.numbers_as_text or pd.api.types.is_numeric_dtype(dtype):
                fields = numbers.ungrouped(fields, options.thousands, options.decimal or ".")
            column = self.convert(fields, dtype, declared)
            if rule.spelling and self.may_hold_codes:
                numerals = text_types.without_null_words(fields)
                text_types.require_pattern(numerals, numerals, rule.spelling)
            return text_types.without_null_words(column) if rule.numbers_as_text else column
        except MisfitError as error:
            path, value = self.text.file.path, error.args[0]
            with_marks = is_arrow(fields)  # Only a delimited file's fields are plain text.
            raise misfit_error(path, label, dtype, value, rule, options, None, with_marks) from None


@dataclass(frozen=True)
class TextSample:
    """One file's first block, parsed, from which the columns' types and sizes are estimated."""

    block: TextBlock
    columns: Mapping[Any, Any]  # The values before they have a type, by label.
    nbytes: Mapping[Any, int]  # About how much memory each of those columns takes.
    read_bytes: int | None  # How much text was sampled, or None if that was the whole file.

    @property
    def scale(self) -> float:
        """About how many times as large as the sample the whole file's text is."""
        total = self.block.text.size
        return 1.0 if self.read_bytes is None else max(1.0, total / max(1, self.read_bytes))


def first_blocks(
    files: Sequence[File],
    options: TextOptions,
    sample: Callable[[TextFile, bytes, bool], TextSample],
) -> list[TextSample]:
    """Sample the start of each file, reading less of each if there are many.

    ``sample`` is given the file, some whole lines, and whether those are the whole file.
    """
    size = min(_SAMPLE_BYTES, max(2**16, _TOTAL_SAMPLE_BYTES // len(files)))
    is_shared = len(files) > 1 or "encoding" in options.shared

    def of(file: File) -> TextSample:
        text = TextFile(file, options.encoding or "utf-8", options.skip_footer, is_shared)
        head, whole = text.first_lines(size)
        text = replace(text, unpacked_size=len(head)) if whole and file.compression else text
        return sample(text if whole else text.measured(size), head, whole)

    return in_parallel(of, files)


class TextSource(Source):
    """Text files that are read as one frame, in which a column has one type over all files.

    Each file is one fragment until the source is ``cut``. ``present`` is the files' columns, to
    which their ``key=value`` folders add, and ``columns`` picks among all those.
    """

    fragments: Sequence[TextBlock]

    def __init__(
        self,
        samples: Sequence[TextSample],
        present: Sequence[Any],
        options: TextOptions,
        columns: Sequence[Any] | None = None,
        lacking: Mapping[Any, str] | None = None,
    ) -> None:
        self.options, self.lacking = options, lacking or {}
        self._files, folders = _with_folder_columns([sample.block for sample in samples], present)
        labels = [*present, *folders]
        wanted = [*(columns or ()), *options.declared_labels()]
        require_any_case(wanted, labels, self._files[0].text.file.path)
        dtypes, self._sizes, self._examples = {}, {}, {}
        self._numerals: dict[Any, list[Column]] = {}
        shares = len(labels) * min(len(samples), _FILES_WITH_EXAMPLES)
        self._numerals_kept = max(_FEWEST_NUMERALS, _KEPT_NUMERALS // shares)
        for label in labels if columns is None else columns:
            dtypes[label] = options.declared(label)
            if (name := match_case(label, labels)) in folders:
                dtypes[label] = folders[name] if dtypes[label] is None else dtypes[label]
                self._examples[label] = [x for b in self._files[:100] if (x := b.constants[name])]
                continue
            found = [(s, x) for s in samples if (x := match_case(label, s.columns)) in s.columns]
            self._sizes[label] = sum(s.nbytes[x] * s.scale for s, x in found)
            if dtypes[label] is None:
                raws = [s.columns[x] for s, x in found]
                block = next((s.block for s, _ in found if s.block.options.decimal), self._files[0])
                plain = [
                    numbers.ungrouped(x, options.thousands, options.decimal or ".") for x in raws
                ]
                dtypes[label] = block.infer(plain)
                # Numbers with thousands marks are no codes.
                may_be_codes = block.may_hold_codes and all(map(operator.is_, plain, raws))
                kept = (raws if dtypes[label] == TEXT else plain)[:_FILES_WITH_EXAMPLES]
                self._remember(label, dtypes[label], kept, may_be_codes)
        lengths = (max(map(len, s.columns.values()), default=0) * s.scale for s in samples)
        self.num_rows = math.ceil(sum(lengths))
        super().__init__(pd.DataFrame({x: pd.Series(dtype=dtypes[x]) for x in dtypes}), self._files)

    def _remember(self, label: Any, dtype: Dtype, raws: Sequence[Any], may_be_codes: bool) -> None:
        """Keep what a join needs to know about a column's text, should it become a key."""
        if may_be_codes and pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "b":
            # Copies, since a slice would keep its whole sample alive.
            firsts = (raw.drop_null()[: self._numerals_kept] for raw in raws)
            self._numerals[label] = [pa.concat_arrays(x.chunks) for x in firsts if len(x)]
        else:
            self._examples[label] = [value for raw in raws for value in first_values(raw)]

    def nbytes(self, fields: Sequence[Field]) -> int:
        return int(sum(self._sizes.get(match_case(field, self._sizes), 0) for field in fields))

    def fragment_sizes(self) -> Sequence[float]:
        return [part.size for block in self.fragments for part in block.parts()]

    def cut(self, resources: Resources) -> Source:
        # A task holds both the text and its columns, which for short fields are the larger by far.
        growth = sum(self._sizes.values()) / max(1, sum(b.text.size for b in self._files))
        most = max(1, int(piece_bytes(resources) / max(1, growth / 2)))
        usual = max(1, min(most, resources.read_bytes // 2))

        def byte_ranges(text: TextFile) -> Sequence[range | None]:
            if text.splittable:
                return text.byte_ranges(usual)
            return text.byte_ranges(most) if text.size > MOST_PIECES_UNCUT * most else [None]

        return self._replace(
            [replace(b, byte_range=found) for b in self._files for found in byte_ranges(b.text)]
        )

    def by_file(self) -> Source:
        return self._replace(self._files)

    def is_inferred(self, field: Field) -> bool:
        """Return whether the field's type is djoin's guess, so that a join may choose another."""
        return not isinstance(field, Level) and self.options.declared(field) is None

    def require_key(self, key: Field) -> None:
        super().require_key(match_case(key, self.lacking))

    def examples(self, field: Field) -> Sequence[str]:
        """Return some of the text that the first blocks hold in a column with an inferred type."""
        if found := self._numerals.get(match_case(field, self._numerals)):
            return [value for numerals in found for value in first_values(numerals)]
        return self._examples.get(match_case(field, self._examples), ())

    def spellings(self, field: Field) -> frozenset[str] | None:
        """Return ``numbers.spellings`` for a column of numbers that may be codes, or else None."""
        found = self._numerals.get(match_case(field, self._numerals))
        return numbers.common(map(numbers.spellings, found)) if found else None

    def retyped(self, field: Field, dtype: Dtype, rule: KeyRule) -> Source:
        """Return the same source, with one column read in another dtype and under a rule."""
        meta = self.meta.copy()
        meta[field] = pd.Series(dtype=dtype)
        rules = {**self._files[0].rules, field: rule}
        fragments, files = (
            [replace(block, rules=rules) for block in blocks]
            for blocks in (self.fragments, self._files)
        )
        return self._replace(fragments, meta=meta, _files=files)

    def renamed(self, labels: Mapping[Any, Any]) -> Source:
        """Return the same source, with some labels in another letter case.

        Blocks find their columns in any case, so they needn't change.
        """
        return self._replace(meta=self.meta.rename(columns=labels))


def _with_folder_columns(
    blocks: Sequence[TextBlock], present: Sequence[Any]
) -> tuple[list[TextBlock], dict[str, Dtype]]:
    """Give each block its folders' values, and return those columns' dtypes too.

    A column that the files have themselves is left to them.
    """
    schema, values = folder_columns([block.text.file for block in blocks])
    dtypes = {
        x.name: pd.Int64Dtype() if pa.types.is_integer(x.type) else TEXT
        for x in schema
        if match_case(x.name, present) not in present
    }
    texts = [{x: None if found[x] is None else str(found[x]) for x in dtypes} for found in values]
    return [replace(b, constants=c) for b, c in zip(blocks, texts, strict=True)], dtypes


def require_any_case(wanted: Sequence[Any], present: Sequence[Any], where: str) -> None:
    """Raise unless every wanted label is present, in some letter case."""
    require_columns([match_case(label, present) for label in wanted], present, where)
