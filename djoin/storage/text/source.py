"""What all text formats share: sampling the first blocks for types, and cutting into blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import UNKNOWN_CATEGORIES, Column, Dtype, has_unknown_categories
from djoin.kernels.columns.batch import Batch
from djoin.messages import Message, Option, Phrase
from djoin.plan.spec import Field, Level
from djoin.settings import size_setting
from djoin.storage.files import File, in_parallel
from djoin.storage.source import Source, require_columns
from djoin.storage.text.file import TextFile
from djoin.storage.text.options import TextOptions, match_case
from djoin.storage.text.types import TEXT, MisfitError, first_values, infer_time

_SAMPLE_BYTES = 2**20
_TOTAL_SAMPLE_BYTES = 2**26
_ASSUMED_COMPRESSION = 10


@dataclass(frozen=True)
class TextBlock:
    """A text file's fragment: the rows that start within one byte range, or the whole file.

    Each format subclasses it to say how rows are parsed and how columns get their types.
    """

    text: TextFile
    options: TextOptions
    byte_range: range | None  # None for the whole file.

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

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        raw, length = self.raw_columns([f for f in fields if not isinstance(f, Level)])
        columns = [
            pa.array(np.arange(length)) if isinstance(f, Level) else self._typed(f, raw[f], dtype)
            for f, dtype in zip(fields, dtypes, strict=True)
        ]
        return Batch(columns, length)

    def _typed(self, label: Any, raw: Any, dtype: Dtype) -> Column:
        try:
            return self.convert(raw, dtype, self.options.declared(label) is not None)
        except MisfitError as error:
            raise InputError(
                Message(
                    f"Column {label!r} of {self.text.file.path} is read as {dtype}, but holds "
                    f"{error.args[0]!r:.200}.",
                    Phrase("give it a type that fits, such as {}", Option("dtype", {label: "str"})),
                )
            ) from None


@dataclass(frozen=True)
class Sample:
    """One file's first block, parsed, from which the columns' types and sizes are estimated."""

    block: TextBlock
    columns: Mapping[Any, Any]  # The values before they have a type, by label.
    nbytes: Mapping[Any, int]  # About how much memory each of those columns takes.
    read_bytes: int | None  # How much text was sampled, or None if that was the whole file.

    @property
    def scale(self) -> float:
        """About how many times as large as the sample the whole file's text is."""
        file = self.block.text.file
        total = file.size * (_ASSUMED_COMPRESSION if file.compression else 1)
        return 1.0 if self.read_bytes is None else max(1.0, total / max(1, self.read_bytes))


def first_blocks(
    files: Sequence[File], options: TextOptions, sample: Callable[[TextFile, bytes, bool], Sample]
) -> list[Sample]:
    """Sample the start of each file, reading less of each if there are many.

    ``sample`` is given the file, some whole lines, and whether those are the whole file.
    """
    size = min(_SAMPLE_BYTES, max(2**16, _TOTAL_SAMPLE_BYTES // len(files)))

    def of(file: File) -> Sample:
        text = TextFile(file, options.encoding or "utf-8")
        return sample(text, *text.first_lines(size))

    return in_parallel(of, files)


class TextSource(Source):
    """Text files that are read as one frame, in which a column has one type over all files.

    A file that can be split is cut into blocks of half of ``djoin.partition-size``. Any other file
    is one fragment.
    """

    def __init__(
        self, samples: Sequence[Sample], labels: Sequence[Any], options: TextOptions
    ) -> None:
        self.options, self._files = options, [sample.block for sample in samples]
        dtypes, self._sizes, self._examples = {}, {}, {}
        for label in labels:
            found = [(s, x) for s in samples if (x := match_case(label, s.columns)) in s.columns]
            dtypes[label] = _declared_dtype(options, label)
            if dtypes[label] is None:
                dtypes[label] = self._files[0].infer([s.columns[x] for s, x in found])
            if dtypes[label] == TEXT:
                self._examples[label] = [first_values(s.columns[x]) for s, x in found[:10]]
            self._sizes[label] = sum(s.nbytes[x] * s.scale for s, x in found)
        block_bytes = max(1, size_setting("partition-size") // 2)
        fragments = [
            replace(b, byte_range=byte_range)
            for b in self._files
            for byte_range in b.text.byte_ranges(block_bytes)
        ]
        super().__init__(pd.DataFrame({x: pd.Series(dtype=dtypes[x]) for x in labels}), fragments)

    def nbytes(self, fields: Sequence[Field]) -> int:
        return int(sum(self._sizes.get(match_case(field, self._sizes), 0) for field in fields))

    def by_file(self) -> Source:
        return self._replace(self._files)

    def is_inferred(self, field: Field) -> bool:
        """Return whether the field's type is djoin's guess, so that a join may choose another."""
        return not isinstance(field, Level) and self.options.declared(field) is None

    def time_dtype(self, field: Field) -> Dtype | None:
        """Return the temporal dtype that a text column's first values fit, or None."""
        examples = self._examples.get(match_case(field, self._examples), ())
        return infer_time([value for values in examples for value in values])

    def retyped(self, field: Field, dtype: Dtype) -> Source:
        """Return the same source, with one column read in another dtype."""
        meta = self.meta.copy()
        meta[field] = pd.Series(dtype=dtype)
        return self._replace(meta=meta)

    def renamed(self, labels: Mapping[Any, Any]) -> Source:
        """Return the same source, with some labels in another letter case.

        Blocks find their columns in any case, so they needn't change.
        """
        return self._replace(meta=self.meta.rename(columns=labels))


def require_any_case(wanted: Sequence[Any], present: Sequence[Any], where: str) -> None:
    """Raise unless every wanted label is present, in some letter case."""
    require_columns([match_case(label, present) for label in wanted], present, where)


def _declared_dtype(options: TextOptions, label: Any) -> Dtype | None:
    """Return the pandas dtype that the user gave a column, or None."""
    declared = options.declared(label)
    if declared is None:
        return None
    try:
        if has_unknown_categories(pd.api.types.pandas_dtype(declared)):
            return pd.CategoricalDtype([UNKNOWN_CATEGORIES])
        return pd.Series(dtype=declared).dtype
    except (TypeError, ValueError) as error:
        raise InputError(f"The dtype {declared!r} for {label!r} is unknown: {error}") from error
