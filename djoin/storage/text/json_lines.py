"""Read JSON Lines files with Python's parser, which keeps every integer and string as it is."""

import codecs
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, conform, nullable, objects
from djoin.messages import Message, Option, Phrase, Python
from djoin.storage.files import File
from djoin.storage.source import COLUMNS_TO_READ
from djoin.storage.text import types as text_types
from djoin.storage.text.file import TextFile
from djoin.storage.text.options import TextOptions, match_case
from djoin.storage.text.source import Sample, TextBlock, TextSource, first_blocks, require_any_case
from djoin.storage.text.types import TEXT, MisfitError

_UNTYPABLE = (pa.ArrowException, OverflowError, ValueError)


@dataclass(frozen=True)
class _JsonLinesBlock(TextBlock):
    """A block of a JSON Lines file. Its untyped columns are lists of Python values."""

    known: Sequence[str] | None = None  # The expected fields. If given, any other is an error.

    def raw_columns(self, labels: Sequence[Any]) -> tuple[Mapping[Any, Any], int]:
        rows = self.rows(
            self.text.block(0, self.byte_range, lambda data: data.find(b"\n") + 1 or None)
        )
        present = {name for row in rows for name in row}
        if self.known is not None and (new := present.difference(self.known)):
            raise InputError(
                Message(
                    f"{self.text.file.path} has a field {min(new)!r} that its first block lacks.",
                    # A command's --dtype takes only the columns that a first block has.
                    Phrase("name it in {}", Python("dtype=")),
                    Phrase("pass {} with the fields to keep", COLUMNS_TO_READ),
                    "add the field to the file's first line",
                )
            )
        names = {label: match_case(label, self.known or present) for label in labels}
        return {label: [row.get(name) for row in rows] for label, name in names.items()}, len(rows)

    def rows(self, data: bytes) -> list[dict[str, Any]]:
        try:
            lines = [line.decode() for line in data.removeprefix(codecs.BOM_UTF8).splitlines()]
        except UnicodeError as error:
            raise self.text.undecodable("a later byte isn't valid") from error
        return [self._row(line) for line in lines if line.strip()]

    def _row(self, line: str) -> dict[str, Any]:
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise InputError(
                f"{self.text.file.path} has a line that isn't one JSON object: {line!r:.200}. "
                "JSON Lines holds one object on each line."
            )
        return row

    def infer(self, samples: Sequence[Any]) -> Dtype:
        values = [value for sample in samples for value in sample]
        try:
            type_ = _typed_by_values(values).type
        except _UNTYPABLE:
            return TEXT
        if pa.types.is_null(type_) or pa.types.is_string(type_):
            return TEXT
        return (
            pd.ArrowDtype(type_)
            if pa.types.is_nested(type_)
            else nullable(pd.api.types.pandas_dtype(type_.to_pandas_dtype()))
        )

    def convert(self, raw: Any, dtype: Dtype, declared: bool) -> Column:
        if pd.api.types.is_object_dtype(dtype):
            return objects(raw)
        target = arrow_type(dtype)
        if target is None or not pa.types.is_nested(target):
            texts = [v if v is None or isinstance(v, str) else json.dumps(v) for v in raw]
            # JSON's numbers have no leading zeros, and a float may have any number of digits.
            numeric = not any(isinstance(value, str) for value in raw) and target == pa.float64()
            if not numeric:
                return text_types.parse(pa.array(texts, pa.large_string()), dtype, ".", declared)
        try:
            return _fitted(raw, dtype)
        except _UNTYPABLE:
            raise MisfitError(next(value for value in raw if not _fits(value, dtype))) from None


def _typed_by_values(values: Sequence[Any]) -> pa.Array:
    if {bool, float} <= set(map(type, values)):
        raise ValueError("Arrow would make floats of the booleans")
    return pa.array(values)


def _fitted(values: Sequence[Any], dtype: Dtype) -> Column:
    """Convert the values to the dtype, or raise if that would change one or drop a field."""
    found, target = _typed_by_values(values), arrow_type(dtype)
    if not pa.types.is_nested(target):
        return conform(found, dtype)
    # Converting straight to the type would drop the fields that it doesn't know.
    schemas = [pa.schema({"": type_}) for type_ in (target, found.type)]
    if pa.unify_schemas(schemas, promote_options="permissive") != schemas[0]:
        raise ValueError("a wider type")
    return pa.array(values, target)


def _fits(value: Any, dtype: Dtype) -> bool:
    try:
        _fitted([value], dtype)
    except _UNTYPABLE:
        return False
    return not isinstance(value, bool)


def open_json_lines(
    files: Sequence[File], columns: Sequence[Any] | None, options: TextOptions
) -> TextSource:
    """Sample each file, and return them as a source.

    The columns are the fields that any first block has, and those that ``dtype`` names.
    """
    if options != TextOptions(encoding=options.encoding, dtype=options.dtype):
        cause = Phrase(
            "{} is JSON Lines. {}, {}, {} and {} are for CSV.",
            files[0].path,
            *map(Option, ("sep", "header", "names", "decimal")),
        )
        raise InputError(Message(cause))
    samples = first_blocks(files, options, partial(_sample, options))
    seen = [label for sample in samples for label in sample.columns]
    labels = list(
        dict.fromkeys([*seen, *(match_case(x, set(seen)) for x in options.declared_labels())])
    )
    require_any_case(columns or (), labels, files[0].path)
    if not labels:
        raise InputError(f"{files[0].path} is empty.")
    known = labels if columns is None else None
    samples = [
        replace(s, block=_JsonLinesBlock(s.block.text, options, None, known)) for s in samples
    ]
    return TextSource(samples, labels if columns is None else columns, options)


def _sample(options: TextOptions, text: TextFile, head: bytes, whole: bool) -> Sample:
    block = _JsonLinesBlock(text, options, None)
    rows = block.rows(head)
    columns = {
        name: [row.get(name) for row in rows]
        for name in dict.fromkeys(n for row in rows for n in row)
    }
    nbytes = {name: 8 * len(rows) + len(json.dumps(values)) for name, values in columns.items()}
    return Sample(block, columns, nbytes, None if whole else len(head))
