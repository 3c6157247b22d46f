"""What all text formats share: types from first blocks, and blocks that tasks read."""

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

_FIRST_BLOCK = 2**20
_ALL_FIRST_BLOCKS = 2**26
_ASSUMED_COMPRESSION = 10


@dataclass(frozen=True)
class TextBlock:
    """The rows that start within ``span``, or a whole file. Each format fills in the rest."""

    text: TextFile
    options: TextOptions
    span: range | None

    def raw_columns(self, labels: Sequence[Any]) -> tuple[Mapping[Any, Any], int]:
        """The columns before they have a type, and the number of rows."""
        raise NotImplementedError

    def infer(self, samples: Sequence[Any]) -> Dtype:
        raise NotImplementedError

    def convert(self, raw: Any, dtype: Dtype, declared: bool) -> Column:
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
    """One file's first block."""

    block: TextBlock
    columns: Mapping[Any, Any]
    nbytes: Mapping[Any, int]
    read_bytes: int | None  # None if that was the whole file.

    @property
    def scale(self) -> float:
        file = self.block.text.file
        total = file.size * (_ASSUMED_COMPRESSION if file.compression else 1)
        return 1.0 if self.read_bytes is None else max(1.0, total / max(1, self.read_bytes))


def first_blocks(
    files: Sequence[File], options: TextOptions, sample: Callable[[TextFile, bytes, bool], Sample]
) -> list[Sample]:
    """``sample`` gets whole lines, and whether they are the whole file."""
    size = min(_FIRST_BLOCK, max(2**16, _ALL_FIRST_BLOCKS // len(files)))

    def of(file: File) -> Sample:
        text = TextFile(file, options.encoding or "utf-8")
        return sample(text, *text.first_lines(size))

    return in_parallel(of, files)


class TextSource(Source):
    def __init__(
        self, samples: Sequence[Sample], labels: Sequence[Any], options: TextOptions
    ) -> None:
        self.options, self._files = options, [sample.block for sample in samples]
        dtypes, self._sizes, self._examples = {}, {}, {}
        for label in labels:
            found = [(s, x) for s in samples if (x := match_case(label, s.columns)) in s.columns]
            dtypes[label] = _declared(options, label)
            if dtypes[label] is None:
                dtypes[label] = self._files[0].infer([s.columns[x] for s, x in found])
            if dtypes[label] == TEXT:
                self._examples[label] = [first_values(s.columns[x]) for s, x in found[:10]]
            self._sizes[label] = sum(s.nbytes[x] * s.scale for s, x in found)
        block_bytes = max(1, size_setting("partition-size") // 2)
        fragments = [
            replace(b, span=span) for b in self._files for span in b.text.spans(block_bytes)
        ]
        super().__init__(pd.DataFrame({x: pd.Series(dtype=dtypes[x]) for x in labels}), fragments)

    def nbytes(self, fields: Sequence[Field]) -> int:
        return int(sum(self._sizes.get(match_case(field, self._sizes), 0) for field in fields))

    def by_file(self) -> Source:
        whole: Source = self._with(self._files)
        return whole

    def is_inferred(self, field: Field) -> bool:
        """Whether the field's type is only djoin's reading of the text."""
        return not isinstance(field, Level) and self.options.declared(field) is None

    def time_dtype(self, field: Field) -> Dtype | None:
        """The type of time that a text column's first values spell, if they do."""
        examples = self._examples.get(match_case(field, self._examples), ())
        return infer_time([value for values in examples for value in values])

    def retyped(self, field: Field, dtype: Dtype) -> Source:
        meta = self.meta.copy()
        meta[field] = pd.Series(dtype=dtype)
        retyped: Source = self._with(meta=meta)
        return retyped

    def renamed(self, labels: Mapping[Any, Any]) -> Source:
        """With some labels in another letter case, which blocks find all the same."""
        renamed: Source = self._with(meta=self.meta.rename(columns=labels))
        return renamed


def require_any_case(wanted: Sequence[Any], present: Sequence[Any], where: str) -> None:
    require_columns([match_case(label, present) for label in wanted], present, where)


def _declared(options: TextOptions, label: Any) -> Dtype | None:
    declared = options.declared(label)
    if declared is None:
        return None
    try:
        if has_unknown_categories(pd.api.types.pandas_dtype(declared)):
            return pd.CategoricalDtype([UNKNOWN_CATEGORIES])
        return pd.Series(dtype=declared).dtype
    except (TypeError, ValueError) as error:
        raise InputError(f"The dtype {declared!r} for {label!r} is unknown: {error}") from error
