"""CSV and TSV files, read in blocks. Fields are parsed as text first, then given their types."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from djoin.errors import InputError
from djoin.kernels.batch import Batch, column_bytes
from djoin.kernels.columns import UNKNOWN_CATEGORIES, Column, Dtype, has_unknown_categories
from djoin.kernels.delimited import first_row_start, tidy
from djoin.plan.spec import Field, Level
from djoin.settings import size_setting
from djoin.storage.dialect import Dialect, TextOptions, dialect_of
from djoin.storage.files import File, in_parallel
from djoin.storage.source import Source, require_columns
from djoin.storage.text_file import TextFile, lost_rows
from djoin.storage.text_types import MisfitError, infer, parse

_FIRST_BLOCK = 2**20
_ALL_FIRST_BLOCKS = 2**26
_ASSUMED_COMPRESSION = 10


@dataclass(frozen=True)
class Block:
    text: TextFile
    dialect: Dialect
    options: TextOptions
    span: range | None = None

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        separator, width = ord(self.dialect.separator), len(self.dialect.names)
        data = self.text.block(
            self.dialect.first_row, self.span, lambda b: first_row_start(b, separator, width)
        )
        rows = tidy(data, separator)
        if rows is None:
            raise lost_rows(self.text.file)
        found, length = self.fields(rows, [f for f in fields if not isinstance(f, Level)])
        columns = [
            pa.array(np.arange(length)) if isinstance(f, Level) else self._typed(f, found[f], dtype)
            for f, dtype in zip(fields, dtypes, strict=True)
        ]
        return Batch(columns, length)

    def fields(self, rows: Any, labels: Sequence[Any]) -> tuple[dict[Any, Column], int]:
        """The wanted columns of tidied rows, as text, and how many rows there are."""
        names = {label: str(i) for i, label in enumerate(self.dialect.names)}
        wanted = list(dict.fromkeys(names[label] for label in labels)) or ["0"]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(rows if len(rows) else b"\n")),
                pyarrow.csv.ReadOptions(
                    column_names=list(names.values()), use_threads=False, block_size=2**24
                ),
                pyarrow.csv.ParseOptions(delimiter=self.dialect.separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.large_string()),
                    include_columns=wanted,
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
                f"{self.text.file.path} has a row that doesn't fit its header "
                f"({detail!r}). Mend the row, or check sep= and header=."
            ) from error
        return {label: table[names[label]] for label in labels}, table.num_rows

    def _typed(self, label: Any, fields: Column, dtype: Dtype) -> Column:
        declared = self.options.declared(label) is not None
        try:
            return parse(fields, dtype, self.options.decimal or ".", declared)
        except MisfitError as error:
            raise InputError(
                f"Column {label!r} of {self.text.file.path} is read as {dtype}, but holds "
                f"{error.args[0]!r}. Give it a type that fits, such as dtype={{{label!r}: 'str'}}."
            ) from None


class DelimitedSource(Source):
    pieces: Sequence[Block]

    def __init__(
        self,
        files: Sequence[File],
        format: str,
        columns: Sequence[Any] | None,
        options: TextOptions,
    ) -> None:
        self.options = options
        size = min(_FIRST_BLOCK, max(2**16, _ALL_FIRST_BLOCKS // len(files)))
        samples = in_parallel(lambda file: _sample(file, size, format, columns, options), files)
        first, labels = files[0].path, list(samples[0].fields)
        for sample in samples:
            if odd := set(sample.fields) ^ set(labels):
                raise InputError(
                    f"Only one of {first} and {sample.block.text.file.path} has the column "
                    f"{odd.pop()!r}. Pass columns= with the columns that all files have."
                )
        if isinstance(options.dtype, Mapping):
            require_columns(list(options.dtype), samples[0].block.dialect.names, first)
        meta = pd.DataFrame({x: pd.Series(dtype=self._dtype(x, samples)) for x in labels})
        self._sizes = {x: sum(column_bytes(s.fields[x]) * s.scale for s in samples) for x in labels}
        self._files = [sample.block for sample in samples]
        block_bytes = max(1, size_setting("partition-size") // 2)
        pieces = [replace(b, span=span) for b in self._files for span in b.text.spans(block_bytes)]
        super().__init__(meta, pieces)

    def _dtype(self, label: Any, samples: Sequence[_Sample]) -> Dtype:
        declared = self.options.declared(label)
        if declared is None:
            return infer((s.fields[label] for s in samples), self.options.decimal or ".")
        try:
            dtype = pd.Series(dtype=declared).dtype
            if has_unknown_categories(pd.api.types.pandas_dtype(declared)):
                return pd.CategoricalDtype([UNKNOWN_CATEGORIES])
        except (TypeError, ValueError) as error:
            raise InputError(f"The dtype {declared!r} for {label!r} is unknown: {error}") from error
        return dtype

    def nbytes(self, fields: Sequence[Field]) -> int:
        return int(sum(self._sizes.get(field, 0) for field in fields))

    def by_file(self) -> Source:
        whole: Source = self._with(self._files)
        return whole

    def is_inferred(self, field: Field) -> bool:
        """Whether the field's type is only djoin's reading of the text."""
        return not isinstance(field, Level) and self.options.declared(field) is None

    def retyped(self, field: Field, dtype: Dtype) -> Source:
        meta = self.meta.copy()
        meta[field] = pd.Series(dtype=dtype)
        retyped: Source = self._with(meta=meta)
        return retyped


@dataclass(frozen=True)
class _Sample:
    block: Block
    fields: dict[Any, Column]
    scale: float  # How many times larger the file is than the sample.


def _sample(
    file: File, size: int, format: str, columns: Sequence[Any] | None, options: TextOptions
) -> _Sample:
    text = TextFile(file, options.encoding or "utf-8")
    head, whole = text.head(size)
    dialect = dialect_of(file.path, head, format, options)
    require_columns(columns or (), dialect.names, file.path)
    block = Block(text, dialect, options)
    data = head[dialect.first_row :]
    if not whole:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    # A sample may end inside quotes. It then retreats to the row before the last quote.
    while (rows := tidy(data, ord(dialect.separator))) is None:
        if whole:
            raise lost_rows(file)
        data = data[: data.rfind(b"\n", 0, data.rfind(b'"')) + 1]
    fields, _ = block.fields(rows, dialect.names if columns is None else columns)
    total = file.size * (_ASSUMED_COMPRESSION if file.compression else 1)
    return _Sample(block, fields, 1.0 if whole else max(1.0, total / max(len(data), 1)))
